"""The forward algorithm: a faster way through a position, for a small finite-state source.

It multiplies plain probabilities, and reuses a walk wherever the target repeats itself. It leaves
to the general sweep each position with a loop, a weight that could underflow, or the target's end.
"""

import math
from typing import Any, NamedTuple

from fstlm.automata.determinize import Frontier
from fstlm.inference.pool import NO_TOKEN, Pool
from fstlm.inference.walk import Ranges, Walker, joined
from fstlm.sources.source import Context, Source
from fstlm.strings import Label

MAX_TOKENS = 300  # beyond this, NumPy sums a token range faster
CACHE_SIZE = 20_000  # rows, and plans
_TINY = 1e-140  # the product of two larger numbers is still a normal float


class _Row:
    """A context's probabilities, and the row after each token that has been needed."""

    __slots__ = ("context", "following", "probabilities")

    def __init__(self, context: Context) -> None:
        self.context = context
        self.probabilities: list[float] = []
        self.following: dict[int, _Row] = {}


class _Plan(NamedTuple):
    """A walk, with distances in place of positions."""

    silent: list[Frontier]
    edges: list[tuple[int, int, Frontier]]  # (token, distance, where it leads)
    events: list[tuple[int, Label, Ranges]]


class _Unsuitable(Exception):
    """This position is one for the general sweep."""


class Forward:
    def __init__(self, source: Source, walker: Walker) -> None:
        self._source, self._walker = source, walker
        self._rows: dict[Context, _Row] = {}
        self._plans: dict[Frontier, Any] = {}  # tries over what the target asks from here on
        self._size = 0

    @staticmethod
    def suits(source: Source) -> bool:
        return source.finite_state and source.vocabulary.eos <= MAX_TOKENS

    def expand(self, pool: Pool) -> bool:
        """Sends on the hypotheses at the pool's position; or returns False, and changes nothing."""
        if self._size > CACHE_SIZE:
            self._rows, self._plans, self._size = {}, {}, 0
        here = pool.position
        arrivals = pool.arrivals.get(here, ())
        scale = max((arrival[0] for arrival in arrivals), default=0.0)
        weights: dict[tuple[int, Frontier], dict[_Row, float]] = {}
        for logweight, before, token, frontier in arrivals:
            row = self._row(before or self._source.start)
            if token != NO_TOKEN:
                row = self._following(row, token)
            found = weights.setdefault((0, frontier), {})
            found[row] = found.get(row, 0.0) + math.exp(logweight - scale)
        events: dict[tuple[int, Label], float] = {}
        try:
            plans: dict[Frontier, _Plan] = {}
            for _, frontier in weights:
                self._visit(here, frontier, plans, set())
            for frontier, plan in reversed(plans.items()):
                self._spread(weights.pop((0, frontier), {}), plan, weights, events)
        except _Unsuitable:
            return False
        for (distance, frontier), found in weights.items():
            if found:
                pool.arrivals.setdefault(here + distance, []).extend(
                    [
                        (scale + math.log(w), row.context, NO_TOKEN, frontier)
                        for row, w in found.items()
                    ]
                )
        for (distance, symbol), mass in events.items():
            if mass:
                pool.record((here + distance, symbol), scale + math.log(mass))
        return True

    def _spread(
        self,
        found: dict[_Row, float],
        plan: _Plan,
        weights: dict[tuple[int, Frontier], dict[_Row, float]],
        events: dict[tuple[int, Label], float],
    ) -> None:
        if len(found) > self._source.max_live or min(found.values(), default=1.0) < _TINY:
            raise _Unsuitable
        rows = [(row, row.probabilities or self._evaluate(row), w) for row, w in found.items()]
        for token, distance, frontier in plan.edges:
            after = weights.setdefault((distance, frontier), {})
            for row, probabilities, weight in rows:
                if probabilities[token]:
                    to = row.following.get(token) or self._following(row, token)
                    after[to] = after.get(to, 0.0) + weight * probabilities[token]
        for distance, symbol, ranges in plan.events:
            mass = events.get((distance, symbol), 0.0)
            for low, high in ranges:
                for _, probabilities, weight in rows:
                    mass += weight * (
                        probabilities[low] if high - low == 1 else sum(probabilities[low:high])
                    )
            events[distance, symbol] = mass

    def _visit(
        self, position: int, frontier: Frontier, plans: dict[Frontier, _Plan], path: set[Frontier]
    ) -> None:
        """Adds a frontier's plan, after those of the frontiers that its silent tokens lead to."""
        if frontier in plans:
            return
        if frontier in path or len(path) > 50:
            raise _Unsuitable
        plan = self._plan(position, frontier)
        for successor in plan.silent:
            self._visit(position, successor, plans, path | {frontier})
        plans[frontier] = plan

    def _plan(self, position: int, frontier: Frontier) -> _Plan:
        target = self._walker.target
        node, offset = self._plans.get(frontier), position
        while isinstance(node, dict):
            node, offset = node.get(target.question(offset)), offset + 1
        if isinstance(node, _Plan):
            return node
        walk = self._walker.shared((position, frontier))
        if walk.sees_end:
            raise _Unsuitable
        plan = _Plan(
            list({site[1]: None for _, site in walk.silent}),
            [(token, site[0] - position, site[1]) for token, site in walk.silent + walk.edges],
            [(at - position, symbol, joined(x)) for (at, symbol), x in walk.ranges.items()],
        )
        node = self._plans.setdefault(frontier, {})
        for offset in range(position, walk.furthest):
            node = node.setdefault(target.question(offset), {})
        node[target.question(walk.furthest)] = plan
        self._size += 1
        return plan

    def _row(self, context: Context) -> _Row:
        if context not in self._rows:
            self._rows[context] = _Row(context)
            self._size += 1
        return self._rows[context]

    def _following(self, row: _Row, token: int) -> _Row:
        if token not in row.following:
            row.following[token] = self._row(self._source.extend(row.context, token))
        return row.following[token]

    def _evaluate(self, row: _Row) -> list[float]:
        ((_, distribution),) = self._source.distributions([row.context])
        probabilities: list[float] = distribution.tolist()
        if min(filter(None, probabilities)) < _TINY:
            raise _Unsuitable
        row.probabilities = probabilities
        return probabilities
