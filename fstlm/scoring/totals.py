"""The log probability of each whole text, and sums of those."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any
from zlib import crc32

from fstlm.inference.averaging import Job, run_jobs
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.refinement import Row
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.scoring.measures import surprisal
from fstlm.scoring.surprisal import OnProgress, warn_of_zero
from fstlm.strings import END, decode, encode, pack

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = {"bytes": "bits_per_byte", "characters": "bits_per_character", "words": "bits_per_word"}
_LOSSES = "dropped", "merged"


class TextScorer:
    """Computes the columns of `LanguageModel.score`.

    Attributes:
        columns: The name and type of each value.
    """

    def __init__(self, runs: Sequence[Settings], *, end: bool, quality: bool) -> None:
        self._runs, self.end = runs, end
        self.columns: dict[str, type] = {"logprob_nats": float, **dict.fromkeys(_COUNTS, int)}
        self.columns |= dict.fromkeys(_COUNTS.values(), float)
        if runs[0].max_error:
            self.columns["error_bits"] = float
        if quality or len(runs) > 1:
            self.columns |= dict.fromkeys(["stderr_nats", *_LOSSES], float)

    def score(
        self,
        pipeline: Pipeline,
        texts: Iterable[tuple[str, bytes]],
        progress: Callable[[int], object],
    ) -> Iterator[list[Any]]:
        """Yields the values of each raw text. A text comes after its name for messages."""
        waiting: deque[tuple[str, bytes, Row, OnProgress]] = deque()

        def jobs() -> Iterator[Job]:
            for label, raw in texts:
                if self.end and pipeline.transducer is None:
                    pipeline.require_spelling(raw, label)
                whole = pipeline.source_string(pipeline.source.complete(raw) if self.end else raw)
                output = pack(pipeline.apply(whole).output, pipeline.unit)
                following, asked = ([END], ()) if self.end else ([], (len(output),))
                target = Target(output, following=frozenset(following), asked=asked)
                counter = OnProgress(len(raw), len(output), progress)
                row = Row(0, len(output), END if self.end else None)
                waiting.append((label, raw, row, counter))
                yield Job(target, raw, counter.reach, crc32(raw), label, [row])

        for found in run_jobs(pipeline, self._runs, jobs()):
            label, raw, row, counter = waiting.popleft()
            counter.finish()
            logprob, stderr, dropped, merged = found.between(*row)
            if logprob == -math.inf:
                pipeline.require_spelling(raw, label)
                warn_of_zero(label, found, self._runs)
            counts = len(raw), len(decode(raw)), len(raw.split())
            values = _with_rates(
                {"logprob_nats": logprob, **dict(zip(_COUNTS, counts, strict=True))}
            )
            values |= {"stderr_nats": stderr, "dropped": dropped, "merged": merged}
            values["error_bits"] = found.errors([row])[0] / math.log(2)
            yield [values[name] for name in self.columns]

    def score_rows(
        self,
        pipeline: Pipeline,
        rows: Iterable[tuple[Any, Sequence[tuple[str, str]]]],
        progress: Callable[[int], object],
    ) -> Iterator[list[list[Any]]]:
        """Scores rows, each a number and (column, text) pairs. An empty text's values are None."""
        waiting: deque[Sequence[tuple[str, str]]] = deque()

        def texts() -> Iterator[tuple[str, bytes]]:
            for number, cells in rows:
                waiting.append(cells)
                yield from ((f"{x!r} in row {number}", encode(y)) for x, y in cells if y)

        scores, blank = self.score(pipeline, texts(), progress), [None] * len(self.columns)
        ready: deque[list[Any]] = deque()
        while True:
            if (score := next(scores, None)) is not None:
                ready.append(score)
            while waiting and len(ready) >= sum(bool(text) for _, text in waiting[0]):
                yield [ready.popleft() if text else blank for _, text in waiting.popleft()]
            if score is None:
                return


def total(scores: "pd.DataFrame") -> dict[str, Any]:
    """Sums several texts' values into one row, taking the texts as independent draws."""
    row: dict[str, Any] = {"texts": len(scores)}
    row |= _with_rates({column: scores[column].sum() for column in ("logprob_nats", *_COUNTS)})
    if "error_bits" in scores:  # a search tends to err in the same direction on every text
        row["error_bits"] = scores["error_bits"].sum()
    if "stderr_nats" in scores:
        # Copies of one text have the same draws, so their errors add.
        errors = scores.groupby("logprob_nats")["stderr_nats"].agg(math.fsum)
        row["stderr_nats"] = math.hypot(*errors)
        row |= {column: 1 - math.prod(1 - scores[column]) for column in _LOSSES}
    return row


def _with_rates(values: dict[str, Any]) -> dict[str, Any]:
    """Adds the bits per byte, character and word; NaN where there is none to divide by."""
    bits = surprisal(values["logprob_nats"])
    return values | {y: bits / values[x] if values[x] else math.nan for x, y in _COUNTS.items()}
