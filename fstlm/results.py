"""What a model's methods return, and how it looks in a notebook."""

import html
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

from fstlm.errors import Error, whole_number
from fstlm.inference.averaging import Quality, Runs
from fstlm.inference.refinement import Row
from fstlm.strings import END, EOS, EndOfString, Label, Unit, as_bytes, as_symbol, visible

if TYPE_CHECKING:
    import pandas as pd

Symbol: TypeAlias = bytes | str | EndOfString

_SYMBOLS = 10  # that a notebook shows
# The CSS classes that MathJax ignores, in versions 2 and 3.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


class Estimate:
    """A log probability with a report of its quality, as `LanguageModel.estimate` returns it.

    `dropped` and `merged` say how much was approximated, not how wrong the result is. What is
    dropped would usually have led nowhere, but may have become the likeliest reading further on. To
    measure the error, use `max_error`. Shares compound, so dropping a tenth twice gives 0.19. A
    token that stops short of the tokenizer's own counts at its discounted share.

    Attributes:
        logprob: The natural log probability. With several seeds, it is that of the mean
            probability.
        stderr: The standard error of `logprob` over the seeds. It is 0 if the sum is exact, and NaN
            if it is not and there was one run. It has a term for the seeds' spread, by the
            jackknife, and one for hypotheses too unlikely for any seed to draw. It is too small on
            a long output, once single runs differ by more than about a nat.
        dropped: The share of the probability that the search dropped along the output. With a seed,
            the hypotheses that stayed make up for it.
        merged: The share that the search scored, from some point on, as another hypothesis that
            ends in the same way.
        error_bits: With `max_error`, how far off `logprob` may be, in bits. It is an estimate and
            not a bound: a spelling that every search missed can move the value by more. Without
            `max_error` it is 0 if the sum is exact, and NaN if it is not.
    """

    def __init__(self, runs: Runs, row: Row, is_refined: bool) -> None:
        self._runs, self._row = runs, row
        self._fields = [*Quality._fields, *["error_bits"] * is_refined]
        self.logprob, self.stderr, self.dropped, self.merged = runs.between(*row)
        self.error_bits = runs.errors([row])[0] / math.log(2)

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name):.6g}" for name in self._fields)
        return f"Estimate({', '.join(fields)})"

    def by_symbol(self) -> "pd.DataFrame":
        """Returns a table of these values for each symbol, given those before it.

        The first column is `symbol`. There is a last row for `EOS` if the estimate had `end=True`,
        and a column `error_bits` if it had `max_error`.
        """
        import pandas as pd

        runs, (start, end, then) = self._runs, self._row
        rows = [Row(position, position + 1) for position in range(start, end)]
        symbols: list[Symbol] = [as_symbol(label) for label in runs.target.symbols[start:]]
        if then is not None:
            rows.append(Row(end, end, then))
            symbols.append(EOS)
        table = pd.DataFrame([runs.between(*row) for row in rows], None, Quality._fields, float)
        table["error_bits"] = [error / math.log(2) for error in runs.errors(rows)]
        table["symbol"] = pd.Series(symbols, dtype=object)
        return table[["symbol", *self._fields]]


def as_label(symbol: object, unit: Unit) -> Label:
    """Converts one symbol from a user into the label that the search uses."""
    if symbol is EOS:
        return END
    if unit == "token":
        if isinstance(symbol, str):
            return symbol
        raise Error(f"a symbol of this model is a str or fstlm.EOS, not {symbol!r:.60}")
    if isinstance(symbol, Integral) and 0 <= int(symbol) <= 0xFF:
        return int(symbol)
    if isinstance(symbol, str | bytes) and len(as_bytes(symbol)) == 1:
        return as_bytes(symbol)[0]
    raise Error(
        f"a symbol of this model is one byte or fstlm.EOS, not {symbol!r:.60}; score longer "
        "strings with prefix_logprob"
    )


class _NoSuchSymbol(Error, KeyError):
    """Also a KeyError, which `in` and `get` rely on."""

    __str__ = Exception.__str__


class NextLogprobs(Mapping[Symbol, float]):
    """A mapping from each next symbol, and `EOS`, to its natural log probability.

    A symbol is a single byte, or a name. A byte may also be looked up as a one-letter `str` or as
    an `int`. Iteration gives the possible symbols, likeliest first. An impossible symbol is not
    listed, and looking it up gives `-inf`.

    A notebook shows the ten likeliest symbols with their probabilities, and the rest as one row.
    """

    def __init__(self, logprobs: Mapping[Label, float], unit: Unit) -> None:
        self._logprobs = dict(sorted(logprobs.items(), key=lambda item: -item[1]))
        self._unit = unit

    def __getitem__(self, symbol: Symbol | int) -> float:
        try:
            return self._logprobs.get(as_label(symbol, self._unit), -math.inf)
        except Error as error:
            raise _NoSuchSymbol(str(error)) from None

    def __contains__(self, symbol: object) -> bool:
        try:
            return as_label(symbol, self._unit) in self._logprobs
        except Error:
            return False

    def __iter__(self) -> Iterator[Symbol]:
        for label in self._logprobs:
            yield EOS if label == END else as_symbol(label)

    def __len__(self) -> int:
        return len(self._logprobs)

    def top(self, count: int = 5) -> list[tuple[Symbol, float]]:
        """Returns the `count` likeliest symbols, as pairs of a symbol and its log probability."""
        return list(self.items())[: whole_number("count", count, least=0)]

    def __repr__(self) -> str:
        shown = ", ".join(f"{symbol!r}: {logp:.3f}" for symbol, logp in self.top())
        return f"NextLogprobs({{{shown}{', ...' if len(self) > 5 else ''}}})"

    def _repr_html_(self) -> str:
        return _distribution_html(list(self.items()))


def by_label(distribution: NextLogprobs) -> Mapping[Label, float]:
    """Returns the log probabilities, keyed by the labels that the search uses."""
    return distribution._logprobs  # noqa: SLF001


def profile_table(positions: Sequence[Mapping[Label, float]], unit: Unit) -> "pd.DataFrame":
    """Normalises each position's log weights into a row of probabilities."""
    import numpy as np
    import pandas as pd

    labels = [*sorted({label for found in positions for label in found} - {END}), END]
    logs = np.array([[found.get(x, -math.inf) for x in labels] for found in positions])
    logs = logs.reshape(len(positions), len(labels))
    columns = pd.Index([*map(as_symbol, labels[:-1]), EOS], dtype=object)
    return pd.DataFrame(np.exp(logs - np.logaddexp.reduce(logs, 1, keepdims=True)), columns=columns)


def _distribution_html(logprobs: Sequence[tuple[object, float]]) -> str:
    """Returns a table of the first symbols, which must be the likeliest, and a row for the rest."""
    rows = [(repr(symbol), logprob) for symbol, logprob in logprobs[:_SYMBOLS]]
    if rest := [logprob for _, logprob in logprobs[_SYMBOLS:]]:
        mass = rest[0] + math.log(math.fsum(math.exp(logprob - rest[0]) for logprob in rest))
        rows.append((f"{len(rest):,} more", mass))
    body = "".join(
        f'<tr><td style="white-space:pre">{escape(name)}</td>'
        f'<td style="{shade(math.exp(logprob))}">{math.exp(logprob):.4g}</td>'
        f"<td>{logprob:.3f}</td></tr>"
        for name, logprob in rows
    )
    head = "<tr><th>symbol</th><th>probability</th><th>log probability</th></tr>"
    return without_maths(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")


def escape(text: str) -> str:
    return html.escape(visible(text))


def without_maths(markup: str) -> str:
    """Stops MathJax from typesetting anything in some HTML.

    Not every notebook obeys MathJax's classes, and entities do not stop it. But it looks for a
    formula only within a run of text, so each character that could open one gets an element of its
    own. None of those characters occurs in our tags or pandas'.
    """
    markup = re.sub(r"[$\\`]", lambda match: f"<span>{match[0]}</span>", markup)
    return f'<div class="{_NO_MATHS}">{markup}</div>'


def shade(share: float) -> str:
    """Returns the CSS for a background colour. It is translucent, to suit light and dark themes."""
    return f"background:rgba(255,110,0,{0.75 * min(max(share, 0.0), 1.0):.2f})"
