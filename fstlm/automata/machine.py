"""Transducers in our own tables, and the constructions on them. None of it needs Pynini."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from fstlm.automata.bundles import COPY, Bundle, Labels, Rows, bundle, settle
from fstlm.automata.bundles import Arc as Arc
from fstlm.errors import LimitError
from fstlm.strings import Label, String, common_prefix

if TYPE_CHECKING:
    import networkx as nx

Subset: TypeAlias = frozenset[int]

S = TypeVar("S", bound=Hashable)
X = TypeVar("X", Label, Labels)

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

    @cached_property
    def bundles(self) -> list[list[Bundle]]:
        """The same arcs, with those of a state that behave alike as one."""
        return self.arcs.bundles if isinstance(self.arcs, Rows) else bundle(self.arcs)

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
        if isinstance(self.arcs, Rows):
            return set().union(*{labels for row in self.bundles for labels, _, _ in row})
        return {label for row in self.arcs for label in row}


class TooManyStates(LimitError):
    """The one limit on building a machine that a caller can raise."""


def build(
    starts: Iterable[tuple[String, S]],
    leaving: Callable[[S], Iterable[tuple[Label, String, S]]],
    is_final: Callable[[S], bool],
    max_states: int = MAX_STATES,
) -> Machine:
    """The trim machine that a description with any hashable states reaches."""
    first, rows, finals = _trim(*_explore(starts, leaving, is_final, max_states, len))
    arcs = []
    for row in rows:
        table: dict[Label, list[Arc]] = {}
        for label, output, successor in row:
            table.setdefault(label, []).append((output, successor))
        arcs.append({label: tuple(found) for label, found in table.items()})
    return Machine(first, arcs, finals)


def build_bundled(
    starts: Iterable[tuple[String, S]],
    leaving: Callable[[S], Iterable[tuple[Labels, String, S]]],
    is_final: Callable[[S], bool],
) -> Machine:
    """Like `build`, from a description of bundles."""

    def size(row: list[Bundle]) -> int:
        return sum([len(labels) for labels, _, _ in row])

    first, rows, finals = _trim(*_explore(starts, leaving, is_final, MAX_STATES, size))
    return Machine(first, Rows(rows), finals)


def _explore(
    starts: Iterable[tuple[String, S]],
    leaving: Callable[[S], Iterable[tuple[X, String, S]]],
    is_final: Callable[[S], bool],
    max_states: int,
    size: Callable[[list[tuple[X, String, int]]], int],
) -> tuple[list[Arc], list[list[tuple[X, String, int]]], list[int]]:
    numbers: dict[S, int] = {}
    states: list[S] = []

    def number(state: S) -> int:
        known = numbers.get(state)
        if known is None:
            if len(states) >= max_states:
                raise TooManyStates(
                    f"the machine passes the limit of {max_states:,} states; simplify it"
                )
            known = numbers[state] = len(states)
            states.append(state)
        return known

    first = [(output, number(state)) for output, state in starts]
    rows = []
    arcs = 0
    for state in states:  # grows as it is read
        rows.append([(label, output, number(to)) for label, output, to in leaving(state)])
        arcs += size(rows[-1])
        if arcs > MAX_ARCS:
            raise LimitError(f"the machine passes the limit of {MAX_ARCS:,} arcs; simplify it")
    return first, rows, [numbers[state] for state in states if is_final(state)]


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
    starts: list[Arc], rows: list[list[tuple[X, String, int]]], finals: list[int]
) -> tuple[tuple[Arc, ...], list[list[tuple[X, String, int]]], Subset]:
    """Without dead ends, and without repeated arcs."""
    pairs = ((q, to) for q, row in enumerate(rows) for to in {arc[2] for arc in row})
    numbers = {state: index for index, state in enumerate(sorted(reaching(finals, pairs)))}
    return (
        tuple({(output, numbers[state]): None for output, state in starts if state in numbers}),
        [
            list({(x, output, numbers[to]): None for x, output, to in rows[state] if to in numbers})
            for state in numbers
        ],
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
    allowed = cache(frozenset(alphabet).intersection)
    return build_bundled(
        machine.starts,
        lambda state: (
            (fewer, settle(fewer, output), successor)
            for labels, output, successor in machine.bundles[state]
            if (fewer := allowed(labels))
        ),
        machine.is_final,
    )


def push(machine: Machine) -> Machine:
    """The same relation, with each symbol written as soon as every path ahead agrees on it."""
    entering: list[list[Arc]] = [[] for _ in machine.bundles]
    for state, row in enumerate(machine.bundles):
        for _, output, successor in row:
            entering[successor].append((output, state))
    certain: dict[int, String] = dict.fromkeys(machine.finals, ())
    changed = set(machine.finals)
    while changed:
        successor = changed.pop()
        for output, state in entering[successor]:
            if certain.get(state) == ():
                continue
            # The arcs of a bundle disagree from where they copy their labels.
            ahead = output[: output.index(COPY)] if COPY in output else output + certain[successor]
            agreed = common_prefix(certain.get(state, ahead), ahead)
            if agreed != certain.get(state):
                certain[state] = agreed
                changed.add(state)
    if not any(certain.values()):
        return machine
    rows = [
        [(labels, (output + certain[to])[len(certain[state]) :], to) for labels, output, to in row]
        for state, row in enumerate(machine.bundles)
    ]
    starts = tuple((output + certain[state], state) for output, state in machine.starts)
    return Machine(starts, Rows(rows), machine.finals)
