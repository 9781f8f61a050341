"""Undo mail's encodings. Damaged data is decoded as far as possible, as a mail client would do."""

import binascii
import codecs
import re
from contextlib import suppress
from functools import lru_cache
from itertools import groupby

import webencodings

_NOT_BASE64 = bytes(byte for byte in range(256) if not re.match(rb"[A-Za-z0-9+/=]", bytes([byte])))
# The end of base64: padding, then a line that is not base64, such as a mailing list's footer.
_AFTER_PADDING = re.compile(rb"=[ \t\r]*+\n\s*+(?![A-Za-z0-9+/=]++\s*?(?:\n|\Z))")
_UUENCODED = re.compile(rb"^[!-M][ -`]++", re.MULTILINE)
# `binascii` misreads a soft line break that ends in spaces, or in a lone carriage return.
_ODD_SOFT_BREAK = re.compile(rb"=(?:[ \t]++\r?\n|\r(?!\n))")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOT_CHARSETS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"}

_META_CHARSET = re.compile(rb"""<meta\s[^<>]{0,200}?charset\s*+=[\s"']*+([\w.:-]{1,40})""", re.I)
_META_WITHIN_BYTES = 4096

# An encoded word in a header, `=?charset*language?encoding?text?=`. The language is optional, and
# the text may hold a few stray `?`.
_WORD = r"=\?([\w.:-]{1,40})(?:\*[\w-]*+)?\?([bBqQ])\?([^?]*+(?:\?(?!=)[^?]*+){0,9})\?="
_ENCODED_WORD = re.compile(_WORD, re.ASCII)
_ENCODED_WORDS = re.compile(rf"{_WORD}(?:\s*+{_WORD})*", re.ASCII)


def decode_header(value: str, charset: str) -> str:
    """Decode a header's value, given as Latin-1. A character may span two RFC 2047 encoded words.

    `charset` is for bytes outside the encoded words, where they are not UTF-8.

    >>> decode_header("un =?utf-8?Q?caf=C3?= =?utf-8?B?qQ?=", "")
    'un café'
    """
    pieces: list[str] = []
    end = 0
    for run in _ENCODED_WORDS.finditer(value):
        pieces += _decode_raw(value[end : run.start()], charset), _decode_run(run)
        end = run.end()
    return "".join(pieces) + _decode_raw(value[end:], charset)


def _decode_raw(value: str, charset: str) -> str:
    if "\x1b$" in value:  # an escape of ISO-2022, whose bytes are all ASCII
        charset = charset if "2022" in charset else "iso-2022-jp"
    else:
        with suppress(UnicodeError):
            return value.encode("latin-1").decode()
    return decode_charset(value.encode("latin-1"), "" if "utf" in charset else charset)


def _decode_run(run: re.Match[str]) -> str:
    words = _ENCODED_WORD.findall(run[0])
    text = "".join(
        decode_charset(b"".join(_word_bytes(*word[1:]) for word in alike), charset)
        for charset, alike in groupby(words, lambda word: word[0].lower())
    )
    return run[0] if run[3] and not text else text


def _word_bytes(encoding: str, text: str) -> bytes:
    raw = text.encode("latin-1")
    return _from_base64(raw) if encoding in "bB" else binascii.a2b_qp(raw, header=True)


def is_encoded(encoding: str) -> bool:
    return "quoted-printable" in encoding or "base64" in encoding


def decode_transfer(body: bytes, encoding: str) -> bytes:
    if "quoted-printable" in encoding:
        return binascii.a2b_qp(_ODD_SOFT_BREAK.sub(b"", body))
    if "base64" in encoding:
        return _from_base64(_AFTER_PADDING.split(body, 1)[0])
    if "uue" in encoding and (begin := body.find(b"begin ")) >= 0:
        return b"".join(map(_from_uu_line, _UUENCODED.findall(body, begin)))
    return body


def _from_uu_line(line: bytes) -> bytes:
    """Decode a line, less any padding beyond the length that its first byte gives."""
    return binascii.a2b_uu(line[: ((line[0] - 32) * 4 + 5) // 3])


def _from_base64(body: bytes) -> bytes:
    runs = body.translate(None, _NOT_BASE64).split(b"=")
    # A single character after the groups of four holds less than a byte, so it is dropped.
    whole_runs = (run[:-1] if len(run) % 4 == 1 else run for run in runs if run)
    return b"".join(binascii.a2b_base64(run + b"==") for run in whole_runs)


def meta_charset(html: bytes) -> str:
    """Return a `<meta>` tag's charset. UTF-16 is ignored, since the tag was readable as ASCII."""
    meta = _META_CHARSET.search(html, 0, _META_WITHIN_BYTES)
    charset = meta[1].decode().lower() if meta else ""
    return "" if _codec(charset).startswith("utf-16") else charset


def decode_charset(body: bytes, charset: str) -> str:
    """Decode text. If `charset` is ASCII or unusable, try UTF-8 and then Windows-1252."""
    if (codec := _codec(charset)) == "cp1252" and body.isascii():  # a shortcut, for speed
        return body.decode()
    if codec == "ascii":
        text = body.decode(errors="replace")
        has_no_utf8 = "\ufffd" in text and body.decode(errors="ignore").isascii()
        return body.decode("cp1252", errors="replace") if has_no_utf8 else text
    text = body.decode(codec, errors="replace")
    return _SURROGATE.sub("\ufffd", text) if codec == "utf-7" else text


@lru_cache(maxsize=256)
def _codec(charset: str) -> str:
    """Return the codec that a browser uses for a name, often a superset such as Windows-1252."""
    web = None if "ascii" in charset or charset == "utf-16" else webencodings.lookup(charset)
    name = web.codec_info.name if web and web.name != "replacement" else charset
    try:
        name = codecs.lookup(name).name
        b"a".decode(name, errors="replace")  # refuses codecs that are not for text, such as zlib
    except LookupError, UnicodeError:
        return "ascii"
    # Browsers decode GBK as its superset GB18030. `webencodings` does not, so it is done here.
    return "ascii" if name in _NOT_CHARSETS else "gb18030" if name == "gbk" else name
