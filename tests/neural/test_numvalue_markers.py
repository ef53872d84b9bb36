"""The two transducers, and the marking of tokens, against regular expressions."""

import itertools
import math
import random
import re

import pytest

import fstlm
from fstlm import testing
from fstlm.model import pipeline_of
from fstlm.neural import learn_tokenizer
from fstlm.neural.numvalue import NumValue, insert_markers, remove_markers
from tests import tiny

UNSIGNED = r"([0-9]+/[0-9]+|[0-9]+\.[0-9]+[eE][-+]?[0-9]+|[0-9]+[eE][-+]?[0-9]+|[0-9]+(\.[0-9]+)?)"
NUMBERS = re.compile(rf"(?<![])A-Za-z0-9])[-+]{UNSIGNED}|{UNSIGNED}")
PIECES = [*"1107./eE-+ x)]é,", "<num>", "<", "<nu", "m>"]


def marked(text):
    return NUMBERS.sub(r"<num>\g<0>", text)


def texts():
    generator = random.Random(0)
    yield from map("".join, itertools.product("1.e-/x", repeat=5))
    yield from ("".join(generator.choices(PIECES, k=generator.randrange(14))) for _ in range(2000))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I have 14 apples.", "I have <num>14 apples."),
        ("-0.5, +22/7 and 6.02e-23.", "<num>-0.5, <num>+22/7 and <num>6.02e-23."),
        ("pages 3-4 of COVID-19", "pages <num>3-<num>4 of COVID-<num>19"),
        ("1.2.3 1/2/3 1,000", "<num>1.2.<num>3 <num>1/2/<num>3 <num>1,<num>000"),
        ("see [65] -", "see [<num>65] -"),
    ],
)
def test_examples(text, expected):
    assert insert_markers()(text).decode() == expected
    assert remove_markers()(expected).decode() == text


def test_against_regular_expressions():
    insert, remove = insert_markers(), remove_markers()
    for text in texts():
        assert insert(text).decode() == marked(text)
        assert remove(text).decode() == text.replace("<num>", "")
    testing.check_equals(insert, marked, trials=200)


def test_a_model_marks_bytes_as_the_transducer_does():
    tokenizer = learn_tokenizer([], 257)
    model = NumValue(tiny.network(vocab_size=257, eos_token_id=0), tokenizer, form="published")
    source = pipeline_of(fstlm.load(model)).source
    for text in texts():
        tokens = source.tokenize(text.encode())
        assert b"".join(source.vocabulary.data[t] or b"<num>" for t in tokens).decode() == marked(
            text
        )


def test_removal_sums_out_another_models_markers():
    def step(_):
        return {"<num>": 0.5, "7": 0.25, fstlm.EOS: 0.25}

    lm = fstlm.from_function(step, ["<num>", "7"], memory=0) >> remove_markers()
    assert math.exp(lm.logprob("77")) == pytest.approx(1 / 8)
    assert (lm >> insert_markers()).logprob("<num>77") == pytest.approx(math.log(1 / 8))
