"""How this package uses numba.

Compiled functions allocate nothing and check no index: Python makes every array, large enough,
beforehand. In return they run without reference counting, which would otherwise cost more than
the work itself.
"""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.typing import NDArray

log = logging.getLogger("stream_nb")

P = ParamSpec("P")
R = TypeVar("R")

Array = NDArray[Any]
U64 = int  # an unsigned 64-bit integer; numba turns one mixed with a signed integer into a float
u64 = cast(Callable[[Any], int], np.uint64)
# Also for constants passed on: numba would compile the callee once more for each literal.
i64 = cast(Callable[[Any], int], np.int64)

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# numba notices a change only in the file of the function it cached, not in those it calls.
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only other compiled functions call."""
    return cast(Callable[P, R], numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Like `compiled`, for a small function in an inner loop."""
    options = {"no_cpython_wrapper": True, "forceinline": True, **_OPTIONS}
    return cast(Callable[P, R], numba.njit(**options)(function))


def as_python(function: Callable[P, R]) -> Callable[P, R]:
    """The uncompiled form of a small `compiled` or `inlined` function."""
    return cast(Callable[P, R], function.py_func)  # type: ignore[attr-defined]


class entry(Generic[P, R]):
    """Compile a function that Python calls, always with the same types of argument.

    After the first call, `call` is the machine code itself. numba's own dispatcher would work
    out the type of every array on every call, which takes longer than scoring a tweet.
    """

    _has_compiled = False
    _loaded: Any = None  # owns the machine code

    def __init__(self, function: Callable[P, R]) -> None:
        function.__qualname__ += f"_{_SOURCES:08x}"
        self._dispatcher = numba.njit(**_OPTIONS)(function)
        with suppress(RuntimeError):  # with no folder to write to, every process compiles
            self._dispatcher.enable_caching()
        self.call = cast(Callable[P, R], self._first_call)

    def _first_call(self, *args: Any) -> R:
        types = tuple(map(numba.typeof, args))
        with global_compiler_lock:
            self._loaded = self._loaded or self._from_cache(types)
            self.call = self._loaded.entry_point if self._loaded else self._compile(types)
        return cast(Callable[..., R], self.call)(*args)

    def _from_cache(self, types: tuple[Any, ...]) -> Any:
        """numba's own way first imports all that compiling would need: a third of our start-up."""
        load = getattr(self._dispatcher._cache, "_load_overload", None)
        return load and load(types, self._dispatcher.targetctx)

    def _compile(self, types: tuple[Any, ...]) -> Any:
        first, entry._has_compiled = not entry._has_compiled, True
        if first:
            log.warning("compiling the model for this machine: about 20 seconds, once")
        machine_code = self._dispatcher.compile(types)
        if first:
            from stream_nb.core.warm_up import compile_everything

            compile_everything()
        return machine_code


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, rows: Any, index: Any, column: Any) -> Any:
    """Start loading `rows[index, column]` into the processor's cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(rows)(context, builder, args[0])
        address = cgutils.get_item_pointer(context, builder, rows, array, args[1:])
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = int32(0), int32(3), int32(1)
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        builder.call(function, [pointer, for_reading, keep_close, is_data])

    return numba.void(rows, index, column), generate


def record(**fields: type) -> Array:
    """Named numbers that compiled code can change in place, as `record[0].name`."""
    return np.zeros(1, np.dtype(list(fields.items()), align=True))


def grown(array: Array, length: int) -> Array:
    """A copy of `array` with room for `length` items and half as many again."""
    larger = np.zeros(length + length // 2, array.dtype)
    larger[: len(array)] = array
    return larger
