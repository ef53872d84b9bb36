"""The network as a source of hash ids, H to a token."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from fstlm.errors import Error
from fstlm.neural.multihash.shape import Shape
from fstlm.neural.multihash.signatures import Signature
from fstlm.sources.source import MAX_WINDOW, Context, Distribution, Source
from fstlm.sources.vocabulary import Vocabulary

_CACHED_PASSES = 64
_MAX_ARCS = 4_000_000  # at one position, where each hypothesis tries every bucket


class HashIdSource(Source):
    """A source whose tokens are the buckets' numbers. A string ends just after the signature `end`.

    One pass of the backbone serves all H coordinates, and no other token is scored.
    """

    def __init__(
        self, network: Any, shape: Shape, opening: list[list[int]], end: Signature
    ) -> None:
        names = list(map(str, range(shape.buckets)))
        vocabulary = Vocabulary(names, [f"{name} ".encode() for name in names], "token")
        # The window moves when a signature is complete, at the same place as for tokens.
        room, hashes = min(shape.length, MAX_WINDOW) - len(opening), shape.hashes
        window, overlap = (room + 1) * hashes - 1, (room + 1) // 2 * hashes
        super().__init__("the hash ids of a MultiHashFormer", vocabulary, window, overlap)
        self._network, self._hashes, self._opening, self._end = network, hashes, opening, end
        self.max_live = min(self.max_live, max(_MAX_ARCS // shape.buckets, 4 * hashes))
        self._state = lru_cache(_CACHED_PASSES)(self._run)

    def forget(self) -> None:
        super().forget()
        self._state.cache_clear()

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        for context in contexts:
            whole, chosen = context, self._buckets(context, context.depth % self._hashes)
            while whole.parent and whole.depth % self._hashes:
                whole = whole.parent
            found = np.zeros(self.vocabulary.eos + 1)
            if tuple(self._buckets(whole, self._hashes)) == self._end:
                found[-1] = 1
            else:
                found[:-1] = self._next_bucket(self._state(whole), chosen)
            yield context, found

    def _buckets(self, context: Context, count: int) -> list[int]:
        return [self.vocabulary.order[token] for token in context.tokens(count)]

    def _run(self, context: Context) -> torch.Tensor:
        """Returns the backbone's state after a context of whole signatures."""
        network, buckets = self._network, self._buckets(context, context.depth)
        encoder = network.get_input_embeddings()
        rows = [*self._opening, *np.reshape(buckets, (-1, self._hashes)).tolist()]
        with torch.inference_mode():
            embedded = encoder.embed(torch.tensor([rows], device=encoder.table.weight.device))
            states = network.model(inputs_embeds=embedded, use_cache=False).last_hidden_state
        state: torch.Tensor = states[:, -1]
        return state

    def _next_bucket(self, state: torch.Tensor, chosen: list[int]) -> Distribution:
        with torch.inference_mode():
            given = torch.tensor([chosen], dtype=torch.long, device=state.device)
            logs = self._network.lm_head.coordinates(state, given)[-1][0].cpu().double()
        if logs.isnan().any():
            raise Error("the model gave the logit nan; its weights may be damaged")
        found: Distribution = logs.softmax(0).numpy()[self.vocabulary.order]
        return found
