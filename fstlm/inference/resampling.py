"""Choosing a position's hypotheses by chance, so that the probabilities stay unbiased.

It follows Fearnhead and Clifford (2003) and, for transduced models, Snæbjarnarson et al. (arXiv
2608.27428). It works in generations: the arrivals, what their silent tokens lead to, and so on.

- Candidates that a search without a seed would merge form a *cluster*. One of them, drawn in
  proportion to its weight, goes on with the cluster's total.
- A cluster whose share is below the threshold survives with probability share / threshold, and its
  weight is divided by that probability. Shares have the same gains as without a seed.
- `max_hypotheses` raises the threshold until that many survive.
- Many clusters, or those under `max_hypotheses`, are thinned by systematic sampling without
  replacement. A few are thinned independently, which lets the search look ahead.
- The draft is always kept, and a run never starts again. A source with zeros can therefore give an
  estimate of zero for a possible output.

policy.py says how many a large network draws, and how the threshold rises so that a sum with
infinitely many terms ends with probability one.

Each draw is a hash of the seed and of where it is made. So every sweep draws the same, and a sweep
with guessed masses mostly keeps the hypotheses that the real one will.
"""

import math
from typing import Final

from fstlm.compiled.containers import HeapItem, mix, pair, pop, push, uniform
from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE, Row, Struct, Table, add, layout
from fstlm.inference.hypotheses import (
    Hypotheses,
    carry_draft,
    closest,
    is_drafted,
    keep,
    pending_symbols,
    risk_of,
    share_of,
)
from fstlm.inference.loops import log_add
from fstlm.inference.policy import RISK, pending_gain, seeded_limit, seeded_threshold, unseen
from fstlm.inference.shortcuts import share_factor
from fstlm.inference.traversal import NO_TOKEN

# What a draw is for.
_THINNING: Final = 1
_MERGING: Final = 2


@layout
class Cluster(Row):
    """Candidates of which one will stand for all."""

    heaviest: int  # the first of their list
    lightest: int
    logweight: float
    priority: float  # its share times a gain; inf if it must be kept
    is_drafted: bool


@layout
class Resampler(Struct):
    generation: int
    clusters: Table[Cluster]
    order: Table[HeapItem]


@compiled
def _uniform(r: Resampler, h: Hypotheses, purpose: int, cluster: Cluster) -> float:
    x = h.candidates[cluster.heaviest]
    digest = mix(mix(h.policy.seed, purpose), pair(r.generation, h.position))
    return uniform(mix(mix(digest, h.masses.contexts.rows[x.context].digest), x.token))


@compiled
def _cluster(r: Resampler, h: Hypotheses, threshold: float) -> None:
    """Groups the heap's candidates by the rule with which a search without a seed merges."""
    policy = h.policy
    r.clusters.size = h.suffixes.size = h.suffix_children.entries.size = 0
    while len(h.heap):
        index = pop(h.heap)
        x = h.candidates[index]
        group, share = h.groups[x.group], share_of(h, x.logweight)
        x.share = share  # for `share_factor`
        factor = share_factor(h, x, group) if policy.takes_shortcuts else 1.0
        home = closest(h, x, NONE)
        loss = risk_of(h, x, min(share * factor, 1.0))
        if home == NONE or loss >= threshold:
            gain = policy.vocabulary_factor if policy.merges and home == NONE else 1.0
            gain *= factor * h.gain
            if not group.has_hypothesis:  # the heaviest at each frontier is favoured
                gain *= pending_gain(pending_symbols(h, group))
                gain, group.has_hypothesis = gain if group.drafted == NONE else math.inf, True
            home = add(r.clusters, index, index, -math.inf, gain)
            if policy.merges and x.token != NO_TOKEN:
                closest(h, x, home)
        else:
            h.is_approximate, h.merged = True, h.merged + share
            h.risk += loss * unseen(policy, math.exp(x.logweight - r.clusters[home].logweight))
            h.candidates[r.clusters[home].lightest].next = index
        cluster = r.clusters[home]
        cluster.lightest, cluster.logweight = index, log_add(cluster.logweight, x.logweight)
        cluster.is_drafted = cluster.is_drafted or is_drafted(h, x)
    for index in range(len(r.clusters)):
        cluster = r.clusters[index]
        if cluster.is_drafted:
            cluster.priority = math.inf
        elif cluster.priority < math.inf:
            cluster.priority *= math.exp(min(cluster.logweight - h.logprob, 700.0))


@compiled
def _cutoff(r: Resampler, limit: int) -> float:
    """The c at which min(1, priority / c) sums to `limit`; 0 if all fit."""
    r.order.size = 0
    for index in range(len(r.clusters) if limit else 0):
        if r.clusters[index].priority < math.inf:
            push(r.order, r.clusters[index].priority, index)
    if len(r.order) <= limit:
        return 0.0
    total = 0.0
    while len(r.order):
        places = limit - len(r.order)
        priority = r.clusters[pop(r.order)].priority
        if places > 0 and priority >= total / places:
            return total / places
        total += priority
    return total / limit


@compiled
def _thin(r: Resampler, h: Hypotheses, threshold: float) -> None:
    """Keeps each light cluster with a chance in proportion to its weight, and reweights it."""
    limit = seeded_limit(h.policy, len(h.kept))
    cutoff = _cutoff(r, limit)
    is_limited = cutoff > 0 and limit == h.policy.max_hypotheses
    cutoff, places = max(cutoff, threshold), 0.0
    r.order.size = 0
    for index in range(len(r.clusters)):
        if r.clusters[index].priority < cutoff:
            # Similar clusters are neighbours, so one draw keeps about the expected number of each.
            x = h.candidates[r.clusters[index].heaviest]
            push(r.order, float(pair(x.group, x.token)), index)
            h.is_approximate, places = True, places + r.clusters[index].priority / cutoff
            priority = r.clusters[index].priority
            h.risk += RISK * priority * unseen(h.policy, priority / cutoff)
    is_systematic, point = is_limited or places > h.policy.systematic_from, -1.0
    while len(r.order):
        cluster = r.clusters[pop(r.order)]
        chance = cluster.priority / cutoff
        if point < 0 or not is_systematic:
            point = _uniform(r, h, _THINNING, cluster)
        point += chance
        if point >= 1:
            point, cluster.logweight = point - 1, cluster.logweight - math.log(chance)
        else:
            h.dropped += share_of(h, cluster.logweight)
            cluster.heaviest = NONE


@compiled
def _survivor(r: Resampler, h: Hypotheses, cluster: Cluster) -> int:
    """Draws a member of the cluster in proportion to its weight."""
    index, total = cluster.heaviest, 0.0
    top = h.candidates[index].logweight
    while index != NONE:
        x = h.candidates[index]
        x.share = math.exp(x.logweight - top)
        index, total = x.next, total + x.share
    index, point = cluster.heaviest, _uniform(r, h, _MERGING, cluster) * total
    while point >= h.candidates[index].share and index != cluster.lightest:
        index, point = h.candidates[index].next, point - h.candidates[index].share
    return index


@compiled
def resample(r: Resampler, h: Hypotheses) -> None:
    r.generation = 0
    while len(h.heap):
        threshold = seeded_threshold(h.policy, r.generation, len(h.kept))
        _cluster(r, h, threshold)
        _thin(r, h, threshold)
        for index in range(len(r.clusters)):
            cluster = r.clusters[index]
            if cluster.heaviest != NONE:
                x = h.candidates[_survivor(r, h, cluster)]
                home = keep(h, x, cluster.logweight)
                h.graph.vertices[home].logweight = cluster.logweight
                if cluster.is_drafted:
                    carry_draft(h, home, h.groups[x.group])
        r.generation += 1
