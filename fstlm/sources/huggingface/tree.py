"""Many contexts in one forward pass: tree attention masks over one shared key-value cache.

Each context costs one token. This serves full, sliding-window, local and mixed attention, ALiBi and
LongRoPE, with or without LoRA.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.sources.device import Counts, explaining_memory
from fstlm.sources.huggingface.key_cache import PADDING, TEXT_SHIFT, KeyCache, SlotTree
from fstlm.sources.huggingface.layout import arrange_pass
from fstlm.sources.huggingface.masks import TreeMask, masking
from fstlm.sources.huggingface.network import Network
from fstlm.sources.huggingface.planning import CachingEvaluator
from fstlm.sources.sizes import Sizes


class TreeEvaluator(CachingEvaluator):
    """Each token attends to its own ancestors, wherever the cache holds them.

    Args:
        least_length: Runs every token as it would be in an input at least this long.
        slides: Whether the model uses the window that its configuration names.

    Attributes:
        layers: How many of the model's layers keep keys.
    """

    def __init__(
        self,
        network: Network,
        ids: Sequence[int],
        opening: Sequence[int],
        sizes: Sizes,
        counts: Counts,
        least_length: int = 0,
        *,
        slides: bool,
    ) -> None:
        super().__init__(ids, opening)
        self._network, self._sizes, self._counts = network, sizes, Counts()
        self._least_length, self._slides = least_length, slides
        # One token shows how large a slot and a row of logits are.
        self.keys, self.held = KeyCache(2), SlotTree(2, 1)
        logits = self._forward([self._root], np.array([1]), [0], [0])
        self._counts, self.layers = counts, len(self.keys.stores) // 2
        self._pass_tokens = max(min(sizes.pass_tokens, sizes.pass_bytes // logits.nbytes), 1)
        slot_bytes = sum(store[0].nbytes for store in self.keys.stores.values())
        self.capacity = sizes.slots(slot_bytes, network.architecture.positions, self._pass_tokens)
        self.forget()

    def forget(self) -> None:
        super().forget()
        self.keys = KeyCache(self.capacity)

    def _forward(
        self, ids: list[int], slots: NDArray[np.int64], texts: list[int], keep: list[int]
    ) -> torch.Tensor:
        network, held, cache = self._network, self.held, self.keys
        packed = slots
        if texts[0] != texts[-1] and not network.architecture.needs_one_row:
            packed = slots | np.cumsum(np.diff(texts, prepend=texts[0]) != 0) << TEXT_SHIFT
        layout = arrange_pass(packed, held.use(packed), held.parents, self._sizes)
        depth = int(held.positions[slots].max())
        is_short = depth + 1 < self._least_length
        if is_short:  # the model takes the greatest position for the length, so padding has it
            layout = layout.with_padding_column()
        positions = held.positions[slots][layout.tokens]
        if is_short:
            positions[:, -1] = self._least_length - 1
        self._counts.add_pass(layout.tokens.size)
        writes = np.full(layout.tokens.size, PADDING)
        writes[layout.places] = slots
        with explaining_memory(network.device):
            reads = layout.reads
            cache.reads = reads if isinstance(reads, slice) else network.tensor(reads)
            cache.writes, cache.extent = network.tensor(writes), held.extent
            rows, places = np.divmod(layout.places[keep], layout.tokens.shape[1])
            tree = TreeMask(network, layout, depth, held.positions)
            with masking(network, tree, slides=self._slides) as mask:
                return network.logits_at(
                    rows,
                    places,
                    input_ids=network.tensor(np.array(ids)[layout.tokens]),
                    position_ids=network.tensor(positions),
                    attention_mask=mask,
                    use_cache=True,
                    **{network.cache_argument: cache},
                )
