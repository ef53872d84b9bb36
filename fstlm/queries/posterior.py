"""The likeliest source strings behind an output: a beam search that forgets no history."""

import heapq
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
from fstlm.inference.search import Search, walker_for
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.inference.traversal import REMAINDER, Site, Walk
from fstlm.sources.source import Context, Distribution
from fstlm.strings import END, Output, decode, quote

_Labels: TypeAlias = tuple[int, ...]
"""Tokens, or the bytes that they spell."""

_Path: TypeAlias = tuple[_Labels, Context, Frontier]
_String: TypeAlias = tuple[_Labels, bool]
"""A source string, and whether the source ends with it."""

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

    cutoff = math.log(settings.threshold or policy.SOURCE_CUTOFF)
    usual = policy.SOURCE_WIDTH if source.batch_size else policy.CHEAP_SOURCE_WIDTH
    width = settings.max_hypotheses or max(4 * top, usual)
    while True:
        beam = _Beam(pipeline, target, top, tokens, width, cutoff)
        ranked = sorted(beam.found.items(), key=lambda item: -item[1])
        last = math.exp(ranked[top - 1][1] - total) if len(ranked) >= top else 0.0
        doubt = max(-math.expm1(min(beam.explained - total, 0.0)), 0.0)
        if tokens:  # one sequence is no likelier than its prefix
            doubt = min(doubt, math.exp(min(beam.dropped - total, 0.0)))
        if beam.dropped == -math.inf or doubt < last:
            break
        if last and not settings.exact:
            needed = ranked[top - 1][1] - ranked[0][1] - math.log(policy.SOURCE_MARGIN)
            if cutoff <= needed:
                break
            cutoff = needed - 1
        else:
            cutoff, width = cutoff - math.log(100), 4 * width

    found = dict(ranked[:top])
    if not tokens:
        # The beam lost some of each text's tokenizations, so runners-up may yet overtake.
        close = [x for x, logp in ranked if math.exp(logp - total) + doubt >= last * (1 - 1e-9)]
        found = _rescore(pipeline, settings, close if settings.exact else close[: 2 * top])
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


def _rescore(pipeline: Pipeline, settings: Settings, texts: list[_String]) -> dict[_String, float]:
    """Each raw text's log probability, summed over its tokenizations."""
    plain = Pipeline(pipeline.source)
    searches = (
        Search(plain, settings, Target(bytes(text), following=frozenset([END] if ends else [])))
        for text, ends in texts
    )
    return {
        text: scores.following.get(END, -math.inf) if text[1] else float(scores.prefixes[-1])
        for text, scores in zip(texts, run_searches(plain.source, searches), strict=True)
    }


class _Beam:
    """Sweeps along the target, keeping at most `width` paths at a time.

    A path is dropped if its log weight, less the best at its position, is below `cutoff`.
    """

    def __init__(
        self, pipeline: Pipeline, target: Target, top: int, tokens: bool, width: int, cutoff: float
    ) -> None:
        self.found: dict[_String, float] = {}
        self.explained = -math.inf  # the mass of all that reached the goal
        self.dropped = -math.inf  # the weight of the heaviest path that was
        self._source, self._top, self._tokens = pipeline.source, top, tokens
        self._width, self._cutoff, self._work = width, cutoff, 0
        self._walker = walker_for(pipeline.numbering(), target, keeps_nodes=True)
        self._walks: dict[Site, Walk] = {}
        self._goal = next(iter(target.last_events() or ()), None)
        self._arrivals: dict[int, dict[_Path, float]] = {}
        self._best = [-math.inf] * (target.length + 2)  # of one path, up to each position
        start = self._walker.start()
        site = next(iter(start.sites()), None)
        if self._goal is None or self._goal in start.events:
            self.found[(), False] = self.explained = 0.0
        elif site is not None:
            self._arrivals[site[0]] = {((), self._source.start, site[1]): 0.0}
            self._best[site[0]] = 0.0
            while self._arrivals:
                self._leave(min(self._arrivals))

    def _leave(self, position: int) -> None:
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
                self._walks.clear()
                self._walker.make_room()
                return
        raise _too_much(f"{MAX_TOKENS:,} tokens in a row that write nothing")

    def _prune(self, position: int, arrivals: dict[_Path, float]) -> list[tuple[_Path, float]]:
        kept: list[tuple[_Path, float]] = []
        alike = Counter[tuple[Context, Frontier]]()
        pending = {x: longest_pending(self._walker.determinizer, x, True) for _, _, x in arrivals}
        gains = {frontier: math.log(pending_gain(length)) for frontier, length in pending.items()}
        for path, logweight in sorted(arrivals.items(), key=lambda x: -x[1] - gains[x[0][2]]):
            alike[path[1:]] += 1
            if self._tokens and alike[path[1:]] > self._top:
                continue  # enough others have the same future, and a better past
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
        if (position, frontier) not in self._walks:
            self._walks[position, frontier] = self._walker.walk((position, frontier))
        walk, data = self._walks[position, frontier], self._source.vocabulary.data
        sums = walk.sums(distribution)
        masses = np.bincount(walk.ranges["event"], sums, len(walk.events)).tolist()
        for (reached, _), mass in zip(walk.events, masses, strict=True):
            if mass:
                self._best[reached + 1] = max(self._best[reached + 1], logweight + math.log(mass))
        for token, reached, successor in walk.edges.tolist():
            if p := float(distribution[token]):
                longer = labels + ((token,) if self._tokens else tuple(data[token]))
                key = longer, self._source.extend(context, token), successor
                there = self._arrivals.setdefault(reached, {})
                there[key] = log_add(there.get(key, -math.inf), logweight + math.log(p))
        if self._goal is None or self._goal not in walk.events:
            return
        covers = (walk.ranges["event"] == walk.events.index(self._goal)) & (sums > 0)
        quotient = walk.ranges[covers][["low", "high", "node"]].tolist()
        for (low, high, node), mass in zip(quotient, sums[covers].tolist(), strict=True):
            self.explained = log_add(self.explained, logweight + math.log(mass))
            if node == REMAINDER:
                self._record(labels, True, logweight, mass)
            elif self._tokens:
                for token in heapq.nlargest(self._top, range(low, high), distribution.__getitem__):
                    self._record((*labels, token), False, logweight, float(distribution[token]))
            else:
                rest = data[low][: self._walker.trie.nodes[node].depth]
                self._record((*labels, *rest), False, logweight, mass)

    def _record(self, labels: _Labels, ends: bool, logweight: float, p: float) -> None:
        if self._source.dummy_prefix and not self._tokens and labels[:1] == tuple(b" "):
            labels = labels[1:]
        if p:
            known = self.found.get((labels, ends), -math.inf)
            self.found[labels, ends] = log_add(known, logweight + math.log(p))


def _too_much(limit: str) -> LimitError:
    return LimitError(
        f"the search for source strings passes the work limit of {limit}; ask for fewer, shorten "
        "the output, or raise the threshold"
    )
