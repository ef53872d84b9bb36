"""MultiHashFormer against ordinary embeddings, with the same backbone, data and steps.

    python benchmarks/multihash.py wiki.valid.raw wiki.test.raw --foreign deu.txt rus.txt

Each model then learns the foreign texts, with more tokens and without. `--models` runs a part.
"""

import argparse
import math
import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from fstlm.neural import Corpus, Schedule, learn_tokenizer, train
from fstlm.neural.data import in_rows, split_texts
from fstlm.neural.model import IGNORE, NeuralModel
from fstlm.neural.multihash import MultiHashFormer, Shape, extend_tokenizer
from fstlm.neural.multihash.model import backbone
from fstlm.neural.tokenizers import encode_texts, ends
from fstlm.neural.training import seeded

SHAPE = Shape(layers=6, hashes=3, buckets=1365)  # as many rows as tokens, like the paper's H3B10K
TOKENS, NEW_TOKENS = 4096, 512
RARE = 30  # fewer occurrences than this in the training text
TEMPERATURES = np.arange(1, 4.1, 0.25)


class Ordinary(NeuralModel):
    """The same backbone with a row for each token, tied to the output layer."""

    _kind, _format = "ordinary", 1

    def __init__(self, tokenizer):
        super().__init__(tokenizer)
        self._network = backbone(SHAPE, len(tokenizer))
        self._network.lm_head.weight = self._network.model.embed_tokens.weight

    def token_losses(self, batch):
        logits = self._network(input_ids=batch.ids, use_cache=False).logits.flatten(0, 1)
        losses = cross_entropy(logits, batch.targets.ravel(), reduction="none")
        return losses.view_as(batch.targets)

    def loss(self, batch):
        return self.token_losses(batch)[batch.targets != IGNORE].mean()

    def expand(self, tokenizer):
        """A new row starts as the mean of those of the old tokens that spell it."""
        old, split = self._network.lm_head.weight.detach(), self.tokenizer.backend_tokenizer.model
        names = tokenizer.convert_ids_to_tokens(range(len(old), len(tokenizer)))
        new = [old[[piece.id for piece in split.tokenize(name)]].mean(0) for name in names]
        weight = torch.nn.Parameter(torch.cat([old, torch.stack(new)]))
        self._network.lm_head.weight = self._network.model.embed_tokens.weight = weight
        self.tokenizer = tokenizer

    freeze_middle = MultiHashFormer.freeze_middle

    def _unused(self, *_):
        raise NotImplementedError("the baseline is neither stored nor used as a source")

    _settings = _build = _source = _unused


def lines(path):
    return [x for line in Path(path).read_text("utf-8").splitlines() if (x := line.strip())]


def batches(model, texts):
    bos, eos = ends(model.tokenizer)
    ids = [i for row in encode_texts(model.tokenizer, texts) for i in [*row, eos]]
    return list(in_rows(ids, bos, SHAPE.length, 8))


@torch.no_grad()
def losses(model, texts):
    """Each token and its loss in nats, on the tokenizer's own path."""
    rows = batches(model, texts)
    ids = torch.cat([x.targets.ravel() for x in rows])
    nats = torch.cat([model.token_losses(x).ravel() for x in rows])
    return ids[ids != IGNORE].numpy(), nats[ids != IGNORE].double().numpy()


def bits_per_byte(nats, texts):
    """A line's end counts as one byte."""
    return nats.sum() / math.log(2) / sum(len(text.encode()) + 1 for text in texts)


@torch.no_grad()
def tempered(model, texts, temperatures):
    """The nats in all, at each temperature."""
    nats = np.zeros(len(temperatures))
    for ids, targets in batches(model, texts):
        scores = model(ids).flatten(0, 1)
        for i, t in enumerate(temperatures):
            nats[i] += cross_entropy(scores / t, targets.ravel(), reduction="sum").item()
    return nats


@torch.no_grad()
def explain(model, trained, held):
    """A product of coordinates counts the same evidence H times, which a temperature undoes."""
    lost = torch.cat(
        [1 - model(x.ids).exp().sum(-1)[x.targets != IGNORE] for x in batches(model, held)]
    )
    best = TEMPERATURES[tempered(model, trained[:: len(trained) // 50], TEMPERATURES).argmin()]
    bits = bits_per_byte(tempered(model, held, [best]), held)
    print(f"  unassigned mass {lost.mean():.3f}; at temperature {best}, {bits:.3f} bits a byte")


def size(model):
    return sum(weight.numel() for weight in model.parameters())


def count(tokenizer, texts):
    counts = np.bincount(np.concatenate(encode_texts(tokenizer, texts)), minlength=len(tokenizer))
    counts[tokenizer.eos_token_id] = len(texts)
    return counts


def unigrams(tokenizer, trained, held):
    """With no network: what the coordinate loss's own optimum makes of a known distribution."""
    p = count(tokenizer, trained) + 1.0
    p /= p.sum()
    signatures = MultiHashFormer(tokenizer, SHAPE).table.signatures.numpy()
    q = np.prod([np.bincount(buckets, p)[buckets] for buckets in signatures.T], axis=0)
    seen = count(tokenizer, held)
    plain, hashed = (bits_per_byte(-seen * np.log(x / x.sum()), held) for x in (p, q))
    print(f"unigrams: {plain:.3f} bits a byte; from their exact coordinates: {hashed:.3f}")


def compare(name, tokenizer, trained, held, schedule):
    with seeded(schedule.seed):
        model = Ordinary(tokenizer) if name == "ordinary" else MultiHashFormer(tokenizer, SHAPE)
    corpus = Corpus(trained, tokenizer, SHAPE.length, held[:5])
    began = time.process_time()
    last = train(model, corpus, schedule, device="cpu")[-1]
    seconds = time.process_time() - began
    ids, nats = losses(model, held)
    rare = count(tokenizer, trained)[ids] < RARE
    print(
        f"{name}: {size(model):,} parameters, {seconds:.0f} s, training loss {last.loss:.3f}, "
        f"{bits_per_byte(nats, held):.3f} bits a byte; nats a token: {nats.mean():.3f} on all "
        f"{len(ids):,}, {nats[rare].mean():.3f} on {rare.sum():,} rare",
        flush=True,
    )
    return model


def expand(model, foreign, trained, held, schedule):
    """Every fifth foreign line is held out, and as many English lines are trained on again."""
    new = [x for texts in foreign.values() for i, x in enumerate(texts) if i % 5 != 4]
    tests = {name: texts[4::5] for name, texts in foreign.items()} | {"English": held[:100]}
    mixed = new + trained[:: len(trained) // len(new)]

    def show(stage, model):
        bits = [f"{k} {bits_per_byte(losses(model, x)[1], x):.3f}" for k, x in tests.items()]
        counts = f"{len(model.tokenizer):,} tokens, {size(model):,} parameters"
        print(f"  {stage}: {counts}; bits a byte: {', '.join(bits)}", flush=True)

    show("before", model)
    larger = deepcopy(model)
    larger.expand(extend_tokenizer(model.tokenizer, new, NEW_TOKENS))
    show("expanded", larger)
    for stage, chosen in ("expanded and trained", larger), ("only trained", model):
        chosen.freeze_middle()
        corpus = Corpus(mixed, chosen.tokenizer, SHAPE.length, held[:1])
        train(chosen, corpus, schedule, device="cpu")
        show(stage, chosen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("english", nargs="+", help="a text a line; the last 5%% is held out")
    parser.add_argument("--foreign", nargs="+", required=True, help="a file for each language")
    names = ["ordinary", "multihash"]
    parser.add_argument("--models", nargs="*", choices=names, default=names)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--further-steps", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    trained, held = split_texts(x for path in arguments.english for x in lines(path))
    foreign = {Path(path).stem: lines(path) for path in arguments.foreign}
    tokenizer = learn_tokenizer(trained, TOKENS)
    schedule = Schedule(steps=arguments.steps, seed=arguments.seed)
    unigrams(tokenizer, trained, held)
    for name in arguments.models:
        model = compare(name, tokenizer, trained, held, schedule)
        if name == "multihash":
            explain(model, trained, held)
        further = replace(schedule, steps=arguments.further_steps, warmup=5)
        expand(model, foreign, trained, held, further)


if __name__ == "__main__":
    main()
