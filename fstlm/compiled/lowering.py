"""Teaches Numba the classes and functions of `structs`. Importing this module loads Numba."""

import ctypes
import inspect
import operator
from typing import Any, get_args

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
)
from numba.extending import NativeValue, models, register_model, unbox

from fstlm.compiled import structs
from fstlm.compiled.structs import Row, Struct, offset_of
from fstlm.errors import LimitError

_WORD = ir.IntType(64)
_POINTER = cgutils.voidptr_t
_SIZE, _CAPACITY, _DATA = 0, 8, 16  # the offsets in a table
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


class _Type(types.Type):
    """A Numba type. Its name holds the digest of all compiled source, so no stale kernel loads."""

    def __init__(self, kind: Any, digest: str) -> None:
        self._kind, self.digest = kind.__name__, digest
        super().__init__(f"{type(self).__name__}.{kind.__name__}.{digest}")

    @property
    def kind(self) -> Any:
        """The class, looked up by name, since a cached type must still unpickle once it is gone."""
        return structs.KINDS[self._kind]


class _FieldsType(_Type):
    """A pointer to a struct, or to fields inside one."""


class _TableType(_Type):
    """A pointer to a table. Its `kind` is that of an item."""


class _RowType(_Type):
    """A table and an index, which stay valid when the table moves."""


def numba_type(kind: Any, digest: str) -> Any:
    """The type for an annotation."""
    if kind in _SCALARS:
        return _SCALARS[kind]
    if structs.is_table(kind):
        return _TableType(get_args(kind)[0], digest)
    return (_RowType if issubclass(kind, Row) else _FieldsType)(kind, digest)


@register_model(_FieldsType)
@register_model(_TableType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, owner: Any) -> None:
        super().__init__(manager, owner, _POINTER)


@register_model(_RowType)
class _RowModel(models.StructModel):
    def __init__(self, manager: Any, owner: Any) -> None:
        super().__init__(manager, owner, [("table", types.voidptr), ("index", types.int64)])


@unbox(_FieldsType)
def _unbox(_: Any, struct: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(struct, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer, is_error=c.pyapi.c_api_error())


def _item(table: Any) -> Any:
    return numba_type(table.kind, table.digest)


def _width(owner: Any) -> Any:
    return _WORD(ctypes.sizeof(structs.SCALARS.get(owner.kind, owner.kind)))


def _at(builder: Any, base: Any, offset: int, held: Any) -> Any:
    return builder.bitcast(builder.gep(base, [_WORD(offset)]), held.as_pointer())


def _item_address(builder: Any, owner: Any, table: Any, index: Any) -> Any:
    data = builder.load(_at(builder, table, _DATA, _POINTER))
    return builder.gep(data, [builder.mul(index, _width(owner))])


def _load(context: Any, builder: Any, kind: Any, address: Any) -> Any:
    return context.unpack_value(
        builder, kind, _at(builder, address, 0, context.get_data_type(kind))
    )


def _store(context: Any, builder: Any, kind: Any, address: Any, given: Any, value: Any) -> None:
    place = _at(builder, address, 0, context.get_data_type(kind))
    context.pack_value(builder, kind, context.cast(builder, value, given, kind), place)


def _raise_if(context: Any, builder: Any, wrong: Any, error: type, message: str) -> None:
    with cgutils.if_unlikely(builder, wrong):
        context.call_conv.return_user_exc(builder, error, (message,))


def _pass_on_if(context: Any, builder: Any, raised: Any) -> None:
    with cgutils.if_unlikely(builder, raised):
        context.call_conv.return_exc(builder)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _Type

    def generic_resolve(self, owner: Any, name: str) -> Any:
        kinds = {"size": int} if isinstance(owner, _TableType) else owner.kind.kinds
        return numba_type(kinds[name], owner.digest) if name in kinds else None


def _field(builder: Any, owner: Any, value: Any, name: str) -> tuple[Any, Any]:
    """Returns a field's annotation and its address."""
    if isinstance(owner, _TableType):
        return int, value
    if isinstance(owner, _RowType):
        value = _item_address(builder, owner, *(builder.extract_value(value, i) for i in (0, 1)))
    return owner.kind.kinds[name], builder.gep(value, [_WORD(offset_of(owner.kind, name))])


@lower_getattr_generic(_Type)
def _get_field(context: Any, builder: Any, owner: Any, value: Any, name: str) -> Any:
    kind, address = _field(builder, owner, value, name)
    if kind in _SCALARS:
        return _load(context, builder, _SCALARS[kind], address)
    is_reference = isinstance(kind, type) and issubclass(kind, Struct)
    return builder.load(_at(builder, address, 0, _POINTER)) if is_reference else address


@lower_setattr_generic(_Type)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    kind, address = _field(builder, signature.args[0], values[0], name)
    _store(context, builder, _SCALARS[kind], address, signature.args[1], values[1])


def _typed(function: Any) -> Any:
    """Registers a function that types the calls whose first argument has one of our types."""

    def register(signature_of: Any) -> None:
        def generic(_: Any, given: Any, named: Any) -> Any:
            ours = not given or isinstance(given[0], _Type)
            return signature_of(*given, **named) if ours else None

        attributes = {"generic": generic, "prefer_literal": function is structs.ask}
        infer_global(function)(type("Template", (AbstractTemplate,), attributes))

    return register


_typed(len)(lambda table: types.int64(table))
_typed(operator.getitem)(lambda table, _: _item(table)(table, types.int64))
_typed(operator.setitem)(lambda table, *_: types.none(table, types.int64, _item(table)))
_typed(structs.resize)(lambda table, _: types.none(table, types.int64))
_typed(structs.ask)(lambda of, method, *rest: types.int64(of, method, *[types.int64] * len(rest)))
_typed(structs.allow_interrupt)(lambda: types.none())


def _columns(table: Any) -> dict[str, Any]:
    return {"value": table.kind} if table.kind in _SCALARS else dict(table.kind.kinds)


@_typed(structs.add)
def _add_signature(table: Any, *_: Any, **__: Any) -> Any:
    columns, either = _columns(table), inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, either, default=kind()) for name, kind in columns.items()]
    named = inspect.Signature([inspect.Parameter("table", either), *parameters])
    return types.int64(table, *map(_SCALARS.get, columns.values())).replace(pysig=named)


@lower_builtin(len, _TableType)
def _size(context: Any, builder: Any, _: Any, values: Any) -> Any:
    return builder.load(_at(builder, values[0], _SIZE, _WORD))


def _check(context: Any, builder: Any, table: Any, index: Any) -> None:
    outside = builder.icmp_unsigned(">=", index, _size(context, builder, None, [table]))
    _raise_if(context, builder, outside, IndexError, "compiled code indexed outside a table")


@lower_builtin(operator.getitem, _TableType, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    _check(context, builder, *values)
    if isinstance(signature.return_type, _RowType):
        return cgutils.make_anonymous_struct(builder, values)
    address = _item_address(builder, signature.args[0], *values)
    return _load(context, builder, signature.return_type, address)


@lower_builtin(operator.setitem, _TableType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (owner, _, kind), (table, index, value) = signature.args, values
    _check(context, builder, table, index)
    _store(context, builder, kind, _item_address(builder, owner, table, index), kind, value)
    return context.get_dummy_value()


def _set_size(context: Any, builder: Any, owner: Any, table: Any, size: Any) -> None:
    capacity, data = _at(builder, table, _CAPACITY, _WORD), _at(builder, table, _DATA, _POINTER)
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">", size, builder.load(capacity))):
        rows = builder.add(builder.add(size, builder.load(capacity)), _WORD(16))
        needed = builder.mul(rows, _width(owner))
        allowed = builder.icmp_unsigned("<=", needed, _WORD(structs.MAX_BYTES))
        prototype = ir.FunctionType(_POINTER, [_POINTER, _WORD])
        reallocate = cgutils.get_or_insert_function(builder.module, prototype, "PyMem_RawRealloc")
        # Past the limit it asks for an impossible size, which fails and leaves the table as it was.
        moved = builder.call(
            reallocate, [builder.load(data), builder.select(allowed, needed, _WORD(-1))]
        )
        _raise_if(context, builder, cgutils.is_null(builder, moved), LimitError, structs.TOO_LARGE)
        builder.store(moved, data)
        builder.store(rows, capacity)
    builder.store(size, _at(builder, table, _SIZE, _WORD))


@lower_builtin(structs.resize, _TableType, types.Integer)
def _resize(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    owner, (table, size) = signature.args[0], values
    before = _size(context, builder, None, values)
    _set_size(context, builder, owner, table, size)
    with builder.if_then(builder.icmp_signed(">", size, before)):
        count = builder.mul(builder.sub(size, before), _width(owner))
        cgutils.memset(builder, _item_address(builder, owner, table, before), count, 0)
    return context.get_dummy_value()


@lower_builtin(structs.add, _TableType, types.VarArg(types.Any))
def _add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    owner, index = signature.args[0], _size(context, builder, None, values)
    _set_size(context, builder, owner, values[0], builder.add(index, _WORD(1)))
    row = _item_address(builder, owner, values[0], index)
    for name, kind, value in zip(_columns(owner), signature.args[1:], values[1:], strict=True):
        offset = 0 if owner.kind in _SCALARS else offset_of(owner.kind, name)
        _store(context, builder, kind, builder.gep(row, [_WORD(offset)]), kind, value)
    return index


@lower_builtin(structs.ask, _FieldsType, types.StringLiteral, types.VarArg(types.Integer))
def _ask(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    python = context.get_python_api(builder)
    _, address = _field(builder, signature.args[0], values[0], "python_object")
    arguments = [python.long_from_longlong(value) for value in values[2:]]
    struct = builder.load(_at(builder, address, 0, _POINTER))
    answer = python.call_method(struct, signature.args[1].literal_value, arguments)
    for argument in arguments:
        python.decref(argument)
    _pass_on_if(context, builder, cgutils.is_null(builder, answer))
    number = python.long_as_longlong(answer)
    python.decref(answer)
    return number


@lower_builtin(structs.allow_interrupt)
def _allow_interrupt(context: Any, builder: Any, *_: Any) -> Any:
    prototype = ir.FunctionType(ir.IntType(32), [])
    check = cgutils.get_or_insert_function(builder.module, prototype, "PyErr_CheckSignals")
    _pass_on_if(context, builder, cgutils.is_not_null(builder, builder.call(check, [])))
    return context.get_dummy_value()
