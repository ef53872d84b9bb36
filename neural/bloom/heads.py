"""The names of attention heads."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from fstlm.errors import Error

if TYPE_CHECKING:
    import pandas as pd

Heads: TypeAlias = str | Iterable[str | tuple[int, int]]

_NAME = re.compile(r"L([0-9]{1,6})H([0-9]{1,6})", re.IGNORECASE)


class Head(NamedTuple):
    """An attention head. Both numbers count from 0, and `head` counts the queries' heads."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.head}"


def as_heads(heads: Heads) -> list[Head]:
    """Parses "L0H1,L0H5", or a list of names or of (layer, head), into sorted distinct heads."""
    given: Iterable[object] = heads if isinstance(heads, Iterable) else [heads]
    if isinstance(heads, str):
        given = heads.replace(",", " ").split()
    found = sorted(set(map(_head, given)))
    if not found:
        raise Error("no head is named; name some, as in L0H1,L0H5")
    return found


def _head(given: object) -> Head:
    if isinstance(given, str) and (match := _NAME.fullmatch(given)):
        return Head(int(match[1]), int(match[2]))
    pair = given if isinstance(given, tuple | list) else ()
    if len(pair) == 2 and all(isinstance(x, Integral) and int(x) >= 0 for x in pair):
        return Head(*map(int, pair))
    raise Error(f"{given!r:.60} names no head; write layer 0's head 1 as L0H1")


def names(heads: Iterable[Head]) -> str:
    return ",".join(map(str, heads))


def by_head(heads: Sequence[Head], **columns: Any) -> "pd.DataFrame":
    import pandas as pd

    layers, numbers = zip(*heads, strict=True)
    return pd.DataFrame({"layer": layers, "head": numbers, **columns})
