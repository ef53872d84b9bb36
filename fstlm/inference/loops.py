"""Weight that moves between hypotheses by silent tokens, and so may go round in loops."""

import math
from typing import Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import (
    NONE,
    Row,
    Struct,
    Table,
    add,
    allow_interrupt,
    ask,
    layout,
    resize,
)
from fstlm.errors import LimitError

MAX_LOOP: Final = 4096  # vertices in one dense solve
_MAX_ROUNDS: Final = 2000  # of a loop that is summed round by round
_ROUNDING: Final = 1e-17
_DONE: Final = 1 << 60  # the order of a vertex whose component is known


@layout
class Vertex(Row):
    logweight: float
    leak: float  # the probability of taking no link; one minus the links' would lose a rare exit
    link: int  # the first of its list; NONE if it has none
    # For finding components.
    order: int
    lowest: int
    cursor: int
    component: int
    place: int


@layout
class Link(Row):
    successor: int
    logp: float
    next: int


@layout
class Equation(Row):
    """One vertex of the loop that is being solved."""

    inflow: float
    exits: float
    leaving: float
    visits: float
    travelling: float  # what has come in, and has not yet been sent on
    end_step: int


@layout
class Step(Row):
    """A link inside that loop."""

    successor: int
    probability: float


@layout
class WeightGraph(Struct):
    vertices: Table[Vertex]
    links: Table[Link]
    path: Table[int]
    open: Table[int]
    closed: Table[int]  # each component's vertices together, in reverse topological order
    equations: Table[Equation]
    steps: Table[Step]
    moves: Table[float]

    def refuse(self, size: int) -> int:
        raise LimitError(
            f"a loop that writes nothing joins {size:,} source states, above the limit of "
            f"{MAX_LOOP:,} for one that is seldom left; use a source with less memory"
        )


def total_weights(
    inflow: ArrayLike, leaks: ArrayLike, counts: ArrayLike, successors: ArrayLike, logps: ArrayLike
) -> NDArray[np.float64]:
    """Runs `follow_links` on arrays. Links are in the order of vertices, `counts` for each."""
    graph, sizes = WeightGraph(), np.asarray(counts)
    vertices, ends = np.zeros(len(sizes), graph.vertices.dtype), sizes.cumsum()
    vertices["logweight"], vertices["leak"] = inflow, leaks
    vertices["link"] = np.where(sizes, ends - sizes, NONE)
    links = np.zeros(sizes.sum(), graph.links.dtype)
    links["successor"], links["logp"], links["next"] = successors, logps, np.arange(len(links)) + 1
    links["next"][ends[sizes > 0] - 1] = NONE
    graph.vertices.extend(vertices)
    graph.links.extend(links)
    follow_links(graph)
    return np.array(graph.vertices.read()["logweight"])


@kernel
def log_add(a: float, b: float) -> float:
    if a < b:
        a, b = b, a
    return a if b == -math.inf else a + math.log1p(math.exp(b - a))


@compiled
def _find_components(graph: WeightGraph) -> None:
    """Tarjan's algorithm, with a table in place of recursion."""
    vertices, count = graph.vertices, 0
    graph.closed.size = graph.open.size = graph.path.size = 0
    for root in range(len(vertices)):
        if not vertices[root].order:
            add(graph.path, root)
        while len(graph.path):
            index = graph.path[len(graph.path) - 1]
            vertex = vertices[index]
            if not vertex.order:
                count += 1
                vertex.order, vertex.lowest, vertex.cursor = count, count, vertex.link
                add(graph.open, index)
            if vertex.cursor != NONE:
                link = graph.links[vertex.cursor]
                if vertices[link.successor].order:
                    vertex.lowest = min(vertex.lowest, vertices[link.successor].lowest)
                    vertex.cursor = link.next
                else:
                    add(graph.path, link.successor)
                continue
            graph.path.size -= 1
            member = NONE if vertex.lowest == vertex.order else index
            while member != index:
                member = graph.open[len(graph.open) - 1]
                graph.open.size -= 1
                vertices[member].lowest, vertices[member].component = _DONE, index
                vertices[member].place = add(graph.closed, member)


@compiled
def _go_round(graph: WeightGraph, size: int) -> bool:
    """Sums a loop round by round until it converges. Returns False if that is too slow."""
    rows, steps = graph.equations, graph.steps
    affordable = size * size * size // (12 * len(steps))  # a quarter of an elimination's work
    for _ in range(min(affordable, _MAX_ROUNDS)):
        allow_interrupt()
        first, has_settled = 0, True
        for i in range(size):
            row = rows[i]
            weight, row.travelling = row.travelling, 0.0
            row.visits += weight
            has_settled = has_settled and weight <= _ROUNDING * row.visits
            for index in range(first, row.end_step):
                step = steps[index]
                rows[step.successor].travelling += weight * step.probability
            first = row.end_step
        if has_settled:
            return True
    return False


@compiled
def _eliminate(graph: WeightGraph, size: int) -> None:
    """Gaussian elimination that never subtracts (Grassmann, Taksar and Heyman 1985).

    A general solver is accurate only relative to the largest weight, and a tiny weight may be the
    only one that stays on target.
    """
    if size > MAX_LOOP:
        ask(graph, "refuse", size)
    rows, moves, i = graph.equations, graph.moves, 0
    moves.size = 0
    resize(moves, size * size)
    for index in range(len(graph.steps)):
        while rows[i].end_step <= index:
            i += 1
        moves[i * size + graph.steps[index].successor] += graph.steps[index].probability
    for k in range(size):
        allow_interrupt()
        row = rows[k]
        row.leaving = row.exits
        for j in range(k + 1, size):
            row.leaving += moves[k * size + j]
        for i in range(k + 1, size):
            rows[i].inflow += row.inflow * moves[k * size + i] / row.leaving
            through = moves[i * size + k] / row.leaving
            if through:
                rows[i].exits += through * row.exits
                for j in range(k + 1, size):
                    moves[i * size + j] += through * moves[k * size + j]
    for k in range(size - 1, -1, -1):
        visits = rows[k].inflow
        for i in range(k + 1, size):
            visits += rows[i].visits * moves[i * size + k]
        rows[k].visits = visits / rows[k].leaving


@compiled
def _solve(graph: WeightGraph, first: int, size: int) -> None:
    rows, scale, has_exit = graph.equations, -math.inf, False
    rows.size = graph.steps.size = 0
    for i in range(size):
        vertex = graph.vertices[graph.closed[first + i]]
        exits, index = vertex.leak, vertex.link
        while index != NONE:
            link = graph.links[index]
            j, index = graph.vertices[link.successor].place - first, link.next
            if 0 <= j < size:
                add(graph.steps, j, math.exp(link.logp))
            else:
                exits += math.exp(link.logp)
        rows[add(rows, vertex.logweight, exits)].end_step = len(graph.steps)
        scale, has_exit = max(scale, vertex.logweight), has_exit or exits > 0
    for i in range(size):
        rows[i].inflow = rows[i].travelling = math.exp(rows[i].inflow - scale)
    # With no way out, nothing follows.
    if has_exit and scale > -math.inf and not _go_round(graph, size):
        _eliminate(graph, size)
    for i in range(size):
        found = scale + math.log(rows[i].visits) if rows[i].visits > 0 else -math.inf
        graph.vertices[graph.closed[first + i]].logweight = found


@kernel
def follow_links(graph: WeightGraph) -> None:
    """Replaces each vertex's inflow by its total weight: the solution of w = inflow + w·links."""
    _find_components(graph)
    vertices, end = graph.vertices, len(graph.closed)
    while end:
        first, component = end - 1, graph.closed[end - 1]
        while first and vertices[graph.closed[first - 1]].component == component:
            first -= 1
        index = vertices[component].link
        while index != NONE and vertices[graph.links[index].successor].component != component:
            index = graph.links[index].next
        if index != NONE:
            _solve(graph, first, end - first)
        for place in range(first, end):
            vertex = vertices[graph.closed[place]]
            index = vertex.link
            while index != NONE:
                link = graph.links[index]
                successor, index = vertices[link.successor], link.next
                if successor.component != component:
                    successor.logweight = log_add(successor.logweight, vertex.logweight + link.logp)
        end = first
