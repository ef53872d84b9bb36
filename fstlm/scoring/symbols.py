"""Aligning regions of a text with an output of named symbols."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

from fstlm.inference.pipeline import Pipeline
from fstlm.queries.alignment import Span, Word, word_spans
from fstlm.strings import Label, Output, pack


def align_symbols(
    pipeline: Pipeline, raw: bytes, regions: Sequence[Span]
) -> tuple[Output, list[Word]]:
    """Returns the output, and each region's span in it. Regions are ordered and disjoint.

    A typed word gets all that is written before the next word is read, which includes its boundary.
    """
    typed = word_spans(raw)
    path = pipeline.apply(raw, {start for start, _ in typed[1:]})
    written = pairwise([0, *path.offsets, len(path.output)])
    edges = sorted({edge for region in regions for edge in region})
    starts: list[int] = []  # of the pieces that whitespace and the regions' edges leave
    lengths: list[int] = []
    for (first, last), (start, end) in zip(typed, written, strict=False):
        cuts = [first, *edges[bisect_right(edges, first) : bisect_left(edges, last)], last]
        starts += cuts[:-1]
        lengths += _share(pipeline, [raw[a:b] for a, b in pairwise(cuts)], path.output[start:end])
    offsets = list(accumulate(lengths, initial=0))
    words = [
        Word(raw[a:b], offsets[bisect_left(starts, a)], offsets[bisect_left(starts, b)], False)
        for a, b in regions
    ]
    return pack(path.output, "token"), words


def _share(pipeline: Pipeline, pieces: list[bytes], output: list[Label]) -> list[int]:
    """Returns how many of one typed word's symbols each of its pieces gets."""
    if len(pieces) == 1:
        return [len(output)]
    alone = [pipeline.apply(piece).output for piece in pieces]
    if list(chain(*alone)) == output:
        return list(map(len, alone))
    # Names cannot be compared with letters, so the first piece that writes anything gets them all.
    first = next((index for index, own in enumerate(alone) if own), 0)
    return [len(output) if index == first else 0 for index in range(len(pieces))]
