"""Compiling functions with Numba at the first call, or loading them from its cache."""

import gc
import hashlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from fstlm.compiled.structs import KINDS, SCALARS

F = TypeVar("F", bound=Callable[..., Any])

_FUNCTIONS: list["_Function"] = []
_LOCK = threading.RLock()
# Nothing is allocated but tables, so there are no references to count.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Function:
    def __init__(self, function: Callable[..., Any], is_kernel: bool) -> None:
        self.function, self.is_kernel = function, is_kernel
        self._dispatcher: Any = None
        self._entry: Any = None
        _FUNCTIONS.append(self)

    def __call__(self, *arguments: Any) -> Any:
        if self._entry is None:
            if not self.is_kernel:
                raise TypeError(f"{self.function.__name__} is only for compiled code")
            with _LOCK:
                load_kernels()
                # Going straight to its one signature saves looking at the arguments' types.
                (compiled,) = self.dispatcher().overloads.values()
                self._entry = compiled.entry_point
        return self._entry(*arguments)

    @property
    def _numba_type_(self) -> Any:
        """Numba reads this when it compiles a caller, which shows that the cache had none."""
        from numba import types

        _announce()
        return types.Dispatcher(self.dispatcher())

    def dispatcher(self) -> Any:
        if self._dispatcher is None:
            import numba

            from fstlm.compiled.lowering import numba_type

            kinds = inspect.get_annotations(self.function).values()
            *arguments, result = (numba_type(kind, _digest()) for kind in kinds)
            found = numba.njit(no_cpython_wrapper=not self.is_kernel, **_OPTIONS)(self.function)
            if self.is_kernel:
                try:
                    found.enable_caching()
                except RuntimeError:
                    _say("no folder can keep the compiled code; set NUMBA_CACHE_DIR to one")
            found.compile(result(*arguments))
            found.disable_compile()
            self._dispatcher = found
        return self._dispatcher


def kernel(function: F) -> F:
    """Marks a function to be compiled, which both Python and compiled code can call."""
    return cast("F", _Function(function, is_kernel=True))


def compiled(function: F) -> F:
    """Marks a function to be compiled, which only compiled code can call."""
    return cast("F", _Function(function, is_kernel=False))


@contextmanager
def without_collection() -> Iterator[None]:
    """Pauses garbage collection, which would scan millions of new objects again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@cache
@without_collection()
def load_kernels() -> None:
    """Compiles or loads all the kernels at once, so that a user waits only one time."""
    for function in _FUNCTIONS:
        if function.is_kernel:
            function.dispatcher()


@cache
def _digest() -> str:
    """Hashes all compiled source, since Numba would notice a change only to a kernel's own file."""
    classes = (kind for kind in KINDS.values() if kind not in SCALARS)
    files = {Path(inspect.getfile(x)) for x in (*classes, *(f.function for f in _FUNCTIONS))}
    files.update(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()[:8]


def _announce() -> None:
    _say("compiling the search for this machine, which takes about half a minute, once")


@cache
def _say(message: str) -> None:
    from tqdm import tqdm

    tqdm.write(f"fstlm: {message}", file=sys.stderr)  # on a line of its own, above any progress bar
