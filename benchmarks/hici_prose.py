"""Does HiCI's module help or harm on prose? Tiny models from scratch, on rows of each length.

    python benchmarks/hici_prose.py wiki.valid.raw wiki.test.raw [--seeds 0 1 2]

With one seed, every model starts from the same backbone and trains on the same rows of 128 tokens.
"""

import argparse

import numpy as np
from common import read_paragraphs

from fstlm.neural import Corpus, Schedule, learn_tokenizer, train
from fstlm.neural.data import in_rows
from fstlm.neural.hici import HiCI
from fstlm.neural.tokenizers import encode_texts
from fstlm.neural.training import held_out_loss, seeded

LENGTHS = 128, 8192
HELD_OUT = 3 * LENGTHS[-1]
MODELS = {
    "gated": {},
    "no-slots": {"prefix": "none"},
    "gated-8": {"segment": 8},  # it sees as many tokens as the published form
    "published": {"form": "shifted", "positions": "text"},
    "full-attention": {"prefix": "none", "segment": LENGTHS[-1]},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trained")
    parser.add_argument("held_out")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    trained, held = (
        " ".join(filter(None, read_paragraphs(path)))
        for path in (arguments.trained, arguments.held_out)
    )
    tokenizer = learn_tokenizer([trained], 512)
    tokens = encode_texts(tokenizer, [held[: 10 * HELD_OUT]])[0][:HELD_OUT]
    data = Corpus([trained], tokenizer, LENGTHS[0], [held[:500]])

    def losses(name, seed):
        with seeded(seed):
            model = HiCI(tokenizer, **{"segment": 16} | MODELS[name])
        train(model, data, Schedule(steps=arguments.steps, batch_size=6, seed=seed))
        rows = (in_rows(tokens, tokenizer.bos_token_id, n, LENGTHS[-1] // n) for n in LENGTHS)
        return [held_out_loss(model, batches) for batches in rows]

    print("model", *(f"nats a token in rows of {n}" for n in LENGTHS), sep="\t")
    for name in arguments.only:
        found = np.array([losses(name, seed) for seed in arguments.seeds])
        cells = (f"{x.mean():.3f} ({', '.join(f'{y:.3f}' for y in x)})" for x in found.T)
        print(name, *cells, sep="\t", flush=True)


if __name__ == "__main__":
    main()
