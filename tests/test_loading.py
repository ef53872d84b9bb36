"""Prompts, models in memory, adapters, and the other keywords of `load`."""

import json
import math
import tomllib
from pathlib import Path

import peft
import pytest
import torch
from packaging.requirements import Requirement
from transformers import AutoModelForCausalLM

import fstlm
from fstlm import grammars
from fstlm.cli import main
from fstlm.model import pipeline_of
from fstlm.sources.huggingface import hub
from tests import tiny
from tests.sources.test_architectures import TABLE, assert_plain, way_of
from tests.sources.test_tokenizers import enumerate_texts, network, sentencepiece_bpe

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}b{% endif %}"
)


@pytest.mark.parametrize(
    ("prompt", "opening", "begins"),
    [
        ("", "<s>", True),
        ("A b", "<s> ▁A ▁ b", False),
        ([9, 8], "<s> ▁A b", False),
        ([0, 0, 9, 1], "<s> ▁A </s>", True),
        ([{"role": "user", "content": "A"}], "<s> ▁A </s> ▁ b", True),
        ([{"role": "assistant", "content": "A"}], "<s> ▁A", False),
    ],
)
def test_a_prompt_has_one_bos_and_is_no_part_of_the_output(prompt, opening, begins):
    tokenizer = sentencepiece_bpe()
    tokenizer.chat_template = TEMPLATE
    model = network(tokenizer)

    def decode(ids):
        return tokenizer.decode(ids) if begins else tokenizer.decode([8, *ids])[1:]

    ids = tokenizer.convert_tokens_to_ids(opening.split())
    expected = enumerate_texts(model, tokenizer, 3, decode, ids)
    lm = fstlm.load(model, tokenizer, prompt=prompt, threshold=0)
    later = (fstlm.load(model, tokenizer, threshold=0) >> grammars.lowercase()).with_prompt(prompt)
    for text in ("A", " A", "Ab"):
        assert lm.logprob(text) == pytest.approx(math.log(expected[text]), abs=1e-4)
        assert later.logprob(text.lower()) == pytest.approx(math.log(expected[text]), abs=1e-4)


@pytest.mark.parametrize("architecture", ["gpt2", "bloom"])
def test_the_prompt_survives_when_the_window_restarts(architecture):
    model = tiny.network(architecture, max_position_embeddings=10)
    lm = fstlm.load(model, tiny.byte_level(), prompt="ab a", unit="token")
    tokens = list("abbabaabbbabaaab")
    seen, expected = [], []
    for token in tokens:
        with torch.no_grad():
            logits = model(torch.tensor([[0, 7, 8, *seen]])).logits[0, -1]
        expected.append(float(logits[[4, 5, 6, 7, 8, 1, 2]].log_softmax(0)["ab".index(token)]))
        seen.append(4 + "ab".index(token))
        if len(seen) > 7:
            seen = seen[-4:]
    assert list(lm.symbol_logprobs(tokens)) == pytest.approx(expected, abs=1e-4)


def test_models_with_different_prompts_do_not_disturb_each_other():
    model = tiny.network()
    first = fstlm.load(model, tiny.byte_level(), prompt="ab")
    before = first.logprob("b a")
    assert_plain(model, first.with_prompt("bb"), opening=(0, 5, 5))
    assert_plain(model, first.with_prompt(None))
    assert_plain(model, first, opening=(0, 7))
    assert first.logprob("b a") == pytest.approx(before, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "b" * 62}, "takes 64 tokens, and .* has room for 63"),
        ({"prompt": "A z"}, "cannot spell 'z' in the prompt"),
        ({"prompt": "</s>"}, "cannot spell '<' in the prompt"),
        ({"prompt": b"A"}, "must be a str"),
        ({"prompt": ["A"]}, "must be a str"),
        ({"prompt": [99]}, "token id 99"),
        ({"prompt": [{"role": "user", "content": "A"}]}, "no chat template"),
        ({"dtype": "bfloat16"}, "does not change a model"),
        ({"dtype": "int8"}, "must be one of"),
        ({"device": "toaster"}, "cannot use device='toaster'"),
        ({"revision": "main"}, "no revisions"),
        ({"tokenizer": None}, "needs its tokenizer"),
        ({"tokenizer": "gpt2"}, "AutoTokenizer"),
    ],
)
def test_bad_arguments(options, message):
    tokenizer = sentencepiece_bpe()
    with pytest.raises(fstlm.Error, match=message):
        fstlm.load(network(tokenizer), **{"tokenizer": tokenizer} | options)


def test_a_prompt_is_not_cut_by_a_tokenizer_that_skips_strange_characters():
    with pytest.raises(fstlm.Error, match="cannot spell 'z' in the prompt"):
        fstlm.load(tiny.network(), tiny.byte_level(), prompt="abz")


def test_an_encoder_needs_an_input_that_fits():
    model = tiny.network("bart", **TABLE["bart"][1])
    with pytest.raises(fstlm.Error, match="give its input as prompt"):
        fstlm.load(model, tiny.byte_level())
    with pytest.raises(fstlm.Error, match="takes 65 tokens"):
        fstlm.load(model, tiny.byte_level(), prompt="b" * 65)


def test_only_checkpoints_take_prompts():
    with pytest.raises(fstlm.Error, match="takes no prompt"):
        fstlm.from_function(lambda _: {fstlm.EOS: 1}, ["a"]).with_prompt("a")


@pytest.mark.parametrize("architecture", ["gpt2", "bloom"])
def test_the_users_model_and_tokenizer_are_left_as_they_are(architecture):
    model = tiny.network(architecture, hidden_dropout=0.5).double().train()
    model.get_input_embeddings().eval()
    tokenizer = tiny.byte_level()
    tokenizer.backend_tokenizer.enable_truncation(2)
    modes = [module.training for module in model.modules()]
    pipeline = tokenizer.backend_tokenizer.to_str()
    lm = fstlm.load(model, tokenizer, prompt="bbb", device="cpu", dtype=torch.float64)
    found = lm.logprob("ab a")
    assert [module.training for module in model.modules()] == modes
    assert model.dtype == torch.float64
    assert not any(module._forward_pre_hooks for module in model.modules())
    assert tokenizer.backend_tokenizer.to_str() == pipeline
    assert_plain(model.eval(), lm, opening=(0, 5, 5, 5))
    assert lm.with_prompt("bbb").logprob("ab a") == pytest.approx(found, abs=1e-5)


def test_results_follow_a_model_that_is_trained_or_converted():
    model = tiny.network()
    lm = fstlm.load(model, tiny.byte_level())
    before = lm.logprob("ab")
    model(torch.tensor([[0, 7, 1]]), labels=torch.tensor([[0, 7, 1]])).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert lm.logprob("ab") > before + 0.01
    assert_plain(model, lm)
    assert_plain(model.double(), lm)


CAUSAL = {"task_type": "CAUSAL_LM"}
LORA = {"r": 2, "init_lora_weights": False, "target_modules": ["q_proj", "v_proj"]} | CAUSAL
ADAPTERS = {
    "LoRA": peft.LoraConfig(**LORA),
    "activated LoRA": peft.LoraConfig(**LORA, alora_invocation_tokens=[7, 7]),
    "prompt tuning": peft.PromptTuningConfig(num_virtual_tokens=3, **CAUSAL),
    "prefix tuning": peft.PrefixTuningConfig(num_virtual_tokens=3, **CAUSAL),
}


@pytest.mark.filterwarnings("ignore::UserWarning:peft", "ignore:.*square of a text")
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_adapters(adapter):
    model = peft.get_peft_model(tiny.network("llama"), ADAPTERS[adapter]).eval()
    lm = fstlm.load(model, tiny.byte_level(), threshold=0)
    assert way_of(lm) == ("tree" if adapter == "LoRA" else "padded")
    assert_plain(model, lm)
    adapted = lm.logprob("abab")
    with model.disable_adapter():
        bare = lm.logprob("abab")
    expected = fstlm.load(tiny.network("llama"), tiny.byte_level(), threshold=0).logprob("abab")
    assert bare == pytest.approx(expected, abs=1e-4)
    assert abs(adapted - bare) > 1e-3


@pytest.mark.filterwarnings("ignore:.*square of a text")
def test_virtual_tokens_take_up_positions():
    model = peft.get_peft_model(tiny.network(), ADAPTERS["prompt tuning"])
    assert math.isfinite(fstlm.load(model, tiny.byte_level()).logprob("b" * 70))


def test_float32_is_the_default_on_a_cpu_whatever_was_saved(tmp_path):
    model = tiny.save(tmp_path, "llama").to(torch.bfloat16)
    model.save_pretrained(tmp_path)
    assert pipeline_of(fstlm.load(tmp_path, device="cpu")).source.model.dtype == torch.float32
    for dtype in ("bfloat16", "auto"):
        lm = fstlm.load(tmp_path, device="cpu", dtype=dtype)
        assert pipeline_of(lm).source.model.dtype == torch.bfloat16
        assert_plain(model, lm, tolerance=0.1)


def test_a_checkpoints_code_runs_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    folder, sign = tmp_path / "custom", tmp_path / "ran"
    model = tiny.save(folder)
    (folder / "own.py").write_text(
        "from transformers import GPT2Config, GPT2LMHeadModel\n"
        f"open({str(sign)!r}, 'w').close()\n"
        "class Config(GPT2Config):\n    model_type = 'own'\n"
        "class Model(GPT2LMHeadModel):\n    config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config["model_type"] = "own"
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(fstlm.Error, match="pass trust_remote_code=True"):
        fstlm.load(folder)
    with pytest.raises(fstlm.Error, match="True or False"):
        fstlm.load(folder, trust_remote_code="no")
    assert not sign.exists()
    assert_plain(model, fstlm.load(folder, trust_remote_code=True, device="cpu"))
    assert sign.exists()


def test_counting_weights_runs_only_the_code_of_the_revision_asked_for(monkeypatch):
    asked, config = [], tiny.network().config
    config.auto_map = {"AutoModelForCausalLM": "own.Model"}
    fetch = "transformers.dynamic_module_utils.get_class_from_dynamic_module"
    monkeypatch.setattr(fetch, lambda *_, **options: asked.append(options) or type(tiny.network()))
    options = {"revision": "abc", "trust_remote_code": True, "local_files_only": False}
    count = hub._count_weights(AutoModelForCausalLM, config, "some/model", options)
    assert asked == [options] and count == tiny.network().num_parameters()


def test_a_trained_folder_takes_no_keywords_of_a_checkpoints(tmp_path):
    (tmp_path / "data").write_text("a b\n")
    assert (
        main(["train", "ngram", str(tmp_path / "data"), "-o", str(tmp_path / "m"), "--order", "2"])
        == 0
    )
    with pytest.raises(fstlm.Error, match="takes no prompt"):
        fstlm.load(tmp_path / "m", prompt="a")


def test_a_gguf_file_that_is_missing_or_has_no_library_to_run_it(tmp_path, monkeypatch):
    with pytest.raises(fstlm.Error, match="does not exist"):
        fstlm.load(tmp_path / "model.gguf")
    (tmp_path / "model.gguf").touch()
    monkeypatch.setattr("fstlm.loading.find_spec", lambda _: None)
    with pytest.raises(fstlm.Error, match="pip install llama-cpp-python"):
        fstlm.load(tmp_path / "model.gguf")


@pytest.mark.parametrize(("python", "is_needed"), [("3.14", True), ("3.15", False)])
def test_pynini_is_needed_only_where_it_has_a_wheel(python, is_needed):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    (pynini,) = (Requirement(x) for x in project["dependencies"] if x.startswith("pynini"))
    machine = {"sys_platform": "linux", "platform_machine": "x86_64", "python_version": python}
    assert pynini.marker.evaluate(machine) == is_needed


def test_a_broken_folder_is_explained(tmp_path):
    tokenizer = sentencepiece_bpe()
    network(tokenizer).save_pretrained(tmp_path)
    with pytest.raises(fstlm.Error, match="tokenizer"):
        fstlm.load(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["vocab_size"] += 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(fstlm.Error, match="do not have the shapes"):
        fstlm.load(tmp_path)
