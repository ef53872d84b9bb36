"""Writing a file, or a trained model's folder, atomically.

A folder holds a JSON manifest beside safetensors arrays, and opening it runs no code from it. The
arrays' file is named after its checksum, which the manifest gives. So replacing the manifest is the
one step that turns an old model into a new one.
"""

import glob
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

from fstlm.errors import Error, summary

RELEASE = "0.1.0"  # `fstlm.__version__`, which is here because stored records name it
MANIFEST = "fstlm.json"
FORMAT = "fstlm.model"

_ARRAYS = re.compile(r"arrays-[0-9a-f]{16}\.safetensors")
_PARTIAL = re.compile(rf"\.({re.escape(MANIFEST)}|{_ARRAYS.pattern})\.\d+\.partial")


class Contents(NamedTuple):
    fields: Mapping[str, Any]  # JSON values
    arrays: Mapping[str, NDArray[Any]]


def as_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file's path, not {path!r:.60}")
    return os.fsdecode(path)


def is_stream(path: str) -> bool:
    """Whether the path is a device or a pipe, which can be neither replaced nor read twice."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yields a temporary file, which replaces `path` if the block ends without an error."""
    path = as_path(path)
    try:
        if is_stream(path):
            with open(path, "wb") as file:
                yield file
            return
        destination = Path(path).resolve()
        partial = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
        try:
            with open(partial, "wb") as file:
                with suppress(OSError):  # a private file stays private
                    shutil.copymode(destination, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())  # a network disk may report a full disk only here
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path!r}: {error.strerror or summary(error)}") from None


def remove_partials(path: str) -> None:
    """Removes the temporary files that `replacing` left in processes that were killed."""
    destination = Path(path).resolve()
    for partial in destination.parent.glob(f".{glob.escape(destination.name)}.*.partial"):
        if partial.name[len(destination.name) + 2 :].removesuffix(".partial").isdigit():
            with suppress(OSError):
                partial.unlink()


def kind_of(folder: str) -> str | None:
    """Returns the kind of model that a folder's manifest names, or None if it has no manifest."""
    if not os.path.isdir(folder):
        return None
    if os.path.lexists(os.path.join(folder, MANIFEST)):
        return str(_manifest(folder)["kind"])
    if any(_ARRAYS.fullmatch(path.name) for path in Path(folder).glob("arrays-*")):
        raise damaged(folder, f"it has no {MANIFEST}")
    return None


def read_folder(folder: str, kind: str, version: int) -> Contents:
    """Reads a model of this kind. `version` is the newest format of it that the caller knows."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    manifest = _manifest(folder)
    if manifest["kind"] != kind or manifest["version"] > version:
        raise Error(
            f"{folder!r} holds a model of kind {manifest['kind']!r:.60} in format version "
            f"{manifest['version']}, which this fstlm cannot open; upgrade fstlm"
        )
    checksum, fields = manifest.get("sha256"), manifest.get("fields")
    name = _arrays_name(str(checksum))
    if not _ARRAYS.fullmatch(name) or not isinstance(fields, dict):
        raise damaged(folder, f"{MANIFEST} lacks its sha256 or its fields")
    data = _read(folder, name)
    if hashlib.sha256(data).hexdigest() != checksum:
        raise damaged(folder, f"{name} does not match its checksum")
    try:
        return Contents(fields, load(data))
    except (SafetensorError, KeyError) as error:  # the second for a type that NumPy lacks
        raise damaged(folder, summary(error)) from None


def check_folder(folder: str, kind: str) -> None:
    """Refuses, before any training, a folder that is not new, empty or a model of this kind."""
    path = Path(folder)
    if not folder:
        raise Error("the folder's name is empty; give a name")
    if not os.path.lexists(path):
        if not path.parent.is_dir():
            raise Error(f"cannot make {folder!r}: the folder {str(path.parent)!r} does not exist")
    elif not path.is_dir():
        raise Error(f"cannot write a model to {folder!r}: it is no folder; choose another name")
    elif os.path.lexists(path / MANIFEST):
        try:
            found = kind_of(folder)
        except Error:
            found = None
        if found != kind:
            raise Error(
                f"{folder!r} holds a {MANIFEST} that is not of the kind {kind!r}; choose a new or "
                "empty folder"
            )
    elif others := sorted(name for name in os.listdir(path) if not _is_ours(name)):
        raise Error(f"{folder!r} holds {others[0]!r}; choose a new or empty folder")
    if not os.access(path if path.is_dir() else path.parent, os.W_OK | os.X_OK):
        raise Error(f"cannot write {folder!r}: permission denied")


def write_folder(folder: str, kind: str, version: int, contents: Contents) -> None:
    """Writes the model whole, or else leaves the folder as it was."""
    from safetensors.numpy import save

    check_folder(folder, kind)
    data = save(dict(contents.arrays))
    checksum = hashlib.sha256(data).hexdigest()
    manifest = {"format": FORMAT, "kind": kind, "version": version, "sha256": checksum}
    text = json.dumps(manifest | {"fields": dict(contents.fields)}, indent=2).encode() + b"\n"
    path = Path(folder)
    arrays = path / _arrays_name(checksum)
    new_folder, new_arrays = not path.exists(), not arrays.exists()
    try:
        path.mkdir(exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make {folder!r}: {error.strerror}") from None
    try:
        replace_file(arrays, data)
        replace_file(path / MANIFEST, text)
    except BaseException:
        with suppress(OSError):
            # An interrupt can also come just after the manifest is in place.
            if not (path / MANIFEST).exists() or (path / MANIFEST).read_bytes() != text:
                if new_arrays:
                    arrays.unlink(missing_ok=True)
                if new_folder:
                    path.rmdir()
        raise
    for old in list(path.iterdir()):
        if _is_ours(old.name) and old.name not in (MANIFEST, arrays.name):
            with suppress(OSError):
                old.unlink()


def damaged(folder: str, reason: str) -> Error:
    return Error(f"the model {folder!r} is damaged: {reason}; copy it again, or train it again")


def _arrays_name(checksum: str) -> str:
    return f"arrays-{checksum[:16]}.safetensors"


def _is_ours(name: str) -> bool:
    return name == MANIFEST or bool(_ARRAYS.fullmatch(name) or _PARTIAL.fullmatch(name))


def _read(folder: str, name: str) -> bytes:
    path = Path(folder, name)
    try:
        if not path.is_file():
            raise damaged(folder, f"it has no {name}")
        return path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {str(path)!r}: {error.strerror}") from None


def _manifest(folder: str) -> dict[str, Any]:
    try:
        manifest = json.loads(_read(folder, MANIFEST))
    except (ValueError, RecursionError):
        raise damaged(folder, f"{MANIFEST} is not JSON") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise damaged(folder, f"{MANIFEST} was not written by fstlm train")
    version = manifest.get("version")
    if not isinstance(manifest.get("kind"), str) or type(version) is not int or version < 1:
        raise damaged(folder, f"{MANIFEST} lacks its kind or its version")
    return manifest
