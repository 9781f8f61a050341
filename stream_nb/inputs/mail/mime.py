"""A raw mail, to its parts and their text, however broken it is.

fast-mail-parser finds the structure. It is kept from undoing transfer encodings, because it
gives up on damaged base64 that mail clients display, and spammers damage theirs on purpose.
"""

import binascii
import codecs
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fast_mail_parser import MimeStructureError, ParseError, PyLazyMimePart, parse_email_tree

from stream_nb.content import MAX_TEXT_BYTES
from stream_nb.errors import BadRecord
from stream_nb.inputs.limits import (
    MAX_MIME_CONTAINERS,
    MAX_MIME_DEPTH,
    MAX_MIME_PARTS,
    MAX_RECORD_BYTES,
)

Headers = dict[str, list[str]]  # by lower-case name

_MAX_BODY_BYTES = 8 * MAX_TEXT_BYTES  # room for markup and transfer encoding
_MAX_SCANNED_BYTES = 4 * MAX_RECORD_BYTES
_MAX_ENCODED_LINE = 2000
_ENCODED_WORDS = re.compile(rb"=\?.*")
_TRANSFER_ENCODING = re.compile(rb"\n(?i:content-(?=transfer-encoding))")
_CONTAINER = re.compile(rb"\n(?i:content-type(?!: ?(?:text|image|application|audio|video)/))")
_NOT_BASE64 = bytes(byte for byte in range(256) if not re.match(rb"[A-Za-z0-9+/=]", bytes([byte])))
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_CHARSET = re.compile(r"""charset\s*+=[\s"']*+([\w.:-]{1,40})""", re.IGNORECASE | re.ASCII)

# What senders mean by the names they use; mostly the supersets that browsers choose.
_CHARSET_ALIASES = {
    "iso-8859-1": "cp1252",
    "iso-8859-8-i": "iso-8859-8",
    "windows-874": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "ks_c_5601-1987": "cp949",
    "x-sjis": "cp932",
    "windows-31j": "cp932",
}
_NOT_CHARSETS = {"ascii", "idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"}


class Part(NamedTuple):
    content_type: str
    charset: str
    transfer_encoding: str
    filename: str
    text: str | None  # None for containers, attachments, and bodies past the size that is read


def parse_mail(raw: bytes) -> tuple[Headers, list[Part]]:
    """The mail's own headers, and all its parts in order, itself first."""
    raw = _safe_to_parse(raw)
    try:
        root = parse_email_tree(raw, mode="lazy")
        if root.content_type.startswith("multipart/") and not root.children:
            root = _parse_as_one_part(raw)
    except MimeStructureError:
        raise _too_deep() from None
    except ParseError:
        root = _parse_as_one_part(raw)

    parts = []
    headers = _headers(root)
    room = _MAX_BODY_BYTES
    for count, node in enumerate(_walk(root, depth=0)):
        if count == MAX_MIME_PARTS:
            raise BadRecord("too_large", f"the mail has more than {MAX_MIME_PARTS} parts")
        part = _read_part(node, headers if node is root else _headers(node), room)
        room -= len(part.text or "")
        parts.append(part)
    return headers, parts


def first(headers: Headers, name: str) -> str:
    return headers[name][0] if name in headers else ""


def _safe_to_parse(raw: bytes) -> bytes:
    """Keep from the parser what would crash it, or cost it more than linear time."""
    # A first line of our own lets every header be found by the line break before it, and
    # gives an indented first line something to continue.
    raw = _TRANSFER_ENCODING.sub(b"\n", b"Status:\n" + raw)
    # It recurses before it checks its depth, and overflows the stack.
    containers = len(_CONTAINER.findall(raw))
    if containers > MAX_MIME_CONTAINERS:
        raise _too_deep()
    # It scans, and may copy, the rest of the mail once for each container.
    raw = raw[: _MAX_SCANNED_BYTES // max(containers, 1)]
    # It scans a header line once for each encoded word, though RFC 2047 allows it 76 characters.
    return _ENCODED_WORDS.sub(_disarm_long_line, raw)


def _disarm_long_line(match: re.Match[bytes]) -> bytes:
    return match[0] if len(match[0]) <= _MAX_ENCODED_LINE else match[0].replace(b"=?", b"= ?")


def _parse_as_one_part(raw: bytes) -> PyLazyMimePart:
    """Take the whole body as text, when it cannot be split into the parts it claims."""
    raw = _safe_to_parse(raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    try:
        return parse_email_tree(b"Content-Type: text/html\n" + raw, mode="lazy")
    except ParseError as error:
        raise BadRecord("bad_mail", f"not a mail: {error}") from None


def _too_deep() -> BadRecord:
    return BadRecord(
        "too_deep",
        f"the mail nests parts more than {MAX_MIME_DEPTH} deep, "
        f"or has more than {MAX_MIME_CONTAINERS} parts that hold others",
    )


def _walk(node: PyLazyMimePart, depth: int) -> Iterator[PyLazyMimePart]:
    if depth > MAX_MIME_DEPTH:
        raise _too_deep()
    yield node
    for child in node.children:
        yield from _walk(child, depth + 1)


def _headers(node: PyLazyMimePart) -> Headers:
    return {name.lower(): values for name, values in node.headers.items()}


def _read_part(node: PyLazyMimePart, headers: Headers, room: int) -> Part:
    declared = _CHARSET.search(first(headers, "content-type"))
    charset = declared[1].lower() if declared else ""
    encoding = first(headers, "transfer-encoding").strip().lower()
    text = None
    if room > 0 and _is_body(node):
        text = _decode_charset(_undo_transfer((node.content or b"")[:room], encoding), charset)
    return Part(node.content_type, charset, encoding, node.filename, text)


def _is_body(node: PyLazyMimePart) -> bool:
    is_text = node.content_type.startswith("text/") or "/" not in node.content_type
    return is_text and node.disposition != "attachment"


def _undo_transfer(body: bytes, encoding: str) -> bytes:
    if "quoted-printable" in encoding:
        return binascii.a2b_qp(body)
    if "base64" not in encoding:
        return body
    runs = body.translate(None, _NOT_BASE64).split(b"=")
    # One character left over after the groups of four holds less than a byte.
    whole_runs = (run[:-1] if len(run) % 4 == 1 else run for run in runs if run)
    return b"".join(binascii.a2b_base64(run + b"==") for run in whole_runs)


def _decode_charset(body: bytes, charset: str) -> str:
    codec = _codec(charset)
    text = body.decode(codec, errors="replace")
    return _SURROGATE.sub("\ufffd", text) if codec == "utf-7" else text


@lru_cache(maxsize=256)
def _codec(charset: str) -> str:
    """The codec for a declared charset. One that is missing, unknown or ASCII is read as UTF-8."""
    try:
        name = codecs.lookup(_CHARSET_ALIASES.get(charset, charset)).name
        b"a".decode(name, errors="replace")  # refuses codecs that are not for text, such as zlib
    except (LookupError, UnicodeError):
        return "utf-8"
    return "utf-8" if name in _NOT_CHARSETS else name
