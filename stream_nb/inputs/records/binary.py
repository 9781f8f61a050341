"""Telling plain text from binary or encoded data, which must never get a label.

Real text can hold a stray control character or a few bytes that are not UTF-8, so neither is
refused alone. Avro, Protobuf and MessagePack put lengths and tags between their strings, so a
value is refused if it starts with such bytes, or has both control characters and invalid UTF-8.
"""

import re

from stream_nb.errors import BadRecord

_CONTROLS = rb"[\0-\x08\x0e-\x1a\x1c-\x1f]"  # control characters, but not white space or Escape
_CONTROL = re.compile(_CONTROLS)
_BINARY_START = re.compile(
    rb"(?s).?%b(?:[\0-\x7f]|.{1,9}%b)|\f\S"  # a Protobuf tag, or a short string's length
    rb"|H[\da-f]{8}(?:-[\da-f]{4}){3}-" % (_CONTROLS, _CONTROLS)  # a UUID as an Avro string
)
# Matches the first two bytes of MessagePack, CBOR or a number in binary form.
_INVALID_START = re.compile(rb"[\x80-\xff][^ -~]|[\xa1-\xb7][a-x]")
_INVALID_RUN = re.compile("(?:\ufffd[^\0-\x7f]?){3}")  # a sign of binary data or another charset
_BASE64 = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z\d+/]{32}[A-Za-z\d+/\r\n]*+={0,2}\s*")


def plain_text(value: bytes) -> str:
    """Decode UTF-8 text, or raise `BadRecord` for bytes that are something else."""
    try:
        text = value.decode()
        is_binary = text[:1] == "\n" and _starts_with_a_length(value)
    except UnicodeDecodeError as error:
        text = value.decode(errors="replace")
        is_binary = bool(
            _CONTROL.search(value)
            or text[0] == "\n"
            or (error.start == 0 and _INVALID_START.match(value))
            or _INVALID_RUN.search(text)
        )
    if is_binary or 0 in value or _BINARY_START.match(value):
        raise BadRecord(
            "binary",
            "binary data, or text that is not UTF-8; Avro or Protobuf is read only if it names"
            " its schema in a Schema Registry",
        )
    if ord(" ") not in value and _BASE64.fullmatch(value):
        raise BadRecord("binary", "the record looks like base64, not text")
    return text


def _starts_with_a_length(value: bytes) -> bool:
    """Tell whether a leading 0x0A is a Protobuf tag or an Avro string length, not a line feed."""
    is_protobuf = _CONTROL.search(value) or (len(value) > 1 and value[1] == len(value) - 2)
    return bool(is_protobuf or (len(value) > 7 and value[6] == 2 * (len(value) - 7)))
