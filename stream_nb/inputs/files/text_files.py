"""Files that have no columns: lines of text, fastText's lines, documents, mails and mboxes."""

import io
import re
from collections.abc import Iterator

from stream_nb.errors import BadRecord
from stream_nb.inputs.files.rows import BadRow, InputFile, Row, Rows
from stream_nb.inputs.files.streams import BLOCK_BYTES, BlockStream
from stream_nb.inputs.limits import MAX_RECORD_BYTES, too_large
from stream_nb.inputs.records.fields import as_label
from stream_nb.inputs.records.messages import read_message
from stream_nb.inputs.settings import InputSettings

# Not every writer escapes a body line that starts with "From ", so the time is required.
MBOX_SEPARATOR = re.compile(rb"From \S+ .{0,40}\d:\d\d")
_ESCAPED_FROM = re.compile(rb">+From ")
_AS_MAIL = InputSettings(format="mail")
FASTTEXT_LABEL = re.compile(r"__label__(\S+)\s*")


def read_lines(lines: Iterator[str], file: InputFile, fasttext: bool) -> Rows:
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            yield _row(line.rstrip("\r\n"), file, number, fasttext)


def read_document(texts: Iterator[str], file: InputFile) -> Rows:
    document = ""
    for text in texts:
        document += text
        if len(document) > MAX_RECORD_BYTES:
            break
    yield _row(document.strip(), file, 1, fasttext=False)


def _row(text: str, file: InputFile, line: int, fasttext: bool) -> Row | BadRow:
    try:
        if len(text) > MAX_RECORD_BYTES:
            raise too_large()
        if fasttext:
            pieces = FASTTEXT_LABEL.split(text)
            text = "".join(pieces[::2]).strip()
            label = None if file.kind == "messages" else _only_label(pieces[1::2])
        else:
            label = file.label_from_place()
    except BadRecord as error:
        return BadRow(file.name, line, error, None)
    return Row(None, text, label, None, None, file.name, line, None)


def _only_label(labels: list[str]) -> str:
    if len(labels) != 1:
        reason = "bad_label" if labels else "no_label"
        raise BadRecord(reason, f"expected one __label__, got {len(labels)}")
    return as_label(labels[0])


def read_one_mail(blocks: Iterator[bytes], file: InputFile) -> Rows:
    raw = bytearray()
    for block in blocks:
        if len(raw) <= MAX_RECORD_BYTES:
            raw += block
    yield _mail_row(bytes(raw), file, 1)


def read_mbox(blocks: Iterator[bytes], file: InputFile) -> Rows:
    """Split as a stream, which `mailbox.mbox` cannot do for a pipe or a compressed file."""
    stream = io.BufferedReader(BlockStream(blocks))
    raw = bytearray()
    start = number = 1
    while line := stream.readline(BLOCK_BYTES):
        if raw and MBOX_SEPARATOR.match(line):
            yield _mail_row(bytes(raw), file, start)
            raw, start = bytearray(), number
        if len(raw) <= MAX_RECORD_BYTES:
            raw += line[1:] if _ESCAPED_FROM.match(line) else line
        number += line.endswith(b"\n")
    yield _mail_row(bytes(raw), file, start)


def _mail_row(raw: bytes, file: InputFile, line: int) -> Row | BadRow:
    try:
        label = file.label_from_place()
        message_id, content = read_message(raw, _AS_MAIL)
    except BadRecord as error:
        return BadRow(file.name, line, error, raw)
    return Row(message_id, content, label, None, None, file.name, line, raw)
