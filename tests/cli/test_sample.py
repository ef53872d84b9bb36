import json
import sys

import pytest

import fstlm
from fstlm import EOS
from fstlm.cli import main

COIN = {"A": 0.5, "b\n": 0.4, EOS: 0.1}


def model(probabilities):
    return fstlm.from_function(lambda _: probabilities, list(probabilities), memory=0)


@pytest.fixture
def run(monkeypatch, capfdbinary):
    def run(probabilities, *arguments):
        monkeypatch.setattr(fstlm, "load", lambda *_, **__: model(probabilities))
        status = main(["sample", *arguments])
        out, err = capfdbinary.readouterr()
        return status, out.decode(), err.decode()

    return run


def test_the_seed_draws_the_samples_of_the_library(run):
    status, out, _ = run(COIN, "b", "-n", "5", "--seed", "3", "--json", "--temperature", "0.9")
    expected = [model(COIN).sample("b", seed, 200, temperature=0.9) for seed in range(3, 8)]
    assert status == 0
    assert [json.loads(line).encode() for line in out.splitlines()] == expected
    assert len(set(expected)) > 1


@pytest.mark.parametrize(
    "option", [("--temperature", "0"), ("--top-k", "1"), ("--top-p", "0.3"), ("--beam", "1")]
)
def test_decoding_through_a_grammar(run, option):
    arguments = "b", "--grammar", "lowercase", "--max-symbols", "3", *option
    assert run(COIN, *arguments) == (0, "b\naa\n", "")


def test_beams_come_best_first(run):
    out = run({"a": 0.4, EOS: 0.6}, "--beam", "3", "-n", "3")[1]
    assert out == "\na\naa\n"


def test_characters_are_written_whole_and_as_they_come(run, monkeypatch):
    written = []
    monkeypatch.setattr(sys.stdout.buffer, "write", written.append, raising=False)
    run({"我": 1.0}, "--temperature", "0", "--max-symbols", "8")
    assert [piece.decode() for piece in written if piece] == ["我", "我", "\n"]


def test_invalid_bytes_and_control_characters(run, monkeypatch):
    assert run({"\udcff\x1b": 1.0}, "--max-symbols", "2")[1] == "\ufffd\x1b\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run({"\udcff\x1b": 1.0}, "--max-symbols", "2")[1] == "\ufffd\\x1b\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-n", "0"], "--count=0"),
        (["--max-symbols", "-1"], "--max-symbols=-1"),
        (["--top-p", "95"], "top_p=95"),
        (["--seed", "-1"], "seed=-1"),
        (["--beam", "2", "-n", "3"], "--beam of at least"),
        (["--beam", "2", "--top-k", "3"], "leave out"),
        (["A", "--grammar", "lowercase"], "'A' has probability zero"),
    ],
)
def test_refusals(run, arguments, message):
    status, out, err = run(COIN, *arguments)
    assert (status, out) == (1, "")
    assert message in err
    assert err.count("\n") == 1
