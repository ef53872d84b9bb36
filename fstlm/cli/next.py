"""Print the likeliest words after a text or after each of many, or given words' probabilities."""

import argparse
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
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
from fstlm.cli.task import Progress
from fstlm.cli.texts import check_table_options, chosen_table, command_record, input_files
from fstlm.corpus.cells import cell_text, spelled
from fstlm.corpus.tables import check_fits
from fstlm.corpus.tasks import Item, Result
from fstlm.corpus.texts import read_texts
from fstlm.errors import Error, whole_number
from fstlm.inference.boundaries import Boundary
from fstlm.model import LanguageModel, pipeline_of, settings_of
from fstlm.queries.cloze import Cloze, answer_clozes
from fstlm.scoring.cells import Oddities, added_columns
from fstlm.strings import encode

_FOR_TABLES = ("column", "completion_column", "sheet", "suffix")
_TOP = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument(
        "text", metavar="TEXT", nargs="?", help="raw text, whose last word is complete"
    )
    given.add_argument(
        "--file", help="a text on each line, or with --column a table; - for standard input"
    )
    parser.add_argument("--encoding", metavar="NAME", help="FILE's, if it is not recognised")
    parser.add_argument("--top", metavar="N", type=int, help=f"how many words (default: {_TOP})")
    add_boundary_argument(parser)
    table = parser.add_argument_group("a table: CSV, TSV, xlsx or JSON Lines")
    table.add_argument("--column", metavar="NAME", help="the one with the texts")
    table.add_argument(
        "--completion-column",
        metavar="NAME",
        help="give the probability of each word in this column, in place of the likeliest words",
    )
    table.add_argument("--sheet", metavar="NAME", help="a workbook's, if several have the column")
    table.add_argument("--suffix", metavar="TEXT", help="ends each added column's name")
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
    columns, entries = (_lines if arguments.column is None else _table)(arguments)
    is_given = arguments.completion_column is not None
    added = ["rank"] * (arguments.file is not None) + ["word", "probability"]
    added = [name + (arguments.suffix or "") for name in (added[-1:] if is_given else added)]
    columns += added_columns(columns, added, "--suffix _2", "next_")
    outline = (cells for cells, _ in entries() for _ in range(1 if is_given else top))
    check_fits(arguments.output, columns, outline)

    def items() -> Iterator[Cloze]:
        return (cloze for _, cloze in entries())

    def size(item: Item) -> int:
        return len(encode(item[1])) + 1

    def rows(model: str, results: Iterator[Result]) -> Iterator[Cells]:
        for (cells, _), words in zip(entries(), results, strict=True):
            for rank, (word, p) in enumerate(words or [(None, math.nan)], 1):
                # Six decimals would show a rare word's probability as zero.
                shown = None if math.isnan(p) else spelled(float(f"{p:.6g}"), f"{p:.6g}")
                yield [*cells, *[rank if words else None, word, shown][-len(added) :]]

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
    if arguments.text is not None and os.path.isfile(arguments.text):
        warnings.warn(
            f"these are the words after the name {arguments.text!r}; for those after each text in "
            "that file, use --file",
            stacklevel=1,
        )


_Entries = Callable[[], Iterator[tuple[Cells, Cloze]]]


def _lines(arguments: argparse.Namespace) -> tuple[list[str], _Entries]:
    if arguments.file is None:
        return [], lambda: iter([([], Cloze("", arguments.text))])
    texts = read_texts(arguments.file, arguments.encoding)
    return ["text_id"], lambda: (([k], Cloze(f"text {k}", x)) for k, x in enumerate(texts))


def _table(arguments: argparse.Namespace) -> tuple[list[str], _Entries]:
    """An empty text asks for a first word."""
    names = [arguments.column, *filter(None, [arguments.completion_column])]
    table = chosen_table(arguments, names)
    places = list(map(table.index, names))
    if len(set(places)) < len(places):
        raise Error(f"--column {arguments.column!r} cannot also hold the completions")

    def entries() -> Iterator[tuple[Cells, Cloze]]:
        for number, cells in table.rows():
            yield cells, Cloze(f"row {number}", *(cell_text(cells[place]) for place in places))

    oddities = Oddities()
    for number, cells in table.rows():
        for place in places:
            if (text := cell_text(cells[place])) or place != places[0]:
                oddities.check(number, text)
    oddities.warn()
    return list(table.columns), entries
