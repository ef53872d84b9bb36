"""The errors that a user can cause."""

from numbers import Integral


class Error(Exception):
    """The base of every error that bad input, a bad machine or a bad model causes."""


class LimitError(Error):
    """A computation passed a stated limit on its work, and stopped."""


def summary(error: BaseException) -> str:
    """Another library's error, as one line."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def whole_number(name: str, value: object, *, least: int) -> int:
    """An argument that must be one."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Error(f"{name}={value!r:.60} must be a whole number, at least {least}")
    return int(value)
