"""A message per line, fastText's `__label__` lines, or a whole file as one message."""

import re
from collections.abc import Iterator

from stream_nb.errors import BadRecord
from stream_nb.inputs.files.rows import BadRow, Reading, Row, Rows
from stream_nb.inputs.limits import MAX_RECORD_BYTES, too_large
from stream_nb.inputs.records.fields import as_label

FASTTEXT_LABEL = re.compile(r"__label__(\S+)\s*")


def read_lines(lines: Iterator[str], reading: Reading, fasttext: bool) -> Rows:
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            yield _row(line.rstrip("\r\n"), reading, number, fasttext)


def read_document(texts: Iterator[str], reading: Reading) -> Rows:
    document = ""
    for text in texts:
        document += text
        if len(document) > MAX_RECORD_BYTES:
            break
    yield _row(document.strip(), reading, 1, fasttext=False)


def _row(text: str, reading: Reading, line: int, fasttext: bool) -> Row | BadRow:
    try:
        if len(text) > MAX_RECORD_BYTES:
            raise too_large()
        if fasttext:
            pieces = FASTTEXT_LABEL.split(text)
            text = "".join(pieces[::2]).strip()
            label = None if reading.kind == "messages" else _only_label(pieces[1::2])
        else:
            label = reading.label_from_place()
    except BadRecord as error:
        return BadRow(reading.file, line, error, None)
    return Row(None, text, label, None, None, reading.file, line, None)


def _only_label(labels: list[str]) -> str:
    if len(labels) != 1:
        reason = "bad_label" if labels else "no_label"
        raise BadRecord(reason, f"expected one __label__, got {len(labels)}")
    return as_label(labels[0])
