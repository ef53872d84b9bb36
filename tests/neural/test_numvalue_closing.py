"""The closing form, against plain passes with `inputs_embeds` and against enumeration."""

import itertools
import math
import random
import re
from functools import cache

import pytest
import torch

import fstlm
from fstlm import grammars, testing
from fstlm.model import pipeline_of
from fstlm.neural import Corpus, Schedule, learn_tokenizer, train
from fstlm.neural.data import pad
from fstlm.neural.numvalue import NumValue
from tests import tiny
from tests.neural.test_numvalue import (
    NUM,
    ONE,
    POINT,
    SPACE,
    SPACE_ONE,
    SPELLED,
    TOKENS,
    TWO,
    A,
    forward,
    make,
    tokenizer,
    value,
)
from tests.neural.test_numvalue_markers import NUMBERS, PIECES


def number_before(ids):
    """The number that the last token ends, if the token is a digit."""
    if ids[-1] not in (ONE, TWO, SPACE_ONE):
        return None
    return re.findall(r"\d+(?:\.\d+)?", "".join(SPELLED.get(i, "") for i in ids))[-1]


@torch.no_grad()
def logits_of(model, ids):
    vectors = {k: value(model, number_before(ids[:k])) for k, i in enumerate(ids) if i == NUM}
    return forward(model, ids, vectors)[0]


def next_ids(model, ids, most_digits=99):
    """{id: probability}, where 1 is the end."""
    found, number = logits_of(model, ids)[-1].double().exp().tolist(), number_before(ids)
    may_close = number is not None and max(map(len, number.split("."))) <= most_digits
    weights = {i: found[i] for i in SPELLED} | {1: found[1] + found[2], NUM: found[NUM] * may_close}
    return {i: weight / sum(weights.values()) for i, weight in weights.items()}


def enumerated(model, text, opening=(0,), most_digits=99):
    step = cache(lambda ids: next_ids(model, ids, most_digits))

    def total(rest, ids):
        ways = (SPELLED | {NUM: ""}).items()
        return (0 if rest else step(ids)[1]) + sum(
            step(ids)[i] * total(rest[len(spelling) :], (*ids, i))
            for i, spelling in ways
            if step(ids)[i] and rest.startswith(spelling)
        )

    return math.log(total(text, opening))


@pytest.mark.parametrize("row", ["gpt2", "llama", "sliding", "mamba"])
def test_a_text_is_the_sum_over_markers_and_tokenizations(row, tmp_path):
    model = make(row, form=None)
    model.save(tmp_path)
    lm = fstlm.load(tmp_path, threshold=0)
    for text in ["", "a", "1", "a 12a", "1.2.1 1"]:
        assert lm.logprob(text) == pytest.approx(enumerated(model, text), abs=1e-3)


def test_scoring_a_text_uses_the_values_of_its_numbers():
    model = make(form="closing")
    before = [fstlm.load(model, threshold=0).logprob(text) for text in ("12a", "a.a")]
    model.encoder.output.bias.data += 3 * torch.arange(len(model.encoder.output.bias)).sin()
    after = [fstlm.load(model, threshold=0).logprob(text) for text in ("12a", "a.a")]
    assert abs(after[0] - before[0]) > 1e-3 and after[1] == before[1]


def test_a_prompts_last_number_may_go_on_in_the_text(monkeypatch):
    tiny.starve(monkeypatch, pass_tokens=2)
    model = make(form="closing")
    lm = fstlm.load(model, prompt="21a 1", threshold=0, unit="token")
    assert lm.transform("a") == ("<num>", "a") and lm.transform("2a") == ("2", "<num>", "a")
    for text in "a", ".2a", "2 1":
        expected = enumerated(model, text, (0, TWO, ONE, NUM, A, SPACE_ONE))
        assert (lm >> grammars.lowercase()).logprob(text) == pytest.approx(expected, abs=1e-3)


def test_a_number_too_long_for_the_mlp_has_no_marker():
    model = make(form="closing", encoder="mlp", max_digits=2)
    expected = enumerated(model, "1212a", most_digits=2)
    assert fstlm.load(model, threshold=0).logprob("1212a") == pytest.approx(expected, abs=1e-3)
    assert fstlm.load(model, unit="token").transform("121a1a") == (*"121a1", "<num>", "a")


def test_the_source_checks_pass():
    for window in None, 4:
        lm = fstlm.load(make(form="closing", window=window))
        testing.check_sums_to_one(lm, trials=6, max_length=8)
        testing.check_no_lookahead(lm, trials=6, max_length=8)


def test_a_text_takes_one_pass():
    lm = fstlm.load(make(form="closing"), unit="token")
    counts = pipeline_of(lm).source.counts
    before = counts.passes
    assert lm.prefix_logprob(("a", "1", "2", "<num>") * 6) > -math.inf
    assert counts.passes - before == 1
    assert (
        lm.prefix_logprob(("a", "<num>")) == lm.prefix_logprob(("1", "<num>", "<num>")) == -math.inf
    )


def test_one_tokenization_ends_a_number_with_or_without_its_marker():
    model = make(form="closing")
    plain, closed = next_ids(model, (0, ONE)), next_ids(model, (0, ONE, NUM))
    ends = sum(plain[i] + plain[NUM] * closed[i] for i in (SPACE, SPACE_ONE, 1))
    table = fstlm.load(model).surprisal(["1 a", "1"], one_tokenization=True)
    expected = -math.log2(next_ids(model, (0,))[ONE] * ends)
    assert table.one_tokenization_bits[[0, 2]].tolist() == pytest.approx([expected] * 2, 1e-4)


def test_the_loss_is_the_cross_entropy_with_markers():
    model = make(form="closing")
    batch = pad([[0, TWO, ONE, A, SPACE_ONE, POINT, TWO, 1]])
    ids = [0, TWO, ONE, NUM, A, SPACE_ONE, POINT, TWO, NUM, 1]
    x = (-logits_of(model, ids).log_softmax(1)[range(9), ids[1:]]).tolist()
    assert model.loss(batch).item() == pytest.approx(sum(x) / 9, rel=1e-5)
    expected = [*x[:2], x[2] + x[3], *x[4:7], x[7] + x[8]]
    assert model.token_losses(batch)[0].tolist() == pytest.approx(expected, rel=1e-4)


def test_training_gives_a_marker_the_value_that_the_source_reads_from_its_past():
    """These tokens join numbers to each other and to what follows them."""
    generator = random.Random(0)
    texts = ["".join(generator.choices(PIECES, k=12)) for _ in range(600)]
    learned = learn_tokenizer([], 257)
    learned.add_tokens(["1-", "1 7", "7e", "1.", "0-1", "7)", ".1"])
    marking = NumValue(tiny.network(vocab_size=264, eos_token_id=0), learned)._marking
    marked = 0
    for text in texts:
        ids = [0, *learned.encode(text, add_special_tokens=False), 0]
        found = marking.numbers(ids)
        assert set(found.values()) <= {match[0] for match in NUMBERS.finditer(text)}
        assert {k: marking.last_number(reversed(ids[:k])) for k in found} == found, text
        marked += len(found)
    assert marked > 800


def test_no_digit_leaks():
    generator = random.Random(0)
    model = make("llama", form="closing")
    corpus = Corpus(["".join(generator.choices("12", k=3)) for _ in range(300)], model.tokenizer, 4)
    train(model, corpus, Schedule(steps=60, batch_size=16, learning_rate=0.01, warmup=2))
    rows = [[0, *map(TOKENS.index, digits), 1] for digits in itertools.product("12", repeat=3)]
    assert 0.5 < model.token_losses(pad(rows)).sum(1).neg().exp().sum() <= 1


def test_a_run_keeps_its_form(tmp_path):
    corpus = Corpus(["a 12.2a", "21 a 1"], tokenizer(), 6, ["1a"])

    def run(form, steps, folder):
        model = make(form=form)
        train(model, corpus, Schedule(steps=steps), tmp_path / folder, resume=True)
        return model.state_dict()

    for form, other in itertools.permutations(["closing", "published"]):
        unbroken = run(form, 3, f"unbroken {form}")
        run(form, 1, form)
        with pytest.raises(fstlm.Error, match="had form="):
            run(other, 3, form)
        torch.testing.assert_close(run(None, 3, form), unbroken, atol=0, rtol=0)
