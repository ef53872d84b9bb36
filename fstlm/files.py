"""Writing a file whole or not at all."""

import os
from pathlib import Path

from fstlm.errors import Error


def as_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file's path, not {path!r:.60}")
    return os.fsdecode(path)


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    path = as_path(path)
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
            Path(path).write_bytes(data)
            return
        destination = Path(path).resolve()
        partial = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
        try:
            partial.write_bytes(data)
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path!r}: {error.strerror}") from None
