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
_MAX_ROUNDS = 4  # of the fixed-point iteration that finds plainly universal states
_MAX_INDEXED = 16  # pruning is optional, and comparing with every earlier set is quadratic


class _Antichain:
    """Sets of states, each paired with a state of the language. A set covers its supersets."""

    def __init__(self) -> None:
        self.members: set[tuple[int, Subset]] = set()
        self._indexed: dict[tuple[int, int], list[Subset]] = {}

    def covers(self, domain_state: int, subset: Subset) -> bool:
        return (domain_state, subset) in self.members or any(
            other <= subset
            for state in subset
            for other in self._indexed.get((domain_state, state), ())
        )

    def add(self, domain_state: int, subset: Subset) -> None:
        self.members.add((domain_state, subset))
        rarest = min(
            subset, key=lambda q: len(self._indexed.get((domain_state, q), ())), default=-1
        )
        indexed = self._indexed.setdefault((domain_state, rarest), [])
        if len(indexed) < _MAX_INDEXED:
            indexed.append(subset)


class Universality:
    """A universality test that caches its answers. `language` is a deterministic acceptor.

    The search is the subset construction, breadth first, with antichains (De Wulf, Doyen, Henzinger
    and Raskin 2006): a set accepts every input that a subset of it accepts.
    """

    def __init__(self, machine: Machine, language: Machine, work: int = MAX_WORK) -> None:
        self.machine, self.language, self._work = machine, language, work
        self._universal = _Antichain()
        self._answers: dict[tuple[int, Subset], String | None] = {}
        self._ordered: dict[int, list[Label]] = {}

    def rejected(self, states: Iterable[int] | None = None, domain_state: int = 0) -> String | None:
        """A shortest input that none of `states` (by default the starts) accepts, or None.

        Inputs are those that the language accepts from its state `domain_state`.
        """
        key = domain_state, self.machine.start_states() if states is None else frozenset(states)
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
    def _plainly_universal(self) -> set[int]:
        """States that are universal with no search: final, with an arc to another on each label."""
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

    def _labels(self, domain_state: int) -> list[Label]:
        """Returns the most readable label of each class that acts alike after `domain_state`."""
        if domain_state not in self._ordered:
            row = self.language.arcs[domain_state]
            chosen: dict[tuple[int | None, int], Label] = {}
            for label in sorted(row, key=readable_first):
                chosen.setdefault((self._classes.get(label), row[label][0][1]), label)
            self._ordered[domain_state] = list(chosen.values())
        return self._ordered[domain_state]

    @without_collection()
    def _search(self, domain_state: int, subset: Subset) -> String | None:
        machine, language = self.machine, self.language
        visited = _Antichain()
        seen = {(domain_state, subset)}
        queue: deque[tuple[int, Subset, String]] = deque([(domain_state, subset, ())])
        budget = Budget(self._work, "checking that the transducer is total", _WAY_OUT)
        while queue:
            domain_state, subset, read = queue.popleft()
            if not subset.isdisjoint(self._plainly_universal):
                continue
            budget.spend(15 + 2 * len(subset) + len(read) // 10)
            if visited.covers(domain_state, subset) or self._universal.covers(domain_state, subset):
                continue
            if language.is_final(domain_state) and subset.isdisjoint(machine.finals):
                return read
            budget.spend(len(self._labels(domain_state)) * (4 + len(subset)) // 3)
            visited.add(domain_state, subset)
            for label in self._labels(domain_state):
                successor = language.arcs[domain_state][label][0][1], machine.step(subset, label)
                if successor not in seen:
                    seen.add(successor)
                    queue.append((*successor, (*read, label)))
        for member in visited.members:
            self._universal.add(*member)
        return None


def shortest_rejected(machine: Machine, language: Machine, work: int = MAX_WORK) -> String | None:
    """A shortest input of `language` that the machine rejects; None if it is total on it."""
    return Universality(machine, language, work).rejected()
