"""Handing compiled code a whole tuple of arrays as one argument.

Taking thirty arrays from Python costs a third as much as scoring a tweet. `pack` does it once, and
keeps the native form in a buffer. Whoever holds the buffer must keep the arrays alive too.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from stream_nb.core.jit import Array, entry

_WORDS = 512
_packed_types: list[Any] = []  # only ever the one: that of `steps.Arrays`


def pack(value: Any) -> Array:
    if not _packed_types:
        _packed_types.append(numba.typeof(value))
    buffer = np.empty(_WORDS, np.int64)
    _pack.call(value, buffer)
    return buffer


@entry
def _pack(value: Any, buffer: Array) -> None:
    _store(value, buffer)


def _address(context: Any, builder: Any, buffer_type: Any, buffer: Any) -> Any:
    native = context.get_value_type(_packed_types[0])
    assert context.get_abi_sizeof(native) <= 8 * _WORDS
    data = context.make_array(buffer_type)(context, builder, buffer).data
    return builder.bitcast(data, native.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, value: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[0], _address(context, builder, buffer, args[1]))

    return numba.void(value, buffer), generate


@intrinsic  # type: ignore[untyped-decorator]
def unpack(_: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, buffer, args[0]))

    return _packed_types[0](buffer), generate
