"""Which part of the output each typed word became."""

import re
from typing import NamedTuple

from fstlm.inference.pipeline import Pipeline
from fstlm.strings import WHITESPACE, Output, pack

_WORD = re.compile(b"[^%s]+" % WHITESPACE)
_SPACES = frozenset(WHITESPACE)


class Word(NamedTuple):
    typed: bytes
    start: int  # in the output; equal to `end` if the grammar deleted the word
    end: int
    bounded: bool  # whitespace or the end follows it in the output


def align(pipeline: Pipeline, raw: bytes) -> tuple[Output, list[Word]]:
    """The output for a raw text, and the span in it of each whitespace-separated word.

    A word gets what the machine writes while reading it. Machines that look ahead write late, so
    it also gets what is written in the gap after it, up to the first whitespace.
    """
    spans = [match.span() for match in _WORD.finditer(raw)]
    marks = sorted({offset for span in spans for offset in span} - {0})
    path = pipeline.apply(raw, set(marks))
    output = path.output
    written = dict(zip(marks, path.offsets, strict=True))
    limits = [written[start] for start, _ in spans[1:]] + [len(output)]
    words = []
    done = 0
    for (first, last), limit in zip(spans, limits, strict=False):
        start, end = done, written[last]
        while end < limit and output[end] not in _SPACES:
            end += 1
        done = end
        while start < end and output[start] in _SPACES:
            start += 1
        while start < end and output[end - 1] in _SPACES:
            end -= 1
        bounded = start < end and (end == len(output) or output[end] in _SPACES)
        words.append(Word(raw[first:last], start, end, bounded))
    return pack(output, pipeline.unit), words
