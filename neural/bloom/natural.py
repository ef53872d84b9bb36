"""The signature on running text."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fstlm.errors import Error
from fstlm.model import LanguageModel, exclusive
from fstlm.neural.bloom.heads import Heads, by_head
from fstlm.neural.bloom.statistics import MISS, generator, selectivity
from fstlm.neural.bloom.subject import Subject
from fstlm.neural.bloom.tokens import repeats, tokenize_all

PASSAGE = 256  # tokens


@exclusive
def natural_text(
    lm: LanguageModel, texts: str | Iterable[str], heads: Heads | None = None, *, seed: int = 0
) -> pd.DataFrame:
    """A row a head, with how it attends to the repeats in texts, cut into passages of 256 tokens.

    The columns are as for `find_heads`, but the `baseline` is a repeat's mean attention to the
    other earlier tokens. `below_median` is the share of hits under the median of those, and
    `pairs` counts the repeats.
    """
    random, subject = generator(seed), Subject(lm)
    chosen, size = subject.heads(heads), min(PASSAGE, subject.room)
    rows, pairs = [], []
    for tokens in tokenize_all(subject.source, texts):
        for low in range(0, len(tokens), size):
            # The second token has no other one before it, and so no baseline.
            if found := [pair for pair in repeats(tokens[low : low + size]) if pair.query > 1]:
                rows.append(tokens[low : low + found[-1].query + 1])
                pairs.append(found)
    if not rows:
        raise Error("no token comes twice in any of the texts; give longer ones")

    hits, baselines = np.zeros((2, len(rows), len(chosen)))
    misses, low_hits = np.zeros((2, len(chosen)))
    for i, weights in subject.attention(rows, chosen):
        for query, key in pairs[i]:
            hit, others = weights[:, query, key], np.delete(weights[:, query, :query], key, 1)
            hits[i] += hit
            baselines[i] += others.mean(1)
            misses += hit < MISS
            low_hits += hit < np.median(others, 1)
    counts = np.array(list(map(len, pairs)))
    measured = selectivity(hits, counts, baselines, counts, random)
    return by_head(
        chosen,
        hit=measured.hit,
        selectivity=measured.value,
        miss_rate=misses / counts.sum(),
        below_median=low_hits / counts.sum(),
        pairs=counts.sum(),
        baseline=measured.baseline,
        selectivity_low=measured.low,
        selectivity_high=measured.high,
    )
