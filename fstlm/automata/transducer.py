"""The public transducer."""

from collections.abc import Container, Iterable
from functools import cached_property
from typing import Any

from fstlm.automata.bytewise import all_bytes, spell_input, spell_output
from fstlm.automata.functionality import Ambiguity, shortest_ambiguity
from fstlm.automata.importing import import_fst
from fstlm.automata.machine import Machine, compose, identity, restrict
from fstlm.automata.paths import Path, readable_length, run
from fstlm.automata.universality import shortest_rejected
from fstlm.errors import Error
from fstlm.strings import Label, Output, Text, Unit, as_bytes, as_string, encode, pack, quote


class Transducer:
    """A function on strings, given as a Pynini machine.

    Args:
        fst: Any `pynini.Fst`, epsilons and nondeterminism included. Its weights are ignored.
        token_type: What its labels mean: "byte", "utf8", a `pynini.SymbolTable`, or a pair of
            those for input and output. The default is the attached symbol table, or else "byte".
        alphabet: The symbols that inputs are made of: the characters of a str, the bytes of a
            bytes, or a list of strings. The default is every byte, or every symbol of the table.
    """

    def __init__(
        self, fst: Any, token_type: Any = None, alphabet: Iterable[str | bytes | int] | None = None
    ) -> None:
        imported = import_fst(fst, token_type)
        self._input_unit: Unit = imported.input_unit
        self._output_unit: Unit = imported.output_unit
        self._truncated = imported.truncated
        symbols = imported.symbols if alphabet is None else alphabet
        self._domain = all_bytes() if symbols is None else _domain(symbols, self._input_unit)
        self._machine = restrict(imported.machine, self._domain.input_labels())

    @classmethod
    def _of(cls, machine: Machine, reads: Unit, writes: Unit, domain: Machine) -> "Transducer":
        self = cls.__new__(cls)
        self._machine, self._domain = machine, domain
        self._input_unit, self._output_unit = reads, writes
        self._truncated = False
        return self

    def __repr__(self) -> str:
        return (
            f"<Transducer from {self._input_unit}s to {self._output_unit}s, "
            f"{len(self._machine.arcs)} states>"
        )

    def __call__(self, text: Text) -> Output:
        """The output: bytes, or a tuple if the output labels come from a symbol table.

        Named input symbols are given as a tuple, or as a str with spaces between them.

        Raises:
            Error: The machine rejects the text, or is not a function.
        """
        if self._input_unit == "token" and isinstance(text, str):
            text = text.split()
        return pack(self._run(as_string(text, self._input_unit)).output, self._output_unit)

    def __matmul__(self, other: Any) -> "Transducer":
        """`self`, then `other`. Where bytes meet named symbols, the names are spelled in UTF-8."""
        second = as_transducer(other)
        for operand in (self, second):
            if operand._truncated:
                operand._require_function()
        left, right = self._machine, second._machine
        if (self._output_unit, second._input_unit) == ("token", "byte"):
            left = spell_output(left, _name)
        if (self._output_unit, second._input_unit) == ("byte", "token"):
            right = spell_input(right, _name)
        machine = compose(left, right)
        return Transducer._of(machine, self._input_unit, second._output_unit, self._domain)

    def is_functional(self) -> bool:
        """Whether no input has two outputs."""
        return self._ambiguity is None

    def is_total(self) -> bool:
        """Whether every string over the alphabet has an output."""
        return shortest_rejected(self._machine, self._domain) is None

    @cached_property
    def _ambiguity(self) -> Ambiguity | None:
        return shortest_ambiguity(self._machine)

    def _require_function(self) -> None:
        if self._ambiguity is not None:
            raise self._ambiguity.error(self._input_unit, self._output_unit)

    def _run(self, labels: Output, marks: Container[int] = ()) -> Path:
        self._require_function()
        path = run(self._machine, labels, marks)
        if path is None:
            offset = readable_length(self._machine, labels)
            shown = quote(labels[max(0, offset - 20) : offset + 20], self._input_unit)
            where = f"at {self._input_unit} {offset}" if offset < len(labels) else "at its end"
            raise Error(f"the transducer rejects the input {where}, in {shown}")
        return path


def as_transducer(machine: Any) -> Transducer:
    return machine if isinstance(machine, Transducer) else Transducer(machine)


def _name(label: Label) -> bytes:
    return encode(str(label))


def _domain(alphabet: Iterable[str | bytes | int], unit: Unit) -> Machine:
    """The machine that copies every string over a user's alphabet."""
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
    return identity(spellings)
