"""Reading a table from CSV, TSV, xlsx or JSON Lines. The content decides which it is."""

import datetime
import os
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from fstlm.corpus.cells import (
    MAX_CELL,
    MAX_COLUMNS,
    Failure,
    TableRow,
    as_text,
    cell_text,
    extent,
)
from fstlm.corpus.decoding import ZIP, TextFile
from fstlm.corpus.delimited import MAX_LINE, has_row_names, read_delimited
from fstlm.corpus.headers import column_index
from fstlm.corpus.json_lines import json_columns, json_rows
from fstlm.corpus.workbooks import choose_sheet, sheet_rows
from fstlm.errors import Error, LimitError
from fstlm.storage import as_path

JSON_LINES = (".jsonl", ".ndjson")
# Tables that we cannot read are still tables: they get a message, and are not scored as prose.
FOREIGN = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".json")
_TABLES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", *JSON_LINES, *FOREIGN)
_JSON = re.compile(r'\{\s*("|\}|$)|\[\s*(\{|$)')
_LINE_END = re.compile(r"\r\n?|\n")
_MARKUP = re.compile(r"<(\?xml|!doctype|html|table)\b", re.IGNORECASE)


class Table:
    """A header, and rows that are read from the file each time they are asked for."""

    def __init__(
        self,
        path: str,
        columns: list[str],
        rows: Callable[[], Iterator[TableRow]],
        empty: str | None = "",
    ) -> None:
        self.path = path
        self.columns = columns  # as typed, and "" over cells that lie beyond the header
        self.ragged_rows, self._empty = rows, empty

    def index(self, name: str) -> int:
        """Finds a column. Case and spacing matter only if they tell two columns apart."""
        return column_index(self.columns, name, repr(self.path))

    def rows(self) -> Iterator[TableRow]:
        """Yields the rows that are not blank, each with a cell for every column."""
        width = len(self.columns)
        for number, cells in self.ragged_rows():
            yield TableRow(number, [*cells[:width], *[self._empty] * (width - len(cells))])


def extension(path: str) -> str:
    return Path(path.lower().removesuffix(".gz")).suffix


def is_table(path: str | os.PathLike[str]) -> bool:
    return extension(as_path(path)) in _TABLES


def check_text_column(table: Table, column: str) -> None:
    """Refuses a list or an object in a column to score, as `read_table` does for its own."""
    index = table.index(column)
    for number, cells in table.rows():
        if isinstance(cells[index], list | dict):
            raise _no_text(table.path, number, cells[index], column)


def _no_text(path: str, number: int, cell: object, column: str) -> Error:
    return Error(
        f"row {number} of {path!r} has {as_text(cell):.40} in {column!r}; put a text there"
    )


def read_table(
    path: str | os.PathLike[str],
    *,
    column: str,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Reads the whole file once, so that whatever is wrong with it is refused now.

    The header is the row that names `column`, and the sheet is the one that has such a row.
    """
    path = as_path(path)
    file = TextFile(path)
    if file.start().startswith(ZIP):
        name, header, title = choose_sheet(file, column, sheet)
        columns = [as_text(cell) for cell in header.cells[: extent(header.cells)]]
        table = Table(path, columns, partial(sheet_rows, file, name, header.number + 1), None)
        _check(table, column, delimited=False)
        _warn_of_gaps(table, lambda cell: 1)
    else:
        file.settle_encoding(encoding, table=True)
        if sheet is not None:
            raise Error(f"{path!r} is not a workbook, so it has no sheet {sheet!r}")
        if _MARKUP.match(next(_lines(file), "")):
            raise Error(f"{path!r} is HTML or XML; open it in a spreadsheet and save it as .xlsx")
        if _is_json(file):
            columns = json_columns(file)
            table = Table(path, columns, partial(json_rows, file, columns))
            _check(table, column, delimited=False)
            return table
        usual = "," if extension(path) == ".csv" else "\t"
        header, title, dialect = read_delimited(file, column, usual)
        table = Table(path, list(header.cells), lambda: islice(dialect.rows(), 1, None))
        if has_row_names(header, dialect.rows()):
            table.columns.insert(0, "")
            _warn(
                f"the header of {path!r} is one name short, so the first column is read as R's row "
                "names; if that is wrong, name the last column"
            )
        _check(table, column, delimited=True, punctuated=dialect.delimiter in ",;")
        _warn_of_gaps(table, lambda cell: 1 + len(_LINE_END.findall(cell)))
    if title:
        _warn(f"the header of {path!r} is row {header.number}; what is above it is left out")
    return table


def _lines(file: TextFile) -> Iterator[str]:
    return filter(None, map(str.strip, file.lines(MAX_LINE)))


def _is_json(file: TextFile) -> bool:
    if extension(file.path) in (*JSON_LINES, ".json"):
        return any(line.startswith(("{", "[")) for line in islice(_lines(file), 10))
    return bool(_JSON.match(next(_lines(file), "")))


def _check(table: Table, column: str, *, delimited: bool, punctuated: bool = False) -> None:
    """Applies the limits, and widens the table to its longest row.

    If `punctuated`, the delimiter is a mark that may also end a word.
    """
    path, index, named = table.path, table.index(column), len(table.columns)
    width, count, long_rows, first_long, converted = named, 0, 0, 0, None
    trailing, first_trailing = 0, 0  # rows that end in a delimiter
    again = 0  # the first row that repeats the header
    for number, cells in table.ragged_rows():
        count += 1
        if any(isinstance(cell, str) and len(cell) > MAX_CELL for cell in cells):
            raise LimitError(
                f"row {number} of {path!r} has a cell of over {MAX_CELL:,} characters, which is "
                "the limit; split it"
            )
        if len(cells) > named and (used := extent(cells)) > named:
            width, long_rows, first_long = max(width, used), long_rows + 1, first_long or number
        elif len(cells) > named:
            trailing, first_trailing = trailing + 1, first_trailing or number
        if width > MAX_COLUMNS:
            raise LimitError(f"{path!r} has over {MAX_COLUMNS:,} columns, which is the limit")
        cell = cells[index] if index < len(cells) else None
        if isinstance(cell, list | dict):
            raise _no_text(path, number, cell, column)
        if not again and cell == table.columns[index] and named > 1:
            again = number if list(cells[:named]) == table.columns else 0
        if not converted and isinstance(cell, Failure | datetime.date | datetime.time):
            converted = f"row {number} of {path!r} has {cell_text(cell)!r} in {column!r}"
    if not count:
        raise Error(f"{path!r} has no rows under its header")
    if delimited and long_rows == count > 1:
        raise Error(
            f"every row of {path!r} has more cells than the header, so the names may be over the "
            "wrong columns; name every column (in R, write with row.names = FALSE)"
        )
    if delimited and long_rows:
        _warn(
            f"row {first_long} of {path!r} has more cells than the header ({long_rows:,} in all "
            "do); they are kept, but if a delimiter there is text, put its cell in quotation marks"
        )
    if punctuated and index == named - 1 and 0 < trailing < count - long_rows:
        _warn(
            f"row {first_trailing} of {path!r} ends in a delimiter ({trailing:,} in all do), which "
            f"is not scored; if it belongs to {column!r}, put the cell in quotation marks"
        )
    if again:
        _warn(f"row {again} of {path!r} repeats the header, and is scored like any row; delete it")
    if converted:
        _warn(f"{converted}; if the spreadsheet made that of a word, format the column as text")
    table.columns += [""] * (width - named)


def _warn_of_gaps(table: Table, height: Callable[[Any], int]) -> None:
    """Warns of a blank row in a table of one column, where it may be an empty cell.

    `height` returns how many lines of the file a cell takes.
    """
    if len(table.columns) > 1:
        return
    for (number, (cell,)), following in pairwise(table.rows()):
        if (blank := number + height(cell)) < following.number:
            _warn(f"row {blank} of {table.path!r} is empty; it and any like it are left out")
            return


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
