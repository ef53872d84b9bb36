"""A table's cells, and the text that each stands for."""

import datetime
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

MAX_CELL = 1_000_000  # characters: a long novel
MAX_COLUMNS = 16_384  # as in Excel


class TableRow(NamedTuple):
    number: int  # as the user's editor shows it: the line on which it starts, or the sheet's row
    cells: Sequence[Any]


class Spelled:
    """A number that remembers how its file wrote it."""

    typed: str  # exact, as in 1.10 or 007
    shown: str  # may be rounded, as in 33%
    number_format: str | None  # only in a workbook


class _Int(Spelled, int):
    pass


class _Float(Spelled, float):
    pass


def spelled(
    value: float, typed: str, shown: str | None = None, number_format: str | None = None
) -> float:
    number = _Int(value) if isinstance(value, int) else _Float(value)
    number.typed, number.shown, number.number_format = typed, shown or typed, number_format
    return number


class Absent(str):
    """The empty cell of a key that a line of JSON lacks, which is not the same as null."""


class Failure(str):
    """A workbook's error value, such as #NAME?."""


def cell_text(cell: object) -> str:
    """Returns the text to score: a number as shown, no surrounding spaces, and "" if empty."""
    return cell.shown if isinstance(cell, Spelled) else as_text(cell).strip()


def cell_key(cell: object) -> str:
    """Returns the value to group by. A workbook's format may show different numbers alike."""
    if isinstance(cell, Spelled) and cell.number_format and not cell.typed.isdigit():
        return f"{cell:.15g}"  # the digits that a spreadsheet compares
    return cell.typed if isinstance(cell, Spelled) else cell_text(cell)


def as_text(cell: object) -> str:
    """Returns a cell as it is written in a format that has only text, such as CSV."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Spelled):
        return cell.typed
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def is_blank(row: TableRow) -> bool:
    return not any(map(cell_text, row.cells))


def extent(cells: Sequence[object]) -> int:
    """Counts the cells up to the last one that is not empty."""
    return next((i for i in range(len(cells), 0, -1) if cell_text(cells[i - 1])), 0)
