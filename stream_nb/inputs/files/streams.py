"""A file's bytes as blocks: counted, decompressed, decoded and cut at line ends."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from typing import IO, Any

from stream_nb.errors import BadFile
from stream_nb.inputs.files.rows import InputFile
from stream_nb.inputs.limits import MAX_EXPANSION, MAX_RECORD_BYTES, check_expansion

BLOCK_BYTES = 256 * 1024

_PACKED_READ = 8192  # the most bytes given to a decompressor at a time
_ZSTD = "compression.zstd"
_ZSTD_WINDOW_LOG = 31  # allow zstd's largest window: dumps such as Reddit's use `zstd --long=31`
_COMPRESSION = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "lzma": re.compile(rb"\xfd7zXZ\0"),
    "bz2": re.compile(rb"BZh\d1AY&SY"),
    _ZSTD: re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_LINE = re.compile(r"[^\r\n]++\r?\n?|\r\n?|\n")
_JSON_LINE = re.compile(rb"\{.*\}\r?\n")


class BlockStream(io.RawIOBase):
    """Wraps an iterator of blocks as a file object, for libraries that want one."""

    def __init__(self, blocks: Iterator[bytes], most_per_read: int = BLOCK_BYTES) -> None:
        self._blocks, self._most = blocks, most_per_read
        self._rest = memoryview(b"")
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest), self._most)
        self.bytes_read += size
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def read_blocks(stream: Any, on_progress: Callable[[int], None] | None = None) -> Iterator[bytes]:
    """Yield a stream's blocks. A pipe's data comes as it arrives, without filling a block."""
    while block := stream.read1(BLOCK_BYTES):
        if on_progress:
            on_progress(len(block))
        yield block


def peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return enough of a file's start to tell its format, and an iterator of all its blocks.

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
        if magic.match(head):
            return _decompressed(import_module(module), blocks)
    return blocks


def _decompressed(library: Any, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield unpacked blocks. Damaged data raises `OSError`, whichever library found it."""
    options = {}
    if library.__name__ == _ZSTD:
        options["options"] = {library.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}
    packed = BlockStream(blocks, _PACKED_READ)
    stream = library.open(packed, **options)
    unpacked = iter(partial(stream.read, BLOCK_BYTES), b"")
    try:
        yield from limit_expansion(unpacked, lambda: packed.bytes_read - _PACKED_READ)
    except Exception as error:
        raise OSError(str(error)) from None


def limit_expansion(blocks: Iterator[bytes], packed: Callable[[], int]) -> Iterator[bytes]:
    """Pass on unpacked blocks, and refuse a compression bomb.

    `packed` gives the compressed size so far. While the ratio is suspect but the data too small to
    refuse, blocks are held back, so that no time is spent parsing a bomb.
    """
    held, unpacked = [], 0
    for block in blocks:
        held.append(block)
        unpacked += len(block)
        check_expansion(unpacked, packed())
        if unpacked <= MAX_EXPANSION * packed():
            yield from held
            held = []
    yield from held


@contextmanager
def spooled(blocks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """Copy the blocks to a temporary file, for formats that are not read from start to end."""
    import shutil
    import tempfile

    room = shutil.disk_usage(tempfile.gettempdir()).free // 2
    with tempfile.TemporaryFile() as spool:
        for block in blocks:
            spool.write(block)
            if spool.tell() > room:
                raise OSError("it needs over half of the temporary folder's free space; unpack it")
        spool.seek(0)
        yield spool


def decode(blocks: Iterator[bytes], file: InputFile) -> Iterator[str]:
    """Decode strictly. If no encoding was given, detect it from the first non-ASCII block."""
    line, encoding = 1, file.options.encoding
    file.encoding = encoding or "ASCII"
    if encoding is None:
        for block in blocks:
            if not block.isascii() or b"\0" in block or b"\x1b$" in block:
                sample = block if block.endswith(b"\n") else block + next(blocks, b"")
                encoding, blocks = _detect(sample, file.name), chain([sample], blocks)
                file.encoding = encoding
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
        raise BadFile(f"{file.name}: --encoding {encoding!r} is not a known encoding") from None
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        raise BadFile(
            f"{file.name}, line {line}: not valid {encoding}; name the encoding with --encoding"
        ) from None


def _detect(sample: bytes, file: str) -> str:
    import chardet

    # Only modern encodings are tried, or a short Windows-1252 file could pass for a Mac one.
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
    """Regroup text into blocks of whole lines. Truncate a line soon after `MAX_RECORD_BYTES`."""
    pending: list[str] = []
    size = 0
    for text in texts:
        # Do not cut after a final carriage return, which may be half of a CRLF.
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
    """Yield lines with their ends, which may be LF, CRLF or CR."""

    def lines(text: str) -> Iterable[str]:
        # StringIO is the faster, but its copy of a huge line takes four bytes for each character.
        return _LINE.findall(text) if len(text) > 4 * BLOCK_BYTES else io.StringIO(text, newline="")

    return chain.from_iterable(map(lines, whole_lines(texts)))
