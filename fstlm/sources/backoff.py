"""The table behind every n-gram model: a trie in arrays, with back-off weights."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]

ROOT = 0  # the empty history


class BackoffTable:
    """p(w | h) is the n-gram hw's own probability, or else h's weight times p(w | h's suffix).

    A node is an n-gram, and its key is its prefix's node x `width` + its last token. Nodes are
    numbered in order of key, so shorter n-grams come first and a node's children are a range.
    Every token is a unigram, and every n-gram's prefix is in the table; its suffixes need not be.
    """

    def __init__(self, unigrams: Floats) -> None:
        self.width = len(unigrams)
        self.keys: Ints = np.arange(-1, self.width, dtype=np.int64)
        self.probabilities: Floats = np.concatenate([[1.0], unigrams])
        self.weights: Floats = np.ones(self.width + 1)
        self.suffixes: Ints = np.full(self.width + 1, ROOT, np.int64)  # the longest in the table
        self.levels = [slice(1, self.width + 1)]  # the nodes of each length, from 1

    def append(self, keys: Ints, probabilities: Floats) -> None:
        """Adds the n-grams one token longer than any so far, with weight 1. `keys` must ascend."""
        suffixes, _ = self.lower_order(keys)
        self.levels.append(slice(len(self.keys), len(self.keys) + len(keys)))
        self.keys = np.concatenate([self.keys, keys])
        self.probabilities = np.concatenate([self.probabilities, probabilities])
        self.weights = np.concatenate([self.weights, np.ones(len(keys))])
        self.suffixes = np.concatenate([self.suffixes, suffixes])

    def find(self, histories: Ints, tokens: Ints) -> Ints:
        """Returns the node of each history followed by its token, or -1 if it is not listed."""
        keys = histories * self.width + tokens
        nodes = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.where(self.keys[nodes] == keys, nodes, -1)

    def lower_order(self, keys: Ints) -> tuple[Ints, Floats]:
        """Returns each n-gram hw's longest proper suffix in the table, and p(w | h's suffix)."""
        histories, tokens = self.suffixes[keys // self.width], keys % self.width
        nodes, scale = self.find(histories, tokens), np.ones(len(keys))
        while len(missing := np.flatnonzero(nodes < 0)):
            scale[missing] *= self.weights[histories[missing]]
            histories[missing] = self.suffixes[histories[missing]]
            nodes[missing] = self.find(histories[missing], tokens[missing])
        return nodes, scale * self.probabilities[nodes]

    def totals(self, counted: NDArray[np.bool_]) -> Floats:
        """The sum of p(w | h) over the tokens w that are `counted`, for every node h."""
        own, replaced = np.zeros(len(self.keys)), np.zeros(len(self.keys))
        for level in self.levels[1:]:
            keys = self.keys[level]
            histories, wanted = keys // self.width, counted[keys % self.width]
            own += np.bincount(histories, wanted * self.probabilities[level], len(own))
            replaced += np.bincount(histories, wanted * self.lower_order(keys)[1], len(own))
        totals = np.full(len(own), self.probabilities[self.levels[0]][counted].sum())
        for level in self.levels:
            rest = totals[self.suffixes[level]] - replaced[level]
            # A history that lists every token may have any weight, which would magnify rounding.
            totals[level] = own[level] + self.weights[level] * np.where(rest > 1e-12, rest, 0)
        return totals

    def row(self, history: int) -> Floats:
        """p(w | history) for every token w."""
        row = self.probabilities[self.levels[0]].copy()
        for node in reversed(list(self._chain(history))):
            children = self._children(node)
            row *= self.weights[node]
            row[self.keys[children] - node * self.width] = self.probabilities[children]
        return row

    def step(self, history: int, token: int) -> int:
        """Returns the longest suffix of `history` then `token` that some n-gram continues.

        A longer suffix would at most scale the row, so all texts with this suffix have the same
        distribution over continuations.
        """
        longest = 1 + token
        for node in self._chain(history):
            key = node * self.width + token
            child = int(self.keys.searchsorted(key))
            if child < len(self.keys) and self.keys[child] == key:
                longest = child
                break
        for node in self._chain(longest):
            children = self._children(node)
            if children.start < children.stop:
                return node
        return ROOT

    def steps(self, history: int, tokens: Ints) -> Ints:
        """Does `step` for many tokens at once."""
        nodes = 1 + tokens
        for node in reversed(list(self._chain(history))):
            children = self.find(np.array(node), tokens)
            nodes = np.where(children < 0, nodes, children)
        while True:
            firsts = nodes * self.width
            is_leaf = self.keys.searchsorted(firsts) == self.keys.searchsorted(firsts + self.width)
            if not is_leaf.any():
                return nodes
            nodes = np.where(is_leaf, self.suffixes[nodes], nodes)

    def tokens(self, node: int) -> list[int]:
        tokens = []
        while node != ROOT:
            node, token = divmod(int(self.keys[node]), self.width)
            tokens.append(token)
        return tokens[::-1]

    def _chain(self, node: int) -> Iterator[int]:
        """The node and its suffixes, longest first, without the root."""
        while node != ROOT:
            yield node
            node = int(self.suffixes[node])

    def _children(self, node: int) -> slice:
        first = node * self.width
        return slice(self.keys.searchsorted(first), self.keys.searchsorted(first + self.width))
