"""Turning a graph that reads symbols of any length, such as `+Noun`, into one that reads bytes."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Final, TypeAlias

from fstlm.automata.bytewise import valid_utf8
from fstlm.automata.graph import Graph, GraphArc
from fstlm.errors import LimitError
from fstlm.strings import Label, String

OTHER: Final = 0
"""The label for any character outside the alphabet, or for its copy. No toolkit uses NUL."""

MAX_ADDED_ARCS = 5_000_000

_Begun: TypeAlias = frozenset[bytes]
"""The bytes read since the start of each symbol that may turn out to be part of a longer one."""


def read_longest(graph: Graph, spellings: Mapping[Label, bytes]) -> Graph:
    """Makes a graph read bytes, split from the left into the longest symbols.

    States keep their numbers.
    """
    spelled = graph.spell_input(spellings.__getitem__)
    symbols = set(spellings.values())
    onward: dict[bytes, set[int]] = {}
    for symbol in symbols:
        for length in range(1, len(symbol)):
            onward.setdefault(symbol[:length], set()).add(symbol[length])
    if symbols.isdisjoint(onward):
        return spelled
    return _LongestMatch(spelled, len(graph.arcs), symbols, onward).graph()


class _LongestMatch:
    """Drops each path that reads a symbol where a longer one starts."""

    def __init__(
        self, spelled: Graph, size: int, symbols: set[bytes], onward: dict[bytes, set[int]]
    ) -> None:
        self._spelled, self._symbols, self._onward = spelled, symbols, onward
        self._size = size  # later states are inside a symbol
        self._numbers: dict[tuple[int, _Begun], int] = {}
        self._states: list[tuple[int, _Begun]] = []
        self._inside: dict[int, bytes] = {}
        self._labels = cache(lambda state: {arc[0] for arc in spelled.arcs[state]})

    def graph(self) -> Graph:
        arcs: list[list[GraphArc]] = []
        for state, row in enumerate(self._spelled.arcs):
            arcs.append([self._follow(state, arc, frozenset()) for arc in row])
        finals, added = dict(self._spelled.finals), 0
        for state, begun in self._states:  # grows as it is read
            if state in finals:
                finals[len(arcs)] = finals[state]
            watched = {None}.union(*(self._onward[x] for x in begun))
            row = []
            for arc, plain in zip(self._spelled.arcs[state], arcs[state], strict=True):
                if arc[0] not in watched:
                    row.append(plain)
                elif self._symbols.isdisjoint(longer := {x + _read(arc) for x in begun}) or (
                    arc[0] is None
                ):
                    row.append(self._follow(state, arc, frozenset(longer & self._onward.keys())))
            arcs.append(row)
            added += len(row)
            if added > MAX_ADDED_ARCS:
                raise _too_large("splitting the input into its longest symbols")
        return Graph(self._spelled.start, arcs, finals)

    def _follow(self, state: int, arc: GraphArc, begun: _Begun) -> GraphArc:
        label, output, successor, cost = arc
        read = self._inside.get(state, b"") + _read(arc)
        if successor >= self._size:
            self._inside[successor] = read
        elif read in self._onward:
            begun |= {read}
        if begun and None not in (labels := self._labels(successor)):
            begun = frozenset(x for x in begun if not labels.isdisjoint(self._onward[x]))
        if not begun:
            return arc
        if (successor, begun) not in self._numbers:
            self._numbers[successor, begun] = len(self._spelled.arcs) + len(self._states)
            self._states.append((successor, begun))
        return label, output, self._numbers[successor, begun], cost


def _read(arc: GraphArc) -> bytes:
    return b"" if arc[0] is None else bytes([int(arc[0])])


def read_others(graph: Graph, alphabet: Collection[str]) -> Graph:
    """Replaces each arc that reads OTHER by paths for every character outside the alphabet."""
    characters = _characters_outside(alphabet)
    size = sum(map(len, characters[1:]))
    others = [arc for row in graph.arcs for arc in row if arc[0] == OTHER]
    ends = {(output == (OTHER,), successor) for _, output, successor, _ in others}
    if len(others) * len(characters[0]) + len(ends) * size > MAX_ADDED_ARCS:
        raise _too_large("spelling the identity and unknown symbols in UTF-8")
    arcs: list[list[GraphArc]] = [[] for _ in graph.arcs]
    copied: list[String] = [(byte,) for byte in range(256)]

    @cache
    def rest(copy: bool, successor: int) -> list[int]:
        """The states after a character's first byte, which all arcs to one successor share."""
        states = [successor, *range(len(arcs), len(arcs) + len(characters) - 1)]
        arcs.extend(
            [(byte, copied[byte] if copy else (), states[to], 0) for byte, to in row]
            for row in characters[1:]
        )
        return states

    @cache
    def first(output: String, successor: int, cost: int) -> list[GraphArc]:
        copy = output == (OTHER,)
        states = rest(copy, successor)
        return [(x, copied[x] if copy else output, states[to], cost) for x, to in characters[0]]

    for state, row in enumerate(graph.arcs):
        for arc in row:
            arcs[state] += first(*arc[1:]) if arc[0] == OTHER else [arc]
    return Graph(graph.start, arcs, graph.finals)


def _characters_outside(alphabet: Collection[str]) -> list[list[tuple[int, int]]]:
    """An acceptor's rows of (byte, successor). A character leads from state 0 back to it."""
    known = {character.encode() for character in alphabet}
    prefixes = {data[:length] for data in known for length in range(1, len(data))}
    states: list[tuple[int, bytes | None]] = [(0, b"")]  # None once no known character fits
    numbers = {states[0]: 0, (0, None): 0}
    rows: list[list[tuple[int, int]]] = []
    for inside, read in states:  # grows as it is read
        rows.append([])
        for label, _, to, _ in valid_utf8().leaving(inside):
            byte = int(label)
            longer = None if read is None else read + bytes([byte])
            if longer not in known:
                state = (to, longer if longer in prefixes else None)
                if state not in numbers:
                    numbers[state] = len(states)
                    states.append(state)
                rows[-1].append((byte, numbers[state]))
    return rows


def _too_large(step: str) -> LimitError:
    return LimitError(
        f"{step} passes the limit of {MAX_ADDED_ARCS:,} more arcs; minimize the machine, or "
        "export its rules one at a time"
    )
