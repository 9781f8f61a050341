"""The headers of a mail or a part, and the parameters in their values.

Most headers are never used, so values are stored undecoded, as Latin-1, which keeps every byte.
"""

import re
from functools import lru_cache
from urllib.parse import unquote

from stream_nb.content import MAX_TEXT_BYTES
from stream_nb.inputs.mail.decoding import decode_charset, decode_header

# Maps each header's lower-case name to its first value, but `received` to all, joined by "\r".
MailHeaders = dict[str, str]

_MAX_PARAMETERS_CHARS = 4000

# A header's name and colon. `(?!--)` rules out a MIME boundary, which may also contain a colon.
NAME = rb"(?!--)[!-9;-~]++[ \t]*+:"
_FAULTY_HEADER = rb"(?!--)[^:\n]*+:.*+(?:\n[ \t].*+)*+\n"
_FIRST = re.compile(NAME)
# Headers end at the first non-header line, unless it is a malformed header before a good one.
_END = re.compile(rb"\n(?![ \t]|%s|%s%s)" % (NAME, _FAULTY_HEADER, NAME))
_BLANK_LINE = re.compile(rb"\r*+\n")
_NEXT_HEADER = re.compile(r"\n(?![ \t])")
_FOLD = re.compile(r"\n[ \t]*+")
# A bare value ends at a semicolon, or at the next parameter if the sender left the semicolon out.
_PARAMETER = re.compile(
    r'(?<![\w*-])([\w*-]++)\s*+=\s*+(?:"([^"]*+)|((?:[^;\s]++|\s++(?![\w*-]++=))*+))'
)
_LAST_COMMENT = re.compile(r" \([^()]*+\)$")
_PIECE = re.compile(r"([\w-]++)\*(?:([0-9]{1,3})\*?)?")
_CHARSET_AND_LANGUAGE = re.compile(r"([\w.:-]{0,40})'[\w-]*+'", re.ASCII)


def read_headers(mail: bytes, start: int) -> tuple[MailHeaders, int]:
    """Return the headers that begin at `start`, and where the body begins.

    >>> read_headers(b"To: a\\nTO: b\\n\\nbody", 0)
    ({'to': ' a'}, 13)
    """
    end = start
    if _FIRST.match(mail, start):
        end = found.end() if (found := _END.search(mail, start)) else len(mail)
    block = mail[start:end].replace(b"\r", b"").decode("latin-1").removesuffix("\n")
    headers: MailHeaders = {}
    hops = []
    for header in _NEXT_HEADER.split(block) if block else ():
        name, _, value = header.partition(":")
        if (name := name[:60].rstrip().lower()) == "received":
            hops.append(value)
        elif name not in headers:
            headers[name] = value
    if hops:
        headers["received"] = "\r".join(hops)
    return headers, blank.end() if (blank := _BLANK_LINE.match(mail, end)) else end


def first(headers: MailHeaders, name: str, charset: str = "") -> str:
    return as_text(headers[name], charset) if name in headers else ""


def as_text(value: str, charset: str = "") -> str:
    """Decode a header as a mail client does. Non-UTF-8 bytes are read in the body's `charset`."""
    value = value[:MAX_TEXT_BYTES]
    value = _FOLD.sub(" ", value).lstrip() if "\n" in value else value.lstrip(" \t")
    is_plain = value.isascii() and "=?" not in value and "\x1b" not in value
    return value if is_plain else decode_header(value, charset)


def with_parameters(headers: MailHeaders, name: str) -> tuple[str, dict[str, str]]:
    """Return what stands before a header's first semicolon, in lower case, and its parameters."""
    return _split(headers[name][:_MAX_PARAMETERS_CHARS]) if name in headers else ("", {})


@lru_cache(maxsize=256)
def _split(value: str) -> tuple[str, dict[str, str]]:
    value = _FOLD.sub(" ", value)
    parameters: dict[str, str] = {}
    for key, quoted, bare in _PARAMETER.findall(value):
        parameters.setdefault(key.lower(), quoted or _LAST_COMMENT.sub("", bare.strip()))
    if "*" in value:
        parameters |= _extended(parameters)
    return value.partition(";")[0].strip().lower(), parameters


def _extended(parameters: dict[str, str]) -> dict[str, str]:
    """Join the numbered pieces of RFC 2231, where a `*` after a name marks an escaped piece.

    >>> _extended({"name*1": ".pdf", "name*0*": "utf-8'en'a%20b"})
    {'name': 'a b.pdf'}
    """
    joined: dict[str, str] = {}
    charsets: dict[str, str] = {}
    pieces = filter(None, map(_PIECE.fullmatch, parameters))
    for piece in sorted(pieces, key=lambda piece: int(piece[2] or 0)):
        name, value = piece[1], parameters[piece[0]]
        if piece[0].endswith("*"):
            if name not in joined and (start := _CHARSET_AND_LANGUAGE.match(value)):
                charsets[name], value = start[1].lower(), value[start.end() :]
            value = unquote(value, "latin-1")
        joined[name] = joined.get(name, "") + value
    for name, charset in charsets.items():  # re-encode each value as UTF-8, as `as_text` expects
        text = decode_charset(joined[name].encode("latin-1"), charset)
        joined[name] = text.encode().decode("latin-1")
    return joined
