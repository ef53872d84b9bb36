"""Whole machines, whose states are all built, and constructions on them. None needs Pynini."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

from fstlm.automata.bundles import COPY, Bundle, Labels, Rows, bundle_row, settle
from fstlm.automata.bundles import Arc as Arc
from fstlm.compiled.kernels import without_collection
from fstlm.errors import LimitError
from fstlm.strings import Label, String, common_prefix

if TYPE_CHECKING:
    import networkx as nx

Subset: TypeAlias = frozenset[int]
LabelledArc: TypeAlias = tuple[Label, String, Any, int]
"""What an arc reads and writes, the state that it leads to, and its cost."""

S = TypeVar("S", bound=Hashable)
X = TypeVar("X", Label, Labels)

# A construction may exceed its operands' size by this many states, and twice it by this many arcs.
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
    is_finite: ClassVar[bool] = True

    @cached_property
    @without_collection()
    def bundles(self) -> list[list[Bundle]]:
        """Each state's arcs, with those that differ only in their label grouped into a bundle."""
        if isinstance(self.arcs, Rows):
            return self.arcs.bundles
        return [bundle_row(self.leaving(state)) for state in range(len(self.arcs))]

    @cached_property
    def size(self) -> int:
        """The number of states plus the number of bundles."""
        return len(self.bundles) + sum(map(len, self.bundles))

    def leaving(self, state: int) -> Iterator[LabelledArc]:
        for label, arcs in self.arcs[state].items():
            for output, successor, cost in arcs:
                yield label, output, successor, cost

    def successors(self, state: int, label: Label) -> tuple[Arc, ...]:
        return self.arcs[state].get(label, ())

    def is_final(self, state: int) -> bool:
        return state in self.finals

    def start_states(self) -> Subset:
        return frozenset(state for _, state, _ in self.starts)

    def step(self, states: Iterable[int], label: Label) -> Subset:
        return frozenset([to for state in states for _, to, _ in self.arcs[state].get(label, ())])

    def transitions(self) -> set[tuple[int, int]]:
        """The pairs of states that an arc joins."""
        return {(q, to) for q, row in enumerate(self.bundles) for _, _, to, _ in row}

    def output_labels(self) -> set[Label]:
        kinds = {(labels, output) for row in self.bundles for labels, output, _, _ in row}
        copied = {labels for labels, output in kinds if COPY in output}
        outputs = [output for _, output in kinds] + [output for output, _, _ in self.starts]
        return set[Label]().union(*copied, *outputs) - {COPY}

    def input_labels(self) -> set[Label]:
        if isinstance(self.arcs, Rows):
            return set().union(*{labels for row in self.bundles for labels, _, _, _ in row})
        return {label for row in self.arcs for label in row}

    def expand(self, labels: Collection[Label], max_states: int) -> "Machine":
        """Restricts the machine to `labels`. It mirrors `LazyMachine.expand`."""
        return restrict(self, labels)


class TooManyStates(LimitError):
    """The limit on states was passed. It is the only limit that a caller can increase."""


@without_collection()
def build(
    starts: Iterable[Arc],
    leaving: Callable[[Any], Iterable[LabelledArc]],
    is_final: Callable[[Any], bool],
    max_states: int = MAX_STATES,
    operands: int = 0,
) -> Machine:
    """Builds the trim machine that is reachable from `starts`. States may be any hashable values.

    `operands` is the size of the machines that it is made from, and is added to the limits.
    """
    first, rows, finals = _trim(*_explore(starts, leaving, is_final, max_states, operands))
    arcs = []
    for row in rows:
        table: dict[Label, list[Arc]] = {}
        for label, output, successor, cost in row:
            table.setdefault(label, []).append((output, successor, cost))
        arcs.append({label: tuple(found) for label, found in table.items()})
    return Machine(first, arcs, finals)


@without_collection()
def build_bundled(
    starts: Iterable[Arc],
    leaving: Callable[[Any], Iterable[tuple[Labels, String, Any, int]]],
    is_final: Callable[[Any], bool],
    max_states: int = MAX_STATES,
    operands: int = 0,
) -> Machine:
    """Like `build`, but `leaving` yields bundles."""
    first, rows, finals = _trim(*_explore(starts, leaving, is_final, max_states, operands))
    return Machine(first, Rows(rows), finals)


def _explore(
    starts: Iterable[Arc],
    leaving: Callable[[Any], Iterable[tuple[X, String, Any, int]]],
    is_final: Callable[[Any], bool],
    max_states: int,
    operands: int,
) -> tuple[list[Arc], list[list[tuple[X, String, int, int]]], list[int]]:
    numbers: dict[Hashable, int] = {}
    states: list[Hashable] = []
    max_states, max_arcs = max_states + operands, MAX_ARCS + 2 * operands

    def number(state: Hashable) -> int:
        known = numbers.get(state)
        if known is None:
            if len(states) >= max_states:
                raise TooManyStates(
                    f"the machine passes the limit of {max_states:,} states; simplify it"
                )
            known = numbers[state] = len(states)
            states.append(state)
        return known

    first = [(output, number(state), cost) for output, state, cost in starts]
    rows = []
    arcs = 0
    for state in states:  # grows as it is read
        rows.append([(x, output, number(to), cost) for x, output, to, cost in leaving(state)])
        arcs += len(rows[-1])
        if arcs > max_arcs:
            raise LimitError(f"the machine passes the limit of {max_arcs:,} arcs; simplify it")
    return first, rows, [number for number, state in enumerate(states) if is_final(state)]


def digraph(transitions: Iterable[tuple[S, S]]) -> "nx.DiGraph[S]":
    import networkx as nx

    graph: nx.DiGraph[S] = nx.DiGraph()
    graph.add_edges_from(transitions)
    return graph


def reaching(goals: Iterable[S], transitions: Iterable[tuple[S, S]]) -> set[S]:
    """The goals, and every state with a path to one."""
    predecessors: dict[S, list[S]] = {}
    for state, successor in transitions:
        predecessors.setdefault(successor, []).append(state)
    found = set(goals)
    stack = list(found)
    while stack:
        for state in predecessors.get(stack.pop(), ()):
            if state not in found:
                found.add(state)
                stack.append(state)
    return found


def _trim(
    starts: list[Arc], rows: list[list[tuple[X, String, int, int]]], finals: list[int]
) -> tuple[tuple[Arc, ...], list[list[tuple[X, String, int, int]]], Subset]:
    """Removes the states that reach no final state, and repeated arcs."""
    useful = reaching(finals, ((q, to) for q, row in enumerate(rows) for _, _, to, _ in row))
    if len(useful) < len(rows):
        numbers = {state: index for index, state in enumerate(sorted(useful))}
        starts = [(output, numbers[to], cost) for output, to, cost in starts if to in useful]
        rows = [
            [(x, output, numbers[to], cost) for x, output, to, cost in rows[state] if to in useful]
            for state in numbers
        ]
        finals = [numbers[state] for state in finals]
    rows = [list(dict.fromkeys(row)) if len(row) > 1 else row for row in rows]
    return tuple(dict.fromkeys(starts)), rows, frozenset(finals)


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

    def leaving(prefixes: frozenset[String]) -> Iterator[LabelledArc]:
        for label in sorted({label for prefix in prefixes for label in trie[prefix]}):
            following = frozenset(p for q in prefixes for p in trie[q].get(label, ()))
            yield label, (label,), following, 0

    start: frozenset[String] = frozenset([()])
    return build([((), start, 0)], leaving, lambda prefixes: () in prefixes, max_states)


def restrict(machine: Machine, alphabet: Collection[Label]) -> Machine:
    """Removes the arcs that read anything outside `alphabet`."""
    if all(label in alphabet for label in machine.input_labels()):
        return machine
    allowed = cache(frozenset(alphabet).intersection)
    return build_bundled(
        machine.starts,
        lambda state: (
            (fewer, settle(fewer, output), successor, cost)
            for labels, output, successor, cost in machine.bundles[state]
            if (fewer := allowed(labels))
        ),
        machine.is_final,
        operands=machine.size,
    )


def unweighted(machine: Machine) -> Machine:
    """Returns the same states and arcs, with every cost 0."""
    if not any(arc[-1] for row in (machine.starts, *machine.bundles) for arc in row):
        return machine
    rows = [list(dict.fromkeys([(*arc[:3], 0) for arc in row])) for row in machine.bundles]
    starts = tuple(dict.fromkeys((output, state, 0) for output, state, _ in machine.starts))
    return Machine(starts, Rows(rows), machine.finals)


@without_collection()
def push(machine: Machine) -> Machine:
    """The same relation, with each symbol written as soon as every path ahead agrees on it."""
    entering: list[list[tuple[String, int]]] = [[] for _ in machine.bundles]
    for state, row in enumerate(machine.bundles):
        for _, output, successor, _ in row:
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
        [
            (x, (output + certain[to])[len(certain[state]) :], to, cost)
            for x, output, to, cost in row
        ]
        for state, row in enumerate(machine.bundles)
    ]
    starts = tuple((output + certain[to], to, cost) for output, to, cost in machine.starts)
    return Machine(starts, Rows(rows), machine.finals)
