"""Held-out loss by segment size, by ablation and by evaluation length, for tiny models.

    python benchmarks/hici_prose.py wiki.valid.raw wiki.test.raw [--only NAME...]

Every model trains on the same rows of 128 tokens, and scores the same held-out tokens, cut into
rows of each length. The published forms see the future, so theirs are not log probabilities.
"""

import argparse

from common import read_paragraphs, timed

from fstlm.neural import Corpus, Schedule, learn_tokenizer, train
from fstlm.neural.data import in_rows
from fstlm.neural.hici import HiCI
from fstlm.neural.tokenizers import encode_texts
from fstlm.neural.training import held_out_loss, seeded

LENGTHS = 128, 512, 2048, 8192
HELD_OUT = 2 * LENGTHS[-1]
MODELS = {
    "16": {},
    "16-restart": {"positions": "segment"},
    "16-no-local": {"prefix": "global"},
    "16-no-global": {"prefix": "local"},
    "16-neither": {"prefix": "none"},
    "full": {"prefix": "none", "segment": LENGTHS[-1]},
    "8": {"segment": 8},
    "32": {"segment": 32},
    "64": {"segment": 64},
    "16-cumulative": {"form": "cumulative"},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trained")
    parser.add_argument("held_out")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    trained, held = (
        " ".join(filter(None, read_paragraphs(path)))
        for path in (arguments.trained, arguments.held_out)
    )
    tokenizer = learn_tokenizer([trained], 512)
    tokens = encode_texts(tokenizer, [held[: 10 * HELD_OUT]])[0][:HELD_OUT]
    data = Corpus([trained], tokenizer, LENGTHS[0], [held[:500]])
    schedule = Schedule(steps=arguments.steps, batch_size=6, seed=arguments.seed)
    print("model", "parameters", "seconds", *(f"nats at {n}" for n in LENGTHS), sep="\t")
    for name in arguments.only:
        with seeded(arguments.seed):
            model = HiCI(tokenizer, **{"segment": 16, "positions": "text"} | MODELS[name])
        _, seconds = timed(lambda model=model: train(model, data, schedule))
        losses = (
            held_out_loss(model, in_rows(tokens, tokenizer.bos_token_id, n, LENGTHS[-1] // n))
            for n in LENGTHS
        )
        size = sum(weight.numel() for weight in model.parameters())
        print(name, size, f"{seconds:.0f}", *(f"{x:.3f}" for x in losses), sep="\t", flush=True)


if __name__ == "__main__":
    main()
