"""A source and the transducers after it: composed, checked against each other, ready to search."""

from collections.abc import Container, Sequence
from functools import cached_property, reduce

from fstlm.automata.bytewise import spell_output
from fstlm.automata.coverage import YES, Coverage
from fstlm.automata.determinize import Determinizer
from fstlm.automata.functionality import not_a_function, shortest_ambiguity
from fstlm.automata.lazy import AnyMachine
from fstlm.automata.machine import Machine, identity, restrict
from fstlm.automata.paths import Path, run
from fstlm.automata.transducer import Transducer
from fstlm.automata.universality import Universality, shortest_rejected
from fstlm.errors import Error
from fstlm.sources.source import Source
from fstlm.strings import Label, Output, String, Text, Unit, as_bytes, as_string, decode, quote


class Pipeline:
    """`transducer` is the composition of all that follows the source, if anything does."""

    def __init__(self, source: Source, transducer: Transducer | None = None) -> None:
        self.source, self._transducer = source, transducer
        unit = source.vocabulary.unit
        letters = tuple((label,) for label in source.vocabulary.alphabet)
        self._on_source = Transducer._of(identity(letters), unit, unit, letters)
        if transducer is not None:
            self._on_source @= transducer
        self.machine: AnyMachine = self._on_source._machine
        self.unit: Unit = self._on_source._output_unit

    @cached_property
    def determinizer(self) -> Determinizer:
        return Determinizer(self.machine, self.source.vocabulary.alphabet)

    def then(self, last: Transducer) -> "Pipeline":
        """Appends a transducer, which must be a total function on this pipeline's output."""
        if last._parts:
            return reduce(Pipeline.then, last._parts, self)
        longer = self._with_function(last)
        rejected, unit = None, self.unit
        if not isinstance(longer.machine, Machine):
            # What a step function writes is not known, so what follows must take anything.
            rejected, unit = last._rejected, last._input_unit
        elif (witness := shortest_rejected(longer.machine, self._strings())) is not None:
            rejected = self._output(witness)
        if rejected is not None:
            raise Error(
                f"the transducer is not total: it rejects {quote(rejected, unit)}, which the "
                "model may write; make it accept every input, with Transducer.make_total or "
                "with pynini.lib.byte.BYTE.star as the last argument of cdrewrite"
                + self._hint(last)
            )
        return longer

    def covering(self, f: Transducer, target: Output) -> tuple["Pipeline", Sequence[Label]]:
        """A total pipeline, and a prefix that it writes just when `f` would write `target`."""
        longer = self._with_function(f)
        if not isinstance(longer.machine, Machine) and f.is_total():
            return self.then(f), target
        machine = longer._on_source._whole
        vocabulary, strings = self.source.vocabulary, self._strings()
        if shortest_rejected(machine, strings) is None:
            return longer, target
        if self.source.batch_size and 0 not in target:
            # A network may write NUL at any time and so restart f, and no sum would ever end.
            strings = restrict(strings, vocabulary.alphabet - {0})
        reporter = Coverage(Universality(machine, strings), tuple(target)).reporter(
            vocabulary.alphabet
        )
        reporting = Transducer._of(reporter, vocabulary.unit, f._output_unit, None)
        return Pipeline(self.source, reporting), (*target, YES)

    def _strings(self) -> Machine:
        """Accepts what the source can write."""
        return identity(self.source.vocabulary.spellings)

    def _with_function(self, last: Transducer) -> "Pipeline":
        vocabulary = self.source.vocabulary
        before = self._transducer
        if before is None and vocabulary.unit != last._input_unit:
            before = self._speller() if vocabulary.unit == "token" else self._on_source
        longer = Pipeline(self.source, last if before is None else before @ last)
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
