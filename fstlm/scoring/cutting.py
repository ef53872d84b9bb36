"""Cutting a passage into the rows that are scored: regions, words, units, characters or symbols."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple, TypeAlias

from fstlm.errors import Error
from fstlm.inference.boundaries import marked, starts_with_other, word_length
from fstlm.inference.pipeline import Pipeline
from fstlm.queries.alignment import Span, Word, word_spans
from fstlm.scoring.joining import gaps
from fstlm.scoring.regions import align_regions
from fstlm.scoring.symbols import align_symbols
from fstlm.scoring.units import align_units
from fstlm.strings import WHITESPACE, Output, decode, encode

RowKind: TypeAlias = Literal["words", "units", "characters", "symbols"]

CONTEXT = -1
PARTS = {"characters": "character", "symbols": "symbol"}  # the rows inside a word, and their column


class Passage(NamedTuple):
    """One text to score: a context and the cells after it. Its fields can be stored as JSON."""

    label: str  # its name in messages
    context: str
    cells: list[str]

    @property
    def size(self) -> int:
        return sum(len(encode(part)) for part in (self.context, *self.cells))


class Piece(NamedTuple):
    cell: int  # the index of the passage's cell that it lies in, or CONTEXT
    word: Word
    typed: Span  # in the raw text
    bounded: bool  # whether it has a boundary factor there
    names: dict[str, object]  # the columns that say which piece it is


class Cut(NamedTuple):
    raw: bytes
    output: Output
    pieces: list[Piece]


def cut(
    pipeline: Pipeline, passage: Passage, rows: RowKind, grouped: bool, join: str | None
) -> Cut:
    """Cuts a passage into pieces, one for each row. If `grouped`, a whole cell is one word."""
    raw, spans = _joined(passage, join)
    if pipeline.source.unknown is not None:
        _require_whole_words(pipeline, passage.label, raw, spans)
    if rows == "units":
        written, units = align_units(pipeline, raw)
        return Cut(raw, written, list(_units(raw, written, units, spans)))
    regions: list[tuple[int, int, Span]] = []
    for cell, (first, last) in spans.items():
        own = [(0, last - first)] if grouped and cell != CONTEXT else word_spans(raw[first:last])
        regions += [(cell, i, (first + a, first + b)) for i, (a, b) in enumerate(own)]
    align = align_regions if pipeline.unit == "byte" else align_symbols
    output, words = align(pipeline, raw, [span for _, _, span in regions])
    pieces = [
        Piece(cell, word, span, _ends_word(raw, span), {"word_id": i, "word": decode(word.typed)})
        for (cell, i, span), word in zip(regions, words, strict=True)
    ]
    return Cut(raw, output, list(_parts(output, pieces, PARTS[rows])) if rows in PARTS else pieces)


def at_punctuation(text: Cut, *, unspaced: bool) -> Cut:
    """Moves the pieces to the marked output, and drops the punctuation at the end of each.

    In `unspaced` text a letter may follow any row, so no row has a boundary factor.
    """
    assert isinstance(text.output, bytes)
    words = [piece.word for piece in text.pieces]
    spans = [(x.start, x.start + word_length(text.output[x.start : x.end])) for x in words]
    output, offsets = marked(text.output, [offset for span in spans for offset in span])
    pieces = []
    for piece, start, end in zip(text.pieces, offsets[::2], offsets[1::2], strict=True):
        bounded = not unspaced and start < end and output[end : end + 1] in WHITESPACE
        word = piece.word._replace(start=start, end=end, bounded=bounded)
        first, last = piece.typed
        last = first + word_length(text.raw[first:last])
        ends = last == len(text.raw) or starts_with_other(text.raw[last : last + 4])
        pieces.append(piece._replace(word=word, typed=(first, last), bounded=ends and not unspaced))
    return Cut(text.raw, output, pieces)


def _joined(passage: Passage, join: str | None) -> tuple[bytes, dict[int, Span]]:
    """Returns the raw text, and the spans in it of the context and of each cell."""
    parts = ({CONTEXT: passage.context} if passage.context else {}) | dict(enumerate(passage.cells))
    raw, spans = bytearray(), {}
    for (cell, part), gap in zip(parts.items(), gaps(list(parts.values()), join), strict=True):
        raw += encode(gap)
        start = len(raw)
        raw += encode(part)
        spans[cell] = start, len(raw)
    return bytes(raw), spans


def _require_whole_words(
    pipeline: Pipeline, label: str, raw: bytes, spans: dict[int, Span]
) -> None:
    """Raises if joining rows makes an unknown word, as two listed words that touch would."""
    starts = [start for start, _ in spans.values()]
    for start, end, _ in pipeline.edits(raw):
        if bisect_right(starts, start) < bisect_right(starts, end - 1):
            raise Error(
                f"in {label}, rows are joined into {decode(raw[start:end])!r:.60}, which the model "
                "does not list; to keep them apart, pass join=' ', or --join ' ' to a command"
            )


def _ends_word(raw: bytes, span: Span) -> bool:
    _, end = span
    return end == len(raw) or raw[end] in WHITESPACE


def _units(
    raw: bytes, output: bytes, units: Sequence[Word], spans: dict[int, Span]
) -> Iterator[Piece]:
    """Yields a piece for each unit, in the first cell that the unit overlaps."""
    offsets = list(accumulate((len(encode(x)) for x in decode(raw)), initial=0))
    cells = [span for cell, span in spans.items() if cell != CONTEXT]
    ends = [end for _, end in cells]
    counts: dict[int, int] = {}
    for unit in units:
        first, last = unit.characters
        typed = offsets[first], offsets[last]
        cell = min(bisect_right(ends, typed[0]), len(cells) - 1)
        origin = bisect_right(offsets, cells[cell][0]) - 1
        if CONTEXT in spans and typed[1] <= spans[CONTEXT][1]:
            cell = CONTEXT
        counts[cell] = counts.get(cell, -1) + 1
        names = {
            "word_id": counts[cell],
            "word": decode(unit.typed),
            "unit": decode(output[unit.start : unit.end]),
            "start": max(first - origin, 0),
            "end": max(last - origin, 0),
        }
        yield Piece(cell, unit, typed, _ends_word(raw, typed), names)


def _parts(output: Output, pieces: Sequence[Piece], column: str) -> Iterator[Piece]:
    """Yields a piece for each character, or each named symbol, of the output.

    Those between two words go with the later word, and have negative ids that count up to -1.
    """

    def between(start: int, end: int) -> Sequence[str]:
        return decode(output[start:end]) if isinstance(output, bytes) else output[start:end]

    done = 0
    for piece in pieces:
        word = piece.word
        if word.start == word.end:
            yield piece._replace(names=piece.names | {f"{column}_id": 0, column: ""})
            continue
        before = between(done, word.start)
        for index, part in enumerate([*before, *between(word.start, word.end)], -len(before)):
            start, done = done, done + (len(encode(part)) if isinstance(output, bytes) else 1)
            names = piece.names | {f"{column}_id": index, column: part}
            # The span is the typed text's only with no grammar, which is when it is used.
            yield Piece(
                piece.cell, Word(word.typed, start, done, False), (start, done), False, names
            )
