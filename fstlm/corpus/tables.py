"""Writing a result table, whole or not at all, with a record of how it was made."""

import gzip
import json
import math
import os
import stat
import sys
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import numpy as np

from fstlm.corpus.cells import spelled
from fstlm.corpus.delimited import write_delimited
from fstlm.corpus.json_lines import write_json_lines
from fstlm.corpus.reading import FOREIGN, JSON_LINES, extension
from fstlm.corpus.workbooks import within_limits, write_workbook
from fstlm.errors import Error
from fstlm.storage import as_path, is_stream, remove_partials, replacing

if TYPE_CHECKING:
    import pandas as pd

_FORMAT = {"format": "fstlm.record", "format_version": 1}


def check_destination(path: str, inputs: Iterable[str]) -> None:
    """Refuses, before any work is done, a path that cannot or must not be written."""
    destination = Path(path).resolve()
    if destination.is_dir():
        raise Error(f"cannot write {path!r}: it is a folder")
    if not is_stream(path):
        if not destination.parent.is_dir():
            raise Error(f"cannot write {path!r}: its folder does not exist")
        if not all(os.access(p, os.W_OK) for p in (destination, destination.parent) if p.exists()):
            raise Error(f"cannot write {path!r}: permission denied")
    sidecar = record_path(path)
    read = _files_read(inputs)
    for written in filter(None, (path, sidecar)):
        if _identity(written) in read:
            raise Error(f"the output {written!r} would overwrite an input; choose another name")
    if extension(path) in (*FOREIGN, ".xlsm") or path.lower().endswith(".xlsx.gz"):
        raise Error(f"cannot write {path!r}: choose .tsv, .csv, .xlsx or .jsonl")
    if sidecar and os.path.exists(sidecar) and not _is_record(sidecar):
        raise Error(f"the record of {path!r} would overwrite {sidecar!r}; choose another name")


def check_standard_output(inputs: Iterable[str]) -> None:
    if sys.stdout is None:
        raise Error("standard output is closed; leave it open, or write to a file with -o")
    if _identity(1) in _files_read(inputs):
        raise Error("standard output is redirected into an input; send it to another file")


def _files_read(inputs: Iterable[str]) -> set[tuple[int, int]]:
    return set(filter(None, (_identity(0 if path == "-" else path) for path in inputs)))


def _identity(file: str | int) -> tuple[int, int] | None:
    """Identifies a regular file by name or descriptor. A terminal may be both input and output."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def check_fits(path: str | None, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Refuses, before any work is done, rows that the path's format cannot hold.

    Only .xlsx has limits, so for another format the rows are not read.
    """
    if path is not None and extension(path) == ".xlsx":
        deque(within_limits(columns, rows), maxlen=0)


def record_path(path: str) -> str | None:
    """Returns the path of a table's record. A workbook holds its own, and a pipe has none."""
    if (
        extension(path) == ".xlsx"
        or is_stream(path)
        or os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))
    ):
        return None
    return f"{path}.record.json"


def write_table(
    path: str | os.PathLike[str] | None,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    record: Mapping[str, object] | None = None,
) -> None:
    """Streams rows in the format of the path's extension, or else as TSV.

    With no path they go to standard output. None and NaN are empty cells. A float keeps all its
    digits, so round it first. The record is read after the last row.
    """
    rows = _even(columns, rows)
    if path is None:
        write_delimited(sys.stdout.buffer, columns, rows, "\t")
        sys.stdout.buffer.flush()
        return
    path = as_path(path)
    check_destination(path, [])
    sidecar, kind = record_path(path), extension(path)
    stamped = None if record is None else ChainMap[str, object](_FORMAT, record, _FORMAT)  # type: ignore[arg-type]
    with ExitStack() as stack:
        # Both files are written in full before either takes its place.
        if sidecar and stamped:
            remove_partials(sidecar)
            beside = stack.enter_context(replacing(sidecar))
        remove_partials(path)
        file = stack.enter_context(replacing(path))
        if path.lower().endswith(".gz"):
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)))
        if kind == ".xlsx":
            write_workbook(file, columns, rows, stamped)
        elif kind in JSON_LINES:
            write_json_lines(file, columns, rows)
        else:
            write_delimited(file, columns, rows, "," if kind == ".csv" else "\t")
        if sidecar and stamped:
            beside.write(json.dumps(dict(stamped), indent=2, default=str).encode() + b"\n")
            beside.flush()
    if sidecar and not stamped:  # it would describe the table that has just been replaced
        Path(sidecar).unlink(missing_ok=True)


def write_frame(
    table: "pd.DataFrame", path: str | None, record: Mapping[str, object] | None = None
) -> None:
    """Writes a DataFrame as `write_table` does, with six decimals."""
    cells = table.astype(object).where(table.notna(), None)
    rows = ([rounded(cell) for cell in row] for row in cells.itertuples(index=False, name=None))
    write_table(path, list(table.columns), rows, record)


def rounded(cell: object) -> object:
    """Rounds a computed value to six decimals. NaN becomes an empty cell."""
    if not isinstance(cell, float):
        return cell
    return None if math.isnan(cell) else spelled(round(cell, 6), f"{cell:.6f}")


def _even(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[Sequence[object]]:
    for row in rows:
        if len(row) > len(columns):
            raise Error(f"a row of {len(row)} cells does not fit under {len(columns)} columns")
        cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in row]
        yield [*cells, *[None] * (len(columns) - len(row))]


def _is_record(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return b'"format": "fstlm.record"' in file.read(100)
    except OSError:
        return False
