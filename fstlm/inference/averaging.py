"""Searching each target once, with several seeds or to a given error, and combining the runs.

Several seeds' probabilities are averaged first, and only then divided and turned into logarithms.
The standard error has two parts. The jackknife gives the seeds' spread, which shows only what they
drew. A second term, from losses.py, stands for the hypotheses that were too light for any seed to
draw, and shrinks as the seeds grow in number. The sum is still too small on a long output, once
single runs differ by more than about a nat.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from numbers import Real
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import Error, whole_number
from fstlm.inference.batching import run_searches
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.refinement import Row, RowSearch, is_settled, row_errors
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.strings import Label

_MAX_MISREAD = 10  # texts that get a warning each


class Job(NamedTuple):
    target: Target
    raw: bytes | None = None
    progress: Callable[[int], None] | None = None
    salt: int = 0  # makes the draws of several seeds independent of another job's
    label: str | None = None  # its name in a warning; given only if the caller takes `max_error`
    rows: Sequence[Row] = ()  # `max_error` bounds their mean error


class Quality(NamedTuple):
    """A log probability, and how far to trust it."""

    logprob: float
    stderr: float
    dropped: float
    merged: float


class Runs:
    """The searches of one target."""

    def __init__(self, target: Target, runs: Sequence[Scores], approximate: bool = False) -> None:
        self.target, self.scores, self._is_source_approximate = target, runs, approximate
        for run in runs:
            run.checkpoint = Checkpoint()  # or a result would keep all of a search's tables
            if run.other is not None:
                run.other.checkpoint = Checkpoint()
        self.approximate = approximate or any(run.approximate for run in runs)
        self.why_zero = runs[0].why_zero
        # How many of the target's symbols have some probability.
        self.reach = max(int(np.count_nonzero(run.prefixes > -math.inf)) for run in runs) - 1

    def between(self, start: int, end: int, then: Label | None = None) -> Quality:
        """Scores the target up to `end`, and `then` a symbol, given the target up to `start`."""
        runs, row = self.scores, Row(start, end, then)
        before, after = zip(*(row.logprobs(run, self.target) for run in runs), strict=True)
        if max(after) == -math.inf:
            logprob, stderr = -math.inf, math.nan
        elif len(runs) == 1:
            logprob, stderr = after[0] - before[0], math.nan
        else:
            logprob, stderr = _ratio_of_means(np.array(after), np.array(before))
            stderr = math.hypot(stderr, fmean(x.losses.undrawn_error(row.length) for x in runs))
        if not self.approximate:
            return Quality(logprob, 0.0, 0.0, 0.0)
        stretch, (dropped, merged) = slice(start, end + (then is not None)), self._untouched
        return Quality(logprob, stderr, _compound(dropped, stretch), _compound(merged, stretch))

    def errors(self, rows: Sequence[Row]) -> list[float]:
        """Returns each row's error in nats, or NaN if something approximate was not refined."""
        if self._is_source_approximate:
            return [math.nan] * len(rows)
        return list(row_errors(self.scores[0], self.target, rows).tolist())

    @cached_property
    def _untouched(self) -> tuple[list[list[float]], list[list[float]]]:
        """For each run and position, the share that was not dropped, and that was not merged."""
        return (
            [np.maximum(1 - run.dropped, 0).tolist() for run in self.scores],
            [np.maximum(1 - run.merged, 0).tolist() for run in self.scores],
        )


def plan_runs(settings: Settings, seeds: int | None, max_error: object = None) -> list[Settings]:
    """The settings of each run. `seeds` counts up from the model's own seed, or from 0."""
    if max_error is not None:
        is_number = isinstance(max_error, Real) and not isinstance(max_error, bool)
        if not (is_number and 0 < (bits := float(max_error)) < math.inf):  # type: ignore[arg-type]
            raise Error(
                f"max_error={max_error!r:.60} must be a number of bits above 0, such as 0.005; "
                "for an exact sum, use threshold=0"
            )
        if seeds is not None or settings.seed is not None:
            raise Error(
                "max_error refines a search that has no seed; leave out either it, or the seed "
                "and seeds"
            )
        return [replace(settings, max_error=bits)]
    if seeds is None:
        return [settings]
    count, first = whole_number("seeds", seeds, least=2), settings.seed or 0
    return [replace(settings, seed=first + offset, runs=count) for offset in range(count)]


def run_jobs(pipeline: Pipeline, runs: Sequence[Settings], jobs: Iterable[Job]) -> Iterator[Runs]:
    """Each job's runs, in order. Jobs and seeds share the source's calls."""
    source, max_error = pipeline.source, runs[0].max_error
    if source.approximate and (len(runs) > 1 or max_error):
        what = "max_error does" if max_error else "seeds do"
        _warn(
            f"{what} not measure the error of the models inside {source.name}; estimate each on "
            "its own"
        )
    if source.finite_state or runs[0].exact:
        runs = runs[:1]
    waiting: deque[Job] = deque()

    def searches() -> Iterator[Search]:
        misread = 0
        for job in jobs:
            what = job.label or "a text"
            if job.raw is not None and (message := pipeline.misreading(job.raw, what, raw=True)):
                misread += 1
                if misread <= _MAX_MISREAD:
                    last = ". Any further texts like this get no warning"
                    _warn(message + last * (misread == _MAX_MISREAD))
            waiting.append(job)
            for settings in runs:
                progress = job.progress if settings is runs[-1] else None
                if len(runs) > 1:
                    settings = replace(settings, seed=(settings.seed or 0) + (job.salt << 32))
                if job.label is None:
                    yield Search(pipeline, settings, job.target, raw=job.raw, progress=progress)
                else:
                    yield RowSearch(pipeline, settings, job.target, job.rows, job.raw, progress)

    scores = run_searches(source, searches())
    for found in iter(lambda: list(islice(scores, len(runs))), []):
        job = waiting.popleft()
        if job.label is not None:
            _check(pipeline, job, found[0], max_error)
        yield Runs(job.target, found, source.approximate)


def _check(pipeline: Pipeline, job: Job, scores: Scores, max_error: float | None) -> None:
    if max_error is None:
        if doubt := scores.doubt():
            _warn(
                f"the values of {job.label} may be far off, since {doubt}; to refine them, give "
                f"max_error=0.03, or --max-error 0.03 to a command{pipeline.describe_drift()}"
            )
    elif not is_settled(errors := row_errors(scores, job.target, job.rows), max_error):
        _warn(
            f"{job.label} has not settled at the work limit: its mean error is about "
            f"{errors.mean() / math.log(2):.2g} bits, above max_error={max_error:g}; it keeps its "
            "best values, each with its error. Allow a larger error to avoid this warning"
            f"{pipeline.describe_drift()}"
        )


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _ratio_of_means(after: NDArray[np.float64], before: NDArray[np.float64]) -> tuple[float, float]:
    """Returns the log of the ratio of the means, and its standard error by the jackknife.

    One run often holds most of the weight. The delta method would then see no error at all.
    """
    logprob = float(np.logaddexp.reduce(after) - np.logaddexp.reduce(before))
    if np.count_nonzero(after > -math.inf) < 2:
        return logprob, math.inf
    others = _without_each(after) - _without_each(before)
    return logprob, float(others.std() * math.sqrt(len(others) - 1))


def _without_each(logs: NDArray[np.float64]) -> NDArray[np.float64]:
    left = np.logaddexp.accumulate(np.append(-math.inf, logs[:-1]))
    right = np.logaddexp.accumulate(np.append(-math.inf, logs[:0:-1]))[::-1]
    return np.asarray(np.logaddexp(left, right))


def _compound(runs: list[list[float]], stretch: slice) -> float:
    """The share that is lost over a stretch, on average over the runs."""
    return 1 - sum([math.prod(run[stretch]) for run in runs]) / len(runs)
