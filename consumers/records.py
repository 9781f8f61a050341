"""Messages as scorers, the learner and replay read them, and dead letters for those they cannot."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from consumers.brokers.base import Record
from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.messages import read_message
from stream_nb.inputs.settings import InputSettings


class Messages(NamedTuple):
    """The records of a batch that could be read, in columns, and those that could not."""

    ids: list[str]
    contents: list[Content]
    sources: list[str]
    refused: list[tuple[Record, BadRecord]]


def read_messages(records: Sequence[Record], settings: InputSettings) -> Messages:
    found = ids, contents, sources, refused = Messages([], [], [], [])
    for record in records:
        topic, partition, offset, _, key, value, _ = record
        try:
            id, content = read_message(value, settings, key)
        except BadRecord as error:
            refused.append((record, error))
            continue
        source = f"{topic}:{partition}:{offset}"
        ids.append(id or source)
        contents.append(content)
        sources.append(source)
    return found


MAX_VALUE_BYTES = 100_000  # escaped and in base64 besides, this still fits in a Kafka record


def dead_letter(record: Record, error: BadRecord) -> bytes:
    value = (record.value or b"")[:MAX_VALUE_BYTES]
    text = value.decode(errors="replace")
    letter = {
        "reason": error.reason,
        "detail": error.detail[:1000].encode(errors="replace").decode(),
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "source": record.source,
        "value": None if record.value is None else text,
        "truncated": len(value) < len(record.value or b""),
    }
    if text.encode() != value:
        letter["value_base64"] = base64.b64encode(value).decode()
    return orjson.dumps(letter)
