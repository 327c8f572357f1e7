"""Vector code for arrays whose length is known only at run time, so that it compiles once.

    for n in tiles(x):
        y[i, n] += 2 * x[n]

`n` stands for one vector's places on an array's last axis, and `x[n]` is a `Row`. Places past
the end read as 0 and are not written. Nothing here checks that arrays are as long as `x`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, overload, register_model

from stpnt.ops.simd import Intrinsic, Row, Values, call_llvm, pieces_of
from stpnt.ops.target import LANES, VECTORS

INLINED = {"forceinline": True, "_nrt": False}


class Tile(types.Type):
    pass


class _Tiles(types.SimpleIteratorType):
    pass


TILE = Tile("Tile")
TILES = _Tiles("Tiles", TILE)


@register_model(Tile)
class _TileModel(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: Tile) -> None:
        super().__init__(manager, kind, [("start", types.intp), ("end", types.intp)])


@register_model(_Tiles)
class _TilesModel(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: _Tiles) -> None:
        members = [("next", types.EphemeralPointer(types.intp)), ("end", types.intp)]
        super().__init__(manager, kind, members)


def _iterator(
    context: BaseContext, builder: ir.IRBuilder, start: ir.Value, end: ir.Value
) -> ir.Value:
    iterator = context.make_helper(builder, TILES)
    iterator.next, iterator.end = cgutils.alloca_once_value(builder, start), end
    return iterator._getvalue()


@intrinsic
def tiles(_: TypingContext, array: types.Array) -> Intrinsic:
    """The tiles that cover the last axis of `array`."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        shape = context.make_array(array)(context, builder, args[0]).shape
        end = builder.extract_value(shape, array.ndim - 1)
        return _iterator(context, builder, cgutils.intp_t(0), end)

    return TILES(array), emit


@intrinsic
def tiles_between(_: TypingContext, start: types.Type, end: types.Type) -> Intrinsic:
    """The tiles that cover the places from `start` up to `end`."""
    return TILES(types.intp, types.intp), lambda context, builder, _, args: _iterator(
        context, builder, *args
    )


@lower_builtin("iternext", _Tiles)
@iternext_impl(RefType.UNTRACKED)
def _next_tile(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values, result: Any
) -> None:
    iterator = context.make_helper(builder, TILES, args[0])
    start = builder.load(iterator.next)
    builder.store(builder.add(start, start.type(LANES)), iterator.next)
    result.set_valid(builder.icmp_signed("<", start, iterator.end))
    result.yield_(cgutils.make_anonymous_struct(builder, [start, iterator.end]))


def _mask(context: BaseContext, builder: ir.IRBuilder, tile: ir.Value) -> ir.Value:
    start, end = cgutils.unpack_tuple(builder, tile, 2)
    (left,) = pieces_of(
        context, builder, builder.sub(end, start), types.intp, Row(types.int32, LANES)
    )
    return builder.icmp_signed("<", ir.Constant(left.type, list(range(LANES))), left)


def _is_tiled(array: types.Array, index: types.Type) -> bool:
    parts = list(index) if isinstance(index, types.BaseTuple) else [index]
    is_contiguous = isinstance(array, types.Array) and array.layout == "C"
    return is_contiguous and len(parts) == array.ndim and parts[-1] == TILE


def _access(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values,
    whole: Callable[[ir.Value], object], masked: Callable[[ir.Value, ir.Value], object],
) -> None:  # fmt: skip
    """Emit `whole(address)` or `masked(address, mask)` for `array[..., tile]`."""
    array_type, index_type = signature.args[:2]
    *leading, tile = [args[1]] if index_type == TILE else cgutils.unpack_tuple(builder, args[1])
    index = [context.cast(builder, x, index_type[n], types.intp) for n, x in enumerate(leading)]
    array = context.make_array(array_type)(context, builder, args[0])
    start, end = cgutils.unpack_tuple(builder, tile, 2)
    first = cgutils.get_item_pointer(context, builder, array_type, array, [*index, start])
    address = builder.bitcast(first, cgutils.voidptr_t)
    if VECTORS.has_masks:  # elsewhere a mask is slow, so only a last, partial tile takes one
        masked(address, _mask(context, builder, tile))
        return
    is_whole = builder.icmp_signed("<=", builder.add(start, start.type(LANES)), end)
    with builder.if_else(is_whole, likely=True) as (then, otherwise):
        with then:
            whole(builder.bitcast(first, ir.VectorType(first.type.pointee, LANES).as_pointer()))
        with otherwise:
            masked(address, _mask(context, builder, tile))


@intrinsic
def _get(_: TypingContext, array: types.Array, index: types.Type) -> Intrinsic:
    row = Row(array.dtype, LANES)

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        (vector,) = context.get_value_type(row).elements
        loaded = cgutils.alloca_once(builder, vector)

        def whole(address: ir.Value) -> None:
            builder.store(builder.load(address, align=4), loaded)

        def masked(address: ir.Value, mask: ir.Value) -> None:
            name, alignment = f"masked.load.v{LANES}f{row.dtype.bitwidth}.p0", cgutils.int32_t(4)
            part = call_llvm(builder, name, vector, address, alignment, mask, vector(None))
            builder.store(part, loaded)

        _access(context, builder, signature, args, whole, masked)
        return cgutils.make_anonymous_struct(builder, [builder.load(loaded)])

    return row(array, index), emit


@intrinsic
def _set(_: TypingContext, array: types.Array, index: types.Type, value: types.Type) -> Intrinsic:
    row = Row(array.dtype, LANES)

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        (vector,) = pieces_of(context, builder, args[2], value, row)

        def whole(address: ir.Value) -> None:
            builder.store(vector, address, align=4)

        def masked(address: ir.Value, mask: ir.Value) -> None:
            name, alignment = f"masked.store.v{LANES}f{row.dtype.bitwidth}.p0", cgutils.int32_t(4)
            call_llvm(builder, name, ir.VoidType(), vector, address, alignment, mask)

        _access(context, builder, signature, args, whole, masked)

    return types.void(array, index, value), emit


@overload(operator.getitem, jit_options=INLINED)
def _getitem(array, index):  # type: ignore[no-untyped-def]  # must match the lambda exactly
    return (lambda array, index: _get(array, index)) if _is_tiled(array, index) else None


@overload(operator.setitem, jit_options=INLINED)
def _setitem(array, index, value):  # type: ignore[no-untyped-def]
    if _is_tiled(array, index):
        return lambda array, index, value: _set(array, index, value)
    return None


@intrinsic
def filled(_: TypingContext, array: types.Array, value: types.Type) -> Intrinsic:
    """A tile's worth of `value`, in the dtype of `array`."""
    row = Row(array.dtype, LANES)

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return cgutils.make_anonymous_struct(
            builder, pieces_of(context, builder, args[1], value, row)
        )

    return row(array, value), emit


@intrinsic
def within(_: TypingContext, tile: types.Type, row: Row, otherwise: types.Type) -> Intrinsic:
    """`row`, with `otherwise` in the places past the end."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        (inside,) = pieces_of(context, builder, args[1], row, row)
        (outside,) = pieces_of(context, builder, args[2], otherwise, row)
        chosen = builder.select(_mask(context, builder, args[0]), inside, outside)
        return cgutils.make_anonymous_struct(builder, [chosen])

    return row(tile, row, otherwise), emit


@intrinsic
def largest(_: TypingContext, row: Row) -> Intrinsic:
    """The largest number of a tile."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        (vector,) = pieces_of(context, builder, args[0], row, row)
        name = f"vector.reduce.fmax.v{LANES}f{row.dtype.bitwidth}"
        return call_llvm(builder, name, vector.type.element, vector)

    return row.dtype(row), emit
