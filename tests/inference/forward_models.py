"""The tables of the forward algorithms as models, with their memory declared or hidden."""

from typing import Any

import fstlm
from tests.inference.forward import Table


def dna_model(table: Table, memory: int, *, hidden: bool = False, **settings: Any):
    def following(history: tuple[str, ...]) -> dict[str, float]:
        return table["".join(history[-memory:])]

    return fstlm.from_function(following, "ACGT", None if hidden else memory, **settings)


def bigram_model(bigram: dict, *, hidden: bool = False, **settings: Any):
    names = {b: bytes([b]).decode("utf-8", "surrogateescape") for b in bigram if b is not None}
    rows = {
        names.get(last): {names.get(b, fstlm.EOS): p for b, p in row.items()}
        for last, row in bigram.items()
    }

    def following(history: tuple[str, ...]) -> dict[Any, float]:
        return rows[history[-1] if history else None]

    return fstlm.from_function(following, names.values(), None if hidden else 1, **settings)
