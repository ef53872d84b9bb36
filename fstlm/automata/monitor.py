"""The errors that a determinizer raises when an input shows that it has no total function.

That can happen only with a machine that was too large to check in advance.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from fstlm.automata.functionality import ambiguity_of, not_a_function
from fstlm.automata.lazy import AnyMachine
from fstlm.automata.paths import shortest_input
from fstlm.errors import Error, LimitError
from fstlm.strings import Label, String, Unit, quote, readable_first


def not_total(example: str) -> Error:
    return Error(
        f"the transducer is not total: it rejects {example}, which the model may write; make "
        "it accept every input, with a wider alphabet, with Transducer.make_total, or with "
        "pynini.lib.byte.BYTE.star as the last argument of cdrewrite"
    )


@dataclass(frozen=True)
class Monitor:
    machine: AnyMachine
    letters: Collection[Label]
    reads: Unit
    writes: Unit
    is_function: bool  # so only its totality is in doubt

    def rejection(self, read: String) -> Error:
        return not_total(f"a text with {quote(read[-60:], self.reads)}")

    def ambiguity(self, read: String) -> Error:
        found = ambiguity_of(self.machine, read)
        if found is None:  # the start of the input has been forgotten
            return not_a_function(f"a text with {quote(read[-60:], self.reads)} has two outputs")
        return not_a_function(found.describe(self.reads, self.writes))

    def check_meeting(self, machine: AnyMachine, state: Any, read: String) -> None:
        """Raises if some input is accepted from a state that two different outputs have reached."""
        letters = sorted(self.letters, key=readable_first)
        try:
            rest = shortest_input(machine, state, machine.is_final, letters)
        except LimitError:
            rest = ()
        if rest is not None:
            raise self.ambiguity(read + rest)
