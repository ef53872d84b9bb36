"""One spelling for each decimal number."""

from functools import cache
from typing import Any

from fstlm.automata.transducer import Transducer
from fstlm.grammars._tables import load


@cache
def normalize_numbers() -> Transducer:
    """Writes `1000` for `1,000`, `1000.0` and `01000`; `0.5` for `.50`; `1.5e3` for `1.50E+03`.

    Digits that are joined in any other way, as in `3,5`, `1.10.0` and `10:05`, or that follow a
    letter, as in `B007`, are copied.
    """
    return load("normalize_numbers")


def source() -> Any:
    from pynini import cross, union
    from pynini.lib.byte import ALPHA, DIGIT
    from pynini.lib.pynutil import delete, insert

    nonzero, zeros = union(*"123456789"), delete("0").star
    unpadded = zeros + ("0" | nonzero + DIGIT.star)
    grouped = nonzero + DIGIT ** (0, 2) + (delete(",") + DIGIT**3).plus
    decimals = "." + DIGIT.star + nonzero + zeros | delete(".") + delete("0").plus
    mantissa = (unpadded | grouped) + decimals.ques | insert("0") + decimals
    exponent = cross(union("e", "E"), "e") + ("-" | delete("+")).ques + unpadded
    number = (mantissa + exponent.ques).optimize()

    # Read as far as digits are joined, so that no part of `1.10.0` is taken for a number.
    joined = (union(*".,:") | union("e", "E") + union("+", "-").ques) + DIGIT.plus
    numeral = (union(".", "") + DIGIT.plus + joined.star).optimize()
    name = ALPHA + (ALPHA | DIGIT | "." + DIGIT).star
    copied = (numeral - number.copy().project("input").optimize()) | name | "." + union(".").plus
    return Transducer((number | copied).optimize()).make_total("copy").to_pynini().optimize()
