"""The attention mask of a tree, and how each family of models is made to use it.

Models work out windows and ALiBi from a key's place in the cache. A tree puts other branches in
between, so here both are worked out from the key's position in its own text.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fstlm.sources.huggingface.layout import Layout
from fstlm.sources.huggingface.network import Network


class TreeMask:
    """Lets each token see itself and its ancestors. It is built on the device.

    Args:
        depth: The greatest position of a token in the pass.
        positions: The position of each slot's token.
    """

    def __init__(
        self, network: Network, layout: Layout, depth: int, positions: NDArray[np.int64]
    ) -> None:
        self._network, self._layout, self._positions = network, layout, positions
        paths = network.tensor(layout.token_keys[layout.tokens.reshape(1, -1)])
        jumps = network.tensor(layout.key_parents)
        for _ in range(depth.bit_length()):  # the paths double in length
            paths = torch.cat([paths, jumps.index_select(0, paths.view(-1)).view_as(paths)])
            jumps = jumps.index_select(0, jumps)
        paths = paths[: depth + 1]
        columns = network.tensor(layout.key_columns)
        self._seen = columns.index_select(0, paths.view(-1)).view_as(paths)  # distance, token

    def within(self, window: int | None = None) -> Tensor:
        """Returns what to add to the attention scores, shaped (rows, 1, width, columns).

        A window counts the token itself.
        """
        (rows, width), dtype = self._layout.tokens.shape, self._network.dtype
        shape = rows * width, self._layout.columns
        mask = self._seen.new_full(shape, torch.finfo(dtype).min, dtype=dtype)
        return mask.scatter_(1, self._seen[:window].T, 0.0).view(rows, 1, width, -1)

    def alibi(self, for_length: Callable[[int], Tensor]) -> Tensor:
        """Returns biases shaped (rows, heads, 1, columns), from the model's for a plain input."""
        positions = self._positions[self._layout.reads].reshape(-1, self._layout.columns)
        plain = for_length(int(positions.max()) + 1)  # heads, 1, length
        return plain[..., torch.from_numpy(positions)].permute(2, 0, 1, 3)


def masking(network: Network, mask: TreeMask, *, slides: bool) -> AbstractContextManager[Any]:
    """Yields the `attention_mask` to give the model within the block."""
    architecture = network.architecture
    if architecture.family in _FAMILIES:
        return _FAMILIES[architecture.family](network.base.base_model, mask)
    window = architecture.window if slides else None
    if window and architecture.mixes_windows:
        return nullcontext(
            {"full_attention": mask.within(), "sliding_attention": mask.within(window)}
        )
    return nullcontext(mask.within(window))


@contextmanager
def _replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    """Hides a method or a buffer for the length of a pass."""
    try:
        vars(module)[name] = value
        yield
    finally:
        vars(module).pop(name, None)


class _Unsliced(NamedTuple):
    mask: Tensor

    def __getitem__(self, _: Any) -> Tensor:  # type: ignore[override]
        return self.mask


@contextmanager
def _gpt_neo(model: Any, mask: TreeMask) -> Iterator[Tensor]:
    """Replaces the buffer out of which each layer of GPT-Neo slices its own mask."""
    whole = mask.within()
    allowed = {"global": whole == 0, "local": mask.within(model.config.window_size) == 0}
    with ExitStack() as stack:
        for block, kind in zip(model.h, model.config.attention_layers, strict=True):
            attention = block.attn.attention
            own = _Unsliced(allowed[kind].to(attention.bias.device))
            stack.enter_context(_replaced(attention, "bias", own))
        yield whole


@contextmanager
def _bloom(model: Any, mask: TreeMask) -> Iterator[Tensor]:
    plain = model.build_alibi_tensor

    def build(given: Tensor, heads: int, dtype: torch.dtype) -> Tensor:
        alibi = mask.alibi(
            lambda size: plain(given.new_ones(1, size, dtype=torch.long), heads, dtype)
        )
        return alibi.flatten(0, 1)

    with _replaced(model, "build_alibi_tensor", build):
        yield mask.within()


@contextmanager
def _mpt(model: Any, mask: TreeMask) -> Iterator[Tensor]:
    plain = model.build_mpt_alibi_tensor

    def build(heads: int, _: int, **options: Any) -> Tensor:
        return mask.alibi(lambda size: plain(heads, size, **options))[0]

    with _replaced(model, "build_mpt_alibi_tensor", build):
        yield mask.within()


@contextmanager
def _falcon(model: Any, mask: TreeMask) -> Iterator[None]:
    """Replaces the mask on its way into each layer, since Falcon folds ALiBi into its own."""
    plain, heads = import_module(type(model).__module__).build_alibi_tensor, model.num_heads
    whole = mask.within()
    alibi = mask.alibi(
        lambda size: plain(whole.new_ones(1, size, dtype=torch.long), heads, whole.dtype)
    )
    biased = torch.where(whole == 0, alibi / math.sqrt(model.config.hidden_size // heads), whole)

    def replace(_: Any, inputs: Any, named: dict[str, Any]) -> Any:
        return inputs, named | {"attention_mask": biased}

    with ExitStack() as stack:
        for block in model.h:
            stack.enter_context(block.register_forward_pre_hook(replace, with_kwargs=True))
        yield None


_FAMILIES: dict[str, Callable[[Any, TreeMask], AbstractContextManager[Any]]] = {
    "gpt_neo": _gpt_neo,
    "bloom": _bloom,
    "mpt": _mpt,
    "falcon with ALiBi": _falcon,
}
