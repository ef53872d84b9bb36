"""The signature of a Bloom-filter head: attention to a token's first occurrence, and no other."""

import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fstlm.errors import Error
from fstlm.model import LanguageModel, exclusive
from fstlm.neural.bloom.heads import Heads, by_head
from fstlm.neural.bloom.statistics import MISS, generator, ratio, selectivity
from fstlm.neural.bloom.stimuli import Triplet, as_triplets
from fstlm.neural.bloom.subject import Subject
from fstlm.neural.bloom.tokens import repeats, slots, tokenize

OWN_TRIPLETS = "give triplets of your own that it can spell"


@exclusive
def find_heads(
    lm: LanguageModel,
    heads: Heads | None = None,
    *,
    triplets: Iterable[Triplet] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Finds the heads that attend from a repeated token to its first occurrence.

    The table has a row for each head, with `layer`, `head` and these columns:

    - `hit`: In the `repeat` sentences, the mean attention from each repeated token, `the` included,
      to its first occurrence.
    - `baseline`: In the `no_repeat` sentences, the mean attention from a token that occurs once to
      an earlier token. We average over all the earlier ones; the paper draws one.
    - `selectivity`: `hit` over `baseline`, where the baseline counts as at least 0.0001.
    - `selectivity_low`, `selectivity_high`: Its 95% bootstrap interval over the triplets.
    - `miss_rate`: The share of repeats that give their first occurrence less than 0.01.
    - `fp_ratio`: The mean attention from the synonym to the word that it replaces, over `hit`. It
      is read at the first token where the two sentences differ, so it is aligned under any
      tokenizer. There is a warning if fewer than half of the triplets have a new token there.
    - `strong`: Whether `selectivity > 3`, `miss_rate < 0.1` and `hit > 0.05`.

    `strong` does not look at `fp_ratio`. A head whose ratio is near 1 or above treats a synonym
    like a repeat, and so does not test membership.

    Args:
        lm: A causal Hugging Face model.
        heads: The heads to measure, such as `"L0H1,L0H5"` or `[(0, 1), (0, 5)]`. The default is
            all.
        triplets: Your own stimuli, in place of `TRIPLETS`.
        seed: The seed of the bootstrap, which affects only the interval.
    """
    random, stimuli = generator(seed), as_triplets(triplets)
    subject = Subject(lm)
    chosen = subject.heads(heads)
    repeat, near_miss, no_repeat = (
        [tokenize(subject.source, text, OWN_TRIPLETS) for text in texts]
        for texts in zip(*stimuli, strict=True)
    )
    pairs = list(map(repeats, repeat))
    novel = [_novel(tokens) for tokens in no_repeat]
    if not any(pairs) or not any(novel):
        raise Error(
            "the repeat sentences need a token that comes twice, and the no-repeat sentences two "
            "that come once; note that a word at the start and after a space are different tokens"
        )

    hits, baselines = np.zeros((2, len(stimuli), len(chosen)))  # summed within each triplet
    misses = np.zeros(len(chosen))
    # What follows the last query changes nothing, so it is not run.
    rows = [
        tokens[: at[-1].query + 1] if at else tokens
        for tokens, at in zip(repeat, pairs, strict=True)
    ]
    for i, weights in subject.attention(rows, chosen):
        for query, key in pairs[i]:
            hits[i] += weights[:, query, key]
            misses += weights[:, query, key] < MISS
    for i, weights in subject.attention(no_repeat, chosen):
        for query in novel[i]:
            baselines[i] += weights[:, query, :query].mean(1)

    near = [
        (other[: found.query + 1], found.key)
        for tokens, other in zip(repeat, near_miss, strict=True)
        if (found := slots(tokens, other)) and other[found.query] not in other[: found.query]
    ]
    if 2 * len(near) < len(stimuli):
        warnings.warn(
            f"fp_ratio rests on {len(near)} of {len(stimuli)} triplets; in the others the near "
            "miss does not put a new token in the place of a repeated one",
            stacklevel=2,
        )
    false: NDArray[Any] = np.zeros(len(chosen))
    for i, weights in subject.attention([tokens for tokens, _ in near], chosen):
        _, key = near[i]
        false += weights[:, -1, key]

    repeat_counts, novel_counts = np.array([list(map(len, pairs)), list(map(len, novel))])
    measured = selectivity(hits, repeat_counts, baselines, novel_counts, random)
    hit, miss_rate = measured.hit, misses / repeat_counts.sum()
    return by_head(
        chosen,
        hit=hit,
        selectivity=measured.value,
        miss_rate=miss_rate,
        fp_ratio=ratio(false, len(near) * hit),
        strong=(measured.value > 3) & (miss_rate < 0.1) & (hit > 0.05),
        baseline=measured.baseline,
        selectivity_low=measured.low,
        selectivity_high=measured.high,
    )


def _novel(tokens: list[int]) -> list[int]:
    """Returns the positions, after the first, whose tokens occur once."""
    counts = Counter(tokens)
    return [at for at, token in enumerate(tokens) if at and counts[token] == 1]
