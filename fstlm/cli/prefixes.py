"""The texts that `next` and `choose` ask about: one, the lines of a file, or a table's column."""

import argparse
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fstlm.cli.model_job import Cells
from fstlm.cli.texts import chosen_table
from fstlm.corpus.cells import cell_text, spelled
from fstlm.corpus.texts import read_texts
from fstlm.errors import Error
from fstlm.scoring.cells import Oddities


class Row(NamedTuple):
    cells: Cells  # that come back in the output
    label: str  # what messages call it
    text: str
    others: Sequence[str] = ()  # its cells in the other columns that were asked for


def add_prefix_arguments(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    """Returns the group of the options for a table."""
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument(
        "text", metavar="TEXT", nargs="?", help="raw text, whose last word is complete"
    )
    given.add_argument(
        "--file", help="a text on each line, or with --column a table; - for standard input"
    )
    parser.add_argument("--encoding", metavar="NAME", help="FILE's, if it is not recognised")
    table = parser.add_argument_group("a table: CSV, TSV, xlsx or JSON Lines")
    table.add_argument("--column", metavar="NAME", help="the one with the texts")
    table.add_argument("--sheet", metavar="NAME", help="a workbook's, if several have the column")
    table.add_argument("--suffix", metavar="TEXT", help="ends each added column's name")
    return table


def chosen_prefixes(
    arguments: argparse.Namespace, others: Sequence[str], *, may_be_empty: bool = False
) -> tuple[list[str], Callable[[], Iterator[Row]]]:
    """The columns that come back, and the rows. An empty text asks for a first word."""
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
    """Six decimals would show a rare word's probability as zero."""
    return None if math.isnan(p) else spelled(float(f"{p:.6g}"), f"{p:.6g}")
