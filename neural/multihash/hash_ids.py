"""The network as a source of hash ids, H to a token, before any renormalising."""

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
    """Its tokens are the buckets' numbers. The string ends after the signature `end`, only.

    One pass gives all H coordinates, since none depends on the buckets chosen before it.
    """

    def __init__(
        self, network: Any, shape: Shape, opening: list[list[int]], end: Signature
    ) -> None:
        names = list(map(str, range(shape.buckets)))
        vocabulary = Vocabulary(names, [f"{name} ".encode() for name in names], "token")
        # The window moves when a signature is complete, and just as the model of tokens does.
        room, hashes = min(shape.length, MAX_WINDOW) - len(opening), shape.hashes
        window, overlap = (room + 1) * hashes - 1, (room + 1) // 2 * hashes
        super().__init__("the hash ids of a MultiHashFormer", vocabulary, window, overlap)
        self._network, self._hashes, self._opening, self._end = network, hashes, opening, end
        self.max_live = min(self.max_live, max(_MAX_ARCS // shape.buckets, 4 * hashes))
        self._coordinates = lru_cache(_CACHED_PASSES)(self._run)

    def forget(self) -> None:
        super().forget()
        self._coordinates.cache_clear()

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        for context in contexts:
            whole, coordinate = context, context.depth % self._hashes
            while whole.parent and whole.depth % self._hashes:
                whole = whole.parent
            yield context, self._coordinates(whole)[coordinate]

    def _run(self, context: Context) -> Distribution:
        """A distribution for each coordinate of the next signature."""
        order, network = self.vocabulary.order, self._network
        buckets = [order[token] for token in context.tokens(context.depth)]
        found = np.zeros((self._hashes, len(order) + 1))
        if tuple(buckets[-self._hashes :]) == self._end:
            found[:, -1] = 1
            return found
        encoder = network.get_input_embeddings()
        rows = [*self._opening, *np.reshape(buckets, (-1, self._hashes)).tolist()]
        with torch.inference_mode():
            embedded = encoder.embed(torch.tensor([rows], device=encoder.table.weight.device))
            state = network.model(inputs_embeds=embedded, use_cache=False).last_hidden_state[0, -1]
            logs = torch.stack(network.lm_head.coordinates(state)).cpu().double()
        if logs.isnan().any():
            raise Error("the model gave the logit nan; its weights may be damaged")
        found[:, :-1] = logs.softmax(1).numpy()[:, order]
        return found
