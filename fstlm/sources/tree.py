"""Many contexts in one forward pass: a tree attention mask over one shared key-value cache."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from fstlm.sources.network import Logits, Network, to_numpy
from fstlm.sources.source import Context

MAX_ROWS = 512  # tokens in one pass; bounds the logits and the mask
CACHE_BYTES = 512 << 20

_PINNED = np.iinfo(np.int64).max


class _SharedCache(DynamicCache):
    """Keys and values in numbered slots. A pass writes its own slots and reads its ancestors'.

    Given a four-dimensional mask and position ids, transformers calls `update` and uses nothing
    else of a cache: what it works out from the cache's length goes only into its own masks.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.stores: dict[tuple[int, int], torch.Tensor] = {}
        self.writes = torch.empty(0, dtype=torch.long)
        self.reads: slice | torch.Tensor = slice(0)
        self.extent = 0  # the pass uses no slot from here on

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return self._exchange((layer_idx, 0), key_states), self._exchange(
            (layer_idx, 1), value_states
        )

    def _exchange(self, name: tuple[int, int], states: torch.Tensor) -> torch.Tensor:
        store = self.stores.get(name)  # (1, heads, slots, width)
        if store is None or store.shape[2] < self.extent:
            # Growing on demand keeps a model for each of many prompts cheap.
            _, heads, _, width = states.shape
            larger = _zeros((1, heads, min(4 * self.extent, self.capacity), width), states)
            if store is not None:
                larger[:, :, : store.shape[2]] = store
            store = self.stores[name] = larger
        store.index_copy_(2, self.writes.to(store.device), states)  # layers may be on several
        if isinstance(self.reads, slice):
            return store[:, :, self.reads]
        return store.index_select(2, self.reads.to(store.device))


def _zeros(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    if like.device.type != "cpu":
        return like.new_zeros(shape)
    # NumPy's zeros take no memory until they are written.
    return torch.from_numpy(np.zeros(shape, f"i{like.element_size()}")).view(like.dtype)


class TreeEvaluator:
    """Gives a model's logits after any contexts, running each token once while it stays cached.

    The cache has a greatest size. When it is full the slots unused for longest are taken, and
    whatever they held is computed again if it is needed. The last id of `opening` is the root of
    the tree, and those before it keep the first slots.
    """

    def __init__(self, network: Network, ids: Sequence[int], opening: Sequence[int]) -> None:
        self._network, self._ids = network, ids
        *self._prompt, self._root = opening
        self.rows = self.passes = 0  # counted for benchmarks
        self._cache = _SharedCache(1)
        self._run_prompt([self._root])  # shows how large a slot is
        self.layers = len(self._cache.stores) // 2
        slot_bytes = sum(store.nbytes for store in self._cache.stores.values())
        fits = min(CACHE_BYTES // max(slot_bytes, 1), 1 << 16)
        self._cache.capacity = max(fits, network.architecture.tree_length + 2 * MAX_ROWS)
        self.forget()

    def forget(self) -> None:
        self._cache.stores.clear()
        self._slots: dict[Context, int] = {}
        self._owners: dict[int, Context] = {}
        self._last_used = np.zeros(self._cache.capacity, np.int64)
        self._last_used[: len(self._prompt)] = _PINNED
        self._prompted = False
        self._path: tuple[Context, NDArray[np.int64]] | None = None  # the last lone context's slots

    def logits(self, contexts: Sequence[Context]) -> Iterator[tuple[Context, Logits]]:
        if contexts and not self._prompted:
            self._run_prompt(self._prompt)
            self._prompted = True
        if len(contexts) == 1 and self._path and self._path[0] is contexts[0].parent:
            yield contexts[0], self._step(contexts[0], self._path[1])
            return
        waiting = deque(contexts)
        while waiting:
            rows, wanted, visible = self._plan(waiting)
            yield from zip(wanted, self._run(rows, wanted, visible), strict=True)

    def _run_prompt(self, ids: list[int]) -> None:
        for low in range(0, len(ids), MAX_ROWS):
            columns = np.arange(min(low + MAX_ROWS, len(ids)))
            places = columns[low:].tolist()
            sees = columns <= columns[low:, None]
            self._forward(ids[low : len(columns)], places, places, columns, sees, [0])

    def _plan(
        self, waiting: deque[Context]
    ) -> tuple[list[Context], list[Context], dict[Context, None]]:
        """Takes contexts for one pass: the tokens to run, those asked for, and all they see."""
        rows: dict[Context, None] = {}
        wanted: list[Context] = []
        visible: dict[Context, None] = {}  # parents before children
        while waiting and len(rows) < MAX_ROWS:
            context = waiting[0]
            unseen = []
            node: Context | None = context
            while node is not None and node not in visible:
                unseen.append(node)
                node = node.parent
            if len(visible) + len(unseen) > self._cache.capacity - len(self._prompt):
                break
            for node in reversed(unseen):
                if node not in self._slots:
                    if len(rows) == MAX_ROWS:
                        return list(rows), wanted, visible
                    rows[node] = None
                visible[node] = None
            rows[context] = None
            wanted.append(waiting.popleft())
        return list(rows), wanted, visible

    def _run(
        self, rows: list[Context], wanted: list[Context], visible: dict[Context, None]
    ) -> Logits:
        fixed = len(self._prompt)
        known = [self._slots[node] for node in visible if node in self._slots]
        fresh = self._claim(known, [node for node in visible if node not in self._slots])
        slots = {node: fresh[node] if node in fresh else self._slots[node] for node in visible}
        columns = np.concatenate([np.arange(fixed), np.fromiter(slots.values(), np.int64)])
        sees = np.ones((len(rows), len(columns)), bool)
        sees[:, fixed:] = _ancestry(list(visible), rows)
        index = {node: row for row, node in enumerate(rows)}
        logits = self._forward(
            [self._ids[node.token] if node.parent else self._root for node in rows],
            [fixed + node.depth for node in rows],
            [slots[node] for node in rows],
            columns,
            sees,
            [index[node] for node in wanted],
        )
        self._keep(fresh)
        if wanted and len(visible) == wanted[-1].depth + 1:
            self._path = wanted[-1], columns
        return logits

    def _step(self, context: Context, path: NDArray[np.int64]) -> Logits:
        """One more token on the last path, with no work in Python for each token before it."""
        known = context in self._slots
        slot = [self._slots[context]] if known else []
        used = np.append(path[len(self._prompt) :], np.array(slot, np.int64))
        fresh = self._claim(used, [] if known else [context])
        slot += fresh.values()
        columns = np.append(path, slot)
        sees = np.ones((1, len(columns)), bool)
        logits = self._forward([self._ids[context.token]], [len(path)], slot, columns, sees, [0])
        self._keep(fresh)
        self._path = context, columns
        return np.asarray(logits[0])

    def _forward(
        self,
        ids: list[int],
        positions: list[int],
        slots: list[int],
        columns: NDArray[np.int64],
        sees: NDArray[np.bool_],  # (ids, columns)
        keep: list[int],
    ) -> Logits:
        network, cache = self._network, self._cache
        self.rows += len(ids)
        self.passes += 1
        low, high = int(columns.min()), int(columns.max()) + 1
        # A view of the cache costs attention to dead slots; picking out the live ones costs about
        # as much as 16 rows attending to them.
        if (high - low - len(columns)) * len(ids) <= 16 * len(columns):
            cache.reads = slice(low, high)
            spread = np.zeros((len(ids), high - low), bool)
            spread[:, columns - low] = sees
            sees = spread
        else:
            cache.reads = network.tensor(columns)
        cache.writes, cache.extent = network.tensor(slots), high
        mask = torch.zeros(sees.shape, dtype=network.dtype, device=network.device)
        mask.masked_fill_(torch.from_numpy(~sees).to(mask.device), torch.finfo(mask.dtype).min)
        logits = network(
            input_ids=network.tensor([ids]),
            position_ids=network.tensor([positions]),
            attention_mask=mask[None, None],
            use_cache=True,
            # On the CPU, since it may index a tensor on any of the model's devices.
            logits_to_keep=torch.tensor(keep, dtype=torch.long),
            **{network.cache_argument: cache},
        ).logits[0]
        return to_numpy(logits if "logits_to_keep" in network.arguments else logits[keep])

    def _claim(
        self, used: list[int] | NDArray[np.int64], homeless: list[Context]
    ) -> dict[Context, int]:
        """Frees a slot for each node that has none, sparing those that the pass uses."""
        self._path = None
        now = self.passes + 1
        self._last_used[used] = now
        if len(homeless) == 1:
            slots = [int(self._last_used.argmin())]
        else:
            slots = np.argsort(self._last_used, kind="stable")[: len(homeless)].tolist()
        self._last_used[slots] = now
        for slot in slots:
            if slot in self._owners:
                self._slots.pop(self._owners.pop(slot), None)
        return dict(zip(homeless, slots, strict=True))

    def _keep(self, fresh: dict[Context, int]) -> None:
        """Only after the pass, so that an interrupted one leaves no half-written slot in use."""
        self._slots.update(fresh)
        self._owners.update((slot, node) for node, slot in fresh.items())


def _ancestry(nodes: list[Context], rows: list[Context]) -> NDArray[np.bool_]:
    """Which nodes lie on the path to each row. In preorder, a node's subtree is an interval."""
    size = dict.fromkeys(nodes, 1)
    for node in reversed(nodes):
        if node.parent:
            size[node.parent] += size[node]
    first: dict[Context, int] = {}
    free: dict[Context | None, int] = {None: 0}
    for node in nodes:
        first[node] = free[node.parent]
        free[node.parent] += size[node]
        free[node] = first[node] + 1
    begins = np.fromiter(first.values(), np.int32)
    ends = begins + np.fromiter(size.values(), np.int32)
    at = np.array([first[node] for node in rows], np.int32)[:, None]
    return np.asarray((begins <= at) & (at < ends))
