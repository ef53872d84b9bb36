"""Joining a table's rows into the text that a reader saw."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

_STOPS = ".,;:!?…%。，、；：！？،؛؟।"
_QUOTES = "\"'“”„‘’‚«»"
_CLITIC = re.compile(r"(n['’]t|['’](s|re|ve|ll|d|m))\W*", re.IGNORECASE)
_TREEBANK_QUOTES = re.compile("``|''")
_ENDS_QUOTED = re.compile(r"'\W*$")
_STARTS_QUOTED = re.compile(r"[^\w']*'\w")


def gaps(cells: Sequence[str], join: str | None) -> list[str]:
    """What goes before each cell: `join`, or with None a space unless punctuation forbids it."""
    if join is not None or len(cells) < 2:
        return [join or "" if index else "" for index in range(len(cells))]
    words = [cell.split() or [cell] for cell in cells]
    leanings = iter(_leanings([word for own in words for word in own]))
    sides = [[next(leanings) for _ in own] for own in words]
    return ["", *("" if left[-1][1] or right[0][0] else " " for left, right in pairwise(sides))]


def _leanings(words: Sequence[str]) -> list[tuple[bool, bool]]:
    """For each word, whether it attaches to the one before, and whether to the one after."""
    last_closing = max((i for i, word in enumerate(words) if _ENDS_QUOTED.search(word)), default=0)
    seen: Counter[str] = Counter()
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
                opens.append(quoted if mark == "'" else _opens(mark, seen))
                seen[mark] += 1
            found.append((not opens[0], opens[-1]))
            continue
        clitic = _CLITIC.fullmatch(word) is not None
        found.append((clitic, False))
        seen.update(mark for mark in word if mark in _QUOTES)
        quoted |= not clitic and _STARTS_QUOTED.match(word) is not None
        quoted &= not _ENDS_QUOTED.search(word)
    return found


def _attaches(mark: str) -> bool:
    return mark in _STOPS + _QUOTES + "¿¡" or unicodedata.category(mark) in ("Ps", "Pe")


def _opens(mark: str, seen: Counter[str]) -> bool:
    if mark == '"':
        return seen[mark] % 2 == 0
    if mark in "«»":  # French opens with the one, and German with the other
        return seen["«"] == seen["»"]
    if mark in "“‘":  # these close German's low marks
        return seen["„" if mark == "“" else "‚"] <= seen[mark]
    return mark in "¿¡" or unicodedata.category(mark) == "Ps"
