"""Weighing candidates where a machine chooses its cheapest output, and has yet to decide.

Several words may be read before any output is certain, so a share is taken relative to the draft's
last site on the way. Most pending output is then tags, which cost no probability, so a frontier's
gain grows with the input that has been read since that site, and not with its pending symbols.
Neither rule ranks a frontier above a heavier one with as much lead.

A candidate that has left the target matters only until an earlier prefix is decided: ',000' after
'50', which may yet end in 'th'. Unless it is heavy, it is taken to write its frontier's ending. The
constants are in policy.py.
"""

from fstlm.automata.determinize import ending
from fstlm.compiled.containers import get
from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE, add
from fstlm.inference.acceptor import at, can_write_target, is_boundary
from fstlm.inference.endings import lead_of, on_target
from fstlm.inference.hypotheses import Candidate, FrontierGroup, Hypotheses, share_of
from fstlm.inference.policy import (
    LEAST_TOKEN_LENGTH,
    MISLEADING_FACTOR,
    UNFINISHED_GAIN,
    pending_gain,
)
from fstlm.inference.traversal import NO_TOKEN

_LEAST_SHARE = 1e-300


@compiled
def _has_goal(h: Hypotheses, one: int, other: int) -> bool:
    """Whether an event is asked about between two leads."""
    found = False
    for offset in range(min(one, other), max(one, other)):
        found = found or at(h.masses.walker.acceptor, h.position + offset).is_goal
    return found


@compiled
def _weigh_frontier(
    h: Hypotheses, x: Candidate, group: FrontierGroup, parent: FrontierGroup
) -> None:
    """Gives a group its scale, its gain and any ending. `x` is its heaviest candidate."""
    w, share = h.masses.walker, max(share_of(h, x.logweight), _LEAST_SHARE)
    lead = lead_of(w, h.position, group.frontier)
    h.endings.sees_end = h.endings.sees_end or h.position + lead == w.acceptor.length
    while len(h.leaders) <= lead:
        add(h.leaders, share)
    group.scale = group.gain = 1.0
    if group.drafted != NONE or x.token == NO_TOKEN:
        group.scale = 1 / share
        return
    most = 1 / h.leaders[lead]
    group.scale = min(parent.scale, most)
    spelling = w.trie.spellings[x.token]
    is_blank = spelling.length == 1 and is_boundary(w.trie.labels[spelling.start])
    gain = parent.gain * (
        1.0 if is_blank else pending_gain(max(spelling.length, LEAST_TOKEN_LENGTH))
    )
    group.gain = min(gain, most / group.scale)
    if w.acceptor.is_open:
        return
    if not can_write_target(w.acceptor, w.determinizer, h.position, group.frontier, False):
        group.ending = max(ending(w.determinizer, group.frontier), 0)
    if group.ending:
        output = w.determinizer.sequences[group.ending]
        group.covered = on_target(w, h.position, output.start, output.end - output.start)
        # ' May' writes no date if the text ends there, but is likely to go on to one.
        group.gain = group.gain * UNFINISHED_GAIN if _has_goal(h, group.covered, lead) else 1.0


@compiled
def weigh(h: Hypotheses, x: Candidate, group: FrontierGroup) -> None:
    """Counts a candidate's tokens off target, and reports a loss if its ending is misleading."""
    parent = group
    if x.parent != NONE:
        parent = h.groups[get(h.by_frontier, h.kept[x.parent].frontier)]
    if not group.scale:
        _weigh_frontier(h, x, group, parent)
    if group.ending:
        x.undecided = 1 + (0 if x.parent == NONE else h.kept[x.parent].undecided)
    if x.undecided > 2 and _has_goal(h, group.covered, parent.covered):
        h.dropped += MISLEADING_FACTOR * share_of(h, x.logweight) * group.scale
