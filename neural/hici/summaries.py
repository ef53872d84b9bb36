"""One layer's local construction and global integration (Zeng et al., arXiv 2603.20843).

The letters are the paper's: segments of S tokens, M local and K global slots, and the width d.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fstlm.neural.hici.settings import Settings


class _SlotAttention(nn.Module):
    """Learned queries attend to a set of vectors, with no positions, residual or norm."""

    def __init__(self, slots: int, width: int, inner: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.slots = nn.Parameter(torch.randn(slots, width) / math.sqrt(width))
        self.query, self.key, self.value = (nn.Linear(width, inner, bias=False) for _ in range(3))
        self.output = nn.Linear(inner, width, bias=False)

    def forward(self, vectors: Tensor, real: Tensor | None = None) -> Tensor:
        """Maps (sets, vectors, width) to (sets, slots, width). `real` masks out padding."""
        queries = self.query(self.slots).expand(len(vectors), -1, -1)
        q, k, v = (
            x.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for x in (queries, self.key(vectors), self.value(vectors))
        )
        mask = None if real is None else real[:, None, None]
        read = functional.scaled_dot_product_attention(q, k, v, mask)
        written: Tensor = self.output(read.transpose(1, 2).flatten(2))
        return written


class _Integration(nn.Module):
    def __init__(self, settings: Settings, embeddings: Tensor, *, near_zero: bool) -> None:
        super().__init__()
        width, inner, narrow = settings.width, settings.bottleneck, settings.compressed
        self.compress = nn.Sequential(
            nn.Linear(width, narrow, bias=False),
            nn.LayerNorm(narrow),
            nn.Linear(narrow, inner, bias=False),
            nn.LayerNorm(inner),
        )
        self.select = _SlotAttention(settings.global_slots, inner, inner, settings.slot_heads)
        self.expand = nn.Linear(inner, width, bias=False)
        self.gate = nn.Parameter(torch.tensor([math.log(math.expm1(0.1 if near_zero else 1))]))
        for linear in self.select.query, self.select.key, self.select.value, self.select.output:
            nn.init.xavier_uniform_(linear.weight)
        if near_zero:
            nn.init.normal_(self.expand.weight, std=0.02 / math.sqrt(inner))
        with torch.no_grad():
            self.select.slots[: len(embeddings)] = self.compress(embeddings)

    def forward(self, totals: Tensor, counts: Tensor) -> Tensor:
        """Returns G, of the shape (sets, K, d), from the totals of `counts` local vectors."""
        total, squares, most, negated_least = totals.unbind(1)
        mean = total / counts[:, None]
        deviation = (squares / counts[:, None] - mean.square()).clamp_min(1e-12).sqrt()
        views = mean, most, -negated_least, deviation, functional.normalize(mean, dim=1, eps=1e-6)
        selected = self.select(self.compress(torch.stack(views, 1).to(self.gate.dtype)))
        gated: Tensor = functional.softplus(self.gate) * self.expand(selected)
        return gated


class Summariser(nn.Module):
    """One layer's module, which computes L and G.

    Args:
        embeddings: The token embeddings from which the global queries are initialised.
        near_zero: Whether G starts near zero, as published. That protects a pretrained model that
            has no gates, but from scratch it leaves G almost unused.
    """

    def __init__(self, settings: Settings, embeddings: Tensor, *, near_zero: bool) -> None:
        super().__init__()
        self._prefix = settings.prefix
        self.construct = _SlotAttention(
            settings.local_slots, settings.width, settings.bottleneck, settings.slot_heads
        )
        self.integrate = (
            None
            if self._prefix == "local"
            else _Integration(settings, embeddings, near_zero=near_zero)
        )
        is_gated = settings.form == "gated"
        self.head_gates = nn.Parameter(torch.zeros(settings.heads)) if is_gated else None

    def gated(self, read: Tensor) -> Tensor:
        """Multiplies what the heads read from the slots, (..., heads * width), by their gates."""
        assert self.head_gates is not None
        heads = torch.unflatten(read, -1, (len(self.head_gates), -1))
        return (heads * self.head_gates[:, None]).flatten(-2)

    def prefix(self, local: Tensor, totals: Tensor, segments: Tensor) -> Tensor:
        """Returns [G; L]. `segments` is the number of segments that each of `totals` covers."""
        if self.integrate is None:
            return local
        overall: Tensor = self.integrate(totals, segments * local.shape[1])
        return overall if self._prefix == "global" else torch.cat([overall, local], 1)


def totals_of(local: Tensor) -> Tensor:
    """Maps (..., M, d) to (..., 4, d): the sum, the sum of squares, the maximum and -minimum."""
    # The slots can be nearly equal, and then float32 loses their variance. MPS has no float64.
    x = local.float() if local.device.type == "mps" else local.double()
    return torch.stack([x.sum(-2), x.square().sum(-2), x.amax(-2), -x.amin(-2)], -2)


def joined(first: Tensor, second: Tensor) -> Tensor:
    """Returns the totals of the union of two sets, of the shape (4, d)."""
    return torch.cat([first[:2] + second[:2], torch.maximum(first[2:], second[2:])])


def running(totals: Tensor) -> Tensor:
    """Returns the totals of each segment and all before it, as (rows, segments, 4, d)."""
    return torch.cat([totals[:, :, :2].cumsum(1), totals[:, :, 2:].cummax(1).values], 2)
