"""One record of the messages topic, to its id and content."""

import codecs
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from stream_nb.content import FIELD_BREAK, Content, Document, join_fields, text_of
from stream_nb.errors import BadRecord
from stream_nb.inputs.columns import Fields, Role, Wanted, guess, may_be_remark, position_of
from stream_nb.inputs.limits import MAX_ID_CHARS, MAX_JSON_VALUES, MAX_RECORD_BYTES, too_large
from stream_nb.inputs.mail.message import looks_like_mail, read_mail
from stream_nb.inputs.records.fields import as_id, as_source, key_as_id
from stream_nb.inputs.records.json_objects import (
    JsonObject,
    RoundedNumber,
    at_path,
    list_keys,
    read_json,
    without_envelope,
)
from stream_nb.inputs.records.posts import POST_KEYS, describe_notice, read_post
from stream_nb.inputs.records.registry import deserialised
from stream_nb.inputs.settings import DEFAULT_SETTINGS, InputSettings

_OPEN_BRACE = ord("{")
_JSON_START = re.compile(
    rb'\0|(?:\xef\xbb\xbf)?\s*+(?:\{|\[\s*+[{"\]]|\[{8}|"\{(?:\s|\\[nrt])*+\\")'
)
_SPECIAL_KEYS = POST_KEYS | {"headers", "schema"}
_NOTHING_NAMED = Fields()
_ADDRESS = re.compile(r"[^\s@]++@\S++")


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
    value = readable_value(value, settings)
    auto = settings.format == "auto"
    if settings.format == "json" or (auto and _JSON_START.match(value)):
        message = read_json(value, message_in, settings.fields)
    else:
        message = _read_mail_or_text(value.removeprefix(codecs.BOM_UTF8), settings)
    return Message(key_as_id(key), message.content) if key and settings.id_from_key else message


def read_messages(
    values: Sequence[bytes | None],
    settings: InputSettings = DEFAULT_SETTINGS,
    keys: Sequence[bytes | None] | None = None,
) -> tuple[list[str | None], list[Content], dict[int, BadRecord]]:
    """What `read_message` gives for each value, as columns, and the refusals by their place.

    >>> ids, contents, refused = read_messages([b'{"id": 17, "text": "hello"}', None])
    >>> ids, contents, refused[1].reason
    (['17', None], ['hello', ''], 'tombstone')
    """
    ids: list[str | None] = []
    contents: list[Content] = []
    refused = {}
    fields, loads, is_plain = settings.fields, orjson.loads, _SPECIAL_KEYS.isdisjoint
    shortcut = settings.format in ("auto", "json") and not (keys and settings.id_from_key)
    unnamed = fields == _NOTHING_NAMED
    id: Any
    text: Any
    for value in values:
        # Function calls would be most of the cost of the commonest record, so it makes few.
        if shortcut and value and value[0] == _OPEN_BRACE and len(value) <= MAX_JSON_VALUES:
            try:
                record = loads(value)
                id, text = record.get("id"), record.get("text")
                if not (unnamed and id and type(text) is str and is_plain(record)):
                    id, text = message_in(record, fields)
                elif type(id) is str and len(id) <= MAX_ID_CHARS:
                    id = id.strip() or None
                else:
                    id = as_id(id)
                ids.append(id)
                contents.append(text)
                continue
            except (ValueError, RoundedNumber):
                pass
        try:
            id, text = read_message(value, settings, keys[len(ids)] if keys else None)
        except BadRecord as error:
            id, text, refused[len(ids)] = None, "", error
        ids.append(id)
        contents.append(text)
    return ids, contents, refused


def readable_value(value: bytes | None, settings: InputSettings) -> bytes:
    """A record's value, as JSON if it was Avro or Protobuf."""
    if value is None:
        raise BadRecord("tombstone", "a tombstone: the record has no value")
    if len(value) > MAX_RECORD_BYTES:
        raise too_large()
    if not value or value.isspace():
        raise BadRecord("empty", "a blank record, such as a keep-alive line")
    if not value[0] and settings.schema_registry:
        return deserialised(value, settings.schema_registry)
    return value


def _read_mail_or_text(value: bytes, settings: InputSettings) -> Message:
    auto = settings.format == "auto"
    if settings.format == "mail" or (auto and looks_like_mail(value)):
        return Message(*read_mail(value))
    if auto and b"\0" in value:
        raise BadRecord(
            "binary", "binary data; Avro or Protobuf is read only from behind a Schema Registry"
        )
    return Message(None, value.decode(errors="replace"))


def message_in(record: JsonObject, fields: Fields) -> Message:
    found = id_and_content(record, fields)
    if found[1] is None:
        raise no_text(record, fields)
    return tuple.__new__(Message, found)  # half the cost of Message(*found)


def id_and_content(
    record: JsonObject, fields: Fields, remarks: bool = False
) -> tuple[str | None, Content | None]:
    """With `remarks`, a key such as `comment` beside an id is a labeller's note, not the text."""
    id, text = record.get("id"), record.get("text")
    if id and type(text) is str and _SPECIAL_KEYS.isdisjoint(record) and fields == _NOTHING_NAMED:
        return as_id(id), text

    inner = without_envelope(record)
    post_id, post_text = (None, None) if POST_KEYS.isdisjoint(inner) else read_post(inner)

    id = named_value(record, inner, fields.id.names[0]) if fields.id.names else None
    if id is None and fields.id.otherwise == "usual names":
        id = post_id
    if id is None:
        id = inner.get(stand_in_key(inner, "id", fields.id))  # type: ignore[arg-type]

    texts = [named_value(record, inner, name) for name in fields.text.names]
    if not any(type(text) is str for text in texts):
        text = post_text if fields.text.otherwise == "usual names" else None
        if text is None and (id is not None or not describe_notice(inner)):
            key = stand_in_key(inner, "text", fields.text, remarks and id is not None)
            text = inner.get(key)  # type: ignore[arg-type]
        if type(text) is not str:
            return as_id(id), None
        texts = [text]
    elif type(text) is str and FIELD_BREAK in text and sum(map(bool, texts)) == 1 and text in texts:
        texts = [text]  # our own record, whose fields are joined already

    content = join_fields(
        [text if type(text) is str else "" for text in texts], _facts(record, inner, fields.facts)
    )
    if type(headers := inner.get("headers")) is str:
        content = with_headers(content, headers)
    return as_id(id), content


def with_headers(content: Content, headers: str) -> Document:
    tokens = headers if isinstance(content, str) else f"{headers} {content.headers}"
    return Document(text_of(content), tokens)


def named_value(record: JsonObject, inner: JsonObject, name: str) -> Any:
    """A path may start outside or inside an envelope. A key is matched as a column's name is."""
    if (value := at_path(record, name)) is None and (value := at_path(inner, name)) is None:
        keys = tuple(inner)
        at = position_of(keys, name)
        return None if at is None else inner[keys[at]]
    return value


def stand_in_key(
    record: JsonObject, role: Role, wanted: Wanted, remarks: bool = False
) -> str | None:
    """The key that holds a role, when none of the wanted names is there."""
    if role in record and wanted.otherwise != "nothing":
        return role
    keys = tuple(record)

    def fits(at: int) -> bool:
        value = record[keys[at]]
        if role != "text":
            return type(value) is not dict
        if (remarks and may_be_remark(keys[at])) or type(record.get("data")) is list:
            return False
        return value is None or (type(value) is str and not _ADDRESS.fullmatch(value))

    at = guess(keys, role, wanted, fits, lambda at: record[keys[at]])
    return None if at is None else keys[at]


def _facts(record: JsonObject, inner: JsonObject, wanted: Wanted) -> dict[str, Any]:
    """Feedback's own `source` says where a message is, which is no fact about it."""
    facts = {name: named_value(record, inner, name) for name in wanted.names}
    return {k: v for k, v in facts.items() if type(v) is not dict and not as_source(v)}


def no_text(record: JsonObject, fields: Fields) -> BadRecord:
    record = without_envelope(record)
    if notice := describe_notice(record):
        return BadRecord("notice", f"{notice}, not a message")
    paths = " or ".join(map(repr, fields.text.names))
    where = f" at {paths}" if paths else " (text_path says where it is)"
    return BadRecord("no_text", f"found no text{where}; the keys are {list_keys(record)}")
