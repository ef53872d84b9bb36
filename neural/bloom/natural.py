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
    """Measures how each head attends to the repeated tokens in your own texts.

    The texts are cut into passages of 256 tokens, or of the model's window if that is shorter. The
    table has a row for each head. `layer`, `head`, `hit`, `miss_rate`, `selectivity` and its
    interval are as in `find_heads`. The other columns are:

    - `baseline`: A repeated token's mean attention to the earlier tokens other than its first
      occurrence.
    - `below_median`: The share of repeats that give their first occurrence less than the median of
      those. The paper calls this a miss on natural text.
    - `pairs`: The number of repeats.

    Args:
        lm: A causal Hugging Face model.
        texts: One text or several, in which some token must come twice.
        heads: The heads to measure. The default is all.
        seed: The seed of the bootstrap over passages, which affects only the interval.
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
