"""Marking tokens as seen or new, by a true Bloom filter."""

from collections.abc import Iterable
from functools import lru_cache

import mmh3
import numpy as np
import pandas as pd

from fstlm.automata.transducer import Transducer
from fstlm.errors import Error, whole_number
from fstlm.model import LanguageModel, exclusive
from fstlm.neural.bloom.marks import marked, marks_table
from fstlm.neural.bloom.tokens import predictions, source_of, tokenize_all, with_progress
from fstlm.strings import encode

MAX_BITS = 1 << 16  # a search holds a filter for each token of the vocabulary
MAX_HASHES = 64


class _Hashes:
    def __init__(self, bits: int, hashes: int, seed: int) -> None:
        self.bits = whole_number("bits", bits, least=1)
        self._count = whole_number("hashes", hashes, least=1)
        self._seed = whole_number("seed", seed, least=0)
        if bits > MAX_BITS or hashes > MAX_HASHES:
            raise Error(
                f"bits={bits} and hashes={hashes} may be at most {MAX_BITS:,} and {MAX_HASHES}"
            )

    def __call__(self, token: str) -> list[int]:
        """Returns the bits that a token sets."""
        data, first = encode(token), self._seed * MAX_HASHES
        keys = (b"%d %b" % (first + i, data) for i in range(self._count))
        return [mmh3.hash(key, signed=False) % self.bits for key in keys]


def bloom_filter(
    bits: int = 1024, hashes: int = 3, *, seed: int = 0, keep_tokens: bool = True
) -> Transducer:
    """Returns a transducer that writes `<seen>` or `<new>` before each token, by a Bloom filter.

    It is a step function whose state is a true Bloom filter, hashed with MurmurHash3. A repeat is
    always marked `<seen>`, and so is a new token whose bits other tokens have set. So after a model
    with `unit="token"`, the probability of `<seen>` is that of a repeat, plus that of the filter's
    false positives.

    A search makes a state for each token of the vocabulary, which is slow for a large one.
    `mark_by_filter` gives the same probabilities along whole texts, for the cost of a forward pass.

    Args:
        bits: The size of the filter, at most 65,536.
        hashes: The number of hash functions, at most 64.
        seed: Chooses the hash functions.
        keep_tokens: If False, it writes only the marks, which gives a model of patterns of
            repetition.
    """
    positions = _Hashes(bits, hashes, seed)

    @lru_cache(1 << 18)
    def mask(token: str) -> int:
        return sum(1 << bit for bit in set(positions(token)))

    def step(state: int, token: str) -> tuple[tuple[str, ...], int]:
        after = state | mask(token)
        return marked(token, after == state, keep_tokens), after

    return Transducer.from_step(step, 0, unit="token")


@exclusive
def mark_by_filter(
    lm: LanguageModel,
    texts: str | Iterable[str],
    bits: int = 1024,
    hashes: int = 3,
    *,
    seed: int = 0,
) -> pd.DataFrame:
    """Marks each token as `bloom_filter` does, and gives the model's probability of that mark.

    It reads no attention, so any model will do, with or without a prompt. `bits`, `hashes` and
    `seed` are as for `bloom_filter`. The table has a row for each token on the tokenizer's own
    path:

    - `text_id`, `token_id`: The number of the text, and the token's position in it, from 0.
    - `token`: Its text. Bytes that are only part of a character are escaped.
    - `repeat`: Whether it has come before in the text.
    - `seen`: Whether it is marked as seen.
    - `false_memory`: Whether it is marked as seen but is no repeat.
    - `p_seen`, `p_repeat`: The model's probability, given the tokens before, that the token here is
      marked as seen, and that it is a repeat.
    """
    positions, source = _Hashes(bits, hashes, seed), source_of(lm)
    rows = tokenize_all(source, texts)
    table = np.array([positions(name) for name in source.vocabulary.names])  # (tokens, hashes)
    seen, p_seen, p_repeat = [], [], []
    for tokens in with_progress(rows, len(rows)):
        # The position after which each bit is set, each token passes the filter, and has occurred.
        order, count = np.arange(len(tokens)), len(tokens)
        set_at, occurs = np.full(positions.bits, count), np.full(len(table), count)
        np.minimum.at(set_at, table[tokens], order[:, None])
        np.minimum.at(occurs, np.array(tokens, int), order)
        passes = set_at[table].max(1)

        masses = np.zeros((2, count))
        for _, at, distribution in predictions(source, [tokens]):
            masses[:, at] = [distribution[:-1][x < at].sum() for x in (passes, occurs)]
        seen += (passes[tokens] < order).tolist()
        p_seen += masses[0].tolist()
        p_repeat += masses[1].tolist()
    return marks_table(source, rows, seen, p_seen=p_seen, p_repeat=p_repeat)
