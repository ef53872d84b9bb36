"""`surprisal` and `score` for a DataFrame, whose rows come back with added columns."""

from collections.abc import Hashable, Iterator
from numbers import Number
from typing import TYPE_CHECKING, Any

from fstlm.errors import Error
from fstlm.inference.pipeline import Pipeline
from fstlm.scoring.cells import Oddities, added_columns
from fstlm.scoring.grouping import Entry, Grouping, is_padded
from fstlm.scoring.measures import Scorer
from fstlm.scoring.notebooks import colour_in_notebooks
from fstlm.scoring.ordering import Ordering
from fstlm.scoring.texts import progress_bar
from fstlm.scoring.totals import TextScorer
from fstlm.scoring.wins import Wins
from fstlm.strings import decode, encode

if TYPE_CHECKING:
    import pandas as pd


def surprisal_frame(
    scorer: Scorer,
    frame: object,
    column: Hashable | None,
    group_by: Hashable | list[Hashable] | None,
    context_column: Hashable | None,
    order_by: Hashable | None,
    progress: bool,
) -> "pd.DataFrame":
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise Error(
            f"column, group_by, order_by, context_column and join are for a DataFrame, not the "
            f"{type(frame).__name__} given"
        )
    texts = _cells(frame, "column", column)
    contexts = [""] * len(frame)
    if context_column is not None:
        contexts = _cells(frame, "context_column", context_column)
    names = _names(frame, group_by)
    positions = [""] * len(frame) if order_by is None else _cells(frame, "order_by", order_by)
    if order_by in frame and getattr(frame[order_by].dtype, "ordered", False):
        positions = [str(code + 1) if code >= 0 else "" for code in frame[order_by].cat.codes]
    keys = [_cells(frame, "group_by", name) for name in names]
    if column in names or column in (context_column, order_by):
        raise Error(f"column={column!r} cannot also be the context, or one to group or order by")
    if order_by in names:
        raise Error(f"order_by={order_by!r} cannot also be one to group by")
    measures = scorer.measures

    def entries() -> Iterator[Entry[int]]:
        for place, number in enumerate(frame.index):
            group = tuple(key[place].strip() for key in keys) if measures.grouped else None
            before, own = contexts[place], texts[place]
            padded, position = is_padded(before, own), positions[place].strip()
            yield Entry(place, number, group, before.strip(), own.strip(), padded, position)

    grouping = Grouping(entries, measures) if order_by is None else Ordering(entries, measures)
    added = added_columns(frame.columns, measures.columns(), "suffix='_2'")
    grouping.warn(column, "group_by=COLUMN, or group_by=[] for one text")
    with progress_bar(grouping.size, progress) as bar:
        rows = list(grouping.rows(scorer.score(grouping.passages(), bar.update)))
    table = frame.take([entry.row for entry, _ in rows]) if len(rows) > len(frame) else frame
    table = table.copy()
    for at, (name, kind) in enumerate(zip(added, measures.columns().values(), strict=True)):
        _add_column(table, name, [own[at] for _, own in rows], kind)
    if measures.rows != "words":
        return table
    return colour_in_notebooks(
        table,
        word=column if measures.grouped else added[1],
        value=measures.surprisal,
        text=names if measures.grouped else [column],
        unit=measures.unit,
    )


def score_frame(
    pipeline: Pipeline,
    scorer: TextScorer,
    frame: object,
    column: Hashable | list[Hashable] | None,
    group_by: Hashable | list[Hashable] | None,
    suffix: str,
    progress: bool,
) -> tuple["pd.DataFrame", list[dict[str, Any]] | None]:
    """Returns the scored table and, with two columns, how often the first is the likelier."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise Error(
            f"column and group_by are for a DataFrame, not the {type(frame).__name__} given"
        )
    names, groups = _names(frame, column) or [None], _names(frame, group_by)
    texts = [[text.strip() for text in _cells(frame, "column", name)] for name in names]
    keys = [[key.strip() for key in _cells(frame, "group_by", name)] for name in groups]
    if len(set(names)) < len(names):
        raise Error(f"column={column!r:.60} names one column twice; give each once")
    if groups and len(names) != 2:
        raise Error("group_by counts how often one column wins; give two, as in column=['a', 'b']")
    fields = [f"{name}_{field}{suffix}" for name in names for field in scorer.columns]
    added = iter(added_columns(frame.columns, fields, "suffix='_2'"))
    rows = [
        (number, list(zip(map(str, names), cells, strict=True)))
        for number, *cells in zip(frame.index, *texts, strict=True)
    ]
    oddities = Oddities()
    for number, cells in rows:
        for _, text in cells:
            oddities.check(number, text)
    oddities.warn()
    with progress_bar(sum(len(encode(x)) for own in texts for x in own), progress) as bar:
        scores = list(scorer.score_rows(pipeline, rows, bar.update))
    table = frame.copy()
    for side in range(len(names)):
        for at, kind in enumerate(scorer.columns.values()):
            _add_column(table, next(added), [row[side][at] for row in scores], kind)
    if len(names) != 2:
        return table, None
    wins = Wins(groups)
    for (first, second), *own in zip(scores, *keys, strict=True):
        wins.add(own, first[0], second[0])
    return table, wins.rows()


def _add_column(table: "pd.DataFrame", name: str, values: list[Any], kind: type) -> None:
    import pandas as pd

    dtype = "Int64" if kind is int and None in values else kind
    table[name] = pd.Series(values, table.index, dtype)


def _names(frame: "pd.DataFrame", given: Any) -> list[Hashable]:
    """Returns one column's name, or several, as a list. A tuple may be either."""
    import pandas as pd

    is_list = isinstance(given, list | tuple) and given not in list[object](frame.columns)
    if is_list or isinstance(given, pd.Index):
        return list(given)
    return [] if given is None else [given]


def _cells(frame: "pd.DataFrame", keyword: str, name: object) -> list[str]:
    """Returns a column, or a level of the index, as text."""
    if not isinstance(name, Hashable):
        raise Error(f"{keyword} takes a column's name, such as 'word', not a {type(name).__name__}")
    columns: list[object] = list(frame.columns)
    if columns.count(name) > 1:
        raise Error(f"{keyword}={name!r:.60} names several columns; rename all but one")
    if name in columns:
        values = frame.iloc[:, columns.index(name)]
    elif name is not None and name in frame.index.names:
        values = frame.index.get_level_values(list(frame.index.names).index(name)).to_series()
    else:
        raise Error(
            f"{keyword}={name!r:.60} is no column of the table; choose from "
            + ", ".join(map(repr, columns))
        )
    return [
        "" if missing else _text(value, name, strict=keyword not in ("group_by", "order_by"))
        for value, missing in zip(values, values.isna(), strict=True)
    ]


def _text(value: object, name: object, *, strict: bool) -> str:
    if isinstance(value, bytes):
        value = decode(value)
    elif isinstance(value, float) and value.is_integer():  # pandas makes floats beside a NaN
        value = int(value)
    if strict and (isinstance(value, bool) or not isinstance(value, str | Number)):
        raise Error(
            f"the column {name!r} holds the {type(value).__name__} {value!r:.60}, not text; read "
            "the file with dtype=str and keep_default_na=False"
        )
    return str(value)
