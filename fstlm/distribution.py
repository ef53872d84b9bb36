"""The distribution of the next symbol."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

from fstlm.display import distribution_table
from fstlm.errors import Error, whole_number
from fstlm.strings import END, EOS, EndOfString, Label, Unit, as_bytes, as_symbol

if TYPE_CHECKING:
    import pandas as pd

Symbol: TypeAlias = bytes | str | EndOfString


def as_label(symbol: object, unit: Unit) -> Label:
    """A user's single symbol as a label."""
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
    """Natural-log probabilities of the next symbol, keyed by single bytes (or names) and `EOS`.

    Iteration gives the possible symbols, likeliest first. Looking up any other gives -inf. A byte
    may also be given as a one-letter str or as an int.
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
        """The likeliest symbols, as (symbol, log probability)."""
        return list(self.items())[: whole_number("count", count, least=0)]

    def __repr__(self) -> str:
        shown = ", ".join(f"{symbol!r}: {logp:.3f}" for symbol, logp in self.top())
        return f"NextLogprobs({{{shown}{', ...' if len(self) > 5 else ''}}})"

    def _repr_html_(self) -> str:
        return distribution_table(list(self.items()))


def profile_table(positions: Sequence[Mapping[Label, float]], unit: Unit) -> "pd.DataFrame":
    """Each position's log weights as a distribution."""
    import numpy as np
    import pandas as pd

    labels = [*sorted({label for found in positions for label in found} - {END}), END]
    logs = np.array([[found.get(x, -math.inf) for x in labels] for found in positions])
    logs = logs.reshape(len(positions), len(labels))
    columns = pd.Index([*map(as_symbol, labels[:-1]), EOS], dtype=object)
    return pd.DataFrame(np.exp(logs - np.logaddexp.reduce(logs, 1, keepdims=True)), columns=columns)
