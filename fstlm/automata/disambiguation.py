"""Building a whole machine for the cheapest outputs of a relation.

The machine guesses the winning path, and tracks its *rivals*: the other paths on the same input
that may still be better. A path loses when a better one reaches the same state, or ends with it.
The delay may be unbounded. But there are infinitely many states if a rival's lead can grow for ever
without deciding the winner.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from fstlm.automata.budget import MAX_WORK, Budget
from fstlm.automata.bundles import (
    COPY,
    Arc,
    Bundle,
    Labels,
    fill,
    in_order,
    label_set,
    partition,
    settle,
)
from fstlm.automata.machine import Machine, build_bundled
from fstlm.automata.square import EVEN, Delay, Pair, advance
from fstlm.strings import String

_Gap: TypeAlias = tuple[float, float]
"""A rival's cost and length of output, less those of the guessed path."""

_MOST_UPDATES = 30  # of one bound; after these it is set to -inf, which is always safe


class _Rival(NamedTuple):
    """A competing path, relative to the guessed one. Of two in one state, the lesser is better."""

    state: int
    cost: float = 0  # -inf once it is sure to win wherever the two meet
    length: float = 0
    order: int = 0  # -1 if its output sorts first, 1 if last, and 0 if one starts the other
    delay: Delay = EVEN  # while the order is 0


_State: TypeAlias = tuple[int, frozenset[_Rival]]


class _DependsOnLabel(Exception):
    """The labels of a bundle do not all lead to the same rivals."""


def disambiguate(relation: Machine, work: int = MAX_WORK) -> Machine:
    budget = Budget(work, "making the cheapest function as a whole machine", "simplify it")
    builder = _Disambiguator(relation, budget)
    fresh = [(_Rival(start[1]), start) for start in relation.starts]
    starts = [
        (output, (state, rivals), 0)
        for output, state, cost in relation.starts
        if (rivals := builder.after((output, state, cost), fresh)) is not None
    ]
    return build_bundled(starts, builder.leaving, builder.is_final, operands=relation.size)


class _Disambiguator:
    def __init__(self, relation: Machine, budget: Budget) -> None:
        self._relation, self._budget = relation, budget
        self._bounds = _bounds(relation, budget)
        self._groups: dict[frozenset[Labels], list[Labels]] = {}

    def is_final(self, state: _State) -> bool:
        own, rivals = state
        finals = self._relation.finals
        return own in finals and not any(x.state in finals and _wins(x) for x in rivals)

    def leaving(self, state: _State) -> Iterator[tuple[Labels, String, _State, int]]:
        own, rivals = state
        bundles = self._relation.bundles
        options = [(x, bundle) for x in (_Rival(own), *rivals) for bundle in bundles[x.state]]
        found: dict[tuple[String, _State], list[Labels]] = {}
        for labels in self._alike(frozenset(bundle[0] for _, bundle in options)):
            self._budget.spend(len(options) // 4)
            one = next(iter(labels))
            paths = [(rival, bundle[1:]) for rival, bundle in options if one in bundle[0]]
            for bundle in bundles[own]:
                if one in bundle[0]:
                    for some, output, after in self._outcomes(labels, bundle, paths):
                        found.setdefault((output, after), []).append(some)
        for (output, after), sets in found.items():
            labels = frozenset().union(*sets)
            yield labels, settle(labels, output), after, 0

    def _alike(self, sets: frozenset[Labels]) -> list[Labels]:
        if sets not in self._groups:
            self._budget.spend(sum(map(len, sets)) // 2)
            self._groups[sets] = partition(frozenset().union(*sets), sets)
        return self._groups[sets]

    def _outcomes(
        self, labels: Labels, bundle: Bundle, paths: list[tuple[_Rival, Arc]]
    ) -> list[tuple[Labels, String, _State]]:
        _, output, state, cost = bundle
        try:
            rivals = self.after((output, state, cost), paths)
            return [] if rivals is None else [(labels, output, (state, rivals))]
        except _DependsOnLabel:
            outcomes = []
        for label in in_order(labels):
            filled = [(x, (fill(out, label), to, paid)) for x, (out, to, paid) in paths]
            rivals = self.after((fill(output, label), state, cost), filled)
            if rivals is not None:
                outcomes.append((label_set(label), output, (state, rivals)))
        return outcomes

    def after(self, arc: Arc, paths: list[tuple[_Rival, Arc]]) -> frozenset[_Rival] | None:
        """Returns the rivals after every path takes its arc, or None if the guessed path loses."""
        output, own, cost = arc
        best: dict[int, _Rival] = {}
        self._budget.spend(5 + 3 * len(paths))
        for before, (written, state, paid) in paths:
            if (own, state) not in self._bounds:  # the two can never meet
                continue
            gap = before.cost + paid - cost, before.length + len(written) - len(output)
            rival = self._advance_rival(
                before, state, gap, (output, written), self._bounds[own, state]
            )
            if rival is None:
                continue
            if state != own:
                best[state] = min(rival, best.get(state, rival))
            elif _wins(rival):
                return None
        return frozenset(best.values())

    def _advance_rival(
        self, before: _Rival, state: int, gap: _Gap, written: Delay, bounds: tuple[_Gap, _Gap]
    ) -> _Rival | None:
        """Returns a rival after one more arc, or None if it cannot win from there."""
        certain = _Rival(state, -math.inf)
        if before.cost == -math.inf:
            return certain
        low, high = ((gap[0] + cost, gap[1] + length) for cost, length in bounds)
        if low > (0, 0) or high < (0, 0):
            return None if low > (0, 0) else certain
        order, delay = before.order, EVEN
        if not order:
            mine, theirs = delay = advance(before.delay, *written)
            self._budget.spend(len(mine + theirs) // 10)
            if COPY in (mine[:1] + theirs[:1] if mine and theirs else mine + theirs):
                raise _DependsOnLabel
            if mine and theirs:
                order, delay = (-1 if theirs[:1] < mine[:1] else 1), EVEN
        if (*low, order or -1) > (0, 0, 0):
            return None
        return certain if (*high, order or 1) < (0, 0, 0) else _Rival(state, *gap, order, delay)


def _wins(rival: _Rival) -> bool:
    return (rival.cost, rival.length, rival.order) < (0, 0, 0)


def _bounds(relation: Machine, budget: Budget) -> dict[Pair, tuple[_Gap, _Gap]]:
    """For each pair of states that can meet, bounds the change in their gap until they do."""
    states = relation.start_states()
    pairs = [(left, right) for left in states for right in states]
    entering: dict[Pair, set[tuple[Pair, int, int]]] = {pair: set() for pair in pairs}
    for pair in pairs:  # grows as it is read
        lefts, rights = (relation.bundles[state] for state in pair)
        budget.spend(5 + len(lefts) * len(rights))
        for labels, output, left, cost in lefts:
            for others, written, right, paid in rights:
                if labels.isdisjoint(others):
                    continue
                if (left, right) not in entering:
                    entering[left, right] = set()
                    pairs.append((left, right))
                if pair[0] != pair[1]:
                    entering[left, right].add((pair, paid - cost, len(written) - len(output)))
    meetings = [x for x in pairs if x[0] == x[1] or relation.finals.issuperset(x)]

    def least(change: Callable[[int, int], int]) -> dict[Pair, float]:
        def arcs(pair: Pair) -> Iterator[tuple[Pair, int]]:
            budget.spend(1 + len(entering[pair]))
            return ((earlier, change(cost, length)) for earlier, cost, length in entering[pair])

        return _distances(meetings, arcs)

    cheap, short = least(lambda cost, _: cost), least(lambda _, length: length)
    costly, long = least(lambda cost, _: -cost), least(lambda _, length: -length)
    return {x: ((cheap[x], short[x]), (-costly[x], -long[x])) for x in cheap}


def _distances(
    goals: list[Pair], entering: Callable[[Pair], Iterable[tuple[Pair, int]]]
) -> dict[Pair, float]:
    """Computes each pair's distance to the nearest goal, by the Bellman-Ford algorithm."""
    found: dict[Pair, float] = dict.fromkeys(goals, 0)
    updates: dict[Pair, int] = {}
    queue, waiting = deque(goals), set(goals)
    while queue:
        pair = queue.popleft()
        waiting.remove(pair)
        for earlier, change in entering(pair):
            if (distance := found[pair] + change) < found.get(earlier, math.inf):
                found[earlier] = distance if updates.get(earlier, 0) < _MOST_UPDATES else -math.inf
                if earlier not in waiting:
                    updates[earlier] = updates.get(earlier, 0) + 1
                    waiting.add(earlier)
                    queue.append(earlier)
    return found
