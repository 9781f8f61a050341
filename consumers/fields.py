"""The fields of a message that outlive its scoring: `output.keep` and `monitor.by`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import orjson

from consumers.brokers.base import RECORD_BYTES
from consumers.settings import Settings
from stream_nb.inputs.records.messages import read_fields
from stream_nb.label_records import with_field

KEPT = b',"fields":{'  # found only in a label record that holds fields of its message


class MessageFields:
    """The named fields of a batch of messages. If the settings name none, nothing is read."""

    def __init__(self, values: Iterable[bytes | None], settings: Settings) -> None:
        self._by = settings.monitor.by
        self._keep = names = [*settings.output.keep, *filter(None, [self._by])]
        self._rows = (
            [read_fields(value, names, settings.input) for value in values] if names else []
        )

    @property
    def groups(self) -> list[Any]:
        """Return each message's value of `monitor.by`, or nothing if that is not set."""
        return [row[self._by] for row in self._rows] if self._by else []

    def added_to(self, records: list[bytes], max_bytes: int = RECORD_BYTES) -> list[bytes]:
        """Return the messages' label records with the fields, which the console reads too.

        Twice a record's size is set aside, since its key repeats its id.
        """
        if not self._keep:
            return records
        return [
            with_field(record, b"fields", _encoded(row, self._keep, max_bytes - 2 * len(record)))
            for record, row in zip(records, self._rows, strict=True)
        ]


def _encoded(row: dict[str, Any], names: Sequence[str], room: int) -> bytes:
    """Return fields as JSON, or null if they are too large or too deeply nested to write."""
    with suppress(orjson.JSONEncodeError):
        if len(encoded := orjson.dumps({name: row[name] for name in names})) <= room:
            return encoded
    return b"null"
