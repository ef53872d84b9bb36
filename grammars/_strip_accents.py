"""Removing the accents from Latin and Greek letters."""

import unicodedata
from functools import cache
from typing import Any

from fstlm.automata.transducer import Transducer
from fstlm.grammars._characters import any_but, any_of, byte_for_byte, in_categories
from fstlm.grammars._tables import load

# Combining Diacritical Marks, their Extended and Supplement blocks, and Combining Half Marks.
_ACCENT_BLOCKS = (0x300, 0x36F), (0x1AB0, 0x1AFF), (0x1DC0, 0x1DFF), (0xFE20, 0xFE2F)


@cache
def strip_accents() -> Transducer:
    """Removes the accents from Latin and Greek letters, whether precomposed or combining.

    A precomposed letter becomes the letter that its canonical decomposition starts with, and the
    accents that directly follow a Latin or Greek letter are deleted. An accent is a mark in
    U+0300–036F, U+1AB0–1AFF, U+1DC0–1DFF or U+FE20–FE2F.

    Everything else is copied: Cyrillic `й`, Hangul, kana, Indic and Thai vowel signs, Hebrew and
    Arabic points, `≠`, and letters with no decomposition, such as `ø`, `ł` and `ß`.
    """
    return load("strip_accents")


def source() -> Any:
    from pynini.lib import pynutil

    marks = in_categories("M")
    accent = any_of(c for c in marks if any(low <= ord(c) <= high for low, high in _ACCENT_BLOCKS))
    bare = {}
    for letter in in_categories("L"):
        parts = unicodedata.normalize("NFD", letter)
        if unicodedata.name(parts[0], "").startswith(("LATIN ", "GREEK ")):
            bare[letter] = parts[0] if len(parts) > 1 else letter
    stripped = byte_for_byte(bare.items()) + pynutil.delete(accent).star
    copied = any_but(any_of(bare) | accent) + accent.star
    return (accent.star + (stripped | copied).star).optimize()
