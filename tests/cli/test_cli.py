import io
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pynini
import pytest
from pynini.lib import byte

import fstlm
from fstlm import grammars
from fstlm.cli import main

RULE = pynini.cdrewrite(pynini.cross("colour", "color"), "", "", byte.BYTE.star)
TEXT = "Owls hunt.\nThe café closed.\n"


@pytest.fixture
def run(gpt2, monkeypatch, capfd, tmp_path):
    """Runs the command in an empty folder, on a model that is loaded once."""
    load = fstlm.load
    monkeypatch.setattr(
        fstlm,
        "load",
        lambda name, **kw: gpt2 if name == "openai-community/gpt2" else load(name, **kw),
    )
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main(["surprisal", *arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return run


def assert_table(out, expected):
    table = pd.read_csv(io.StringIO(out), sep="\t")
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, rtol=0, atol=1e-3)


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "fstlm", "surprisal", *arguments],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=300,
    )


def test_the_main_job(gpt2, tmp_path):
    (tmp_path / "stories.txt").write_text(TEXT, encoding="utf-8")
    done = command(str(tmp_path / "stories.txt"), "--grammar", "lowercase", "--grammar", "words")
    assert done.returncode == 0, done.stderr
    assert_table(
        done.stdout, (gpt2 >> grammars.lowercase() >> grammars.words()).surprisal(TEXT.splitlines())
    )
    assert "100%" in done.stderr


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", "\xa0\n\n  ").encode(),
    ],
)
def test_files_as_people_save_them(run, gpt2, tmp_path, data):
    (tmp_path / "in.txt").write_bytes(data)
    assert_table(run("in.txt")[1], gpt2.surprisal(TEXT.splitlines()))


def test_a_no_break_space_is_pointed_out(run, tmp_path):
    (tmp_path / "in.txt").write_text("Owls\xa0hunt.", encoding="utf-8")
    assert "warning: 'in.txt' has U+00A0" in run("in.txt")[2]


def test_quotation_marks_survive_the_table(run, gpt2, tmp_path):
    assert run("--text", '"Go," she said', "-o", "out.tsv")[:2] == (0, "")
    assert_table((tmp_path / "out.tsv").read_text(), gpt2.surprisal('"Go," she said'))
    assert sorted(os.listdir()) == ["out.tsv", "out.tsv.record.json"]


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        (["We", "left", "."], []),
        (["我们", "喜欢", "音乐"], ["--join", ""]),
        (["unfortun", "ately"], ["--join", ""]),
        (["Die", "Straßenbahnhaltestelle"], []),
        (["The Mayor", "resigned"], ["--grammar", "lowercase"]),
        (["see [65]", "a[b\\", "<|endoftext|>"], []),
    ],
)
def test_rows_of_every_kind(run, gpt2, tmp_path, words, flags):
    (tmp_path / "in.tsv").write_text("\n".join(["word", *words]), "utf-8")
    out = run("in.tsv", "--column", "word", "--one-text", *flags)[1]
    table = pd.read_csv(io.StringIO(out), sep="\t")
    assert list(table.word) == words
    assert table.surprisal_bits.between(0, 200, inclusive="neither").all()
    lm = gpt2 >> grammars.lowercase() if "lowercase" in flags else gpt2
    text = ("" if "" in flags else " ").join(words).replace(" .", ".")
    # The rows add up to the words, but that a region also pays for the space inside it.
    excess = table.surprisal_bits.sum() - lm.surprisal(text).surprisal_bits.sum()
    assert -1e-3 < excess < (0.5 if " " in words[0] else 1e-3)


def write_grammars():
    RULE.write("rule.fst")
    with pynini.Far("one.far", "w") as far:
        far["spelling"] = RULE
    with pynini.Far("two.far", "w") as far:
        far["partial"] = pynini.accep("a").star
        far["spelling"] = RULE


@pytest.mark.parametrize("name", ["rule.fst", "one.far", "two.far:spelling"])
def test_grammar_files(run, gpt2, name):
    write_grammars()
    assert_table(
        run("--text", "a colour", "--grammar", name)[1], (gpt2 >> RULE).surprisal("a colour")
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "FILE --text is required"),
        ("absent.txt", "cannot read 'absent.txt'"),
        (".", "Is a directory"),
        ("empty.txt", "has no text"),
        ("latin.txt", "line 2 of 'latin.txt' is not UTF-8"),
        ("wide.txt", "NUL bytes"),
        ("in.txt --threshold 2", "from 0 to 1"),
        ("in.txt -o ./in.txt", "overwrite an input"),
        ("in.txt --grammar rule.fst -o rule.fst", "overwrite an input"),
        ("in.txt -o absent/out.tsv", "folder does not exist"),
        ("in.txt --model ./absent", "does not exist"),
        ("in.txt --model .", "no config.json"),
        ("in.txt --grammar lower", "unknown grammar 'lower'; use lowercase"),
        ("in.txt --grammar absent.fst", "does not exist"),
        ("in.txt --grammar in.txt", "not an OpenFst"),
        ("in.txt --grammar empty.txt", "not an OpenFst"),
        ("in.txt --grammar half.fst", "damaged"),
        ("in.txt --grammar huge.fst", "damaged"),
        ("in.txt --grammar half.far", "damaged"),
        ("in.txt --grammar two.far", "choose from partial, spelling"),
        ("in.txt --grammar two.far:other", "no rule 'other'"),
        ("in.txt --grammar two.far:partial", "two.far:partial: the transducer is not total"),
    ],
)
def test_a_mistake_gets_one_line(run, tmp_path, arguments, message):
    write_grammars()
    for name, data in {
        "in.txt": TEXT.encode(),
        "empty.txt": b"",
        "latin.txt": "Owls\nмузыка".encode("cp1251"),
        "wide.txt": "Owls".encode("utf-16-le"),
        "half.fst": (tmp_path / "rule.fst").read_bytes()[:500],
        "huge.fst": (tmp_path / "rule.fst").read_bytes()[:50] + b"\x7f" * 99,
        "half.far": (tmp_path / "one.far").read_bytes()[:500],
    }.items():
        (tmp_path / name).write_bytes(data)
    status, out, err = run(*arguments.split())
    assert status != 0
    assert out == ""
    assert message in err
    assert err.count("\n") == 1


class EmptyHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET


def assert_hub_error(port, tmp_path, message):
    done = command(
        "--text",
        "a",
        "--model",
        "nobody/nothing",
        HF_ENDPOINT=f"http://127.0.0.1:{port}",
        HF_HOME=str(tmp_path),
        HF_HUB_OFFLINE="0",
        no_proxy="127.0.0.1",
    )
    assert done.returncode == 1
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


def test_an_unknown_model(tmp_path):
    with HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        assert_hub_error(hub.server_port, tmp_path, "unknown model 'nobody/nothing'")
        hub.shutdown()


def test_no_network(tmp_path):
    with socket.socket() as deaf:  # bound but not listening, so it refuses connections
        deaf.bind(("127.0.0.1", 0))
        assert_hub_error(deaf.getsockname()[1], tmp_path, "cannot reach huggingface.co")
