"""A JSON array as the bytes of its records, so that each is read exactly as on a topic."""

import json
import re

import msgspec

from consumers.server.errors import Refused

MAX_ARRAY = 10_000
ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?=\[)")

_MAX_COMMAS = 2_000_000  # so that splitting an array to count it takes little memory
_STRICT = msgspec.json.Decoder(list[msgspec.Raw])
_LENIENT = json.JSONDecoder(strict=False)
_SEPARATOR = re.compile(r"\s*+(?:,\s*+|(\])\s*+\Z)")


def split(body: bytes) -> list[bytes] | None:
    """None for any other body: a text that opens with a bracket, or what a reader will refuse."""
    if not (start := ARRAY_START.match(body)):
        return None
    too_many = Refused(413, "too_large", f"an array may hold up to {MAX_ARRAY:,} records")
    if len(body) > _MAX_COMMAS and body.count(b",") > _MAX_COMMAS:
        raise too_many
    try:
        items = _items(body[start.end() :])
    except (ValueError, RecursionError):
        return None
    if len(items) > MAX_ARRAY:
        raise too_many
    return items


def split_messages(body: bytes) -> list[bytes | None] | None:
    """A string in an array is a message as text. A number, say, is no message, and is None."""
    if (items := split(body)) is None:
        return None
    return [item if item[:1] == b"{" else _unquoted(item) for item in items]


def _items(array: bytes) -> list[bytes]:
    """One record with half an emoji or a NaN, which the readers take, must not fail the others."""
    try:
        return list(map(bytes, _STRICT.decode(array)[: MAX_ARRAY + 1]))
    except msgspec.DecodeError:
        text, at = array[1:].lstrip().decode("latin-1"), 0
    items: list[bytes] = []
    while len(items) <= MAX_ARRAY:
        end = _LENIENT.raw_decode(text, at)[1]
        items.append(text[at:end].encode("latin-1"))
        if not (separator := _SEPARATOR.match(text, end)):
            raise ValueError("not an array")
        if separator[1]:
            break
        at = separator.end()
    return items


def _unquoted(item: bytes) -> bytes | None:
    if item[:1] != b'"':
        return None
    text: str = _LENIENT.decode(item.decode(errors="replace"))
    return text.encode(errors="replace")
