"""Running a machine on one input.

Paths are ordered by cost, then by the length of their output, then by its symbols. Appending the
same arc to two paths keeps their order, so each state needs to hold only its best few.
"""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from itertools import groupby
from typing import Any, Final, NamedTuple, TypeAlias

from fstlm.automata.budget import QUICK_WORK, Budget
from fstlm.automata.bundles import most_readable
from fstlm.automata.lazy import AnyMachine
from fstlm.automata.machine import Machine
from fstlm.errors import LimitError
from fstlm.strings import Label, String

MAX_COMPARED = 4_000_000  # pieces of output that may be compared to list one input's outputs

_Chain: TypeAlias = "tuple[int, int, int, String | None, _Chain | None]"
"""A path's cost, its output's length, its number of pieces, its last piece, and the chain before.

None in place of a piece is a mark.
"""
_Merge: TypeAlias = "Callable[[list[_Chain], list[_Chain]], list[_Chain]]"
"""A function that chooses which paths a state keeps, from two lists of paths to it."""

_COST: Final = 0
_LENGTH: Final = 1
_PIECES: Final = 2


class Path(NamedTuple):
    output: list[Label]
    offsets: list[int]  # how much output there was at each marked input offset


def run(machine: AnyMachine, labels: Iterable[Label], marks: Container[int] = ()) -> Path | None:
    """One accepting path for an input, in linear time; None if the machine rejects it."""
    return next(iter(_search(machine, labels, marks, lambda kept, _: kept)), None)


def differing_paths(
    machine: AnyMachine, labels: Iterable[Label], marks: Container[int] = ()
) -> list[Path]:
    """Two accepting paths with different outputs if there are such; else one, or none."""

    def merge(kept: list[_Chain], new: list[_Chain]) -> list[_Chain]:
        if len(kept) > 1 or len(new) > 1:
            return max(kept, new, key=len)
        both = kept + new
        is_same = kept[0][_LENGTH] == new[0][_LENGTH] and len(set(_tails(both)[0])) == 1
        return kept if is_same else both

    return _search(machine, labels, marks, merge)


def cheapest_paths(
    machine: AnyMachine, labels: Iterable[Label], count: int, marks: Container[int] = ()
) -> list[Path]:
    """The cheapest path of each of the `count` cheapest outputs, in order."""
    compared = 0

    def merge_one(kept: list[_Chain], new: list[_Chain]) -> list[_Chain]:
        first, second = kept[0][:_PIECES], new[0][:_PIECES]
        if first != second:
            return kept if first < second else new
        (one, other), _ = _tails(kept + new)
        return kept if one <= other else new

    def merge(kept: list[_Chain], new: list[_Chain]) -> list[_Chain]:
        nonlocal compared
        distinct: dict[tuple[int, String], _Chain] = {}
        by_length = sorted(kept + new, key=lambda chain: (chain[_LENGTH], chain[_COST]))
        for length, group in groupby(by_length, lambda chain: chain[_LENGTH]):
            chains = list(group)
            tails, pieces = _tails(chains)
            compared += pieces + len(chains)
            for tail, chain in zip(tails, chains, strict=True):
                distinct.setdefault((length, tail), chain)
        if compared > MAX_COMPARED:
            raise LimitError(
                f"listing the outputs passes the limit of {MAX_COMPARED:,} comparisons; pass a "
                "small top, or a shorter text"
            )
        return [
            distinct[x] for x in sorted(distinct, key=lambda x: (distinct[x][_COST], x))[:count]
        ]

    return _search(machine, labels, marks, merge_one if count == 1 else merge)


def _search(
    machine: AnyMachine, labels: Iterable[Label], marks: Container[int], merge: _Merge
) -> list[Path]:
    live: dict[Any, list[_Chain]] = {}
    for output, state, cost in machine.starts:
        new: list[_Chain] = [(cost, len(output), 1, output, None)]
        live[state] = merge(live[state], new) if state in live else new
    for offset, label in enumerate(labels, 1):
        following: dict[Any, list[_Chain]] = {}
        for state, chains in live.items():
            for output, successor, cost in machine.successors(state, label):
                new = _extended(chains, output, cost) if output or cost else chains
                kept = following.get(successor)
                following[successor] = new if kept is None else merge(kept, new)
        live = following
        if offset in marks:
            live = {state: _extended(chains, None, 0) for state, chains in live.items()}
    found: list[_Chain] = []
    for state, chains in live.items():
        if machine.is_final(state):
            found = merge(found, chains) if found else chains
    return list(map(_unwind, found))


def _extended(chains: list[_Chain], piece: String | None, cost: int) -> list[_Chain]:
    length = len(piece or ())
    return [(x[_COST] + cost, x[_LENGTH] + length, x[_PIECES] + 1, piece, x) for x in chains]


def _tails(chains: list[_Chain]) -> tuple[list[String], int]:
    """Returns what each path has written since they diverged, and the total number of pieces."""
    ends: list[_Chain | None] = list(chains)
    pieces: list[list[String]] = [[] for _ in chains]
    for depth in range(max(chain[_PIECES] for chain in chains), 0, -1):
        if all(end is ends[0] for end in ends):
            break
        for index, end in enumerate(ends):
            if end is not None and end[_PIECES] == depth:
                *_, piece, ends[index] = end
                pieces[index].append(piece or ())
    tails = [tuple([label for piece in own[::-1] for label in piece]) for own in pieces]
    return tails, sum(map(len, pieces))


def _unwind(last: _Chain) -> Path:
    pieces = []
    chain: _Chain | None = last
    while chain is not None:
        *_, piece, chain = chain
        pieces.append(piece)
    path = Path([], [])
    for piece in reversed(pieces):
        if piece is None:
            path.offsets.append(len(path.output))
        else:
            path.output.extend(piece)
    return path


def readable_length(machine: AnyMachine, labels: Sequence[Label]) -> int:
    """The length of the longest prefix of `labels` that the machine has a path for."""
    live = {state for _, state, _ in machine.starts}
    for offset, label in enumerate(labels):
        live = {to for state in live for _, to, _ in machine.successors(state, label)}
        if not live:
            return offset
    return len(labels)


def shortest_input(
    machine: AnyMachine,
    origin: Any,
    is_goal: Callable[[Any], bool],
    labels: Collection[Label] = (),
) -> String | None:
    """Finds a shortest input from `origin` to a goal. If `origin` is None, it begins at a start.

    A lazy machine is tried only on `labels`, and raises `LimitError` after a short search.
    """
    states = [to for _, to, _ in machine.starts] if origin is None else [origin]
    previous: dict[Any, tuple[Any, Label] | None] = dict.fromkeys(states)
    budget = Budget(QUICK_WORK, "searching the transducer", "simplify it")
    for state in states:  # grows as it is read
        if is_goal(state):
            read = []
            while (last := previous[state]) is not None:
                state, label = last
                read.append(label)
            return tuple(reversed(read))
        if isinstance(machine, Machine):
            arcs = [(most_readable(x), to) for x, _, to, _ in machine.bundles[state]]
        else:
            budget.spend(5 * len(labels))
            arcs = [(x, to) for x in labels for _, to, _ in machine.successors(state, x)]
        for label, successor in arcs:
            if successor not in previous:
                previous[successor] = state, label
                states.append(successor)
    return None
