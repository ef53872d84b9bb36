"""Can HiCI recall a key of five symbols from an earlier segment? Beside it, its ablations.

    python benchmarks/hici_passkey.py letters|digits [--prefix both global local none]

Either kind has 100,000 keys. With letters each place has ten of its own, so the set of symbols
gives the key. With digits their order must be recalled too, which is far harder.

The key follows a cue in one segment of a row of filler, and is asked for in the last segment. A
recall counts if all five symbols are the likeliest tokens, so greedy decoding would write the key.
A tenth of the keys are never trained on, and only those are tested. The filler is model-written.
"""

import argparse
import string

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
ALPHABETS = {
    kind: np.reshape(TOKENIZER.convert_tokens_to_ids(list(symbols)), (5, 10))
    for kind, symbols in {"letters": string.ascii_letters[:50], "digits": string.digits * 5}.items()
}
UNSEEN, SEEN = np.split(np.random.default_rng(0).permutation(100_000), [10_000])

SEGMENT = 8
SHAPE = {"feed_forward": 64, "local_slots": 4, "compressed": 64, "rope_base": 30}
HEADS = {"letters": 8, "digits": 4}  # with four, only four letters of the five were learned
# For each stage: the most segments in a row, the length of its keys, and its steps.
CURRICULA = {
    "letters": [(4, 5, 400), (7, 5, 800)],
    "digits": [(7, 2, 900), (7, 3, 900), (7, 4, 900), (7, 5, 3000)],
}
# The segments in a row, and how many of them back the key is.
TESTS = (7, 1), (7, 2), (7, 3), (7, 6), (30, 29)


def spelled(kind, number):
    return [int(ALPHABETS[kind][place, int(digit)]) for place, digit in enumerate(f"{number:05}")]


def row(random, key, segments, back):
    length = segments * SEGMENT
    filler = [i for k in random.integers(len(SENTENCES), size=length // 2) for i in SENTENCES[k]]
    ids, targets = [TOKENIZER.bos_token_id, *filler[: length - 1]], [IGNORE] * length
    for segment, words in (segments - 1 - back, STATED + key), (segments - 1, ASKED + key):
        end = segment * SEGMENT + random.integers(len(words) + 1, SEGMENT + 1)
        ids[end - len(words) : end] = words
    targets[end - len(key) - 1 : end - 1] = key
    return ids, targets


def batch(rows):
    return Batch(*map(torch.tensor, zip(*rows, strict=True)))


class Passkeys(Data):
    """Only the answer is scored. Most keys are in the first segment, beyond the visible ones."""

    def __init__(self, kind, most, symbols):
        self._kind, self._most, self._symbols = kind, most, symbols
        self.digest = repr((kind, most, symbols))

    def draw(self, random, size):
        segments = int(random.integers(2, self._most + 1))
        backs = np.minimum(random.integers(1, 2 * segments - 1, size), segments - 1)
        return batch(
            row(random, spelled(self._kind, number)[: self._symbols], segments, back)
            for number, back in zip(random.choice(SEEN, size), backs, strict=True)
        )

    def held_out(self, size):
        yield self.draw(np.random.default_rng(0), size)  # only for --progress


def recall(model, kind, segments, back, trials):
    """The shares of whole keys and of symbols."""
    random = np.random.default_rng([segments, back])
    right = []
    for numbers in np.array_split(random.choice(UNSEEN, trials, replace=False), -(-trials // 50)):
        ids, targets = batch(row(random, spelled(kind, x), segments, back) for x in numbers)
        with torch.no_grad():
            right.append((model(ids).argmax(-1) == targets)[targets != IGNORE].view(-1, 5))
    found = torch.cat(right)
    return found.all(1).float().mean().item(), found.float().mean().item()


def trained(prefix, arguments):
    with seeded(arguments.seed):
        shape = SHAPE | {"heads": HEADS[arguments.kind], "segment": SEGMENT}
        model = HiCI(TOKENIZER, prefix=prefix, form=arguments.form, **shape)
    stages = CURRICULA[arguments.kind]
    for stage, (most, symbols, steps) in enumerate(stages, 1):
        schedule = Schedule(
            steps=round(steps * arguments.scale),
            batch_size=24,
            decay="cosine" if stage == len(stages) else "constant",
            weight_decay=0,
            seed=len(stages) * arguments.seed + stage,
        )
        train(model, Passkeys(arguments.kind, most, symbols), schedule, progress=arguments.progress)
    return model


def main():
    prefixes = ["both", "global", "local", "none"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=ALPHABETS)
    parser.add_argument("--prefix", nargs="+", choices=prefixes, default=prefixes)
    parser.add_argument("--form", choices=["gated", "shifted"], default="gated")
    parser.add_argument("--scale", type=float, default=1.0, help="times the steps")
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--progress", action="store_true")
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)
    print("keys (symbols) recalled, by segments back; chance is 0.001% (10%)")
    print("prefix", "seconds", *(f"{back} of {segments}" for segments, back in TESTS), sep="\t")
    for prefix in arguments.prefix:
        model, seconds = timed(lambda prefix=prefix: trained(prefix, arguments))
        found = (recall(model, arguments.kind, *test, arguments.trials) for test in TESTS)
        cells = (f"{keys:.1%} ({symbols:.1%})" for keys, symbols in found)
        print(prefix, f"{seconds:.0f}", *cells, sep="\t", flush=True)


if __name__ == "__main__":
    main()
