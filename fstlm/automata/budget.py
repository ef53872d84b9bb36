"""Limits on the work of a search through a whole machine.

Work is counted, so a refusal does not depend on the computer. A step is about a microsecond.
"""

from collections.abc import Hashable
from typing import Final

from fstlm.errors import LimitError

MAX_WORK: Final = 6_000_000  # for a question that the user asks
QUICK_WORK: Final = 1_000_000  # for an optional proof
NEEDLESS: Final = (
    "applying it, composing it, saving it and putting it after a model need no whole machine"
)


class Budget:
    """Counts steps, and raises `LimitError` with `task` and `way_out` once `work` is used up."""

    def __init__(self, work: int, task: str, way_out: str) -> None:
        self._left = work
        self._refusal = f"{task} passes the limit of {work:,} steps; {way_out}"

    def spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise LimitError(self._refusal)

    def allow(self, work: int) -> None:
        """Raises the limit, so that one pass over an existing machine does not count against it."""
        self._left += work


def successors_work(state: Hashable) -> int:
    """Estimates the steps that a lazy machine takes for one label, from the size of its state."""
    return 2 + _size(state) // 2


def _size(state: Hashable) -> int:
    if isinstance(state, tuple | frozenset):
        return 1 + sum(map(_size, state))
    return len(state) // 100 if isinstance(state, str | bytes) else 0
