"""transformers' `generate` and pipelines, on a model small enough to enumerate."""

import logging
import math

import pytest
import torch
from transformers import TextIteratorStreamer, pipeline

import fstlm
from fstlm import EOS
from fstlm.testing.oracle import Oracle
from tests.generation.test_generation import SOURCE, fits, outputs
from tests.zoo import ZOO

HARD = ZOO["lookahead of one"]
ORACLE = Oracle(SOURCE, HARD)
LM = SOURCE.model(threshold=0) >> HARD.transducer


def chain(*tokens, **keywords):
    """A model that writes just these."""

    def source(history):
        return {[*tokens, EOS][len(history)]: 1.0}

    return fstlm.from_function(source, sorted(set(tokens)), **keywords)


def generate(lm, text, **options):
    model, tokenizer = lm.to_transformers()
    inputs = tokenizer(text, return_tensors="pt", padding=True)
    ids = model.generate(**inputs, **{"max_new_tokens": 20} | options)
    return tokenizer.batch_decode(ids, skip_special_tokens=True)


def greedy(prefix):
    (output,) = outputs(ORACLE, prefix.encode(), top_k=1)
    return output.decode()


def test_logits_are_log_probabilities_at_every_position():
    model, tokenizer = LM.to_transformers()
    logits = model(**tokenizer(["a", "bba"], return_tensors="pt", padding=True)).logits
    for row, prefixes in zip(
        logits, [[b"", b"", b"", b"a"], [b"", b"b", b"bb", b"bba"]], strict=True
    ):
        for found, prefix in zip(row.exp(), prefixes, strict=True):
            expected = torch.zeros(len(tokenizer))
            for symbol, p in ORACLE.next_probs(prefix).items():
                expected[tokenizer.eos_token_id if symbol is EOS else symbol[0]] = p
            torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("use_cache", [True, False])
def test_greedy_in_a_left_padded_batch(use_cache, engine):
    prompts = ["", "a", "bba"]
    assert generate(LM, prompts, use_cache=use_cache) == list(map(greedy, prompts))


def test_sampling():
    torch.manual_seed(0)
    samples = generate(LM, "b", do_sample=True, temperature=0.7, num_return_sequences=400)
    assert fits([text.encode() for text in samples], outputs(ORACLE, b"b", temperature=0.7))


def test_more_beams_than_symbols():
    found = generate(LM, "", num_beams=40, num_return_sequences=3, length_penalty=0.0)
    best = sorted(ORACLE.outputs, key=ORACLE.outputs.get, reverse=True)[:3]
    assert [text.encode() for text in found] == best


def test_logits_processors_and_stop_strings():
    def no_b(ids, scores):
        return scores.index_fill(1, torch.tensor([ord("b")]), -math.inf)

    lm = fstlm.from_function(lambda _: {"a": 0.3, "b": 0.6, EOS: 0.1}, "ab", memory=0)
    assert generate(lm, "b", logits_processor=[no_b], max_new_tokens=3) == ["baaa"]
    tokenizer = lm.to_transformers()[1]
    assert generate(lm, "a", stop_strings="bb", tokenizer=tokenizer) == ["abb"]


def test_a_streamer_gets_whole_characters():
    model, tokenizer = chain("né", "e 我", "们\n", "à").to_transformers()
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    model.generate(**tokenizer("n", return_tensors="pt"), streamer=streamer, max_new_tokens=20)
    assert "".join(streamer) == "ée 我们\nà"


def test_a_pipeline(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    model, tokenizer = LM.to_transformers()
    writer = pipeline("text-generation", model=model, tokenizer=tokenizer)
    found = writer(["a", "bba"], do_sample=False, batch_size=2)
    assert [entry["generated_text"] for (entry,) in found] == [greedy("a"), greedy("bba")]
    assert ORACLE.prob(writer("")[0]["generated_text"]) > 0
    assert "not supported" not in caplog.text


def test_text_that_spells_a_special_token_is_text():
    tokenizer = LM.to_transformers()[1]
    text = "<|end|> é <0xC3> ."
    ids = tokenizer(text).input_ids
    assert ids == [tokenizer.bos_token_id, *text.encode()]
    assert tokenizer.decode(ids, skip_special_tokens=True) == text


def test_named_symbols():
    assert generate(chain("a b", "<|end|>", "c", unit="token"), "a b") == ["a b<|end|>c"]
    tag = fstlm.Transducer.from_step(
        lambda state, byte: (("V" if byte in b"aeiou" else "C",), state), 0, unit=("byte", "token")
    )
    lm = chain("ab", "e") >> tag
    model, tokenizer = lm.to_transformers(symbols=["C", "V"])
    writer = pipeline("text-generation", model=model, tokenizer=tokenizer)
    assert writer("V")[0]["generated_text"] == "V C V"
    with pytest.raises(fstlm.Error, match="'N' is not one of"):
        tokenizer("V N")
    with pytest.raises(fstlm.Error, match="list them in symbols="):
        lm.to_transformers()
    with pytest.raises(fstlm.Error, match="'V'; add it to symbols="):
        lm.to_transformers(symbols=["C"])[0].generate(max_new_tokens=2)


def test_the_dummy_prefix_is_no_part_of_a_text_of_tokens():
    def rows(contexts):
        return [[0.0 if i == len(ids) else -math.inf for i in range(3)] for ids in contexts]

    lm = fstlm.from_logprobs(rows, [" a", " b"], eos=2, dummy_prefix=True, unit="token")
    model, tokenizer = lm.to_transformers()
    (ids,) = model.generate(**tokenizer("a", return_tensors="pt"), max_new_tokens=3)
    assert tokenizer.decode(ids, skip_special_tokens=True) == "a b"
    assert tokenizer.decode(ids[2:], skip_special_tokens=True) == " b"
    writer = pipeline("text-generation", model=model, tokenizer=tokenizer)
    assert writer("a")[0]["generated_text"] == "a b"


def test_bad_prompts():
    with pytest.raises(fstlm.Error, match="'ac' has probability zero"):
        generate(LM, ["a", "ac"])
    with pytest.raises(fstlm.Error, match="use the tokenizer"):
        LM.to_transformers()[0].generate(torch.tensor([[464]]))


def test_gpt2(gpt2):
    found = generate(gpt2, ["It was unfortun", "the United Sta"], max_new_tokens=3)
    assert found == ["It was unfortunate", "the United States"]


@pytest.mark.parametrize(
    ("stops", "unit", "expected"),
    [
        (["。", "and"], "byte", "猫。"),
        ("é a", "byte", "猫。café a"),
        (["狗"], "byte", "猫。café and"),
        (["。c"], "token", "猫。café"),
    ],
)
def test_stop_strings_in_any_script(stops, unit, expected):
    lm = chain("猫", "。", "café", " and", unit=unit)
    _, tokenizer = lm.to_transformers()
    assert generate(lm, "", stop_strings=stops, tokenizer=tokenizer) == [expected]
    assert generate(lm, "", stop_strings=stops, num_beams=2) == [expected]
