"""Standard streams that are closed or full."""

import os
import sys
from contextlib import suppress
from typing import Any, TextIO


def reserve_descriptors() -> None:
    """A file opened later would take the number of a closed stream, and get what is sent there."""
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, os.O_RDWR)
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115


def discard(stream: TextIO | None) -> None:
    """Python would fail again at what is left in its buffer, as it exits."""
    with suppress(OSError, AttributeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # type: ignore[union-attr]


class Forgiving:
    """Standard error, which is never a reason to lose a result."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            discard(self._stream)
        return len(text)
