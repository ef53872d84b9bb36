"""The errors that a user can cause."""


class Error(Exception):
    """The base of every error that bad input, a bad machine or a bad model causes."""


class LimitError(Error):
    """A computation passed a stated limit on its work, and stopped."""


def summary(error: BaseException) -> str:
    """Another library's error, as one line."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
