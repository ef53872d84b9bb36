"""One more token through `Source.log_masses`, over one step of `model.generate`.

python benchmarks/steps.py [--model NAME] [--prompt TEXT] [LENGTH ...]
"""

import argparse
import random
import statistics
from itertools import pairwise

import numpy as np
import torch
from common import CLOCK, MODEL, stock

import fstlm
from fstlm.model import pipeline_of
from fstlm.sources.source import Queries

STEPS = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", nargs="*", type=int, default=[20, 900], help="tokens before")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--prompt", help="for an encoder-decoder model, its input")
    arguments = parser.parse_args()
    source = pipeline_of(fstlm.load(arguments.model, prompt=arguments.prompt, device="cpu")).source
    tokenizer = source.tokenizer
    # As for the next byte, 256 ranges cover the vocabulary.
    bounds = np.linspace(0, source.vocabulary.eos + 1, 257).astype(np.int64)
    low, high, slots, zeros = bounds[:-1], bounds[1:], np.arange(256), np.zeros(256, np.int64)
    for length in arguments.lengths:
        tokens = random.Random(0).choices(range(source.vocabulary.eos), k=length + STEPS)
        context, ours = source.start, []
        for index, token in enumerate(tokens):
            context = source.extend(context, token)
            if index >= length:
                source.log_masses(Queries([context], zeros[:1], zeros, low, high, slots, 256))
                ours.append(CLOCK())

        theirs: list[float] = []
        ids = torch.tensor([[tokenizer.bos, *(tokenizer.ids[token] for token in tokens[:length])]])
        inputs = {"input_ids": ids}
        if source.model.config.is_encoder_decoder:
            given = torch.tensor([tokenizer.encode(arguments.prompt, framed=True)])
            inputs = {"input_ids": given, "decoder_input_ids": ids}
        stock(arguments.model).generate(
            **inputs,
            min_new_tokens=STEPS,
            max_new_tokens=STEPS,
            do_sample=False,
            logits_processor=[lambda _, x, to=theirs: to.append(CLOCK()) or x],
        )
        a, b = (statistics.median(y - x for x, y in pairwise(times)) for times in (ours, theirs))
        print(f"after {length} tokens: {a * 1000:.1f} ms against {b * 1000:.1f} ms, {a / b:.2f}")


if __name__ == "__main__":
    main()
