"""The public transducer."""

import os
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self

from fstlm.automata import derived, drawing, files, json_format, lazy, operators, rational
from fstlm.automata.core import Alphabet, Core, spellings_of
from fstlm.automata.delay import find_stall
from fstlm.automata.difference import find_witness, output_for, require_same_units
from fstlm.automata.languages import RegularExpression, as_acceptor, language_of, project
from fstlm.automata.lazy import compose
from fstlm.automata.machine import Machine
from fstlm.automata.openfst import export_fst
from fstlm.automata.precover import Precover
from fstlm.errors import Error, LimitError, whole_number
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


class Transducer:
    """A function or a relation on strings, given as a Pynini machine. It never changes.

    Where a method takes another machine, that may be a `Transducer` or a `pynini.Fst`. Strings
    come back as bytes, or as tuples where the labels come from a symbol table.

    Args:
        fst: Any `pynini.Fst`, epsilons and nondeterminism included. Its weights matter only
            to `cheapest` and `outputs`.
        token_type: What its labels mean: "byte", "utf8", a `pynini.SymbolTable`, or a pair of
            those for input and output. The default is the attached symbol table, or else "byte".
        alphabet: The symbols that inputs are made of: the characters of a str, the bytes of a
            bytes, or a list of strings. The default is every byte, or every symbol of the table.
    """

    def __init__(self, fst: Any, token_type: Any = None, alphabet: Alphabet | None = None) -> None:
        self._core = Core.from_fst(fst, token_type, alphabet)

    @classmethod
    def _of(cls, core: Core) -> Self:
        self = cls.__new__(cls)
        self._core = core
        return self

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
        core = Core(machine, reads, writes, spellings_of(alphabet, reads))
        core.given = core.machine = core.within_alphabet()
        core.max_states = whole_number("max_states", max_states, least=1)
        core.way_out = ", or give from_step a larger max_states"
        return cls._of(core)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Transducer":
        """Opens a file that `save` wrote, or AT&T text if its name ends in .att."""
        return cls._of(files.load(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes versioned JSON."""
        json_format.save(self._core, path)

    def __repr__(self) -> str:
        return repr(self._core)

    def __call__(self, text: Text) -> Output:
        """The output. Named symbols are given as a tuple, or as a str with spaces between them.

        Raises:
            Error: The machine rejects the text, or has two outputs for it.
        """
        core = self._core
        return pack(core.run(core.as_input(text)).output, core.output_unit)

    def outputs(self, text: Text, top: int | None = None) -> list[Output]:
        """All the outputs, or the first `top`, in the order of `cheapest`; none if it rejects."""
        core = self._core
        count = None if top is None else whole_number("top", top, least=1)
        return [pack(x.output, core.output_unit) for x in core.outputs(core.as_input(text), count)]

    # Operators

    def cheapest(self) -> "Transducer":
        """The function that gives each input its cheapest output. It has no weights of its own.

        Weights add up along a path, each rounded to a millionth. Of outputs that cost the same the
        shortest wins, and then the one that sorts first.
        """
        return self._of(derived.cheapest(self._core))

    def __matmul__(self, other: Any) -> "Transducer":
        """`self`, then `other`. Where bytes meet named symbols, the names are spelled in UTF-8."""
        return Transducer._of(self._core @ as_core(other))

    def __or__(self, other: Any) -> "Transducer":
        """Every output of either, so an input that both accept may have two."""
        return self._of(rational.union(self._core, as_core(other)))

    def __add__(self, other: Any) -> "Transducer":
        """`self` on the start of the input and `other` on the rest, for each way to cut it."""
        return self._of(rational.concatenation(self._core, as_core(other)))

    def closure(self) -> "Transducer":
        """This machine any number of times in a row, zero included."""
        return self._of(rational.closure(self._core))

    def invert(self) -> "Transducer":
        """From each output to the inputs that have it."""
        return self._of(rational.inverse(self._core))

    def image(self, pattern: Any) -> Any:
        """A Pynini acceptor of the outputs of the inputs that match `pattern`.

        Args:
            pattern: A regular expression, which must match the whole string, or an acceptor.
        """
        core = self._core
        return project(core, language_of(as_pattern(pattern), core.input_unit), "input")

    def preimage(self, pattern: Any) -> Any:
        """A Pynini acceptor of the inputs with an output that matches `pattern`, as in `image`."""
        core = self._core
        return project(core, language_of(as_pattern(pattern), core.output_unit), "output")

    def priority_union(self, other: Any) -> "Transducer":
        """This machine's output where it has one, and else that of `other`."""
        core = self._core
        second = as_core(other)
        core.require_complete(second)
        require_same_units(core, second)
        alphabet = tuple(dict.fromkeys(core.symbols + second.symbols))
        return self._of(core.derive(operators.priority_union(core.plain, second.plain), alphabet))

    def restrict(self, acceptor: Any) -> "Transducer":
        """The same function, on only those inputs that `acceptor` accepts."""
        core = self._core
        accepted = as_acceptor(as_core(acceptor), core.input_unit, "restrict takes")
        core.require_complete()
        try:
            restricted = compose(accepted, core.plain)
        except LimitError as error:
            raise LimitError(f"{error}; Transducer(acceptor) @ f is made on demand") from None
        return self._of(core.derive(restricted, core.symbols, invalid=False))

    def make_total(
        self,
        how: Literal["copy", "skip", "mark"] = "copy",
        marker: Text | None = None,
        *,
        whole_words: bool = False,
    ) -> "Transducer":
        """A total function that agrees with this one wherever this one has an output.

        Any other input is cut from the left into the longest pieces that are accepted. What lies
        between them is copied, skipped, or marked: each run becomes `marker`, by default "?".

        Args:
            whole_words: A piece counts only with no letter, mark or number directly before or
                after it.
        """
        core = self._core
        if not isinstance(whole_words, bool):
            raise Error(f"whole_words={whole_words!r:.60} must be True or False")
        if how not in ("copy", "skip", "mark"):
            raise Error(f"how={how!r:.60} must be 'copy', 'skip' or 'mark'")
        if how == "copy" and core.input_unit != core.output_unit:
            raise Error(f"{self} cannot copy its input to its output; use 'skip' or 'mark'")
        if marker is not None and how != "mark":
            raise Error(f"a marker has no use with how={how!r}; pass how='mark'")
        mark: String = tuple(core.as_output("?" if marker is None else marker))
        written = {"copy": None, "skip": (), "mark": mark}[how]
        return self._of(derived.make_total(core, written, whole_words))

    # Properties

    def is_functional(self) -> bool:
        """Whether no input has two outputs."""
        return self._core.ambiguity is None

    def find_ambiguity(self) -> tuple[Output, Output, Output] | None:
        """A shortest input with two outputs, and those outputs; None if this is a function."""
        core = self._core
        if core.ambiguity is None:
            return None
        read, first, second = core.ambiguity
        writes = core.output_unit
        return pack(read, core.input_unit), pack(first, writes), pack(second, writes)

    def find_difference(self, other: Any) -> tuple[Output, Output | None, Output | None] | None:
        """A shortest input on which two functions differ, and their outputs; None if none does.

        An output is None where that machine rejects the input.

        Raises:
            Error: The search meets an input with two outputs in one machine.
        """
        first, second = self._core, as_core(other)
        text = find_witness(first, second)
        return None if text is None else (text, output_for(first, text), output_for(second, text))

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
        core = self._core
        if states is None:
            rejected = core.rejected
        else:
            universality, entries = core.by_state
            numbers = list(states) if isinstance(states, Iterable) else [states]
            for state in numbers:
                if not isinstance(state, Integral) or not 0 <= int(state) < len(core.graph.arcs):
                    raise Error(f"{self} has no state {state!r:.60}")
            rejected = universality.rejected(q for n in numbers for q in entries.get(int(n), ()))
        return None if rejected is None else pack(rejected, core.input_unit)

    def has_bounded_delay(self) -> bool:
        """Whether output ever waits on only so much more input: if so, it can be determinized."""
        return self._core.drift is None

    def find_drift(self) -> tuple[Output, Output] | None:
        """A prefix, and a loop after it that leaves ever more output undecided; None if none is."""
        core = self._core
        if core.drift is None:
            return None
        return pack(core.drift.prefix, core.input_unit), pack(core.drift.loop, core.input_unit)

    def has_finite_decompositions(self) -> bool:
        """Whether every target's quotient and remainder are finite."""
        return self._infinite_target is None

    def find_infinite_target(self) -> Output | None:
        """A target whose quotient or remainder is infinite; None if none is."""
        target = self._infinite_target
        return None if target is None else pack(target, self._core.output_unit)

    def precover(self, target: Text) -> Precover:
        """The inputs whose output starts with `target`. The function may be partial."""
        self._core.require_function()
        output = self._core.as_output(target)
        if 0 in output:
            raise Error("a target cannot hold NUL, which Pynini's acceptors cannot express")
        return Precover(self._core, output)

    # Views

    def to_pynini(self) -> Any:
        """An Fst with byte labels, or with its symbol tables attached."""
        return export_fst(self._core.graph, self._core.tables)

    def to_networkx(self) -> "nx.MultiDiGraph[int]":
        """Nodes have `start` and `final`. Edges have `input` (None for epsilon) and `output`."""
        return drawing.to_networkx(self._core.graph, self._core.output_unit)

    def draw(self) -> "graphviz.Digraph":
        """A drawing, with ranges of characters on its arcs."""
        return drawing.draw(self._core.graph)

    def _repr_svg_(self) -> str | None:
        return drawing.inline(self.draw) if isinstance(self._core.machine, Machine) else None

    @cached_property
    def _infinite_target(self) -> String | None:
        """A target whose quotient or remainder is infinite."""
        core = self._core
        domain = self.precover(pack((), core.output_unit))
        if not (domain.quotient_is_finite() and domain.remainder_is_finite()):
            return ()
        return find_stall(compose(core.plain_domain, core.plain))


def as_transducer(machine: Any) -> Transducer:
    return machine if isinstance(machine, Transducer) else Transducer(machine)


def core_of(f: Transducer) -> Core:
    """The internal interface. It is no method, since every public name is promised to users."""
    return f._core  # noqa: SLF001


def as_core(machine: Any) -> Core:
    """The core of a `Transducer` or of a `pynini.Fst`."""
    return core_of(as_transducer(machine))


def as_pattern(pattern: Any) -> "Core | RegularExpression":
    if isinstance(pattern, RegularExpression):
        return pattern
    if isinstance(pattern, Transducer) or hasattr(pattern, "arcs"):
        return as_core(pattern)
    raise Error(f"expected a regular expression or a Pynini acceptor, not {pattern!r:.60}")


def transducer_of(core: Core) -> Transducer:
    return Transducer._of(core)  # noqa: SLF001
