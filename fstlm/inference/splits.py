"""Discounting a token that stops short of a drafted one, such as ` a` where the text has ` and`.

However likely it is so far, a network seldom finishes a token in pieces. So what it can add further
on is its weight over that of the whole token, times the small chance of the remaining pieces.
"""

import math
from functools import cached_property, reduce

from fstlm.automata.determinize import Frontier
from fstlm.inference.loops import log_add
from fstlm.inference.pool import Arrival, Pool
from fstlm.inference.routes import Draft
from fstlm.inference.walk import Walker
from fstlm.sources.source import Source

# With GPT-2 on English that chance has a median of 5e-5, and is below 6e-3 nine times in ten.
_FINISHES = 3e-3
# A long token is rare, and the network may know its pieces better: ` fl` `atter` `ing`.
_LONG_TOKEN, _FINISHES_LONG = 8, 0.03
# Inside a rare word any pieces will do: ` Hall` `or` `an`. And where a prefix inside the token is
# asked for, pieces that later leave the target count too.
_CONTINUES = 0.1
_LEAST_VOCABULARY = 30_000  # the chances were measured on large subword vocabularies
_WIDE = 1e-5  # a search this wide is run to check the others, so it must not share their guess


class Splits:
    """For the arrivals at a pool's position."""

    def __init__(self, pool: Pool, source: Source, draft: Draft, walker: Walker) -> None:
        self._pool, self._draft, self._walker = pool, draft, walker
        self._spellings = source.vocabulary.data
        self._known: dict[Frontier, float] = {}

    @staticmethod
    def suits(source: Source, walker: Walker, threshold: float) -> bool:
        is_large_network = source.batch_size > 0 and source.vocabulary.eos >= _LEAST_VOCABULARY
        return is_large_network and threshold > _WIDE and not walker.target.rivals

    def discount(self, arrival: Arrival) -> float:
        """A factor for its share, of at most 1."""
        frontier = arrival[3]
        if (self._pool.position, frontier) in self._draft:
            return 1.0
        if frontier not in self._known:
            self._known[frontier] = self._discount(frontier)
        return self._known[frontier]

    @cached_property
    def _ahead(self) -> tuple[int, list[Arrival]]:
        """The next position at which the draft has arrived, and those arrivals."""
        for position, arrivals in sorted(self._pool.arrivals.items()):
            ahead = arrivals if position > self._pool.position else ()
            if drafted := [x for x in ahead if (position, x[3]) in self._draft]:
                return position, drafted
        return 0, []

    def _discount(self, frontier: Frontier) -> float:
        here, (there, drafted) = self._pool.position, self._ahead
        if not drafted:
            return 1.0
        walk = self._walker.shared((here, frontier))
        # One that can pass the draft's next site may have a better spelling of the whole word.
        if walk.sees_end or walk.silent or any(site[0] > there for _, site in walk.edges):
            return 1.0
        asked = self._walker.target.asked
        token = self._spellings[max(drafted, key=lambda arrival: arrival[0])[2]]
        inside = asked is None or any(position in asked for position in range(here, there))
        if inside or not token[:1].isspace():
            chance = _CONTINUES
        else:
            chance = _FINISHES_LONG if len(token) > _LONG_TOKEN else _FINISHES
        whole = reduce(log_add, (arrival[0] for arrival in drafted))
        return math.exp(min(math.log(chance) + self._pool.logprob - whole, 0.0))
