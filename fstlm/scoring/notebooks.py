"""A table of surprisal as coloured words, for notebooks."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from fstlm.results import escape, shade, without_maths

if TYPE_CHECKING:
    import pandas as pd

MAX_WORDS = 2000
_DARKEST_BITS = 20.0  # fixed, so that a colour means the same in every table


def colour_in_notebooks(
    table: "pd.DataFrame",
    *,
    word: Hashable = "word",
    value: Hashable = "surprisal_bits",
    text: Sequence[Hashable] = ("text_id",),
    unit: str = "bits",
) -> "pd.DataFrame":
    """Makes this one table show its words, coloured, above its rows.

    `word`, `value` and `text` name columns. The method goes on the instance, where notebooks look.
    A subclass would fail as the second argument of `assert_frame_equal`, and tie pickles to this
    library.
    """
    object.__setattr__(table, "_repr_html_", partial(_table_html, table, word, value, text, unit))
    return table


def _table_html(
    table: "pd.DataFrame", word: Hashable, value: Hashable, text: Sequence[Hashable], unit: str
) -> str | None:
    rows: str | None = type(table)._repr_html_(table)  # type: ignore[attr-defined]
    if rows is None:  # pandas has been told to show no HTML
        return None
    rows = rows.encode("utf-8", "backslashreplace").decode()
    head = table.iloc[:MAX_WORDS]
    try:
        labels = [tuple(map(str, cells)) for cells in head[list(text)].to_numpy()]
        words = head[word].astype(object).where(head[word].notna(), "").tolist()
        values = head[value].to_numpy(float, na_value=math.nan).tolist()
        shown = list(zip(labels, map(str, words), map(float, values), strict=True))
    except (AttributeError, KeyError, TypeError, ValueError):  # the columns have been changed
        return without_maths(rows)
    paragraphs = "".join(
        f"<p>{' '.join(_word(typed, amount, unit) for _, typed, amount in group)}</p>"
        for _, group in groupby(shown, key=lambda row: row[0])
    )
    key = " ".join(_word(str(amount), amount, unit) for amount in (0, 4, 8, 12, 16))
    if len(table) > MAX_WORDS:
        key += f" (the first {MAX_WORDS:,} of {len(table):,} rows)"
    return without_maths(f"{paragraphs}<p><small>Surprisal in {unit}: {key}</small></p>{rows}")


def _word(word: str, value: float, unit: str) -> str:
    if math.isnan(value):
        return f'<span style="opacity:0.5" title="no value">{escape(word)}</span>'
    bits = value / math.log(2) if unit == "nats" else value
    style = shade(bits / _DARKEST_BITS) + (";outline:1px solid red" if bits == math.inf else "")
    return f'<span style="{style}" title="{value:.2f} {unit}">{escape(word)}</span>'
