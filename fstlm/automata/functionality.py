"""Whether a machine is a function, by squaring (Béal, Carton, Prieur and Sakarovitch 2003)."""

from collections import deque
from typing import NamedTuple, TypeAlias

from fstlm.automata.machine import Machine
from fstlm.errors import Error, LimitError
from fstlm.strings import Label, String, Unit, common_prefix, quote, readable_first

MAX_PAIRS = 500_000

Delay: TypeAlias = tuple[String, String] | None
"""What each of two paths has written beyond the other; None once they disagree."""

_EVEN: Delay = ((), ())


class Ambiguity(NamedTuple):
    """An input with two outputs."""

    input: String
    first: String
    second: String

    def error(self, reads: Unit, writes: Unit) -> Error:
        return Error(
            f"the transducer is not a function: {quote(self.input, reads)} gives both "
            f"{quote(self.first, writes)} and {quote(self.second, writes)}; make the rule choose "
            "one, for example with a right context in cdrewrite (weights do not choose)"
        )


class _Step(NamedTuple):
    left: int
    right: int
    delay: Delay
    previous: "_Step | None"
    written: Ambiguity  # by this step alone


def shortest_ambiguity(machine: Machine) -> Ambiguity | None:
    """A shortest input with two outputs, or None if the machine is a function.

    No continuation evens out two different delays. So a breadth-first search that keeps two
    delays for each pair of states loses no shortest witness.
    """
    delays: dict[tuple[int, int], list[Delay]] = {}
    queue: deque[_Step] = deque()
    ordered: dict[int, list[Label]] = {}

    def visit(
        left: int, right: int, previous: _Step | None, read: String, first: String, second: String
    ) -> None:
        delay = advance_delay(previous.delay if previous else _EVEN, first, second)
        seen = delays.setdefault((left, right), [])
        if len(seen) < 2 and delay not in seen:
            seen.append(delay)
            queue.append(_Step(left, right, delay, previous, Ambiguity(read, first, second)))

    for first, left in machine.starts:
        for second, right in machine.starts:
            visit(left, right, None, (), first, second)
    while queue:
        step = queue.popleft()
        if step.delay != _EVEN and step.left in machine.finals and step.right in machine.finals:
            return _witness(step)
        if len(delays) > MAX_PAIRS:
            raise LimitError(
                f"checking that the transducer is a function passes the limit of {MAX_PAIRS:,} "
                "pairs of states; call .optimize() on it, or simplify it"
            )
        lefts, rights = machine.arcs[step.left], machine.arcs[step.right]
        if step.left not in ordered:
            ordered[step.left] = sorted(lefts, key=readable_first)
        for label in ordered[step.left]:
            for second, right in rights.get(label, ()):
                for first, left in lefts[label]:
                    visit(left, right, step, (label,), first, second)
    return None


def advance_delay(delay: Delay, first: String, second: String) -> Delay:
    """The delay once the two paths have written `first` and `second`."""
    if delay is None:
        return None
    first, second = delay[0] + first, delay[1] + second
    if first == second:
        return _EVEN
    shared = len(common_prefix(first, second))
    first, second = first[shared:], second[shared:]
    return None if first and second else (first, second)


def _witness(last: _Step) -> Ambiguity:
    pieces = []
    step: _Step | None = last
    while step is not None:
        pieces.append(step.written)
        step = step.previous
    read, first, second = (sum(column, ()) for column in zip(*reversed(pieces), strict=True))
    return Ambiguity(read, *sorted((first, second)))
