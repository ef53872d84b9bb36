"""`fstlm train ngram`, and the folders that it writes."""

import gzip
import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fstlm
from fstlm import storage
from fstlm.cli import main
from tests import DATA

FIXTURE = DATA / "bigram.v1"  # fitted to the one record AAC
LINES = ["The cat sat.", "The café closed."]


@pytest.fixture
def train(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)

    def train(data, *options, folder="model", order=3):
        Path("data").write_bytes(data.encode() if isinstance(data, str) else data)
        status = main(["train", "ngram", "data", "-o", folder, "--order", str(order), *options])
        return status, capfd.readouterr().err

    return train


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "copy"))


def snapshot(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_version_1_opens():
    # Witten-Bell's unigrams are 3/7 for A, and 2/7 each for C and the end.
    a_first, a_after_a, c_after_a = (1 + 3 / 7) / 2, (1 + 2 * 3 / 7) / 4, (1 + 2 * 2 / 7) / 4
    lm = fstlm.load(FIXTURE)
    assert np.exp(lm.symbol_logprobs("AAC")) == pytest.approx([a_first, a_after_a, c_after_a])
    assert math.exp(lm.next_logprobs("C")[fstlm.EOS]) == pytest.approx((1 + 2 / 7) / 2)
    assert lm.prefix_logprob("G") == -math.inf
    tokens = fstlm.load(FIXTURE, unit="token")
    assert math.exp(tokens.prefix_logprob(("A",))) == pytest.approx(a_first)


@pytest.mark.parametrize("order", [1, 3, 32])
def test_a_model_of_text_equals_the_fitted_one_and_scores_any_byte(train, order):
    assert train("\r\n\r\n".join(LINES), order=order)[0] == 0
    fitted, loaded = fstlm.fit_ngram(LINES, order, symbols=range(256)), fstlm.load("model")
    for text in [*LINES, b"The \0\xff dog", ""]:
        assert -math.inf < loaded.logprob(text) == fitted.logprob(text)


def test_fasta_is_detected(train):
    status, err = train(gzip.compress(b"\xef\xbb\xbf\n;old\n>a b\r\natg\r\nGC\r\n>a\r\nGGN"))
    assert (status, "FASTA records: 2; alphabet: ACGNT" in err) == (0, True)
    assert fstlm.load("model").logprob("ATGN") == fstlm.fit_ngram(["ATGGC", "GGN"], 3).logprob(
        "ATGN"
    )


@pytest.mark.parametrize("text", ["> Quoted.\nA reply, too.\n", f"Genes\n>a\n{'ACGT' * 9}\n"])
def test_a_doubtful_format_must_be_named(train, text):
    status, err = train(text)
    assert (status, "--format text" in err, os.path.exists("model")) == (1, True, False)
    assert "alphabet: every byte" in train(text, "--format", "text")[1]


def test_other_commands_take_the_folder(train, capfd):
    train("\n".join(LINES))
    assert main(["surprisal", "--model", "model", "--text", "The dog"]) == 0
    expected = fstlm.fit_ngram(LINES, 3, symbols=range(256)).surprisal("The dog").surprisal_bits
    assert capfd.readouterr().out.endswith(f"dog\t{expected[1]:.6f}\n")


def test_opening_one_imports_no_torch():
    code = f"import sys, fstlm; fstlm.load({str(FIXTURE)!r}); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stdout == "False\n", done.stderr


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        ("a", {"order": 0}, "--order=0 must be from 1 to 32"),
        ("a", {"order": 33}, "--order=33"),
        ("a", {"folder": "data"}, "it is no folder"),
        ("a", {"folder": "."}, "holds 'data'"),
        ("a", {"folder": ""}, "name is empty"),
        ("a", {"folder": "no/model"}, "'no' does not exist"),
        (" \n", {}, "has no text"),
        (gzip.compress(b"a")[:-3], {}, "damaged gzip"),
    ],
)
def test_refusals_write_nothing(train, data, arguments, message):
    status, err = train(data, **arguments)
    assert (status, message in err, os.listdir()) == (1, True, ["data"]), err


def test_training_again_replaces_the_model(train):
    os.mkdir("model")
    train("old")
    train("new")
    train("new", folder="fresh")
    assert snapshot("model") == snapshot("fresh")


@pytest.mark.parametrize("manifest", ['{"mine": 1}', "another kind"])
def test_another_manifest_is_not_replaced(train, manifest):
    storage.write_folder("model", "other", 1, storage.Contents({}, {"x": np.ones(1)}))
    if manifest != "another kind":
        Path("model/fstlm.json").write_text(manifest)
    before = snapshot("model")
    assert train("new")[0] == 1
    assert snapshot("model") == before


@pytest.mark.parametrize("failing", ["arrays", "fstlm.json"])
def test_an_interrupted_write_changes_nothing(train, monkeypatch, failing):
    train("old")
    before, replace_file = snapshot("model"), storage.replace_file

    def interrupted(path, data):
        if path.name.startswith(failing):
            raise KeyboardInterrupt
        replace_file(path, data)

    monkeypatch.setattr(storage, "replace_file", interrupted)
    assert train("new")[0] == train("new", folder="fresh")[0] == 130
    assert snapshot("model") == before
    assert not os.path.exists("fresh")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*upgrade fstlm"),
        ({"kind": "future"}, "'future'.*upgrade fstlm"),
        ({"version": "1"}, "damaged"),
        ({"format": None}, "not written by fstlm train"),
        ({"sha256": "../elsewhere"}, "damaged"),
        ({"fields": {"order": 3}}, "damaged: its order"),
    ],
)
def test_other_manifests(copy, change, message):
    manifest = copy / "fstlm.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(fstlm.Error, match=message):
        fstlm.load(copy)


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_files_that_are_cut_changed_or_lost(copy, pattern):
    (path,) = copy.glob(pattern)
    data = path.read_bytes()
    for damaged in (b"", data[: len(data) // 2], data[:-1] + b"\1", None):
        path.unlink() if damaged is None else path.write_bytes(damaged)
        with pytest.raises(fstlm.Error, match="is damaged"):
            fstlm.load(copy)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("symbols", lambda a: a[::-1].copy()),
        ("sizes", lambda a: a + 1),
        ("keys", lambda a: a + 1000),
        ("keys", lambda a: a.astype(float)),
        ("probabilities", lambda a: a * math.nan),
        ("weights", lambda a: -a),
    ],
)
def test_arrays_that_are_no_model(copy, name, change):
    fields, arrays = storage.read_folder(str(copy), "ngram", 1)
    changed = storage.Contents(fields, arrays | {name: change(arrays[name])})
    storage.write_folder(str(copy), "ngram", 1, changed)
    with pytest.raises(fstlm.Error, match="is damaged"):
        fstlm.load(copy)
