"""Texts put together from rows in any order, such as a row for each reader and word.

The rows are read twice. Only the distinct words and their values are held.
"""

import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any, Generic, TypeAlias, TypeVar
from unicodedata import normalize

from fstlm.errors import Error
from fstlm.scoring.cells import NOTHING_TO_SCORE, Numbers
from fstlm.scoring.cutting import Passage
from fstlm.scoring.grouping import Entry, Grouping, changed, outline
from fstlm.scoring.measures import Measures, Scored

T = TypeVar("T")
_Place: TypeAlias = tuple[tuple[str, ...] | None, str]  # a group, and a position as typed

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?")
_DIGITS = re.compile(r"(\d{1,100})")
_LISTED = 5  # gaps in a warning


class Ordering(Generic[T]):
    """Like `Grouping`, for entries with a position. Rows at one position are one word."""

    def __init__(self, entries: Callable[[], Iterable[Entry[T]]], measures: Measures) -> None:
        self._entries, self._measures, self._empty = entries, measures, Numbers()
        words: dict[_Place, Entry[Any]] = {}
        contexts: dict[Hashable, Entry[Any]] = {}  # of rows that have no word
        for entry in entries():
            known = words.get((entry.group, entry.position))
            if not entry.text:
                self._empty.add(entry.number)
                if entry.context:
                    contexts[entry.group] = _merged(contexts.get(entry.group), entry)
            elif known is None and not _DIGITS.search(entry.position):
                found = f"the position {entry.position!r:.60}" if entry.position else "no position"
                raise Error(f"row {entry.number} has {found}; number the words of each text")
            elif known is None or known.text != entry.text or known.context != entry.context:
                words[entry.group, entry.position] = _merged(known, entry)
        key = _sort_key([position for _, position in words])
        texts: dict[Hashable, dict[Any, Entry[Any]]] = {}
        for (group, position), entry in words.items():  # 1 and 01 are one position
            text, at = texts.setdefault(group, {}), key(position)
            text[at] = _merged(text.get(at), entry)
            if before := contexts.pop(group, None):
                text[at] = _merged(text[at], before._replace(text=entry.text))
        self._words = {place: texts[place[0]][key(place[1])] for place in words}
        self._texts = [dict(sorted(text.items())) for text in texts.values()]
        self._grouping = Grouping(lambda: (x for y in self._texts for x in y.values()), measures)
        self.size, self.count = self._grouping.size, self._grouping.count

    def warn(self, column: Hashable = None, way_to_group: str = "") -> None:
        self._grouping.warn(column, way_to_group)
        self._empty.warn("row", NOTHING_TO_SCORE)
        if pair := next(self._ambiguous(), None):
            warnings.warn(
                f"position {pair[0]} is taken to come before {pair[1]}, as a decimal number; if "
                "they number a sentence and a word, write them with _ in place of the point",
                stacklevel=1,
            )
        if gaps := list(self._gaps()):
            more = f", and {len(gaps) - _LISTED:,} more gaps" if len(gaps) > _LISTED else ""
            warnings.warn(
                f"no row has a word {'; '.join(gaps[:_LISTED])}{more}. The words after a gap are "
                "scored without what is missing; add those rows, and do not group by reader",
                stacklevel=1,
            )

    def _ambiguous(self) -> Iterator[tuple[str, str]]:
        """Such as 1.11 before 1.2."""
        for text in self._texts:
            dotted = [
                x.position for key, x in text.items() if isinstance(key, Decimal) and key >= 1
            ]
            pairs = pairwise(x for x in dotted if "." in x)
            yield from ((a, b) for a, b in pairs if _by_digits(a) > _by_digits(b))

    def _gaps(self) -> Iterator[str]:
        counted = [text for text in self._texts if all(map(_count, text))]
        # If positions continue from one text to the next, a text need not start at 1.
        spans = sorted((min(text), max(text)) for text in counted)
        restarts = len(spans) == 1 or any(a[1] >= b[0] for a, b in pairwise(spans))
        for text in counted:
            first, *_ = entries = list(text.values())
            where = f" in the text {', '.join(first.group)!r:.60}" if first.group else ""
            counts = [count for count in map(_count, text) if count]
            if restarts and counts[0][1] > 1:
                yield f"before position {first.position}{where}"
            for (a, left), (b, right) in pairwise(zip(counts, entries, strict=True)):
                if a[0] == b[0] and b[1] - a[1] > 1:
                    yield f"between positions {left.position} and {right.position}{where}"

    def outline(self) -> Iterator[T]:
        return outline(self._entries(), self._measures)

    def passages(self) -> Iterator[Passage]:
        return self._grouping.passages()

    def rows(self, results: Iterable[Scored]) -> Iterator[tuple[Entry[T], Sequence[Any]]]:
        values: dict[_Place, list[Sequence[Any]]] = {}
        for word, own in self._grouping.rows(results):
            values.setdefault((word.group, word.position), []).append(own)
        blank = [[None] * len(self._measures.columns())]
        for entry in self._entries():
            known = self._words.get((entry.group, entry.position))
            if entry.text and (known is None or known.text != entry.text):
                raise changed()
            for own in values[known.group, known.position] if known and entry.text else blank:
                yield entry, own


def _merged(known: Entry[Any] | None, entry: Entry[Any]) -> Entry[Any]:
    """Merges two rows at one position into the first, without its cells. They must agree."""
    if known is None:
        return entry._replace(row=None)
    if known.text != entry.text:
        # Words that differ only in their Unicode form would print alike.
        is_alike = normalize("NFC", known.text) == normalize("NFC", entry.text)
        first, second = map(ascii if is_alike else repr, (known.text, entry.text))
        raise Error(
            f"rows {known.number} and {entry.number} have two words at position {entry.position} "
            f"of one text, {first:.60} and {second:.60}; correct one, or also group "
            "by the column that tells their texts apart, such as the item or the condition"
        )
    if known.context and entry.context and known.context != entry.context:
        raise Error(
            f"rows {known.number} and {entry.number} give one word two contexts; give a text one "
            "context, or group by that column too"
        )
    return known._replace(context=known.context or entry.context)


def _sort_key(positions: list[str]) -> Callable[[str], Any]:
    """Returns a key that sorts positions as numbers, or else by their runs of digits."""
    if not all(map(_NUMBER.fullmatch, positions)):
        return _by_digits
    # 1.1 beside 1.10 shows that they are a sentence and a word, and not fractions.
    dotted = {x for x in positions if "." in x and _decimal(x) % 1}
    if len(set(map(_decimal, dotted))) < len(dotted):
        return _by_digits
    return _decimal


def _by_digits(position: str) -> tuple[Any, ...]:
    return tuple(int(x) if k % 2 else x for k, x in enumerate(_DIGITS.split(position)))


def _decimal(position: str) -> Decimal:
    return Decimal(position.replace(",", "."))


def _count(key: Any) -> tuple[Any, int] | None:
    """Returns the text around a position's last whole number, and that number; or None."""
    if isinstance(key, Decimal):
        return ((), int(key)) if key == key.to_integral_value() else None
    return ((key[:-2], key[-1]), key[-2]) if len(key) > 1 else None
