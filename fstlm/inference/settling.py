"""Which hypotheses a position keeps: merge before dropping."""

import heapq
import math
import random
from collections.abc import Callable, Container
from itertools import count
from typing import TypeAlias

from fstlm.automata.determinize import Frontier
from fstlm.errors import LimitError
from fstlm.inference.loops import log_add, total_weights
from fstlm.inference.pool import Arrival, Hypothesis, Pool
from fstlm.inference.settings import Settings
from fstlm.inference.walk import Masses, Site, Walk
from fstlm.sources.source import Context, Source

Lookup: TypeAlias = Callable[[Context, Site], tuple[Walk, Masses]]

# Scoring a hypothesis as another that ends in the same L tokens errs by about RISK / L of its
# share. Dropping one that ends like no other errs no more than L = 1, since few such go on.
RISK = 0.3
MAX_SILENT_TOKENS = 5_000


class Settlement:
    """The hypotheses that a pool keeps at its position, with their final weights.

    Arrivals are taken heaviest first, and each is kept, merged or dropped. The heaviest at a
    protected site is always kept. Tokens that write nothing add arrivals on the way.
    """

    def __init__(
        self,
        pool: Pool,
        source: Source,
        settings: Settings,
        protected: Container[Site],
        lookup: Lookup,
    ) -> None:
        self.kept: list[Hypothesis] = []
        self.approximate = False
        self._position, self._logprob = pool.position, pool.logprob
        self._source, self._settings = source, settings
        self._protected, self._lookup = protected, lookup
        self._exact = source.finite_state or settings.exact
        self._frontiers: set[Frontier] = set()
        self._by_context: dict[tuple[Context, Frontier], Hypothesis] = {}
        self._by_token: dict[tuple[int, Frontier], list[tuple[Context, Hypothesis]]] = {}
        if self._position in pool.arrivals:
            self._take(pool.arrivals[self._position])
        if any(hypothesis.links for hypothesis in self.kept):
            self._follow_links()

    def _take(self, arrivals: list[Arrival]) -> None:
        ties = count()
        # Last come the hypothesis of this position that an arrival left, if any, and the log of
        # its weight relative to that one.
        heap: list[tuple[float, int, Arrival, Hypothesis | None, float]] = [
            (-arrival[0], next(ties), arrival, None, arrival[0]) for arrival in arrivals
        ]
        heapq.heapify(heap)
        while heap:
            _, _, arrival, parent, logp = heapq.heappop(heap)
            home, boost = self._place(arrival)
            if home is None:
                continue
            if isinstance(home, Context):
                home = self._keep(home, arrival, parent)
                for (token, site), mass in zip(home.walk.silent, home.masses.silent, strict=True):
                    if mass > -math.inf:
                        silent = arrival[0] + boost + mass, home.context, token, site[1]
                        heapq.heappush(heap, (-silent[0], next(ties), silent, home, mass))
            if parent is None:
                home.logweight = log_add(home.logweight, logp + boost)
            else:
                parent.links.append((home.index, logp + boost))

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
        if frontier not in self._frontiers and (self._position, frontier) in self._protected:
            return self._source.extend(before, token), 0.0
        share = math.exp(min(logweight - self._logprob, 0.0))
        if self._settings.seed is not None:
            return self._sample(before, token, share)
        twin, shared = None, 0
        for other, hypothesis in self._by_token.get((token, frontier), ()):
            length = 1 + before.common_suffix(other)
            if length > shared:
                twin, shared = hypothesis, length
        limit = self._settings.max_hypotheses
        if share * RISK / max(shared, 1) < self._settings.threshold or (
            limit and len(self.kept) >= limit
        ):
            self.approximate = True
            return twin, 0.0
        return self._source.extend(before, token), 0.0

    def _sample(self, before: Context, token: int, share: float) -> tuple[Context | None, float]:
        """Keeps a light arrival by chance, at a weight that leaves its expectation unchanged."""
        limit = self._settings.max_hypotheses
        chance = min(share / max(self._settings.threshold, 1 / limit if limit else 0), 1.0)
        if chance < 1:
            self.approximate = True
            # Seeded by the arrival, so that every sweep draws the same.
            if random.Random(hash((self._settings.seed, before.digest, token))).random() >= chance:
                return None, 0.0
        return self._source.extend(before, token), -math.log(chance)

    def _keep(self, context: Context, arrival: Arrival, parent: Hypothesis | None) -> Hypothesis:
        _, before, token, frontier = arrival
        walk, masses = self._lookup(context, (self._position, frontier))
        hypothesis = Hypothesis(len(self.kept), context, walk, masses)
        self.kept.append(hypothesis)
        self._frontiers.add(frontier)
        if self._exact:
            self._by_context[context, frontier] = hypothesis
        elif before is not None:
            self._by_token.setdefault((token, frontier), []).append((before, hypothesis))
        if parent is not None and not self._source.finite_state:
            hypothesis.silent_tokens = parent.silent_tokens + 1
        if hypothesis.silent_tokens > MAX_SILENT_TOKENS:
            raise self._too_much(f"{MAX_SILENT_TOKENS:,} tokens in a row that write nothing")
        if len(self.kept) > self._source.max_live:
            raise self._too_much(f"{self._source.max_live:,} hypotheses")
        return hypothesis

    def _too_much(self, limit: str) -> LimitError:
        remedy = f"raise the threshold from {self._settings.threshold:g}"
        if self._source.finite_state:
            remedy = "use a source with less memory"
        elif not self._source.batch_size:
            remedy += ", or declare the source's memory"
        return LimitError(
            f"the sum passes the work limit of {limit} at position {self._position} of the "
            f"output; {remedy}"
        )

    def _follow_links(self) -> None:
        weights = total_weights(
            [hypothesis.logweight for hypothesis in self.kept],
            [hypothesis.links for hypothesis in self.kept],
            lambda index: self.kept[index].leak(),
        )
        for hypothesis, logweight in zip(self.kept, weights, strict=True):
            hypothesis.logweight = logweight
