"""The shipped tables are what their Pynini sources give, and deserve to skip the checks."""

import subprocess
import sys
import tomllib
import unicodedata
from pathlib import Path

import pynini
import pytest

import fstlm
from fstlm import Transducer, grammars
from fstlm.automata import core, tables
from fstlm.automata.transducer import core_of
from fstlm.corpus.grammar_files import NAMES, open_grammar
from fstlm.grammars import _compile, _tables
from tests import ROOT

each_table = pytest.mark.parametrize("name", _compile.SOURCES)


@each_table
def test_fresh(name):
    shipped = tables.read(_tables.file(name))
    fresh = tables.tabulate(core_of(Transducer(_compile.SOURCES[name]())).whole)
    theirs, ours = shipped.pop("unicode"), fresh.pop("unicode")
    same = shipped == fresh
    if not same and theirs != ours:
        pytest.skip(f"the table is of Unicode {theirs}, and this Python builds one of {ours}")
    assert same, "run `make tables`"


@each_table
def test_a_search_confirms_a_total_function(name):
    f = _tables.load(name)
    core_of(f).proven = False
    assert f.find_ambiguity() is None
    assert f.find_rejected() is None


def test_the_manual_names_the_version_of_unicode():
    (version,) = {tables.read(_tables.file(name))["unicode"] for name in _compile.SOURCES}
    assert f"Unicode {version}" in grammars.__doc__


def test_every_table_has_a_source_and_is_package_data():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    data = project["tool"]["setuptools"]["package-data"]
    folders = {"fstlm.grammars.tables": "grammars/tables", "fstlm.automata": "fstlm/automata"}
    listed = {
        path.name
        for package, folder in folders.items()
        for pattern in data[package]
        for path in (ROOT / folder).glob(pattern)
    }
    assert listed == {f"{name}.json.gz" for name in _compile.SOURCES}


def test_no_grammar_needs_pynini():
    code = """if True:
        import sys
        sys.modules["pynini"] = sys.modules["pywrapfst"] = None
        import fstlm
        from fstlm.corpus.grammar_files import NAMES, grammars, open_grammar
        for name in NAMES:
            open_grammar(name)
        lm = fstlm.from_function(lambda _: {"A": 0.5, fstlm.EOS: 0.5}, "A", memory=0)
        lm = lm >> grammars.lowercase() >> grammars.replace({"aa": "b"}) >> grammars.words()
        print(round(lm.logprob("b "), 3))
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout == "-2.079\n", done.stderr


@pytest.mark.parametrize(
    "call",
    [
        lambda: grammars.words().to_pynini(),
        lambda: grammars.words().precover("a").quotient,
        lambda: grammars.words().precover("a").draw(),
        lambda: open_grammar("rule.fst"),
        lambda: open_grammar("rule.far:RULE"),
        _compile.main,
    ],
)
def test_what_needs_pynini_says_how_to_get_it(call, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("rule.fst", "rule.far"):
        Path(name).write_bytes(b"")
    for name in ("pynini", "pywrapfst"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(fstlm.Error, match="conda install -c conda-forge pynini"):
        call()
    with pytest.raises(fstlm.Error, match="not the str 'words'"):
        Transducer("words")


@pytest.mark.parametrize("name", NAMES)
def test_by_name(name):
    assert open_grammar(name)("ATG é, 12") == getattr(grammars, name)()("ATG é, 12")


def test_a_proof_survives_composition_with_another_and_nothing_else(monkeypatch):
    partial = Transducer(pynini.accep("a"))
    assert not (grammars.lowercase() @ partial).is_total()
    assert not (partial @ grammars.lowercase()).is_total()
    assert not grammars.words().restrict(partial).is_total()
    monkeypatch.delattr(core, "shortest_ambiguity")
    monkeypatch.delattr(core, "shortest_rejected")
    both = grammars.lowercase() @ grammars.words()
    assert both.is_functional() and both.is_total()


def test_compiling(tmp_path, monkeypatch):
    monkeypatch.setattr(_tables, "FOLDER", tmp_path)
    monkeypatch.setattr(_compile, "SOURCES", {"words": _compile.SOURCES["words"]})
    (tmp_path / "words.json.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(fstlm.Error, match="missing or damaged"):
        _tables.load("words")
    _compile.main()
    assert _tables.load("words")(" a  b") == b"a b "
    assert tables.read(_tables.file("words"))["unicode"] == unicodedata.unidata_version
    ambiguous = pynini.cross("a", pynini.union("b", "c"))
    for fst, message in ((pynini.accep("a"), "must be total"), (ambiguous, "not a function")):
        monkeypatch.setattr(_compile, "SOURCES", {"bad": fst.copy})
        with pytest.raises(fstlm.Error, match=message):
            _compile.main()
    assert not (tmp_path / "bad.json.gz").exists()
