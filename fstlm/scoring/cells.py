"""Checks of a table's cells and columns before they are scored."""

import re
import unicodedata
import warnings
from collections.abc import Hashable, Iterable

from fstlm.errors import Error
from fstlm.strings import INVISIBLE, encode

NOTHING_TO_SCORE = "nothing to score, and so an empty value"

_LISTED = 20  # rows in a warning
_ODD_SPACE = re.compile(r"[^\S \t\n\r\v\f]")
_DESCRIPTIVE = ("word", "word_id", "rank")  # added columns that identify a row


class Numbers:
    """Collects the numbers of the rows that one warning is about."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._count = 0
        self._last: Hashable = None

    def add(self, number: Hashable) -> None:
        if self._count and number == self._last:  # a row may have several texts
            return
        self._count, self._last = self._count + 1, number
        if self._count <= _LISTED:
            self._first.append(str(number))

    def warn(self, noun: str, what: str) -> None:
        more = f" and {self._count - _LISTED:,} more" if self._count > _LISTED else ""
        plural, verb = ("s", "have") if self._count > 1 else ("", "has")
        if self._count:
            listed = ", ".join(self._first)
            warnings.warn(f"{noun}{plural} {listed}{more} {verb} {what}", stacklevel=1)


class Oddities:
    """Collects and warns of texts that are probably mistyped. `noun` names a row in messages."""

    def __init__(self, noun: str = "row") -> None:
        self._noun = noun
        self._empty, self._odd, self._invisible, self._decomposed = (Numbers() for _ in range(4))

    def check(self, number: Hashable, text: str, context: str = "") -> None:
        try:
            encode(text), encode(context)
        except Error as error:
            raise Error(f"{self._noun} {number}: {error}") from None
        if not text:
            self._empty.add(number)
        if _ODD_SPACE.search(text):
            self._odd.add(number)
        if INVISIBLE.search(text):
            self._invisible.add(number)
        if not unicodedata.is_normalized("NFC", text):
            self._decomposed.add(number)

    def warn(self) -> None:
        self._empty.warn(self._noun, NOTHING_TO_SCORE)
        self._odd.warn(
            self._noun, "a space beyond ASCII, such as a no-break one, which separates no words"
        )
        self._invisible.warn(
            self._noun,
            "an invisible character, such as a zero-width space or a soft hyphen, which is scored",
        )
        self._decomposed.warn(
            self._noun,
            "text that is not in Unicode's NFC, such as an accent apart from its letter; it is "
            "scored as typed, which most models find far less likely",
        )


def added_columns(
    existing: Iterable[Hashable], added: Iterable[str], way_out: str, prefix: str = "scored_"
) -> list[str]:
    """Returns the names for new columns. One such as `word` gets `prefix` if the table has it.

    Names that differ only in case are the same to spreadsheets, and to our own reader.
    """
    taken = {name.strip().casefold(): name for name in existing if isinstance(name, str)}
    names = [prefix * (name in _DESCRIPTIVE and name in taken) + name for name in added]
    for name in names:
        if name.casefold() in taken:
            raise Error(
                f"the table has a column {taken[name.casefold()]!r} already, and {name!r} would be "
                f"added; rename it, or end the new names otherwise, as with {way_out}"
            )
    return names
