"""A source and the transducers after it: composed, checked against each other, ready to search."""

from collections.abc import Container, Sequence
from functools import cached_property, reduce

from fstlm.automata.bytewise import spell_output
from fstlm.automata.core import spellings_of
from fstlm.automata.coverage import YES, Coverage
from fstlm.automata.determinize import Determinizer
from fstlm.automata.functionality import not_a_function, shortest_ambiguity
from fstlm.automata.lazy import AnyMachine
from fstlm.automata.machine import MAX_STATES, Machine, identity, restrict
from fstlm.automata.paths import Path, run
from fstlm.automata.transducer import Transducer
from fstlm.automata.universality import Universality, shortest_rejected
from fstlm.errors import Error
from fstlm.sources.source import Source
from fstlm.strings import Label, Output, String, Text, Unit, as_bytes, as_string, decode, quote

_SMALL_VOCABULARY = 1_000


class Pipeline:
    """`transducer` is the composition of all that follows the source, if anything does."""

    def __init__(self, source: Source, transducer: Transducer | None = None) -> None:
        self.source, self._transducer = source, transducer
        unit = source.vocabulary.unit
        letters = tuple((label,) for label in source.vocabulary.alphabet)
        self._letters = identity(letters)
        self._on_source = Transducer._of(self._letters, unit, unit, letters)
        if transducer is not None:
            whole = isinstance(transducer._machine, Machine) and transducer._input_unit == unit
            self._on_source = (
                _within(transducer, letters) if whole else self._on_source @ transducer
            )
        self.machine: AnyMachine = self._on_source._machine
        self.unit: Unit = self._on_source._output_unit

    @cached_property
    def determinizer(self) -> Determinizer:
        return Determinizer(self.machine, self.source.vocabulary.alphabet)

    def then(self, last: Transducer) -> "Pipeline":
        """Appends a transducer, which must be a total function on this pipeline's output."""
        if last._parts:
            return reduce(Pipeline.then, last._parts, self)
        if not isinstance(self.machine, Machine) and isinstance(last._machine, Machine):
            return self._after_step_function(last)
        longer = self._with_function(last)
        if isinstance(longer.machine, Machine) and not last._proven:
            rejected = self._rejected(longer.machine)
            if rejected is not None:
                raise self._not_total(last, quote(self._output(rejected), self.unit))
        return longer

    def _after_step_function(self, last: Transducer) -> "Pipeline":
        """What comes out is not known: `last` must take all its letters, and raises on others."""
        if last._proven:
            return self._with_function(last)
        given = last
        if (self.unit, last._input_unit) == ("byte", "token"):
            every = spellings_of(None, "byte")
            last = Transducer._of(identity(every or ()), "byte", "byte", every) @ last
        last._require_function()
        rejected = shortest_rejected(last._whole, identity((x,) for x in last._letters))
        if rejected is not None:
            raise self._not_total(given, quote(rejected, last._input_unit))
        units = last._input_unit, last._output_unit
        return self._with_function(Transducer._of(last._within_alphabet(), *units, None))

    def _not_total(self, last: Transducer, example: str) -> Error:
        return Error(
            f"the transducer is not total: it rejects {example}, which the model may write; make "
            "it accept every input, with a wider alphabet, with Transducer.make_total, or with "
            f"pynini.lib.byte.BYTE.star as the last argument of cdrewrite{self._hint(last)}"
        )

    def covering(self, f: Transducer, target: Output) -> tuple["Pipeline", Sequence[Label]]:
        """A total pipeline, and a prefix that it writes just when `f` would write `target`."""
        longer = self._with_function(f)
        if not isinstance(longer.machine, Machine):
            anything = f._input_unit == self.unit and f._alphabet == spellings_of(None, self.unit)
            if (anything or not isinstance(f._machine, Machine)) and f.is_total():
                return self.then(f), target
        machine = longer._on_source._whole
        if self._rejected(machine) is None:
            return longer, target
        vocabulary = self.source.vocabulary
        # Any language that holds the source's strings will do; a closer one ends the sum sooner.
        strings = self._strings if vocabulary.eos <= _SMALL_VOCABULARY else self._letters
        if self.source.batch_size:
            # A network may write NUL at any time and so restart f, and no sum would ever end.
            strings = restrict(strings, vocabulary.alphabet - {0})
        coverage = Coverage(Universality(machine, strings), tuple(target))
        reporter = coverage.reporter(vocabulary.alphabet)
        reporting = Transducer._of(reporter, vocabulary.unit, f._output_unit, None)
        return Pipeline(self.source, reporting), (*target, YES)

    def _rejected(self, machine: Machine) -> String | None:
        """A shortest string of the source's that has no output. Its letters usually settle that."""
        if shortest_rejected(machine, self._letters) is None:
            return None
        return shortest_rejected(machine, self._strings)

    @cached_property
    def _strings(self) -> Machine:
        """Accepts what the source can write."""
        spellings = self.source.vocabulary.spellings
        return identity(spellings, MAX_STATES + sum(map(len, spellings)))

    def _with_function(self, last: Transducer) -> "Pipeline":
        vocabulary = self.source.vocabulary
        before = self._transducer
        if before is None and vocabulary.unit != last._input_unit:
            before = self._speller() if vocabulary.unit == "token" else self._on_source
        longer = Pipeline(self.source, last if before is None else before @ last)
        if last._proven:
            return longer
        if not isinstance(longer.machine, Machine):
            last._require_function()
        elif (ambiguity := shortest_ambiguity(longer.machine)) is not None:
            shown = ambiguity._replace(input=self._output(ambiguity.input))
            error = not_a_function(shown.describe(self.unit, longer.unit))
            raise Error(f"{error}{self._hint(last)}")
        return longer

    def _hint(self, last: Transducer) -> str:
        if (self.unit, last._input_unit) != ("byte", "token"):
            return ""
        return (
            ". Its labels were read by their symbol table; if they are bytes, set token_type='byte'"
        )

    def _speller(self) -> Transducer:
        """From tokens to their bytes, which a byte-level tokenizer's names only stand for."""
        vocabulary = self.source.vocabulary
        data: dict[Label, bytes] = dict(zip(vocabulary.names, vocabulary.data, strict=True))
        machine = spell_output(self.machine, data.__getitem__)
        return Transducer._of(machine, "token", "byte", self._on_source._alphabet)

    def _output(self, labels: String) -> String:
        path = run(self.machine, labels)
        assert path is not None
        return tuple(path.output)

    def source_string(self, text: Text) -> Output:
        """Raw text as the source's bytes or tokens."""
        vocabulary = self.source.vocabulary
        if vocabulary.unit == "byte" or not isinstance(text, str | bytes):
            return as_string(text, vocabulary.unit)
        data = as_bytes(text)
        tokens = self.source.tokenize(data)
        spelled = sum(len(vocabulary.data[token]) for token in tokens)
        if spelled < len(data):
            raise Error(
                f"the model's tokens cannot spell {decode(data[spelled:][:4])[0]!r}, at byte "
                f"{spelled} of the text"
            )
        return tuple(vocabulary.names[token] for token in tokens)

    def apply(self, string: Output, marks: Container[int] = ()) -> Path:
        """The output for a string, which the source need not be able to write."""
        if self._transducer is None:
            return Path(list(string), [i for i in range(1, len(string) + 1) if i in marks])
        return run(self.machine, string, marks) or self._transducer._run(string, marks)


def _within(f: Transducer, letters: tuple[String, ...]) -> Transducer:
    """`f` on these letters only. Unlike composing, it costs nothing if `f` reads no others."""
    f._require_complete()
    machine = restrict(f._whole, {letter for (letter,) in letters})
    return Transducer._of(machine, f._input_unit, f._output_unit, letters)
