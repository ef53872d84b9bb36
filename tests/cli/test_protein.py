"""`fstlm protein`, mostly on a model whose bases are uniform, so that codons can be counted."""

import gzip
import io
import math
import os
from collections import defaultdict
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
from Bio.Seq import translate

import fstlm
from fstlm.cli import main

GOES_ON = 0.96
FASTA = ">one first\nMAL\nW*\n>two\nMR\n"


def bits(*codons):
    return pytest.approx([-math.log2(n * (GOES_ON / 4) ** 3) for n in codons], abs=1e-5)


def uniform(letters):
    following = dict.fromkeys(letters, GOES_ON / len(letters)) | {fstlm.EOS: 1 - GOES_ON}
    return fstlm.from_function(lambda _: following, list(letters), memory=0)


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """A model that is no folder is uniform over the letters of its name."""
    load = fstlm.load
    monkeypatch.setattr(
        fstlm, "load", lambda name, **kw: load(name, **kw) if os.path.isdir(name) else uniform(name)
    )
    monkeypatch.chdir(tmp_path)

    def run(data, *options, model="ACGT"):
        Path("in.faa").write_bytes(data.encode() if isinstance(data, str) else data)
        status = main(["protein", "in.faa", "--model", model, *options])
        out, err = capfd.readouterr()
        assert bool(out) == (status == 0 and "-o" not in options)
        table = pd.read_csv(io.StringIO(out), sep="\t", keep_default_na=False) if out else None
        return table, err

    return run


def test_a_row_a_residue(run):
    table, _ = run(FASTA)
    assert table.drop(columns="surprisal_bits").to_dict("list") == {
        "record_id": [0] * 5 + [1] * 2,
        "name": ["one"] * 5 + ["two"] * 2,
        "position": [1, 2, 3, 4, 5, 1, 2],
        "residue": list("MALW*MR"),
    }
    assert list(table.surprisal_bits) == bits(1, 4, 6, 1, 3, 1, 6)


@pytest.mark.parametrize("frame", ["1", "3"])
def test_the_likeliest_coding_sequence(run, frame):
    gene = "ATGGCTCTGTGGTAA"
    Path("genes.txt").write_text(f"{'CC' * (frame == '3')}{gene}\n" * 20)
    assert main(["train", "ngram", "genes.txt", "-o", "genes", "--order", "4"]) == 0
    options = ">one\nMALW*\n", "--coding-sequence", "--frame", frame, "--max-error", "0.1"
    table, _ = run(*options, model="genes")
    assert list(table.codon) == ["ATG", "GCT", "CTG", "TGG", "TAA"]
    assert list(table.error_bits) == [0] * 5
    assert list(run(*options, "--per", "sequence", model="genes")[0].coding_sequence) == [gene]


def test_a_protein_that_the_model_cannot_write_has_no_coding_sequence(run):
    table, _ = run(">a\nKF\n>b\nK\n", "--coding-sequence", "--per", "sequence", model="AC")
    assert list(table.coding_sequence) == ["", "AAA"]


def test_a_row_a_sequence(run):
    run(FASTA, "--per", "sequence", "--add-stop", "-o", "out.tsv")
    table = pd.read_csv("out.tsv", sep="\t")
    assert table.iloc[:, :3].values.tolist() == [[0, "one", 5], [1, "two", 3]]
    totals = [sum(bits(1, 4, 6, 1, 3).expected), sum(bits(1, 6, 3).expected)]
    assert list(table.surprisal_bits) == pytest.approx(totals)
    assert list(table.bits_per_residue) == pytest.approx([totals[0] / 5, totals[1] / 3])


@pytest.mark.parametrize(
    ("options", "codons"),
    [
        (["--table", "Vertebrate Mitochondrial"], (2, 2, 4, 2)),
        (["--table", "11", "--alternative-starts"], (7, 1, 3, 1)),
        (["--frame", "3"], (GOES_ON**2, 1, 3, 1)),
    ],
)
def test_options_of_the_grammar(run, options, codons):
    assert list(run(">a\nMW*M", *options)[0].surprisal_bits) == bits(*codons)


@pytest.mark.parametrize(
    "data",
    [
        FASTA.lower().rstrip(),
        FASTA.replace("\n", "\r\n"),
        FASTA.replace("\n", "\r"),
        FASTA.replace("\n", " \n\n ").replace("MAL", "M A\tL"),
        "\n;a comment\n" + FASTA.replace(">two", ";another\n> two"),
        FASTA.replace(">", "\ufeff>"),
        FASTA.encode("utf-16"),
        gzip.compress(FASTA[:10].encode()) + gzip.compress(FASTA[10:].encode()),
    ],
)
def test_ways_to_write_one_file(run, data):
    pd.testing.assert_frame_equal(run(data)[0], run(FASTA)[0])


def test_repeated_and_empty_ids_keep_their_rows(run):
    table, _ = run(">a\nM\n>a\nW\n>\nL\n")
    assert table[["record_id", "name"]].values.tolist() == [[0, "a"], [1, "a"], [2, ""]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        *(
            (f">a\nM\n>b\nMK\n{x}", [], f"2 (b) of 'in.faa' has '{x}' at position 3")
            for x in "XBZJUO-."
        ),
        (">a\nMX", ["--skip-unscorable"], "has 'X' at position 2"),
        (">a\nMK1", [], "has '1' at position 3"),
        (">a\nMß", [], "has 'ß' at position 2"),
        (">a\nMK>b\nMK", [], "start each header on a new line"),
        (">a\n>b\nMK", [], "record 1 (a) of 'in.faa' has no sequence"),
        ("MKV\n>a\nMK", [], "is not FASTA"),
        ("", [], "has no text"),
        (">a\natggcc", [], "looks like DNA"),
        (">a\nMK\n>b\nAUGGCCRAUGGCCNAUGGCCUAA", [], "record 2 (b) of 'in.faa' looks like DNA"),
        (">a\nMK*", ["--table", "28"], "stop at position 3"),
        (">a\nMK", ["--table", "27", "--add-stop"], "stop at position 3"),
        (FASTA, ["--table", "7"], "no NCBI genetic code"),
        (FASTA, ["--frame", "0"], "must be 1, 2 or 3"),
        (FASTA, ["--threshold", "2"], "from 0 to 1"),
        (FASTA, ["--seed", "-1"], "whole number"),
        (FASTA, ["-o", "in.faa"], "would overwrite an input"),
    ],
)
def test_refusals_come_before_the_model_is_loaded(run, monkeypatch, data, options, message):
    monkeypatch.delattr(fstlm, "load")
    table, err = run(data, *options)
    assert table is None
    assert message in err
    assert err.count("\n") == 1


def test_skipping_keeps_the_others_numbers(run):
    table, err = run(">a\nMX\n>b\nW", "--skip-unscorable")
    assert list(table.record_id) == [1]
    assert "left out 1 of 2 records" in err


def test_peptides_that_look_like_dna(run):
    assert list(run(">a\nCAT", "--amino-acids")[0].surprisal_bits) == bits(2, 4, 4)
    assert list(run(">a\nCAT\n>b\nW")[0].surprisal_bits) == bits(2, 4, 4, 1)


@pytest.mark.parametrize("letters", ["ACDEFGHIKLMNPQRSTVWY", "the quick brown fox", "01"])
def test_a_model_of_something_else_is_refused(run, letters):
    table, err = run(FASTA, model="".join(dict.fromkeys(letters)))
    assert table is None
    assert "is no model of DNA" in err


def test_an_impossible_residue_gets_a_warning(run):
    table, err = run(">a\nMPM", model="aug")
    assert list(table.surprisal_bits == math.inf) == [False, True, True]
    assert "inf from position 2" in err


def test_a_hugging_face_model_with_tokens_across_codons(run):
    import torch
    from tokenizers import Tokenizer, decoders, models
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    tokens = ["</s>", "AT", "GG", "CT", "GC", "TG", "GGCA", "ATGGC"]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    backend.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained("model")
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "initializer_range": 0.3}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=8, bos_token_id=0, eos_token_id=0, **sizes))
    model.eval().save_pretrained("model")

    # Any three tokens hold two codons. Each row's mass is shared out once, whatever follows an end.
    rows = torch.tensor([(0, *row) for row in product(range(8), repeat=3)])
    with torch.no_grad():
        steps = model(rows).logits[:, :-1].softmax(-1).gather(2, rows[:, 1:, None])
    masses = defaultdict(float)
    for row, mass in zip(rows.tolist(), steps.prod(1).flatten().tolist(), strict=True):
        dna = "".join(tokens[i] for i in row[1:]).split("</s>")[0]
        for length in (3, 6):
            if len(dna) >= length:
                masses[translate(dna[:length])] += mass
    expected = [-math.log2(masses["M"]), -math.log2(masses["MA"] / masses["M"])]
    table, _ = run(">a\nMA", "--threshold", "0", model="model")
    assert list(table.surprisal_bits) == pytest.approx(expected, abs=1e-4)
