"""Reading an n-gram model in the ARPA back-off format."""

import gzip
import io
import math
import os
import re
import zlib
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fstlm.errors import Error, summary
from fstlm.sources.backoff import ROOT, BackoffTable, Floats, Ints
from fstlm.sources.ngram import NgramSource, word_vocabulary
from fstlm.strings import Unit

_START, _END, _UNKNOWN = "<s>", "</s>", ("<unk>", "<UNK>")
_LOG_ZERO = -99.0
_MAX_LOG_PROBABILITY = 1e-4  # rounding can leave a certain word just above zero
_MAX_LOG_WEIGHT = 100.0

_FIELD = re.compile(r"[^ \t\n]+")  # str.split would also cut words at no-break spaces
_COUNT = re.compile(r"ngram (\d{1,9}) ?= ?(\d{1,18})")


class _Section(NamedTuple):
    """The n-grams of one length, in the file's order."""

    words: Ints  # (n-grams, length), as indices among the unigrams
    probabilities: Floats
    weights: Floats
    lines: Ints


def read_arpa(
    path: str, separator: str, unit: Unit, keep_unk: bool, tolerance: float
) -> NgramSource:
    words, sections = _read(path)
    if _END not in words:
        raise Error(f"{path!r} has no 1-gram {_END}, so no text could end; train it with one")
    _require_real_end(path, words, sections[0])
    markers = [_END, _START, *(() if keep_unk else _UNKNOWN)]
    vocabulary = word_vocabulary([word for word in words if word not in markers], separator, unit)
    names = vocabulary.names + markers
    table, lines = _build(path, names, words, sections)
    _check_sums(path, names, table, lines, tolerance)
    source = NgramSource(os.path.basename(path), vocabulary, table, separator)
    source.unknown = next((word.encode() for word in _UNKNOWN if keep_unk and word in words), None)
    return source


def _error(path: str, line: int, problem: str) -> Error:
    return Error(f"line {line} of {path!r}: {problem}")


def _require_real_end(path: str, words: list[str], unigrams: _Section) -> None:
    """Refuses an </s> of probability 1. Renormalising would add a bit to each word's surprisal."""
    end = words.index(_END)
    others = [index for index, word in enumerate(words) if word not in (_START, _END)]
    if unigrams.probabilities[end] >= 1 and unigrams.probabilities[others].sum() > 0.5:
        raise _error(
            path,
            unigrams.lines[end],
            f"{_END} has the log probability 0, which leaves nothing for any word, as when its "
            f"line is a copy of that of {_START}; give it the share of the tokens that end a "
            "sentence, such as -1.3, or train the model with sentence ends",
        )


def _read(path: str) -> tuple[list[str], list[_Section]]:
    try:
        with open(path, "rb") as file:
            binary = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
            # Bad bytes are let through, to be refused where their line is known.
            with io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape") as text:
                return _Parser(path, text).parse()
    except OSError as error:
        raise Error(f"cannot read {path!r}: {error.strerror or summary(error)}") from None


class _Parser:
    def __init__(self, path: str, text: Iterable[str]) -> None:
        self._path, self._line = path, 0
        self._rows = self._split(text)
        self._row: list[str] = []  # the next row to handle; empty at the end of the file
        self._words: dict[str, int] = {}

    def parse(self) -> tuple[list[str], list[_Section]]:
        if ["\\data\\"] not in self._rows:  # whatever comes before is a comment
            raise Error(
                f"{self._path!r} has no \\data\\ line; give an ARPA file as UTF-8 text, plain or "
                "gzipped, and not a binary model"
            )
        counts = self._counts()
        sections = [
            self._section(length, count, last=length == len(counts))
            for length, count in enumerate(counts, 1)
        ]
        self._expect("\\end\\")
        if ["\\data\\"] in self._rows:  # reading on also has gzip verify its checksum
            raise self._error("a second model begins; keep one to a file")
        return list(self._words), sections

    def _split(self, text: Iterable[str]) -> Iterator[list[str]]:
        try:
            for line in text:
                self._line += 1
                if row := _FIELD.findall(line):
                    yield row
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise _error(
                self._path,
                self._line + 1,
                f"the gzip data is damaged or cut short ({summary(error)}); copy the file again",
            ) from None

    def _error(self, problem: str) -> Error:
        return _error(self._path, self._line, problem)

    def _expect(self, heading: str) -> None:
        if not self._row:
            raise self._error(f"the file ends before {heading}; is it cut short?")
        if self._row != [heading]:
            raise self._error(f"expected {heading}, not {self._shown()}")

    def _shown(self) -> str:
        return f"{' '.join(self._row)!r:.60}"

    def _counts(self) -> list[int]:
        counts: list[int] = []
        while True:
            self._row = next(self._rows, [])
            if not self._row or (counts and self._row[0].startswith("\\")):
                self._expect("\\1-grams:")
                return counts
            match = _COUNT.fullmatch(" ".join(self._row))
            if not match or int(match[1]) != len(counts) + 1:
                raise self._error(f"expected 'ngram {len(counts) + 1}=COUNT', not {self._shown()}")
            counts.append(int(match[2]))

    def _section(self, length: int, count: int, *, last: bool) -> _Section:
        self._expect(f"\\{length}-grams:")
        words, lines, logs = array("q"), array("q"), array("d")
        for row in self._rows:
            self._row = row
            if row[0].startswith("\\"):
                break
            logs.extend(self._numbers(row, length, last))
            if length == 1:
                self._add_word(row[1])
            try:
                words.extend([self._words[word] for word in row[1 : length + 1]])
            except KeyError as error:
                raise self._error(
                    f"the word {error.args[0]!r:.60} is not among the 1-grams; list it there"
                ) from None
            lines.append(self._line)
        else:
            raise self._error(
                f"the file ends after {len(lines):,} of {count:,} {length}-grams, without \\end\\; "
                "is it cut short?"
            )
        if len(lines) != count:
            raise self._error(
                f"{len(lines):,} {length}-grams end here, but the header says {count:,}; restore "
                "the lines, or correct the header"
            )
        pairs = np.array(logs).reshape(-1, 2)
        probabilities, weights = np.where(pairs > _LOG_ZERO, 10**pairs, 0.0).T
        indices = np.array(words, np.int64).reshape(-1, length)
        return _Section(indices, probabilities, weights, np.array(lines, np.int64))

    def _numbers(self, row: list[str], length: int, last: bool) -> tuple[float, float]:
        """Returns an entry's log probability and log back-off weight."""
        if not length < len(row) <= length + 2:
            raise self._error(
                f"expected a log probability, a {length}-gram and perhaps a back-off weight, not "
                f"{self._shown()}"
            )
        logp = self._number(row[0], "probability", _MAX_LOG_PROBABILITY)
        if len(row) == length + 1:
            return logp, 0.0
        weight = self._number(row[-1], "back-off weight", _MAX_LOG_WEIGHT)
        if last and weight:
            raise self._error(
                f"{row[-1]} is a back-off weight, which the longest n-grams cannot have; remove "
                f"it, or restore the {length + 1}-grams"
            )
        return logp, weight

    def _number(self, field: str, meaning: str, most: float) -> float:
        try:
            number = float(field)
        except ValueError:
            number = math.nan
        if not number <= most:
            raise self._error(
                f"{field!r:.60} is not a log10 {meaning}; expected a number such as -1.25, at "
                f"most {most:.0f}"
            )
        return number

    def _add_word(self, word: str) -> None:
        try:
            word.encode()
        except UnicodeEncodeError:
            raise self._error(f"the word {word!r:.60} is not UTF-8; convert the file") from None
        if word in self._words:
            raise self._error(f"{word!r:.60} is listed twice; keep one")
        self._words[word] = len(self._words)


def _build(
    path: str, names: list[str], words: list[str], sections: list[_Section]
) -> tuple[BackoffTable, Ints]:
    """Returns the table over `names`, and each node's line in the file, or 0 if it has none."""
    numbers = {name: token for token, name in enumerate(names)}
    tokens = np.array([numbers[word] for word in words], np.int64)

    def refuse(section: _Section, index: int, problem: str) -> Error:
        ngram = " ".join(words[word] for word in section.words[index])
        return _error(path, section.lines[index], f"{ngram!r:.60} {problem}")

    unigrams, lines = np.zeros(len(names)), np.zeros(1 + len(names), np.int64)
    unigrams[tokens], lines[1 + tokens] = sections[0].probabilities, sections[0].lines
    table = BackoffTable(unigrams)
    table.weights[1 + tokens] = sections[0].weights
    for section in sections[1:]:
        *prefixes, last = tokens[section.words].T
        histories = np.full(len(last), ROOT, np.int64)
        for column in prefixes:
            histories = table.find(histories, column)
            if (histories < 0).any():
                problem = f"extends no {len(prefixes)}-gram; list its history among them"
                raise refuse(section, int(histories.argmin()), problem)
        keys = histories * table.width + last
        order = keys.argsort(kind="stable")
        repeats = order[1:][np.diff(keys[order]) == 0]
        if len(repeats):
            raise refuse(section, int(repeats.min()), "is listed twice; keep one")
        table.append(keys[order], section.probabilities[order])
        table.weights[table.levels[-1]] = section.weights[order]
        lines = np.concatenate([lines, section.lines[order]])
    return table, lines


def _check_sums(
    path: str, names: list[str], table: BackoffTable, lines: Ints, tolerance: float
) -> None:
    tokens = np.arange(table.width)
    start, end = names.index(_START), names.index(_END)
    totals = table.totals(tokens != start)
    far = ~(abs(totals - 1) <= tolerance)
    if far.any():
        # Some toolkits spend probability on <s>; others give it a dummy value.
        far &= ~(abs(table.totals(tokens >= 0) - 1) <= tolerance)
    # Toolkits leave any weight on a history that no text has: past </s>, or with a later <s>.
    occurs = np.ones(len(totals), np.bool_)
    for level in table.levels:
        prefixes, last = np.divmod(table.keys[level], table.width)
        occurs[level] = occurs[prefixes] & (last != end) & ((last != start) | (prefixes == ROOT))
    for node in np.flatnonzero(far & occurs)[:1].tolist():
        history = " ".join(names[token] for token in table.tokens(node))
        which = f"after {history!r:.60}" if history else "of the 1-grams"
        raise _error(
            path,
            lines[node] if history else lines[lines > 0].min(),
            f"the probabilities {which} sum to {totals[node]:.4g}, not 1; check that the numbers "
            "are log10, or pass tolerance=math.inf to renormalise them anyway",
        )
