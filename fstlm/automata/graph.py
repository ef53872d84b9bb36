"""A transducer as its author wrote it: one start, numbered states, and epsilon arcs."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from fstlm.automata.budget import MAX_WORK, Budget
from fstlm.automata.bundles import Arc, Bundle, bundle_row
from fstlm.automata.lazy import LazyMachine
from fstlm.automata.machine import Machine, build_bundled, digraph, reaching
from fstlm.compiled.kernels import without_collection
from fstlm.strings import Label, String

if TYPE_CHECKING:
    import networkx as nx

GraphArc: TypeAlias = tuple[Label | None, String, int, int]
"""What an arc reads and writes, the state that it leads to, and its cost."""

# Two outputs that reach one state already disprove functionality, and a loop has infinitely many.
KEPT_OUTPUTS = 8
_MANY = 32  # a state gets a hub only if more states than this lead to it, and it leads to more
_FEWER = "ask for fewer outputs, or call .rmepsilon() on the Fst"


class Closed(NamedTuple):
    """A graph after epsilon removal."""

    machine: Machine
    truncated: bool  # some input has more outputs than the machine keeps, which are the cheapest


class Loop(NamedTuple):
    """A cycle that reads nothing."""

    state: int
    output: String
    cost: int


@dataclass(frozen=True, eq=False)
class Graph:
    start: int | None
    arcs: list[list[GraphArc]]
    finals: Mapping[int, int]  # the cost of ending at each

    @classmethod
    @without_collection()
    def of(cls, machine: Machine) -> "Graph":
        """Converts a machine. A state is added unless it has one start with no output or cost."""
        arcs: list[list[GraphArc]] = [list(machine.leaving(q)) for q in range(len(machine.arcs))]
        finals = dict.fromkeys(machine.finals, 0)
        entry: list[GraphArc] = [(None, *start) for start in machine.starts]
        if not entry:
            return cls(None, arcs, finals)
        _, output, state, cost = entry[0]
        if len(entry) == 1 and not output and not cost:
            return cls(state, arcs, finals)
        return cls(len(arcs), [*arcs, entry], finals)

    @cached_property
    def is_weighted(self) -> bool:
        return any(self.finals.values()) or any(cost for row in self.arcs for *_, cost in row)

    @cached_property
    def silent(self) -> dict[int, list[GraphArc]]:
        """The epsilon arcs of each state that has any."""
        found: dict[int, list[GraphArc]] = {}
        for state, arc in [(q, x) for q, row in enumerate(self.arcs) for x in row if x[0] is None]:
            found.setdefault(state, []).append(arc)
        return found

    @cached_property
    def junctions(self) -> set[int]:
        """The states that have epsilon arcs, and are the start or have many predecessors."""
        counts = Counter(
            to for row in self.arcs for to in {x[2] for x in row if x[2] in self.silent}
        )
        return {state for state in self.silent if counts[state] > _MANY or state == self.start}

    def over(self, letters: Container[Label]) -> "Graph":
        """Returns the same states, without the arcs that read a label outside `letters`."""
        arcs = [[arc for arc in row if arc[0] is None or arc[0] in letters] for row in self.arcs]
        return Graph(self.start, arcs, self.finals)

    @cached_property
    def closed(self) -> Closed:
        """The machine without epsilon arcs. Their output joins that of the arc before them."""
        view = EpsilonFree(self)
        return Closed(view.whole(view.starts), view.truncated)

    def entries(self) -> tuple[Machine, dict[int, list[int]]]:
        """The input projection, and the states in it that stand for each of this graph's."""
        arcs: list[list[GraphArc]] = [[(x, (), to, 0) for x, _, to, _ in row] for row in self.arcs]
        view = EpsilonFree(Graph(None, arcs, dict.fromkeys(self.finals, 0)))
        tagged = [((q,), to, 0) for q in range(len(arcs)) for _, to, _ in view.closure(q)]
        machine = view.whole(tuple(tagged))
        entries: dict[int, list[int]] = {}
        for (tag,), state, _ in machine.starts:
            entries.setdefault(int(tag), []).append(state)
        return machine, entries

    @cached_property
    def writing_loop(self) -> Loop | None:
        """An epsilon cycle that writes something and lies on an accepting path, or None."""
        import networkx as nx

        for group in self._cycles:
            for state, successor in group.edges:
                for label, output, to, cost in self.arcs[state]:
                    if label is None and output and to == successor:
                        back = _along(group, nx.shortest_path(group, successor, state))
                        return Loop(state, output + back.output, cost + back.cost)
        return None

    @cached_property
    def negative_loop(self) -> Loop | None:
        """An epsilon cycle that has a negative cost and lies on an accepting path, or None."""
        if not any(cost < 0 for row in self.silent.values() for *_, cost in row):
            return None
        import networkx as nx

        for group in self._cycles:
            if nx.negative_edge_cycle(group):
                return _along(group, nx.find_negative_cycle(group, next(iter(group))))
        return None

    @cached_property
    @without_collection()
    def _cycles(self) -> "list[nx.DiGraph[int]]":
        """The useful strongly connected components of the cheapest epsilon arcs."""
        import networkx as nx

        silent = [(state, arc) for state, row in self.silent.items() for arc in row]
        epsilons = digraph((state, to) for state, (_, _, to, _) in silent)
        groups = [
            group
            for group in nx.strongly_connected_components(epsilons)
            if len(group) > 1 or epsilons.has_edge(*group, *group)
        ]
        if not groups or self.start is None:
            return []
        for state, (_, output, to, cost) in sorted(silent, key=lambda arc: -arc[1][-1]):
            epsilons.add_edge(state, to, weight=cost, output=output)
        pairs = {(q, to) for q, row in enumerate(self.arcs) for _, _, to, _ in row}
        useful = reaching(self.finals, pairs) & reaching([self.start], (x[::-1] for x in pairs))
        return [nx.DiGraph(epsilons.subgraph(group)) for group in groups if group <= useful]

    def input_through(self, state: int) -> String:
        """An accepted input with a path through a useful state."""
        assert self.start is not None
        return self._input(self.start, {state}) + self._input(state, self.finals)

    def _input(self, origin: int, goals: Container[int]) -> String:
        inputs: dict[int, String] = {origin: ()}
        states = [origin]
        for state in states:  # grows as it is read
            if state in goals:
                break
            for label, _, successor, _ in self.arcs[state]:
                if successor not in inputs:
                    inputs[successor] = inputs[state] + (() if label is None else (label,))
                    states.append(successor)
        return inputs[state]

    def spell_input(self, spell: Callable[[Label], bytes]) -> "Graph":
        """Reads each label's bytes in place of the label. Arcs share their prefixes' states."""
        arcs: list[list[GraphArc]] = [[] for _ in self.arcs]
        for state, row in enumerate(self.arcs):
            inner: dict[tuple[int, int], int] = {}
            for label, output, successor, cost in row:
                data, at = b"" if label is None else spell(label), state
                for byte in data[:-1]:
                    if (at, byte) not in inner:
                        inner[at, byte] = len(arcs)
                        arcs[at].append((byte, (), len(arcs), 0))
                        arcs.append([])
                    at = inner[at, byte]
                arcs[at].append((data[-1] if data else None, output, successor, cost))
        return Graph(self.start, arcs, self.finals)


def _along(graph: "nx.DiGraph[int]", states: list[int]) -> Loop:
    arcs = [graph.edges[pair] for pair in pairwise(states)]
    output = tuple(label for arc in arcs for label in arc["output"])
    return Loop(states[0], output, sum(arc["weight"] for arc in arcs))


class _Hub(NamedTuple):
    arcs: list[GraphArc]  # of the states that it leads to, but for the final ones
    closure: list[Arc]  # itself, and those final states


class EpsilonFree(LazyMachine):
    """A graph whose epsilon arcs are removed from each state when it is first visited.

    Of the outputs that those arcs write on the way to one state, it keeps the `most` cheapest.

    If many arcs enter a state q and many paths leave it, as in the closure of a long union, joining
    each to each would take quadratic space. So one extra state, the *hub* ~q, stands for all the
    states that q leads to.
    """

    def __init__(self, graph: Graph, most: int = KEPT_OUTPUTS) -> None:
        self._graph, self._most = graph, most
        self._end = len(graph.arcs)  # one more state, which an ending that has a cost leads to
        self._has_cheapest = graph.negative_loop is None
        self._closures: dict[int, list[Arc]] = {}
        self._hubs: dict[int, _Hub | None] = {}
        self._rows: dict[int, dict[Label | None, list[Arc]]] = {}
        self.truncated = False
        self.starts = () if graph.start is None else tuple(self.closure(graph.start))

    def is_final(self, state: int) -> bool:
        return state == self._end or self._graph.finals.get(state) == 0

    def successors(self, state: int, label: Label) -> list[Arc]:
        if state not in self._rows:
            row: dict[Label | None, list[Arc]] = {}
            for read, output, successor, cost in self._arcs(state):
                row.setdefault(read, []).append((output, successor, cost))
            self._rows[state] = row
        return [
            (output + more, successor, cost + extra)
            for output, middle, cost in self._rows[state].get(label, ())
            for more, successor, extra in self.closure(middle)
        ]

    def _arcs(self, state: int) -> list[GraphArc]:
        if state < 0 and (hub := self._hub(~state)):
            return hub.arcs
        return self._graph.arcs[state] if state != self._end else []

    @without_collection()
    def whole(self, starts: tuple[Arc, ...]) -> Machine:
        def leaving(state: int) -> Iterator[Bundle]:
            for labels, output, middle, cost in bundle_row(self._arcs(state)):
                for more, successor, extra in self.closure(middle):
                    yield labels, output + more, successor, cost + extra

        size = len(self._graph.arcs) + sum(map(len, self._graph.arcs))
        return build_bundled(starts, leaving, self.is_final, operands=size)

    def closure(self, origin: int) -> list[Arc]:
        """Returns the epsilon paths from a state to the states that read a symbol or are final."""
        found = self._closures.get(origin)
        if found is None:
            if origin in self._graph.silent or self._graph.finals.get(origin):
                found = self._follow(origin, stops_at_hubs=True)
            else:
                found = [((), origin, 0)]
            self._closures[origin] = found
        return found

    def _hub(self, state: int) -> "_Hub | None":
        if state not in self._graph.junctions:
            return None
        if state not in self._hubs:
            paths = self._follow(state, stops_at_hubs=False)
            arcs: list[GraphArc] = [
                (label, written + output, successor, paid + cost)
                for written, at, paid in (paths if len(paths) > _MANY else ())
                if not self.is_final(at)
                for label, output, successor, cost in self._graph.arcs[at]
                if label is not None
            ]
            finals = [path for path in paths if self.is_final(path[1])]
            self._hubs[state] = _Hub(arcs, [((), ~state, 0), *finals]) if arcs else None
        return self._hubs[state]

    def _follow(self, origin: int, *, stops_at_hubs: bool) -> list[Arc]:
        costs: dict[int, dict[String, int]] = {origin: {(): 0}}
        paths: list[Arc] = [((), origin, 0)]
        found: list[tuple[Arc, Sequence[Arc]]] = []
        budget = Budget(MAX_WORK, "following the arcs that read nothing", _FEWER)
        for path in paths:  # grows as it is read
            written, state, cost = path
            if costs[state].get(written) != cost:
                continue
            if stops_at_hubs and (hub := self._hub(state)):
                found.append((path, hub.closure))
                continue
            epsilons = self._graph.silent.get(state, [])
            if len(epsilons) < len(self._arcs(state)) or self.is_final(state):
                found.append((path, [((), state, 0)]))
            if last_cost := self._graph.finals.get(state):
                epsilons = [*epsilons, (None, (), self._end, last_cost)]
            for _, output, successor, extra in epsilons:
                budget.spend(2 + len(written) // 20)
                longer, total = written + output, cost + extra * self._has_cheapest
                if self._keep(costs.setdefault(successor, {}), longer, total, budget):
                    paths.append((longer, successor, total))
        return [
            (written + more, stop, cost + extra)
            for (written, state, cost), stops in found
            if costs[state].get(written) == cost
            for more, stop, extra in stops
        ]

    def _keep(self, costs: dict[String, int], output: String, cost: int, budget: Budget) -> bool:
        """Adds an output to those of one state, if it is among the cheapest."""
        if output in costs and costs[output] <= cost:
            return False
        costs[output] = cost
        if len(costs) > self._most:
            self.truncated = True
            budget.spend(len(costs))
            del costs[max(costs, key=lambda x: (costs[x], len(x), x))]
        return output in costs
