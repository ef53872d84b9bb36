"""A DataFrame's rows in, and the same rows out. Values are checked against enumeration."""

import math
from collections import Counter

import pandas as pd
import pynini
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pynini.lib import byte

import fstlm
from fstlm import EOS, grammars
from fstlm.scoring.joining import gaps
from fstlm.testing.cases import RandomSource
from fstlm.testing.oracle import Oracle

pytestmark = pytest.mark.filterwarnings("error")

SOURCE = RandomSource(("a", "A", " ", ".", "a."), seed=1, max_length=5)
LM = SOURCE.model(threshold=0)
PLAIN, FOLDED = Oracle(SOURCE), Oracle(SOURCE, bytes.lower)
ANYTHING = fstlm.fit_ngram(["We left. 我们喜欢音乐", "the mayor resigned"], 3, symbols=range(256))
UNIGRAM = fstlm.fit_ngram("a", 1, symbols=range(256))


def bits(oracle, before, word, *, bounded=True):
    after = before + word
    found = oracle.prefix_prob(after + " ") + oracle.prob(after)
    return math.log2(oracle.prefix_prob(before) / (found if bounded else oracle.prefix_prob(after)))


def close(values):
    return pytest.approx(list(values), abs=1e-9, nan_ok=True)


def one_text(lm, words, **options):
    table = lm.surprisal(pd.DataFrame({"w": words}), column="w", group_by=[], **options)
    assert list(table.w) == words
    return table


def test_rows_come_back_as_they_were():
    frame = pd.DataFrame(
        {
            "item": pd.Categorical(["007", "7", "007", "7", "7"]),
            "list": pd.array([1, 1, 1, 1, 2], "Int8"),
            "word": [" a", "A", "aa\xa0", "a.", "A"],
            "when": pd.to_datetime(["2020-01-01"] * 5),
        },
        index=pd.Index([5, 5, 3, 9, 1], name="trial"),
    )
    before = frame.copy()
    table = LM.surprisal(frame, column="word", group_by=["item", "list"])
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(table.drop(columns="surprisal_bits"), before)
    steps = [("", "a"), ("", "A"), ("a ", "aa"), ("A ", "a."), ("", "A")]
    assert list(table.surprisal_bits) == close(bits(PLAIN, *step) for step in steps)
    assert table.attrs["fstlm"]["threshold"] == 0


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["We", "left", "NA"])), max_size=9))
def test_groups_may_be_mixed_and_repeated(rows):
    frame = pd.DataFrame(rows, columns=["item", "word"])
    table = ANYTHING.surprisal(frame, column="word", group_by="item")
    for _, group in table.groupby("item"):
        alone = ANYTHING.surprisal(" ".join(group.word))
        assert list(group.surprisal_bits) == close(alone.surprisal_bits)
    assert len(table) == len(frame)


def test_equal_texts_are_scored_once(monkeypatch):
    cut, seen = fstlm.scoring.measures.cut, []
    monkeypatch.setattr(
        fstlm.scoring.measures, "cut", lambda *a: seen.append(a[1].cells) or cut(*a)
    )
    frame = pd.DataFrame({"reader": [1, 2, 1, 2, 3], "word": ["We", "We", "left", "left", "We"]})
    ANYTHING.surprisal(frame, column="word", group_by="reader")
    assert seen == [["We", "left"], ["We"]]


def test_no_space_is_put_before_a_full_stop():
    expected = [
        bits(PLAIN, "", "A"),
        bits(PLAIN, "A ", "a", bounded=False),
        bits(PLAIN, "A a", "."),
    ]
    assert list(one_text(LM, ["A", "a", "."]).surprisal_bits) == close(expected)
    spaced = one_text(LM, ["A", "a", "."], join=" ").surprisal_bits
    assert list(spaced)[1:] == close([bits(PLAIN, "A ", "a"), bits(PLAIN, "A a ", ".")])


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ("We|left|.", "We left."),
        ("I|ca|n't|,|and|she|’s|gone|...", "I can't, and she’s gone..."),
        ('He|said|,|"|Go|(|now|)|!|"|and|"|stay|."', 'He said, "Go (now)!" and "stay."'),
        ('"Go|"|she|said', '"Go" she said'),
        ("He|says|'|go|'|to|the|boys|'|dog", "He says 'go' to the boys' dog"),
        ("the|boys|'|dog", "the boys' dog"),
        ("'Go|,|'|he|said", "'Go,' he said"),
        ("a|``|Go|''|b", "a ``Go'' b"),
        ("a|“|b|”|c|„|d|“|e|«|f|»|g|»|h|«", "a “b” c „d“ e «f» g »h«"),
        ("y|¿|Qué|?", "y ¿Qué?"),
        ("The dog|, however ,|ran (|far )", "The dog, however , ran (far )"),
        ("about|.5|-|or|5|%|'tis|&|so", "about .5 - or 5% 'tis & so"),
    ],
)
def test_where_punctuation_attaches(rows, text):
    cells = rows.split("|")
    assert "".join(gap + cell for gap, cell in zip(gaps(cells, None), cells, strict=True)) == text


def test_regions_keep_the_typed_text_through_a_grammar():
    table = one_text(LM >> grammars.lowercase(), ["A A", "a"])
    assert list(table.surprisal_bits) == close([bits(FOLDED, "", "a a"), bits(FOLDED, "a a ", "a")])


def test_chinese_rows_joined_with_nothing():
    words = ["我们", "喜欢", "音乐"]
    table = one_text(ANYTHING, words, join="")
    steps = -ANYTHING.symbol_logprobs("".join(words)).reshape(3, 6).sum(1) / math.log(2)
    assert list(table.surprisal_bits[:2]) == close(steps[:2])
    assert table.surprisal_bits.sum() == pytest.approx(
        ANYTHING.surprisal("".join(words)).surprisal_bits.item()
    )


def rewrite(*pairs):
    return pynini.cdrewrite(pynini.string_map(pairs), "", "", byte.BYTE.star)


@pytest.mark.parametrize(
    ("grammar", "rows", "join", "outputs"),
    [
        (grammars.lowercase, "The Mayor|resigned|.", None, "the mayor| resigned|."),
        (grammars.treebank, 'I|ca|n\'t|,|"|Al|"|.', None, "I| ca| n't| ,| ``| Al| ''| ."),
        (grammars.treebank, "can|'t|go", "", "can|'t|go"),
        (grammars.strip_punctuation, "(|We|left|)|.|Go", None, "|We| left||| Go"),
        (lambda: grammars.replace({"colour": "hue"}), "(|colour|)|x", None, "(|hue|)| x"),
        (lambda: grammars.replace({"um": ""}), "um|brella", "", "um|brella"),
        (lambda: grammars.mask_digits(runs=True), "a|12|34|b", "", "a|#||b"),
        (lambda: rewrite(("我们", "we"), ("喜欢", "adore")), "我们|喜欢|音", "", "we|adore|音"),
        (grammars.translate, "ATG|GCC|AAA", "", "M|A|K"),
    ],
)
def test_rows_line_up_through_grammars(grammar, rows, join, outputs):
    frame = pd.DataFrame({"w": rows.split("|")})
    table = (UNIGRAM >> grammar()).surprisal(
        frame, column="w", group_by=[], join=join, rows="characters"
    )
    assert "|".join(table.groupby(level=0).character.agg("".join)) == outputs


def test_a_row_that_the_grammar_deletes_is_empty():
    oracle = Oracle(SOURCE, lambda x: x.replace(b".", b""))
    table = one_text(LM >> rewrite((".", "")), ["a", ".", "A"])
    expected = [bits(oracle, "", "a"), math.nan, bits(oracle, "a ", "A")]
    assert list(table.surprisal_bits) == close(expected)


def test_sentences_after_a_context():
    frame = pd.DataFrame({"before": ["A", None], "text": ["a .", "A a"]}, index=["x", "y"])
    table = LM.surprisal(frame, column="text", context_column="before", spillover=1)
    assert list(table.index) == list("xxyy")
    assert list(zip(table.word_id, table.word, strict=True)) == [
        *enumerate("a."),
        *enumerate("Aa"),
    ]
    steps = [("A ", "a"), ("A a ", "."), ("", "A"), ("A ", "a")]
    values = [bits(PLAIN, *step) for step in steps]
    assert list(table.surprisal_bits) == close(values)
    assert list(table.prev1_surprisal_bits) == close([values[2], values[0], math.nan, values[2]])


def test_a_context_may_end_inside_a_word_or_a_token():
    frame = pd.DataFrame({"before": ["Aa"], "target": [".a"]})
    table = LM.surprisal(frame, column="target", context_column="before", join="")
    assert list(table.surprisal_bits) == close([bits(PLAIN, "Aa", ".a")])


def test_a_space_may_end_the_context_or_start_the_target():
    frame = pd.DataFrame({"before": ["a. ", "a."], "target": ["A", " A"]})
    table = LM.surprisal(frame, column="target", context_column="before")
    assert list(table.surprisal_bits) == close([bits(PLAIN, "a. ", "A")] * 2)


def test_a_group_needs_its_context_only_once():
    frame = pd.DataFrame({"before": ["", "A"], "w": ["a", "a"]})
    table = LM.surprisal(frame, column="w", group_by=[], context_column="before")
    assert list(table.surprisal_bits) == close([bits(PLAIN, "A ", "a"), bits(PLAIN, "A a ", "a")])


def test_an_empty_cell_gives_an_empty_value():
    frame = pd.DataFrame({"w": ["a", None, "A", " "], "item": [1, 1, 1, 2]}, index=[4, 5, 6, 7])
    with pytest.warns(UserWarning, match="rows 5, 7 have nothing to score"):
        table = LM.surprisal(frame, column="w", group_by="item", spillover=2)
    first, second, nan = bits(PLAIN, "", "a"), bits(PLAIN, "a ", "A"), math.nan
    assert list(table.surprisal_bits) == close([first, nan, second, nan])
    assert list(table.prev1_surprisal_bits) == close([nan, nan, first, nan])
    assert table.prev2_surprisal_bits.isna().all()
    with pytest.warns(UserWarning, match="row 1 has"):
        table = LM.surprisal(pd.DataFrame({"text": ["a A", ""]}), column="text")
    assert table.word_id.tolist() == [0, 1, pd.NA]


@pytest.mark.parametrize(("cell", "message"), [("cafe\u0301", "NFC"), ("a\xa0b", "no-break")])
def test_text_that_looks_like_another_is_pointed_out(cell, message):
    with pytest.warns(UserWarning, match=f"row 1 has .*{message}"):
        one_text(ANYTHING, ["a", cell])


def test_lone_words_are_pointed_out():
    with pytest.warns(UserWarning, match="pass group_by"):
        LM.surprisal(pd.DataFrame({"w": ["a", "A"]}), column="w")


def test_units_repeat_their_row():
    frame = pd.DataFrame({"before": ["Zoë said"] * 2, "w": ["I can't", "go."]})
    lm = UNIGRAM >> grammars.treebank()
    options = {"column": "w", "group_by": [], "context_column": "before"}
    assert len(lm.surprisal(frame, **options)) == 2
    table = lm.surprisal(frame, rows="units", **options)
    assert list(table.index) == [0, 0, 0, 1, 1]
    assert [row.w[row.start : row.end] for row in table.itertuples()] == list(table.unit)
    whole = lm.surprisal("Zoë said I can't go.")
    assert list(table.surprisal_bits) == close(whole.surprisal_bits[2:])


def entropy(probabilities):
    return -sum(p * math.log2(p) for p in probabilities if p)


def test_characters_and_the_entropy_of_the_next_byte():
    table = (LM >> grammars.lowercase()).surprisal("A a.", rows="characters", entropy=True)
    assert list(table.word) == ["A", "a.", "a.", "a."]
    assert list(table.character) == list("a a.")
    assert list(table.character_id) == [0, -1, 0, 1]
    steps = [("a a."[:i], "a a."[i]) for i in range(4)]
    assert list(table.surprisal_bits) == close(bits(FOLDED, *s, bounded=False) for s in steps)
    expected = (entropy(FOLDED.next_probs(before).values()) for before, _ in steps)
    assert list(table.byte_entropy_bits) == close(expected)


def test_a_character_is_all_its_bytes():
    table = ANYTHING.surprisal("é我", rows="characters", nats=True)
    steps = -ANYTHING.symbol_logprobs("é我")
    assert list(table.surprisal_nats) == close([steps[:2].sum(), steps[2:].sum()])


def test_the_entropy_of_the_next_word():
    def expected(before):
        outcomes = Counter()
        for output, p in FOLDED.outputs.items():
            if output.startswith(before):
                rest = output[len(before) :]
                outcomes[rest.split(b" ")[0] or rest[:1]] += p / FOLDED.prefix_prob(before)
        return entropy(outcomes.values()) * math.log(2)

    table = one_text(LM >> grammars.lowercase(), ["A", "a", "."], entropy=True, nats=True)
    assert list(table.entropy_nats) == close(map(expected, [b"", b"a ", b"a a"]))


def test_entropy_along_a_text_is_that_of_each_prefix():
    lm = RandomSource(("a", "b", " ", " a", "ab"), seed=2, max_length=None, memory=1).model()
    table = lm.surprisal("ab a b", entropy=True)
    expected = [lm.word_entropy(before).bits for before in ("", "ab", "ab a")]
    assert list(table.entropy_bits) == close(expected)


def test_one_tokenization_by_hand():
    p = {"a": 0.1, "b": 0.15, "ab": 0.2, " ": 0.05, " b": 0.25, ".": 0.04, ". ": 0.14, EOS: 0.07}
    lm = fstlm.from_function(lambda _: p, [x for x in p if x is not EOS], memory=0)
    # The path is "ab", " b", ". ", "a". A prefix that ends inside a token counts every such token.
    space, boundary = 0.05 + 0.25, 0.05 + 0.25 + 0.07
    expected = [-math.log2(x) for x in (0.2 * boundary, 0.25 / space, 0.14, 0.1 * boundary)]
    rows = ["ab", "b", ".", "a"]
    table = one_text(lm, rows, one_tokenization=True)
    assert list(table.one_tokenization_bits) == close(expected)
    assert table.surprisal_bits[0] == pytest.approx(-math.log2((0.2 + 0.1 * 0.15) * boundary))
    folded = one_text(lm >> rewrite(("a", "b")), rows, one_tokenization=True)
    assert list(folded.one_tokenization_bits) == close(expected)


@pytest.mark.parametrize("rows", ["words", "units", "characters"])
def test_where_there_is_one_tokenization_the_two_agree(rows):
    texts = ["We left. 我们", " the  mayor\t", *(f"w{i} x" for i in range(300))]
    table = ANYTHING.surprisal(texts, rows=rows, one_tokenization=True)
    assert list(table.one_tokenization_bits) == close(table.surprisal_bits)


def test_one_tokenization_equals_a_plain_forward_pass():
    import torch

    from tests import tiny

    network = tiny.network()
    with torch.no_grad():
        logits = network(torch.tensor([[0, 7, 8, 4]])).logits[0].double()  # <s>, ab, Ġa, a
    logits[:, [0, 3, 9, 10]] = -math.inf
    p = logits.softmax(-1)
    space, boundary = p[:, [6, 8]].sum(-1), p[:, [1, 2, 6, 8]].sum(-1)
    expected = [p[0, 7] * boundary[1], p[1, 8] / space[1] * p[2, 4] * boundary[3]]
    lm = fstlm.load(network, tiny.byte_level())
    table = lm.surprisal(["b", "ab aa"], one_tokenization=True, seeds=2, nats=True)
    assert list(table.columns[3:]) == [
        *("surprisal_nats", "one_tokenization_nats", "stderr_nats", "dropped", "merged")
    ]
    assert list(table.one_tokenization_nats[1:]) == pytest.approx(
        [-math.log(x) for x in expected], abs=1e-4
    )
    long = lm.surprisal("b" * 150, rows="characters", one_tokenization=True)  # the window slides
    assert list(long.one_tokenization_bits) == pytest.approx(list(long.surprisal_bits), abs=1e-4)


def test_a_dummy_prefix_is_no_part_of_the_one_tokenization():
    row = [math.log(p) for p in (0.5, 0.3, 0.2)]
    lm = fstlm.from_logprobs(lambda xs: [row] * len(xs), [" a", " b", None], 2, dummy_prefix=True)
    table = lm.surprisal("a b", one_tokenization=True)
    assert list(table.one_tokenization_bits) == pytest.approx([1, math.log2(0.8 / 0.3)], abs=1e-6)


FRAME = pd.DataFrame({"item": [1, None], "Word": ["a", "a A"], "c": ["a", "A"], "flag": True})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "column="),
        ({"column": "wrod"}, "choose from 'item', 'Word', 'c'"),
        ({"group_by": "item"}, "column=None is no column"),
        ({"column": "Word", "group_by": "item"}, "row 1 is empty in the column to group by"),
        ({"column": "Word", "group_by": "Word"}, "cannot also"),
        ({"column": "Word", "group_by": [], "context_column": "c"}, "row 1 has another context"),
        ({"column": "flag"}, "dtype=str"),
        ({"column": "c", "spillover": -1}, "whole number"),
        ({"column": "c", "join": 0}, "must be a str"),
        ({"column": "c", "rows": "bytes"}, "characters"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(fstlm.Error, match=message):
        LM.surprisal(FRAME, **options)


def test_a_suffix_lets_two_models_share_a_table():
    first = one_text(LM, ["A"])
    with pytest.raises(fstlm.Error, match="'surprisal_bits' already"):
        LM.surprisal(first, column="w", group_by=[])
    both = (LM >> grammars.lowercase()).surprisal(first, column="w", group_by=[], suffix="_folded")
    assert both.iloc[0, 1:].tolist() == close([bits(PLAIN, "", "A"), bits(FOLDED, "", "a")])


def test_a_column_in_place_of_its_name():
    frame = pd.DataFrame({"item": [1, 2], "list": 1, "word": "a"})
    for options in ({"column": frame.word}, {"column": "word", "group_by": frame.item}):
        with pytest.raises(fstlm.Error, match=r"a column's name.* not a Series"):
            LM.surprisal(frame, **options)
    table = LM.surprisal(frame, column="word", group_by=frame.columns[:2])
    assert list(table.surprisal_bits) == close([bits(PLAIN, "", "a")] * 2)
