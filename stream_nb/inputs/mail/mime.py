"""A raw mail, to its parts and their text, however broken it is.

The mail is read once from start to end, so that no nesting costs more than linear time. Python's
`email` package is too slow for this, and fast-mail-parser loses text where a line only starts
like a boundary, or a part has no blank line. Spammers break their mail on purpose.
"""

import re
from itertools import takewhile

from stream_nb.content import MAX_TEXT_BYTES
from stream_nb.errors import BadRecord
from stream_nb.inputs.limits import MAX_MIME_DEPTH, MAX_MIME_PARTS
from stream_nb.inputs.mail.decoding import decode_charset, decode_transfer, is_encoded, meta_charset
from stream_nb.inputs.mail.headers import NAME, Headers, first, read_headers, with_parameters

Boundaries = frozenset[bytes]  # the lines that end a part, less their first two dashes
Stop = tuple[bytes | None, int, int]  # such a line or the mail's end, and where it starts and ends

_MAX_BODY_BYTES = 8 * MAX_TEXT_BYTES  # room for markup and transfer encoding
_MAX_LINES = 1_000_000
_FIRST_LINES = re.compile(rb"(?:.*+\n){%d}+" % _MAX_LINES)
_EMBEDDED = ("message/rfc822", "message/global")

# An mbox's separator, or the rest of a header that was cut off.
_BEFORE_HEADERS = re.compile(rb"(?:(?:>?From |[ \t]).*+\n)++(?=%s)" % NAME)
_DASHED_LINE = re.compile(rb"\n--(.*+)")
_TYPE = re.compile(r"(?<![\w.+-])[\w.+-]++/[\w.+-]++")
_CHARSET = re.compile(r"[\w.:-]{1,40}", re.ASCII)
_SOFT_BREAK = re.compile(r" (?<!\n-- )\r?\n>*+ ?")


class Part:
    """`text` is empty for containers, attachments, and bodies past the size that is read."""

    def __init__(self, headers: Headers, depth: int, default_type: str) -> None:
        self.headers, self.depth, self.text = headers, depth, ""
        written, self.parameters = with_parameters(headers, "content-type")
        self.content_type = (
            found[0] if (found := _TYPE.search(written)) else written or default_type
        )
        charset = _CHARSET.search(self.parameters.get("charset", ""))
        self.charset = charset[0].lower() if charset else ""
        self.transfer_encoding = with_parameters(headers, "content-transfer-encoding")[0]
        self.disposition, file = with_parameters(headers, "content-disposition")
        self.filename = file.get("filename") or self.parameters.get("name", "")  # as written

    def says(self, parameter: str, value: str) -> bool:
        return self.parameters.get(parameter, "").lower() == value


def parse_mail(raw: bytes) -> list[Part]:
    """All its parts in order, itself first."""
    if b"\n" not in raw:
        raw = raw.replace(b"\r", b"\n")
    # Each line may be a header, and takes memory. The largest attachment has fewer.
    if len(raw) > _MAX_LINES and (lines := _FIRST_LINES.match(raw)):
        raw = lines[0]
    reader = _Reader()
    reader.read_mail(raw, 0, frozenset(), depth=0)
    return _wrapped_original(reader.parts) or reader.parts


class _Reader:
    """Each method reads from `at` up to one of the `outer` boundaries, and returns that."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self._room = _MAX_BODY_BYTES

    def read_mail(self, raw: bytes, at: int, outer: Boundaries, depth: int) -> Stop:
        skipped = _BEFORE_HEADERS.match(raw, at)
        return self._read_part(raw, skipped.end() if skipped else at, outer, depth, "text/plain")

    def _read_part(self, raw: bytes, at: int, outer: Boundaries, depth: int, default: str) -> Stop:
        if depth > MAX_MIME_DEPTH:
            raise BadRecord("too_deep", f"the mail nests parts more than {MAX_MIME_DEPTH} deep")
        if len(self.parts) == MAX_MIME_PARTS:
            raise BadRecord("too_large", f"the mail has more than {MAX_MIME_PARTS} parts")
        headers, at = read_headers(raw, at)
        self.parts.append(part := Part(headers, depth, default))
        if part.content_type.startswith("multipart/"):
            return self._read_multipart(raw, at, outer, part)
        if part.content_type in _EMBEDDED and not is_encoded(part.transfer_encoding):
            return self.read_mail(raw, at, outer, depth + 1)
        return self._read_body(raw, at, outer, part)

    def _read_multipart(self, raw: bytes, at: int, outer: Boundaries, part: Part) -> Stop:
        boundary = part.parameters.get("boundary", "\n").encode("latin-1").rstrip(b" \t")
        last = boundary + b"--"
        inner = outer | {boundary, last}
        stop = _next_stop(raw, at, inner)
        if stop[0] != boundary:  # it cannot be split into the parts that it claims
            part.content_type = "text/html"
            stop = self._read_body(raw, at, inner, part)
        default = _EMBEDDED[0] if part.content_type == "multipart/digest" else "text/plain"
        while stop[0] == boundary:
            stop = self._read_part(raw, stop[2], inner, part.depth + 1, default)
        return _next_stop(raw, stop[2], outer) if stop[0] == last else stop

    def _read_body(self, raw: bytes, at: int, outer: Boundaries, part: Part) -> Stop:
        stop, kind = _next_stop(raw, at, outer), part.content_type
        is_text = kind.startswith("text/") or "/" not in kind
        if kind in _EMBEDDED or (is_text and part.disposition != "attachment"):
            body = decode_transfer(raw[at : min(stop[1], at + self._room)], part.transfer_encoding)
            self._room -= len(body)
            if is_text:
                part.text = _text(body, part)
            else:
                self.read_mail(body, 0, frozenset(), part.depth + 1)
        return stop


def _next_stop(raw: bytes, at: int, boundaries: Boundaries) -> Stop:
    """`at` is the start of a line. The line break before a boundary is no part of the text."""
    if boundaries:
        for line in _DASHED_LINE.finditer(raw, at - 1):
            if (boundary := line[1].rstrip()) in boundaries:
                return boundary, line.start(), line.end() + 1
    return None, len(raw), len(raw)


def _text(body: bytes, part: Part) -> str:
    is_silent = part.charset in ("", "us-ascii") and part.content_type == "text/html"
    text = decode_charset(body, meta_charset(body) if is_silent else part.charset)
    if part.says("delsp", "yes") and part.says("format", "flowed"):
        return _SOFT_BREAK.sub("", text)  # such a break may fall inside a word
    return text


def _wrapped_original(parts: list[Part]) -> list[Part]:
    """SpamAssassin attaches a spam to a report on it, which would give the label away.

    A sender who forged this to hide the real text would have to flag the mail as spam.
    """
    if first(parts[0].headers, "x-spam-flag").strip().upper() == "YES":
        for after, part in enumerate(parts, 1):
            if part.depth == 1 and part.says("x-spam-type", "original"):
                return list(takewhile(lambda inner: inner.depth > 1, parts[after:]))
    return []
