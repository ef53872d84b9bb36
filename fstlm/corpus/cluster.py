"""Starting a Dask cluster on this machine, or joining one."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

import dask.config
import dask.system
import distributed

from fstlm.corpus.tasks import JobOptions
from fstlm.errors import Error, summary

CONNECT_SECONDS = 30.0
_LOOPBACK = "127.0.0.1"
_THREADS = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"]


@contextmanager
def connect(options: JobOptions) -> Iterator[Any]:
    """Yields a Dask client, after starting a local cluster if the options ask for workers."""
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        address = options.scheduler
        if options.workers is not None:
            address = stack.enter_context(_local_cluster(options.workers)).scheduler_address
        try:
            with warnings.catch_warnings():
                # Dask would list every package that differs. The workers check fstlm's version.
                warnings.simplefilter("ignore", distributed.versions.VersionMismatchWarning)
                client: Any = distributed.Client(
                    address, timeout=CONNECT_SECONDS, set_as_default=False
                )
        except Exception as error:  # its type depends on the protocol and on what answers
            raise Error(
                f"cannot reach a Dask scheduler at {address} ({summary(error)}); check the "
                "address, and that the scheduler is running"
            ) from None
        try:
            yield client
        finally:
            with suppress(Exception):  # the scheduler may be gone
                client.close(timeout=5)


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    threads = max(dask.system.CPU_COUNT // workers, 1)
    settings = {
        # This replaces Dask's one thread a worker, and its eager trimming of the heap.
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(_THREADS, threads),
        "distributed.scheduler.allowed-failures": 1,  # each death costs loading the model again
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(settings), _environment_restored():
        try:
            cluster: Any = _start_with_sigint_blocked(
                distributed.LocalCluster,
                n_workers=workers,
                threads_per_worker=1,
                processes=True,
                host=_LOOPBACK,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # its HTTP server
                memory_limit=0,  # Dask would pause for ever a worker whose model passes its share
                silence_logs=logging.CRITICAL,
            )
        except Exception as error:
            raise Error(f"cannot start {workers} workers: {summary(error)}") from None
        try:
            yield cluster
        finally:
            with suppress(Exception):  # the workers die with this process anyway
                cluster.close(timeout=10)


def _start_with_sigint_blocked(start: Callable[..., Any], **keywords: Any) -> Any:
    """Starts the workers so that they ignore Ctrl-C, at which each would print a traceback.

    Threads and processes inherit blocked signals, so this also covers workers that restart.
    """
    if sys.platform == "win32":
        return start(**keywords)
    resource_tracker.ensure_running()  # started later, it would unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return start(**keywords)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _environment_restored() -> Iterator[None]:
    """Removes the variables that Dask sets in this process for its workers to inherit."""
    unset = [name for name in [*_THREADS, "PYTHONHASHSEED"] if name not in os.environ]
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences Dask's tracebacks. The job recovers from those errors, or reports them in a line."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(before)
