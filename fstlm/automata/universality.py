"""Input-projection universality: whether some states accept every input of a language."""

from collections import deque
from collections.abc import Iterable
from functools import cache, cached_property

from fstlm.automata.budget import MAX_WORK, Budget
from fstlm.automata.bundles import Labels, classes
from fstlm.automata.machine import Machine, Subset
from fstlm.compiled.kernels import without_collection
from fstlm.strings import Label, String, readable_first

_WAY_OUT = "make_total() gives a function that is sure to be total, and is the same if this one is"
_MAX_ROUNDS = 4
_MAX_FILED = 16  # pruning is optional, and comparing with every earlier set would be quadratic


class _Antichain:
    """Sets of states, each beside a state of the language, that stand for their supersets."""

    def __init__(self) -> None:
        self.members: set[tuple[int, Subset]] = set()
        self._filed: dict[tuple[int, int], list[Subset]] = {}

    def covers(self, guide: int, subset: Subset) -> bool:
        return (guide, subset) in self.members or any(
            other <= subset for state in subset for other in self._filed.get((guide, state), ())
        )

    def add(self, guide: int, subset: Subset) -> None:
        self.members.add((guide, subset))
        rarest = min(subset, key=lambda q: len(self._filed.get((guide, q), ())), default=-1)
        filed = self._filed.setdefault((guide, rarest), [])
        if len(filed) < _MAX_FILED:
            filed.append(subset)


class Universality:
    """Answers on demand, and remembers. `language` is a deterministic acceptor.

    The search is the subset construction, breadth first, with antichains (De Wulf, Doyen,
    Henzinger and Raskin 2006): a set rejects nothing that a subset of it accepts.
    """

    def __init__(self, machine: Machine, language: Machine, work: int = MAX_WORK) -> None:
        self.machine, self.language, self._work = machine, language, work
        self._universal = _Antichain()
        self._answers: dict[tuple[int, Subset], String | None] = {}
        self._ordered: dict[int, list[Label]] = {}

    def rejected(self, states: Iterable[int] | None = None, guide: int = 0) -> String | None:
        """A shortest input that none of `states` (by default the starts) accepts, or None.

        Inputs are those that the language accepts from its state `guide`.
        """
        key = guide, self.machine.start_states() if states is None else frozenset(states)
        if key not in self._answers:
            self._answers[key] = self._search(*key)
        return self._answers[key]

    @cached_property
    def _classes(self) -> dict[Label, int]:
        """Labels of one class lead from each state to the same states."""
        sets: set[Labels] = set()
        for row in self.machine.bundles:
            towards: dict[int, list[Labels]] = {}
            for labels, _, successor, _ in row:
                towards.setdefault(successor, []).append(labels)
            sets.update(first.union(*rest) if rest else first for first, *rest in towards.values())
        return classes(sets)

    @cached_property
    def _sure(self) -> set[int]:
        """Final states with an arc for each label to one of their kind, which need no search."""
        bundles, letters = self.machine.bundles, self.language.input_labels()
        covers = cache(lambda sets: letters.issubset(frozenset().union(*sets)))
        sure = set(self.machine.finals)
        for _ in range(_MAX_ROUNDS):
            kept = {
                state
                for state in sure
                if covers(frozenset([x for x, _, to, _ in bundles[state] if to in sure]))
            }
            if len(kept) == len(sure):
                return sure
            sure = kept
        return set()

    def _labels(self, guide: int) -> list[Label]:
        """Of the labels that do the same after `guide`, the most readable."""
        if guide not in self._ordered:
            row = self.language.arcs[guide]
            chosen: dict[tuple[int | None, int], Label] = {}
            for label in sorted(row, key=readable_first):
                chosen.setdefault((self._classes.get(label), row[label][0][1]), label)
            self._ordered[guide] = list(chosen.values())
        return self._ordered[guide]

    @without_collection()
    def _search(self, guide: int, subset: Subset) -> String | None:
        machine, language = self.machine, self.language
        visited = _Antichain()
        seen = {(guide, subset)}
        queue: deque[tuple[int, Subset, String]] = deque([(guide, subset, ())])
        budget = Budget(self._work, "checking that the transducer is total", _WAY_OUT)
        while queue:
            guide, subset, read = queue.popleft()
            if not subset.isdisjoint(self._sure):
                continue
            budget.spend(15 + 2 * len(subset) + len(read) // 10)
            if visited.covers(guide, subset) or self._universal.covers(guide, subset):
                continue
            if language.is_final(guide) and subset.isdisjoint(machine.finals):
                return read
            budget.spend(len(self._labels(guide)) * (4 + len(subset)) // 3)
            visited.add(guide, subset)
            for label in self._labels(guide):
                successor = language.arcs[guide][label][0][1], machine.step(subset, label)
                if successor not in seen:
                    seen.add(successor)
                    queue.append((*successor, (*read, label)))
        for member in visited.members:
            self._universal.add(*member)
        return None


def shortest_rejected(machine: Machine, language: Machine, work: int = MAX_WORK) -> String | None:
    """A shortest input of `language` that the machine rejects; None if it is total on it."""
    return Universality(machine, language, work).rejected()
