"""Memory that Python and compiled code share: structs with named fields, and tables that grow.

Compiled code sees a struct as one pointer. That keeps calls cheap and compiling quick, where
passing dozens of NumPy arrays would do neither. `lowering` gives these classes to Numba.
"""

import ctypes
import inspect
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, Final, Generic, TypeVar, cast, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import LimitError

NONE: Final = -1  # in place of an index
MAX_BYTES: Final = 1 << 31  # of one table
TOO_LARGE: Final = (
    "the search passes the work limit of 2 GB for one of its tables; raise the threshold, shorten "
    "the output, or check that the transducer's delay is bounded"
)

SCALARS: Final[dict[Any, Any]] = {int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_bool}
# `layout` adds its classes.
KINDS: Final[dict[str, Any]] = {kind.__name__: kind for kind in SCALARS}

_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
    ("PyMem_RawMalloc", ctypes.pythonapi)
)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))

T = TypeVar("T")


class Fields(ctypes.Structure):
    """Annotated fields that compiled code can read and write. They start as zero."""

    kinds: ClassVar[dict[str, Any]]  # the annotation of each such field
    buffers: ClassVar[list[int]]  # the offsets of its tables' pointers


class Row(Fields):
    """One row of a table. Its fields are numbers."""


class Struct(Fields):
    """An object that owns tables, and may refer to other structs.

    It may have ordinary attributes and methods too. Compiled code calls a method with `ask`.
    """

    def __init__(self) -> None:
        self.address = ctypes.addressof(self)
        self.python_object = id(self)

    def __del__(self, free: Any = _free) -> None:
        words = memoryview(self).cast("B").cast("Q")
        for offset in self.buffers:
            if pointer := words[offset // 8]:
                free(pointer)


class _Buffer(ctypes.Structure):
    _fields_ = [("size", ctypes.c_int64), ("capacity", ctypes.c_int64), ("data", ctypes.c_void_p)]


class Table(_Buffer, Generic[T]):
    """A list of rows or of numbers. Every index is checked, in compiled code too.

    Compiled code grows it with `add` and `resize`, and may keep a row meanwhile. In Python a row
    is valid only until the table next grows.
    """

    size: int
    capacity: int
    data: int
    item: ClassVar[Any]  # the C type
    dtype: ClassVar[np.dtype[Any]]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> T:
        found = self._at(index)
        return cast("T", found if isinstance(found, Row) else found.value)

    def __setitem__(self, index: int, value: T) -> None:
        self._at(index).value = value

    def _at(self, index: int) -> Any:
        if not 0 <= index < self.size:
            raise IndexError(index)
        return self.item.from_address(self.data + index * self.dtype.itemsize)

    def read(self, start: int = 0, count: int | None = None) -> NDArray[Any]:
        """A copy of `count` rows, or of all from `start` on."""
        count, width = self.size - start if count is None else count, self.dtype.itemsize
        if not 0 <= start <= start + count <= self.size:
            raise IndexError(start, count)
        data = ctypes.string_at(self.data + start * width, count * width) if count else b""
        return np.frombuffer(data, self.dtype)

    def extend(self, rows: Sequence[Any] | NDArray[Any]) -> int:
        """Adds numbers, or rows as tuples or as an array. Returns the index of the first."""
        data, first = np.asarray(rows, self.dtype).tobytes(), self.size
        width = self.dtype.itemsize
        size = first + len(data) // width
        if size > self.capacity:
            self._move(size + first)
        if data:
            ctypes.memmove(self.data + first * width, data, len(data))
        self.size = size
        return first

    def _move(self, capacity: int) -> None:
        """Moves to a larger buffer. It copies before it frees, so Ctrl-C leaves the table whole."""
        width, old = self.dtype.itemsize, self.data
        if capacity * width > MAX_BYTES or not (new := _allocate(capacity * width)):
            raise LimitError(TOO_LARGE)
        if old:
            ctypes.memmove(new, old, self.size * width)
        self.data = new
        self.capacity = capacity
        _free(old)


@cache
def _table_of(item: Any) -> Any:
    kind = SCALARS.get(item, item)
    return type(f"{item.__name__}Table", (Table,), {"item": kind, "dtype": np.dtype(kind)})


F = TypeVar("F", bound=type[Fields])


def layout(cls: F) -> F:
    """Lays out the annotated numbers, tables and structs of a class. Other attributes stay."""
    assert KINDS.setdefault(cls.__name__, cls).__module__ == cls.__module__, "the name is taken"
    cls.kinds = {"python_object": int} if issubclass(cls, Struct) else {}
    for name, kind in inspect.get_annotations(cls).items():
        if kind in SCALARS or is_table(kind) or _derives(kind, Fields):
            cls.kinds[name] = kind
    cls._fields_ = list(_c_fields(cls))
    cls.buffers = []
    for name, kind in cls.kinds.items():
        if is_table(kind):
            cls.buffers.append(offset_of(cls, name) + _Buffer.data.offset)
        elif _derives(kind, Struct):
            setattr(cls, name, _Reference(name))
        elif _derives(kind, Fields):
            cls.buffers += [offset_of(cls, name) + offset for offset in kind.buffers]
    return cls


def offset_of(cls: type[Fields], name: str) -> int:
    is_reference = _derives(cls.kinds[name], Struct)
    return int(getattr(cls, f"{name}_address" if is_reference else name).offset)


def is_table(kind: Any) -> bool:
    origin: Any = get_origin(kind)
    return origin is Table


def _derives(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _c_fields(cls: type[Fields]) -> Iterator[tuple[str, Any]]:
    for name, kind in cls.kinds.items():
        if is_table(kind):
            yield name, _table_of(*get_args(kind))
        elif _derives(kind, Struct):
            yield f"{name}_address", ctypes.c_void_p
        else:
            yield name, SCALARS.get(kind, kind)


class _Reference:
    """A field that points to a struct, and keeps it alive. Reading finds it in `__dict__`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, owner: Struct, value: Struct) -> None:
        vars(owner)[self._name] = value
        setattr(owner, f"{self._name}_address", value.address)


def add(table: Table[Any], *values: float, **fields: float) -> int:
    """Adds a number, or a row whose other fields are zero. Returns its index."""
    raise NotImplementedError("only for compiled code; Python has Table.extend")


def resize(table: Table[Any], size: int) -> None:
    """Cuts a table short, or fills it up with zeros."""
    raise NotImplementedError("only for compiled code; Python has Table.extend")


def ask(struct: Struct, method: str, *arguments: int) -> int:
    """Calls a Python method that takes and returns integers. Its exceptions pass through."""
    return int(getattr(struct, method)(*arguments))


def allow_interrupt() -> None:
    """Lets Ctrl-C stop a compiled loop here."""
