"""The faster products give what the model's own layers give, and leave those as they were."""

from copy import deepcopy

import peft
import pytest
import torch
from torch.nn.utils.parametrizations import weight_norm

import fstlm
from fstlm.model import pipeline_of
from fstlm.sources.huggingface import packing, products
from tests import tiny
from tests.sources.test_architectures import TABLE, assert_plain, load

pytestmark = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="they need MKL")


@pytest.fixture(autouse=True)
def every_layer_is_large(monkeypatch):
    monkeypatch.setattr(products, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr(products, "_BLOCK", 7)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_loaded_model_equals_the_saved_one(architecture, tmp_path, monkeypatch):
    model = tiny.save(tmp_path, architecture)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(tmp_path)
    lm = fstlm.load(tmp_path, device="cpu")
    assert_plain(model, lm)

    def refuse(*_):
        raise AssertionError("a layer's own product ran")

    monkeypatch.setattr(torch.nn.Linear, "forward", refuse)
    monkeypatch.setattr(products.Conv1D, "forward", refuse)
    pipeline_of(lm).source.pretrained.network(input_ids=torch.tensor([[1, 2, 3]]))


@pytest.mark.parametrize("layer", [torch.nn.Linear(40, 70), products.Conv1D(70, 40)])
def test_a_packed_layer_stands_in_for_the_original(layer):
    packed, x = packing.PackedLinear(layer), torch.linspace(-1, 1, 240).view(3, 2, 40)
    for given in x, x[:, 1:], x.transpose(0, 1):
        torch.testing.assert_close(packed(given), layer(given.contiguous()))
    assert packed(x[:, :0]).shape == (3, 0, 70)
    assert torch.equal(packed.weight, layer.weight)


@pytest.mark.parametrize("row", ["t5", "mamba", "bloom", "sliding experts"])
def test_architectures_that_read_their_weights_can_be_packed(row):
    model = tiny.network(TABLE[row][0], **TABLE[row][1])
    packed = deepcopy(model)
    packing.arrange(packed)
    assert any(isinstance(module, packing.PackedLinear) for module in packed.modules())
    assert_plain(model, load(packed))


def test_a_build_that_cannot_pack_keeps_its_layers(monkeypatch):
    monkeypatch.setattr(packing, "_operation", lambda _: torch.ops.mkldnn.missing)
    model = tiny.network("llama")
    packing.arrange(model)
    assert type(model.lm_head) is torch.nn.Linear


def test_layers_are_as_they_were_after_an_error():
    ours, theirs = torch.nn.Linear(4, 9), torch.nn.Linear(4, 9)
    theirs.forward = own = lambda x: x
    with pytest.raises(RuntimeError), products.short_products([ours, theirs]):
        assert theirs.forward is own
        ours(torch.ones(2, 5))
    assert "forward" not in vars(ours)
    assert theirs.forward is own


def test_a_users_model_keeps_its_weights_and_modules():
    model = tiny.network("gpt2")

    def state():
        weights = [(x.data_ptr(), x.stride()) for x in model.parameters()]
        return weights, [(x, "forward" in vars(x)) for x in model.modules()]

    before = state()
    assert_plain(model, fstlm.load(model, tiny.byte_level()))
    assert state() == before


def test_a_compiled_model_is_left_to_its_compiler():
    model = tiny.network("llama")
    assert products.large_layers(model)
    assert not products.large_layers(torch.compile(model, backend="eager"))


def test_a_model_with_a_compiled_part_is_left_to_its_compiler():
    model = tiny.network("llama")
    model.model.layers[0].compile(backend="eager")
    assert not products.large_layers(model)


def test_a_layer_may_change_its_class_after_loading():
    model = tiny.network("gpt2")
    lm = fstlm.load(model, tiny.byte_level())
    weight_norm(model.transformer.h[0].attn.c_proj)  # square, so its transpose would fit too
    assert_plain(model, lm)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_an_adapter_may_change_a_layers_class_during_a_pass():
    config = peft.LoraConfig(
        target_modules=[], target_parameters=["attn.c_proj.weight"], init_lora_weights=False
    )
    model = peft.get_peft_model(tiny.network("gpt2"), config).eval()
    assert_plain(model, fstlm.load(model, tiny.byte_level()))


def test_a_layer_may_have_no_weight_until_it_is_called():
    model = tiny.network("llama")
    layer = model.model.layers[0].mlp.up_proj
    packed = layer.weight.detach()
    del layer.weight
    layer.register_forward_pre_hook(lambda x, _: setattr(x, "weight", packed))
    assert_plain(model, fstlm.load(model, tiny.byte_level()))


def test_a_forward_that_is_set_during_a_pass_stays():
    layer = torch.nn.Linear(4, 9)
    with products.short_products([layer]):
        layer.forward = own = lambda x: x
    assert layer.forward is own


def test_a_layer_still_takes_its_input_by_name():
    layer, x = torch.nn.Linear(4, 9), torch.ones(2, 4)
    expected = layer(x)
    with products.short_products([layer]):
        torch.testing.assert_close(layer(input=x), expected)
