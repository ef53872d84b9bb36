"""The columns that `surprisal` adds, computed for a stream of passages."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias, get_args

from fstlm.automata.core import Core
from fstlm.errors import Error, whole_number
from fstlm.inference.averaging import Quality, Runs, plan_runs
from fstlm.inference.boundaries import Boundary, as_boundary
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.queries.entropy import entropies_along
from fstlm.scoring.canonical import Question, canonical_logprobs
from fstlm.scoring.cutting import CONTEXT, PARTS, Cut, Passage, RowKind, at_punctuation, cut
from fstlm.scoring.surprisal import Aligned, OnProgress, next_symbol_entropy, score_words
from fstlm.storage import RELEASE
from fstlm.strings import Unit, as_bytes

Scored: TypeAlias = list[list[list[Any]]]
"""For each cell of a passage, its rows; for each of those, the values of `Measures.columns`."""

MAX_SPILLOVER = 100
_PART_ENTROPY = {"characters": "byte_entropy_{}", "symbols": "symbol_entropy_{}"}


@dataclass(frozen=True)
class Measures:
    """The options of `LanguageModel.surprisal`. If `grouped`, each cell gets one value."""

    rows: RowKind = "words"
    grouped: bool = False
    join: str | None = None
    nats: bool = False
    entropy: bool = False
    spillover: int = 0
    one_tokenization: bool = False
    quality: bool = False
    seeds: int | None = None
    suffix: str = ""
    max_error: float | None = None
    boundary: Boundary = "whitespace"

    def __post_init__(self) -> None:
        if self.rows not in get_args(RowKind):
            raise Error(
                f"rows={self.rows!r:.60} must be 'words' or 'units', or 'characters' or 'symbols'"
            )
        if as_boundary(self.boundary) == "punctuation" and self.rows in PARTS:
            raise Error(f"rows of {self.rows} have no boundary; drop that, or ask for words")
        if whole_number("spillover", self.spillover, least=0) > MAX_SPILLOVER:
            raise Error(f"spillover={self.spillover} must be at most {MAX_SPILLOVER}")
        for name, value in (
            ("join", "" if self.join is None else self.join),
            ("suffix", self.suffix),
        ):
            if not isinstance(value, str):
                raise Error(f"{name}={value!r:.60} must be a str")

    @property
    def unit(self) -> str:
        return "nats" if self.nats else "bits"

    @property
    def surprisal(self) -> str:
        """The main column's name."""
        return f"surprisal_{self.unit}{self.suffix}"

    @property
    def shown(self) -> str:
        """The name of the column that says what a row is."""
        return {"words": "word", "units": "unit", **PARTS}[self.rows] + self.suffix

    def columns(self) -> dict[str, type]:
        return {name.format(self.unit) + self.suffix: kind for name, kind in self.fields().items()}

    def fields(self) -> dict[str, type]:
        """Returns the columns' names, with {} in place of the unit, and their types."""
        fields: dict[str, type] = {} if self.grouped else {"word_id": int, "word": object}
        if self.rows in PARTS:
            fields |= {f"{PARTS[self.rows]}_id": int, PARTS[self.rows]: object}
        fields["surprisal_{}"] = float
        if self.max_error is not None:
            fields["error_{}"] = float
        if self.rows == "units":
            fields |= {"unit": object, "start": int, "end": int}
        if self.entropy and self.rows in PARTS:
            fields[_PART_ENTROPY[self.rows]] = float
        elif self.entropy:
            fields |= {"entropy_{}": float, "entropy_stderr_{}": float}
        fields |= {f"prev{lag + 1}_surprisal_{{}}": float for lag in range(self.spillover)}
        if self.one_tokenization:
            fields["one_tokenization_{}"] = float
        if self.quality or self.seeds:
            fields |= {"stderr_{}": float, "dropped": float, "merged": float}
        return fields

    def check_grammar(self, present: bool) -> None:
        if present and self.one_tokenization and self.rows in PARTS:
            raise Error(
                f"the one-tokenization value is of the typed text, whose {self.rows} are not the "
                "grammar's; leave out one of the two, or ask for words"
            )

    def check_output(self, unit: Unit) -> None:
        """Refuses the rows and columns that such an output does not have."""
        if unit == "byte" and self.rows == "symbols":
            raise Error(
                "rows of symbols need a grammar that writes named symbols, such as a lexicon; for "
                "bytes, ask for rows of characters"
            )
        if unit == "token" and self.rows in ("units", "characters"):
            raise Error(
                f"the grammar writes named symbols, which have no {self.rows}; ask for rows of "
                "symbols or words, or set token_type='byte' if its labels are bytes"
            )
        if unit == "token" and self.boundary == "punctuation":
            raise Error("the grammar writes named symbols, so its words have their own boundary")
        if unit == "token" and self.entropy and self.rows == "words":
            raise Error(
                "the grammar writes named symbols, so entropy is of the next symbol; ask for rows "
                "of symbols"
            )


def default_rows(grammars: Iterable[Core | None], *, grouped: bool) -> RowKind:
    present = [f for f in grammars if f]
    splits = any(f.splits_words for f in present) and present[-1].output_unit == "byte"
    return "units" if splits and not grouped else "words"


class Scorer:
    def __init__(self, pipeline: Pipeline, settings: Settings, measures: Measures) -> None:
        self.pipeline, self._settings, self.measures = pipeline, settings, measures
        if self.pipeline.source.vocabulary.unit == "token":
            raise Error(
                "surprisal needs a source of bytes, to find words; drop unit='token', or use "
                "symbol_logprobs"
            )
        measures.check_output(self.pipeline.unit)
        measures.check_grammar(self.pipeline.transducer is not None)
        self._runs = plan_runs(settings, measures.seeds, measures.max_error)
        self._searched = pipeline.ending_words_at(measures.boundary)
        self._fields = list(measures.fields())
        self._unit = 1.0 if measures.nats else math.log(2)

    def record(self) -> dict[str, Any]:
        """Returns the settings that produced the values, as far as the model knows them."""
        source, settings = self.pipeline.source, self._settings
        return {
            "version": RELEASE,
            "model": source.name,
            **source_record(self.pipeline),
            "prompt": source.prompt,
            "grammars": [repr(step) for step in self.pipeline.steps],
            "threshold": settings.threshold,
            "max_hypotheses": settings.max_hypotheses,
            "seed": settings.seed,
            **({} if source.temperature == 1 else {"temperature": source.temperature}),
            **asdict(self.measures),
            # The checked values, which are never NumPy scalars.
            "seeds": self.measures.seeds and len(self._runs),
            "max_error": self._runs[0].max_error,
        }

    def score(
        self, passages: Iterable[Passage], progress: Callable[[int], object] = lambda _: None
    ) -> Iterator[Scored]:
        """Scores passages in order and in shared calls. `progress` gets counts of bytes done."""
        pipeline, measures = self.pipeline, self.measures
        cuts: deque[tuple[Passage, Cut]] = deque()
        searched: deque[tuple[Passage, Cut, list[dict[str, Any]]]] = deque()

        def aligned() -> Iterator[Aligned]:
            for passage in passages:
                text = cut(pipeline, passage, measures.rows, measures.grouped, measures.join)
                if pipeline.transducer is None:  # otherwise another text may give this output
                    pipeline.require_spelling(text.raw, passage.label)
                if measures.boundary == "punctuation":
                    text = at_punctuation(text, unspaced=measures.grouped and measures.join == "")
                cuts.append((passage, text))
                words = [piece.word for piece in text.pieces]
                context = sum(piece.cell == CONTEXT for piece in text.pieces)
                yield Aligned(passage.label, text.raw, text.output, words, passage.size, context)

        def questions() -> Iterator[tuple[bytes, list[Question]]]:
            rivals = measures.entropy and measures.rows in PARTS
            is_own_text = measures.one_tokenization and measures.rows in PARTS  # by their spans
            is_slow = measures.entropy and not rivals  # then the progress follows the entropies
            report = (lambda _: None) if is_slow else progress
            for found in score_words(self._searched, self._runs, aligned(), report, rivals=rivals):
                passage, text = cuts.popleft()
                values = self._values(text, *found[:2])
                if measures.entropy:
                    counter = OnProgress(passage.size * is_slow, len(values), progress)
                    for done, entropies in enumerate(self._entropies(text, found[2]), 1):
                        values[done - 1] |= entropies
                        counter.reach(done)
                    counter.finish()
                searched.append((passage, text, values))
                typed = as_bytes(text.output) if is_own_text else text.raw
                yield typed, [(piece.typed, piece.bounded) for piece in text.pieces]

        answers: Iterable[list[float]] = (
            canonical_logprobs(pipeline.source, questions(), measures.boundary)
            if measures.one_tokenization
            else ([] for _ in questions())
        )
        for logprobs in answers:
            passage, text, values = searched.popleft()
            for piece, row, logprob in zip(text.pieces, values, logprobs, strict=False):
                typed = piece.typed[0] < piece.typed[1]
                row["one_tokenization_{}"] = surprisal(logprob, self._unit) if typed else math.nan
            scored: Scored = [[] for _ in passage.cells]
            for piece, row in zip(text.pieces, values, strict=True):
                if piece.cell != CONTEXT:
                    scored[piece.cell].append([row[field] for field in self._fields])
            yield scored

    def _values(
        self, text: Cut, scores: Sequence[Quality], errors: Sequence[float]
    ) -> list[dict[str, Any]]:
        surprisals = [surprisal(score.logprob, self._unit) for score in scores]
        values = []
        for index, (piece, score) in enumerate(zip(text.pieces, scores, strict=True)):
            row = piece.names | {
                "surprisal_{}": surprisals[index],
                "error_{}": errors[index] / self._unit,
                "stderr_{}": score.stderr / self._unit,
                "dropped": score.dropped,
                "merged": score.merged,
            }
            for lag in range(1, self.measures.spillover + 1):
                row[f"prev{lag}_surprisal_{{}}"] = (
                    surprisals[index - lag] if lag <= index else math.nan
                )
            values.append(row)
        return values

    def _entropies(self, text: Cut, found: Runs) -> Iterator[dict[str, float]]:
        column, scale = _PART_ENTROPY.get(self.measures.rows), math.log(2) / self._unit
        starts = [
            x.word.start if x.cell != CONTEXT and x.word.start < x.word.end else math.inf
            for x in text.pieces
        ]
        asked = [] if column else [int(start) for start in starts if start <= found.reach]
        entropies = entropies_along(self._searched, self._settings, text.output, asked)
        for start in starts:
            if start > found.reach:
                yield {field: math.nan for field in self._fields if "entropy" in field}
            elif column:
                yield {column: next_symbol_entropy(found, int(start)) / self._unit}
            else:
                bits, stderr = next(entropies)
                yield {"entropy_{}": bits * scale, "entropy_stderr_{}": stderr * scale}


def surprisal(logprob: float, unit: float = math.log(2)) -> float:
    """Converts a log probability to a surprisal, which is never negative despite rounding."""
    return 0.0 if logprob >= 0 else -logprob / unit


def source_record(pipeline: Pipeline) -> dict[str, Any]:
    """Returns the entries of the record that are known only once the model is loaded."""
    source = pipeline.source
    device, dtype = source.placement()
    return {
        "revision": source.revision,
        "eos_as_bos": source.eos_as_bos,
        "device": device,
        "dtype": dtype,
    }
