"""The internal form of a transducer, with cached results of the work done on it."""

from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, TypeAlias

from fstlm.automata import bytewise, lazy
from fstlm.automata.budget import MAX_WORK, QUICK_WORK
from fstlm.automata.costs import to_weight
from fstlm.automata.delay import Drift, find_drift
from fstlm.automata.functionality import Ambiguity, branching, not_a_function, shortest_ambiguity
from fstlm.automata.graph import KEPT_OUTPUTS, EpsilonFree, Graph
from fstlm.automata.lazy import AnyMachine, Composed, compose
from fstlm.automata.machine import MAX_STATES, Machine, TooManyStates, identity, restrict
from fstlm.automata.openfst import NO_TABLES, Tables, import_fst
from fstlm.automata.paths import Path, cheapest_paths, differing_paths, readable_length, run
from fstlm.automata.universality import Universality, shortest_rejected
from fstlm.errors import Error, LimitError
from fstlm.strings import Label, Output, String, Text, Unit, as_bytes, as_string, quote

Alphabet: TypeAlias = Iterable[str | bytes | int]

MAX_OUTPUTS = 4_096  # the most that are listed without `top`

_BYTES: tuple[String, ...] = tuple((byte,) for byte in range(256))


@dataclass(eq=False, repr=False)
class Core:
    """What a `Transducer` holds. The rest of the package works on this, and users never see it."""

    given: AnyMachine | None  # None if `machine` is to be made from `drawn`
    input_unit: Unit
    output_unit: Unit
    alphabet: tuple[String, ...] | None  # None for a step function that takes any named symbol
    _: KW_ONLY
    drawn: Graph | None = None  # the Fst that it was made from
    tables: Tables = NO_TABLES
    parts: tuple["Core", ...] = ()  # what a lazy composition is made of
    max_states: int = 0  # for a lazy machine
    way_out: str = ""  # the advice in the message when `max_states` is passed
    is_function: bool = False  # known to be a function
    proven: bool = False  # known without a search to be a function that takes every string of bytes
    splits_words: bool = False  # so surprisal has a row for each unit of its output

    @classmethod
    def from_fst(cls, fst: Any, token_type: Any, alphabet: Alphabet | None) -> "Core":
        drawn, reads, writes, tables = import_fst(fst, token_type)
        return cls.from_graph(drawn, reads, writes, alphabet, tables)

    @classmethod
    def from_graph(
        cls,
        drawn: Graph,
        reads: Unit,
        writes: Unit,
        alphabet: Alphabet | None = None,
        tables: Tables = NO_TABLES,
    ) -> "Core":
        if alphabet is None and reads == "token":
            alphabet = [name for label, name in tables.input if label]
        return cls(None, reads, writes, spellings_of(alphabet, reads), drawn=drawn, tables=tables)

    def __repr__(self) -> str:
        whole = self.drawn or isinstance(self.machine, Machine)
        size = f"{len(self.graph.arcs)} states" if whole else "states made on demand"
        return f"<Transducer from {self.input_unit}s to {self.output_unit}s, {size}>"

    def __matmul__(self, second: "Core") -> "Core":
        self.require_complete()
        left, right = self.machine, second.machine
        if (self.output_unit, second.input_unit) == ("token", "byte"):
            left = bytewise.spell_output(left)
        if (self.output_unit, second.input_unit) == ("byte", "token"):
            right = bytewise.spell_input(second.whole)
        try:
            machine = compose(left, right)
        except LimitError:
            machine = Composed(left, right)
        result = Core(
            machine,
            self.input_unit,
            second.output_unit,
            self.alphabet,
            tables=Tables(self.tables.input, second.tables.output),
            proven=self.proven and second.proven,
            splits_words=self.splits_words or second.splits_words,
        )
        result.truncated = second.truncated
        result.negative_cycle = self.negative_cycle or second.negative_cycle
        if not isinstance(machine, Machine):
            result.parts = (*(self.parts or [self]), *(second.parts or [second]))
            larger = max(self, second, key=lambda f: f.max_states)
            result.max_states, result.way_out = larger.max_states or MAX_STATES, larger.way_out
        return result

    # Forms of the machine

    @cached_property
    def machine(self) -> AnyMachine:
        if self.given is not None:
            return self.given
        assert self.drawn is not None
        return self.complete(self.drawn.closed.machine)

    @property
    def is_finite(self) -> bool:
        """Whether it calls no step function."""
        return self.given is None or self.given.is_finite

    @property
    def takes_any_bytes(self) -> bool:
        return self.alphabet == _BYTES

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
        return self._expand(self.machine)

    def _expand(self, machine: AnyMachine) -> Machine:
        if isinstance(machine, Machine):
            return machine
        try:
            return machine.expand(sorted(self.letters), self.max_states)
        except TooManyStates as error:
            raise LimitError(f"{error}{self.way_out}") from None

    def with_machine(self, machine: AnyMachine) -> "Core":
        units = self.input_unit, self.output_unit
        return Core(machine, *units, self.alphabet, splits_words=self.splits_words)

    @cached_property
    def plain(self) -> Machine:
        """The whole machine without NUL, which is what Pynini can express."""
        return restrict(self.whole, self.letters - {0})

    @cached_property
    def plain_domain(self) -> Machine:
        return identity(symbol for symbol in self.symbols if 0 not in symbol)

    @property
    def domain(self) -> "Core":
        """A transducer that accepts the same inputs, and may be simpler."""
        return self

    @cached_property
    def graph(self) -> Graph:
        return self.drawn.over(self.letters) if self.drawn else Graph.of(self.plain)

    @cached_property
    def universality(self) -> Universality:
        return Universality(self.plain, self.plain_domain)

    @cached_property
    def by_state(self) -> tuple[Universality, dict[int, list[int]]]:
        """The universality test of the input projection, and its states for each of `graph`."""
        projection, entries = self.graph.entries()
        language = self.plain_domain
        if self.takes_any_bytes and bytewise.lacks_only_invalid(self.graph.closed.machine):
            language = bytewise.valid_utf8()
        return Universality(projection, language), entries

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
        """Makes a core with the same units and tables from a machine without NUL."""
        result = Core(plain, self.input_unit, self.output_unit, alphabet, tables=self.tables)
        result.given = result.complete(plain, invalid=invalid)
        return result

    def over(self, alphabet: Alphabet) -> "Core":
        """Returns the same transducer over another alphabet."""
        units, spellings = (
            (self.input_unit, self.output_unit),
            spellings_of(alphabet, self.input_unit),
        )
        result = Core(None, *units, spellings, drawn=self.drawn, tables=self.tables)
        result.given = result.over_alphabet(self.whole)
        result.truncated, result.negative_cycle = self.truncated, self.negative_cycle
        return result

    def within_alphabet(self) -> AnyMachine:
        """Returns the machine, guarded so that a symbol outside the alphabet raises an error."""
        if self.alphabet in (None, _BYTES):
            return self.machine
        return lazy.guard(self.machine, self.letters, self.input_unit)

    # Properties

    @cached_property
    def ambiguity(self) -> Ambiguity | None:
        return self.find_ambiguity()

    def find_ambiguity(self, work: int = MAX_WORK) -> Ambiguity | None:
        if self.proven or self.is_function:
            return None
        if isinstance(self.machine, Machine) or any(p.find_ambiguity(work) for p in self.parts):
            found = shortest_ambiguity(self._whole_within(work), work)
            if found is not None:
                return found
        self.is_function = True
        return None

    @cached_property
    def rejected(self) -> String | None:
        return self.find_rejected()

    def find_rejected(self, work: int = MAX_WORK) -> String | None:
        if self.proven:
            return None
        if self.domain is not self:
            return self.domain.find_rejected(work)
        narrow = any(part.alphabet not in (None, _BYTES) for part in self.parts[1:])
        partial = any(part.find_rejected(work) is not None for part in self.parts)
        if not (isinstance(self.machine, Machine) or narrow or partial):
            return None
        return shortest_rejected(self._whole_within(work), identity(self.symbols), work)

    def _whole_within(self, work: int) -> Machine:
        if work < MAX_WORK and self.is_finite and not isinstance(self.machine, Machine):
            raise LimitError("a quick check does not make a large machine whole")
        return self.whole

    @cached_property
    def drift(self) -> Drift | None:
        self.require_function()
        if len(self.plain.starts) < 2 and not branching(self.plain):
            return None
        return find_drift(compose(self.plain_domain, self.plain))

    def describe_drift(self) -> str:
        """Says why the output may stay undecided, for a message. It is empty if none is found."""
        return next(filter(None, (part.describe_drift() for part in self.parts)), "")

    @cached_property
    def truncated(self) -> bool:
        """Whether some input has more outputs than `machine` keeps, which are the cheapest."""
        return self.drawn is not None and self.drawn.closed.truncated

    @cached_property
    def negative_cycle(self) -> str | None:
        """A description of an epsilon cycle with a negative weight, or None."""
        if self.drawn is None or (loop := self.drawn.negative_loop) is None:
            return None
        return (
            f"a loop at state {loop.state} writes {quote(loop.output, self.output_unit)} without "
            f"reading and weighs {to_weight(loop.cost):g}, so repeating it makes a path for "
            f"{quote(self.drawn.input_through(loop.state), self.input_unit)} cheaper"
        )

    def require_cheapest(self) -> None:
        if self.negative_cycle is not None:
            raise Error(
                f"the transducer has no cheapest output: {self.negative_cycle}; give that loop a "
                "weight of zero or more, or remove the closure around it"
            )

    def why_no_function(self) -> str | None:
        return None if self.ambiguity is None else self._describe(self.ambiguity)

    def _describe(self, ambiguity: Ambiguity) -> str:
        witness = ambiguity.describe(self.input_unit, self.output_unit)
        if self.drawn is None or (loop := self.drawn.writing_loop) is None:
            return witness
        written = quote(loop.output, self.output_unit)
        return f"a loop at state {loop.state} writes {written} without reading, so {witness}"

    def no_function(self, ambiguity: Ambiguity) -> Error:
        reason = self._describe(ambiguity)
        if self.drawn is None or self.drawn.writing_loop is None:
            return not_a_function(reason)
        remedy = "remove the closure around that insertion"
        return not_a_function(reason, remedy, has_cheapest=self.negative_cycle is None)

    def require_function(self) -> None:
        if self.ambiguity is not None:
            raise self.no_function(self.ambiguity)

    def check_function(self) -> bool:
        """Tells whether a short search proves it a function. Raises if it finds two outputs."""
        with suppress(LimitError):
            if (ambiguity := self.find_ambiguity(QUICK_WORK)) is None:
                return True
            raise self.no_function(ambiguity)
        return False

    def require_complete(self, *others: "Core") -> None:
        """Raises if an operand is `truncated`, since an operation could then give wrong outputs."""
        for operand in (self, *others):
            if operand.truncated:
                try:
                    operand.check_function()
                except Error as error:
                    raise Error(
                        f"{error}. To keep all its outputs, do this step in Pynini"
                    ) from None
                raise LimitError(
                    f"the transducer inserts over {KEPT_OUTPUTS} different strings at one place; "
                    "call .cheapest() on it first, or do this step in Pynini"
                )

    # Applying the machine

    def as_input(self, text: Text) -> Output:
        return _string(text, self.input_unit)

    def as_output(self, text: Text) -> Output:
        return _string(text, self.output_unit)

    def machine_for(self, labels: Output, most: int = KEPT_OUTPUTS) -> AnyMachine:
        """Returns a machine that is right on this input, if possible without building the whole."""
        if self.given is not None or self.drawn is None or not self._is_plain(labels):
            return self.machine
        return self._view if most <= KEPT_OUTPUTS else EpsilonFree(self.drawn, most)

    @cached_property
    def _view(self) -> EpsilonFree:
        assert self.drawn is not None
        return EpsilonFree(self.drawn)

    def _is_plain(self, labels: Output) -> bool:
        """Whether `complete` changes nothing for this input."""
        if self.input_unit == "byte" and run(bytewise.valid_utf8(), labels) is None:
            return False
        return self.takes_any_bytes or run(self.plain_domain, labels) is not None

    def accepting_path(self, labels: Output, marks: Container[int] = ()) -> Path | None:
        """Returns a path for an input, or None if it is rejected. Raises if it has two outputs."""
        machine = self.machine_for(labels)
        if self.proven or self.is_function:
            return run(machine, labels, marks)
        paths = differing_paths(machine, labels, marks)
        if len(paths) > 1:
            outputs = sorted(tuple(path.output) for path in paths)
            raise self.no_function(Ambiguity(tuple(labels), *outputs))
        return next(iter(paths), None)

    def run(self, labels: Output, marks: Container[int] = ()) -> Path:
        path = self.accepting_path(labels, marks)
        if path is None:
            offset = readable_length(self.domain.machine_for(labels), labels)
            shown = quote(labels[max(0, offset - 20) : offset + 20], self.input_unit)
            where = f"at {self.input_unit} {offset}" if offset < len(labels) else "at its end"
            raise Error(f"the transducer rejects the input {where}, in {shown}")
        return path

    def outputs(self, labels: Output, top: int | None) -> list[Path]:
        """Returns the cheapest path for each output, cheapest first."""
        self.require_cheapest()
        count = top or KEPT_OUTPUTS
        while True:
            machine = self.machine_for(labels, count)
            paths = cheapest_paths(machine, labels, count)
            is_all = len(paths) < count
            is_unsure = len(paths) >= KEPT_OUTPUTS and count > KEPT_OUTPUTS
            if is_unsure and not isinstance(machine, EpsilonFree) and self.truncated:
                raise _too_many(KEPT_OUTPUTS, f"a top of at most {KEPT_OUTPUTS}")
            if top or is_all:
                return paths
            if count > MAX_OUTPUTS or (count > KEPT_OUTPUTS and self._loops(machine)):
                raise _too_many(min(count, MAX_OUTPUTS), "top")
            count = min(8 * count, MAX_OUTPUTS + 1)

    def _loops(self, machine: AnyMachine) -> bool:
        """Whether a run seems to have gone round a loop that writes without reading."""
        has_loop = self.drawn is not None and self.drawn.writing_loop is not None
        return has_loop and isinstance(machine, EpsilonFree) and machine.truncated


def _too_many(count: int, way_out: str) -> LimitError:
    return LimitError(
        f"the input has {count:,} outputs or more, and maybe infinitely many; pass {way_out} for "
        "the cheapest"
    )


def _string(text: Text, unit: Unit) -> Output:
    return as_string(text.split() if unit == "token" and isinstance(text, str) else text, unit)


def spellings_of(alphabet: Alphabet | None, unit: Unit) -> tuple[String, ...] | None:
    """Converts a user's alphabet to a tuple of labels for each symbol."""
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
