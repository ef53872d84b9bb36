"""Writing a result table, whole or not at all."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from fstlm.errors import Error
from fstlm.files import replace_file
from fstlm.strings import encode

if TYPE_CHECKING:
    import pandas as pd


def check_destination(path: str, inputs: Iterable[str]) -> None:
    """Refuses, before any work is done, a path that cannot or must not be written."""
    destination = Path(path).resolve()
    if destination.is_dir():
        raise Error(f"cannot write {path!r}: it is a folder")
    if not destination.parent.is_dir():
        raise Error(f"cannot write {path!r}: its folder does not exist")
    if not os.access(destination if destination.exists() else destination.parent, os.W_OK):
        raise Error(f"cannot write {path!r}: permission denied")
    for other in inputs:
        if destination.exists() and os.path.exists(other) and destination.samefile(other):
            raise Error(f"the output {path!r} would overwrite an input; choose another name")


def write_tsv(table: "pd.DataFrame", path: str | None) -> None:
    """Writes UTF-8 to a file or to standard output, quoted as R and pandas read it by default."""
    data = encode(table.to_csv(sep="\t", index=False, float_format="%.6f", lineterminator="\n"))
    if path is None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    else:
        replace_file(path, data)
