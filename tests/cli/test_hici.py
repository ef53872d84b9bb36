"""`fstlm train hici`, and the other commands on what it writes."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from tokenizers import decoders

import fstlm
from fstlm.cli import main
from fstlm.neural import memory
from fstlm.neural.hici import HiCI, settings
from tests import tiny

SHORT = "--segment", "4", "--batch-size", "4"


@pytest.fixture
def command(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("corpus").write_text("The cat didn't sit.\nA dog ran.\n" * 20)

    def command(*arguments):
        capfd.readouterr()
        return main(arguments), *capfd.readouterr()

    return command


@pytest.fixture
def train(command):
    def train(*options, folder="model", steps=2):
        status, _, said = command(
            "train", "hici", "corpus", "-o", folder, "--steps", str(steps), *options
        )
        return status, said

    return train


def stored(folder="model"):
    return json.loads(Path(folder, "fstlm.json").read_text())["fields"]


def test_a_trained_model_scores_through_treebank_and_samples(train, command):
    assert train(*SHORT, "--learning-rate", "0.01", steps=60)[0] == 0
    Path("texts").write_text("The cat didn't sit.\nA cat ran.\n")
    status, out, _ = command("surprisal", "texts", "--model", "model", "--grammar", "treebank")
    table = pd.read_csv(io.StringIO(out), sep="\t")
    assert status == 0 and " ".join(table.word) == "The cat did n't sit . A cat ran ."
    assert table.surprisal_bits[1] < 1 < 3 < table.surprisal_bits[7] < 100
    status, out, _ = command("sample", "--model", "model", "--seed", "0")
    assert status == 0 and out.strip() in ("The cat didn't sit.", "A dog ran.")


def test_a_run_on_a_base_resumes_and_scores(train):
    tiny.save("base", "llama")
    Path("corpus").write_text("ab a abba b\n" * 40)
    options = "--base", "base", "--length", "100", "--interpolation", "2", *SHORT
    assert train(*options, steps=1)[0] == train(*options, "--resume")[0] == 0
    assert train(*options, folder="unbroken")[0] == 0
    resumed, unbroken = (HiCI.open(name).state_dict() for name in ("model", "unbroken"))
    assert all(map(torch.equal, resumed.values(), unbroken.values()))
    model, plan = stored()["model"], stored()["training"]["plan"]
    assert (model["lora_rank"], model["interpolation"], model["ends"]) == (8, 2, [1, 2])
    assert (plan["learning_rate"], plan["decay"], plan["weight_decay"]) == (2e-5, "constant", 0)
    # Within the first segment, two such steps leave it near the base with its positions halved.
    base = tiny.network("llama", rope_scaling={"rope_type": "linear", "factor": 2.0})
    expected = fstlm.load(base, tiny.byte_level()).logprob("ab")
    assert fstlm.load("model").logprob("ab") == pytest.approx(expected, abs=0.01)


def test_a_tokenizer_that_cannot_score_is_refused_before_the_training(train):
    tiny.byte_level(decoder=decoders.CTC()).save_pretrained("tokens")
    Path("corpus").write_text("ab a abba b\n" * 40)
    status, said = train("--tokenizer", "tokens", *SHORT)
    assert status == 1 and "CTC" in said and not Path("model").exists()


def test_a_published_form_trains_with_a_warning_and_cannot_score(train, command):
    status, said = train("--form", "whole", *SHORT)
    assert status == 0 and "warning: in the form 'whole' a token sees" in said
    status, out, said = command("surprisal", "--text", "A dog", "--model", "model")
    assert (status, out) == (1, "") and "not next-token probabilities" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *((["--preset", name], "GB of memory") for name in settings.PRESETS if name != "tiny"),
        (["--length", "100000000"], "use fewer or shorter rows"),
        (["--length", "32"], "only one segment of 32"),
        (["--length", "0"], "length=0 must be"),
        (["--segment", "-1"], "segment=-1 must be"),
        (["--segment", "9" * 30, "--prefix", "none", "--length", "8"], "must be at most"),
        (["--width", "7"], "multiple of heads"),
        (["--interpolation", "inf"], "positive number"),
        (["--base", "./absent"], "does not exist"),
        (["--base", "."], "has no config.json"),
        (["--base", ""], "does not exist"),
        (["--base", "./absent", "--vocabulary", "300"], "base model decides --vocabulary"),
    ],
    ids=str,
)
def test_bad_options_write_nothing(train, options, message, monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 16 << 30)
    status, said = train(*options)
    assert status == 1 and message in said and said.count("\n") == 1
    assert not Path("model").exists()
