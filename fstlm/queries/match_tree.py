"""The outputs after a prefix that may still match a pattern, as a tree that grows on demand.

Each node is one search, which sums over every tokenization and resumes its parent's search. Text
that the pattern forces is added to the node that it follows, so it takes no pass of its own.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.patterns import Pattern, Selection
from fstlm.errors import LimitError
from fstlm.inference.batching import Steps, finish, gather
from fstlm.inference.loops import log_add
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.prefix import impossible
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.queries.blocks import batched
from fstlm.strings import END, Label, Output, String, pack

MAX_SYMBOLS = 4_000  # in one match, not counting those that the pattern forces
_KEPT_NODES = 20_000
_FEW_LABELS = 32  # through a grammar, up to this many next labels each get their own search
_CONTEXTS_A_NODE = 4  # a node may need these again, so they must stay in the source's cache


class Move(NamedTuple):
    label: Label | None  # None stands for all the labels after which the match is final
    selection: Selection


@dataclass(slots=True, eq=False)
class Node:
    """An output and, once it has been searched, the moves that may follow it.

    Attributes:
        text: The output after the prefix. Searching the node adds what the pattern forces.
        logprob: The log probability of the prefix and the text, as the parent's search found it.
            The node's own search may find more.
        depth: The number of moves from the root.
        moves: What can come next and still match; None until the node is searched.
        logps: The log probability of each move, relative to `logprob`.
        bounds: For each move, the log of a bound on the share of its mass that matches.
    """

    text: String
    selection: Selection
    checkpoint: Checkpoint | None = None
    logprob: float = 0.0
    depth: int = 0
    is_forced: bool = False
    moves: list[Move] | None = None
    logps: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    bounds: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    children: dict[int, "Node"] = field(default_factory=dict)

    @property
    def match(self) -> String | None:
        """The best match so far. It is final once `is_over`."""
        return None if self.selection.length is None else self.text[: self.selection.length]

    @property
    def is_over(self) -> bool:
        return self.selection.state is None

    def bound(self) -> float:
        """Returns the log of an upper bound on the chance of a match, for a searched node."""
        return float(np.logaddexp.reduce(self.logps + self.bounds, initial=-math.inf))


class MatchTree:
    """The tree of outputs that `top_matches` and the approximate samplers explore.

    Making the tree searches its root, which is the prefix, and raises if that is impossible.
    `child` makes a node, and `search` finds its moves.

    Attributes:
        searches: How many nodes have been searched.
        width: How many nodes to search at once, so that their contexts fit in the source's cache.
    """

    def __init__(
        self, pipeline: Pipeline, settings: Settings, prefix: Output, pattern: Pattern
    ) -> None:
        self.source, self.settings = pipeline.source, replace(settings, seed=None)
        self._pipeline, self._prefix, self._pattern = pipeline, prefix, pattern
        self.root, self.searches = Node((), pattern.first_selection()), 0
        self.width = max(min(self.source.cache_size // _CONTEXTS_A_NODE, 1024), 8)
        self._edges: list[tuple[Node, int, Node]] = []  # a parent's edge comes first
        finish(self.source, self._search(self.root))

    def search(self, nodes: Iterable[Node]) -> None:
        """Finds the moves of the nodes that have none yet, in shared passes."""
        new = [node for node in dict.fromkeys(nodes) if node.moves is None and not node.is_over]
        for block in batched(new, self.width):
            finish(self.source, gather([self._search(node) for node in block]))

    def child(self, node: Node, index: int) -> Node:
        if index in node.children:
            return node.children[index]
        assert node.moves is not None
        label, selection = node.moves[index]
        text = node.text if label is None else (*node.text, label)
        logprob = node.logprob + float(node.logps[index])
        child = Node(text, selection, node.checkpoint, logprob, node.depth + 1)
        if len(self._edges) < _KEPT_NODES and not child.is_over:
            node.children[index] = child
            self._edges.append((node, index, child))
        return child

    def tighten(self) -> None:
        """Lowers the bounds to what the searches so far have shown."""
        for parent, index, child in reversed(self._edges):
            if child.moves is not None:
                parent.bounds[index] = child.bound()

    def _search(self, node: Node) -> Steps[None]:
        forced, selection = self._pattern.forced(node.selection, len(node.text))
        text, is_over = node.text + forced, selection.state is None
        target = Target(self._output(text), following=frozenset() if is_over else None)
        # A network gives every symbol some mass, and proving that is slow through a grammar.
        scores = yield from self._scores(target, node, thorough=not self.source.batch_size)
        if self.source.batch_size and scores.prefixes[-1] == -math.inf:
            scores = yield from self._scores(target, node, thorough=True)
        if node is self.root:
            node.logprob = float(scores.prefixes[len(self._prefix)])
            if node.logprob == -math.inf:
                raise impossible(self._pipeline, self._prefix)
        node.text, node.is_forced, node.checkpoint = text, bool(forced), scores.checkpoint
        whole, following = float(scores.prefixes[-1]), scores.following
        if is_over:
            moves = {} if selection.length is None else {Move(None, selection): whole}
        else:
            if self._pipeline.has_grammar and scores.approximate and whole > -math.inf:
                following = following | (yield from self._search_labels(node, selection))
            moves = self._moves(selection, text, following)
        node.moves = [move for move, logp in moves.items() if logp > -math.inf]
        node.logps = np.array([moves[move] - node.logprob for move in node.moves])
        node.bounds = np.zeros(len(node.moves))
        self.searches += 1

    def _search_labels(self, node: Node, selection: Selection) -> Steps[dict[Label, float]]:
        """Searches each allowed next label separately, and returns their log probabilities.

        A rare label's mass may be in tokens that were dropped while a grammar held their output
        back.
        """
        labels, length = self._pattern.next_bytes(selection.state, _FEW_LABELS), len(node.text)
        searches = []
        for label in labels:
            after = self._pattern.select(selection, length, label)
            forced, _ = self._pattern.forced(after, length + 1)
            target = Target(self._output((*node.text, label, *forced)))
            searches.append(self._scores(target, node, thorough=False))
        at, found = len(self._prefix) + length + 1, (yield from gather(searches))
        logs = {
            x: float(own.prefixes[at - own.first]) for x, own in zip(labels, found, strict=True)
        }
        return {label: logp for label, logp in logs.items() if logp > -math.inf}

    def _output(self, text: String) -> Output:
        return pack((*self._prefix, *text), self._pipeline.unit)

    def _scores(self, target: Target, node: Node, *, thorough: bool) -> Steps[Scores]:
        pipeline, resume = self._pipeline, node.checkpoint
        search = Search(pipeline, self.settings, target, resume=resume, thorough=thorough)
        search.warns = resume is None  # an unlikely node's error hardly counts
        return search.run()

    def _moves(
        self, selection: Selection, text: String, following: dict[Label, float]
    ) -> dict[Move, float]:
        """Returns the moves after `text`, each with the log probability of the output up to it."""
        moves: dict[Move, float] = {}
        for label, logp in following.items():
            after = self._pattern.select(selection, len(text), label)
            if after.state is not None:
                moves[Move(label, after)] = logp
            elif after.length is not None:
                # Only the last symbol of a match matters to it.
                move = Move(label if after.length > len(text) and label != END else None, after)
                moves[move] = log_add(moves.get(move, -math.inf), logp)
        return moves


def too_long() -> LimitError:
    return LimitError(
        f"a match passes the work limit of {MAX_SYMBOLS:,} symbols; bound the pattern's length"
    )
