"""`fstlm train multihash`, and the other commands on its folders."""

import math

import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

import fstlm
from fstlm import grammars
from fstlm.cli import main
from fstlm.model import pipeline_of
from fstlm.neural import memory
from fstlm.neural.multihash import MultiHashFormer

SMALL = "--width 16 --feed-forward 16 --layers 5 --buckets 16 --length 16 --vocabulary 280"


def train(*arguments):
    return main(["train", "multihash", *" ".join(arguments).split()])


def weights(folder):
    return dict(MultiHashFormer.open(folder).named_parameters())


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("multihash")
    (home / "english.txt").write_text("The cat sat.\nThe dog didn't run.\n" * 20)
    (home / "russian.txt").write_text("Кошка спит.\nСобака спит.\n" * 20, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        assert train("english.txt -o base --steps 10 --learning-rate 0.05", SMALL) == 0
    return home


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def test_the_default_size_trains():
    assert train("english.txt -o default --steps 1 --batch-size 1") == 0
    assert fstlm.load("default").prefix_logprob("é") > -math.inf


def test_surprisal_through_treebank_runs_in_trees(capsys):
    text = "The dog didn't run."
    assert main(["surprisal", "--model", "base", "--grammar", "treebank", "--text", text]) == 0
    header, *rows = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    found = [dict(zip(header, row, strict=True)) for row in rows]
    assert [row["unit"] for row in found] == ["The", "dog", "did", "n't", "run", "."]
    lm = fstlm.load("base") >> grammars.treebank()
    expected = lm.surprisal([text, "The cat sat."])["surprisal_bits"][:6]
    assert [float(row["surprisal_bits"]) for row in found] == pytest.approx(expected, abs=1e-3)
    source = pipeline_of(lm).source
    assert source.pretrained.abilities.way == "tree"
    assert source.counts.tokens > 4 * source.counts.passes


def test_sampling(capsys):
    assert main(["sample", "--model", "base", "--seed", "1", "--max-symbols", "20"]) == 0
    expected = fstlm.load("base").sample(seed=1, max_symbols=20).decode(errors="replace")
    assert len(expected) > 3
    assert capsys.readouterr().out.startswith(expected[:-1])  # the last may be half a character


def test_the_seed_decides_the_weights():
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        assert train(f"english.txt -o {name} --steps 1 --learning-rate 0 --seed {seed}", SMALL) == 0
    a, b, c = (weights(name)["table.weight"] for name in "abc")
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


def test_expansion_and_resuming_it(capsys):
    more = "russian.txt --from base --add-tokens 10"
    assert train(more, "-o whole --steps 3") == 0
    assert "added 10 tokens" in capsys.readouterr().err
    old, new = (MultiHashFormer.open(name).signatures for name in ("base", "whole"))
    assert old.items() < new.items()
    assert len(new) == len(old) + 10
    assert train(more, "-o parts --steps 1") == train(more, "-o parts --steps 3 --resume") == 0
    assert train(more, "-o thawed --steps 1 --all-layers") == 0
    base, whole, parts, thawed = map(weights, ["base", "whole", "parts", "thawed"])
    for name in (name for name in base if base[name].numel() > 1):
        assert torch.equal(whole[name], parts[name])
        assert torch.equal(whole[name], base[name]) == (".layers.2." in name)
        assert not torch.equal(thawed[name], base[name])


def test_resuming_from_another_model_is_refused(capsys):
    assert train("english.txt --from base -o first --steps 1") == 0
    assert train("english.txt --from base -o second --steps 1") == 0
    assert train("english.txt --from first -o second --steps 2 --resume") == 1
    assert "another model to start from" in capsys.readouterr().err


def test_a_tokenizer_that_no_source_can_read_is_refused_before_training(capsys, home):
    backend = Tokenizer(models.BPE({"</s>": 0, "a": 1}, []))
    backend.decoder = decoders.CTC()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained("marked")
    assert train("english.txt --tokenizer marked -o unread --steps 1") == 1
    assert "CTC stage" in capsys.readouterr().err
    assert not (home / "unread").exists()


def test_expansion_with_a_tokenizer_from_a_folder():
    tokenizer = MultiHashFormer.open("base").tokenizer
    tokenizer.add_tokens(["Кошка"])
    tokenizer.save_pretrained("larger")
    assert train("russian.txt --from base --tokenizer larger -o borrowed --steps 1") == 0
    assert "Кошка" in MultiHashFormer.open("borrowed").signatures


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--preset 7b", "choose from"),
        ("--preset 3b-h4b16k", "GB of memory to train"),
        ("--preset 100m-h4b16k", "fewer or shorter rows"),
        ("--layers 100000000000000", "a smaller model"),
        ("--hashes 2 --buckets 4", "only 10 signatures"),
        ("--width 100", "multiple of twice heads"),
        ("--length 1", "at least 2"),
        ("--tokenizer base", "save_pretrained"),
        ("--add-tokens 5", "--from DIR"),
        ("--from nowhere", "holds no model"),
        ("--from base --width 8", "--width is for a new model"),
        ("--from base --vocabulary 300", "use --add-tokens"),
        ("--from base --add-tokens 0", "at least 1"),
        ("--from base --add-tokens 5 --tokenizer x", "drop one"),
        ("--from base --length 17", "sees 16 tokens"),
        ("--from base --length 0", "at least 1"),
        ("--from base -o ./base --overwrite", "same folder"),
    ],
)
def test_refusals(arguments, message, capsys, monkeypatch, home):
    monkeypatch.setattr(memory, "total_memory", lambda: 16 * 10**9)
    assert train("english.txt -o refused --steps 1 --device cpu", arguments) == 1
    assert message in capsys.readouterr().err
    assert not (home / "refused").exists()
