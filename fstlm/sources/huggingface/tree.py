"""Many contexts in one forward pass: tree attention masks over one shared key-value cache."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.sources.device import Counts, explaining_memory
from fstlm.sources.huggingface.key_cache import PADDING, TEXT_SHIFT, KeyCache, SlotTree
from fstlm.sources.huggingface.layout import Layout, arrange_pass
from fstlm.sources.huggingface.network import Network
from fstlm.sources.sizes import Sizes
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated


class TreeEvaluator:
    """Gives a model's logits after any contexts, running each token once while it stays cached.

    The cache has a greatest size. When it is full the slots unused for longest are taken, and
    whatever they held is computed again if it is needed. The last id of `opening` is the root of
    the tree, and those before it keep the first slots.

    Attributes:
        layers: How many of the model's layers keep keys.
        capacity: How many tokens the cache holds.
    """

    def __init__(
        self,
        network: Network,
        ids: Sequence[int],
        opening: Sequence[int],
        sizes: Sizes,
        counts: Counts,
    ) -> None:
        self._network, self._ids, self._sizes, self._counts = network, ids, sizes, Counts()
        *self._prompt, self._root = opening
        # One token shows how large a slot and a row of logits are.
        self.keys, self.held = KeyCache(2), SlotTree(2, 1)
        logits = self._forward([self._root], np.array([1]), [0], [0])
        self._counts, self.layers = counts, len(self.keys.stores) // 2
        self._pass_tokens = max(min(sizes.pass_tokens, sizes.pass_bytes // logits.nbytes), 1)
        slot_bytes = sum(store[0].nbytes for store in self.keys.stores.values())
        fits = min(sizes.key_bytes // max(slot_bytes, 1), 16 * sizes.shared_symbols)
        self.capacity = max(fits, network.architecture.tree_length + 2 * self._pass_tokens)
        self.forget()

    def forget(self) -> None:
        self.keys, self.held = KeyCache(self.capacity), SlotTree(self.capacity, len(self._prompt))

    def logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        """The values number the contexts' texts."""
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
                tokens = self._plan(waiting, pending, limit)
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

    def _plan(
        self, waiting: list[Context], pending: dict[Context, int], limit: int
    ) -> dict[Context, int]:
        """The tokens of one pass, each after its parent unless that is cached, and their texts."""
        tokens: dict[Context, int] = {}
        held = self.held.slots
        for context in reversed(waiting):
            if context in tokens or context not in pending:
                continue
            text, node = pending[context], context.parent
            if node is not None and node not in held and node not in tokens:
                missing = []
                while node is not None and node not in held and node not in tokens:
                    missing.append(node)
                    node = node.parent
                tokens.update(dict.fromkeys(missing[::-1][: limit - len(tokens)], text))
            if len(tokens) < limit:
                tokens[context] = text
            if len(tokens) == limit:
                break
        return tokens

    def _forward(
        self, ids: list[int], slots: NDArray[np.int64], texts: list[int], keep: list[int]
    ) -> torch.Tensor:
        """Runs tokens that have slots, in order of text, and gives the logits of those to keep."""
        network, held, cache = self._network, self.held, self.keys
        packed = slots
        if texts[0] != texts[-1]:
            packed = slots | np.cumsum(np.diff(texts, prepend=texts[0]) != 0) << TEXT_SHIFT
        layout = arrange_pass(packed, held.use(packed), held.parents, self._sizes)
        self._counts.add_pass(layout.tokens.size)
        writes = np.full(layout.tokens.size, PADDING)
        writes[layout.places] = slots
        positions = held.positions[slots]
        with explaining_memory(network.device):
            reads = layout.reads
            cache.reads = reads if isinstance(reads, slice) else network.tensor(reads)
            cache.writes, cache.extent = network.tensor(writes), held.extent
            rows, places = np.divmod(layout.places[keep], layout.tokens.shape[1])
            return network.logits_at(
                rows,
                places,
                input_ids=network.tensor(np.array(ids)[layout.tokens]),
                position_ids=network.tensor(positions[layout.tokens]),
                attention_mask=self._mask(layout, int(positions.max())),
                use_cache=True,
                **{network.cache_argument: cache},
            )

    def _mask(self, layout: Layout, depth: int) -> torch.Tensor:
        """Lets each token see itself and its ancestors. It is built on the device."""
        network, (rows, width) = self._network, layout.tokens.shape
        paths = network.tensor(layout.token_keys[layout.tokens.reshape(1, -1)])
        jumps = network.tensor(layout.key_parents)
        for _ in range(depth.bit_length()):  # the paths double in length
            paths = torch.cat([paths, jumps.index_select(0, paths.view(-1)).view_as(paths)])
            jumps = jumps.index_select(0, jumps)
        paths = paths[: depth + 1]
        seen = network.tensor(layout.key_columns).index_select(0, paths.view(-1)).view_as(paths)
        hidden = torch.finfo(network.dtype).min
        mask = seen.new_full((rows * width, layout.columns), hidden, dtype=network.dtype)
        return mask.scatter_(1, seen.T, 0.0).view(rows, 1, width, -1)
