"""Choosing a position's hypotheses without chance: merge before dropping."""

import heapq
import math
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from fstlm.automata.determinize import Frontier
from fstlm.inference.loops import log_add, total_weights
from fstlm.inference.pool import Arrival, Hypothesis
from fstlm.inference.settling import Settlement, pending_gain
from fstlm.inference.suffixes import Suffixes
from fstlm.sources.source import Context

STRAY_SHARE = 20  # thresholds' worth of light arrivals that a frontier may lose
MAX_SILENT_TOKENS = 5_000


class _Entry(NamedTuple):
    """An arrival in the heap."""

    order: float
    tie: int
    arrival: Arrival
    parent: Hypothesis | None  # the hypothesis of this position that it left, if any
    logp: float  # its weight, relative to the parent's if it has one


@dataclass
class _Strays:
    """The light arrivals at one frontier that end like no hypothesis there."""

    needed: float  # the share at which the heaviest of them is kept, to stand for all
    entries: list[_Entry] = field(default_factory=list)
    share: float = 0.0
    home: Hypothesis | None = None


class Pruning(Settlement):
    """Arrivals are taken heaviest first, and each is kept, merged or dropped.

    The draft's own is never dropped, nor is the heaviest at any of its sites. Tokens that write
    nothing add arrivals on the way. An exact search merges only equals, and drops nothing.
    """

    def _settle(self, arrivals: list[Arrival]) -> None:
        exact = self._source.finite_state or self._settings.exact
        self._frontiers: set[Frontier] = set()
        self._by_context: dict[tuple[Context, Frontier], Hypothesis] = {}
        self._suffixes: Suffixes[Hypothesis] | None = None if exact else Suffixes()
        self._strays: dict[Frontier, _Strays] = {}
        self._ties = count()
        self._heap = [_Entry(-a[0], next(self._ties), a, None, a[0]) for a in arrivals]
        heapq.heapify(self._heap)
        while self._heap:
            entry = heapq.heappop(self._heap)
            _, before, token, frontier = entry.arrival
            if self._suffixes is None or before is None:
                self._merge_equals(entry)
            else:
                self._prune(entry, *self._suffixes.closest((token, frontier), before))
        for strays in self._strays.values():
            if strays.home is None:
                self.dropped += strays.share
            else:
                self._pool(strays.entries, strays.home)
        if any(hypothesis.links for hypothesis in self.kept):
            self._follow_links()

    def _merge_equals(self, entry: _Entry) -> None:
        context = self._context(entry.arrival)
        key = context, entry.arrival[3]
        if key not in self._by_context:
            self._by_context[key] = self._keep(entry, context)
        self._join(entry, self._by_context[key])

    def _prune(self, entry: _Entry, twin: Hypothesis | None, shared: int) -> None:
        frontier = entry.arrival[3]
        stake = self._stake(entry.arrival)
        risk = self._risk(entry.arrival, stake, shared)
        first = frontier not in self._frontiers
        if first and frontier not in self._strays:
            risk *= pending_gain(frontier, self._room)
        if (
            (risk >= self._settings.threshold and self._has_room())
            or (twin is None and self._is_drafted(entry.arrival))
            or (first and self._on_draft(frontier))
        ):
            self._join(entry, self._keep(entry, self._context(entry.arrival)))
            return
        self.approximate = True
        if twin is None:
            self._stray(entry, stake)
        else:
            self.merged += stake
            self._join(entry, twin)

    def _stray(self, entry: _Entry, share: float) -> None:
        """Hundreds of tokens, each too light to keep, may together be most of the mass."""
        frontier = entry.arrival[3]
        if frontier not in self._strays:
            self._strays[frontier] = _Strays(STRAY_SHARE * self._settings.threshold)
        strays = self._strays[frontier]
        strays.entries.append(entry)
        strays.share += share
        if strays.share > strays.needed and self._has_room():
            heaviest, *others = strays.entries
            logweight = self._logprob + math.log(strays.share)
            home = self._keep(heaviest, self._context(heaviest.arrival), logweight)
            self._join(heaviest, home)
            self._pool(others, home)
            self._strays[frontier] = _Strays(4 * strays.needed, home=home)

    def _pool(self, entries: list[_Entry], home: Hypothesis) -> None:
        for entry in entries:
            self.merged += self._stake(entry.arrival)
            self._join(entry, home)

    def _has_room(self) -> bool:
        limit = self._settings.max_hypotheses
        return limit is None or len(self.kept) < limit

    def _join(self, entry: _Entry, home: Hypothesis) -> None:
        if self._is_drafted(entry.arrival):
            self._carry_draft(home, entry.arrival[3])
        if entry.parent is None:
            home.logweight = log_add(home.logweight, entry.logp)
        else:
            entry.parent.links.append((home.index, entry.logp))

    def _keep(self, entry: _Entry, context: Context, logweight: float | None = None) -> Hypothesis:
        """A new hypothesis, whose silent tokens are ranked by `logweight`."""
        own_weight, before, token, frontier = entry.arrival
        hypothesis = self._hypothesis(context, frontier)
        if entry.parent and not self._source.finite_state:
            hypothesis.silent_tokens = entry.parent.silent_tokens + 1
        if hypothesis.silent_tokens > MAX_SILENT_TOKENS:
            raise self._too_much(f"{MAX_SILENT_TOKENS:,} tokens in a row that write nothing")
        self._frontiers.add(frontier)
        if self._suffixes is not None and before is not None:
            self._suffixes.add((token, frontier), before, hypothesis)
        for (token, site), mass in zip(
            hypothesis.walk.silent, hypothesis.masses.silent, strict=True
        ):
            weight = mass + (own_weight if logweight is None else logweight)
            if self._matters(weight, site[1]):
                silent = weight, context, token, site[1]
                heapq.heappush(
                    self._heap, _Entry(-weight, next(self._ties), silent, hypothesis, mass)
                )
        return hypothesis

    def _follow_links(self) -> None:
        weights = total_weights(
            [hypothesis.logweight for hypothesis in self.kept],
            [hypothesis.links for hypothesis in self.kept],
            lambda index: self.kept[index].leak(),
        )
        for hypothesis, logweight in zip(self.kept, weights, strict=True):
            hypothesis.logweight = logweight
