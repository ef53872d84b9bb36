"""Fitting an n-gram model to texts, with interpolated Witten-Bell smoothing."""

from collections.abc import Iterable, Sequence
from itertools import chain
from numbers import Integral

import numpy as np

from fstlm.errors import Error
from fstlm.sources.backoff import BackoffTable, Ints
from fstlm.sources.ngram import NgramSource, byte_vocabulary, word_vocabulary
from fstlm.strings import EOS, Label, Output, Unit, as_bytes, as_string, decode, quote

MAX_ORDER = 32  # beyond it, a product of back-off weights could underflow to zero


def fit(texts: object, order: int, symbols: object, unit: Unit) -> NgramSource:
    if order > MAX_ORDER:
        raise Error(f"order={order} must be at most {MAX_ORDER}")
    single = isinstance(texts, str | bytes | bytearray) or not isinstance(texts, Iterable)
    given: Iterable[object] = texts if isinstance(texts, Iterable) and not single else [texts]
    strings = [_string(text, unit) for text in given]
    if not strings:
        raise Error("texts is empty; give at least one text")
    alphabet: set[Label] = set().union(*strings) if symbols is None else _alphabet(symbols, unit)
    labels = sorted(alphabet)  # the vocabulary's order
    if unit == "byte":
        vocabulary, separator = byte_vocabulary(bytes(map(int, labels)), unit), ""
    else:
        vocabulary, separator = word_vocabulary(list(map(str, labels)), " ", unit), " "
    table = _witten_bell(_tokens(strings, labels, unit), vocabulary.eos, order)
    return NgramSource(f"a fitted {order}-gram", vocabulary, table, separator)


def _string(text: object, unit: Unit) -> Output:
    if unit == "token" and isinstance(text, str | bytes):
        return tuple(map(decode, as_bytes(text).split()))
    if unit == "byte" and isinstance(text, tuple | list):
        raise Error(f"the text {text!r:.60} is not str or bytes; for symbols, pass unit='token'")
    return as_string(text, unit)


def _alphabet(symbols: object, unit: Unit) -> set[Label]:
    if isinstance(symbols, str | bytes):
        return set(_string(symbols, unit))
    if not isinstance(symbols, Iterable):
        raise Error(f"symbols must be a string or a list, not {symbols!r:.60}")
    alphabet: set[Label] = set()
    for symbol in symbols:
        if unit == "token" and isinstance(symbol, str):
            alphabet.add(symbol)
        elif unit == "byte" and isinstance(symbol, str | bytes):
            alphabet.update(as_bytes(symbol))
        elif unit == "byte" and isinstance(symbol, Integral) and 0 <= int(symbol) < 256:
            alphabet.add(int(symbol))
        elif symbol is not EOS:
            kinds = "strings" if unit == "token" else "strings, bytes or numbers from 0 to 255"
            raise Error(f"symbols must be {kinds}, but one is {symbol!r:.60}")
    return alphabet


def _tokens(strings: Sequence[Output], labels: Sequence[Label], unit: Unit) -> Ints:
    """Concatenates the texts' tokens, with a start and an end marker around each text."""
    numbers = {label: token for token, label in enumerate(labels)}
    end, start = len(labels), len(labels) + 1
    for index, string in enumerate(strings):
        if not numbers.keys() >= set(string):
            offset = next(i for i, label in enumerate(string) if label not in numbers)
            raise Error(
                f"text {index} has {quote([string[offset]], unit)} at {unit} {offset}, which is "
                "not in symbols; add it, or leave symbols out"
            )
    framed = (chain([start], map(numbers.__getitem__, string), [end]) for string in strings)
    return np.fromiter(chain.from_iterable(framed), np.int64)


def _witten_bell(tokens: Ints, eos: int, order: int) -> BackoffTable:
    """p(w | h) = (c(hw) + t(h) p(w | h's suffix)) / (c(h) + t(h)), where t counts distinct w.

    An unseen w gets only the second term, so t / (c + t) is h's back-off weight.
    """
    counts = np.bincount(tokens)[: eos + 1]
    kinds = np.count_nonzero(counts)
    table = BackoffTable(np.append((counts + kinds / (eos + 1)) / (counts.sum() + kinds), 0.0))
    ends, nodes = np.arange(len(tokens)), 1 + tokens  # each occurrence of the longest n-grams
    for _ in range(order - 1):
        goes_on = tokens[ends] != eos
        ends = ends[goes_on] + 1
        keys, inverse, counts = np.unique(
            nodes[goes_on] * table.width + tokens[ends], return_inverse=True, return_counts=True
        )
        histories = keys // table.width
        types = np.bincount(histories)[histories]
        totals = np.bincount(histories, counts)[histories] + types
        table.weights[histories] = types / totals
        nodes = len(table.keys) + inverse
        table.append(keys, (counts + types * table.lower_order(keys)[1]) / totals)
    return table
