"""Walking the token trie and the machine together against the target."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from math import inf, log
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.determinize import Determinizer, Frontier, Move, Row, may_write
from fstlm.inference.target import Event, Target
from fstlm.sources.source import Context, Distribution
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import Label, String

Site: TypeAlias = tuple[int, Frontier]
"""Where a hypothesis stands: how much of the target it has written, and its frontier."""

Edge: TypeAlias = tuple[int, Site]
"""A token that stays on target, and where it leads."""

Ranges: TypeAlias = list[tuple[int, int]]

_MANY_SITES = 100  # at one position; a step function may have no end of them


def joined(ranges: Ranges) -> Ranges:
    """The same tokens in fewer ranges, which are quicker to sum."""
    found = ranges[:1]
    for low, high in ranges[1:]:
        if found[-1][1] == low:
            found[-1] = found[-1][0], high
        else:
            found.append((low, high))
    return found


class Masses(NamedTuple):
    """The log probabilities of a walk's parts under one context."""

    silent: list[float]
    edges: list[float]
    events: list[float]
    rest: float  # of everything but the silent edges; needed only where there are some


class Walk:
    """Everything that one more token, or the end, can do from a site. Contexts share it."""

    def __init__(
        self, origin: Site, edges: list[Edge], ranges: dict[Event, Ranges], eos: int
    ) -> None:
        self.origin, position = origin, origin[0]
        self.silent = sorted(
            (edge for edge in edges if edge[1][0] == position), key=lambda edge: edge[0]
        )
        self.edges = [edge for edge in edges if edge[1][0] > position]
        self.ranges = ranges  # each is one node of the trie, which names a source string
        self.events = list(ranges)
        self.furthest = position  # the last position of the target that it depends on
        self.sees_end = False  # if so, the walk would differ for a longer target
        self.known: dict[Context, Masses] = {}
        self._eos = eos

    @cached_property
    def _groups(self) -> list[Ranges]:
        """The tokens behind each of the masses."""
        eos = self._eos
        tokens = [-1, *(token for token, _ in self.silent), eos + 1]
        rest = [(low + 1, high) for low, high in pairwise(tokens) if low + 1 < high]
        return [
            *([(token, token + 1)] for token, _ in self.silent + self.edges),
            *map(joined, self.ranges.values()),
            rest if self.silent else [(eos, eos + 1)],
        ]

    @cached_property
    def _layout(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        """Summing between cuts reads each probability once, however the ranges nest."""
        bounds = [bound for group in self._groups for span in group for bound in span]
        cuts = sorted(set(bounds))
        index = {cut: i for i, cut in enumerate(cuts)}
        return (
            np.array(cuts[:-1], np.intp),  # the last is the distribution's end
            np.array([index[bound] for bound in bounds], np.intp),
            np.array([i for i, group in enumerate(self._groups) for _ in group], np.intp),
        )

    def measure(self, distribution: Distribution) -> Masses:
        cuts, bounds, owners = self._layout
        pieces = np.zeros(len(cuts) + 1)
        pieces[:-1] = np.add.reduceat(distribution, cuts)
        sums = np.bincount(owners, np.add.reduceat(pieces, bounds)[::2])
        return self._masses([log(mass) if mass else -inf for mass in sums.tolist()])

    def assume(self, tokens: Collection[int]) -> Masses:
        """The masses if each of `tokens` were certain to come."""
        return self._masses(
            [
                0.0 if any(low <= t < high for t in tokens for low, high in group) else -inf
                for group in self._groups
            ]
        )

    def _masses(self, logs: list[float]) -> Masses:
        a, b = len(self.silent), len(self.silent) + len(self.edges)
        return Masses(logs[:a], logs[a:b], logs[b:-1], logs[-1])


class Walker:
    """Makes the walks for one target."""

    def __init__(self, determinizer: Determinizer, vocabulary: Vocabulary, target: Target) -> None:
        self._determinizer, self._vocabulary, self.target = determinizer, vocabulary, target
        self._walks: dict[int, dict[Frontier, Walk]] = {}
        self._open: dict[Site, Walk] = {}  # those that list every symbol after the target
        self._furthest = 0  # the last position that the walk being made has looked at

    def start(self) -> tuple[list[Event], Site | None, bool]:
        """What happens before any input: the events, the first site, and whether it saw the end."""
        self._furthest = 0
        assert self._determinizer.start is not None
        events, site = self._write(0, *self._determinizer.start)
        return events, site, self._furthest >= self.target.length

    def follow(self, site: Site | None, spelling: Sequence[Label]) -> Site | None:
        """Where one token leads, if it stays on target."""
        for label in spelling:
            if site is None:
                break
            move = self._determinizer.step(self._determinizer.row(site[1]), label)
            site = self._write(site[0], *move)[1] if move else None
        return site

    def shared(self, site: Site) -> Walk:
        """The walk from a site, kept with its masses until `release`."""
        walks = self._walks.setdefault(site[0], {})
        if site[1] not in walks:
            walks[site[1]] = self.walk(site)
        return walks[site[1]]

    def may_see_end(self, position: int, frontiers: Iterable[Frontier]) -> bool:
        """Whether a hypothesis at these sites can, at once or after tokens that write nothing."""
        found = list(dict.fromkeys(frontiers))
        for frontier in found:  # grows as it is read
            walk = self.shared((position, frontier))
            if walk.sees_end or len(found) > _MANY_SITES:
                return True
            found += {site[1]: None for _, site in walk.silent if site[1] not in found}
        return False

    def release(self, position: int) -> None:
        self._walks.pop(position, None)

    def walk(self, origin: Site) -> Walk:
        """The draft, the sweep and the check for lost symbols all need the dearest walks."""
        walk = self._open.get(origin) or self._walk(origin)
        if walk.sees_end and self.target.following is None and len(self._open) < _MANY_SITES:
            self._open[origin] = walk
        return walk

    def _walk(self, origin: Site) -> Walk:
        determinizer, eos = self._determinizer, self._vocabulary.eos
        self._furthest = origin[0]
        edges: list[Edge] = []
        ranges: dict[Event, Ranges] = {}
        ending = determinizer.row(origin[1]).ending
        if ending is not None:
            self._furthest = origin[0] + len(ending) - 1
            for event in self.target.match(origin[0], ending)[0]:
                ranges[event] = [(eos, eos + 1)]
        # Through a grammar that looks ahead, hundreds of labels make the same move.
        written: dict[tuple[int, Move], tuple[list[Ranges], Site | None]] = {}
        stack = [(self._vocabulary.root, origin)]
        while stack:
            node, site = stack.pop()
            if node.split > node.low:
                edges += [(token, site) for token in range(node.low, node.split)]
            children = node.children
            if not children:
                continue
            position, row = site[0], determinizer.row(site[1])
            for label in self._labels(row, position, children):
                move = determinizer.step(row, label)
                if move is None:
                    continue
                if (found := written.get((position, move))) is None:
                    events, successor = self._write(position, *move)
                    groups = [ranges.setdefault(event, []) for event in events]
                    found = written[position, move] = groups, successor
                child = children[label]
                for group in found[0]:
                    group.append((child.low, child.high))
                if found[1] is not None:
                    stack.append((child, found[1]))
        walk = Walk(origin, edges, ranges, eos)
        walk.furthest, walk.sees_end = self._furthest, self._furthest >= self.target.length
        return walk

    def _labels(self, row: Row, position: int, children: Collection[Label]) -> Collection[Label]:
        wanted = self.target.wanted(position)
        if wanted is None or len(children) <= self._determinizer.few_labels:
            return children
        return [x for x in self._determinizer.labels_towards(row, wanted) if x in children]

    def _write(
        self, position: int, output: String, frontier: Frontier
    ) -> tuple[list[Event], Site | None]:
        """The events that certain output brings about, and the site after it if more can follow."""
        target = self.target
        events, reached = target.match(position, output)
        if events:
            self._furthest = max(self._furthest, events[-1][0] + 1)
        if reached is None:
            return events, None
        row = self._determinizer.row(frontier)
        if row.delayed:
            # Without this, output that waits on the far future would make every frontier new.
            frontier = frozenset((target.cut(reached, out), state) for out, state in frontier)
            longest = max(len(pending) for pending, _ in frontier)
            self._furthest = max(self._furthest, reached + longest - 1)
            row = self._determinizer.row(frontier)
        wanted = target.wanted(reached)
        if wanted is not None and not may_write(row.firsts, wanted):
            return events, None
        return events, (reached, row.frontier)
