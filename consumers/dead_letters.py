"""The dead letter: why a record could not be used, where it was, and its bytes."""

import base64

import orjson

from consumers.brokers.base import Record
from stream_nb.errors import BadRecord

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
