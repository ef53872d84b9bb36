"""Regular languages, and the part of a transducer that reads or writes one."""

import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal, Protocol, TypeAlias

from fstlm.automata import operators
from fstlm.automata.budget import MAX_WORK, QUICK_WORK, Budget, successors_work
from fstlm.automata.core import Core
from fstlm.automata.functionality import shortest_ambiguity
from fstlm.automata.graph import Graph, GraphArc
from fstlm.automata.lazy import LazyMachine
from fstlm.automata.machine import LabelledArc, Machine, Subset, build
from fstlm.automata.openfst import export_fst, require_pynini
from fstlm.errors import Error, LimitError
from fstlm.strings import Label, String, Unit

Side: TypeAlias = Literal["input", "output"]
RegularExpression: TypeAlias = str | bytes | re.Pattern  # type: ignore[type-arg]

_EPSILON = 0  # as in Pynini, since no arc here reads NUL
_START, _END = object(), object()


class Language(Protocol):
    """A deterministic acceptor, whose states are made as they are visited."""

    @property
    def start(self) -> Hashable: ...

    def step(self, state: Any, label: Label, /) -> Hashable | None: ...

    def accepts(self, state: Any, /, *, at_end: bool) -> bool: ...

    def after_match(self, state: Any, /) -> Hashable | None: ...


class Subsets:
    """The inputs of a machine, by the subset construction."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.start = machine.start_states()

    def step(self, states: Subset, label: Label) -> Subset | None:
        return self._machine.step(states, label) or None

    def accepts(self, states: Subset, *, at_end: bool) -> bool:
        return not states.isdisjoint(self._machine.finals)

    def after_match(self, states: Subset) -> Subset | None:
        return states if any(self._machine.arcs[state] for state in states) else None


def as_acceptor(core: Core, unit: Unit, demand: str) -> Machine:
    """Returns an acceptor's machine, with invalid bytes only where its author put them."""
    if {core.input_unit, core.output_unit} != {unit} or not _copies(core):
        raise Error(
            f"{demand} an acceptor of {unit}s; use pynini.project for a transducer, and attach the "
            "symbol table for named symbols"
        )
    return graph_over_alphabet(core).closed.machine


def _copies(core: Core) -> bool:
    arcs = (arc for row in core.graph.arcs for arc in row)
    return all(output == (() if x is None else (x,)) for x, output, _, _ in arcs) or (
        shortest_ambiguity(operators.union(core.plain, core.plain_domain)) is None
    )


def language_of(pattern: "Core | RegularExpression", unit: Unit) -> Language:
    if isinstance(pattern, Core):
        return Subsets(as_acceptor(pattern, unit, "the pattern must be"))
    if unit == "token":
        raise Error(
            "a regular expression matches bytes, and this side of the transducer has named "
            "symbols; give an acceptor with a symbol table"
        )
    from fstlm.automata.regex import Regex  # imported late, as it uses private parts of `re`

    return Regex(pattern)


def whole_graph(core: Core, way_out: str) -> Graph:
    try:
        return graph_over_alphabet(core)
    except LimitError:
        if not core.is_finite:  # the message names max_states
            raise
        raise LimitError(
            f"{core} is too large to make as a whole machine, or has none; {way_out}"
        ) from None


def graph_over_alphabet(core: Core) -> Graph:
    """Restricts `core.graph`, which reads the bytes of the alphabet's characters in any order."""
    if core.drawn is None or all(len(symbol) == 1 for symbol in core.symbols):
        return core.graph
    return _Product(core.graph, Subsets(core.plain_domain), "input").graph()


def project(core: Core, language: Language, side: Side) -> Any:
    """A Pynini acceptor of the other side of the paths whose `side` is in the language.

    It is minimal and deterministic if it has no weights and that is quick to make.
    """
    graph = _paths_in(core, language, side)
    fst = export_fst(graph, core.tables).project("output" if side == "input" else "input")
    if not graph.is_weighted and graph.start is not None:
        with suppress(LimitError):
            return _determinized(fst).minimize()
    return fst


def _determinized(acceptor: Any) -> Any:
    """Determinizes within a budget, which Pynini's own algorithms do not offer."""
    pynini = require_pynini("determinizing")
    budget = Budget(2 * QUICK_WORK, "determinizing", "leave the acceptor as it is")
    budget.spend(2 * sum(map(acceptor.num_arcs, acceptor.states())))
    rows = [[(x.ilabel, x.nextstate) for x in acceptor.arcs(q)] for q in acceptor.states()]
    finals = {q for q in acceptor.states() if float(acceptor.final(q)) == 0}
    result, free = pynini.Fst(), pynini.Weight.one(acceptor.weight_type())
    subsets = [frozenset([acceptor.start()])]
    numbers = {subsets[0]: result.add_state()}
    for subset in subsets:  # grows as it is read
        states, towards = list(subset), {_EPSILON: set(subset)}
        for state in states:  # with those that epsilons lead to
            budget.spend(1 + len(rows[state]) // 2)
            for label, to in rows[state]:
                if label == _EPSILON and to not in towards[label]:
                    states.append(to)
                towards.setdefault(label, set()).add(to)
        if not finals.isdisjoint(towards.pop(_EPSILON)):
            result.set_final(numbers[subset])
        budget.spend(3 * len(towards))
        for label, reached in sorted(towards.items()):
            if (after := frozenset(reached)) not in numbers:
                numbers[after] = result.add_state()
                subsets.append(after)
            result.add_arc(numbers[subset], pynini.Arc(label, label, free, numbers[after]))
    symbols = acceptor.input_symbols()
    return result.set_start(0).set_input_symbols(symbols).set_output_symbols(symbols)


def _paths_in(core: Core, language: Language, side: Side) -> Graph:
    if core.drawn is None and isinstance(core.machine, LazyMachine):
        letters = sorted(core.letters - {0})
        if not core.is_finite:
            return _Product(core.machine, language, side, letters).graph()
        with suppress(LimitError):  # a small language needs few of its states
            return _Product(core.machine, language, side, letters, QUICK_WORK).graph()
    way_out = (
        "use the machine from before cheapest or make_total, or, for image, a pattern with only a "
        "few short matches"
    )
    return _Product(whole_graph(core, way_out), language, side).graph()


class _Product:
    """The paths whose `side` is in a language. Unlike Pynini's composition, it has a budget."""

    def __init__(
        self,
        source: Graph | LazyMachine,
        language: Language,
        side: Side,
        letters: Iterable[Label] = (),
        work: int | None = None,
    ) -> None:
        self._source, self._language, self._side, self._letters = source, language, side, letters
        self._moves: dict[tuple[Hashable, Label], Hashable | None] = {}
        self._known: dict[Hashable, Hashable] = {}  # one object for equal states, quick to compare
        self._visited: set[int] = set()
        self._budget = Budget(
            work or MAX_WORK,
            "following the pattern through the transducer",
            "give a narrower pattern, or the transducer a smaller alphabet",
        )

    def graph(self) -> Graph:
        starts = [((), (_START, self._language.start), 0)]
        machine = build(starts, self._leaving, lambda pair: pair is _END, operands=MAX_WORK)
        arcs: list[list[GraphArc]] = [
            [(None if x == _EPSILON else x, out, to, cost) for x, out, to, cost in row]
            for row in map(machine.leaving, range(len(machine.arcs)))
        ]
        return Graph(0 if arcs else None, arcs, dict.fromkeys(machine.finals, 0))

    def _leaving(self, pair: Any) -> Iterator[LabelledArc]:
        if pair is _END:
            return
        state, position = pair
        arcs, last_cost = self._arcs(state, position)
        self._budget.spend(10 + len(arcs) // 2)
        for label, output, to, cost in arcs:
            read = () if label is None else (label,)
            after = self._read(position, read if self._side == "input" else output)
            if after is not None:
                self._budget.spend(5)
                yield _EPSILON if label is None else label, output, (to, after), cost
        if last_cost is not None and self._language.accepts(position, at_end=True):
            yield _EPSILON, (), _END, last_cost

    def _arcs(self, state: Any, position: Hashable) -> tuple[list[GraphArc], int | None]:
        """Returns a state's arcs, and its final cost or None."""
        source = self._source
        if isinstance(source, Graph):
            if state is _START:
                return [] if source.start is None else [(None, (), source.start, 0)], None
            if state not in self._visited:
                self._visited.add(state)
                self._budget.allow(10 + 6 * len(source.arcs[state]))
            return source.arcs[state], source.finals.get(state)
        if state is _START:
            return [(None, *start) for start in source.starts], None
        labels = [x for x in self._letters if self._side == "output" or self._read(position, (x,))]
        self._budget.spend(100 + len(labels) * successors_work(state))
        arcs: list[GraphArc] = [(x, *arc) for x in labels for arc in source.successors(state, x)]
        return arcs, 0 if source.is_final(state) else None

    def _read(self, position: Hashable, labels: String) -> Hashable | None:
        for label in labels:
            key = position, label
            if key not in self._moves:
                self._budget.spend(successors_work(position))
                after = self._language.step(position, label)
                self._moves[key] = self._known.setdefault(after, after)
            position = self._moves[key]
            if position is None:
                break
        return position
