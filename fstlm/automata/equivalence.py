"""Testing whether two functions are equal, and finding a shortest input on which they differ.

Both machines are determinized together, breadth first. A *frontier* holds the states that an input
leads to, each with what it has written since all of them last agreed. There may be infinitely many
frontiers, but few matter: no continuation cancels two different delays between the same two states
(Béal, Carton, Prieur and Sakarovitch 2003). So a frontier is followed only if some pair of its
states has a second delay for the first time, and each set of n states is followed at most n times.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias

from fstlm.automata.budget import Budget, successors_work
from fstlm.automata.bundles import COPY, Labels, bundle_row, classes, fill
from fstlm.automata.lazy import AnyMachine
from fstlm.automata.machine import Machine
from fstlm.compiled.kernels import without_collection
from fstlm.errors import LimitError
from fstlm.strings import Label, String, common_prefix, readable_first

_Path: TypeAlias = tuple[int, String]
_Frontier: TypeAlias = tuple[tuple[int, ...], tuple[String, ...]]
"""States in order, and each one's pending output. A state that has two outputs is ~state."""
_Input: TypeAlias = "tuple[_Input, Label] | None"
_Class: TypeAlias = tuple[list[Label], list[Labels]]
"""The two most readable labels of a class, and the sets of labels that hold it."""

_PER_ARC = 10  # the steps that it costs to follow an arc once


class Function(NamedTuple):
    machine: AnyMachine
    letters: Labels  # it rejects all others


@without_collection()
def shortest_difference(*functions: Function, budget: Budget) -> String | None:
    """Finds a shortest input that only one of two machines accepts, or that has two outputs.

    So None also proves that both are functions. Costs are ignored.
    """
    return _Search(functions, budget).run()


class _Search:
    def __init__(self, functions: tuple[Function, ...], budget: Budget) -> None:
        self._functions, self._spend, self._allow = functions, budget.spend, budget.allow
        self._numbers: dict[tuple[int, Hashable], int] = {}
        self._states: list[tuple[int, Any]] = []  # each with the index of its machine
        self._finals: set[int] = set()
        self._rows: dict[int, list[tuple[Labels, String, int]]] = {}
        self._seen: set[_Frontier] = set()
        # For a set of states: its first outputs, and its blocks of states whose delays never vary.
        self._blocks: dict[tuple[int, ...], tuple[tuple[String, ...], list[int]]] = {}
        self._partitions: dict[frozenset[Labels], list[_Class]] = {}

    def run(self) -> String | None:
        start = _frontier(
            (self._number(side, state), output)
            for side, function in enumerate(self._functions)
            for output, state, _ in function.machine.starts
        )
        if self._differs(start):
            return ()
        self._is_new(start)
        queue: deque[tuple[_Frontier, _Input]] = deque([(start, None)])
        while queue:
            frontier, read = queue.popleft()
            try:
                fresh = [move for move in self._moves(frontier) if move[1] not in self._seen]
                fresh.sort(key=lambda move: _readable_first(move[0]))
                fresh = [move for move in fresh if self._is_new(move[1])]
            except LimitError as error:
                length = len(_unwind(read))
                raise LimitError(f"no input up to length {length} differs, but {error}") from None
            for label, following in fresh:
                if self._differs(following):
                    return _unwind((read, label))
                queue.append((following, (read, label)))
        return None

    def _differs(self, frontier: _Frontier) -> bool:
        """Whether the input that leads here is a witness."""
        endings = [(q, output) for q, output in zip(*frontier, strict=True) if q in self._finals]
        if not endings:
            return False
        states, outputs = zip(*endings, strict=True)
        return (
            min(states) < 0
            or len(set(outputs)) > 1
            or len({self._states[state][0] for state in states}) == 1
        )

    def _is_new(self, frontier: _Frontier) -> bool:
        if frontier in self._seen:
            return False
        self._seen.add(frontier)
        states, outputs = frontier
        self._spend(4 + len(states) // 2 + sum(map(len, outputs)) // 20)
        if states not in self._blocks:
            self._blocks[states] = outputs, [0] * len(states)
            return True
        first, blocks = self._blocks[states]
        # Two states keep their first delay exactly if their outputs have changed in the same way.
        numbers: dict[Hashable, int] = {}
        changes = zip(blocks, map(_change, first, outputs), strict=True)
        finer = [numbers.setdefault(change, len(numbers)) for change in changes]
        self._blocks[states] = first, finer
        self._spend(3 * len(states))
        return finer != blocks

    def _moves(self, frontier: _Frontier) -> Iterator[tuple[Label, _Frontier]]:
        """Yields the moves on one or two labels of each class that the states treat alike."""
        by_labels: dict[Labels, list[_Path]] = {}
        for state, pending in zip(*frontier, strict=True):
            for labels, output, to in self._row(max(state, ~state)):
                path = (to, pending + output) if state >= 0 else (~to, ())
                by_labels.setdefault(labels, []).append(path)
        for chosen, sets in self._classes(frozenset(by_labels)):
            paths = [path for some in sets for path in by_labels[some]]
            self._spend(3 + len(paths) // 2)
            states, outputs = following = _frontier(paths)
            if states[0] >= 0 and not any(COPY in output for output in outputs):
                yield chosen[0], following
                continue
            # Two labels of a class are enough, for the reason given in `Square._labels`.
            for label in chosen:
                self._spend(4 + len(paths))
                yield label, _frontier((to, fill(output, label)) for to, output in paths)

    def _classes(self, sets: frozenset[Labels]) -> list[_Class]:
        if sets not in self._partitions:
            self._spend(4 * len(sets) + sum(map(len, sets)) // 2)
            numbers = classes(sets)
            found: dict[int, _Class] = {number: ([], []) for number in numbers.values()}
            for label in sorted(numbers, key=_readable_first):
                if len(labels := found[numbers[label]][0]) < 2:
                    labels.append(label)
            for some in sets:
                for number in {numbers[label] for label in some}:
                    found[number][1].append(some)
            self._partitions[sets] = list(found.values())
        return self._partitions[sets]

    def _row(self, number: int) -> list[tuple[Labels, String, int]]:
        if number not in self._rows:
            side, state = self._states[number]
            machine, letters = self._functions[side]
            if isinstance(machine, Machine):
                row = machine.bundles[state]
                self._allow(_PER_ARC * len(row))
            else:
                self._spend(len(letters) * successors_work(state))
                row = bundle_row((x, *arc) for x in letters for arc in machine.successors(state, x))
            self._spend(1 + len(row))
            self._rows[number] = [
                (labels if labels <= letters else labels & letters, output, self._number(side, to))
                for labels, output, to, _ in row
            ]
        return self._rows[number]

    def _number(self, side: int, state: Any) -> int:
        number = self._numbers.setdefault((side, state), len(self._states))
        if number == len(self._states):
            self._states.append((side, state))
            if self._functions[side].machine.is_final(state):
                self._finals |= {number, ~number}
        return number


def _frontier(paths: Iterable[_Path]) -> _Frontier:
    written: dict[int, String] = {}
    for state, output in paths:
        if written.setdefault(state, output) != output:
            written[~state] = ()
    states = tuple(sorted(written))
    outputs = [written[state] for state in states]
    distinct = set(outputs)
    if len(distinct) <= 1:
        return states, ((),) * len(states)
    agreed = 0 if () in distinct else len(reduce(common_prefix, distinct))
    return states, tuple([output[agreed:] for output in outputs])


def _change(old: String, new: String) -> tuple[String, String]:
    """Returns both strings without their common suffix."""
    shared = len(common_prefix(old[::-1], new[::-1]))
    return old[: len(old) - shared], new[: len(new) - shared]


@cache
def _readable_first(label: Label) -> tuple[bool, tuple[int, Label]]:
    """A sort key like `readable_first`, with control characters last."""
    return isinstance(label, int) and label < ord(" "), readable_first(label)


def _unwind(read: _Input) -> String:
    labels = []
    while read is not None:
        read, label = read
        labels.append(label)
    return tuple(reversed(labels))
