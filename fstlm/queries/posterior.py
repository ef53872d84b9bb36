"""The likeliest source strings behind an output: a beam search that forgets no history."""

import heapq
import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from fstlm.automata.determinize import Frontier
from fstlm.errors import Error, LimitError
from fstlm.inference.batching import run_search, run_searches
from fstlm.inference.loops import log_add
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.settling import pending_gain
from fstlm.inference.target import Target
from fstlm.inference.walk import Site, Walker
from fstlm.sources.source import Context, Distribution
from fstlm.strings import END, Output, decode, quote

_Labels: TypeAlias = tuple[int, ...]
"""Tokens, or the bytes that they spell."""

_Path: TypeAlias = tuple[_Labels, Context, Frontier]
_String: TypeAlias = tuple[_Labels, bool]
"""A source string, and whether the source ends with it."""

MAX_PATHS = 200_000  # expanded by one beam
MAX_SILENT_TOKENS = 1_000
_FIRST_CUTOFF = 1e-3  # of an exact search, which widens until nothing that it left can matter
_MARGIN = 3.0  # between the cutoff and the last string's share of the first's probability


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

    cutoff = math.log(settings.threshold or _FIRST_CUTOFF)
    width = settings.max_hypotheses or max(4 * top, 32 if source.batch_size else 256)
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
            needed = ranked[top - 1][1] - ranked[0][1] - math.log(_MARGIN)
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
        self._walker = Walker(pipeline.determinizer, self._source.vocabulary, target)
        self._goal = next(iter(target.last_events() or ()), None)
        self._arrivals: dict[int, dict[_Path, float]] = {}
        self._best = [-math.inf] * (target.length + 2)  # of one path, up to each position
        events, site, _ = self._walker.start()
        if self._goal is None or self._goal in events:
            self.found[(), False] = self.explained = 0.0
        elif site is not None:
            self._arrivals[site[0]] = {((), self._source.start, site[1]): 0.0}
            self._best[site[0]] = 0.0
            while self._arrivals:
                self._leave(min(self._arrivals))

    def _leave(self, position: int) -> None:
        for _ in range(MAX_SILENT_TOKENS):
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
                self._walker.release(position)
                return
        raise _too_much(f"{MAX_SILENT_TOKENS:,} tokens in a row that write nothing")

    def _prune(self, position: int, arrivals: dict[_Path, float]) -> list[tuple[_Path, float]]:
        kept: list[tuple[_Path, float]] = []
        alike = Counter[tuple[Context, Frontier]]()
        gains = {path[2]: math.log(pending_gain(path[2])) for path in arrivals}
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
        walk = self._walker.shared((position, frontier))
        masses, data = walk.measure(distribution), self._source.vocabulary.data
        for (reached, _), logp in zip(walk.events, masses.events, strict=True):
            self._best[reached + 1] = max(self._best[reached + 1], logweight + logp)
        edges = zip(walk.silent + walk.edges, masses.silent + masses.edges, strict=True)
        for (token, (reached, successor)), logp in edges:
            if logp > -math.inf:
                longer = labels + ((token,) if self._tokens else tuple(data[token]))
                key = longer, self._source.extend(context, token), successor
                there = self._arrivals.setdefault(reached, {})
                there[key] = log_add(there.get(key, -math.inf), logweight + logp)
        assert self._goal is not None
        for low, high in walk.ranges.get(self._goal, ()):
            if mass := float(distribution[low:high].sum(dtype=np.float64)):
                self.explained = log_add(self.explained, logweight + math.log(mass))
                if low == self._source.vocabulary.eos:
                    self._record(labels, True, logweight, mass)
                elif self._tokens:
                    ranked = heapq.nlargest(self._top, range(low, high), distribution.__getitem__)
                    for token in ranked:
                        self._record((*labels, token), False, logweight, float(distribution[token]))
                else:
                    rest = self._until_covered((position, frontier), data[low])
                    self._record((*labels, *rest), False, logweight, mass)

    def _until_covered(self, origin: Site, spelling: bytes) -> bytes:
        site: Site | None = origin
        for length, label in enumerate(spelling, 1):
            site = self._walker.follow(site, [label])
            if site is None:
                return spelling[:length]
        return spelling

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
