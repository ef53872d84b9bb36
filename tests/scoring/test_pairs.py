"""Whole texts in a DataFrame's columns, and how often one column wins."""

import math

import pandas as pd
import pytest

import fstlm
from fstlm import grammars
from tests.scoring.test_rows import LM, PLAIN, close

pytestmark = pytest.mark.filterwarnings("error")

PAIRS = pd.DataFrame(
    {"A": ["a", "a a", "A.", "a", "."], "B": ["aaa", "a", "A", "a", "AA"], "kind": list("xxyyy")},
    index=[7, 7, 3, 2, 1],
)


def wilson(wins, pairs, z=1.959964):
    middle, spread = wins + z * z / 2, z * math.sqrt(wins * (pairs - wins) / pairs + z * z / 4)
    return [(middle + sign * spread) / (pairs + z * z) for sign in (-1, 1)]


def test_the_table_keeps_its_rows_and_gains_each_column():
    table = LM.score(PAIRS, column=["A", "B"])
    pd.testing.assert_frame_equal(table[PAIRS.columns], PAIRS)
    for name in "AB":
        assert list(table[f"{name}_logprob_nats"]) == close(
            PAIRS[name].map(PLAIN.prob).map(math.log)
        )
    assert list(table.A_words) == [1, 2, 1, 1, 1]
    assert "wins" not in LM.score(PAIRS, column="A", suffix="_2").attrs


def test_wins_overall_and_by_group():
    found = LM.score(PAIRS, column=["A", "B"], group_by="kind").attrs["wins"]
    assert [row["group"] for row in found] == [None, "x", "y"]
    for row in found:
        own = PAIRS if row["group"] is None else PAIRS[PAIRS.kind == row["group"]]
        wins = sum(own.A.map(PLAIN.prob) > own.B.map(PLAIN.prob))
        assert (row["pairs"], row["wins"], row["ties"]) == (len(own), wins, sum(own.A == own.B))
        assert [row["share_low"], row["share_high"]] == pytest.approx(wilson(wins, len(own)))


def test_texts_that_a_grammar_makes_one_tie():
    frame = pd.DataFrame({"A": ["a"], "B": ["A"]})
    (row,) = (LM >> grammars.lowercase()).score(frame, column=["A", "B"]).attrs["wins"]
    assert (row["wins"], row["ties"]) == (0, 1)


def test_a_pair_with_an_empty_cell_does_not_count():
    frame = pd.DataFrame({"A": [None, "a", None, "A"], "B": [None, "", "a", "a"]})
    with pytest.warns(UserWarning, match="rows 0, 1, 2 have nothing to score"):
        table = LM.score(frame, column=["A", "B"])
    assert list(table.B_logprob_nats.isna()) == [True, True, False, False]
    assert table.attrs["wins"][0]["pairs"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "column="),
        ({"column": ["A", "A"]}, "twice"),
        ({"column": "C"}, "choose from 'A'"),
        ({"column": "A", "group_by": "kind"}, "give two"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(fstlm.Error, match=message):
        LM.score(PAIRS, **options)
