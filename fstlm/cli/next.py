"""Print the likeliest words after a text or after each of many, or given words' probabilities."""

import argparse
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fstlm.cli.grammar import add_grammar_option, chosen_grammars
from fstlm.cli.jobs import add_job_arguments, job_options
from fstlm.cli.model import (
    add_boundary_argument,
    add_model_arguments,
    add_output_argument,
    check_settings,
)
from fstlm.cli.model_job import Cells, ModelJob
from fstlm.cli.outputs import check_output
from fstlm.cli.prefixes import add_prefix_arguments, chosen_prefixes, probability_cell
from fstlm.cli.task import Progress
from fstlm.cli.texts import check_table_options, command_record, input_files
from fstlm.corpus.tables import check_fits
from fstlm.corpus.tasks import Item, Result
from fstlm.errors import Error, whole_number
from fstlm.inference.boundaries import Boundary
from fstlm.model import LanguageModel, pipeline_of, settings_of
from fstlm.queries.cloze import Cloze, answer_clozes
from fstlm.scoring.cells import added_columns
from fstlm.strings import encode

_FOR_TABLES = ("column", "completion_column", "sheet", "suffix")
_TOP = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table = add_prefix_arguments(parser)
    parser.add_argument("--top", metavar="N", type=int, help=f"how many words (default: {_TOP})")
    add_boundary_argument(parser)
    table.add_argument(
        "--completion-column",
        metavar="NAME",
        help="give the probability of each word in this column, in place of the likeliest words",
    )
    add_output_argument(parser)
    add_grammar_option(parser)
    add_model_arguments(parser)
    add_job_arguments(parser)


@dataclass(frozen=True)
class _Clozes:
    """An item is a `Cloze`, and a result its words with their probabilities."""

    top: int
    boundary: Boundary

    def __call__(
        self, lm: LanguageModel, items: Iterable[Item], progress: Progress
    ) -> Iterator[Result]:
        clozes = (Cloze(*item) for item in items)
        pipeline, settings = pipeline_of(lm), settings_of(lm)
        return answer_clozes(pipeline, settings, clozes, self.top, raw=True, boundary=self.boundary)


def run(arguments: argparse.Namespace) -> None:
    _check(arguments)
    top = whole_number("--top", _TOP if arguments.top is None else arguments.top, least=1)
    grammars = chosen_grammars(arguments)
    is_given = arguments.completion_column is not None
    columns, entries = chosen_prefixes(arguments, [arguments.completion_column] * is_given)
    added = ["rank"] * (arguments.file is not None) + ["word", "probability"]
    added = [name + (arguments.suffix or "") for name in (added[-1:] if is_given else added)]
    columns += added_columns(columns, added, "--suffix _2", "next_")
    outline = (row.cells for row in entries() for _ in range(1 if is_given else top))
    check_fits(arguments.output, columns, outline)

    def items() -> Iterator[Cloze]:
        return (Cloze(row.label, row.text, *row.others) for row in entries())

    def size(item: Item) -> int:
        return len(encode(item[1])) + 1

    def rows(model: str, results: Iterator[Result]) -> Iterator[Cells]:
        for row, words in zip(entries(), results, strict=True):
            for rank, (word, p) in enumerate(words or [(None, math.nan)], 1):
                values = rank if words else None, word, probability_cell(p)
                yield [*row.cells, *values[-len(added) :]]

    settings = command_record(arguments) | {"command": "next", "boundary": arguments.boundary}
    settings["top"] = None if is_given else top
    record = {"input": arguments.file} | {x: getattr(arguments, x) for x in _FOR_TABLES}
    sizes = list(map(size, items()))
    work = _Clozes(top, arguments.boundary)
    job = ModelJob(work, items, size, sum(sizes), len(sizes), settings, record)
    job.write(arguments, grammars, columns, rows, progress=arguments.text is None)


def _check(arguments: argparse.Namespace) -> None:
    check_settings(arguments)
    job_options(arguments)
    if arguments.seed is not None:
        raise Error("the search for next words draws nothing at random; drop --seed")
    if arguments.completion_column is not None and arguments.top is not None:
        raise Error("--completion-column gives one word's probability for each row; drop --top")
    check_table_options(arguments, _FOR_TABLES, "--column context")
    check_output(arguments.output, input_files(arguments))
