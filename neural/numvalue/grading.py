"""NUPA's three measures of a reply."""

import re
from typing import NamedTuple

from fstlm.errors import Error

_NUMBER = re.compile(r"([0-9]+)(?:(/[0-9]+)|(\.[0-9]+)(e-?[0-9]+)?)?")
_EXPONENT = re.compile("[eE][+-]?[0-9]")  # left over, it shows a form that no answer has


class Grade(NamedTuple):
    exact_match: bool
    digit_match: float  # the share of the answer's digits that the reply has in the same place
    length_error: int  # how many digits too many or too few


def grade(reply: str | bytes, answer: str) -> Grade:
    """Reads the number that starts the reply. One of another form than the answer's is empty.

    Decimals are aligned on the left, and all other parts on the right.
    """
    if isinstance(reply, bytes):
        reply = reply.decode(errors="replace")
    if not isinstance(reply, str):
        raise Error(f"reply={reply!r:.60} must be a str or bytes")
    if not isinstance(answer, str) or not _NUMBER.fullmatch(answer):
        raise Error(f"answer={answer!r:.60} must be a str such as '12', '1.5', '1/3' or '1.5e3'")
    wanted, found = _parts(answer), _parts(reply.lstrip())
    if list(map(bool, found)) != list(map(bool, wanted)):
        found = [""] * len(wanted)
    pairs = (pair for a, b in zip(found, wanted, strict=True) for pair in zip(a, b, strict=False))
    same = sum(a == b != "-" for a, b in pairs)
    given, total = (sum(map(str.isdigit, "".join(parts))) for parts in (found, wanted))
    return Grade(found == wanted, same / total, abs(given - total))


def _parts(text: str) -> list[str]:
    """Each from the end at which it is aligned."""
    match = _NUMBER.match(text)
    if not match or _EXPONENT.match(text, match.end()):
        return [""] * 4
    integer, denominator, decimals, exponent = match.groups("")
    return [integer[::-1], denominator[:0:-1], decimals[1:], exponent[:0:-1]]
