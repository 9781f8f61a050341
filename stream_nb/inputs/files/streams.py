"""A file's bytes as blocks: counted, decompressed, decoded and cut at line ends."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any

from stream_nb.errors import BadFile
from stream_nb.inputs.limits import MAX_RECORD_BYTES

BLOCK_BYTES = 256 * 1024

_COMPRESSION = {"gzip": rb"\x1f\x8b", "lzma": rb"\xfd7zXZ\0", "bz2": rb"BZh\d1AY&SY"}
_JSON_LINE = re.compile(rb"\{.*\}\r?\n")


class BlockStream(io.RawIOBase):
    """Blocks as a file object, for libraries that want one."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def read_blocks(stream: Any, on_progress: Callable[[int], None] | None = None) -> Iterator[bytes]:
    """A pipe's blocks come as they arrive, without waiting for them to fill."""
    while block := stream.read1(BLOCK_BYTES):
        if on_progress:
            on_progress(len(block))
        yield block


def peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Enough of the start to tell the format, and all the blocks again.

    One line of JSON is enough, so that a live feed of JSON lines is not held up.
    """
    head = bytearray()
    for block in blocks:
        head += block
        if len(head) >= BLOCK_BYTES or _JSON_LINE.match(head):
            break
    return bytes(head), chain([bytes(head)] if head else [], blocks)


def decompress(blocks: Iterator[bytes]) -> Iterator[bytes]:
    head, blocks = peek(blocks)
    for module, magic in _COMPRESSION.items():
        if re.match(magic, head):
            stream = import_module(module).open(io.BufferedReader(BlockStream(blocks)))
            return iter(partial(stream.read, BLOCK_BYTES), b"")
    return blocks


def decode(blocks: Iterator[bytes], encoding: str | None, file: str) -> Iterator[str]:
    """Decode strictly. ASCII says nothing of the encoding, so chardet sees what follows it."""
    line = 1
    if encoding is None:
        for block in blocks:
            if not block.isascii() or b"\0" in block or b"\x1b$" in block:
                sample = block if block.endswith(b"\n") else block + next(blocks, b"")
                encoding, blocks = _detect(sample, file), chain([sample], blocks)
                break
            line += block.count(b"\n")
            yield block.decode("ascii")
        else:
            return
    try:
        for text in codecs.iterdecode(blocks, encoding):
            yield text.removeprefix("\ufeff") if line == 1 else text
            line += text.count("\n")
    except LookupError:
        raise BadFile(f"{file}: --encoding {encoding!r} is not a known encoding") from None
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        raise BadFile(
            f"{file}, line {line}: not valid {encoding}; name the encoding with --encoding"
        ) from None


def _detect(sample: bytes, file: str) -> str:
    import chardet

    # Among all the encodings there have been, a short Windows-1252 file can pass for a Mac one.
    encoding = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(sample),
        prefer_superset=True,
    )["encoding"]
    if encoding is None:
        raise BadFile(f"{file}: not text or any known format; if it is text, give --encoding")
    return encoding


def whole_lines(texts: Iterable[str]) -> Iterator[str]:
    """Blocks that end at a line end. A line over the limit keeps only enough to be refused."""
    pending: list[str] = []
    size = 0
    for text in texts:
        # A last carriage return may be half of CRLF.
        end = text.rfind("\n") + 1 or text.rfind("\r", 0, -1) + 1
        if end:
            yield "".join([*pending, text[:end]])
            pending, size = [], 0
        if size <= MAX_RECORD_BYTES:
            pending.append(text[end:])
            size += len(text) - end
    if size:
        yield "".join(pending)


def split_lines(texts: Iterable[str]) -> Iterator[str]:
    """Lines with their ends, which may be LF, CRLF or CR."""
    return chain.from_iterable(io.StringIO(text, newline="") for text in whole_lines(texts))
