"""The hypotheses of a search, swept from one position of the target to the next."""

import heapq
import math
import random
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TypeAlias

from fstlm.automata.determinize import Frontier
from fstlm.errors import LimitError
from fstlm.inference.loops import log_add, total_weights
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.inference.walk import Masses, Site, Walk, Walker
from fstlm.sources.source import Context, Source
from fstlm.strings import Label

Arrival: TypeAlias = tuple[float, Context | None, int, Frontier]
"""(log weight, context, token that followed it, frontier). No context is the empty input."""

Lookup: TypeAlias = Callable[[Context, Site, Walk], Masses]

# Scoring a hypothesis as another that ends with the same L tokens errs by about this over L.
MERGE_ERROR = 0.3
MAX_SILENT_TOKENS = 5_000


class Hypothesis:
    """Source prefixes that end at a token, and are scored with one context from here on."""

    __slots__ = ("context", "index", "links", "logweight", "masses", "silent_tokens", "walk")

    def __init__(self, index: int, context: Context, walk: Walk, masses: Masses) -> None:
        self.index, self.context, self.walk, self.masses = index, context, walk, masses
        self.logweight = -math.inf
        self.links: list[tuple[int, float]] = []
        self.silent_tokens = 0


@dataclass
class Pool:
    """What the hypotheses before `position` have sent on to it and beyond."""

    position: int = 0
    logprob: float = 0.0  # of the target up to `position`
    arrivals: dict[int, list[Arrival]] = field(default_factory=dict)
    events: dict[int, dict[Label, float]] = field(default_factory=dict)
    approximate: bool = False  # something has been dropped, or merged with what it is not

    def copy(self) -> "Pool":
        return replace(
            self,
            arrivals={position: list(found) for position, found in self.arrivals.items()},
            events={position: dict(found) for position, found in self.events.items()},
        )

    def sites(self) -> list[Site]:
        """Where hypotheses have arrived: the nearest first, and there the heaviest."""
        return list(
            {
                (position, arrival[3]): None
                for position, found in sorted(self.arrivals.items())
                for arrival in sorted(found, key=lambda arrival: -arrival[0])
            }
        )

    def advance(self, settled: "Settled", target: Target) -> dict[Label, float]:
        """Expands this position's hypotheses, and returns its events, which are now complete."""
        here = self.position
        self.arrivals.pop(here, None)
        self.approximate |= settled.approximate
        for hypothesis in settled.kept:
            logweight, context = hypothesis.logweight, hypothesis.context
            if logweight == -math.inf:
                continue
            walk, masses = hypothesis.walk, hypothesis.masses
            for (token, (position, frontier)), logp in zip(walk.edges, masses.edges, strict=True):
                if logp > -math.inf:
                    arrival = logweight + logp, context, token, frontier
                    self.arrivals.setdefault(position, []).append(arrival)
            for (position, symbol), logp in zip(walk.events, masses.events, strict=True):
                if logp > -math.inf:
                    found = self.events.setdefault(position, {})
                    found[symbol] = log_add(found.get(symbol, -math.inf), logweight + logp)
        events = self.events.pop(here, {})
        self.logprob = (
            events.get(target.symbols[here], -math.inf) if here < target.length else -math.inf
        )
        self.position += 1
        return events


class Settled:
    """The hypotheses that a pool keeps at its position, with their final weights.

    Arrivals are taken heaviest first, and each is kept, merged or dropped. The heaviest at a
    protected site is always kept. Tokens that write nothing add arrivals on the way.
    """

    def __init__(
        self,
        pool: Pool,
        source: Source,
        walker: Walker,
        settings: Settings,
        protected: Container[Site],
        lookup: Lookup,
    ) -> None:
        self.kept: list[Hypothesis] = []
        self.approximate = False
        self._position, self._logprob = pool.position, pool.logprob
        self._source, self._settings, self._protected = source, settings, protected
        self._exact = source.finite_state or (settings.threshold == 0 and not settings.max_hypotheses)
        self._frontiers: set[Frontier] = set()
        self._by_context: dict[tuple[Context, Frontier], Hypothesis] = {}
        self._by_token: dict[tuple[int, Frontier], list[Hypothesis]] = {}

        ties = count()
        heap: list[tuple[float, int, Arrival, Hypothesis | None, float]] = [
            (-arrival[0], next(ties), arrival, None, arrival[0])
            for arrival in pool.arrivals.get(pool.position, ())
        ]
        heapq.heapify(heap)
        while heap:
            _, _, arrival, parent, logp = heapq.heappop(heap)
            logweight, _, token, frontier = arrival
            home, boost = self._place(arrival)
            if home is None:
                continue
            if isinstance(home, Context):
                site = pool.position, frontier
                walk = walker.shared(site)
                home = self._keep(home, token, site, walk, lookup(home, site, walk), parent)
                for (token, (_, successor)), mass in zip(walk.silent, home.masses.silent, strict=True):
                    if mass > -math.inf:
                        silent = logweight + boost + mass, home.context, token, successor
                        heapq.heappush(heap, (-silent[0], next(ties), silent, home, mass))
            if parent is None:
                home.logweight = log_add(home.logweight, logp + boost)
            else:
                parent.links.append((home.index, logp + boost))
        if any(hypothesis.links for hypothesis in self.kept):
            self._follow_links()

    def _place(self, arrival: Arrival) -> tuple[Hypothesis | Context | None, float]:
        """The hypothesis that an arrival joins, or the context of a new one, or None to drop it.

        With it comes the log of a factor for its weight, which only sampling makes other than 1.
        """
        logweight, before, token, frontier = arrival
        if before is None:
            return self._source.start, 0.0
        if self._exact:
            context = self._source.extend(before, token)
            return self._by_context.get((context, frontier), context), 0.0
        threshold, limit = self._settings.threshold, self._settings.max_hypotheses
        share = math.exp(min(logweight - self._logprob, 0.0))
        if frontier not in self._frontiers and (self._position, frontier) in self._protected:
            return self._source.extend(before, token), 0.0
        if self._settings.seed is not None:
            chance = share / max(threshold, 1 / limit if limit else 0)
            if chance >= 1:
                return self._source.extend(before, token), 0.0
            self.approximate = True
            if self._draw(before, token) < chance:
                return self._source.extend(before, token), -math.log(chance)
            return None, 0.0
        full = limit is not None and len(self.kept) >= limit
        twin, shared = None, 0
        for other in self._by_token.get((token, frontier), ()):
            length = 1 + before.common_suffix(other.context.parent or self._source.start)
            if length > shared:
                twin, shared = other, length
        if full or (share * MERGE_ERROR / shared if twin else share) < threshold:
            self.approximate = True
            return twin, 0.0
        return self._source.extend(before, token), 0.0

    def _draw(self, before: Context, token: int) -> float:
        """A uniform number that is the same each time that this arrival is met."""
        return random.Random(hash((self._settings.seed, before.digest, token))).random()

    def _keep(
        self,
        context: Context,
        token: int,
        site: Site,
        walk: Walk,
        masses: Masses,
        parent: Hypothesis | None,
    ) -> Hypothesis:
        hypothesis = Hypothesis(len(self.kept), context, walk, masses)
        self.kept.append(hypothesis)
        self._frontiers.add(site[1])
        if self._exact:
            self._by_context[context, site[1]] = hypothesis
        else:
            self._by_token.setdefault((token, site[1]), []).append(hypothesis)
        if parent is not None and not self._source.finite_state:
            hypothesis.silent_tokens = parent.silent_tokens + 1
        if hypothesis.silent_tokens > MAX_SILENT_TOKENS:
            raise self._too_much(f"{MAX_SILENT_TOKENS:,} tokens in a row that write nothing")
        if len(self.kept) > self._source.max_live:
            raise self._too_much(f"{self._source.max_live:,} hypotheses")
        return hypothesis

    def _too_much(self, limit: str) -> LimitError:
        remedy = (
            "use a source with less memory"
            if self._source.finite_state
            else f"raise threshold (now {self._settings.threshold:g}), or give from_function memory="
        )
        return LimitError(
            f"the sum passes the work limit of {limit} at position {self._position} of the "
            f"output; {remedy}"
        )

    def _follow_links(self) -> None:
        weights = total_weights(
            [hypothesis.logweight for hypothesis in self.kept],
            [hypothesis.links for hypothesis in self.kept],
            lambda index: self._leak(self.kept[index]),
        )
        for hypothesis, logweight in zip(self.kept, weights, strict=True):
            hypothesis.logweight = logweight

    def _leak(self, hypothesis: Hypothesis) -> float:
        """The probability of taking no link, as a sum: one minus the links' would lose a rare exit."""
        silent = math.fsum(map(math.exp, hypothesis.masses.silent))
        linked = math.fsum(math.exp(logp) for _, logp in hypothesis.links)
        return math.exp(hypothesis.masses.rest) + max(silent - linked, 0.0)
