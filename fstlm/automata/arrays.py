"""A machine as arrays: each state's arcs in a row, sorted by the class of labels that they read."""

from collections.abc import Hashable, Iterable
from functools import cache, reduce
from operator import or_
from threading import RLock
from typing import Final

from fstlm.automata.bundles import COPY, Labels, classes
from fstlm.automata.lazy import AnyMachine
from fstlm.automata.machine import Machine, push
from fstlm.compiled.containers import Map, get, pair, put
from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE, Row, Struct, Table, ask, layout
from fstlm.strings import END, Label, String

FIRST_NAME: Final = 256
BITS: Final = 63  # in a set of symbols that is one integer; symbols share them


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
    """A whole machine is laid out at once. A lazy one grows by a state and a label at a time."""

    is_lazy: bool
    states: Table[StateRow]
    arcs: Table[ArcRow]
    outputs: Table[int]
    label_classes: Table[int]  # by code; labels of one class take the same arcs from every state
    visited: Map  # for a lazy machine, the first arc of a state and a label

    def __init__(self, machine: AnyMachine, codes: Codes) -> None:
        super().__init__()
        self.machine = push(machine) if isinstance(machine, Machine) else machine
        self.codes, self.is_lazy = codes, not isinstance(machine, Machine)
        self._outputs: dict[String, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._states: list[Hashable] = []
        if isinstance(self.machine, Machine):
            self._lay_out(self.machine)

    def number(self, state: Hashable) -> int:
        if isinstance(state, int) and not self.is_lazy:
            return state
        if state not in self._numbers:
            is_final = self.machine.is_final(state)  # type: ignore[arg-type]
            self.states.size = len(self._states)  # in case Ctrl-C came between the next two lines
            self.states.extend([(is_final, 0, 0, -1)])
            self._states.append(state)
            self._numbers[state] = len(self._states) - 1
        return self._numbers[state]

    def state(self, number: int) -> Hashable:
        return self._states[number] if self.is_lazy else number

    def add_arcs(self, state: int, code: int) -> int:
        """Asks a lazy machine for a state's arcs on a label. Returns the first one's index."""
        found = self.machine.successors(self._states[state], self.codes.label(code))  # type: ignore[arg-type]
        return self.arcs.extend(
            [(state, code, 0, self._output(out), len(out), self.number(to)) for out, to in found]
        )

    def _output(self, output: String) -> int:
        if output not in self._outputs:
            self._outputs[output] = self.outputs.extend(list(map(self.codes.code, output)))
        return self._outputs[output]

    def _lay_out(self, machine: Machine) -> None:
        numbers = classes({labels for row in machine.bundles for labels, _, _ in row})
        by_code = map(self.codes.label, range(self.codes.width))
        self.label_classes.extend([numbers.get(label, 0) for label in by_code])
        classes_of = cache(lambda labels: {numbers[label] for label in labels})
        arcs: list[tuple[int, ...]] = []
        states = []
        for state, (row, firsts) in enumerate(
            zip(machine.bundles, self._firsts(machine), strict=True)
        ):
            first = len(arcs)
            arcs += sorted(
                (state, label_class, 0, self._output(output), len(output), successor)
                for labels, output, successor in row
                for label_class in classes_of(labels)
            )
            states.append((state in machine.finals, first, len(arcs), firsts))
        self.arcs.extend(arcs)
        self.states.extend(states)

    def _firsts(self, machine: Machine) -> list[int]:
        @cache
        def bits(labels: Labels | String) -> int:
            return reduce(or_, (1 << self.codes.code(label) % BITS for label in labels), 0)

        firsts = [bits((END,)) * machine.is_final(q) for q in range(len(machine.bundles))]
        silent: dict[int, list[int]] = {}  # the states that reach each without writing
        for state, row in enumerate(machine.bundles):
            for labels, output, successor in row:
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


@compiled
def class_of(machine: MachineArrays, code: int) -> int:
    if machine.is_lazy:
        return code
    return machine.label_classes[code] if 0 <= code < len(machine.label_classes) else 0


@compiled
def first_arc(machine: MachineArrays, state: int, label_class: int) -> int:
    """Where a state's arcs for a class start, if it has any. The others follow it."""
    if machine.is_lazy:
        arc = get(machine.visited, pair(state, label_class))
        if arc == NONE:
            arc = ask(machine, "add_arcs", state, label_class)
            put(machine.visited, pair(state, label_class), arc)
        return arc
    low, high = machine.states[state].first_arc, machine.states[state].end_arc
    while low < high:
        middle = (low + high) >> 1
        if machine.arcs[middle].label_class < label_class:
            low = middle + 1
        else:
            high = middle
    return low
