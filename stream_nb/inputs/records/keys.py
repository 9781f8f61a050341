"""Find a message's id, texts and facts (other fields, such as its priority) in a JSON object."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from typing import Any

from stream_nb.content import FIELD_BREAK, Content, Document, join_fields, text_of
from stream_nb.errors import BadRecord
from stream_nb.inputs.columns import (
    WRAPPER_NAMES,
    Fields,
    Role,
    Wanted,
    candidates,
    guess,
    is_note,
    plain,
    position_of,
)
from stream_nb.inputs.html_text import field_text
from stream_nb.inputs.records.fields import as_id, as_source, as_text
from stream_nb.inputs.records.json_objects import (
    JsonObject,
    at_path,
    list_keys,
    without_envelope,
)
from stream_nb.inputs.records.posts import NOTICE_KEYS, POST_KEYS, describe_notice, read_post

_SPECIAL_KEYS = POST_KEYS | NOTICE_KEYS | {"headers", "schema"}
NOTHING_NAMED = Fields(), Fields(Wanted(is_legacy=True))
_MAX_KEY_CHARS = 4000  # if an object's key names are longer in total, only some are searched
_ADDRESS = re.compile(r"[^\s@]++@\S++")


def id_and_content(
    record: JsonObject, fields: Fields, is_feedback: bool = False
) -> tuple[str | None, Content | None]:
    """Return a record's id and content.

    In feedback that has an id, a key such as `comment` is taken for a note, and not for the text.
    """
    is_legacy = fields.text.is_legacy
    if fields in NOTHING_NAMED and (keys := evident_keys(keys_of(record), is_feedback)):
        id, text = record.get(keys[0]), record[keys[1]]
        if type(text) is str and type(id) is not dict:
            return as_id(id), field_text(text) if "<" in text and not is_legacy else text

    inner = without_envelope(record)
    is_post = not POST_KEYS.isdisjoint(inner)
    post_id, post_text = read_post(inner, is_legacy) if is_post else (None, None)
    id = named_value(record, inner, fields.id.names[0]) if fields.id.names else None
    if id is None and fields.id.otherwise == "usual names":
        id = post_id
    if id is None and (key := stand_in_key(inner, "id", fields.id)):
        id = inner[key]

    # A `headers` string marks a mail that stream-nb wrote as JSON, with its HTML already made text.
    headers = inner.get("headers")
    read = str if is_legacy or (type(headers) is str and headers) else field_text
    content = _named_texts(record, inner, fields.text.names, read) if fields.text.names else None
    if content is None and fields.text.otherwise == "usual names":
        content = post_text and read(post_text)
    if content is None and (id is not None or "text" in inner or not describe_notice(inner)):
        key = stand_in_key(inner, "text", fields.text, is_feedback and id is not None)
        content = read(inner[key]) if key and type(inner[key]) is str else None
    if content is None:
        return as_id(id), None
    if is_feedback and not headers and not content.strip():
        return as_id(id), ""  # an empty content makes the learner look up the message by its id
    facts = _facts(record, inner, fields.facts.names) if fields.facts.names else None
    whole = join_fields([content], facts) if facts else content
    return as_id(id), with_headers(whole, headers) if type(headers) is str else whole


def keys_of(record: JsonObject) -> tuple[str, ...]:
    """Return a record's keys, or only some if they are too long in all to serve as a cache key."""
    if len("".join(record)) <= _MAX_KEY_CHARS:
        return tuple(record)
    return tuple(islice((key for key in record if len(key) < 60), _MAX_KEY_CHARS // 10))


@lru_cache(maxsize=256)
def evident_keys(keys: tuple[str, ...], is_feedback: bool = False) -> tuple[str, str] | None:
    """Return the JSON keys that hold the id and the text, or None if their names do not show it."""
    ids, texts = (
        next(filter(None, candidates(keys, role, Wanted())), []) for role in ("id", "text")
    )
    if len(texts) != 1 or len(ids) > 1 or not _SPECIAL_KEYS.isdisjoint(keys) or may_wrap(keys):
        return None
    id, text = keys[ids[0]] if ids else "id", keys[texts[0]]
    return None if plain(text) == "email" or (is_feedback and is_note(text)) else (id, text)


@lru_cache(maxsize=256)
def may_wrap(keys: tuple[str, ...]) -> bool:
    """Tell from its keys whether an object may wrap a list of messages, like {"results": [...]}."""
    return "text" not in keys and ("payload" in keys or bool(WRAPPER_NAMES & {*map(plain, keys)}))


def _named_texts(
    record: JsonObject, inner: JsonObject, names: tuple[str, ...], read: Callable[[str], str]
) -> str | None:
    found = (as_text(named_value(record, inner, name), name) for name in names)
    fields = [text and read(text) for text in found]
    texts = [text for text in fields if text is not None]
    if not texts:
        return None
    # In a record that stream-nb wrote, the fields are already joined, under `text`.
    if len(names) == 1 or (texts == [inner.get("text")] and FIELD_BREAK in texts[0]):
        return texts[0]
    return text_of(join_fields([text or "" for text in fields]))


def with_headers(content: Content, headers: str) -> Document:
    tokens = headers if isinstance(content, str) else f"{headers} {content.headers}"
    return Document(text_of(content), tokens)


def named_value(record: JsonObject, inner: JsonObject, name: str) -> Any:
    """Look up a path in `record`, then in its payload `inner`, then as a loosely matched key."""
    if (value := at_path(record, name)) is None and (value := at_path(inner, name)) is None:
        keys = keys_of(inner)
        at = position_of(keys, name)
        return None if at is None else inner[keys[at]]
    return value


def stand_in_key(
    record: JsonObject, role: Role, wanted: Wanted, skips_notes: bool = False
) -> str | None:
    """Guess which key holds the text, label or id, when the record lacks the keys asked for."""
    if role in record and wanted.otherwise != "nothing":
        return role
    keys = keys_of(record)
    if not any(candidates(keys, role, wanted)):
        return None

    def fits(at: int) -> bool:
        value = record[keys[at]]
        if role != "text":
            return type(value) is not dict
        if (skips_notes and is_note(keys[at])) or type(record.get("data")) is list:
            return False
        is_address = plain(keys[at]) == "email" and _ADDRESS.fullmatch(str(value))
        return (value is None or type(value) is str) and not is_address

    at = guess(keys, role, wanted, fits, lambda at: record[keys[at]])
    return None if at is None else keys[at]


def _facts(record: JsonObject, inner: JsonObject, names: tuple[str, ...]) -> dict[str, Any]:
    """Return the named fields' values. An object is flattened, into keys like `priority.name`."""
    facts: dict[str, Any] = {}
    for name in names:
        value = named_value(record, inner, name)
        for item in value if type(value) is list else [value]:
            if type(item) is dict:
                for key, own in item.items():
                    if type(own) not in (dict, list):
                        facts.setdefault(f"{name}.{key}", []).append(own)
            elif not as_source(item):  # a `topic:partition:offset` is an address, not a fact
                facts.setdefault(name, []).append(item)
    return facts


def no_text(record: JsonObject, fields: Fields) -> BadRecord:
    record = without_envelope(record)
    if notice := describe_notice(record):
        return BadRecord("notice", f"{notice}, not a message")
    paths = " or ".join(map(repr, fields.text.names))
    where = f" at {paths}" if paths else " (text_path says where it is)"
    return BadRecord("no_text", f"found no text{where}; the keys are {list_keys(record)}")
