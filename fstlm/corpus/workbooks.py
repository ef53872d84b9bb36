"""Excel workbooks (.xlsx), through openpyxl, which is loaded only when there is one."""

import datetime
import math
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import chain
from typing import IO, Any

from fstlm.corpus.cells import (
    MAX_COLUMNS,
    Failure,
    Spelled,
    TableRow,
    as_text,
    is_blank,
    spelled,
)
from fstlm.corpus.decoding import TextFile
from fstlm.corpus.headers import find_header, fold, head, no_header
from fstlm.errors import Error, LimitError, summary

MAX_UNPACKED = 1 << 30
_MAX_RATIO = 200  # real workbooks unpack to about ten times their size
_MAX_ROWS = 1_048_576  # Excel's own limits
_MAX_TEXT = 32_767
RECORD_SHEET = "fstlm record"

# XML cannot hold these characters, so a workbook spells them _x000D_.
_TO_ESCAPE = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2}|FFF[EF])_")
_PLAIN_FORMAT = re.compile(r"(#,##)?(0+)(?:\.(0+))?(%?)")
_NO_ROOM = "the temporary folder has no room for the sheet; make some, or set TMPDIR"


class _Archive(zipfile.ZipFile):
    """Refuses a sheet that is cut short, since lxml reports nothing if its last write fails."""

    def write(self, filename: Any, *arguments: Any, **keywords: Any) -> None:
        with open(filename, "rb") as sheet:
            sheet.seek(max(0, os.path.getsize(filename) - 64))
            if not sheet.read().rstrip().endswith(b"</worksheet>"):
                raise OSError(_NO_ROOM)
        super().write(filename, *arguments, **keywords)


def choose_sheet(file: TextFile, column: str, sheet: str | None) -> tuple[str, TableRow, int]:
    """Finds the sheet that is named, or else the one that has the column.

    Returns its name, its header, and the number of rows above the header.
    """
    _check_archive(file)
    with _workbook(file) as book:
        names = [each.title for each in book.worksheets]
        if sheet is None:
            chosen = [s for s in book.worksheets if s.sheet_state == "visible"]
            chosen = [s for s in chosen if s.title != RECORD_SHEET]
        else:
            chosen = [s for s in book.worksheets if fold(s.title) == fold(sheet)]
            if not chosen:
                raise Error(f"{file.path!r} has no sheet {sheet!r}; its sheets are {_list(names)}")
        heads = {
            s.title: head(TableRow(n, list(map(_value, cells))) for n, cells in _cells(s))
            for s in chosen
        }
    found = {name: header for name, rows in heads.items() if (header := find_header(rows, column))}
    if len(found) > 1:
        raise Error(
            f"the sheets {_list(found)} of {file.path!r} each have a column {column!r}; choose one "
            "with --sheet"
        )
    for name, header in found.items():
        return name, header, heads[name].index(header)
    errors = [
        no_header(rows, column, f"sheet {n!r} of {file.path!r}")
        for n, rows in heads.items()
        if rows
    ]
    raise Error("; ".join(map(str, errors[:5])) or f"{file.path!r} has no rows")


def sheet_rows(file: TextFile, sheet: str, first: int) -> Iterator[TableRow]:
    """Yields the rows from `first` on. A formula gives the value that was saved with it."""
    with _workbook(file) as book, ExitStack() as stack:
        formulas = None
        for number, cells in _cells(book[sheet]):
            if number < first:
                continue
            # Only a second reading tells an empty cell from a formula that was never computed.
            empty = [
                c for c in cells if c.value is None and c.data_type == "n" and hasattr(c, "row")
            ]
            if empty:
                formulas = formulas or _cells(
                    stack.enter_context(_workbook(file, values=False))[sheet]
                )
                typed = next(row for n, row in formulas if n == number)
                for cell in empty:
                    if typed[cell.column - 1].data_type == "f":
                        raise Error(
                            f"cell {cell.coordinate} of {file.path!r} is a formula with no saved "
                            "value; open the workbook in Excel or LibreOffice and save it"
                        )
            if not is_blank(row := TableRow(number, [_value(cell) for cell in cells])):
                yield row


def write_workbook(
    file: IO[bytes],
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    record: Mapping[str, object] | None,
) -> None:
    from openpyxl import Workbook
    from openpyxl.writer.excel import ExcelWriter

    book = Workbook(write_only=True)
    sheets: dict[str, Iterable[Sequence[object]]] = {"table": within_limits(columns, rows)}
    if record is not None:
        sheets[RECORD_SHEET] = within_limits(["name", "value"], record.items())
    try:
        for name, content in sheets.items():
            sheet = book.create_sheet(name)
            for row in content:
                sheet.append([_cell(sheet, value) for value in row])
        with _Archive(file, "w", zipfile.ZIP_DEFLATED) as archive:
            ExcelWriter(book, archive).write_data()
    except BaseException as error:
        for unfinished in book.worksheets:  # or each complains when it is collected
            with suppress(Exception):
                unfinished.close()
        if type(error).__name__ == "SerialisationError":  # how lxml reports a full disk
            raise OSError(_NO_ROOM) from None
        raise


def within_limits(
    columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> Iterator[Sequence[object]]:
    """Yields the header and the rows, and raises at the first that Excel cannot hold."""
    remedy = "write .tsv, .csv or .jsonl instead"
    if len(columns) > MAX_COLUMNS:
        raise LimitError(f"an .xlsx file holds at most {MAX_COLUMNS:,} columns; {remedy}")
    for number, row in enumerate(chain([columns], rows), 1):
        if number > _MAX_ROWS:
            raise LimitError(f"an .xlsx file holds at most {_MAX_ROWS:,} rows; {remedy}")
        for text in map(as_text, row):
            # Excel counts in UTF-16, and an escape is seven characters.
            if 7 * len(text) > _MAX_TEXT and len(_escape(text).encode("utf-16-le")) > 2 * _MAX_TEXT:
                raise LimitError(
                    f"a cell of an .xlsx file holds at most {_MAX_TEXT:,} characters, and row "
                    f"{number} would have more, starting {text[:30]!r}; {remedy}"
                )
        yield row


def _check_archive(file: TextFile) -> None:
    with _reporting(file), zipfile.ZipFile(file.location) as archive:
        parts = archive.infolist()
    names = {part.filename for part in parts}
    if not any(name.startswith("xl/") and name.endswith("workbook.xml") for name in names):
        kind = "an OpenDocument file" if "content.xml" in names else "a zip archive"
        raise Error(f"{file.path!r} is {kind}, not an .xlsx workbook; save it as .xlsx or CSV")
    size, packed = sum(p.file_size for p in parts), sum(p.compress_size for p in parts)
    if size > MAX_UNPACKED or size > max(MAX_UNPACKED // 32, _MAX_RATIO * packed):
        raise LimitError(
            f"{file.path!r} unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED:,} or "
            f"{_MAX_RATIO} times its size; save the sheet as CSV"
        )


@contextmanager
def _workbook(file: TextFile, *, values: bool = True) -> Iterator[Any]:
    from openpyxl import load_workbook

    file.check_unchanged()
    # It warns of styles and extensions that it would not write back, which we never do.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")
    # Given a name and not a file, it would judge by the extension.
    with (
        _reporting(file),
        open(file.location, "rb") as data,
        closing(load_workbook(data, read_only=True, data_only=values, keep_links=False)) as book,
    ):
        yield book
    file.check_unchanged()


@contextmanager
def _reporting(file: TextFile) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # a damaged workbook can raise nearly anything
        raise Error(
            f"{file.path!r} is a damaged workbook ({summary(error.__cause__ or error)}); open it "
            "in a spreadsheet and save it again"
        ) from None


def _cells(sheet: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table short
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _MAX_ROWS:
            raise ValueError(f"it has over {_MAX_ROWS:,} rows")
        yield number, cells


def _value(cell: Any) -> object:
    value = cell.value
    if isinstance(value, str):
        text = _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
        return Failure(text) if cell.data_type == "e" else text
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    number_format = cell.number_format
    if number_format == "General" and isinstance(value, int):
        return value
    shown = _shown(value, number_format)
    return spelled(
        value,
        shown if shown.isdigit() and int(shown) == value else repr(value),
        shown,
        number_format,
    )


def _shown(value: float, number_format: str) -> str:
    """Formats a number as a spreadsheet does. A format that is not plain counts as General."""
    general = f"{value:.15g}"
    plain = _PLAIN_FORMAT.fullmatch(number_format)
    if not plain or not math.isfinite(value):
        return general
    grouped, digits, decimals, percent = plain.groups("")
    number = (Decimal(general) * (100 if percent else 1)).quantize(
        Decimal(10) ** -len(decimals), ROUND_HALF_UP, Context(prec=400)
    )
    width = (number < 0) + len(digits) + bool(decimals) + len(decimals)
    return f"{number:0{width}{',' if grouped else ''}f}{percent}"


def _cell(sheet: Any, value: object) -> object:
    from openpyxl.cell import WriteOnlyCell

    if isinstance(value, bool | datetime.date | datetime.time | datetime.timedelta):
        return value
    text = as_text(value)
    if not text:
        return None
    exact = isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53)
    if isinstance(value, int | float) and exact and math.isfinite(value):
        # Given the number, openpyxl would drop its seventeenth digit.
        cell = WriteOnlyCell(sheet, repr(int(value) if isinstance(value, int) else float(value)))
        cell.data_type = "n"
        if isinstance(value, Spelled) and value.number_format:
            cell.number_format = value.number_format
        return cell
    cell = WriteOnlyCell(sheet, _escape(text))
    cell.data_type = "e" if isinstance(value, Failure) else "s"  # never a formula
    if text.startswith(("=", "+", "-", "@")):
        cell.quotePrefix = True  # nor after it is edited
    return cell


def _escape(text: str) -> str:
    return _TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _list(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
