"""The cost of scoring a paragraph with a mixture and a product, against their models' own.

python benchmarks/combining.py PARAGRAPHS [--bytes 1000] [--models NAME NAME]
"""

import argparse
import time

import numpy as np
from common import MODEL, read_paragraphs

import fstlm
from fstlm.model import pipeline_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paragraphs", help="a text file, or Natural Stories as a table")
    parser.add_argument("--bytes", type=int, default=1000)
    parser.add_argument("--models", nargs="+", default=[MODEL, "EleutherAI/pythia-160m"])
    arguments = parser.parse_args()
    text = max(read_paragraphs(arguments.paragraphs), key=len).encode()[: arguments.bytes]
    models = [fstlm.load(name) for name in arguments.models]
    counters = [pipeline_of(lm).source.counts for lm in models]

    def cold(label: str, lm: fstlm.LanguageModel, baseline: float = 0.0):
        pipeline_of(lm).source.forget()
        before = np.sum([(counts.passes, counts.tokens) for counts in counters], 0)
        start = time.process_time()
        steps = lm.symbol_logprobs(text)
        seconds = time.process_time() - start
        passes, rows = np.sum([(counts.passes, counts.tokens) for counts in counters], 0) - before
        ratio = f", {seconds / baseline:.1f} times the models' own" if baseline else ""
        print(
            f"{label}: {steps.sum():.3f} nats, {passes} passes, {rows} contexts, "
            f"{seconds:.1f} s of CPU{ratio}",
            flush=True,
        )
        return steps, seconds

    print(f"{len(text)} bytes")
    for lm in models:
        lm.prefix_logprob("Warm up.")
    own = [cold(name, lm) for name, lm in zip(arguments.models, models, strict=True)]
    baseline = sum(seconds for _, seconds in own)
    mixed, _ = cold("mixture", fstlm.mixture(models), baseline)
    cold("product", fstlm.product(models), baseline)
    prefixes = np.logaddexp.reduce([steps.cumsum() for steps, _ in own]) - np.log(len(models))
    error = np.abs(np.diff(prefixes, prepend=0) - mixed).mean() / np.log(2)
    print(f"the mixture differs from its models' own values by {error:.4f} bits a byte")


if __name__ == "__main__":
    main()
