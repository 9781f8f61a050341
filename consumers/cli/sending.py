"""`send`: publishing files to the messages and feedback topics."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Literal

import orjson

from consumers.brokers.base import Broker, Outgoing
from consumers.learner.controls import SEED
from consumers.settings import Settings
from consumers.times import iso
from stream_nb import terminal
from stream_nb.content import parts_of
from stream_nb.errors import BadRecord
from stream_nb.inputs.files.batches import batches
from stream_nb.inputs.files.rows import BadRow, Row
from stream_nb.inputs.records.feedback import read_feedback
from stream_nb.inputs.records.messages import read_message
from stream_nb.inputs.settings import FileOptions, InputSettings

_MAX_RAW_BYTES = 900_000  # a larger mail goes as its extracted text, which a topic always takes
_MAX_IDS_REMEMBERED = 500_000

Role = Literal["messages", "feedback"]


def send(
    broker: Broker,
    settings: Settings,
    role: Role,
    paths: Sequence[str],
    options: FileOptions,
    seed: bool = False,
) -> Iterator[int]:
    """Yields how many records each commit held. Keying them by id keeps each id's order."""
    broker.ensure_topics(settings.topics.specs(role))
    topic, headers = settings.topics.by_role[role], [(SEED, b"")] if seed else []
    rows = batches(paths, options, role, "Sending")
    with closing(broker.writer()) as writer:
        for batch in _noting_reused_ids(rows) if role == "feedback" else rows:
            keys: list[bytes | None] = []
            values = []
            for row in batch:
                if isinstance(row, Row):
                    keys.append(row.id.encode() if row.id else None)
                    is_message = role == "messages"
                    values.append(_message(row, settings.input) if is_message else _feedback(row))
                elif _will_be_dead_letter(row, role, settings.input):
                    keys.append(None)
                    values.append(row.raw or b"")
            writer.commit([Outgoing(topic, values, keys, headers)])
            yield len(values)


def _noting_reused_ids(rows: Iterable[list[Row | BadRow]]) -> Iterator[list[Row | BadRow]]:
    """Two files that each number their rows from 1 would otherwise lose examples unseen."""
    texts: dict[int, int] = {}  # hashes, by the id's
    reused = 0
    for batch in rows:
        for row in batch:
            if isinstance(row, Row) and row.id and type(row.content) is str and not row.source:
                id, text = hash(row.id), hash(row.content)
                if id in texts:
                    reused += texts[id] != text
                elif len(texts) < _MAX_IDS_REMEMBERED:
                    texts[id] = text
        yield batch
    if reused:
        terminal.note(
            f"{reused:,} rows have the id of an earlier one with another text. An id counts once: "
            "if they are different messages, send them with other ids or with none"
        )


def as_json(**fields: object) -> bytes:
    """The fields that have a value, and the label even if it has none."""
    return orjson.dumps({k: v for k, v in fields.items() if v is not None or k == "label"})


def _feedback(row: Row) -> bytes:
    text, headers = (None, None) if row.content is None else parts_of(row.content)
    ts = None if row.ts_ms is None else iso(row.ts_ms)
    return as_json(id=row.id, label=row.label, text=text, headers=headers, ts=ts, source=row.source)


def _message(row: Row, settings: InputSettings) -> bytes:
    if settings.format == "text":
        return parts_of(row.content or "")[0].encode()
    if row.raw is not None and len(row.raw) <= _MAX_RAW_BYTES:
        return row.raw
    text, headers = parts_of(row.content or "")
    return as_json(id=row.id, text=text, headers=headers)


def _will_be_dead_letter(row: BadRow, role: Role, settings: InputSettings) -> bool:
    """A bad row is always reported. It is also sent if the consumers would refuse it likewise."""
    if row.raw is None or len(row.raw) > _MAX_RAW_BYTES:
        return False
    try:
        (read_message if role == "messages" else read_feedback)(row.raw, settings)
    except BadRecord:
        return True
    return False
