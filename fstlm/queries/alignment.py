"""Aligning each typed word with the part of the output that it became."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple, TypeAlias

from fstlm.inference.pipeline import Pipeline
from fstlm.strings import WHITESPACE, decode

_WORD = re.compile(b"[^%s]+" % WHITESPACE)
_MAX_PHRASE = 100  # words; a longer stretch is not taken as a rewritten phrase

Span: TypeAlias = tuple[int, int]


class Word(NamedTuple):
    typed: bytes
    start: int  # in the output; equal to `end` if the grammar deleted the word
    end: int
    bounded: bool  # whitespace or the end follows it in the output
    characters: Span = (0, 0)  # in the typed text, for a unit


def word_spans(data: bytes) -> list[Span]:
    return [match.span() for match in _WORD.finditer(data)]


def align(pipeline: Pipeline, raw: bytes) -> tuple[bytes, list[Word]]:
    """Returns the output for a raw text, and the span in it of each whitespace-separated word."""
    typed = raw.split()
    output, spans = _along_path(pipeline, raw)

    def bounded(span: Span) -> bool:
        return span[0] < span[1] and (span[1] == len(output) or output[span[1]] in WHITESPACE)

    # Inside a rewritten phrase, the machine may write any word's output on any arc. Such a phrase
    # shows as a cut in the middle of an output word, or as a word with no output.
    first = 0
    for last in range(1, len(spans) + 1):
        open_ended = spans[last - 1][0] < spans[last - 1][1] and not bounded(spans[last - 1])
        if last == len(spans) or not (open_ended or spans[last][0] == spans[last][1]):
            if 1 < last - first <= _MAX_PHRASE:
                spans[first:last] = _by_words(typed[first:last], spans[first:last], output)
            first = last
    return output, [Word(word, *s, bounded(s)) for word, s in zip(typed, spans, strict=True)]


def _along_path(pipeline: Pipeline, raw: bytes) -> tuple[bytes, list[Span]]:
    """Gives each word the output that the machine writes while reading it.

    Machines that look ahead write late, so a word also gets what is written in the gap after it, up
    to the first whitespace.
    """
    words = word_spans(raw)
    marks = sorted({offset for word in words for offset in word} - {0})
    path = pipeline.apply(raw, set(marks))
    output = bytes(map(int, path.output))
    written = dict(zip(marks, path.offsets, strict=True))
    limits = [written[start] for start, _ in words[1:]] + [len(output)]
    spans = []
    done = 0
    for (_, last), limit in zip(words, limits, strict=False):
        start, end = done, written[last]
        while end < limit and output[end] not in WHITESPACE:
            end += 1
        done = end
        start = end - len(output[start:end].lstrip())
        spans.append((start, start + len(output[start:end].rstrip())))
    return output, spans


def _by_words(typed: list[bytes], spans: list[Span], output: bytes) -> list[Span]:
    """Pairs a phrase's unchanged words with themselves, and the rest in order."""
    found = [match.span() for match in _WORD.finditer(output, spans[0][0], spans[-1][1])]
    before = [decode(word).lower() for word in typed]
    after = [decode(output[start:end]).lower() for start, end in found]
    if len(before) != len(after) and set(before).isdisjoint(after):
        return spans
    owned: list[list[Span]] = [[] for _ in typed]
    for _, a, b, c, d in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        for offset, span in enumerate(found[c:d]):
            owned[max(min(a + offset, b - 1), 0)].append(span)
    result: list[Span] = []
    for own in owned:
        here = result[-1][1] if result else spans[0][0]
        result.append((own[0][0], own[-1][1]) if own else (here, here))
    return result
