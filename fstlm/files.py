"""Writing a file whole or not at all."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fstlm.errors import Error, summary


def as_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file's path, not {path!r:.60}")
    return os.fsdecode(path)


def is_stream(path: str) -> bool:
    """Whether the path is a device or a pipe, which can be neither replaced nor read twice."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the path's place if the block ends without an error."""
    path = as_path(path)
    try:
        if is_stream(path):
            with open(path, "wb") as file:
                yield file
            return
        destination = Path(path).resolve()
        partial = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
        try:
            with open(partial, "wb") as file:
                with suppress(OSError):  # a private file stays private
                    shutil.copymode(destination, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())  # a network disk may say only now that it is full
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path!r}: {error.strerror or summary(error)}") from None


def remove_partials(path: str) -> None:
    """Removes what `replacing` left in processes that were killed."""
    destination = Path(path).resolve()
    for partial in destination.parent.glob(f".{glob.escape(destination.name)}.*.partial"):
        if partial.name[len(destination.name) + 2 :].removesuffix(".partial").isdigit():
            with suppress(OSError):
                partial.unlink()
