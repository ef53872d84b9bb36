"""MultiHashFormer against ordinary embeddings with the same backbone, prior and training time.

    OMP_NUM_THREADS=1 python benchmarks/multihash.py wiki.valid.raw wiki.test.raw

The ordinary model takes `--steps`. Each form of MultiHashFormer takes as many as fit in the same
time, by a short trial. With `--foreign`, the first seed's models then learn those texts.
"""

import argparse
import itertools
import math
import time
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import timed
from torch.nn.functional import cross_entropy, pad

import fstlm
from fstlm.model import pipeline_of
from fstlm.neural import Corpus, Schedule, learn_tokenizer, train
from fstlm.neural.data import in_rows, split_texts
from fstlm.neural.model import IGNORE, NeuralModel
from fstlm.neural.multihash import MultiHashFormer, Shape, extend_tokenizer
from fstlm.neural.multihash.model import backbone
from fstlm.neural.tokenizers import encode_texts, ends
from fstlm.neural.training import seeded

SHAPE = Shape(buckets=800)
TOKENS, NEW_TOKENS = 8192, 512
RARE = 30  # fewer occurrences than this in the training text
TRIAL_STEPS = 40
MODELS = ["ordinary", "chain", "published"]


class Ordinary(NeuralModel):
    """The same backbone with a row for each token, tied to the output layer, and a prior."""

    _kind, _format = "ordinary", 1

    def __init__(self, tokenizer):
        super().__init__(tokenizer)
        self._network = backbone(SHAPE, len(tokenizer))
        self._network.lm_head.weight = self._network.model.embed_tokens.weight
        self.counts = torch.zeros(0)

    def _prepare(self, counts, resumed):
        """As MultiHashFormer counts: old tokens keep theirs, and new ones get their share."""
        known, found = len(self.counts), torch.zeros(len(self.tokenizer))
        found[: len(counts)] = torch.from_numpy(
            counts * max(float(self.counts.sum()) / counts.sum(), 1)
        )
        self.counts = torch.cat([self.counts, found[known:]])

    def token_losses(self, batch):
        logits = self._network(input_ids=batch.ids, use_cache=False).logits.flatten(0, 1)
        prior = pad(self.counts, (0, len(self.tokenizer) - len(self.counts))).log1p()
        losses = cross_entropy(logits + prior, batch.targets.ravel(), reduction="none")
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
def distribution_seconds(model, texts):
    """For all the tokens after one position, the backbone included."""
    ids, times = batches(model, texts[:20])[0].ids[:1], []
    for _ in range(3):
        began = time.process_time()
        model._network(input_ids=ids, use_cache=False)  # noqa: SLF001
        times.append(time.process_time() - began)
    return min(times) / ids.numel()


def surprisal_seconds(model, texts):
    """A token, as the source works, and when it is made to score the whole vocabulary."""
    tokens, found = sum(map(len, encode_texts(model.tokenizer, texts))), []
    for by_ranges in True, False:
        lm = fstlm.load(model)
        lm.surprisal(["A first call is slow."])
        pipeline_of(lm).source._is_normalised = by_ranges  # noqa: SLF001
        found.append(timed(partial(lm.surprisal, texts))[1] / tokens)
    return found


def size(model):
    return sum(weight.numel() for weight in model.parameters())


def count(tokenizer, texts):
    counts = np.bincount(np.concatenate(encode_texts(tokenizer, texts)), minlength=len(tokenizer))
    counts[tokenizer.eos_token_id] = len(texts)
    return counts


def trained_model(name, texts, corpus, tokenizer, schedule):
    """And the seconds that it took."""
    with seeded(schedule.seed):
        if name == "ordinary":
            model = Ordinary(tokenizer)
        else:
            model = MultiHashFormer(tokenizer, replace(SHAPE, form=name), texts=texts)
    began = time.process_time()
    train(model, corpus, schedule, device="cpu")
    return model, time.process_time() - began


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
    parser.add_argument("--foreign", nargs="+", default=[], help="a file for each language")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    trained, held = split_texts(x for path in arguments.english for x in lines(path))
    foreign = {Path(path).stem: lines(path) for path in arguments.foreign}
    tokenizer = learn_tokenizer(trained, TOKENS)
    # The loop's own reports are timed too, so they get next to nothing to score.
    corpus, counts = Corpus(trained, tokenizer, SHAPE.length, ["."]), count(tokenizer, trained)
    prior = np.log((counts + 1) / (counts + 1).sum())
    print(f"unigrams: {bits_per_byte(-count(tokenizer, held) * prior, held):.3f} bits a byte")
    trial = partial(trained_model, texts=trained, corpus=corpus, tokenizer=tokenizer)
    trial("chain", schedule=Schedule(steps=2))  # first calls are slow
    pace = {
        x: trial(x, schedule=Schedule(steps=TRIAL_STEPS))[1]
        for x in {"ordinary", *arguments.models}
    }
    for seed, name in itertools.product(arguments.seeds, arguments.models):
        steps = round(arguments.steps * pace["ordinary"] / pace[name])
        model, seconds = trial(name, schedule=Schedule(steps=steps, seed=seed))
        ids, nats = losses(model, held)
        rare = counts[ids] < RARE
        print(
            f"{name}, seed {seed}: {size(model):,} parameters, {steps} steps, {seconds:.0f} s, "
            f"{bits_per_byte(nats, held):.3f} bits a byte; {nats[rare].mean():.3f} nats on each of "
            f"{rare.sum():,} rare tokens; {distribution_seconds(model, held) * 1e3:.2f} ms a row",
            flush=True,
        )
        if name == "chain":
            own, whole = surprisal_seconds(model, [x[:300] for x in held if len(x) > 300][:10])
            print(f"  surprisal: {own * 1e3:.2f} ms a token, or {whole * 1e3:.2f} with whole rows")
        if foreign and seed == arguments.seeds[0]:
            expand(model, foreign, trained, held, Schedule(steps=40, warmup=5, seed=seed))


if __name__ == "__main__":
    main()
