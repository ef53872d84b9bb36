"""The public transducer."""

import os
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

from fstlm.automata import bytewise, drawing, lazy, operators, storage
from fstlm.automata.core import Alphabet, Core, spellings_of
from fstlm.automata.delay import find_stall
from fstlm.automata.functionality import shortest_ambiguity
from fstlm.automata.lazy import compose
from fstlm.automata.machine import Machine
from fstlm.automata.openfst import export_fst, import_fst
from fstlm.automata.precover import Precover
from fstlm.errors import Error, whole_number
from fstlm.strings import (
    Output,
    String,
    Text,
    Unit,
    as_unit,
    pack,
)

if TYPE_CHECKING:
    import graphviz
    import networkx as nx


class Transducer(Core):
    """A function on strings, given as a Pynini machine. It never changes.

    Where a method takes another machine, that may be a `Transducer` or a `pynini.Fst`. Strings
    come back as bytes, or as tuples where the labels come from a symbol table.

    Args:
        fst: Any `pynini.Fst`, epsilons and nondeterminism included. Its weights are ignored.
        token_type: What its labels mean: "byte", "utf8", a `pynini.SymbolTable`, or a pair of
            those for input and output. The default is the attached symbol table, or else "byte".
        alphabet: The symbols that inputs are made of: the characters of a str, the bytes of a
            bytes, or a list of strings. The default is every byte, or every symbol of the table.
    """

    def __init__(self, fst: Any, token_type: Any = None, alphabet: Alphabet | None = None) -> None:
        imported = import_fst(fst, token_type)
        self._drawn, self._input_unit, self._output_unit, self._tables = imported
        if alphabet is None and self._input_unit == "token":
            alphabet = [name for label, name in self._tables[0] if label]
        self._alphabet = spellings_of(alphabet, self._input_unit)
        machine, self._truncated = self._drawn.close()
        self._machine = self._complete(machine)

    @classmethod
    def from_step(
        cls,
        step: lazy.StepFunction,
        start: Hashable,
        finish: Callable[[Any], Any] | None = None,
        *,
        unit: Unit | tuple[Unit, Unit] = "byte",
        alphabet: Alphabet | None = None,
        max_states: int = 2_000,
    ) -> "Transducer":
        """A total function whose states are made on demand, so there may be no end of them.

        Args:
            step: From a state and a symbol (one byte as bytes, or a name) to the output and the
                next state. States are any hashable values.
            finish: From a state to the last output, if the input ends there.
            unit: "byte" or "token", or a pair of those for input and output.
            max_states: Where operations on the whole machine stop.
        """
        if not callable(step) or not (finish is None or callable(finish)):
            raise Error("step and finish must be functions")
        pair = unit if isinstance(unit, tuple) and len(unit) == 2 else (unit, unit)
        reads, writes = map(as_unit, pair)
        machine = lazy.from_step(step, start, finish, reads, writes)
        self = cls._of(machine, reads, writes, spellings_of(alphabet, reads))
        self._machine = self._within_alphabet()
        self._max_states = whole_number("max_states", max_states, least=1)
        self._way_out = ", or give from_step a larger max_states"
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Transducer":
        """Opens a file that `save` wrote. It needs no Pynini."""
        machine, drawn, reads, writes, alphabet, tables = storage.load(path)
        self = cls._of(machine, reads, writes, alphabet)
        self._tables = tables
        self._drawn, self._truncated = drawn, drawn is not None and drawn.close().truncated
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes versioned JSON."""
        units = self._input_unit, self._output_unit
        storage.save(
            storage.Stored(self._whole, self._drawn, *units, self._symbols, self._tables), path
        )

    def __repr__(self) -> str:
        whole = isinstance(self._machine, Machine)
        size = f"{len(self._graph.arcs)} states" if whole else "states made on demand"
        return f"<Transducer from {self._input_unit}s to {self._output_unit}s, {size}>"

    def __call__(self, text: Text) -> Output:
        """The output. Named symbols are given as a tuple, or as a str with spaces between them.

        Raises:
            Error: The machine rejects the text, or is not a function.
        """
        return pack(self._run(self._input(text)).output, self._output_unit)

    # Operators

    def __matmul__(self, other: Any) -> "Transducer":
        """`self`, then `other`. Where bytes meet named symbols, the names are spelled in UTF-8."""
        second = as_transducer(other)
        self._require_complete(second)
        left, right = self._machine, second._machine
        if (self._output_unit, second._input_unit) == ("token", "byte"):
            left = bytewise.spell_output(left)
        if (self._output_unit, second._input_unit) == ("byte", "token"):
            right = bytewise.spell_input(second._whole)
        machine = compose(left, right)
        result = Transducer._of(machine, self._input_unit, second._output_unit, self._alphabet)
        result._tables = self._tables[0], second._tables[1]
        result._proven = self._proven and second._proven
        result._splits_words = self._splits_words or second._splits_words
        if not isinstance(machine, Machine):
            result._parts = (*(self._parts or [self]), *(second._parts or [second]))
            roomier = max(self, second, key=lambda f: f._max_states)
            result._max_states, result._way_out = roomier._max_states, roomier._way_out
        return result

    def priority_union(self, other: Any) -> "Transducer":
        """This machine's output where it has one, and else that of `other`."""
        second = as_transducer(other)
        self._require_complete(second)
        if (self._input_unit, self._output_unit) != (second._input_unit, second._output_unit):
            raise Error(f"{self} and {second} must read and write the same kinds of symbol")
        alphabet = tuple(dict.fromkeys(self._symbols + second._symbols))
        return self._derive(operators.priority_union(self._plain, second._plain), alphabet)

    def restrict(self, acceptor: Any) -> "Transducer":
        """The same function, on only those inputs that `acceptor` accepts."""
        language = as_transducer(acceptor)
        units = {language._input_unit, language._output_unit, self._input_unit}
        if len(units) > 1 or shortest_ambiguity(
            operators.union(language._plain, self._plain_domain)
        ):
            raise Error(
                f"restrict takes an acceptor of {self._input_unit}s; use pynini.project for a "
                "transducer, and attach the symbol table for named symbols"
            )
        self._require_complete()
        # As drawn, so that an acceptor of valid UTF-8 does keep invalid bytes out.
        accepted = language._graph.close().machine
        return self._derive(compose(accepted, self._plain), self._symbols, invalid=False)

    def make_total(
        self, how: Literal["copy", "skip", "mark"] = "copy", marker: Text | None = None
    ) -> "Transducer":
        """A total function that agrees with this one wherever this one has an output.

        Any other input is cut from the left into the longest pieces that are accepted. What lies
        between them is copied, skipped, or marked: each run becomes `marker`, by default "?".
        """
        self._require_complete()
        if how not in ("copy", "skip", "mark"):
            raise Error(f"how={how!r:.60} must be 'copy', 'skip' or 'mark'")
        if how == "copy" and self._input_unit != self._output_unit:
            raise Error(f"{self} cannot copy its input to its output; use 'skip' or 'mark'")
        if marker is not None and how != "mark":
            raise Error(f"a marker has no use with how={how!r}; pass how='mark'")
        mark: String = tuple(self._output("?" if marker is None else marker))
        written = {"copy": None, "skip": (), "mark": mark}[how]
        letters = sorted(self._letters - {0})
        return self._derive(operators.complete(self._plain, letters, written), self._symbols)

    # Properties

    def is_functional(self) -> bool:
        """Whether no input has two outputs."""
        return self._ambiguity is None

    def find_ambiguity(self) -> tuple[Output, Output, Output] | None:
        """A shortest input with two outputs, and those outputs; None if this is a function."""
        if self._ambiguity is None:
            return None
        read, first, second = self._ambiguity
        writes = self._output_unit
        return pack(read, self._input_unit), pack(first, writes), pack(second, writes)

    def is_total(self) -> bool:
        """Whether every string over the alphabet has an output."""
        return self.find_rejected() is None

    def is_universal(self, states: int | Iterable[int]) -> bool:
        """Whether a state, or a set of states between them, accepts every input."""
        return self.find_rejected(states) is None

    def find_rejected(self, states: int | Iterable[int] | None = None) -> Output | None:
        """A shortest input with no output, or that none of `states` accepts; None if none is.

        States have their numbers in `to_pynini()`, which are those of the Fst given, if one was.
        """
        if states is None:
            rejected = self._rejected
        else:
            universality, entries = self._by_state
            numbers = list(states) if isinstance(states, Iterable) else [states]
            for state in numbers:
                if not isinstance(state, Integral) or not 0 <= int(state) < len(self._graph.arcs):
                    raise Error(f"{self} has no state {state!r:.60}")
            rejected = universality.rejected(q for n in numbers for q in entries.get(int(n), ()))
        return None if rejected is None else pack(rejected, self._input_unit)

    def has_bounded_delay(self) -> bool:
        """Whether output ever waits on only so much more input: if so, it can be determinized."""
        return self._drift is None

    def find_drift(self) -> tuple[Output, Output] | None:
        """A prefix, and a loop after it that leaves ever more output undecided; None if none is."""
        if self._drift is None:
            return None
        return pack(self._drift.prefix, self._input_unit), pack(self._drift.loop, self._input_unit)

    def has_finite_decompositions(self) -> bool:
        """Whether every target's quotient and remainder are finite."""
        return self._infinite_target is None

    def find_infinite_target(self) -> Output | None:
        """A target whose quotient or remainder is infinite; None if none is."""
        target = self._infinite_target
        return None if target is None else pack(target, self._output_unit)

    def precover(self, target: Text) -> Precover:
        """The inputs whose output starts with `target`. The function may be partial."""
        self._require_function()
        output = self._output(target)
        if 0 in output:
            raise Error("a target cannot hold NUL, which Pynini's acceptors cannot express")
        return Precover(self, output)

    # Views

    def to_pynini(self) -> Any:
        """An unweighted Fst with byte labels, or with its symbol tables attached."""
        return export_fst(self._graph, self._tables)

    def to_networkx(self) -> "nx.MultiDiGraph[int]":
        """Nodes have `start` and `final`. Edges have `input` (None for epsilon) and `output`."""
        return drawing.to_networkx(self._graph, self._output_unit)

    def draw(self) -> "graphviz.Digraph":
        """A drawing, with ranges of characters on its arcs."""
        return drawing.draw(self._graph)

    def _repr_svg_(self) -> str | None:
        return drawing.inline(self.draw) if isinstance(self._machine, Machine) else None

    @cached_property
    def _infinite_target(self) -> String | None:
        """A target whose quotient or remainder is infinite."""
        domain = self.precover(pack((), self._output_unit))
        if not (domain.quotient_is_finite() and domain.remainder_is_finite()):
            return ()
        return find_stall(compose(self._plain_domain, self._plain))


def as_transducer(machine: Any) -> Transducer:
    return machine if isinstance(machine, Transducer) else Transducer(machine)
