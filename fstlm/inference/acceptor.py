"""Acceptors, against which a traversal checks a machine's output: a target, or a pattern.

An acceptor's state is a *position*: how much of the target has been written, or the number of the
pattern's state. The empty target that asks about every following symbol accepts anything.
"""

from collections.abc import Collection
from typing import Final

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.arrays import BITS, FIRST_NAME, Codes, MachineArrays, class_of
from fstlm.automata.bundles import COPY
from fstlm.automata.determinize import (
    LENGTH,
    PENDING,
    STATE,
    Determinizer,
    intern,
    longest_pending,
    note_origin,
)
from fstlm.automata.patterns import Pattern, Progress
from fstlm.compiled.containers import Map, get, pair, put
from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import NONE, Row, Struct, Table, add, ask, layout
from fstlm.inference.target import Target
from fstlm.strings import BOUNDARIES, CUT, END, WHITESPACE, Label

COVERED: Final = -2  # in place of a position: the output is sure to be accepted

_WHITESPACE: Final = sum(1 << byte for byte in WHITESPACE)
_BOUNDARY_BITS: Final = sum({1 << int(symbol) % BITS for symbol in BOUNDARIES})
# Beyond pending output, trimming looks at most this many symbols ahead, and at this many pairs of a
# state and a position.
_FURTHEST, _MOST_PAIRS = 32, 2_000


@layout
class PositionRow(Row):
    symbol: int
    is_asked: bool  # the prefix that ends here will be read
    is_boundary: bool
    has_rivals: bool
    is_goal: bool  # writing a wanted symbol here changes a result, whatever follows


@layout
class Acceptor(Struct):
    is_pattern: bool
    saw_end: bool  # something has depended on where the target ends
    overhang: int  # the most pending symbols kept beyond the target's end, or for a pattern
    # Only for a target.
    first: int  # the position of the first row
    length: int
    is_open: bool
    positions: Table[PositionRow]
    following: Table[int]
    coreachable: Map  # whether a state can write the target from a position to the next goal
    queue: Map
    # Only for a pattern: its transitions, by position and symbol.
    cells: Map


class TargetAcceptor(Acceptor):
    """A target's acceptor, for traversals that start at the position `first` or later."""

    def __init__(self, target: Target, codes: Codes, first: int) -> None:
        super().__init__()
        self.first, self.length, self.is_open = first, target.length, target.is_open
        symbols = target.symbols[first:]
        rows = np.zeros(len(symbols) + 1, self.positions.dtype)
        rows["symbol"][:-1] = (
            memoryview(symbols) if isinstance(symbols, bytes) else list(map(codes.code, symbols))
        )
        rows["symbol"][-1] = CUT
        if target.rivals:
            rows["has_rivals"][max(target.rivals_from - first, 0) :] = True
        rows["has_rivals"][-1] = target.following is None
        if target.boundaries:
            rows["is_boundary"][self._rows(target.boundaries)] = True
        if target.asked is None:
            rows["is_asked"] = rows["is_goal"] = True
        else:
            rows["is_asked"][self._rows(target.asked)] = True
            goals = rows["is_goal"]
            goals[:] = np.roll(rows["is_asked"], -1) | rows["is_boundary"] | rows["has_rivals"]
            goals[-1 if target.following else -2 :] = True
        self.positions.extend(rows)
        self.following.extend(list(map(codes.code, target.following or ())))

    def _rows(self, positions: Collection[int]) -> NDArray[np.int64]:
        found = np.fromiter(positions, np.int64)
        return found[(found >= self.first) & (found <= self.length)] - self.first


class PatternAcceptor(Acceptor):
    def __init__(self, pattern: Pattern, codes: Codes) -> None:
        super().__init__()
        self.is_pattern, self._pattern, self._codes = True, pattern, codes
        self._progress: list[Progress] = []
        self._numbers: dict[Progress, int] = {}

    def position(self, output: Collection[Label]) -> int:
        """Returns the position after some output."""
        return self._number(self._pattern.read(self._pattern.start, output))

    def fill_cell(self, position: int, code: int) -> int:
        return self._number(self._pattern.read(self._progress[position], [self._codes.label(code)]))

    def _number(self, progress: Progress) -> int:
        if isinstance(progress, bool):
            return COVERED if progress else NONE
        if progress not in self._numbers:
            self._numbers[progress] = len(self._progress)
            self._progress.append(progress)
        return self._numbers[progress]


@compiled
def read_pattern(acceptor: Acceptor, position: int, symbol: int) -> int:
    """The position after a symbol; COVERED if there is a match, and NONE if there can be none."""
    cell = get(acceptor.cells, pair(position, symbol))
    if cell == NONE:
        found = ask(acceptor, "fill_cell", position, symbol)
        cell = put(acceptor.cells, pair(position, symbol), found - COVERED)
    return cell + COVERED


@compiled
def at(acceptor: Acceptor, position: int) -> PositionRow:
    if position == acceptor.length:
        acceptor.saw_end = True
    return acceptor.positions[position - acceptor.first]


@compiled
def is_boundary(symbol: int) -> bool:
    return symbol == END or (0 <= symbol < BITS and _WHITESPACE >> symbol & 1 == 1)


@compiled
def is_event(acceptor: Acceptor, position: int, symbol: int) -> bool:
    """Whether the target asks about exactly this symbol at a position."""
    row = at(acceptor, position)
    if row.has_rivals or symbol == row.symbol:
        return symbol != CUT
    if position == acceptor.length:
        for index in range(len(acceptor.following)):
            if acceptor.following[index] == symbol:
                return True
    return False


@compiled
def _toward_goal(acceptor: Acceptor, position: int, symbol: int) -> int:
    """The position after a symbol; COVERED if it reaches a goal, and NONE if it does not matter."""
    row = at(acceptor, position)
    if is_event(acceptor, position, symbol) or (row.is_boundary and is_boundary(symbol)):
        return COVERED if row.is_goal else position + 1
    return NONE


@compiled
def _wanted_bits(acceptor: Acceptor, position: int) -> int:
    row = at(acceptor, position)
    if row.has_rivals or (position == acceptor.length and len(acceptor.following) > 0):
        return -1
    own = 0 if position == acceptor.length else 1 << row.symbol % BITS
    return own | _BOUNDARY_BITS if row.is_boundary else own


@compiled
def _is_coreachable(acceptor: Acceptor, machine: MachineArrays, origin: int) -> bool:
    """Whether a path from pair(state, position) writes the target as far as the next goal.

    The search is breadth first. Each entry of the queue holds the index of the one before it.
    """
    queue, index, found = acceptor.queue, 0, False
    queue.entries.size = 0
    put(queue, origin, 0)
    while index < len(queue.entries) and not found:
        key = queue.entries[index].key
        state, position = machine.states[key >> 32], key & 0xFFFFFFFF
        found = index > _MOST_PAIRS or (
            state.is_final and _toward_goal(acceptor, position, END) != NONE
        )
        may_write = state.firsts & _wanted_bits(acceptor, position)
        for number in range(state.first_arc, state.end_arc if may_write else 0):
            arc, reached = machine.arcs[number], position
            for offset in range(arc.output, arc.output + arc.length):
                symbol, row = machine.outputs[offset], at(acceptor, reached)
                if symbol != COPY:
                    reached = _toward_goal(acceptor, reached, symbol)
                elif row.has_rivals or row.is_boundary or reached == acceptor.length:
                    reached = COVERED
                elif class_of(machine, row.symbol) == arc.label_class:
                    reached = _toward_goal(acceptor, reached, row.symbol)
                else:
                    reached = NONE
                if reached % _FURTHEST == 0:
                    reached = COVERED
                if reached < 0:
                    break
            if reached != NONE:
                key = pair(arc.successor, reached)
                known = 1 if reached == COVERED else get(acceptor.coreachable, key)
                if known == 1:
                    found = True
                    break
                if known == NONE and get(queue, key) == NONE:
                    put(queue, key, index)
        index += 1
    # After a failure, no entry can reach the goal. After a success, those on its path can.
    index -= 1
    while True:
        put(acceptor.coreachable, queue.entries[index].key, int(found))
        if not index:
            return found
        index = queue.entries[index].value if found else index - 1


@compiled
def can_write_target(
    acceptor: Acceptor, d: Determinizer, position: int, frontier: int, counts_cut: bool
) -> bool:
    """Whether some path of a frontier can still change a result, however late its output comes.

    A lazy front is taken to be able to write anything.
    """
    start, end = d.sequences[frontier].start, d.sequences[frontier].end
    while start < end:
        state, reached = d.numbers[start + STATE] % len(d.machine.states), position
        after = start + PENDING + d.numbers[start + LENGTH]
        if not counts_cut and after > start + PENDING and d.numbers[after - 1] == CUT:
            reached = NONE
        for index in range(start + PENDING, after):
            if reached < 0:
                break
            reached = _toward_goal(acceptor, reached, d.numbers[index])
        if reached == COVERED:
            return True
        if reached != NONE and d.machine.states[state].firsts & _wanted_bits(acceptor, reached):
            known = get(acceptor.coreachable, pair(state, reached))
            if known == NONE:
                known = int(_is_coreachable(acceptor, d.machine, pair(state, reached)))
            if known:
                return True
        start = after
    return False


@kernel
def decide_pattern(acceptor: Acceptor, d: Determinizer, position: int, frontier: int) -> int:
    """COVERED if every path's pending output matches, NONE if none can, and else `position`."""
    start, end = d.sequences[frontier].start, d.sequences[frontier].end
    all_match = none_can = True
    longest = 0
    while start < end:
        length, reached = d.numbers[start + LENGTH], position
        for index in range(start + PENDING, start + PENDING + length):
            if reached >= 0:
                reached = read_pattern(acceptor, reached, d.numbers[index])
        all_match, none_can = all_match and reached == COVERED, none_can and reached == NONE
        start, longest = start + PENDING + length, max(longest, length)
    if all_match or none_can:
        return COVERED if all_match else NONE
    acceptor.overhang = max(acceptor.overhang, longest)
    return position


@compiled
def _in_place_of(acceptor: Acceptor, position: int, symbol: int) -> int:
    """Replaces a wrong byte by 0 or 255, on the same side of the target's, to share frontiers."""
    row = at(acceptor, position)
    asks_more = row.is_boundary or (position == acceptor.length and len(acceptor.following) > 0)
    if asks_more or not 0 <= symbol < FIRST_NAME:
        return symbol
    return 0 if symbol < row.symbol else FIRST_NAME - 1


@compiled
def cut(acceptor: Acceptor, d: Determinizer, position: int, frontier: int) -> int:
    """Returns the frontier with CUT in place of the pending output that can cause no event.

    Without this, output that depends on far later input would make every frontier new. A path that
    has left the target stays, since the others' output is not certain until it dies. Where outputs
    are compared, it keeps its first wrong symbol, which orders it against the paths that are on
    target.
    """
    start, end, first = d.sequences[frontier].start, d.sequences[frontier].end, len(d.numbers)
    if longest_pending(d, frontier, False) <= 1:
        return frontier
    while start < end:
        length, head, kept = d.numbers[start + LENGTH], len(d.numbers), 0
        while kept < length and position + kept < acceptor.length:
            if d.numbers[start + PENDING + kept] != at(acceptor, position + kept).symbol:
                break
            kept += 1
        is_cut, wanted = kept < length, NONE
        if is_cut:
            wanted = _toward_goal(acceptor, position + kept, d.numbers[start + PENDING + kept])
            if acceptor.is_open and position + kept == acceptor.length:
                acceptor.overhang = max(acceptor.overhang, length - kept)
                kept, is_cut = length, False
            elif wanted != NONE or d.machine.chooses or d.checks:
                kept += 1
        for index in range(start, start + PENDING + kept):
            add(d.numbers, d.numbers[index])
        if is_cut:
            if d.machine.chooses and wanted == NONE:
                last = len(d.numbers) - 1
                d.numbers[last] = _in_place_of(acceptor, position + kept - 1, d.numbers[last])
            add(d.numbers, CUT)
        d.numbers[head + LENGTH] = len(d.numbers) - head - PENDING
        start += PENDING + length
    found, origin = intern(d, first), d.sequences[frontier]
    note_origin(d, found, origin.parent, origin.label)
    return found
