"""What replaces a transformer's embeddings and output layer.

H is the number of hashes, B of buckets and V of tokens, and d is the width.
"""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from fstlm.neural.multihash.shape import Shape
from fstlm.neural.multihash.signatures import Signature

_DEVIATION = 0.02  # of initial weights, as in the backbone


class BucketTable(nn.Module):
    """The buckets' embeddings and the tokens' signatures, which encoder and decoder share."""

    signatures: torch.Tensor  # V, H
    unused: torch.Tensor  # the ids that have no token

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.weight = _buckets(shape)

    def register(self, signatures: Sequence[Signature], names: Sequence[str | None]) -> None:
        unused = [i for i, name in enumerate(names) if name is None]
        for name, values in ("signatures", signatures), ("unused", unused):
            tensor = torch.tensor(values, dtype=torch.long, device=self.weight.device)
            self.register_buffer(name, tensor, persistent=name == "signatures")

    def rows(self, signatures: torch.Tensor) -> torch.Tensor:
        """Buckets numbered through all the hashes."""
        hashes, buckets, _ = self.weight.shape
        return signatures + buckets * torch.arange(hashes, device=signatures.device)


class HashEncoder(nn.Module):
    """A gated mean of a token's buckets. The gate sees no context."""

    def __init__(self, shape: Shape, table: BucketTable) -> None:
        super().__init__()
        self.table = table
        self.gate = _bottleneck(shape.width, shape.bottleneck, 1)
        self.adapter = _linear(shape.width, shape.width)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.embed(self.table.signatures[ids])

    def embed(self, signatures: torch.Tensor) -> torch.Tensor:
        """Any signatures, whether tokens have them or not."""
        table = self.table
        buckets = functional.embedding(table.rows(signatures), table.weight.flatten(0, 1))
        shares = self.gate(buckets).softmax(-2)  # ..., H, 1
        embedded: torch.Tensor = self.adapter((shares * buckets).sum(-2))  # ..., d
        return embedded


class HashDecoder(nn.Module):
    """A cascade of H heads. Each passes on its expected bucket, and never a chosen one."""

    def __init__(self, shape: Shape, table: BucketTable) -> None:
        super().__init__()
        self.table = table
        self.heads = None if shape.tied else _buckets(shape)
        self.mixers = nn.ModuleList(
            _bottleneck(2 * shape.width, shape.bottleneck, shape.width)
            for _ in range(shape.hashes - 1)
        )

    def coordinates(self, state: torch.Tensor) -> list[torch.Tensor]:
        """For each hash, the log probabilities of its buckets, in at least float32."""
        inputs = self.table.weight.unbind()
        found = []
        for k, head in enumerate(inputs if self.heads is None else self.heads.unbind()):
            precision = torch.promote_types(state.dtype, torch.float32)
            found.append(functional.linear(state, head).log_softmax(-1, precision))  # ..., B
            if k < len(self.mixers):
                expected = found[k].exp().to(state.dtype) @ inputs[k]  # ..., d
                state = state + self.mixers[k](torch.cat([state, expected], -1))
        return found

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        """The log probability of each token's signature. A softmax renormalises them."""
        table = self.table
        logs = torch.cat([x.flatten(0, -2).T for x in self.coordinates(state)])  # H B, positions
        scores = functional.embedding_bag(table.rows(table.signatures), logs, mode="sum")
        scores = scores.index_fill(0, table.unused, -torch.inf) if len(table.unused) else scores
        return scores.T.contiguous().view(*state.shape[:-1], len(scores))  # ..., V


def _buckets(shape: Shape) -> nn.Parameter:
    return nn.Parameter(
        torch.empty(shape.hashes, shape.buckets, shape.width).normal_(0, _DEVIATION)
    )


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=_DEVIATION)
    nn.init.zeros_(layer.bias)
    return layer


def _bottleneck(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_linear(inputs, middle), nn.SiLU(), _linear(middle, outputs))
