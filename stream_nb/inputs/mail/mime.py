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

import webencodings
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
_TOO_SHORT_TO_NEST = MAX_MIME_CONTAINERS * len("\nContent-Type:message/rfc822\n")
_MAX_NAME_CHARS = 60
_MAX_LINES = 1_000_000
_FIRST_LINES = re.compile(rb"(?:.*+\n){%d}+" % _MAX_LINES)
_MAX_ENCODED_LINE = 2000
_ENCODED_WORDS = re.compile(rb"=\?.*")
_TRANSFER_ENCODING = re.compile(rb"\n(?i:content-(?=transfer-encoding))")
_CONTAINER = re.compile(rb"\n(?i:content-type(?!: ?(?:text|image|application|audio|video)/))")
_NOT_BASE64 = bytes(byte for byte in range(256) if not re.match(rb"[A-Za-z0-9+/=]", bytes([byte])))
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_CHARSET = re.compile(r"""charset\s*+=[\s"']*+([\w.:-]{1,40})""", re.ASCII)

_META_CHARSET = re.compile(rb"<meta\s[^<>]{0,200}?" + _CHARSET.pattern.encode(), re.IGNORECASE)
_DELETES_SPACES = re.compile(r"""delsp\s*+=[\s"']*+yes""")
_SOFT_BREAK = re.compile(r" (?<!\n-- )\r?\n>*+ ?")
_ENCODED_WORD = re.compile(
    r"=\?([\w.:-]{1,40})\?([bq])\?([!->@-~]*+)\?=(?:\s++(?==\?))?", re.IGNORECASE | re.ASCII
)
_META_WITHIN_BYTES = 4096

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
    if "x-spam-flag" in headers and (original := _wrapped_original(root, headers)):
        root, headers = original, _headers(original)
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


def with_words_decoded(value: str) -> str:
    """The parser leaves encoded words that mail clients decode, such as unpadded ones."""
    return _ENCODED_WORD.sub(_decode_word, value) if "=?" in value else value


def _decode_word(word: re.Match[str]) -> str:
    encoded = word[3].encode()
    raw = _undo_transfer(encoded, "base64") if word[2] in "bB" else binascii.a2b_qp(encoded, True)
    return _decode_charset(raw, word[1].lower()) or word[0]


def _wrapped_original(root: PyLazyMimePart, headers: Headers) -> PyLazyMimePart | None:
    """SpamAssassin attaches a spam to a report on it, which would give the label away.

    A sender who forged this to hide the real text would have to flag the mail as spam.
    """
    if first(headers, "x-spam-flag").strip().upper() == "YES":
        for child in root.children:
            if child.children and "x-spam-type=original" in first(_headers(child), "content-type"):
                return child.children[0]
    return None


def _safe_to_parse(raw: bytes) -> bytes:
    """Keep from the parser what would crash it, or cost it more than linear time."""
    # Each line may be a header or a part, and takes memory. The largest attachment has fewer.
    if len(raw) > _MAX_LINES and (lines := _FIRST_LINES.match(raw)):
        raw = lines[0]
    # A first line of our own lets every header be found by the line break before it, and
    # gives an indented first line something to continue.
    raw = _TRANSFER_ENCODING.sub(b"\n", b"Status:\n" + raw)
    # It recurses before it checks its depth, and overflows the stack.
    containers = len(_CONTAINER.findall(raw)) if len(raw) > _TOO_SHORT_TO_NEST else 1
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
    return {name[:_MAX_NAME_CHARS].lower(): values for name, values in node.headers.items()}


def _read_part(node: PyLazyMimePart, headers: Headers, room: int) -> Part:
    content_type, parameters = node.content_type, first(headers, "content-type").lower()
    declared = _CHARSET.search(parameters)
    charset = declared[1] if declared else ""
    encoding = first(headers, "transfer-encoding").strip().lower()
    text = None
    is_text = content_type.startswith("text/") or "/" not in content_type
    if room > 0 and is_text and node.disposition != "attachment":
        body = _undo_transfer((node.content or b"")[:room], encoding)
        is_silent = charset in ("", "us-ascii") and content_type == "text/html"
        text = _decode_charset(body, _meta_charset(body) if is_silent else charset)
        if "delsp" in parameters and _DELETES_SPACES.search(parameters):
            text = _SOFT_BREAK.sub("", text)  # such a break may fall inside a word
    return Part(content_type, charset, encoding, node.filename, text)


def _meta_charset(html: bytes) -> str:
    """A tag that could be read as ASCII is not in UTF-16, whatever it says."""
    meta = _META_CHARSET.search(html, 0, _META_WITHIN_BYTES)
    charset = meta[1].decode().lower() if meta else ""
    return "" if _codec(charset).startswith("utf-16") else charset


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
    """Senders mean what browsers do by a name, often a superset such as Windows-1252.

    A charset that is missing, unknown or ASCII is read as UTF-8.
    """
    web = None if "ascii" in charset or charset == "utf-16" else webencodings.lookup(charset)
    name = web.codec_info.name if web and web.name != "replacement" else charset
    try:
        name = codecs.lookup(name).name
        b"a".decode(name, errors="replace")  # refuses codecs that are not for text, such as zlib
    except (LookupError, UnicodeError):
        return "utf-8"
    # The standard decodes GBK as its superset, and the library does not.
    return "utf-8" if name in _NOT_CHARSETS else "gb18030" if name == "gbk" else name
