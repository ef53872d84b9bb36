"""Grammars from other toolkits behind a model, and the options that make them total functions."""

import gzip
import io
import json
import shlex
from pathlib import Path

import pandas as pd
import pynini
import pytest
from pynini.lib import byte, pynutil

import fstlm
from fstlm import Transducer
from fstlm.cli import main

TEXT = "the cat then"
# From 'the' to 'a' or, at a lower weight, to 'one'.
PARTIAL = "0\t1\tt\t@0@\n1\t2\th\t@0@\n2\t3\te\ta\t2.0\n2\t3\te\tone\t1.0\n3\n"
SPELLING = pynini.union(
    pynutil.add_weight(pynini.cross("cat", "dog"), -1), pynutil.add_weight(byte.BYTE, 1)
).star


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "text.txt").write_text(f"{TEXT}\none dog\n")
    arguments = ["train", "ngram", str(folder / "text.txt"), "--order", "2"]
    assert main([*arguments, "-o", str(folder / "ngram")]) == 0
    return str(folder / "ngram")


@pytest.fixture
def run(model, monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("partial.att").write_text(PARTIAL)
    SPELLING.write("spelling.fst")

    def run(line):
        capfd.readouterr()
        alone = line.startswith(("inspect", "precover"))
        return main(
            [*shlex.split(line), *([] if alone else ["--model", model])]
        ), *capfd.readouterr()

    return run


def logprob(out):
    return pd.read_csv(io.StringIO(out), sep="\t").logprob_nats[0]


@pytest.mark.parametrize(
    ("options", "keywords", "output"),
    [
        ("copy", {"how": "copy"}, "one cat onen"),
        ("copy --whole-words", {"how": "copy", "whole_words": True}, "one cat then"),
        ("mark --marker _", {"how": "mark", "marker": "_"}, "one_one_"),
    ],
)
def test_the_options_do_what_the_methods_do(run, model, options, keywords, output):
    status, out, err = run(
        f"score --text '{TEXT}' --grammar partial.att --cheapest --make-total {options}"
    )
    f = Transducer.load("partial.att").cheapest().make_total(**keywords)
    assert (status, f(TEXT).decode()) == (0, output), err
    assert logprob(out) == pytest.approx((fstlm.load(model) >> f).logprob(output), abs=1e-5)


@pytest.mark.parametrize(
    "command", ["surprisal --text cat", "score --text cat", "next the --top 1", "sample --seed 1"]
)
def test_a_refusal_names_a_flag_that_works(run, command):
    line = f"{command} --grammar lowercase --grammar spelling.fst"
    status, _, err = run(line)
    assert (status, "--cheapest" in err, "cheapest()" in err) == (1, True, False)
    assert run(f"{line} --cheapest")[0] == 0


def test_following_the_refusals_leads_to_a_result(run):
    line = "score --text the --grammar partial.att"
    assert "--cheapest" in run(line)[2]
    assert "--cheapest" in run(f"{line} --make-total copy")[2]
    err = run(f"{line} --cheapest")[2]
    assert "--make-total" in err and "make_total" not in err
    assert run(f"{line} --cheapest --make-total")[0] == 0


def test_the_way_out_for_a_grammar_that_reads_a_symbol_table(run):
    names = pynini.SymbolTable()
    for name in ("<eps>", "cat", "dog"):
        names.add_symbol(name)
    with pynini.default_token_type(names):
        fst = pynini.cross("cat", "dog").set_input_symbols(names).set_output_symbols(names)
    fst.write("named.fst")
    line = f"score --text '{TEXT}' --make-total --grammar"
    assert (
        "write it as FILE.att, with fstprint or Pynini's Fst.print" in run(f"{line} named.fst")[2]
    )
    Path("named.att").write_text(fst.print())
    assert run(f"{line} named.att")[0] == 0
    assert Transducer.load("named.att").make_total()(TEXT) == b"the dog then"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cheapest", "--cheapest is for a grammar"),
        ("--grammar partial.att --whole-words", "--whole-words needs --make-total"),
        ("--grammar partial.att --make-total copy --marker x", "--marker needs"),
        ("--grammar absent.att", "does not exist"),
        ("--grammar partial.att:2", "no machine '2'"),
    ],
)
def test_a_mistake_gets_one_line(run, options, message):
    status, out, err = run(f"score --text the {options}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_att_text_is_decoded_like_any_other_file(run):
    text = "0\t0\ta\tb\n0\n--\n0\t0\té\te\n0\n".replace("\n", "\r\n")
    Path("two.att.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    assert "two.att.gz:1 to two.att.gz:2" in run("inspect two.att.gz")[2]
    assert "'éé'" in run("precover two.att.gz:2 ee --alphabet é")[1]


def test_the_record_and_the_journal_hold_the_options(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("partial.isyms").write_text("@0@\t0\n")
    line = "surprisal --text the -o out.tsv --grammar partial.att --cheapest --make-total copy"
    with monkeypatch.context() as patch:
        patch.setattr("fstlm.cli.model_job.write_table", interrupt)
        assert run(line)[0] == 130
    assert "whole_words was None and is now True" in run(f"{line} --resume --whole-words")[2]
    assert run(f"{line} --resume")[0] == 0
    record = json.loads(Path("out.tsv.record.json").read_text())
    assert (record["cheapest"], record["make_total"]) == (True, "copy")
    assert list(record["grammar_files"]) == ["partial.att", "partial.isyms"]
    # Earlier releases' journals have no such keys.
    assert run("surprisal --text the -o out.tsv --grammar lowercase")[0] == 0
    record = json.loads(Path("out.tsv.record.json").read_text())
    assert record.keys().isdisjoint(["cheapest", "make_total", "marker", "whole_words"])
