"""Branching from saved states, for models that cannot take a tree mask.

This serves state-space and hybrid models, encoder-decoders, and other kinds of attention. It runs
about as many tokens as a tree does, in two to four times as many passes.

The new tokens are cut into chains. Each chain is a row of an ordinary batch, which continues from
the keys and the recurrent state that its parent left.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.sources.device import Counts
from fstlm.sources.huggingface.decoder import Decoder
from fstlm.sources.huggingface.network import Network, cache_of
from fstlm.sources.huggingface.planning import CachingEvaluator
from fstlm.sources.huggingface.state_cache import StateCache
from fstlm.sources.prompt import Opening
from fstlm.sources.sizes import Sizes
from fstlm.sources.source import Context

Chain: TypeAlias = list[int]  # slots, each the parent of the next

_LEAST_STATES = 64
_PADDING = 0.25  # the most in a batch, as a share of its real tokens


class StateEvaluator(CachingEvaluator):
    """Evaluates contexts as chains. With `pads`, texts of different lengths share a batch.

    Attributes:
        states: How many recurrent states it keeps.
    """

    def __init__(
        self,
        network: Network,
        ids: Sequence[int],
        opening: Opening,
        sizes: Sizes,
        counts: Counts,
        *,
        pads: bool,
    ) -> None:
        super().__init__(ids, opening.ids)
        self._network, self._given, self._counts = network, opening.encoder, counts
        self._pads, self._sizes = pads, sizes
        self.forget()

    def forget(self) -> None:
        """Empties the cache, the encoder's keys included, and runs one token to rebuild those."""
        network, sizes = self._network, self._sizes
        self._decoder = Decoder(network, self._given, self._counts)
        with network.running():
            output = self._decoder(network.tensor([[self._root]]), use_cache=True)
            self._cache = cache = StateCache(cache_of(output))
            most = min(sizes.pass_tokens, sizes.pass_bytes // output.logits.nbytes)
            fits = min(sizes.key_bytes // max(cache.state_bytes, 1), 16 * sizes.shared_symbols)
            self.states = max(fits, _LEAST_STATES)
            # The states of a pass and those that it starts from must be held together.
            self._pass_tokens = max(min(most, self.states // 2 - 1), 1)
            positions = network.architecture.positions
            self.capacity = sizes.slots(cache.key_bytes, positions, self._pass_tokens)
            cache.clear(self.capacity, self.states)
        super().forget()

    def _can_extend(self, context: Context) -> bool:
        slot = self.held.slots.get(context)
        return slot is not None and (slot in self._cache.places or not self._cache.state_bytes)

    def _forward(
        self, ids: list[int], slots: NDArray[np.int64], texts: list[int], keep: list[int]
    ) -> torch.Tensor:
        held, listed = self.held, slots.tolist()
        held.use(slots)
        if self._cache.state_bytes:
            needed = [len(self._prompt), *held.parents[slots].tolist()]
            self._cache.reserve(listed, held.positions[slots], needed)
        tokens = dict(zip(listed, ids, strict=True))
        wanted = {listed[index]: row for row, index in enumerate(keep)}
        found, order = [], []
        with self._network.running():
            for chains in self._generations(listed):
                for batch in self._batches(chains):
                    found.append(self._run(batch, tokens, wanted))
                    order += [wanted[slot] for chain in batch for slot in chain if slot in wanted]
            return torch.cat(found)[np.argsort(order).tolist()]

    def _generations(self, slots: list[int]) -> Iterator[list[Chain]]:
        """Chains that start from what is cached, then those that branch off them, and so on.

        A chain goes on with the child that has the most descendants, so there are few generations.
        """
        children: dict[int, list[int]] = {slot: [] for slot in slots}
        sizes, firsts = dict.fromkeys(slots, 1), []
        for slot in sorted(slots, key=self.held.positions.__getitem__, reverse=True):
            parent = int(self.held.parents[slot])
            if parent != slot and parent in children:
                children[parent].append(slot)
                sizes[parent] += sizes[slot]
            else:
                firsts.append(slot)
        while firsts:
            chains, firsts = [[slot] for slot in firsts], []
            for chain in chains:
                while children[chain[-1]]:
                    *others, largest = sorted(children[chain[-1]], key=sizes.__getitem__)
                    firsts += others
                    chain.append(largest)
            yield chains

    def _batches(self, chains: list[Chain]) -> Iterator[list[Chain]]:
        """Groups chains into batches, each with its longest chain first."""
        key_bytes, positions = self._cache.key_bytes, self.held.positions
        is_aligned = key_bytes and not self._pads
        groups: dict[int, list[Chain]] = {}
        for chain in sorted(chains, key=len, reverse=True):
            groups.setdefault(int(positions[chain[0]]) if is_aligned else 0, []).append(chain)
        for group in groups.values():
            batch: list[Chain] = []
            real = past = 0
            for chain in group:
                real, past = real + len(chain), max(past, int(positions[chain[0]]))
                rows, width = len(batch) + 1, len((batch or [chain])[0])
                if batch and (
                    rows * width > (1 + _PADDING) * real
                    or past + width > self._network.architecture.positions
                    or rows * past * key_bytes > self._sizes.pass_bytes  # each row has a copy
                ):
                    yield batch
                    batch, real, past = [], len(chain), int(positions[chain[0]])
                batch.append(chain)
            yield batch

    def _run(
        self, batch: list[Chain], tokens: dict[int, int], wanted: dict[int, int]
    ) -> torch.Tensor:
        """The logits of the wanted slots, one chain after another."""
        network, held, saved = self._network, self.held, self._cache
        width = len(batch[0])
        grid = [chain + chain[-1:] * (width - len(chain)) for chain in batch]
        is_real = np.arange(width) < np.array([[len(chain)] for chain in batch])
        firsts = np.array([chain[0] for chain in batch])
        lengths, parents = held.positions[firsts], held.parents[firsts]
        past = int(lengths.max())
        starts = zip(parents.tolist(), lengths.tolist(), strict=True)
        places = [saved.places[x] if length and saved.state_bytes else 0 for x, length in starts]
        ancestors = np.broadcast_to(0, (len(batch), past))
        mask = positions = None
        if saved.key_bytes:
            ancestors = held.paths(parents, past)
            if self._pads:
                mask = network.tensor(np.arange(past + width) >= past - lengths[:, None])
                positions = network.tensor(held.positions[grid])
        cache = saved.assemble(ancestors, places, width)
        ids = network.tensor([[tokens[slot] for slot in row] for row in grid])
        rows, columns = (is_real & [[slot in wanted for slot in row] for row in grid]).nonzero()
        inputs = {network.cache_argument: cache, "use_cache": True}
        logits, _ = network.select(
            rows, columns, width, lambda: self._decoder(ids, mask, positions, **inputs)
        )
        saved.store(cache, is_real, [slot for chain in batch for slot in chain])
        return logits
