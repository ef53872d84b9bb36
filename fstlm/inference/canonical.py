"""Probabilities on the tokenizer's own path alone, as tools that do not sum compute them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from typing import TypeAlias

from fstlm.inference.alignment import Span
from fstlm.inference.loops import log_add
from fstlm.sources.source import Context, Source
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import WHITESPACE

Question: TypeAlias = tuple[Span, bool]
"""A stretch of a raw text, and whether a boundary must follow it."""

_Point: TypeAlias = tuple[int, bool]  # a prefix's length, and whether a boundary follows

_BATCH = 256


def canonical_logprobs(
    source: Source, texts: Iterable[tuple[bytes, Sequence[Question]]]
) -> Iterator[list[float]]:
    """For each text, the log probability of each stretch given all before it.

    A prefix has the probability of the text's tokens that lie within it, times that of any token
    which starts with the rest. Short texts share the source's calls.
    """
    waiting: list[_Path] = []
    asked: dict[Context, list[tuple[_Path, int]]] = {}

    def evaluate() -> None:
        for context, distribution in source.distributions(asked):
            for path, index in asked[context]:
                for key, ranges in path.asks[index].items():
                    mass = sum(float(distribution[a:b].sum(dtype=float)) for a, b in ranges)
                    path.logs[index, key] = math.log(mass) if mass else -math.inf
        asked.clear()

    for raw, questions in texts:
        path = _Path(source, raw, questions)
        context = source.start
        for index in range(len(path.asks)):
            context = source.extend(context, path.tokens[index - 1]) if index else context
            asked.setdefault(context, []).append((path, index))
            if max(len(asked), len(waiting)) >= _BATCH:
                evaluate()
                yield from (done.answers() for done in waiting)
                waiting.clear()
        waiting.append(path)
    evaluate()
    yield from (done.answers() for done in waiting)


class _Path:
    """One text's tokens, and the ranges of tokens to sum after each. None keys its own token."""

    def __init__(self, source: Source, raw: bytes, questions: Sequence[Question]) -> None:
        vocabulary = source.vocabulary
        self.tokens, self._questions = source.tokenize(raw), questions
        spelled = vocabulary.spell(self.tokens)
        shift = len(spelled) - len(source.text(self.tokens))  # the dummy prefix
        ends = list(accumulate(len(vocabulary.data[token]) for token in self.tokens))
        self.asks: list[dict[_Point | None, list[Span]]] = [
            {None: [(token, token + 1)]} for token in self.tokens
        ]
        self.asks.append({})
        self.logs: dict[tuple[int, _Point | None], float] = {}
        self._tokens_within: dict[_Point, range] = {}
        for (start, end), bounded in questions:
            for point in ((start, False), (end, bounded)):
                at = point[0] + shift if point[0] else 0
                if at <= len(spelled):
                    count = bisect_right(ends, at)
                    edge = ends[count - 1] if count else 0
                    # A token that spells nothing belongs to what follows, which may also skip it.
                    least = bisect_left(ends, edge) + 1 if edge else 0
                    rest = spelled[edge:at]
                    self._tokens_within[point] = range(least, least + 1)
                    if rest or point[1]:
                        self._tokens_within[point] = range(least, count + 1)
                        for k in self._tokens_within[point]:
                            self.asks[k][point] = _starting_with(vocabulary, rest, point[1])

    def answers(self) -> list[float]:
        steps = (self.logs[index, None] for index in range(len(self.tokens)))
        totals = list(accumulate(steps, initial=0.0))

        def logprob(point: _Point) -> float:
            counts = self._tokens_within.get(point, ())
            ways = (totals[k] + self.logs.get((k, point), 0) for k in counts)
            return reduce(log_add, ways, -math.inf)

        found = [(logprob((a, False)), logprob((b, then))) for (a, b), then in self._questions]
        return [after - before if after > -math.inf else after for before, after in found]


def _starting_with(vocabulary: Vocabulary, data: bytes, bounded: bool) -> list[Span]:
    node = vocabulary.root
    for byte in data:
        node = node.children[byte]
    if not bounded:
        return [(node.low, node.high)]
    ranges = [(x.low, x.high) for byte in WHITESPACE if (x := node.children.get(byte))]
    return ranges if data else [*ranges, (vocabulary.eos, vocabulary.eos + 1)]
