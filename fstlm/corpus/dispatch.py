"""Sending texts to a Dask cluster, with a future for each batch.

Dask chooses the workers, and runs a batch again if its worker dies. No more batches run at once
than there are workers, since each worker has one model.
"""

import json
import pickle
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any

import distributed

import fstlm
from fstlm.corpus import cluster, worker
from fstlm.corpus.tasks import Item, Numbered, Result, Task, describe
from fstlm.errors import Error, LimitError, summary

WORKER_SECONDS = 300.0  # how long to wait for a worker to join, or to go on after a pause
_BATCH_SIZE = 2000  # bytes: enough to fill forward passes, and little to lose
_BATCH_ITEMS = 256
_AHEAD = 4096  # for each worker, the texts that may wait in memory for an earlier one
_POLL_SECONDS = 0.25


class Dispatcher:
    """Runs a task's items on a cluster.

    Once a worker has loaded the model, `report` is called with the size done so far, of `total`.
    """

    def __init__(
        self,
        client: Any,
        task: Task,
        size: Callable[[Item], int],
        total: int,
        report: Callable[[int], None],
    ) -> None:
        self._client, self._task = client, pickle.dumps(task)
        self._size, self._total, self._report = size, total, report
        self._job, self._workers = f"fstlm-{uuid.uuid4().hex}", _Workers(client)
        self._running: dict[Any, list[Numbered]] = {}  # by future
        self._waiting: deque[list[Numbered]] = deque()
        self._progress: dict[str, int] = {}  # of each batch that has begun, by its future's key
        self._load_warnings: set[str] = set()
        self._suspects: set[int] = set()  # texts that were running when a worker died
        self._done, self._has_loaded = 0, False

    def run(self, items: Iterator[Numbered]) -> Generator[list[tuple[int, Result]], None, None]:
        """Yields the results with their indices, a batch at a time, as they finish."""
        self._client.subscribe_topic(self._job, self._hear)
        try:
            while True:
                workers = self._workers.count()
                while self._fill(items, workers) and self._has_room(workers):
                    self._submit(self._waiting.popleft())
                if not self._waiting and not self._running:
                    return
                self._wait()
                for future in [future for future in self._running if future.done()]:
                    yield from self._collect(future)
                if self._has_loaded:
                    begun = (self._progress.get(future.key, 0) for future in self._running)
                    self._report(self._done + sum(begun))
        finally:
            with suppress(Exception):  # the scheduler may be gone
                self._client.run(worker.release, self._job, on_error="ignore", callback_timeout=2)

    def _fill(self, items: Iterator[Numbered], workers: int) -> bool:
        """Makes the next batch if none is waiting, and returns whether one is waiting then."""
        room, batch = min(_BATCH_SIZE, self._total // (4 * max(workers, 1))), []
        for index, item in () if self._waiting else items:
            batch.append((index, item))
            room -= self._size(item)
            if room <= 0 or len(batch) == _BATCH_ITEMS:
                break
        if batch:
            self._waiting.append(batch)
        return bool(self._waiting)

    def _has_room(self, workers: int) -> bool:
        first = self._waiting[0][0][0]
        out = [batch[0][0] for batch in self._running.values()]
        if not self._suspects.isdisjoint([first, *out]):
            workers = min(workers, 1)
        return len(out) < workers and first - min(out, default=first) < _AHEAD * workers

    def _submit(self, batch: list[Numbered]) -> None:
        self._running[self._future([item for _, item in batch])] = batch

    def _future(self, items: list[Item]) -> Any:
        arguments = self._job, fstlm.__version__, self._task, json.dumps(items)
        return self._client.submit(worker.run_batch, *arguments, key=f"fstlm-{uuid.uuid4().hex}")

    def _can_load(self) -> bool:
        """Runs an empty batch, since a worker may die on a text before it reports having loaded."""
        future = self._future([])
        while not future.done():
            self._workers.count()  # raises if none is left
            time.sleep(_POLL_SECONDS)
        return bool(future.status == "finished")

    def _wait(self) -> None:
        if not self._running:
            time.sleep(_POLL_SECONDS)
        with suppress(Exception):  # a timeout; any other trouble shows in a future, or the poll
            distributed.wait(list(self._running), _POLL_SECONDS, return_when="FIRST_COMPLETED")

    def _collect(self, future: Any) -> Iterator[list[tuple[int, Result]]]:
        try:
            reply = json.loads(future.result(timeout=5))
        except TimeoutError:  # its worker has died with the result, so Dask runs it again
            return
        except distributed.KilledWorker as error:
            self._split(self._running.pop(future), error.allowed_failures + 1)
            return
        except Exception as error:
            self._workers.poll()  # it may be the scheduler that has gone
            raise Error(
                f"the cluster cannot run the job ({summary(error)}); install the same Python, "
                "Dask and fstlm for the scheduler and every worker"
            ) from None
        finished = list(zip(self._running.pop(future), reply["results"], strict=False))
        self._progress.pop(future.key, None)
        self._done += sum(self._size(item) for (_, item), _ in finished)
        self._has_loaded |= bool(finished)
        news = [message for message in reply["loading"] if message not in self._load_warnings]
        self._load_warnings.update(news)  # every worker would repeat them
        for message in (*news, *reply["warnings"]):
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        if finished:
            yield [(index, result) for (index, _), result in finished]
        if "error" in reply:
            kind = LimitError if reply["limit"] else Error
            raise kind(f"on the worker {reply['worker']}: {reply['error']}")

    def _split(self, batch: list[Numbered], deaths: int) -> None:
        """Runs each text of a failed batch alone, to find the one on which workers die.

        Dask counts a death against every batch that the worker held, so even a batch of one text
        may be harmless.
        """
        self._has_loaded = self._has_loaded or self._can_load()
        if not self._has_loaded:
            raise Error(
                f"{deaths} workers died while loading the model, perhaps for lack of memory; use "
                "fewer workers, or give them more"
            )
        if batch[0][0] in self._suspects:
            raise Error(
                f"{deaths} workers died on {describe(*batch[0])}, perhaps for lack of memory; "
                "shorten that text, or give the workers more"
            )
        self._suspects.update(index for index, _ in batch)
        self._waiting.extendleft([numbered] for numbered in reversed(batch))

    def _hear(self, event: tuple[float, list[Any]]) -> None:
        """Records a worker's progress. It runs in the client's thread."""
        key, done = event[1]
        self._progress[key], self._has_loaded = done, True


class _Workers:
    """Watches the workers, and raises if none can work, where Dask would wait for ever."""

    def __init__(self, client: Any) -> None:
        self._client, self._address = client, client.scheduler.address
        self._known: dict[str, bool] = {}  # whether each is paused
        self._polled, self._idle_since = -_POLL_SECONDS, time.monotonic()

    def count(self) -> int:
        """Returns the number of workers that can take a batch."""
        if time.monotonic() - self._polled >= _POLL_SECONDS:
            self.poll()
        return sum(not is_paused for is_paused in self._known.values())

    def poll(self) -> None:
        try:
            ask, seconds = self._client.scheduler.identity, cluster.CONNECT_SECONDS
            workers = self._client.sync(ask, n_workers=-1, callback_timeout=seconds)["workers"]
        except Exception:  # its type depends on when the client noticed
            raise Error(f"lost the Dask scheduler at {self._address}; start it again") from None
        for address in self._known.keys() - workers.keys():
            _warn(f"lost the worker {address}; its work is redone")
        if not workers and self._polled < 0:
            _warn(f"waiting {WORKER_SECONDS:g} seconds for workers to join {self._address}")
        # Dask pauses a worker that is short of memory, and a model never frees any.
        self._known = {address: about["status"] == "paused" for address, about in workers.items()}
        self._polled = time.monotonic()
        if not all(self._known.values()):
            self._idle_since = self._polled
        elif self._polled - self._idle_since > WORKER_SECONDS:
            raise Error(
                "Dask has paused every worker for lack of memory; give them more, or start them "
                "with --memory-limit 0"
                if workers
                else f"the Dask scheduler at {self._address} has had no workers for "
                f"{WORKER_SECONDS:g} seconds; start some with: dask worker {self._address}"
            )


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)
