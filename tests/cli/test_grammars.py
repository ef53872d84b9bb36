"""The commands that look at a grammar alone."""

import shutil
import subprocess
import sys

import pynini
import pytest
from pynini.lib import pynutil

import fstlm
from fstlm.cli import main
from fstlm.corpus.grammar_files import open_grammar
from tests.zoo import ZOO


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    ZOO["first output decided by the last input"].fst.write("last.fst")
    ZOO["deletion"].transducer.save("deletion.json")
    pynutil.insert("x").star.write("babble.fst")
    pynini.Fst().write("empty.fst")

    def run(*arguments):
        return main(arguments), *capfd.readouterr()

    return run


def test_inspect(run):
    assert run("inspect", "lowercase")[1].splitlines()[2:] == [
        "functional: yes",
        "total: yes",
        "delay: bounded",
        "decompositions: all finite",
    ]
    out = run("inspect", "last.fst")[1]
    assert "total: no (it rejects '0')" in out
    assert "delay: unbounded (after " in out
    assert "total: yes" in run("inspect", "last.fst", "--alphabet", "ab")[1]
    assert "functional: no (a loop at state" in run("inspect", "babble.fst")[1]
    assert "size: 0 states, 0 arcs" in run("inspect", "empty.fst")[1]


def test_inspect_a_weighted_grammar(run):
    pynini.union(pynini.cross("a", "x"), pynutil.add_weight(pynini.cross("a", "y"), 1)).write(
        "w.fst"
    )
    out = run("inspect", "w.fst")[1]
    assert "with weights" in out and "--cheapest chooses" in out and "--make-total covers" in out
    out = run("inspect", "w.fst", "--cheapest", "--make-total")[1]
    assert "functional: yes\ntotal: yes\ndelay: bounded" in out
    pynutil.insert("x", weight=-1).star.write("negative.fst")
    out = run("inspect", "negative.fst")[1]
    assert "cheapest: none (a loop" in out and "--cheapest" not in out


def test_a_cheapest_function_that_has_no_whole_machine(run, monkeypatch):
    def writer(output, dear):
        letters = (pynutil.add_weight(pynini.cross(x, output), int(x == dear)) for x in "ab")
        return pynini.union(*letters).star

    monkeypatch.setattr("fstlm.automata.derived.MAX_WORK", 50_000)
    pynini.union(writer("a", "b"), writer("b", "a")).write("majority.fst")
    status, out, _ = run("inspect", "majority.fst", "--cheapest", "--alphabet", "ab")
    assert (status, "size: states made on demand, from " in out) == (0, True)
    assert "functional: yes\ntotal: yes\ndelay: probably unbounded (" in out
    precover = "precover", "majority.fst", "a", "--cheapest"
    assert "fewer characters in --alphabet" in run(*precover)[2]
    assert run(*precover, "--alphabet", "a")[1].startswith("quotient: finite\n  'a'\n")


def test_a_check_that_passes_its_limit_is_unknown(run, monkeypatch):
    monkeypatch.setattr("fstlm.cli.inspect._MAX_DECOMPOSED", 1)
    status, out, _ = run("inspect", "words")
    assert (status, "decompositions: unknown (" in out) == (0, True)


def test_precover(run, tmp_path):
    status, out, _ = run("precover", "deletion.json", "a", "--top", "2", "--draw", "cover.dot")
    assert (status, out) == (0, "quotient: infinite\n  'a'\n  'ba'\n  ...\nremainder: empty\n")
    assert "palegreen" in (tmp_path / "cover.dot").read_text()


def test_a_picture_needs_graphviz(run, tmp_path, monkeypatch):
    if shutil.which("dot"):
        assert run("precover", "words", "a", "--draw", "cover.svg")[0] == 0
        assert "<svg" in (tmp_path / "cover.svg").read_text()
    monkeypatch.setenv("PATH", "")
    status, _, err = run("precover", "words", "a", "--draw", "cover.png")
    assert (status, "install Graphviz" in err) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect absent.json", "does not exist"),
        ("inspect nothing", "unknown grammar"),
        ("precover babble.fst x", "a loop at state"),
        ("precover words a --draw cover.txt", "--draw takes"),
        ("precover words a --draw absent/cover.dot", "folder does not exist"),
        ("precover words a --top 99999999999999999999", "above the limit"),
        ("precover words a --top -1", "--top=-1"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, message):
    status, out, err = run(*arguments.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_a_built_in_grammar_takes_options():
    assert open_grammar("treebank:every-sentence")("Go. Now") == b"Go . Now "
    assert open_grammar("mask_digits:runs=false")("12") == b"##"
    assert open_grammar("translate:table=11,frame=2,alternative_starts")("AGTGGTG") == b"MV"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("treebank:sentences", "no option 'sentences'; choose from every_sentence"),
        ("words:x=1", "it has none"),
        ("translate:table", "table=True is no NCBI genetic code"),
        ("treebank:every_sentence=maybe", "must be True or False"),
    ],
)
def test_a_bad_option(name, message):
    with pytest.raises(fstlm.Error, match=message):
        open_grammar(name)


@pytest.mark.parametrize(
    "arguments",
    [
        ["inspect", "in.tsv"],
        ["precover", "in.tsv", "a"],
        ["next", "a", "--grammar", "in.tsv", "--model", "./none"],
        ["sample", "--grammar", "in.tsv", "--model", "./none"],
        ["protein", "in.tsv", "--model", "./none"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_no_command_appends_to_its_input(arguments, tmp_path):
    path = tmp_path / "in.tsv"
    path.write_text("colour\tcolor\n")
    with path.open("ab") as file:
        command = [sys.executable, "-m", "fstlm", *arguments]
        done = subprocess.run(
            command, stdout=file, stderr=subprocess.PIPE, cwd=tmp_path, timeout=120
        )
    assert b"redirected into an input" in done.stderr
    assert path.read_text() == "colour\tcolor\n"
