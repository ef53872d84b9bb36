"""Lazy determinization: a machine seen as a deterministic one, which is built as it is visited.

A *frontier* holds a path for each state that an input leads to: its cost above the cheapest path's,
and its *pending* output, which the other paths do not yet agree on. Of two paths to one state it
keeps the cheaper, then the one with less output, then the one whose output sorts first.
"""

from collections.abc import Hashable, Iterable
from typing import Final, NamedTuple, TypeAlias

from fstlm.automata.arrays import MachineArrays, class_of, first_arc
from fstlm.automata.bundles import COPY
from fstlm.compiled.containers import HeapItem, Map, get, mix, pair, pop, push, put
from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import NONE, Row, Struct, Table, add, ask, layout, resize
from fstlm.strings import CUT, END, Label, String

Frontier: TypeAlias = int
"""The number of a frontier. It means something only to the determinizer that gave it."""

Move: TypeAlias = tuple[String, Frontier]
"""The output that some input makes certain, and the frontier after it."""

# A frontier's numbers are, for each path, these three and then its pending output.
STATE: Final = 0
COST: Final = 1
LENGTH: Final = 2
PENDING: Final = 3

_UNKNOWN: Final = 0  # a cell of `moves` that has not been filled; a move never is 0


class FrontierPath(NamedTuple):
    pending: String
    state: Hashable
    cost: int = 0


@layout
class SequenceRow(Row):
    """An output or a frontier."""

    start: int  # in `numbers`
    end: int
    moves: int  # where a frontier's row starts in `moves`; NONE until it is first left


@layout
class PathRow(Row):
    state: int
    cost: int
    start: int  # of its output in `written`
    length: int


@layout
class Determinizer(Struct):
    """It only grows. Its owner bounds it, by going on with `renewed` once `size` is too much."""

    machine: MachineArrays
    width: int
    first_move: int
    sequences: Table[SequenceRow]
    numbers: Table[int]
    by_digest: Map
    moves: Table[int]  # a row for each frontier and a cell for each label: pair(frontier, output)
    # For the move that is being worked out.
    paths: Table[PathRow]
    written: Table[int]
    by_state: Table[HeapItem]
    best: Table[int]

    def __init__(self, machine: MachineArrays) -> None:
        super().__init__()
        self.machine, self.codes, self.width = machine, machine.codes, machine.codes.width
        self.lock = machine.codes.lock
        self._strings: dict[int, String] = {}
        self.sequences.extend([(0, 0, NONE)])  # so that no frontier is number 0
        self.first_move = self._agree(FrontierPath(*start) for start in machine.machine.starts)

    @property
    def start(self) -> Move:
        """What is certain before any input."""
        move = self._decode(self.first_move)
        assert move is not None, "a machine that accepts nothing is refused before it is run"
        return move

    @property
    def size(self) -> int:
        """In words of memory."""
        return words_held(self)

    def renewed(self) -> "Determinizer":
        """An empty one for the same machine."""
        old = self.machine
        return Determinizer(MachineArrays(old.machine, old.codes) if old.is_lazy else old)

    def adopt(self, frontier: Frontier, other: "Determinizer") -> Frontier:
        """This determinizer's number for a frontier of another."""
        return frontier if other is self else self.frontier(other.paths_of(frontier))

    def frontier(self, paths: Iterable[FrontierPath]) -> Frontier:
        """The frontier of some paths that agree on no output."""
        with self.lock:
            return self._agree(paths) >> 32

    def paths_of(self, frontier: Frontier) -> list[FrontierPath]:
        numbers, paths, at = self._numbers(frontier), [], 0
        while at < len(numbers):
            state, cost, length = numbers[at : at + PENDING]
            at += PENDING + length
            pending = tuple(map(self.codes.label, numbers[at - length : at]))
            paths.append(FrontierPath(pending, self.machine.state(state), cost))
        return paths

    def read(self, frontier: Frontier, labels: Iterable[Label]) -> Move | None:
        """None if the machine rejects the labels."""
        output: list[Label] = []
        for code in map(self.codes.code, labels):
            with self.lock:
                move = self._decode(step(self, frontier, code)) if code < self.width else None
            if move is None:
                return None
            output += move[0]
            frontier = move[1]
        return tuple(output), frontier

    def find_move(self, frontier: int, code: int) -> int:
        """Fills an empty cell. Through Python, or Numba would compile it again for each caller."""
        return _find_move(self, frontier, code)

    def ending(self, frontier: Frontier) -> String | None:
        """The rest of the output, with END, if the input stops here."""
        with self.lock:
            found = ending(self, frontier)
        return None if found == NONE else self.string(found)

    def string(self, output: int) -> String:
        if output not in self._strings:
            self._strings[output] = tuple(map(self.codes.label, self._numbers(output)))
        return self._strings[output]

    def _numbers(self, sequence: int) -> list[int]:
        with self.lock:
            row = self.sequences[sequence]
            return list(self.numbers.read(row.start, row.end - row.start).tolist())

    def _decode(self, move: int) -> Move | None:
        return None if move == NONE else (self.string(move & 0xFFFFFFFF), move >> 32)

    def _agree(self, paths: Iterable[FrontierPath]) -> int:
        self.paths.size = self.written.size = 0
        for pending, state, cost in paths:
            start = self.written.extend(list(map(self.codes.code, pending)))
            self.paths.extend([(self.machine.number(state), cost, start, len(pending))])
        return _agree(self)


@compiled
def intern(d: Determinizer, start: int) -> int:
    """The number of the sequence that has been added to `numbers` from `start` on."""
    length, digest = len(d.numbers) - start, 0
    for index in range(start, start + length):
        digest = mix(digest, d.numbers[index])
    while True:
        found = get(d.by_digest, digest)
        if found == NONE:
            return put(d.by_digest, digest, add(d.sequences, start, start + length, NONE))
        known, same = d.sequences[found], 0
        if known.end - known.start == length:
            while same < length and d.numbers[known.start + same] == d.numbers[start + same]:
                same += 1
            if same == length:
                d.numbers.size = start
                return found
        digest += 1


@compiled
def _shared(d: Determinizer, one: PathRow, other: PathRow, most: int) -> int:
    """How many symbols, up to `most`, the outputs of two paths start with in common."""
    length = 0
    while length < most and d.written[one.start + length] == d.written[other.start + length]:
        length += 1
    return length


@compiled
def _is_better(d: Determinizer, one: PathRow, other: PathRow) -> bool:
    if one.cost != other.cost:
        return one.cost < other.cost
    if one.length != other.length:
        return one.length < other.length
    at = _shared(d, one, other, one.length)
    return at < one.length and d.written[one.start + at] < d.written[other.start + at]


@kernel
def _agree(d: Determinizer) -> int:
    """The move that `paths` come to; NONE if there is no path."""
    if not len(d.paths):
        return NONE
    d.best.size = d.by_state.size = 0
    for index in range(len(d.paths)):
        push(d.by_state, float(d.paths[index].state), index)
    while len(d.by_state):
        index, last = pop(d.by_state), len(d.best) - 1
        if last < 0 or d.paths[d.best[last]].state != d.paths[index].state:
            add(d.best, index)
        elif _is_better(d, d.paths[index], d.paths[d.best[last]]):
            d.best[last] = index
    first = d.paths[d.best[0]]
    agreed, cost = first.length, first.cost
    for index in range(len(d.best)):
        path = d.paths[d.best[index]]
        agreed, cost = _shared(d, first, path, min(agreed, path.length)), min(cost, path.cost)
    start = len(d.numbers)
    for offset in range(agreed):
        add(d.numbers, d.written[first.start + offset])
    output = intern(d, start)
    start = len(d.numbers)
    for index in range(len(d.best)):
        path, at = d.paths[d.best[index]], len(d.numbers)
        resize(d.numbers, at + PENDING + path.length - agreed)
        d.numbers[at + STATE], d.numbers[at + COST] = path.state, path.cost - cost
        d.numbers[at + LENGTH] = path.length - agreed
        for offset in range(path.length - agreed):
            d.numbers[at + PENDING + offset] = d.written[path.start + agreed + offset]
    return pair(intern(d, start), output)


@kernel
def _find_move(d: Determinizer, frontier: int, label: int) -> int:
    machine, label_class = d.machine, class_of(d.machine, label)
    d.paths.size = d.written.size = 0
    at, end = d.sequences[frontier].start, d.sequences[frontier].end
    while at < end:
        state, after = d.numbers[at + STATE], at + PENDING + d.numbers[at + LENGTH]
        is_cut = after > at + PENDING and d.numbers[after - 1] == CUT
        for index in range(first_arc(machine, state, label_class), len(machine.arcs)):
            arc, start = machine.arcs[index], len(d.written)
            if arc.state != state or arc.label_class != label_class:
                break
            for offset in range(at + PENDING, after):
                add(d.written, d.numbers[offset])
            for offset in range(arc.output, arc.output + (0 if is_cut else arc.length)):
                symbol = machine.outputs[offset]
                add(d.written, label if symbol == COPY else symbol)
            cost = d.numbers[at + COST] + arc.cost
            add(d.paths, arc.successor, cost, start, len(d.written) - start)
        at = after
    return _agree(d)


@kernel
def step(d: Determinizer, frontier: int, label: int) -> int:
    """The move on a label, as pair(frontier, output); NONE if the machine rejects it."""
    row = d.sequences[frontier]
    if row.moves == NONE:
        resize(d.moves, len(d.moves) + d.width)
        row.moves = len(d.moves) - d.width
    if d.moves[row.moves + label] == _UNKNOWN:
        d.moves[row.moves + label] = ask(d, "find_move", frontier, label)
    return d.moves[row.moves + label]


@kernel
def ending(d: Determinizer, frontier: int) -> int:
    """The output, with END, of the cheapest path that may stop here; NONE if there is none."""
    d.paths.size = d.written.size = 0
    at, end, best = d.sequences[frontier].start, d.sequences[frontier].end, NONE
    while at < end:
        length = d.numbers[at + LENGTH]
        if d.machine.states[d.numbers[at + STATE]].is_final:
            index = add(d.paths, 0, d.numbers[at + COST], len(d.written), length)
            for offset in range(at + PENDING, at + PENDING + length):
                add(d.written, d.numbers[offset])
            if best == NONE or _is_better(d, d.paths[index], d.paths[best]):
                best = index
        at += PENDING + length
    if best == NONE:
        return NONE
    start = len(d.numbers)
    for offset in range(d.paths[best].length):
        add(d.numbers, d.written[d.paths[best].start + offset])
    add(d.numbers, END)
    return intern(d, start)


@kernel
def longest_pending(d: Determinizer, frontier: int, without_cut: bool) -> int:
    """The most symbols that one of a frontier's paths holds back."""
    at, end, longest = d.sequences[frontier].start, d.sequences[frontier].end, 0
    while at < end:
        length = d.numbers[at + LENGTH]
        at += PENDING + length
        is_cut = without_cut and length > 0 and d.numbers[at - 1] == CUT
        longest = max(longest, length - is_cut)
    return longest


@kernel
def words_held(d: Determinizer) -> int:
    """Roughly, with what a lazy machine has grown to."""
    return len(d.moves) + len(d.numbers) + 10 * len(d.machine.arcs) * d.machine.is_lazy
