"""The generator's answers against exact arithmetic, its split, and the measures."""

import decimal
import math
import random
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import fstlm
from fstlm.neural import learn_tokenizer
from fstlm.neural.model import IGNORE
from fstlm.neural.numvalue import Tasks, grade
from fstlm.neural.numvalue.problems import TASKS, draw_problem, longest_line, longest_part

BYTES = learn_tokenizer([], 257)
WHOLE = "(0|[1-9][0-9]*)"
FORMS = {
    "integer": WHOLE,
    "float": rf"{WHOLE}\.(0|[0-9]*[1-9])",
    "fraction": f"{WHOLE}/[1-9][0-9]*",
    "scientific": r"[1-9]\.(0|[0-9]*[1-9])e-?(0|[1-9][0-9]*)|0\.0e0",
}


def solve(question):
    """The value, from the question's text alone."""
    match question.split()[:-1]:
        case ["length", x]:
            return sum(map(str.isdigit, x))
        case ["float" | "sci", x]:
            return Fraction(x)
        case ["digit", k, x]:
            return int(re.findall(r"\d", x)[int(k)])
        case ["count", digit, x]:
            return sum(c == digit for c in x)
        case ["round", k, x]:
            return decimal.Context(int(k), decimal.ROUND_HALF_UP).plus(Decimal(x))
        case [x, "dmax" | "dadd" as name, y]:
            places = [Fraction(10) ** k for k in range(-15, 15)]
            columns = [([Fraction(z) // place % 10 for z in (x, y)], place) for place in places]
            return sum((max(d) if name == "dmax" else sum(d) % 10) * place for d, place in columns)
        case [x, "max" | "min" as name, y]:
            return sorted([Fraction(x), Fraction(y)])[name == "max"]
        case [x, sign, y]:
            return eval(f"Fraction({x!r}) {sign} Fraction({y!r})")


@pytest.mark.parametrize("task", TASKS)
def test_answers_are_exact_and_in_their_one_form(task):
    operation, given = task.split("/")
    forms = {"divide": "fraction", "to_float": "float", "to_scientific": "scientific"}
    form = (forms | dict.fromkeys(["get_digit", "length"], "integer")).get(operation, given)
    generator = random.Random(0)
    for length in [1, 2, 3, 4, 12] * 12:
        (_, _, question, answer), _ = draw_problem(task, length, generator)
        assert Fraction(answer) == Fraction(solve(question)), question
        if operation == "round":
            assert re.fullmatch(rf"[1-9]\.\d{{{int(question.split()[1]) - 1}}}e-?\d+", answer)
        else:
            assert re.fullmatch(FORMS[form], answer), question
        if form == "fraction":
            assert math.gcd(*map(int, answer.split("/"))) == 1
        sizes = [len(re.split("[./]", x)[-1].partition("e")[0]) for x in operands(question)]
        assert max(sizes) == length
        line = f"{question} {answer}"
        assert len(line) + 5 <= longest_line(length)
        assert max(map(len, re.findall(r"\d+", line))) <= longest_part(length)


def operands(question):
    words = question.split()[:-1]
    return words[-1:] if words[0].isalpha() else words[::2]


def lines(batch):
    rows = zip(batch.ids.tolist(), batch.targets.tolist(), strict=True)
    return [BYTES.decode(ids, skip_special_tokens=True) for ids, _ in rows]


def test_training_never_sees_a_tests_operands_in_any_order_or_task():
    def values(question):
        return frozenset(map(Fraction, operands(question)))

    tasks = Tasks(BYTES, 2, ["add", "max", "subtract", "to_float", "length"])
    problems = tasks.test_problems(20)
    assert len(set(problems)) == len(problems) > 500
    assert problems == tasks.test_problems(20)
    trained = lines(tasks.draw(np.random.default_rng(0), 5000))
    seen = {values(line.rpartition(" ")[0]) for line in trained}
    assert not seen & {values(problem.question) for problem in problems}
    held = [line for batch in tasks.held_out(64) for line in lines(batch)]
    assert held and not seen & {values(line.rpartition(" ")[0]) for line in held}
    # So many are drawn that each pair of digits is on one side or the other.
    digits = Tasks(BYTES, 1, ["add/integer"])
    sides = (
        {x[:7] for x in lines(digits.draw(np.random.default_rng(0), 2000))},
        {x.question for x in digits.test_problems(81)},
    )
    assert all(sides) and len(sides[0]) + len(sides[1]) == len(sides[0] | sides[1]) == 81
    assert {f"{x[4]} + {x[0]} =" for x in sides[1]} == sides[1]


@pytest.mark.parametrize("whole", [0, 1])
def test_what_is_scored(whole):
    batch = Tasks(BYTES, whole=whole).draw(np.random.default_rng(0), 40)
    for line, targets in zip(lines(batch), batch.targets, strict=True):
        scored = line if whole else line.partition("=")[2]
        assert BYTES.decode(targets[targets != IGNORE]) == scored + BYTES.eos_token


@pytest.mark.parametrize(
    ("reply", "answer", "expected"),
    [
        (b" 123 apples", "123", (True, 1, 0)),
        ("23", "123", (False, 2 / 3, 1)),
        ("9123", "123", (False, 1, 1)),
        ("1.50", "1.5", (False, 1, 1)),
        ("12.3", "2.34", (False, 2 / 3, 0)),
        ("1/13", "11/3", (False, 2 / 3, 0)),
        ("1.5e3", "1.5e-3", (False, 1, 0)),
        ("1.5e-3", "1.5e-3", (True, 1, 0)),
        ("1.5", "1", (False, 0, 1)),
        ("12e3", "12", (False, 0, 2)),
        ("1.5E+3", "1.5", (False, 0, 2)),
        ("12.", "12", (True, 1, 0)),
        ("many", "1/3", (False, 0, 2)),
    ],
)
def test_grades(reply, answer, expected):
    assert grade(reply, answer) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tasks(BYTES, 0), "digits=0"),
        (lambda: Tasks(BYTES, 101), "at most 100"),
        (lambda: Tasks(BYTES, names="add"), "list of tasks"),
        (lambda: Tasks(BYTES, names=[]), "list of tasks"),
        (lambda: Tasks(BYTES, names=["sum"]), "choose from add, subtract"),
        (lambda: Tasks(BYTES, names=["mod/float"]), "choose from mod/integer$"),
        (lambda: Tasks(BYTES, whole=2), "whole=2"),
        (lambda: Tasks("gpt2"), "tokenizer"),
        (lambda: Tasks(BYTES).test_problems(0), "count=0"),
        (lambda: grade("1", "one"), "answer='one'"),
        (lambda: grade(1, "1"), "reply=1"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()
