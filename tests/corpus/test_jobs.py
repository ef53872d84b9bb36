"""Long jobs in one process: the journal, interruptions and progress."""

import argparse
import errno
import fcntl
import importlib.util
import json
import math
import os
import re
import shutil
import signal
import tracemalloc
from itertools import islice
from types import SimpleNamespace

import pytest

import fstlm
from fstlm.cli.jobs import add_job_arguments, job_options
from fstlm.corpus import progress
from fstlm.corpus.jobs import run_job
from fstlm.corpus.tasks import JobOptions
from tests import DATA
from tests.corpus.job_tasks import Lengths, command, job, results_of, until

TEXTS = ["a", "bb", "ccc", "dddd", "eeeee"]
LENGTHS = [1, 2, 3, 4, 5]


@pytest.fixture
def task(tmp_path):
    return Lengths(str(tmp_path))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.json"


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "out.json.journal"


def stop_after(count, task, texts, out, **keywords):
    with pytest.raises(KeyboardInterrupt), job(task, texts, out, **keywords) as results:
        list(islice(results, count))
        raise KeyboardInterrupt


def mapping(function):
    return SimpleNamespace(start=lambda: lambda items: map(function, items))


def test_a_job_leaves_nothing_behind(task, out, journal):
    assert results_of(task, TEXTS, out) == LENGTHS
    assert not journal.exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_resuming_does_only_the_rest(task, out, journal, capsys):
    stop_after(2, task, TEXTS, out)
    assert "--resume" in capsys.readouterr().err
    stop_after(3, task, TEXTS, out, resume=True)
    assert results_of(task, TEXTS, out, resume=True) == LENGTHS
    assert task.read("scored") == TEXTS
    assert not journal.exists()


@pytest.mark.parametrize("where", [{}, {"workers": 2}])
def test_a_finished_journal_needs_no_model(task, out, where):
    stop_after(5, task, TEXTS, out)
    assert results_of(task, TEXTS, out, resume=True, **where) == LENGTHS
    assert len(task.read("loads")) == 1


def test_values_are_the_same_from_the_journal(out):
    task = mapping(lambda text: (text, math.nan, -math.inf, 0.1 + 0.2, None))
    texts = ["我们\n\u2028", "\udcff"]
    stop_after(2, task, texts, out)
    expected = repr([[text, math.nan, -math.inf, 0.1 + 0.2, None] for text in texts])
    assert repr(results_of(task, texts, out, resume=True)) == expected
    assert repr(results_of(task, texts)) == expected


def test_a_journal_cut_anywhere_is_resumed(out, journal):
    task = mapping(lambda text: 1111 * len(text))
    stop_after(3, task, TEXTS, out, progress=False)
    whole = journal.read_bytes()
    for length in range(len(whole)):
        journal.write_bytes(whole[:length])
        stop_after(4, task, TEXTS, out, resume=True, progress=False)
        assert results_of(task, TEXTS, out, resume=True) == [1111, 2222, 3333, 4444, 5555]


def test_version_1_is_read(task, out, journal):
    """Its entries are out of order, with a gap and a torn line. Its results are not lengths."""
    shutil.copy(DATA / "job.v1.journal", journal)
    found = results_of(task, TEXTS, out, resume=True)
    assert found == [[10.5, None], 2, [math.inf], "fourth", 5]
    assert task.read("scored") == ["bb", "eeeee"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resume": False}, "add --resume to go on, or delete"),
        ({"fingerprint": {"model": "other"}}, "model was 'lengths' and is now 'other'"),
        ({"fingerprint": {"model": "lengths", "seed": 0}}, "seed was None and is now 0"),
        ({"texts": ["a", "BB", "ccc"]}, r"changed, at text number 2 \('BB'\)"),
        ({"texts": ["a", "bb"]}, "fewer texts"),
    ],
)
def test_another_job_is_refused(task, out, journal, changes, message):
    stop_after(3, task, TEXTS, out)
    before = journal.read_bytes()
    keywords = {"texts": TEXTS, "resume": True} | changes
    with pytest.raises(fstlm.Error, match=message), job(task, output=out, **keywords) as results:
        list(islice(results, len(keywords["texts"])))
    assert journal.read_bytes() == before
    assert len(task.read("loads")) == 1


def test_a_text_that_failed_can_be_corrected(task, out):
    with pytest.raises(fstlm.Error, match="no such word"):
        results_of(task, ["a", "refuse"], out)
    assert results_of(task, TEXTS, out, resume=True) == LENGTHS
    assert task.read("scored") == TEXTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Dear diary", "is not a journal"),
        (b'{"format": "fstlm journal", "version": 3}\n[]\n', "version 3"),
        (b'{"format": "fstlm journal", \0\0\n[]\n', "damaged"),
    ],
)
def test_other_files_are_left_alone(task, out, journal, content, message):
    journal.write_bytes(content)
    with pytest.raises(fstlm.Error, match=message):
        results_of(task, TEXTS, out, resume=True)
    assert journal.read_bytes() == content


def test_a_run_that_finished_nothing_leaves_no_journal(tmp_path, out, journal, capsys):
    with pytest.raises(fstlm.Error, match="no such word"):
        results_of(Lengths(str(tmp_path), loading="refuse"), TEXTS, out)
    assert not journal.exists()
    assert capsys.readouterr().err == ""


def test_two_runs_cannot_share_an_output(task, out, journal, tmp_path):
    (tmp_path / "link.json").symlink_to(out)
    with job(task, TEXTS, out) as results:
        first = next(results)
        before = journal.read_bytes()
        for name in (out, tmp_path / "link.json"):
            with pytest.raises(fstlm.Error, match="another run is writing"):
                results_of(task, TEXTS, name, resume=True)
        assert journal.read_bytes() == before
        assert [first, *results] == LENGTHS


def test_a_file_system_without_locks(task, out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.warns(RuntimeWarning, match="cannot lock"):
        assert results_of(task, TEXTS, out) == LENGTHS


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT", "SIGTERM"])
def test_a_signal_loses_nothing(task, tmp_path, out, journal, name):
    texts = [*TEXTS, "wait", "z"]
    process = command(tmp_path, texts)
    until(lambda: journal.exists() and journal.read_bytes().count(b"\n") == 6)
    process.send_signal(signal.Signals[name])
    said = process.communicate(timeout=60)[1]
    if name != "SIGKILL":
        assert process.returncode == 130
        assert "run again with --resume" in said
        assert "Traceback" not in said
    assert not out.exists()
    (tmp_path / "go").touch()
    command(tmp_path, texts, "--resume").communicate(timeout=60)
    assert json.loads(out.read_text()) == [*LENGTHS, 4, 1]
    assert task.read("scored") == texts
    assert not journal.exists()


def test_a_full_disk_loses_nothing(task, tmp_path, out, journal):
    texts = [str(number) for number in range(40)]
    out.write_text("an earlier result")
    process = command(tmp_path, texts, "--disk", "500")
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert re.search(r"--resume\nfstlm: cannot write .*journal': File too large\n$", said)
    assert out.read_text() == "an earlier result"
    assert journal.stat().st_size == 500
    assert results_of(task, texts, out, resume=True) == [1] * 10 + [2] * 30
    assert len(task.read("scored")) == 41  # the one that did not fit is done twice


@pytest.mark.parametrize("resume", [False, True])
def test_memory_does_not_grow(out, resume):
    def peak(count):
        texts = ["x" * 100] * count
        if resume:
            stop_after(count, mapping(list), texts, out, progress=False)
        tracemalloc.start()
        with job(mapping(list), texts, out, resume=resume, progress=False) as results:
            assert sum(1 for _ in results) == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(500) < peak(50) + 50_000  # keeping the results would take 400 KB


def test_progress_moves_inside_a_text_and_counts_earlier_runs(out, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)

    def halves(texts, progress):
        for text in texts:
            progress(len(text) // 2)
            progress(len(text) // 2)
            yield 0

    task, texts = SimpleNamespace(start=lambda: halves), ["aa", "bbbbbbbb"]
    stop_after(1, task, texts, out, progress=False)
    assert "%" not in capsys.readouterr().err
    results_of(task, texts, out, resume=True)
    shown = capsys.readouterr()
    assert list(dict.fromkeys(re.findall(r"(\d+)%", shown.err))) == ["20", "60", "100"]
    assert re.search(r"\d\d:\d\d left", shown.err)
    assert shown.out == ""


def test_no_items_need_no_model():
    keywords = {"size": len, "total": 0, "count": 0, "fingerprint": {}, "options": JobOptions()}
    with run_job(None, [], output=os.devnull, **keywords) as results:
        assert list(results) == []


def options_of(*flags):
    parser = argparse.ArgumentParser()
    add_job_arguments(parser)
    parser.add_argument("-o", "--output")
    return job_options(parser.parse_args(flags))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--resume"], "needs -o FILE"),
        (["--resume", "-o", os.devnull], "needs -o FILE"),
        (["--workers", "0"], "must be from 1"),
        (["--workers", "1000000"], "must be from 1"),
        (["--scheduler", ""], "must be an address"),
        (["--scheduler", "node"], "must be an address"),
        (["--scheduler", "node:99999"], "must be an address"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(fstlm.Error, match=message):
        options_of(*flags)


@pytest.mark.parametrize("address", ["tcp://node-1.example:8786", "node:1", "tls://[::1]:8786"])
def test_addresses(address):
    assert options_of("--scheduler", address) == JobOptions(scheduler=address)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(fstlm.Error, match=r"--workers needs Dask.*dask\[distributed\]"):
        options_of("--workers", "2")
