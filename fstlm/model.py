"""The language model class."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.core import Core
from fstlm.automata.patterns import FollowedBy
from fstlm.automata.transducer import as_core
from fstlm.errors import Error, whole_number
from fstlm.generation import generate
from fstlm.generation.choosing import Decoding
from fstlm.generation.state import State
from fstlm.inference.averaging import Job, plan_runs, run_jobs
from fstlm.inference.batching import run_search
from fstlm.inference.boundaries import Boundary, as_boundary
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.refinement import Row
from fstlm.inference.scores import Scores
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.queries import methods
from fstlm.queries.entropy import Entropy
from fstlm.queries.numbers import number_pattern
from fstlm.results import Estimate, NextLogprobs, profile_table
from fstlm.scoring.cutting import RowKind
from fstlm.scoring.frames import score_frame, surprisal_frame
from fstlm.scoring.measures import Measures, Scorer, default_rows
from fstlm.scoring.texts import Texts, cloze_table, score_table, surprisal_table
from fstlm.scoring.totals import TextScorer
from fstlm.sources.locks import holding
from fstlm.sources.prompt import Prompt
from fstlm.strings import END, Label, Output, Text, as_string, pack, quote

if TYPE_CHECKING:
    import pandas as pd

P = ParamSpec("P")
R = TypeVar("R")


def exclusive(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a function that takes a model first wait for other threads' calls on its source."""

    @wraps(function)
    def locked(*arguments: P.args, **named: P.kwargs) -> R:
        lm = arguments[0] if arguments else named.get("lm")
        with holding(pipeline_of(lm).source.locks if isinstance(lm, LanguageModel) else ()):
            return function(*arguments, **named)

    return locked


class LanguageModel:
    """A distribution over strings of bytes, or over tuples of named symbols.

    Get one from `load`, `from_function`, `fit_ngram`, `from_arpa` or `transduce`. Log probabilities
    are natural logarithms. `transform`, `surprisal` and `score` take raw text; every other method
    takes this model's output.
    """

    def __init__(self, pipeline: Pipeline, settings: Settings) -> None:
        self._pipeline, self._settings = pipeline, settings

    def __repr__(self) -> str:
        return (
            f"<LanguageModel of {self._pipeline.unit}s from {self._pipeline.source.name}, "
            f"threshold={self._settings.threshold:g}>"
        )

    def __rshift__(self, transducer: Any) -> "LanguageModel":
        return transduce(self, transducer)

    @exclusive
    def with_prompt(self, prompt: Prompt) -> "LanguageModel":
        """This model after another prompt, as `load` takes one. The two share their weights."""
        return LanguageModel(self._pipeline.with_prompt(prompt), self._settings)

    @exclusive
    def transform(self, text: Text) -> Output:
        """This model's output for a raw text."""
        path = self._pipeline.apply(self._pipeline.source_string(text))
        return pack(path.output, self._pipeline.unit)

    @exclusive
    def prefix_logprob(self, output: Text) -> float:
        """The log probability that the output starts with `output`."""
        return float(self._score(output, last_only=True).prefixes[-1])

    @exclusive
    def logprob(self, output: Text) -> float:
        """The log probability that the output is `output` and no more."""
        return self._score(output, END, last_only=True).following.get(END, -math.inf)

    @exclusive
    def symbol_logprobs(self, output: Text) -> NDArray[np.float64]:
        """The log probability of each symbol given those before; -inf once one is impossible."""
        prefixes = self._score(output).prefixes
        steps = np.full(len(prefixes) - 1, -math.inf)
        np.subtract(prefixes[1:], prefixes[:-1], out=steps, where=prefixes[1:] > -math.inf)
        return steps

    @exclusive
    def next_logprobs(self, output: Text = "") -> NextLogprobs:
        """The distribution of the symbol after `output`."""
        return self._after(output, self._settings).next_logprobs()

    @exclusive
    def profile(self, output: Text) -> "pd.DataFrame":
        """The next symbol's probabilities before each symbol of `output`, from one search.

        A row is a position and a column a symbol. Values are good to about the threshold, so a
        rarer symbol may show 0; `next_logprobs` gives those.

        Raises:
            Error: `output` is impossible before its last symbol.
        """
        target = Target(self._checked(output), rivals=True)
        scores = run_search(self._pipeline.source, Search(self._pipeline, self._settings, target))
        rivals = [scores.events[at] for at in range(target.length) if at in scores.events]
        reached = len(rivals)
        if reached < target.length:
            shown = quote(target.symbols[:reached][-40:], self._pipeline.unit)
            raise Error(f"nothing can follow: {scores.why_zero(f'the output {shown}')}")
        return profile_table(rivals, self._pipeline.unit)

    @exclusive
    def start(self) -> State:
        """The state before any output."""
        return self._after("", self._settings)

    @exclusive
    def sample(
        self,
        prefix: Text = "",
        seed: int | None = None,
        max_symbols: int = 1000,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
    ) -> Output:
        """A random output that starts with `prefix`, cut off `max_symbols` after it.

        Its randomness comes from this `seed` alone; that of the model is for searches. The
        keywords reshape the distribution of each output symbol, in this order.

        Args:
            temperature: Divides the log probabilities. With 0, the likeliest symbol is taken.
            top_k: Keeps this many of the likeliest symbols.
            top_p: Keeps the fewest of the likeliest symbols that have this much probability.

        Raises:
            Error: `prefix` is impossible.
        """
        pieces = self.stream(
            prefix, seed, max_symbols, temperature=temperature, top_k=top_k, top_p=top_p
        )
        return generate.joined(prefix, pieces, self._pipeline.unit)

    @exclusive
    def stream(
        self,
        prefix: Text = "",
        seed: int | None = None,
        max_symbols: int = 1000,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
    ) -> Iterator[Output]:
        """What `sample` adds to `prefix`, in pieces as they come, which may split a character."""
        how = Decoding(temperature, top_k, top_p)
        return generate.stream(self._pipeline, self._settings, prefix, seed, max_symbols, how)

    @exclusive
    def beam(
        self, prefix: Text = "", *, width: int = 4, max_symbols: int = 1000
    ) -> list[tuple[Output, float]]:
        """Up to `width` outputs from a beam search, as (output, log probability given `prefix`).

        The likeliest is first. One that is cut off `max_symbols` after `prefix` is scored as a
        prefix, and the others as complete strings.
        """
        return generate.beam(self._pipeline, self._settings, prefix, width, max_symbols)

    @exclusive
    def to_transformers(self, *, symbols: Iterable[str] | None = None) -> tuple[Any, Any]:
        """A Hugging Face (model, tokenizer) whose tokens are this model's output symbols.

        Args:
            symbols: What a step function with named output can write. Other models know theirs.
        """
        from fstlm.integrations.transformers.model import adapt

        return adapt(self._pipeline, self._settings, symbols)

    @exclusive
    def estimate(
        self,
        output: Text,
        *,
        given: Text = "",
        end: bool = False,
        seeds: int | None = None,
        max_error: float | None = None,
    ) -> Estimate:
        """The log probability that `output` comes next after `given`, with its quality.

        Args:
            end: Whether the string must also end there.
            seeds: How many unbiased runs to average, for a standard error. They count up from the
                model's seed, or from 0.
            max_error: Refines the search until `error_bits` is at most so many bits.

        Raises:
            Error: `given` is impossible.
        """
        unit = self._pipeline.unit
        before = as_string(given, unit)
        symbols = self._checked(pack((*before, *as_string(output, unit)), unit))
        target = Target(symbols, following=frozenset([END] if end else []))
        row = Row(len(before), len(symbols), END if end else None)
        job = Job(
            target, label=f"the output {quote(symbols[len(before) :][:40], unit)}", rows=[row]
        )
        (runs,) = run_jobs(self._pipeline, plan_runs(self._settings, seeds, max_error), [job])
        if runs.reach < len(before):
            raise Error(runs.why_zero(f"given={quote(before[-40:], unit)}"))
        return Estimate(runs, row, max_error is not None)

    @exclusive
    def surprisal(
        self,
        texts: "Texts | pd.DataFrame",
        *,
        column: Hashable | None = None,
        group_by: Hashable | list[Hashable] | None = None,
        order_by: Hashable | None = None,
        context_column: Hashable | None = None,
        join: str | None = None,
        rows: RowKind | None = None,
        boundary: Boundary = "whitespace",
        nats: bool = False,
        entropy: bool = False,
        spillover: int = 0,
        one_tokenization: bool = False,
        quality: bool = False,
        seeds: int | None = None,
        max_error: float | None = None,
        suffix: str = "",
        progress: bool = False,
    ) -> "pd.DataFrame":
        """A row for each word of each raw text, or a table's own rows with their surprisal.

        For texts the columns are `text_id`, `word_id` (both from 0), `word` as typed, and
        `surprisal_bits`: -log2 P(the word's output, then whitespace or the end | all output before
        it). It is NaN for a word that the grammar deletes, and inf from an impossible word on.
        A DataFrame keeps its index, columns and types. `attrs["fstlm"]` records the settings.

        Args:
            column: The DataFrame's column to score. Without `group_by` each cell is a text, and
                its row is repeated for each word.
            group_by: A column or a list of them. Rows that agree in these make one text, in their
                order; with [] all rows do. A row may be a word, several, or punctuation.
            order_by: The column of each row's position in its text. The rows may then come in any
                order, and those at one position, such as each reader's, are one word.
            context_column: What comes before the text, and gets no rows.
            join: Exactly what goes between rows, and after the context. The default is a space,
                but none where punctuation attaches.
            rows: "words" are what ASCII whitespace separates in the text, and "units" in the
                output. Units add the columns `unit`, and `start` and `end` in the text's
                characters. They are the default after `grammars.treebank`, without `group_by`.
                "characters" are the output's, with the columns `character_id` and `character`.
                "symbols" are those of a grammar that writes named symbols, with `symbol_id` and
                `symbol`. There a word's value is the sum of its symbols', its boundary included.
            boundary: With "punctuation", a word ends wherever no letter, mark or digit follows.
                What comes after a row's last one is then only context for later rows.
            nats: Gives `surprisal_nats` and so on, in place of bits.
            entropy: Adds `entropy_bits` and `entropy_stderr_bits`, the `word_entropy` where the row
                starts; for characters, `byte_entropy_bits`, of the next byte; for symbols,
                `symbol_entropy_bits`.
            spillover: Adds the surprisal of so many rows before, as `prev1_surprisal_bits` on.
            one_tokenization: Adds `one_tokenization_bits`: the same for the typed text, on the
                tokenizer's own path and with no grammar.
            quality: Adds the columns `stderr_bits`, `dropped` and `merged`; see `Estimate`.
            seeds: As for `estimate`. It implies `quality`.
            max_error: Refines each text until the mean of its rows' errors is at most so many
                bits, and adds them as `error_bits`.
            suffix: Ends the name of each added column, where the table has those names already.
            progress: Whether to show a progress bar on standard error.
        """
        grouped = group_by is not None or order_by is not None
        measures = Measures(
            rows=rows or default_rows([self._pipeline.transducer], grouped=grouped),
            grouped=grouped,
            boundary=boundary,
            join=join,
            nats=nats,
            entropy=entropy,
            spillover=spillover,
            one_tokenization=one_tokenization,
            quality=quality,
            seeds=seeds,
            max_error=max_error,
            suffix=suffix,
        )
        scorer = Scorer(self._pipeline, self._settings, measures)
        if column is None and not grouped and context_column is None and join is None:
            table = surprisal_table(scorer, texts, progress)
        else:
            table = surprisal_frame(
                scorer, texts, column, group_by, context_column, order_by, progress
            )
        table.attrs["fstlm"] = scorer.record()
        return table

    @exclusive
    def score(
        self,
        texts: "Texts | pd.DataFrame",
        *,
        column: Hashable | list[Hashable] | None = None,
        group_by: Hashable | list[Hashable] | None = None,
        suffix: str = "",
        end: bool = True,
        quality: bool = False,
        seeds: int | None = None,
        max_error: float | None = None,
        progress: bool = False,
    ) -> "pd.DataFrame":
        """A row for each raw text, with the log probability of its output.

        The columns are `text_id`, `logprob_nats`, the text's `bytes`, `characters` and `words` as
        typed, and `bits_per_byte`, `bits_per_character` and `bits_per_word`. A DataFrame keeps
        its own columns, and gains these after the name of each one scored, as in `A_logprob_nats`.

        Args:
            column: The DataFrame's column to score, or a list of them. With two, `attrs["wins"]`
                has rows that say how often the first is the likelier, with a 95% interval.
            group_by: Columns for each of whose values the wins are counted too.
            end: Whether the string must end with the text, as for `logprob`.
            quality: Adds the columns `stderr_nats`, `dropped` and `merged`; see `Estimate`.
            seeds, max_error, suffix, progress: As for `surprisal`.
        """
        runs = plan_runs(self._settings, seeds, max_error)
        scorer = TextScorer(runs, end=end, quality=quality)
        if column is None and group_by is None:
            return score_table(self._pipeline, scorer, texts, progress)
        table, wins = score_frame(self._pipeline, scorer, texts, column, group_by, suffix, progress)
        if wins is not None:
            table.attrs["wins"] = wins
        return table

    @exclusive
    def next_words(
        self,
        prefix: Text | Texts = "",
        top: int = 10,
        *,
        raw: bool = False,
        boundary: Boundary = "whitespace",
        completions: Texts | None = None,
    ) -> "pd.DataFrame":
        """The likeliest words after `prefix`, in the columns `word` and `probability`.

        The prefix's last word is complete: a space is added unless it is empty or ends in
        whitespace. A probability is the one behind `surprisal`: of the word, then a boundary.

        Args:
            prefix: Or a list of them, which share passes. The first column is then `text_id`.
            raw: Whether `prefix` is raw text, which a word follows, and not output.
            boundary: As for `surprisal`.
            completions: The words to give in place of the likeliest: one for each prefix, or any
                number after a single one.
        """
        top, boundary = whole_number("top", top, least=1), as_boundary(boundary)
        return cloze_table(
            self._pipeline, self._settings, prefix, completions, top, raw=raw, boundary=boundary
        )

    @exclusive
    def word_entropy(
        self,
        prefix: Text = "",
        *,
        raw: bool = False,
        samples: int | None = None,
        seed: int = 0,
        boundary: Boundary = "whitespace",
    ) -> Entropy:
        """The entropy of the word that `next_words` ranks, as `bits` and `stderr`.

        The end of the output is one more outcome, and further whitespace another. It is estimated
        from `samples` words: by default 32 from a network, and 64 from any other source.
        """
        return methods.word_entropy(
            self._pipeline, self._settings, prefix, raw, samples, seed, as_boundary(boundary)
        )

    @exclusive
    def top_sources(
        self, output: Text, top: int = 10, *, end: bool = False, tokens: bool = False
    ) -> "pd.DataFrame":
        """The likeliest raw texts behind `output`, in the columns `source`, `ends`, `probability`.

        Each is a shortest prefix that is sure to write `output`, or else a whole text, which
        `ends`. Its probability is given the output, and summed over tokenizations.

        Args:
            end: Whether `output` is complete, so that all the texts are.
            tokens: Gives tuples of the source's tokens instead.
        """
        return methods.top_sources(self._pipeline, self._settings, output, top, end, tokens)

    @exclusive
    def match_logprob(
        self,
        pattern: Any,
        prefix: Text = "",
        *,
        followed_by: FollowedBy = "anything",
        max_error: float | None = None,
    ) -> float:
        """The log probability that the output after `prefix` starts with a match, given `prefix`.

        Args:
            pattern: A regular expression as `re` takes it, or an acceptor: a `pynini.Fst` or a
                `Transducer`.
            followed_by: What must come after the match: "anything", a "boundary" (whitespace or
                the end), or the "end".
            max_error: The standard error in bits down to which it samples matches.
        """
        return methods.match_logprob(
            self._pipeline, self._settings, pattern, prefix, followed_by, max_error
        )

    @exclusive
    def top_matches(
        self,
        pattern: Any,
        prefix: Text = "",
        top: int = 10,
        *,
        followed_by: FollowedBy = "anything",
    ) -> "pd.DataFrame":
        """The likeliest matches after `prefix`, in the columns `match` and `probability`.

        A probability is that of drawing the match as in `sample_matches`, but given only `prefix`.
        If the search cannot show that it has missed none, it warns.
        """
        return methods.top_matches(
            self._pipeline, self._settings, pattern, prefix, top, followed_by
        )

    @exclusive
    def choices(self, options: Texts, prefix: Text = "", *, raw: bool = False) -> "pd.DataFrame":
        """A row for each `option`, with its `probability` and its `share` among the options.

        An option comes right after `prefix`, and no letter, mark or digit may follow it. Output
        that fits two options, such as `New` and `New York`, counts for the longer.

        Args:
            raw: Whether they are raw text and not output. A space then comes between, as for
                `next_words`.
        """
        return methods.choices(self._pipeline, self._settings, options, prefix, raw)

    @exclusive
    def sample_matches(
        self,
        pattern: Any,
        prefix: Text = "",
        count: int = 1,
        *,
        followed_by: FollowedBy = "anything",
        seed: int | None = None,
    ) -> list[Output]:
        """Random outputs, given the event of `match_logprob`: `prefix`, then the match.

        The match is the longest, or if the pattern has a lazy repeat, that of `re.match`. Samples
        are exact where rejection is affordable. Otherwise each has a small particle run of its own.
        """
        return methods.sample_matches(
            self._pipeline, self._settings, pattern, prefix, count, followed_by, seed
        )

    @exclusive
    def _precover_logprob(self, f: Core, target: Output) -> float:
        pipeline, question = self._pipeline.covering(f, target)
        raw = target if isinstance(target, bytes) else None
        search = Search(pipeline, self._settings, Target(question), raw=raw)
        return float(run_search(pipeline.source, search).prefixes[-1])

    def _checked(self, output: Text) -> Output:
        symbols = as_string(output, self._pipeline.unit)
        if isinstance(symbols, bytes):
            self._pipeline.warn_if_misread(symbols, "the output", raw=False)
        return symbols

    def _after(self, output: Text, settings: Settings) -> State:
        return State(self._pipeline, settings, self._checked(output))

    def _score(self, output: Text, *following: Label, last_only: bool = False) -> Scores:
        symbols, asked = self._checked(output), None
        if last_only:  # through a large grammar, a shorter prefix may stay undecided for ever
            asked = () if following else (len(symbols),)
        target = Target(symbols, following=frozenset(following), asked=asked)
        return run_search(self._pipeline.source, Search(self._pipeline, self._settings, target))


def pipeline_of(lm: LanguageModel) -> Pipeline:
    """The internal interface. It is no method, since every public name is promised to users."""
    return lm._pipeline  # noqa: SLF001


def settings_of(lm: LanguageModel) -> Settings:
    return lm._settings  # noqa: SLF001


@exclusive
def transduce(
    lm: LanguageModel,
    f: Any,
    *,
    threshold: float | None = None,
    max_hypotheses: int | None = None,
    seed: int | None = None,
) -> LanguageModel:
    """The model of f(x), where x comes from `lm`. Settings that are not given are inherited.

    Args:
        f: A `Transducer` or a `pynini.Fst`.
        threshold: A hypothesis is merged or dropped if that risks less than this share of the
            probability. With 0 the sum is exact.
        max_hypotheses: How many to keep at one position, besides those of the draft.
        seed: Keeps light hypotheses by chance instead, so that the probabilities of prefixes and
            strings are unbiased over seeds.

    Raises:
        Error: `f` is not a function, or rejects something that `lm` can write.
    """
    if not isinstance(lm, LanguageModel):
        raise Error(
            f"expected a model from fstlm.load or fstlm.from_function, not the {type(lm).__name__} "
            "given"
        )
    settings = settings_of(lm).override(threshold, max_hypotheses, seed)
    return LanguageModel(pipeline_of(lm).then(as_core(f)), settings)


@exclusive
def number_logprob(lm: LanguageModel, prefix: Text, value: Any) -> float:
    """The log probability that a number comes after `prefix` and any whitespace, and has a value.

    Args:
        value: A number, or a pair `(low, high)` for a range with both ends; one may be infinite.
    """
    if not isinstance(lm, LanguageModel) or pipeline_of(lm).unit != "byte":
        raise Error(f"number_logprob takes a model of bytes first, not {lm!r:.80}")
    return methods.logprob_of_pattern(
        pipeline_of(lm), settings_of(lm), number_pattern(value), prefix
    )
