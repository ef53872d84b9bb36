"""Time at ten times the target's length over time at its length, with a bigram source.

python benchmarks/scaling.py [--length BYTES] [--runs N]

Linear time gives 10, and the target is at most 12.
"""

import argparse
import math
import random
import string
import time

import pynini
from pynini.lib import byte, pynutil

import fstlm
from fstlm import grammars


def prose(generator: random.Random, length: int) -> str:
    """Random words with capitals, punctuation and uneven spacing, alike from start to end."""
    text = ""
    while len(text) < length:
        word = "".join(generator.choices(string.ascii_lowercase, k=generator.randint(1, 8)))
        text += word.title() if generator.random() < 0.2 else word
        text += generator.choices([" ", ", ", ".  ", ".\n"], [16, 2, 1, 1])[0]
    return text[:length]


def seconds(lm: fstlm.LanguageModel, targets: list[bytes]) -> float:
    """Processor time a target, which other work on the machine disturbs less than the clock."""
    start = time.process_time()
    logprobs = [lm.prefix_logprob(target) for target in targets]
    elapsed = time.process_time() - start
    assert all(map(math.isfinite, logprobs)), "an impossible target would stop the search early"
    return elapsed / len(targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=200, help="of the short target")
    parser.add_argument("--runs", type=int, default=5, help="the best of them counts")
    arguments = parser.parse_args()
    length, generator = arguments.length, random.Random(0)
    bigram = fstlm.fit_ngram([prose(generator, 1000) for _ in range(100)], 2)
    no_vowels = pynini.cdrewrite(pynutil.delete(pynini.union(*"aeiou")), "", "", byte.BYTE.star)
    models = {
        "bytes": bigram,
        "lowercase, words": bigram >> grammars.lowercase() >> grammars.words(),
        "vowels deleted": bigram >> no_vowels,
    }
    text = prose(generator, 20 * length)
    print(f"{'':18}{f'{length:,} bytes':>14}{f'{10 * length:,} bytes':>14}{'ratio':>8}")
    for name, lm in models.items():
        whole = lm.transform(text)[: 10 * length]
        # The short targets are the long one's tenths, so both sides score the same bytes.
        tenths = [whole[start : start + length] for start in range(0, len(whole), length)]
        # No output of words() starts with a space.
        tenths = [tenth.lstrip().ljust(length, b"x") for tenth in tenths]
        runs = [(seconds(lm, tenths), seconds(lm, [whole])) for _ in range(arguments.runs)]
        short, long = map(min, zip(*runs, strict=True))
        print(f"{name:18}{short:12.3f} s{long:12.3f} s{long / short:8.1f}")


if __name__ == "__main__":
    main()
