"""The output that a search scores, and the questions asked along it."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import TypeAlias

from fstlm.strings import BOUNDARIES, BOUNDARY, CUT, Label, String

Event: TypeAlias = tuple[int, Label]
"""(i, s): the output starts with the target's first i symbols, and then comes s."""


@cache
def _only(symbol: Label) -> frozenset[Label]:
    return frozenset([symbol])


class Target:
    """Asks for the probability of each prefix of `symbols`.

    Args:
        boundaries: Positions at which it also asks for the event BOUNDARY. The target itself
            must have whitespace or its end there.
        following: What it also asks about after the last symbol; None for everything.
        rivals: Whether it also asks about every symbol that could replace one of its own.
        asked: The only lengths of prefixes that will be read, which lets a search do less.
    """

    def __init__(
        self,
        symbols: Sequence[Label],
        boundaries: Collection[int] = (),
        following: frozenset[Label] | None = frozenset(),
        rivals: bool = False,
        asked: Collection[int] | None = None,
    ) -> None:
        self.symbols, self.length = symbols, len(symbols)
        self.boundaries, self.following, self.rivals = boundaries, following, rivals
        self.asked = asked

    def wanted(self, position: int) -> frozenset[Label] | None:
        """The output symbols that matter at a position; None if all do."""
        if self.rivals and position < self.length:
            return None
        if position in self.boundaries:
            return BOUNDARIES
        return _only(self.symbols[position]) if position < self.length else self.following

    def question(self, position: int) -> tuple[Label, bool] | None:
        """All that a walk can learn of a position before the end."""
        if position >= self.length:
            return None
        return self.symbols[position], position in self.boundaries

    def match(self, position: int, output: String) -> tuple[list[Event], int | None]:
        """The events that writing `output` brings about, and where it ends if on target."""
        events: list[Event] = []
        for symbol in output:
            if position in self.boundaries and symbol in BOUNDARIES:
                events.append((position, BOUNDARY))
            if position == self.length:
                if symbol != CUT and (self.following is None or symbol in self.following):
                    events.append((position, symbol))
                return events, None
            if symbol != self.symbols[position]:
                if self.rivals and symbol != CUT:
                    events.append((position, symbol))
                return events, None
            events.append((position, symbol))
            position += 1
        return events, position

    def cut(self, position: int, pending: String) -> String:
        """Pending output, up to the last symbol that can bring about an event."""
        for offset, symbol in enumerate(pending):
            if position + offset == self.length or symbol != self.symbols[position + offset]:
                wanted = self.wanted(position + offset)
                matters = symbol != CUT and (wanted is None or symbol in wanted)
                return (*pending[: offset + matters], CUT)
        return pending

    def last_events(self) -> set[Event] | None:
        """The events that a search must reach to have reached them all; None if not known ahead."""
        if self.following is None:
            return None
        events = {(self.length, symbol) for symbol in self.following}
        if self.length in self.boundaries:
            events.add((self.length, BOUNDARY))
        return events or ({(self.length - 1, self.symbols[-1])} if self.length else set())
