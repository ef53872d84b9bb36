"""The likeliest source strings behind an output: by Viterbi where that is exact, or by a beam."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from fstlm.automata.determinize import Frontier, longest_pending
from fstlm.errors import Error, LimitError
from fstlm.inference import policy
from fstlm.inference.batching import run_search, run_searches
from fstlm.inference.loops import log_add
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.policy import pending_gain
from fstlm.inference.prefix import MAX_TOKENS
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.queries.source_strings import Found, Goal, Labels
from fstlm.queries.viterbi import likeliest_paths
from fstlm.sources.source import Context, Distribution
from fstlm.strings import END, Output, decode, quote

_Path: TypeAlias = tuple[Labels, Context, Frontier]

MAX_PATHS = 200_000  # expanded by one beam


class SourceString(NamedTuple):
    source: str | tuple[str, ...]
    ends: bool
    probability: float


def top_sources(
    pipeline: Pipeline, settings: Settings, output: Output, top: int, *, end: bool, tokens: bool
) -> list[SourceString]:
    source, settings = pipeline.source, replace(settings, seed=None)
    tokens = tokens or source.vocabulary.unit == "token"
    target = Target(output, following=frozenset([END] if end else []))
    scores = run_search(source, Search(pipeline, settings, target))
    total = scores.following.get(END, -math.inf) if end else float(scores.prefixes[-1])
    if total == -math.inf:
        shown = quote(output[-40:], pipeline.unit)
        raise Error(
            f"the output {shown} has probability zero, so no source string is behind it; give "
            "what the model writes, as `transform` does"
        )
    goal = Goal(pipeline, target, top, tokens=tokens)
    if goal.is_certain:
        found = {Found((), False): 0.0}
    elif source.finite_state and (tokens or _has_one_path_a_text(pipeline)):
        found = dict(likeliest_paths(goal))
    else:
        found = _widen_beam(pipeline, settings, goal, total)
    total = max(total, float(np.logaddexp.reduce(list(found.values()))))
    names = source.vocabulary.names
    return [
        SourceString(
            tuple(names[token] for token in labels) if tokens else decode(bytes(labels)),
            ends,
            math.exp(logp - total),
        )
        for (labels, ends), logp in sorted(found.items(), key=lambda item: -item[1])[:top]
    ]


def _has_one_path_a_text(pipeline: Pipeline) -> bool:
    return pipeline.source.vocabulary.is_unambiguous and not any(pipeline.source.spacing)


def _widen_beam(
    pipeline: Pipeline, settings: Settings, goal: Goal, total: float
) -> dict[Found, float]:
    source, top = pipeline.source, goal.top
    cutoff = math.log(settings.threshold or policy.SOURCE_CUTOFF)
    usual = policy.SOURCE_WIDTH if source.batch_size else policy.CHEAP_SOURCE_WIDTH
    width = settings.max_hypotheses or max(4 * top, usual)
    while True:
        beam = _Beam(goal, width, cutoff)
        ranked = sorted(beam.found.items(), key=lambda item: -item[1])
        last = math.exp(ranked[top - 1][1] - total) if len(ranked) >= top else 0.0
        missing = max(-math.expm1(min(beam.explained - total, 0.0)), 0.0)
        if goal.tokens:  # one sequence is no likelier than its prefix
            missing = min(missing, math.exp(min(beam.dropped - total, 0.0)))
        if beam.dropped == -math.inf or missing < last:
            break
        if len(ranked) >= top and not settings.exact:
            needed = ranked[top - 1][1] - ranked[0][1] - math.log(policy.SOURCE_MARGIN)
            if cutoff <= needed:
                break
            cutoff = needed - 1
        else:
            cutoff, width = cutoff - math.log(100), 4 * width
    if goal.tokens:
        return dict(ranked[:top])
    # The beam lost some of each text's tokenizations, so runners-up may yet overtake.
    close = [x for x, logp in ranked if math.exp(logp - total) + missing >= last * (1 - 1e-9)]
    texts = dict.fromkeys(close if settings.exact else close[: 2 * top])
    if source.finite_state:
        texts |= dict(likeliest_paths(goal))
    return _rescore(pipeline, settings, list(texts))


def _rescore(pipeline: Pipeline, settings: Settings, texts: list[Found]) -> dict[Found, float]:
    """Returns each raw text's log probability, summed over its tokenizations."""
    plain = Pipeline(pipeline.source)
    searches = (
        Search(plain, settings, Target(bytes(text), following=frozenset([END] if ends else [])))
        for text, ends in texts
    )
    return {
        text: scores.following.get(END, -math.inf) if text.ends else float(scores.prefixes[-1])
        for text, scores in zip(texts, run_searches(plain.source, searches), strict=True)
    }


class _Beam:
    """Sweeps along the target, keeping at most `width` paths at a time.

    A path is dropped if its log weight, less the best at its position, is below `cutoff`.
    """

    def __init__(self, goal: Goal, width: int, cutoff: float) -> None:
        self.found: dict[Found, float] = {}
        self.explained = -math.inf  # the log mass of all the paths that reached the goal
        self.dropped = -math.inf  # the log weight of the heaviest path that was dropped
        self._goal, self._source = goal, goal.source
        self._width, self._cutoff, self._work = width, cutoff, 0
        self._arrivals: dict[int, dict[_Path, float]] = {}
        self._best = [-math.inf] * (goal.target.length + 2)  # the best log weight at each position
        if goal.first_site is not None:
            position, frontier = goal.first_site
            self._arrivals[position] = {((), self._source.start, frontier): 0.0}
            self._best[position] = 0.0
        while self._arrivals:
            self._finish_position(min(self._arrivals))

    def _finish_position(self, position: int) -> None:
        for _ in range(MAX_TOKENS):
            paths = self._prune(position, self._arrivals.pop(position))
            self._work += len(paths)
            if self._work > MAX_PATHS:
                raise _too_much(f"{MAX_PATHS:,} paths")
            contexts: dict[Context, list[tuple[_Path, float]]] = {}
            for path, logweight in paths:
                contexts.setdefault(path[1], []).append((path, logweight))
            if len(contexts) > self._source.max_live:
                raise _too_much(f"{self._source.max_live:,} contexts at a time")
            for context, distribution in self._source.distributions(contexts):
                for path, logweight in contexts[context]:
                    self._expand(position, path, logweight, distribution)
            if position not in self._arrivals:
                self._goal.leave_position()
                return
        raise _too_much(f"{MAX_TOKENS:,} tokens in a row that write nothing")

    def _prune(self, position: int, arrivals: dict[_Path, float]) -> list[tuple[_Path, float]]:
        kept: list[tuple[_Path, float]] = []
        alike = Counter[tuple[Context, Frontier]]()
        determinizer = self._goal.walker.determinizer
        pending = {x: longest_pending(determinizer, x, True) for _, _, x in arrivals}
        gains = {frontier: math.log(pending_gain(length)) for frontier, length in pending.items()}
        for path, logweight in sorted(arrivals.items(), key=lambda x: -x[1] - gains[x[0][2]]):
            alike[path[1:]] += 1
            if self._goal.tokens and alike[path[1:]] > self._goal.top:
                continue  # enough likelier paths are in the same state
            light = logweight + gains[path[2]] < self._best[position] + self._cutoff
            if light or len(kept) >= self._width:
                self.dropped = max(self.dropped, logweight)
            else:
                kept.append((path, logweight))
        return kept

    def _expand(
        self, position: int, path: _Path, logweight: float, distribution: Distribution
    ) -> None:
        labels, context, frontier = path
        goal = self._goal
        walk = goal.walk((position, frontier))
        sums = walk.sums(distribution)
        masses = np.bincount(walk.ranges["event"], sums, len(walk.events)).tolist()
        for (reached, _), mass in zip(walk.events, masses, strict=True):
            if mass:
                self._best[reached + 1] = max(self._best[reached + 1], logweight + math.log(mass))
        for token, reached, successor in walk.edges.tolist():
            if p := float(distribution[token]):
                key = labels + goal.labels(token), self._source.extend(context, token), successor
                there = self._arrivals.setdefault(reached, {})
                there[key] = log_add(there.get(key, -math.inf), logweight + math.log(p))
        if goal.event in walk.events and (mass := masses[walk.events.index(goal.event)]):
            self.explained = log_add(self.explained, logweight + math.log(mass))
        for last, p in goal.last_steps(walk, distribution):
            found = goal.found(labels + last.labels, last.ends)
            self.found[found] = log_add(self.found.get(found, -math.inf), logweight + math.log(p))


def _too_much(limit: str) -> LimitError:
    return LimitError(
        f"the search for source strings passes the work limit of {limit}; shorten the output, or "
        "use a threshold above 0 and a lower max_hypotheses"
    )
