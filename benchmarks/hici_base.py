"""HiCI on a pretrained model: its loss before and after training, and past the base's window.

    python benchmarks/hici_base.py wiki.valid.raw wiki.test.raw austen.txt [--steps 20]

It trains on the first file, with the defaults of `fstlm train hici --base`, and scores evenly
spaced rows of the others. The long text is the start of the last file.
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

LENGTH, ROWS = 1024, 5


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trained")
    parser.add_argument("held_out", nargs="+")
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    paths, tokenizer = [arguments.trained, *arguments.held_out], borrow_tokenizer(arguments.base)
    trained, *held = (" ".join(filter(None, read_paragraphs(path))) for path in paths)
    held = encode_texts(tokenizer, held)

    def made(**settings):
        with seeded(0):
            return HiCI.from_base(arguments.base, **settings)

    def loss(model, tokens, first):
        rows = in_rows(tokens[first : first + LENGTH], ends(tokenizer)[0], LENGTH, 1)
        return held_out_loss(model, rows)

    def report(name, model):
        starts = (np.linspace(0, len(x), ROWS + 2, dtype=int)[1:-1] for x in held)
        means = (
            np.mean([loss(model, x, k) for k in ks]) for x, ks in zip(held, starts, strict=True)
        )
        print(name, *(f"{mean:.3f}" for mean in means), sep="\t", flush=True)

    print("nats a token", *arguments.held_out, sep="\t")
    base, model = made(segment=LENGTH, prefix="none"), made()
    report("the base, with full attention", base)
    report("published form, untrained", made(form="shifted"))
    report("gated form, untrained", model)
    recipe = {"batch_size": 1, "learning_rate": 2e-5, "decay": "constant", "weight_decay": 0.0}
    data = Corpus([trained], tokenizer, LENGTH, ["A."])
    train(model, data, Schedule(steps=arguments.steps, **recipe), device="cpu")
    report(f"gated form, after {arguments.steps} steps", model)

    length = 2 * model.backbone.config.max_position_embeddings
    names = tuple(tokenizer.convert_ids_to_tokens(held[-1][:length]))
    losses = -np.array(fstlm.load(model, unit="token").symbol_logprobs(names))
    print("tokens\tgated form, as one text\tthe base, on those tokens alone")
    for end in range(length // 4, length + 1, length // 4):
        first = end - LENGTH
        own, alone = losses[first:end].mean(), loss(base, held[-1], first)
        print(f"{first}-{end}\t{own:.3f}\t{alone:.3f}", flush=True)


if __name__ == "__main__":
    main()
