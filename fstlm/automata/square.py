"""Pairs of paths on one input, and how far apart their outputs can get."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

from fstlm.automata.budget import MAX_WORK, Budget
from fstlm.automata.bundles import classes
from fstlm.automata.machine import Machine, digraph
from fstlm.strings import Label, String, common_prefix, readable_first

Pair: TypeAlias = tuple[int, int]
Delay: TypeAlias = tuple[String, String]
"""What each of two paths has written since their outputs last agreed."""

EVEN: Delay = ((), ())
_WAY_OUT = (
    "applying it, or putting it after a model, needs no such proof, and checks each input that it "
    "meets"
)


class Trace(NamedTuple):
    """The whole input of a pair of paths, and each one's output."""

    input: String
    left: String
    right: String


class Step(NamedTuple):
    """The end of a pair of paths."""

    pair: Pair
    delay: Delay
    previous: "Step | None"
    last: tuple[String, String, String]  # what the last arcs read, and what each wrote

    def trace(self) -> Trace:
        pieces = []
        step: Step | None = self
        while step is not None:
            pieces.append(step.last)
            step = step.previous
        return Trace(*(sum(part, ()) for part in zip(*reversed(pieces), strict=True)))


def advance(delay: Delay, first: String, second: String) -> Delay:
    """The delay once the two paths have written `first` and `second`."""
    left, right = delay
    first, second = left + first, right + second
    if first == second:
        return EVEN
    shared = len(common_prefix(first, second))
    return first[shared:], second[shared:]


class Square:
    """The product of a machine with itself on the same input, built as it is visited."""

    def __init__(self, machine: Machine, work: int = MAX_WORK) -> None:
        self.machine = machine
        self._budget = Budget(work, "comparing the transducer's paths", _WAY_OUT)
        self._arcs: dict[Pair, list[tuple[Label, String, String, Pair]]] = {}
        self._classes: dict[int, dict[Label, int]] = {}

    def _labels(self, pair: Pair) -> Iterator[Label]:
        """Yields the two most readable labels of each class that both states treat alike.

        Two are enough: if outputs can differ where a label is copied, they differ for at least one
        of any two labels.
        """
        for state in pair:
            if state not in self._classes:
                found = classes(labels for labels, _, _, _ in self.machine.bundles[state])
                self._budget.spend(5 + len(found))
                self._classes[state] = {x: found[x] for x in sorted(found, key=readable_first)}
        fewer, more = sorted((self._classes[state] for state in pair), key=len)
        self._budget.spend(3 + len(fewer) // 8)
        taken: dict[tuple[int, int], int] = {}
        for label, number in fewer.items():
            if label in more:
                both = number, more[label]
                if taken.get(both, 0) < 2:
                    taken[both] = taken.get(both, 0) + 1
                    yield label

    def leaving(self, pair: Pair) -> list[tuple[Label, String, String, Pair]]:
        """One arc for each distinct pair of outputs and pair of next states, among `_labels`."""
        if pair not in self._arcs:
            lefts, rights = (self.machine.arcs[state] for state in pair)
            found: dict[tuple[String, String, Pair], Label] = {}
            for label in self._labels(pair):
                self._budget.spend(1 + len(lefts[label]) * len(rights[label]) // 2)
                for first, left, _ in lefts[label]:
                    for second, right, _ in rights[label]:
                        found.setdefault((first, second, (left, right)), label)
            self._arcs[pair] = [(label, *arc) for arc, label in found.items()]
        return self._arcs[pair]

    def search(
        self,
        is_new: Callable[[Pair, Delay, Collection[Delay]], bool],
        *origins: Step,
    ) -> Iterator[Step]:
        """Searches breadth first.

        It follows a step if `is_new(pair, delay, delays_kept)` is true.
        """
        kept: dict[Pair, dict[Delay, None]] = {}
        queue: deque[Step] = deque()

        def visit(pair: Pair, previous: Step | None, last: tuple[String, String, String]) -> None:
            _, first, second = last
            delay = advance(previous.delay if previous else EVEN, first, second)
            delays = kept.setdefault(pair, {})
            if delay not in delays and is_new(pair, delay, delays):
                delays[delay] = None
                queue.append(Step(pair, delay, previous, last))

        for origin in origins:
            visit(origin.pair, None, ((), *origin.delay))
        for first, left, _ in () if origins else self.machine.starts:
            for second, right, _ in self.machine.starts:
                visit((left, right), None, ((), first, second))
        while queue:
            step = queue.popleft()
            yield step
            arcs = self.leaving(step.pair)
            lag = sum(map(len, step.delay)) // 20  # long delays take time and memory
            self._budget.spend(2 + len(arcs) * (1 + lag))
            for label, first, second, pair in arcs:
                visit(pair, step, ((label,), first, second))

    @cached_property
    def pairs(self) -> list[Pair]:
        return [step.pair for step in self.search(lambda _, __, kept: not kept)]

    def loops(self, allowed: Callable[[String, String], bool]) -> list[set[Pair]]:
        """The strongly connected sets of pairs with a loop, by arcs whose outputs are `allowed`."""
        import networkx as nx

        arcs = (
            (pair, successor)
            for pair in self.pairs
            for _, first, second, successor in self.leaving(pair)
            if allowed(first, second)
        )
        graph = digraph(arcs)
        return [
            group
            for group in nx.strongly_connected_components(graph)
            if len(group) > 1 or any(graph.has_edge(pair, pair) for pair in group)
        ]
