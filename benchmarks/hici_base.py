"""HiCI on a pretrained model: its loss before and after training, and past the base's window.

    python benchmarks/hici_base.py wiki.valid.raw wiki.test.raw [--base NAME] [--steps 30]

Training also adapts a model to the corpus, so the base gets the same LoRA and the same steps.
"""

import argparse

import numpy as np
from common import read_paragraphs

import fstlm
from fstlm.neural import Corpus, Schedule, train
from fstlm.neural.data import in_rows
from fstlm.neural.hici import HiCI
from fstlm.neural.tokenizers import borrow_tokenizer, encode_texts, ends
from fstlm.neural.training import held_out_loss, seeded

SEGMENT, TRAINED, SCORED, ROWS = 128, 512, 1024, 4
FULL = {"segment": SCORED, "prefix": "none"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trained")
    parser.add_argument("held_out")
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    trained, held = (
        " ".join(filter(None, read_paragraphs(path)))
        for path in (arguments.trained, arguments.held_out)
    )
    tokenizer = borrow_tokenizer(arguments.base)
    tokens, data = encode_texts(tokenizer, [held])[0], Corpus([trained], tokenizer, TRAINED, ["A."])
    recipe = {"batch_size": 1, "learning_rate": 2e-5, "decay": "constant", "weight_decay": 0.0}

    def made(**settings):
        with seeded(0):
            return HiCI.from_base(arguments.base, **settings)

    def loss(model, first, rows=1):
        part = tokens[first : first + rows * SCORED]
        return held_out_loss(model, in_rows(part, ends(tokenizer)[0], SCORED, 1))

    def report(name, model):
        print(f"{name}: {loss(model, 0, ROWS):.3f} nats a token", flush=True)

    report("published form, untrained", made(segment=SEGMENT, form="shifted"))
    base, model = made(**FULL), made(segment=SEGMENT)
    for name, each in ("full attention", base), ("gated form", model):
        report(f"{name}, untrained", each)
        train(each, data, Schedule(steps=arguments.steps, warmup=5, **recipe), device="cpu")
        report(f"{name}, after {arguments.steps} steps", each)

    length = 2 * model.backbone.config.max_position_embeddings
    names = tuple(tokenizer.convert_ids_to_tokens(tokens[:length]))
    losses = -np.array(fstlm.load(model, unit="token").symbol_logprobs(names))[:length]
    print("tokens\tgated form, as one text\tfull attention, on those tokens alone")
    for end in range(length // 4, length + 1, length // 4):
        first = end - SCORED
        print(f"{first}-{end}\t{losses[first:end].mean():.3f}\t{loss(base, first):.3f}", flush=True)


if __name__ == "__main__":
    main()
