"""The pattern of the numbers in a range, however they are spelled."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from numbers import Rational, Real
from typing import Any, TypeAlias

from fstlm.automata.patterns import Pattern, Rewritten
from fstlm.automata.transducer import core_of
from fstlm.errors import Error

Bound: TypeAlias = Fraction | float  # a float only if infinite

_DIGITS = 40  # of a bound, on each side of its point
_MAX_TERM = 99  # in a fraction; with no limit, any digits could still be a numerator
_NOTHING = r"[^\s\S]"
# What must follow a complete number. The grammar has left joined digits as they were.
_END = r"(?:$|[^\d.,:/eE]|[.,:/](?:$|\D)|[eE](?:$|[^\d+-]|[+-](?:$|\D)))"
# Bytes that neither the grammar nor the pattern tells apart.
_ALIKE = re.sub(rb"[^\d.,:/eE+\-\sA-Za-z\xe2\x88\x92]", b"?", bytes(range(256)))
_ALIKE = re.sub(rb"\s", b" ", re.sub(rb"[A-DF-Za-df-z]", b"a", _ALIKE))


def number_pattern(value: Any) -> Pattern:
    """Returns the pattern of whitespace and then a number with this value, or in this range."""
    from fstlm.grammars import normalize_numbers

    is_range = isinstance(value, tuple | list) and len(value) == 2
    low, high = map(_bound, value if is_range else (value, value))
    if low > high or low == math.inf or high == -math.inf:
        raise Error(f"value={value!r:.60} holds no number; give a finite one, or (low, high)")
    plus, minus = _unsigned(low, high), _unsigned(-high, -low)
    regex = rf"\s*(?:\+?{plus}|(?:-|\xe2\x88\x92){minus}){_END}"
    return Rewritten(regex.encode(), core_of(normalize_numbers()).whole, _ALIKE)


def plain_numbers(low: Bound, high: Bound, *, point: bool) -> str:
    """A regular expression for the integers or decimals in a range, with no exponent."""

    def unsigned(least: Bound, most: Bound) -> str:
        if not point:
            return _integers(math.ceil(least), math.inf if most == math.inf else math.floor(most))
        return _decimals(Fraction(least), most) if least <= most else _NOTHING

    forms = [unsigned(max(low, 0), high)] if high >= 0 else []
    if low < 0:
        forms.append("-" + unsigned(max(-high, 0 if point else 1), -low))
    ends = [end for end in (low, high) if point and math.isfinite(end) and end == int(end)]
    return _either([*forms, *(rf"{int(end)}\.0" for end in ends)])


def _bound(value: object) -> Bound:
    """Checks one end of a range. A float stands for the decimal that Python prints for it."""
    is_nan = value.is_nan() if isinstance(value, Decimal) else value != value
    if isinstance(value, bool) or not isinstance(value, Real | Decimal) or is_nan:
        raise Error(f"{value!r:.60} is no number; value must be one, or a pair (low, high)")
    if value in (math.inf, -math.inf):
        return float(value)
    # NumPy's narrow types would overflow in the comparison.
    number: Any = value if isinstance(value, Rational | Decimal) else float(str(value))
    small, large = 10.0**-_DIGITS, 10.0**_DIGITS
    if number and not (small <= number < large or -large < number <= -small):
        raise Error(f"value is out of range; give 0, or sizes from {small:g} to below {large:g}")
    exact = Fraction(number if isinstance(number, Fraction | Decimal) else str(value))
    if exact.denominator > 10 ** (3 * _DIGITS):
        raise Error(f"value is too precise; round it to {2 * _DIGITS} decimals")
    return exact


def _unsigned(low: Bound, high: Bound) -> str:
    """A regular expression for the normalised numbers in a range that need no sign."""
    if high < 0:
        return _NOTHING
    least = Fraction(max(low, 0))
    return _either([_decimals(least, high), *_scientific(least, high), *_fractions(least, high)])


def _scientific(low: Fraction, high: Bound) -> Iterable[str]:
    """Yields expressions for a range in scientific notation, with 1 to 9 before the point."""
    if not high:
        return
    first = _decade(low) if low else -math.inf
    last = math.inf if isinstance(high, float) else _decade(high)
    for edge in sorted({int(x) for x in (first, last) if math.isfinite(x)}):
        scale = Fraction(10) ** edge
        yield _digits(max(low, scale) / scale / 10, high / scale / 10, 1) + _exponents(edge, edge)
    yield r"[1-9](?:\.\d+)?" + _exponents(first + 1, last - 1)


def _exponents(low: float, high: float) -> str:
    return f"e(?:{_integers(low, high)}|-{_integers(-high, -low)})"


def _fractions(low: Fraction, high: Bound) -> Iterable[str]:
    terms = range(_MAX_TERM + 1)
    tops: dict[tuple[int, int], list[str]] = {}  # shared denominators make far fewer states
    for top in terms:
        if bottoms := [q for q in terms[1:] if low * q <= top <= high * q]:
            tops.setdefault((bottoms[0], bottoms[-1]), []).append(str(top))
    yield from (f"{_either(some)}/{_integers(*ends)}" for ends, some in tops.items())
    if low == high:
        yield f"{low.numerator}/{low.denominator}"


def _integers(low: float, high: float) -> str:
    most = high if high == math.inf else Fraction(high)
    return _decimals(Fraction(max(low, 0)), most, point=False) if high >= max(low, 0) else _NOTHING


def _decimals(low: Fraction, high: Bound, *, point: bool = True) -> str:
    shortest = len(str(int(low)))
    longest = shortest if isinstance(high, float) else len(str(int(high)))
    forms = [
        _digits(max(low / 10**n, Fraction(n > 1, 10)), high / 10**n, n, point)
        for n in range(shortest, longest + 1)
    ]
    if isinstance(high, float):
        forms.append(rf"[1-9]\d{{{longest},}}" + r"(?:\.\d+)?" * point)
    return _either(forms)


def _digits(low: Bound, high: Bound, places: int, point: bool = True) -> str:
    """A regular expression for digits w with low <= 0.w <= high.

    If there are more than `places` digits, a point follows the first `places`.
    """
    if low <= 0 and high >= 1:
        return r"\d*" if places < 0 else rf"\d{{{places}}}" + r"(?:\.\d+)?" * point
    branches = []
    if places > (-2 * _DIGITS if point else 0) and (high or places > 0):  # no 0 comes last
        inner = [d for d in range(10) if 10 * low <= d and d + 1 <= 10 * high]
        edges = [d for d in range(10) if 10 * low < d + 1 and d <= 10 * high and d not in inner]
        branches = [f"{d}{_digits(10 * low - d, 10 * high - d, places - 1, point)}" for d in edges]
        if inner:
            branches.append(f"[{inner[0]}-{inner[-1]}]{_digits(0, 1, places - 1, point)}")
    more = r"\." * (places == 0) + _either(branches)
    return f"(?:{more})?" if places <= 0 and low <= 0 else more


def _decade(value: Fraction) -> int:
    """Returns the power of ten of a number's leading digit."""
    guess = len(str(value.numerator)) - len(str(value.denominator))
    return guess - (value < Fraction(10) ** guess)


def _either(forms: Iterable[str]) -> str:
    return f"(?:{'|'.join(forms) or _NOTHING})"
