"""The tables that `surprisal`, `score` and `next_words` return for plain texts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from fstlm.errors import Error
from fstlm.inference.averaging import Quality
from fstlm.inference.boundaries import Boundary
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.queries.cloze import Cloze, answer_clozes
from fstlm.scoring.cutting import PARTS, Passage
from fstlm.scoring.measures import Scorer, surprisal
from fstlm.scoring.notebooks import colour_in_notebooks
from fstlm.scoring.totals import TextScorer
from fstlm.strings import as_bytes, decode

if TYPE_CHECKING:
    import pandas as pd
    from tqdm import tqdm

Texts: TypeAlias = str | bytes | Iterable[str | bytes]

_BIT = math.log(2)
REPORT = ["stderr_bits", "dropped", "merged"]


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
    pipeline: Pipeline, scorer: TextScorer, texts: object, progress: bool
) -> "pd.DataFrame":
    raws = _raw_texts(texts)
    if scorer.end:
        _require_spelling(pipeline, raws)
    with progress_bar(sum(map(len, raws)), progress) as bar:
        labelled = ((f"text {number}", raw) for number, raw in enumerate(raws))
        cells = [(k, *x) for k, x in enumerate(scorer.score(pipeline, labelled, bar.update))]
    return _table(cells, {"text_id": int} | scorer.columns)


def cloze_table(
    pipeline: Pipeline,
    settings: Settings,
    prefixes: object,
    completions: object,
    top: int,
    *,
    raw: bool,
    boundary: Boundary,
) -> "pd.DataFrame":
    """Builds the table of `next_words`. A single prefix may have any number of completions."""
    is_one = isinstance(prefixes, str | bytes) or pipeline.unit == "token"
    texts: list[Any] = [prefixes] if is_one else _raw_texts(prefixes)
    clozes = [Cloze("" if is_one else f"text {k}", text) for k, text in enumerate(texts)]
    if completions is not None:
        words = list(map(decode, _raw_texts(completions)))
        if not is_one and len(words) != len(texts):
            raise Error(f"there are {len(words)} completions for {len(texts)} texts; give one each")
        pairs = zip(clozes * len(words) if is_one else clozes, words, strict=True)
        clozes = [cloze._replace(completion=word) for cloze, word in pairs]
    found = answer_clozes(pipeline, settings, clozes, top, raw=raw, boundary=boundary)
    cells = [(number, *pair) for number, pairs in enumerate(found) for pair in pairs]
    table = _table(cells, {"text_id": int, "word": object, "probability": float})
    return table.drop(columns="text_id") if is_one else table


def in_bits(score: Quality) -> tuple[float, float, float, float]:
    """Returns the surprisal in bits, and then the columns of `REPORT`."""
    return surprisal(score.logprob), score.stderr / _BIT, score.dropped, score.merged


def _raw_texts(texts: object) -> list[bytes]:
    import pandas as pd

    if isinstance(texts, pd.DataFrame | Mapping):
        raise Error(
            f"expected texts, not a {type(texts).__name__}; pass one column, or to surprisal or "
            "score a DataFrame with column="
        )
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        return [as_bytes(texts)]
    return [as_bytes(text) for text in texts]


def _require_spelling(pipeline: Pipeline, raws: list[bytes]) -> None:
    """Raises before any work if the tokens cannot spell a text.

    Nothing is checked through a grammar, where another text may give the same output.
    """
    if pipeline.transducer is None:
        for text_id, raw in enumerate(raws):
            pipeline.require_spelling(raw, f"text {text_id}")


def progress_bar(size: int, shown: bool) -> "tqdm[Any]":
    from tqdm.auto import tqdm

    return tqdm(total=size, unit="B", unit_scale=True, disable=not shown)


def _table(cells: Sequence[tuple[Any, ...]], columns: Mapping[str, type]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(cells, columns=list(columns), dtype=object).astype(columns)
