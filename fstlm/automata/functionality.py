"""Whether a machine is a function, by squaring (Béal, Carton, Prieur and Sakarovitch 2003)."""

from typing import NamedTuple

from fstlm.automata.machine import Machine
from fstlm.automata.square import EVEN, Square
from fstlm.errors import Error
from fstlm.strings import String, Unit, quote


class Ambiguity(NamedTuple):
    """An input with two outputs."""

    input: String
    first: String
    second: String

    def describe(self, reads: Unit, writes: Unit) -> str:
        return (
            f"{quote(self.input, reads)} gives both {quote(self.first, writes)} and "
            f"{quote(self.second, writes)}"
        )


def not_a_function(
    reason: str,
    remedy: str = "make the rule choose one, for example with a right context in cdrewrite",
) -> Error:
    return Error(f"the transducer is not a function: {reason}; {remedy} (weights do not choose)")


def shortest_ambiguity(machine: Machine) -> Ambiguity | None:
    """A shortest input with two outputs, or None if the machine is a function.

    No continuation evens out two different delays. So a breadth-first search that keeps two
    delays for each pair of states loses no shortest witness.
    """
    for step in Square(machine).search(lambda _, __, kept: len(kept) < 2):
        if step.delay != EVEN and machine.finals.issuperset(step.pair):
            read, *outputs = step.trace()
            return Ambiguity(read, *sorted(outputs))
    return None
