"""The trie of the signatures that tokens have, with a unigram prior on its edges."""

from typing import NamedTuple

import torch


class Level(NamedTuple):
    """The edges for one hash, in order of their parents. An edge is a node of the next level."""

    keys: torch.Tensor  # parent * B + bucket
    parents: torch.Tensor
    buckets: torch.Tensor
    priors: torch.Tensor  # the log of the smoothed counts of all the tokens below each
    starts: torch.Tensor  # for each parent, its first edge; and then the number of edges
    branching: torch.Tensor  # the edges that have a sibling
    inner: torch.Tensor  # the edges with several tokens below them


class SignatureTrie:
    """The trie of the ids in `tokens`. `leaves` holds each token's edge in the last level."""

    def __init__(
        self, signatures: torch.Tensor, counts: torch.Tensor, tokens: torch.Tensor, buckets: int
    ) -> None:
        self.tokens, self._buckets, self.levels = tokens, buckets, list[Level]()
        self._signatures, self._counts = signatures.clone(), counts.clone()
        weights, nodes = counts[tokens].clamp(min=0) + 1, torch.zeros_like(tokens)
        for column in signatures[tokens].unbind(1):
            keys, nodes = torch.unique(nodes * buckets + column, return_inverse=True)
            parents, sums = keys // buckets, torch.zeros_like(keys).index_add(0, nodes, weights)
            sizes = torch.bincount(parents)
            starts = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
            branching = torch.nonzero(sizes[parents] > 1)[:, 0]
            inner = torch.nonzero(torch.bincount(nodes) > 1)[:, 0]
            level = Level(keys, parents, keys % buckets, sums.log(), starts, branching, inner)
            self.levels.append(level)
        self.leaves = nodes

    def is_built_from(self, signatures: torch.Tensor, counts: torch.Tensor) -> bool:
        """Compares values, since copies reset version counters and inference tensors have none."""
        return (
            counts.device == self._counts.device
            and torch.equal(counts, self._counts)
            and torch.equal(signatures, self._signatures)
        )

    def follow(self, k: int, nodes: torch.Tensor, buckets: torch.Tensor) -> torch.Tensor:
        """Returns the edge of level k that leaves each node with its bucket, which must exist."""
        return torch.searchsorted(self.levels[k].keys, nodes * self._buckets + buckets)

    def edges(self, k: int, nodes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns all the edges of level k from the nodes, as (indices into `nodes`, edges)."""
        level = self.levels[k]
        firsts = level.starts[nodes]
        sizes = level.starts[nodes + 1] - firsts
        rows = torch.repeat_interleave(sizes)
        places = torch.arange(len(rows), device=rows.device)
        return rows, places + (firsts + sizes - sizes.cumsum(0))[rows]

    def priors(self, k: int, nodes: torch.Tensor) -> torch.Tensor:
        """Returns a row of log counts for each node, with -inf for buckets that cannot follow."""
        level, (rows, edges) = self.levels[k], self.edges(k, nodes)
        found = level.priors.new_full((len(nodes), self._buckets), -torch.inf)
        return found.index_put((rows, level.buckets[edges]), level.priors[edges])
