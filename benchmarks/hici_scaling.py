"""Time and memory by length: HiCI beside full attention on the same tiny backbone. For Linux.

    python benchmarks/hici_scaling.py [--lengths 1000 10000 100000]

Each way gives the log probability of one row of random tokens, in a process of its own. Memory is
the peak above what that process held after a short run.
"""

import argparse
import multiprocessing
import re
from pathlib import Path

import torch
from common import timed

import fstlm
from fstlm.model import pipeline_of
from fstlm.neural import learn_tokenizer
from fstlm.neural.hici import HiCI
from fstlm.neural.training import seeded

with seeded(0):
    MODEL = HiCI(learn_tokenizer(["a"], 257)).eval()
SOURCE = pipeline_of(fstlm.load(MODEL)).source


def whole(network, tokens):
    ids = torch.tensor([0, *(SOURCE.tokenizer.ids[token] for token in tokens)])
    with torch.no_grad():
        logits = network(ids[None, :-1])[0]
    return -torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum").item()


def decoded(tokens):
    """As the search asks: a chain of contexts at a time."""
    total, contexts = 0.0, [SOURCE.start]
    for first in range(0, len(tokens), 256):
        chunk, contexts = tokens[first : first + 256], contexts[-1:]
        for token in chunk:
            contexts.append(SOURCE.extend(contexts[-1], token))
        found = dict(SOURCE.distributions(contexts[:-1]))
        chosen = [found[context][token] for context, token in zip(contexts, chunk, strict=False)]
        total += torch.tensor(chosen).log().sum().item()
    return total


WAYS = {
    "HiCI, one pass": lambda tokens: whole(MODEL, tokens),
    "HiCI, as a source": decoded,
    "full attention": lambda tokens: whole(lambda ids: MODEL.backbone(ids).logits, tokens),
}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(way, length):
    with seeded(0) as random:
        tokens = random.integers(256, size=length).tolist()
    WAYS[way](tokens[:100])
    SOURCE.forget()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    total, seconds = timed(lambda: WAYS[way](tokens))
    return seconds, megabytes("VmHWM") - before, -total / length


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lengths", type=int, nargs="+", default=[1000, 10_000, 30_000, 100_000])
    print("tokens\tway\tseconds\tMB\tnats a token")
    for length in parser.parse_args().lengths:
        for way in WAYS:
            with multiprocessing.get_context("fork").Pool(1) as pool:
                seconds, memory, loss = pool.apply(measure, (way, length))
            print(f"{length}\t{way}\t{seconds:.2f}\t{memory:.0f}\t{loss:.5f}", flush=True)


if __name__ == "__main__":
    main()
