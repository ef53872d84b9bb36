"""A DataFrame in, and the same rows out with their surprisal."""

from collections.abc import Hashable, Iterator
from numbers import Number
from typing import TYPE_CHECKING

from fstlm.errors import Error
from fstlm.scoring.grouping import Entry, Grouping, is_padded, require_new
from fstlm.scoring.measures import Scorer
from fstlm.scoring.notebooks import colour_in_notebooks
from fstlm.scoring.texts import progress_bar
from fstlm.strings import decode

if TYPE_CHECKING:
    import pandas as pd


def surprisal_frame(
    scorer: Scorer,
    frame: object,
    column: Hashable | None,
    group_by: Hashable | list[Hashable] | None,
    context_column: Hashable | None,
    progress: bool,
) -> "pd.DataFrame":
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise Error(
            f"column, group_by, context_column and join are for a DataFrame, not the "
            f"{type(frame).__name__} given"
        )
    texts = _cells(frame, "column", column)
    contexts = [""] * len(frame)
    if context_column is not None:
        contexts = _cells(frame, "context_column", context_column)
    names: list[Hashable] = [] if group_by is None else [group_by]  # type: ignore[list-item]
    if isinstance(group_by, pd.Index) or (
        isinstance(group_by, list | tuple) and group_by not in list[object](frame.columns)
    ):
        names = list(group_by)
    keys = [_cells(frame, "group_by", name) for name in names]
    if column in names or column == context_column:
        raise Error(f"column={column!r} cannot also be the context, or one to group by")

    def entries() -> Iterator[Entry[int]]:
        for place, number in enumerate(frame.index):
            group = None if group_by is None else tuple(key[place].strip() for key in keys)
            before, own = contexts[place], texts[place]
            yield Entry(place, number, group, before.strip(), own.strip(), is_padded(before, own))

    measures = scorer.measures
    grouping = Grouping(entries, measures)
    require_new(frame.columns, measures, "suffix='_2'")
    grouping.warn(column, "group_by=COLUMN, or group_by=[] for one text")
    with progress_bar(grouping.size, progress) as bar:
        rows = list(grouping.rows(scorer.score(grouping.passages(), bar.update)))
    table = frame.take([entry.row for entry, _ in rows]) if len(rows) > len(frame) else frame
    table = table.copy()
    for at, (name, kind) in enumerate(measures.columns().items()):
        values = [own[at] for _, own in rows]
        dtype = "Int64" if kind is int and None in values else kind
        table[name] = pd.Series(values, table.index, dtype)
    if measures.rows != "words":
        return table
    return colour_in_notebooks(
        table,
        word="word" + measures.suffix if group_by is None else column,
        value=measures.surprisal,
        text=[column] if group_by is None else names,
        unit=measures.unit,
    )


def _cells(frame: "pd.DataFrame", keyword: str, name: object) -> list[str]:
    """A column, or a level of the index, as text."""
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
        "" if missing else _text(value, name, strict=keyword != "group_by")
        for value, missing in zip(values, values.isna(), strict=True)
    ]


def _text(value: object, name: object, *, strict: bool) -> str:
    if isinstance(value, bytes):
        value = decode(value)
    elif isinstance(value, float) and value.is_integer():  # whole numbers beside a missing one
        value = int(value)
    if strict and (isinstance(value, bool) or not isinstance(value, str | Number)):
        raise Error(
            f"the column {name!r} holds the {type(value).__name__} {value!r:.60}, not text; read "
            "the file with dtype=str and keep_default_na=False"
        )
    return str(value)
