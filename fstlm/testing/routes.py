"""Inputs that take a machine through a chosen arc."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple, TypeAlias

from fstlm.automata.bundles import COPY, Labels, Rows, settle
from fstlm.automata.bytewise import valid_utf8
from fstlm.automata.core import Core
from fstlm.automata.languages import graph_over_alphabet
from fstlm.automata.lazy import compose
from fstlm.automata.machine import Machine
from fstlm.compiled.kernels import without_collection
from fstlm.strings import Label, String, readable_first

Choose: TypeAlias = Callable[[int], int]
"""Given a number of options, it returns the index of one. Option 0 is the simplest."""


class Edge(NamedTuple):
    """Arcs that differ only in their label."""

    ends: tuple[int, int]
    labels: list[Label]  # the most readable first


class _Direction:
    """Walks a machine towards its starts if `end` is 0, and towards its final states if it is 1."""

    def __init__(self, edges: list[Edge], end: int, goals: Iterable[int], states: int) -> None:
        self._end = end
        self._options: list[list[Edge]] = [[] for _ in range(states)]
        arriving: list[list[Edge]] = [[] for _ in range(states)]
        for edge in edges:
            self._options[edge.ends[1 - end]].append(edge)
            arriving[edge.ends[end]].append(edge)
        self._nearest: dict[int, Edge | None] = dict.fromkeys(sorted(goals))
        queue = list(self._nearest)
        for state in queue:  # grows as it is read
            for edge in arriving[state]:
                if edge.ends[1 - end] not in self._nearest:
                    self._nearest[edge.ends[1 - end]] = edge
                    queue.append(edge.ends[1 - end])

    def walk(self, edge: Edge, choose: Choose, most: int) -> list[Label]:
        """Takes up to `most` chosen steps from an edge, and then a shortest path to a goal."""
        labels, state = [], edge.ends[self._end]
        for _ in range(choose(most + 1)):
            if not (options := self._options[state]):
                break
            edge = options[choose(len(options))]
            labels.append(edge.labels[choose(len(edge.labels))])
            state = edge.ends[self._end]
        while (nearest := self._nearest[state]) is not None:
            labels.append(nearest.labels[0])
            state = nearest.ends[self._end]
        return labels


class Routes:
    """A machine's edges, with inputs that lead from a start to each, and on to a final state."""

    @without_collection()
    def __init__(self, machine: Machine) -> None:
        @cache
        def in_order(labels: Labels) -> list[Label]:
            return sorted(labels, key=readable_first)

        self.edges = [
            Edge((state, to), in_order(labels))
            for state, row in enumerate(machine.bundles)
            for labels, _, to, _ in row
        ]
        self.edges.sort(key=lambda edge: readable_first(edge.labels[0]))
        size = len(machine.bundles)
        self._back = _Direction(self.edges, 0, machine.start_states(), size)
        self._ahead = _Direction(self.edges, 1, machine.finals, size)

    def before(self, edge: Edge, choose: Choose = lambda _: 0, most: int = 0) -> String:
        return tuple(self._back.walk(edge, choose, most)[::-1])

    def after(self, edge: Edge, choose: Choose = lambda _: 0, most: int = 0) -> String:
        return tuple(self._ahead.walk(edge, choose, most))


def as_drawn(core: Core) -> Machine:
    """Returns the machine as its author wrote it, without the rule for NUL and invalid bytes."""
    return core.plain if core.drawn is None else graph_over_alphabet(core).closed.machine


def on_text(machine: Machine, core: Core) -> Machine:
    """Restricts a machine that reads bytes to the inputs that are valid UTF-8."""
    if core.input_unit == "token" or machine.input_labels().issubset(range(0x80)):
        return machine
    return compose(valid_utf8(), machine)


def copying(core: Core) -> Core:
    """The transducer that copies each input that this one accepts."""
    domain = core.domain
    if domain.drawn is None and not isinstance(domain.machine, Machine) and domain.rejected is None:
        machine = domain.plain_domain
    else:
        machine = as_drawn(domain)
    rows = [
        list(dict.fromkeys((labels, settle(labels, (COPY,)), to, 0) for labels, _, to, _ in row))
        for row in machine.bundles
    ]
    starts = tuple(((), state, 0) for state in sorted(machine.start_states()))
    copies = Machine(starts, Rows(rows), machine.finals)
    return Core(copies, core.input_unit, core.input_unit, core.alphabet, is_function=True)
