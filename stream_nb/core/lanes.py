"""The processor's vector instructions, for compiled code.

`Lanes` is four floats that `+`, `-`, `*` and `/` act on at once, so that four classes cost no
more than one. numba would vectorise a loop by itself, but only a long one.
"""

import math
import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stream_nb.core.jit import address, call_llvm, inlined

LANES = 4
BYTE_LANES = 16
Lanes = Any

_FLOATS, _INT64S, _INT32S = (
    ir.VectorType(item, LANES) for item in (ir.DoubleType(), ir.IntType(64), ir.IntType(32))
)
_MANTISSA_BITS = 52
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_2 = math.log(2)
_LOG_SERIES = tuple(2 / power for power in range(19, 0, -2))


class _LanesType(numba.types.Type):  # type: ignore[misc]
    pass


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_lanes = _LanesType("Lanes")


def _spread(builder: Any, value: Any, count: int = LANES) -> Any:
    """Put a number in every lane. A vector is left as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def _define(function: Any, instruction: str) -> None:
    pairs = (_lanes, _lanes), (_lanes, numba.float64), (numba.float64, _lanes)
    type_callable(function)(lambda _: lambda a, b: _lanes if (a, b) in pairs else None)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*(_spread(builder, arg) for arg in args))

    for pair in pairs:
        lower_builtin(function, *pair)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _extreme(name: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = [_spread(builder, arg) for arg in args]
        call = call_llvm(builder, f"llvm.{name}.v{LANES}f64", _FLOATS, *lanes)
        call.fastmath.add("nnan")  # assuming no NaNs lets this compile to one instruction
        return call

    return intrinsic(lambda _, a, b: (_lanes(a, b), generate))


def _from_llvm(name: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"llvm.{name}.v{LANES}f64", _FLOATS, *args)

    return intrinsic(lambda _, lanes: (_lanes(lanes), generate))


larger, smaller = _extreme("maxnum"), _extreme("minnum")
magnitude, root = _from_llvm("fabs"), _from_llvm("sqrt")


def _vector_address(context: Any, builder: Any, array: Any, args: Any, count: int = LANES) -> Any:
    pointer = address(context, builder, array, args[0], args[1], count)
    return builder.bitcast(
        pointer, ir.VectorType(context.get_data_type(array.dtype), count).as_pointer()
    )


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the four numbers that begin at `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = builder.load(_vector_address(context, builder, array, args), align=1)
        return items if items.type == _FLOATS else builder.sitofp(items, _FLOATS)

    return _lanes(array, index), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _vector_address(context, builder, array, args)
        builder.store(_spread(builder, args[2]), pointer, align=1)

    return numba.void(array, index, lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def bit_fields(_: Any, packed: Any, bits: Any) -> Any:
    """Unpack the four lowest bit fields of `packed`, each `bits` wide, into four floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        packed, bits = (_spread(builder, arg) for arg in args)
        shifted = builder.lshr(packed, builder.mul(bits, _INT64S(list(range(LANES)))))
        mask = builder.not_(builder.shl(_INT64S(-1), bits))
        return builder.sitofp(builder.trunc(builder.and_(shifted, mask), _INT32S), _FLOATS)

    return _lanes(numba.uint64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _split(_: Any, lanes: Any) -> Any:
    """Split each lane into a factor between √½ and √2, and a power of two."""
    pair = numba.types.UniTuple(_lanes, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, shift = builder.bitcast(args[0], _INT64S), _INT64S(_MANTISSA_BITS)
        power = builder.ashr(builder.sub(bits, _INT64S(_ROOT_HALF_BITS)), shift)
        factor = builder.bitcast(builder.sub(bits, builder.shl(power, shift)), _FLOATS)
        power = builder.sitofp(builder.trunc(power, _INT32S), _FLOATS)
        return context.make_tuple(builder, pair, [factor, power])

    return pair(lanes), generate


@inlined
def log(lanes: Lanes) -> Lanes:
    """Take the logs of four positive numbers, by the series for 2 atanh((x - 1) / (x + 1))."""
    factor, power = _split(lanes)
    z = (factor - 1.0) / (factor + 1.0)
    square = z * z
    total = square * _LOG_SERIES[0]
    for coefficient in _LOG_SERIES[1:-1]:
        total = (total + coefficient) * square
    return power * _LOG_2 + z * (total + _LOG_SERIES[-1])


@intrinsic  # type: ignore[untyped-decorator]
def bytes_before(_: Any, array: Any, index: Any, wanted: Any) -> Any:
    """Search the 16 bytes from `index` for the first that equals `wanted` or is <= 0.

    Return how many bytes come before it, or 16 if there is no such byte.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = builder.load(_vector_address(context, builder, array, args, BYTE_LANES), align=1)
        compare = builder.icmp_signed if array.dtype.signed else builder.icmp_unsigned
        stops = builder.or_(
            compare("==", items, _spread(builder, args[2], BYTE_LANES)),
            compare("<=", items, items.type(None)),
        )
        bits = builder.bitcast(stops, ir.IntType(BYTE_LANES))
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))

    return numba.uint64(array, numba.uint64, numba.uint8), generate
