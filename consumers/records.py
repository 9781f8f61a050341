"""Reading a broker's records as messages, and making dead letters of the unreadable ones."""

import base64
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import orjson

from consumers.brokers.base import RECORD_BYTES, Record
from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.inputs.records import messages
from stream_nb.inputs.settings import InputSettings

MAX_VALUE_BYTES = 100_000  # how much of a record its dead letter quotes


class Messages(NamedTuple):
    """A batch's readable messages, as parallel lists, and the records that could not be read."""

    ids: list[str]
    contents: list[Content]
    sources: list[str]
    refused: list[tuple[Record, BadRecord]]

    def readable(self, batch: list[Record]) -> list[Record]:
        """Return the records of the batch that could be read, in the order of `ids`."""
        unread = {record[:3] for record, _ in self.refused}
        return [record for record in batch if record[:3] not in unread] if unread else batch


def value_of(record: Record) -> bytes | None:
    """Return a record's value, preceded by its schema's id if that came in a header."""
    for name, schema_id in record.headers or ():
        if name == "__value_schema_id" and schema_id and record.value is not None:
            return schema_id + record.value
    return record.value


def read_messages(records: Sequence[Record], settings: InputSettings) -> Messages:
    """Read a batch. A message with no id gets its source, `topic:partition:offset`, as its id."""
    # A record's fields are read by position here, which is faster: 5 is the value, 6 the headers.
    values = [value_of(record) if record[6] else record[5] for record in records]
    keys = [record.key for record in records] if settings.id_from_key else None
    ids, contents, errors = messages.read_messages(values, settings, keys)
    refused = [(records[at], error) for at, error in errors.items()]
    if errors:
        read = [at not in errors for at in range(len(records))]
        records = list(compress(records, read))
        ids, contents = list(compress(ids, read)), list(compress(contents, read))
    sources = [f"{record[0]}:{record[1]}:{record[2]}" for record in records]
    named = [id or source for id, source in zip(ids, sources, strict=True)]
    return Messages(named, contents, sources, refused)


def dead_letter(record: Record, error: BadRecord, max_bytes: int = RECORD_BYTES) -> bytes:
    """Return the dead letter for a record, quoting as much of it as fits in `max_bytes`."""
    kept = MAX_VALUE_BYTES
    while len(letter := _letter(record, error, kept)) > max_bytes and kept:
        kept //= 2
    return letter


def _letter(record: Record, error: BadRecord, kept: int) -> bytes:
    value = (record.value or b"")[:kept]
    text = value.decode(errors="replace")
    letter = {
        "reason": error.reason,
        "detail": error.detail[: min(kept, 1000)].encode(errors="replace").decode(),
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
