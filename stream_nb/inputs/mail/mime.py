"""Split a raw mail into its parts, however broken it is, and choose those that a client shows.

The mail is read once from start to end, so that no nesting costs more than linear time. Python's
`email` package is too slow for this, and fast-mail-parser loses text where a line only starts
like a boundary, or a part has no blank line. Spammers break their mail on purpose.
"""

import re
from itertools import takewhile

from stream_nb.inputs.html_text import MAX_MARKUP
from stream_nb.inputs.limits import MAX_MIME_DEPTH, MAX_MIME_PARTS
from stream_nb.inputs.mail.decoding import decode_charset, decode_transfer, is_encoded, meta_charset
from stream_nb.inputs.mail.headers import NAME, MailHeaders, first, read_headers, with_parameters

Boundaries = frozenset[bytes]  # the MIME boundary lines that end a part, without the leading "--"
Stop = tuple[bytes | None, int, int]  # a boundary (None at the mail's end), its start and its end

_MAX_LINES = 1_000_000
_FIRST_LINES = re.compile(rb"(?:.*+\n){%d}+" % _MAX_LINES)
_EMBEDDED = ("message/rfc822", "message/global", "message/partial", "message/news")
_TEXT = ("text/", "message/")  # types read as text, `message/delivery-status` among them
_RANKS = {"text/html": 2, "text/plain": 1}  # how rich an alternative is

# Lines to skip before the headers: an mbox's "From " line, or a cut-off header's continuation.
_BEFORE_HEADERS = re.compile(rb"(?:(?:>?From |[ \t]).*+\n)++(?=%s)" % NAME)
_DASHED_LINE = re.compile(rb"\n--(.*+)")
_TYPE = re.compile(r"(?<![\w.+-])[\w.+-]++/[\w.+-]++")
_CHARSET = re.compile(r"[\w.:-]{1,40}", re.ASCII)
_SOFT_BREAK = re.compile(r" (?<!\n-- )\r?\n>*+ ?")


class Part:
    """One part of a mail. `body` is still encoded, and is empty unless the part is inline text."""

    def __init__(self, headers: MailHeaders, depth: int, default_type: str) -> None:
        self.headers, self.depth, self.body = headers, depth, b""
        self.is_mail = False  # whether these are the headers of a whole mail, with its subject
        # Whether this part is in a forwarded mail, or is an alternative that not all clients show.
        self.is_aside = False
        self.is_reversed = False  # this part's alternatives are out of order: plain text after HTML
        written, self.parameters = with_parameters(headers, "content-type")
        self.content_type = (
            found[0] if (found := _TYPE.search(written)) else written or default_type
        )
        self.rank = _RANKS.get(self.content_type, 0)
        charset = _CHARSET.search(self.parameters.get("charset", ""))
        self.charset = charset[0].lower() if charset else ""
        self.transfer_encoding = with_parameters(headers, "content-transfer-encoding")[0]
        self.disposition, file = with_parameters(headers, "content-disposition")
        self.filename = file.get("filename") or self.parameters.get("name", "")  # not decoded

    def says(self, parameter: str, value: str) -> bool:
        return self.parameters.get(parameter, "").lower() == value


def parse_mail(raw: bytes) -> list[Part]:
    """Return all the parts of a mail in order, beginning with the mail itself."""
    if b"\n" not in raw:
        raw = raw.replace(b"\r", b"\n")
    # Drop the lines past the limit, since each could be a header and take memory.
    if len(raw) > _MAX_LINES and (lines := _FIRST_LINES.match(raw)):
        raw = lines[0]
    reader = _Reader()
    reader.read_mail(raw, 0, frozenset(), depth=0)
    return reader.parts


def shown_parts(parts: list[Part]) -> list[Part]:
    """Return the parts, less the alternatives that a client passes over.

    Some clients show the richest alternative and others the last. If those differ, both are kept.
    """
    shown, at = [], 0
    while at < len(parts):
        shown.append(part := parts[at])
        at += 1
        if part.content_type == "multipart/alternative":
            alternatives: list[list[Part]] = [[]]
            for inner in _within(part, parts[at:]):
                if inner.depth == part.depth + 1:
                    alternatives.append([])
                alternatives[-1].append(inner)
                at += 1
            best = max(reversed(alternatives), key=_best_rank)
            last = next((each for each in reversed(alternatives) if _best_rank(each) > 0), best)
            shown += shown_parts(best)
            part.is_reversed = last is not best
            for inner in shown_parts(last) if part.is_reversed else ():
                inner.is_aside = True
                shown.append(inner)
    return shown


def _best_rank(parts: list[Part]) -> int:
    return max((part.rank for part in parts if part.body.strip()), default=-1)


def _within(part: Part, later: list[Part]) -> list[Part]:
    return list(takewhile(lambda inner: inner.depth > part.depth, later))


class _Reader:
    """Collects a mail's parts. Each method reads from `at` to the next MIME boundary in `outer`."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        # How many more bytes may be read from encoded attached mails, or past `MAX_MIME_PARTS`.
        self._room = MAX_MARKUP

    def read_mail(self, raw: bytes, at: int, outer: Boundaries, depth: int) -> Stop:
        skipped, count = _BEFORE_HEADERS.match(raw, at), len(self.parts)
        stop = self._read_part(raw, skipped.end() if skipped else at, outer, depth, "text/plain")
        for part in self.parts[count : count + 1]:
            part.is_mail = True
        for part in self.parts[count:] if depth else ():
            part.is_aside = True
        return stop

    def _read_part(self, raw: bytes, at: int, outer: Boundaries, depth: int, default: str) -> Stop:
        if len(self.parts) >= MAX_MIME_PARTS:  # the last part takes the rest of the mail as text
            self.parts[-1].body += b"\n" + raw[at : at + self._room]
            self._room = 0
            return None, len(raw), len(raw)
        headers, at = read_headers(raw, at)
        self.parts.append(part := Part(headers, depth, default))
        is_multipart = part.content_type.startswith("multipart/")
        is_embedded = part.content_type in _EMBEDDED
        if depth >= MAX_MIME_DEPTH and (is_multipart or is_embedded):
            stop = _next_stop(raw, at, outer)
            if depth == MAX_MIME_DEPTH:  # too deep to parse: split at any line that starts with --
                for piece in _DASHED_LINE.split(raw[at - 1 : stop[1]], MAX_MIME_PARTS)[::2]:
                    self._read_part(piece, 1, frozenset(), depth + 1, "text/plain")
            return stop
        if is_multipart:
            return self._read_multipart(raw, at, outer, part)
        if is_embedded and not is_encoded(part.transfer_encoding):
            return self.read_mail(raw, at, outer, depth + 1)
        return self._read_body(raw, at, outer, part)

    def _read_multipart(self, raw: bytes, at: int, outer: Boundaries, part: Part) -> Stop:
        boundary = part.parameters.get("boundary", "\n").encode("latin-1").rstrip(b" \t")
        last = boundary + b"--"
        inner = outer | {boundary, last}
        stop = _next_stop(raw, at, inner)
        if stop[0] != boundary:  # the body cannot be split, so it is read whole
            part.content_type = "text/html"
            stop = self._read_body(raw, at, inner, part)
        default = _EMBEDDED[0] if part.content_type == "multipart/digest" else "text/plain"
        while stop[0] == boundary:
            stop = self._read_part(raw, stop[2], inner, part.depth + 1, default)
        return _next_stop(raw, stop[2], outer) if stop[0] == last else stop

    def _read_body(self, raw: bytes, at: int, outer: Boundaries, part: Part) -> Stop:
        stop, kind = _next_stop(raw, at, outer), part.content_type
        if kind in _EMBEDDED:
            body = decode_transfer(raw[at : min(stop[1], at + self._room)], part.transfer_encoding)
            self._room -= len(body)
            self.read_mail(body, 0, frozenset(), part.depth + 1)
        elif part.disposition != "attachment" and (kind.startswith(_TEXT) or "/" not in kind):
            part.body = raw[at : stop[1]]
        return stop


def _next_stop(raw: bytes, at: int, boundaries: Boundaries) -> Stop:
    """Find the next MIME boundary from `at` on. Its span includes the line break before it."""
    if boundaries:
        for line in _DASHED_LINE.finditer(raw, at - 1):
            if (boundary := line[1].rstrip()) in boundaries:
                return boundary, line.start(), line.end() + 1
    return None, len(raw), len(raw)


def decoded(part: Part, max_bytes: int) -> str:
    """Return the text, or the HTML, of the start of a part's body."""
    body = decode_transfer(part.body[:max_bytes], part.transfer_encoding)
    is_silent = part.charset in ("", "us-ascii") and part.content_type == "text/html"
    text = decode_charset(body, meta_charset(body) if is_silent else part.charset)
    if part.says("delsp", "yes") and part.says("format", "flowed"):
        return _SOFT_BREAK.sub("", text)  # rejoin wrapped lines: DelSp=yes can split a word
    return text


def wrapped_original(parts: list[Part]) -> list[Part]:
    """If this mail is a SpamAssassin report, return the parts of the spam attached to it."""
    if first(parts[0].headers, "x-spam-flag").strip().upper() == "YES":
        for after, part in enumerate(parts, 1):
            if part.depth == 1 and part.says("x-spam-type", "original"):
                return _within(part, parts[after:])
    return []
