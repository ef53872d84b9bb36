"""Transducers in our own tables, and the constructions on them. None of it needs Pynini."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from fstlm.errors import LimitError
from fstlm.strings import Label, String, common_prefix

Arc: TypeAlias = tuple[String, int]
"""What an arc writes, and the state that it leads to."""

S = TypeVar("S", bound=Hashable)

MAX_STATES = 200_000


@dataclass(frozen=True, eq=False)
class Machine:
    """A nondeterministic transducer whose every arc reads one symbol and writes a string.

    It is always trim: each state lies on a path from a start to a final state.
    """

    starts: tuple[Arc, ...]
    arcs: Sequence[dict[Label, tuple[Arc, ...]]]
    finals: frozenset[int]

    def leaving(self, state: int) -> Iterator[tuple[Label, String, int]]:
        """The arcs of a state, as (input, output, next state)."""
        for label, arcs in self.arcs[state].items():
            for output, successor in arcs:
                yield label, output, successor

    def read(self, paths: Collection[Arc], labels: Iterable[Label]) -> Collection[Arc]:
        """Extends paths, given as (output, state), by some input."""
        for label in labels:
            paths = {
                (written + output, successor): None
                for written, state in paths
                for output, successor in self.arcs[state].get(label, ())
            }
        return paths

    def input_labels(self) -> set[Label]:
        return {label for row in self.arcs for label in row}


def build(
    starts: Iterable[tuple[String, S]],
    leaving: Callable[[S], Iterable[tuple[Label, String, S]]],
    is_final: Callable[[S], bool],
) -> Machine:
    """The trim machine that a description with any hashable states reaches."""
    numbers: dict[S, int] = {}
    states: list[S] = []

    def number(state: S) -> int:
        if state not in numbers:
            if len(states) >= MAX_STATES:
                raise LimitError(
                    f"the transducer passes the limit of {MAX_STATES:,} states; simplify it"
                )
            numbers[state] = len(states)
            states.append(state)
        return numbers[state]

    first = [(output, number(state)) for output, state in starts]
    rows = [
        [(label, output, number(successor)) for label, output, successor in leaving(state)]
        for state in states  # grows as it is read
    ]
    return _trim(first, rows, [numbers[state] for state in states if is_final(state)])


def _trim(
    starts: list[Arc], rows: list[list[tuple[Label, String, int]]], finals: list[int]
) -> Machine:
    predecessors: list[set[int]] = [set() for _ in rows]
    for state, row in enumerate(rows):
        for _, _, successor in row:
            predecessors[successor].add(state)
    useful, stack = set(finals), list(finals)
    while stack:
        found = predecessors[stack.pop()] - useful
        useful |= found
        stack += found
    numbers = {state: index for index, state in enumerate(sorted(useful))}
    arcs = []
    for state in numbers:
        table: dict[Label, dict[Arc, None]] = {}
        for label, output, successor in rows[state]:
            if successor in numbers:
                table.setdefault(label, {})[output, numbers[successor]] = None
        arcs.append({label: tuple(found) for label, found in table.items()})
    return Machine(
        tuple({(output, numbers[state]): None for output, state in starts if state in numbers}),
        arcs,
        frozenset(numbers[state] for state in finals),
    )


def identity(spellings: Iterable[Sequence[Label]]) -> Machine:
    """Copies every concatenation of `spellings`, and rejects the rest."""
    words = {tuple(spelling) for spelling in spellings}
    letters = {word[0] for word in words if len(word) == 1}
    following: dict[String, dict[tuple[Label, String], None]] = {(): {}}
    for word in sorted(words):
        if len(word) == 1 or not letters.issuperset(word):
            for index, label in enumerate(word):
                successor = word[: index + 1] if index + 1 < len(word) else ()
                following.setdefault(word[:index], {})[label, successor] = None
    root: String = ()
    return build(
        [((), root)],
        lambda prefix: ((label, (label,), successor) for label, successor in following[prefix]),
        lambda prefix: not prefix,
    )


def compose(first: Machine, second: Machine) -> Machine:
    """Applies `first`, then `second`."""

    def leaving(pair: tuple[int, int]) -> Iterator[tuple[Label, String, tuple[int, int]]]:
        for label, middle, left in first.leaving(pair[0]):
            for output, right in second.read([((), pair[1])], middle):
                yield label, output, (left, right)

    return build(
        (
            (output, (left, right))
            for middle, left in first.starts
            for output, right in second.read(second.starts, middle)
        ),
        leaving,
        lambda pair: pair[0] in first.finals and pair[1] in second.finals,
    )


def restrict(machine: Machine, alphabet: Collection[Label]) -> Machine:
    """Without the arcs that read anything outside `alphabet`."""
    if all(label in alphabet for label in machine.input_labels()):
        return machine
    return build(
        machine.starts,
        lambda state: (arc for arc in machine.leaving(state) if arc[0] in alphabet),
        machine.finals.__contains__,
    )


def push(machine: Machine) -> Machine:
    """The same relation, with each symbol written as soon as every path ahead agrees on it."""
    entering: list[set[Arc]] = [set() for _ in machine.arcs]
    for state in range(len(machine.arcs)):
        for _, output, successor in machine.leaving(state):
            entering[successor].add((output, state))
    certain: dict[int, String] = dict.fromkeys(machine.finals, ())
    changed = set(machine.finals)
    while changed:
        successor = changed.pop()
        for output, state in entering[successor]:
            ahead = output + certain[successor]
            agreed = common_prefix(certain.get(state, ahead), ahead)
            if agreed != certain.get(state):
                certain[state] = agreed
                changed.add(state)
    if not any(certain.values()):
        return machine
    return build(
        ((output + certain[state], state) for output, state in machine.starts),
        lambda state: (
            (label, (output + certain[successor])[len(certain[state]) :], successor)
            for label, output, successor in machine.leaving(state)
        ),
        machine.finals.__contains__,
    )
