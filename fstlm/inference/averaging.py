"""Searching each target with one seed or several, and what the runs say together."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import whole_number
from fstlm.inference.batching import run_searches
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.strings import Label


class Job(NamedTuple):
    target: Target
    raw: bytes | None = None
    progress: Callable[[int], None] | None = None
    salt: int = 0  # makes the draws of several seeds independent of another job's


class Quality(NamedTuple):
    """A log probability, and how far to trust it."""

    logprob: float
    stderr: float
    dropped: float
    merged: float


class Runs:
    """The searches of one target."""

    def __init__(self, target: Target, runs: Sequence[Scores], approximate: bool = False) -> None:
        self.target, self.scores = target, runs
        for run in runs:
            run.checkpoint = Checkpoint()  # or a result would keep all of a search's tables
        self.approximate = approximate or any(run.approximate for run in runs)
        self.why_zero = runs[0].why_zero
        # How many of the target's symbols have some probability.
        self.reach = max(int(np.count_nonzero(run.prefixes > -math.inf)) for run in runs) - 1

    def between(self, start: int, end: int, then: Label | None = None) -> Quality:
        """The target up to `end`, and `then` a symbol, given the target up to `start`."""
        runs = self.scores
        before = [run.prefixes.item(start) for run in runs]
        after = [
            run.prefixes.item(end) if then is None else run.logprob((end, then), self.target)
            for run in runs
        ]
        if max(after) == -math.inf:
            logprob, stderr = -math.inf, math.nan
        elif len(runs) == 1:
            logprob, stderr = after[0] - before[0], math.nan
        else:
            logprob, stderr = _ratio_of_means(np.array(after), np.array(before))
        if not self.approximate:
            return Quality(logprob, 0.0, 0.0, 0.0)
        stretch, (dropped, merged) = slice(start, end + (then is not None)), self._untouched
        return Quality(logprob, stderr, _compound(dropped, stretch), _compound(merged, stretch))

    @cached_property
    def _untouched(self) -> tuple[list[list[float]], list[list[float]]]:
        """For each run and position, the share that was not dropped, and that was not merged."""
        return (
            [np.maximum(1 - run.dropped, 0).tolist() for run in self.scores],
            [np.maximum(1 - run.merged, 0).tolist() for run in self.scores],
        )


def seeded(settings: Settings, seeds: int | None) -> list[Settings]:
    """The settings of each run. `seeds` counts up from the model's own seed, or from 0."""
    if seeds is None:
        return [settings]
    count = whole_number("seeds", seeds, least=2)
    return [replace(settings, seed=(settings.seed or 0) + offset) for offset in range(count)]


def run_jobs(pipeline: Pipeline, runs: Sequence[Settings], jobs: Iterable[Job]) -> Iterator[Runs]:
    """Each job's runs, in order. Jobs and seeds share the source's calls."""
    if pipeline.source.approximate and len(runs) > 1:
        message = f"seeds do not measure the error of the models inside {pipeline.source.name}"
        warnings.warn(f"{message}; estimate each on its own", RuntimeWarning, stacklevel=1)
    if pipeline.source.finite_state or runs[0].exact:
        runs = runs[:1]
    targets: dict[int, Target] = {}

    def searches() -> Iterator[Search]:
        for index, job in enumerate(jobs):
            targets[index] = job.target
            for settings in runs:
                progress = job.progress if settings is runs[-1] else None
                if len(runs) > 1:
                    settings = replace(settings, seed=(settings.seed or 0) + (job.salt << 32))
                yield Search(pipeline, settings, job.target, raw=job.raw, progress=progress)

    scores = run_searches(pipeline.source, searches())
    for index, found in enumerate(iter(lambda: list(islice(scores, len(runs))), [])):
        yield Runs(targets.pop(index), found, pipeline.source.approximate)


def _ratio_of_means(after: NDArray[np.float64], before: NDArray[np.float64]) -> tuple[float, float]:
    """Its logarithm, and the jackknife's standard error of that.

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
