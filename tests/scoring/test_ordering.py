"""Rows in any order, as eye-tracking tables have them."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fstlm
from fstlm.scoring import measures
from tests.scoring.test_rows import ANYTHING, LM, PLAIN, bits, close


def ordered(rows, lm=ANYTHING, **options):
    frame = pd.DataFrame(rows, columns=["item", "at", "word"])
    table = lm.surprisal(frame, column="word", group_by="item", order_by="at", **options)
    pd.testing.assert_frame_equal(table[frame.columns], frame)
    return table


def test_scrambled_rows_against_enumeration():
    table = ordered([(1, 3, "a"), (1, 1, "A"), (1, 2, "a"), (1, 1, "A")], LM)
    steps = [("A a ", "a"), ("", "A"), ("A ", "a"), ("", "A")]
    assert list(table.surprisal_bits) == close(bits(PLAIN, *step) for step in steps)


@pytest.mark.filterwarnings("ignore:the text from row")
@given(st.data())
def test_readers_who_skip_get_the_values_of_the_whole_text(data):
    texts = data.draw(st.lists(st.lists(st.sampled_from(["We", "NA", "x"]), max_size=12)))
    rows = [(item, at, x) for item, words in enumerate(texts) for at, x in enumerate(words, 1)]
    again = [row for row in rows if data.draw(st.booleans())]
    table = ordered(data.draw(st.permutations(rows + again)), spillover=1)
    for item, group in table.groupby("item"):
        whole = ANYTHING.surprisal(" ".join(texts[item]), spillover=1).iloc[group["at"] - 1]
        assert list(group.surprisal_bits) == close(whole.surprisal_bits)
        assert list(group.prev1_surprisal_bits) == close(whole.prev1_surprisal_bits)


@pytest.mark.filterwarnings("ignore:no row has a word")
@pytest.mark.parametrize(
    "positions",
    [
        ["1", "2", "10"],
        ["w1", "w2", "w10"],
        ["1.1", "1.9", "1.10"],
        ["0.25", "0.5", "1"],
        ["0,25", "0,5", "1"],
        ["-2", "-1", "0"],
        [1.0, 2.0, 10.0],
    ],
)
def test_positions_sort_as_people_mean_them(positions):
    rows = [(1, *pair) for pair in zip(positions, ["We", "left", "early"], strict=True)]
    expected = ANYTHING.surprisal("We left early").surprisal_bits[::-1]
    assert list(ordered(rows[::-1]).surprisal_bits) == close(expected)


def test_ordered_categories():
    at = pd.Categorical(["object", "subject", "verb"], ["subject", "verb", "object"], ordered=True)
    frame = pd.DataFrame({"at": at, "word": ["early", "We", "left"]})
    table = ANYTHING.surprisal(frame, column="word", order_by="at")
    expected = ANYTHING.surprisal("We left early").surprisal_bits[[2, 0, 1]]
    assert list(table.surprisal_bits) == close(expected)


def test_a_context_on_a_row_with_no_word():
    frame = pd.DataFrame({"at": [2, 0, 1], "before": ["", "A", ""], "word": ["A", "", "a"]})
    with pytest.warns(UserWarning, match="row 1 has nothing"):
        table = LM.surprisal(frame, column="word", order_by="at", context_column="before")
    expected = [bits(PLAIN, "A a ", "A"), float("nan"), bits(PLAIN, "A ", "a")]
    assert list(table.surprisal_bits) == close(expected)


def test_one_number_written_in_two_ways_is_one_position():
    first, second, _ = ordered([(1, "1", "a"), (1, "01", "a"), (1, "2.0", "b")]).surprisal_bits
    assert first == second


def test_a_text_is_scored_once(monkeypatch):
    seen, cut = [], measures.cut
    monkeypatch.setattr(measures, "cut", lambda *given: seen.append(1) or cut(*given))
    assert len(ordered([(1, 1, "We"), (1, 2, "left")] * 50)) == 100
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, 1, "a"), (1, 3, "b")], "between positions 1 and 3 in the text '1'"),
        ([(1, 2, "a"), (1, 3, "b")], "before position 2"),
        ([(1, 1, "a"), (1, 2, "b"), (2, 2, "a"), (2, 3, "b")], "before position 2 in the text '2'"),
        ([(1, "1.2", "a"), (1, "1.11", "b")], "1.11 is taken to come before 1.2"),
        ([(1, "w1", "a"), (1, "w4", "b")], "between positions w1 and w4"),
    ],
)
def test_a_gap_is_a_warning(rows, message):
    with pytest.warns(UserWarning, match=message):
        ordered(rows)


@pytest.mark.filterwarnings("error")
def test_positions_may_run_on_from_text_to_text():
    assert len(ordered([(1, 1, "a"), (1, 2, "b"), (2, 3, "c"), (2, 4, "d")])) == 4


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, 1, "a"), (1, 1, "b")], "rows 0 and 1 have two words at position 1 .*'a' and 'b'"),
        ([(1, 1, "\xe9"), (1, 1, "e\u0301")], r"'\\xe9' and 'e\\u0301'"),
        ([(1, "1", "a"), (1, "01", "b")], "two words"),
        ([(1, 1, "a"), (1, None, "b")], "row 1 has no position"),
        ([(1, "1", "a"), (1, "NA", "b")], "row 1 has the position 'NA'"),
        ([(1, "pre", "a"), (1, "critical", "b")], "number the words"),
    ],
)
def test_mistakes(rows, message):
    with pytest.raises(fstlm.Error, match=message):
        ordered(rows)
