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
from fstlm.inference.policy import doubt
from fstlm.inference.traversal import Walker, WalkRow
from fstlm.sources.source import Context, Queries

# The states of an evaluation.
REQUESTED: Final = 0
KNOWN: Final = 1
WAITING: Final = 2  # the caller will not have it evaluated yet, so it leads nowhere
DECLINED: Final = 3  # requested once, and to be requested again if it is needed


class OverBudget(LimitError):
    """More contexts were needed than the caller could spare."""


@layout
class Evaluation(Row):
    context: int
    walk: int
    first_mass: int  # then one for each edge, for each event, and for the rest
    state: int
    previous: int  # of the same walk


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
    batch_size: int  # 0 for a cheap source
    budget: float  # of evaluations, for a cheap source
    logs: Table[float]
    evaluations: Table[Evaluation]
    by_context_and_walk: Map
    last_by_walk: Map
    requests: Table[int]
    requested_contexts: Table[int]
    certain_requests: int  # the first ones, which were made before any guess was used
    chains: Map  # for a requested context, how many in a row lead to it
    longest_chain: int
    last_requests: int  # how many were answered last
    states: Table[int]  # what is to become of each request
    queries: Table[QueryRow]
    answers: Table[float]

    def __init__(self, walker: Walker, contexts: Contexts, draft: DraftTable) -> None:
        super().__init__()
        self.walker, self.contexts, self.draft = walker, contexts, draft
        self.batch_size, self.budget = contexts.source.batch_size, math.inf

    def refuse(self) -> int:
        raise OverBudget

    def requested(self) -> list[Context]:
        objects = self.contexts.objects
        return [objects[index] for index in self.requested_contexts.read().tolist()]

    def question(self, allowed: Container[Context] | None, also: Iterable[Context] = ()) -> Queries:
        """What to ask the source. Contexts that are not `allowed` wait. `also` are only cached."""
        contexts, is_cached = self.requested(), self.contexts.source.is_cached
        states = [KNOWN if allowed is None or x in allowed else WAITING for x in contexts]
        certain = zip(contexts[: self.certain_requests], states, strict=False)
        if all(state == WAITING or is_cached(context) for context, state in certain):
            # A pass for guesses alone may be wasted.
            pairs = zip(contexts, states, strict=True)
            states = [DECLINED if s == KNOWN and not is_cached(x) else s for x, s in pairs]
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

    def answer(self, logs: NDArray[np.float64]) -> None:
        self.answers.size = 0
        self.answers.extend(logs)
        _take_answers(self)


@compiled
def _count(walk: WalkRow) -> int:
    return walk.edges + walk.events + (walk.silent > 0)


@compiled
def _sum(m: Masses, evaluation: Evaluation, walk: WalkRow) -> None:
    m.budget -= 1
    if m.budget < 0:
        ask(m, "refuse")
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


@compiled
def _guess(m: Masses, evaluation: Evaluation, walk: WalkRow, drafted: int) -> None:
    """It acts like the known context that ends most like it; without one, as the draft expects."""
    w, first = m.walker, evaluation.first_mass
    similar, shared, index = NONE, -1, evaluation.previous
    while index != NONE:
        other = m.evaluations[index]
        if other.state == KNOWN:
            length = common_suffix(m.contexts, evaluation.context, other.context)
            if length >= shared:
                similar, shared = other.first_mass, length
        index = other.previous
    for index in range(_count(walk)):
        m.logs[first + index] = -math.inf
        if similar != NONE:
            is_silent = index < walk.edges and (
                w.edges[walk.first_edge + index].position == walk.position
            )
            m.logs[first + index] = m.logs[similar + index] - doubt(
                shared, is_silent, m.last_requests
            )
        elif index < walk.edges:
            token = w.edges[walk.first_edge + index].token
            if drafts_any(m.draft, drafted, token, token + 1):
                m.logs[first + index] = 0.0
    for index in range(walk.first_range, walk.first_range + walk.ranges * (similar == NONE)):
        if drafts_any(m.draft, drafted, w.ranges[index].low, w.ranges[index].high):
            m.logs[first + walk.edges + w.ranges[index].event] = 0.0


@compiled
def evaluate(m: Masses, context: int, walk_index: int, drafted: int) -> Evaluation:
    """A walk's masses under a context. `drafted` is the first row of the draft at its site."""
    walk = m.walker.walks[walk_index]
    index = get(m.by_context_and_walk, pair(context, walk_index))
    if index == NONE:
        index = add(m.evaluations, context, walk_index, len(m.logs), DECLINED)
        resize(m.logs, len(m.logs) + _count(walk))
        if m.batch_size:
            m.evaluations[index].previous = get(m.last_by_walk, walk_index)
            put(m.last_by_walk, walk_index, index)
            put(m.by_context_and_walk, pair(context, walk_index), index)
        else:
            _sum(m, m.evaluations[index], walk)
    evaluation = m.evaluations[index]
    if evaluation.state == DECLINED:
        evaluation.state = REQUESTED
        add(m.requests, index)
        add(m.requested_contexts, context)
        chain = max(get(m.chains, m.contexts.rows[context].parent), 0) + 1
        m.longest_chain = max(m.longest_chain, put(m.chains, context, chain))
        _guess(m, evaluation, walk, drafted)
    return evaluation


@kernel
def _list_queries(m: Masses) -> int:
    w, slot = m.walker, 0
    m.queries.size = 0
    for request in range(len(m.requests)):
        if m.states[request] == KNOWN:
            walk = w.walks[m.evaluations[m.requests[request]].walk]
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
        for index in range(_count(m.walker.walks[evaluation.walk])):
            is_known = evaluation.state == KNOWN
            m.logs[evaluation.first_mass + index] = m.answers[slot] if is_known else -math.inf
            slot += is_known
    m.last_requests = len(m.requests)
    m.requests.size = m.requested_contexts.size = m.chains.entries.size = m.longest_chain = 0
