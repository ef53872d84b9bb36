"""`normalize_numbers` and `number_logprob`, against Python's own reading of numbers."""

import itertools
import math
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fstlm
from fstlm import grammars

PIECE = re.compile(r"(?a)\.?\d+(?:(?:[.,:]|[eE][+-]?)\d+)*|[A-Za-z](?:[A-Za-z\d]|\.\d)*|\.\.+")
NUMBER = re.compile(r"(?a)((?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?|\.\d+)(?:[eE]([+-]?)(\d+))?")
ANSWER = re.compile(r"(?a)\s*([-+−]?)([.,:/\deE+-]*)")
PARTS = st.sampled_from([*"00015..,,eE+-:/ xé", "000", ",000", ",250"])


def normalised(text):
    def piece(found):
        if not (number := NUMBER.fullmatch(found[0])):
            return found[0]
        whole, _, decimals = number[1].replace(",", "").partition(".")
        plain = f"{int(whole or 0)}.{decimals}".rstrip("0").rstrip(".")
        return plain + (f"e{number[2].strip('+')}{int(number[3])}" if number[3] else "")

    return PIECE.sub(piece, text)


def answer(text):
    """The value that a text starts with, as the manual defines it."""
    sign, rest = ANSWER.match(normalised(text)).groups()
    numeral = re.match(r"(?:\d+(?:(?:[.,:/]|[eE][+-]?)\d+)*)?", rest)[0]
    if re.fullmatch(r"\d+(\.\d+)?|[1-9](\.\d+)?e-?\d{1,3}|\d\d?/[1-9]\d?", numeral):
        return Fraction(numeral) * (1 if sign in "+" else -1)
    return None


def writes(texts):
    """A model that picks one of the texts evenly."""

    def following(history):
        done = "".join(history)
        rests = [text[len(done) :] for text in texts if text.startswith(done)] or [""]
        firsts = [rest[:1] or fstlm.EOS for rest in rests]
        return {symbol: firsts.count(symbol) / len(firsts) for symbol in firsts}

    return fstlm.from_function(following, set("".join(texts)) | {"?"}, threshold=0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,000 1000.0 01000 1,000.00.", "1000 1000 1000 1000."),
        (".50, -0.0 and €1,234,567.890", "0.5, -0 and €1234567.89"),
        ("1.50E+03 1e-07 1+2 1,000-2,000", "1.5e3 1e-7 1+2 1000-2000"),
        ("3,5 1,0000 1.10.0 10:05 B007 v1.10 so...5", None),
    ],
)
def test_spellings(text, expected):
    assert grammars.normalize_numbers()(text).decode() == (expected or text)


@settings(max_examples=500)
@given(st.lists(PARTS, max_size=10).map("".join))
def test_the_grammar_equals_a_regular_expression(text):
    assert grammars.normalize_numbers()(text).decode() == normalised(text)


def test_a_model_sums_over_spellings():
    lm = writes(["1,000 m", "1000.0 m", "1000 m", "1,0 m", "100 m"]) >> grammars.normalize_numbers()
    assert lm.logprob("1000 m") == pytest.approx(math.log(3 / 5))


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        (1000, "1,000|1000.0.| +1e3|\n01000x|1.0E+03, ", "100|1000.5|1,0000|-1000|1000e1|a1000"),
        (0.1, "0.1|.10|1e-1|1/10|2/20", "0.11|0.1.2|1/100|0.1:5|"),
        (np.float32(0.1), "0.1", "0.10000000149011612"),
        (Decimal("-2.5"), "-2.5|−2.50|-5/2", "2.5|- 2.5|-2.55|-2,5"),
        (Fraction(355, 113), "355/113", "3.14159292|355/1130"),
        (0, "0|-0|0.00|0/5|0e", "0.01|0/0|1e-99"),
        ((1900, 1950), "1900|1,950.0|1949.99|1.92e3", "1950.01|1899.9|190|19000|1.96e3|1920/2"),
        ((Fraction(1, 3), 1), "1/3|0.3334|1|9.9e-1", "0.3333|1.0001|1/4|3e-1"),
        ((-math.inf, -1e6), "-1e6|-1,000,000|-9e999|-12345678", "-999,999.9|1e7|-9e5"),
    ],
)
def test_answers(value, right, wrong):
    for text in right.split("|"):
        assert fstlm.number_logprob(writes([f"2,0{text}"]), "2,0", value) == 0, text
    assert fstlm.number_logprob(writes(wrong.split("|")), "", value) == -math.inf


BOUNDS = st.sampled_from([-math.inf, -10, -0.5, 0, 0.015, 0.1, 1, 1.5, 5, 10, 15, 1000, math.inf])
ALL = ["".join(x) for size in range(5) for x in itertools.product("015.e-/", repeat=size)]


@settings(max_examples=25)
@given(st.sets(BOUNDS, min_size=2, max_size=2).map(sorted))
def test_ranges_equal_enumeration(bounds):
    def following(history):
        return dict.fromkeys([*"015.e-/", fstlm.EOS], 1 / 8) if len(history) < 4 else {fstlm.EOS: 1}

    low, high = (Fraction(str(x)) if math.isfinite(x) else x for x in bounds)
    inside = [x for x in ALL if answer(x) is not None and low <= answer(x) <= high]
    expected = sum(8 ** -min(len(text) + 1, 4) for text in inside)
    lm = fstlm.from_function(following, "015.e-/", threshold=0)
    assert math.exp(fstlm.number_logprob(lm, "", bounds)) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [b"_5", b"5_", b"5.0_0", b"_\x88\x92.0", b"5e_0", b"5._0"])
def test_every_byte_is_read_as_the_manual_says(shape):
    texts = [shape.replace(b"_", bytes([byte])) for byte in range(256)]
    weights = np.random.default_rng(0).dirichlet(np.ones(256))

    def rows(contexts):
        with np.errstate(divide="ignore"):
            return [np.log([0] * 256 + [1] if x else [*weights, 0]) for x in contexts]

    lm = fstlm.from_logprobs(rows, [*texts, None], 256, threshold=0)
    inside = [answer(text.decode(errors="replace")) in (0, 5) for text in texts]
    found = sum(math.exp(fstlm.number_logprob(lm, "", value)) for value in (0, 5))
    assert found == pytest.approx(weights[inside].sum(), 1e-5)


def test_endless_zeros_are_summed_exactly():
    lm = fstlm.from_function(lambda _: {"0": 0.5, "7": 0.25, fstlm.EOS: 0.25}, "07", memory=0)
    assert fstlm.number_logprob(lm, "", 7) == pytest.approx(math.log(2 * 0.25 * 0.25))


def test_gpt2(gpt2):
    prefix = "The number of metres in a kilometre is"
    end = r"([^\d.,:/eE]|[.,]\D)"
    plain, grouped = (gpt2.match_logprob(f" {x}{end}", prefix) for x in ("1000", "1,000"))
    found = fstlm.number_logprob(gpt2, prefix, 1000)
    assert found == pytest.approx(math.log(math.exp(plain) + math.exp(grouped)), abs=0.1)
    assert found > max(plain, grouped) + 0.1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        *((x, "is no number") for x in ("5", None, True, math.nan, (1, 2, 3), 1j, Decimal("sNaN"))),
        *((x, "holds no number") for x in ((2, 1), math.inf, -math.inf)),
        *((x, "out of range") for x in (1e300, 1e-300, 10**5000, Decimal("1e999999999"))),
        *((x, "too precise") for x in (1 + Fraction(1, 10**5000), Decimal("1." + "3" * 5000))),
    ],
    ids=lambda x: x if isinstance(x, str) else type(x).__name__,
)
def test_invalid_values(value, message):
    with pytest.raises(fstlm.Error, match=message):
        fstlm.number_logprob(writes(["1"]), "", value)
