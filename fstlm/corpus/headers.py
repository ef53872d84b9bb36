"""Finding a table's header under its title, and a column in the header."""

import re
import statistics
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import filterfalse, islice

from fstlm.corpus.cells import TableRow, cell_text, extent, is_blank
from fstlm.errors import Error

_HEAD = 50  # rows in which the header is looked for
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def fold(name: object) -> str:
    """Normalises a name, so that case, spacing and the Unicode form make no difference."""
    return " ".join(unicodedata.normalize("NFC", cell_text(name)).casefold().split())


def head(rows: Iterable[TableRow]) -> list[TableRow]:
    return list(islice(filterfalse(is_blank, rows), _HEAD))


def find_header(rows: Sequence[TableRow], column: str) -> TableRow | None:
    """Returns the row that names the column, unless the match is only a word of the data."""
    best = None
    for i, row in enumerate(rows):
        if not _names(row, column) or (best and _filled(row) <= _filled(best)):
            continue
        if i == 0 or _is_title(rows[:i], row):
            best = row
    return best


def usual_width(rows: Sequence[TableRow]) -> int:
    return max(statistics.multimode(extent(row.cells) for row in rows), default=0)


def no_header(rows: Sequence[TableRow], column: str, where: str) -> Error:
    """Returns the error for a table in which `find_header` found no header."""
    if not rows:
        return Error(f"{where} has no rows")
    width = usual_width(rows)
    header = next(row for row in rows if extent(row.cells) >= min(width, 2))
    message = str(no_column(header.cells, column, where))
    if later := next((row for row in rows if _names(row, column)), None):
        message += f"; if the header is row {later.number}, delete the rows above it"
    return Error(message)


def no_column(columns: Sequence[object], name: str, where: str) -> Error:
    names = [f"{text!r:.60}" for text in map(cell_text, columns) if text]
    more = f" and {len(names) - 100} more" if len(names) > 100 else ""
    return Error(f"{where} has no column {name!r}; its columns are {', '.join(names[:100])}{more}")


def column_index(columns: Sequence[str], name: str, where: str) -> int:
    found = [i for i, column in enumerate(columns) if fold(column) == fold(name)]
    found = [i for i in found if columns[i].strip() == name.strip()] or found
    if not found:
        raise no_column(columns, name, where)
    if len(found) > 1:
        raise Error(
            f"columns {found[0] + 1} and {found[1] + 1} of {where} are both named {name!r}; "
            "rename one"
        )
    return found[0]


def _is_title(above: Sequence[TableRow], header: TableRow) -> bool:
    if _has_number(header) and any(extent(row.cells) >= extent(header.cells) for row in above):
        return False
    set_apart = header.number > above[-1].number + 1 and len(above) <= 3
    return set_apart or all(
        _filled(row) < _filled(header) or cell_text(row.cells[0]).startswith("#") for row in above
    )


def _has_number(row: TableRow) -> bool:
    return any(_NUMBER.fullmatch(cell_text(cell)) for cell in row.cells)


def _names(row: TableRow, column: str) -> bool:
    return fold(column) in map(fold, row.cells)


def _filled(row: TableRow) -> int:
    return sum(bool(cell_text(cell)) for cell in row.cells)
