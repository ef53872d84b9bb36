"""Transducers in our own tables, and the constructions on them. None of it needs Pynini."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from fstlm.errors import LimitError
from fstlm.strings import Label, String, common_prefix

if TYPE_CHECKING:
    import networkx as nx

Arc: TypeAlias = tuple[String, Any]
"""What an arc writes, and the state that it leads to."""

Subset: TypeAlias = frozenset[int]

S = TypeVar("S", bound=Hashable)

MAX_STATES = 100_000
MAX_ARCS = 2_000_000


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

    def successors(self, state: int, label: Label) -> tuple[Arc, ...]:
        return self.arcs[state].get(label, ())

    def is_final(self, state: int) -> bool:
        return state in self.finals

    def start_states(self) -> Subset:
        return frozenset(state for _, state in self.starts)

    def step(self, states: Iterable[int], label: Label) -> Subset:
        return frozenset([to for state in states for _, to in self.arcs[state].get(label, ())])

    def transitions(self) -> set[tuple[int, int]]:
        """The pairs of states that an arc joins."""
        return {(q, to) for q in range(len(self.arcs)) for _, _, to in self.leaving(q)}

    def output_labels(self) -> set[Label]:
        arcs = (arc for row in self.arcs for arcs in row.values() for arc in arcs)
        return {label for output, _ in (*self.starts, *arcs) for label in output}

    def input_labels(self) -> set[Label]:
        return {label for row in self.arcs for label in row}


def build(
    starts: Iterable[tuple[String, S]],
    leaving: Callable[[S], Iterable[tuple[Label, String, S]]],
    is_final: Callable[[S], bool],
    max_states: int = MAX_STATES,
) -> Machine:
    """The trim machine that a description with any hashable states reaches."""
    numbers: dict[S, int] = {}
    states: list[S] = []

    def number(state: S) -> int:
        if state not in numbers:
            if len(states) >= max_states:
                raise LimitError(
                    f"the machine passes the limit of {max_states:,} states; simplify it"
                )
            numbers[state] = len(states)
            states.append(state)
        return numbers[state]

    first = [(output, number(state)) for output, state in starts]
    rows = []
    arcs = 0
    for state in states:  # grows as it is read
        rows.append([(label, output, number(to)) for label, output, to in leaving(state)])
        arcs += len(rows[-1])
        if arcs > MAX_ARCS:
            raise LimitError(f"the machine passes the limit of {MAX_ARCS:,} arcs; simplify it")
    return _trim(first, rows, [numbers[state] for state in states if is_final(state)])


def digraph(transitions: Iterable[tuple[S, S]]) -> "nx.DiGraph[S]":
    import networkx as nx

    graph: nx.DiGraph[S] = nx.DiGraph()
    graph.add_edges_from(transitions)
    return graph


def reaching(goals: Iterable[S], transitions: Iterable[tuple[S, S]]) -> set[S]:
    """The goals, and every state with a path to one."""
    predecessors: dict[S, set[S]] = {}
    for state, successor in transitions:
        predecessors.setdefault(successor, set()).add(state)
    found = set(goals)
    stack = list(found)
    while stack:
        fresh = predecessors.get(stack.pop(), set()) - found
        found |= fresh
        stack += fresh
    return found


def _trim(
    starts: list[Arc], rows: list[list[tuple[Label, String, int]]], finals: list[int]
) -> Machine:
    useful = reaching(finals, ((q, to) for q, row in enumerate(rows) for _, _, to in row))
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


def identity(spellings: Iterable[Sequence[Label]], max_states: int = MAX_STATES) -> Machine:
    """Copies every concatenation of `spellings`. It is deterministic, and starts in state 0."""
    words = {tuple(spelling) for spelling in spellings}
    letters = {word[0] for word in words if len(word) == 1}
    trie: dict[String, dict[Label, set[String]]] = {(): {}}  # a finished word leads back to ()
    for word in words:
        if len(word) == 1 or not letters.issuperset(word):
            for index, label in enumerate(word):
                successor = word[: index + 1] if index + 1 < len(word) else ()
                trie.setdefault(word[:index], {}).setdefault(label, set()).add(successor)

    def leaving(prefixes: frozenset[String]) -> Iterator[tuple[Label, String, frozenset[String]]]:
        for label in sorted({label for prefix in prefixes for label in trie[prefix]}):
            yield label, (label,), frozenset(p for q in prefixes for p in trie[q].get(label, ()))

    start: frozenset[String] = frozenset([()])
    return build([((), start)], leaving, lambda prefixes: () in prefixes, max_states)


def restrict(machine: Machine, alphabet: Collection[Label]) -> Machine:
    """Without the arcs that read anything outside `alphabet`."""
    if all(label in alphabet for label in machine.input_labels()):
        return machine
    return build(
        machine.starts,
        lambda state: (arc for arc in machine.leaving(state) if arc[0] in alphabet),
        machine.is_final,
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
        machine.is_final,
    )
