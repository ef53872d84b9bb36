"""Tokens marked as seen or new: by a filter against enumeration, by a head against plain passes."""

import math
from collections import Counter
from itertools import product

import mmh3
import numpy as np
import pytest

import fstlm
from fstlm.neural import bloom
from fstlm.neural.bloom import memories
from tests import DATA, tiny
from tests.neural.bloom_models import attention, load, network

SYMBOLS = "abcd"


def law(history):
    """Strings of at most four symbols."""
    if len(history) == 4:
        return {fstlm.EOS: 1.0}
    weights = np.random.default_rng([1, *map(ord, history)]).dirichlet(np.ones(5))
    return dict(zip([*SYMBOLS, fstlm.EOS], weights, strict=True))


def marks(string, bits, hashes):
    array, found = [False] * bits, []
    for symbol in string:
        own = [mmh3.hash(f"{i} {symbol}", signed=False) % bits for i in range(hashes)]
        found.append("<seen>" if all(array[bit] for bit in own) else "<new>")
        for bit in own:
            array[bit] = True
    return tuple(found)


@pytest.mark.parametrize("bits, hashes", [(1, 1), (3, 1), (4, 2), (1024, 3)])
def test_the_distribution_of_marks(bits, hashes, engine):
    expected = Counter()
    for string in (x for n in range(5) for x in product(SYMBOLS, repeat=n)):
        steps = [law(string[:i])[x] for i, x in enumerate([*string, fstlm.EOS])]
        expected[marks(string, bits, hashes)] += math.prod(steps)
    lm = fstlm.from_function(law, SYMBOLS, unit="token", threshold=0)
    lm >>= bloom.bloom_filter(bits, hashes, keep_tokens=False)
    for output in (x for n in range(5) for x in product(["<new>", "<seen>"], repeat=n)):
        assert math.exp(lm.logprob(output)) == pytest.approx(expected[output], abs=1e-12)


@pytest.mark.parametrize("bits, hashes", [(3, 1), (4, 2), (1024, 3)])
def test_the_probability_that_the_next_token_is_a_repeat(bits, hashes):
    lm = fstlm.from_function(law, SYMBOLS, unit="token", threshold=0)
    marking = lm >> bloom.bloom_filter(bits, hashes)
    texts = ["abca", "", "ddb", "cbad"]
    table = bloom.mark_by_filter(lm, texts, bits, hashes)
    assert len(table) == 11 and table.false_memory.any() == (bits < 1024)
    for row in table.itertuples():
        before = texts[row.text_id][: row.token_id]
        passing = [x for x in SYMBOLS if marks(before + x, bits, hashes)[-1] == "<seen>"]
        expected = sum(law(before)[x] for x in passing)
        found = marking.next_logprobs(marking.transform(before))["<seen>"]
        assert [math.exp(found), row.p_seen] == pytest.approx([expected] * 2)
        assert row.p_repeat == pytest.approx(sum(law(before)[x] for x in set(before)))
        assert (row.seen, row.repeat) == (row.token in passing, row.token in before)
        assert row.false_memory == (row.token in set(passing) - set(before))


def test_the_words_of_an_ngram_model():
    lm = fstlm.fit_ngram(["the cat saw the dog"], 2, unit="token")
    table = bloom.mark_by_filter(lm, "the cat saw the dog")
    assert table.seen.tolist() == [False, False, False, True, False]
    expected = math.exp(lm.next_logprobs(("the",))["the"])
    assert table.p_repeat[1] == pytest.approx(expected)


def test_a_token_that_spells_nothing_is_shown_by_its_name():
    lm = fstlm.load(DATA / "numvalue.v1")
    assert bloom.mark_by_filter(lm, "a 1").token.tolist() == ["a", "<num>", " 1"]


def test_false_positives_follow_the_formula():
    fired = []
    for seed in range(300):
        f = bloom.bloom_filter(256, 3, seed=seed, keep_tokens=False)
        stored = tuple(f"w{i}" for i in range(100))
        assert f((*stored, "w7"))[-1] == "<seen>"
        fired.append(f((*stored, "other"))[-1] == "<seen>")
    assert np.mean(fired) == pytest.approx((1 - math.exp(-3 * 100 / 256)) ** 3, abs=0.07)


@pytest.mark.parametrize("window", [1024, 6, 5])
def test_marks_by_a_head(window, monkeypatch):
    monkeypatch.setattr(memories, "WINDOW", window)
    tokenizer, eager = tiny.byte_level(), tiny.network(attn_implementation="eager")
    lm = fstlm.load(tiny.network(), tokenizer, unit="token")
    text = "bb ab a bab  aab ba"
    table = bloom.mark_by_head(lm, ["", text], "L1H0", cutoff=0.3)
    row, visible = tokenizer.encode(text), []
    assert "".join(table.token) == text and set(table.text_id) == {1}
    for at, found in enumerate(table.itertuples()):
        visible = [*(visible[-(window // 2) :] if len(visible) == window else visible), row[at]]
        pooled = Counter({0: 0})
        for token, weight in zip(
            visible[:-1], attention(eager, [0, *visible])[2, -1, 1:-1], strict=True
        ):
            pooled[token] += weight
        ((token, weight),) = pooled.most_common(1)
        assert found.attention == pytest.approx(weight, abs=1e-5)
        assert (found.seen, found.repeat) == (weight > 0.3, row[at] in row[:at])
        assert found.false_memory == (weight > 0.3 and row[at] not in row[:at])
        assert (found.recalled == tokenizer.decode([token])) == found.seen
    assert 0 < table.seen.sum() < len(table)
    written = (lm >> bloom.head_filter(lm, "L1H0", cutoff=0.3)).transform(text)
    assert written[1::2] == lm.transform(text)
    assert [mark == "<seen>" for mark in written[::2]] == table.seen.tolist()


def test_a_head_follows_a_small_model():
    lm = fstlm.load(tiny.network(), tiny.byte_level(), unit="token", threshold=0)
    f = bloom.head_filter(lm, "L0H1", cutoff=0.4, keep_tokens=False)
    pairs = [x for x in product(tiny.ORDINARY, repeat=2) if f(x) == ("<new>", "<seen>")]
    assert 0 < len(pairs) < 25
    expected = sum(math.exp(lm.prefix_logprob(pair)) for pair in pairs)
    assert math.exp((lm >> f).prefix_logprob(("<new>", "<seen>"))) == pytest.approx(expected, 1e-5)


def test_a_head_after_a_large_vocabulary_stops(monkeypatch):
    monkeypatch.setattr(memories, "MAX_BRANCHES", 10)
    lm = load(network(), unit="token")
    with pytest.raises(fstlm.LimitError, match="use bloom_filter"):
        (lm >> bloom.head_filter(lm, "L0H1")).next_logprobs(())


def test_gpt2_has_false_memories_of_similar_words(gpt2):
    table = bloom.mark_by_head(gpt2, "A doctor met two doctors near one doctor", "L0H1")
    assert table[table.false_memory][["token", "recalled"]].values.tolist() == [
        [" doctors", " doctor"]
    ]
    assert table.seen.iloc[-1] and table["repeat"].iloc[-1]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda lm: bloom.bloom_filter(0), "bits=0"),
        (lambda lm: bloom.bloom_filter(10**9), "at most 65,536"),
        (lambda lm: bloom.bloom_filter(8, 1.5), "hashes=1.5"),
        (lambda lm: lm >> bloom.bloom_filter(), "unit='token'"),
        (lambda lm: bloom.mark_by_filter(lm, "abc"), "cannot spell 'c'"),
        (lambda lm: bloom.mark_by_head(lm, "ab", "L0H0,L0H1"), "one head"),
        (lambda lm: bloom.mark_by_head(lm, "ab", "L0H0", cutoff=math.nan), "between 0 and 1"),
        (lambda lm: bloom.head_filter(lm, "L0H0")(("c",)), "'c' is no token"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call(fstlm.load(tiny.network(), tiny.byte_level()))
