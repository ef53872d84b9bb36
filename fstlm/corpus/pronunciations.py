"""Reading a pronouncing dictionary for `grammars.lexicon`, in the formats of CMUdict."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from fstlm.corpus.decoding import TextFile, open_text
from fstlm.errors import Error
from fstlm.grammars._lexicon import fold, is_word

_SUFFIXES = (".dict", ".dic", ".lex")
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_COMMENT = re.compile(r"^;;;.*|(?:^|\s)#+(?:\s.*|$)")  # '#HASH-MARK' is a word
_ARPABET = re.compile(r"[A-Z]{1,3}[0-2]?")
_NUMBER = re.compile(r"\d+[.,]\d+")
_SAMPLE = 20  # entries


def is_pronouncing_dictionary(path: str) -> bool:
    """Whether a file is named as one, or starts with words and their phonemes in ARPAbet."""
    name = os.path.basename(path).lower().removesuffix(".gz")
    if name.endswith(_SUFFIXES):
        return True
    if not os.path.isfile(path):  # a pipe can be read only once
        return False
    try:
        file = TextFile(path)
        file.encoding = "utf-16" if b"\0" in file.start() else "latin-1"
        entries = [symbols for _, _, symbols in islice(_entries(file), _SAMPLE)]
    except Error:
        return False
    return any(entries) and all(_ARPABET.fullmatch(x) for symbols in entries for x in symbols)


def read_pronunciations(path: str) -> dict[str, tuple[str, ...]]:
    """Returns each word's first pronunciation. A line has a word, and then its symbols.

    Entries that a lexicon does not read as one word, such as 'a.m.' and 'x-ray', are left out.
    """
    entries: dict[str, tuple[str, ...]] = {}
    for number, word, symbols in _entries(open_text(path)):
        where = f"line {number} of {path!r}"
        if not symbols:
            raise Error(
                f"{where} has only {word!r:.60}; write a word and then its symbols, with spaces "
                "between them"
            )
        if _NUMBER.fullmatch(symbols[0]):
            raise Error(
                f"{where} has the number {symbols[0]} after {word!r:.60}, where a symbol belongs; "
                "remove the columns of probabilities"
            )
        if is_word(word := _VARIANT.sub("", word)):
            entries.setdefault(fold(word), symbols)
    if not entries:
        raise Error(f"{path!r} has no entry for a word; write a word and then its symbols")
    return entries


def _entries(file: TextFile) -> Iterator[tuple[int, str, tuple[str, ...]]]:
    for number, line in enumerate(file.lines(), 1):
        if fields := _COMMENT.sub("", line.strip()).split():
            yield number, fields[0], tuple(fields[1:])
