"""Splitting work into blocks that are small enough to share the source's passes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields lists of `size` items, and then the rest, like Python 3.12's `itertools.batched`."""
    upcoming = iter(items)
    while block := list(islice(upcoming, size)):
        yield block
