"""The tokens after a frontier as a trie of what they write, built as it is visited.

A walk is made for one target. These depend on none, so generation makes each only once.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.determinize import Determinizer, Frontier, may_write
from fstlm.inference.walk import Walk
from fstlm.sources.source import Distribution
from fstlm.sources.vocabulary import Node, Vocabulary
from fstlm.strings import Label, String

CACHE_SIZE = 500_000  # parts and ended tokens, in all the branches of one machine

_Part: TypeAlias = tuple[Node, String, Frontier]
"""Tokens that share a spelling so far, the output that they still owe for it, and its frontier."""


class Branch:
    """The tokens, and the end, that write `written` first when they follow `origin`."""

    def __init__(
        self, determinizer: Determinizer, origin: Frontier, written: String, parts: Iterable[_Part]
    ) -> None:
        self.origin, self.written = origin, written
        self.ended: list[tuple[int, Frontier]] = []  # the tokens that write no more
        self.onward: dict[Label, list[_Part]] = {}  # the others, by their next symbol
        stack = list(parts)
        self.ranges = sorted((node.low, node.high) for node, _, _ in stack)
        while stack:
            node, owed, frontier = stack.pop()
            if owed:
                self.onward.setdefault(owed[0], []).append((node, owed[1:], frontier))
                continue
            self.ended += [(token, frontier) for token in range(node.low, node.split)]
            row = determinizer.row(frontier)
            for label, child in node.children.items():
                if move := determinizer.step(row, label):
                    stack.append((child, *move))

    @cached_property
    def _layout(self) -> tuple[NDArray[np.intp], int, NDArray[np.intp]]:
        spans = sorted(
            (node.low, node.high, owner)
            for owner, parts in enumerate(self.onward.values())
            for node, _, _ in parts
        )
        *bounds, end = (bound for span in spans for bound in span[:2])
        return np.array(bounds, np.intp), end, np.array([span[2] for span in spans], np.intp)

    def masses(self, distribution: Distribution) -> dict[Label, float]:
        """The probability of the tokens that go on with each symbol."""
        if not self.onward:
            return {}
        bounds, end, owners = self._layout
        sums = np.bincount(owners, np.add.reduceat(distribution[:end], bounds)[::2])
        return dict(zip(self.onward, sums.tolist(), strict=True))


class _Cache:
    def __init__(self) -> None:
        self.branches: dict[tuple[Frontier, String], Branch] = {}
        self.walks: dict[Frontier, Walk] = {}
        self.size = 0


_CACHES: WeakKeyDictionary[Determinizer, _Cache] = WeakKeyDictionary()


class Branches:
    """Makes branches, and keeps them within a bound for as long as the machine lives."""

    def __init__(self, determinizer: Determinizer, vocabulary: Vocabulary) -> None:
        self._determinizer, self._vocabulary = determinizer, vocabulary
        self._cache = _CACHES.setdefault(determinizer, _Cache())
        # The end is a leaf that owes END, which nothing follows.
        self._end = Node((), vocabulary.eos, vocabulary.eos, 0)
        self._end.high += 1

    def root(self, frontier: Frontier) -> Branch:
        parts: list[_Part] = [(self._vocabulary.root, (), frontier)]
        if (ending := self._determinizer.row(frontier).ending) is not None:
            parts.append((self._end, ending, frontier))
        return self._branch(frontier, (), parts)

    def child(self, branch: Branch, symbol: Label) -> Branch:
        return self._branch(branch.origin, (*branch.written, symbol), branch.onward[symbol])

    def may_write(self, frontier: Frontier, symbol: Label) -> bool:
        """Whether the next symbol can be this one, as far as the frontier alone shows."""
        return may_write(self._determinizer.row(frontier).firsts, frozenset([symbol]))

    def silent_walk(self, frontier: Frontier) -> Walk:
        """The tokens that write nothing, in the form that pruning reads."""
        walk = self._cache.walks.get(frontier)
        if walk is None:
            edges = [(token, (0, after)) for token, after in self.root(frontier).ended]
            walk = Walk((0, frontier), edges, {}, self._vocabulary.eos)
            self._cache.walks[frontier] = walk
        return walk

    def _branch(self, origin: Frontier, written: String, parts: list[_Part]) -> Branch:
        cache = self._cache
        branch = cache.branches.get((origin, written))
        if branch is None:
            if cache.size > CACHE_SIZE:
                cache.branches, cache.walks, cache.size = {}, {}, 0
            branch = Branch(self._determinizer, origin, written, parts)
            cache.branches[origin, written] = branch
            cache.size += 10 + len(branch.ended) + sum(map(len, branch.onward.values()))
        return branch
