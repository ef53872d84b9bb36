"""`fstlm surprisal` on tables, with an n-gram model in a folder."""

import csv
import io
import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import fstlm
from fstlm import grammars
from fstlm.cli import main
from tests import tiny

COMMAND = [sys.executable, "-m", "fstlm", "surprisal"]
BY_ITEM = ["--column", "word", "--group-by", "item"]
ROWS = [
    ["item", "word", "note"],
    ["007", "We", "NA"],
    ["7", "None", "null"],
    ["007", "left", "TRUE"],
    ["7", '"café"', "1.10"],
    ["007", ".", ""],
    ["7", "NA", "None"],
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "text.txt").write_text("We left.\nThe café closed.\n我们喜欢音乐\n", "utf-8")
    arguments = ["train", "ngram", str(folder / "text.txt"), "--order", "3"]
    assert main([*arguments, "-o", str(folder / "ngram")]) == 0
    return str(folder / "ngram")


@pytest.fixture
def run(model, monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(fstlm.__file__).parent.parent))
    Path("in.tsv").write_text(delimited(ROWS), "utf-8")

    def run(*arguments):
        capfd.readouterr()
        try:
            own = [] if "--model" in arguments else ["--model", model]
            status = main(["surprisal", *own, *arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return run


def delimited(rows, delimiter="\t", end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end).writerows(rows)
    return text.getvalue()


def parsed(out):
    return list(csv.reader(io.StringIO(out), delimiter="\t"))


def test_the_same_rows_come_back(run, model):
    status, out, _ = run("in.tsv", *BY_ITEM)
    table = parsed(out)
    assert (status, table[0][3:]) == (0, ["surprisal_bits"])
    assert [row[:3] for row in table] == ROWS
    lm = fstlm.load(model)
    we, left_stop = lm.surprisal("We left.").surprisal_bits
    left = (lm.prefix_logprob("We ") - lm.prefix_logprob("We left")) / math.log(2)
    a, b, c = lm.surprisal('None "café" NA').surprisal_bits
    expected = [we, a, left, b, left_stop - left, c]
    assert [float(row[3]) for row in table[1:]] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("in.csv", delimited(ROWS, ",").encode("utf-8-sig")),
        ("in.csv", delimited(ROWS, ";", "\r\n").encode("cp1252")),
        ("in.txt", delimited(ROWS, "\t", "\r\n").encode("utf-16")),
        ("in.csv", delimited([["Stimuli"], [], *ROWS[:3], [], *ROWS[3:]], ",").encode()),
        ("in.jsonl", "\n".join(json.dumps(dict(zip(ROWS[0], r))) for r in ROWS[1:]).encode()),  # noqa: B905
    ],
)
def test_tables_as_people_save_them(run, name, data):
    Path(name).write_bytes(data)
    assert run(name, *BY_ITEM)[1] == run("in.tsv", *BY_ITEM)[1] != ""


def test_spaces_around_cells_and_the_case_of_names_do_not_matter(run):
    padded = [[" Item", "WORD ", "note"], *([f"{a} ", f"\xa0{b} ", c] for a, b, c in ROWS[1:])]
    Path("padded.tsv").write_text(delimited(padded), "utf-8")
    clean = parsed(run("in.tsv", *BY_ITEM)[1])
    expected = [[*row, scored[3]] for row, scored in zip(padded, clean, strict=True)]
    assert parsed(run("padded.tsv", *BY_ITEM)[1]) == expected


def test_a_workbook_in_and_out(run):
    book = openpyxl.Workbook()
    for row in [["item", "word", "rt"], [1, "We", 312.123456789], [1, 12, None], [1, "NA", 5]]:
        book.active.append(row)
    book.save("in.xlsx")
    assert run("in.xlsx", *BY_ITEM, "-o", "out.xlsx")[0] == 0
    rows = list(openpyxl.load_workbook("out.xlsx").worksheets[0].values)
    assert [row[:3] for row in rows] == list(book.active.values)
    expected = [float(row[3]) for row in parsed(run("--text", "We 12 NA")[1])[1:]]
    assert [row[3] for row in rows[1:]] == expected


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--group-by item --group-by list", {"group_by": ["item", "list"]}),
        (
            "--one-text --join= --rows characters",
            {"group_by": [], "join": "", "rows": "characters"},
        ),
        ("--context-column before --rows units", {"context_column": "before", "rows": "units"}),
        (
            "--nats --spillover 2 --one-tokenization --seeds 2 --suffix _x",
            {"nats": True, "spillover": 2, "one_tokenization": True, "seeds": 2, "suffix": "_x"},
        ),
        ("--rows characters --entropy", {"rows": "characters", "entropy": True}),
    ],
)
def test_the_command_equals_the_function(run, model, flags, options):
    texts = ["The Mayor", "我们", "resigned"]
    frame = pd.DataFrame({"item": 1, "list": [1, 2, 1], "before": "So", "text": texts})
    frame.to_csv("in.csv", index=False)
    flags = ["--column", "text", "--grammar", "lowercase", *flags.split()]
    assert run("in.csv", *flags, "-o", "out.jsonl")[0] == 0
    expected = (fstlm.load(model) >> grammars.lowercase()).surprisal(
        frame, column="text", **options
    )
    table = pd.read_json("out.jsonl", lines=True, dtype=False).astype(expected.dtypes)
    pd.testing.assert_frame_equal(table, expected.reset_index(drop=True), atol=1e-6)


def test_plain_text_keeps_its_four_columns(run, model):
    Path("in.txt").write_text("We left.\n\nWe left.\n")
    we, left = fstlm.load(model).surprisal("We left.").surprisal_bits
    rows = "".join(f"{i}\t0\tWe\t{we:.6f}\n{i}\t1\tleft.\t{left:.6f}\n" for i in (0, 1))
    assert run("in.txt")[1] == "text_id\tword_id\tword\tsurprisal_bits\n" + rows
    assert [row[0] for row in parsed(run("--text=", "--text= ", "--text=a")[1])] == ["text_id", "2"]


def test_an_empty_cell_gets_a_warning_with_its_row(run):
    Path("in.csv").write_text("item,word\n1,We\n\n1,\n1,left\n")
    _, out, err = run("in.csv", *BY_ITEM)
    assert "warning: row 4 has nothing to score" in err
    we, left = (row[3] for row in parsed(run("--text", "We left")[1])[1:])
    assert [row[2] for row in parsed(out)[1:]] == [we, "", left]


def test_no_value_is_an_empty_cell(run):
    rows = parsed(run("--text", "a , b", "--grammar", "strip_punctuation", "--spillover", "1")[1])
    assert [[bool(cell) for cell in row[3:]] for row in rows[1:]] == [[1, 0], [0, 1], [1, 0]]


def test_the_record(run):
    tiny.save("no_bos", bos=None, bos_token_id=None)
    Path("words.tsv").write_text("aa\tb\n")
    flags = ["--model", "no_bos", "--grammar", "words.tsv", "--threshold", "0.01", "--nats"]
    assert run("--text", "ab a", *flags, "-o", "out.csv")[0] == 0
    record = json.loads(Path("out.csv.record.json").read_text())
    expected = {"model": "no_bos", "revision": None, "eos_as_bos": True, "threshold": 0.01}
    expected |= {"grammars": ["words.tsv"], "nats": True, "version": fstlm.__version__}
    assert {name: record[name] for name in expected} == expected
    assert len(record["grammar_files"]["words.tsv"]) == 64


def test_a_plot_keeps_each_text_together(run):
    assert run("in.tsv", *BY_ITEM, "--plot", "out.svg")[0] == 0
    picture = Path("out.svg").read_text("utf-8")
    places = [picture.index(f">{word}</text>") for word in ("We", "left", "None", "NA")]
    assert places == sorted(places)


MISTAKES = {
    "in.tsv": "name the column to score",
    "in.tsv --column wrod": "'item', 'word', 'note'",
    "in.tsv --column word --group-by itme": "'item', 'word', 'note'",
    "in.tsv --column word --one-text --context-column c": "'item', 'word', 'note'",
    "in.tsv --column word --group-by word": "cannot also",
    "in.tsv --column word --group-by note": "row 6 is empty in the column to group by",
    "in.tsv --column word --join=": "nothing to join",
    "in.tsv --column word --one-text --group-by item": "not allowed with",
    "in.tsv --column word --one-text -o in.tsv": "overwrite an input",
    "in.tsv --column word --one-text --resume": "needs -o",
    "--text a --group-by item": "--group-by is for a table",
    "--text a --spillover -1": "whole number",
    "--text a --workers 0": "from 1",
    "--text a --plot out.doc": ".png",
    "--text a --plot out.svg -o out.svg": "overwrite",
    "--text a --rows characters --one-tokenization --grammar words": "typed text",
}


@pytest.mark.parametrize(("arguments", "message"), MISTAKES.items())
def test_a_mistake_gets_one_line(run, arguments, message):
    status, out, err = run(*arguments.split())
    assert (status != 0, out, err.count("\n")) == (True, "", 1)
    assert message in err
    assert os.listdir() == ["in.tsv"]


def test_help_and_mistakes_do_not_load_torch(run):
    script = """if True:
        import sys
        from fstlm.cli import main
        for arguments in sys.argv[1:]:
            try:
                assert main(arguments.split()) == 1
            except SystemExit:
                pass
        assert not {"torch", "transformers", "pynini"} & set(sys.modules)
    """
    lines = ["--help", *(f"surprisal {x}" for x in ("--help", "--nonsense", *MISTAKES))]
    done = subprocess.run([sys.executable, "-c", script, *lines], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr


def write_many():
    rows = [[i % 20 + i // 60 * 20, f"w{i}"] for i in range(240)]  # twenty texts at a time, mixed
    Path("many.tsv").write_text(delimited([["item", "word"], *rows]))
    return ["many.tsv", *BY_ITEM, "--spillover", "1"]


def test_a_kill_and_resume(run, model, monkeypatch):
    arguments = write_many()
    whole = run(*arguments)[1]
    script = """if True:
        import os, signal, sys
        from fstlm import cli
        from fstlm.scoring import measures
        score = measures.Scorer.score
        def until_killed(*arguments):
            for count, result in enumerate(score(*arguments)):
                if count == 30:
                    os.kill(os.getpid(), signal.SIGKILL)
                yield result
        measures.Scorer.score = until_killed
        cli.main(["surprisal", *sys.argv[1:]])
    """
    arguments += ["-o", "out.tsv"]
    killed = [sys.executable, "-c", script, *arguments, "--model", model]
    assert subprocess.run(killed, capture_output=True, timeout=120).returncode == -signal.SIGKILL
    assert not os.path.exists("out.tsv")
    assert "nats" in run(*arguments, "--resume", "--nats")[2]

    cut, scored = fstlm.scoring.measures.cut, []
    monkeypatch.setattr(fstlm.scoring.measures, "cut", lambda *a: scored.append(a) or cut(*a))
    assert run(*arguments, "--resume")[0] == 0
    assert len(scored) == 80 - 30
    assert Path("out.tsv").read_text() == whole
    assert sorted(os.listdir()) == ["in.tsv", "many.tsv", "out.tsv", "out.tsv.record.json"]


def test_two_workers(run, model):
    arguments = [*write_many(), "--grammar", "lowercase"]
    done = subprocess.run(
        [*COMMAND, *arguments, "--model", model, "--workers", "2"], capture_output=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.decode() == run(*arguments)[1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.csv", 'item,word\n1,"Go\n1,home"\n1,"he,"\n'),
        ("in.tsv", 'item\tword\n1\t"\n1\tGo\n1\t"\n1\t""\n'),
    ],
)
def test_rows_are_never_merged_in_silence(run, name, text):
    Path(name).write_text(text)
    assert "the quotation marks in row 2" in run(name, *BY_ITEM)[2]


def test_a_short_row_does_not_make_bare_quotation_marks_merge_others(run):
    Path("in.tsv").write_text('item\tword\trt\n1\t"Go\t1\n1\thome."\t2\n1\the\n')
    assert [row[1] for row in parsed(run("in.tsv", *BY_ITEM)[1])[1:]] == ['"Go', 'home."', "he"]


def test_items_that_a_format_shows_alike_stay_apart(run):
    book = openpyxl.Workbook()
    for row in [["item", "word"], [1.1, "We"], [1.2, "We"], [1.2, "left"]]:
        book.active.append(row)
    book.active["A2"].number_format = book.active["A3"].number_format = "0"
    book.save("in.xlsx")
    expected = [row[3] for row in parsed(run("--text", "We", "--text", "We left")[1])]
    assert [row[2] for row in parsed(run("in.xlsx", *BY_ITEM)[1])] == expected


def test_an_empty_join_warns_of_the_spaces_that_it_loses(run, model):
    frame = pd.DataFrame({"c": ["unfortun", "Pick: ", "Pick:"], "t": ["ately", "B", " B"]})
    frame.to_csv("in.csv", index=False)
    flags = ["in.csv", "--column", "t", "--context-column", "c"]
    assert "rows 3, 4 have spaces around a cell" in run(*flags, "--join=")[2]
    assert "warning" not in run(*flags)[2]
    with pytest.warns(UserWarning, match="rows 1, 2 have spaces around a cell"):
        fstlm.load(model).surprisal(frame, column="t", context_column="c", join="")


def test_an_input_is_safe_from_redirections(run, model):
    before, flags = Path("in.tsv").read_bytes(), [*BY_ITEM, "--model", model]
    with open("in.tsv", "a+b") as file:
        for arguments, stream in ((["-", "-o", "in.tsv"], "stdin"), (["in.tsv"], "stdout")):
            file.seek(0)
            command = [*COMMAND, *arguments, *flags]
            done = subprocess.run(command, stderr=subprocess.PIPE, timeout=120, **{stream: file})
            assert b"an input" in done.stderr
            assert Path("in.tsv").read_bytes() == before


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_by_name(run, name):
    assert run("--text", "We", "-o", name)[1] == run("--text", "We")[1] != ""
    assert os.listdir() == ["in.tsv"]


def test_a_table_is_not_scored_as_prose_in_silence(run, model, capfd):
    Path("stories.tok").write_text("word\tzone\nWe\t1\nleft\t2\n")
    assert "looks like a table" in run("stories.tok")[2]
    assert main(["score", "in.tsv", "--model", model]) == 1
    out, err = capfd.readouterr()
    assert (out, "is a table" in err) == ("", True)


@pytest.mark.parametrize(
    ("word", "warning"),
    [("le\xadft", "invisible"), ("left\u200b", "invisible"), ("e\u0301", "NFC")],
)
def test_what_cannot_be_seen_gets_a_warning(run, word, warning):
    Path("in.txt").write_text(f"We {word}\n", "utf-8")
    Path("in.csv").write_text(f"item,word\n1,We\n1,{word}\n", "utf-8")
    assert warning in run("in.txt")[2]
    assert warning in run("in.csv", *BY_ITEM)[2]


@pytest.mark.parametrize("order", [["reader", "zone"], ["zone", "reader"]])
def test_an_item_that_several_people_read_gets_a_warning(run, order):
    rows = [(reader, 1, *word) for reader in "ab" for word in enumerate(["We", "all", "left"])]
    frame = pd.DataFrame(rows, columns=["reader", "item", "zone", "word"])
    frame.sort_values(order).to_csv("in.csv", index=False)
    assert "the text from row 2 repeats itself" in run("in.csv", *BY_ITEM)[2]
    assert "warning" not in run("in.csv", *BY_ITEM, "--group-by", "reader")[2]


def test_a_second_header_gets_a_warning(run):
    Path("joined.tsv").write_text(delimited(ROWS + ROWS[:2]), "utf-8")
    assert "row 8 of 'joined.tsv' repeats the header" in run("joined.tsv", *BY_ITEM)[2]
    assert "warning" not in run("in.tsv", *BY_ITEM)[2]


def test_a_comma_lost_from_the_last_column_gets_a_warning(run):
    Path("in.csv").write_text("item,word\n1,Go\n1,home,\n1,he\n")
    assert "row 3 of 'in.csv' ends in a delimiter" in run("in.csv", *BY_ITEM)[2]
    Path("in.csv").write_text("item,word\n1,Go,\n1,home,\n1,he,\n")
    assert "warning" not in run("in.csv", *BY_ITEM)[2]


def test_a_cut_emoji(run):
    Path("in.jsonl").write_text(r'{"item": 1, "word": "We", "tweet": "hi \ud83d"}')
    status, out, err = run("in.jsonl", *BY_ITEM)
    assert (status, parsed(out)[1][2], "surrogate" in err) == (0, r"hi \ud83d", True)
    assert "row 1: " in run("in.jsonl", "--column", "tweet", "--one-text")[2]


def test_an_empty_cell_in_the_only_column_gets_a_warning(run):
    flags = ["--column", "word", "--one-text"]
    frame = pd.DataFrame({"word": ["We\nall", "left", None, "early"]})
    frame.to_csv("in.csv", index=False)
    frame.to_excel("in.xlsx", index=False)
    assert "row 5 of 'in.csv' is empty" in run("in.csv", *flags)[2]
    assert "row 4 of 'in.xlsx' is empty" in run("in.xlsx", *flags)[2]
