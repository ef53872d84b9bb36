"""Arranging the tokens of one pass as a batch, with one or more rows for each text.

A row attends only to its own text's keys, so texts do not slow each other down. Rows have to be
padded to one width. Where that would cost more than it saves, all the tokens share a single row. On
a CPU, a single text is never padded.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fstlm.sources.huggingface.key_cache import SLOT_MASK, TEXT_SHIFT, distinct
from fstlm.sources.sizes import Sizes

_CUTS = (1, 2, 3, 4, 6, 8, 12, 16)  # into how many rows the text with most tokens may be cut


class Layout(NamedTuple):
    """Where the tokens and the keys of a pass are in its batch.

    A *key* is a slot that some token attends to. It counts once for each text with such a token.
    """

    tokens: NDArray[np.int64]  # rows, width: the token at each place; padding repeats one
    places: NDArray[np.int64]  # for each token: its place, counted along the rows
    reads: slice | NDArray[np.int64]  # the slot of each column, one row after another
    columns: int  # in each row
    token_keys: NDArray[np.int64]  # for each token: its own key
    key_parents: NDArray[np.int64]  # for each key: its parent's
    key_columns: NDArray[np.int64]  # for each key: its column in the rows of its text

    def with_padding_column(self) -> "Layout":
        tokens = np.pad(self.tokens, ((0, 0), (0, 1)), "edge")
        return self._replace(tokens=tokens, places=self.places + self.places // len(self.tokens.T))


def arrange_pass(
    tokens: NDArray[np.int64], keys: NDArray[np.int64], parents: NDArray[np.int64], sizes: Sizes
) -> Layout:
    """Gives each text its own rows, or all texts one row if padding would cost more.

    Args:
        tokens: The tokens' slots, packed with their texts, which are numbered from 0 and in order.
        keys: Those and their ancestors, sorted.
        parents: The parent of each slot.
    """
    width = 0
    if keys[-1] >> TEXT_SHIFT:
        shared = distinct(keys & SLOT_MASK)
        counts, seen = np.bincount(tokens >> TEXT_SHIFT), np.bincount(keys >> TEXT_SHIFT)
        width = _best_width(counts, int(seen.max()), len(shared), sizes)
        if not width:
            tokens, keys = tokens & SLOT_MASK, shared
    slots = keys & SLOT_MASK
    tree = keys.searchsorted(tokens), keys.searchsorted(keys - slots + parents[slots])
    if not width:
        return _one_row(slots, *tree, sizes)

    rows = -(-counts // width)  # for each text
    texts = np.repeat(np.arange(len(counts)), rows)  # for each row
    texts = np.pad(texts, (0, _rounded(len(texts), sizes) - len(texts)), "edge")
    first_token, first_key, first_row = (np.cumsum(x) - x for x in (counts, seen, rows))
    places = np.arange(len(tokens)) + np.repeat(first_row * width - first_token, counts)
    grid = np.repeat(first_token[texts], width)
    grid[places] = np.arange(len(tokens))
    columns = _rounded(int(seen.max()), sizes)
    reads = slots[first_key[texts, None] + np.minimum(np.arange(columns), seen[texts, None] - 1)]
    key_columns = np.arange(len(keys)) - np.repeat(first_key, seen)
    return Layout(grid.reshape(-1, width), places, reads.ravel(), columns, *tree, key_columns)


def _one_row(
    slots: NDArray[np.int64],
    token_keys: NDArray[np.int64],
    key_parents: NDArray[np.int64],
    sizes: Sizes,
) -> Layout:
    count, low, high = len(token_keys), int(slots[0]), int(slots[-1]) + 1
    grid = np.minimum(np.arange(_rounded(count, sizes)), count - 1)[None]
    reads: slice | NDArray[np.int64]
    # A view of the cache needs no copy, but costs attention to the slots in between.
    unused = high - low - len(slots)
    if not sizes.few_shapes and unused * count <= sizes.gather_cost * len(slots):
        reads, columns, key_columns = slice(low, high), high - low, slots - low
    else:
        columns, key_columns = _rounded(len(slots), sizes), np.arange(len(slots))
        reads = slots[np.minimum(np.arange(columns), len(slots) - 1)]
    return Layout(grid, np.arange(count), reads, columns, token_keys, key_parents, key_columns)


def _best_width(counts: NDArray[np.int64], most_keys: int, all_keys: int, sizes: Sizes) -> int:
    """The cheapest number of tokens in a row; 0 if one row for all texts is cheaper still."""

    def cost(rows: int, width: int, keys: int) -> int:
        keys = _rounded(keys, sizes)
        return _rounded(rows, sizes) * (
            width * (sizes.token_cost + keys) + sizes.gather_cost * keys
        )

    longest = int(counts.max())
    widths = [_rounded(-(-longest // cuts), sizes) for cuts in _CUTS]
    rows = (-(-counts // np.array(widths)[:, None])).sum(1).tolist()
    costs = {0: cost(1, _rounded(int(counts.sum()), sizes), all_keys)}
    for width, count in zip(widths, rows, strict=True):
        if count * width <= 2 * sizes.pass_tokens:  # bounds the memory that padding takes
            costs[width] = cost(count, width, most_keys)
    return min(costs, key=costs.__getitem__)


def _rounded(size: int, sizes: Sizes) -> int:
    """Rounds up to 1, 2, 3, 4, 6, 8, 12, 16 and so on, if the device prefers few shapes."""
    if not sizes.few_shapes:
        return size
    step = 1 << max((size - 1).bit_length() - 2, 0)
    return -(-size // step) * step
