"""What a transducer holds, and the forms of it that are worked out once."""

from collections.abc import Container, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, TypeAlias

from fstlm.automata import bytewise, lazy
from fstlm.automata.delay import Drift, find_drift
from fstlm.automata.functionality import Ambiguity, not_a_function, shortest_ambiguity
from fstlm.automata.graph import Graph
from fstlm.automata.lazy import AnyMachine, compose
from fstlm.automata.machine import Machine, TooManyStates, identity, restrict
from fstlm.automata.openfst import NO_TABLES, Tables, import_fst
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


@dataclass(eq=False, repr=False)
class Core:
    """What a `Transducer` holds. The rest of the package works on this, and users never see it."""

    machine: AnyMachine
    input_unit: Unit
    output_unit: Unit
    alphabet: tuple[String, ...] | None  # None for a step function that takes any named symbol
    _: KW_ONLY
    drawn: Graph | None = None  # the Fst that it was made from
    tables: Tables = NO_TABLES
    truncated: bool = False  # some input has more outputs than `machine` keeps
    parts: tuple["Core", ...] = ()  # what a lazy composition is made of
    max_states: int = 0  # for a lazy machine
    way_out: str = ""  # from the limit of `max_states`
    proven: bool = False  # known without a search to be a function that takes every string of bytes
    splits_words: bool = False  # so surprisal has a row for each unit of its output

    @classmethod
    def from_fst(cls, fst: Any, token_type: Any, alphabet: Alphabet | None) -> "Core":
        drawn, reads, writes, tables = import_fst(fst, token_type)
        if alphabet is None and reads == "token":
            alphabet = [name for label, name in tables.input if label]
        spellings = spellings_of(alphabet, reads)
        machine, truncated = drawn.close()
        core = cls(
            machine, reads, writes, spellings, drawn=drawn, tables=tables, truncated=truncated
        )
        core.machine = core.complete(machine)
        return core

    def __repr__(self) -> str:
        whole = isinstance(self.machine, Machine)
        size = f"{len(self.graph.arcs)} states" if whole else "states made on demand"
        return f"<Transducer from {self.input_unit}s to {self.output_unit}s, {size}>"

    def __matmul__(self, second: "Core") -> "Core":
        self.require_complete(second)
        left, right = self.machine, second.machine
        if (self.output_unit, second.input_unit) == ("token", "byte"):
            left = bytewise.spell_output(left)
        if (self.output_unit, second.input_unit) == ("byte", "token"):
            right = bytewise.spell_input(second.whole)
        result = Core(
            compose(left, right),
            self.input_unit,
            second.output_unit,
            self.alphabet,
            tables=Tables(self.tables.input, second.tables.output),
            proven=self.proven and second.proven,
            splits_words=self.splits_words or second.splits_words,
        )
        if not isinstance(result.machine, Machine):
            result.parts = (*(self.parts or [self]), *(second.parts or [second]))
            roomier = max(self, second, key=lambda f: f.max_states)
            result.max_states, result.way_out = roomier.max_states, roomier.way_out
        return result

    @property
    def symbols(self) -> tuple[String, ...]:
        if self.alphabet is None:
            raise Error("this needs the whole machine; give Transducer.from_step an alphabet")
        return self.alphabet

    @cached_property
    def letters(self) -> set[Label]:
        return {label for symbol in self.symbols for label in symbol}

    @cached_property
    def whole(self) -> Machine:
        if isinstance(self.machine, Machine):
            return self.machine
        try:
            return self.machine.expand(sorted(self.letters), self.max_states)
        except TooManyStates as error:
            raise LimitError(f"{error}{self.way_out}") from None

    @cached_property
    def plain(self) -> Machine:
        """What Pynini can express: the machine without NUL."""
        return restrict(self.whole, self.letters - {0})

    @cached_property
    def plain_domain(self) -> Machine:
        return identity(symbol for symbol in self.symbols if 0 not in symbol)

    @cached_property
    def graph(self) -> Graph:
        return self.drawn.over(self.letters) if self.drawn else Graph.of(self.plain)

    @cached_property
    def universality(self) -> Universality:
        return Universality(self.plain, self.plain_domain)

    @cached_property
    def by_state(self) -> tuple[Universality, dict[int, list[int]]]:
        projection, entries = self.graph.entries()
        language = self.plain_domain
        if self.alphabet == _BYTES and bytewise.lacks_only_invalid(self.graph.close().machine):
            language = bytewise.valid_utf8()
        return Universality(projection, language), entries

    @cached_property
    def ambiguity(self) -> Ambiguity | None:
        if self.proven:
            return None
        if not isinstance(self.machine, Machine) and not any(p.ambiguity for p in self.parts):
            return None
        return shortest_ambiguity(self.whole)

    @cached_property
    def writing_loop(self) -> tuple[int, String] | None:
        return self.drawn.writing_loop() if self.drawn else None

    @cached_property
    def rejected(self) -> String | None:
        if self.proven:
            return None
        narrow = any(part.alphabet not in (None, _BYTES) for part in self.parts[1:])
        partial = any(part.rejected is not None for part in self.parts)
        if not (isinstance(self.machine, Machine) or narrow or partial):
            return None
        return shortest_rejected(self.whole, identity(self.symbols))

    @cached_property
    def drift(self) -> Drift | None:
        self.require_function()
        return find_drift(compose(self.plain_domain, self.plain))

    def complete(self, plain: Machine, *, invalid: bool = True) -> Machine:
        """Applies the rule for bytes that Pynini cannot see, and then the alphabet."""
        if self.input_unit == "byte":
            invalid = invalid and not self.letters.isdisjoint(range(0x80, 0x100))
            copy = self.output_unit == "byte"
            plain = bytewise.pass_unseen_bytes(plain, copy=copy, invalid=invalid)
        return self.over_alphabet(plain)

    def over_alphabet(self, machine: Machine) -> Machine:
        if any(len(symbol) > 1 for symbol in self.symbols):
            return compose(identity(self.symbols), machine)
        return restrict(machine, self.letters)

    def derive(
        self, plain: Machine, alphabet: tuple[String, ...], *, invalid: bool = True
    ) -> "Core":
        result = Core(plain, self.input_unit, self.output_unit, alphabet)
        result.machine, result.tables = result.complete(plain, invalid=invalid), self.tables
        return result

    def over(self, alphabet: Alphabet) -> "Core":
        spellings = spellings_of(alphabet, self.input_unit)
        result = Core(self.machine, self.input_unit, self.output_unit, spellings)
        result.machine, result.tables = result.over_alphabet(self.whole), self.tables
        result.drawn, result.truncated = self.drawn, self.truncated
        return result

    def within_alphabet(self) -> AnyMachine:
        """A machine that raises on other symbols, where they cannot be ruled out beforehand."""
        if self.alphabet in (None, _BYTES):
            return self.machine
        return lazy.guard(self.machine, self.letters, self.input_unit)

    def as_input(self, text: Text) -> Output:
        return _string(text, self.input_unit)

    def as_output(self, text: Text) -> Output:
        return _string(text, self.output_unit)

    def why_no_function(self) -> str | None:
        if self.ambiguity is None:
            return None
        witness = self.ambiguity.describe(self.input_unit, self.output_unit)
        if self.writing_loop is None:
            return witness
        state, output = self.writing_loop
        written = quote(output, self.output_unit)
        return f"a loop at state {state} writes {written} without reading, so {witness}"

    def require_function(self) -> None:
        if (reason := self.why_no_function()) is not None:
            if self.writing_loop is not None:
                raise not_a_function(reason, "remove the closure around that insertion")
            raise not_a_function(reason)

    def require_complete(self, *others: "Core") -> None:
        """An operation on a machine that has lost outputs could hide that it is no function."""
        for operand in (self, *others):
            if operand.truncated:
                operand.require_function()

    def accepting_path(self, labels: Output, marks: Container[int] = ()) -> Path | None:
        self.require_function()
        return run(self.machine, labels, marks)

    def run(self, labels: Output, marks: Container[int] = ()) -> Path:
        path = self.accepting_path(labels, marks)
        if path is None:
            offset = readable_length(self.machine, labels)
            shown = quote(labels[max(0, offset - 20) : offset + 20], self.input_unit)
            where = f"at {self.input_unit} {offset}" if offset < len(labels) else "at its end"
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
