"""The errors that a user can cause."""

from numbers import Integral, Real
from typing import TypeGuard


class Error(Exception):
    """The base class of every error that bad input, a bad transducer or a bad model causes."""


class LimitError(Error):
    """A computation passed a limit on its work, and stopped. The message names the limit."""


def summary(error: BaseException) -> str:
    """Returns the first line of another library's error."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def is_number(value: object) -> TypeGuard[float]:
    """Whether an argument is a real number. A bool does not count."""
    return isinstance(value, Real) and not isinstance(value, bool)


def whole_number(name: str, value: object, *, least: int) -> int:
    """Returns an argument as an int, or raises if it is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Error(f"{name}={value!r:.60} must be a whole number, at least {least}")
    return int(value)
