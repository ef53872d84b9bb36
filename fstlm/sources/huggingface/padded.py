"""Evaluating contexts as the padded rows of ordinary batches.

This serves models whose cache cannot be copied, such as RWKV, xLSTM and RecurrentGemma, models with
prompt-learning adapters, and any model that fails the trials of the faster ways. Time grows with
the square of a text's length, and loading warns of it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fstlm.sources.device import Counts
from fstlm.sources.huggingface.decoder import Decoder
from fstlm.sources.huggingface.network import Network, cache_of
from fstlm.sources.prompt import Opening
from fstlm.sources.sizes import Sizes
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated

_FREE_PADDING = 32  # tokens that cost about as much as another pass


class _Sequence(NamedTuple):
    ids: list[int]
    wanted: list[Context]  # each is a prefix of `ids`


class PaddedEvaluator:
    """Gives a model's logits after any contexts. One that is a prefix of another shares its row.

    Rows are padded on the right, where a causal model cannot see it. If `steps`, a lone context
    keeps the model's own cache, so that the next token after it costs one step.
    """

    def __init__(
        self,
        network: Network,
        ids: Sequence[int],
        opening: Opening,
        sizes: Sizes,
        counts: Counts,
        *,
        steps: bool,
    ) -> None:
        self._network, self._ids, self._opening, self._steps = network, ids, opening, steps
        self._counts = counts
        self._most_contexts = max(
            min(sizes.pass_tokens, sizes.pass_bytes // (4 * network.logit_count)), 1
        )
        # Most tokens of a row get no logits, so a pass can hold more than a tree's does.
        self._most_tokens = 4 * sizes.pass_tokens  # unless a single row has more
        self.forget()

    def forget(self) -> None:
        self._decoder = Decoder(self._network, self._opening.encoder, self._counts)
        self._held: tuple[Context, Any] | None = None

    def logits(self, asked: Iterable[Context]) -> Iterator[Evaluated]:
        contexts = list(asked)
        if self._steps and len(contexts) == 1:
            yield Evaluated([contexts[0]], self._step(contexts[0]))
            return
        for first in range(0, len(contexts), self._most_contexts):
            for batch in self._batches(self._share(contexts[first : first + self._most_contexts])):
                wanted = [context for row in batch for context in row.wanted]
                yield Evaluated(wanted, self._run(batch)[0])

    def _length(self, context: Context) -> int:
        return len(self._opening.ids) + context.depth

    def _share(self, contexts: Sequence[Context]) -> list[_Sequence]:
        """Makes rows in which a context shares the row of a longer one. The longest is first."""
        regime = self._network.architecture.regime
        waiting = set(contexts)
        rows = []
        for context in sorted(contexts, key=lambda context: -context.depth):
            if context not in waiting:
                continue
            wanted = []
            node: Context | None = context
            while node is not None:
                if node in waiting and regime(self._length(node)) == regime(self._length(context)):
                    waiting.remove(node)
                    wanted.append(node)
                node = node.parent
            ids = [self._ids[token] for token in context.tokens(context.depth)]
            rows.append(_Sequence(self._opening.ids + ids, wanted))
        return rows

    def _batches(self, rows: list[_Sequence]) -> Iterator[list[_Sequence]]:
        regime = self._network.architecture.regime
        batch: list[_Sequence] = []
        padding = 0
        for row in rows:
            width = len(batch[0].ids if batch else row.ids)
            padding += width - len(row.ids)
            if batch and (
                (len(batch) + 1) * (width + len(self._opening.encoder)) > self._most_tokens
                or padding > _FREE_PADDING + len(batch) * width // 8
                or regime(len(row.ids)) != regime(width)
            ):
                yield batch
                batch, padding = [], 0
            batch.append(row)
        if batch:
            yield batch

    def _run(self, batch: list[_Sequence], *, use_cache: bool = False) -> tuple[torch.Tensor, Any]:
        """The logits of each row's contexts in turn, and all that the model returned."""
        network, width = self._network, len(batch[0].ids)
        ids = network.tensor([row.ids + row.ids[-1:] * (width - len(row.ids)) for row in batch])
        wanted = [(i, self._length(x) - 1) for i, row in enumerate(batch) for x in row.wanted]
        rows, places = np.array(wanted).T
        mask = None if network.has_encoder else torch.ones_like(ids)
        return network.select(
            rows, places, width, lambda: self._decoder(ids, mask, use_cache=use_cache)
        )

    def _step(self, context: Context) -> torch.Tensor:
        network, length = self._network, self._length(context)
        regime = network.architecture.regime
        held, self._held = self._held, None  # an interrupted step leaves its cache half written
        if held and held[0] is context.parent and regime(length - 1) == regime(length):
            output = self._decoder(
                network.tensor([[self._ids[context.token]]]),
                use_cache=True,
                cache_position=network.tensor([length - 1]),
                **{network.cache_argument: held[1]},
            )
            logits: torch.Tensor = output.logits[0, -1:]
        else:
            logits, output = self._run(self._share([context]), use_cache=True)
        cache = cache_of(output)
        if cache is not None and length >= network.architecture.shortest_step:
            self._held = context, cache
        return logits
