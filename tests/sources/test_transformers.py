"""Tiny Hugging Face models, against a function that makes one plain forward pass a context."""

import math
import random
from functools import cache

import pytest
import torch
from tokenizers import decoders

import fstlm
from fstlm import EOS, grammars
from fstlm.inference import pool, search
from fstlm.model import pipeline_of
from tests import tiny


def by_plain_passes(model, bos=0, positions=64):
    @cache
    def fn(history):
        ids = []
        for symbol in history:  # the documented rule for sliding
            ids.append(4 + tiny.SPELLINGS.index(symbol))
            if 1 + len(ids) > positions:
                ids = ids[-(positions // 2) :]
        with torch.inference_mode():
            logits = model(torch.tensor([[bos, *ids]])).logits[0, -1].double()
        *ordinary, first, second = logits[[4, 5, 6, 7, 8, 1, 2]].softmax(0).tolist()
        return dict(zip(tiny.SPELLINGS, ordinary, strict=True)) | {EOS: first + second}

    return fstlm.from_function(fn, tiny.SPELLINGS, threshold=0)


def assert_same(lm, expected, text):
    assert list(lm.symbol_logprobs(text)) == pytest.approx(
        list(expected.symbol_logprobs(text)), abs=1e-4
    )
    assert dict(lm.next_logprobs(text)) == pytest.approx(
        dict(expected.next_logprobs(text)), abs=1e-4
    )


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama"])
def test_ends_add_up_and_other_special_tokens_are_masked(tmp_path, architecture):
    model = tiny.save(tmp_path, architecture)
    assert_same(fstlm.load(tmp_path, threshold=0), by_plain_passes(model), "ab ab a")


def test_eos_stands_in_when_the_configured_bos_is_an_ordinary_token(tmp_path):
    model = tiny.save(tmp_path, "gpt_neox", bos=None, bos_token_id=5)
    assert_same(fstlm.load(tmp_path, threshold=0), by_plain_passes(model, bos=1), "ab")


@pytest.mark.parametrize("starved", [False, True])
def test_the_window_slides(tmp_path, monkeypatch, starved):
    if starved:
        tiny.starve(monkeypatch, pass_tokens=3)
    model = tiny.save(tmp_path, max_position_embeddings=8)
    expected = by_plain_passes(model, positions=8)
    assert_same(fstlm.load(tmp_path, threshold=0), expected, "bb ab bbab b abbb bb aab")


def test_an_interrupted_pass_leaves_the_cache_sound(tmp_path):
    model = tiny.save(tmp_path)
    lm = fstlm.load(tmp_path, threshold=0)

    def interrupt(*_):
        raise KeyboardInterrupt

    hook = pipeline_of(lm).source.model.transformer.h[0].register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        lm.logprob("ab ab")
    hook.remove()
    assert_same(lm, by_plain_passes(model), "ab ab")


def test_contexts_are_released_as_a_long_text_goes_on(tmp_path, monkeypatch):
    tiny.starve(monkeypatch, pass_tokens=64)
    monkeypatch.setattr(pool, "CACHED_CONTEXTS", 200)
    monkeypatch.setattr(search, "STRIDE", 100)
    tiny.save(tmp_path)
    lm = fstlm.load(tmp_path, threshold=0.1)
    alive = []
    own = pipeline_of(lm).source
    own.model.register_forward_hook(lambda *_: alive.append(len(own._contexts)))
    generator = random.Random(0)
    assert math.isfinite(lm.logprob("".join(generator.choices("b ", k=4000))))
    assert max(alive) < 1000


def test_token_level(tmp_path):
    model = tiny.save(tmp_path)
    lm = fstlm.load(tmp_path, unit="token")
    assert lm.transform("ab a") == ("ab", "Ġa")
    expected = pipeline_of(by_plain_passes(model)).source._function
    assert lm.prefix_logprob(("ab", "Ġa")) == pytest.approx(
        math.log(expected(())["ab"] * expected(("ab",))[" a"]), abs=1e-4
    )
    assert (lm >> grammars.words()).transform("ab  a") == b"ab a "


def test_a_token_too_rare_for_float32_is_still_possible(tmp_path):
    model = tiny.save(tmp_path, "llama")
    model.lm_head.weight.data *= 200
    model.save_pretrained(tmp_path)
    expected = by_plain_passes(model).logprob("b ")
    assert expected < -200
    assert fstlm.load(tmp_path, threshold=0).logprob("b ") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "llama", "decoder": decoders.CTC()}, "CTC stage"),
        ({"vocab_size": 6}, "do not fit"),
    ],
)
def test_what_cannot_be_scored_rightly_is_refused(tmp_path, options, message):
    tiny.save(tmp_path, **options)
    with pytest.raises(fstlm.Error, match=message):
        fstlm.load(tmp_path)


def test_missing_or_damaged_weights_are_refused(tmp_path):
    tiny.save(tmp_path, "llama").model.save_pretrained(tmp_path)
    with pytest.raises(fstlm.Error, match="no weights for lm_head"):
        fstlm.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"half")
    with pytest.raises(fstlm.Error, match="cannot load"):
        fstlm.load(tmp_path)


def test_guesses_about_silent_tokens_end_where_a_short_window_repeats_its_contexts():
    lm = fstlm.load(tiny.network(), tiny.byte_level()) >> grammars.words()
    assert lm.score(["a b  "]).logprob_nats[0] == pytest.approx(lm.logprob("a b "), abs=0.01)
