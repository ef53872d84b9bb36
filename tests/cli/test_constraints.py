"""`fstlm choose`, and `fstlm sample` with a pattern or a schema."""

import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest

import fstlm
from fstlm.cli import main
from tests import tiny

TEMPLATE = "{% for m in messages %}<s>{{ m.content }}<stop>{% endfor %}b"


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    tiny.save("network")
    Path("network/chat_template.jinja").write_text(TEMPLATE)
    Path("texts.txt").write_text('{"n": 12}\n' * 20)
    assert main(["train", "ngram", "texts.txt", "--order", "3", "-o", "ngram"]) == 0

    def run(*arguments, model="network", status=0):
        capfd.readouterr()
        found = main([*arguments, "--model", model])
        out, run.err = capfd.readouterr()
        assert found == status, run.err
        return out

    return run


def table_of(out):
    return pd.read_csv(io.StringIO(out), sep="\t", dtype={"id": str})


def replying(message):
    return fstlm.load("network", prompt=[{"role": "user", "content": message}])


def test_choose_after_a_text(run):
    table = table_of(run("choose", "b a", "--option", "a", "--option", "ab"))
    expected = fstlm.load("network").choices(["a", "ab"], "b a ")
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=1e-3)


def test_choose_for_a_table_of_messages(run):
    Path("in.csv").write_text("id,question,A,B\n007,a b,a,ba\n8,bb,ab,\n")
    line = "choose --file in.csv --column question --option-column A --option-column B --option b"
    table = table_of(run(*line.split(), "--chat"))
    assert list(table.id) == ["007"] * 3 + ["8"] * 2
    for question, rows in table.groupby("question"):
        expected = replying(question).choices(list(rows.option))
        assert list(rows.share) == pytest.approx(list(expected.share), rel=1e-3)
    assert not table.equals(table_of(run(*line.split())))


def test_samples_and_best_matches_of_a_reply(run):
    line = ["sample", "--pattern", "[ab]{2} a", "--chat", "--prompt", "a", "-n", "3"]
    expected = replying("a").sample_matches("[ab]{2} a", count=3, seed=1)
    assert run(*line, "--seed", "1").encode().splitlines() == expected
    best = replying("a").top_matches("[ab]{2} a", top=3)
    assert run(*line, "--best").splitlines() == list(best.match)
    found = map(float, re.findall(r"probability (\S+)", run.err))
    assert list(found) == pytest.approx(list(best.probability), rel=1e-3)


def test_a_schema_in_a_file(run):
    schema = {
        "properties": {"n": {"type": "integer", "minimum": 5, "maximum": 20}},
        "required": ["n"],
    }
    Path("schema.json").write_text(json.dumps(schema), "utf-16")
    assert run("sample", "--schema", "schema.json", "--best", model="ngram") == '{"n": 12}\n'
    lines = run("sample", "--schema", "schema.json", "-n", "9", model="ngram").splitlines()
    assert len(lines) == 9 and all(5 <= json.loads(line)["n"] <= 20 for line in lines)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sample --best", "add --pattern"),
        ("sample --pattern a --temperature 0", "drop --temperature"),
        ("sample --pattern a --max-symbols 3", "drop --max-symbols"),
        ("sample --pattern (", "no regular expression"),
        ("sample --schema absent.json", "cannot read"),
        ("sample --schema network/chat_template.jinja", "is not JSON"),
        ("choose a", "give the options"),
        ("choose a --option b --option b", "one output"),
        ("choose a --option-column A", "is for a table"),
    ],
)
def test_a_mistake_gets_one_line_before_the_model_loads(run, line, message):
    assert run(*line.split(), status=1) == ""
    assert run.err.count("\n") == 1 and message in run.err
