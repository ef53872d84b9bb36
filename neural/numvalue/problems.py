"""Questions about numbers, after the tasks of NUPA (Yang et al., arXiv 2411.03766)."""

import hashlib
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from itertools import zip_longest
from random import Random
from typing import NamedTuple, TypeAlias

_TEST_SHARE = 10  # one set of operands in this many is for testing


class Problem(NamedTuple):
    """A question and its answer. `Tasks.test_problems` describes the fields."""

    task: str
    length: int
    question: str
    answer: str


class _Draw(NamedTuple):
    operands: list[str]
    question: str
    answer: str


_Maker: TypeAlias = Callable[[str, int, Random], _Draw]


def draw_problem(task: str, length: int, random: Random) -> tuple[Problem, bool]:
    """Returns a problem, and whether it is for testing.

    That depends only on the set of its operands' values, so no other order, spelling or task can
    bring a test's operands into training.
    """
    make, form = TASKS[task]
    operands, question, answer = make(form, length, random)
    key = " ".join(sorted({str(Fraction(operand)) for operand in operands}))
    digest = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8])
    return Problem(task, length, f"{question} =", answer), digest % _TEST_SHARE == 0


def longest_line(digits: int) -> int:
    """Returns a bound on a problem's bytes, with its markers, BOS and EOS."""
    return 8 * digits + 32


def longest_part(digits: int) -> int:
    """Returns a bound on a run of digits. A fraction over a power of two has the most decimals."""
    return max(2 * digits + 2, (10**digits).bit_length())


def _integer(length: int, random: Random) -> int:
    return random.randrange(10 ** (length - 1), 10**length)


def _number(form: str, length: int, random: Random) -> str:
    """Draws a number of a length, which `Tasks` defines."""
    if form == "integer":
        return str(_integer(length, random))
    if form == "fraction":
        while True:
            above, below = _integer(random.randint(1, length), random), _integer(length, random)
            if Fraction(above, below).denominator == below > 1:
                return f"{above}/{below}"
    decimals = str(_integer(length, random))[::-1]  # so the last is not 0
    if form == "float":
        return f"{random.randrange(10 ** random.randint(1, length))}.{decimals}"
    return f"{random.randint(1, 9)}.{decimals}e{random.randint(0, length + 1)}"


def _pair(form: str, length: int, random: Random) -> list[str]:
    pair = [_number(form, length, random), _number(form, random.randint(1, length), random)]
    random.shuffle(pair)
    return pair


def _write(value: Fraction, form: str) -> str:
    """Writes a value in a form. For a float or scientific notation, its decimals must be finite."""
    if form == "integer":
        return str(value)
    if form == "fraction":
        return f"{value.numerator}/{value.denominator}"
    places = value.denominator.bit_length()
    digits = str(value.numerator * 10**places // value.denominator)
    if form == "float":
        digits = digits.zfill(places + 1)
        return f"{digits[:-places]}.{digits[-places:].rstrip('0') or 0}"
    exponent = len(digits) - 1 - places if value else 0
    return f"{digits[0]}.{digits[1:].rstrip('0') or 0}e{exponent}"


_OPERATORS: dict[str, Callable[[Fraction, Fraction], Fraction | int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}


def _arithmetic(sign: str, form: str, length: int, random: Random) -> _Draw:
    pair = _pair(form, length, random)
    if sign in ("-", "//", "%"):
        pair.sort(key=Fraction, reverse=True)
    value = Fraction(_OPERATORS[sign](*map(Fraction, pair)))
    return _Draw(pair, f" {sign} ".join(pair), _write(value, "fraction" if sign == "/" else form))


def _extreme(name: str, form: str, length: int, random: Random) -> _Draw:
    pair = _pair(form, length, random)
    answer = (max if name == "max" else min)(pair, key=Fraction)
    return _Draw(pair, f" {name} ".join(pair), answer)


def _digitwise(name: str, form: str, length: int, random: Random) -> _Draw:
    """Draws a problem that combines digits place by place, with 0 for a gap and no carry."""

    def combine(first: str, second: str) -> str:
        columns = (list(map(int, column)) for column in zip_longest(first, second, fillvalue="0"))
        return "".join(str(max(x) if name == "dmax" else sum(x) % 10) for x in columns)

    pair = _pair(form, length, random)
    (a, point, a_decimals), (b, _, b_decimals) = (number.partition(".") for number in pair)
    digits = combine(a[::-1], b[::-1])[::-1] + point + combine(a_decimals, b_decimals)
    return _Draw(pair, f" {name} ".join(pair), _write(Fraction(digits), form))


def _about_digits(name: str, form: str, length: int, random: Random) -> _Draw:
    number = _number(form, length, random)
    digits = number.replace(".", "")
    if name == "length":
        return _Draw([number], f"length {number}", str(len(digits)))
    asked = random.randrange(len(digits) if name == "digit" else 10)
    answer = digits[asked] if name == "digit" else str(digits.count(str(asked)))
    return _Draw([number], f"{name} {asked} {number}", answer)


def _convert(target: str, form: str, length: int, random: Random) -> _Draw:
    number = _number(form, length, random)
    while form == "fraction":  # whose decimals must end
        below = 2 ** random.randrange(4 * length) * 5 ** random.randrange(2 * length)
        above = int(number.partition("/")[0])
        if len(str(below)) == length and Fraction(above, below).denominator == below > 1:
            number = f"{above}/{below}"
            break
        number = _number(form, length, random)
    name = "sci" if target == "scientific" else target
    return _Draw([number], f"{name} {number}", _write(Fraction(number), target))


def _round(form: str, length: int, random: Random) -> _Draw:
    """Draws a number to round to some significant figures, halves up, in scientific notation."""
    number = _number(form, length, random)
    figures = random.randint(2, max(length, 2))
    exponent = int(_write(Fraction(number), "scientific").partition("e")[2])
    unit = Fraction(10) ** (exponent + 1 - figures)
    digits = str(int(Fraction(number) / unit + Fraction(1, 2)))
    answer = f"{digits[0]}.{digits[1:figures]}e{exponent + len(digits) - figures}"
    return _Draw([number], f"round {figures} {number}", answer)


_ALL, _DECIMAL = ("integer", "float", "fraction", "scientific"), ("integer", "float")
_OPERATIONS: dict[str, tuple[_Maker, tuple[str, ...]]] = {
    "add": (partial(_arithmetic, "+"), _ALL),
    "subtract": (partial(_arithmetic, "-"), _ALL),
    "multiply": (partial(_arithmetic, "*"), _ALL),
    "divide": (partial(_arithmetic, "/"), ("integer", "fraction")),
    "floordiv": (partial(_arithmetic, "//"), ("integer",)),
    "mod": (partial(_arithmetic, "%"), ("integer",)),
    "max": (partial(_extreme, "max"), _ALL),
    "min": (partial(_extreme, "min"), _ALL),
    "digit_max": (partial(_digitwise, "dmax"), _DECIMAL),
    "digit_add": (partial(_digitwise, "dadd"), _DECIMAL),
    "get_digit": (partial(_about_digits, "digit"), _DECIMAL),
    "length": (partial(_about_digits, "length"), _DECIMAL),
    "count": (partial(_about_digits, "count"), ("integer",)),
    "to_float": (partial(_convert, "float"), ("fraction", "scientific")),
    "to_scientific": (partial(_convert, "scientific"), _DECIMAL),
    "round": (_round, _DECIMAL),
}
TASKS = {
    f"{name}/{form}": (make, form) for name, (make, forms) in _OPERATIONS.items() for form in forms
}
