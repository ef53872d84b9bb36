"""Machines whose states are made on demand, from a Python step function."""

from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

from fstlm.automata.composition import compose_whole
from fstlm.automata.machine import Arc, Machine, build
from fstlm.errors import Error
from fstlm.strings import Label, String, Unit, as_string, quote

StepFunction: TypeAlias = Callable[[Any, Any], tuple[Any, Hashable]]

_DONE = object()  # the state after a guess that the input has ended, and its last output


@dataclass(frozen=True, eq=False)
class LazyMachine:
    """Like a `Machine`, with any hashable states and as many as are visited."""

    starts: tuple[Arc, ...]
    successors: Callable[[Any, Label], Collection[Arc]]
    is_final: Callable[[Any], bool]

    def expand(self, labels: Collection[Label], max_states: int) -> Machine:
        """The whole machine over these input symbols."""

        def leaving(state: Any) -> Iterator[tuple[Label, String, Any]]:
            for label in labels:
                yield from ((label, output, to) for output, to in self.successors(state, label))

        return build(self.starts, leaving, self.is_final, max_states)


AnyMachine: TypeAlias = Machine | LazyMachine


def read(machine: AnyMachine, paths: Collection[Arc], labels: Iterable[Label]) -> Collection[Arc]:
    """Extends paths, given as (output, state), by some input."""
    for label in labels:
        paths = {
            (written + output, successor): None
            for written, state in paths
            for output, successor in machine.successors(state, label)
        }
    return paths


@overload
def compose(first: Machine, second: Machine) -> Machine: ...
@overload
def compose(first: AnyMachine, second: AnyMachine) -> AnyMachine: ...
def compose(first: AnyMachine, second: AnyMachine) -> AnyMachine:
    """Applies `first`, then `second`. The result is whole only if both are."""
    if isinstance(first, Machine) and isinstance(second, Machine):
        return compose_whole(first, second)

    def through(arcs: Iterable[Arc], paths: Collection[Arc]) -> list[Arc]:
        return [
            (output, (left, right))
            for middle, left in arcs
            for output, right in read(second, paths, middle)
        ]

    def successors(pair: tuple[Any, Any], label: Label) -> Collection[Arc]:
        left, right = pair
        arcs = first.successors(left, label)
        return through(arcs, [((), right)]) if arcs else ()

    def is_final(pair: tuple[Any, Any]) -> bool:
        left, right = pair
        return first.is_final(left) and second.is_final(right)

    return LazyMachine(tuple(through(first.starts, second.starts)), successors, is_final)


def guard(machine: AnyMachine, letters: Container[Label], unit: Unit) -> LazyMachine:
    """The same machine, but reading anything outside `letters` raises."""

    def successors(state: Any, label: Label) -> Collection[Arc]:
        if label not in letters:
            raise Error(
                f"the transducer rejects {quote([label], unit)}, which is not in its alphabet; "
                "widen the alphabet"
            )
        return machine.successors(state, label)

    return LazyMachine(machine.starts, successors, machine.is_final)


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
        return ((output, state), (output + last, _DONE)) if last else ((output, state),)

    def successors(state: Any, label: Label) -> tuple[Arc, ...]:
        if state is _DONE:
            return ()
        symbol = bytes([int(label)]) if reads == "byte" else label
        answer: object = step(state, symbol)
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise Error(
                f"step({state!r:.60}, {symbol!r}) returned {answer!r:.60}; a step function must "
                "return (output, next state) for every symbol"
            )
        return arrive(labels(answer[0], "step", state), answer[1])

    return LazyMachine(arrive((), start), successors, lambda q: q is _DONE or not ending(q))
