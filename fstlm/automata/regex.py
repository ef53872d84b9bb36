"""Python's regular expressions as acceptors of bytes. `re` parses them and reads their classes."""

import re
import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache, lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple, TypeAlias

from fstlm.errors import Error, LimitError
from fstlm.strings import Label

_States: TypeAlias = frozenset[int] | tuple[int, ...]

MAX_STATES = 20_000
_SURROGATES = range(0xD800, 0xE000)
_LEAST = {1: 0x80, 2: 0x800, 3: 0x10000}  # the least code point with so many continuation bytes
_ANY_BITS = -1  # the rest of the character no longer matters, and the states are those after it
_AT_START = -1  # among the states, while nothing has been read
_REFUSED = {
    "GROUPREF": "a backreference, which is not regular; list the alternatives",
    "GROUPREF_EXISTS": "a conditional group, which is not supported; list the alternatives",
    **dict.fromkeys(
        ["ASSERT", "ASSERT_NOT", "FAILURE"],
        "a lookahead or lookbehind, which is not supported; match those characters instead",
    ),
    **dict.fromkeys(
        ["ATOMIC_GROUP", "POSSESSIVE_REPEAT"],
        "an atomic group or a possessive repeat, which is not supported; use a plain one",
    ),
    **dict.fromkeys(
        ["AT_BOUNDARY", "AT_NON_BOUNDARY"],
        r"\b or \B, which is not supported; pass followed_by='boundary', or end with (\W|$)",
    ),
    "AT_BEGINNING": r"an inner ^ with re.MULTILINE, which is not supported; write \A or \n",
    "AT_END": r"$ with re.MULTILINE, which is not supported; write (\n|\Z)",
}


class _Class(NamedTuple):
    """The first and the last code points of some ranges, in order."""

    firsts: tuple[int, ...]
    lasts: tuple[int, ...]


class _Arc(NamedTuple):
    members: _Class
    successor: int


class Position(NamedTuple):
    """Where an acceptor is: its states, and the character that it is in the middle of, if any."""

    states: _States  # if the pattern has a lazy repeat, in the order that `re` tries them
    bits: int = 0
    missing: int = 0  # bytes
    least: int = 0


class Regex:
    """Thompson's automaton over characters, which reads UTF-8 a byte at a time.

    Invalid UTF-8 matches nothing. A pattern of bytes reads bytes as they are.
    """

    def __init__(self, pattern: "str | bytes | re.Pattern[Any]") -> None:
        self._pattern: str | bytes = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
        flags = pattern.flags if isinstance(pattern, re.Pattern) else 0
        self._text = isinstance(self._pattern, str)
        self._arcs: dict[int, _Arc] = {}
        self._empty: list[list[int]] = []
        # Arcs that only the start or the end of the output can take.
        self._at_start: dict[int, int] = {}
        self._at_end: dict[int, int] = {}
        self._is_lazy = False
        try:
            parsed = _parser.parse(self._pattern, flags)
            items = list(parsed)
            if items and items[0][0] is _parser.AT and "BEGINNING" in str(items[0][1]):
                del items[0]
            self.lengths: tuple[int, int] = parsed.getwidth()  # the least and the most characters
            first = self._state()
            self._final = self._sequence(items, parsed.state.flags, first)
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise Error(
                f"the pattern {self._pattern!r:.60} is no regular expression: {error}; use "
                "re.escape for literal text"
            ) from None
        self.start = Position(self._closure([_AT_START, first]))

    def step(self, position: Position, label: Label) -> Position | None:
        """Returns the position after one more byte, or None if no match is possible."""
        states, bits, missing, least = position
        byte = int(label)
        if missing:
            if byte >> 6 != 0b10:
                return None
            if bits == _ANY_BITS:
                return Position(states, bits, missing - 1) if missing > 1 else Position(states)
            bits, missing = bits << 6 | byte & 0x3F, missing - 1
        elif byte < 0x80 or not self._text:
            bits = byte
        elif 0xC0 <= byte < 0xF8:
            missing = 1 + (byte >= 0xE0) + (byte >= 0xF0)
            bits, least = byte & 0x3F >> missing, _LEAST[missing]
        else:
            return None
        low, high = max(bits << 6 * missing, least), (bits + 1 << 6 * missing) - 1
        live = [q for q in states if q in self._arcs and _meets(self._arcs[q].members, low, high)]
        if not live:
            return None
        is_decided = not missing or (
            low == bits << 6 * missing
            and all(_holds(self._arcs[q].members, low, high) for q in live)
        )
        if not is_decided:
            return Position(self._kept(live), bits, missing, least)
        after = self._closure(self._arcs[q].successor for q in live)
        return Position(after, _ANY_BITS, missing) if missing else Position(after)

    def accepts(self, position: Position, *, at_end: bool) -> bool:
        if position.missing:
            return False
        states = self._closure(position.states, at_end=True) if at_end else position.states
        return self._final in states

    def after_match(self, position: Position) -> Position | None:
        """The paths that may yet give a better match than one that ends here; None if none can."""
        states = list(position.states)
        if self._is_lazy and self._final in states:
            del states[states.index(self._final) :]
        return Position(self._kept(states)) if any(q in self._arcs for q in states) else None

    @property
    def has_anchors(self) -> bool:
        return bool(self._at_start or self._at_end)

    def may_read(self, character: str) -> bool:
        return any(_meets(x.members, ord(character), ord(character)) for x in self._arcs.values())

    def _closure(self, states: Iterable[int], *, at_end: bool = False) -> _States:
        """Follows the empty arcs depth first, which is the order in which `re` prefers them."""
        stack, found = list(states)[::-1], dict[int, None]()
        at_start = _AT_START in stack
        while stack:
            if (state := stack.pop()) in found:
                continue
            found[state] = None
            stack += self._empty[state][::-1] if state != _AT_START else ()
            if at_start and state in self._at_start:
                stack.append(self._at_start[state])
            if at_end and state in self._at_end:
                stack.append(self._at_end[state])
        # States with only empty arcs are left out, so that equivalent positions compare equal.
        ends = (self._final, _AT_START) if self._at_start else (self._final,)
        return self._kept(q for q in found if q in self._arcs or q in self._at_end or q in ends)

    def _kept(self, states: Iterable[int]) -> _States:
        return tuple(states) if self._is_lazy else frozenset(states)

    def _state(self, *before: int) -> int:
        if len(self._empty) >= MAX_STATES:
            raise LimitError(
                f"the pattern passes the limit of {MAX_STATES:,} states; use smaller counts"
            )
        for state in before:
            self._empty[state].append(len(self._empty))
        self._empty.append([])
        return len(self._empty) - 1

    def _sequence(self, items: Iterable[tuple[Any, Any]], flags: int, state: int) -> int:
        """Adds states after `state`, and returns the last."""
        state = self._state(state)
        for operator, argument in items:
            state = self._item(operator, argument, flags, state)
        return state

    def _item(self, operator: Any, argument: Any, flags: int, state: int) -> int:
        name = str(argument if operator is _parser.AT else operator)
        if name in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
            key = tuple(argument) if name == "IN" else argument
            self._arcs[state] = _Arc(_members(operator, key, flags, self._text), self._state())
            return self._arcs[state].successor
        if name == "BRANCH":
            return self._state(*[self._sequence(items, flags, state) for items in argument[1]])
        if name == "SUBPATTERN":
            _, added, removed, items = argument
            inner = _compiler._combine_flags(flags, added, removed)  # noqa: SLF001
            return self._sequence(items, inner, state)
        if name in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, items = argument
            for _ in range(least):
                state = self._sequence(items, flags, state)
            exits = [self._state(state)]
            if most == _parser.MAXREPEAT:
                self._empty[self._sequence(items, flags, exits[0])].append(exits[0])
            else:
                for _ in range(most - least):
                    exits.append(self._sequence(items, flags, exits[-1]))
            after = self._state(*exits)
            for fork in exits if name == "MIN_REPEAT" else ():
                self._empty[fork].reverse()  # it prefers to leave
                self._is_lazy = True
            return after
        if name == "AT_BEGINNING_STRING" or (name == "AT_BEGINNING" and not flags & re.MULTILINE):
            self._at_start[state] = self._state()
            return self._at_start[state]
        if name == "AT_END_STRING" or (name == "AT_END" and not flags & re.MULTILINE):
            self._at_end[state] = self._state()
            return self._at_end[state]
        reason = _REFUSED.get(name, f"{name}, which is not supported")
        raise Error(f"the pattern {self._pattern!r:.60} has {reason}")


def _meets(members: _Class, low: int, high: int) -> bool:
    index = bisect_left(members.lasts, low)
    return low <= high and index < len(members.firsts) and members.firsts[index] <= high


def _holds(members: _Class, low: int, high: int) -> bool:
    index = bisect_left(members.lasts, high)
    return index < len(members.firsts) and members.firsts[index] <= low


@lru_cache(maxsize=1024)
def _members(operator: Any, argument: Any, flags: int, text: bool) -> _Class:
    """What one class matches, found by running it over every character."""
    if operator is _parser.LITERAL and not flags & re.IGNORECASE:
        points = () if argument in _SURROGATES else (argument,)
        return _Class(points, points)
    state = _parser.State()
    state.flags = flags
    one = _parser.SubPattern(state, [(operator, argument)])
    runs = _compiler.compile(
        _parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, one))])
    )
    matches = list(runs.finditer(bytes(range(256)))) if not text else []
    if text:
        matches += runs.finditer(_characters(), 0, _SURROGATES.start)
        matches += runs.finditer(_characters(), _SURROGATES.stop)
    return _Class(tuple(m.start() for m in matches), tuple(m.end() - 1 for m in matches))


@cache
def _characters() -> str:
    return array("I", range(sys.maxunicode + 1)).tobytes().decode("utf-32", "surrogatepass")
