"""The next word after each of many prefixes, which share the source's passes."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple, TypeVar

from fstlm.errors import Error
from fstlm.inference.batching import Steps, finish, gather
from fstlm.inference.boundaries import Boundary, marked, without_marks, word_length
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.queries.blocks import batched
from fstlm.queries.words import (
    WordTrie,
    before_word,
    output_of_word,
    side_by_side,
    word_probabilities,
)
from fstlm.sources.source import Source
from fstlm.strings import Text, as_bytes, decode

T = TypeVar("T")


class Cloze(NamedTuple):
    label: str  # its name in messages; empty if it is the only one
    prefix: Text
    completion: str | None = None


def answer_clozes(
    pipeline: Pipeline,
    settings: Settings,
    clozes: Iterable[Cloze],
    top: int,
    *,
    raw: bool,
    boundary: Boundary,
) -> Iterator[list[tuple[str, float]]]:
    """Yields each prefix's likeliest words, or its completion, with their probabilities."""

    def answer(text: Text, completion: str | None) -> Steps[list[tuple[str, float]]]:
        prefix = yield from before_word(pipeline, settings, text, raw=raw, boundary=boundary)
        if completion is None:
            found = yield from WordTrie(prefix).top(top)
            return [(decode(without_marks(x)), p) for x, p in islice(found.items(), top)]
        word = as_bytes(completion).strip()
        if raw:
            word = output_of_word(pipeline, as_bytes(text), word)
        if not word:
            return [(completion, math.nan)]
        if boundary == "punctuation":
            word, _ = marked(word[: word_length(word)])
        return [(completion, (yield from word_probabilities(prefix, [word]))[word])]

    return answer_each(pipeline.source, ((x.label, answer(x.prefix, x.completion)) for x in clozes))


def answer_each(source: Source, works: Iterable[tuple[str, Steps[T]]]) -> Iterator[T]:
    """Runs computations a block at a time, and yields their results. Labels go in errors."""

    def answer(label: str, work: Steps[T]) -> Steps[T]:
        with labelled(label):
            return (yield from work)

    for block in batched(works, side_by_side(source)):
        yield from finish(source, gather([answer(*pair) for pair in block]))


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Puts a label before the message of any `Error` that the block raises."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{label}: {error}") if label else error from None
