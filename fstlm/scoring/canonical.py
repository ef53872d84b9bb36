"""Probabilities on the tokenizer's own path alone, as tools that do not sum compute them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from typing import TypeAlias
from weakref import WeakKeyDictionary

from fstlm.inference.boundaries import Boundary, starts_with_other
from fstlm.inference.loops import log_add
from fstlm.queries.alignment import Span
from fstlm.sources.edits import edited, moved
from fstlm.sources.source import Context, Source
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import WHITESPACE

Question: TypeAlias = tuple[Span, bool]
"""A stretch of a raw text, and whether a boundary must follow it."""

_Point: TypeAlias = tuple[int, bool]  # a prefix's length, and whether a boundary follows
_Place: TypeAlias = tuple[int, int | None]  # a count of tokens, and perhaps one silent token more

_BATCH = 256
_BOUNDARIES: WeakKeyDictionary[Vocabulary, dict[Boundary, list[Span]]] = WeakKeyDictionary()


def canonical_logprobs(
    source: Source, texts: Iterable[tuple[bytes, Sequence[Question]]], boundary: Boundary
) -> Iterator[list[float]]:
    """Yields, for each text, the log probability of each stretch given all before it.

    A prefix has the probability of the text's tokens that lie within it, times that of any token
    which starts with the rest. A silent token, which spells nothing, may come before that last one.
    Short texts share the source's calls.
    """
    waiting: list[_Path] = []
    asked: dict[Context, list[tuple[_Path, _Place]]] = {}

    def evaluate() -> None:
        for context, distribution in source.distributions(asked):
            for path, place in asked[context]:
                for key, ranges in path.asks[place].items():
                    mass = sum(float(distribution[a:b].sum(dtype=float)) for a, b in ranges)
                    path.logs[place, key] = math.log(mass) if mass else -math.inf
        asked.clear()

    for raw, questions in texts:
        path = _Path(source, raw, questions, boundary)
        context = source.start
        for index in range(len(path.tokens) + 1):
            context = source.extend(context, path.tokens[index - 1]) if index else context
            asked.setdefault(context, []).append((path, (index, None)))
            for token in path.silent:
                if (index, token) in path.asks:
                    asked.setdefault(source.extend(context, token), []).append(
                        (path, (index, token))
                    )
            if max(len(asked), len(waiting)) >= _BATCH:
                evaluate()
                yield from (done.answers() for done in waiting)
                waiting.clear()
        waiting.append(path)
    evaluate()
    yield from (done.answers() for done in waiting)


class _Path:
    """One text's tokens, and the ranges of tokens to sum after each number of them.

    A sum is keyed by the point of the text that it is for, or by a single token.
    """

    def __init__(
        self, source: Source, raw: bytes, questions: Sequence[Question], boundary: Boundary
    ) -> None:
        vocabulary = source.vocabulary
        edits = source.edits(raw)
        text, self.tokens = edited(raw, edits), source.tokenize_edited(raw, edits)
        edges = iter(moved((edge for span, _ in questions for edge in span), edits))
        self._questions = [
            # An edit may have taken the boundary away.
            ((start, end), bounded and _is_boundary(text[end : end + 4], boundary))
            for start, end, (_, bounded) in zip(edges, edges, questions, strict=True)
        ]
        self.silent = range(bisect_right(vocabulary.data, b""))
        spelled = vocabulary.spell(self.tokens)
        # Where in the text each space that only marks a word would have been.
        marks = [at - count for count, at in enumerate(source.spacing.deleted(spelled))]
        ends = list(accumulate(len(vocabulary.data[token]) for token in self.tokens))
        self.asks: dict[_Place, dict[_Point | int, list[Span]]] = {
            (k, None): {token: [(token, token + 1)]} for k, token in enumerate(self.tokens)
        }
        self.asks[len(self.tokens), None] = {}
        self.logs: dict[tuple[_Place, _Point | int], float] = {}
        self._places: dict[_Point, list[_Place]] = {}
        for (start, end), bounded in self._questions:
            for point in ((start, False), (end, bounded)):
                at = point[0] + bisect_left(marks, point[0])
                if at <= len(spelled):
                    count, last = bisect_right(ends, at), bisect_left(ends, at)
                    # The text before a word must not reveal that its space is a token alone.
                    if at and not point[1] and vocabulary.data[self.tokens[last]].isspace():
                        count = last
                    edge = ends[count - 1] if count else 0
                    # A token that spells nothing belongs to what follows.
                    least = bisect_left(ends, edge) + 1 if edge else 0
                    self._places[point] = [(least, None)]
                    if (rest := spelled[edge:at]) or point[1]:
                        ranges = _starting_with(vocabulary, rest, boundary if point[1] else None)
                        self._ask(point, least, count, ranges)

    def _ask(self, point: _Point, least: int, most: int, ranges: list[Span]) -> None:
        """Records the sums for a point, after `least` to `most` tokens.

        Silent tokens count even where the text has none, or a word's value would depend on the next
        word.
        """
        self._places[point] = []
        for k in range(least, most + 1):
            others = [token for token in self.silent if k == most or token != self.tokens[k]]
            self.asks[k, None] |= {token: [(token, token + 1)] for token in others}
            for place in (k, None), *((k, token) for token in others):
                self._places[point].append(place)
                self.asks.setdefault(place, {})[point] = ranges

    def answers(self) -> list[float]:
        steps = (self.logs[(k, None), token] for k, token in enumerate(self.tokens))
        totals = list(accumulate(steps, initial=0.0))

        def way(place: _Place, point: _Point) -> float:
            count, token = place
            aside = 0.0 if token is None else self.logs[(count, None), token]
            return totals[count] + aside + self.logs.get((place, point), 0)

        def logprob(point: _Point) -> float:
            return reduce(log_add, (way(x, point) for x in self._places.get(point, ())), -math.inf)

        found = [(logprob((a, False)), logprob((b, then))) for (a, b), then in self._questions]
        return [after - before if after > -math.inf else after for before, after in found]


def _is_boundary(data: bytes, boundary: Boundary) -> bool:
    """Whether these bytes start with a boundary. No bytes means the end of the text."""
    return data[:1] in WHITESPACE or (boundary == "punctuation" and starts_with_other(data))


def _starting_with(vocabulary: Vocabulary, data: bytes, then: Boundary | None) -> list[Span]:
    """Returns the ranges of tokens that start with `data`, and then have a boundary if `then`."""

    def span(prefix: bytes) -> Span:
        low = bisect_left(vocabulary.data, prefix)
        return low, bisect_right(vocabulary.data, prefix, low, key=lambda x: x[: len(prefix)])

    def ending(more: bytes) -> Iterator[Span]:
        low, high = span(data + more)
        if then and more and _is_boundary(more, then):
            yield low, high
        elif not more or (then == "punctuation" and more[0] >= 0xC0 and len(more) < 4):
            low = bisect_right(vocabulary.data, data + more, low, high)
            while low < high:  # one for each byte that can come next
                longer = vocabulary.data[low][len(data) : len(data) + len(more) + 1]
                yield from ending(longer)
                low = span(data + longer)[1]

    if then is None:
        return [span(data)]
    if data:
        return list(ending(b""))
    known = _BOUNDARIES.setdefault(vocabulary, {})
    if then not in known:
        known[then] = [*ending(b""), (vocabulary.eos, vocabulary.eos + 1)]
    return known[then]
