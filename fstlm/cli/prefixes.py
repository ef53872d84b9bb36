"""What `next` and `choose` share: their options, their texts and their job."""

import argparse
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fstlm.cli.flags import (
    add_encoding_argument,
    add_sheet_argument,
    add_suffix_argument,
    add_table_group,
)
from fstlm.cli.jobs import job_options
from fstlm.cli.model import check_settings
from fstlm.cli.model_job import Cells, ModelJob
from fstlm.cli.outputs import check_output
from fstlm.cli.task import Work
from fstlm.cli.texts import (
    FILE_HELP,
    check_table_options,
    chosen_table,
    command_record,
    input_files,
)
from fstlm.corpus.cells import cell_text, spelled
from fstlm.corpus.tasks import Item
from fstlm.corpus.texts import read_texts
from fstlm.errors import Error
from fstlm.scoring.cells import Oddities
from fstlm.strings import encode


class Row(NamedTuple):
    cells: Cells  # the input's cells, which the output repeats
    label: str  # its name in messages
    text: str
    others: Sequence[str] = ()  # its cells in the other columns that were asked for


def add_prefix_arguments(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    """Adds the arguments that give the texts, and returns the group of the options for a table."""
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument(
        "text",
        metavar="TEXT",
        nargs="?",
        help="the text so far, as typed; its last word must be complete",
    )
    given.add_argument("--file", help=FILE_HELP)
    add_encoding_argument(parser)
    table = add_table_group(parser)
    table.add_argument(
        "--column", metavar="NAME", help="read FILE as a table, and take the texts from this column"
    )
    add_sheet_argument(table)
    add_suffix_argument(table)
    return table


def check_prefix_options(
    arguments: argparse.Namespace, table_options: Sequence[str], example: str
) -> None:
    """Refuses bad options before the model is loaded. `table_options` are those for a table."""
    check_settings(arguments)
    job_options(arguments)
    if arguments.seed is not None:
        raise Error(f"`fstlm {arguments.command}` draws nothing at random; drop --seed")
    check_table_options(arguments, table_options, example)
    check_output(arguments.output, input_files(arguments))


def prefix_job(
    arguments: argparse.Namespace,
    work: Work,
    items: Callable[[], Iterable[Item]],
    settings: dict[str, Any],
    table_options: Sequence[str],
) -> ModelJob:
    """Makes the job for items that start with a label and a text. `settings` are the command's."""
    settings = command_record(arguments) | {"command": arguments.command} | settings
    record = {"input": arguments.file} | {x: getattr(arguments, x) for x in table_options}
    sizes = list(map(_size, items()))
    return ModelJob(work, items, _size, sum(sizes), len(sizes), settings, record)


def _size(item: Item) -> int:
    return len(encode(item[1])) + 1  # an empty text takes work too


def chosen_prefixes(
    arguments: argparse.Namespace, others: Sequence[str], *, may_be_empty: bool = False
) -> tuple[list[str], Callable[[], Iterator[Row]]]:
    """Returns the input's columns, which the output repeats, and a function that gives its rows.

    `others` are further columns to read. Their empty cells get a warning unless `may_be_empty`. An
    empty text asks for the first word of a text.
    """
    if arguments.file is None:
        if os.path.isfile(arguments.text):
            warnings.warn(
                f"the text is the name {arguments.text!r}; for each text in that file, use --file",
                stacklevel=1,
            )
        return [], lambda: iter([Row([], "", arguments.text)])
    if arguments.column is None:
        texts = read_texts(arguments.file, arguments.encoding)
        return ["text_id"], lambda: (Row([k], f"text {k}", x) for k, x in enumerate(texts))
    table = chosen_table(arguments, names := [arguments.column, *others])
    places = list(map(table.index, names))
    if len(set(places)) < len(places):
        raise Error("a column of texts or options cannot also be another; name each once")

    def rows() -> Iterator[Row]:
        for number, cells in table.rows():
            text, *rest = (cell_text(cells[place]) for place in places)
            yield Row(cells, f"row {number}", text, rest)

    if not any(row.text for row in rows()):
        raise Error(f"the column {arguments.column!r} of {arguments.file!r} is empty")
    oddities = Oddities()
    for number, cells in table.rows():
        for place in places:
            if (text := cell_text(cells[place])) or not (may_be_empty or place == places[0]):
                oddities.check(number, text)
    oddities.warn()
    return list(table.columns), rows


def probability_cell(p: float) -> Any:
    """Keeps six significant digits, since six decimals would show a rare word's value as zero."""
    return None if math.isnan(p) else spelled(float(f"{p:.6g}"), f"{p:.6g}")
