"""Files that have no columns: lines of text, fastText's lines, documents, mails and mboxes."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice, pairwise

from stream_nb.errors import BadRecord
from stream_nb.inputs.files.rows import BadRow, InputFile, Row, Rows
from stream_nb.inputs.files.streams import whole_lines
from stream_nb.inputs.html_text import field_text
from stream_nb.inputs.limits import MAX_RECORD_BYTES, too_large
from stream_nb.inputs.mail.message import looks_like_mail, read_mail
from stream_nb.inputs.records.fields import as_label
from stream_nb.inputs.records.messages import readable_value
from stream_nb.inputs.settings import DEFAULT_SETTINGS

FASTTEXT_LABEL = re.compile(r"__label__([^\s,]+)\s*+(?:,\s*+)?")
# The line that starts each mail. A body may have a line starting "From " too, so the rest of this
# line must be a sender and a time, or just one word.
MBOX_SEPARATOR = re.compile(r"\nFrom (?=\S+ .{0,40}\d:\d\d|\S*+[ \r]*+\n)")
_ESCAPED_FROM = re.compile(r"\n>(?=>*+From )")
# Until a mailbox is compacted, a deleted mail stays in it with a flag.
_MARKED_DELETED = re.compile(
    rb"\nX-(?:Mozilla-Status: [0-9a-f]{3}[89a-f]|Mozilla-Status2: ..[2367abef]|Status: [A-Z]*D)"
)
_HEADERS_END = re.compile(rb"\n\r?\n")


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
    if document := document.strip():
        yield _row(document, file, 1, fasttext=False)
    else:
        yield BadRow(file.name, 1, BadRecord("empty", "the file is blank"), None)


def _row(text: str, file: InputFile, line: int, fasttext: bool) -> Row | BadRow:
    try:
        if len(text) > MAX_RECORD_BYTES:
            raise too_large()
        if fasttext:
            pieces = FASTTEXT_LABEL.split(text)
            text = "".join(pieces[::2]).strip()
            label = _only_label(pieces[1::2]) if file.has_own_labels else file.given_label
        else:
            label = file.label_from_place()
    except BadRecord as error:
        return BadRow(file.name, line, error, None)
    text = text if file.options.fields.text.is_legacy else field_text(text)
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
    """Split an mbox as a stream, which `mailbox.mbox` cannot do for a pipe or a compressed file."""
    for line, raw in _mails(blocks):
        if file.kind != "messages" and _MARKED_DELETED.search(_HEADERS_END.split(raw, 1)[0]):
            yield BadRow(file.name, line, deleted(), None)
        else:
            yield _mail_row(raw, file, line)


def deleted() -> BadRecord:
    return BadRecord("deleted", "the mail is marked as deleted")


def has_several_mails(head: bytes) -> bool:
    return len(list(islice(_mails(iter([head])), 2))) == 2


def _mails(blocks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield (line number, mail). A `From ` line starts a new mail only if headers follow it."""
    mail, start = bytearray(), 1
    for line, piece in _pieces(blocks):
        if mail and looks_like_mail(piece):
            yield start, bytes(mail)
            mail, start = bytearray(), line
        if len(mail) <= MAX_RECORD_BYTES:
            mail += piece
    yield start, bytes(mail)


def _pieces(blocks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield (line number, piece), splitting the file before each line that may start a mail.

    The file is searched as Latin-1 text, which converts back to exactly the same bytes.
    """
    piece, start, line = bytearray(), 1, 1
    for block in whole_lines(block.decode("latin-1") for block in blocks):
        cuts = [match.start() for match in MBOX_SEPARATOR.finditer("\n" + block)]
        for number, (begin, end) in enumerate(pairwise([0, *cuts, len(block)])):
            if number and piece:
                yield start, bytes(piece)
                piece, start = bytearray(), line
            if len(piece) <= MAX_RECORD_BYTES:
                piece += _ESCAPED_FROM.sub("\n", "\n" + block[begin:end])[1:].encode("latin-1")
            line += block.count("\n", begin, end)
    yield start, bytes(piece)


def _mail_row(raw: bytes, file: InputFile, line: int) -> Row | BadRow:
    try:
        label = file.label_from_place()
        mail = readable_value(raw, DEFAULT_SETTINGS).removeprefix(codecs.BOM_UTF8)
        is_legacy = file.options.fields.text.is_legacy
        message_id, content = read_mail(mail, unwrap=file.kind != "messages", is_legacy=is_legacy)
    except BadRecord as error:
        return BadRow(file.name, line, error, raw)
    return Row(message_id, content, label, None, None, file.name, line, raw)
