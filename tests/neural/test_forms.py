"""A model takes the form of the run that it resumes, and keeps its own if that is refused."""

import pytest
import torch

import fstlm
from fstlm.neural import Corpus, Schedule, train
from tests.neural import hici_models, test_multihash, test_multihash_chain, test_numvalue

MODELS = {
    "multihash": (test_multihash.random_model, test_multihash_chain.chain_model),
    "hici": (lambda: hici_models.small(form="shifted"), hici_models.small),
    "numvalue": (test_numvalue.make, lambda: test_numvalue.make(form=None)),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_refused_resume_leaves_the_model_as_it_was(kind, tmp_path):
    published, model = (make() for make in MODELS[kind])
    data = Corpus(["a a"] * 9, model.tokenizer, 6, ["a"])
    train(published, data, Schedule(steps=1), tmp_path)
    settings, weights = model._settings(), model.state_dict()
    before = fstlm.load(model).logprob("a a a a a")
    with pytest.raises(fstlm.Error, match="seed=0, not 1"):
        train(model, data, Schedule(steps=2, seed=1), tmp_path, resume=True)
    assert model._settings() == settings != published._settings()
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert fstlm.load(model).logprob("a a a a a") == before
