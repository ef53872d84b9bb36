"""Handling standard streams that are closed or full."""

import os
import sys
from contextlib import suppress
from typing import Any, TextIO


def reserve_descriptors() -> None:
    """Opens the null device in place of each closed standard stream.

    Otherwise a file opened later would take the stream's number, and receive what is sent there.
    """
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, os.O_RDWR)
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115


def discard(stream: TextIO | None) -> None:
    """Redirects a stream to the null device, or Python would fail again on flushing it at exit."""
    with suppress(OSError, AttributeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # type: ignore[union-attr]


class ErrorIgnoringStream:
    """Wraps standard error, so that a failed write to it does not stop the command."""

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
