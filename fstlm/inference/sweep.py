"""The sweep, which takes a search's hypotheses from each position of its target to the next."""

import math
from typing import Final, NamedTuple

from fstlm.automata.determinize import words_held
from fstlm.compiled.containers import Map, get, put
from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import NONE, Row, Struct, Table, add, allow_interrupt, layout
from fstlm.inference.acceptor import at
from fstlm.inference.hypotheses import Hypotheses, gather, looks_beyond
from fstlm.inference.loops import log_add
from fstlm.inference.pool import EventMass, Numbering, Pool, copy_pool
from fstlm.inference.pruning import prune
from fstlm.inference.reopening import PositionScore, Reopening, least_gain, reopen
from fstlm.inference.resampling import Resampler, resample
from fstlm.inference.shortcuts import look_ahead
from fstlm.strings import BOUNDARY, CUT

# Why a sweep returns.
FINISHED: Final = 0
NEEDS_MASSES: Final = 1
PAUSED: Final = 2
SURPRISED: Final = 3  # the caller must take it back to `reopening.wanted`, or before


@layout
class LastHypothesis(Row):
    """A hypothesis whose next token may pass the target's end, or that waits to be evaluated."""

    position: int
    frontier: int
    context: int
    logweight: float
    is_waiting: bool


class _Mark(NamedTuple):
    pool: Pool
    events: int
    last: int
    has_checkpoint: bool


@layout
class Sweep(Struct):
    hypotheses: Hypotheses
    resampler: Resampler
    reopening: Reopening
    pool: Pool
    ahead: Pool  # a copy, which goes on with guessed masses
    checkpoint: Pool  # just before the first of `last`
    wants_checkpoint: bool
    has_checkpoint: bool
    first: int  # the position where it began
    scores: Table[PositionScore]  # from there on
    events: Table[EventMass]  # those with rivals, and after the target
    last: Table[LastHypothesis]
    by_symbol: Map

    def __init__(self, hypotheses: Hypotheses, pool: Pool) -> None:
        super().__init__()
        self.hypotheses, self.resampler, self.pool = hypotheses, Resampler(), pool
        self.ahead, self.checkpoint, self.first = Pool(), Pool(), pool.position
        self._marks: list[_Mark] = []
        self.has_gone_back = False  # from then on, it is worth marking often

    def mark(self) -> None:
        """Saves the current state, so that `go_back` can return to it."""
        marks, pool = self._marks, self.pool
        while len(marks) > 1 and marks[1].pool.position <= self.first + self.reopening.earliest:
            del marks[0]
        if self.hypotheses.policy.reopens and not (
            marks and marks[-1].pool.position == pool.position
        ):
            marks.append(_Mark(pool.copy(), len(self.events), len(self.last), self.has_checkpoint))

    def go_back(self) -> None:
        while self._marks[-1].pool.position > self.first + self.reopening.wanted:
            self._marks.pop()
        pool, self.events.size, self.last.size, self.has_checkpoint = self._marks[-1]
        copy_pool(pool, self.pool)
        self.scores.size, self.has_gone_back = pool.position - self.first, True

    def renumber(self, new: Numbering, old: Numbering) -> None:
        self.pool = self.pool.renumbered(new, old)
        self._marks = [x._replace(pool=x.pool.renumbered(new, old)) for x in self._marks]


@compiled
def _note_last(s: Sweep) -> None:
    h = s.hypotheses
    for index in range(len(h.kept)):
        kept, logweight = h.kept[index], h.graph.vertices[index].logweight
        walk = h.masses.walker.walks[kept.walk]
        is_waiting = kept.is_waiting and walk.edges + walk.events > 0
        if walk.sees_end or is_waiting:
            add(s.last, h.position, kept.frontier, kept.context, logweight, is_waiting)


@compiled
def _send_on(h: Hypotheses, pool: Pool) -> None:
    """Adds what the hypotheses lead to: arrivals, and the masses of quotients and remainders."""
    w, logs = h.masses.walker, h.masses.logs
    pool.drafted_context, pool.drafted_token = h.drafted_context, h.drafted_token
    pool.is_approximate = pool.is_approximate or h.is_approximate or h.masses.thinner.has_merged
    for index in range(len(h.endings.events)):
        found = h.endings.events[index]
        if found.share:
            add(pool.events, found.position, found.symbol, h.logprob + math.log(found.share))
    for index in range(len(h.kept)):
        kept, logweight = h.kept[index], h.graph.vertices[index].logweight
        walk = w.walks[kept.walk]
        for offset in range(walk.edges):
            edge, logp = w.edges[walk.first_edge + offset], logs[kept.first_mass + offset]
            if edge.position > h.position and logweight + logp > -math.inf:
                logp += logweight
                add(pool.arrivals, edge.position, edge.frontier, kept.context, edge.token, logp)
        for offset in range(walk.events):
            event = w.events[walk.first_event + offset]
            logp = logweight + logs[kept.first_mass + walk.edges + offset]
            if logp > -math.inf:
                add(pool.events, event.position, event.symbol, logp)


@compiled
def _advance(s: Sweep, pool: Pool, is_guessing: bool) -> float:
    """Leaves a position, whose events are complete. Returns the log probability that goes on."""
    h, count = s.hypotheses, 0
    row = at(h.masses.walker.acceptor, pool.position)
    is_listed = row.has_rivals or pool.position == h.masses.walker.acceptor.length
    for index in range(len(pool.arrivals)):
        x, into = pool.arrivals[index], pool.arrivals[count]
        if x.position > pool.position:
            into.position, into.frontier, into.context = x.position, x.frontier, x.context
            into.token, into.logweight, count = x.token, x.logweight, count + 1
    pool.arrivals.size, count = count, 0
    own = boundary = others = -math.inf
    s.by_symbol.entries.size = 0
    for index in range(len(pool.events)):
        event, later = pool.events[index], pool.events[count]
        if event.position > pool.position:
            later.position, later.symbol, later.logp = event.position, event.symbol, event.logp
            count += 1
        elif event.symbol == BOUNDARY:
            boundary = log_add(boundary, event.logp)
        else:
            if event.symbol == row.symbol:
                own = log_add(own, event.logp)
            elif row.symbol == CUT:
                others = log_add(others, event.logp)
            if is_listed and not is_guessing:
                found = get(s.by_symbol, event.symbol)
                if found == NONE:
                    found = add(s.events, event.position, event.symbol, -math.inf)
                    put(s.by_symbol, event.symbol, found)
                s.events[found].logp = log_add(s.events[found].logp, event.logp)
    if not is_guessing:
        add(s.scores, pool.logprob, h.dropped, h.merged, boundary, len(h.kept), h.risk, h.gain)
    pool.events.size, pool.logprob = count, own
    pool.position += 1
    return max(boundary, others) if row.symbol == CUT else own


@kernel
def sweep(s: Sweep, stop: int, max_rows: int, max_words: int) -> int:
    """Sweeps until the target is finished or the source must be asked, and returns why it stopped.

    It pauses at the position `stop`, or once the determinizer holds more than `max_words`. With a
    cheap source it also pauses once its walks have more than `max_rows`.
    """
    h, pool, is_guessing = s.hypotheses, s.pool, False
    m, policy, first, h.guessed_share = h.masses, h.policy, pool.position, 0.0
    while pool.logprob > -math.inf:
        allow_interrupt()
        if is_guessing:
            if len(m.requests) >= m.batch_size or m.longest_chain >= policy.max_chain:
                break
            if h.guessed_share > policy.max_guessed and len(m.requests) >= policy.least_requests:
                break
            if h.chooses and words_held(m.walker.determinizer) > max_words:
                break
        elif pool.position > first and (
            pool.position >= stop
            or words_held(m.walker.determinizer) > max_words
            or (len(m.walker.edges) + len(m.walker.ranges) > max_rows and not m.batch_size)
        ):
            return PAUSED
        h.gain = 1.0
        if policy.takes_shortcuts and not h.uses_endings:
            look_ahead(h, pool)
        reopened = least_gain(s.reopening, pool.position - s.first)
        h.gain, h.merge_gain = max(h.gain, reopened), max(math.sqrt(h.gain), reopened)
        gather(h, pool, is_guessing)
        may_resume = s.wants_checkpoint and not (s.has_checkpoint or is_guessing)
        # To resume at a position because of its own draws would bias the estimate.
        resumes = may_resume and policy.is_seeded and looks_beyond(h, 0, len(h.groups), False)
        if policy.is_seeded:
            resample(s.resampler, h)
        else:
            prune(h)
        if len(m.requests) and not is_guessing:
            m.certain_requests = len(m.requests)
            copy_pool(pool, s.ahead)
            pool, is_guessing = s.ahead, True
        if s.wants_checkpoint and not is_guessing:
            _note_last(s)
            if may_resume and (resumes or len(s.last) > 0 or h.endings.sees_end):
                copy_pool(pool, s.checkpoint)
                s.has_checkpoint = True
        _send_on(h, pool)
        left = _advance(s, pool, is_guessing)
        may_reopen = policy.reopens and not is_guessing
        if may_reopen and reopen(s.reopening, policy, s.scores, h.position, left):
            return SURPRISED
    return NEEDS_MASSES if is_guessing else FINISHED
