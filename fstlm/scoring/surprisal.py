"""Word surprisal: -log2 P(the word, then a boundary | all output before it)."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fstlm.inference.averaging import Job, Quality, Runs, run_jobs
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.refinement import Row
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.queries.alignment import Word
from fstlm.strings import BOUNDARY, Label, Output, decode

_DELETED = Quality(math.nan, math.nan, math.nan, math.nan)


class Aligned(NamedTuple):
    label: str  # the text's name in messages
    raw: bytes
    output: Output
    words: list[Word]
    size: int  # in bytes, for the progress bar
    context: int  # how many of the words come first and get no row

    def rows(self) -> dict[int, Row]:
        """Returns each word's row, by the word's index. A deleted word has none."""
        return {
            index: Row(word.start, word.end, BOUNDARY if word.bounded else None)
            for index, word in enumerate(self.words)
            if word.start < word.end
        }


def score_words(
    pipeline: Pipeline,
    runs: Sequence[Settings],
    texts: Iterable[Aligned],
    progress: Callable[[int], object],
    *,
    rivals: bool = False,
) -> Iterator[tuple[list[Quality], list[float], Runs]]:
    """Yields each text's word scores, their errors and its runs. `progress` gets byte counts."""
    waiting: deque[tuple[Aligned, dict[int, Row], dict[int, Row], OnProgress]] = deque()

    def jobs() -> Iterator[Job]:
        for text in texts:
            boundaries = {word.end for word in text.words if word.bounded}
            # The last word's boundary is asked as a question, so what follows it plays no part.
            length = max((word.end for word in text.words if word.start < word.end), default=0)
            counter = OnProgress(text.size, length, progress)
            rows = text.rows()
            shown = {index: row for index, row in rows.items() if index >= text.context}
            waiting.append((text, rows, shown, counter))
            asked = {at for word in text.words for at in (word.start, word.end)}
            target = Target(text.output[:length], boundaries, rivals=rivals, asked=asked)
            yield Job(target, text.raw, counter.reach, label=text.label, rows=[*shown.values()])

    for found in run_jobs(pipeline, runs, jobs()):
        (label, raw, _, words, *_), rows, shown, counter = waiting.popleft()
        counter.finish()
        scores, errors = [_DELETED] * len(words), [math.nan] * len(words)
        for index, row in rows.items():
            scores[index] = found.between(*row)
        for index, error in zip(shown, found.errors([*shown.values()]), strict=True):
            errors[index] = error
        lost = [word for word, s in zip(words, scores, strict=True) if s.logprob == -math.inf]
        if lost:
            pipeline.require_spelling(raw, label)
            warn_of_zero(f"{label} as far as {decode(lost[0].typed)!r:.60}", found, runs)
        yield scores, errors, found


def next_symbol_entropy(found: Runs, position: int) -> float:
    """Returns the next symbol's entropy in nats, from searches that scored every symbol.

    With several seeds, their probabilities are averaged first.
    """
    logs: dict[Label, float] = {}
    for run in found.scores:
        for label, logp in run.events.get(position, {}).items():
            logs[label] = float(np.logaddexp(logs.get(label, -math.inf), logp))
    if not logs:
        return math.nan
    shares = np.array(list(logs.values()))
    shares -= np.logaddexp.reduce(shares)
    return max(0.0, float(-np.exp(shares) @ shares))


def warn_of_zero(what: str, found: Runs, runs: Sequence[Settings]) -> None:
    if found.approximate and runs[0].seed is not None:
        message = f"no draw found a way to write {what}; use more seeds, or none"
    else:
        message = f"the model cannot write {what}"
    warnings.warn(f"{message} (the surprisal from there on is inf)", RuntimeWarning, stacklevel=1)


class OnProgress:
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
