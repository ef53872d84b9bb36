"""Chooses the tokens of one pass and what each sees, by following ancestors within a segment."""

from collections import deque
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fstlm.neural.hici.settings import Settings
from fstlm.sources.source import Context

# A pass sees two segments, and this many columns for each token that it may run.
_COLUMNS_PER_ROW = 4


class Lineage:
    """A source's contexts as one tree with the prompt above it, in the model's own ids."""

    def __init__(self, start: Context, ids: Sequence[int], opening: Sequence[int]) -> None:
        self._start, self._ids, self._opening = start, ids, opening
        self._above: Context | None = None
        for position in range(len(opening) - 1):
            self._above = Context(self._above, -1)
            self._above.depth = position - (len(opening) - 1)

    def parent(self, node: Context) -> Context | None:
        return self._above if node is self._start else node.parent

    def position(self, node: Context) -> int:
        return len(self._opening) - 1 + node.depth

    def id(self, node: Context) -> int:
        return self._ids[node.token] if node.depth > 0 else self._opening[node.depth - 1]


class Goal(NamedTuple):
    node: Context
    closes: bool  # its summary is wanted, and not its logits


class _Path(NamedTuple):
    """A chain of columns that starts at `first`. `above` holds its ancestors in the segment."""

    first: int
    above: NDArray[np.int64]
    opener: Context | None


class Plan:
    """The tokens of one pass, and the keys and summaries that they attend to.

    A segment's *opener* is the last node of the previous segment, which holds that one's summary.

    Attributes:
        rows: The tokens to run.
        columns: The number of each of those tokens, and of their ancestors in their segments.
        openers: The number of each opener whose summary the pass needs.
        closers: The openers whose summary the pass must compute. Each follows its own opener.
    """

    def __init__(
        self,
        lineage: Lineage,
        settings: Settings,
        cached: Container[Context],
        summarised: Container[Context],
        most_rows: int,
    ) -> None:
        self._lineage, self._cached, self._summarised = lineage, cached, summarised
        self._size, self._most_rows = settings.segment, most_rows
        self._carried = settings.slots + settings.earlier_tokens  # the entries of a summary
        self.rows: dict[Context, None] = {}
        self.columns: dict[Context, int] = {}
        self.openers: dict[Context, int] = {}
        self.closers: list[Context] = []
        self._paths: list[_Path] = []  # for each column

    def take(self, waiting: deque[Goal], pending: Container[Context]) -> None:
        """Takes goals from the queue until the pass is full. A summary they need goes first."""
        while waiting and not self._full():
            node, closes = waiting[0]
            if self._has_summary(node) if closes else node not in pending:
                waiting.popleft()
            elif self._reach(node, waiting):
                self.rows[waiting.popleft().node] = None
                if closes:
                    self.closers.append(node)
                    self.openers[node] = len(self.openers)

    def _full(self) -> bool:
        seen = len(self.columns) + self._carried * len(self.openers)
        summarised = self._size * len(self.closers)
        most = _COLUMNS_PER_ROW * self._most_rows + 2 * self._size
        return len(self.rows) >= self._most_rows or seen >= most or summarised >= 4 * most

    def _has_summary(self, node: Context) -> bool:
        return node in self.openers or node in self._summarised

    def _reach(self, goal: Context, waiting: deque[Goal]) -> bool:
        """Adds the path to a node. Returns False if it lacks a summary or the pass is full."""
        unseen = []
        node: Context | None = goal
        for _ in range(self._lineage.position(goal) % self._size + 1):
            assert node is not None
            if node in self.columns:
                path = _Path(len(self.columns), self.seen_by(node), self.opener(node))
                break
            unseen.append(node)
            node = self._lineage.parent(node)
        else:
            path = _Path(len(self.columns), np.arange(0), node if self._carried else None)
        if path.opener is not None:
            if not self._has_summary(path.opener):
                waiting.appendleft(Goal(path.opener, closes=True))
                return False
            self.openers.setdefault(path.opener, len(self.openers))
        for node in reversed(unseen):
            if node not in self._cached:
                if len(self.rows) >= self._most_rows:
                    return False
                self.rows[node] = None
            self.columns[node] = len(self.columns)
            self._paths.append(path)
        return True

    def opener(self, node: Context) -> Context | None:
        return self._paths[self.columns[node]].opener

    def seen_by(self, node: Context) -> NDArray[np.int64]:
        """Returns the columns that a node sees: itself and its ancestors in its segment."""
        column = self.columns[node]
        path = self._paths[column]
        return np.concatenate([path.above, np.arange(path.first, column + 1)])

    def columns_seen(self) -> NDArray[np.bool_]:
        """Returns the mask of the shape (rows, columns)."""
        sees = np.zeros((len(self.rows), len(self.columns)), bool)
        for row, node in zip(sees, self.rows, strict=True):
            row[self.seen_by(node)] = True
        return sees

    def openers_seen(self) -> NDArray[np.bool_]:
        """Returns the mask of the shape (rows, openers)."""
        own = [-1 if (x := self.opener(node)) is None else self.openers[x] for node in self.rows]
        sees: NDArray[np.bool_] = np.array(own)[:, None] == np.arange(len(self.openers))
        return sees
