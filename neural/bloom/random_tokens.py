"""Experiments on rows of random tokens: other types of head, and capacity."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fstlm.errors import Error, whole_number
from fstlm.model import LanguageModel, exclusive
from fstlm.neural.bloom.heads import Heads, by_head
from fstlm.neural.bloom.statistics import CUTOFF, fit, generator, rates
from fstlm.neural.bloom.subject import Subject

_COPIED = 25
_PROBES = 5


@exclusive
def head_types(
    lm: LanguageModel, heads: Heads | None = None, *, trials: int = 50, seed: int = 0
) -> pd.DataFrame:
    """Scores each head as an induction head and as a previous-token head.

    The table has a row for each head, with `layer`, `head` and these columns:

    - `induction`: The mean attention from the second copy of 25 random tokens to what followed each
      of them in the first copy.
    - `previous_token`: The mean attention to the token before, in 50 random tokens.

    Args:
        lm: A causal Hugging Face model.
        heads: The heads to measure. The default is all.
        trials: The number of rows of random tokens.
        seed: The seed for those tokens.
    """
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
    """Measures each head's false positives by the number of distinct tokens that came before.

    After n distinct random tokens come five new ones, the probes. A probe is a false positive if
    its attention to all the tokens before the five is above 0.1 in total. A Bloom filter of m bits
    and k hashes errs at the rate `(1 - exp(-k * n / m)) ** k`.

    The table has a row for each head, design and load, with `layer`, `head` and these columns:

    - `design`: In `"growing"` each token comes once, so n is also the length. In `"fixed"` the
      tokens are cycled to fill `length` positions, which controls for length.
    - `load`: The number n. The loads of one trial are prefixes of one row of tokens, which is our
      choice and not the paper's.
    - `fp_rate`, `fp_low`, `fp_high`: The share of false positives, with Wilson's 95% interval,
      which takes the probes as independent.
    - `m`, `k`, `r_squared`: The least-squares fit of that formula, with m from 1 to 1,000 and k
      from 0.1 to 10. They are NaN for a flat curve, or for fewer than three loads.

    Args:
        lm: A causal Hugging Face model.
        heads: The heads to measure. The default is all.
        loads: The values of n.
        length: The number of positions before the probes in the fixed design. No load may be
            greater.
        trials: The number of rows of random tokens.
        seed: The seed for those tokens.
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
            fired[0, i, trial] = weights[:, n : n + _PROBES, :n].sum(2).T > CUTOFF
    for i, n in enumerate(sizes):
        cycled = [(row[:n] * length)[:length] + row[n : n + _PROBES] for row in rows]
        for trial, weights in subject.attention(cycled, chosen):
            fired[1, i, trial] = weights[:, length:, :length].sum(2).T > CUTOFF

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
    """Draws rows of distinct tokens. It skips a large vocabulary's first ids, mostly fragments."""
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
