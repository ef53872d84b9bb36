"""Results as HTML, for notebooks."""

import html
import math
import re
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

MAX_WORDS = 2000
_SYMBOLS = 10
_DARKEST_BITS = 20.0  # fixed, so that a colour means the same in every table
# MathJax's names for what it must leave alone, in versions 2 and 3.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


def visible(text: str) -> str:
    """Control characters, invisible ones and undecodable bytes, as their escapes."""
    return "".join(map(_visible, text))


def _visible(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    if character.isprintable() or character in "\u00a0\u200c\u200d":  # these belong to words
        return character
    return character.encode("unicode_escape").decode()


def _escape(text: str) -> str:
    return html.escape(visible(text))


def _without_maths(markup: str) -> str:
    """Not every notebook heeds MathJax's classes, and entities do not stop it.

    But it looks for a formula only within a run of text, so each character that could open one
    gets an element of its own. None of them occurs in our tags or pandas'.
    """
    markup = re.sub(r"[$\\`]", lambda match: f"<span>{match[0]}</span>", markup)
    return f'<div class="{_NO_MATHS}">{markup}</div>'


def colour_in_notebooks(
    table: "pd.DataFrame",
    *,
    word: Hashable = "word",
    value: Hashable = "surprisal_bits",
    text: Sequence[Hashable] = ("text_id",),
    unit: str = "bits",
) -> "pd.DataFrame":
    """Makes this one table show its words, coloured, above its rows. Arguments name columns.

    The method goes on the instance, where notebooks look. A subclass would fail as the second
    argument of `assert_frame_equal`, and tie pickles to this library.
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
        return _without_maths(rows)
    paragraphs = "".join(
        f"<p>{' '.join(_word(typed, amount, unit) for _, typed, amount in group)}</p>"
        for _, group in groupby(shown, key=lambda row: row[0])
    )
    key = " ".join(_word(str(amount), amount, unit) for amount in (0, 4, 8, 12, 16))
    if len(table) > MAX_WORDS:
        key += f" (the first {MAX_WORDS:,} of {len(table):,} rows)"
    return _without_maths(f"{paragraphs}<p><small>Surprisal in {unit}: {key}</small></p>{rows}")


def _word(word: str, value: float, unit: str) -> str:
    if math.isnan(value):
        return f'<span style="opacity:0.5" title="no value">{_escape(word)}</span>'
    bits = value / math.log(2) if unit == "nats" else value
    style = _shade(bits / _DARKEST_BITS) + (";outline:1px solid red" if bits == math.inf else "")
    return f'<span style="{style}" title="{value:.2f} {unit}">{_escape(word)}</span>'


def _shade(share: float) -> str:
    """Translucent, so that it suits light and dark themes."""
    return f"background:rgba(255,110,0,{0.75 * min(max(share, 0.0), 1.0):.2f})"


def distribution_table(logprobs: Sequence[tuple[object, float]]) -> str:
    """The likeliest symbols, which come first, and the rest in one row."""
    rows = [(repr(symbol), logprob) for symbol, logprob in logprobs[:_SYMBOLS]]
    if rest := [logprob for _, logprob in logprobs[_SYMBOLS:]]:
        mass = rest[0] + math.log(math.fsum(math.exp(logprob - rest[0]) for logprob in rest))
        rows.append((f"{len(rest):,} more", mass))
    body = "".join(
        f'<tr><td style="white-space:pre">{_escape(name)}</td>'
        f'<td style="{_shade(math.exp(logprob))}">{math.exp(logprob):.4g}</td>'
        f"<td>{logprob:.3f}</td></tr>"
        for name, logprob in rows
    )
    head = "<tr><th>symbol</th><th>probability</th><th>log probability</th></tr>"
    return _without_maths(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
