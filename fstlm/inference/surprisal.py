"""Word surprisal: -log2 P(the word, then a boundary | all output before it)."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from fstlm.inference.alignment import Word
from fstlm.inference.averaging import Job, Quality, Runs, run_jobs
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.strings import BOUNDARY, decode

Aligned: TypeAlias = tuple[bytes, bytes, list[Word]]
"""A raw text, its output, and its rows."""

_DELETED = Quality(math.nan, math.nan, math.nan, math.nan)


def score_words(
    pipeline: Pipeline,
    runs: Sequence[Settings],
    texts: Iterable[Aligned],
    progress: Callable[[int], object],
) -> Iterator[list[tuple[Word, bytes, Quality]]]:
    """For each text, its rows with their outputs and scores. `progress` is told of bytes done."""
    waiting: deque[tuple[Aligned, Progress]] = deque()

    def jobs() -> Iterator[Job]:
        for raw, output, words in texts:
            boundaries = {word.end for word in words if word.bounded}
            # The last word's boundary is asked as a question, so what follows it plays no part.
            length = max((word.end for word in words if word.start < word.end), default=0)
            counter = Progress(len(raw), length, progress)
            waiting.append(((raw, output, words), counter))
            yield Job(Target(output[:length], boundaries), raw, counter.reach)

    for text_id, found in enumerate(run_jobs(pipeline, runs, jobs())):
        (raw, output, words), counter = waiting.popleft()
        counter.finish()
        rows = [(word, output[word.start : word.end], _score(word, found)) for word in words]
        lost = next((word for word, _, score in rows if score.logprob == -math.inf), None)
        if lost is not None:
            pipeline.require_spelling(raw, f"text {text_id}")
            warn_of_zero(f"text {text_id} as far as {decode(lost.typed)!r:.60}", found, runs)
        yield rows


def warn_of_zero(what: str, found: Runs, runs: Sequence[Settings]) -> None:
    if found.approximate and runs[0].seed is not None:
        message = f"no draw found a way to write {what}; use more seeds, or none"
    else:
        message = f"the model cannot write {what}"
    warnings.warn(f"{message} (the surprisal from there on is inf)", RuntimeWarning, stacklevel=1)


def _score(word: Word, runs: Runs) -> Quality:
    if word.start == word.end:
        return _DELETED
    return runs.between(word.start, word.end, BOUNDARY if word.bounded else None)


class Progress:
    """Reports a text's `size` in parts, as a search first passes each of `length` positions."""

    def __init__(self, size: int, length: int, report: Callable[[int], object]) -> None:
        self._size, self._length, self._report, self._done = size, max(length, 1), report, 0

    def reach(self, position: int) -> None:
        done = self._size * position // self._length
        if done > self._done:
            self._report(done - self._done)
            self._done = done

    def finish(self) -> None:
        self.reach(self._length)
