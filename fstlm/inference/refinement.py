"""Sweeping a target at ever lower thresholds, and estimating errors from the last two sweeps."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import LimitError
from fstlm.inference import policy
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.scores import Scores
from fstlm.inference.search import Run, Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.strings import Label

# A sweep errs by about a third as much as the one before, at two or three times the work.
THRESHOLD_STEP, LIMIT_STEP = 10, 3
# Every error includes this many bits, or a quarter of `max_error` if that is less, since two sweeps
# often miss the same light rival.
LEAST_ERROR = 0.002
# Refining stops after a sweep that kept this many hypotheses, plus this many for each symbol.
MOST_WORK, MOST_WORK_A_SYMBOL = 3_000, 30


class Row(NamedTuple):
    """The target up to `end`, and `then` a symbol, given the target up to `start`."""

    start: int
    end: int
    then: Label | None = None

    @property
    def length(self) -> int:
        return self.end - self.start + (self.then is not None)

    def logprobs(self, scores: Scores, target: Target) -> tuple[float, float]:
        """Returns the log probabilities of the condition, and of the condition with the row."""
        before = scores.prefixes.item(self.start)
        if self.then is None:
            return before, scores.prefixes.item(self.end)
        return before, scores.logprob((self.end, self.then), target)


def row_errors(scores: Scores, target: Target, rows: Sequence[Row]) -> NDArray[np.float64]:
    """Returns each row's error in nats. It is 0 for a row that both sweeps find impossible."""
    if not scores.approximate or not rows:
        return np.zeros(len(rows))
    if scores.other is None:
        return np.full(len(rows), math.nan)
    if (key := tuple(rows)) not in scores.errors:
        scores.errors[key] = _compare(scores, scores.other, target, rows)
    return scores.errors[key]


def _compare(
    scores: Scores, coarser: Scores, target: Target, rows: Sequence[Row]
) -> NDArray[np.float64]:
    now, other = (np.array([row.logprobs(x, target) for row in rows]) for x in (scores, coarser))
    is_possible, was_possible = now[:, 1] > -math.inf, other[:, 1] > -math.inf
    changes, both = np.where(is_possible == was_possible, 0.0, math.inf), is_possible & was_possible
    changes[both] = np.abs(np.diff(now[both]) - np.diff(other[both]))[:, 0]
    length = sum(row.length for row in rows) / len(rows)
    surprises = [scores.losses.surprise_errors[x.start :][: x.length].max(initial=0) for x in rows]
    least = min(LEAST_ERROR, (scores.settings.max_error or 0) / 4) * math.log(2)
    unseen = least + scores.losses.error(length) + np.array(surprises)
    mean_change = changes[both].mean() if both.any() else 0.0
    return np.where(is_possible | was_possible, (changes + mean_change) / 2 + unseen, 0.0)


def is_settled(errors: NDArray[np.float64], max_error: float) -> bool:
    """Whether the mean of `errors`, which are in nats, is at most `max_error` bits."""
    return bool(errors.sum() <= len(errors) * max_error * math.log(2))


def _finer(settings: Settings) -> Iterator[Settings]:
    while settings.threshold == 0 and settings.max_hypotheses:
        settings = replace(settings, max_hypotheses=LIMIT_STEP * settings.max_hypotheses)
        yield settings
    yield from policy.widening(settings, THRESHOLD_STEP, LIMIT_STEP)


def _coarser(settings: Settings) -> Settings:
    threshold, limit = min(THRESHOLD_STEP * settings.threshold, 1.0), settings.max_hypotheses
    limit = limit and max(limit // LIMIT_STEP, 1)
    return replace(settings, threshold=threshold, max_hypotheses=limit)


class RowSearch(Search):
    """A search for rows of a table, which refines to `settings.max_error`. Its caller warns."""

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        target: Target,
        rows: Sequence[Row],
        raw: bytes | None,
        progress: Callable[[int], None] | None,
    ) -> None:
        super().__init__(pipeline, settings, target, raw=raw, progress=progress)
        self._rows = rows

    def _finish(self, scores: Scores) -> Run:
        if (max_error := self._settings.max_error) is None:
            return scores
        self._budget, most_work = math.inf, MOST_WORK + MOST_WORK_A_SYMBOL * self.target.length
        try:
            for settings in _finer(scores.settings):
                if is_settled(row_errors(scores, self.target, self._rows), max_error):
                    break
                if scores.other is not None and scores.work > most_work:
                    break
                finer = yield from self._sweep_again(settings)
                finer.other, scores.other, scores = scores, None, finer
        except LimitError:
            if scores.other is None:  # a coarser sweep can still show how far it has settled
                self._masses = None
                scores.other = yield from self._sweep_again(_coarser(scores.settings))
        return scores
