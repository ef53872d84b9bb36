"""What runs on a Dask worker. Arguments and results are strings, which Dask does not look into."""

import json
import pickle
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import distributed

import fstlm
from fstlm.corpus.tasks import Handler, Result, handle
from fstlm.errors import Error, LimitError, summary

_MODELS_KEPT = 2  # two jobs can share a cluster, and a killed job's model does not stay for ever
_REPORT_SECONDS = 1.0

_handlers: dict[str, Handler] = {}  # by job, since a model's files may change between jobs
_ended: deque[str] = deque(maxlen=16)  # jobs, which may end while their model is loading
_lock = threading.Lock()  # catching warnings is not thread-safe


def run_batch(job: str, version: str, task: bytes, items: str) -> str:
    """Returns, as JSON, the results up to any error, that error, and the warnings."""
    results: list[Result] = []
    failure: dict[str, Any] = {}
    loading = 0  # how many of the warnings came from loading the model
    with _lock, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            handler = _handler(job, version, task)
            loading = len(caught)
            for result in handle(handler, json.loads(items), _reporter(job)):
                results.append(result)
        except Error as error:
            failure = {"error": summary(error), "limit": isinstance(error, LimitError)}
        except Exception as error:
            failure = {"error": f"{type(error).__name__}: {summary(error)}", "limit": False}
    messages = [" ".join(str(warning.message).split()) for warning in caught]
    reply = {"results": results, "loading": messages[:loading], "warnings": messages[loading:]}
    return json.dumps(reply | failure | {"worker": distributed.get_worker().address})


def release(job: str) -> None:
    _ended.append(job)
    _handlers.pop(job, None)


def _handler(job: str, version: str, task: bytes) -> Handler:
    if version != fstlm.__version__:
        raise Error(f"it has fstlm {fstlm.__version__}; install {version} on every machine")
    handler = _handlers.pop(job, None)
    if handler is None:
        for other in list(_handlers)[::-1][_MODELS_KEPT - 1 :]:
            _handlers.pop(other, None)
        handler = pickle.loads(task).start()
    _handlers[job] = handler  # last, as the latest used
    if job in _ended:
        _handlers.pop(job, None)
    return handler


def _reporter(job: str) -> Callable[[int], None]:
    worker = distributed.get_worker()
    key = worker.get_current_task()
    worker.log_event(job, [key, 0])  # tells the client that the model has loaded
    done, reported = 0, time.monotonic()

    def progress(amount: int) -> None:
        nonlocal done, reported
        done += int(amount)
        if time.monotonic() - reported >= _REPORT_SECONDS:
            worker.log_event(job, [key, done])
            reported = time.monotonic()

    return progress
