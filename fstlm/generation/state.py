"""A model part of the way through its output."""

import math
from collections.abc import Iterable
from typing import cast

import numpy as np

from fstlm.errors import Error
from fstlm.generation.speculation import SpeculatingSearch
from fstlm.inference.batching import run_search, run_searches
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.results import NextLogprobs, Symbol, as_label
from fstlm.sources.locks import holding
from fstlm.strings import EOS, Label, Output, as_bytes, pack, quote


class State:
    """A model after some output. A state never changes, so it can be advanced in many ways.

    Get one from `LanguageModel.start`. Nothing is computed until it is asked for, and a state
    reuses the work of those before it.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        output: Output,
        resume: Checkpoint | None = None,
    ) -> None:
        self._pipeline, self._settings, self._output = pipeline, settings, output
        self._resume, self._was_advanced = resume, resume is not None
        self._next: NextLogprobs | None = None
        self._logprob: float | None = None

    def __repr__(self) -> str:
        return f"<State after {quote(self._output[-40:], self._pipeline.unit)}>"

    def advance(self, symbol: Symbol | int) -> "State":
        """Returns the state after one more symbol. A model of bytes also takes several at once.

        Raises:
            Error: The symbol is `EOS`, after which there is no state.
        """
        unit = self._pipeline.unit
        if symbol is EOS:
            raise Error("nothing follows EOS; its log probability is next_logprobs()[fstlm.EOS]")
        several = unit == "byte" and isinstance(symbol, str | bytes)
        more = as_bytes(symbol) if several else pack([as_label(symbol, unit)], unit)
        output = self._output + cast("bytes", more)  # type: ignore[operator]
        return State(self._pipeline, self._settings, output, self._resume)

    @property
    def prefix_logprob(self) -> float:
        """The log probability that the output starts with the symbols so far."""
        with holding(self._pipeline.source.locks):
            if self._logprob is None:
                self._logprob = float(self._search(Target(self._output)).prefixes[-1])
        return self._logprob

    def next_logprobs(self) -> NextLogprobs:
        """Returns the distribution of the next symbol.

        Raises:
            Error: The symbols so far are impossible, so nothing can be conditioned on them.
        """
        with holding(self._pipeline.source.locks):
            prepare_next([self])
        assert self._next is not None
        return self._next

    def _next_search(self, spare_contexts: int) -> Search:
        if self._resume is None and self._output:
            self._search(Target(self._output))  # then only the last tokens need every next symbol
        target = Target(self._output, following=None)
        search = SpeculatingSearch(self._pipeline, self._settings, target, resume=self._resume)
        # A state that was given its whole output is seldom advanced.
        search.spare_contexts = spare_contexts if self._was_advanced else 0
        return search

    def _distribution(self, scores: Scores) -> NextLogprobs:
        if not scores.following:
            shown = quote(self._output[-40:], self._pipeline.unit)
            if scores.prefixes[-1] > -math.inf and not scores.drawn:
                raise Error(f"after {shown} the model neither writes another symbol nor ends")
            raise Error(f"nothing can follow: {scores.why_zero(f'the output {shown}')}")
        # What an approximate search dropped at the last position is missing from every symbol.
        total = float(scores.prefixes[-1])
        if scores.approximate:
            total = float(np.logaddexp.reduce(list(scores.following.values())))
        logprobs: dict[Label, float] = {
            label: min(logp - total, 0.0) for label, logp in scores.following.items()
        }
        return NextLogprobs(logprobs, self._pipeline.unit)

    def _search(self, target: Target) -> Scores:
        search = Search(self._pipeline, self._settings, target, resume=self._resume)
        scores = run_search(self._pipeline.source, search)
        self._resume = scores.checkpoint
        return scores


def prepare_next(states: Iterable[State]) -> None:
    """Computes the next-symbol distributions of several states of one model, in shared passes."""
    unknown = [state for state in states if state._next is None]
    if unknown:
        source = unknown[0]._pipeline.source
        searches = [state._next_search(source.spare_contexts // len(unknown)) for state in unknown]
        found = run_searches(source, searches)
        for state, scores in zip(unknown, found, strict=True):
            state._resume, state._next = scores.checkpoint, state._distribution(scores)
