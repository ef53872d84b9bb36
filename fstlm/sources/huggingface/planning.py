"""Splitting contexts into passes, for the evaluators that keep a cache slot for each token."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.sources.huggingface.key_cache import SlotTree
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated, plan_pass


class CachingEvaluator(ABC):
    """Gives a model's logits after any contexts, running each token once while it stays cached.

    The cache has a greatest size. When it is full the slots unused for longest are taken, and
    whatever they held is computed again if it is needed. The last id of `opening` is the root of
    the tree, and those before it keep the first slots.

    Attributes:
        capacity: How many tokens the cache holds.
    """

    capacity: int
    _pass_tokens: int

    def __init__(self, ids: Sequence[int], opening: Sequence[int]) -> None:
        self._ids = ids
        *self._prompt, self._root = opening

    def forget(self) -> None:
        self.held = SlotTree(self.capacity, len(self._prompt))

    def logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        """Yields the logits a pass at a time. `contexts` maps each to the number of its text."""
        pending = dict(contexts)
        waiting = sorted(pending, key=pending.__getitem__)[::-1]  # a pass then has few texts
        while pending:
            yield self._pass(waiting, pending)

    def _pass(self, waiting: list[Context], pending: dict[Context, int]) -> Evaluated:
        """Runs contexts from the end of `waiting`, and takes them out of `pending`."""
        try:
            if not self.held.slots:
                self._run_prompt()
            limit = self._pass_tokens
            while waiting[-1] not in pending:
                waiting.pop()
            while True:
                tokens = plan_pass(waiting, pending, limit, self._can_extend)
                nodes = list(tokens)
                if (slots := self.held.place(nodes)) is not None:
                    break
                limit = len(nodes) // 2  # one context and its ancestors always fit
            keep = [index for index, node in enumerate(nodes) if node in pending]
            ids = [self._ids[node.token] if node.parent else self._root for node in nodes]
            logits = self._forward(ids, slots, list(tokens.values()), keep)
        except BaseException:  # slots may be in use that were never written
            self.forget()
            raise
        wanted = [nodes[index] for index in keep]
        for context in wanted:
            del pending[context]
        return Evaluated(wanted, logits)

    def _run_prompt(self) -> None:
        for low in range(0, len(self._prompt), self._pass_tokens):
            ids = self._prompt[low : low + self._pass_tokens]
            self._forward(ids, 1 + low + np.arange(len(ids)), [0] * len(ids), [0])

    def _can_extend(self, context: Context) -> bool:
        return context in self.held.slots

    @abstractmethod
    def _forward(
        self, ids: list[int], slots: NDArray[np.int64], texts: list[int], keep: list[int]
    ) -> torch.Tensor:
        """Runs tokens that have slots, in order of text, and gives the logits of those to keep."""
