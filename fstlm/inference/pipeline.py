"""A source and the transducers after it: composed, checked against each other, ready to search."""

import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, reduce
from typing import Any

from fstlm.automata.arrays import Codes
from fstlm.automata.budget import MAX_WORK, QUICK_WORK
from fstlm.automata.bytewise import spell_output
from fstlm.automata.core import Core, spellings_of
from fstlm.automata.coverage import YES, Coverage
from fstlm.automata.determinize import Determinizer
from fstlm.automata.functionality import not_a_function, shortest_ambiguity
from fstlm.automata.lazy import AnyMachine
from fstlm.automata.machine import MAX_STATES, LabelledArc, Machine, build, identity, restrict
from fstlm.automata.monitor import Monitor, not_total
from fstlm.automata.paths import Path, run
from fstlm.automata.universality import Universality, shortest_rejected
from fstlm.errors import Error, LimitError
from fstlm.inference.boundaries import Boundary, as_boundary, marker
from fstlm.inference.contexts import Contexts
from fstlm.inference.pool import Numbering
from fstlm.inference.spelling import (
    describe_misreading,
    is_unfinished,
    lacks_characters,
    require_spelling,
)
from fstlm.sources.edits import Edit, edited, moved
from fstlm.sources.source import Source
from fstlm.sources.spacing import Place, Spacing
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

_SMALL_VOCABULARY = 1_000
_SPACE = 0x20


class Pipeline:
    """A source and the transducers that follow it.

    `transducer` is their composition, or None. It reads the text without the spaces that only mark
    words, unless the pipeline is `verbatim`. `machine` always reads what the tokens spell.
    """

    def __init__(
        self, source: Source, transducer: Core | None = None, *, verbatim: bool = False
    ) -> None:
        self.source, self.transducer = source, transducer
        self.has_grammar = transducer is not None  # if so, many texts may have one output
        self.steps: tuple[Core, ...] = ()  # what `transducer` was composed from
        unit = source.vocabulary.unit
        letters = tuple((label,) for label in source.vocabulary.alphabet)
        self._letters = identity(letters)
        self.on_source = self._unchanged = Core(self._letters, unit, unit, letters)
        self.spacing = source.spacing if unit == "byte" and not verbatim else Spacing()
        if any(self.spacing):
            self.on_source = _respacer(self.spacing, source.vocabulary.alphabet)
        if transducer is not None:
            is_direct = transducer.input_unit == unit and not any(self.spacing)
            self.on_source = (
                _within(transducer, letters) if is_direct else self.on_source @ transducer
            )
        self.machine: AnyMachine = self.on_source.machine
        self.unit: Unit = self.on_source.output_unit
        self.is_function = self.is_total = True  # False for what was too large to check ahead
        self._numbering: Numbering | None = None

    def numbering(self) -> Numbering:
        """Returns the tables of frontiers and contexts that searches share, renewed if full."""
        if self._numbering is None:
            letters, reads = self.source.vocabulary.alphabet, self.source.vocabulary.unit
            monitor = Monitor(self.machine, letters, reads, self.unit, self.is_function)
            is_sure = self.is_function and self.is_total
            determinizer = Determinizer.of(
                self.machine, Codes(letters), None if is_sure else monitor
            )
            self._numbering = Numbering(determinizer, Contexts(self.source))
        elif self._numbering.is_full:
            self._numbering = self._numbering.renewed()
        return self._numbering

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_numbering": None}  # its memory cannot be copied

    def with_prompt(self, prompt: Any) -> "Pipeline":
        """The same transducers after the same weights, given another prompt."""
        source = self.source.with_prompt(prompt)
        source.temperature = self.source.temperature
        if source.spacing != self.source.spacing:
            return reduce(Pipeline.then, self.steps, Pipeline(source))
        pipeline = copy(self)
        pipeline.source = source
        vars(pipeline).pop("_marked", None)
        pipeline._numbering = Numbering(self.numbering().determinizer, Contexts(source))  # noqa: SLF001
        return pipeline

    def then(self, last: Core) -> "Pipeline":
        """Appends a transducer, which must be a total function on this pipeline's output."""
        is_lazy = not isinstance(self.machine, Machine)
        # A composition of whole machines is lazy only for its size.
        in_parts = any(not isinstance(part.machine, Machine) for part in last.parts)
        try:
            return reduce(Pipeline.then, last.parts, self) if in_parts else self._then(last)
        except Error as error:
            # Each lazy part was checked on every input, but whole machines need only accept what
            # they can be given.
            if (is_lazy or in_parts) and self.machine.is_finite and last.is_finite:
                with suppress(LimitError):
                    return self._made_whole()._then(last.with_machine(last.whole))  # noqa: SLF001
            raise error

    def ending_words_at(self, boundary: Boundary) -> "Pipeline":
        """Returns a pipeline whose output has whitespace at each such boundary."""
        return self if as_boundary(boundary) == "whitespace" else self._marked

    @cached_property
    def _marked(self) -> "Pipeline":
        longer = self._with(marker())
        longer.has_grammar = self.has_grammar
        return longer

    def _made_whole(self) -> "Pipeline":
        f = self.transducer
        whole = Pipeline(self.source, f and f.with_machine(f.whole))
        whole.steps, whole.is_function, whole.is_total = self.steps, self.is_function, self.is_total
        return whole

    def _then(self, last: Core) -> "Pipeline":
        if last.proven:
            return self._with(last)
        given, is_known = last, isinstance(self.machine, Machine)
        if not is_known and last.is_finite and (self.unit, last.input_unit) == ("byte", "token"):
            every = spellings_of(None, "byte")
            last = Core(identity(every or ()), "byte", "byte", every) @ last
        longer = self._with_function(last, is_guarded=not is_known and last.is_finite)
        try:
            rejected = self._find_rejected(last, longer) if last.is_finite else None
        except LimitError:
            rejected, longer.is_total = None, False
            warnings.warn(
                "the transducer is too large to prove that it accepts every text, so a search "
                "stops with an error at any text that it meets and finds rejected, and counts "
                "those that it does not meet; make_total() removes the doubt",
                RuntimeWarning,
                stacklevel=1,
            )
        if rejected is not None:
            raise Error(f"{not_total(rejected)}{self._hint(given)}")
        return longer

    def _find_rejected(self, last: Core, longer: "Pipeline") -> str | None:
        """Finds an input of `last` that has no output, and quotes it for a message."""
        domain, work = last.domain, MAX_WORK // 2
        if not isinstance(domain.machine, Machine):
            rejected = domain.find_rejected(work)
            longer.is_total &= domain.takes_any_bytes
            return None if rejected is None else quote(rejected, last.input_unit)
        if isinstance(self.machine, Machine):
            machine = (longer if domain is last else self._with(domain)).machine
            if isinstance(machine, Machine):
                rejected = self._rejected(machine, work)
                return None if rejected is None else quote(self._output(rejected), self.unit)
            longer.is_total &= domain.takes_any_bytes
        # What comes out of this pipeline is not known, so `last` must take all its letters.
        rejected = shortest_rejected(domain.machine, identity((x,) for x in domain.letters), work)
        return None if rejected is None else quote(rejected, last.input_unit)

    def covering(self, f: Core, target: Output) -> tuple["Pipeline", Sequence[Label]]:
        """Returns a total pipeline, and a prefix that it writes exactly if `f` writes `target`."""
        longer = self._with_function(f)
        if not isinstance(longer.machine, Machine):
            anything = f.input_unit == self.unit and f.alphabet == spellings_of(None, self.unit)
            if (anything or not f.is_finite) and f.rejected is None:
                return self.then(f), target
        machine = longer.on_source.whole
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
        reporting = Core(reporter, vocabulary.unit, f.output_unit, None)
        return Pipeline(self.source, reporting, verbatim=True), (*target, YES)

    def _rejected(self, machine: Machine, work: int = MAX_WORK) -> String | None:
        """Finds a shortest source string with no output. Trying any letters first is cheaper."""
        rejected = shortest_rejected(machine, self._letters, work)
        if rejected is None or self._is_spelled(rejected):
            return rejected
        return shortest_rejected(machine, self._strings, work)

    def _is_spelled(self, labels: String) -> bool:
        """Whether each label is a token by itself."""
        return {x[0] for x in self.source.vocabulary.spellings if len(x) == 1}.issuperset(labels)

    @cached_property
    def _strings(self) -> Machine:
        """A machine that accepts what the source can write."""
        spellings = self.source.vocabulary.spellings
        return identity(spellings, MAX_STATES + sum(map(len, spellings)))

    def _with_function(self, last: Core, *, is_guarded: bool = False) -> "Pipeline":
        """Appends `last`, checked as a function. If `is_guarded`, unknown symbols raise errors."""
        guarded = last.with_machine(last.within_alphabet()) if is_guarded else last
        longer = self._with(guarded if guarded.machine is not last.machine else last)
        longer.steps = (*self.steps, last)
        if last.proven or last.is_function:
            return longer
        if last.truncated or not isinstance(longer.machine, Machine):
            longer.is_function &= last.check_function()
            return longer
        try:
            ambiguity = shortest_ambiguity(longer.machine, QUICK_WORK)
        except LimitError:
            ambiguity, longer.is_function = None, False
        if ambiguity is not None:
            shown = ambiguity._replace(input=self._output(ambiguity.input))
            error = not_a_function(shown.describe(self.unit, longer.unit))
            raise Error(f"{error}{self._hint(last)}")
        return longer

    def _with(self, last: Core) -> "Pipeline":
        vocabulary = self.source.vocabulary
        before = self.transducer
        if (self.unit, last.input_unit, last.alphabet) == ("byte", "token", None):
            raise Error(
                "the transducer reads tokens, and the model writes bytes; load the model with "
                "unit='token', or give Transducer.from_step an alphabet"
            )
        if before is None and vocabulary.unit != last.input_unit:
            before = self._speller() if vocabulary.unit == "token" else self._unchanged
        longer = Pipeline(self.source, last if before is None else before @ last)
        longer.steps = (*self.steps, last)
        longer.is_function, longer.is_total = self.is_function, self.is_total
        return longer

    def _hint(self, last: Core) -> str:
        if (self.unit, last.input_unit) != ("byte", "token"):
            return ""
        return (
            ". Its labels were read by their symbol table; if they are bytes, set token_type='byte'"
        )

    def _speller(self) -> Core:
        """Returns a transducer from tokens to their bytes, which may differ from their names."""
        self.source.require_one_spelling()
        vocabulary = self.source.vocabulary
        data: dict[Label, bytes] = dict(zip(vocabulary.names, vocabulary.data, strict=True))
        machine = spell_output(self.machine, data.__getitem__)
        speller = Core(machine, "token", "byte", self.on_source.alphabet)
        spacing = self.source.spacing
        return speller @ _respacer(spacing, range(256)) if any(spacing) else speller

    def _output(self, labels: String) -> String:
        path = run(self.machine, labels)
        assert path is not None
        return tuple(path.output)

    def source_string(self, text: Text) -> Output:
        """Raw text as the source's bytes or tokens."""
        vocabulary = self.source.vocabulary
        if vocabulary.unit == "byte" or not isinstance(text, str | bytes):
            return as_string(text, vocabulary.unit)
        return tuple(vocabulary.names[token] for token in self.require_spelling(as_bytes(text)))

    def require_spelling(self, data: bytes, what: str = "the text") -> list[int]:
        """Returns a raw text's tokens, or raises an error at a character they cannot spell."""
        return require_spelling(self.source, data, what)

    def warn_if_misread(self, data: bytes, what: str, *, raw: bool) -> None:
        if message := self.misreading(data, what, raw=raw):
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def misreading(self, data: bytes, what: str, *, raw: bool) -> str | None:
        """A warning, if the tokenizer's own tokens for a raw text or an output do not write it."""
        reads_bytes = self.source.vocabulary.unit == "byte"
        if not (raw or reads_bytes):
            return None
        text = edited(data, self.edits(data)) if raw else data
        reading = self.source.reading(data)
        if reading in (data, text) or (not raw and is_unfinished(text, reading)):
            return None
        if self.transducer and reads_bytes:
            try:
                typed, read = (self.output_for(x).output for x in (text, reading))
            except Error:
                return None
            # An output shows what the text was only if the grammar leaves that output unchanged.
            if typed == read or not (raw or typed[: len(text)] == list(text)):
                return None
        # A text that cannot be spelled needs no warning: its probability of zero shows the problem,
        # or else the grammar makes it possible.
        is_spelled = self.source.text(self.source.tokenize(text)) == text
        if not is_spelled and (self.transducer is None or lacks_characters(text, reading)):
            return None
        return describe_misreading(self.source, data, text, reading, what)

    def edits(self, raw: bytes) -> list[Edit]:
        """Returns the source's edits, but keeps an unknown word if known ones give its output."""
        edits = self.source.edits(raw)
        if self.transducer is None or self.source.unknown is None:
            return edits
        return [x for x in edits if not self._units_of(raw[x.start : x.end]) <= self._listed_units]

    @cached_property
    def _listed_units(self) -> set[String]:
        return set().union(*map(self._units_of, self.source.vocabulary.data))

    def _units_of(self, word: bytes) -> set[String]:
        try:
            output = self.output_for(self.source.complete(word)).output
        except Error:  # the grammar need take only what the source can write
            return {tuple(word)}
        return set(map(tuple, bytes(map(int, output)).split() if self.unit == "byte" else [output]))

    def apply(self, string: Output, marks: Container[int] = ()) -> Path:
        """The output for a raw text, which the source need not be able to write."""
        if not isinstance(string, bytes) or not (edits := self.edits(string)):
            return self.output_for(string, marks)
        offsets = moved((i for i in range(1, len(string) + 1) if i in marks), edits)
        path = self.output_for(edited(string, edits), set(offsets))
        written = dict(zip(dict.fromkeys(offsets), path.offsets, strict=True))
        return Path(path.output, [written[offset] for offset in offsets])

    def output_for(self, string: Output, marks: Container[int] = ()) -> Path:
        """Like `apply`, for a text that already has the source's edits."""
        if self.transducer is None:
            return Path(list(string), [i for i in range(1, len(string) + 1) if i in marks])
        if not (self.is_function and self.spacing.is_plain):
            return self.transducer.run(string, marks)
        if self.spacing.prefix:
            shifted = {i + 1 for i in range(1, len(string) + 1) if i in marks}
            path = run(self.machine, (_SPACE, *string), shifted)
        else:
            path = run(self.machine, string, marks)
        return path or self.transducer.run(string, marks)

    def describe_drift(self) -> str:
        """Returns a sentence for an error if the delay may be unbounded, or an empty string."""
        drift = next(filter(None, (step.describe_drift() for step in self.steps)), "")
        return drift and f". The transducer's delay may be unbounded{drift}"


def _respacer(spacing: Spacing, alphabet: Iterable[Label]) -> Core:
    """Returns a transducer from what the tokens spell to the text."""
    letters = tuple((label,) for label in alphabet)

    def leaving(place: Place) -> Iterator[LabelledArc]:
        for (label,) in letters:
            for is_kept, following in spacing.moves(place, int(label)):
                yield label, (label,) * is_kept, following, 0

    machine = build([((), Place(spacing.prefix), 0)], leaving, lambda x: x.must_attach is not False)
    return Core(machine, "byte", "byte", letters)


def _within(f: Core, letters: tuple[String, ...]) -> Core:
    """Restricts `f` to these letters. Unlike composing, it is free if `f` reads no others."""
    machine = f.machine
    if isinstance(machine, Machine):
        machine = restrict(machine, {letter for (letter,) in letters})
    units = f.input_unit, f.output_unit
    return Core(machine, *units, letters, max_states=f.max_states, way_out=f.way_out)
