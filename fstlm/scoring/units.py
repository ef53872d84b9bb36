"""Aligning the output's units with the typed characters, where a grammar splits words."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from fstlm.inference.pipeline import Pipeline
from fstlm.queries.alignment import Word, align, word_spans
from fstlm.strings import decode, encode

_TYPED_WORD = re.compile(r"\S+", re.ASCII)
_QUOTES = {'"': "''", "`": "'"}  # the Treebank writes " as `` or ''
MAX_COMPARED = 2_000  # characters; comparing takes quadratic time


class Key(NamedTuple):
    letter: str
    owner: int  # the index of the character, unit or piece that it came from


_Keys = list[Key]
"""What a string's characters are compared by, each with the number of its owner."""


def align_units(pipeline: Pipeline, raw: bytes) -> tuple[bytes, list[Word]]:
    """Returns the output, and a row for each whitespace-separated unit and each deleted word."""
    output, words = align(pipeline, raw)
    text, spans = decode(raw), word_spans(output)
    typed = [
        [Key(key, at) for at in range(*match.span()) for key in keys_of(text[at])]
        for match in _TYPED_WORD.finditer(text)
    ]
    written = [
        [Key(key, index) for character in decode(output[start:end]) for key in keys_of(character)]
        for index, (start, end) in enumerate(spans)
    ]
    if _spelling(typed) == _spelling(written):
        stretches = [([k for keys in typed for k in keys], [k for keys in written for k in keys])]
    else:
        stretches = list(_stretches(words, typed, spans, written))
    characters: list[list[int]] = [[] for _ in spans]
    deleted: list[tuple[int, int]] = []
    for before, after in stretches:
        if before and not after:
            deleted.append((before[0].owner, before[-1].owner + 1))
        for at, unit in pairs(before, after):
            characters[unit].append(at)

    rows, last = [], 0
    for (start, end), own in zip(spans, characters, strict=True):
        # A character that became two units belongs to the first.
        first = max(min(own, default=last), last)
        last = max(max(own, default=0) + 1, first) if own else last
        rows.append(Word(encode(text[first:last]), start, end, True, (first, last)))
    rows += [Word(encode(text[first:last]), 0, 0, False, (first, last)) for first, last in deleted]
    return output, sorted(rows, key=lambda row: row.characters)


@lru_cache(4096)
def keys_of(character: str) -> str:
    """Returns what a character is compared by, which ignores case, accents and kinds of quote."""
    if character.isspace():
        return ""
    return _QUOTES.get(character) or unicodedata.normalize("NFD", character)[0].lower()


def _spelling(strings: list[_Keys]) -> list[str]:
    return [key for keys in strings for key, _ in keys]


def _stretches(
    words: list[Word], typed: list[_Keys], spans: list[tuple[int, int]], written: list[_Keys]
) -> Iterator[tuple[_Keys, _Keys]]:
    """Yields each typed word with the units that it wrote. Words that share a unit go together."""
    unit = 0
    index = 0
    while index < len(words):
        before: _Keys = []
        first = unit
        while True:
            word = words[index]
            before += typed[index]
            index += 1
            while word.start < word.end and unit < len(spans) and spans[unit][0] < word.end:
                unit += 1
            if index == len(words) or unit == first or spans[unit - 1][1] <= word.end:
                break
        yield before, [key for keys in written[first:unit] for key in keys]


def pairs(before: _Keys, after: _Keys) -> Iterator[tuple[int, int]]:
    """Yields (character, unit) for keys that match, and spreads the others evenly between."""
    left, right = [key for key, _ in before], [key for key, _ in after]
    blocks = [(0, len(left), 0, len(right))]
    if left != right and max(len(left), len(right)) <= MAX_COMPARED:
        blocks = [x[1:] for x in SequenceMatcher(None, left, right, autojunk=False).get_opcodes()]
    for a, b, c, d in blocks if after else ():
        for offset in range(b - a):
            # What was deleted goes with the key before it.
            key = c + offset * (d - c) // (b - a) if c < d else max(c - 1, 0)
            yield before[a + offset].owner, after[key].owner
