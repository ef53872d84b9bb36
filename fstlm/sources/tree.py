"""Many contexts in one forward pass: a tree attention mask over one shared key-value cache."""

import inspect
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from fstlm.sources.source import Context

MAX_ROWS = 512  # tokens in one pass; bounds the logits and the mask
CACHE_BYTES = 512 << 20


class _SharedCache(DynamicCache):
    """Keys and values in numbered slots. A pass writes its own slots and reads its ancestors'."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.stores: dict[tuple[int, int], torch.Tensor] = {}
        self.writes = torch.empty(0, dtype=torch.long)
        self.reads: slice | torch.Tensor = slice(0)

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
        if name not in self.stores:
            _, heads, _, width = states.shape
            # NumPy's zeros take no memory until they are written.
            zeros = np.zeros((1, heads, self.capacity, width), np.float32)
            self.stores[name] = torch.from_numpy(zeros)
        store = self.stores[name]  # (1, heads, slots, width)
        store.index_copy_(2, self.writes, states)
        if isinstance(self.reads, slice):
            return store[:, :, self.reads]
        return store.index_select(2, self.reads)


class TreeEvaluator:
    """Gives a model's logits after any contexts, running each token once while it stays cached.

    The cache has a fixed size. When it is full the slots unused for longest are taken, and
    whatever they held is computed again if it is needed.
    """

    def __init__(self, model: Any, ids: Sequence[int], bos: int, window: int) -> None:
        self._model, self._ids, self._bos = model, ids, bos
        parameters = inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if "cache" in parameters else "past_key_values"
        self._selects_rows = "logits_to_keep" in parameters
        self.rows = self.passes = 0  # counted for benchmarks
        self._allocate(1)
        self._run([Context(None, -1)], [], {})  # shows how large a slot is
        slot_bytes = sum(store.nbytes for store in self._cache.stores.values())
        fits = min(CACHE_BYTES // max(slot_bytes, 1), 1 << 16)
        self._allocate(max(fits, window + 2 * MAX_ROWS))

    def _allocate(self, capacity: int) -> None:
        self._cache = _SharedCache(capacity)
        self.forget()

    def forget(self) -> None:
        self._slots: dict[Context, int] = {}
        self._owners: dict[int, Context] = {}
        self._last_used = np.zeros(self._cache.capacity, np.int64)

    def logits(self, contexts: Sequence[Context]) -> Iterator[tuple[Context, NDArray[np.float32]]]:
        waiting = deque(contexts)
        while waiting:
            rows, wanted, visible = self._plan(waiting)
            yield from zip(wanted, self._run(rows, wanted, visible), strict=True)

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
            if len(visible) + len(unseen) > self._cache.capacity:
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
    ) -> NDArray[np.float32]:
        visible = visible or dict.fromkeys(rows)
        self.rows += len(rows)
        self.passes += 1
        fresh = self._claim(visible)
        slots = {node: fresh[node] if node in fresh else self._slots[node] for node in visible}
        columns = np.fromiter(slots.values(), np.int64)
        sees = _ancestry(list(visible), rows)  # (rows, visible)
        low, high = int(columns.min()), int(columns.max()) + 1
        # A view of the cache costs attention to dead slots; picking out the live ones costs about
        # as much as 16 rows attending to them.
        if (high - low - len(columns)) * len(rows) <= 16 * len(columns):
            self._cache.reads = slice(low, high)
            spread = np.zeros((len(rows), high - low), bool)
            spread[:, columns - low] = sees
            sees = spread
        else:
            self._cache.reads = torch.from_numpy(columns)
        self._cache.writes = torch.tensor([slots[node] for node in rows])
        mask = np.where(sees, np.float32(0), np.finfo(np.float32).min)
        index = {node: row for row, node in enumerate(rows)}
        keep = torch.tensor([index[node] for node in wanted], dtype=torch.long)
        ids = [self._ids[node.token] if node.parent else self._bos for node in rows]
        with torch.inference_mode():
            logits = self._model(
                input_ids=torch.tensor([ids]),
                position_ids=torch.tensor([[node.depth for node in rows]]),
                attention_mask=torch.from_numpy(mask)[None, None],
                use_cache=True,
                **{self._cache_argument: self._cache},
                **({"logits_to_keep": keep} if self._selects_rows else {}),
            ).logits[0]
        # Only now, so that an interrupted pass leaves no half-written slot in use.
        self._slots.update(fresh)
        self._owners.update((slot, node) for node, slot in fresh.items())
        return np.asarray((logits if self._selects_rows else logits[keep]).numpy())

    def _claim(self, visible: dict[Context, None]) -> dict[Context, int]:
        """Frees a slot for each node that has none."""
        self._last_used[[self._slots[node] for node in visible if node in self._slots]] = (
            self.passes
        )
        homeless = [node for node in visible if node not in self._slots]
        slots = np.argsort(self._last_used, kind="stable")[: len(homeless)]
        self._last_used[slots] = self.passes
        for slot in slots.tolist():
            if slot in self._owners:
                self._slots.pop(self._owners.pop(slot), None)
        return dict(zip(homeless, slots.tolist(), strict=True))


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
