"""Which outputs are possible at all, and by which tokens. This ignores probabilities."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from typing import TypeAlias

from fstlm.compiled.containers import Map, get, pair, put
from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import NONE, Struct, Table, layout
from fstlm.inference.policy import MAX_SITES
from fstlm.inference.target import Event
from fstlm.inference.traversal import NO_TOKEN, EdgeRow, Site, Walker

Draft: TypeAlias = dict[Site, tuple[int, ...]]
"""Sites that a search must not lose, each with the tokens expected to leave it."""


@layout
class DraftTable(Struct):
    """A draft for compiled code: each site's tokens are neighbouring rows, ended by NO_TOKEN."""

    rows: Table[EdgeRow]
    by_site: Map

    def __init__(self, draft: Draft) -> None:
        super().__init__()
        if draft:
            self.rows.extend([(x, *site) for site in draft for x in (*draft[site], NO_TOKEN)])
            _index(self)


@kernel
def _index(draft: DraftTable) -> None:
    for index in range(len(draft.rows)):
        row = draft.rows[index]
        if get(draft.by_site, pair(row.position, row.frontier)) == NONE:
            put(draft.by_site, pair(row.position, row.frontier), index)


@compiled
def drafts_any(draft: DraftTable, first_row: int, low: int, high: int) -> bool:
    """Whether a token in a range is expected to leave a site."""
    index = first_row
    while index != NONE and draft.rows[index].token != NO_TOKEN:
        if low <= draft.rows[index].token < high:
            return True
        index += 1
    return False


class Routes:
    """A search of the sites that tokens can reach from `origins`, furthest first."""

    def __init__(self, walker: Walker, origins: Iterable[Site]) -> None:
        self._walker = walker
        self._origins = list(origins)
        self._previous: dict[Site, tuple[Site, int] | None] = dict.fromkeys(self._origins)
        self._last_tokens: Draft = {}
        self.complete = True  # if so, an event that a full exploration did not find is impossible
        self.found: dict[Event, Site] = {}
        self._leads_to: dict[Site, list[Site] | None] = {}  # None where the walk sees the end

    def suggest(self, tokens: Sequence[int]) -> None:
        """Prefers these tokens from the first origin, as far as they stay on target."""
        site = self._origins[0]
        for token, successor in zip(tokens, self._walker.follow(site, tokens), strict=False):
            # A suggestion's site is better reached by it than taken as an origin.
            if successor != self._origins[0] and successor not in self._last_tokens:
                self._previous[successor] = site, token
            self._last_tokens[site] = (token,)
            self._last_tokens.setdefault(successor, ())
            site = successor

    def explore(self, goals: Collection[Event] | None) -> None:
        """Explores until every goal is found, or with None until every site is."""
        ties = count()
        # At one position, the suggestion's last site is the nearest to the goals.
        known = dict.fromkeys([*reversed(self._last_tokens), *self._previous])
        heap = [(-site[0], next(ties), site) for site in known]
        heapq.heapify(heap)
        explored = Counter[int]()
        while heap and (goals is None or not all(goal in self.found for goal in goals)):
            site = heapq.heappop(heap)[2]
            explored[site[0]] += 1
            if explored[site[0]] > MAX_SITES:
                self.complete = False
                continue
            self._walker.make_room()
            walk = self._walker.walk(site)
            for event in walk.events:
                self.found.setdefault(event, site)
            edges = [(token, (at, frontier)) for token, at, frontier in walk.edges.tolist()]
            self._leads_to[site] = None if walk.sees_end else [to for _, to in edges]
            for token, successor in edges:
                if successor not in self._previous:
                    self._previous[successor] = site, token
                    heapq.heappush(heap, (-successor[0], next(ties), successor))

    def draft(self, events: Iterable[Event]) -> Draft:
        """Returns the suggested tokens, with a route to each of `events` that has been found."""
        draft = dict(self._last_tokens)
        for event in events:
            site = self.found.get(event)
            tokens: tuple[int, ...] = ()
            while site is not None:
                known = site in draft
                draft[site] = draft.get(site, ()) + tokens
                previous = self._previous[site]
                if known or previous is None:
                    break
                site, tokens = previous[0], (previous[1],)
        return draft

    def edge_of_target(self) -> list[Site]:
        """After a full exploration, returns the origins from which to explore a longer target."""
        sites = list(self._origins)
        seen = set(sites)
        for site in sites:  # grows as it is read
            fresh = set(self._leads_to[site] or ()) - seen
            seen |= fresh
            sites += fresh
        return [site for site in sites if self._leads_to[site] is None]
