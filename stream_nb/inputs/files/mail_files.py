"""A file of one mail, or an mbox of many, to rows."""

import io
import re
from collections.abc import Iterator

from stream_nb.errors import BadRecord
from stream_nb.inputs.files.rows import BadRow, Reading, Row, Rows
from stream_nb.inputs.files.streams import BLOCK_BYTES, BlockStream
from stream_nb.inputs.limits import MAX_RECORD_BYTES
from stream_nb.inputs.records.messages import read_message
from stream_nb.inputs.settings import InputSettings

# Not every writer escapes a body line that starts with "From ", so the time is required.
MBOX_SEPARATOR = re.compile(rb"From \S+ .{0,40}\d:\d\d")
_ESCAPED_FROM = re.compile(rb">+From ")
_AS_MAIL = InputSettings(format="mail")


def read_one_mail(blocks: Iterator[bytes], reading: Reading) -> Rows:
    raw = bytearray()
    for block in blocks:
        if len(raw) <= MAX_RECORD_BYTES:
            raw += block
    yield _row(bytes(raw), reading, 1)


def read_mbox(blocks: Iterator[bytes], reading: Reading) -> Rows:
    """Split as a stream, which `mailbox.mbox` cannot do for a pipe or a compressed file."""
    stream = io.BufferedReader(BlockStream(blocks))
    raw = bytearray()
    start = number = 1
    while line := stream.readline(BLOCK_BYTES):
        if raw and MBOX_SEPARATOR.match(line):
            yield _row(bytes(raw), reading, start)
            raw, start = bytearray(), number
        if len(raw) <= MAX_RECORD_BYTES:
            raw += line[1:] if _ESCAPED_FROM.match(line) else line
        number += line.endswith(b"\n")
    yield _row(bytes(raw), reading, start)


def _row(raw: bytes, reading: Reading, line: int) -> Row | BadRow:
    try:
        label = reading.label_from_place()
        message_id, content = read_message(raw, _AS_MAIL)
    except BadRecord as error:
        return BadRow(reading.file, line, error, raw)
    return Row(message_id, content, label, None, None, reading.file, line, raw)
