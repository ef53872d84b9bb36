"""A back-off n-gram model as a source."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fstlm.errors import Error
from fstlm.sources.backoff import ROOT, BackoffTable, Ints
from fstlm.sources.edits import Edit
from fstlm.sources.source import SMALLEST, Context, Distribution, Source
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import Unit, decode, encode

CACHED_STEPS = 200_000
_MANY_TOKENS = 8  # for fewer, array operations cost more than they save


class NgramSource(Source):
    """An n-gram model, whose context is the longest suffix of the text that the table continues.

    That makes no more contexts than the table has histories, however high the order.

    Args:
        table: Its tokens are the vocabulary's, the end, the start, and then any others. Those
            after the end are never predicted.
        separator: What follows each word in the vocabulary's data.
    """

    finite_state = True

    def __init__(
        self, name: str, vocabulary: Vocabulary, table: BackoffTable, separator: str = ""
    ) -> None:
        super().__init__(name, vocabulary)
        self.table, self._separator = table, encode(separator)
        self._begin_at_start_marker()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | dict.fromkeys(["_by_node", "_nodes", "_steps"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._begin_at_start_marker()

    def _begin_at_start_marker(self) -> None:
        self._by_node: dict[int, Context] = {ROOT: self.start}
        self._nodes: dict[Context, int] = {self.start: ROOT}
        self._steps: dict[tuple[Context, int], Context] = {}
        self.start = self._context(self.table.step(ROOT, self.vocabulary.eos + 1))

    def extend(self, context: Context, token: int) -> Context:
        following = self._steps.get((context, token))
        if following is None:
            if len(self._steps) >= CACHED_STEPS:
                self._steps.clear()
            following = self._context(self.table.step(self._nodes[context], token))
            self._steps[context, token] = following
        return following

    def successors(self, context: Context, tokens: Ints) -> list[Context]:
        if len(tokens) < _MANY_TOKENS:
            return super().successors(context, tokens)
        return list(map(self._context, self.table.steps(self._nodes[context], tokens).tolist()))

    def forget(self) -> None:
        super().forget()
        self._steps.clear()

    def complete(self, data: bytes) -> bytes:
        """Adds the separator after the last word, where nobody types it."""
        return data and data.removesuffix(self._separator) + self._separator

    def edits(self, data: bytes) -> list[Edit]:
        """Replaces each word that is not listed by the unknown word, if the model has one."""
        if self.unknown is None:
            return []
        unknown, separator, edits = self.unknown, self._separator, []
        if separator:
            start = 0
            for word in data.split(separator):
                # Other whitespace is a mistake that should be named, and no part of a word.
                for part in () if word + separator in self._listed else re.finditer(rb"\S+", word):
                    if part[0] + separator not in self._listed:
                        edits.append(Edit(start + part.start(), start + part.end(), unknown))
                start += len(word) + len(separator)
            return edits
        start = 0
        while (start := start + len(self.text(self.vocabulary.segment(data[start:])))) < len(data):
            end = start + len(encode(decode(data[start : start + 4])[0]))
            edits.append(Edit(start, end, unknown))
            start = end
        return edits

    @cached_property
    def _listed(self) -> set[bytes]:
        return set(self.vocabulary.data)

    def tokenize(self, data: bytes) -> list[int]:
        return super().tokenize(self.complete(data))

    def _context(self, node: int) -> Context:
        if node not in self._by_node:
            prefix, token = divmod(int(self.table.keys[node]), self.table.width)
            self._by_node[node] = Context(self._context(prefix), token)
            self._nodes[self._by_node[node]] = node
        return self._by_node[node]

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        for context in contexts:
            row = self.table.row(self._nodes[context])[: self.vocabulary.eos + 1]
            if not row.any():
                names = [*self.vocabulary.names, "</s>", "<s>"]
                history = " ".join(names[token] for token in context.tokens(context.depth))
                raise Error(
                    f"after {history!r}, {self.name} gives no probability to any word or to </s>; "
                    "if it all goes to <unk>, pass keep_unk=True"
                )
            if self.temperature != 1:
                row = np.maximum((row / row.max()) ** (1 / self.temperature), SMALLEST * (row > 0))
            yield context, row / row.sum()


def byte_vocabulary(symbols: bytes, unit: Unit) -> Vocabulary:
    data = [bytes([symbol]) for symbol in symbols]
    return Vocabulary(list(map(decode, data)), data, unit)


def word_vocabulary(words: Sequence[str], separator: str, unit: Unit) -> Vocabulary:
    return Vocabulary(words, [encode(word + separator) for word in words], unit)
