"""fstlm train numvalue, and what the other commands do with its folder."""

import json
import math

import pytest

import fstlm
from fstlm.cli import main
from fstlm.neural import learn_tokenizer
from fstlm.neural.numvalue import NumValue
from tests import tiny

SMALL = ["--width", "16", "--layers", "1", "--batch-size", "16"]
TEXT = "".join(f"Room {k} costs {k}.5 dollars.\n" for k in range(40))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rooms.txt").write_text(TEXT)


def train(*options, steps=2, output="model"):
    return main(["train", "numvalue", "-o", output, "--steps", str(steps), *options])


@pytest.mark.parametrize("form", [[], ["--form", "published"]], ids=str)
def test_training_on_tasks_and_using_the_result(form, capsys, tmp_path):
    options = [*SMALL, "--task", "max/integer", "--digits", "1", "--learning-rate", "0.02"]
    assert train(*options, *form, steps=10) == 0
    reports = json.loads((tmp_path / "model/fstlm.json").read_text())["fields"]["training"]
    assert reports["reports"][-1]["held_out"] < reports["reports"][0]["held_out"] - 1
    assert train(*options, "--resume", steps=11) == 0
    assert train(*options, "--resume", "--layers", "3", steps=12) == 1
    assert "num_hidden_layers=1, not 3" in capsys.readouterr().err
    assert main(["surprisal", "--model", "model", "--grammar", "treebank", "--text", "2, 3"]) == 0
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[2] for row in rows] == ["2", ",", "3"]
    assert all(0 < float(row[3]) < math.inf for row in rows)
    options = ["--prompt", "2 max 3 =", "--seed", "0", "--max-symbols", "5", "--json", " 3"]
    assert main(["sample", "--model", "model", *options]) == 0
    assert json.loads(capsys.readouterr().out).startswith(" 3")


def test_wrapping_a_checkpoint_on_a_corpus(capsys):
    learn_tokenizer(TEXT.splitlines(), 300).save_pretrained("base")
    base = tiny.network("llama", vocab_size=300, eos_token_id=0)
    base.save_pretrained("base")
    assert train("rooms.txt", "--model", "base") == 1
    assert "give --length 32 or less" in capsys.readouterr().err
    assert train("rooms.txt", "--model", "base", "--length", "32", "--encoder", "mlp") == 0
    trained = NumValue.open("model").backbone.model.embed_tokens.weight[:280]
    assert 0 < (trained - base.model.embed_tokens.weight[:280]).abs().max() < 1e-3
    assert fstlm.load("model", unit="token").transform("Room 1.")[1:] == ("Ġ1", "<num>", ".")

    again = "rooms.txt", "--model", "base", "--length", "32", "--encoder", "mlp", "--resume"
    assert train(*again, steps=3) == 0
    base.model.norm.weight.data += 1
    base.save_pretrained("base")
    assert train(*again, steps=4) == 1
    assert "another model to start from" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["rooms.txt", "--digits", "3"], "--digits has no use with a CORPUS"),
        (["--length", "3"], "--length has no use without a CORPUS"),
        (["--model", "base", "--width", "32"], "--width has no use with --model"),
        (["--max-digits", "3"], "--max-digits has no use without --encoder mlp"),
        (["--form", "closing", "--alignment", "2"], "alignment has no use in the closing form"),
        (["--width", "20"], "multiple of 16"),
        (["--width", "1600000"], "at most 8,192"),
        (["--layers", "0"], "--layers=0"),
        (["--task", "sum"], "there is no task 'sum'"),
        (["--model", "./missing"], "does not exist"),
        (["missing.txt"], "missing.txt"),
        (["rooms.txt", "--encoder", "mlp", "--max-digits", "1"], "a larger --max-digits"),
    ],
)
def test_bad_options_write_nothing(options, message, capsys, tmp_path):
    assert train(*options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "model").exists()
