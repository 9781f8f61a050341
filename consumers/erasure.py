"""Telling which records are about an erased message, even if they cannot be read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import orjson

from consumers.brokers.base import Record
from consumers.journal.examples import id_from_content, id_hash
from consumers.records import value_of
from stream_nb.content import parts_of
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.feedback import read_feedback
from stream_nb.inputs.records.fields import key_as_id
from stream_nb.inputs.records.json_objects import read_json
from stream_nb.inputs.records.keys import id_and_content
from stream_nb.inputs.records.messages import read_message, readable_value
from stream_nb.inputs.settings import InputSettings

ERASED_RECORD = b'{"reason":"erased"}'  # the value that the embedded broker gives an erased record
ERASED = "erased", "this message has been erased, and cannot be learned again"

_STRING_OR_NUMBER = rb'("(?:[^"\\]|\\.)*+"|-?\d++(?=\s*+[,}]))'


def is_about(record: Record, reading: InputSettings, hashes: set[str]) -> bool:
    """Tell whether a record is about an erased message. `hashes` are those of the erased ids.

    The record's `topic:partition:offset` is tried too, as that is the id of a message with none.
    """
    ids = chain([record.source], _ids(record, reading))
    return bool(hashes) and not hashes.isdisjoint(map(id_hash, ids))


def quotable(
    record: Record, error: BadRecord, reading: InputSettings, hashes: set[str]
) -> tuple[Record, BadRecord]:
    """Return a record and its error for a dead letter, both blanked if the id has been erased."""
    if error.reason == "erased" or is_about(record, reading, hashes):
        return record._replace(value=None), BadRecord(*ERASED)
    return record, error


def _ids(record: Record, reading: InputSettings) -> Iterator[str]:
    """Yield every id that a record may have, whether it is read as a message or as feedback.

    A message that was copied to another topic because of its label has its id in a header.
    """
    if copied := dict(record.headers or ()).get("stream-nb.id"):
        yield copied.decode(errors="replace")
    try:  # read the id on its own, as the full readers below refuse a record with no text
        value = readable_value(value_of(record), reading)
        yield read_json(value, id_and_content, reading.fields)[0] or ""
    except BadRecord:
        yield from _ids_in_broken_json(record.value or b"", reading)
    if reading.id_from_key:
        with suppress(BadRecord):
            yield key_as_id(record.key) or ""
    for read in read_message, read_feedback:
        with suppress(BadRecord):
            parsed = read(value_of(record), reading, record.key)
            yield parsed.id or ""
            if parsed.content is not None:
                yield id_from_content(parts_of(parsed.content))


def _ids_in_broken_json(value: bytes, reading: InputSettings) -> Iterator[str]:
    if value.lstrip().startswith(b"{"):
        name = re.escape((reading.id_path or "id").rpartition(".")[2].encode())
        for found in re.findall(rb'"(?:id|%b)"\s*+:\s*+%b' % (name, _STRING_OR_NUMBER), value):
            with suppress(ValueError):
                yield str(orjson.loads(found)).strip()
