"""Choosing a position's hypotheses by chance, so that every expected weight stays what it was.

After Fearnhead and Clifford (2003) and, for transduced models, Snæbjarnarson et al. (arXiv
2608.27428).
"""

import math
from collections.abc import Iterator
from hashlib import blake2b

from fstlm.automata.determinize import Frontier
from fstlm.inference.loops import log_add
from fstlm.inference.pool import Arrival
from fstlm.inference.settling import Settlement, pending_gain
from fstlm.inference.suffixes import Suffixes

# Past this many silent tokens in a row the threshold rises, so that even a loop that is never left
# is given up with probability one. It rises as a power, not exponentially, which keeps the variance
# finite for every loop that is left.
_PATIENCE, _RISE = 1024, 1e-3
# Systematic sampling varies less, but any change of weight changes all its choices, so looking
# ahead fails: GPT-2 through Treebank took several times the passes. A crowd fills a pass anyway.
_CROWD = 32
_LEAST_THRESHOLD = 1e-12  # when only `max_hypotheses` limits the search


class _Group:
    """Arrivals of which one will stand for all. The first is the heaviest."""

    __slots__ = ("drafted", "logweight", "members", "priority")

    def __init__(self, gain: float) -> None:
        self.members: list[Arrival] = []
        self.logweight = -math.inf
        self.drafted = False
        self.priority = gain  # times its share, once that is known; inf if it must be kept


class Resampling(Settlement):
    """Works in generations: the arrivals, what their silent tokens lead to, and so on.

    Each draw is a hash of the seed and of where it is made. So every sweep draws the same, and a
    sweep with guessed masses mostly keeps the hypotheses that the real one will.
    """

    def _settle(self, arrivals: list[Arrival]) -> None:
        self._generation = 0
        self._frontiers: set[Frontier] = set()
        while arrivals:
            threshold = self._threshold()
            groups = self._merge(arrivals, threshold)
            arrivals = []
            for group, logweight in self._thin(groups, threshold):
                survivor = self._survivor(group)
                kept = self._hypothesis(self._context(survivor), survivor[3])
                kept.logweight = logweight
                if group.drafted:
                    self._carry_draft(kept, survivor[3])
                arrivals += [
                    (logweight + mass, kept.context, token, site[1])
                    for (token, site), mass in zip(
                        kept.walk.silent, kept.masses.silent, strict=True
                    )
                    if self._matters(logweight + mass, site[1])
                ]
            self._generation += 1

    def _threshold(self) -> float:
        crowding = len(self.kept) / (self._source.max_live / 4)
        overload = max(1.0, self._generation / _PATIENCE, crowding)
        return max(self._settings.threshold, _LEAST_THRESHOLD) + _RISE * (overload**4 - 1)

    def _merge(self, arrivals: list[Arrival], threshold: float) -> list[_Group]:
        """Groups arrivals by the rule that a search without a seed merges them by."""
        groups: list[_Group] = []
        suffixes: Suffixes[_Group] = Suffixes()
        for arrival in sorted(arrivals, key=lambda arrival: -arrival[0]):
            logweight, before, token, frontier = arrival
            group, shared = suffixes.closest((token, frontier), before) if before else (None, 0)
            share = self._share(logweight)
            if group is None or self._risk(arrival, share, shared) >= threshold:
                caution = self._caution if self._settings.merge and not shared else 1.0
                group = _Group(self._gain(frontier) * caution)
                groups.append(group)
                if before and self._settings.merge:
                    suffixes.add((token, frontier), before, group)
            else:
                self.approximate = True
                self.merged += share
            group.members.append(arrival)
            group.logweight = log_add(group.logweight, logweight)
            group.drafted |= self._is_drafted(arrival)
        for group in groups:
            if group.drafted:
                group.priority = math.inf
            elif group.priority < math.inf:
                group.priority *= math.exp(min(group.logweight - self._logprob, 700.0))
        return groups

    def _gain(self, frontier: Frontier) -> float:
        """Favours the heaviest arrival at each frontier."""
        if frontier in self._frontiers:
            return 1.0
        self._frontiers.add(frontier)
        return math.inf if self._on_draft(frontier) else pending_gain(frontier)

    def _thin(self, groups: list[_Group], threshold: float) -> Iterator[tuple[_Group, float]]:
        """Keeps each light group with a chance in proportion to its weight, and makes up for it."""
        limit = self._settings.max_hypotheses
        priorities = [group.priority for group in groups if group.priority < math.inf]
        cutoff = max(threshold, _cutoff(priorities, limit) if limit else 0.0)
        light = [group for group in groups if group.priority < cutoff]
        yield from ((group, group.logweight) for group in groups if group.priority >= cutoff)
        self.approximate |= bool(light)
        places = sum(group.priority for group in light) / cutoff
        crowded = places > _CROWD or bool(limit and len(priorities) > limit)
        for group, kept in (self._systematic if crowded else self._independent)(light, cutoff):
            if kept:
                yield group, group.logweight - math.log(group.priority / cutoff)
            else:
                self.dropped += self._share(group.logweight)

    def _systematic(self, groups: list[_Group], cutoff: float) -> Iterator[tuple[_Group, bool]]:
        """One draw for all. Like groups are neighbours, so each kind keeps about its due."""
        # By weight and not by hash, which differs between processes for named symbols.
        frontiers = {f: i for i, f in enumerate({g.members[0][3]: None for g in groups})}
        point = self._uniform("thin", groups[0]) if groups else 0.0
        for group in sorted(groups, key=lambda g: (frontiers[g.members[0][3]], g.members[0][2])):
            crossed, point = divmod(point + group.priority / cutoff, 1)
            yield group, crossed > 0

    def _independent(self, groups: list[_Group], cutoff: float) -> Iterator[tuple[_Group, bool]]:
        return ((group, self._uniform("thin", group) < group.priority / cutoff) for group in groups)

    def _survivor(self, group: _Group) -> Arrival:
        """A member, drawn in proportion to its weight."""
        if len(group.members) > 1:
            point = self._uniform("merge", group)
            for member in group.members:
                point -= math.exp(member[0] - group.logweight)
                if point < 0:
                    return member
        return group.members[0]

    def _uniform(self, purpose: str, group: _Group) -> float:
        _, before, token, _ = group.members[0]
        place = self._position, self._generation, before and before.digest, token
        key = repr((self._settings.seed, purpose, place)).encode()
        return int.from_bytes(blake2b(key, digest_size=6).digest()) / (1 << 48)


def _cutoff(priorities: list[float], limit: int) -> float:
    """The c at which min(1, priority / c) sums to `limit`; 0 if all fit."""
    if len(priorities) <= limit:
        return 0.0
    ordered = sorted(priorities)
    light = len(ordered) - limit
    total = math.fsum(ordered[:light])
    for places, priority in enumerate(ordered[light:]):
        if places and priority >= total / places:
            return total / places
        total += priority
    return total / limit
