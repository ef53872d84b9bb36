"""Keys and values in numbered slots, and the tree that those slots form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from fstlm.sources.device import enlarged
from fstlm.sources.source import Context

PADDING = 0  # the slot that padding writes to, and nothing reads
TEXT_SHIFT = 32  # a text and a slot are packed into one integer, with the slot below this bit
SLOT_MASK = (1 << TEXT_SHIFT) - 1


class KeyCache(DynamicCache):
    """A cache in which a pass writes its own slots and reads its ancestors', from any batch row.

    Given a four-dimensional mask and position ids, transformers calls `update` and uses nothing
    else of a cache: what it works out from the cache's length goes only into its own masks.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.stores: dict[tuple[int, int], torch.Tensor] = {}  # slots, heads, width
        self.writes = torch.empty(0, dtype=torch.long)  # for each token of each batch row
        self.reads: slice | torch.Tensor = slice(0)  # for each column of each batch row
        self.extent = 0  # the pass uses no slot from here on

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        keys = self._exchange((layer_idx, 0), key_states)
        return keys, self._exchange((layer_idx, 1), value_states)

    def _exchange(self, name: tuple[int, int], states: torch.Tensor) -> torch.Tensor:
        rows, heads, _, width = states.shape
        store = self.stores.get(name)
        if store is None or len(store) < self.extent:
            store = states.new_empty(0, heads, width) if store is None else store
            store = self.stores[name] = enlarged(store, self.extent, self.capacity)
        # Layers may be on several devices.
        store[self.writes.to(store.device)] = states.transpose(1, 2).flatten(0, 1)
        if isinstance(self.reads, slice):
            seen = store[self.reads]
        else:
            seen = store.index_select(0, self.reads.to(store.device))
        return seen.view(rows, -1, heads, width).transpose(1, 2)


class SlotTree:
    """Which context each slot holds. A context is held only while all its ancestors are.

    The prompt is a chain in the first slots, above the empty context. The slot at the very top is
    its own parent.

    Attributes:
        slots: The slot of each context that is held.
        parents: The parent of each slot.
        positions: The position of each slot's token in its text.
        extent: No slot from here on has been used.
    """

    def __init__(self, capacity: int, prompt_length: int) -> None:
        self._capacity, self._prompt_length = capacity, prompt_length
        self.extent = 1 + prompt_length
        self.slots: dict[Context, int] = {}
        self._owners: dict[int, Context] = {}
        self.parents, self.positions, self._last_used = np.zeros((3, capacity), np.int64)
        self.positions[1 : self.extent] = np.arange(prompt_length)
        self.parents[1 : self.extent] = np.maximum(np.arange(prompt_length), 1)
        self._clock = 0

    def place(self, contexts: Sequence[Context]) -> NDArray[np.int64] | None:
        """Gives each context a slot, or returns None if they and their ancestors do not all fit.

        The parent of each must be held, or be among them.
        """
        slots = self.slots
        new = [context for context in contexts if context not in slots]
        extent = min(self.extent + len(new), self._capacity)
        free = list(range(self.extent, extent))
        if len(free) < len(new):
            held = (slots.get(x) for x in (*contexts, *(x.parent for x in new)) if x)
            taken = self._evict(len(new) - len(free), np.array([x for x in held if x], np.int64))
            if taken is None:
                return None
            free += taken
        self.extent = extent
        slots.update(zip(new, free, strict=True))
        self._owners.update(zip(free, new, strict=True))
        above = self._prompt_length
        self.parents[free] = [slots[x.parent] if x.parent else above or slots[x] for x in new]
        self.positions[free] = [above + context.depth for context in new]
        return np.array([slots[context] for context in contexts], np.int64)

    def _evict(self, count: int, needed: NDArray[np.int64]) -> list[int] | None:
        """Frees the slots unused for longest, sparing those needed and their ancestors."""
        spared = self.use(needed)
        if self.extent - 1 - len(spared) < count:
            return None
        # An ancestor was used at least as recently as its descendant, and loses a tie.
        order = (self._last_used[1 : self.extent] << TEXT_SHIFT) - self.positions[1 : self.extent]
        taken: list[int] = np.sort(np.argpartition(order, count - 1)[:count] + 1).tolist()
        for slot in taken:
            del self.slots[self._owners.pop(slot)]
        return taken

    def use(self, packed: NDArray[np.int64]) -> NDArray[np.int64]:
        """Marks slots and all their ancestors as used, and returns those, sorted and distinct.

        Each slot is packed with a text, which its ancestors inherit. Every round doubles how far
        it looks up, so there is no work in Python for each ancestor.
        """
        found, jumps, count = distinct(packed), self.parents[: self.extent], 0
        while len(found) > count:
            count, slots = len(found), found & SLOT_MASK
            found = distinct(np.concatenate([found, found - slots + jumps[slots]]))
            jumps = jumps[jumps]
        self._clock += 1
        self._last_used[found & SLOT_MASK] = self._clock
        return found

    def paths(self, slots: NDArray[np.int64], length: int) -> NDArray[np.int64]:
        """Returns the `length` slots that end at each slot. A short path repeats the top slot."""
        paths, jumps = slots[:, None], self.parents[: self.extent]
        while paths.shape[1] < length:
            paths, jumps = np.hstack([jumps[paths], paths]), jumps[jumps]
        return paths[:, paths.shape[1] - length :]


def distinct(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Does what `np.unique` does, at a fraction of its fixed cost."""
    values = np.sort(values)
    first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return values[first]
