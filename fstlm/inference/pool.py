"""The arrivals and events that hypotheses have sent on to a position of the target or beyond."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fstlm.automata.determinize import Determinizer
from fstlm.automata.lazy import holds_words
from fstlm.compiled.kernels import kernel
from fstlm.compiled.structs import NONE, Row, Struct, Table, add, layout
from fstlm.inference.contexts import Contexts
from fstlm.inference.traversal import CACHE_FACTOR, NO_TOKEN, Site, Walk
from fstlm.sources.source import Context

CACHED_WORDS = 8_000_000  # of 8 bytes, in a determinizer
CACHED_CONTEXTS = 200_000


class Numbering(NamedTuple):
    """The tables that the indices of frontiers and contexts refer to.

    They only grow, so a pipeline starts them afresh once they pass 200,000 contexts or 64 MB. That
    is 512 MB for a lexicon or a machine that chooses. A search or a checkpoint that holds old
    indices renumbers them. The tests also run the oracle with these bounds at zero.
    """

    determinizer: Determinizer
    contexts: Contexts

    @property
    def max_words(self) -> int:
        d = self.determinizer
        has_many = d.machine.chooses or holds_words(d.front.machine)
        return CACHED_WORDS * (CACHE_FACTOR if has_many else 1)

    @property
    def is_full(self) -> bool:
        room = CACHED_CONTEXTS + 2 * self.contexts.longest_chain
        return self.determinizer.size > self.max_words or len(self.contexts.objects) > room

    def renewed(self) -> "Numbering":
        return Numbering(self.determinizer.renewed(), Contexts(self.contexts.source))

    def site(self, site: Site, other: "Numbering") -> Site:
        """A site of another numbering in this one."""
        return site[0], self.determinizer.adopt(site[1], other.determinizer)

    def index_of(self, context: Context) -> int:
        with self.determinizer.lock:
            return self.contexts.index(context)

    def context(self, index: int, other: "Numbering") -> int:
        """The index of a context of another numbering in this one."""
        return NONE if index == NONE else self.index_of(other.contexts.objects[index])


@layout
class Arrival(Row):
    """A context and a token after it, which lead to a site."""

    position: int
    frontier: int
    context: int
    token: int
    logweight: float


@layout
class EventMass(Row):
    position: int
    symbol: int
    logp: float


@layout
class Pool(Struct):
    position: int
    logprob: float  # of the target up to `position`
    arrivals: Table[Arrival]
    events: Table[EventMass]  # an event's mass is complete once the sweep leaves its position
    drafted_context: int  # with the token, the arrival that carries the draft on; or NONE
    drafted_token: int
    is_approximate: bool  # something has been dropped, or merged with what it is not

    @classmethod
    def at(cls, position: int, sites: Iterable[Site], context: int) -> "Pool":
        """Makes a pool at some sites, for a source that is known to be in one context."""
        pool = cls()
        pool.position, pool.drafted_context = position, NONE
        pool.arrivals.extend([(*site, context, NO_TOKEN, 0.0) for site in sites])
        return pool

    @classmethod
    def first(cls, start: Walk, numbering: Numbering) -> "Pool":
        source, code = numbering.contexts.source, numbering.determinizer.codes.code
        pool = cls.at(0, start.sites(), numbering.index_of(source.start))
        pool.events.extend([(position, code(symbol), 0.0) for position, symbol in start.events])
        return pool

    def copy(self) -> "Pool":
        pool = Pool()
        copy_pool(self, pool)
        return pool

    def renumbered(self, new: Numbering, old: Numbering) -> "Pool":
        pool, rows = self.copy(), self.arrivals.read().tolist()
        sites = {site: new.site(site, old) for site in self.sites()}
        pool.drafted_context, pool.arrivals.size = new.context(self.drafted_context, old), 0
        pool.arrivals.extend(
            [
                (*sites[position, frontier], new.context(context, old), token, logweight)
                for position, frontier, context, token, logweight in rows
            ]
        )
        return pool

    def sites(self) -> list[Site]:
        """Returns the arrivals' sites, by position and then with the heaviest first."""
        rows = self.arrivals.read()
        rows = rows[np.lexsort((-rows["logweight"], rows["position"]))]
        sites = zip(rows["position"].tolist(), rows["frontier"].tolist(), strict=True)
        return list(dict.fromkeys(sites))


@kernel
def copy_pool(pool: Pool, into: Pool) -> None:
    into.position, into.logprob = pool.position, pool.logprob
    into.drafted_context, into.drafted_token = pool.drafted_context, pool.drafted_token
    into.is_approximate = pool.is_approximate
    into.arrivals.size = into.events.size = 0
    for index in range(len(pool.arrivals)):
        x = pool.arrivals[index]
        add(into.arrivals, x.position, x.frontier, x.context, x.token, x.logweight)
    for index in range(len(pool.events)):
        event = pool.events[index]
        add(into.events, event.position, event.symbol, event.logp)
