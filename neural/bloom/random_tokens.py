"""Experiments on rows of random tokens: other types of head, and capacity."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fstlm.errors import Error, whole_number
from fstlm.model import LanguageModel, exclusive
from fstlm.neural.bloom.heads import Heads, by_head
from fstlm.neural.bloom.statistics import FIRES, fit, generator, rates
from fstlm.neural.bloom.subject import Subject

_COPIED = 25
_PROBES = 5


@exclusive
def head_types(
    lm: LanguageModel, heads: Heads | None = None, *, trials: int = 50, seed: int = 0
) -> pd.DataFrame:
    """A row a head, with its `induction` and `previous_token` scores."""
    trials, random = whole_number("trials", trials, least=1), generator(seed)
    subject = Subject(lm)
    chosen = subject.heads(heads)
    subject.require_room(2 * _COPIED, "use a model with a longer window")
    rows = _draw(subject, trials, 2 * _COPIED, random, below=10_000)
    induction, previous = np.zeros((2, len(chosen)))
    at = np.arange(_COPIED - 1)
    for _, weights in subject.attention([row[:_COPIED] * 2 for row in rows], chosen):
        induction += weights[:, _COPIED + at, at + 1].mean(1)
    for _, weights in subject.attention(rows, chosen):
        previous += weights.diagonal(-1, 1, 2).mean(1)
    return by_head(chosen, induction=induction / trials, previous_token=previous / trials)


@exclusive
def capacity_curve(
    lm: LanguageModel,
    heads: Heads | None = None,
    *,
    loads: Iterable[int] = (5, 20, 50, 100, 180),
    length: int = 200,
    trials: int = 30,
    seed: int = 0,
) -> pd.DataFrame:
    """How often a new token is taken for a seen one, by how many distinct tokens came before.

    A row is a head, a `design` and a `load`. In the design "growing" each token comes once. In
    "fixed" they are cycled to fill `length` positions, so that only their number varies. The other
    columns are `fp_rate` with its 95% interval `fp_low` to `fp_high`, and the curve's fit to
    (1 - e^(-kn/m))^k: `m`, `k` and `r_squared`.
    """
    trials, random = whole_number("trials", trials, least=1), generator(seed)
    given = loads if isinstance(loads, Iterable) else [loads]
    sizes = sorted({whole_number("a load", load, least=1) for load in given})
    if not sizes:
        raise Error("there are no loads; give some, such as (5, 20, 50)")
    length = whole_number("length", length, least=1)
    if length < sizes[-1]:
        raise Error(
            f"a load of {sizes[-1]:,} does not fit in length={length}; give a length of at least "
            f"{sizes[-1]}, or smaller loads"
        )
    subject = Subject(lm)
    chosen = subject.heads(heads)
    subject.require_room(length + _PROBES, "give a smaller length, and loads that fit in it")
    rows = _draw(subject, trials, sizes[-1] + _PROBES, random)

    fired = np.zeros((2, len(sizes), trials, _PROBES, len(chosen)), bool)
    # The tokens after any prefix of a row are new, so one pass serves every load.
    for trial, weights in subject.attention(rows, chosen):
        for i, n in enumerate(sizes):
            fired[0, i, trial] = weights[:, n : n + _PROBES, :n].sum(2).T > FIRES
    for i, n in enumerate(sizes):
        cycled = [(row[:n] * length)[:length] + row[n : n + _PROBES] for row in rows]
        for trial, weights in subject.attention(cycled, chosen):
            fired[1, i, trial] = weights[:, length:, :length].sum(2).T > FIRES

    parts = []
    for design, by_load in zip(("growing", "fixed"), fired, strict=True):
        m, k, r_squared = np.array([fit(sizes, curve) for curve in by_load.mean((1, 2)).T]).T
        for n, probes in zip(sizes, by_load, strict=True):
            found = rates(probes.reshape(-1, len(chosen)))
            parts.append(
                by_head(chosen, design=design, load=n, **found, m=m, k=k, r_squared=r_squared)
            )
    return pd.concat(parts).sort_values(["layer", "head"], kind="stable", ignore_index=True)


def _draw(
    subject: Subject, trials: int, count: int, random: np.random.Generator, below: float = np.inf
) -> list[list[int]]:
    """Rows of distinct tokens. A large vocabulary's first thousand ids are mostly fragments."""
    ids = np.array(subject.ids)
    pool = np.flatnonzero((ids >= 1000) & (ids < below))
    if len(pool) < max(count, 1000):
        pool = np.arange(len(ids))
    if len(pool) < count:
        raise Error(
            f"this takes {count:,} distinct tokens, and {subject.name!r} has {len(pool):,}; use a "
            "model with more, or for a capacity curve smaller loads"
        )
    return [random.choice(pool, count, replace=False).tolist() for _ in range(trials)]
