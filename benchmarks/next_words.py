"""The time of ten next words, and of one entropy, in single-token steps of the plain model.

python benchmarks/next_words.py [--model NAME] [--entropy] [TEXT ...]
"""

import argparse
import statistics
from functools import partial

import torch
from common import MODEL, timed

import fstlm
from fstlm import grammars

# Model-written.
TEXTS = [
    "The cat sat on the",
    "After the meeting, she decided to",
    "It rained all night. In the morning the river had risen, and the people of the village",
    "The capital of France is",
]


def step_time(lm: fstlm.LanguageModel) -> float:
    """One token after eight, with the key-value cache."""
    model, times = lm._pipeline.source.model, []
    with torch.inference_mode():
        cache = model(torch.arange(8)[None], use_cache=True).past_key_values
        for token in range(5):
            times.append(timed(partial(model, torch.tensor([[token]]), past_key_values=cache))[1])
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=TEXTS)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--entropy", action="store_true", help="time word_entropy instead")
    arguments = parser.parse_args()
    plain = fstlm.load(arguments.model, device="cpu")
    models = {
        "no grammar": plain,
        "lowercase, words": plain >> grammars.lowercase() >> grammars.words(),
        "treebank": plain >> grammars.treebank(),
    }
    for name, lm in models.items():
        ask = lm.word_entropy if arguments.entropy else lm.next_words
        lm.next_words("We saw a", raw=True)  # builds the token trie and the machine's tables
        for text in arguments.texts:
            plain._pipeline.source.forget()
            before = step_time(plain)
            answer, seconds = timed(partial(ask, text, raw=True))
            step = (before + step_time(plain)) / 2
            shown = answer if arguments.entropy else " ".join(answer.word[:3])
            print(f"{name}\t{text[-20:]}\t{seconds:.2f} s\t{seconds / step:.1f} steps\t{shown}")


if __name__ == "__main__":
    main()
