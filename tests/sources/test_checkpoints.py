"""Real checkpoints, each against one plain pass over the tokenizer's own tokens."""

import re

import pytest
import torch

import fstlm
from fstlm.model import pipeline_of

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def assert_near_one_tokenization(lm, text, given, ids, **encoder):
    """The sum holds the tokenizer's own path, and on plain English little else."""
    with torch.no_grad():
        key = "decoder_input_ids" if encoder else "input_ids"
        logits = (
            pipeline_of(lm).source.model(**{key: torch.tensor([given + ids])}, **encoder).logits
        )
    steps = logits[0, len(given) - 1 : -1].double().log_softmax(-1)
    own = float(steps[range(len(ids)), ids].sum())
    assert own - 1e-3 < lm.prefix_logprob(text) < own + 0.1


@pytest.mark.parametrize("name", ["EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M"])
def test_base_models(name):
    lm = fstlm.load(name, revision="main", device="cpu")
    source = pipeline_of(lm).source
    text = "The owls hunt at night"
    assert_near_one_tokenization(lm, text, [0], source.tokenizer.original.encode(text))
    assert source.pretrained.abilities.way == "tree"
    assert re.fullmatch("[0-9a-f]{40}", source.revision)


def test_a_chat():
    lm = fstlm.load("HuggingFaceTB/SmolLM2-135M-Instruct", prompt=QUESTION, device="cpu")
    tokenizer = pipeline_of(lm).source.tokenizer.original
    given = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_dict=True)
    text = "The capital of France is Paris"
    assert_near_one_tokenization(lm, text, given["input_ids"], tokenizer.encode(text))
    assert lm.next_logprobs("The capital of France is ").top(1)[0][0] == b"P"


def test_an_encoder_and_decoder():
    prompt, text = "translate English to German: The house is small.", "Das Haus ist klein."
    lm = fstlm.load("google/flan-t5-small", prompt=prompt, device="cpu")
    tokenizer = pipeline_of(lm).source.tokenizer.original
    given = torch.tensor([tokenizer.encode(prompt)])
    assert_near_one_tokenization(lm, text, [0], tokenizer.encode(text)[:-1], input_ids=given)
    assert lm.next_logprobs("").top(1)[0][0] == b"D"
    other = lm.with_prompt("translate English to French: The house is small.")
    assert other.prefix_logprob("La maison") > lm.prefix_logprob("La maison") + 3
