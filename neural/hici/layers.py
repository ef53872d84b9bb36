"""Runs the backbone's layers with our own attention. Only the weights come from transformers."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fstlm.neural.hici.backbone import frequencies
from fstlm.neural.hici.settings import Settings


class Projected(NamedTuple):
    """The inputs of a layer's attention.

    An *entry* is a key and its value, as (..., 2, key-value heads, head width).
    """

    inputs: Tensor  # normalised
    queries: Tensor
    unrotated: Tensor  # the queries without their positions
    entries: Tensor


Attend: TypeAlias = Callable[[int, Projected], Tensor]
"""A function from a layer's number and its projections to the output of its attention."""


class Parts(NamedTuple):
    backbone: Any
    summarisers: Any  # one for each layer, unless there is no prefix
    settings: Settings


def run_layers(
    backbone: Any,
    settings: Settings,
    ids: Tensor,
    positions: NDArray[np.int64],  # along the last axis of `ids`
    attend: Attend,
    *,
    recompute: bool = False,
) -> Tensor:
    """Returns the last hidden states. `recompute` saves a gradient's memory, and takes longer."""
    hidden: Tensor = backbone.model.embed_tokens(ids)
    if settings.positions == "segment" and settings.form != "gated":
        positions = positions % settings.segment
    rotate = rotation(settings, positions, hidden, settings.rope_gain)

    def layer(number: int, hidden: Tensor) -> Tensor:
        block = backbone.model.layers[number]
        own, x = block.self_attn, block.input_layernorm(hidden)
        q, k, v = (_heads(own, project(x)) for project in (own.q_proj, own.k_proj, own.v_proj))
        if hasattr(own, "q_norm"):
            q, k = own.q_norm(q), own.k_norm(k)
        read = attend(number, Projected(x, rotate(q), q, torch.stack([rotate(k), v], -3)))
        hidden = hidden + own.o_proj(read)
        after: Tensor = hidden + block.mlp(block.post_attention_layernorm(hidden))
        return after

    for number in range(settings.layers):
        if recompute:
            hidden = checkpoint(layer, number, hidden, use_reentrant=False)
        else:
            hidden = layer(number, hidden)
    states: Tensor = backbone.model.norm(hidden)
    return states


def rotation(
    settings: Settings, positions: NDArray[np.int64], like: Tensor, gain: float = 1.0
) -> Callable[[Tensor], Tensor]:
    """Returns a function that applies RoPE to tensors (..., positions, heads, head width)."""
    # In float32 an angle is wrong by 0.01 after 100,000 positions.
    angles = np.tile(positions[:, None, None] * frequencies(settings), 2)
    cos, sin = (torch.from_numpy(f(angles) * gain).to(like) for f in (np.cos, np.sin))

    def rotate(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    return rotate


def first_entries(settings: Settings, first: Tensor, segments: NDArray[np.int64]) -> Tensor:
    """Returns the entry of a text's first token, as each of these segments sees it.

    It stands just before the previous segment, so no distance grows with the text. `first` is
    (..., 1, 2, heads, head width), and the result has the segments in place of the 1.
    """
    keys, values = first.unbind(-3)
    keys = rotation(settings, (segments - 1) * settings.segment - 1, first)(keys)
    return torch.stack([keys, values.expand_as(keys)], -3)


def slot_entries(backbone: Any, number: int, slots: Tensor) -> Tensor:
    """Returns the slots' entries from the layer's own projections, without RoPE or a key norm."""
    own = backbone.model.layers[number].self_attn
    return torch.stack([_heads(own, own.k_proj(slots)), _heads(own, own.v_proj(slots))], -3)


def attention(queries: Tensor, entries: Tensor, mask: Tensor | None) -> Tensor:
    """Attends from queries to entries, both (sets, positions, ...). With no mask it is causal."""
    q, k, v = (x.transpose(1, 2) for x in (queries, *entries.unbind(2)))
    read = functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=mask is None, enable_gqa=q.shape[1] != k.shape[1]
    )
    return read.transpose(1, 2).flatten(2)


def as_bias(sees: Tensor, like: Tensor) -> Tensor:
    """Converts a Boolean mask to a bias on the attention scores, which all layers can share."""
    bias = torch.zeros(sees.shape, dtype=like.dtype, device=like.device)
    return bias.masked_fill_(~sees.to(like.device), -torch.inf)


def _heads(own: Any, x: Tensor) -> Tensor:
    return torch.unflatten(x, -1, (-1, own.head_dim))
