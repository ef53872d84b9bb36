"""A transducer as its author drew it: one start, numbered states, and epsilon arcs."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

from fstlm.automata.machine import Arc, Machine, build, digraph
from fstlm.strings import Label, String

GraphArc: TypeAlias = tuple[Label | None, String, int]

# Two outputs on the way to one state already disprove functionality, and a loop has no end of them.
_MAX_EPSILON_OUTPUTS = 8


class Closed(NamedTuple):
    machine: Machine
    truncated: bool  # some input has more outputs than the machine keeps


@dataclass(frozen=True, eq=False)
class Graph:
    start: int | None
    arcs: list[list[GraphArc]]
    finals: frozenset[int]

    @classmethod
    def of(cls, machine: Machine) -> "Graph":
        """The same states, with one more if the machine has no single silent start."""
        arcs: list[list[GraphArc]] = [list(machine.leaving(q)) for q in range(len(machine.arcs))]
        if len(machine.starts) == 1 and not machine.starts[0][0]:
            return cls(machine.starts[0][1], arcs, machine.finals)
        if not machine.starts:
            return cls(None, arcs, machine.finals)
        entry: list[GraphArc] = [(None, output, state) for output, state in machine.starts]
        return cls(len(arcs), [*arcs, entry], machine.finals)

    def over(self, letters: Container[Label]) -> "Graph":
        """The same states, without the arcs that read anything else."""
        arcs = [[arc for arc in row if arc[0] is None or arc[0] in letters] for row in self.arcs]
        return Graph(self.start, arcs, self.finals)

    def close(self) -> Closed:
        """Removes the arcs that read nothing, joining their output to the arc before them."""
        return self.close_from([] if self.start is None else [((), self.start)])

    def entries(self) -> tuple[Machine, dict[int, list[int]]]:
        """The input projection, and the states in it that stand for each of this graph's."""
        arcs: list[list[GraphArc]] = [[(x, (), to) for x, _, to in row] for row in self.arcs]
        tagged: list[Arc] = [((state,), state) for state in range(len(arcs))]
        machine = Graph(None, arcs, self.finals).close_from(tagged).machine
        entries: dict[int, list[int]] = {}
        for (tag,), state in machine.starts:
            entries.setdefault(int(tag), []).append(state)
        return machine, entries

    def close_from(self, starts: list[Arc]) -> Closed:
        epsilons = [[(out, to) for x, out, to in row if x is None] for row in self.arcs]
        truncated = False

        @cache
        def closure(origin: int) -> list[Arc]:
            nonlocal truncated
            outputs: dict[int, set[String]] = {origin: {()}}
            paths: list[Arc] = [((), origin)]
            for written, state in paths:  # grows as it is read
                for output, successor in epsilons[state]:
                    seen = outputs.setdefault(successor, set())
                    if written + output in seen:
                        continue
                    if len(seen) == _MAX_EPSILON_OUTPUTS:
                        truncated = True
                        continue
                    seen.add(written + output)
                    paths.append((written + output, successor))
            return [
                (written, state)
                for written, state in paths
                if state in self.finals or len(epsilons[state]) < len(self.arcs[state])
            ]

        def leaving(state: int) -> Iterator[tuple[Label, String, int]]:
            for label, output, middle in self.arcs[state]:
                if label is not None:
                    yield from ((label, output + more, to) for more, to in closure(middle))

        first = [(output + more, to) for output, state in starts for more, to in closure(state)]
        return Closed(build(first, leaving, self.finals.__contains__), truncated)

    def writing_loop(self) -> tuple[int, String] | None:
        """A useful state on a loop that reads nothing and writes something, and what it writes."""
        import networkx as nx

        pairs = {(q, to) for q, row in enumerate(self.arcs) for _, _, to in row}
        whole = digraph(pairs)
        whole.add_edges_from((final, -1) for final in self.finals)
        if self.start is None or self.start not in whole or -1 not in whole:
            return None
        useful = (nx.descendants(whole, self.start) | {self.start}) & nx.ancestors(whole, -1)
        silent = [(q, to, out) for q in useful for x, out, to in self.arcs[q] if x is None]
        outputs = {(state, successor): output for state, successor, output in silent}
        epsilons = digraph(outputs)
        groups = nx.strongly_connected_components(epsilons)
        group_of = {state: index for index, group in enumerate(groups) for state in group}
        for state, successor, output in silent:
            if output and group_of[state] == group_of[successor]:
                back = nx.utils.pairwise(nx.shortest_path(epsilons, successor, state))
                return state, sum((outputs[arc] for arc in back), output)
        return None

    def spell_input(self, spell: Callable[[Label], bytes]) -> "Graph":
        """Reads each label's bytes in place of the label. Arcs share their prefixes' states."""
        arcs: list[list[GraphArc]] = [[] for _ in self.arcs]
        for state, row in enumerate(self.arcs):
            inner: dict[tuple[int, int], int] = {}
            for label, output, successor in row:
                data, at = b"" if label is None else spell(label), state
                for byte in data[:-1]:
                    if (at, byte) not in inner:
                        inner[at, byte] = len(arcs)
                        arcs[at].append((byte, (), len(arcs)))
                        arcs.append([])
                    at = inner[at, byte]
                arcs[at].append((data[-1] if data else None, output, successor))
        return Graph(self.start, arcs, self.finals)
