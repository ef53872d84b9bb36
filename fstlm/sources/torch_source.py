"""The base class of every source that is a PyTorch network."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.sources.device import Counts
from fstlm.sources.logprob_cache import Columns, LogprobCache
from fstlm.sources.sizes import Sizes
from fstlm.sources.source import Context, Distribution, Queries, Source
from fstlm.sources.vocabulary import Vocabulary


class Evaluated(NamedTuple):
    """The result of one pass."""

    contexts: list[Context]
    logits: torch.Tensor  # contexts, the network's ids; on its device


def plan_pass(
    waiting: list[Context],
    pending: dict[Context, int],
    limit: int,
    can_extend: Callable[[Context], bool],
) -> dict[Context, int]:
    """Chooses at most `limit` tokens for one pass, and maps each to the number of its text.

    Each token comes after its parent, unless the parent is cached.
    """
    tokens: dict[Context, int] = {}
    for context in reversed(waiting):
        if context in tokens or context not in pending:
            continue
        text, node, missing = pending[context], context.parent, []
        while node is not None and node not in tokens and not can_extend(node):
            missing.append(node)
            node = node.parent
        if missing:
            tokens.update(dict.fromkeys(missing[::-1][: limit - len(tokens)], text))
        if len(tokens) < limit:
            tokens[context] = text
        if len(tokens) == limit:
            break
    return tokens


class TorchSource(Source):
    """Normalises and sums a network's logits on its device. A subclass only runs the network.

    Attributes:
        counts: The passes, the tokens run, and the bytes copied to the host.
        sizes: The device's sizes, unless `resize` has set others.
    """

    max_live = 4096

    def __init__(
        self,
        vocabulary: Vocabulary,
        columns: Columns,
        sizes: Sizes,
        window: int | None = None,
        overlap: int = 0,
    ) -> None:
        super().__init__(columns.name, vocabulary, window, overlap)
        self._columns, self.counts = columns, Counts()
        self.resize(sizes)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_logprobs": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.resize(self.sizes)

    def resize(self, sizes: Sizes) -> None:
        """Empties the caches and works at these sizes, such as a GPU's on the CPU."""
        self.sizes, self.batch_size = sizes, sizes.batch_size
        self.shared_symbols, self.spare_contexts = sizes.shared_symbols, sizes.spare_contexts
        self._logprobs = LogprobCache(self._columns, sizes, self.counts)
        self._recent.clear()

    def forget(self) -> None:
        super().forget()
        self._logprobs.forget()

    @property
    def cache_size(self) -> int:
        return self._logprobs.capacity

    def is_cached(self, context: Context) -> bool:
        return context in self._logprobs.rows

    def log_masses(self, queries: Queries) -> NDArray[np.float64]:
        self._refresh()
        index = {context: i for i, context in enumerate(queries.contexts)}
        answers = None
        for group in self._load(queries.contexts, queries.texts.tolist()):
            rows = np.full(len(index), -1)
            rows[[index[x] for x in group]] = [self._logprobs.rows[x] for x in group]
            ranges = np.array([rows[queries.context], queries.low, queries.high, queries.slot])
            if len(group) < len(index):
                ranges = ranges.compress(ranges[0] >= 0, axis=1)
            if ranges.size:
                found = self._logprobs.log_masses(ranges, queries.size)
                # A slot has one context, so all groups but one give it -inf.
                answers = found if answers is None else torch.maximum(answers, found)
        if answers is None:
            return np.full(queries.size, -np.inf)
        return self.counts.to_host(answers).astype(np.float64)

    def top_tokens(
        self, context: Context, low: int, high: int, count: int
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        self._refresh()
        self._require(context)
        return self._logprobs.top_tokens(context, low, high, count)

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        contexts = list(dict.fromkeys(contexts))
        for group in self._load(contexts, [0] * len(contexts)):
            for context in group:
                self._require(context)  # the caller may have evaluated others since the last one
                yield context, self._logprobs.distribution(context)

    def _require(self, context: Context) -> None:
        if not self.is_cached(context):
            list(self._load([context], [0]))

    def _load(self, contexts: Sequence[Context], texts: list[int]) -> Iterator[list[Context]]:
        """Yields the contexts in groups. Each group stays cached until the next is asked for."""
        rows, capacity = self._logprobs.rows, self._logprobs.capacity
        missing = {x: text for x, text in zip(contexts, texts, strict=True) if x not in rows}
        if len(missing) < len(contexts):
            yield [context for context in contexts if context not in missing]
        for found, logits in self._logits(missing) if missing else ():
            if self.temperature != 1:
                logits = logits.float() / self.temperature
            for low in range(0, len(found), capacity):
                self._logprobs.store(found[low : low + capacity], logits[low : low + capacity])
                yield found[low : low + capacity]
            del logits  # before the next pass makes its own

    @abstractmethod
    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        """Runs the network after each context, once. The values number the contexts' texts."""
