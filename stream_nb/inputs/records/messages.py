"""Reading the id and content of a record on the messages topic."""

import codecs
import re
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.inputs.columns import Fields
from stream_nb.inputs.html_text import field_text
from stream_nb.inputs.limits import MAX_ID_CHARS, MAX_RECORD_BYTES, MAX_VALUES, too_large
from stream_nb.inputs.mail.message import looks_like_mail, read_mail
from stream_nb.inputs.records.binary import plain_text
from stream_nb.inputs.records.fields import key_as_id
from stream_nb.inputs.records.json_objects import JsonObject, read_json, without_envelope
from stream_nb.inputs.records.keys import (
    NOTHING_NAMED,
    evident_keys,
    id_and_content,
    keys_of,
    may_wrap,
    named_value,
    no_text,
)
from stream_nb.inputs.records.registry import deserialised
from stream_nb.inputs.records.wrappers import check_is_message
from stream_nb.inputs.settings import DEFAULT_SETTINGS, InputSettings

_BRACE = ord("{")
_CHUNK = 256  # records given to `_read_alike` at once; one odd record slows only its own chunk
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*+(?:\{|\[\s*+[{"\]]|\[{8}|"\{(?:\s|\\[nrt])*+\\")')


class ParsedMessage(NamedTuple):
    """A message as it was read. Plain text has no id."""

    id: str | None
    content: Content


def read_message(
    value: bytes | None, settings: InputSettings = DEFAULT_SETTINGS, key: bytes | None = None
) -> ParsedMessage:
    """Read JSON, raw mail or plain text. Any bytes give a `ParsedMessage` or raise `BadRecord`.

    >>> read_message(b'{"id": 17, "text": "hello"}')
    ParsedMessage(id='17', content='hello')
    """
    value = readable_value(value, settings)
    form = settings.format
    if form == "json" or (form == "auto" and (value[0] == _BRACE or _JSON_START.match(value))):
        message = read_json(value, message_in, settings.fields)
    else:
        message = _read_mail_or_text(value.removeprefix(codecs.BOM_UTF8), settings)
    if key and settings.id_from_key:
        return ParsedMessage(key_as_id(key), message.content)
    return message


def read_messages(
    values: Sequence[bytes | None],
    settings: InputSettings = DEFAULT_SETTINGS,
    keys: Sequence[bytes | None] | None = None,
) -> tuple[list[str | None], list[Content], dict[int, BadRecord]]:
    """Read many values at once. Return their ids, their contents, and the errors by position.

    >>> ids, contents, refused = read_messages([b'{"id": 17, "text": "hello"}', None])
    >>> ids, contents, refused[1].reason
    (['17', None], ['hello', ''], 'tombstone')
    """
    ids: list[str | None] = []
    contents: list[Content] = []
    refused = {}
    is_json = settings.format in ("auto", "json") and settings.fields in NOTHING_NAMED
    keys = keys if settings.id_from_key else None
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK]
        if is_json and not keys and (columns := _read_alike(chunk, settings.fields.text.is_legacy)):
            ids += columns[0]
            contents += columns[1]
            continue
        for at, value in enumerate(chunk, start):
            try:
                id, content = read_message(value, settings, keys[at] if keys else None)
            except BadRecord as error:
                id, content, refused[at] = None, "", error
            ids.append(id)
            contents.append(content)
    return ids, contents, refused


def _read_alike(values: Sequence[Any], is_legacy: bool) -> tuple[list[Any], list[str]] | None:
    """Return the ids and texts of simple JSON records that all have the same keys, or else None.

    This is the fast path: it works a column at a time, so that its loops run in C.
    """
    try:
        if sum(map(len, values)) > MAX_VALUES:
            return None
        first = orjson.loads(values[0])
        if type(first) is not dict or not (keys := evident_keys(keys_of(first))):
            return None
        records = list(map(orjson.loads, values))
        if set(map(len, records)) != {len(first)}:
            return None
        # Every record has as many keys as the first, so any other key raises KeyError here.
        columns = {key: list(map(itemgetter(key), records)) for key in first}
    except KeyError, TypeError, ValueError:
        return None
    ids, texts = columns.get(keys[0]), columns[keys[1]]
    if set(map(type, texts)) != {str}:
        return None
    if not is_legacy and "<" in "".join(texts):
        texts = list(map(field_text, texts))
    if ids is None:
        return [None] * len(texts), texts
    if not set(map(type, ids)) <= {str, int}:
        return None
    ids = list(map(str, ids))
    is_tidy = all(ids) and max(map(len, ids)) <= MAX_ID_CHARS and ids == list(map(str.strip, ids))
    return (ids, texts) if is_tidy else None


def read_fields(value: bytes | None, names: Sequence[str], settings: InputSettings) -> JsonObject:
    """Return the named fields of a message. A field is None if it is missing, as in plain text.

    >>> read_fields(b'{"text": "hi", "user": {"id": 7}}', ["user.id", "brand"], DEFAULT_SETTINGS)
    {'user.id': 7, 'brand': None}
    """
    try:
        return read_json(readable_value(value, settings), named_fields, names)
    except BadRecord:
        return dict.fromkeys(names)


def named_fields(record: JsonObject, names: Sequence[str]) -> JsonObject:
    inner = without_envelope(record)
    return {name: named_value(record, inner, name) for name in names}


def readable_value(value: bytes | None, settings: InputSettings) -> bytes:
    """Return a value with any Avro or Protobuf decoded. Refuse one that is blank or too large."""
    if value is not None and len(value) > MAX_RECORD_BYTES:
        raise too_large()
    if value and value[0] < 2:
        value = deserialised(value, settings.schema_registry)
    if value is None:
        raise BadRecord("tombstone", "a tombstone: the record has no value")
    if not value or value.isspace():
        raise BadRecord("empty", "a blank record, such as a keep-alive line")
    return value


def _read_mail_or_text(value: bytes, settings: InputSettings) -> ParsedMessage:
    form, is_legacy = settings.format, settings.fields.text.is_legacy
    if form == "text" or not looks_like_mail(value):
        if form != "mail":
            text = plain_text(value)
            return tuple.__new__(ParsedMessage, (None, text if is_legacy else field_text(text)))
        plain_text(value[:8])  # only the start must be text, as a mail's parts may be binary
    return ParsedMessage(*read_mail(value, is_legacy=is_legacy))


def message_in(record: JsonObject, fields: Fields) -> ParsedMessage:
    """Find the message in a JSON object."""
    found = id_and_content(record, fields)
    if found[1] is None:
        raise no_text(record, fields)
    if "text" not in record and may_wrap(keys_of(record)):
        check_is_message(record, found[0] is not None, fields.text, doubts=False)
    return tuple.__new__(ParsedMessage, found)  # half the cost of ParsedMessage(*found)
