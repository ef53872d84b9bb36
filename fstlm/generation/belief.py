"""The hypotheses about the source's tokens, for an output that grows a symbol at a time.

Beam search and reshaped sampling resume the search at each symbol. A hypothesis inside a token
needs no forward pass. One whose token has ended does, but it can add no more than its own weight to
any symbol. So it waits until a choice depends on it, and then all that wait share one pass. The
total weight that waits is called the slack. Greedy decoding compares bounds and sampling is by
rejection, so waiting adds no error.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fstlm.errors import Error
from fstlm.inference import policy
from fstlm.inference.batching import run_search, run_searches
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.prefix import impossible
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.sweep import Sweep
from fstlm.inference.target import Target
from fstlm.sources.source import Context, Queries
from fstlm.strings import Label, Output, pack, quote


class _WaitingSearch(Search):
    """A search that evaluates only the `allowed` contexts, or all with None, and records which.

    The belief decides what is allowed, so no result depends on what the source has cached.
    """

    allowed: frozenset[Context] | None = None
    evaluated: frozenset[Context] = frozenset()
    also: Sequence[Context] = ()  # more contexts to evaluate in the first pass

    def _question(self, state: Sweep) -> Queries:
        question = state.hypotheses.masses.question(self.allowed, self.also)
        self.evaluated, self.also = self.evaluated.union(question.contexts), ()
        return question


class Belief:
    """Bounds on the next symbol's distribution after an output.

    `advance` returns a new belief, so one belief can branch. `refine` narrows the bounds in place.

    Args:
        resume: The checkpoint from the search of a prefix of `output`.
        allowed: The contexts that need not wait.
        scale: Roughly the log probability of `output`. Weights are relative to it.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        output: Output,
        resume: Checkpoint,
        allowed: frozenset[Context] = frozenset(),
        scale: float = 0.0,
    ) -> None:
        self.pipeline, self.settings, self.output = pipeline, settings, output
        self._resume, self._allowed, self._scale = resume, allowed, scale
        self._width = settings  # widened if the search loses the output
        self._weights: dict[Label, float] | None = None
        self._waiting: dict[Context, float] = {}
        self._next, self._used = resume, allowed  # for the belief after one more symbol

    @classmethod
    def after(
        cls, pipeline: Pipeline, settings: Settings, prefix: Output, *, coarse: bool = False
    ) -> "Belief":
        """Searches a prefix, and returns the belief after it.

        With `coarse`, a network's later symbols are searched at a higher threshold, since scoring
        every symbol is expensive in small passes. That suits choosing them, but not reporting their
        probabilities.

        Raises:
            Impossible: The prefix has probability zero.
        """
        settings = Settings(0) if pipeline.source.finite_state else replace(settings, seed=None)
        search = _WaitingSearch(pipeline, settings, Target(prefix))
        scores = run_search(pipeline.source, search)
        if (logprob := float(scores.prefixes[-1])) == -math.inf:
            raise impossible(pipeline, prefix)
        if coarse and pipeline.source.batch_size:
            threshold = min(policy.CHOOSING_FACTOR * settings.threshold, 1.0)
            settings = replace(settings, threshold=threshold)
        return cls(pipeline, settings, prefix, scores.checkpoint, search.evaluated, logprob)

    def bounds(self) -> tuple[dict[Label, float], float]:
        """Returns a weight for each next symbol, and the most that refining can add in total.

        Raises:
            Error: Nothing can follow the output.
        """
        if self._weights is None:
            _update([self], refining=False)
        assert self._weights is not None
        total, slack = sum(self._weights.values()), sum(self._waiting.values())
        return self._weights, slack if slack > policy.NEGLIGIBLE * total else 0.0

    def advance(self, symbol: Label) -> "Belief":
        """Returns the belief after a symbol to which `bounds` gave some weight."""
        scale = self._scale + math.log(self.bounds()[0][symbol])
        output = self.output + pack([symbol], self.pipeline.unit)  # type: ignore[operator]
        return Belief(self.pipeline, self.settings, output, self._next, self._used, scale)

    def search(self, *, refining: bool) -> _WaitingSearch:
        target = Target(self.output, following=None)
        search = _WaitingSearch(
            self.pipeline, self._width, target, resume=self._resume, thorough=False
        )
        if refining:
            waiting = sorted(self._waiting, key=self._waiting.__getitem__, reverse=True)
            least = policy.LIGHTEST_IN_PASS * self._waiting[waiting[0]]
            heavy = waiting[: self.pipeline.source.batch_size]
            search.also = [context for context in heavy if self._waiting[context] >= least]
            self._allowed = self._allowed.union(search.also)
        # While hypotheses wait, the total is too low, so a warning about lost shares would mislead.
        search.allowed, search.warns = self._allowed, False
        return search

    def take(self, search: _WaitingSearch, scores: Scores) -> None:
        """Stores a search's result. If it lost too much weight, a wider search is run instead."""
        found, enough = self._read(scores), 1 - policy.MAX_LOSS
        for wider in policy.widening(self._width):
            if found > enough or not scores.approximate:
                break
            self._width, enough = wider, 0.0
            search = self.search(refining=False)
            scores = run_search(self.pipeline.source, search)
            found = self._read(scores)
        if not (self._weights or self._waiting):
            if scores.prefixes[-1] == -math.inf:  # it had some mass only through a merge
                raise impossible(self.pipeline, self.output)
            shown = quote(self.output[-40:], self.pipeline.unit)
            raise Error(f"after {shown} the model neither writes another symbol nor ends")
        self._used, self._next = search.evaluated, scores.checkpoint

    def _read(self, scores: Scores) -> float:
        """Stores the weights and the slack, and returns their total."""
        self._weights = {
            x: math.exp(min(p - self._scale, 100)) for x, p in scores.following.items()
        }
        self._waiting = {}
        rows = scores.last[scores.last["is_waiting"]]
        weights = np.exp(np.minimum(rows["logweight"] - self._scale, 100))
        for index, weight in zip(rows["context"].tolist(), weights.tolist(), strict=True):
            context = scores.numbering.contexts.objects[index]
            self._waiting[context] = self._waiting.get(context, 0.0) + weight
        return sum(self._weights.values()) + sum(self._waiting.values())


def refine(beliefs: Iterable[Belief]) -> None:
    """Evaluates the waiting hypotheses of several beliefs of one model, all in one call."""
    _update(list(beliefs), refining=True)


def _update(beliefs: list[Belief], *, refining: bool) -> None:
    searches = [belief.search(refining=refining) for belief in beliefs]
    found = list(run_searches(beliefs[0].pipeline.source, searches))
    for belief, search, scores in zip(beliefs, searches, found, strict=True):
        belief.take(search, scores)
