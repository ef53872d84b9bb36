"""The probabilities of a walk's parts under a context: summed here, asked for, or guessed.

A source that is cheap to ask gives its distribution at once. A network's passes have a fixed cost,
so its contexts are requested, and a sweep goes on with guesses to learn which others it will need.
Guesses decide only what is requested: a result is always swept from real masses.
"""

import math
from collections.abc import Container, Iterable
from typing import Final

import numpy as np
from numpy.typing import NDArray

from fstlm.compiled.containers import Map, get, pair, put
from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import NONE, Row, Struct, Table, add, ask, layout, resize
from fstlm.errors import LimitError
from fstlm.inference.contexts import Contexts, common_suffix, distribution
from fstlm.inference.drafts import DraftTable, drafts_any
from fstlm.inference.policy import guess_penalty
from fstlm.inference.thinning import Thinner, thin
from fstlm.inference.traversal import Walker, WalkRow
from fstlm.sources.source import Context, Queries

# The states of an evaluation.
REQUESTED: Final = 0
KNOWN: Final = 1
WAITING: Final = 2  # the caller will not have it evaluated yet, so it leads nowhere
DECLINED: Final = 3  # requested once, and to be requested again if it is needed

MAX_RANGES = 1_000_000  # in one question, since each takes about 200 bytes on its way


@layout
class Evaluation(Row):
    context: int
    whole_walk: int
    drafted: int  # the first row of the draft at its site
    walk: int  # the whole one, unless it has been thinned
    first_mass: int  # then one for each edge, for each event, and for the rest
    state: int
    previous: int  # of the same whole walk


@layout
class QueryRow(Row):
    request: int
    low: int
    high: int
    slot: int


@layout
class Masses(Struct):
    walker: Walker
    contexts: Contexts
    draft: DraftTable
    thinner: Thinner
    batch_size: int  # 0 for a cheap source
    budget: float  # the evaluations that are left, for a cheap source
    logs: Table[float]
    evaluations: Table[Evaluation]
    by_context_and_walk: Map
    last_by_walk: Map
    requests: Table[int]
    requested_contexts: Table[int]
    certain_requests: int  # the first ones, which were made before any guess was used
    requested_ranges: int
    fitting_requests: int  # the first ones, which have about `max_ranges` at most
    max_ranges: int
    chains: Map  # for a requested context, how many in a row lead to it
    longest_chain: int
    last_requests: int  # how many requests the last answer covered
    states: Table[int]  # what is to become of each request
    queries: Table[QueryRow]
    answers: Table[float]

    def __init__(self, walker: Walker, contexts: Contexts, draft: DraftTable) -> None:
        super().__init__()
        self.walker, self.contexts, self.draft = walker, contexts, draft
        self.batch_size, self.budget = contexts.source.batch_size, math.inf
        self.max_ranges = MAX_RANGES

    def refuse(self) -> int:
        raise LimitError("the search has used up its budget of contexts")

    def requested(self) -> list[Context]:
        objects = self.contexts.objects
        return [objects[index] for index in self.requested_contexts.read().tolist()]

    def question(self, allowed: Container[Context] | None, also: Iterable[Context] = ()) -> Queries:
        """Builds the question for the source.

        Contexts that are not `allowed` wait. Those in `also` are only evaluated and cached.
        """
        contexts, is_cached = self.requested(), self.contexts.source.is_cached
        states = [KNOWN if allowed is None or x in allowed else WAITING for x in contexts]
        certain = zip(contexts[: self.certain_requests], states, strict=False)
        if all(state == WAITING or is_cached(context) for context, state in certain):
            # A pass for guesses alone may be wasted.
            pairs = zip(contexts, states, strict=True)
            states = [DECLINED if s == KNOWN and not is_cached(x) else s for x, s in pairs]
        states[self.fitting_requests :] = [DECLINED] * (len(states) - self.fitting_requests)
        numbers: dict[Context, int] = {}
        rows = [
            numbers.setdefault(context, len(numbers)) if state == KNOWN else NONE
            for context, state in zip(contexts, states, strict=True)
        ]
        for context in also:
            numbers.setdefault(context, len(numbers))
        self.states.size = 0
        self.states.extend(states)
        size, found = _list_queries(self), self.queries.read()
        texts, context = np.zeros(len(numbers), np.int64), np.array(rows)[found["request"]]
        return Queries(
            list(numbers), texts, context, found["low"], found["high"], found["slot"], size
        )

    def forget_thinned(self) -> None:
        """Forgets the thinned masses, so that a finer sweep asks for them again."""
        rows = self.evaluations.read().copy()
        rows["state"][rows["walk"] != rows["whole_walk"]] = DECLINED
        self.evaluations.size = 0
        self.evaluations.extend(rows)

    def answer(self, logs: NDArray[np.float64]) -> None:
        self.answers.size = 0
        self.answers.extend(logs)
        _take_answers(self)


@compiled
def _count(walk: WalkRow) -> int:
    return walk.edges + walk.events + (walk.silent > 0)


@compiled
def _allot(m: Masses, evaluation: Evaluation, walk: int) -> None:
    """Gives an evaluation the masses of a walk, at the end of `logs`."""
    evaluation.walk, evaluation.first_mass = walk, len(m.logs)
    resize(m.logs, len(m.logs) + _count(m.walker.walks[walk]))


@compiled
def _thin(m: Masses, x: Evaluation) -> None:
    if m.thinner.cutoff and m.walker.walks[x.walk].edges >= m.thinner.least_edges:
        m.thinner.digest = m.contexts.rows[x.context].digest
        x.walk = thin(m.thinner, m.walker, x.walk, m.logs, x.first_mass, m.draft, x.drafted)


@compiled
def _sum(m: Masses, evaluation: Evaluation, walk: WalkRow) -> None:
    m.budget -= 1
    if m.budget < 0:
        ask(m, "refuse")
    _allot(m, evaluation, evaluation.whole_walk)
    w, row, first = m.walker, distribution(m.contexts, evaluation.context), evaluation.first_mass
    probabilities = m.contexts.probabilities
    for index in range(walk.edges):
        m.logs[first + index] = probabilities[row + w.edges[walk.first_edge + index].token]
    for index in range(walk.first_range, walk.first_range + walk.ranges):
        found, total = w.ranges[index], 0.0
        for token in range(row + found.low, row + found.high):
            total += probabilities[token]
        m.logs[first + walk.edges + found.event] += total
    for index in range(first, len(m.logs)):
        m.logs[index] = math.log(m.logs[index])
    evaluation.state = KNOWN
    _thin(m, evaluation)


@compiled
def _guess(m: Masses, evaluation: Evaluation) -> None:
    """Guesses masses from the known context that ends most alike, or else from the draft."""
    w, drafted, like = m.walker, evaluation.drafted, evaluation.whole_walk
    similar, shared, index = NONE, -1, evaluation.previous
    while index != NONE:
        other = m.evaluations[index]
        if other.state == KNOWN:
            length = common_suffix(m.contexts, evaluation.context, other.context)
            if length >= shared:
                similar, shared, like = other.first_mass, length, other.walk
        index = other.previous
    if evaluation.walk != like:
        _allot(m, evaluation, like)
    walk, first = w.walks[like], evaluation.first_mass
    for index in range(_count(walk)):
        m.logs[first + index] = -math.inf
        if similar != NONE:
            is_silent = index < walk.edges and (
                w.edges[walk.first_edge + index].position == walk.position
            )
            m.logs[first + index] = m.logs[similar + index] - guess_penalty(
                shared, is_silent, m.last_requests
            )
        elif index < walk.edges:
            token = w.edges[walk.first_edge + index].token
            if drafts_any(m.draft, drafted, token, token + 1):
                m.logs[first + index] = 0.0
    for index in range(walk.first_range, walk.first_range + walk.ranges * (similar == NONE)):
        if drafts_any(m.draft, drafted, w.ranges[index].low, w.ranges[index].high):
            m.logs[first + walk.edges + w.ranges[index].event] = 0.0
    if similar == NONE:
        _thin(m, evaluation)


@compiled
def evaluate(m: Masses, context: int, walk_index: int, drafted: int) -> Evaluation:
    """A walk's masses under a context. `drafted` is the first row of the draft at its site."""
    index = get(m.by_context_and_walk, pair(context, walk_index))
    if index == NONE:
        index = add(m.evaluations, context, walk_index, drafted, NONE, NONE, DECLINED)
        if m.batch_size:
            m.evaluations[index].previous = get(m.last_by_walk, walk_index)
            put(m.last_by_walk, walk_index, index)
            put(m.by_context_and_walk, pair(context, walk_index), index)
        else:
            _sum(m, m.evaluations[index], m.walker.walks[walk_index])
    evaluation = m.evaluations[index]
    if evaluation.state == DECLINED:
        evaluation.state = REQUESTED
        add(m.requests, index)
        m.fitting_requests += m.requested_ranges < m.max_ranges
        m.requested_ranges += m.walker.walks[walk_index].edges + m.walker.walks[walk_index].ranges
        add(m.requested_contexts, context)
        chain = max(get(m.chains, m.contexts.rows[context].parent), 0) + 1
        m.longest_chain = max(m.longest_chain, put(m.chains, context, chain))
        _guess(m, evaluation)
    return evaluation


@kernel
def _list_queries(m: Masses) -> int:
    w, slot = m.walker, 0
    m.queries.size = 0
    for request in range(len(m.requests)):
        if m.states[request] == KNOWN:
            walk = w.walks[m.evaluations[m.requests[request]].whole_walk]
            for index in range(walk.edges):
                token = w.edges[walk.first_edge + index].token
                add(m.queries, request, token, token + 1, slot + index)
            for index in range(walk.first_range, walk.first_range + walk.ranges):
                found = w.ranges[index]
                add(m.queries, request, found.low, found.high, slot + walk.edges + found.event)
            slot += _count(walk)
    return slot


@kernel
def _take_answers(m: Masses) -> None:
    slot = 0
    for request in range(len(m.requests)):
        evaluation = m.evaluations[m.requests[request]]
        evaluation.state = m.states[request]
        is_known = evaluation.state == KNOWN
        if is_known and evaluation.walk != evaluation.whole_walk:
            _allot(m, evaluation, evaluation.whole_walk)
        for index in range(_count(m.walker.walks[evaluation.walk])):
            m.logs[evaluation.first_mass + index] = m.answers[slot] if is_known else -math.inf
            slot += is_known
        if is_known:
            _thin(m, evaluation)
    m.last_requests, m.requested_ranges, m.fitting_requests = len(m.requests), 0, 0
    m.requests.size = m.requested_contexts.size = m.chains.entries.size = m.longest_chain = 0
