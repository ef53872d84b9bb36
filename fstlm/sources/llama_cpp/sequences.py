"""A tree of contexts in llama.cpp's cache, in which each context costs one token.

Each cell of the cache belongs to a set of sequences, and a token attends to the cells of its own.
So every path from the top of the tree to a leaf is a sequence, and paths share their cells.
"""

import ctypes
import weakref
from collections.abc import Iterator
from itertools import chain
from typing import Any

import llama_cpp as llama
import numpy as np
import torch

from fstlm.errors import LimitError
from fstlm.sources.device import Counts
from fstlm.sources.llama_cpp.weights import Weights, logged_errors
from fstlm.sources.sizes import CPU
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated, plan_pass

_SEQUENCES = 256  # the most that llama.cpp takes
_RECURRENT_SEQUENCES = 4  # each has a state of its own
_FIRST_CELLS = 2048
_NO_ROOM = 1  # from llama_decode


class Sequences:
    """Runs contexts whose tokens are the model's own ids, and whose depths are their positions."""

    def __init__(self, weights: Weights, logit_count: int) -> None:
        self._weights, self._logit_count, self.counts = weights, logit_count, Counts()
        self._count = _RECURRENT_SEQUENCES if weights.is_recurrent else _SEQUENCES
        self._pass_tokens = max(min(CPU.pass_tokens, CPU.pass_bytes // (4 * logit_count)), 1)
        self._cells = 0
        self._free: weakref.finalize[..., Sequences]
        self._make_room(1)

    def _make_room(self, length: int) -> None:
        """Makes a larger cache if an input needs one, since llama.cpp cannot resize a cache."""
        weights, spare = self._weights, 2 * self._pass_tokens
        cells = min(max(2 * length + spare, _FIRST_CELLS), weights.positions + spare)
        cells = min(cells, weights.most_cells or cells)
        if self._cells >= min(length + spare, cells):
            return
        if self._cells:
            self._cells = 0
            self._free()
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_seq_max = max(cells, self._count), self._count
        options.n_batch = options.n_ubatch = max(self._pass_tokens, self._count)
        options.kv_unified = options.swa_full = True
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.offload_kqv = options.op_offload = weights.device != "cpu"
        if not weights.is_quantized:  # or rounding the keys would be the largest error
            options.type_k = options.type_v = llama.GGML_TYPE_F32
            options.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        with logged_errors() as errors:
            self._handle = llama.llama_init_from_model(weights.handle, options)
        if not self._handle:
            raise LimitError(
                f"llama.cpp cannot make a cache of {cells:,} tokens for {weights.path!r} "
                f"({next(iter(errors), 'no reason given'):.200}); use shorter texts, or a smaller "
                "model"
            )
        self._free = weakref.finalize(self, _free, self._handle, weights)
        self._free.atexit = False
        self._cells, self._memory = cells, llama.llama_get_memory(self._handle)
        self.forget()

    def forget(self) -> None:
        if self._cells:
            llama.llama_memory_clear(self._memory, False)
        # Each leaf keeps its ancestors alive, so their addresses can stand for them.
        self._leaves: dict[int, Context] = {}  # by sequence, the one unused for longest first
        self._paths = np.zeros((self._count, self._cells), np.int64)

    def logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        pending = dict(contexts)
        waiting = sorted(pending, key=lambda x: (-pending[x], x.depth))
        while pending:
            while waiting[-1] not in pending:
                waiting.pop()
            try:
                self._make_room(max(context.depth for context in pending) + 1)
                # A recurrent state cannot be shared within a pass, so it has one path.
                found = self._pass(waiting[-1:] if self._weights.is_recurrent else waiting, pending)
            except BaseException:  # sequences may be in use that were never written
                self.forget()
                raise
            for context in found.contexts:
                del pending[context]
            yield found

    def _pass(self, waiting: list[Context], pending: dict[Context, int]) -> Evaluated:
        limit = self._pass_tokens
        while True:
            tokens = plan_pass(waiting, pending, limit, lambda x: self._holder(x) is not None)
            nodes = sorted(tokens, key=lambda node: node.depth)
            leaves = tokens.keys() - {node.parent for node in nodes}
            if 2 * len(leaves) <= self._count:  # each may need another sequence to start from
                members, needed = self._branch([node for node in nodes if node in leaves], tokens)
                wanted = [node for node in nodes if node in pending]
                if self._decode(nodes, members, pending):
                    return Evaluated(wanted, self._copied_logits(len(wanted)))
                unused = [x for x in self._leaves if x not in needed]
                for sequence in {*unused[: -(-len(unused) // 2)], *chain(*members.values())}:
                    self._drop(sequence)
                if unused:
                    continue
                if limit == 1:
                    raise LimitError("llama.cpp's cache has no room for one text; shorten it")
            limit = max(len(nodes) // 2, 1)

    def _holder(self, context: Context) -> int | None:
        """Returns a sequence that can be copied as far as this context, or None."""
        weights = self._weights
        for sequence in np.flatnonzero(self._paths[:, context.depth] == id(context)).tolist():
            if weights.is_recurrent and self._leaves[sequence] is not context:
                continue
            # llama.cpp reuses cells that have left the window of a sequence's last token.
            oldest = llama.llama_memory_seq_pos_min(self._memory, sequence) if weights.window else 0
            if weights.is_recurrent or oldest <= max(context.depth + 2 - weights.window, 0):
                return int(sequence)
        return None

    def _branch(
        self, leaves: list[Context], tokens: dict[Context, int]
    ) -> tuple[dict[Context, list[int]], set[int]]:
        """Makes a sequence for each leaf. Returns each token's sequences, and the copied ones."""
        paths = []
        for leaf in leaves:
            path = [leaf]
            while (parent := path[-1].parent) is not None and parent in tokens:
                path.append(parent)
            paths.append((path, None if parent is None else self._holder(parent)))
        needed = {source for _, source in paths if source is not None}
        for sequence in needed:
            self._leaves[sequence] = self._leaves.pop(sequence)
        members: dict[Context, list[int]] = {}
        for path, source in paths:
            if len(self._leaves) == self._count:
                self._drop(next(iter(self._leaves)))
            sequence = next(x for x in range(self._count) if x not in self._leaves)
            self._leaves[sequence], held = path[0], path[-1].depth
            if source is not None:
                llama.llama_memory_seq_cp(self._memory, source, sequence, 0, held)
                self._paths[sequence, :held] = self._paths[source, :held]
            for node in path:
                self._paths[sequence, node.depth] = id(node)
                members.setdefault(node, []).append(sequence)
        return members, needed

    def _drop(self, sequence: int) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        self._paths[sequence] = 0
        del self._leaves[sequence]

    def _decode(
        self, nodes: list[Context], members: dict[Context, list[int]], wanted: dict[Context, int]
    ) -> bool:
        """Runs the tokens, and returns False if the cache has no room for them."""
        sets = [_array(ctypes.c_int32, members[node]) for node in nodes]
        batch = llama.llama_batch(
            n_tokens=len(nodes),
            token=_array(ctypes.c_int32, [node.token for node in nodes]),
            pos=_array(ctypes.c_int32, [node.depth for node in nodes]),
            n_seq_id=_array(ctypes.c_int32, list(map(len, sets))),
            seq_id=_array(ctypes.POINTER(ctypes.c_int32), sets),
            logits=_array(ctypes.c_int8, [node in wanted for node in nodes]),
        )
        status = llama.llama_decode(self._handle, batch)
        if status not in (0, _NO_ROOM):
            raise LimitError(
                f"llama.cpp failed on {self._weights.path!r} with status {status}, which usually "
                "means too little memory; try device='cpu', or a smaller model"
            )
        if not status:
            self.counts.add_pass(len(nodes))
        return not status

    def _copied_logits(self, count: int) -> torch.Tensor:
        shape = count, self._logit_count
        if not count:
            return torch.empty(shape)
        return torch.tensor(np.ctypeslib.as_array(llama.llama_get_logits(self._handle), shape))


def _array(kind: Any, values: list[Any]) -> Any:
    return (kind * len(values))(*values)


def _free(handle: Any, _: Weights) -> None:
    """Frees a cache. The weights are an argument so that they outlive it."""
    llama.llama_free(handle)
