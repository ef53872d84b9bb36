"""A pronouncing dictionary as the grammar of a command."""

import io
from pathlib import Path

import pandas as pd
import pytest

import fstlm
from fstlm import grammars
from tests.cli.test_grammar_options import model, run  # noqa: F401


@pytest.fixture(autouse=True)
def files(run):  # noqa: F811
    Path("my.dict").write_text("the DH AH0\nthe(2) DH IY0\ncat K AE1 T\n")
    Path("ipa.txt").write_text("knew n u\n")
    Path("texts.txt").write_text("the cat, then\n")


def test_a_row_for_each_phoneme(run, model):  # noqa: F811
    status, out, _ = run("surprisal texts.txt --grammar my.dict --rows symbols --entropy")
    table = pd.read_csv(io.StringIO(out), sep="\t")
    assert status == 0
    assert list(table.symbol) == ["DH", "AH0", " ", "K", "AE1", "T", " ", "<unk>", " "]
    lm = fstlm.load(model) >> grammars.lexicon({"the": "DH AH0", "cat": "K AE1 T"})
    expected = lm.surprisal("the cat, then", rows="symbols", entropy=True)
    for column in ("surprisal_bits", "symbol_entropy_bits"):
        assert list(table[column]) == pytest.approx(list(expected[column]), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grammar lexicon", "give in its place a FILE.dict"),
        ("--grammar ipa.txt", "should end in .dict"),
        ("--grammar other.dict", "'other.dict' does not exist"),
        ("--grammar my.dict --rows characters", "ask for rows of symbols"),
        ("--rows symbols", "need a grammar that writes named symbols"),
    ],
)
def test_refusals(run, options, message):  # noqa: F811
    status, _, err = run(f"surprisal texts.txt {options}")
    assert status != 0
    assert message in err
