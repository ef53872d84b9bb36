"""The likeliest token sequences of a finite-state source behind an output, found exactly.

Viterbi's algorithm finds the best path into each state. The next best paths are then those that
deviate from it at the least cost (Eppstein 1998).
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from fstlm.automata.determinize import Frontier
from fstlm.errors import LimitError
from fstlm.queries.source_strings import Found, Goal, Labels
from fstlm.sources.source import Context

MAX_ARCS = 5_000_000  # arcs that are kept, at about 200 bytes each


class _Arc(NamedTuple):
    logweight: float  # of the best path that ends with it
    state: "_State | None"  # the state that it leaves; None at the start
    last: Found


@dataclass(slots=True)
class _State:
    """A position, a frontier and a context."""

    arcs: list[_Arc] = field(default_factory=list)  # the best arcs into it, best first
    is_expanded: bool = False


def likeliest_paths(goal: Goal) -> Iterator[tuple[Found, float]]:
    """Yields the likeliest paths with their log probabilities, best first."""
    final, ties = _forward(goal), count()
    # An entry's path is the best one as far as its arc, and then goes on as its `rest` says.
    heap = [(-arc.logweight, next(ties), arc, list[Found](), 0) for arc in final.arcs]
    for _ in range(goal.top):
        if not heap:
            return
        cost, _, arc, rest, length = heapq.heappop(heap)
        steps = [*rest[:length], arc.last]  # backwards
        while arc.state is not None:
            arc, *others = arc.state.arcs
            for other in others:
                loss = max(arc.logweight - other.logweight, 0.0)
                heapq.heappush(heap, (cost + loss, next(ties), other, steps, len(steps)))
            steps.append(arc.last)
        labels: Labels = tuple(chain.from_iterable(step.labels for step in reversed(steps)))
        yield goal.found(labels, steps[0].ends), -cost


def _forward(goal: Goal) -> _State:
    """Runs the forward pass, and returns the state in which all strings end.

    Silent tokens make loops within a position, so its states are expanded best first.
    """
    source, final, ties, kept = goal.source, _State(), count(), 0
    states: defaultdict[int, defaultdict[tuple[Frontier, Context], _State]]
    states = defaultdict(lambda: defaultdict(_State))
    if goal.first_site is not None:
        position, frontier = goal.first_site
        states[position][frontier, source.start].arcs.append(_Arc(0.0, None, Found((), False)))
    while states:
        position = min(states)
        here = states[position]
        heap = sorted((-x.arcs[0].logweight, next(ties), key) for key, x in here.items())
        while heap:
            cost, _, (frontier, context) = heapq.heappop(heap)
            state = here[frontier, context]
            if state.is_expanded:
                continue
            state.is_expanded, walk = True, goal.walk((position, frontier))
            ((_, distribution),) = source.distributions([context])
            edges = walk.edges[distribution[walk.edges["token"]] > 0]
            logweights = (np.log(distribution[edges["token"]]) - cost).tolist()
            contexts = source.successors(context, edges["token"])
            for edge, after, logweight in zip(edges.tolist(), contexts, logweights, strict=True):
                token, reached, successor = edge
                into = states[reached][successor, after]
                if len(into.arcs) < goal.top or logweight > into.arcs[-1].logweight:
                    _enter(into, _Arc(logweight, state, Found(goal.labels(token), False)), goal.top)
                    if reached == position and into.arcs[0].state is state:
                        heapq.heappush(heap, (-logweight, next(ties), (successor, after)))
            for last, p in goal.last_steps(walk, distribution):
                _enter(final, _Arc(math.log(p) - cost, state, last), goal.top)
        kept += sum(len(state.arcs) for state in states.pop(position).values())
        if kept > MAX_ARCS:
            raise LimitError(
                f"the search for source strings passes the work limit of {MAX_ARCS:,} arcs at "
                f"position {position:,} of the output; ask for fewer, or for a shorter output"
            )
        goal.leave_position()
    return final


def _enter(state: _State, arc: _Arc, top: int) -> None:
    """Adds an arc to a state, which keeps its `top` best, since no wanted path uses a worse one.

    Once the state has been expanded, its first arc stays first.
    """
    index = len(state.arcs)
    while index > state.is_expanded and state.arcs[index - 1].logweight < arc.logweight:
        index -= 1
    state.arcs.insert(index, arc)
    del state.arcs[top:]
