"""NUPA's three measures of a reply."""

import re
from typing import NamedTuple

from fstlm.errors import Error

_NUMBER = re.compile(r"([0-9]+)(?:(/[0-9]+)|(\.[0-9]+)(e-?[0-9]+)?)?")
_EXPONENT = re.compile("[eE][+-]?[0-9]")  # after a match, it shows a form that no answer has


class Grade(NamedTuple):
    """The result of `grade`, which describes the fields."""

    exact_match: bool
    digit_match: float
    length_error: int


def grade(reply: str | bytes, answer: str) -> Grade:
    """Compares the number at the start of a reply with the answer, by NUPA's three measures.

    The forms of a number are integer, float, fraction and scientific. A reply in another form than
    the answer's counts as empty.

    Args:
        reply: The model's output. Leading whitespace and anything after the number are ignored.
        answer: A number with no sign, such as `"12"`, `"1.5"`, `"1/3"` or `"1.5e3"`.

    Returns:
        A named tuple. `exact_match` is whether the digits are the same, so `1.50` is not `1.5`.
            `digit_match` is the share of the answer's digits that the reply has in the same place;
            decimals are aligned on the left, and other parts on the right. `length_error` is how
            many digits too many or too few the reply has.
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
    """Splits a number into four parts. Each is written from the end at which it is aligned."""
    match = _NUMBER.match(text)
    if not match or _EXPONENT.match(text, match.end()):
        return [""] * 4
    integer, denominator, decimals, exponent = match.groups("")
    return [integer[::-1], denominator[:0:-1], decimals[1:], exponent[:0:-1]]
