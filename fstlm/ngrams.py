"""N-gram models, fitted to text or read from ARPA files. Inference on them is exact."""

import os
from collections.abc import Iterable
from numbers import Real

from fstlm.errors import Error, whole_number
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.model import LanguageModel
from fstlm.sources.arpa import read_arpa
from fstlm.sources.fitting import fit
from fstlm.strings import Text, Unit, as_unit


def fit_ngram(
    texts: str | bytes | Iterable[Text],
    order: int,
    *,
    symbols: Iterable[str | bytes | int] | None = None,
    unit: Unit = "byte",
    threshold: float | None = None,
    max_hypotheses: int | None = None,
    seed: int | None = None,
) -> LanguageModel:
    """An interpolated Witten-Bell model, in which every symbol and the end are always possible.

    Args:
        texts: Each is one complete string. A lone str or bytes is one text.
        order: 2 is a bigram model. At most 32.
        symbols: The whole alphabet, which must cover the texts; by default, what they use.
            `range(256)` makes every string of bytes possible.
        unit: "token" gives a model of words, whose strings are tuples. A text is then a list or
            tuple of words, or a str that is split at ASCII whitespace.
        threshold, max_hypotheses, seed: See `transduce`. They never change an n-gram's results.
    """
    settings = Settings().override(threshold, max_hypotheses, seed)
    unit = as_unit(unit)
    source = fit(texts, whole_number("order", order, least=1), symbols, unit)
    return LanguageModel(Pipeline(source), settings)


def from_arpa(
    path: str | os.PathLike[str],
    *,
    separator: str = " ",
    unit: Unit = "byte",
    keep_unk: bool = False,
    tolerance: float = 0.02,
    threshold: float | None = None,
    max_hypotheses: int | None = None,
    seed: int | None = None,
) -> LanguageModel:
    """The back-off model in an ARPA file, as a model of the bytes that its words spell.

    `</s>` is the end. `<s>` and `<unk>` are never predicted, and each distribution is
    renormalised without them.

    Args:
        path: UTF-8 text, plain or gzipped.
        separator: Follows each word, the last too. Use "" for a model of characters.
        unit: "token" gives a model of the words themselves, whose strings are tuples.
        keep_unk: Makes `<unk>` an ordinary word, spelled as it is written.
        tolerance: How far from 1 a distribution in the file may sum.
        threshold, max_hypotheses, seed: See `transduce`. They never change an n-gram's results.

    Raises:
        Error: The file is malformed or cut short, or a sum is outside the tolerance.
    """
    settings = Settings().override(threshold, max_hypotheses, seed)
    unit = as_unit(unit)
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of an ARPA file, not the {type(path).__name__} given")
    if not isinstance(separator, str):
        raise Error(f"separator={separator!r:.60} must be a str, such as ' ' or ''")
    if not isinstance(keep_unk, bool):
        raise Error(f"keep_unk={keep_unk!r:.60} must be True or False")
    if not isinstance(tolerance, Real) or not float(tolerance) > 0:
        raise Error(f"tolerance={tolerance!r:.60} must be a number above 0")
    source = read_arpa(os.path.expanduser(path), separator, unit, keep_unk, tolerance)
    return LanguageModel(Pipeline(source), settings)
