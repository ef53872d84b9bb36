"""Aligning regions of a text, which may be several words or part of one, with the output."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from fstlm.errors import Error
from fstlm.inference.pipeline import Pipeline
from fstlm.queries.alignment import Span, Word, align, word_spans
from fstlm.scoring.units import MAX_COMPARED, Key, keys_of, pairs
from fstlm.strings import WHITESPACE, decode, encode


def align_regions(
    pipeline: Pipeline, raw: bytes, regions: Sequence[Span]
) -> tuple[bytes, list[Word]]:
    """Returns the output, and each region's span in it. Regions are ordered and disjoint."""
    output, words = align(pipeline, raw)
    typed = word_spans(raw)
    if typed == list(regions):
        return output, words
    edges = sorted({edge for region in regions for edge in region})
    starts: list[int] = []  # of the pieces that whitespace and the regions' edges leave
    written: list[Span] = []
    for (first, last), word in zip(typed, words, strict=True):
        cuts = [first, *edges[bisect_right(edges, first) : bisect_left(edges, last)], last]
        pieces = [raw[a:b] for a, b in pairwise(cuts)]
        starts += cuts[:-1]
        shares = _share(pipeline, pieces, output[word.start : word.end])
        written += [(word.start + a, word.start + b) for a, b in shares]
    rows = []
    for first, last in regions:
        own = written[bisect_left(starts, first) : bisect_left(starts, last)]
        own = [(a, b) for a, b in own if a < b]
        start, end = (own[0][0], own[-1][1]) if own else (0, 0)
        bounded = start < end and (end == len(output) or output[end] in WHITESPACE)
        rows.append(Word(raw[first:last], start, end, bounded))
    return output, rows


def _share(pipeline: Pipeline, pieces: list[bytes], output: bytes) -> list[Span]:
    """Divides one typed word's output among its pieces.

    The machine's own path cannot do that, since it may write a piece's output while reading the
    next.
    """
    if len(pieces) == 1 or not output:
        return [(0, len(output))] * len(pieces)
    solid = [at for at, byte in enumerate(output) if byte not in WHITESPACE]
    alone = [bytes(map(int, pipeline.apply(x).output)).translate(None, WHITESPACE) for x in pieces]
    if b"".join(alone) == output.translate(None, WHITESPACE):
        ends = accumulate(map(len, alone), initial=0)
        return [(solid[a], solid[b - 1] + 1) if a < b else (0, 0) for a, b in pairwise(ends)]
    return _by_characters(pieces, output)


def _by_characters(pieces: list[bytes], output: bytes) -> list[Span]:
    """Divides a word's output by comparing characters, where the pieces' own outputs differ."""
    characters = decode(output)
    offsets = list(accumulate((len(encode(x)) for x in characters), initial=0))
    before = [
        Key(k, i) for i, piece in enumerate(pieces) for x in decode(piece) for k in keys_of(x)
    ]
    after = [Key(key, at) for at, character in enumerate(characters) for key in keys_of(character)]
    same = [key for key, _ in before] == [key for key, _ in after]
    if not same and max(len(before), len(after)) > MAX_COMPARED:
        raise Error(
            f"cannot line up the rows from {decode(pieces[0])!r:.60} on with the grammar's output: "
            f"they run for over {MAX_COMPARED:,} characters with no space; make shorter groups"
        )
    firsts: dict[int, int] = {}
    taken = -1
    for piece, at in pairs(before, after):
        if at > taken:  # a character that two pieces became belongs to the first
            firsts.setdefault(piece, offsets[at] if firsts else 0)
            taken = at
    spans = [(0, 0)] * len(pieces)
    for piece, (start, end) in zip(firsts, pairwise([*firsts.values(), len(output)]), strict=False):
        spans[piece] = start, start + len(output[start:end].rstrip())
    return spans
