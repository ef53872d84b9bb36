"""Choosing a position's hypotheses without a seed, by the rules of policy.py.

Candidates are taken heaviest first, and are merged if possible before they are dropped. An exact
search merges only those with equal contexts, and drops nothing.
"""

import math

from fstlm.compiled.containers import get, pair, pop, put
from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE, add
from fstlm.inference.contexts import extend
from fstlm.inference.endings import count_ending
from fstlm.inference.hypotheses import (
    Candidate,
    FrontierGroup,
    Hypotheses,
    carry_draft,
    closest,
    is_drafted,
    keep,
    pending_symbols,
    risk_of,
    share_of,
)
from fstlm.inference.loops import follow_links, log_add
from fstlm.inference.policy import UNDECIDED_THRESHOLDS, crowding, pending_gain, risk
from fstlm.inference.shortcuts import reuse_context, share_factor
from fstlm.inference.traversal import NO_TOKEN
from fstlm.inference.undecided import weigh


@compiled
def _join(h: Hypotheses, x: Candidate, home: int) -> None:
    if is_drafted(h, x):
        carry_draft(h, home, h.groups[x.group])
    if x.parent == NONE:
        h.graph.vertices[home].logweight = log_add(h.graph.vertices[home].logweight, x.logp)
    else:
        parent = h.graph.vertices[x.parent]
        parent.link = add(h.graph.links, home, x.logp, parent.link)


@compiled
def _place_light(h: Hypotheses, index: int, home: int) -> None:
    """Merges a list of light candidates into a hypothesis. Without one, they go no further."""
    while index != NONE:
        x = h.candidates[index]
        if home != NONE:
            h.merged += x.share
            _join(h, x, home)
        else:
            if h.groups[x.group].ending and not h.masses.walker.acceptor.is_open:
                h.merged, x.is_ended = h.merged + x.share, True
            else:
                h.dropped += x.share
            if x.parent != NONE:
                h.graph.vertices[x.parent].leak += math.exp(x.logp)
        index = x.next


@compiled
def _has_room(h: Hypotheses) -> bool:
    return not 0 < h.policy.max_hypotheses <= len(h.kept)


@compiled
def _among_peers(h: Hypotheses, group: FrontierGroup, share: float) -> float:
    """A share, as a part of what the candidates with as much lead have together."""
    if not group.lead:
        return share
    peers = h.endings.peers[group.lead]
    return share / peers if share < peers else 1.0


@compiled
def _risks_too_much(h: Hypotheses, loss: float, threshold: float) -> bool:
    """Whether a candidate must be kept. If not, its `loss` is added to the position's risk."""
    if loss >= threshold and _has_room(h):
        return True
    h.risk += loss
    return False


@compiled
def _is_worth_keeping(
    h: Hypotheses, x: Candidate, group: FrontierGroup, twin: int, share: float
) -> bool:
    policy, acceptor = h.policy, h.masses.walker.acceptor
    is_first = not group.has_hypothesis
    if (twin == NONE and is_drafted(h, x)) or (is_first and group.drafted != NONE):
        return True
    if policy.keeps_heaviest and not len(h.kept):
        return True
    if h.uses_endings:
        share = _among_peers(h, group, x.share)
        gain = 1.0 if h.shared_tokens else policy.ending_gain
        loss = risk(policy, share, h.shared_tokens, is_drafted(h, x), gain)
        return _risks_too_much(h, loss, policy.threshold)
    if group.ending:
        return x.share * group.gain >= UNDECIDED_THRESHOLDS * policy.threshold and _has_room(h)
    loss = risk_of(h, x, share)
    if is_first and group.heaviest_light == NONE:
        # Output beyond the last position that is asked about is worth nothing.
        last = acceptor.positions[acceptor.length - acceptor.first]
        asks_more = last.has_rivals or last.is_boundary or len(acceptor.following) > 0
        room = acceptor.length + asks_more - h.position
        loss *= group.gain or pending_gain(min(pending_symbols(h, group), room))
    is_alike = twin != NONE or h.masses.walker.trie.spellings[x.token].ends_in_digit
    crowd = 1.0 if is_drafted(h, x) else crowding(policy, len(h.kept), is_alike)
    return _risks_too_much(h, loss, policy.threshold * crowd)


@compiled
def _set_aside(h: Hypotheses, index: int, group: FrontierGroup, factor: float) -> bool:
    """Lists a light candidate. Returns whether those listed are now worth a hypothesis together."""
    x = h.candidates[index]
    group.light_share += x.share
    if group.heaviest_light == NONE:
        group.heaviest_light = index
    else:
        x.next, group.other_light = group.other_light, index
    if h.chooses and group.ending:
        return False
    share = _among_peers(h, group, group.light_share) if h.uses_endings else group.light_share
    return share * max(factor, 1.0) > group.light_needed and _has_room(h)


@compiled
def _count_endings(h: Hypotheses) -> None:
    """Counts the endings of the candidates not kept. The hypotheses must have their weights."""
    for index in range(len(h.candidates)):
        x = h.candidates[index]
        if x.is_ended:
            before = 0.0 if x.parent == NONE else h.graph.vertices[x.parent].logweight
            share = math.exp(before + x.logp - h.logprob)
            count_ending(h.endings, h.masses.walker, h.position, h.groups[x.group].ending, share)


@compiled
def prune(h: Hypotheses) -> None:
    policy, m, taken = h.policy, h.masses, 0
    takes_shortcuts = policy.takes_shortcuts and not h.uses_endings
    while taken < len(h.candidates):
        index, taken = taken if policy.is_exact else pop(h.heap), taken + 1
        x = h.candidates[index]
        group, logweight, equals, for_light = h.groups[x.group], x.logweight, NONE, False
        if h.chooses:
            weigh(h, x, group)
        if policy.is_exact or x.token == NO_TOKEN:
            equals = pair(extend(m.contexts, x.context, x.token), x.group)
            home = get(h.by_context, equals)
        else:
            x.share = min(share_of(h, x.logweight) * (group.scale or 1.0), 1.0)
            is_rival = takes_shortcuts and group.drafted == NONE and not is_drafted(h, x)
            factor = share_factor(h, x, group) if takes_shortcuts else 1.0
            share, x.share = min(x.share * factor, 1.0), x.share * min(factor, 1.0)
            home = closest(h, x, NONE)
            if _is_worth_keeping(h, x, group, home, share):
                home = NONE
                if is_rival and policy.reuse_ratio:
                    reuse_context(h, x)
            elif home != NONE:
                h.is_approximate, h.merged = True, h.merged + x.share
            else:
                group = h.groups[group.light_group]
                h.is_approximate, for_light = True, _set_aside(h, index, group, factor)
                if not for_light:
                    continue
                x = h.candidates[group.heaviest_light]
                logweight = h.logprob + math.log(group.light_share / (group.scale or 1.0))
        if home == NONE:
            home = keep(h, x, logweight)
            if equals != NONE:
                put(h.by_context, equals, home)
            else:
                closest(h, x, home)
        _join(h, x, home)
        if for_light:
            _place_light(h, group.other_light, home)
            group.heaviest_light = group.other_light = NONE
            group.light_home, group.light_share = home, 0.0
            group.light_needed *= 4
    for index in range(len(h.groups)):
        group = h.groups[index]
        _place_light(h, group.heaviest_light, group.light_home)
        _place_light(h, group.other_light, group.light_home)
    if len(h.graph.links):
        follow_links(h.graph)
    if h.uses_endings or h.chooses:
        _count_endings(h)
