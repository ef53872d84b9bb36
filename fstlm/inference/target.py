"""The output that a search scores, and the questions asked along it."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from fstlm.strings import BOUNDARY, Label

Event: TypeAlias = tuple[int, Label]
"""(i, s): the output starts with the target's first i symbols, and then comes s."""


@dataclass(frozen=True, eq=False)
class Target:
    """Asks for the probability of each prefix of `symbols`.

    Args:
        boundaries: Positions at which it also asks for the event BOUNDARY. The target itself
            must have whitespace or its end there.
        following: What it also asks about after the last symbol; None for everything.
        rivals: Whether it also asks about every symbol that could replace one of its own.
        rivals_from: The first position at which it does.
        asked: The only lengths of prefixes that will be read. A search then does less, and
            cannot be resumed.
        is_open: Whether pending output beyond its end is kept, for a caller that goes on from
            there.
    """

    symbols: Sequence[Label]
    boundaries: Collection[int] = ()
    _: KW_ONLY
    following: frozenset[Label] | None = frozenset()
    rivals: bool = False
    rivals_from: int = 0
    asked: Collection[int] | None = None
    is_open: bool = False

    @property
    def length(self) -> int:
        return len(self.symbols)

    def last_events(self) -> set[Event] | None:
        """The events that a search must reach to have reached them all; None if not known ahead."""
        if self.following is None:
            return None
        events = {(self.length, symbol) for symbol in self.following}
        if self.length in self.boundaries:
            events.add((self.length, BOUNDARY))
        return events or ({(self.length - 1, self.symbols[-1])} if self.length else set())
