"""The function that gives each input its cheapest output, by online Viterbi."""

from collections import deque
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

from fstlm.automata.bundles import Arc
from fstlm.automata.delay import Drift
from fstlm.automata.disambiguation import disambiguate
from fstlm.automata.lazy import AnyMachine, LazyMachine
from fstlm.automata.machine import Machine
from fstlm.strings import Label, String, common_prefix, readable_first

_Frontier: TypeAlias = frozenset[Arc]
"""For each state, the best path's pending output, the state, and its cost above the least."""

_MAX_MOVES = 20_000  # in the cache
_DRIFT_WORK = 300_000  # paths to extend in the search for a drift
_REPEATS = 40  # a loop drifts if this many repetitions all give new frontiers


class _Move(NamedTuple):
    frontier: _Frontier
    arcs: dict[Any, list[Arc]]  # from each state of the frontier before, those that are best


class Cheapest(LazyMachine):
    """The cheapest function of a relation, as a lazy machine.

    A state is a frontier and a guess of which of its paths wins. The machine writes that path's
    output. This form is used where another machine follows it. Otherwise a search runs the relation
    itself, in the compiled determinizer.
    """

    def __init__(self, relation: AnyMachine) -> None:
        self.relation, self.is_finite = relation, relation.is_finite
        self._moves: dict[tuple[_Frontier, Label], _Move] = {}
        self._first = _best([(((), None, 0), arc) for arc in relation.starts])
        self.starts = tuple(self._first.arcs.get(None, ()))

    def successors(self, state: tuple[_Frontier, Any], label: Label) -> Collection[Arc]:
        frontier, winner = state
        return self._move(frontier, label).arcs.get(winner, ())

    def is_final(self, state: tuple[_Frontier, Any]) -> bool:
        frontier, winner = state
        is_final = self.relation.is_final
        if not is_final(winner):
            return False
        ends = {at: (cost, len(pending), pending) for pending, at, cost in frontier if is_final(at)}
        return ends[winner] == min(ends.values())

    def output_labels(self) -> set[Label] | None:
        return self.relation.output_labels()

    def expand(self, labels: Collection[Label], max_states: int) -> Machine:
        return disambiguate(self.relation.expand(labels, max_states))

    def _move(self, frontier: _Frontier, label: Label) -> _Move:
        move = self._moves.get((frontier, label))
        if move is None:
            if len(self._moves) > _MAX_MOVES:
                self._moves = {}
            leaving = self.relation.successors
            move = _best([(path, arc) for path in frontier for arc in leaving(path[1], label)])
            self._moves[frontier, label] = move
        return move

    def find_drift(self, labels: Iterable[Label]) -> Drift | None:
        """Returns a loop that keeps moving the outputs apart, if a short search finds one."""
        ordered, work = sorted(labels, key=readable_first), 0
        queue: deque[tuple[String, tuple[_Frontier, ...]]] = deque([((), (self._first.frontier,))])
        seen = {self._first.frontier}
        while queue and work < _DRIFT_WORK:
            read, trail = queue.popleft()
            for label in ordered:
                work += 1 + len(trail[-1])
                after = self._move(trail[-1], label).frontier
                if after in seen:
                    continue
                seen.add(after)
                longer, states = (*read, label), _states(after)
                for index, earlier in enumerate(trail):
                    if _states(earlier) == states:
                        work += _REPEATS * len(after)
                        if self._drifts(after, longer[index:]):
                            return Drift(longer[:index], longer[index:])
                queue.append((longer, (*trail, after)))
        return None

    def _drifts(self, frontier: _Frontier, loop: String) -> bool:
        seen = {frontier}
        for _ in range(_REPEATS):
            for label in loop:
                frontier = self._move(frontier, label).frontier
            if frontier in seen:
                return False
            seen.add(frontier)
        return True


def _best(steps: list[tuple[Arc, Arc]]) -> _Move:
    """Extends each path by its arc, and keeps the best path to each state."""
    keys = [
        (paid + cost, len(pending) + len(output), pending + output)
        for (pending, _, paid), (output, _, cost) in steps
    ]
    best: dict[Any, tuple[int, int, String]] = {}
    for key, (_, (_, state, _)) in zip(keys, steps, strict=True):
        if state not in best or key < best[state]:
            best[state] = key
    if not best:
        return _Move(frozenset(), {})
    least = min(cost for cost, _, _ in best.values())
    outputs = [output for _, _, output in best.values()]
    agreed = len(common_prefix(min(outputs), max(outputs)))
    frontier = frozenset([(out[agreed:], to, cost - least) for to, (cost, _, out) in best.items()])
    arcs: dict[Any, list[Arc]] = {}
    for key, ((_, origin, _), (output, state, _)) in zip(keys, steps, strict=True):
        if key == best[state]:
            arcs.setdefault(origin, []).append((output, (frontier, state), 0))
    return _Move(frontier, arcs)


def _states(frontier: _Frontier) -> set[Any]:
    return {state for _, state, _ in frontier}
