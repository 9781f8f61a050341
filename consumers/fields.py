"""Copying the fields named by `output.keep` and `monitor.by` from messages to label records."""

from collections.abc import Iterable
from typing import Any

import orjson

from consumers.brokers.base import RECORD_BYTES
from consumers.settings import Settings
from stream_nb.inputs.records.messages import read_fields
from stream_nb.label_records import with_field

KEPT = b',"fields":{'  # `erase` searches for this to find label records with copied fields


class MessageFields:
    """The fields to copy from a batch of messages. If the settings list none, nothing is read."""

    def __init__(self, values: Iterable[bytes | None], settings: Settings) -> None:
        self._by = settings.monitor.by
        names = settings.kept_fields
        self._rows = (
            [read_fields(value, names, settings.input) for value in values] if names else []
        )

    @property
    def groups(self) -> list[Any]:
        """Return each message's value of `monitor.by`, or nothing if that is not set."""
        return [row[self._by] for row in self._rows] if self._by else []

    def added_to(self, records: list[bytes], max_bytes: int = RECORD_BYTES) -> list[bytes]:
        return with_fields(records, self._rows, max_bytes) if self._rows else records


def with_fields(
    records: list[bytes], rows: Iterable[dict[str, Any]], max_bytes: int = RECORD_BYTES
) -> list[bytes]:
    """Add each message's fields to its label record, or null if they would not fit."""
    # Count each record's size twice, to leave room for its Kafka key: its id, which may be long.
    return [
        with_field(record, b"fields", _encoded(row, max_bytes - 2 * len(record)))
        for record, row in zip(records, rows, strict=True)
    ]


def _encoded(row: dict[str, Any], room: int) -> bytes:
    try:
        encoded = orjson.dumps(row)
    except orjson.JSONEncodeError:  # nested too deeply
        return b"null"
    return encoded if len(encoded) <= room else b"null"
