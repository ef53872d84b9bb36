"""The encoder and decoder that replace a transformer's embeddings and output layer.

H is the number of hashes, B of buckets and V of tokens, and d is the width.
"""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from fstlm.neural.multihash.shape import Shape
from fstlm.neural.multihash.signatures import Signature
from fstlm.neural.multihash.trie import SignatureTrie

UNCOUNTED = -1
_DEVIATION = 0.02  # of initial weights, as in the backbone
_FLOATS = 1 << 22  # held at once in the states of a trie's nodes; more or fewer are slower


class BucketTable(nn.Module):
    """The buckets' embeddings and the tokens' signatures, which encoder and decoder share."""

    signatures: torch.Tensor  # V, H
    unused: torch.Tensor  # the ids that have no token
    written: torch.Tensor  # the ids that a text can hold, and that of its end
    counts: torch.Tensor | None  # of each token in its corpus; None in the published form

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.weight = _buckets(shape)
        self.register_buffer("counts", torch.zeros(0).long() if shape.form == "chain" else None)
        self._trie: SignatureTrie | None = None

    def register(
        self, signatures: Sequence[Signature], names: Sequence[str | None], written: Sequence[int]
    ) -> None:
        unused = [i for i, name in enumerate(names) if name is None]
        for name, values in ("signatures", signatures), ("unused", unused), ("written", written):
            tensor = torch.tensor(values, dtype=torch.long, device=self.weight.device)
            self.register_buffer(name, tensor, persistent=name == "signatures")
        if self.counts is not None:
            added = len(names) - len(self.counts)
            self.counts = functional.pad(self.counts, (0, added), value=UNCOUNTED)
        self._trie = None

    def trie(self) -> SignatureTrie:
        """Returns the trie of the chain form. It is rebuilt if the signatures or counts changed."""
        assert self.counts is not None
        if self._trie is None or not self._trie.is_built_from(self.signatures, self.counts):
            with torch.inference_mode(False):  # or training could not use it
                buckets = self.weight.shape[1]
                self._trie = SignatureTrie(self.signatures, self.counts, self.written, buckets)
        return self._trie

    def rows(self, signatures: torch.Tensor) -> torch.Tensor:
        """Returns each bucket's row in the table of all the hashes' buckets."""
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
        """Embeds any signatures, including those that no token has."""
        table = self.table
        buckets = functional.embedding(table.rows(signatures), table.weight.flatten(0, 1))
        shares = self.gate(buckets).softmax(-2)  # ..., H, 1
        embedded: torch.Tensor = self.adapter((shares * buckets).sum(-2))  # ..., d
        return embedded


class HashDecoder(nn.Module):
    """A cascade of H heads.

    In the published form each head passes its expected bucket to the next. In the chain form it
    passes the chosen one, and is normalised over the buckets with which some signature continues.
    """

    def __init__(self, shape: Shape, table: BucketTable) -> None:
        super().__init__()
        self.table = table
        self.heads = None if shape.tied else _buckets(shape)
        self.mixers = nn.ModuleList(
            _bottleneck(2 * shape.width, shape.bottleneck, shape.width)
            for _ in range(shape.hashes - 1)
        )

    def coordinates(self, state: torch.Tensor, chosen: torch.Tensor) -> list[torch.Tensor]:
        """Returns each hash's log probabilities over buckets, in at least float32.

        Args:
            chosen: A row of buckets for each state. The result stops one hash after them.
        """
        inputs, found = self.table.weight.unbind(), []
        trie = None if self.table.counts is None else self.table.trie()
        nodes = chosen.new_zeros(len(chosen))
        for k, head in enumerate(self._heads()[: chosen.shape[1] + 1]):
            logits = _precise(functional.linear(state, head))  # N, B
            if trie is not None:
                logits = logits + trie.priors(k, nodes if k else nodes[:1])
            found.append(logits.log_softmax(-1))
            if k == min(len(self.mixers), chosen.shape[1]):
                break
            if trie is None:
                passed = found[k].exp().to(state.dtype) @ inputs[k]  # N, d
            else:
                passed = _normalised(functional.embedding(chosen[:, k], inputs[k]))
                nodes = trie.follow(k, nodes, chosen[:, k])
            state = state + self.mixers[k](torch.cat([state, passed], -1))
        return found

    def after_first(
        self, states: torch.Tensor, rows: torch.Tensor, signatures: torch.Tensor
    ) -> torch.Tensor:
        """Returns each signature's log probability given its first bucket, in the chain form.

        `rows` gives the index of each signature's state. Only its buckets' siblings in the trie are
        scored with it.
        """
        trie, logs = self.table.trie(), _precise(states.new_zeros(len(rows)))
        nodes = trie.follow(0, torch.zeros_like(rows), signatures[:, 0])
        for k, head in enumerate(self._heads()[1:], 1):
            above, level = trie.levels[k - 1], trie.levels[k]
            shared, rows = torch.unique(rows * len(above.keys) + nodes, return_inverse=True)
            states = states.index_select(0, shared // len(above.keys))
            parents = shared % len(above.keys)
            passed = _normalised(self.table.weight[k - 1].index_select(0, above.buckets[parents]))
            states = states + self.mixers[k - 1](torch.cat([states, passed], -1))
            owners, edges = trie.edges(k, parents)
            siblings = head.index_select(0, level.buckets[edges])
            logits = torch.linalg.vecdot(states.index_select(0, owners), siblings)
            logits = _precise(logits) + level.priors[edges]
            sums = log_sums(logits[:, None], owners, len(parents))[rows, 0]
            chosen = trie.follow(k, nodes, signatures[:, k])
            places = torch.searchsorted(owners, rows) + chosen - level.starts[nodes]
            logs, nodes = logs + logits[places] - sums, chosen
        return logs

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        """Returns the log probability of each token's signature, without renormalising."""
        table, states = self.table, state.flatten(0, -2)
        if table.counts is None:
            unknown = table.signatures[:1].expand(len(states), -1)  # no head depends on them
            logs = torch.cat([x.T for x in self.coordinates(states, unknown)])  # H B, N
            scores = functional.embedding_bag(table.rows(table.signatures), logs, mode="sum")
            scores = scores.index_fill(0, table.unused, -torch.inf)
        else:
            trie, size = table.trie(), max(_FLOATS // len(table.written) // state.shape[-1], 1)
            logs = torch.cat([self._leaves(part, trie) for part in torch.split(states, size)], 1)
            scores = logs.new_full((len(table.signatures), len(states)), -torch.inf)
            scores = scores.index_copy(0, trie.tokens, logs[trie.leaves])
        return scores.T.contiguous().view(*state.shape[:-1], len(scores))  # ..., V

    def _leaves(self, state: torch.Tensor, trie: SignatureTrie) -> torch.Tensor:
        """Applies the chain rule to the whole trie. Returns log probabilities (leaves, states)."""
        # Only a node with several tokens below it needs a state.
        nodes, states = trie.levels[0].parents[:1], state[None]
        logs = _precise(state.new_zeros(1, len(state)))
        for k, (head, level) in enumerate(zip(self._heads(), trie.levels, strict=True)):
            parents, buckets = level.parents[level.branching], level.buckets[level.branching]
            if k:
                own = states.index_select(0, torch.searchsorted(nodes, parents))
                logits = torch.linalg.vecdot(own, head.index_select(0, buckets)[:, None])
            else:
                logits = head[buckets] @ state.T
            logits = _precise(logits) + level.priors[level.branching, None]
            _, groups = torch.unique_consecutive(parents, return_inverse=True)
            count = int(groups[-1]) + 1 if len(groups) else 0
            logits = logits - log_sums(logits, groups, count).index_select(0, groups)
            logs = logs.index_select(0, level.parents).index_add(0, level.branching, logits)
            if k < len(self.mixers):
                states = states.index_select(
                    0, torch.searchsorted(nodes, level.parents[level.inner])
                )
                passed = _normalised(
                    self.table.weight[k].index_select(0, level.buckets[level.inner])
                )
                both = torch.cat([states, passed[:, None].expand_as(states)], -1)
                nodes, states = level.inner, states + self.mixers[k](both)
        return logs

    def _heads(self) -> Sequence[torch.Tensor]:
        return (self.table.weight if self.heads is None else self.heads).unbind()


def log_sums(logs: torch.Tensor, groups: torch.Tensor, count: int) -> torch.Tensor:
    """Returns the log-sum-exp of each group's rows, and -inf for an empty group."""
    empty, index = logs.new_zeros(count, logs.shape[1]), groups[:, None].expand_as(logs)
    tops = empty.scatter_reduce(0, index, logs.detach(), "amax", include_self=False)
    return tops + empty.index_add(0, groups, (logs - tops.index_select(0, groups)).exp()).log()


def _normalised(embeddings: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(embeddings, embeddings.shape[-1:], eps=1e-6)


def _precise(logits: torch.Tensor) -> torch.Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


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
