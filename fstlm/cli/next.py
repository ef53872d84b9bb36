"""Print the likeliest next words after a text, or the probabilities of given words.

For one TEXT, it writes the columns `word` and `probability`.

With --file it reads a text from each line, and writes `text_id`, `rank`, `word` and `probability`.
With --column as well, it reads a table and repeats each row with the last three. If the table has a
column `rank` or `word`, the new one is `next_rank` or `next_word`. An empty cell asks for the first
word of a text.

It refuses --seed, since it draws nothing at random.
"""

import argparse
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fstlm.cli.grammar import add_grammar_option, chosen_grammars
from fstlm.cli.jobs import add_job_arguments
from fstlm.cli.model import add_boundary_argument, add_model_arguments, add_output_argument
from fstlm.cli.model_job import Cells
from fstlm.cli.prefixes import (
    add_prefix_arguments,
    check_prefix_options,
    chosen_prefixes,
    prefix_job,
    probability_cell,
)
from fstlm.cli.task import Progress
from fstlm.corpus.tables import check_fits
from fstlm.corpus.tasks import Item, Result
from fstlm.errors import Error, whole_number
from fstlm.inference.boundaries import Boundary
from fstlm.model import LanguageModel, pipeline_of, settings_of
from fstlm.queries.cloze import Cloze, answer_clozes
from fstlm.scoring.cells import added_columns

_FOR_TABLES = ("column", "completion_column", "sheet", "suffix")
_TOP = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    table = add_prefix_arguments(parser)
    parser.add_argument(
        "--top",
        metavar="N",
        type=int,
        help=f"how many words to list for each text (default: {_TOP})",
    )
    add_boundary_argument(parser)
    table.add_argument(
        "--completion-column",
        metavar="NAME",
        help="give the probability of the word in this column, instead of the likeliest words; "
        "each row then gains only `probability`. Not with --top",
    )
    add_output_argument(parser)
    add_grammar_option(parser)
    add_model_arguments(parser)
    add_job_arguments(parser)


@dataclass(frozen=True)
class _Clozes:
    """Answers items that are each a `Cloze`. A result lists words with their probabilities."""

    top: int
    boundary: Boundary

    def __call__(
        self, lm: LanguageModel, items: Iterable[Item], progress: Progress
    ) -> Iterator[Result]:
        clozes = (Cloze(*item) for item in items)
        pipeline, settings = pipeline_of(lm), settings_of(lm)
        return answer_clozes(pipeline, settings, clozes, self.top, raw=True, boundary=self.boundary)


def run(arguments: argparse.Namespace) -> None:
    check_prefix_options(arguments, _FOR_TABLES, "--column context")
    is_given = arguments.completion_column is not None
    if is_given and arguments.top is not None:
        raise Error("--completion-column gives one word's probability for each row; drop --top")
    top = whole_number("--top", _TOP if arguments.top is None else arguments.top, least=1)
    grammars = chosen_grammars(arguments)
    columns, entries = chosen_prefixes(arguments, [arguments.completion_column] * is_given)
    added = ["rank"] * (arguments.file is not None) + ["word", "probability"]
    added = [name + (arguments.suffix or "") for name in (added[-1:] if is_given else added)]
    columns += added_columns(columns, added, "--suffix _2", "next_")
    outline = (row.cells for row in entries() for _ in range(1 if is_given else top))
    check_fits(arguments.output, columns, outline)

    def items() -> Iterator[Cloze]:
        return (Cloze(row.label, row.text, *row.others) for row in entries())

    def rows(model: str, results: Iterator[Result]) -> Iterator[Cells]:
        for row, words in zip(entries(), results, strict=True):
            for rank, (word, p) in enumerate(words or [(None, math.nan)], 1):
                values = rank if words else None, word, probability_cell(p)
                yield [*row.cells, *values[-len(added) :]]

    settings = {"boundary": arguments.boundary, "top": None if is_given else top}
    job = prefix_job(arguments, _Clozes(top, arguments.boundary), items, settings, _FOR_TABLES)
    job.write(arguments, grammars, columns, rows, progress=arguments.text is None)
