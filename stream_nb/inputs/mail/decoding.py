"""Undoing mail's encodings as clients do, which read damaged ones as far as they go."""

import binascii
import codecs
import re
from functools import lru_cache
from itertools import groupby

import webencodings

_NOT_BASE64 = bytes(byte for byte in range(256) if not re.match(rb"[A-Za-z0-9+/=]", bytes([byte])))
# `binascii` keeps the first kind, and drops the rest of the line after the second.
_ODD_SOFT_BREAK = re.compile(rb"=(?:[ \t]++\r?\n|\r(?!\n))")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOT_CHARSETS = {"ascii", "idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"}

_META_CHARSET = re.compile(rb"""<meta\s[^<>]{0,200}?charset\s*+=[\s"']*+([\w.:-]{1,40})""", re.I)
_META_WITHIN_BYTES = 4096

# The charset, perhaps a language, the encoding, and the text, which may hold a few stray `?`.
_WORD = r"=\?([\w.:-]{1,40})(?:\*[\w-]*+)?\?([bBqQ])\?([^?]*+(?:\?(?!=)[^?]*+){0,9})\?="
_ENCODED_WORD = re.compile(_WORD, re.ASCII)
_ENCODED_WORDS = re.compile(rf"{_WORD}(?:\s*+{_WORD})*", re.ASCII)


def decode_words(value: str) -> str:
    """A header's encoded words. One character may be split between two of them.

    >>> decode_words("un =?utf-8?Q?caf=C3?= =?utf-8?B?qQ?=")
    'un café'
    """
    return _ENCODED_WORDS.sub(_decode_run, value) if "=?" in value else value


def _decode_run(run: re.Match[str]) -> str:
    words = _ENCODED_WORD.findall(run[0])
    text = "".join(
        decode_charset(b"".join(_word_bytes(*word[1:]) for word in alike), charset)
        for charset, alike in groupby(words, lambda word: word[0].lower())
    )
    return run[0] if run[3] and not text else text


def _word_bytes(encoding: str, text: str) -> bytes:
    return _from_base64(text.encode()) if encoding in "bB" else binascii.a2b_qp(text.encode(), True)


def is_encoded(encoding: str) -> bool:
    return "quoted-printable" in encoding or "base64" in encoding


def decode_transfer(body: bytes, encoding: str) -> bytes:
    if "quoted-printable" in encoding:
        return binascii.a2b_qp(_ODD_SOFT_BREAK.sub(b"", body))
    return _from_base64(body) if "base64" in encoding else body


def _from_base64(body: bytes) -> bytes:
    runs = body.translate(None, _NOT_BASE64).split(b"=")
    # One character left over after the groups of four holds less than a byte.
    whole_runs = (run[:-1] if len(run) % 4 == 1 else run for run in runs if run)
    return b"".join(binascii.a2b_base64(run + b"==") for run in whole_runs)


def meta_charset(html: bytes) -> str:
    """A tag that could be read as ASCII is not in UTF-16, whatever it says."""
    meta = _META_CHARSET.search(html, 0, _META_WITHIN_BYTES)
    charset = meta[1].decode().lower() if meta else ""
    return "" if _codec(charset).startswith("utf-16") else charset


def decode_charset(body: bytes, charset: str) -> str:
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
