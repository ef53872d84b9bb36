"""Each check passes on a right input, and finds a planted fault as a small case."""

import itertools
import math
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pynini
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from pynini.lib import byte, utf8

import fstlm
from fstlm import EOS, Transducer, grammars
from fstlm.sources.function import FunctionSource
from fstlm.testing import (
    Bimachine,
    Oracle,
    RandomSource,
    check_equals,
    check_no_lookahead,
    check_sums_to_one,
    check_total_function,
    sources,
    strings,
    transducers,
)

DIGITS = byte.DIGIT.plus
ENDLESS = RandomSource(("a", "b", "ab", "ba"), seed=1, max_length=None)


def rule(old, new, left="", right="", letters=byte.BYTE):
    return pynini.cdrewrite(pynini.cross(old, new), left, right, letters.star)


def fails(message):
    return pytest.raises(AssertionError, match=re.escape(message))


def coin(history):
    return {"a": 0.5, "b": 0.25, EOS: 0.25}


def test_without_hypothesis_the_error_names_the_extra():
    code = "import sys; sys.modules['hypothesis'] = None; import fstlm.testing"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install hypothesis" in result.stderr.splitlines()[-1]


def test_oracle_loses_the_mass_of_rejected_texts():
    oracle = Oracle(
        lambda history: coin(history) if len(history) < 2 else {EOS: 1},
        lambda text: None if text.endswith(b"b") else text.upper(),
    )
    assert oracle.outputs == {b"": 0.25, b"A": 0.125, b"AA": 0.25, b"BA": 0.125}
    assert (oracle.prefix_prob(""), oracle.prefix_prob("A"), oracle.prob("B")) == (0.75, 0.375, 0)
    assert oracle.next_probs("A") == {EOS: 1 / 3, b"A": 2 / 3}


@settings(max_examples=25)
@given(transducers("aé", "xy", total=False))
def test_a_drawn_function_equals_its_transducer(f):
    check_equals(f.transducer(), f, trials=30)
    check_equals(f.fst(), f, ["", "aé", "z"])


@settings(max_examples=25)
@given(transducers("aé"))
def test_drawn_transducers_are_total(f):
    check_total_function(f.transducer())


@settings(max_examples=15)
@given(sources(memory=1), transducers())
def test_finite_state_sources(source, f):
    assert (source.memory, source.max_length) == (1, None)
    check_no_lookahead(source, source.symbols, 1, trials=40)
    check_sums_to_one(source.model() >> f.transducer(), tolerance=1e-9, trials=8)


def test_failing_examples_print_small():
    @settings(phases=[Phase.generate, Phase.shrink])
    @given(transducers(total=False), sources())
    def accepts_everything(f, source):
        assert f("") is not None

    with pytest.raises(AssertionError) as caught:
        accepts_everything()
    report = "\n".join(caught.value.__notes__)
    assert "f=<Bimachine 'a' -> '', 'b' -> '', end -> None>" in report
    assert "source=RandomSource(symbols=('a',), seed=0, max_length=1)" in report


def test_repr_shows_states():
    outputs = {(0, "a", 0): "x", (0, "a", 1): "", (1, "a", 0): "", (1, "a", 1): "y"}
    flip = {(0, "a"): 1, (1, "a"): 0}
    assert repr(Bimachine("a", flip, flip, outputs, ("", "z"), ("", None))) == (
        "<Bimachine L0 'a' R0 -> 'x', L0 'a' R1 -> '', L1 'a' R0 -> '', L1 'a' R1 -> 'y', "
        "start R1 -> 'z', L1 end -> None; moves L0 'a' L1, R1 'a' R0>"
    )
    source = find(sources(memory=0), lambda source: source.sparse)
    assert eval(repr(source)) == source


def test_total_function():
    check_total_function(rule("colour", "color"))
    with fails("'00' gives both '#' and '##'"):
        check_total_function(rule(DIGITS, "#"))
    letters_only = rule("a", "b", letters=byte.LOWER)
    with fails("it rejects '0'"):
        check_total_function(letters_only)
    check_total_function(Transducer(letters_only, alphabet="abc"))


def test_equal_functions_pass():
    check_equals(rule("colour", "color"), lambda text: text.replace("colour", "color"))
    check_equals(grammars.words(), lambda x: b"".join(w + b" " for w in x.encode().split()))
    check_equals(DIGITS, lambda text: text if re.fullmatch("[0-9]+", text) else None)
    check_equals(rule("ab", "c"), Transducer(rule("ab", "c")), strings("abc", 6), trials=50)


SPELLINGS = {"colour": "color", "flavour": "flavor"}


def respell(text):
    for old, new in SPELLINGS.items():
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(
    ("f", "function", "message"),
    [
        (rule("colour", "color"), str, "on 'colour' the transducer gives 'color', but the funct"),
        (rule("colour", "color"), respell, "on 'flavour' the transducer gives 'flavour'"),
        (rule("our", "or"), lambda x: re.sub(r"our\b", "or", x), "on 'oura' "),
        (rule("ab", "x"), lambda x: x.replace("ab", "x", 1), "on 'abab' "),
        (rule("a", "b", "xy", "zw"), str, "on 'xyazw' "),
        (rule("中文", "", letters=utf8.VALID_UTF8_CHAR), str, "on '中文' "),
        (rule(byte.DIGIT, "#"), lambda x: re.sub(r"\d", "#", x), "on '٣' "),
        (DIGITS, str, "on '' the transducer rejects it, but the function gives ''"),
        (DIGITS, lambda x: None, "on '0' the transducer gives '0', but the function rejects it"),
        (rule("a", "a"), lambda x: x[0] + x[1:], "on '' the transducer gives '', but the function "
         "raises IndexError"),
        (rule(DIGITS, "#"), str, "not a function: '00'"),
        (Transducer(pynini.accep("a").star, alphabet="aж"), str, "on 'ж' the transducer rejects"),
    ],
)  # fmt: skip
def test_default_inputs_find_the_difference(f, function, message):
    with fails(message):
        check_equals(f, function)


def test_given_inputs():
    copy, hidden = rule("a", "a"), lambda text: text.replace("kcirt"[::-1], "")
    check_equals(copy, hidden)
    with fails("on 'trick' "):
        check_equals(copy, hidden, examples=["Only a sentence has the tricky word. " * 20])
    with fails("on 'a trick' "):
        check_equals(copy, hidden, ["a longer trick", "fine", "a trick"])
    with fails("on 'trick' "):
        check_equals(copy, hidden, strings(["a", "tr", "ick"]))
    check_equals(copy, str.lower, st.text("abc"), trials=50)


def test_named_symbols():
    table = pynini.SymbolTable()
    for name in ("<eps>", "the", "cat", "DET"):
        table.add_symbol(name)
    pairs = [("the", "DET"), ("cat", "cat"), ("DET", "DET")]
    fst = pynini.string_map(pairs, input_token_type=table, output_token_type=table).star
    f = Transducer(fst, table)
    check_total_function(f)
    check_equals(f, lambda words: [dict(pairs)[word] for word in words])
    with fails("on ('the',) the transducer gives ('DET',), but the function gives ('the',)"):
        check_equals(f, " ".join)


@pytest.mark.parametrize("check", [check_sums_to_one, check_no_lookahead])
def test_right_sources_pass(check):
    check(ENDLESS, ENDLESS.symbols)
    check(ENDLESS.model() >> rule("ab", "b"))
    check(ENDLESS.model(threshold=0, unit="token"), tolerance=1e-9, trials=12)
    bigrams = {(): {"a": 1}, ("a",): {"b": 1}, ("b",): {"a": 0.5, EOS: 0.5}}
    check(bigrams.__getitem__, "ab", memory=1)
    check(causal, tokens=range(5))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"a": 0.5, EOS: 0.25}, "the probabilities sum to 0.75"),
        ({"a": 1.5, EOS: -0.5}, "EOS has the probability -0.5"),
        ({"a": math.nan}, "'a' has the probability nan"),
        ({"c": 1}, "'c' has a probability but is neither in symbols nor EOS"),
    ],
)
def test_bad_answers(answer, message):
    def source(history):
        return answer if history.count("b") == 12 else coin(history)

    with fails(f"after the history {('b',) * 12}, {message}"):
        check_sums_to_one(source, "ab")


def test_shrinking_stays_among_possible_histories():
    table = {(): {"a": 1}, ("a",): {"b": 1}, ("a", "b"): {EOS: 0.5}}
    with fails("after the history ('a', 'b'), the probabilities sum to 0.5"):
        check_sums_to_one(table.__getitem__, "ab")
    with fails("after the history ('a', 'b'), fn gave probabilities that sum to 0.5"):
        check_sums_to_one(fstlm.from_function(table.__getitem__, "ab"))


@pytest.mark.filterwarnings("ignore:the search dropped")
def test_renormalising_does_not_hide_lost_mass():
    coarse = ENDLESS.model(threshold=0.5, max_hypotheses=1)
    assert sum(map(math.exp, coarse.next_logprobs("ba").values())) == pytest.approx(1)
    with fails("after the output 'ba', the probabilities sum to 0."):
        check_sums_to_one(coarse)


def test_false_memory():
    source = replace(ENDLESS, memory=2)
    check_no_lookahead(source, source.symbols, memory=2)
    with fails("memory=1 is too small: after ('a', 'a') and after ('a',)"):
        check_no_lookahead(source, source.symbols, memory=1)


def test_hidden_state():
    asked = [()]

    def source(history):
        stale = asked[-1][-1:] == ("b",) and history == ("a",)
        asked.append(history)
        return {"a": 0.25, "b": 0.5, EOS: 0.25} if stale else coin(history)

    with fails("twice about the history ('a',), it gives 'a' the probabilities 0.5 and 0.25"):
        check_no_lookahead(source, "ab")


def test_a_cache_does_not_hide_a_model_that_drifts():
    calls = itertools.count()
    lm = fstlm.from_function(
        lambda history: replace(ENDLESS, seed=next(calls))(()), ENDLESS.symbols
    )
    with pytest.raises(AssertionError, match=r"symbol 0 .* in '.', but .* in '..'$"):
        check_no_lookahead(lm)


def test_a_model_whose_batches_leak(monkeypatch):
    def leaky(self, contexts):
        deepest = max((context.depth for context in contexts), default=0)
        for context in contexts:
            yield context, np.array([0.5, 0.25, 0.25] if context.depth == deepest else [1 / 3] * 3)

    monkeypatch.setattr(FunctionSource, "batch_size", 8)
    check_no_lookahead(fstlm.from_function(coin, "ab"))
    monkeypatch.setattr(FunctionSource, "_evaluate", leaky)
    with fails("symbol 0 has the log probability -0.693147 in 'a', but -1.09861 in 'aa'"):
        check_no_lookahead(fstlm.from_function(coin, "ab"))


def attend(tokens, mask):
    """Log probabilities from the mean embedding of the positions that `mask` lets each one see."""
    embeddings = np.random.default_rng(0).normal(size=(5, 5))[tokens]  # (position, score)
    visible = np.fromfunction(mask, (len(tokens), len(tokens)))  # (position, position seen)
    scores = visible @ embeddings / visible.sum(axis=1, keepdims=True)
    return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)


def causal(tokens):
    return attend(tokens, lambda i, j: j <= i)


@pytest.mark.parametrize(
    ("mask", "length", "row"),
    [
        (lambda i, j: j <= i + 1, 2, 0),
        (lambda i, j: (j <= i) | ((i >= 8) & (j // 4 == i // 4)), 10, 8),
    ],
)
def test_leaky_masks(mask, length, row):
    with pytest.raises(AssertionError, match=f"sees the future.* row {row} has") as caught:
        check_no_lookahead(lambda tokens: attend(tokens, mask), tokens=range(5))
    shorter, longer = map(eval, re.findall(r"\[.*?\]", str(caught.value)))
    assert (longer[:-1], len(longer)) == (shorter, length)
    assert set(longer) == {0, 1}


def test_other_faults_of_a_network():
    noise = np.random.default_rng(0)
    with fails("two calls on the tokens [0, 0] differ"):
        check_no_lookahead(lambda x: causal(x) + noise.normal(size=5), tokens=range(5))
    with fails("the tokens [0, 0] include NaN"):
        check_no_lookahead(lambda x: causal(x) * math.nan, tokens=range(5))
    with fails("for the tokens [0], the probabilities of row 0 sum to 2;"):
        check_sums_to_one(lambda x: causal(x) + math.log(2), tokens=range(5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: strings(""), "alphabet=''"),
        (lambda: strings(b"ab"), "alphabet=b'ab'"),
        (lambda: strings("\udc80"), "surrogate"),
        (lambda: strings("a", -1), "max_size=-1"),
        (lambda: transducers(["ab"]), "alphabet=['ab']"),
        (lambda: transducers("a", "\0"), "NUL"),
        (lambda: transducers(total="no"), "total='no'"),
        (lambda: sources(3), "alphabet=3"),
        (lambda: sources(memory=-1), "memory=-1"),
        (lambda: Oracle({}), "fn must be"),
        (lambda: Oracle(coin, unit="word"), "unit='word'"),
        (lambda: Oracle(coin), "make the source end"),
        (lambda: check_total_function(str), "not the function str"),
        (lambda: check_equals(DIGITS, "x"), "not 'x'"),
        (lambda: check_equals(DIGITS, len), "not the int 0"),
        (lambda: check_equals(DIGITS, str, "12"), "inputs='12'"),
        (lambda: check_equals(DIGITS, str, []), "inputs is empty"),
        (lambda: check_equals(DIGITS, str, st.nothing()), "inputs gives no"),
        (lambda: check_equals(DIGITS, str, ["1"], examples=["1"]), "only one"),
        (lambda: check_equals(Transducer(DIGITS, alphabet="1"), str, examples=["2"]), "'2' is not"),
        (lambda: check_equals(DIGITS, str, trials=0), "trials=0"),
        (lambda: check_sums_to_one("gpt2"), "not 'gpt2'"),
        (lambda: check_sums_to_one(coin), "either symbols"),
        (lambda: check_sums_to_one(coin, [1]), "symbols=[1]"),
        (lambda: check_sums_to_one(coin, "ab", tolerance=math.nan), "tolerance=nan"),
        (lambda: check_sums_to_one(ENDLESS.model(), "ab"), "without them"),
        (lambda: check_sums_to_one(list, "ab"), "returned []"),
        (lambda: check_no_lookahead(coin, "ab", 32), "never tests memory=32"),
        (lambda: check_no_lookahead(coin, tokens="ab"), "or pass symbols"),
        (lambda: check_no_lookahead(causal, tokens=5), "tokens=5"),
        (lambda: check_no_lookahead(causal, memory=1, tokens=[0]), "memory=1"),
        (lambda: check_no_lookahead(lambda x: causal(x)[None], tokens=[0]), "shape (1, 2, 5)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(fstlm.Error, match=re.escape(message)):
        call()
