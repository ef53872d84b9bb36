"""One spelling for each decimal number."""

from functools import cache
from typing import Any

from fstlm.automata.transducer import Transducer
from fstlm.grammars._tables import load


@cache
def normalize_numbers() -> Transducer:
    """Gives each decimal number one spelling: `1,000`, `1000.0` and `01000` all become `1000`.

    - Commas are deleted if they make groups of three digits.
    - Trailing zeros after the point are deleted, and then a bare point: `2.50` gives `2.5`.
    - Leading zeros are deleted, and a point has a digit before it: `007` gives `7`, and `.5` gives
      `0.5`.
    - The same holds in a mantissa and an exponent: `1.50E+03` gives `1.5e3`.
    - Digits that `.`, `,` or `:` join in any other way are copied, as in `3,5`, `1.10.0` and
      `10:05`. So are digits after an ASCII letter, as in `B007` and `v1.10`.

    The conventions are English, and the digits ASCII. Signs, `-` and `/` are copied, so
    `2020-01-05` becomes `2020-1-5`. Exponents and fractions keep their form, since no finite
    machine can evaluate them. The delay is unbounded only inside a number.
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
