"""Jobs on Dask clusters that the tests start, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import warnings
from unittest.mock import Mock

import dask
import distributed
import psutil
import pytest

import fstlm
from fstlm.corpus import cluster, dispatch, worker
from tests.corpus.job_tasks import Lengths, Surprisals, bigram, command, results_of, until

TEXTS = ["x" * length for length in range(1, 41)]
LENGTHS = list(range(1, 41))


def start_cluster(workers, **keywords):
    return distributed.LocalCluster(
        n_workers=workers,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        **keywords,
    )


@pytest.fixture(scope="module")
def running():
    environment = dict(os.environ)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        start_cluster(2, threads_per_worker=2, memory_limit=0) as started,
    ):
        yield started
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def address(running):
    running.wait_for_workers(2, timeout=90)
    return running.scheduler_address


@pytest.fixture
def task(tmp_path):
    return Lengths(str(tmp_path))


def test_each_worker_loads_once_and_lets_go(tmp_path, address):
    task = Lengths(str(tmp_path), loading="meet")
    assert results_of(task, TEXTS, scheduler=address) == LENGTHS
    assert sorted(task.read("scored")) == TEXTS
    loads = task.read("loads")
    assert len(loads) == len(set(loads)) == 2
    with distributed.Client(address) as client:
        until(lambda: list(client.run(lambda: len(worker._handlers)).values()) == [0, 0])


def test_the_bar_waits_for_a_model(tmp_path, address, capsys):
    task, shown = Lengths(str(tmp_path), loading="wait"), []

    def let_load():
        until(lambda: task.read("loads"))
        shown.append(capsys.readouterr().err)
        (tmp_path / "go").touch()

    threading.Thread(target=let_load).start()
    assert results_of(task, TEXTS, scheduler=address) == LENGTHS
    assert "%" not in shown[0]
    assert "100%" in capsys.readouterr().err


def test_errors_and_warnings_are_one_line(task, tmp_path, address):
    with pytest.warns(RuntimeWarning, match="^an odd word$") as caught:
        found = results_of(Lengths(str(tmp_path), "warn"), ["warn", *TEXTS], scheduler=address)
    assert found == [4, *LENGTHS]
    assert sum(w.category is RuntimeWarning for w in caught) == 2  # by loading, and by the text
    for failing, texts, message in [
        (Lengths(str(tmp_path), "refuse"), TEXTS, "no such word"),
        (task, ["crash"], "ZeroDivisionError: division by zero"),
        (task, ["first", "refuse", "x" * 500], "no such word"),
    ]:
        with pytest.raises(fstlm.Error, match=rf"^on the worker \S+: {message}$"):
            results_of(failing, texts, tmp_path / "out", scheduler=address)
    assert results_of(task, ["first"], tmp_path / "out", resume=True) == [5]
    assert task.read("scored").count("first") == 1


def test_another_version_is_refused(task, address, monkeypatch):
    monkeypatch.setattr(fstlm, "__version__", "0.0.0")
    with pytest.raises(fstlm.Error, match=r"install 0\.0\.0 on every machine"):
        results_of(task, TEXTS, scheduler=address)


def test_a_slow_text_shows_progress_and_holds_back_few(task, tmp_path, address, monkeypatch):
    monkeypatch.setattr(dispatch, "_AHEAD", 5)
    monkeypatch.setattr(dispatch, "_BATCH_ITEMS", 1)
    scored = []

    def report(done):
        if done >= 500 + sum(LENGTHS[:9]) and not scored:
            scored.extend(task.read("scored"))
            (tmp_path / "go").touch()

    with distributed.Client(address) as client:
        dispatcher = dispatch.Dispatcher(client, task, len, 10_000, report)
        batches = list(dispatcher.run(enumerate(["slow" * 250, *TEXTS])))
    assert scored == TEXTS[:9]
    assert sorted(pair for batch in batches for pair in batch) == list(enumerate([1000, *LENGTHS]))


def test_paused_workers_hold_nothing_up(task, address, monkeypatch):
    def set_status(status, dask_worker):
        dask_worker.status = distributed.Status[status]

    monkeypatch.setattr(dispatch, "WORKER_SECONDS", 0.3)
    with distributed.Client(address) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the scheduler may not have heard of the pause yet
        try:
            client.run(set_status, "paused", workers=list(client.nthreads())[:1])
            assert results_of(task, TEXTS, scheduler=address) == LENGTHS
            assert len(task.read("loads")) == 1
            client.run(set_status, "paused")
            with pytest.raises(fstlm.Error, match="paused every worker"):
                results_of(task, TEXTS, scheduler=address)
        finally:
            client.run(set_status, "running")


def test_a_lost_workers_texts_are_redone(tmp_path, address):
    texts = [f"the {'old ' * (n % 4)}owl hunts {n}" for n in range(30)]
    texts.insert(14, "die once")
    with pytest.warns(RuntimeWarning, match="lost the worker"):
        found = results_of(Surprisals(str(tmp_path)), texts, scheduler=address)
    assert list(map(len, found)) == [len(text.split()) for text in texts]
    expected = bigram().surprisal(texts)["surprisal_bits"].tolist()
    assert [value for text in found for value in text] == pytest.approx(expected, abs=0.001)


@pytest.mark.filterwarnings("ignore:lost the worker")
@pytest.mark.parametrize(
    ("loading", "message"),
    [("", r"2 workers died on text number 2 \('die'\)"), ("die", "died while loading the model")],
)
def test_workers_that_keep_dying(tmp_path, address, monkeypatch, loading, message):
    monkeypatch.setattr(dispatch.Dispatcher, "_hear", lambda *_: None)  # it may die before it tells
    with pytest.raises(fstlm.Error, match=message):
        results_of(Lengths(str(tmp_path), loading), ["a", "die", *TEXTS], scheduler=address)


@pytest.mark.parametrize("texts", [["a", "die", "b"], ["a", "b", "die", "c"], ["die", "a"]])
def test_a_text_that_shared_a_dead_worker_is_not_blamed(task, monkeypatch, texts):
    """Dask may put every batch on one worker, and then they all die together."""
    client = Mock()
    client.sync.return_value = {"workers": {name: {"status": "running"} for name in "xyz"}}
    dispatcher = dispatch.Dispatcher(client, task, len, 1, lambda _: None)

    def submit(items):
        future = Mock(status="finished")
        future.result.return_value = json.dumps({"results": items, "loading": [], "warnings": []})
        return future

    def wait():
        if any(text == "die" for batch in dispatcher._running.values() for _, text in batch):
            for future in dispatcher._running:
                future.result.side_effect = distributed.KilledWorker("task", Mock(), 1)

    monkeypatch.setattr(dispatcher, "_future", submit)
    monkeypatch.setattr(dispatcher, "_wait", wait)
    with pytest.raises(fstlm.Error, match=rf"text number {texts.index('die') + 1} \('die'\)"):
        list(dispatcher.run(enumerate(texts)))


def test_an_unreachable_scheduler(task, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as taken, pytest.raises(fstlm.Error, match="cannot reach a Dask sched"):
        taken.bind(("127.0.0.1", 0))
        results_of(task, TEXTS, scheduler=f"127.0.0.1:{taken.getsockname()[1]}")


def test_a_cluster_with_no_workers(task, monkeypatch):
    monkeypatch.setattr(dispatch, "WORKER_SECONDS", 0.3)
    with (
        start_cluster(0) as empty,
        pytest.warns(RuntimeWarning, match="for workers to join"),
        pytest.raises(fstlm.Error, match=r"no workers.*dask worker tcp://127\.0\.0\.1"),
    ):
        results_of(task, TEXTS, scheduler=empty.scheduler_address)


def test_a_scheduler_that_is_killed(task, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    flags = [
        "--host",
        "127.0.0.1",
        "--port",
        "0",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    scheduler = subprocess.Popen(
        [sys.executable, "-m", "dask", "scheduler", *flags], stderr=subprocess.PIPE, text=True
    )
    try:
        address = next(line for line in scheduler.stderr if "Scheduler at" in line).split()[-1]
        with warnings.catch_warnings(), pytest.raises(fstlm.Error, match="lost the Dask scheduler"):
            warnings.simplefilter("always")
            warnings.showwarning = lambda *_: scheduler.kill()  # on hearing that there is no worker
            results_of(task, TEXTS, scheduler=address)
    finally:
        scheduler.kill()
        scheduler.communicate()


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_local_cluster_keeps_to_loopback_and_ends_with_its_job(task, tmp_path, name, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    texts = [*TEXTS[:20], "wait", *TEXTS[20:]]
    process = command(tmp_path, texts, "--workers", "2")
    journal = tmp_path / "out.json.journal"
    until(lambda: journal.exists() and b"\n[40," in journal.read_bytes())
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    assert {c.laddr.ip for member in family for c in member.net_connections()} == {"127.0.0.1"}
    for pid in task.read("loads"):
        threads = int(psutil.Process(int(pid)).environ()["OMP_NUM_THREADS"])
        assert 1 <= threads <= max(os.cpu_count() // 2, 1)

    if name == "SIGINT":
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    else:
        process.kill()
    said = process.communicate(timeout=60)[1]  # which ends when the last worker has gone
    assert "Traceback" not in said
    if name == "SIGINT":
        assert said.endswith("run again with --resume\nfstlm: interrupted\n")
    (tmp_path / "go").touch()
    found = results_of(task, texts, tmp_path / "out.json", resume=True)
    assert found == [*LENGTHS[:20], 4, *LENGTHS[20:]]
    assert task.read("scored").count(TEXTS[-1]) == 1  # it had finished before its turn
