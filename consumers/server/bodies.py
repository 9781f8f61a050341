"""Find the records in the body of an HTTP request.

Each record comes out as the bytes that a topic would hold, so the same code can parse both.
A form becomes one JSON object, and an array or JSON lines become a record for each item.
"""

import json
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl

import msgspec
import orjson
import webencodings
from python_multipart.multipart import Field, File, FormParser, parse_options_header
from starlette.requests import Request
from webencodings import Encoding

from consumers.server.backend import Backend
from consumers.server.errors import Refused
from stream_nb.errors import BadRecord
from stream_nb.inputs.limits import MAX_RECORD_BYTES, too_large
from stream_nb.inputs.records.binary import plain_text
from stream_nb.inputs.records.json_objects import check_size
from stream_nb.inputs.records.messages import read_message

MAX_ARRAY = 10_000
MAX_FORM_BYTES = 4 * 1024 * 1024  # URL-decoding takes up to 80 times a text's size in memory
MAX_FORM_FIELDS = 1000

_URL_ENCODED = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_FORM_LIMITS: dict[str, Any] = {
    "MAX_MEMORY_FILE_SIZE": MAX_RECORD_BYTES,
    "UPLOAD_ERROR_ON_BAD_CTE": True,
}
_READABLE_TYPE = re.compile(
    rf"|text/.*|message/.*|.*(?:json.*|xml|/mbox|/octet-stream)|{_URL_ENCODED}|{_MULTIPART}"
)
_JSON_LINES_TYPE = re.compile(r".*(?:ndjson|jsonl|json-?lines)")
_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*+"
    rb"(?:(?P<array>\[)|(?P<lines>\{[^\r\n]*+(?<=\})\s++\{)|(?P<form>[\w.%+*~&\[\]-]++=))"
)
_LINE = re.compile(rb"\S[^\n]*")
_STRICT = msgspec.json.Decoder(list[msgspec.Raw])
_LENIENT = json.JSONDecoder(strict=False)
_SEPARATOR = re.compile(r"\s*+(?:,\s*+|(\])\s*+\Z)")
_PLAIN_TYPE = re.compile(
    rb"(?i)(?:application/(?:json|x-www-form-urlencoded)|text/plain|message/rfc822)?"
    rb"(?:; ?charset=utf-8)?"
)


def is_one_plain_record(body: bytes, headers: dict[bytes, bytes]) -> bool:
    """Tell quickly whether a body is a single record that needs no unpacking or splitting."""
    return (
        bool(_PLAIN_TYPE.fullmatch(headers.get(b"content-type", b"")))
        and b"content-encoding" not in headers
        and not _START.match(body)
    )


async def records_in(request: Request, backend: Backend) -> tuple[list[bytes], bool]:
    """Return the request's records, and whether the answer should be an array."""
    body: bytes = request.scope["body"]
    media_type, options = parse_options_header(request.headers.get("content-type"))
    kind, charset = media_type.decode("latin-1").lower(), options.get(b"charset", b"utf-8")
    if not (_READABLE_TYPE.fullmatch(kind) or backend.input.schema_registry):
        raise _unsupported(f"{kind} is not read; send JSON, JSON lines, a form, a mail or text")
    if not (encoding := webencodings.lookup(charset.decode("latin-1"))):
        raise _unsupported(f"the charset {charset.decode('latin-1')} is not known")
    if (coding := request.headers.get("content-encoding", "").lower()) not in ("", "identity"):
        if coding not in ("gzip", "x-gzip", "deflate"):
            raise _unsupported(f"the Content-Encoding {coding} is not read; use gzip or deflate")
        body = await backend.compute(MAX_RECORD_BYTES, inflate, body)
        request.scope["held"].add(len(body))
    return await backend.compute(len(body), _split, body, kind, encoding, options.get(b"boundary"))


async def messages_in(request: Request, backend: Backend) -> tuple[Sequence[bytes | None], bool]:
    """Return the request's messages. An array item that is not an object or string is None."""
    records, is_array = await records_in(request, backend)
    if is_array:
        return await backend.compute(sum(map(len, records)), list, map(_message, records)), True
    body = request.scope["body"]
    if _kind_of(body) == "form" and b" " in body and len(body) <= MAX_FORM_BYTES:
        # An encoded form has no spaces, so this may be a sentence, as in `curl -d "x=1 is wrong"`.
        # If it is not a valid message as a form, take the whole body as plain text.
        try:
            await backend.compute(len(body), read_message, records[0], backend.input)
        except BadRecord:
            if request.headers.get("content-type") == _URL_ENCODED:
                return [body], False
    return records, False


def inflate(data: bytes) -> bytes:
    """Decompress gzip or zlib data, stopping at the size limit of a record."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32 detects a gzip or zlib header
    try:
        inflated = inflater.decompress(data, MAX_RECORD_BYTES + 1)
    except zlib.error as error:
        raise BadRecord("bad_encoding", f"the data is not gzip or deflate: {error}") from None
    if len(inflated) > MAX_RECORD_BYTES:
        raise too_large()
    if not inflater.eof or inflater.unused_data:
        raise BadRecord("bad_encoding", "the data is not exactly one gzip or deflate stream")
    return inflated


def _unsupported(detail: str) -> Refused:
    return Refused(415, "unsupported_media_type", detail)


def _decode(data: bytes, charset: Encoding) -> str:
    """Decode strictly. As in a browser, a byte-order mark overrides the charset."""
    return str(webencodings.decode(data, charset, "strict")[0])


def _kind_of(body: bytes) -> str | None:
    return start.lastgroup if (start := _START.match(body)) else None


def _split(
    body: bytes, media_type: str, charset: Encoding, boundary: bytes | None
) -> tuple[list[bytes], bool]:
    try:
        if media_type == _MULTIPART:
            return [_form_record(_multipart_fields(body, boundary), charset)], False
        # `curl -d` gives JSON and plain text this type too, so the body must also look like a form.
        if media_type == _URL_ENCODED and _kind_of(body) == "form":
            return [_form_record(_url_encoded_fields(body), charset)], False
        # Convert the body to UTF-8, unless it is a mail, whose own headers name its charset.
        if charset.name != "utf-8" and not media_type.startswith("message/"):
            body = _decode(body, charset).encode()
    except UnicodeError:
        raise BadRecord("bad_encoding", f"the body is not valid {charset.name}") from None
    kind = "lines" if _JSON_LINES_TYPE.fullmatch(media_type) else _kind_of(body)
    if kind not in ("array", "lines"):
        return [body], False
    check_size(body)
    unmarked = body.removeprefix(b"\xef\xbb\xbf")
    if kind == "lines":
        items = [line[0] for line in islice(_LINE.finditer(unmarked), MAX_ARRAY + 1)]
    else:
        try:
            items = _array_items(unmarked)
        except ValueError, RecursionError:  # a plain text may open with a bracket too
            return [body], False
    if len(items) > MAX_ARRAY:
        raise BadRecord("too_large", f"a request may hold up to {MAX_ARRAY:,} records")
    return items, True


def _array_items(array: bytes) -> list[bytes]:
    """Split a JSON array. A lone surrogate or a NaN in one record must not fail the others."""
    try:
        return list(map(bytes, _STRICT.decode(array)[: MAX_ARRAY + 1]))
    except msgspec.DecodeError:
        text, at = array.lstrip()[1:].lstrip().decode("latin-1"), 0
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


def _message(item: bytes) -> bytes | None:
    """Turn an array's item into a record: an object unchanged, a string unquoted, else None."""
    if item.startswith(b'"'):
        with suppress(ValueError):
            return str(orjson.loads(item)).encode()
        with suppress(ValueError):
            return str(_LENIENT.decode(item.decode(errors="replace"))).encode(errors="replace")
    return item if item.startswith(b"{") else None


def _url_encoded_fields(body: bytes) -> list[tuple[bytes, bytes]]:
    """Return a form's fields as bytes. Starlette's parser would garble raw UTF-8 from `curl -d`."""
    _check_form(body.count(b"&") + 1, len(body))
    return parse_qsl(body.strip(), keep_blank_values=True)


def _multipart_fields(body: bytes, boundary: bytes | None) -> list[tuple[bytes, bytes]]:
    """Split a multipart form. An uploaded file counts as a field only if it is plain text."""
    _check_form(body.count(b"--" + boundary) - 1 if boundary else 0, 0)
    fields, ended = [], []

    def on_field(field: Field) -> None:
        fields.append((field.field_name or b"", field.value or b""))

    def on_file(file: File) -> None:
        if (file.content_type or "").startswith("text/plain"):
            file.file_object.seek(0)
            with suppress(BadRecord):
                fields.append(
                    (file.field_name or b"", plain_text(file.file_object.read()).encode())
                )

    try:
        FormParser(
            _MULTIPART, on_field, on_file, lambda: ended.append(True), boundary, config=_FORM_LIMITS
        ).write(body)
    except ValueError as error:
        raise BadRecord("bad_form", f"not a readable multipart form: {error}") from None
    if not ended:
        raise BadRecord("bad_form", "the multipart form ends before its last boundary")
    _check_form(len(fields), sum(len(value) for _, value in fields))
    return fields


def _check_form(fields: int, size: int) -> None:
    if fields > MAX_FORM_FIELDS or size > MAX_FORM_BYTES:
        limits = f"{MAX_FORM_FIELDS:,} fields and {MAX_FORM_BYTES >> 20} MiB of text"
        raise BadRecord("too_large", f"a form may hold up to {limits}; send JSON")


def _form_record(fields: list[tuple[bytes, bytes]], charset: Encoding) -> bytes:
    """Return a form as a JSON object. A repeated field becomes a list."""
    values: dict[str, list[str]] = {}
    for name, value in fields:
        if 0 in value:
            raise BadRecord("binary", "a field of the form holds binary data")
        values.setdefault(_decode(name, charset), []).append(_decode(value, charset))
    return orjson.dumps({name: each if each[1:] else each[0] for name, each in values.items()})
