"""Parse a JSON object, without losing a digit or failing on a lone surrogate.

orjson reads nearly everything. It refuses lone surrogates and rounds long numbers, so those
records are read a second time by the standard library, which keeps numbers as written.
"""

import codecs
import json
import re
from collections.abc import Callable
from itertools import islice
from typing import Any

import orjson

from stream_nb.errors import BadRecord
from stream_nb.inputs.limits import MAX_JSON_DEPTH, MAX_RECORD_BYTES, MAX_VALUES, too_large

JsonObject = dict[str, Any]

# Group 1 matches an escaped backslash or a valid surrogate pair, which must be left unchanged.
_LONE_SURROGATE = re.compile(
    r"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE
)
_UP_TO_NEXT_VALUE = re.compile(rb'(?:[^,\[{"]++|"(?:[^"\\]++|\\.?)*+"?)*+(?:.|\Z)', re.DOTALL)
_KEYS_SHOWN = 20


class Numeral(str):
    """A JSON number exactly as it was written."""


class RoundedNumber(Exception):
    """An id or label was parsed as a float, and may have lost digits. `read_json` parses again."""


def read_json[Context, Result](
    value: bytes, read: Callable[[JsonObject, Context], Result], context: Context
) -> Result:
    """Return `read(record, context)` for the JSON object in `value`."""
    if len(value) > MAX_VALUES:
        check_size(value)
    try:
        record = orjson.loads(value)
        if type(record) is dict:
            return read(record, context)
    except orjson.JSONDecodeError, RoundedNumber:
        pass
    return read(parse_exactly(value), context)


def check_size(value: bytes) -> None:
    """Refuse, before it is parsed, JSON that would fill the memory."""
    if len(value) > MAX_RECORD_BYTES:
        raise too_large()
    if sum(map(value.count, b",[{")) <= MAX_VALUES:
        return
    # Count again, exactly: each match ends at a comma or opening bracket outside any string.
    stretches = _UP_TO_NEXT_VALUE.finditer(value)
    if next(islice(stretches, MAX_VALUES, None), None):
        raise BadRecord("too_large", f"the JSON holds more than {MAX_VALUES:,} values")


def _check_depth(text: str) -> None:
    """Apply orjson's fixed limit on nesting, as the `json` module's limit varies with the stack."""
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:
            raise RecursionError from None


def parse_exactly(value: bytes) -> JsonObject:
    check_size(value)
    text = _without_framing(value).decode(errors="replace")
    text = _LONE_SURROGATE.sub(lambda match: match[1] or "\ufffd", text)
    try:
        if text.count("[") + text.count("{") > MAX_JSON_DEPTH:
            _check_depth(text)
        # pandas writes an empty cell as NaN. Read it as "", since a null label retracts feedback.
        record = json.loads(text, parse_float=Numeral, parse_constant=lambda _: "", strict=False)
    except RecursionError:
        problem = f"the JSON is nested too deep (the limit is {MAX_JSON_DEPTH})"
        raise BadRecord("too_deep", problem) from None
    except ValueError as error:
        raise BadRecord("bad_json", f"not valid JSON: {error}") from None
    if type(record) is str and record.lstrip().startswith("{"):  # serialised twice
        return parse_exactly(record.encode())
    return as_object(record)


def as_object(value: Any) -> JsonObject:
    if not isinstance(value, dict):
        raise BadRecord("bad_json", f"expected a JSON object, got {describe(value)}")
    return value


def _without_framing(value: bytes) -> bytes:
    """Drop a byte-order mark, or Schema Registry's zero byte and four-byte schema id."""
    if not value.startswith(b"\0"):
        return value.removeprefix(codecs.BOM_UTF8)
    if value[5:].lstrip().startswith(b"{"):
        return value[5:]
    raise BadRecord(
        "binary", "the record looks like Avro or Protobuf; set input.schema_registry to read it"
    )


def without_envelope(record: JsonObject) -> JsonObject:
    """Return the record inside a Kafka Connect envelope, or `record` if it is not one."""
    if "payload" not in record or "schema" not in record:
        return record
    payload = record["payload"]
    if payload is None:
        raise BadRecord("tombstone", "a Kafka Connect tombstone: the payload is null")
    if type(payload) is str:
        is_json = payload.startswith("{")
        return parse_exactly(payload.encode()) if is_json else {"text": payload}
    return payload if isinstance(payload, dict) else record


def at_path(value: Any, path: str) -> Any:
    """Return the value at a dotted path, or None. A literal key such as "a.b" is tried first."""
    if isinstance(value, dict) and (path in value or "." not in path):
        return value.get(path)
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def text_at(value: Any, *paths: str) -> str | None:
    """Return the first string that one of `paths` leads to."""
    for path in paths:
        if type(text := at_path(value, path)) is str:
            return text
    return None


def describe(value: Any) -> str:
    names = {dict: "an object", list: "an array", str: "a string", bool: "a boolean"}
    return "null" if value is None else names.get(type(value), "a number")


def list_keys(record: JsonObject) -> str:
    shown = ", ".join(repr(key[:40]) for key in list(record)[:_KEYS_SHOWN])
    return (shown or "none") + (", …" if len(record) > _KEYS_SHOWN else "")
