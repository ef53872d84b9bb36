"""Machines whose states are made on demand, and composing them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator
from typing import Any, TypeAlias, overload

from fstlm.automata.bundles import COPY, Bundle, fill, label_set
from fstlm.automata.composition import MAX_PATHS, compose_whole, too_many_paths
from fstlm.automata.machine import Arc, LabelledArc, Machine, build
from fstlm.errors import Error
from fstlm.pickling import ByValue
from fstlm.strings import Label, String, Unit, as_string, quote

StepFunction: TypeAlias = Callable[[Any, Any], tuple[Any, Hashable]]


class _Done:
    """The state after a guess that the input has ended, and its last output."""


class LazyMachine(ABC):
    """A machine whose states are any hashable values, and are made when they are visited."""

    starts: tuple[Arc, ...]
    is_finite = False  # it is made of whole machines, and calls no step function
    holds_words = False  # a word's output is certain only once the word has ended

    @abstractmethod
    def successors(self, state: Any, label: Label) -> Collection[Arc]: ...

    @abstractmethod
    def is_final(self, state: Any) -> bool: ...

    def bundles_from(self, state: Any) -> Collection[Bundle] | None:
        """Returns all of a state's arcs, or None if asking for each label is quicker.

        No output in the result holds COPY.
        """
        return None

    def output_labels(self) -> set[Label] | None:
        """Returns a superset of the labels that it writes, or None if that is not known."""
        return None

    def expand(self, labels: Collection[Label], max_states: int) -> Machine:
        """The whole machine over these input symbols."""

        def leaving(state: Any) -> Iterator[LabelledArc]:
            for label in labels:
                yield from ((label, *arc) for arc in self.successors(state, label))

        return build(self.starts, leaving, self.is_final, max_states)


AnyMachine: TypeAlias = Machine | LazyMachine


class CallbackMachine(LazyMachine):
    """A lazy machine that is defined by two functions."""

    def __init__(
        self,
        starts: tuple[Arc, ...],
        successors: Callable[[Any, Label], Collection[Arc]],
        is_final: Callable[[Any], bool],
    ) -> None:
        self.starts, self._successors, self._is_final = starts, successors, is_final

    def __getstate__(self) -> ByValue:
        return ByValue(vars(self))

    def successors(self, state: Any, label: Label) -> Collection[Arc]:
        return self._successors(state, label)

    def is_final(self, state: Any) -> bool:
        return self._is_final(state)


class Composed(LazyMachine):
    """Applies `first`, then `second`. A state is a pair of theirs."""

    def __init__(self, first: AnyMachine, second: AnyMachine) -> None:
        if isinstance(second, Composed):  # a whole machine at the end can run in compiled code
            first, second = Composed(first, second.first), second.second
        self.first: AnyMachine = first
        self.second: AnyMachine = second
        self.is_finite = first.is_finite and second.is_finite
        self.holds_words = holds_words(first) or holds_words(second)
        self.starts = tuple(self._through(first.starts, second.starts))

    def successors(self, state: tuple[Any, Any], label: Label) -> Collection[Arc]:
        left, right = state
        arcs = self.first.successors(left, label)
        return self._through(arcs, [((), right, 0)]) if arcs else ()

    def is_final(self, state: tuple[Any, Any]) -> bool:
        left, right = state
        return self.first.is_final(left) and self.second.is_final(right)

    def bundles_from(self, state: tuple[Any, Any]) -> Collection[Bundle] | None:
        left, right = state
        if not isinstance(self.first, Machine) or isinstance(self.second, Machine):
            return None
        if (row := self.second.bundles_from(right)) is None:
            return None
        readable = set[Label]().union(*[labels for labels, _, _, _ in row])
        found: list[Bundle] = []
        for labels, middle, to, cost in self.first.bundles[left]:
            if middle == (COPY,):
                found += [
                    (both, y, (to, q), cost + c) for x, y, q, c in row if (both := x & labels)
                ]
            elif COPY in middle:
                for label in labels:
                    arcs = self._through([(fill(middle, label), to, cost)], [((), right, 0)])
                    found += [(label_set(label), *arc) for arc in arcs]
            elif not middle or middle[0] in readable:
                arcs = self._through([(middle, to, cost)], [((), right, 0)])
                found += [(labels, *arc) for arc in arcs]
        return found

    def output_labels(self) -> set[Label] | None:
        return self.second.output_labels()

    def expand(self, labels: Collection[Label], max_states: int) -> Machine:
        if not self.is_finite:
            return super().expand(labels, max_states)
        first = self.first.expand(labels, max_states)
        second = self.second.expand(first.output_labels(), max_states)
        return compose_whole(first, second, max_states)

    def _through(self, arcs: Iterable[Arc], paths: Collection[Arc]) -> list[Arc]:
        return [
            (output, (left, right), paid + cost)
            for middle, left, paid in arcs
            for output, right, cost in read(self.second, paths, middle)
        ]


def holds_words(machine: AnyMachine) -> bool:
    return isinstance(machine, LazyMachine) and machine.holds_words


def read(machine: AnyMachine, paths: Collection[Arc], labels: Iterable[Label]) -> Collection[Arc]:
    """Extends paths by some input."""
    for label in labels:
        paths = {
            (written + output, successor, paid + cost): None
            for written, state, paid in paths
            for output, successor, cost in machine.successors(state, label)
        }
        if len(paths) > MAX_PATHS:
            raise too_many_paths()
    return paths


@overload
def compose(first: Machine, second: Machine) -> Machine: ...
@overload
def compose(first: AnyMachine, second: AnyMachine) -> AnyMachine: ...
def compose(first: AnyMachine, second: AnyMachine) -> AnyMachine:
    """Applies `first`, then `second`. The result is whole only if both are."""
    if isinstance(first, Machine) and isinstance(second, Machine):
        return compose_whole(first, second)
    return Composed(first, second)


def guard(machine: AnyMachine, letters: Container[Label], unit: Unit) -> LazyMachine:
    """The same machine, but reading anything outside `letters` raises."""

    def successors(state: Any, label: Label) -> Collection[Arc]:
        if label not in letters:
            raise Error(
                f"the transducer rejects {quote([label], unit)}, which is not in its alphabet; "
                "widen the alphabet"
            )
        return machine.successors(state, label)

    return CallbackMachine(machine.starts, successors, machine.is_final)


def from_step(
    step: StepFunction,
    start: Hashable,
    finish: Callable[[Any], Any] | None,
    reads: Unit,
    writes: Unit,
) -> LazyMachine:
    """The deterministic machine that a step function describes. It must reject nothing."""

    def labels(output: object, function: str, state: Any) -> String:
        try:
            return tuple(as_string(output, writes))
        except Error as error:
            raise Error(f"the output of {function} in state {state!r:.60}: {error}") from None

    def ending(state: Any) -> String:
        return labels(finish(state), "finish", state) if finish else ()

    def arrive(output: String, state: Any) -> tuple[Arc, ...]:
        try:
            hash(state)
        except TypeError:
            raise Error(f"the state {state!r:.60} is not hashable; use a tuple or a str") from None
        last = ending(state)
        return ((output, state, 0), (output + last, _Done, 0)) if last else ((output, state, 0),)

    def successors(state: Any, label: Label) -> tuple[Arc, ...]:
        if state is _Done:
            return ()
        symbol = bytes([int(label)]) if reads == "byte" else label
        answer: object = step(state, symbol)
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise Error(
                f"step({state!r:.60}, {symbol!r}) returned {answer!r:.60}; a step function must "
                "return (output, next state) for every symbol"
            )
        return arrive(labels(answer[0], "step", state), answer[1])

    return CallbackMachine(arrive((), start), successors, lambda q: q is _Done or not ending(q))
