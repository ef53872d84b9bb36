"""The time to generate 200 bytes, over that of `model.generate` for as much text; and the error.

python benchmarks/generation.py [--error] [--grammar none|words] [--mode NAME]... [--texts N]
"""

import argparse
import random
import statistics
from copy import copy

import numpy as np
import torch
from common import CLOCK, MODEL, stock

import fstlm
from fstlm import grammars
from fstlm.generation.belief import Belief, refine
from fstlm.generation.choosing import Decoding, choose
from fstlm.model import pipeline_of, settings_of
from fstlm.strings import END

PREFIXES = ["The old house at the end of the", "Scientists have long", "When she opened the door,"]
MODES = {
    "plain": {},
    "greedy": {"temperature": 0},
    "top-p": {"temperature": 0.8, "top_p": 0.95},
    "hot": {"temperature": 1.5},
}
REFERENCE = 1e-4  # the threshold that the error is measured against


def speed(lm, prefix, seed, size, options):
    """The ratio of times, and passes and contexts a token. Both sides read the prefix."""
    source, baseline = pipeline_of(lm).source, stock(MODEL)
    counts, ids = source.counts, source.tokenizer.ids
    source.forget()
    passes, rows, start = counts.passes, counts.tokens, CLOCK()
    output = lm.sample(prefix, seed, size, **options)
    ours = CLOCK() - start
    tokens = len(source.tokenize(output[len(prefix) :]))
    greedy = options.get("temperature") == 0
    given = torch.tensor([[source.tokenizer.bos, *(ids[t] for t in source.tokenize(prefix))]])
    start = CLOCK()
    baseline.generate(
        given,
        attention_mask=torch.ones_like(given),
        min_new_tokens=tokens,
        max_new_tokens=tokens,
        pad_token_id=source.tokenizer.bos,
        **({"do_sample": False} if greedy else {"do_sample": True, "top_k": 0, **options}),
    )
    return (
        ours / (CLOCK() - start),
        (counts.passes - passes) / tokens,
        (counts.tokens - rows) / tokens,
    )


def error(lm, prefix, seed, size, options):
    """At each symbol of a sample, the chance that a far wider search would choose another."""
    decoding, generator = Decoding(**options), random.Random(seed)
    coarse = decoding.temperature <= 1
    belief = Belief.after(pipeline_of(lm), settings_of(lm), prefix, coarse=coarse)
    found = []
    while len(found) < size and (symbol := choose(belief, decoding, generator)) != END:
        probe = copy(belief)  # so that measuring evaluates nothing for the later choices
        while probe.bounds()[1]:
            refine([probe])
        found.append(probe.bounds()[0])
        belief = belief.advance(symbol)
    wide = fstlm.LanguageModel(pipeline_of(lm), settings_of(lm).override(REFERENCE, None, None))
    profile = wide.profile(bytes(belief.output))
    labels = [END if symbol is fstlm.EOS else symbol[0] for symbol in profile.columns]
    for weights, row in zip(found, profile.to_numpy()[len(prefix) :], strict=True):
        ours = np.array([weights.get(label, 0.0) for label in labels])
        if decoding.temperature:
            a, b = decoding.reshape(ours), decoding.reshape(row)
            yield np.abs(a / a.sum() - b / b.sum()).sum() / 2
        else:
            yield float(ours.argmax() != row.argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--error", action="store_true", help="measure the error, not the time")
    parser.add_argument("--grammar", choices=["none", "words"], action="append")
    parser.add_argument("--mode", choices=MODES, action="append")
    parser.add_argument("--texts", type=int, choices=[1, 2, 3], default=3)
    parser.add_argument("--bytes", type=int, default=200)
    parser.add_argument("--threshold", type=float, default=1e-3)
    arguments = parser.parse_args()
    base = fstlm.load(MODEL, device="cpu", threshold=arguments.threshold)
    base.sample("Imports and first calls are not timed", max_symbols=1)
    for grammar in arguments.grammar or ["none", "words"]:
        lm = base >> grammars.lowercase() >> grammars.words() if grammar == "words" else base
        prefixes = [lm.transform(text).rstrip() for text in PREFIXES[: arguments.texts]]
        for mode in arguments.mode or ["plain", "greedy", "top-p"]:
            cases = [(lm, x, seed, arguments.bytes, MODES[mode]) for seed, x in enumerate(prefixes)]
            if not arguments.error:
                ratios, passes, rows = zip(*(speed(*case) for case in cases), strict=True)
                figures = (
                    f"{statistics.mean(ratios):.2f} times generate (worst {max(ratios):.2f}); "
                    f"{statistics.mean(passes):.2f} passes and {statistics.mean(rows):.2f} "
                    "contexts a token"
                )
            elif mode == "plain":
                continue  # exact after the prefix
            else:
                errors = [distance for case in cases for distance in error(*case)]
                figures = f"{np.mean(errors):.4f} (worst {max(errors):.3f}), {len(errors)} bytes"
            print(f"{grammar}, {mode}: {figures}", flush=True)


if __name__ == "__main__":
    main()
