"""A row of floats that Numba keeps in vector registers.

A head is 16 to 128 numbers wide. Loops that short spend most of their time in the auto-vectoriser's
alias checks and remainders, so the kernels say `load`, `store` and `a * b + c` on whole rows, and
LLVM maps them onto whatever vectors the processor has. Nothing here checks bounds.
"""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

from stpnt.ops.jit import inlined
from stpnt.ops.target import LANES

LINE = 16  # float32 numbers in a cache line

type Values = Sequence[ir.Value]
type Intrinsic = tuple[Signature, Callable[..., ir.Value]]
"""What Numba asks of an intrinsic: its signature, and the function that emits its code."""


class Row(types.Type):
    """Held as whole vectors and then halves: LLVM is many times slower on a vector of 65."""

    def __init__(self, dtype: types.Float, width: int) -> None:
        self.dtype, self.width = dtype, width
        self.lanes = [LANES] * (width // LANES) + [n for n in (8, 4, 2, 1) if width % LANES & n]
        super().__init__(name=f"Row({dtype}, {width})")


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, row: Row) -> None:
        element = manager.lookup(row.dtype).get_value_type()
        pieces = [ir.VectorType(element, lanes) for lanes in row.lanes]
        super().__init__(manager, row, ir.LiteralStructType(pieces))


def call_llvm(
    builder: ir.IRBuilder, name: str, returns: ir.Type, *args: ir.Value, **options: object
) -> ir.Value:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, args, **options)


def pieces_of(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, kind: types.Type, row: Row
) -> list[ir.Value]:
    """The vectors of a row, or a scalar repeated to their shapes."""
    if isinstance(kind, Row):
        return list(cgutils.unpack_tuple(builder, value, len(row.lanes)))
    scalar, int32 = context.cast(builder, value, kind, row.dtype), ir.IntType(32)
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, int32(0))
    return [
        builder.shuffle_vector(single, single, ir.VectorType(int32, n)(None)) for n in row.lanes
    ]


def _addresses(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values, row: Row
) -> list[ir.Value]:
    """Where each piece lies, for the arguments (array, index, ...). Missing indices are 0."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    ]
    index += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(index))
    first = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return [
        builder.bitcast(cgutils.gep(builder, first, sum(row.lanes[:n])), piece.as_pointer())
        for n, piece in enumerate(context.get_value_type(row).elements)
    ]


@intrinsic(prefer_literal=True)
def load(_: TypingContext, array: types.Array, index: types.Type, width: types.Type) -> Intrinsic:
    """The row that starts at `array[index]`. `width` is a constant, or a row to be as wide as."""
    row = width if isinstance(width, Row) else Row(array.dtype, width.literal_value)

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        addresses = _addresses(context, builder, signature, args, row)
        pieces = [builder.load(address, align=4) for address in addresses]
        return cgutils.make_anonymous_struct(builder, pieces)

    return row(array, index, width), emit


@intrinsic
def store(_: TypingContext, array: types.Array, index: types.Type, row: Row) -> Intrinsic:
    """Write `row` from `array[index]` on."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        pieces = pieces_of(context, builder, args[2], row, row)
        addresses = _addresses(context, builder, signature, args, row)
        for piece, address in zip(pieces, addresses, strict=True):
            builder.store(piece, address, align=4)

    return types.void(array, index, row), emit


@intrinsic(prefer_literal=True)
def prefetch(
    _: TypingContext, array: types.Array, index: types.Type, width: types.Type
) -> Intrinsic:
    """Ask for a row that will be needed soon. An index past the end does no harm."""
    row = Row(array.dtype, width.literal_value)

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        read, keep, data = map(cgutils.int32_t, (0, 3, 1))
        for address in _addresses(context, builder, signature, args, row)[:: LINE // LANES]:
            pointer = builder.bitcast(address, cgutils.voidptr_t)
            call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, read, keep, data)

    return types.void(array, index, width), emit


@intrinsic
def total(_: TypingContext, row: Row) -> Intrinsic:
    """The sum of a row."""

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        by_width: dict[int, ir.Value] = {}
        for piece in pieces_of(context, builder, args[0], row, row):
            lanes = piece.type.count
            by_width[lanes] = builder.fadd(by_width[lanes], piece) if lanes in by_width else piece
        result = context.get_constant(row.dtype, 0)
        for lanes, piece in by_width.items():
            name = f"vector.reduce.fadd.v{lanes}f{row.dtype.bitwidth}"
            result = call_llvm(builder, name, result.type, result, piece, fastmath=("reassoc",))
        return result

    return row.dtype(row), emit


def _elementwise(operation: Callable[..., ir.Value], *kinds: types.Type) -> Intrinsic:
    """The signature and code of `operation(builder, *vectors)` applied to rows and scalars."""
    row = next(kind for kind in kinds if isinstance(kind, Row))

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        operands = [
            pieces_of(context, builder, a, k, row) for a, k in zip(args, kinds, strict=True)
        ]
        pieces = [operation(builder, *vectors) for vectors in zip(*operands, strict=True)]
        return cgutils.make_anonymous_struct(builder, pieces)

    return row(*kinds), emit


def _multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


@intrinsic
def full_like(_: TypingContext, row: Row, value: types.Type) -> Intrinsic:
    """A row of `value`."""
    return _elementwise(lambda builder, _, repeated: repeated, row, value)


@intrinsic
def exp(_: TypingContext, row: Row) -> Intrinsic:
    """eˣ = 2ⁿ eʳ with a Taylor series for eʳ. Saturates instead of overflowing; NaN stays NaN."""
    info = np.finfo(row.dtype.name)
    limit = (info.maxexp - 3) * math.log(2)
    degree = 7 if info.bits == 32 else 13

    def operation(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        floats, integers = x.type, ir.VectorType(ir.IntType(info.bits), x.type.count)
        for comparison, bound in ((">", floats(limit)), ("<", floats(-limit))):
            x = builder.select(builder.fcmp_ordered(comparison, x, bound), bound, x)
        # Adding this number rounds to an integer, and leaves n + the exponent bias in the low bits.
        rounder = floats(1.5 * 2.0**info.nmant + info.maxexp - 1)
        shifted = _multiply_add(builder, x, floats(1 / math.log(2)), rounder)
        rest = _multiply_add(builder, builder.fsub(shifted, rounder), floats(-math.log(2)), x)
        series = floats(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            series = _multiply_add(builder, series, rest, floats(1 / math.factorial(power)))
        two_to_n = builder.shl(builder.bitcast(shifted, integers), integers(int(info.nmant)))
        return builder.fmul(series, builder.bitcast(two_to_n, floats))

    return _elementwise(operation, row)


@intrinsic
def log(_: TypingContext, row: Row) -> Intrinsic:
    """Of positive numbers. x = 2ⁿ m with m near 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    info = np.finfo(row.dtype.name)
    terms = 5 if info.bits == 32 else 11
    root_half = int(np.array(0.5**0.5, info.dtype).view(f"int{info.bits}"))

    def operation(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        floats, integers = x.type, ir.VectorType(ir.IntType(info.bits), x.type.count)
        bits, shift = builder.bitcast(x, integers), integers(int(info.nmant))
        n = builder.ashr(builder.sub(bits, integers(root_half)), shift)
        m = builder.bitcast(builder.sub(bits, builder.shl(n, shift)), floats)
        ratio = builder.fdiv(builder.fsub(m, floats(1.0)), builder.fadd(m, floats(1.0)))
        square, series = builder.fmul(ratio, ratio), floats(2 / (2 * terms - 1))
        for term in reversed(range(terms - 1)):
            series = _multiply_add(builder, series, square, floats(2 / (2 * term + 1)))
        whole = builder.fmul(builder.sitofp(n, floats), floats(math.log(2)))
        return _multiply_add(builder, series, ratio, whole)

    return _elementwise(operation, row)


@intrinsic
def sqrt(_: TypingContext, row: Row) -> Intrinsic:
    def operation(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        return call_llvm(builder, f"sqrt.v{x.type.count}f{row.dtype.bitwidth}", x.type, x)

    return _elementwise(operation, row)


@intrinsic
def maximum(_: TypingContext, left: types.Type, right: types.Type) -> Intrinsic:
    def operation(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered("<", a, b), b, a)

    return _elementwise(operation, left, right)


@inlined
def sigmoid(x: Row) -> Row:
    return 1 / (1 + exp(0 - x))


@inlined
def tanh(x: Row) -> Row:
    return 2 * sigmoid(2 * x) - 1


def _define_arithmetic(name: str, instruction: str) -> None:
    def operation(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return getattr(builder, instruction)(a, b, flags=["contract"])

    @intrinsic
    def apply(_: TypingContext, left: types.Type, right: types.Type) -> Intrinsic:
        return _elementwise(operation, left, right)

    @overload(getattr(operator, name))
    @overload(getattr(operator, f"i{name}"))
    def on_rows(left, right):  # type: ignore[no-untyped-def]  # must match the lambda exactly
        if isinstance(left, Row) or isinstance(right, Row):
            return lambda left, right: apply(left, right)
        return None


_define_arithmetic("add", "fadd")
_define_arithmetic("sub", "fsub")
_define_arithmetic("mul", "fmul")
_define_arithmetic("truediv", "fdiv")
