"""Lazy determinization: a machine seen as a deterministic one, which is built as it is visited.

A *frontier* holds a path for each state that an input leads to: its cost above the cheapest path's,
and its *pending* output, which the other paths do not yet agree on. Of two paths to one state it
keeps the cheaper, then the one with less output, then the one whose output sorts first.

The machine has two stages: an optional lazy *front*, which runs in Python, and then a whole
machine. A path's state is `front_state * number_of_whole_states + whole_state`.
"""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Final, NamedTuple, TypeAlias

from fstlm.automata.arrays import (
    COPIER,
    FIRST_NAME,
    MAX_COST,
    Codes,
    LazyArrays,
    MachineArrays,
    class_of,
    first_arc,
    first_lazy_arc,
    too_costly,
)
from fstlm.automata.bundles import COPY
from fstlm.automata.cheapest import Cheapest
from fstlm.automata.composition import MAX_PATHS, compose_whole, too_many_paths
from fstlm.automata.lazy import AnyMachine, Composed
from fstlm.automata.machine import Machine, unweighted
from fstlm.automata.monitor import Monitor
from fstlm.compiled.containers import HeapItem, Map, get, mix, pair, pop, push, put
from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import NONE, Row, Struct, Table, add, ask, layout, resize
from fstlm.errors import LimitError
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
    state: tuple[Hashable, int]
    cost: int  # as the arrays count it


@layout
class SequenceRow(Row):
    """An output or a frontier."""

    start: int  # in `numbers`
    end: int
    moves: int  # where a frontier's row starts in `moves`; NONE until it is first left
    parent: int  # an earlier frontier that leads here, or 0; with `label`, for error messages
    label: int


@layout
class PathRow(Row):
    state: int
    cost: int
    start: int  # of its output in `written`
    length: int


@layout
class ReadingRow(Row):
    """A path whose whole machine has yet to read some of what the front wrote."""

    front: int
    state: int
    cost: int
    start: int  # of its output in `written`
    length: int
    unread: int  # in the front's `outputs`; NONE for the label itself
    count: int


@layout
class Determinizer(Struct):
    """The frontiers and moves that have been visited.

    It only grows. Its owner limits memory by switching to `renewed()` when `size` is too large.
    """

    machine: MachineArrays
    front: LazyArrays
    has_front: bool
    checks: bool  # the machine is not known to be a total function, so each input is checked
    width: int
    first_move: int
    sequences: Table[SequenceRow]
    numbers: Table[int]
    by_digest: Map
    moves: Table[int]  # a row for each frontier and a cell for each label: pair(frontier, output)
    # For the move that is being worked out.
    reading: Table[ReadingRow]
    paths: Table[PathRow]
    written: Table[int]
    by_state: Table[HeapItem]
    best: Table[int]

    def __init__(
        self, machine: MachineArrays, front: AnyMachine = COPIER, monitor: Monitor | None = None
    ) -> None:
        super().__init__()
        self.machine, self.codes, self.width = machine, machine.codes, machine.codes.width
        self.front, self.has_front = LazyArrays(front, machine), front is not COPIER
        self._front, self._both = front, Composed(front, machine.machine)
        self._monitor, self.checks = monitor, monitor is not None
        self.lock = machine.codes.lock
        self._strings: dict[int, String] = {}
        self._dead: set[int] = set()
        self._move: tuple[int, ...] = ()
        self.sequences.extend([(0, 0, NONE, 0, 0)])  # so that no frontier is number 0
        self.first_move = self._merge_paths(
            FrontierPath(output, state, machine.cost(cost, len(output)))
            for output, state, cost in self._both.starts
        )

    @classmethod
    def of(
        cls, machine: AnyMachine, codes: Codes, monitor: Monitor | None = None
    ) -> "Determinizer":
        """Makes the determinizer of a function, with as much as possible in compiled code."""
        # Choosing at the end would hide an ambiguity in the earlier machine.
        is_sure = monitor is None or monitor.is_function
        if isinstance(machine, Composed) and isinstance(machine.second, Cheapest) and is_sure:
            first = machine.first
            first = unweighted(first) if isinstance(first, Machine) else first
            machine = Cheapest(Composed(first, machine.second.relation))
        chooses = isinstance(machine, Cheapest)
        front, whole = _split(machine.relation if isinstance(machine, Cheapest) else machine)
        return cls(MachineArrays(whole, codes, chooses=chooses), front, monitor)

    @property
    def start(self) -> Move:
        """The output that is certain before any input, and the first frontier."""
        move = self._decode(self.first_move)
        assert move is not None, "a machine that accepts nothing is refused before it is run"
        return move

    @property
    def size(self) -> int:
        """The approximate memory that it holds, in words."""
        return words_held(self)

    def renewed(self) -> "Determinizer":
        """Returns an empty determinizer for the same machine."""
        return Determinizer(self.machine, self._front, self._monitor)

    def adopt(self, frontier: Frontier, other: "Determinizer") -> Frontier:
        """This determinizer's number for a frontier of another."""
        return frontier if other is self else self.frontier(other.paths_of(frontier))

    def frontier(self, paths: Iterable[FrontierPath]) -> Frontier:
        """The frontier of some paths that agree on no output."""
        with self.lock:
            return self._merge_paths(paths) >> 32

    def paths_of(self, frontier: Frontier) -> list[FrontierPath]:
        numbers, paths, at = self._numbers(frontier), [], 0
        while at < len(numbers):
            state, cost, length = numbers[at : at + PENDING]
            at += PENDING + length
            pending = tuple(map(self.codes.label, numbers[at - length : at]))
            paths.append(FrontierPath(pending, self._state(state), cost))
        return paths

    def read(self, frontier: Frontier, labels: Iterable[Label]) -> Move | None:
        """Returns the move on some labels, or None if the machine rejects them."""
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
        """Computes a new move. It is called through Python, so Numba compiles it only once."""
        self._move = frontier, code
        move = _find_move(self, frontier, code)
        if move == NONE and self._monitor is not None:
            raise self._monitor.rejection(self._input(*self._move))
        return move

    def refuse_ending(self, frontier: int, is_ambiguous: int) -> int:
        assert self._monitor is not None
        read = self._input(frontier)
        raise self._monitor.ambiguity(read) if is_ambiguous else self._monitor.rejection(read)

    def check_meeting(self, state: int) -> int:
        """Raises if a state that two different outputs have reached can lead to acceptance."""
        assert self._monitor is not None
        if state not in self._dead:
            self._monitor.check_meeting(self._both, self._state(state), self._input(*self._move))
            self._dead.add(state)
        return 0

    def is_before(self, one: int, other: int) -> int:
        """Compares two named symbols alphabetically, since their codes are not sorted."""
        return str(self.codes.label(one)) < str(self.codes.label(other))

    def refuse(self, is_costly: int) -> int:
        raise too_costly() if is_costly else too_many_paths()

    def _input(self, frontier: int, *codes: int) -> String:
        """Returns an input that leads to a frontier, or its end if the start has been forgotten."""
        read = list(codes)
        while (row := self.sequences[frontier]).parent:
            frontier = row.parent
            read.append(row.label)
        return tuple(map(self.codes.label, reversed(read)))

    def _state(self, number: int) -> tuple[Hashable, int]:
        front, state = divmod(number, len(self.machine.states))
        return self.front.states[front], state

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

    def _merge_paths(self, paths: Iterable[FrontierPath]) -> int:
        self.paths.size = self.written.size = 0
        for pending, (front, state), cost in paths:
            start = self.written.extend(list(map(self.codes.code, pending)))
            number = self.front.number(front) * len(self.machine.states) + state
            self.paths.extend([(number, cost, start, len(pending))])
        self._move = (0,)
        return _merge_paths(self)


def _split(machine: AnyMachine) -> tuple[AnyMachine, Machine | None]:
    """Splits a machine into a lazy front and the composition of the whole machines after it."""
    if isinstance(machine, Machine):
        return COPIER, machine
    if not isinstance(machine, Composed) or not isinstance(machine.second, Machine):
        return machine, None
    front, whole = _split(machine.first)
    with suppress(LimitError):
        return front, machine.second if whole is None else compose_whole(whole, machine.second)
    return machine.first, machine.second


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
def note_origin(d: Determinizer, frontier: int, parent: int, label: int) -> None:
    row = d.sequences[frontier]
    if not row.parent and parent < frontier:
        row.parent, row.label = parent, label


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
    at = _shared(d, one, other, min(one.length, other.length))
    if at == min(one.length, other.length):
        return one.length < other.length
    first, second = d.written[one.start + at], d.written[other.start + at]
    if d.machine.chooses and min(first, second) >= FIRST_NAME:
        return ask(d, "is_before", first, second) == 1
    return first < second


@compiled
def _conflict(d: Determinizer, one: PathRow, other: PathRow) -> bool:
    """Whether the machine is being checked, and two paths' outputs differ before either is cut."""
    if not d.checks or d.machine.chooses:
        return False
    at = _shared(d, one, other, min(one.length, other.length))
    first = d.written[one.start + at] if at < one.length else END
    second = d.written[other.start + at] if at < other.length else END
    return first != second and first != CUT and second != CUT


@kernel
def _merge_paths(d: Determinizer) -> int:
    """Keeps the best of `paths` for each state, and returns the move. NONE if there is no path."""
    if not len(d.paths):
        return NONE
    d.best.size = d.by_state.size = 0
    for index in range(len(d.paths)):
        push(d.by_state, float(d.paths[index].state), index)
    while len(d.by_state):
        index, last = pop(d.by_state), len(d.best) - 1
        if last < 0 or d.paths[d.best[last]].state != d.paths[index].state:
            add(d.best, index)
            continue
        if _conflict(d, d.paths[index], d.paths[d.best[last]]):
            ask(d, "check_meeting", d.paths[index].state)
        if _is_better(d, d.paths[index], d.paths[d.best[last]]):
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
        if not 0 <= path.cost - cost < MAX_COST:
            ask(d, "refuse", 1)
        resize(d.numbers, at + PENDING + path.length - agreed)
        d.numbers[at + STATE], d.numbers[at + COST] = path.state, path.cost - cost
        d.numbers[at + LENGTH] = path.length - agreed
        for offset in range(path.length - agreed):
            d.numbers[at + PENDING + offset] = d.written[path.start + agreed + offset]
    return pair(intern(d, start), output)


@kernel
def _find_move(d: Determinizer, frontier: int, label: int) -> int:
    machine, size = d.machine, len(d.machine.states)
    d.reading.size = d.paths.size = d.written.size = 0
    at, end = d.sequences[frontier].start, d.sequences[frontier].end
    while at < end:
        front, state = divmod(d.numbers[at + STATE], size)
        cost, length, start = d.numbers[at + COST], d.numbers[at + LENGTH], len(d.written)
        at += PENDING + length
        for offset in range(at - length, at):
            add(d.written, d.numbers[offset])
        if not d.has_front:
            add(d.reading, front, state, cost, start, length, NONE, 1)
            continue
        for index in range(first_lazy_arc(d.front, front, label), len(d.front.arcs)):
            x = d.front.arcs[index]
            if x.state != front or x.label_class != label:
                break
            add(d.reading, x.successor, state, cost + x.cost, start, length, x.output, x.length)
    done = 0
    while done < len(d.reading):
        path = d.reading[done]
        done += 1
        if not path.count:
            add(d.paths, path.front * size + path.state, path.cost, path.start, path.length)
            continue
        if done > 10 * MAX_PATHS:
            ask(d, "refuse", 0)
        read = label if path.unread == NONE else d.front.outputs[path.unread]
        label_class, after = class_of(machine, read), path.start + path.length
        is_cut = path.length > 0 and d.written[after - 1] == CUT
        for index in range(first_arc(machine, path.state, label_class), len(machine.arcs)):
            arc, start = machine.arcs[index], len(d.written)
            if arc.state != path.state or arc.label_class != label_class:
                break
            for offset in range(path.start, after):
                add(d.written, d.written[offset])
            for offset in range(arc.output, arc.output + (0 if is_cut else arc.length)):
                symbol = machine.outputs[offset]
                add(d.written, read if symbol == COPY else symbol)
            cost, length = path.cost + arc.cost, len(d.written) - start
            unread, count = path.unread + 1, path.count - 1
            add(d.reading, path.front, arc.successor, cost, start, length, unread, count)
    move = _merge_paths(d)
    if move != NONE:
        note_origin(d, move >> 32, frontier, label)
    return move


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
        front, state = divmod(d.numbers[at + STATE], len(d.machine.states))
        if d.machine.states[state].is_final and d.front.is_final[front]:
            index = add(d.paths, 0, d.numbers[at + COST], len(d.written), length)
            for offset in range(at + PENDING, at + PENDING + length):
                add(d.written, d.numbers[offset])
            if best != NONE and _conflict(d, d.paths[index], d.paths[best]):
                ask(d, "refuse_ending", frontier, 1)
            if best == NONE or _is_better(d, d.paths[index], d.paths[best]):
                best = index
        at += PENDING + length
    if best == NONE:
        return ask(d, "refuse_ending", frontier, 0) if d.checks else NONE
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
    """Estimates the memory held, in words, including the arcs of the lazy front."""
    return len(d.moves) + len(d.numbers) + 10 * len(d.front.arcs)
