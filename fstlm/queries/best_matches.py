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

MAX_NODES, MAX_CHEAP_NODES = 1_000, 20_000  # searched nodes, with a network and without
_MIN_TOLERANCE = 1e-9  # the relative error in a match's probability when the threshold is 0
_AT_ONCE = 16  # nodes; more would waste contexts on those that a later result rules out


class _Open(NamedTuple):
    """A move that has not been followed."""

    cost: float  # minus its log probability, given the prefix
    order: int
    parent: Node
    move: int


def best_matches(tree: MatchTree, top: int) -> list[tuple[String, float]]:
    """Returns the likeliest matches with their log probabilities given the prefix, best first."""
    return _BestFirst(tree, top).run()


class _BestFirst:
    """A best-first search that follows moves until the top matches cannot change.

    An open move's mass can go only to longer outputs, or to the best match on the way to it. So no
    match is missed once every open move is lighter than the last match wanted, and the moves that
    could still add to a match near the top have little mass in total.
    """

    def __init__(self, tree: MatchTree, top: int) -> None:
        self._tree, self._top, self._order = tree, top, count()
        self._found: dict[String, float] = {}
        self._heap: list[_Open] = []
        self._deeper: list[_Open] = []  # greedy paths, so that a broad pattern finishes a match
        self._by_match: dict[String, dict[int, _Open]] = {}
        self._taken: set[int] = set()
        self._tolerance = math.log(max(tree.settings.threshold, _MIN_TOLERANCE))

    def run(self) -> list[tuple[String, float]]:
        tree = self._tree
        limit = max(MAX_NODES if tree.source.batch_size else MAX_CHEAP_NODES, 30 * self._top)
        self._open(tree.root)
        while batch := self._heaviest() or self._unsettled():
            if tree.searches >= limit or max(x.parent.depth for x in batch) >= MAX_SYMBOLS:
                self._report_limit(batch)
                break
            self._taken.update(entry.order for entry in batch)
            nodes = [tree.child(entry.parent, entry.move) for entry in batch]
            tree.search(nodes)
            followed, self._deeper = self._deeper or batch[: _AT_ONCE // 2], []
            for entry, node in zip(batch, nodes, strict=True):
                if node.match is not None:
                    del self._by_match[node.match][entry.order]
                if (entries := self._open(node)) and entry in followed:
                    self._deeper.append(min(entries))
        return heapq.nlargest(self._top, self._found.items(), key=lambda item: item[1])

    def _open(self, node: Node) -> list[_Open]:
        """Records a searched node's final matches, and queues and returns its other moves."""
        assert node.moves is not None
        logp = node.logprob - self._tree.root.logprob
        entries, logps = [], (node.logps + logp).tolist()
        for index, ((label, selection), own) in enumerate(zip(node.moves, logps, strict=True)):
            match = (*node.text, label or 0)[: selection.length or 0]
            if selection.state is None:
                self._found[match] = log_add(self._found.get(match, -math.inf), own)
                continue
            entries.append(entry := _Open(-own, next(self._order), node, index))
            heapq.heappush(self._heap, entry)
            if selection.length is not None:
                self._by_match.setdefault(match, {})[entry.order] = entry
        return entries

    def _cutoff(self) -> float:
        """Returns the log probability that a match needs to enter the list."""
        best = heapq.nlargest(self._top, self._found.values())
        return best[-1] if len(best) == self._top else -math.inf

    def _heaviest(self) -> list[_Open]:
        cutoff, heap = self._cutoff(), self._heap
        self._deeper = [entry for entry in self._deeper if -entry.cost > cutoff]
        batch = {entry.order: entry for entry in self._deeper}
        while heap and -heap[0].cost > cutoff and len(batch) < _AT_ONCE:
            if (entry := heapq.heappop(heap)).order not in self._taken:
                batch[entry.order] = entry
        return list(batch.values())

    def _unsettled(self) -> list[_Open]:
        """Returns the heaviest moves that could still add much to a match near the top."""
        cutoff, batch = self._cutoff(), []
        for match, entries in self._by_match.items():
            known, pending = self._found.get(match, -math.inf), _total(entries)
            if log_add(known, pending) > cutoff and pending > known + self._tolerance:
                heaviest = heapq.nsmallest(_AT_ONCE, entries.values())
                least = known + self._tolerance - math.log(len(entries))
                batch += [entry for entry in heaviest if -entry.cost >= least]
        return batch[: self._tree.width]

    def _report_limit(self, batch: list[_Open]) -> None:
        stop = f"the search for the best matches stopped after {self._tree.searches:,} outputs"
        if not self._found:
            raise LimitError(f"{stop}, before it had finished one; bound the pattern's length")
        heaviest = -min(batch).cost  # of all open moves, if any is above the cutoff
        most = math.exp(max([heaviest, *map(_total, self._by_match.values())]))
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
