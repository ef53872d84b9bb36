"""The one traversal: the token trie and the machine together, against an acceptor of output.

It finds what one more token does to the *precover* of a prefix of the target: the set of source
strings whose output starts with that prefix. In plain form it is

    def traverse(node, position, frontier):
        for child in node.children:
            output, after = step(frontier, child.label)
            if output covers the prefix:
                quotient.append(child.tokens)
            elif output stays on target:
                edges += the tokens that end at child
                traverse(child, position + len(output), after)

The *quotient* is the ranges of tokens after which every continuation covers the prefix. The
*remainder* is the end of the string, where that covers it. The test for "every continuation" is
*universality*. A pipeline's machine is total, so each frontier as a whole is universal, and the
paths that cover the prefix are taken to be universal once they are all that the frontier has. That
is the output that a move makes certain. One traversal serves every prefix that a token can reach.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.arrays import FIRST_NAME
from fstlm.automata.determinize import Determinizer, Frontier, ending, longest_pending, step
from fstlm.automata.lazy import holds_words
from fstlm.compiled.containers import Map, get, pair, put
from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import (
    NONE,
    Row,
    Struct,
    Table,
    add,
    allow_interrupt,
    ask,
    layout,
    resize,
)
from fstlm.inference.acceptor import (
    COVERED,
    Acceptor,
    at,
    can_write_target,
    cut,
    decide_pattern,
    is_boundary,
    is_event,
    read_pattern,
)
from fstlm.inference.target import Event
from fstlm.inference.trie import ROOT, Trie
from fstlm.sources.source import Distribution
from fstlm.strings import BOUNDARY, END

Site: TypeAlias = tuple[int, Frontier]
"""Where a hypothesis stands: its position in the acceptor, and its frontier."""

CACHED_ROWS = 500_000
# The walks of a lexicon, or of a machine that chooses, have thousands of edges and frontiers.
CACHE_FACTOR = 8
# Cutting a lexicon's frontiers would make them anew for each target, and they are finite anyway.
_LONGEST_WORD = 48  # symbols

NO_TOKEN: Final = -1  # on the way to a site that a context reaches by itself
REMAINDER: Final = -1  # in place of a node of the trie: the end of the string
MATCH: Final = END  # the symbol of a pattern's one event, at position 0


@layout
class EdgeRow(Row):
    """A token that stays on target, and where it leads. It is *silent* if it writes nothing."""

    token: int
    position: int
    frontier: int


@layout
class EventRow(Row):
    position: int
    symbol: int
    last_range: int


@layout
class RangeRow(Row):
    """Tokens in the quotient of an event, or its remainder."""

    event: int  # counted from the walk's first; one past its last for the rest
    low: int
    high: int
    node: int
    position: int  # before the node's move
    output: int  # of that move
    frontier: int  # after it


@layout
class WalkRow(Row):
    """Everything that one more token, or the end, can do from a site. Contexts share it."""

    position: int
    first_edge: int
    edges: int
    first_event: int
    events: int
    first_range: int
    ranges: int
    silent: int  # edges
    sees_end: bool  # if so, the walk would differ for a longer target


class Walk(NamedTuple):
    """A copy of a walk's rows, for Python."""

    edges: NDArray[Any]
    events: list[Event]
    ranges: NDArray[Any]
    sees_end: bool

    def sites(self) -> list[Site]:
        """Where each edge leads."""
        return [(position, frontier) for _, position, frontier in self.edges.tolist()]

    def quotient(self, event: Event) -> NDArray[Any]:
        """Returns the ranges that cause one of `events`, with the remainder if that does too."""
        return np.asarray(self.ranges[self.ranges["event"] == self.events.index(event)])

    def sums(self, distribution: Distribution) -> NDArray[np.float64]:
        """The probability of each range."""
        if not len(self.ranges):
            return np.zeros(0)
        bounds = np.stack([self.ranges["low"], self.ranges["high"]], 1).ravel()
        low, high = bounds.min(), bounds.max()
        return np.add.reduceat(np.append(distribution[low:high], 0.0), bounds - low)[::2]


@layout
class Walker(Struct):
    """Makes walks and keeps them. With `keeps_nodes`, neighbouring ranges are not joined."""

    determinizer: Determinizer
    trie: Trie
    acceptor: Acceptor
    keeps_nodes: bool
    uncut: int  # so many pending symbols are left as they are
    walks: Table[WalkRow]
    edges: Table[EdgeRow]
    events: Table[EventRow]
    ranges: Table[RangeRow]
    by_site: Map
    cut_frontiers: Map  # by site: twice the frontier, and one more if cutting it saw the end
    by_event: Map  # for the walk that is being made
    stack: Table[EdgeRow]  # the site at each depth of the trie; or tokens to follow

    def __init__(
        self, determinizer: Determinizer, trie: Trie, acceptor: Acceptor, keeps_nodes: bool = False
    ) -> None:
        super().__init__()
        self.determinizer, self.trie, self.acceptor = determinizer, trie, acceptor
        self.keeps_nodes = keeps_nodes
        self.holds_words = holds_words(determinizer.front.machine)
        self.uncut, self._room = (_LONGEST_WORD, CACHE_FACTOR) if self.holds_words else (0, 1)

    def make_room(self, other_rows: int = 0) -> bool:
        """Forgets its walks if they are many, and returns whether it did. Their indices expire."""
        if len(self.edges) + len(self.ranges) + other_rows <= CACHED_ROWS * self._room:
            return False
        self.walks.size = self.edges.size = self.events.size = self.ranges.size = 0
        self.by_site.entries.size = self.cut_frontiers.entries.size = 0
        self.acceptor.coreachable.entries.size = 0
        return True

    def start(self) -> Walk:
        """What happens before any input. Its one edge, if it has any, leads to the first site."""
        with self.determinizer.lock:
            return self._copy(_start(self))

    def walk(self, site: Site, node: int = ROOT) -> Walk:
        """Returns the walk from a site for the tokens under a node. The root's includes the end."""
        with self.determinizer.lock:
            index = walk_from(self, *site) if node == ROOT else traverse(self, *site, node)
        return self._copy(index)

    def make_walk(self, position: int, frontier: int) -> int:
        """Runs `traverse` through Python, or Numba would compile it again for each caller."""
        return traverse(self, position, frontier, ROOT)

    def follow(self, site: Site, tokens: Sequence[int]) -> list[Site]:
        """Where each token in turn leads, as far as they stay on target."""
        self.stack.size = 0
        self.stack.extend([(token, 0, 0) for token in tokens])
        with self.determinizer.lock:
            rows = self.stack.read(0, _follow(self, *site))
        return [(position, frontier) for _, position, frontier in rows.tolist()]

    def _copy(self, index: int) -> Walk:
        row = self.walks[index]
        events = self.events.read(row.first_event, row.events)
        symbols = events["symbol"].tolist()
        if max(symbols, default=0) >= FIRST_NAME:
            symbols = list(map(self.determinizer.codes.label, symbols))
        ranges = self.ranges.read(row.first_range, row.ranges)
        return Walk(
            self.edges.read(row.first_edge, row.edges),
            list(zip(events["position"].tolist(), symbols, strict=True)),
            ranges[ranges["event"] < row.events] if row.silent else ranges,
            row.sees_end,
        )


@compiled
def _begin(w: Walker, position: int) -> WalkRow:
    w.by_event.entries.size, w.acceptor.saw_end = 0, False
    index = add(
        w.walks,
        position,
        first_edge=len(w.edges),
        first_event=len(w.events),
        first_range=len(w.ranges),
    )
    return w.walks[index]


@compiled
def _finish(w: Walker, walk: WalkRow) -> int:
    walk.edges, walk.events = len(w.edges) - walk.first_edge, len(w.events) - walk.first_event
    walk.ranges, walk.sees_end = len(w.ranges) - walk.first_range, w.acceptor.saw_end
    return len(w.walks) - 1


@compiled
def _cover(w: Walker, reached: int, symbol: int, node: int, position: int, move: int) -> None:
    """Puts a node's tokens in the quotient of an event, or the end in its remainder."""
    low, high = w.trie.eos, w.trie.eos + 1
    if node != REMAINDER:
        low, high = w.trie.nodes[node].low, w.trie.nodes[node].high
    index = get(w.by_event, pair(reached, symbol))
    if index == NONE:
        index = put(w.by_event, pair(reached, symbol), add(w.events, reached, symbol, NONE))
    event = w.events[index]
    if event.last_range != NONE and not w.keeps_nodes and w.ranges[event.last_range].high == low:
        w.ranges[event.last_range].high = high
    else:
        index -= w.walks[len(w.walks) - 1].first_event
        output, frontier = move & 0xFFFFFFFF, move >> 32
        event.last_range = add(w.ranges, index, low, high, node, position, output, frontier)


@compiled
def _write(w: Walker, position: int, move: int, node: int) -> int:
    """Records the events that a move's output brings about. Returns the site after it, or NONE."""
    d, acceptor, reached = w.determinizer, w.acceptor, position
    output, frontier = d.sequences[move & 0xFFFFFFFF], move >> 32
    for index in range(output.start, output.end):
        symbol = d.numbers[index]
        if acceptor.is_pattern:
            reached = read_pattern(acceptor, reached, symbol)
            if reached < 0:
                break
            continue
        row = at(acceptor, reached)
        if row.is_boundary and is_boundary(symbol):
            _cover(w, reached, BOUNDARY, node, position, move)
        if is_event(acceptor, reached, symbol):
            _cover(w, reached, symbol, node, position, move)
        if symbol != row.symbol or reached == acceptor.length:
            return NONE
        reached += 1
    if acceptor.is_pattern:
        if reached >= 0:
            reached = decide_pattern(acceptor, d, reached, frontier)
        if reached == COVERED:
            _cover(w, 0, MATCH, node, position, move)
        return pair(reached, frontier) if reached >= 0 else NONE
    if not can_write_target(acceptor, d, reached, frontier, True):
        return NONE
    if w.uncut and longest_pending(d, frontier, False) <= w.uncut:
        return pair(reached, frontier)
    known = get(w.cut_frontiers, pair(reached, frontier))
    if known == NONE:
        saw_end, acceptor.saw_end = acceptor.saw_end, False
        known = 2 * cut(acceptor, d, reached, frontier) + acceptor.saw_end
        put(w.cut_frontiers, pair(reached, frontier), known)
        acceptor.saw_end = saw_end
    acceptor.saw_end = acceptor.saw_end or known & 1 == 1
    return pair(reached, known >> 1)


@compiled
def _leaves_target(w: Walker, position: int, move: int) -> bool:
    """Whether a move's first symbol is plainly wrong, as most are. It only saves `_write` time."""
    acceptor, output = w.acceptor, w.determinizer.sequences[move & 0xFFFFFFFF]
    if acceptor.is_pattern or output.start == output.end or position == acceptor.length:
        return False
    row, symbol = at(acceptor, position), w.determinizer.numbers[output.start]
    return not (symbol == row.symbol or row.has_rivals or is_boundary(symbol))


@compiled
def _add_rest(w: Walker, walk: WalkRow) -> None:
    """Adds the ranges between the silent tokens, whose mass leaves a loop of silent tokens."""
    rest, low = len(w.events) - walk.first_event, 0
    for index in range(walk.first_edge, len(w.edges)):
        edge = w.edges[index]
        if edge.position == walk.position:
            if low < edge.token:
                add(w.ranges, rest, low, edge.token)
            low = edge.token + 1
    add(w.ranges, rest, low, w.trie.eos + 1)


@kernel
def traverse(w: Walker, position: int, frontier: int, root: int) -> int:
    """Makes the walk from a site for the tokens under a node, and returns its index."""
    allow_interrupt()
    d, nodes, walk = w.determinizer, w.trie.nodes, _begin(w, position)
    resize(w.stack, w.trie.depth + 1)
    index, end, site = root, root + nodes[root].size, pair(position, frontier)
    while index < end:
        node = nodes[index]
        if index > root:
            parent = w.stack[node.depth - 1]
            move = step(d, parent.frontier, node.label)
            is_dead = move == NONE or _leaves_target(w, parent.position, move)
            site = NONE if is_dead else _write(w, parent.position, move, index)
        if site == NONE:
            index += node.size
            continue
        here = w.stack[node.depth]
        here.position, here.frontier = site >> 32, site & 0xFFFFFFFF
        for token in range(node.low, node.split):
            add(w.edges, token, here.position, here.frontier)
            walk.silent += here.position == position
        index += 1
    last = ending(d, frontier) if root == ROOT else NONE
    if last != NONE:
        _write(w, position, pair(frontier, last), REMAINDER)
    if walk.silent and not w.acceptor.is_pattern:
        _add_rest(w, walk)
    return _finish(w, walk)


@kernel
def walk_from(w: Walker, position: int, frontier: int) -> int:
    """The index of the walk from a site for all tokens, which is made only once."""
    index = get(w.by_site, pair(position, frontier))
    if index == NONE:
        index = ask(w, "make_walk", position, frontier)
        put(w.by_site, pair(position, frontier), index)
    return index


@kernel
def _start(w: Walker) -> int:
    walk = _begin(w, 0)
    site = _write(w, 0, w.determinizer.first_move, ROOT)
    if site != NONE:
        add(w.edges, NO_TOKEN, site >> 32, site & 0xFFFFFFFF)
    return _finish(w, walk)


@kernel
def _follow(w: Walker, position: int, frontier: int) -> int:
    """Fills in the site after each token of `stack`, and returns how many have one."""
    _begin(w, position)
    for count in range(len(w.stack)):
        edge = w.stack[count]
        spelling = w.trie.spellings[edge.token]
        for index in range(spelling.start, spelling.start + spelling.length):
            move = step(w.determinizer, frontier, w.trie.labels[index])
            site = NONE if move == NONE else _write(w, position, move, ROOT)
            if site == NONE:
                return count
            position, frontier = site >> 32, site & 0xFFFFFFFF
        edge.position, edge.frontier = position, frontier
    return len(w.stack)
