"""Seeded estimates against exact sums, and what merging by suffix does to their spread.

python benchmarks/seeds.py wiki.valid.raw
"""

import argparse
import math
import random
import time
from pathlib import Path

import numpy as np
from common import read_paragraphs

import fstlm
from fstlm import grammars
from fstlm.inference.settings import Settings
from fstlm.model import pipeline_of
from tests.inference.forward import byte_bigram, random_dna_model
from tests.inference.forward_models import bigram_model, dna_model


def measure(lm: fstlm.LanguageModel, target: bytes, exact: float, settings: Settings, seeds: int):
    """Cost is counted in contexts, which is what a neural source charges for."""
    source, contexts, logprobs = pipeline_of(lm).source, [], []
    evaluate = source._evaluate
    source._evaluate = lambda batch: contexts.append(len(batch)) or evaluate(batch)
    start = time.process_time()
    for seed in range(seeds):
        source.forget()
        seeded = Settings(settings.threshold, settings.max_hypotheses, seed, settings.merge)
        logprobs.append(fstlm.LanguageModel(pipeline_of(lm), seeded).prefix_logprob(target))
    seconds = (time.process_time() - start) / seeds
    del source._evaluate
    ratios = np.exp(np.array(logprobs) - exact)
    stderr = ratios.std(ddof=1) / math.sqrt(seeds)
    print(
        f"  merge={settings.merge!s:5} threshold={settings.threshold:<6g}",
        f"contexts/symbol {sum(contexts) / seeds / len(target):6.1f}  {seconds:6.3f} s",
        f" mean/exact {ratios.mean():.4f} ± {stderr:.4f}",
        f" spread {np.std(logprobs, ddof=1):.4f} nats",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wikitext")
    parser.add_argument("--seeds", type=int, default=200)
    arguments = parser.parse_args()
    texts = [text.encode() for text in read_paragraphs(arguments.wikitext) if len(text) > 500]
    # With WikiText's spaced punctuation too, so that the output leaves the text in doubt.
    bigram = byte_bigram([*texts, Path(arguments.wikitext).read_bytes()])
    treebank, translate = grammars.treebank(), grammars.translate()
    protein = bytes(random.Random(0).choices(b"ACDEFGHIKLMNPQRSTVWY", k=200))

    def dna(memory: int) -> list[fstlm.LanguageModel]:
        table = random_dna_model(memory)
        return [dna_model(table, memory, hidden=hidden) >> translate for hidden in (False, True)]

    words = [bigram_model(bigram, hidden=hidden) >> treebank for hidden in (False, True)]
    jobs = [
        ("20 residues, memory 5", dna(5), protein[:20], arguments.seeds),
        ("120 bytes through Treebank, bigram", words, treebank(texts[0])[:120], arguments.seeds),
        ("200 residues, bigram", dna(1), protein, arguments.seeds // 10),
    ]
    for name, (declared, hidden), target, seeds in jobs:
        exact = declared.prefix_logprob(target)
        pruned = hidden.prefix_logprob(target)
        print(f"{name}: {exact:.4f} nats; without a seed, off by {pruned - exact:.4f}")
        for merge, thresholds in (True, (0.03, 0.01, 0.001)), (False, (0.1, 0.03, 0.01)):
            for threshold in thresholds:
                measure(hidden, target, exact, Settings(threshold, merge=merge), seeds)


if __name__ == "__main__":
    main()
