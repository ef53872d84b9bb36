"""Mixtures and products, against enumeration."""

import math

import numpy as np
import pytest
import torch

import fstlm
from fstlm import EOS, grammars
from fstlm.model import pipeline_of
from fstlm.testing import Oracle, RandomSource
from tests import tiny

SYMBOLS = [("a", "b", "ab", " "), ("a", "A", "ba", "b a", "B"), ("a", "b", " ", "aab")]
LOWERCASE, WORDS = grammars.lowercase(), grammars.words()


def words(text):
    return b"".join(word + b" " for word in text.split())


def unigram(probabilities, **keywords):
    symbols = [symbol for symbol in probabilities if symbol is not EOS]
    return fstlm.from_function(lambda _: probabilities, symbols, memory=0, **keywords)


def cases(seed, threshold=0, sparse=False):
    """Three models with their own tokens and grammars, and their oracles."""
    fns = [RandomSource(s, 3 * seed + i, 3, sparse=sparse) for i, s in enumerate(SYMBOLS)]
    a, b, c = (fstlm.from_function(fn, fn.symbols, threshold=threshold) for fn in fns)
    oracles = [Oracle(fns[0]), Oracle(fns[1], bytes.lower), Oracle(fns[2], words)]
    return [a, b >> LOWERCASE, c >> WORDS], [oracle.outputs for oracle in oracles]


def mixed(tables, weights):
    strings = set().union(*tables)
    shares = [(w / sum(weights), table) for w, table in zip(weights, tables, strict=True)]
    return {y: sum(w * table.get(y, 0) for w, table in shares) for y in strings}


def mass(table, prefix):
    return sum(p for y, p in table.items() if y.startswith(prefix))


def multiplied(tables, weights, prefix=b""):
    def step(table, symbol):
        return table.get(prefix, 0) if symbol is EOS else mass(table, prefix + symbol)

    steps = {
        symbol: math.prod(step(t, symbol) ** w for t, w in zip(tables, weights, strict=True))
        for symbol in (b"a", b"b", b" ", EOS)
    }
    return {
        y: p * weight / sum(steps.values())
        for symbol, weight in steps.items()
        if weight
        for y, p in (
            {prefix: 1} if symbol is EOS else multiplied(tables, weights, prefix + symbol)
        ).items()
    }


def check(lm, table, rel=1e-9):
    for y in [*sorted(table)[:: len(table) // 8 + 1], b"bbbbb", b"ab  "]:
        assert math.exp(lm.logprob(y)) == pytest.approx(table.get(y, 0), rel=rel, abs=0)
        prefix = y[: len(y) // 2]
        assert math.exp(lm.prefix_logprob(prefix)) == pytest.approx(mass(table, prefix), rel=rel)
        if mass(table, prefix):
            possible = {z[len(prefix) :][:1] or EOS for z in table if z.startswith(prefix)}
            assert set(lm.next_logprobs(prefix)) == possible


@pytest.mark.parametrize("sparse", [False, True])
def test_a_mixture_adds_the_probabilities_of_strings(engine, sparse):
    models, tables = cases(1, sparse=sparse)
    check(fstlm.mixture(models, [1, 2, 5]), mixed(tables, [1, 2, 5]))


def test_a_product_is_normalised_at_each_symbol(engine):
    models, tables = cases(2)
    smooth = fstlm.mixture(models)
    expected = multiplied([tables[1], mixed(tables, [1, 1, 1])], [2, 0.5])
    assert sum(expected.values()) == pytest.approx(1)
    check(fstlm.product([models[1], smooth], [2, 0.5]), expected)


def test_they_are_transduced_and_combined_again():
    models, tables = cases(3)
    inner, outputs = mixed(tables[:2], [1, 1]), {}
    for y, p in inner.items():
        outputs[words(y)] = outputs.get(words(y), 0) + p
    lm = fstlm.mixture(models[:2]) >> WORDS
    check(lm, outputs)
    check(fstlm.mixture([lm, models[2]], [3, 1]), mixed([outputs, tables[2]], [3, 1]))


@pytest.mark.filterwarnings("ignore:the search dropped")
@pytest.mark.parametrize("sparse", [False, True])
def test_only_the_impossible_has_no_probability_at_a_coarse_threshold(engine, sparse):
    fns = [RandomSource(("a", "b", "ab", "aab"), seed, 3, sparse=sparse) for seed in (0, 9)]
    models = [fstlm.from_function(fn, fn.symbols, max_hypotheses=1, threshold=1) for fn in fns]
    table = mixed([Oracle(fn).outputs for fn in fns], [1, 1])
    texts = sorted({*table, *(y + b"b" for y in table)})[::3]
    lm = fstlm.mixture(models)
    assert [lm.logprob(y) > -math.inf for y in texts] == [y in table for y in texts]


def test_the_other_methods():
    models, tables = cases(4)
    lm, table = fstlm.mixture(models), mixed(tables, [1, 1, 1])
    assert all(lm.sample(seed=seed) in table for seed in range(5))
    word = table[b"ab"] + mass(table, b"ab ")
    assert lm.surprisal("ab a").surprisal_bits[0] == pytest.approx(-math.log2(word))
    assert np.exp(lm.score(["ab", "a"]).logprob_nats.tolist()) == pytest.approx(
        [table[b"ab"], table[b"a"]]
    )
    assert lm.profile("aa")[b"b"][1] == pytest.approx(mass(table, b"ab") / mass(table, b"a"))
    estimate = lm.estimate("b", given="a")
    assert math.exp(estimate.logprob) == pytest.approx(mass(table, b"ab") / mass(table, b"a"))
    assert estimate.stderr == 0
    with pytest.raises(fstlm.Error, match="takes no prompt"):
        lm.with_prompt("a")


def test_models_of_words_need_no_space_typed_after_the_last(tmp_path):
    models = []
    for p in (0.5, 0.9):
        path = tmp_path / f"{p}.arpa"
        grams = f"{math.log10(p)} cat\n{math.log10(1 - p)} </s>"
        path.write_text(f"\\data\\\nngram 1=2\n\n\\1-grams:\n{grams}\n\n\\end\\\n")
        models.append(fstlm.from_arpa(path))
    found = fstlm.mixture(models).score(["cat"]).logprob_nats[0]
    assert math.exp(found) == pytest.approx((0.5 * 0.5 + 0.9 * 0.1) / 2)


def test_an_approximate_model_inside_is_not_called_exact():
    lm = fstlm.mixture(cases(4, threshold=0.01)[0])
    assert math.isnan(lm.estimate("ab").stderr)
    with pytest.warns(RuntimeWarning, match="seeds do not measure"):
        lm.estimate("ab", seeds=2)


def test_a_model_far_behind_can_take_the_lead_again():
    likes_a, likes_b = unigram({"a": 0.8, "b": 0.1, EOS: 0.1}), unigram({"b": 0.8, "a": 0.2})
    expected = np.logaddexp(
        600 * math.log(0.8) + 600 * math.log(0.1), 600 * math.log(0.2) + 600 * math.log(0.8)
    )
    found = fstlm.mixture([likes_a, likes_b]).prefix_logprob("a" * 600 + "b" * 600)
    assert found == pytest.approx(expected - math.log(2))


def test_a_probability_too_small_to_hold_is_neither_zero_nor_silent():
    lm = fstlm.mixture([unigram({"a": 1}), unigram({"a": 1e-100, "b": 1})])
    with pytest.warns(RuntimeWarning, match="smallest probability"):
        assert lm.prefix_logprob("aaaabb") > -math.inf


def test_models_of_tokens():
    first = unigram({"the": 0.5, "cat": 0.25, EOS: 0.25}, unit="token")
    second = unigram({"the": 0.2, "dog": 0.4, EOS: 0.4}, unit="token")
    lm = fstlm.mixture([first, second])
    assert math.exp(lm.logprob(("the", "dog"))) == pytest.approx(0.2 * 0.4 * 0.4 / 2)
    assert lm.transform("thedog") == ("the", "dog")
    assert math.exp(fstlm.product([first, second]).logprob(("the",))) == pytest.approx(0.25)


def test_tokens_that_the_models_spell_differently_have_no_bytes():
    def tokens(dummy):
        def rows(contexts):
            return np.log([[0.5, 0.5]] * len(contexts))

        return fstlm.from_logprobs(rows, [" a"], 1, dummy_prefix=dummy, unit="token")

    alike = fstlm.mixture([tokens(True), tokens(True)]) >> LOWERCASE
    assert math.exp(alike.prefix_logprob("a")) == pytest.approx(0.5)
    unlike = fstlm.mixture([tokens(True), tokens(False)])
    assert math.exp(unlike.prefix_logprob((" a",))) == pytest.approx(0.5)
    for lm in (unlike, fstlm.mixture([unlike])):
        with pytest.raises(fstlm.Error, match="disagree on the dummy prefix"):
            lm >> LOWERCASE
    spaced = fstlm.fit_ngram(["the"], 1, unit="token")
    with pytest.raises(fstlm.Error, match="disagree on the bytes of 'the'"):
        fstlm.mixture([spaced, unigram({"the": 0.5, EOS: 0.5}, unit="token")]) >> LOWERCASE


def test_a_product_says_where_the_models_agree_on_nothing():
    lm = fstlm.product([unigram({"ab": 0.5, "c": 0.5}), unigram({"aa": 0.5, "c": 0.5})])
    assert lm.prefix_logprob("cca") == pytest.approx(math.log(1 / 8))
    with pytest.raises(fstlm.Error, match="after 'ca' the models agree on no next symbol"):
        lm.next_logprobs("ca")
    never = fstlm.product([unigram({"a": 0.5, "bb": 0.5}), unigram({"a": 1, "b": 0})])
    assert never.prefix_logprob("abba") == -math.inf


A = unigram({"a": 0.5, EOS: 0.5})


@pytest.mark.parametrize("combine", [fstlm.mixture, fstlm.product])
@pytest.mark.parametrize(
    ("models", "weights", "message"),
    [
        (A, None, "must be a list"),
        ([], None, "is empty"),
        ([A, "gpt2"], None, "'gpt2', which is not a model"),
        ([A, unigram({"a": 1}, unit="token")], None, "model 0 writes bytes, but model 1"),
        ([A], A, "must be a list"),
        ([A, A], [1], "1 values for 2 models"),
        ([A, A], [0, 0], "every weight is 0"),
        *(([A], [bad], "finite number") for bad in (-1, math.nan, math.inf, "1", True)),
    ],
)
def test_bad_arguments(combine, models, weights, message):
    with pytest.raises(fstlm.Error, match=message):
        combine(models, weights)


def test_alphabets_that_do_not_meet():
    b = unigram({"b": 0.5, EOS: 0.5})
    with pytest.raises(fstlm.Error, match="agree on no symbol"):
        fstlm.product([A, b])
    assert fstlm.product([A, b], [1, 0]).logprob("a") == pytest.approx(math.log(0.25))


def test_a_network_that_is_prompted_or_trained_further():
    network = tiny.network()
    inner = fstlm.load(network, tiny.byte_level(), threshold=0)
    lm = fstlm.mixture([fstlm.product([inner])])
    before = lm.logprob("ab a")
    assert lm.with_prompt("b").logprob("a") == pytest.approx(inner.with_prompt("b").logprob("a"))
    with torch.no_grad():
        network.get_input_embeddings().weight.mul_(2)
    after = lm.logprob("ab a")
    assert after == pytest.approx(inner.logprob("ab a"), abs=1e-4)
    assert abs(after - before) > 0.1


def test_gpt2_with_pythia(gpt2):
    models, text = [gpt2, fstlm.load("EleutherAI/pythia-160m")], "Dr. Szczep left."
    assert b"\x80" in models[1].next_logprobs("")  # its logits span 800 nats
    own = np.logaddexp.reduce([lm.symbol_logprobs(text).cumsum() for lm in models]) - math.log(2)
    lm = fstlm.mixture(models)
    assert lm.symbol_logprobs(text).cumsum() == pytest.approx(own, abs=0.02)
    assert lm.prefix_logprob("Dr. Szczep le\x01") > -math.inf  # from what that search kept
    letter = "“By this time, my dearest sister"
    own = np.logaddexp.reduce([model.prefix_logprob(letter) for model in models]) - math.log(2)
    assert lm.prefix_logprob(letter) == pytest.approx(own, abs=0.02)
    first, second = (lm.next_logprobs("Dr. S") for lm in models)
    logs = {symbol: first[symbol] + second[symbol] for symbol in first}
    expected = logs[b"z"] - np.logaddexp.reduce(list(logs.values()))
    assert fstlm.product(models).symbol_logprobs("Dr. Sz")[-1] == pytest.approx(expected, abs=0.02)


def test_gpt2_with_an_ngram_over_four_bytes(gpt2):
    dna = fstlm.fit_ngram("GATTACA", 2, symbols="ACGT")
    assert set(fstlm.product([gpt2, dna]).next_logprobs("GA")) == {b"A", b"C", b"G", b"T", EOS}
    expected = gpt2.prefix_logprob("GAP") - math.log(2)
    assert fstlm.mixture([gpt2, dna]).prefix_logprob("GAP") == pytest.approx(expected, abs=0.01)


def test_a_known_text_takes_few_passes_and_about_a_context_a_byte(gpt2):
    text = (
        "If you were to journey to the North of England, you would come to a valley that is "
        "surrounded by moors as high as mountains. It is in this valley where you would find"
    )
    counts = pipeline_of(gpt2).source.counts
    passes, rows = counts.passes, counts.tokens
    found = fstlm.mixture([gpt2]).prefix_logprob(text)
    assert counts.passes - passes < len(text) / 8
    assert counts.tokens - rows < 1.5 * len(text)
    assert found == pytest.approx(gpt2.prefix_logprob(text), abs=0.05)
