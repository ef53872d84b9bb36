"""Raw texts in, tables out: a row a word, or a row a text."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias
from zlib import crc32

from fstlm.errors import Error
from fstlm.inference.averaging import Job, Quality, run_jobs
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.refinement import Row
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.scoring.cutting import PARTS, Passage
from fstlm.scoring.measures import Scorer, surprisal
from fstlm.scoring.notebooks import colour_in_notebooks
from fstlm.scoring.surprisal import OnProgress, warn_of_zero
from fstlm.strings import END, as_bytes, decode, pack

if TYPE_CHECKING:
    import pandas as pd
    from tqdm import tqdm

Texts: TypeAlias = str | bytes | Iterable[str | bytes]

_BIT = math.log(2)
_TEXTS = {"text_id": int, "logprob_nats": float, "bytes": int, "characters": int, "words": int}
_RATES = {"bytes": "bits_per_byte", "characters": "bits_per_character", "words": "bits_per_word"}
_LOSSES = {"dropped": float, "merged": float}
REPORT = ["stderr_bits", *_LOSSES]


def surprisal_table(scorer: Scorer, texts: object, progress: bool) -> "pd.DataFrame":
    raws = _raw_texts(texts)
    _require_spelling(scorer.pipeline, raws)
    passages = [Passage(f"text {number}", "", [decode(raw)]) for number, raw in enumerate(raws)]
    with progress_bar(sum(map(len, raws)), progress) as bar:
        cells = [
            (text_id, *row)
            for text_id, (rows,) in enumerate(scorer.score(passages, bar.update))
            for row in rows
        ]
    measures = scorer.measures
    return colour_in_notebooks(
        _table(cells, {"text_id": int} | measures.columns()),
        word=PARTS.get(measures.rows, "word") + measures.suffix,
        value=measures.surprisal,
        unit=measures.unit,
    )


def score_table(
    pipeline: Pipeline,
    runs: Sequence[Settings],
    texts: Texts,
    end: bool,
    quality: bool,
    progress: bool,
) -> "pd.DataFrame":
    raws = _raw_texts(texts)
    if end:
        _require_spelling(pipeline, raws)
    cells = []
    with progress_bar(sum(map(len, raws)), progress) as bar:

        def jobs() -> Iterator[Job]:
            for text_id, raw in enumerate(raws):
                whole = pipeline.source_string(pipeline.source.complete(raw) if end else raw)
                output = pack(pipeline.apply(whole).output, pipeline.unit)
                following = frozenset([END] if end else [])
                target = Target(output, following=following, asked=() if end else {len(output)})
                counter = OnProgress(len(raw), len(output), bar.update)
                rows = [Row(0, len(output), END if end else None)]
                yield Job(target, raw, counter.reach, crc32(raw), f"text {text_id}", rows)

        for text_id, found in enumerate(run_jobs(pipeline, runs, jobs())):
            row = Row(0, found.target.length, END if end else None)
            logprob, *report = *found.between(*row), found.errors([row])[0] / _BIT
            if logprob == -math.inf:
                pipeline.require_spelling(raws[text_id], f"text {text_id}")
                warn_of_zero(f"text {text_id}", found, runs)
            raw = raws[text_id]
            cells.append((text_id, logprob, len(raw), len(decode(raw)), len(raw.split()), *report))
    report_columns = {"stderr_nats": float} | _LOSSES
    table = _with_rates(_table(cells, _TEXTS | report_columns | {"error_bits": float}))
    errors = ["error_bits"] if runs[0].max_error else []
    return table[[*_TEXTS, *_RATES.values(), *errors, *(report_columns if quality else ())]]


def total(scores: "pd.DataFrame") -> "pd.DataFrame":
    """The rows of `score_table` as one, for the texts drawn one after another."""
    import pandas as pd

    row: dict[str, Any] = {"texts": len(scores)}
    row |= {column: scores[column].sum() for column in list(_TEXTS)[1:]}
    table = _with_rates(pd.DataFrame([row]))
    if "error_bits" in scores:  # a search tends to err in the same direction on every text
        table["error_bits"] = scores["error_bits"].sum()
    if "stderr_nats" in scores:
        # Copies of one text have the same draws, so their errors add.
        errors = scores.groupby("logprob_nats")["stderr_nats"].agg(math.fsum)
        table["stderr_nats"] = math.hypot(*errors)
        for column in _LOSSES:
            table[column] = 1 - math.prod(1 - scores[column])
    return table


def _with_rates(table: "pd.DataFrame") -> "pd.DataFrame":
    """Adds the bits per byte, character and word; NaN where there is none to divide by."""
    bits = table["logprob_nats"].map(surprisal).astype(float)
    return table.assign(
        **{rate: bits / table[count].where(table[count] > 0) for count, rate in _RATES.items()}
    )


def in_bits(score: Quality) -> tuple[float, float, float, float]:
    """The surprisal, and then the columns of `REPORT`."""
    return surprisal(score.logprob), score.stderr / _BIT, score.dropped, score.merged


def _raw_texts(texts: object) -> list[bytes]:
    import pandas as pd

    if isinstance(texts, pd.DataFrame | Mapping):
        raise Error(
            f"expected texts, not a {type(texts).__name__}; pass one column, or to surprisal a "
            "DataFrame with column="
        )
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        return [as_bytes(texts)]
    return [as_bytes(text) for text in texts]


def _require_spelling(pipeline: Pipeline, raws: list[bytes]) -> None:
    """Before any work. Through a grammar, another text may give the same output."""
    if pipeline.transducer is None:
        for text_id, raw in enumerate(raws):
            pipeline.require_spelling(raw, f"text {text_id}")


def progress_bar(size: int, shown: bool) -> "tqdm[Any]":
    from tqdm.auto import tqdm

    return tqdm(total=size, unit="B", unit_scale=True, disable=not shown)


def _table(cells: Sequence[tuple[Any, ...]], columns: Mapping[str, type]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(cells, columns=list(columns), dtype=object).astype(columns)
