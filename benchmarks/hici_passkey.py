"""Can HiCI recall a five-digit key from an earlier segment? Beside it, its ablations.

    python benchmarks/hici_passkey.py [--prefix both global local none]

The key stands at a random place in a segment of filler, and is asked for in the last segment. A
recall counts if all five digits are the likeliest tokens, so greedy decoding would write the key.
A tenth of the keys are never trained on, and only those are tested. The filler is model-written.
"""

import argparse

import numpy as np
import torch
from common import timed

from fstlm.neural import Schedule, learn_tokenizer, train
from fstlm.neural.data import Data
from fstlm.neural.hici import HiCI
from fstlm.neural.model import IGNORE, Batch
from fstlm.neural.tokenizers import encode_texts
from fstlm.neural.training import seeded

FILLER = [" The tide is out.", " Gulls cry.", " A boat drifts past.", " Night falls.", " We wait."]
STATEMENT, QUESTION = " Remember", " Repeat"
TOKENIZER = learn_tokenizer([*FILLER, STATEMENT, QUESTION], 400)
*SENTENCES, STATED, ASKED = encode_texts(TOKENIZER, [*FILLER, STATEMENT, QUESTION])
DIGIT_IDS = [ids[0] for ids in encode_texts(TOKENIZER, list("0123456789"))]

SEGMENT, DIGITS = 10, 5
UNSEEN, SEEN = np.split(np.random.default_rng(0).permutation(10**DIGITS), [10 ** (DIGITS - 1)])
SHAPE = {"feed_forward": 64, "local_slots": 4, "compressed": 64, "rope_base": 30}
# The most segments in a row, the lengths of the keys, and the share of the steps.
CURRICULUM = (4, (2,), 0.15), (4, (2, 3, 4, 5), 0.25), (7, (5,), 0.6)
# The segments in a row, and how many of them back the key is.
TESTS = (7, 1), (7, 2), (7, 3), (7, 6), (30, 29)


def row(random, key, segments, back):
    length = segments * SEGMENT
    filler = [i for k in random.integers(len(SENTENCES), size=length // 2) for i in SENTENCES[k]]
    ids, targets = [TOKENIZER.bos_token_id, *filler[: length - 1]], [IGNORE] * length
    digits = [DIGIT_IDS[int(digit)] for digit in key]
    for segment, words in (segments - 1 - back, STATED + digits), (segments - 1, ASKED + digits):
        end = segment * SEGMENT + random.integers(len(words) + 1, SEGMENT + 1)
        ids[end - len(words) : end] = words
    targets[end - len(digits) - 1 : end - 1] = digits
    return ids, targets


def batch(rows):
    return Batch(*map(torch.tensor, zip(*rows, strict=True)))


class Passkeys(Data):
    """Only the answer is scored. At least half the keys are in the first segment."""

    def __init__(self, most, sizes):
        self._most, self._sizes, self.digest = most, sizes, repr((most, sizes))

    def draw(self, random, size):
        segments = int(random.integers(2, self._most + 1))
        keys = [
            f"{key:0{DIGITS}}"[: random.choice(self._sizes)] for key in random.choice(SEEN, size)
        ]
        backs = np.minimum(random.integers(1, 2 * segments - 1, size), segments - 1)
        return batch(
            row(random, key, segments, back) for key, back in zip(keys, backs, strict=True)
        )

    def held_out(self, size):
        yield self.draw(np.random.default_rng(0), size)  # for the loop's reports, which go unused


def recall(model, segments, back, trials):
    """The shares of whole keys and of digits."""
    random = np.random.default_rng([segments, back])
    right = []
    for keys in np.array_split(random.choice(UNSEEN, trials, replace=False), -(-trials // 50)):
        ids, targets = batch(row(random, f"{key:0{DIGITS}}", segments, back) for key in keys)
        with torch.no_grad():
            right.append((model(ids).argmax(-1) == targets)[targets != IGNORE].view(-1, DIGITS))
    found = torch.cat(right)
    return found.all(1).float().mean().item(), found.float().mean().item()


def trained(prefix, arguments):
    with seeded(arguments.seed):
        model = HiCI(
            TOKENIZER, segment=SEGMENT, prefix=prefix, positions=arguments.positions, **SHAPE
        )
    for stage, (most, sizes, share) in enumerate(CURRICULUM, 1):
        schedule = Schedule(
            steps=round(share * arguments.steps),
            batch_size=24,
            decay="cosine" if stage == len(CURRICULUM) else "constant",
            weight_decay=0,
            seed=len(CURRICULUM) * arguments.seed + stage,
        )
        train(model, Passkeys(most, sizes), schedule, progress=arguments.progress)
    return model


def main():
    prefixes = ["both", "global", "local", "none"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prefix", nargs="+", choices=prefixes, default=prefixes)
    parser.add_argument("--positions", choices=["text", "segment"], default="segment")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--progress", action="store_true")
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)
    print("keys (digits) recalled, by segments back; chance is 0.001% (10%)")
    print("prefix", "seconds", *(f"{back} of {segments}" for segments, back in TESTS), sep="\t")
    for prefix in arguments.prefix:
        model, seconds = timed(lambda prefix=prefix: trained(prefix, arguments))
        found = (recall(model, *test, arguments.trials) for test in TESTS)
        cells = (f"{keys:.1%} ({digits:.1%})" for keys, digits in found)
        print(prefix, f"{seconds:.0f}", *cells, sep="\t", flush=True)


if __name__ == "__main__":
    main()
