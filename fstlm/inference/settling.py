"""What the ways of choosing a position's hypotheses share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from fstlm.automata.determinize import Frontier
from fstlm.errors import LimitError
from fstlm.inference.pool import NO_TOKEN, Arrival, Hypothesis, Pool
from fstlm.inference.routes import Draft
from fstlm.inference.settings import Settings
from fstlm.inference.walk import Masses, Site, Walk
from fstlm.sources.source import Context, Source
from fstlm.strings import CUT

Lookup: TypeAlias = Callable[[Context, Site], tuple[Walk, Masses]]

# Scoring a hypothesis as another that ends in the same L tokens errs by about RISK / L of its
# share. Dropping one that ends like no other errs no more than L = 1, since few such go on.
RISK = 0.3
# Through a grammar, rival texts are many and heavy. For GPT-2 through lowercase and words, merging
# them sooner saves a quarter of the contexts, and adds a tenth to the error.
GRAMMAR_MERGE_RISK = 0.1
# With few tokens there are few endings, so one that ends like no other is cheap to keep, and often
# goes on. Without this, a model with 64 BPE pieces of DNA lost 18 nats in 100 residues.
LARGE_VOCABULARY, MAX_CAUTION = 50_000, 30
# The draft is how the text was really written. However light it is now, it may predict the rest
# far better than its rivals: ' Head' against ' head', before 'lam'.
DRAFT_SHARE = 0.03
# Output that is on target but still pending has been paid for: ' for', on its way to 'e.g.'. Its
# rivals have yet to pay, up to about this factor a symbol.
PENDING_GAIN = 7.0


class Settlement(ABC):
    """The hypotheses that a pool keeps at its position, with their final weights.

    Looking ahead saves time with a `floor`: the share below which an arrival is ignored, unless it
    is at a site of the draft. `discount` gives a factor for an arrival's share.
    """

    def __init__(
        self,
        pool: Pool,
        source: Source,
        settings: Settings,
        draft: Draft,
        lookup: Lookup,
        floor: float = 0.0,
        discount: Callable[[Arrival], float] | None = None,
        merge_risk: float = RISK,
    ) -> None:
        self.kept: list[Hypothesis] = []
        self.approximate = False
        self.dropped = self.merged = 0.0  # as shares
        self.drafted = pool.drafted
        self._position, self._logprob = pool.position, pool.logprob
        self._room = pool.horizon - pool.position
        self._source, self._settings = source, settings
        self._draft, self._lookup, self._discount = draft, lookup, discount
        self._merge_risk = merge_risk
        self._left: set[Frontier] = set()
        self._caution = min(max(LARGE_VOCABULARY / (source.vocabulary.eos + 1), 1), MAX_CAUTION)
        self._floor = pool.logprob + math.log(floor) if floor else -math.inf
        arrivals = pool.arrivals.get(self._position, ())
        self._settle([arrival for arrival in arrivals if self._matters(arrival[0], arrival[3])])

    @abstractmethod
    def _settle(self, arrivals: list[Arrival]) -> None: ...

    def _matters(self, logweight: float, frontier: Frontier) -> bool:
        return logweight > self._floor or (logweight > -math.inf and self._on_draft(frontier))

    def _on_draft(self, frontier: Frontier) -> bool:
        return (self._position, frontier) in self._draft

    def _share(self, logweight: float) -> float:
        return math.exp(logweight - self._logprob) if logweight < self._logprob else 1.0

    def _stake(self, arrival: Arrival) -> float:
        """Its share, less what it is known to have no prospect of."""
        share = self._share(arrival[0])
        # Discounting takes a walk, which most arrivals are too light to be worth.
        if self._discount and share > self._settings.threshold and not self._is_drafted(arrival):
            return share * self._discount(arrival)
        return share

    def _is_drafted(self, arrival: Arrival) -> bool:
        return arrival[1] is None or arrival[1:3] == self.drafted

    def _risk(self, arrival: Arrival, share: float, shared: int) -> float:
        """How much of its share is lost in scoring it as one that ends in `shared` like tokens."""
        if self._is_drafted(arrival):
            share = max(share, DRAFT_SHARE)
        return share * (self._merge_risk / shared if shared else RISK * self._caution)

    def _carry_draft(self, home: Hypothesis, frontier: Frontier) -> None:
        """Once from each site, since a text that ends in silent tokens drafts a loop."""
        following = frontier not in self._left and self._draft.get((self._position, frontier))
        self._left.add(frontier)
        self.drafted = (home.context, following[0]) if following else None

    def _context(self, arrival: Arrival) -> Context:
        _, before, token, _ = arrival
        if before is None:
            return self._source.start
        return before if token == NO_TOKEN else self._source.extend(before, token)

    def _hypothesis(self, context: Context, frontier: Frontier) -> Hypothesis:
        """A new hypothesis, with no weight yet."""
        if len(self.kept) >= self._source.max_live:
            raise self._too_much(f"{self._source.max_live:,} hypotheses")
        walk, masses = self._lookup(context, (self._position, frontier))
        self.kept.append(Hypothesis(len(self.kept), context, walk, masses))
        return self.kept[-1]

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


def pending_gain(frontier: Frontier, room: float = math.inf) -> float:
    paid = min(max(len(pending) - (pending[-1:] == (CUT,)) for pending, _ in frontier), room)
    return PENDING_GAIN ** min(paid, 16) if paid > 1 else 1.0
