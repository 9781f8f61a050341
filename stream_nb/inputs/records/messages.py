"""One record of the messages topic, to its id and content."""

import codecs
import re
from typing import Any, NamedTuple

from stream_nb.content import Content, Document
from stream_nb.errors import BadRecord
from stream_nb.inputs.limits import MAX_RECORD_BYTES, too_large
from stream_nb.inputs.mail.message import looks_like_mail, read_mail
from stream_nb.inputs.records.fields import as_id, key_as_id
from stream_nb.inputs.records.json_objects import (
    JsonObject,
    at_path,
    list_keys,
    read_json,
    without_envelope,
)
from stream_nb.inputs.records.posts import POST_KEYS, describe_notice, read_post
from stream_nb.inputs.settings import DEFAULT_SETTINGS, InputSettings

_OPEN_BRACE = ord("{")
_JSON_START = re.compile(rb'\0|(?:\xef\xbb\xbf)?\s*+(?:\{|\[\s*+[{"\]]|\[{8})')
_SPECIAL_KEYS = POST_KEYS | {"headers", "account", "schema"}
_FIELDS_WITHOUT_TEXT = frozenset({"id", "label", "ts", "source"})


class Message(NamedTuple):
    id: str | None
    content: Content


def read_message(
    value: bytes | None, settings: InputSettings = DEFAULT_SETTINGS, key: bytes | None = None
) -> Message:
    """Read JSON, raw mail or plain text. Any bytes give a `Message` or raise `BadRecord`.

    >>> read_message(b'{"id": 17, "text": "hello"}')
    Message(id='17', content='hello')
    """
    if value and value[0] == _OPEN_BRACE and settings.format == "auto":
        message = read_json(value, message_in, settings)
    else:
        message = _read_any_format(require_value(value), settings)
    if key and settings.id_from_key:
        return Message(key_as_id(key), message.content)
    return message


def require_value(value: bytes | None) -> bytes:
    if value is None:
        raise BadRecord("tombstone", "a tombstone: the record has no value")
    if len(value) > MAX_RECORD_BYTES:
        raise too_large()
    if not value or value.isspace():
        raise BadRecord("empty", "a blank record, such as a keep-alive line")
    return value


def message_in(record: JsonObject, settings: InputSettings) -> Message:
    found = id_and_content(record, settings)
    if found[1] is None:
        raise no_text(record, settings)
    return tuple.__new__(Message, found)  # half the cost of Message(*found)


def id_and_content(
    record: JsonObject, settings: InputSettings
) -> tuple[str | None, Content | None]:
    """Look at the configured paths first, then in the places that known formats use."""
    text = record.get("text")
    has_paths = settings.text_path or settings.id_path
    if type(text) is str and not has_paths and _SPECIAL_KEYS.isdisjoint(record):
        return as_id(record.get("id")), text
    if not has_paths and _FIELDS_WITHOUT_TEXT.issuperset(record):
        return as_id(record.get("id")), None

    inner = without_envelope(record)
    record_id, text = read_post(inner)
    if has_paths:
        record_id = _at_configured(settings.id_path, record, inner, default=record_id)
        text = _at_configured(settings.text_path, record, inner, default=text)
    if type(text) is not str:
        return as_id(record_id), None
    headers = inner.get("headers")
    return as_id(record_id), Document(text, headers) if type(headers) is str else text


def no_text(record: JsonObject, settings: InputSettings) -> BadRecord:
    record = without_envelope(record)
    if notice := describe_notice(record):
        return BadRecord("notice", f"{notice}, not a message")
    where = f" at {settings.text_path!r}" if settings.text_path else " (text_path says where it is)"
    return BadRecord("no_text", f"found no text{where}; the keys are {list_keys(record)}")


def _at_configured(path: str | None, record: JsonObject, inner: JsonObject, default: Any) -> Any:
    for candidate in (record, inner):
        if path and (value := at_path(candidate, path)) is not None:
            return value
    return default


def _read_any_format(value: bytes, settings: InputSettings) -> Message:
    auto = settings.format == "auto"
    if settings.format == "json" or (auto and _JSON_START.match(value)):
        return read_json(value, message_in, settings)
    value = value.removeprefix(codecs.BOM_UTF8)
    if settings.format == "mail" or (auto and looks_like_mail(value)):
        return Message(*read_mail(value))
    if auto and b"\0" in value:
        raise BadRecord(
            "binary", "binary data, such as Avro or Protobuf; only UTF-8 JSON, mail or text is read"
        )
    return Message(None, value.decode(errors="replace"))
