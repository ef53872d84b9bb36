"""A job's finished results, in a file beside its output.

The file is JSON Lines: a header with the format's version and the job's fingerprint, and then
`[index, digest of the item, result, checksum]` for each text, in the order that they finished. It
is only ever appended to. The text of a line that is torn or damaged is done again. Lines in version
1 have no checksum.
"""

import hashlib
import json
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fstlm.corpus.tasks import Item, Result
from fstlm.errors import Error

VERSION = 2
_FORMAT = "fstlm journal"
_START = json.dumps({"format": _FORMAT}).encode()[:-1]
_SYNC_SECONDS = 5.0  # a kill loses nothing written; a power cut loses what was not synced


class Mismatch(Error):
    """The journal belongs to a job with other settings or another input."""


def digest(item: Item) -> str:
    return hashlib.sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()[:16]


def journal_path(output: str | None) -> Path | None:
    """Returns the journal's path, or None for standard output, a device or a pipe."""
    if output is None or (os.path.exists(output) and not os.path.isfile(output)):
        return None
    return Path(f"{Path(output).resolve()}.journal")


class Journal:
    """An open journal. It is locked until it is closed or its process dies."""

    def __init__(self, path: Path, fingerprint: Mapping[str, Any], *, resume: bool) -> None:
        self.path = path
        self.has_results, self._version = False, VERSION
        self._synced = time.monotonic()
        self._lock = FileLock(f"{path}.lock", thread_local=False)
        self._acquire()
        with ExitStack() as undo:
            undo.callback(self._release)
            with self._writing():
                self._file = undo.enter_context(open(path, "a+b", buffering=0))
            self._begin(json.loads(json.dumps(dict(fingerprint))), resume)
            undo.pop_all()

    def entries(self) -> Iterator[tuple[int, str, Result]]:
        """Yields each text's index, digest and result. Read them all before appending."""
        for line in self._lines():
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            match entry:
                case [int(index), str(mark), result] if self._version == 1:
                    yield index, mark, result
                case [int(index), str(mark), result, checksum] if checksum == digest(entry[:3]):
                    yield index, mark, result

    def append(self, index: int, mark: str, result: Result) -> None:
        entry = [index, mark, result]
        self._write(json.dumps([*entry, digest(entry)], separators=(",", ":")).encode() + b"\n")
        self.has_results = True

    def close(self, *, remove: bool) -> None:
        self._file.close()
        with suppress(OSError):
            if remove:
                self.path.unlink()
        self._release()

    def mismatch(self, difference: str) -> Mismatch:
        return Mismatch(
            f"cannot resume: {difference}; undo the change, or delete {str(self.path)!r} to "
            "start again"
        )

    def _acquire(self) -> None:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise Error(
                f"another run is writing {str(self.path.with_suffix(''))!r}; wait for it, or "
                "choose another output"
            ) from None
        except OSError as error:  # some clusters' file systems have no locks
            message = f"cannot lock {str(self.path)!r} ({error.strerror}); start no second run"
            warnings.warn(f"{message} with this output", RuntimeWarning, stacklevel=1)

    def _release(self) -> None:
        with suppress(OSError):  # while it is held, so that no other run has taken it up
            os.unlink(self._lock.lock_file)
        self._lock.release()

    def _begin(self, fingerprint: dict[str, Any], resume: bool) -> None:
        name = repr(str(self.path))
        self._file.seek(0)
        if not _START.startswith(self._file.read(len(_START))):
            raise Error(f"{name} is not a journal; move it, or choose another output")
        lines = list(islice(self._lines(), 2))
        if len(lines) < 2:  # nothing was finished
            header = {"format": _FORMAT, "version": VERSION, "fingerprint": fingerprint}
            self._file.truncate(0)
            self._write(json.dumps(header).encode() + b"\n")
            return
        if not resume:
            raise Error(
                f"an unfinished run has left its results in {name}; add --resume to go on, or "
                "delete that file to start again"
            )
        try:
            stored = json.loads(lines[0])
            self._version = stored["version"]
            if self._version not in range(1, VERSION + 1):
                raise Error(
                    f"{name} is in version {stored['version']!r:.20} of the format, and this "
                    f"fstlm reads up to {VERSION}; use the fstlm that wrote it, or delete it"
                )
            before = dict(stored["fingerprint"])
            if b'"dtype":"' in lines[1]:  # results that name their precision are checked by it
                before["dtype"] = fingerprint.get("dtype")
            differences = list(_differences(before, fingerprint))
        except (ValueError, KeyError, TypeError):
            raise Error(f"the header of {name} is damaged; delete it to start again") from None
        if differences:
            raise self.mismatch(", ".join(differences))
        self.has_results = True
        self._file.seek(-1, os.SEEK_END)
        if self._file.read(1) != b"\n":
            self._write(b"\n")

    def _lines(self) -> Iterator[bytes]:
        with open(self._file.fileno(), "rb", closefd=False) as reader:
            reader.seek(0)
            yield from reader

    def _write(self, data: bytes) -> None:
        with self._writing():
            while data:
                data = data[self._file.write(data) :]
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"cannot write {str(self.path)!r}: {error.strerror}") from None


def _differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for key in before | now:
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new)
        elif json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):  # NaN != NaN
            yield f"{key} was {old!r:.200} and is now {new!r:.200}"
