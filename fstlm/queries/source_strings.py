"""What the Viterbi search and the beam search for source strings have in common."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from fstlm.inference.pipeline import Pipeline
from fstlm.inference.search import walker_for
from fstlm.inference.target import Target
from fstlm.inference.traversal import REMAINDER, Site, Walk
from fstlm.sources.source import Distribution

Labels: TypeAlias = tuple[int, ...]
"""Tokens, or the bytes that they spell."""


class Found(NamedTuple):
    labels: Labels
    ends: bool  # whether the source string ends after them


class Goal:
    """The request for the `top` likeliest strings behind a target, as `tokens` or as text.

    Attributes:
        event: What a walk reports when it has written all of the target; None for an empty one.
    """

    def __init__(self, pipeline: Pipeline, target: Target, top: int, *, tokens: bool) -> None:
        self.source, self.target, self.top, self.tokens = pipeline.source, target, top, tokens
        self.walker = walker_for(pipeline.numbering(), target, keeps_nodes=True)
        self.event = next(iter(target.last_events() or ()), None)
        start = self.walker.start()
        self.is_certain = self.event is None or self.event in start.events  # before any input
        self.first_site = next(iter(start.sites()), None)
        self._walks: dict[Site, Walk] = {}

    def walk(self, site: Site) -> Walk:
        if site not in self._walks:
            self._walks[site] = self.walker.walk(site)
        return self._walks[site]

    def leave_position(self) -> None:
        self._walks.clear()
        self.walker.make_room()

    def labels(self, token: int) -> Labels:
        return (token,) if self.tokens else tuple(self.source.vocabulary.data[token])

    def found(self, labels: Labels, ends: bool) -> Found:
        spacing = self.source.spacing
        if self.tokens or not any(spacing):
            return Found(labels, ends)
        spacing = spacing._replace(suffix=spacing.suffix and ends)
        return Found(tuple(spacing.text(bytes(labels))), ends)

    def last_steps(self, walk: Walk, distribution: Distribution) -> Iterator[tuple[Found, float]]:
        """Yields each way to finish a string with at most one more token, with its probability."""
        if self.event is None or self.event not in walk.events:
            return
        quotient = walk._replace(ranges=walk.quotient(self.event))
        ranges = quotient.ranges[["low", "high", "node"]].tolist()
        for (low, high, node), p in zip(ranges, quotient.sums(distribution).tolist(), strict=True):
            if p and node == REMAINDER:
                yield Found((), True), p
            elif p and self.tokens:
                best = heapq.nlargest(self.top, range(low, high), distribution.__getitem__)
                yield from ((Found((x,), False), distribution[x]) for x in best if distribution[x])
            elif p:
                yield Found(self.labels(low)[: self.walker.trie.nodes[node].depth], False), p
