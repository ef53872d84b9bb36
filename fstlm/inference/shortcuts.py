"""Finding out what the policy's shortcuts depend on: splits, surprises and dead ends."""

import math

from fstlm.compiled.containers import get, pair
from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE
from fstlm.inference.acceptor import at
from fstlm.inference.contexts import extend
from fstlm.inference.hypotheses import Candidate, Hypotheses, looks_beyond
from fstlm.inference.loops import log_add
from fstlm.inference.masses import evaluate
from fstlm.inference.policy import REUSE_TOKENS, SURPRISE_TOKENS, split_chance, surprise_gain
from fstlm.inference.pool import Pool
from fstlm.inference.traversal import NO_TOKEN, WalkRow, walk_from


@compiled
def split_discount(h: Hypotheses, pool: Pool, walk: WalkRow) -> float:
    """A factor for the shares at a site inside a drafted token.

    However likely such an arrival is so far, what it can add further on is its weight over that of
    the whole token, times the small chance of the remaining pieces.
    """
    w = h.masses.walker
    there, whole, heaviest, token = w.acceptor.length + 1, -math.inf, -math.inf, NO_TOKEN
    for index in range(len(pool.arrivals)):
        x = pool.arrivals[index]
        if not h.position < x.position <= there:
            continue
        if get(h.masses.draft.by_site, pair(x.position, x.frontier)) != NONE:
            if x.position < there:
                there, whole, heaviest = x.position, -math.inf, -math.inf
            whole = log_add(whole, x.logweight)
            if x.logweight > heaviest:
                heaviest, token = x.logweight, x.token
    if token == NO_TOKEN or walk.sees_end or walk.silent:
        return 1.0
    # One that can pass the draft's next site may have a better spelling of the whole word.
    for index in range(walk.first_edge, walk.first_edge + walk.edges):
        if w.edges[index].position > there:
            return 1.0
    is_asked = False
    for position in range(h.position, there):
        is_asked = is_asked or at(w.acceptor, position).is_asked
    spelling = w.trie.spellings[token]
    chance = split_chance(spelling.length, spelling.starts_word, is_asked)
    return math.exp(min(math.log(chance) + h.logprob - whole, 0.0))


@compiled
def draft_gain(h: Hypotheses, pool: Pool) -> float:
    """The gain for what the draft spends from its next site to the end of a word."""
    m, position, frontier, surprise = h.masses, NONE, NONE, 0.0
    context, token = pool.drafted_context, pool.drafted_token
    for index in range(len(pool.arrivals)):
        x = pool.arrivals[index]
        if x.token == NO_TOKEN or (x.context == context and x.token == token):
            position, frontier, context, token = x.position, x.frontier, x.context, x.token
    if position == NONE:
        return 1.0
    for _ in range(SURPRISE_TOKENS):
        row = get(m.draft.by_site, pair(position, frontier))
        following = NO_TOKEN if row == NONE else m.draft.rows[row].token
        if following == NO_TOKEN or (
            position > pool.position and m.walker.trie.spellings[following].starts_word
        ):
            break
        context, token = extend(m.contexts, context, token), following
        found = evaluate(m, context, walk_from(m.walker, position, frontier), row)
        walk, position = m.walker.walks[found.walk], NONE
        for offset in range(walk.edges):
            edge = m.walker.edges[walk.first_edge + offset]
            if edge.token == token:
                position, frontier = edge.position, edge.frontier
                surprise -= m.logs[found.first_mass + offset]
    return surprise_gain(h.policy, surprise)


@compiled
def _goes_on(h: Hypotheses, parent: int) -> float:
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
    """Scores a silent token that leads no further as the last time that it came."""
    # A run of silent tokens must grow less likely, or it would never end.
    if x.parent == NONE or h.kept[x.parent].silent_tokens:
        return
    if x.logp > _goes_on(h, x.parent) + math.log(h.policy.reuse_ratio):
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
