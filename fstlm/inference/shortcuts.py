"""Applying the shortcuts of policy.py: split tokens, surprises and silent tokens."""

import math

from fstlm.compiled.containers import get, pair
from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE
from fstlm.inference.acceptor import at
from fstlm.inference.contexts import extend
from fstlm.inference.hypotheses import (
    Candidate,
    FrontierGroup,
    Hypotheses,
    is_drafted,
    looks_beyond,
    walk_of,
)
from fstlm.inference.loops import log_add
from fstlm.inference.masses import evaluate
from fstlm.inference.policy import (
    MANY_EDGES,
    REUSE_TOKENS,
    SURPRISE_DECAY,
    SURPRISE_TOKENS,
    USUAL_SURPRISE,
    split_chance,
    surprise_gain,
)
from fstlm.inference.pool import Pool
from fstlm.inference.traversal import NO_TOKEN, walk_from


@compiled
def _surprise_ahead(h: Hypotheses, pool: Pool) -> float:
    """What the draft's next tokens cost beyond the usual, the nearest counting most."""
    m, position, frontier, surprise, weight = h.masses, NONE, NONE, 0.0, 1.0
    context, token = pool.drafted_context, pool.drafted_token
    for index in range(len(pool.arrivals)):
        x = pool.arrivals[index]
        if x.token == NO_TOKEN or (x.context == context and x.token == token):
            position, frontier, context, token = x.position, x.frontier, x.context, x.token
    for _ in range(SURPRISE_TOKENS):
        row = NONE if position == NONE else get(m.draft.by_site, pair(position, frontier))
        following = NO_TOKEN if row == NONE else m.draft.rows[row].token
        if following == NO_TOKEN:
            break
        context, token = extend(m.contexts, context, token), following
        found = evaluate(m, context, walk_from(m.walker, position, frontier), row)
        walk, position = m.walker.walks[found.walk], NONE
        for offset in range(walk.edges):
            edge = m.walker.edges[walk.first_edge + offset]
            if edge.token == token:
                position, frontier = edge.position, edge.frontier
                surprise += weight * max(-m.logs[found.first_mass + offset] - USUAL_SURPRISE, 0.0)
        weight *= SURPRISE_DECAY
    return surprise


@compiled
def look_ahead(h: Hypotheses, pool: Pool) -> None:
    """Sets `ahead` and `gain` for the pool's position, if anything has arrived there."""
    w, ahead, live, has_arrival = h.masses.walker, h.ahead, -math.inf, False
    for index in range(len(pool.arrivals)):
        has_arrival = has_arrival or pool.arrivals[index].position == pool.position
    if not has_arrival:
        return
    ahead.position, ahead.token, heaviest = w.acceptor.length + 1, NO_TOKEN, -math.inf
    for index in range(len(pool.arrivals)):
        x = pool.arrivals[index]
        live = log_add(live, x.logweight)
        if not pool.position < x.position <= ahead.position:
            continue
        if get(h.masses.draft.by_site, pair(x.position, x.frontier)) != NONE:
            if x.position < ahead.position:
                ahead.position, ahead.logshare, heaviest = x.position, -math.inf, -math.inf
            ahead.logshare = log_add(ahead.logshare, x.logweight - pool.logprob)
            if x.logweight > heaviest:
                heaviest, ahead.token = x.logweight, x.token
    ahead.arrivals_scale = math.exp(min(max(pool.logprob - live, 0.0), 100.0))
    for index in range(len(pool.events)):
        if pool.events[index].position >= w.acceptor.length - 1:
            live = log_add(live, pool.events[index].logp)
    if not h.chooses:
        ahead.scale = math.exp(min(max(pool.logprob - live, 0.0), 100.0))
    ahead.is_asked = False
    for position in range(pool.position, min(ahead.position, w.acceptor.length)):
        ahead.is_asked = ahead.is_asked or at(w.acceptor, position).is_asked
        if ahead.is_asked:
            break
    if h.policy.weighs_surprise:
        h.gain = surprise_gain(h.policy, _surprise_ahead(h, pool))


@compiled
def _passes_draft(h: Hypotheses, group: FrontierGroup) -> bool:
    """Whether a token from here can pass the draft's next site, as a better spelling may."""
    if group.passes_draft == NONE:
        walk = walk_of(h, group)
        group.passes_draft = walk.sees_end or walk.silent > 0
        for index in range(walk.first_edge, walk.first_edge + walk.edges):
            if h.masses.walker.edges[index].position > h.ahead.position:
                group.passes_draft = 1
    return group.passes_draft == 1


@compiled
def share_factor(h: Hypotheses, x: Candidate, group: FrontierGroup) -> float:
    """Returns the factor from a candidate's share of the prefix to its likely share further on.

    At the draft's site, only the arrivals that are still on target compete with it. Inside a
    drafted token, it has yet to write the remaining pieces, whose chance is small.
    """
    ahead, spellings = h.ahead, h.masses.walker.trie.spellings
    if h.policy.keeps_heaviest and group.drafted != NONE and walk_of(h, group).silent > MANY_EDGES:
        return ahead.arrivals_scale  # only deleted tokens lead to some next symbols: ' -' to ' '
    if group.drafted != NONE or is_drafted(h, x) or ahead.token == NO_TOKEN:
        return ahead.scale
    whole, passing = spellings[ahead.token], 1.0 if ahead.is_asked else h.policy.split_gain
    is_first = whole.starts_word and spellings[x.token].starts_word
    chance = passing * split_chance(whole.length, is_first, ahead.is_asked)
    inside = math.exp(min(math.log(chance) - ahead.logshare, 0.0))
    # This test needs a walk, which is not worth making for most candidates.
    may_matter = inside < passing and x.share * passing * h.gain > h.policy.threshold
    return passing if group.ending or (may_matter and _passes_draft(h, group)) else inside


@compiled
def _next_symbol_logp(h: Hypotheses, parent: int) -> float:
    """The log probability that a hypothesis's next token writes the target's next symbol."""
    m, kept = h.masses, h.kept[parent]
    walk, symbol = m.walker.walks[kept.walk], at(m.walker.acceptor, h.position).symbol
    for offset in range(walk.events):
        event = m.walker.events[walk.first_event + offset]
        if event.position == h.position and event.symbol == symbol:
            return m.logs[kept.first_mass + walk.edges + offset]
    return -math.inf


@compiled
def reuse_context(h: Hypotheses, x: Candidate) -> None:
    """Gives a silent token that leads no further the context from the last time that it came."""
    # A run of silent tokens must grow less likely, or it would never end.
    if x.parent == NONE or h.kept[x.parent].silent_tokens:
        return
    if x.logp > _next_symbol_logp(h, x.parent) + math.log(h.policy.reuse_ratio):
        return
    rows, spellings = h.masses.contexts.rows, h.masses.walker.trie.spellings
    earlier = now = rows[x.context]
    for _ in range(REUSE_TOKENS):
        if earlier.parent == NONE or earlier.token == x.token:
            break
        earlier = rows[earlier.parent]
    if earlier.token != x.token or rows[earlier.parent].parent == NONE:
        return
    if spellings[now.token].ends_in_digit or spellings[rows[earlier.parent].token].ends_in_digit:
        return  # '1,' and 'one,' go on very differently
    if not looks_beyond(h, x.group, x.group + 1, True):
        x.context, h.is_approximate, h.merged = earlier.parent, True, h.merged + x.share
