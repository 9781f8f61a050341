"""The headers of a mail or a part, and the parameters in their values.

Most values are never asked for. So they are kept as written, in Latin-1, which keeps every byte.
"""

import re
from contextlib import suppress
from urllib.parse import unquote

from stream_nb.content import MAX_TEXT_BYTES
from stream_nb.inputs.mail.decoding import decode_charset, decode_words

Headers = dict[str, list[str]]  # by lower-case name

_MAX_PARAMETERS_CHARS = 4000

NAME = rb"(?!--)[!-9;-~]++[ \t]*+:"  # a boundary too may hold a colon
_FAULTY_HEADER = rb"(?!--)[^:\n]*+:.*+(?:\n[ \t].*+)*+\n"
_FIRST = re.compile(NAME)
# They end at the first line that is not one, blank or not. One with a faulty name may lie between.
_END = re.compile(rb"\n(?![ \t]|%s|%s%s)" % (NAME, _FAULTY_HEADER, NAME))
_BLANK_LINE = re.compile(rb"\r*+\n")
_HEADER = re.compile(r"([^:]{0,60}+)[^:]*+:[ \t]*+(.*+(?:\n[ \t].*+)*+)\n?")
_FOLD = re.compile(r"\n[ \t]*+")
_PARAMETER = re.compile(r'(?<![\w*-])([\w*-]++)\s*+=\s*+(?:"([^"]*+)|([^;]*+))')
_LAST_COMMENT = re.compile(r" \([^()]*+\)$")
_PIECE = re.compile(r"([\w-]++)\*(?:([0-9]{1,3})\*?)?")
_CHARSET_AND_LANGUAGE = re.compile(r"([\w.:-]{0,40})'[\w-]*+'", re.ASCII)


def read_headers(mail: bytes, start: int) -> tuple[Headers, int]:
    """Those at `start`, and where the body starts.

    >>> read_headers(b"To: a\\nTO: b\\n\\nbody", 0)
    ({'to': ['a', 'b']}, 13)
    """
    end = start
    if _FIRST.match(mail, start):
        end = found.end() if (found := _END.search(mail, start)) else len(mail)
    headers: Headers = {}
    for name, value in _HEADER.findall(mail[start:end].replace(b"\r", b"").decode("latin-1")):
        headers.setdefault(name.rstrip().lower(), []).append(value)
    return headers, blank.end() if (blank := _BLANK_LINE.match(mail, end)) else end


def first(headers: Headers, name: str) -> str:
    return as_text(headers[name][0]) if name in headers else ""


def as_text(value: str) -> str:
    """A value as a client shows it."""
    value = value[:MAX_TEXT_BYTES]
    if not value.isascii():
        with suppress(UnicodeError):
            value = value.encode("latin-1").decode()
    return decode_words(_unfolded(value))


def _unfolded(value: str) -> str:
    return _FOLD.sub(" ", value).lstrip() if "\n" in value else value


def with_parameters(headers: Headers, name: str) -> tuple[str, dict[str, str]]:
    """What stands before a header's first semicolon, in lower case, and its parameters."""
    if name not in headers:
        return "", {}
    value = _unfolded(headers[name][0][:_MAX_PARAMETERS_CHARS])
    parameters: dict[str, str] = {}
    for key, quoted, bare in _PARAMETER.findall(value):
        parameters.setdefault(key.lower(), quoted or _LAST_COMMENT.sub("", bare.strip()))
    if "*" in value:
        parameters |= _extended(parameters)
    return value.partition(";")[0].strip().lower(), parameters


def _extended(parameters: dict[str, str]) -> dict[str, str]:
    """RFC 2231 cuts a value into numbered pieces, and puts a `*` after any that is escaped.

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
    for name, charset in charsets.items():  # to UTF-8, which `as_text` expects
        text = decode_charset(joined[name].encode("latin-1"), charset)
        joined[name] = text.encode().decode("latin-1")
    return joined
