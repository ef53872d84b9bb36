"""CSV and TSV: which delimiter a file has, and whether its quotation marks are quoting or text."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, islice
from types import SimpleNamespace
from typing import IO

from fstlm.corpus.cells import MAX_CELL, TableRow, as_text, extent, is_blank
from fstlm.corpus.decoding import TextFile
from fstlm.corpus.headers import find_header, head, no_header, usual_width
from fstlm.errors import Error
from fstlm.strings import encode

MAX_LINE = 16 * MAX_CELL
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)  # Excel's first line
_FORMULA = re.compile(r"\s*[-+=@]")
_HARMLESS = re.compile(
    r"\s*([-+](\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?|[-+][iI]nf|[-+][-+.,;:!?…–— ]*|[=@])\s*"
)


class _Quoting(Enum):
    DOUBLED = auto()  # "a ""b""", the standard
    ESCAPED = auto()  # "a \"b\"", from R's write.table
    SPACED = auto()  # 1, "a, b"
    BARE = auto()  # quotation marks are text


class _Misquoted(Error):
    pass


@dataclass(frozen=True)
class Dialect:
    """One way to read a file: its delimiter, its quoting, and the lines to skip first."""

    file: TextFile
    delimiter: str
    quoting: _Quoting = _Quoting.DOUBLED
    skip: int = 0  # lines

    def rows(self) -> Iterator[TableRow]:
        return (row for row, _ in self.records())

    def records(self, *, strict: bool = True) -> Iterator[tuple[TableRow, list[str]]]:
        """Yields each row that is not blank, with the lines that it came from."""
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for line in islice(self.file.lines(MAX_LINE), self.skip, None):
                taken.append(line)
                yield line.replace('\\"', '""') if self.quoting is _Quoting.ESCAPED else line

        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        number = self.skip + 1
        try:
            for cells in csv.reader(
                lines(),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_NONE if self.quoting is _Quoting.BARE else csv.QUOTE_MINIMAL,
                skipinitialspace=self.quoting is _Quoting.SPACED,
                strict=strict,
            ):
                if not is_blank(row := TableRow(number, cells)):
                    yield row, taken
                number += len(taken)
                taken = []
        except csv.Error:
            raise _Misquoted(
                f"row {number} of {self.file.path!r} has a quotation mark that opens a cell but "
                'does not close it; write "Go as """Go", or save the table as .xlsx'
            ) from None

    def head(self) -> list[TableRow]:
        rows: list[TableRow] = []
        with suppress(_Misquoted):
            rows = head(row for row, _ in self.records(strict=False))
        return rows


@dataclass
class _Survey:
    """What reading a file in one dialect shows. Each number is the first row of its kind, or 0."""

    failure: _Misquoted | None = None
    even: bool = True  # all rows are as wide as the first
    quoted_header: bool = False
    doubled: int = 0  # a quoted cell holds a doubled quotation mark, or nothing
    enclosed: int = 0  # a quoted cell holds the delimiter
    joined: int = 0  # a cell spans lines
    merged_rows: int = 0  # and each of those lines is as wide as a whole row
    stray: int = 0  # a quotation mark is in a cell that is not quoted
    spaced: int = 0  # a quotation mark follows the spaces that start a cell
    needless: int = 0  # a cell is quoted that no program would quote alone
    quoted: int = 0


def read_delimited(file: TextFile, column: str, usual: str) -> tuple[TableRow, int, Dialect]:
    """Returns the header, the number of title rows above it, and the dialect to read on with.

    `usual` is the delimiter to try first.
    """
    declared = _DECLARED.fullmatch(next(file.lines(MAX_LINE), ""))
    delimiters = [declared[1]] if declared else list(dict.fromkeys(usual + ",\t;|"))
    dialects = [
        Dialect(file, delimiter, quoting, skip=int(bool(declared)))
        for quoting in (_Quoting.DOUBLED, _Quoting.SPACED, _Quoting.BARE)
        for delimiter in delimiters
    ]
    heads = {dialect: dialect.head() for dialect in dialects}
    found = {d: header for d in dialects if (header := find_header(heads[d], column))}
    if not found:
        likely = max(dialects[: len(delimiters)], key=lambda d: usual_width(heads[d]))
        raise no_header(heads[likely], column, repr(file.path))
    dialect = next(iter(found))
    dialect = max(
        (d for d in found if d.quoting is dialect.quoting), key=lambda d: extent(found[d].cells)
    )
    header = found[dialect]
    title, numbered = heads[dialect].index(header), has_row_names(header, heads[dialect])
    dialect = replace(dialect, quoting=_Quoting.DOUBLED, skip=header.number - 1)
    if len(header.cells) == 1 and dialect.delimiter != "\t" and not numbered:
        # One column has no delimiter, so its commas are text even if they are not quoted.
        dialect = replace(dialect, delimiter="\0")
    dialect = replace(dialect, quoting=_quoting(dialect, header))
    return next(dialect.rows()), title, dialect


def has_row_names(header: TableRow, rows: Iterable[TableRow]) -> bool:
    """Whether every row starts with a number that has no column, as R's write.table leaves it."""
    last, filled = None, False
    for row in rows:
        if row.number > header.number:
            name, *cells = row.cells
            if len(cells) != len(header.cells) or not name.isdigit() or name == last:
                return False
            last, filled = name, filled or bool(cells[-1])
    return filled


def _quoting(dialect: Dialect, header: TableRow) -> _Quoting:
    standard = _survey(dialect)
    if standard.spaced and dialect.delimiter != "\t":
        spaced = _survey(replace(dialect, quoting=_Quoting.SPACED))
        if spaced.even and not spaced.failure:
            return _Quoting.SPACED
    if standard.quoted_header or standard.doubled:  # a program wrote this
        if not standard.failure:
            doubt = 0 if standard.quoted_header else standard.merged_rows
            return _warn_if_in_doubt(dialect, _Quoting.DOUBLED, doubt)
        if (
            standard.quoted_header
            and not _survey(replace(dialect, quoting=_Quoting.ESCAPED)).failure
        ):
            return _Quoting.ESCAPED
        raise standard.failure
    if not standard.failure and not standard.quoted:
        return _Quoting.DOUBLED
    bare = _survey(replace(dialect, quoting=_Quoting.BARE))
    if dialect.delimiter == "\t":
        return _warn_if_in_doubt(dialect, *_tsv_quoting(standard, bare, len(header.cells)))
    return _warn_if_in_doubt(dialect, *_csv_quoting(standard, bare))


def _warn_if_in_doubt(dialect: Dialect, quoting: _Quoting, doubt: int) -> _Quoting:
    if doubt:
        warnings.warn(
            f"the quotation marks in row {doubt} of {dialect.file.path!r} are read as "
            f"{'text' if quoting is _Quoting.BARE else 'enclosing a cell'}; if that is wrong, save "
            "the table as .xlsx",
            stacklevel=1,
        )
    return quoting


def _csv_quoting(standard: _Survey, bare: _Survey) -> tuple[_Quoting, int]:
    """Returns the quoting and a row that leaves it in doubt, or 0. CSV is quoted by default."""
    if not standard.failure:
        # "Go in one row and home." in a later one look like a cell that spans lines.
        return _Quoting.DOUBLED, standard.joined if bare.even else standard.merged_rows
    if not bare.even:
        raise standard.failure
    return _Quoting.BARE, bare.quoted


def _tsv_quoting(standard: _Survey, bare: _Survey, width: int) -> tuple[_Quoting, int]:
    """Returns the quoting and a row that leaves it in doubt, or 0. TSV is unquoted by default."""
    if standard.failure:
        return _Quoting.BARE, 0
    if standard.joined or standard.enclosed:
        if bare.even:
            return _Quoting.BARE, standard.joined if width == 1 else 0
        if standard.merged_rows:  # a short row elsewhere is no reason to merge these
            return _Quoting.BARE, standard.merged_rows
        sure = standard.even and not (standard.joined and standard.enclosed)
        return _Quoting.DOUBLED, 0 if sure else standard.enclosed or standard.joined
    if standard.stray:
        return _Quoting.BARE, 0
    if standard.needless:
        return _Quoting.BARE, standard.needless
    return _Quoting.DOUBLED, standard.quoted  # Excel quotes a cell that has a comma


def _survey(dialect: Dialect) -> _Survey:
    found, width = _Survey(), None
    edge = re.escape(dialect.delimiter)
    quoted = re.compile(rf'(?<![^{edge}])"((?:[^"]++|"")*+)"(?![^{edge}\r\n])')
    try:
        for (number, cells), lines in dialect.records():
            text = "".join(lines)
            if width is None:
                width, found.quoted_header = len(cells), bool(quoted.search(text))
            found.even &= len(cells) == width
            if '"' not in text:
                continue
            rest = quoted.sub("", text)
            inside = quoted.findall(text)
            for kind, present in {
                "quoted": inside or dialect.quoting is _Quoting.BARE,
                "joined": len(lines) > 1,
                "merged_rows": len(lines) > 1
                and all(line.count(dialect.delimiter) == width - 1 > 0 for line in lines),
                "doubled": any('"' in cell or not cell for cell in inside),
                "enclosed": any(dialect.delimiter in cell for cell in inside),
                "needless": any(not re.search(r'[,;"\t\r\n]', cell) for cell in inside),
                "stray": '"' in rest,
                "spaced": re.search(f'{edge} +"', rest),
            }.items():
                if present and not getattr(found, kind):
                    setattr(found, kind, number)
    except _Misquoted as failure:
        found.failure = failure
    return found


def write_delimited(
    file: IO[bytes], columns: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str
) -> None:
    """Writes UTF-8, quoted as R and pandas expect. In CSV, it escapes cells that are formulas."""
    # With CRLF the writer quotes a cell that has either character. The lines then end in LF.
    sink = SimpleNamespace(write=lambda line: file.write(_encoded(line[:-2] + "\n")))
    writer = csv.writer(sink, delimiter=delimiter, lineterminator="\r\n")
    guarded, example = 0, ""
    for row in chain([columns], rows):
        cells = [as_text(cell) for cell in row]
        for i, cell in enumerate(cells):
            if delimiter == "," and _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell):
                cells[i], guarded, example = "'" + cell, guarded + 1, example or cell
        writer.writerow(cells)
    if guarded:
        warnings.warn(
            f"an apostrophe was put before {example!r:.60} and each cell like it ({guarded:,} in "
            "all), which a spreadsheet would run as a formula; .tsv, .xlsx and .jsonl keep them "
            "as typed",
            stacklevel=1,
        )


def _encoded(line: str) -> bytes:
    try:
        return encode(line)
    except Error:  # JSON and workbooks can hold what UTF-8 cannot
        warnings.warn(
            "a cell has half of a surrogate pair, such as a cut emoji, which is written as its "
            "escape; .xlsx and .jsonl keep it as it was",
            stacklevel=1,
        )
        return line.encode("utf-8", "backslashreplace")
