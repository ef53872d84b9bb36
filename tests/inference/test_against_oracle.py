"""The engine equals enumeration, on random transducers and sources."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fstlm import grammars
from fstlm.testing.oracle import Oracle
from fstlm.testing.strategies import sources, strings, transducers

pytestmark = pytest.mark.usefixtures("engine")


def log(probability):
    return math.log(probability) if probability else -math.inf


def close(expected):
    return pytest.approx(expected, abs=1e-9, rel=0)


def draw_target(data, oracle, alphabet="ab"):
    """Mostly a prefix of a real output, since most random strings are impossible."""
    output = data.draw(st.sampled_from(sorted(oracle.outputs, key=len, reverse=True)))
    dropped = data.draw(st.integers(0, len(output)))
    return output[: len(output) - dropped] + data.draw(strings(alphabet, 1)).encode()


def assert_agrees(lm, oracle, target):
    prefixes = [log(oracle.prefix_prob(target[:i])) for i in range(len(target) + 1)]
    assert lm.prefix_logprob(target) == close(prefixes[-1])
    assert lm.logprob(target) == close(log(oracle.prob(target)))
    assert list(np.cumsum(lm.symbol_logprobs(target))) == close(prefixes[1:])
    if prefixes[-1] > -math.inf:
        expected = {symbol: log(p) for symbol, p in oracle.next_probs(target).items()}
        assert dict(lm.next_logprobs(target)) == close(expected)
        profile = lm.profile(target)
        assert len(profile) == len(target)
        for i, row in profile.iterrows():
            assert dict(row[row > 0]) == close(oracle.next_probs(target[:i]))


@given(sources("aé"), st.data())
def test_tokens_to_bytes(source, data):
    oracle = Oracle(source)
    assert_agrees(source.model(threshold=0), oracle, draw_target(data, oracle, "aé"))


@given(sources(), transducers(), st.data())
def test_one_transducer(source, f, data):
    oracle = Oracle(source, f)
    assert_agrees(source.model(threshold=0) >> f.fst(), oracle, draw_target(data, oracle))


@given(sources("aé"), transducers("aé", "xy"), transducers("xy", "ab"), st.data())
def test_two_transducers(source, f, g, data):
    oracle = Oracle(source, lambda x: g(f(x)))
    lm = source.model(threshold=0) >> f.fst() >> g.fst()
    assert_agrees(lm, oracle, draw_target(data, oracle))


@given(sources(), st.data())
def test_token_level(source, data):
    oracle = Oracle(source, unit="token")
    target = data.draw(st.sampled_from(sorted(oracle.outputs)))
    assert_agrees(source.model(threshold=0, unit="token"), oracle, target)


@given(sources(), transducers(), st.data())
def test_states_step_through_the_same_numbers(source, f, data):
    oracle = Oracle(source, f)
    target = draw_target(data, oracle)
    state = (source.model(threshold=0) >> f.fst()).start()
    for i, symbol in enumerate(target):
        if oracle.prefix_prob(target[:i]) and data.draw(st.booleans()):
            expected = {symbol: log(p) for symbol, p in oracle.next_probs(target[:i]).items()}
            assert dict(state.next_logprobs()) == close(expected)
        state = state.advance(symbol)
        if data.draw(st.booleans()):
            assert state.prefix_logprob == close(log(oracle.prefix_prob(target[: i + 1])))
    assert state.prefix_logprob == close(log(oracle.prefix_prob(target)))


@pytest.mark.filterwarnings("ignore:the search dropped")
@given(sources(), transducers(), st.sampled_from([0.01, 0.3, 1.0]), st.data())
def test_only_the_impossible_gets_minus_infinity(source, f, threshold, data):
    oracle = Oracle(source, f)
    target = draw_target(data, oracle)
    limit = data.draw(st.sampled_from([None, 1]))
    lm = source.model(threshold=threshold, max_hypotheses=limit) >> f.fst()
    state = lm.start()
    for symbol in target:
        if state.prefix_logprob > -math.inf:
            state.next_logprobs()
        state = state.advance(symbol)
    # A merge can lend an impossible output some mass, so only this direction holds.
    if oracle.prefix_prob(target):
        assert lm.prefix_logprob(target) > -math.inf
        assert state.prefix_logprob > -math.inf
        for following in (lm.next_logprobs(target), state.next_logprobs()):
            assert set(following) >= set(oracle.next_probs(target))
            assert sum(map(math.exp, following.values())) == close(1)
    if oracle.prob(target):
        assert lm.logprob(target) > -math.inf


@given(sources("a "), st.sampled_from(["none", "words"]), st.data())
def test_word_surprisal(source, grammar, data):
    lm = source.model(threshold=0)
    oracle = Oracle(source)
    text = data.draw(st.sampled_from(sorted(oracle.outputs, key=len, reverse=True)))
    if grammar == "words":
        lm >>= grammars.words()
        oracle = Oracle(source, lambda x: b"".join(word + b" " for word in x.split()))
    output = text if grammar == "none" else b" ".join(text.split())
    expected, end = [], 0
    for word in text.split():
        start = output.index(word, end)
        end = start + len(word)
        bounded = oracle.prefix_prob(output[:end] + b" ") + oracle.prob(output[:end])
        expected.append(-math.log2(bounded / oracle.prefix_prob(output[:start])))
    assert list(lm.surprisal([text]).surprisal_bits) == close(expected)
