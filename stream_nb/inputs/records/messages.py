"""One record of the messages topic, to its id and content."""

import codecs
import re
from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from stream_nb.content import FIELD_BREAK, Content, Document, join_fields, text_of
from stream_nb.errors import BadRecord
from stream_nb.inputs.columns import (
    Fields,
    Role,
    Wanted,
    candidates,
    guess,
    may_be_remark,
    plain,
    position_of,
)
from stream_nb.inputs.limits import MAX_ID_CHARS, MAX_RECORD_BYTES, MAX_VALUES, too_large
from stream_nb.inputs.mail.message import looks_like_mail, read_mail
from stream_nb.inputs.records.fields import as_id, as_source, key_as_id
from stream_nb.inputs.records.json_objects import (
    JsonObject,
    at_path,
    list_keys,
    read_json,
    without_envelope,
)
from stream_nb.inputs.records.posts import NOTICE_KEYS, POST_KEYS, describe_notice, read_post
from stream_nb.inputs.records.registry import deserialised
from stream_nb.inputs.settings import DEFAULT_SETTINGS, InputSettings

_BRACE = ord("{")
_CHUNK = 256  # records; one unusual record slows only those in its chunk
_JSON_START = re.compile(
    rb'\0|(?:\xef\xbb\xbf)?\s*+(?:\{|\[\s*+[{"\]]|\[{8}|"\{(?:\s|\\[nrt])*+\\")'
)
_SPECIAL_KEYS = POST_KEYS | NOTICE_KEYS | {"headers", "schema"}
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
    form = settings.format
    if form == "json" or (form == "auto" and (value[0] == _BRACE or _JSON_START.match(value))):
        message = read_json(value, message_in, settings.fields)
    else:
        message = _read_mail_or_text(value.removeprefix(codecs.BOM_UTF8), form)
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
    is_json = settings.format in ("auto", "json") and settings.fields == _NOTHING_NAMED
    keys = keys if settings.id_from_key else None
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK]
        if is_json and not keys and (columns := _read_alike(chunk)):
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


def _read_alike(values: Sequence[Any]) -> tuple[list[Any], list[str]] | None:
    """Simple records of one shape, a column at a time and so with no Python for each.

    Anything unusual gives None, or one of the errors caught here.
    """
    try:
        if sum(map(len, values)) > MAX_VALUES:
            return None
        first = orjson.loads(values[0])
        if type(first) is not dict or not (keys := _evident_keys(tuple(first), False)):
            return None
        records = list(map(orjson.loads, values))
        if set(map(len, records)) != {len(first)}:
            return None
        # Each has as many keys as the first, and so the same ones if it has all of them.
        columns = {key: list(map(itemgetter(key), records)) for key in first}
    except (KeyError, TypeError, ValueError):
        return None
    ids, texts = columns.get(keys[0]), columns[keys[1]]
    if set(map(type, texts)) != {str}:
        return None
    if ids is None:
        return [None] * len(texts), texts
    if not set(map(type, ids)) <= {str, int}:
        return None
    ids = list(map(str, ids))
    is_tidy = all(ids) and max(map(len, ids)) <= MAX_ID_CHARS and ids == list(map(str.strip, ids))
    return (ids, texts) if is_tidy else None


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


def _read_mail_or_text(value: bytes, form: str) -> Message:
    auto = form == "auto"
    if form == "mail" or (auto and looks_like_mail(value)):
        return Message(*read_mail(value))
    if auto and b"\0" in value:
        raise BadRecord(
            "binary", "binary data; Avro or Protobuf is read only from behind a Schema Registry"
        )
    return tuple.__new__(Message, (None, value.decode(errors="replace")))


def message_in(record: JsonObject, fields: Fields) -> Message:
    found = id_and_content(record, fields)
    if found[1] is None:
        raise no_text(record, fields)
    return tuple.__new__(Message, found)  # half the cost of Message(*found)


def id_and_content(
    record: JsonObject, fields: Fields, feedback: bool = False
) -> tuple[str | None, Content | None]:
    """In `feedback`, empty texts are none, and a `comment` beside an id is the labeller's."""
    if fields == _NOTHING_NAMED and (keys := _evident_keys(tuple(record), feedback)):
        id, text = record.get(keys[0]), record[keys[1]]
        if type(text) is str and type(id) is not dict:
            return as_id(id), text

    inner = without_envelope(record)
    post_id, post_text = (None, None) if POST_KEYS.isdisjoint(inner) else read_post(inner)
    id = named_value(record, inner, fields.id.names[0]) if fields.id.names else None
    if id is None and fields.id.otherwise == "usual names":
        id = post_id
    if id is None and (key := stand_in_key(inner, "id", fields.id)):
        id = inner[key]

    content = _named_texts(record, inner, fields.text.names) if fields.text.names else None
    if content is None and fields.text.otherwise == "usual names":
        content = post_text
    if content is None and (id is not None or "text" in inner or not describe_notice(inner)):
        key = stand_in_key(inner, "text", fields.text, feedback and id is not None)
        content = inner[key] if key and type(inner[key]) is str else None
    headers = inner.get("headers")
    if content is None or (feedback and not headers and not content.strip(FIELD_BREAK)):
        return as_id(id), None
    facts = _facts(record, inner, fields.facts.names) if fields.facts.names else None
    whole = join_fields([content], facts) if facts else content
    return as_id(id), with_headers(whole, headers) if type(headers) is str else whole


@lru_cache(maxsize=256)
def _evident_keys(keys: tuple[str, ...], remarks: bool) -> tuple[str, str] | None:
    """The id's key and the text's, if their names settle it. This only saves time."""
    ids, texts = (
        next(filter(None, candidates(keys, role, Wanted())), []) for role in ("id", "text")
    )
    if len(texts) != 1 or len(ids) > 1 or not _SPECIAL_KEYS.isdisjoint(keys):
        return None
    id, text = keys[ids[0]] if ids else "id", keys[texts[0]]
    return None if plain(text) == "email" or (remarks and may_be_remark(text)) else (id, text)


def _named_texts(record: JsonObject, inner: JsonObject, names: tuple[str, ...]) -> str | None:
    found = [named_value(record, inner, name) for name in names]
    texts = [text for text in found if type(text) is str]
    if not texts:
        return None
    # A record that we wrote has its fields joined already.
    if len(names) == 1 or (texts == [inner.get("text")] and FIELD_BREAK in texts[0]):
        return texts[0]
    return text_of(join_fields([text if type(text) is str else "" for text in found]))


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
    if not any(candidates(keys, role, wanted)):
        return None

    def fits(at: int) -> bool:
        value = record[keys[at]]
        if role != "text":
            return type(value) is not dict
        if (remarks and may_be_remark(keys[at])) or type(record.get("data")) is list:
            return False
        is_address = plain(keys[at]) == "email" and _ADDRESS.fullmatch(str(value))
        return (value is None or type(value) is str) and not is_address

    at = guess(keys, role, wanted, fits, lambda at: record[keys[at]])
    return None if at is None else keys[at]


def _facts(record: JsonObject, inner: JsonObject, names: tuple[str, ...]) -> dict[str, Any]:
    """Feedback's own `source` says where a message is, which is no fact about it."""
    facts = {name: named_value(record, inner, name) for name in names}
    return {k: v for k, v in facts.items() if type(v) is not dict and not as_source(v)}


def no_text(record: JsonObject, fields: Fields) -> BadRecord:
    record = without_envelope(record)
    if notice := describe_notice(record):
        return BadRecord("notice", f"{notice}, not a message")
    paths = " or ".join(map(repr, fields.text.names))
    where = f" at {paths}" if paths else " (text_path says where it is)"
    return BadRecord("no_text", f"found no text{where}; the keys are {list_keys(record)}")
