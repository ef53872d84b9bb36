"""The hypotheses at one position, and what pruning.py and resampling.py both need to choose them.

A *hypothesis* is a set of source prefixes that end at a token, and are scored with one context from
here on. Each arrival is a *candidate* for becoming one. A hypothesis's silent tokens add more
candidates at the same position.
"""

import math
from typing import Final

from fstlm.automata.determinize import ending, longest_pending
from fstlm.compiled.containers import HeapItem, Map, get, pair, push, put
from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import (
    NONE,
    Fields,
    Row,
    Struct,
    Table,
    add,
    allow_interrupt,
    ask,
    layout,
)
from fstlm.errors import LimitError
from fstlm.inference.contexts import extend
from fstlm.inference.endings import Endings, add_peer, clear, lead_of, on_target
from fstlm.inference.loops import WeightGraph
from fstlm.inference.masses import REQUESTED, WAITING, Masses, evaluate
from fstlm.inference.policy import (
    CROWD,
    LIGHT_THRESHOLDS,
    MANY_EDGES,
    MAX_LAZY_ARCS,
    MAX_SITES,
    Policy,
    risk,
)
from fstlm.inference.pool import Pool
from fstlm.inference.traversal import NO_TOKEN, WalkRow, walk_from

_LIVE: Final = 0
_SILENT: Final = 1
_LAZY: Final = 2


@layout
class Candidate(Row):
    logweight: float
    context: int
    token: int
    group: int
    parent: int  # the hypothesis of this position that it left by a silent token; or NONE
    logp: float  # its weight, relative to the parent's if it has one
    share: float  # after any discount
    next: int  # in a list of candidates that go together
    is_ended: bool  # it is taken to write its frontier's ending
    undecided: int  # its tokens since it left the target, if the machine chooses


@layout
class FrontierGroup(Row):
    """The candidates at one frontier."""

    frontier: int
    drafted: int  # its first row in the draft; or NONE
    has_hypothesis: bool
    has_left_draft: bool
    passes_draft: int  # whether its walk leads beyond the draft's next site; NONE until it is known
    # The light candidates that end like no hypothesis here.
    heaviest_light: int
    other_light: int
    light_share: float
    light_needed: float  # the total share at which they are pooled into the heaviest
    light_home: int
    # The group that lists its light candidates: itself, or the first with the same ending.
    light_group: int
    # Only if the machine chooses.
    scale: float  # a factor for its shares; 0 until it is known
    gain: float
    covered: int  # how much of its ending is on target
    # Only if the hypotheses use endings.
    lead: int
    ending: int  # 0 if it is empty, or if there is none


@layout
class Hypothesis(Row):
    """A candidate that was kept. Its weight is in the graph's vertex with the same index."""

    context: int
    frontier: int
    walk: int
    first_mass: int
    silent_tokens: int  # in a row, before it
    is_waiting: bool
    lead: int
    undecided: int


@layout
class SuffixNode(Row):
    """A node in a trie of contexts read backwards, each expanded only as far as is needed."""

    value: int  # the first that was added at or below it
    unread: int  # the rest of that one's history; or NONE


@layout
class DraftAhead(Fields):
    """What the shortcuts need to know about the arrivals and the draft's next site."""

    scale: float  # the probability of the target so far, over the weight that is still on target
    arrivals_scale: float  # the same ratio, without the tokens that have passed the target's end
    position: int  # of the draft's next site
    token: int  # the heaviest token that has reached that site; or NO_TOKEN
    logshare: float  # the log of the total share that has reached it
    is_asked: bool  # whether a prefix between here and there is asked for


@layout
class Hypotheses(Struct):
    policy: Policy
    masses: Masses
    graph: WeightGraph
    position: int
    logprob: float
    floor: float  # the log weight below which a candidate is ignored, unless it is at the draft
    drafted_context: int
    drafted_token: int
    is_approximate: bool
    gain: float  # for the surprise that is to come
    merge_gain: float
    ahead: DraftAhead
    dropped: float  # as shares
    merged: float
    risk: float  # of the candidates that were not kept
    # The total share of the rivals whose masses are guessed, since the sweep began to look ahead.
    guessed_share: float
    candidates: Table[Candidate]
    heap: Table[HeapItem]  # the heaviest first; an exact search needs no order
    groups: Table[FrontierGroup]
    by_frontier: Map
    kept: Table[Hypothesis]
    by_context: Map
    suffixes: Table[SuffixNode]
    suffix_children: Map
    silent_frontiers: Map
    shared_tokens: int  # found by `closest`
    limits_arcs: bool
    first_lazy_arc: int  # how many had been made before this position
    chooses: bool
    leaders: Table[float]  # if so, for each lead, the greatest share with at least that lead
    uses_endings: bool
    endings: Endings

    def __init__(self, policy: Policy, masses: Masses) -> None:
        super().__init__()
        self.policy, self.masses, self.graph = policy, masses, WeightGraph()
        # A step function gets no such limit, since its user may expect that much work.
        self.limits_arcs = policy.is_exact and masses.walker.determinizer.front.machine.is_finite
        is_plain = policy.is_seeded or policy.is_exact or masses.walker.holds_words
        self.chooses = masses.walker.determinizer.machine.chooses and not is_plain
        self.uses_endings = masses.walker.holds_words and not (policy.is_seeded or policy.is_exact)
        thinner, waits = masses.thinner, self.uses_endings or self.chooses
        if waits:
            policy.allow_for_waiting_output()
        thinner.cutoff, thinner.has_merged = 0.0, False
        if waits or policy.takes_shortcuts:
            thinner.cutoff, thinner.least_edges = policy.light_edge, 0 if waits else MANY_EDGES
            thinner.by_ending = waits or (policy.is_seeded and masses.walker.holds_words)
            thinner.is_seeded, thinner.seed = policy.is_seeded, policy.seed
        self.ahead.scale = 1.0

    def refuse(self, limit: int) -> int:
        source, policy = self.masses.contexts.source, self.policy
        remedy = f"raise the threshold from {policy.threshold:g}"
        d = self.masses.walker.determinizer
        if policy.is_exact and (d.machine.chooses or limit == _LAZY):
            remedy = (
                "the transducer leaves too many texts undecided for an exact sum, so ask only for "
                "whole strings, with score or logprob, or use a network and a threshold above 0"
            )
        elif source.finite_state:
            remedy = "use a source with less memory"
        elif not source.batch_size:
            remedy += ", or declare the source's memory"
        what = f"{policy.max_live:,} hypotheses"
        if limit == _SILENT:
            what = f"{policy.max_silent_tokens:,} tokens in a row that write nothing"
        elif limit == _LAZY:
            what = f"{MAX_LAZY_ARCS:,} arcs made on demand"
        raise LimitError(
            f"the sum passes the work limit of {what} at position {self.position} of the "
            f"output; {remedy}"
        )


@compiled
def _find_lead_and_ending(h: Hypotheses, group: FrontierGroup) -> None:
    w = h.masses.walker
    group.lead = lead_of(w, h.position, group.frontier)
    h.endings.sees_end = h.endings.sees_end or h.position + group.lead == w.acceptor.length
    found = ending(w.determinizer, group.frontier)
    output = w.determinizer.sequences[max(found, 0)]
    length = output.end - output.start - 1  # without END
    if length > 0:
        group.ending = found
        if on_target(w, h.position, output.start, length) == length:
            if get(h.endings.groups, found) == NONE:
                put(h.endings.groups, found, group.light_group)
            group.light_group = get(h.endings.groups, found)


@compiled
def _propose(
    h: Hypotheses, logweight: float, context: int, token: int, frontier: int, parent: int
) -> int:
    """Adds a candidate, unless it is too light to matter."""
    group = get(h.by_frontier, frontier)
    if group == NONE:
        drafted = get(h.masses.draft.by_site, pair(h.position, frontier))
        needed = LIGHT_THRESHOLDS * h.policy.threshold
        group = add(h.groups, frontier, drafted, False, False, NONE, NONE, NONE, 0.0, needed, NONE)
        h.groups[group].light_group = put(h.by_frontier, frontier, group)
        if h.uses_endings:
            _find_lead_and_ending(h, h.groups[group])
    lead = h.groups[group].lead
    if logweight <= (h.floor if h.groups[group].drafted == NONE and not lead else -math.inf):
        return NONE
    if lead:
        before = 0 if parent == NONE else h.kept[parent].lead
        add_peer(h.endings, before, lead, math.exp(logweight - h.logprob))
    index = add(h.candidates, logweight, context, token, group, parent, logweight, next=NONE)
    if not h.policy.is_exact:
        is_draft = context == h.drafted_context and token == h.drafted_token
        push(h.heap, -logweight - h.policy.draft_rank * is_draft, index)
    return index


@compiled
def gather(h: Hypotheses, pool: Pool, is_guessing: bool) -> None:
    """Clears the hypotheses, and takes the arrivals at the pool's position as the candidates."""
    h.position, h.logprob = pool.position, pool.logprob
    most = max(h.gain, 1.0) * h.ahead.scale
    ignored = h.policy.ignored_share / most if is_guessing and not h.chooses else 0.0
    h.floor = pool.logprob + math.log(ignored)
    h.drafted_context, h.drafted_token = pool.drafted_context, pool.drafted_token
    h.is_approximate, h.dropped, h.merged, h.risk = False, 0.0, 0.0, 0.0
    h.candidates.size = h.heap.size = h.groups.size = h.kept.size = h.suffixes.size = 0
    h.by_frontier.entries.size = h.by_context.entries.size = h.suffix_children.entries.size = 0
    h.graph.vertices.size = h.graph.links.size = h.leaders.size = 0
    h.first_lazy_arc = len(h.masses.walker.determinizer.front.visited.entries)
    clear(h.endings)
    if not h.masses.batch_size:
        h.masses.logs.size = h.masses.evaluations.size = 0
    for index in range(len(pool.arrivals)):
        x = pool.arrivals[index]
        if x.position == pool.position:
            _propose(h, x.logweight, x.context, x.token, x.frontier, NONE)


@compiled
def share_of(h: Hypotheses, logweight: float) -> float:
    return math.exp(logweight - h.logprob) if logweight < h.logprob else 1.0


@compiled
def is_drafted(h: Hypotheses, x: Candidate) -> bool:
    return x.token == NO_TOKEN or (x.context == h.drafted_context and x.token == h.drafted_token)


@compiled
def risk_of(h: Hypotheses, x: Candidate, share: float) -> float:
    """Returns the risk of not keeping a candidate. `closest` must have been called for it."""
    gain = h.merge_gain if h.shared_tokens else h.gain
    return risk(h.policy, share, h.shared_tokens, is_drafted(h, x), gain)


@compiled
def pending_symbols(h: Hypotheses, group: FrontierGroup) -> int:
    return longest_pending(h.masses.walker.determinizer, group.frontier, True)


@compiled
def walk_of(h: Hypotheses, group: FrontierGroup) -> WalkRow:
    return h.masses.walker.walks[walk_from(h.masses.walker, h.position, group.frontier)]


@compiled
def looks_beyond(h: Hypotheses, first_group: int, end_group: int, by_writing: bool) -> bool:
    """Whether some groups' candidates can see the target's end, at once or after silent tokens.

    With `by_writing`, a token that leads to a later position counts too.
    """
    w, found, index = h.masses.walker, h.silent_frontiers, 0
    found.entries.size = 0
    for group in range(first_group, end_group):
        put(found, h.groups[group].frontier, 0)
    while index < len(found.entries):
        walk = w.walks[walk_from(w, h.position, found.entries[index].key)]
        writes = by_writing and walk.edges > walk.silent
        if writes or walk.sees_end or len(found.entries) > MAX_SITES:
            return True
        for offset in range(walk.first_edge, walk.first_edge + walk.edges):
            edge = w.edges[offset]
            if edge.position == h.position and get(found, edge.frontier) == NONE:
                put(found, edge.frontier, 0)
        index += 1
    return False


@compiled
def carry_draft(h: Hypotheses, home: int, group: FrontierGroup) -> None:
    """Passes the draft to a hypothesis, once a site, since final silent tokens draft a loop."""
    h.drafted_context = NONE
    if group.drafted != NONE and not group.has_left_draft:
        h.drafted_context = h.kept[home].context
        h.drafted_token = h.masses.draft.rows[group.drafted].token
    group.has_left_draft = True


@compiled
def keep(h: Hypotheses, x: Candidate, logweight: float) -> int:
    """Makes a hypothesis, with no weight yet. Its silent tokens are ranked by `logweight`."""
    allow_interrupt()
    m, group = h.masses, h.groups[x.group]
    silent_tokens = 0 if x.parent == NONE else h.kept[x.parent].silent_tokens + 1
    if len(h.kept) >= h.policy.max_live:
        ask(h, "refuse", _LIVE)
    if 0 < h.policy.max_silent_tokens < silent_tokens:
        ask(h, "refuse", _SILENT)
    made = len(m.walker.determinizer.front.visited.entries) - h.first_lazy_arc
    if h.limits_arcs and len(h.kept) > CROWD and made > MAX_LAZY_ARCS:
        ask(h, "refuse", _LAZY)
    context = extend(m.contexts, x.context, x.token)
    found = evaluate(m, context, walk_from(m.walker, h.position, group.frontier), group.drafted)
    walk, first, is_waiting = m.walker.walks[found.walk], found.first_mass, found.state == WAITING
    index = add(h.kept, context, group.frontier, found.walk, first, silent_tokens, is_waiting)
    vertex = h.graph.vertices[add(h.graph.vertices, -math.inf, link=NONE)]
    group.has_hypothesis = True
    if found.state == REQUESTED and not is_drafted(h, x):
        h.guessed_share += share_of(h, logweight) * (group.drafted != NONE)
    h.kept[index].lead, h.kept[index].undecided = group.lead, x.undecided
    if h.uses_endings and h.groups[group.light_group].light_home == NONE:
        h.groups[group.light_group].light_home = index
    # Guessed silent tokens could go on for ever.
    is_crowded = len(h.kept) > min(2 * m.batch_size, h.policy.max_live // 4)
    if walk.silent and not (is_crowded and found.state == REQUESTED):
        vertex.leak = math.exp(m.logs[first + walk.edges + walk.events])
        for offset in range(walk.edges):
            edge, logp = m.walker.edges[walk.first_edge + offset], m.logs[first + offset]
            if edge.position == h.position and logp > -math.inf:
                child = _propose(h, logweight + logp, context, edge.token, edge.frontier, index)
                if child == NONE:
                    vertex.leak += math.exp(logp)
                else:
                    h.candidates[child].logp = logp
    return index


@compiled
def closest(h: Hypotheses, x: Candidate, value: int) -> int:
    """Finds the value filed under the same frontier whose tokens end most like the candidate's.

    It returns NONE unless one shares at least the last token. Its time does not grow with the
    number of values. It sets `shared_tokens`, and unless `value` is NONE it files that under the
    candidate.
    """
    rows, children = h.masses.contexts.rows, h.suffix_children
    key, rest, node = pair(-1 - x.group, x.token), x.context, NONE
    h.shared_tokens = 0
    child = get(children, key)
    while child != NONE:
        node, h.shared_tokens = child, h.shared_tokens + 1
        if rows[rest].parent == NONE:
            return h.suffixes[node].value
        unread, h.suffixes[node].unread = h.suffixes[node].unread, NONE
        if unread != NONE and rows[unread].parent != NONE:
            child = add(h.suffixes, h.suffixes[node].value, rows[unread].parent)
            put(children, pair(node, rows[unread].token), child)
        key, rest = pair(node, rows[rest].token), rows[rest].parent
        child = get(children, key)
    if value != NONE:
        put(children, key, add(h.suffixes, value, rest))
    return NONE if node == NONE else h.suffixes[node].value
