"""Which outputs are possible at all, and by which tokens. No probability is looked at."""

import heapq
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from typing import TypeAlias

from fstlm.inference.target import Event
from fstlm.inference.walk import Site, Walker
from fstlm.sources.vocabulary import Vocabulary

Draft: TypeAlias = dict[Site, tuple[int, ...]]
"""Sites that a search must not lose, each with the tokens expected to leave it."""

_MAX_SITES = 300  # at one position; a step function may have no end of them


class Routes:
    """A search of the sites that tokens can reach from `origins`, furthest first."""

    def __init__(self, walker: Walker, origins: Iterable[Site]) -> None:
        self._walker = walker
        self._origins = list(origins)
        self._previous: dict[Site, tuple[Site, int] | None] = dict.fromkeys(self._origins)
        self._last_tokens: Draft = {}
        self.complete = True  # so an event that a full exploration did not find is impossible
        self.found: dict[Event, Site] = {}
        self._leads_to: dict[Site, list[Site] | None] = {}  # None where the walk sees the end

    def suggest(self, tokens: Sequence[int], vocabulary: Vocabulary) -> None:
        """Prefers these tokens from the first origin, as far as they stay on target."""
        site = self._origins[0]
        for token in tokens:
            successor = self._walker.follow(site, vocabulary.spellings[token])
            if successor is None:
                break
            # A suggestion's site is better reached by it than taken as an origin.
            if successor != self._origins[0] and successor not in self._last_tokens:
                self._previous[successor] = site, token
            self._last_tokens[site] = (token,)
            self._last_tokens.setdefault(successor, ())
            site = successor

    def explore(self, goals: Collection[Event] | None) -> None:
        """Goes on until every goal is found; with None, until every site is."""
        ties = count()
        heap = [(-site[0], next(ties), site) for site in self._previous]
        heapq.heapify(heap)
        crowds: dict[int, int] = {}
        while heap and (goals is None or not all(goal in self.found for goal in goals)):
            site = heapq.heappop(heap)[2]
            crowds[site[0]] = crowds.get(site[0], 0) + 1
            if crowds[site[0]] > _MAX_SITES:
                self.complete = False
                continue
            walk = self._walker.walk(site)
            for event in walk.events:
                self.found.setdefault(event, site)
            edges = walk.silent + walk.edges
            self._leads_to[site] = None if walk.sees_end else [to for _, to in edges]
            for token, successor in edges:
                if successor not in self._previous:
                    self._previous[successor] = site, token
                    heapq.heappush(heap, (-successor[0], next(ties), successor))

    def draft(self, events: Iterable[Event]) -> Draft:
        """The suggestion, and a route to each of `events` that has been found."""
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
        """After a full exploration, the origins from which to explore any longer target."""
        sites = list(self._origins)
        seen = set(sites)
        for site in sites:  # grows as it is read
            fresh = set(self._leads_to[site] or ()) - seen
            seen |= fresh
            sites += fresh
        return [site for site in sites if self._leads_to[site] is None]
