"""The model's methods, on sources small enough to work out by hand."""

import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pynini
import pytest
from pynini.lib import byte, pynutil

import fstlm
from fstlm import EOS, grammars
from fstlm.inference import policy
from fstlm.model import pipeline_of, settings_of
from fstlm.sources.source import Source
from fstlm.testing.oracle import Oracle
from fstlm.testing.strategies import RandomSource

BYTES = byte.BYTE.star
DELETE_B = pynini.cdrewrite(pynutil.delete("b"), "", "", BYTES)


def unigram(probabilities, memory=0, **settings):
    symbols = [symbol for symbol in probabilities if symbol is not EOS]
    return fstlm.from_function(lambda _: probabilities, symbols, memory, **settings)


COIN = unigram({"a": 0.5, "b": 0.25, EOS: 0.25})
LETTERS = unigram({**dict.fromkeys("abAB .", 0.15), EOS: 0.1})


def test_import_loads_no_torch_pynini_or_numba():
    heavy = "{'torch', 'pynini', 'numba'}"
    code = f"import sys, fstlm, fstlm.grammars, fstlm.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_tokenizations_add_up():
    lm = unigram({"a": 0.3, "b": 0.2, "ab": 0.4, EOS: 0.1})
    assert lm.prefix_logprob("a") == pytest.approx(math.log(0.7))
    assert lm.logprob(b"ab") == pytest.approx(math.log((0.4 + 0.3 * 0.2) * 0.1))


def test_a_loop_that_writes_nothing_is_summed_exactly():
    lm = COIN >> DELETE_B
    assert lm.logprob("aaa") == pytest.approx(math.log((2 / 3) ** 3 / 3), abs=1e-12)
    assert unigram({"": 0.5, "a": 0.25, EOS: 0.25}).logprob("a") == pytest.approx(math.log(0.25))


def test_a_rare_way_out_of_a_loop_keeps_its_precision():
    lm = unigram({"b": 1.0, "a": 3e-30, EOS: 1e-30}) >> DELETE_B
    assert lm.prefix_logprob("a") == pytest.approx(math.log(0.75), abs=1e-12)


def test_a_source_that_never_writes_or_ends():
    lm = unigram({"b": 1.0}) >> DELETE_B
    assert lm.logprob("") == -math.inf
    with pytest.raises(fstlm.Error, match="neither writes"):
        lm.sample()


def test_output_decided_by_the_last_input_is_exact_for_a_finite_state_source():
    ab = pynini.union("a", "b").star
    last_first = pynini.union("", *(pynutil.insert(x) + ab + pynutil.delete(x) for x in "ab"))
    # Sixty a's, anything, and then a last b.
    expected = 60 * math.log(0.5) + math.log(0.25)
    assert (COIN >> last_first).prefix_logprob("b" + "a" * 60) == pytest.approx(expected, abs=1e-9)


def test_long_targets_do_not_underflow():
    assert COIN.prefix_logprob("ab" * 2000) == pytest.approx(2000 * math.log(0.125))


def test_an_endless_sum_raises(monkeypatch):
    monkeypatch.setattr(policy, "MAX_SILENT_TOKENS", 200)
    lm = unigram({"a": 0.5, "b": 0.25, EOS: 0.25}, memory=None) >> DELETE_B
    assert lm.logprob("aaa") == pytest.approx((COIN >> DELETE_B).logprob("aaa"), abs=1e-3)
    with pytest.raises(fstlm.LimitError, match=r"200 tokens in a row.*raise the threshold"):
        fstlm.transduce(lm, BYTES, threshold=0).logprob("a")


def test_an_exponential_sum_raises(monkeypatch):
    lm = unigram({"a": 0.5, "aa": 0.25, EOS: 0.25}, memory=None, threshold=0)
    monkeypatch.setattr(pipeline_of(lm).source, "max_live", 500)
    with pytest.raises(fstlm.LimitError, match="500 hypotheses"):
        lm.logprob("a" * 100)


def test_the_search_widens_when_only_a_light_hypothesis_can_go_on():
    def source(history):
        if not history:
            return {"ab": 1 - 1e-7, "a": 1e-7}
        return {("a",): {"b": 1.0}, ("a", "b"): {"c": 1.0}}.get(history, {EOS: 1.0})

    lm = fstlm.from_function(source, ["a", "b", "ab", "c"])
    assert lm.logprob("abc") == pytest.approx(math.log(1e-7))
    assert lm.next_logprobs("ab")["c"] == pytest.approx(math.log(1e-7))


@pytest.mark.filterwarnings("ignore:the search dropped")
def test_a_lower_threshold_is_closer():
    source = RandomSource(("a", "b", "ab", "ba", "aba"), seed=1, max_length=None)
    exact = source.model(threshold=0).logprob("abababaabab")
    errors = [abs(source.model(threshold=t).logprob("abababaabab") - exact) for t in (0.3, 1e-4)]
    assert errors[0] > 0.01 > errors[1]


def test_settings_are_inherited_unless_given():
    lm = unigram({"a": 0.5, EOS: 0.5}, threshold=0.25, max_hypotheses=7)
    settings = settings_of(fstlm.transduce(lm >> BYTES, BYTES, threshold=0))
    assert (settings.threshold, settings.max_hypotheses) == (0, 7)


def test_next_logprobs_is_a_mapping():
    following = COIN.next_logprobs("ab")
    assert set(following) == {b"a", b"b", EOS}
    assert following["a"] == following[b"a"] == following[97] == pytest.approx(math.log(0.5))
    assert following.top(1) == [(b"a", following["a"])]
    assert following["z"] == -math.inf
    assert "z" not in following and "ab" not in following and following.get("ab") is None


def test_a_state_can_be_advanced_many_ways():
    state = COIN.start().advance("a")
    left, right = state.advance("a"), state.advance(b"bb")
    found = [math.exp(s.prefix_logprob) for s in (left, right, state)]
    assert found == pytest.approx([0.25, 0.5 / 16, 0.5])


def test_samples_follow_the_distribution():
    source = RandomSource(("a", "b", "ab"), seed=3, max_length=3)
    oracle = Oracle(source, lambda x: x.replace(b"b", b""))
    lm = source.model(threshold=0) >> DELETE_B
    counts = Counter(lm.sample("a", seed=seed) for seed in range(500))
    assert set(counts) <= {b"a", b"aa", b"aaa"}
    for output in (b"a", b"aa", b"aaa"):
        expected = 500 * oracle.prob(output) / oracle.prefix_prob("a")
        assert abs(counts[output] - expected) < 4 * expected**0.5
    assert unigram({"ab": 1.0}).sample("a", max_symbols=4) == b"ababa"


def bits(*probabilities):
    return pytest.approx([-math.log2(p) for p in probabilities], nan_ok=True)


def test_surprisal_table():
    table = LETTERS.surprisal(["ab  A", "", " b. "])
    assert list(table.columns) == ["text_id", "word_id", "word", "surprisal_bits"]
    assert table.values[:, :3].tolist() == [[0, 0, "ab"], [0, 1, "A"], [2, 0, "b."]]
    assert list(table.surprisal_bits) == bits(0.15**2 * 0.25, 0.15 * 0.25, 0.15**2 * 0.25)
    assert LETTERS.surprisal("ab").equals(LETTERS.surprisal([b"ab"]))
    assert LETTERS.surprisal([]).dtypes.equals(table.dtypes)


def test_rows_keep_the_typed_words():
    table = (LETTERS >> grammars.lowercase() >> grammars.words()).surprisal("  AB \t a")
    assert list(table.word) == ["AB", "a"]
    # Of the 0.25 that ends a word, only the 0.15 of a space lets another follow.
    assert list(table.surprisal_bits) == bits(0.3**2 * 0.25 / 0.85, 0.6 * 0.3 * 0.25 / 0.85)


def test_a_deleted_word_has_no_value():
    no_stops = pynini.cdrewrite(pynutil.delete("."), "", "", BYTES)
    table = (LETTERS >> no_stops >> grammars.words()).surprisal(". a .. b. .")
    value = 0.15 / 0.7 * 0.25 / 0.85
    assert list(table.surprisal_bits) == bits(math.nan, value, math.nan, 0.6 * value, math.nan)


def test_rows_line_up_when_a_rule_looks_at_the_next_word():
    rule = pynini.cdrewrite(pynini.cross("a", "AB"), "", " b", BYTES)
    lm = LETTERS >> rule
    table = lm.surprisal("a b")
    assert table.surprisal_bits[1] * -math.log(2) == pytest.approx(
        np.logaddexp(lm.prefix_logprob("AB b "), lm.logprob("AB b")) - lm.prefix_logprob("AB ")
    )


def test_a_row_that_the_next_follows_directly_has_no_boundary():
    joined = LETTERS >> pynini.cdrewrite(pynutil.delete(" "), "", "", BYTES)
    assert list(joined.surprisal("a b").surprisal_bits) == bits(0.15 / 0.85, 0.15 * 0.1 / 0.85**2)


@pytest.mark.parametrize(
    ("before", "after", "written"),
    [
        ("A. BB", "Aaaab BB", ["Aaaab", "BB"]),
        ("ab, BBB", "BBB", [None, "BBB"]),
        ("aa bb", "AAAAA B", ["AAAAA", "B"]),
    ],
)
def test_rows_line_up_inside_a_rewritten_phrase(before, after, written):
    lm = LETTERS >> pynini.cdrewrite(pynini.cross(before, after), "", "", BYTES)
    typed_as_output = iter(lm.surprisal(f"b {after} b").surprisal_bits)
    expected = [next(typed_as_output) if word else math.nan for word in ["b", *written, "b"]]
    assert list(lm.surprisal(f"b {before} b").surprisal_bits) == pytest.approx(
        expected, nan_ok=True
    )


def test_many_light_tokens_are_not_lost():
    numbers = [f"{i:03}" for i in range(1000)]
    probabilities = dict.fromkeys(numbers, 0.0008) | {" ": 0.1, EOS: 0.1}
    lm = unigram(probabilities, None) >> pynini.union(pynini.cross(byte.DIGIT**3, "#"), " ").star
    assert lm.logprob("# #") == pytest.approx(math.log(0.8 * 0.1 * 0.8 * 0.1))


def test_the_text_as_typed_is_never_dropped():
    def source(history):
        if len(history) != 1:
            return {EOS: 1.0} if history else {"h": 1 - 1e-5, "H": 1e-5}
        return {"x": 1.0} if history == ("H",) else {"x": 1e-12, EOS: 1 - 1e-12}

    lm = fstlm.from_function(source, "hHx") >> grammars.lowercase()
    assert list(lm.surprisal("Hx").surprisal_bits) == bits(1e-5 + 1e-12)


def test_losing_much_of_the_mass_is_never_silent():
    ab = pynini.union("a", "b").star
    last_first = pynini.union("", *(pynutil.insert(x) + ab + pynutil.delete(x) for x in "ab"))
    lm = unigram({"a": 0.49, "b": 0.49, EOS: 0.02}, None, max_hypotheses=1) >> last_first
    with pytest.warns(RuntimeWarning, match="dropped"):
        lm.prefix_logprob("b")


def test_impossible_output():
    assert list(COIN.symbol_logprobs("aza")) == [math.log(0.5), -math.inf, -math.inf]
    with pytest.raises(fstlm.Error, match="cannot spell 'z', at byte 2 of text 1"):
        LETTERS.surprisal(["a", "a z a"])
    never_z = fstlm.from_function(lambda _: {"a": 0.5, " ": 0.25, EOS: 0.25}, "az ")
    with pytest.warns(RuntimeWarning, match="text 0 as far as 'z'"):
        assert list(never_z.surprisal("a z a").surprisal_bits)[1:] == [math.inf, math.inf]


def answering(answer):
    return fstlm.from_function(lambda _: answer, ["a"]).logprob("a")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: answering({"a": 0.5}), "sum to 0.5"),
        (lambda: answering({"a": -0.7, EOS: -0.7}), "probability -0.7"),
        (lambda: answering({"a": math.nan}), "probability nan"),
        (lambda: answering({"z": 1}), "'z', which is neither"),
        (lambda: answering([0.5, 0.5]), "return a dict"),
        (lambda: fstlm.from_function({}, ["a"]), "fn must be a function"),
        (lambda: fstlm.from_function(dict, ["a", "a"]), "'a' 2 times"),
        (lambda: fstlm.from_function(dict, [1]), "must be strings"),
        (lambda: fstlm.from_function(dict, "a", -1), "memory=-1"),
        (lambda: fstlm.from_function(dict, "a", unit="word"), "unit='word'"),
        (lambda: fstlm.transduce(COIN, BYTES, threshold=math.nan), "threshold=nan"),
        (lambda: fstlm.transduce(COIN, BYTES, max_hypotheses=0), "max_hypotheses=0"),
        (lambda: fstlm.transduce("gpt2", BYTES), "expected a model"),
        (lambda: COIN.logprob(["a"]), "str or bytes"),
        (lambda: COIN.logprob("\ud800"), "lone surrogate"),
        (lambda: COIN.next_logprobs("z"), "'z' has probability zero"),
        (lambda: COIN.next_logprobs("")["é"], "one byte"),
        (lambda: COIN.start().advance(EOS), "nothing follows EOS"),
        (lambda: COIN.sample(max_symbols=-1), "max_symbols=-1"),
        (lambda: COIN.surprisal({"text": "a"}), "one column"),
        (lambda: unigram({"a": 1}, unit="token").surprisal("a"), "needs a source of bytes"),
        (lambda: COIN.surprisal([None]), "str or bytes"),
        (lambda: unigram({"a": 1}, unit="token").logprob("a"), "tuple of symbols"),
        (lambda: unigram({"a": 1}, unit="token").transform("az"), "cannot spell 'z'"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()


def test_short_texts_share_calls_and_long_ones_do_not(monkeypatch):
    batches = []

    def rows(contexts):
        batches.append({context[0] for context in contexts if context})
        return [[math.log(1 / 3)] * 3] * len(contexts)

    for limit, together in ((20, 2), (19, 1)):
        monkeypatch.setattr(Source, "shared_symbols", limit)
        batches.clear()
        table = fstlm.from_logprobs(rows, ["a", "b", None], 2, batch_size=64).score(
            ["a" * 10, "b" * 10]
        )
        assert list(table.logprob_nats) == pytest.approx([11 * math.log(1 / 3)] * 2)
        assert max(map(len, batches)) == together
