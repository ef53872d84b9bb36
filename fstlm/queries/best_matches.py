"""The likeliest matches of a pattern, by a best-first search of the tree of outputs."""

import heapq
import math
import warnings
from itertools import count
from typing import NamedTuple

from fstlm.errors import LimitError
from fstlm.inference.loops import log_add
from fstlm.queries.match_tree import MAX_SYMBOLS, MatchTree, Node
from fstlm.strings import String

MAX_NODES, MAX_CHEAP_NODES = 1_000, 20_000  # that are searched, with a network and without
_LEAST_DOUBT = 1e-9  # of a match's probability, which a search with no threshold may leave open
_AT_ONCE = 16  # nodes; more would waste contexts on those that a later result rules out


class _Open(NamedTuple):
    """A move that has not been followed."""

    cost: float  # minus its log probability
    order: int
    parent: Node
    move: int


def best_matches(tree: MatchTree, top: int) -> list[tuple[String, float]]:
    """With their log probabilities, best first."""
    return _BestFirst(tree, top).run()


class _BestFirst:
    """An open move's mass can go only to longer outputs, or to the best match on the way to it.

    So no match is missed once each move is lighter than the last match wanted, and those that
    could still add to a match near the top add up to little.
    """

    def __init__(self, tree: MatchTree, top: int) -> None:
        self._tree, self._top, self._order = tree, top, count()
        self._found: dict[String, float] = {}
        self._heap: list[_Open] = []
        self._deeper: list[_Open] = []  # greedy paths, or a broad pattern would finish no match
        self._falling_back: dict[String, dict[int, _Open]] = {}
        self._taken: set[int] = set()
        self._tolerance = math.log(max(tree.settings.threshold, _LEAST_DOUBT))

    def run(self) -> list[tuple[String, float]]:
        tree = self._tree
        limit = max(MAX_NODES if tree.source.batch_size else MAX_CHEAP_NODES, 30 * self._top)
        self._open(tree.root, 0.0)
        while batch := self._heaviest() or self._doubts():
            if tree.searches >= limit or max(x.parent.depth for x in batch) >= MAX_SYMBOLS:
                self._give_up(batch)
                break
            self._taken.update(entry.order for entry in batch)
            nodes = [tree.child(entry.parent, entry.move) for entry in batch]
            tree.search(nodes)
            followed, self._deeper = self._deeper or batch[: _AT_ONCE // 2], []
            for entry, node in zip(batch, nodes, strict=True):
                if node.match is not None:
                    del self._falling_back[node.match][entry.order]
                if (entries := self._open(node, -entry.cost)) and entry in followed:
                    self._deeper.append(min(entries))
        return heapq.nlargest(self._top, self._found.items(), key=lambda item: item[1])

    def _open(self, node: Node, logp: float) -> list[_Open]:
        assert node.moves is not None
        entries, logps = [], (node.logps + logp).tolist()
        for index, ((label, selection), own) in enumerate(zip(node.moves, logps, strict=True)):
            match = (*node.text, label or 0)[: selection.length or 0]
            if selection.state is None:
                self._found[match] = log_add(self._found.get(match, -math.inf), own)
                continue
            entries.append(entry := _Open(-own, next(self._order), node, index))
            heapq.heappush(self._heap, entry)
            if selection.length is not None:
                self._falling_back.setdefault(match, {})[entry.order] = entry
        return entries

    def _bar(self) -> float:
        best = heapq.nlargest(self._top, self._found.values())
        return best[-1] if len(best) == self._top else -math.inf

    def _heaviest(self) -> list[_Open]:
        bar, heap = self._bar(), self._heap
        self._deeper = [entry for entry in self._deeper if -entry.cost > bar]
        batch = {entry.order: entry for entry in self._deeper}
        while heap and -heap[0].cost > bar and len(batch) < _AT_ONCE:
            if (entry := heapq.heappop(heap)).order not in self._taken:
                batch[entry.order] = entry
        return list(batch.values())

    def _doubts(self) -> list[_Open]:
        """The heaviest moves that may yet add much to a match that may be among the best."""
        bar, batch = self._bar(), []
        for match, entries in self._falling_back.items():
            known, doubt = self._found.get(match, -math.inf), _total(entries)
            if log_add(known, doubt) > bar and doubt > known + self._tolerance:
                heaviest = heapq.nsmallest(_AT_ONCE, entries.values())
                least = known + self._tolerance - math.log(len(entries))
                batch += [entry for entry in heaviest if -entry.cost >= least]
        return batch[: self._tree.width]

    def _give_up(self, batch: list[_Open]) -> None:
        stop = f"the search for the best matches stopped after {self._tree.searches:,} outputs"
        if not self._found:
            raise LimitError(f"{stop}, before it had finished one; bound the pattern's length")
        heaviest = -min(batch).cost  # it has the heaviest of all, unless none is above the bar
        most = math.exp(max([heaviest, *map(_total, self._falling_back.values())]))
        warnings.warn(
            f"{stop}, so a match may be missing, or a probability too low, by up to {most:.2g}; "
            "narrow the pattern",
            RuntimeWarning,
            stacklevel=1,
        )


def _total(entries: dict[int, _Open]) -> float:
    if not entries:
        return -math.inf
    least = min(entry.cost for entry in entries.values())
    return math.log(math.fsum(math.exp(least - x.cost) for x in entries.values())) - least
