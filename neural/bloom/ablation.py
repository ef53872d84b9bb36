"""Models with some heads' outputs replaced, and what that does to the triplets."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from fstlm.errors import Error, whole_number
from fstlm.inference.pipeline import Pipeline
from fstlm.model import LanguageModel, exclusive, pipeline_of, settings_of
from fstlm.neural.bloom.anatomy import twin
from fstlm.neural.bloom.heads import Head, Heads, as_heads, names
from fstlm.neural.bloom.signature import OWN_TRIPLETS
from fstlm.neural.bloom.statistics import Array, generator
from fstlm.neural.bloom.stimuli import TRIPLETS, Triplet, as_triplets
from fstlm.neural.bloom.subject import Subject
from fstlm.neural.bloom.tokens import predictions, slots, source_of, tokenize, tokenize_all
from fstlm.sources.huggingface.network import Network
from fstlm.sources.huggingface.source import Pretrained, TransformerSource
from fstlm.sources.source import Source

_CALIBRATION = 50  # sentences


@exclusive
def ablate(
    lm: LanguageModel,
    heads: Heads,
    method: Literal["mean", "zero"] = "mean",
    *,
    calibration: str | Iterable[str] | None = None,
) -> LanguageModel:
    """Returns a model in which some heads' outputs are replaced by their mean or by zero.

    At every position, it replaces what those heads give to the output projection. An ablated head
    still attends as before, so only later layers show the change.

    The result is a model like any other, with the prompt, grammars, settings and tree batching of
    `lm`. It shares the weights of `lm`. After you train those, move them or switch their adapters,
    call `ablate` again.

    Args:
        lm: A causal Hugging Face model.
        heads: The heads to ablate, such as `"L0H1,L0H5"`.
        method: `"mean"` or `"zero"`. The mean is the default because zeros can ruin a model
            whichever heads get them.
        calibration: The texts over which the mean is taken, for `"mean"` only. The default is the
            first 50 near-miss sentences of `TRIPLETS`. A model of another language, or of DNA,
            needs your own.

    Raises:
        Error: The model has no output projection that takes the heads side by side, as in
            DiffLlama, or it cannot spell the calibration texts.
    """
    if method not in ("mean", "zero"):
        raise Error(f"method={method!r:.60} must be 'mean' or 'zero'")
    if method == "zero" and calibration is not None:
        raise Error("zero ablation takes no mean; drop calibration")
    subject = Subject(lm, ignore_prompt=True)
    chosen, means = subject.heads(as_heads(heads)), None
    if method == "mean":
        texts = (
            [x.near_miss for x in TRIPLETS[:_CALIBRATION]] if calibration is None else calibration
        )
        means = _means(subject, texts, chosen)
    source = TransformerSource(_without(subject, chosen, means), source_of(lm).prompt)
    source.temperature = source_of(lm).temperature
    return LanguageModel(
        reduce(Pipeline.then, pipeline_of(lm).steps, Pipeline(source)), settings_of(lm)
    )


@exclusive
def ablation_effects(
    lm: LanguageModel,
    heads: Heads,
    *,
    controls: int = 0,
    triplets: Iterable[Triplet] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Measures how ablating some heads together changes the perplexity of the triplets.

    Sentences are scored on the tokenizer's own path. Each set of heads is ablated by both methods
    of `ablate`. The means are taken over the first 50 near-miss sentences of the triplets. The
    table has a row for the whole model, and then one for each set of heads and method:

    - `role`: `"whole"`, `"chosen"` or `"control"`.
    - `heads`, `method`: What was ablated, and how.
    - `repeat_perplexity`, `no_repeat_perplexity`: The mean perplexity of those sentences.
    - `repeated_bits`: The mean surprisal of the token at which the word comes again.
    - `repeat_change`, `no_repeat_change`: The perplexity over the whole model's, minus 1.

    Args:
        lm: A causal Hugging Face model.
        heads: The chosen heads.
        controls: The number of control sets. Each is different, and has as many other heads from
            the same layers.
        triplets: Your own stimuli, in place of `TRIPLETS`.
        seed: The seed for drawing the controls.
    """
    controls, random = whole_number("controls", controls, least=0), generator(seed)
    stimuli, subject = as_triplets(triplets), Subject(lm)
    chosen = subject.heads(as_heads(heads))
    sets = [("chosen", chosen)]
    sets += [("control", some) for some in _controls(subject, chosen, controls, random)]
    repeat, near_miss, no_repeat = (
        [tokenize(subject.source, text, OWN_TRIPLETS) for text in texts]
        for texts in zip(*stimuli, strict=True)
    )
    again = list(map(slots, repeat, near_miss))
    means = _means(subject, [x.near_miss for x in stimuli[:_CALIBRATION]], chosen)

    def measure(source: Source) -> tuple[float, ...]:
        nats = _surprisals(source, repeat + no_repeat)
        perplexities = np.exp([x.mean() for x in nats]).reshape(2, -1).mean(1)
        words = [nats[i][found[0]] / math.log(2) for i, found in enumerate(again) if found]
        return (*perplexities, float(np.mean(words)) if words else math.nan)

    rows: list[tuple[Any, ...]] = [("whole", None, None, *measure(subject.source))]
    for role, some in sets:
        for method, values in (("zero", None), ("mean", means)):
            source = TransformerSource(_without(subject, some, values))
            rows.append((role, names(some), method, *measure(source)))
    measures = ["repeat_perplexity", "no_repeat_perplexity", "repeated_bits"]
    table = pd.DataFrame(rows, columns=["role", "heads", "method", *measures])
    for kind in ("repeat", "no_repeat"):
        perplexity = table[f"{kind}_perplexity"]
        table[f"{kind}_change"] = perplexity / perplexity[0] - 1
    return table


def _means(
    subject: Subject, texts: str | Iterable[str], heads: Sequence[Head]
) -> dict[int, torch.Tensor]:
    way_out = "ablate with zero, or give calibration texts that it can spell"
    size = min(subject.room, 1024)
    whole = tokenize_all(subject.source, texts, way_out)
    rows = [tokens[low : low + size] for tokens in whole for low in range(0, len(tokens), size)]
    return subject.mean_outputs(rows, {head.layer for head in heads})


def _without(
    subject: Subject, heads: Sequence[Head], means: Mapping[int, torch.Tensor] | None
) -> Pretrained:
    """Returns a copy of the model with the heads ablated.

    Every position is changed alike, so what the checks at loading found still holds.
    """
    pretrained = copy(subject.source.pretrained)
    model = twin(pretrained.network)
    for number in {head.layer for head in heads}:
        projection, layer = model.get_submodule(subject.projection(number)), subject.layers[number]
        gone = torch.tensor([Head(number, head) in heads for head in range(layer.heads)])
        mask = gone.repeat_interleave(layer.width // layer.heads)
        values = torch.zeros(layer.width) if means is None else means[number]
        projection.register_forward_pre_hook(partial(_replace, mask, values))
    pretrained.network = Network(model, borrowed=pretrained.network.borrowed)
    pretrained.name += f" with {names(heads)} {'zero' if means is None else 'mean'}-ablated"
    return pretrained


def _replace(mask: torch.Tensor, values: torch.Tensor, _module: Any, inputs: Any) -> Any:
    outputs, *rest = inputs
    values = values.to(outputs.dtype).to(outputs.device)
    return (torch.where(mask.to(outputs.device), values, outputs), *rest)


def _controls(
    subject: Subject, heads: list[Head], count: int, random: np.random.Generator
) -> list[list[Head]]:
    """Draws different sets of heads, each with as many other heads from each layer as `heads`."""
    sizes = Counter(head.layer for head in heads)
    others = {
        layer: [x for x in range(subject.layers[layer].heads) if Head(layer, x) not in heads]
        for layer in sizes
    }
    possible = math.prod(math.comb(len(others[layer]), size) for layer, size in sizes.items())
    if count > possible:
        raise Error(
            f"the layers of {names(heads):.100} have too few other heads for controls={count}: "
            f"they make {possible} different sets; ask for fewer controls, or choose fewer heads"
        )
    sets: list[list[Head]] = []
    while len(sets) < count:
        drawn = sorted(
            Head(layer, int(x))
            for layer, size in sizes.items()
            for x in random.choice(others[layer], size, replace=False)
        )
        if drawn not in sets:
            sets.append(drawn)
    return sets


def _surprisals(source: Source, rows: list[list[int]]) -> list[Array]:
    """Returns the surprisal of each token of each row, in nats."""
    nats = [np.zeros(len(tokens)) for tokens in rows]
    for i, at, distribution in predictions(source, rows):
        nats[i][at] = -np.log(distribution[rows[i][at]])
    return nats
