"""What a transducer holds, and the forms of it that are worked out once."""

from collections.abc import Container, Iterable
from functools import cached_property
from typing import Self, TypeAlias

from fstlm.automata import bytewise, lazy
from fstlm.automata.delay import Drift, find_drift
from fstlm.automata.functionality import Ambiguity, not_a_function, shortest_ambiguity
from fstlm.automata.graph import Graph
from fstlm.automata.lazy import AnyMachine, compose
from fstlm.automata.machine import Machine, TooManyStates, identity, restrict
from fstlm.automata.openfst import Tables
from fstlm.automata.paths import Path, readable_length, run
from fstlm.automata.universality import Universality, shortest_rejected
from fstlm.errors import Error, LimitError
from fstlm.strings import (
    Label,
    Output,
    String,
    Text,
    Unit,
    as_bytes,
    as_string,
    quote,
)

Alphabet: TypeAlias = Iterable[str | bytes | int]

_BYTES: tuple[String, ...] = tuple((byte,) for byte in range(256))


class Core:
    """The private part of `Transducer`, which the rest of the package also reads."""

    _machine: AnyMachine
    _input_unit: Unit
    _output_unit: Unit
    _alphabet: tuple[String, ...] | None  # None for a step function that takes any named symbol
    _drawn: Graph | None = None  # the Fst that it was made from
    _tables: Tables = ((), ())
    _truncated = False  # some input has more outputs than `_machine` keeps
    _parts: tuple[Self, ...] = ()  # what a lazy composition is made of
    _max_states = 0  # for a lazy machine
    _way_out = ""  # from the limit of `_max_states`
    _proven = False  # known without a search to be a function that takes every string of bytes
    _splits_words = False  # so surprisal has a row for each unit of its output

    @classmethod
    def _of(
        cls, machine: AnyMachine, reads: Unit, writes: Unit, alphabet: tuple[String, ...] | None
    ) -> Self:
        self = cls.__new__(cls)
        self._machine, self._alphabet = machine, alphabet
        self._input_unit, self._output_unit = reads, writes
        return self

    @property
    def _symbols(self) -> tuple[String, ...]:
        if self._alphabet is None:
            raise Error("this needs the whole machine; give Transducer.from_step an alphabet")
        return self._alphabet

    @cached_property
    def _letters(self) -> set[Label]:
        return {label for symbol in self._symbols for label in symbol}

    @cached_property
    def _whole(self) -> Machine:
        if isinstance(self._machine, Machine):
            return self._machine
        try:
            return self._machine.expand(sorted(self._letters), self._max_states)
        except TooManyStates as error:
            raise LimitError(f"{error}{self._way_out}") from None

    @cached_property
    def _plain(self) -> Machine:
        """What Pynini can express: the machine without NUL."""
        return restrict(self._whole, self._letters - {0})

    @cached_property
    def _plain_domain(self) -> Machine:
        return identity(symbol for symbol in self._symbols if 0 not in symbol)

    @cached_property
    def _graph(self) -> Graph:
        return self._drawn.over(self._letters) if self._drawn else Graph.of(self._plain)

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
        if self._proven:
            return None
        if not isinstance(self._machine, Machine) and not any(p._ambiguity for p in self._parts):
            return None
        return shortest_ambiguity(self._whole)

    @cached_property
    def _writing_loop(self) -> tuple[int, String] | None:
        return self._drawn.writing_loop() if self._drawn else None

    @cached_property
    def _rejected(self) -> String | None:
        if self._proven:
            return None
        narrow = any(part._alphabet not in (None, _BYTES) for part in self._parts[1:])
        partial = any(part._rejected is not None for part in self._parts)
        if not (isinstance(self._machine, Machine) or narrow or partial):
            return None
        return shortest_rejected(self._whole, identity(self._symbols))

    @cached_property
    def _drift(self) -> Drift | None:
        self._require_function()
        return find_drift(compose(self._plain_domain, self._plain))

    def _complete(self, plain: Machine, *, invalid: bool = True) -> Machine:
        """Applies the rule for bytes that Pynini cannot see, and then the alphabet."""
        if self._input_unit == "byte":
            invalid = invalid and not self._letters.isdisjoint(range(0x80, 0x100))
            copy = self._output_unit == "byte"
            plain = bytewise.pass_unseen_bytes(plain, copy=copy, invalid=invalid)
        return self._over_alphabet(plain)

    def _over_alphabet(self, machine: Machine) -> Machine:
        if any(len(symbol) > 1 for symbol in self._symbols):
            return compose(identity(self._symbols), machine)
        return restrict(machine, self._letters)

    def _derive(
        self, plain: Machine, alphabet: tuple[String, ...], *, invalid: bool = True
    ) -> Self:
        result = self._of(plain, self._input_unit, self._output_unit, alphabet)
        result._machine, result._tables = result._complete(plain, invalid=invalid), self._tables
        return result

    def _over(self, alphabet: Alphabet) -> Self:
        spellings = spellings_of(alphabet, self._input_unit)
        result = self._of(self._machine, self._input_unit, self._output_unit, spellings)
        result._machine, result._tables = result._over_alphabet(self._whole), self._tables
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
        loop = self._writing_loop
        if loop is None:
            return witness
        written = quote(loop[1], self._output_unit)
        return f"a loop at state {loop[0]} writes {written} without reading, so {witness}"

    def _require_function(self) -> None:
        if (reason := self._why_no_function()) is not None:
            if self._writing_loop is not None:
                raise not_a_function(reason, "remove the closure around that insertion")
            raise not_a_function(reason)

    def _require_complete(self, *others: "Core") -> None:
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


def _string(text: Text, unit: Unit) -> Output:
    return as_string(text.split() if unit == "token" and isinstance(text, str) else text, unit)


def spellings_of(alphabet: Alphabet | None, unit: Unit) -> tuple[String, ...] | None:
    """A user's alphabet, each symbol as labels."""
    if alphabet is None:
        return _BYTES if unit == "byte" else None
    if unit == "token" and isinstance(alphabet, str):
        alphabet = alphabet.split()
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
