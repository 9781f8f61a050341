"""How this package uses numba, and the only file that touches numba's private parts.

Compiled functions allocate nothing and check no index: Python makes every array, large enough,
beforehand. Set NUMBA_BOUNDSCHECK=1 to have indexes checked.

Why each private part is used, with timings measured on tweets:

- `_nrt=False` turns off the reference counting of arrays. With it on, scoring takes 1.9 times as
  long.
- `entry_point` calls the machine code directly, bypassing numba's dispatcher, which checks the
  type of every array at every call. That takes more than twice as long as scoring a tweet.
- `pack` converts a model's arrays to native form once. Doing so at each call is an eighth slower.
- `_load_overload` reads the cache without importing the compiler, and saves a tenth of start-up.
- The two `Compiler` subclasses save a third of the time to compile, and a twentieth of scoring.
"""

import logging
import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.typing import NDArray

log = logging.getLogger("stream_nb")


Array = NDArray[Any]
U64 = int  # an unsigned 64-bit integer; numba turns one mixed with a signed integer into a float
u64 = cast(Callable[[Any], int], np.uint64)
# Wrap constant arguments in `i64` or `bool`, or numba compiles the callee again for each value.
i64 = cast(Callable[[Any], int], np.int64)

_CACHE_LINE, _HUGE_PAGE = 64, 2 << 20
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# numba's cache misses changes to a callee in another file, and to NUMBA_BOUNDSCHECK. So this
# checksum of both is added to each cached function's name, and any change forces a recompile.
_SOURCES = zlib.crc32(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))),
    bool(numba.config.BOUNDSCHECK),
)


class _CalleeCompiler(Compiler):  # type: ignore[misc]
    """Compiles an inner function only as far as LLVM's intermediate code.

    numba would also optimise it and make machine code, which is never run: each function that
    Python calls gets its own copy of the inner ones.
    """

    def compile_extra(self, function: Any) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)
        library._optimize_final_module = lambda: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        self.state.library = library
        # numba expects a built-in function that runs the machine code, but uses it only as a
        # dictionary key. So give it one that is unique and harmless: a new list's method.
        self.state.targetctx = self.state.targetctx.subtarget(get_executable=lambda *_: [].copy)
        return super().compile_extra(function)


_CALLEE_OPTIONS = {"no_cpython_wrapper": True, "pipeline_class": _CalleeCompiler, **_OPTIONS}


class _EntryCompiler(Compiler):  # type: ignore[misc]
    """Compiles a function called from Python, giving its compiled callees internal linkage.

    LLVM may then drop the callees' unused arguments. There are hundreds, because numba passes each
    array as seven arguments.
    """

    def compile_extra(self, function: Any) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)
        optimise = library._optimize_final_module

        def optimise_as_a_whole() -> None:
            for callee in library.get_defined_functions():
                if callee.linkage.name == "linkonce_odr":
                    callee.linkage = "internal"
            optimise()

        library._optimize_final_module = optimise_as_a_whole
        library.enable_object_caching()
        self.state.library = library
        return super().compile_extra(function)


def compiled[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only other compiled functions call."""
    return cast(Callable[P, R], numba.njit(**_CALLEE_OPTIONS)(function))


def inlined[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `compiled`, for a small function in an inner loop."""
    return cast(Callable[P, R], numba.njit(forceinline=True, **_CALLEE_OPTIONS)(function))


def as_python[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Return the uncompiled form of a small `compiled` or `inlined` function."""
    return cast(Callable[P, R], function.py_func)  # type: ignore[attr-defined]


class entry[**P, R]:
    """Compile a function that Python calls, always with the same types of argument.

    After the first call, `call` is the machine code itself. It releases the GIL while it runs.
    """

    # When one function has to be compiled, these callbacks compile the others too, so that there
    # is one wait and not many.
    warm_ups: ClassVar[list[Callable[[], None]]] = []

    _releases_gil = True
    _has_compiled = False
    _loaded: Any = None  # holds the cached machine code, so that it is not freed

    def __init__(self, function: Callable[P, R]) -> None:
        function.__qualname__ += f"_{_SOURCES:08x}"
        self._dispatcher = numba.njit(
            nogil=self._releases_gil, pipeline_class=_EntryCompiler, **_OPTIONS
        )(function)
        self._load: Callable[..., Any] = lambda *_: None
        # Cache the compiled code on disk. If no folder is writable, each process compiles its own.
        with suppress(RuntimeError):
            self._dispatcher.enable_caching()
            self._load = self._dispatcher._cache._load_overload
        self.call = cast(Callable[P, R], self._first_call)

    def _first_call(self, *args: Any) -> R:
        types = tuple(map(numba.typeof, args))
        with global_compiler_lock:
            self._loaded = self._loaded or self._load(types, self._dispatcher.targetctx)
            self.call = self._loaded.entry_point if self._loaded else self._compile(types)
        return cast(Callable[..., R], self.call)(*args)

    def _compile(self, types: tuple[Any, ...]) -> Any:
        first, entry._has_compiled = not entry._has_compiled, True
        if first:
            log.warning("compiling the model for this machine: about half a minute, once")
        machine_code = self._dispatcher.compile(types)
        for warm_up in entry.warm_ups if first else ():
            warm_up()
        return machine_code


class brief_entry[**P, R](entry[P, R]):
    """Like the `entry` decorator, but keeps the GIL, for a function that takes microseconds."""

    _releases_gil = False


_PACKED_WORDS = 512
_packed_types: list[Any] = []  # holds only the type of `steps.Arrays`


def pack(arrays: Any) -> Array:
    """Pack a tuple of arrays into one argument for `unpack`. The caller must keep them alive."""
    if not _packed_types:
        _packed_types.append(numba.typeof(arrays))
    buffer = np.empty(_PACKED_WORDS, np.int64)
    _pack.call(arrays, buffer)
    return buffer


@brief_entry
def _pack(arrays: Any, buffer: Array) -> None:
    _store(arrays, buffer)


def _packed_address(context: Any, builder: Any, buffer_type: Any, buffer: Any) -> Any:
    native = context.get_value_type(_packed_types[0])
    assert context.get_abi_sizeof(native) <= 8 * _PACKED_WORDS
    data = context.make_array(buffer_type)(context, builder, buffer).data
    return builder.bitcast(data, native.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, arrays: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[0], _packed_address(context, builder, buffer, args[1]))

    return numba.void(arrays, buffer), generate


@intrinsic  # type: ignore[untyped-decorator]
def unpack(_: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_packed_address(context, builder, buffer, args[0]))

    return _packed_types[0](buffer), generate


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    """Emit code for a pointer to `count` items at `array[index]`. The index may be a tuple."""
    native = context.make_array(kind)(context, builder, array)
    indexes: Sequence[Any] = [index] if kind.ndim == 1 else cgutils.unpack_tuple(builder, index)
    if context.enable_boundscheck and count:
        last = [*indexes[:-1], builder.add(indexes[-1], indexes[-1].type(count - 1))]
        cgutils.get_item_pointer(context, builder, kind, native, last, boundscheck=True)
    return cgutils.get_item_pointer(context, builder, kind, native, indexes)


def call_llvm(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the processor's cache. The index may be out of range."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(
            address(context, builder, array, args[0], args[1], 0), cgutils.voidptr_t
        )
        for_reading, keep_close, is_data = map(ir.IntType(32), (0, 3, 1))
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, keep_close, is_data
        )

    return numba.void(array, index), generate


@inlined
def sum_of(numbers: Array) -> int:
    """Add whole numbers. With `numbers.sum()`, each process would import scipy, and start late."""
    total = 0
    for index in range(u64(len(numbers))):
        total += numbers[index]
    return total


def record(**fields: type) -> Array:
    """Make a zeroed struct, whose fields compiled code can change as `record[0].name`."""
    return np.zeros(1, np.dtype(list(fields.items()), align=True))


def native(array: Array, dtype: Any) -> Array:
    """Return an array that is contiguous, aligned and writable, as compiled code needs."""
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float) -> Array:
    """Make an array of zeros that is aligned to a cache line or, if it is large, to a huge page.

    numpy asks for huge pages only from 4 MB. Smaller tables read at random gain from them too, so
    they are padded to that size.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    edge = _HUGE_PAGE if size >= _HUGE_PAGE // 4 else _CACHE_LINE
    room = np.zeros(-(-size // edge) * edge + edge, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % edge)


def grown(array: Array, length: int) -> Array:
    """Return a copy of `array`, padded with zeros to 1.5 times `length`."""
    larger = np.zeros(length + length // 2, array.dtype)
    larger[: len(array)] = array
    return larger


def gathered(array: Array, starts: Array, lengths: Array) -> Array:
    """Join the slices of `array` that have these starts and lengths."""
    out, size = np.empty(lengths.sum(), array.dtype), array.itemsize
    _gather.call(
        native(array, None).view(np.uint8), starts * size, lengths * size, out.view(np.uint8)
    )
    return out


@entry
def _gather(source: Array, starts: Array, lengths: Array, out: Array) -> None:
    at = u64(0)
    for index in range(len(starts)):
        for byte in source[starts[index] : starts[index] + lengths[index]]:
            out[at] = byte
            at += u64(1)
