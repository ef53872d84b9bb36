"""Saving a fitted n-gram model of bytes to a folder, and opening it again."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fstlm.sources.backoff import BackoffTable
from fstlm.sources.fitting import MAX_ORDER
from fstlm.sources.ngram import NgramSource, byte_vocabulary
from fstlm.storage import Contents, damaged, read_folder, write_folder
from fstlm.strings import Unit

KIND = "ngram"
VERSION = 1

_TYPES = {
    "symbols": np.uint8,  # the tokens, which the end and the start follow
    "sizes": np.int64,  # how many n-grams there are of each length
    "keys": np.int64,  # this and the rest are `BackoffTable`'s, with an entry for each node
    "probabilities": np.float64,
    "weights": np.float64,
}


def save_ngram(source: NgramSource, folder: str) -> None:
    table = source.table
    arrays: dict[str, NDArray[Any]] = {
        "symbols": np.array([byte for (byte,) in source.vocabulary.data], np.uint8),
        "sizes": np.array([level.stop - level.start for level in table.levels], np.int64),
        "keys": table.keys,
        "probabilities": table.probabilities,
        "weights": table.weights,
    }
    write_folder(folder, KIND, VERSION, Contents({"order": len(table.levels)}, arrays))


def open_ngram(folder: str, unit: Unit) -> NgramSource:
    fields, arrays = read_folder(folder, KIND, VERSION)
    try:
        table = _table(arrays)
    except ValueError as error:
        raise damaged(folder, str(error)) from None
    if fields.get("order") != len(table.levels):
        raise damaged(folder, f"its order is not that of its arrays, {len(table.levels)}")
    return NgramSource(folder, byte_vocabulary(arrays["symbols"].tobytes(), unit), table)


def _table(arrays: Mapping[str, NDArray[Any]]) -> BackoffTable:
    """Builds the table, and checks all that its methods need to end and give probabilities."""
    for name, dtype in _TYPES.items():
        if name not in arrays or arrays[name].dtype != dtype or arrays[name].ndim != 1:
            raise ValueError(f"it has no list of {dtype.__name__} named {name!r}")
    symbols, sizes, keys, probabilities, weights = (arrays[name] for name in _TYPES)
    width, counts = len(symbols) + 2, sizes.tolist()
    if not (
        0 < len(counts) <= MAX_ORDER
        and counts[0] == width
        and min(counts) >= 0
        and 1 + sum(counts) == len(keys) == len(probabilities) == len(weights)
    ):
        raise ValueError("the lengths of its arrays disagree")
    if not all((array[:-1] < array[1:]).all() for array in (symbols, keys)):
        raise ValueError("its symbols or its n-grams are out of order")
    if not all(((array >= 0) & (array <= 1)).all() for array in (probabilities, weights)):
        raise ValueError("a probability or a weight is not between 0 and 1")
    table = BackoffTable(probabilities[1 : 1 + width])
    for count in counts[1:]:
        shorter = table.levels[-1]
        level = slice(shorter.stop, shorter.stop + count)
        prefixes = keys[level] // width
        if ((prefixes < shorter.start) | (prefixes >= shorter.stop)).any():
            raise ValueError("an n-gram extends no shorter one")
        table.append(keys[level], probabilities[level])
    table.weights = weights
    return table
