"""A source and the transducers after it: composed, checked against each other, ready to search."""

from collections.abc import Container
from functools import cached_property

from fstlm.automata.bytewise import all_bytes, spell_output
from fstlm.automata.determinize import Determinizer
from fstlm.automata.functionality import Ambiguity, shortest_ambiguity
from fstlm.automata.machine import Machine, identity
from fstlm.automata.paths import Path, run
from fstlm.automata.transducer import Transducer
from fstlm.automata.universality import shortest_rejected
from fstlm.errors import Error
from fstlm.sources.source import Source
from fstlm.strings import Label, Output, String, Text, Unit, as_bytes, as_string, decode, quote


class Pipeline:
    """`transducer` is the composition of all that follows the source, if anything does."""

    def __init__(self, source: Source, transducer: Transducer | None = None) -> None:
        self.source, self._transducer = source, transducer
        unit = source.vocabulary.unit
        letters = identity((label,) for label in source.vocabulary.alphabet)
        self._on_source = Transducer._of(letters, unit, unit, letters)
        if transducer is not None:
            self._on_source @= transducer
        self.machine: Machine = self._on_source._machine
        self.unit: Unit = self._on_source._output_unit

    @cached_property
    def determinizer(self) -> Determinizer:
        return Determinizer(self.machine)

    def then(self, last: Transducer) -> "Pipeline":
        """Appends a transducer, which must be a total function on this pipeline's output."""
        vocabulary = self.source.vocabulary
        before = self._transducer
        if before is None and (vocabulary.unit, last._input_unit) == ("token", "byte"):
            before = self._speller()
        elif before is None and vocabulary.unit != last._input_unit:
            before = Transducer._of(all_bytes(), "byte", "byte", all_bytes())
        longer = Pipeline(self.source, last if before is None else before @ last)
        ambiguity = shortest_ambiguity(longer.machine)
        if ambiguity is not None:
            shown = Ambiguity(self._output(ambiguity.input), ambiguity.first, ambiguity.second)
            raise shown.error(self.unit, longer.unit)
        rejected = shortest_rejected(longer.machine, identity(vocabulary.spellings))
        if rejected is not None:
            example = quote(self._output(rejected), self.unit)
            raise Error(
                f"the transducer is not total: it rejects {example}, which the model can write; "
                "make it accept every input, for example with pynini.lib.byte.BYTE.star as the "
                "last argument of cdrewrite"
            )
        return longer

    def _speller(self) -> Transducer:
        """From tokens to their bytes, which a byte-level tokenizer's names only stand for."""
        vocabulary = self.source.vocabulary
        data: dict[Label, bytes] = dict(zip(vocabulary.names, vocabulary.data, strict=True))
        machine = spell_output(self.machine, data.__getitem__)
        return Transducer._of(machine, "token", "byte", self.machine)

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
