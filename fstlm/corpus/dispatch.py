"""Handing texts to a cluster's workers.

Each worker has one batch at a time, and Dask may not move it. So when a worker dies it is known
what it was doing, and no thread of a worker waits for another to finish with the model.
"""

import json
import pickle
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import distributed

import fstlm
from fstlm.corpus import cluster, worker
from fstlm.corpus.tasks import Item, Numbered, Result, Task, describe
from fstlm.errors import Error, LimitError, summary

WORKER_SECONDS = 300.0  # how long to wait for a worker to join, or to go on after a pause
_DEATHS = 3  # that one text, or loading the model, may cause
_BATCH_SIZE = 2000  # bytes: enough to fill forward passes, and little to lose
_BATCH_ITEMS = 256
_AHEAD = 4096  # texts a worker that may wait in memory for an earlier one
_POLL_SECONDS = 0.25


@dataclass
class _Batch:
    items: list[Numbered]  # none, to load the model
    deaths: int = 0
    future: Any = None
    progress: int = 0
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def first_index(self) -> int:
        index, _ = self.items[0]
        return index


class Dispatcher:
    """`report` is told the size done so far, of `total`, once a worker has loaded the model."""

    def __init__(
        self,
        client: Any,
        task: Task,
        size: Callable[[Item], int],
        total: int,
        report: Callable[[int], None],
    ) -> None:
        self._client, self._task = client, pickle.dumps(task)
        self._address = client.scheduler.address
        self._size, self._total, self._report = size, total, report
        self._job = f"fstlm-{uuid.uuid4().hex}"
        self._workers: list[str] = []
        self._paused: dict[str, float] = {}  # since when
        self._loaded: set[str] = set()
        self._running: dict[str, _Batch] = {}  # by worker
        self._waiting: deque[_Batch] = deque()
        self._load_warnings: set[str] = set()
        self._load_deaths = self._done = 0
        self._polled = -_POLL_SECONDS
        self._empty_since: float | None = None

    def run(self, items: Iterator[Numbered]) -> Generator[list[tuple[int, Result]], None, None]:
        """Results with their indices, in batches as they finish."""
        self._client.subscribe_topic(self._job, self._hear)
        try:
            while True:
                self._poll()
                self._assign(items)
                if not self._waiting and not any(b.items for b in self._running.values()):
                    return
                self._wait()
                for address, batch in list(self._running.items()):
                    if address in self._running and batch.future.done():
                        yield from self._collect(address, batch)
                if self._loaded:
                    self._report(self._done + sum(b.progress for b in self._running.values()))
        finally:
            with suppress(Exception):  # the scheduler may be gone
                self._client.run(worker.release, self._job, on_error="ignore", callback_timeout=2)

    def _poll(self) -> None:
        now = time.monotonic()
        if now - self._polled < _POLL_SECONDS:
            return
        try:
            ask, seconds = self._client.scheduler.identity, cluster.CONNECT_SECONDS
            workers = self._client.sync(ask, n_workers=-1, callback_timeout=seconds)["workers"]
        except Exception:  # of many kinds, by when the client noticed
            raise Error(f"lost the Dask scheduler at {self._address}; start it again") from None
        self._polled = now
        # Dask pauses a worker that is short of memory, and a model never gives any back.
        paused = [address for address, about in workers.items() if about["status"] == "paused"]
        self._paused = {address: self._paused.get(address, now) for address in paused}
        self._workers = [a for a in workers if now - self._paused.get(a, now) <= WORKER_SECONDS]
        if workers and not self._workers:
            raise Error(
                "Dask has paused every worker for lack of memory; give them more, or start them "
                "with --memory-limit 0"
            )
        self._loaded &= set(self._workers)
        for address in self._running.keys() - set(self._workers):
            self._lose(address)
        if self._workers:
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = now
            if not self._done and not self._waiting:
                message = f"waiting {WORKER_SECONDS:g} seconds for workers to join {self._address}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        elif now - self._empty_since > WORKER_SECONDS:
            raise Error(
                f"the Dask scheduler at {self._address} has had no workers for "
                f"{WORKER_SECONDS:g} seconds; start some with: dask worker {self._address}"
            )

    def _assign(self, items: Iterator[Numbered]) -> None:
        self._fill(items)
        for address in self._workers:
            if address in self._running or address in self._paused or not self._waiting:
                continue
            if address not in self._loaded:
                batch = _Batch([])
            elif self._waiting[0].deaths or self._has_room():
                batch = self._waiting.popleft()
            else:
                continue
            texts = json.dumps([item for _, item in batch.items])
            arguments = self._job, batch.name, fstlm.__version__, self._task, texts
            batch.future = self._client.submit(
                worker.run_batch, *arguments, pure=False, workers=[address]
            )
            self._running[address] = batch
            self._fill(items)

    def _fill(self, items: Iterator[Numbered]) -> None:
        """Keeps a batch waiting, until the items end."""
        if self._waiting:
            return
        room = min(_BATCH_SIZE, self._total // (4 * max(len(self._workers), 1)))
        batch = []
        for index, item in items:
            batch.append((index, item))
            room -= self._size(item)
            if room <= 0 or len(batch) == _BATCH_ITEMS:
                break
        if batch:
            self._waiting.append(_Batch(batch))

    def _has_room(self) -> bool:
        first = self._waiting[0].first_index
        oldest = min((b.first_index for b in self._running.values() if b.items), default=first)
        return bool(first - oldest < _AHEAD * len(self._workers))

    def _wait(self) -> None:
        futures = [batch.future for batch in self._running.values()]
        if not futures:
            time.sleep(_POLL_SECONDS)
            return
        with suppress(Exception):  # a timeout; any other trouble shows in a future, or the poll
            distributed.wait(futures, _POLL_SECONDS, return_when="FIRST_COMPLETED")

    def _collect(self, address: str, batch: _Batch) -> Iterator[list[tuple[int, Result]]]:
        try:
            reply = json.loads(batch.future.result(timeout=5))
        except TimeoutError:  # if the worker has died with the result, the poll will tell
            return
        except (distributed.KilledWorker, distributed.CancelledError, OSError):
            self._polled = -_POLL_SECONDS
            self._poll()  # it may be the scheduler that has gone
            if address in self._running:
                self._lose(address)
            return
        except Exception as error:
            raise Error(
                f"the cluster cannot run the job ({summary(error)}); install the same Python, "
                "Dask and fstlm for the scheduler and every worker"
            ) from None
        del self._running[address]
        finished = list(zip(batch.items, reply["results"], strict=False))
        self._done += sum(self._size(item) for (_, item), _ in finished)
        for message in reply["warnings"]:
            if batch.items or message not in self._load_warnings:
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        if not batch.items:
            self._load_warnings.update(reply["warnings"])  # every worker would repeat them
            self._loaded.add(address)
            self._load_deaths = 0
        yield [(index, result) for (index, _), result in finished]
        if "error" in reply:
            kind = LimitError if reply["limit"] else Error
            raise kind(f"on the worker {address}: {reply['error']}")

    def _lose(self, address: str) -> None:
        """Its texts go back one by one, to find the one that killed it, if any did."""
        batch = self._running.pop(address)
        batch.future.release()
        self._loaded.discard(address)
        if not batch.items:
            self._load_deaths += 1
            if self._load_deaths >= _DEATHS and not self._loaded:
                raise Error(
                    f"{self._load_deaths} workers died while loading the model, perhaps for lack "
                    "of memory; use fewer workers, or give them more"
                )
        elif batch.deaths + 1 >= _DEATHS:
            raise Error(
                f"{_DEATHS} workers died on {describe(*batch.items[0])}, perhaps for lack of "
                "memory; shorten that text, or give the workers more"
            )
        warnings.warn(
            f"lost the worker {address}; its work is redone", RuntimeWarning, stacklevel=1
        )
        self._waiting.extendleft(_Batch([x], batch.deaths + 1) for x in reversed(batch.items))

    def _hear(self, event: tuple[float, list[Any]]) -> None:
        """A worker's progress, in the client's thread."""
        name, done = event[1]
        for batch in list(self._running.values()):
            if batch.name == name:
                batch.progress = done
