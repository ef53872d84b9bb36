"""The public transducer."""

import os
from collections.abc import Callable, Container, Hashable, Iterable
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from fstlm.automata import bytewise, drawing, lazy, operators, storage
from fstlm.automata.delay import Drift, find_drift, find_stall
from fstlm.automata.functionality import Ambiguity, not_a_function, shortest_ambiguity
from fstlm.automata.graph import Graph
from fstlm.automata.lazy import AnyMachine, compose
from fstlm.automata.machine import Machine, identity, restrict
from fstlm.automata.openfst import export_fst, import_fst
from fstlm.automata.paths import Path, readable_length, run
from fstlm.automata.precover import Precover
from fstlm.automata.universality import Universality, shortest_rejected
from fstlm.errors import Error, whole_number
from fstlm.strings import (
    Label,
    Output,
    String,
    Text,
    Unit,
    as_bytes,
    as_string,
    as_unit,
    pack,
    quote,
)

if TYPE_CHECKING:
    import graphviz
    import networkx as nx

Alphabet: TypeAlias = Iterable[str | bytes | int]

_BYTES: tuple[String, ...] = tuple((byte,) for byte in range(256))


class Transducer:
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

    _machine: AnyMachine
    _input_unit: Unit
    _output_unit: Unit
    _alphabet: tuple[String, ...] | None  # None for a step function that takes any named symbol
    _drawn: Graph | None = None  # the Fst that it was made from
    _truncated = False  # some input has more outputs than `_machine` keeps
    _parts: tuple["Transducer", ...] = ()  # what a lazy composition is made of
    _max_states = 0  # for a lazy machine

    def __init__(self, fst: Any, token_type: Any = None, alphabet: Alphabet | None = None) -> None:
        self._drawn, self._input_unit, self._output_unit, symbols = import_fst(fst, token_type)
        self._alphabet = _spellings(symbols if alphabet is None else alphabet, self._input_unit)
        machine, self._truncated = self._drawn.close()
        if self._input_unit == "byte":
            machine = bytewise.pass_unseen_bytes(machine, copy=self._output_unit == "byte")
        self._machine = restrict(machine, self._letters)

    @classmethod
    def _of(
        cls, machine: AnyMachine, reads: Unit, writes: Unit, alphabet: tuple[String, ...] | None
    ) -> "Transducer":
        self = cls.__new__(cls)
        self._machine, self._alphabet = machine, alphabet
        self._input_unit, self._output_unit = reads, writes
        return self

    @classmethod
    def from_step(
        cls,
        step: Callable[[Any, Any], tuple[Any, Hashable]],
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
        self = cls._of(machine, reads, writes, _spellings(alphabet, reads))
        self._machine = self._within_alphabet()
        self._max_states = whole_number("max_states", max_states, least=1)
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Transducer":
        """Opens a file that `save` wrote. It needs no Pynini."""
        machine, drawn, reads, writes, alphabet = storage.load(path)
        self = cls._of(machine, reads, writes, alphabet)
        self._drawn, self._truncated = drawn, drawn is not None and drawn.close().truncated
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes versioned JSON."""
        units = self._input_unit, self._output_unit
        storage.save(storage.Stored(self._whole, self._drawn, *units, self._symbols), path)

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
        elif not isinstance(left, Machine):
            right = second._within_alphabet()
        machine = compose(left, right)
        result = Transducer._of(machine, self._input_unit, second._output_unit, self._alphabet)
        if not isinstance(machine, Machine):
            result._parts = (*(self._parts or [self]), *(second._parts or [second]))
            result._max_states = max(self._max_states, second._max_states)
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
        return self._derive(compose(language._plain, self._plain), self._symbols)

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

    def has_finite_decompositions(self) -> bool:
        """Whether every target's quotient and remainder are finite."""
        return self._infinite_target is None

    def precover(self, target: Text) -> Precover:
        """The inputs whose output starts with `target`. The function may be partial."""
        self._require_function()
        return Precover(self, self._output(target))

    # Views

    def to_pynini(self) -> Any:
        """An unweighted Fst with byte labels, or with its symbol tables attached."""
        graph = self._graph
        written = sorted({label for row in graph.arcs for _, out, _ in row for label in out})
        return export_fst(graph, self._names, written if self._output_unit == "token" else None)

    def to_networkx(self) -> "nx.MultiDiGraph[int]":
        """Nodes have `start` and `final`. Edges have `input` (None for epsilon) and `output`."""
        return drawing.to_networkx(self._graph, self._output_unit)

    def draw(self) -> "graphviz.Digraph":
        """A drawing, with ranges of characters on its arcs."""
        return drawing.draw(self._graph)

    def _repr_svg_(self) -> str | None:
        return drawing.inline(self.draw) if isinstance(self._machine, Machine) else None

    # What the methods above are made of

    @property
    def _symbols(self) -> tuple[String, ...]:
        if self._alphabet is None:
            raise Error("this needs the whole machine; give Transducer.from_step an alphabet")
        return self._alphabet

    @cached_property
    def _letters(self) -> set[Label]:
        return {label for symbol in self._symbols for label in symbol}

    @property
    def _names(self) -> list[Label] | None:
        """The input's symbol table, in order."""
        return [symbol[0] for symbol in self._symbols] if self._input_unit == "token" else None

    @cached_property
    def _whole(self) -> Machine:
        if isinstance(self._machine, Machine):
            return self._machine
        return self._machine.expand(sorted(self._letters), self._max_states)

    @cached_property
    def _plain(self) -> Machine:
        """What Pynini can express: the machine without NUL."""
        return restrict(self._whole, self._letters - {0})

    @cached_property
    def _plain_domain(self) -> Machine:
        return identity(symbol for symbol in self._symbols if 0 not in symbol)

    @cached_property
    def _graph(self) -> Graph:
        return self._drawn or Graph.of(self._plain)

    @cached_property
    def _universality(self) -> Universality:
        return Universality(self._plain, self._plain_domain)

    @cached_property
    def _by_state(self) -> tuple[Universality, dict[int, list[int]]]:
        projection, entries = self._graph.entries()
        language = self._plain_domain
        if self._alphabet == _BYTES and bytewise.lacks_only_invalid(self._graph.close().machine):
            language = bytewise.valid_utf8()
        return Universality(projection, language), entries

    @cached_property
    def _ambiguity(self) -> Ambiguity | None:
        if not isinstance(self._machine, Machine) and all(p.is_functional() for p in self._parts):
            return None
        return shortest_ambiguity(self._whole)

    @cached_property
    def _rejected(self) -> String | None:
        if not isinstance(self._machine, Machine) and all(part.is_total() for part in self._parts):
            return None
        return shortest_rejected(self._whole, identity(self._symbols))

    @cached_property
    def _drift(self) -> Drift | None:
        self._require_function()
        return find_drift(compose(self._plain_domain, self._plain))

    @cached_property
    def _infinite_target(self) -> String | None:
        """A target whose quotient or remainder is infinite."""
        domain = self.precover(pack((), self._output_unit))
        if not (domain.quotient_is_finite() and domain.remainder_is_finite()):
            return ()
        return find_stall(compose(self._plain_domain, self._plain))

    def _derive(self, plain: Machine, alphabet: tuple[String, ...]) -> "Transducer":
        if self._input_unit == "byte":
            plain = bytewise.pass_unseen_bytes(plain, copy=self._output_unit == "byte")
        machine = restrict(plain, {label for symbol in alphabet for label in symbol})
        return Transducer._of(machine, self._input_unit, self._output_unit, alphabet)

    def _over(self, alphabet: Alphabet) -> "Transducer":
        spellings = _spellings(alphabet, self._input_unit)
        result = Transducer._of(self._machine, self._input_unit, self._output_unit, spellings)
        result._machine = restrict(self._whole, result._letters)
        result._drawn, result._truncated = self._drawn, self._truncated
        return result

    def _within_alphabet(self) -> AnyMachine:
        """A machine that raises on other symbols, where they cannot be ruled out beforehand."""
        if self._alphabet in (None, _BYTES):
            return self._machine
        return lazy.guard(self._machine, self._letters, self._input_unit)

    def _input(self, text: Text) -> Output:
        return _string(text, self._input_unit)

    def _output(self, text: Text) -> Output:
        return _string(text, self._output_unit)

    def _why_no_function(self) -> str | None:
        if self._ambiguity is None:
            return None
        witness = self._ambiguity.describe(self._input_unit, self._output_unit)
        loop = self._drawn.writing_loop() if self._drawn else None
        if loop is None:
            return witness
        written = quote(loop[1], self._output_unit)
        return f"a loop at state {loop[0]} writes {written} without reading, so {witness}"

    def _require_function(self) -> None:
        if (reason := self._why_no_function()) is not None:
            raise not_a_function(reason)

    def _require_complete(self, *others: "Transducer") -> None:
        """An operation on a machine that has lost outputs could hide that it is no function."""
        for operand in (self, *others):
            if operand._truncated:
                operand._require_function()

    def _accepting_path(self, labels: Output, marks: Container[int] = ()) -> Path | None:
        self._require_function()
        return run(self._machine, labels, marks)

    def _run(self, labels: Output, marks: Container[int] = ()) -> Path:
        path = self._accepting_path(labels, marks)
        if path is None:
            offset = readable_length(self._machine, labels)
            shown = quote(labels[max(0, offset - 20) : offset + 20], self._input_unit)
            where = f"at {self._input_unit} {offset}" if offset < len(labels) else "at its end"
            raise Error(f"the transducer rejects the input {where}, in {shown}")
        return path


def as_transducer(machine: Any) -> Transducer:
    return machine if isinstance(machine, Transducer) else Transducer(machine)


def _string(text: Text, unit: Unit) -> Output:
    return as_string(text.split() if unit == "token" and isinstance(text, str) else text, unit)


def _spellings(alphabet: Alphabet | None, unit: Unit) -> tuple[String, ...] | None:
    """A user's alphabet, each symbol as labels."""
    if alphabet is None:
        return _BYTES if unit == "byte" else None
    if not isinstance(alphabet, Iterable):
        raise Error(f"alphabet={alphabet!r:.60} is not a str, a bytes or a list of symbols")
    spellings: list[Output] = []
    for symbol in alphabet:
        if unit == "token":
            spellings.append(as_string((symbol,), unit))
        elif isinstance(symbol, int) and 0 <= symbol <= 0xFF:
            spellings.append(bytes([symbol]))
        else:
            spellings.append(as_bytes(symbol))
    return tuple(dict.fromkeys(tuple(symbol) for symbol in spellings))
