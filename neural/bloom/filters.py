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
from fstlm.neural.bloom.tokens import predictions, source_of, tokenize_all, watched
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
        """The bits that a token sets."""
        data, first = encode(token), self._seed * MAX_HASHES
        keys = (b"%d %b" % (first + i, data) for i in range(self._count))
        return [mmh3.hash(key, signed=False) % self.bits for key in keys]


def bloom_filter(
    bits: int = 1024, hashes: int = 3, *, seed: int = 0, keep_tokens: bool = True
) -> Transducer:
    """Writes "<seen>" or "<new>" before each token, and then adds the token to a Bloom filter.

    A state is the filter's bits, and is made when it is reached. A repeat is always "<seen>", and
    so is a new token whose bits others have set. It follows a model with `unit="token"`.

    Args:
        seed: Chooses the hash functions.
        keep_tokens: If False, it writes only the marks.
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
    """A row a token, as `bloom_filter` marks it, with what the model expected there.

    The columns are `text_id`, `token_id`, `token`, whether it is a `repeat`, whether the filter has
    `seen` it, and `false_memory` if that is wrong. Given the tokens before, `p_seen` is the
    probability that the next is marked as seen, and `p_repeat` that it truly is a repeat.
    """
    positions, source = _Hashes(bits, hashes, seed), source_of(lm)
    rows = tokenize_all(source, texts)
    table = np.array([positions(name) for name in source.vocabulary.names])  # (tokens, hashes)
    seen, p_seen, p_repeat = [], [], []
    for tokens in watched(rows, len(rows)):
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
