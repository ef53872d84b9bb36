"""The trie of a vocabulary's spellings, as an array in preorder.

Tokens are sorted by spelling, so a node is a range of them. A node's descendants follow it, so a
traversal leaves a dead branch by adding its size.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Final
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fstlm.automata.arrays import Codes
from fstlm.compiled.structs import Row, Struct, Table, layout
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import Label

ROOT: Final = 0


@layout
class Node(Row):
    """The tokens from `low` up to `high` share a prefix, and those before `split` end with it."""

    label: int
    depth: int
    size: int  # of its subtree, in nodes
    low: int
    split: int
    high: int


@layout
class Spelling(Row):
    start: int  # in `labels`
    length: int
    starts_word: bool
    ends_in_digit: bool


@layout
class Trie(Struct):
    eos: int
    depth: int
    nodes: Table[Node]
    spellings: Table[Spelling]  # by token
    labels: Table[int]

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.eos = count = vocabulary.eos
        spellings: Sequence[Sequence[Label]] = vocabulary.spellings
        codes = np.fromiter(map(Codes(vocabulary.alphabet).code, chain(*spellings)), np.int64)
        lengths = np.fromiter(map(len, vocabulary.spellings), np.int64, count)
        starts = np.cumsum(lengths) - lengths
        self.depth = int(lengths.max(initial=0))
        self.labels.extend(codes)
        spaced = [data[:1].isspace() for data in vocabulary.data]
        digits = [data[-1:].isdigit() for data in vocabulary.data]
        columns: list[ArrayLike] = [starts, lengths, spaced, digits]
        self.spellings.extend(np.rec.fromarrays(columns, self.spellings.dtype))
        self.nodes.extend([(0, 0, 0, 0, np.count_nonzero(lengths == 0), count)])
        self.nodes.extend(self._below_root(codes, starts, lengths))
        self.nodes[ROOT].size = len(self.nodes)

    def _below_root(
        self, codes: NDArray[np.int64], starts: NDArray[np.int64], lengths: NDArray[np.int64]
    ) -> NDArray[np.void]:
        shared = np.zeros(self.eos, np.int64)  # how many labels each shares with the token before
        alike = np.arange(1, self.eos)
        for depth in range(self.depth):
            alike = alike[np.minimum(lengths[alike], lengths[alike - 1]) > depth]
            alike = alike[codes[starts[alike] + depth] == codes[starts[alike - 1] + depth]]
            shared[alike] += 1
        # Each token brings a node for each label that it does not share.
        firsts = np.append(0, np.cumsum(lengths - shared))
        nodes = np.zeros(firsts[-1], self.nodes.dtype)
        low = nodes["low"] = np.repeat(np.arange(self.eos), lengths - shared)
        depths = nodes["depth"] = np.arange(len(nodes)) - firsts[low] + shared[low] + 1
        nodes["label"] = codes[starts[low] + depths - 1]
        for depth in range(1, self.depth + 1):
            level = np.flatnonzero(depths == depth)
            breaks = np.append(np.flatnonzero(shared < depth), self.eos)
            nodes["high"][level] = breaks[np.searchsorted(breaks, low[level], "right")]
        nodes["size"] = firsts[nodes["high"]] - np.arange(len(nodes))
        unlike = np.append(np.flatnonzero(lengths > shared), self.eos)
        ends_here = lengths[low] == depths
        nodes["split"] = np.where(ends_here, unlike[np.searchsorted(unlike, low, "right")], low)
        return nodes


_TRIES: WeakKeyDictionary[Vocabulary, Trie] = WeakKeyDictionary()


def trie_of(vocabulary: Vocabulary) -> Trie:
    if vocabulary not in _TRIES:
        _TRIES[vocabulary] = Trie(vocabulary)
    return _TRIES[vocabulary]
