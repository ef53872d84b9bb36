"""Joining a table's rows into the text that a reader saw."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_STOPS = ".,;:!?…%。，、；：！？،؛؟।"
_QUOTES = "\"'“”„‘’‚«»"
# French opens with « and German with »; and German closes with the marks that open in English.
_CLOSES = {'"': '"', "«": "»", "»": "«", "“": "„", "‘": "‚", "„": "", "‚": ""}
_CLITIC = re.compile(r"(n['’]t|['’](s|re|ve|ll|d|m))\W*", re.IGNORECASE)
_TREEBANK_QUOTES = re.compile("``|''")
_ENDS_QUOTED = re.compile(r"'\W*$")
_STARTS_QUOTED = re.compile(r"[^\w']*'\w")


class _Attachment(NamedTuple):
    """Which neighbours a word joins without a space."""

    to_previous: bool
    to_next: bool


def gaps(cells: Sequence[str], join: str | None) -> list[str]:
    """Returns what goes before each cell: `join`, or by default a space where one belongs."""
    if join is not None or len(cells) < 2:
        return [join or "" if index else "" for index in range(len(cells))]
    words = [cell.split() or [cell] for cell in cells]
    attachments = iter(_attachments([word for own in words for word in own]))
    sides = [[next(attachments) for _ in own] for own in words]
    joined = (left[-1].to_next or right[0].to_previous for left, right in pairwise(sides))
    return ["", *("" if attached else " " for attached in joined)]


def _attachments(words: Sequence[str]) -> list[_Attachment]:
    last_closing = max((i for i, word in enumerate(words) if _ENDS_QUOTED.search(word)), default=0)
    pending: set[str] = set()  # the marks that have opened a quotation
    quoted = False  # by a straight single quote, which may also be an apostrophe
    found = []
    for index, word in enumerate(words):
        marks = _TREEBANK_QUOTES.sub(lambda match: "“" if match[0] == "``" else "”", word)
        if marks and all(map(_attaches, marks)):
            opens = []
            for mark in marks:
                if mark == "'":
                    possessive = index >= last_closing > 0 and words[index - 1].endswith("s")
                    quoted = not (quoted or possessive)
                opens.append(quoted if mark == "'" else _opens(mark, pending))
            found.append(_Attachment(not opens[0], opens[-1]))
            continue
        clitic = _CLITIC.fullmatch(word) is not None
        found.append(_Attachment(clitic, False))
        for mark in filter(_CLOSES.__contains__, word):
            _opens(mark, pending)
        quoted |= not clitic and _STARTS_QUOTED.match(word) is not None
        quoted &= not _ENDS_QUOTED.search(word)
    return found


def _attaches(mark: str) -> bool:
    return mark in _STOPS + _QUOTES + "¿¡" or unicodedata.category(mark) in ("Ps", "Pe")


def _opens(mark: str, pending: set[str]) -> bool:
    """Whether a mark opens a quotation or bracket. It updates the `pending` quotations."""
    if mark not in _CLOSES:
        return mark in "¿¡" or unicodedata.category(mark) == "Ps"
    if _CLOSES[mark] in pending:
        pending.remove(_CLOSES[mark])
        return False
    pending.add(mark)
    return True
