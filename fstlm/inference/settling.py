"""Which hypotheses a position keeps: merge before dropping."""

import heapq
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, TypeAlias

from fstlm.automata.determinize import Frontier
from fstlm.errors import LimitError
from fstlm.inference.loops import log_add, total_weights
from fstlm.inference.pool import Arrival, Hypothesis, Pool
from fstlm.inference.routes import Draft
from fstlm.inference.settings import Settings
from fstlm.inference.walk import Masses, Site, Walk
from fstlm.sources.source import Context, Source
from fstlm.strings import CUT

Lookup: TypeAlias = Callable[[Context, Site], tuple[Walk, Masses]]

# Scoring a hypothesis as another that ends in the same L tokens errs by about RISK / L of its
# share. Dropping one that ends like no other errs no more than L = 1, since few such go on.
RISK = 0.3
# The draft is how the text was really written. However light it is now, it may predict the rest
# far better than its rivals: ' Head' against ' head', before 'lam'.
DRAFT_SHARE = 0.03
# Output that is on target but still pending has been paid for: ' for', on its way to 'e.g.'. Its
# rivals have yet to pay, up to about this factor a symbol.
PENDING_GAIN = 7.0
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


class Settlement:
    """The hypotheses that a pool keeps at its position, with their final weights.

    Arrivals are taken heaviest first, and each is kept, merged or dropped. The draft's own is
    never dropped, nor is the heaviest at any of its sites. Tokens that write nothing add arrivals
    on the way. Looking ahead saves time with a `floor`: the share below which an arrival is
    ignored, unless it is at a site of the draft.
    """

    def __init__(
        self,
        pool: Pool,
        source: Source,
        settings: Settings,
        draft: Draft,
        lookup: Lookup,
        floor: float = 0.0,
    ) -> None:
        self.kept: list[Hypothesis] = []
        self.approximate = False
        self.dropped = 0.0  # as a share
        self.drafted = pool.drafted
        self._position, self._logprob = pool.position, pool.logprob
        self._source, self._settings = source, settings
        self._draft, self._lookup = draft, lookup
        self._exact = source.finite_state or settings.exact
        self._frontiers: set[Frontier] = set()
        self._by_context: dict[tuple[Context, Frontier], Hypothesis] = {}
        self._by_token: dict[tuple[int, Frontier], list[tuple[Context, Hypothesis]]] = {}
        self._strays: dict[Frontier, _Strays] = {}
        self._ties = count()
        self._floor = pool.logprob + math.log(floor) if floor else -math.inf
        self._heap = [
            _Entry(-arrival[0], next(self._ties), arrival, None, arrival[0])
            for arrival in pool.arrivals.get(self._position, ())
            if arrival[0] > self._floor or (self._position, arrival[3]) in draft
        ]
        heapq.heapify(self._heap)
        place = self._sample if settings.seed is not None else self._prune
        while self._heap:
            entry = heapq.heappop(self._heap)
            if self._exact or entry.arrival[1] is None:
                self._merge_equals(entry)
            else:
                place(entry, entry.arrival[1])
        for strays in self._strays.values():
            if strays.home is None:
                self.dropped += strays.share
                continue
            for entry in strays.entries:
                self._join(entry, strays.home)
        if any(hypothesis.links for hypothesis in self.kept):
            self._follow_links()

    def _merge_equals(self, entry: _Entry) -> None:
        context = self._context(entry)
        key = context, entry.arrival[3]
        if key not in self._by_context:
            self._by_context[key] = self._keep(entry, context)
        self._join(entry, self._by_context[key])

    def _prune(self, entry: _Entry, before: Context) -> None:
        logweight, _, token, frontier = entry.arrival
        share = math.exp(min(logweight - self._logprob, 0.0))
        twin, shared = None, 0
        for other, hypothesis in self._by_token.get((token, frontier), ()):
            length = 1 + before.common_suffix(other)
            if length > shared:
                twin, shared = hypothesis, length
        drafted = (before, token) == self.drafted
        risk = (max(share, DRAFT_SHARE) if drafted else share) * RISK / max(shared, 1)
        first = frontier not in self._frontiers
        if first and frontier not in self._strays:
            risk *= _gain(frontier)
        if (
            (risk >= self._settings.threshold and self._has_room())
            or (drafted and twin is None)
            or (first and (self._position, frontier) in self._draft)
        ):
            self._join(entry, self._keep(entry, self._context(entry)))
            return
        self.approximate = True
        if twin is None:
            self._stray(entry, share)
        else:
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
            heaviest = strays.entries[0]
            logweight = self._logprob + math.log(strays.share)
            home = self._keep(heaviest, self._context(heaviest), logweight)
            for member in strays.entries:
                self._join(member, home)
            self._strays[frontier] = _Strays(4 * strays.needed, home=home)

    def _sample(self, entry: _Entry, before: Context) -> None:
        """Keeps a light arrival by chance, at a weight that leaves its expectation unchanged."""
        logweight, _, token, frontier = entry.arrival
        limit = self._settings.max_hypotheses
        floor = max(self._settings.threshold, 1 / limit if limit else 0)
        boost = max(math.log(floor) + self._logprob - logweight, 0.0)
        if (before, token) == self.drafted or (
            frontier not in self._frontiers and (self._position, frontier) in self._draft
        ):
            boost = 0.0
        if boost:
            self.approximate = True
            # Seeded by the arrival, so that every sweep draws the same.
            draw = random.Random(hash((self._settings.seed, before.digest, token))).random()
            if draw >= math.exp(-boost):
                return
        home = self._keep(entry, self._context(entry), logweight + boost)
        self._join(entry._replace(logp=entry.logp + boost), home)

    def _has_room(self) -> bool:
        limit = self._settings.max_hypotheses
        return limit is None or len(self.kept) < limit

    def _context(self, entry: _Entry) -> Context:
        _, before, token, _ = entry.arrival
        return self._source.start if before is None else self._source.extend(before, token)

    def _join(self, entry: _Entry, home: Hypothesis) -> None:
        _, before, token, frontier = entry.arrival
        if before is None or (before, token) == self.drafted:
            following = self._draft.get((self._position, frontier))
            self.drafted = (home.context, following[0]) if following else None
        if entry.parent is None:
            home.logweight = log_add(home.logweight, entry.logp)
        else:
            entry.parent.links.append((home.index, entry.logp))

    def _keep(self, entry: _Entry, context: Context, logweight: float | None = None) -> Hypothesis:
        """A new hypothesis, with no weight yet. Its silent tokens are ranked by `logweight`."""
        own_weight, before, token, frontier = entry.arrival
        walk, masses = self._lookup(context, (self._position, frontier))
        hypothesis, parent = Hypothesis(len(self.kept), context, walk, masses), entry.parent
        self.kept.append(hypothesis)
        self._frontiers.add(frontier)
        if not self._exact and before is not None:
            self._by_token.setdefault((token, frontier), []).append((before, hypothesis))
        for (token, site), mass in zip(walk.silent, masses.silent, strict=True):
            weight = mass + (own_weight if logweight is None else logweight)
            if weight > self._floor or (weight > -math.inf and site in self._draft):
                silent = weight, context, token, site[1]
                heapq.heappush(
                    self._heap, _Entry(-weight, next(self._ties), silent, hypothesis, mass)
                )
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


def _gain(frontier: Frontier) -> float:
    paid = max(len(pending) - (pending[-1:] == (CUT,)) for pending, _ in frontier)
    return PENDING_GAIN ** min(paid, 16) if paid > 1 else 1.0
