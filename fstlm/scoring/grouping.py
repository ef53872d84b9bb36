"""Grouping a table's rows into passages, and returning their values in the table's order.

The rows are read three times, and only the texts that have begun and not ended are kept in memory.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypeVar

from fstlm.errors import Error
from fstlm.scoring.cells import Numbers, Oddities
from fstlm.scoring.cutting import PARTS, Passage
from fstlm.scoring.measures import Measures, Scored
from fstlm.strings import encode

T = TypeVar("T")

_FEW = 3  # distinct words, below which a text may well repeat itself


class _End(NamedTuple):
    place: int  # of a text's last row so far
    digest: bytes  # of its rows up to there


class _Context(NamedTuple):
    size: int
    hashed: int


class Entry(NamedTuple, Generic[T]):
    row: T  # the caller's own object, which is returned with its values
    number: Hashable  # the row's name in messages
    group: tuple[str, ...] | None  # None for a text of its own
    context: str
    text: str
    padded: bool = False  # whether spaces were taken from around the context or the text
    position: str = ""  # in its text, where the rows may come in any order


@dataclass(slots=True)
class _Text:
    """The part of one text that has been read so far."""

    whole: bytes  # what `digest` will be at its end
    digest: bytes = b""
    count: int = 0
    cells: list[str] = field(default_factory=list)
    context: str = ""
    label: str = ""


class Grouping(Generic[T]):
    """Groups rows into texts. It checks them before any scoring, and scores equal texts once.

    Args:
        entries: Reads the rows from the start.
        noun: The word for a row in messages.

    Attributes:
        size: The total size of the passages, in bytes.
        count: The number of passages.
    """

    def __init__(
        self, entries: Callable[[], Iterable[Entry[T]]], measures: Measures, noun: str = "row"
    ) -> None:
        self._entries, self._measures, self._noun = entries, measures, noun
        self._blank = [None] * len(measures.columns())
        self._oddities, self._unnamed, self._padded = Oddities(noun), Numbers(), Numbers()
        self._count = 0
        ends: dict[Hashable, _End] = {}
        contexts: dict[Hashable, _Context] = {}
        sizes: Counter[Hashable] = Counter()
        lone_words = not measures.grouped and measures.rows == "words"
        for place, entry in enumerate(entries()):
            self._count += 1
            self._check(entry)
            key = place if entry.group is None else entry.group
            context = _Context(len(encode(entry.context)), hash(entry.context))
            if entry.context and contexts.setdefault(key, context) != context:
                raise Error(
                    f"{noun} {entry.number} has another context than the rows before it in its "
                    "group; give a text one context, or group by that column too"
                )
            if entry.text or entry.context:
                ends[key] = _End(place, _digest(ends[key].digest if key in ends else b"", entry))
            if entry.text:
                sizes[key] += len(encode(entry.text))
                lone_words &= not entry.context and len(entry.text.split(None, 1)) == 1
        self._ends = {key: end for key, end in ends.items() if key in sizes}
        distinct = {digest: key for key, (_, digest) in self._ends.items()}.values()
        self.size = sum(sizes[key] + contexts.get(key, _Context(0, 0)).size for key in distinct)
        self.count = len(distinct)
        self._lone_words = lone_words and len(sizes) > 1

    def _check(self, entry: Entry[T]) -> None:
        self._oddities.check(entry.number, entry.text, entry.context)
        if entry.text and entry.group and not any(entry.group):
            raise Error(
                f"{self._noun} {entry.number} is empty in the column to group by, so its text is "
                "unknown; fill that in on every row, and unmerge any merged cells"
            )
        if entry.text and entry.group and not all(entry.group):
            self._unnamed.add(entry.number)
        if entry.padded and self._measures.join == "":
            self._padded.add(entry.number)

    def warn(self, column: Hashable = None, way_to_group: str = "") -> None:
        """Warns of rows that are probably not what their author meant."""
        if self._lone_words and way_to_group:
            warnings.warn(
                f"each cell of {column!r} is one word, and is scored with nothing before it; to "
                f"read the rows as running text, pass {way_to_group}",
                stacklevel=1,
            )
        self._oddities.warn()
        self._unnamed.warn(self._noun, "an empty cell in a column to group by, taken as a value")
        self._padded.warn(
            self._noun,
            "spaces around a cell, which are ignored, so an empty join puts nothing there; if they "
            "separate words, score those rows without it",
        )

    def outline(self) -> Iterator[T]:
        return outline(self._entries(), self._measures)

    def passages(self) -> Iterator[Passage]:
        """Yields each distinct text, once its last row has been read."""
        seen, warned = set(), False
        for entry, text, ended in self._follow():
            if text is None:
                continue
            text.context = text.context or entry.context
            if entry.text:
                text.cells.append(entry.text)
                where = f"{self._noun} {entry.number}"
                text.label = text.label or (
                    where if entry.group is None else f"the text from {where}"
                )
            if ended and text.digest not in seen:
                seen.add(text.digest)
                if not warned and _repeats(text.cells):
                    warned = True
                    warnings.warn(
                        f"{text.label} repeats itself, and is scored so; if an item occurs once "
                        "for each participant or condition, group by those columns too",
                        stacklevel=1,
                    )
                yield Passage(text.label, text.context, text.cells)

    def rows(self, results: Iterable[Scored]) -> Iterator[tuple[Entry[T], Sequence[Any]]]:
        """Yields each row once for each of its pieces, given the `results` of `passages`."""
        uses = Counter(digest for _, digest in sorted(self._ends.values()))
        arriving = zip(list(uses), results, strict=True)
        held: dict[bytes, Scored] = {}
        for entry, text, ended in self._follow():
            values: Sequence[Sequence[Any]] = []
            if text is not None:
                digest = text.whole
                while digest not in held:
                    held.update([next(arriving)])
                if entry.text:
                    if text.count == len(held[digest]):
                        raise changed()
                    values = held[digest][text.count]
                    text.count += 1
                uses[digest] -= ended
                if not uses[digest]:
                    del held[digest]
            for own in values or [self._blank]:
                yield entry, own
        next(arriving, None)  # lets the results' source finish

    def _follow(self) -> Iterator[tuple[Entry[T], _Text | None, bool]]:
        """Yields each row, the text that it belongs to, and whether it is that text's last row."""
        begun: dict[Hashable, _Text] = {}
        count = 0
        for place, entry in enumerate(self._entries()):
            count += 1
            key = place if entry.group is None else entry.group
            if key not in self._ends or not (entry.text or entry.context):
                if entry.text:
                    raise changed()
                yield entry, None, False
                continue
            last, whole = self._ends[key]
            text = begun.get(key) or begun.setdefault(key, _Text(whole))
            text.digest = _digest(text.digest, entry)
            if place > last or (place == last and begun.pop(key).digest != whole):
                raise changed()
            yield entry, text, place == last
        if begun or count != self._count:
            raise changed()


def outline(entries: Iterable[Entry[T]], measures: Measures) -> Iterator[T]:
    """Yields the rows that the result will have: exactly for words, and roughly otherwise."""
    for entry in entries:
        if measures.rows in PARTS:
            count = len(entry.text)
        else:
            count = 1 if measures.grouped else len(encode(entry.text).split())
        yield from [entry.row] * max(count, 1)


def is_padded(*cells: object) -> bool:
    return any(isinstance(cell, str) and cell != cell.strip() for cell in cells)


def _repeats(cells: Sequence[str]) -> bool:
    """Whether a text of several words repeats itself, as a whole or word by word."""
    if len(set(cells)) < _FEW:
        return False
    whole = "\0".join(cells) + "\0"
    return whole in (whole * 2)[1:-1] or all(len(list(run)) > 1 for _, run in groupby(cells))


def _digest(before: bytes, entry: Entry[Any]) -> bytes:
    return blake2b(before + ascii((entry.context, entry.text)).encode(), digest_size=16).digest()


def changed() -> Error:
    return Error("the table changed while it was being scored; start again, and leave it as it is")
