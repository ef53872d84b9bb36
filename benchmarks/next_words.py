"""The time of ten next words, and of one entropy, in single-token steps of the plain model.

python benchmarks/next_words.py [--model NAME] [--entropy] [--only ROW] [TEXT ...]
"""

import argparse
import statistics
from functools import partial
from itertools import pairwise

import torch
from common import CLOCK, MODEL, stock, timed

import fstlm
from fstlm import grammars
from fstlm.model import pipeline_of

# Model-written.
TEXTS = [
    "The cat sat on the",
    "After the meeting, she decided to",
    "It rained all night. In the morning the river had risen, and the people of the village",
    "The capital of France is",
]


def step_time(lm: fstlm.LanguageModel) -> float:
    """One step of `generate`, after eight tokens."""
    times: list[float] = []
    stock(pipeline_of(lm).source.name).generate(
        torch.arange(8)[None],
        min_new_tokens=6,
        max_new_tokens=6,
        do_sample=False,
        logits_processor=[lambda _, logits: times.append(CLOCK()) or logits],
    )
    return statistics.median(b - a for a, b in pairwise(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=TEXTS)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--entropy", action="store_true", help="time word_entropy instead")
    parser.add_argument("--only", choices=["no grammar", "lowercase, words", "treebank"])
    arguments = parser.parse_args()
    plain = fstlm.load(arguments.model, device="cpu")
    models = {
        "no grammar": plain,
        "lowercase, words": plain >> grammars.lowercase() >> grammars.words(),
        "treebank": plain >> grammars.treebank(),
    }
    for name, lm in models.items():
        if arguments.only not in (None, name):
            continue
        ask = lm.word_entropy if arguments.entropy else lm.next_words
        lm.next_words("We saw a", raw=True)  # builds the token trie and the machine's tables
        for text in arguments.texts:
            pipeline_of(plain).source.forget()
            before = step_time(plain)
            answer, seconds = timed(partial(ask, text, raw=True))
            step = (before + step_time(plain)) / 2
            shown = answer if arguments.entropy else " ".join(answer.word[:3])
            print(f"{name}\t{text[-20:]}\t{seconds:.2f} s\t{seconds / step:.1f} steps\t{shown}")


if __name__ == "__main__":
    main()
