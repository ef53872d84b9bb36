"""Machines as arrays for compiled code.

Each state's arcs are adjacent, and sorted by label class.
"""

from collections.abc import Hashable, Iterable
from functools import cache, reduce
from itertools import chain
from operator import or_
from threading import RLock
from typing import Final

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.bundles import COPY, Arc, Labels, classes
from fstlm.automata.lazy import AnyMachine, LazyMachine
from fstlm.automata.machine import Machine, S, push
from fstlm.compiled.containers import Map, get, pair, put
from fstlm.compiled.kernels import compiled, without_collection
from fstlm.compiled.structs import NONE, Row, Struct, Table, ask, layout
from fstlm.errors import LimitError
from fstlm.strings import END, Label, String

FIRST_NAME: Final = 256
_BY_LABEL: Final = -2
BITS: Final = 63  # in a bit set of symbols, where several symbols may share a bit

MAX_COST: Final = 1 << 62
_LENGTH_BITS: Final = 20
_MAX_WEIGHT: Final = 2_000_000  # about half of the range that the length's bits leave


class Codes:
    """Labels as integers. Bytes and markers are their own codes, and names follow the bytes."""

    def __init__(self, alphabet: Iterable[Label]) -> None:
        self._names = sorted(label for label in alphabet if isinstance(label, str))
        self._codes = {name: code for code, name in enumerate(self._names, FIRST_NAME)}
        # Held while anything that uses these codes grows, since a callback lets other threads run.
        self.lock = RLock()
        self.width = FIRST_NAME + len(self._names)  # every label of the alphabet has a lower code

    def code(self, label: Label) -> int:
        if not isinstance(label, str):
            return label
        if label not in self._codes:
            with self.lock:
                self._names.append(label)
                self._codes.setdefault(label, FIRST_NAME + len(self._names) - 1)
        return self._codes[label]

    def label(self, code: int) -> Label:
        return code if code < FIRST_NAME else self._names[code - FIRST_NAME]


@layout
class StateRow(Row):
    is_final: bool
    first_arc: int
    end_arc: int
    firsts: int  # a bit for each symbol that it may write next, END included


@layout
class ArcRow(Row):
    state: int
    label_class: int
    cost: int
    output: int  # where it starts in `outputs`; COPY stands for the label that was read
    length: int
    successor: int


@layout
class MachineArrays(Struct):
    """A whole machine as arrays. Given None, it is the machine that copies any symbol.

    If it `chooses` the cheapest output, an arc's cost also holds the length of its output in the
    low bits, so that one comparison orders paths by both. Otherwise every cost is 0.
    """

    chooses: bool
    states: Table[StateRow]
    arcs: Table[ArcRow]
    outputs: Table[int]
    label_classes: Table[int]  # by code; labels of one class take the same arcs from every state

    def __init__(self, machine: Machine | None, codes: Codes, *, chooses: bool = False) -> None:
        super().__init__()
        self.codes, self.chooses = codes, chooses
        self.machine: AnyMachine = COPIER
        if machine is None:
            self.arcs.extend([(0, 0, self.cost(0, 1), self.outputs.extend([COPY]), 1, 0)])
            self.states.extend([(True, 0, 1, -1)])
        else:
            self.machine = machine = push(machine)
            self._lay_out(machine)

    def cost(self, cost: int, length: int) -> int:
        if not self.chooses:
            return 0
        if abs(cost) > MAX_COST >> _LENGTH_BITS + 1:
            raise too_costly()
        return (cost << _LENGTH_BITS) + length

    @without_collection()
    def _lay_out(self, machine: Machine) -> None:
        bundles = [bundle for row in machine.bundles for bundle in row]
        sets = _numbered(labels for labels, _, _, _ in bundles)
        numbers = {self.codes.code(label): number for label, number in classes(sets).items()}
        self.label_classes.extend([numbers.get(x, 0) for x in range(max(numbers, default=0) + 1)])
        members = [sorted({numbers[self.codes.code(x)] for x in labels}) for labels in sets]
        outputs = _numbered(output for _, output, _, _ in bundles)
        self.outputs.extend([self.codes.code(label) for output in outputs for label in output])
        lengths = np.array(list(map(len, outputs)), np.int64)

        arcs = np.zeros(len(bundles), self.arcs.dtype)
        arcs["state"] = np.repeat(range(len(machine.bundles)), list(map(len, machine.bundles)))
        arcs["successor"] = [successor for _, _, successor, _ in bundles]
        written = [outputs[output] for _, output, _, _ in bundles]
        arcs["output"], arcs["length"] = _starts(lengths)[written], lengths[written]
        if self.chooses:
            arcs["cost"] = [self.cost(cost, len(output)) for _, output, _, cost in bundles]
        # A bundle becomes an arc for each class among its labels.
        read = [sets[labels] for labels, _, _, _ in bundles]
        sizes = np.array(list(map(len, members)), np.int64)
        arcs, offsets = np.repeat(arcs, sizes[read]), _starts(sizes)[read] - _starts(sizes[read])
        places = np.repeat(offsets, sizes[read]) + np.arange(len(arcs))
        arcs["label_class"] = np.fromiter(chain.from_iterable(members), np.int64)[places]
        self.arcs.extend(arcs[np.lexsort((arcs["label_class"], arcs["state"]))])

        states = np.zeros(len(machine.bundles), self.states.dtype)
        bounds = np.searchsorted(arcs["state"], np.arange(len(states) + 1))
        states["first_arc"], states["end_arc"] = bounds[:-1], bounds[1:]
        states["is_final"][list(machine.finals)] = True
        states["firsts"] = self._firsts(machine)
        self.states.extend(states)

    def _firsts(self, machine: Machine) -> list[int]:
        @cache
        def bits(labels: Labels | String) -> int:
            return reduce(or_, (1 << self.codes.code(label) % BITS for label in labels), 0)

        firsts = [bits((END,)) * machine.is_final(q) for q in range(len(machine.bundles))]
        silent: dict[int, list[int]] = {}  # the states that reach each without writing
        for state, row in enumerate(machine.bundles):
            for labels, output, successor, _ in row:
                if output:
                    firsts[state] |= bits(labels if output[0] == COPY else output[:1])
                else:
                    silent.setdefault(successor, []).append(state)
        changed = set(silent)
        while changed:
            successor = changed.pop()
            for state in silent.get(successor, ()):
                if firsts[successor] & ~firsts[state]:
                    firsts[state] |= firsts[successor]
                    changed.add(state)
        return firsts


class _Copier(LazyMachine):
    starts = (((), 0, 0),)

    def successors(self, state: int, label: Label) -> list[Arc]:
        return [((label,), 0, 0)]

    def is_final(self, state: int) -> bool:
        return True


COPIER: Final = _Copier()


def too_costly() -> LimitError:
    return LimitError(
        f"the weights of the transducer's paths differ by over {_MAX_WEIGHT:,}, which a search "
        "cannot hold; scale them down"
    )


def _numbered(values: Iterable[S]) -> dict[S, int]:
    return {value: number for number, value in enumerate(dict.fromkeys(values))}


def _starts(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.cumsum(sizes) - sizes


@layout
class LazyArrays(Struct):
    """A lazy machine as arrays that grow as it is visited. Its output is the input of `after`."""

    is_final: Table[int]  # by state
    arcs: Table[ArcRow]  # with the label's code for its class
    outputs: Table[int]
    visited: Map  # the first arc of a state and a label
    listed: Map  # by state, pair(first arc, end) if it has all its arcs; else _BY_LABEL

    def __init__(self, machine: AnyMachine, after: MachineArrays) -> None:
        super().__init__()
        self.machine, self._codes, self._cost = machine, after.codes, after.cost
        self._outputs: dict[String, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self.states: list[Hashable] = []

    def number(self, state: Hashable) -> int:
        number = self._numbers.get(state)
        if number is None:
            is_final = self.machine.is_final(state)  # type: ignore[arg-type]
            self.is_final.size = len(self.states)  # in case Ctrl-C came between the next two lines
            self.is_final.extend([is_final])
            self.states.append(state)
            number = self._numbers[state] = len(self.states) - 1
        return number

    def add_row(self, state: int) -> int:
        """Asks the machine for all of a state's arcs. Returns what `listed` holds."""
        machine, code = self.machine, self._codes.code
        row = None if isinstance(machine, Machine) else machine.bundles_from(self.states[state])
        if row is None:
            return _BY_LABEL
        rows = []
        for labels, out, to, cost in row:
            rest = self._cost(cost, 0), self._output(out), len(out), self.number(to)
            rows += [(state, code(label), *rest) for label in labels]
        return (self.arcs.extend(sorted(rows)) << 32) + len(self.arcs)

    def add_arcs(self, state: int, code: int) -> int:
        """Asks the machine for a state's arcs on a label. Returns the first one's index."""
        found = self.machine.successors(self.states[state], self._codes.label(code))  # type: ignore[arg-type]
        rows = [
            (state, code, self._cost(cost, 0), self._output(out), len(out), self.number(to))
            for out, to, cost in found
        ]
        return self.arcs.extend(rows) if rows else len(self.arcs)

    def _output(self, output: String) -> int:
        if output not in self._outputs:
            self._outputs[output] = self.outputs.extend(list(map(self._codes.code, output)))
        return self._outputs[output]


@compiled
def _first_of_class(arcs: Table[ArcRow], low: int, high: int, label_class: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if arcs[middle].label_class < label_class:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def first_lazy_arc(machine: LazyArrays, state: int, code: int) -> int:
    """Returns the index where a state's arcs for a label start, if any. They are adjacent."""
    row = get(machine.listed, state)
    if row == NONE:
        row = put(machine.listed, state, ask(machine, "add_row", state))
    if row != _BY_LABEL:
        return _first_of_class(machine.arcs, row >> 32, row & 0xFFFFFFFF, code)
    arc = get(machine.visited, pair(state, code))
    if arc == NONE:
        arc = put(machine.visited, pair(state, code), ask(machine, "add_arcs", state, code))
    return arc


@compiled
def class_of(machine: MachineArrays, code: int) -> int:
    return machine.label_classes[code] if 0 <= code < len(machine.label_classes) else 0


@compiled
def first_arc(machine: MachineArrays, state: int, label_class: int) -> int:
    """Returns the index where a state's arcs for a label class start, if any. They are adjacent."""
    row = machine.states[state]
    return _first_of_class(machine.arcs, row.first_arc, row.end_arc, label_class)
