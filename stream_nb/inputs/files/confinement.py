"""Run a file reader in a child process that has limits on its memory and time.

Workbooks and Parquet are parsed by compiled libraries, which take whatever memory a file asks for.
A tiny file can ask for gigabytes in too many ways to check, so the operating system sets the limit.
"""

import faulthandler
import io
import multiprocessing
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from stream_nb.errors import BadFile
from stream_nb.inputs.files.streams import BlockStream, limit_expansion, read_blocks

_LEAST_MEMORY = 640 << 20
_MEMORY_PER_BYTE = 50
_LEAST_SECONDS = 6
_SECONDS_PER_MB = 10
_ITEMS_SENT_TOGETHER = 256


def confined[T](items: Iterator[T], file_bytes: int) -> Iterator[T]:
    """Yield the items of a generator that has not started, running it in a child process.

    The limits grow with the file's size, and passing one raises `OSError`. Only Linux enforces
    them, so on other systems the generator runs in this process.
    """
    if sys.platform != "linux":
        yield from items
        return
    memory = max(_LEAST_MEMORY, _MEMORY_PER_BYTE * file_bytes)
    seconds = _LEAST_SECONDS + _SECONDS_PER_MB * file_bytes // 1_000_000
    ours, theirs = os.pipe()
    arguments = items, memory, seconds, ours, theirs
    child = multiprocessing.get_context("fork").Process(target=_send, args=arguments, daemon=True)
    child.start()
    os.close(theirs)
    try:
        with os.fdopen(ours, "rb") as pipe:
            blocks = limit_expansion(read_blocks(pipe), lambda: file_bytes)
            received = io.BufferedReader(BlockStream(blocks))
            while part := pickle.load(received):
                if isinstance(part, BadFile):
                    raise part
                yield from part
    except EOFError, pickle.UnpicklingError:
        raise OSError(
            f"it is damaged, or reading it takes over {memory >> 20:,} MiB or {seconds} seconds; "
            "save the rows as CSV"
        ) from None
    finally:
        child.kill()
        child.join()


def _send(items: Iterator[object], memory: int, seconds: int, unused_end: int, end: int) -> None:
    """In the child process, pipe `items` to the parent in lists. End with [] or a `BadFile`."""
    import resource

    os.close(unused_end)  # so that a write fails if the parent is gone
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the parent reports a crash in its own words
    faulthandler.disable()
    inherited = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    limits = {
        resource.RLIMIT_DATA: inherited + memory,
        resource.RLIMIT_CPU: seconds,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        with suppress(ValueError):  # a stricter limit is in force already
            resource.setrlimit(kind, (limit, limit))
    with os.fdopen(end, "wb") as pipe:
        try:
            while part := list(islice(items, _ITEMS_SENT_TOGETHER)):
                pickle.dump(part, pipe)
            pickle.dump([], pipe)
        except BadFile as error:
            pickle.dump(error, pipe)
