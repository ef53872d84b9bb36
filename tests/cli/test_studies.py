"""`score` and `next` on tables, several models, and what all three commands share as jobs."""

import io
import json
import math
import subprocess
import sys
import weakref
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import fstlm
from fstlm.cli import main
from fstlm.corpus import journal, progress
from fstlm.model import pipeline_of
from tests import tiny

ROWS = "item,good,bad\n007,We left,We lfet\n7,The café,café The\n007,=x,NA\n"
COMMANDS = {
    "surprisal": "surprisal in.csv --column good",
    "score": "score in.csv --column good --column bad --group-by item",
    "next": "next --file in.csv --column good --top 2",
    "completions": "next --file in.csv --column good --completion-column bad",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "text.txt").write_text("We left\nThe café closed\nWe left The café\n" * 30, "utf-8")
    for order in "23":
        line = ["train", "ngram", str(folder / "text.txt"), "--order", order]
        assert main([*line, "-o", str(folder / order)]) == 0
    return [str(folder / order) for order in "32"]


@pytest.fixture
def run(models, monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(fstlm.__file__).parent.parent))
    Path("in.csv").write_text(ROWS, "utf-8")

    def run(line, *more, status=0):
        capfd.readouterr()
        model = [] if "--model" in more else ["--model", models[0]]
        found = main([*line.split(), *model, *more])
        out, run.err = capfd.readouterr()
        assert found == status, run.err
        return out and pd.read_csv(io.StringIO(out), sep="\t", dtype={"item": str}, na_filter=False)

    return run


def close(values):
    return pytest.approx(list(values), rel=1e-5, abs=1e-6)


def test_rows_in_any_order(run, models):
    Path("in.csv").write_text("item,at,word\n1,3,closed\n1,1,The\n1,2,café\n1,3,closed\n", "utf-8")
    table = run("surprisal in.csv --column word --group-by item --order-by at")
    expected = fstlm.load(models[0]).surprisal("The café closed").surprisal_bits
    assert list(table.surprisal_bits) == close(expected[[2, 0, 1, 2]])


def test_a_column_named_word_beside_a_context(run):
    Path("in.csv").write_text("sentence,word\nWe,left\n")
    table = run("surprisal in.csv --column word --context-column sentence")
    assert list(table) == ["sentence", "word", "word_id", "scored_word", "surprisal_bits"]
    assert list(run("next --file in.csv --column sentence --top 1").next_word) == ["left"]


def test_pairs(run, models):
    table, lm = run(COMMANDS["score"]), fstlm.load(models[0])
    assert list(table.item) == ["007", "7", "007"]
    assert list(table.bad_logprob_nats) == close(map(lm.logprob, table.bad))
    wins = sum(table.good_logprob_nats > table.bad_logprob_nats)
    assert f"overall: good is likelier in {wins} of 3 pairs" in run.err
    assert "item 7: good is likelier in 1 of 1 pairs" in run.err
    total = run(COMMANDS["score"], "--total")
    assert (list(total.group), list(total.pairs), total.wins[0]) == (
        ["", "007", "7"],
        [3, 2, 1],
        wins,
    )
    run(COMMANDS["score"], "-o", "out.csv")
    assert json.loads(Path("out.csv.record.json").read_text())["wins"][0]["wins"] == wins


def test_totals_by_group(run):
    rows, total = (run("score in.csv --column good" + x) for x in ("", " --total --group-by item"))
    first, second, third = rows.good_logprob_nats
    assert list(total.logprob_nats) == close([first + second + third, first + third, second])


def test_cloze_on_lines_and_completions(run, models):
    Path("in.txt").write_text("We\n\nThe\n")
    table, lm = run("next --file in.txt --top 2"), fstlm.load(models[0])
    expected = lm.next_words(["We", "The"], 2)
    assert (list(table.text_id), list(table["rank"])) == ([0, 0, 1, 1], [1, 2, 1, 2])
    assert list(table.word) == list(expected.word)
    assert list(table.probability) == close(expected.probability)
    Path("in.csv").write_text("good,bad\nWe,left\nWe,zq\n")
    bits = lm.surprisal(["We left", "We zq"]).surprisal_bits[1::2]
    assert list(run(COMMANDS["completions"]).probability) == pytest.approx(list(2**-bits), rel=1e-5)


def test_a_name_of_a_file_in_place_of_a_text(run):
    run("next in.csv")
    assert "warning" in run.err and "--file" in run.err


@pytest.mark.parametrize("line", [*COMMANDS.values(), "score in.csv --column good --total"])
def test_several_models(run, models, line):
    table = run(line, "--model", models[0], "--model", models[1])
    for name in models:
        own = table[table.model == name].drop(columns="model").reset_index(drop=True)
        pd.testing.assert_frame_equal(own, run(line, "--model", name))


def test_one_network_at_a_time_is_in_memory(run, monkeypatch):
    loaded, load = [], fstlm.load

    def watched(*given, **options):
        assert not any(source() for source in loaded)
        lm = load(*given, **options)
        loaded.append(weakref.ref(pipeline_of(lm).source.network.model))
        return lm

    for name in "ab":
        tiny.save(name)
    monkeypatch.setattr(fstlm, "load", watched)
    run("score --text a", "--model", "a", "--model", "b")
    assert len(loaded) == 2


def test_a_wrong_later_model_is_refused_at_once(run, models):
    assert run(COMMANDS["score"], "--model", models[0], "--model", "./absent", status=1) == ""
    assert run.err.count("\n") == 1 and "does not exist" in run.err


def test_a_command_for_one_model_says_so(models, capfd):
    assert main(["sample", "--model", "./absent", "--model", models[0], "--max-symbols", "2"]) == 0
    assert "uses only the last" in capfd.readouterr().err


def test_temperature(run, models):
    cold, hot = (run("score --text We --prefix --temperature " + x).logprob_nats[0] for x in "13")
    lm, expected = fstlm.load(models[0]), 0
    for before, byte in (("", "W"), ("W", "e")):
        row = lm.next_logprobs(before)
        expected += row[byte] / 3 - math.log(sum(math.exp(x / 3) for x in row.values()))
    assert cold > hot == pytest.approx(expected, abs=1e-5)


def interrupt_after_two(monkeypatch):
    append = journal.Journal.append

    def stopping(self, index, *rest):
        if index == 2:
            raise KeyboardInterrupt
        append(self, index, *rest)

    monkeypatch.setattr(journal.Journal, "append", stopping)


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("damage", ["none", "digit", "null"])
def test_resuming(run, monkeypatch, name, damage):
    run(COMMANDS[name], "-o", "whole.tsv")
    with monkeypatch.context() as patch:
        interrupt_after_two(patch)
        run(COMMANDS[name], "-o", "out.tsv", status=130)
    path = Path("out.tsv.journal")
    header, first, second = path.read_text().splitlines()
    if damage == "digit":
        at = first.rindex(".") + 1
        first = first[:at] + str((int(first[at]) + 1) % 10) + first[at + 1 :]
    if damage == "null":
        first = json.dumps([*json.loads(first)[:2], None, json.loads(first)[3]])
    path.write_text(f"{header}\n{first}\n{second}\n")
    scored, append = [], journal.Journal.append
    monkeypatch.setattr(journal.Journal, "append", lambda *x: scored.append(x[1]) or append(*x))
    run(COMMANDS[name], "-o", "out.tsv", "--resume")
    assert scored == ([2] if damage == "none" else [0, 2])
    assert Path("out.tsv").read_bytes() == Path("whole.tsv").read_bytes()
    assert not list(Path().glob("*journal*"))


@pytest.mark.parametrize("name", ["score", "next"])
def test_workers(run, models, name):
    both = ["--model", models[0], "--model", models[1]]
    pd.testing.assert_frame_equal(
        run(COMMANDS[name], *both, "--workers", "1"), run(COMMANDS[name], *both)
    )


@pytest.mark.parametrize("name", ["score", "completions"])
def test_files_as_people_save_them_and_text_stays_text(run, name):
    expected = run(COMMANDS[name])
    Path("in.csv").write_text(ROWS.replace(",", ";"), "utf-16", newline="\r\n")
    pd.testing.assert_frame_equal(run(COMMANDS[name]), expected)
    run(COMMANDS[name], "-o", "out.xlsx")
    book = openpyxl.load_workbook("out.xlsx")
    assert [(x.value, x.data_type) for x in book["table"][4][:3]] == [
        (text, "s") for text in ("007", "=x", "NA")
    ]
    assert "eos_as_bos" in [row[0].value for row in book["fstlm record"]]
    run(COMMANDS[name], "-o", "out.csv")
    assert "007,'=x,NA" in Path("out.csv").read_text("utf-8")


def test_progress_moves_during_one_text_and_loading_is_named(run, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    tiny.save("network")
    run("surprisal --entropy", "--text", "a b ab a b", "--model", "network")
    assert run.err.startswith("fstlm: loading network\n")
    assert sum(f"0 of 1 texts, {done} of 10 bytes" in run.err for done in range(1, 10)) >= 3


@pytest.mark.parametrize(
    ("redirection", "status", "message"),
    [
        ("in.csv >&-", 1, "standard output is closed"),
        ("in.csv > /dev/full", 1, "cannot write to standard output"),
        ("- <&-", 1, "standard input is closed"),
        ("in.csv -o out.tsv <&- >&- 2>&-", 0, ""),
        ("in.csv > out.tsv 2> /dev/full", 0, ""),
    ],
)
def test_standard_streams(run, models, redirection, status, message):
    line = f"{sys.executable} -m fstlm score --model {models[0]} --column good {redirection}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=120)
    assert done.returncode == status and "Traceback" not in done.stderr
    if status:
        assert done.stderr.splitlines()[-1].startswith(f"fstlm: {message}")
    else:
        assert len(Path("out.tsv").read_text("utf-8").splitlines()) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score in.csv", "is a table"),
        ("score in.csv --column good --column good", "twice"),
        ("score in.csv --column good --group-by item", "add a second --column"),
        ("score in.csv --column good --column worse", "no column 'worse'"),
        ("next We --column good", "is for a table"),
        ("next --file in.csv --column good --completion-column good", "cannot also"),
        ("next --file in.csv --column good --completion-column bad --top 2", "drop --top"),
        ("next --file in.csv --column good -o in.csv", "input"),
        ("surprisal in.csv --column good --group-by item --order-by item", "cannot also"),
        ("surprisal --text a --temperature 0", "must be a number from"),
    ],
)
def test_a_mistake_gets_one_line(run, line, message):
    assert run(line, status=1) == ""
    assert run.err.count("\n") == 1 and message in run.err
