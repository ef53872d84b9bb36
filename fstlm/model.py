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
    """Decorates a function of a model so that it holds the locks of the model's source."""

    @wraps(function)
    def locked(*arguments: P.args, **named: P.kwargs) -> R:
        lm = arguments[0] if arguments else named.get("lm")
        with holding(pipeline_of(lm).source.locks if isinstance(lm, LanguageModel) else ()):
            return function(*arguments, **named)

    return locked


class LanguageModel:
    """A probability distribution over strings of bytes, or over tuples of named symbols.

    Get one from `load`, `from_logprobs`, `from_function`, `fit_ngram`, `from_arpa`, `mixture` or
    `product`. `lm >> f` is `transduce(lm, f)`, which is a `LanguageModel` too.

    Log probabilities are natural logarithms. `transform`, `surprisal` and `score` take raw text.
    Every other method takes this model's *output*. For a model of bytes that is a `str` or `bytes`,
    which may end inside a token or a character. For a model of named symbols it is a tuple of
    names. A method that conditions on an impossible output raises `Error`, and a search that passes
    a work limit raises `LimitError`. The methods for words and matches need all the output that a
    grammar holds back, so with unbounded delay they often reach that limit, which can take a
    minute.

    Any thread may call a model. Models that share a network take turns, so threads add no speed:
    give one call a list of texts, or use several processes.

    A model can be pickled, with any function of yours and without its caches. A network's pickle
    holds all its weights. GGUF and NumValue models cannot be pickled, so load them where you need
    them. A pickle may not open in another version of fstlm.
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
        """Returns this model with another prompt, and the same weights, grammars and settings.

        `load` describes the forms that a prompt can take.
        """
        return LanguageModel(self._pipeline.with_prompt(prompt), self._settings)

    @exclusive
    def transform(self, text: Text) -> Output:
        """Returns this model's output for a raw text, as bytes or as a tuple of named symbols."""
        path = self._pipeline.apply(self._pipeline.source_string(text))
        return pack(path.output, self._pipeline.unit)

    @exclusive
    def prefix_logprob(self, output: Text) -> float:
        """Returns the log probability that the output starts with `output`."""
        return float(self._score(output, last_only=True).prefixes[-1])

    @exclusive
    def logprob(self, output: Text) -> float:
        """Returns the log probability that the output is `output` and then ends."""
        return self._score(output, END, last_only=True).following.get(END, -math.inf)

    @exclusive
    def symbol_logprobs(self, output: Text) -> NDArray[np.float64]:
        """Returns an array with the log probability of each symbol, given those before it.

        The values are `-inf` from the first impossible symbol on.
        """
        prefixes = self._score(output).prefixes
        steps = np.full(len(prefixes) - 1, -math.inf)
        np.subtract(prefixes[1:], prefixes[:-1], out=steps, where=prefixes[1:] > -math.inf)
        return steps

    @exclusive
    def next_logprobs(self, output: Text = "") -> NextLogprobs:
        """Returns the distribution of the symbol after `output`."""
        return self._after(output, self._settings).next_logprobs()

    @exclusive
    def profile(self, output: Text) -> "pd.DataFrame":
        """Returns the next-symbol distribution at every position of `output`, from one search.

        The table has a row for each position, and a column of probabilities for each symbol and
        `EOS`. Values are accurate to about the threshold, so a rarer symbol may show 0. Use
        `next_logprobs` for those.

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
        """Returns the `State` before any output."""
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
        """Returns a random output that starts with `prefix`.

        `temperature`, `top_k` and `top_p` reshape the distribution of each *output symbol*, in that
        order. For a model of bytes that is each byte, so the greedy text can differ from that of
        greedy tokens.

        Sampling is exact for a finite-state source, or with `threshold=0`. Otherwise the prefix is
        searched with the model's settings. If the distribution is reshaped, later symbols are
        searched at ten times a network's threshold, which saves passes. A temperature above 1
        magnifies rare symbols, so it keeps the model's threshold and takes about one pass a byte.
        Where a grammar's delay is unbounded, each symbol may take a whole search.

        Args:
            prefix: Output to continue. `transform` turns raw text into output.
            seed: The only source of the sample's randomness. The model's own seed is not used.
            max_symbols: The most symbols to add. The cut may fall inside a UTF-8 character.
            temperature: Divides the log probabilities. 0 takes the likeliest symbol; a tie goes to
                the end, and then to the lowest symbol.
            top_k: Keeps this many of the likeliest symbols, and any that tie with the last.
            top_p: Keeps the fewest of the likeliest symbols that have this much probability, and
                any that tie with the last.

        Raises:
            Error: `prefix` is impossible, or the model enters a loop that writes nothing and has no
                way out.
            LimitError: A source that is not finite-state draws 5,000 tokens in a row that write
                nothing.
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
        """Yields what `sample` adds to `prefix`, in pieces as they are computed.

        The arguments are those of `sample`. A piece may end inside a UTF-8 character.
        """
        how = Decoding(temperature, top_k, top_p)
        return generate.stream(self._pipeline, self._settings, prefix, seed, max_symbols, how)

    @exclusive
    def beam(
        self, prefix: Text = "", *, width: int = 4, max_symbols: int = 1000
    ) -> list[tuple[Output, float]]:
        """Runs a beam search over output symbols, and returns up to `width` outputs, best first.

        Each is a pair of an output, which includes `prefix`, and its log probability given
        `prefix`. At each symbol the search keeps the `width` likeliest extensions, and sets aside
        those that end. There is no length penalty. An output that is cut off `max_symbols` after
        `prefix` is scored as a prefix, and the others as complete strings.
        """
        return generate.beam(self._pipeline, self._settings, prefix, width, max_symbols)

    @exclusive
    def to_transformers(self, *, symbols: Iterable[str] | None = None) -> tuple[Any, Any]:
        """Returns a Hugging Face `(model, tokenizer)` pair for `generate()` and pipelines.

        A token is one output symbol, and the logits are `next_logprobs`. Greedy search, sampling,
        beams, left-padded batches, logits processors and streamers work, with transformers' own
        defaults, such as `top_k=50`. The rows of a batch share the source's passes.

        - A byte's id is its value. A source's own tokens are decoded as the text that they spell,
          and other named symbols each after a space.
        - A logits processor may ask for any symbol, so each step computes them all. That takes
          about two passes for each token of the source.
        - `stop_strings` are matched on bytes, so they work in any script.
        - If a processor forces an impossible symbol, only EOS follows it.
        - The pair cannot be saved, trained or used for assisted generation.

        Args:
            symbols: The symbols that a step function with named output can write. It is required
                for such a model, and refused for any other.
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
        """Returns the log probability that `output` follows `given`, with a report of its quality.

        - `estimate(y)` reports on `prefix_logprob(y)`, and `estimate(y, end=True)` on `logprob(y)`.
        - `estimate(y).by_symbol()` reports on `symbol_logprobs(y)`.
        - `estimate("a", given=y)` reports on `next_logprobs(y)["a"]`, and
          `estimate("", given=y, end=True)` on its value for `EOS`.

        With `max_error`, the search is repeated at a tenth of the threshold, reusing all that has
        been evaluated, until the estimated error is small enough. Refining also stops at a work
        limit, or after a search that kept 3,000 hypotheses and 30 more for each symbol. The best
        value and its error are then returned with a warning.

        Args:
            output: The symbols to score.
            given: The output before them.
            end: Whether the string must end after `output`.
            seeds: How many unbiased runs to average, at least 2. Their seeds count up from the
                model's seed, or from 0, and they share forward passes. Their probabilities are
                averaged before any division or logarithm.
            max_error: The largest acceptable `error_bits`. It is the error of the whole output, so
                allow more than for one word. It cannot be combined with `seeds`, or with a model
                that has a seed.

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
        """Returns a table with the surprisal of each word of some raw texts, or of a table's rows.

        A word's surprisal is -log2 P(the word's output, then a boundary | all output before it). It
        is NaN for a word that the grammar deletes, and `inf`, with a warning, from an impossible
        word on.

        For texts, the columns are `text_id`, `word_id` (both from 0), `word` as typed, and
        `surprisal_bits`. A DataFrame keeps its rows, index, columns and types, and gains the new
        columns. If it has a `word` or `word_id` already, the new one is `scored_word` or
        `scored_word_id`. `attrs["fstlm"]` records the model and the settings.

        In a notebook, the table shows its first 2,000 words as running text above the rows, in a
        colour that darkens up to 20 bits. Pointing at a word gives its value. Text is never read as
        HTML or by MathJax, and invisible characters appear as escapes. The table is an ordinary
        DataFrame, so its copies, slices and pickles show as pandas shows them.

        Args:
            texts: One text, several texts, or a DataFrame. Read a file with
                `dtype=str, keep_default_na=False`, or pandas turns the words `NA` and `null` into
                missing values.
            column: The DataFrame's column to score. Without `group_by` or `order_by`, each cell is
                a text, and its row is repeated for each word.
            group_by: A column or a list of them. Rows that agree in these make one text, in the
                table's order; with `[]` all rows do. Each row then gets one value, and may be a
                word, several words, or punctuation.
            order_by: The column of each row's position in its text. The rows may then come in any
                order, and those at one position, such as each reader's, are one word.
            context_column: The column of what comes before the text. It gets no rows.
            join: Exactly what goes between rows, and after the context. The default is a space, but
                none where punctuation attaches.
            rows: What a row of the result is.

                - `"words"`: a run of the raw text between ASCII whitespace. This is the default,
                  except as follows.
                - `"units"`: a run of the *output* between whitespace. This is the default after
                  `grammars.treebank`, unless rows are grouped or ordered. It adds `unit`, which the
                  grammar wrote, and `start` and `end`, its span in the characters of the text or
                  cell. `word` is the text in that span. A unit that covers several of a table's
                  rows goes to the first.
                - `"characters"`: a character of the output, in `character_id` and `character`. Its
                  surprisal is that of all its bytes, with no boundary factor. Whitespace gets rows
                  under the word after it, with negative ids, so a text's rows add up to the
                  surprisal of its prefix.
                - `"symbols"`: a named symbol of the output, such as a phoneme, in `symbol_id` and
                  `symbol`. Through such a grammar, a word's value is the sum of its symbols'
                  values, its boundary symbol included.
            boundary: Where a word ends: at `"whitespace"`, or with `"punctuation"` wherever no
                letter, mark or digit follows. Punctuation at the end of a row is then only context
                for later rows.
            nats: Gives every value in nats, as `surprisal_nats` and so on.
            entropy: Adds `entropy_bits` and `entropy_stderr_bits`, the `word_entropy` where the row
                starts. It samples, and is slower than surprisal. Rows of characters get
                `byte_entropy_bits` instead, the entropy of the next byte or the end, and rows of
                symbols get `symbol_entropy_bits`.
            spillover: Adds the surprisal of this many earlier rows of the same text, at most 100,
                as `prev1_surprisal_bits` and so on. Empty cells are skipped, and a context's words
                count as rows.
            one_tokenization: Adds `one_tokenization_bits`, the surprisal of the typed text on the
                tokenizer's own path alone, with no grammar.
            quality: Adds the columns `stderr_bits`, `dropped` and `merged`; see `Estimate`.
            seeds: As for `estimate`. It implies `quality`.
            max_error: Refines each text as `estimate` does, until the mean of its rows' errors is
                at most this many bits, and adds them as `error_bits`. They are errors of the
                surprisal alone. Good values are 0.005 with no grammar, and 0.03 through one.
            suffix: Ends the name of each added column. Use it if the table has those names already,
                which is otherwise an error.
            progress: Whether to show a progress bar on standard error.

        Raises:
            Error: The model's tokens cannot spell a character of a text.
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
        """Returns a table with the log probability of each raw text's output.

        The columns are:

        - `text_id`, from 0, and `logprob_nats`.
        - `bytes`, `characters` and `words`, which count the text as typed: UTF-8 bytes, code
          points, and runs between ASCII whitespace.
        - `bits_per_byte`, `bits_per_character` and `bits_per_word`.

        A DataFrame keeps its own rows and columns. It gains these columns, except `text_id`, for
        each column that is scored, with names such as `A_logprob_nats`.

        With exactly two columns, `attrs["wins"]` says how often the first is the likelier. It is a
        list of dicts with the keys `group_by` and `group` (both None for the whole table), `pairs`,
        `wins`, `ties`, `share`, `share_low` and `share_high`. The last two are the share's 95%
        Wilson interval, which takes the pairs as independent. A difference below 0.0001 nats is a
        tie, and a pair with an empty cell is not counted.

        Args:
            texts: One text, several texts, or a DataFrame.
            column: The DataFrame's column to score, or a list of them.
            group_by: A column or a list of them. Wins are also counted for each of their values.
            suffix: Ends the name of each column that is added to a DataFrame.
            end: Whether the string must end after the text, as for `logprob`.
            quality: Adds the columns `stderr_nats`, `dropped` and `merged`; see `Estimate`.
            seeds: As for `estimate`. It implies `quality`.
            max_error: As for `estimate`. It adds the column `error_bits`.
            progress: Whether to show a progress bar on standard error.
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
        """Returns the likeliest words after `prefix`, in the columns `word` and `probability`.

        A probability is the one behind `surprisal`: that of the word and then a boundary, given all
        output before it. So by default `floor`, `floor,` and `floors` are three words.

        The prefix's last word is taken as complete: one space is added unless the prefix is empty
        or ends in whitespace. To finish a word, use `sample_matches` or `next_logprobs`. Without a
        grammar, the added space rules out a text that ends right after the prefix.

        No word rarer than 1e-12 is listed. The output may also end there, or go on with more
        whitespace. `next_logprobs` gives those probabilities, and the words share the rest.

        The search bounds every word's probability, and goes on until no other word can be among the
        top. It then sums each candidate as `surprisal` does, within the same error.

        Args:
            prefix: One prefix, or a list of them, which share the model's passes. A list adds the
                column `text_id`.
            top: How many words to list for each prefix.
            raw: Whether `prefix` and `completions` are raw text. The prefix's output is then what
                the grammar writes *if a word follows*, which can differ from `transform`:
                `treebank` splits off a full stop only at the end of a text.
            boundary: As for `surprisal`.
            completions: Your own words, to score in place of the likeliest: one for each prefix, or
                any number after a single prefix. One that writes nothing gets NaN.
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
        """Estimates the entropy of the word after `prefix`.

        `prefix`, `raw` and `boundary` are as for `next_words`. The outcomes are the words, the end
        of the output, and further whitespace, which counts as one outcome.

        The estimate comes from sampled words, each summed over its tokenizations. The surprisals of
        their tokens, whose means are known exactly, serve as control variates, and rare, short
        first tokens are drawn more often. A source that is no network also sums its `samples / 8`
        likeliest words exactly. With `threshold=0` every word is summed, which suits only a source
        with few words.

        Args:
            samples: How many words to draw, at least 2. The default is 32 for a network, and 64 for
                any other source. Four times as many halve the standard error.
            seed: Seeds the draws. Each prefix has its own draws, so the errors of a text's words
                are independent.

        Raises:
            LimitError: The words are too long or too many, as in a language without spaces. Use
                `surprisal` with `rows="characters"` and `entropy=True` there.
        """
        return methods.word_entropy(
            self._pipeline, self._settings, prefix, raw, samples, seed, as_boundary(boundary)
        )

    @exclusive
    def top_sources(
        self, output: Text, top: int = 10, *, end: bool = False, tokens: bool = False
    ) -> "pd.DataFrame":
        """Returns the likeliest raw texts that the model's grammars turn into `output`.

        The columns are `source`, `ends` and `probability`. A row is a shortest prefix of raw text
        that is sure to write `output`. Where `ends` is true, it is instead a whole text that writes
        `output` only by ending. A step function is sure to write only what it has written. Rows
        exclude each other. A probability is given the output, and a text's is summed over its
        tokenizations. One below 1e-308 shows as 0, and the order is still right.

        For a finite-state source, Viterbi's algorithm finds the rows exactly, unless they are texts
        with several tokenizations. In every other case a beam search finds them, so a string can be
        missed if its start was unlikely; the texts of a finite-state source's likeliest token
        sequences are always tried. The beam keeps `max_hypotheses` paths. The default is four for
        each row and at least 32, or at least 256 for a source that is no network. With
        `threshold=0` it widens until nothing can have been missed.

        Args:
            output: The output, or its start.
            top: How many rows to return.
            end: Whether `output` is complete. Each row is then a whole text with exactly this
                output.
            tokens: Gives tuples of the source's tokens in place of texts.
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
        r"""Returns the log probability that a match of `pattern` follows `prefix`, given `prefix`.

        A match starts right where the prefix ends, and no space is added. A continuation counts
        once, however many matches it starts with.

        The value is exact for a finite-state source, or with `threshold=0`. Otherwise it is an
        estimate, which the model's seed fixes, or else the seed 0. By default it comes from one
        beam of `max_hypotheses` token paths: 128, or 2,048 for a source that is no network.
        Unlikely paths are kept by chance, at weights that make up for it. A standard error above
        10% gets a warning, which is usual for JSON.

        A `str`, `bytes` or compiled pattern is a regular expression in Python's syntax, and needs
        no Pynini:

        - Classes such as `\w`, and flags such as `(?i)`, mean what they do in `re`.
        - Characters are read as UTF-8. Invalid bytes match only a pattern of `bytes`.
        - `^` is the start of the match and `$` the end of the output, also inside groups and
          branches.
        - Backreferences, lookarounds, `\b`, conditional, atomic and possessive forms are refused,
          and so are `$` and an inner `^` under `(?m)`.

        Any other pattern is an acceptor: a `pynini.Fst`, or a `Transducer` where it needs a
        `token_type`. Its weights are ignored. A model of tokens takes only an acceptor with a
        symbol table.

        Args:
            pattern: A regular expression or an acceptor.
            prefix: The output before the match.
            followed_by: What must come after the match: `"anything"`, as for `re.match`; a
                `"boundary"`, which is whitespace or the end; or the `"end"`, as for `re.fullmatch`.
            max_error: Averages particle runs, in place of the beam, until their standard error is
                at most this many bits. It warns if 5,000 searched outputs are not enough, or 40,000
                for a source that is no network.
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
        """Returns the likeliest matches after `prefix`, in the columns `match` and `probability`.

        `pattern` and `followed_by` are as for `match_logprob`. A row's probability is that of the
        continuations whose match is that text, given `prefix`; `sample_matches` says which match of
        a continuation counts. The values are within the search's error.

        The search goes through outputs, likeliest first, until nothing that is left can enter the
        list. It stops early after 1,000 outputs (20,000 for a source that is no network), or after
        30 for each row if that is more. A broad pattern with unlikely text after its free parts may
        need more. A warning then gives the largest probability that may be missing.

        Raises:
            LimitError: The search stopped before it had finished any match.
        """
        return methods.top_matches(
            self._pipeline, self._settings, pattern, prefix, top, followed_by
        )

    @exclusive
    def choices(self, options: Texts, prefix: Text = "", *, raw: bool = False) -> "pd.DataFrame":
        """Returns a row for each `option`, with its `probability` and its `share` of their total.

        An option starts right where `prefix` ends. No letter, mark or digit may follow it, so
        `Mars` does not count `Marseille`. In Chinese that leaves only punctuation and the end; use
        `match_logprob` for an option that a word may follow. Output that fits two options, such as
        `New` and `New York`, counts only for the longer.

        Through a grammar, every way of writing an option counts. To keep the question out of the
        grammar, give it as a prompt.

        Args:
            options: A list of texts.
            prefix: The output before them.
            raw: Whether the prefix and the options are raw text, which goes through the grammars. A
                space then comes after the prefix, as for `next_words`, or with no prefix after a
                prompt of text.

        Raises:
            Error: An option writes nothing, or two write the same output.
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
        """Draws `count` outputs from the model's distribution given that `pattern` matches.

        Each is `prefix` and then the match. `pattern` and `followed_by` are as for `match_logprob`.
        Of the matches in one continuation the longest counts, so `[0-9]+` gives a whole number. In
        a pattern with a lazy repeat, such as `<.*?>`, it is the match that `re.match` gives, except
        perhaps where the pattern repeats something that may be empty.

        - For a finite-state source, or with `threshold=0`, the samples are exact and independent.
        - Otherwise they come from adaptive rejection sampling, which is exact within the search's
          error. Each rejected try makes the next more likely to succeed.
        - If rejection would cost more than eight tries a sample, each sample comes from its own run
          of eight particles. That removes most of the bias of token masking, but not all.

        The samples share the model's passes. Text that the pattern forces is scored whole, like any
        other text.

        Raises:
            Error: No continuation matches.
            LimitError: A match has over 4,000 symbols that the pattern does not force.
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
    """Returns a model's pipeline. It is not a method, because it is not public."""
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
    """Returns the model of f(x), where x is drawn from `lm`.

    `lm >> f` is the same with no settings. Settings that are not given are inherited from `lm`. A
    finite-state source, such as an n-gram model, ignores all three and is summed exactly.

    Args:
        lm: Any model, which may itself be transduced.
        f: A `Transducer` or a `pynini.Fst`.
        threshold: A hypothesis is merged or dropped if that risks less than this share of the
            probability. A newly made model has 0.001. With 0 the sum is exact, which for a
            neural model suits only a few words.
        max_hypotheses: How many hypotheses to keep at one position, besides those of the draft.
            With a seed, it is how many to keep at each token.
        seed: Merges and drops hypotheses by chance, so that the probabilities of prefixes and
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
    """Returns the log probability that the next number has a given value, or lies in a range.

    The probability is given `prefix`, which is taken as typed. Any whitespace may come before the
    number. These spellings count, with or without `+`, `-` or `−`:

    - Any decimal spelling that `grammars.normalize_numbers` knows, such as `0.25` or `.250`.
    - Scientific notation with a mantissa from 1 to below 10, such as `2.5e-1` or `2.50E-01`.
    - A fraction of two numbers below 100, such as `2/8`. A single value also counts in its lowest
      terms.

    The number must end there: `0.25.` and `0.25kg` count as 0.25, but `0.251` and `0.25/2` do not.
    Other forms, such as `25e-2` and `a quarter`, count for no value. What follows is not
    interpreted, so `25%` and `25 million` are both 25.

    The sum is that of `LanguageModel.match_logprob`: exact for a finite-state source, and otherwise
    an estimate that warns if it is rough. A range is slower than a single value, most of all if an
    end has endless decimals, as a third does.

    Args:
        lm: A model of bytes.
        prefix: The output before the number.
        value: An `int`, `float`, `Decimal` or `Fraction`, or a pair `(low, high)` that includes
            both ends. An end may be infinite. A float means the decimal that Python prints for it.
            Apart from 0, sizes run from 1e-40 to below 1e40, and are compared with up to 80
            decimals.
    """
    if not isinstance(lm, LanguageModel) or pipeline_of(lm).unit != "byte":
        raise Error(f"number_logprob takes a model of bytes first, not {lm!r:.80}")
    return methods.logprob_of_pattern(
        pipeline_of(lm), settings_of(lm), number_pattern(value), prefix
    )
