"""Writing a file whole or not at all."""

import os
from pathlib import Path

from fstlm.errors import Error


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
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
        raise Error(f"cannot write {os.fspath(path)!r}: {error.strerror}") from None
