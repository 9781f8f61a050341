"""The journal's entries. docs/formats.md gives their JSON.

The journal is the single source of truth: the model and the ledger are both folded from it.
Entries are numbered from 1 with no gap, and an entry's number is the model's version after it.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel

from consumers.brokers.base import Broker, Positions, Record
from consumers.brokers.ranges import first_record, read_between
from stream_nb.content import Content, content_of
from stream_nb.errors import StreamNBError
from stream_nb.fitted import Weights
from stream_nb.settings import StoredSettings

FORMAT = 1

# Not an entry, and not numbered: it shows an idle learner that a newer one has started.
TAKEOVER = orjson.dumps({"format": FORMAT, "type": "takeover"})


class JournalError(StreamNBError):
    """The journal cannot be followed. Going on would give a model that is not the true one."""


Parts = tuple[str, str | None]  # a text and its headers


class Example(NamedTuple):
    """What is known about one id. It is learned when it has both a label and a text."""

    label: str | None  # None once retracted or forgotten
    text: str | None  # None until its message comes
    headers: str | None
    joined: bool  # the text came from a message, not with the feedback
    seed: bool
    ts: int
    record_ts: int  # this and the next two: the feedback record that gave the label
    partition: int
    offset: int
    waiting_since: int | None = None
    record: str | None = None  # while waiting: that record's value, for its dead letter

    @property
    def rank(self) -> tuple[bool, int, int, int, int]:
        """Of two labels for one id, the one with the greater rank is in force."""
        return not self.seed, self.ts, self.record_ts, self.partition, self.offset

    @property
    def parts(self) -> Parts | None:
        return None if self.text is None else (self.text, self.headers)

    @property
    def label_given(self) -> str | None:
        return self.label

    @property
    def learned(self) -> tuple[Content, str] | None:
        if self.label is None or self.text is None:
            return None
        return content_of(self.text, self.headers), self.label


class Change(NamedTuple):
    id: str
    source: str  # tells apart different messages with one id; mostly empty
    before: Example | None
    after: Example | None


class Kept(NamedTuple):
    """An example, with the key under which the ledger keeps it."""

    id: str
    source: str
    example: Example


class Configured(BaseModel):
    """The model's settings from here on. The first entry is always one of these."""

    journal_id: str
    settings: StoredSettings
    fingerprint: str


class Progress(BaseModel):
    """How far the learner has read the feedback, and running figures for `status`."""

    topic: str = ""
    offsets: dict[int, int] = {}
    clock_ms: int = 0
    waiting: int = 0
    dropped: dict[str, int] = {}  # feedback made dead letters, by reason
    judged: int = 0  # labels that the model was scored against before learning them
    right: int = 0
    recent_accuracy: float | None = None
    drift_alarms: int = 0
    last_drift_ms: int | None = None

    @property
    def positions(self) -> Positions:
        return {(self.topic, partition): offset for partition, offset in self.offsets.items()}


Body = Change | Configured | Weights | Progress


class Entry(NamedTuple):
    seq: int
    body: Body


_MODELS: dict[str, type[Configured | Weights | Progress]] = {
    "settings": Configured,
    "weights": Weights,
    "progress": Progress,
}
_TYPES = {model: name for name, model in _MODELS.items()}


def encode(entry: Entry) -> bytes:
    seq, body = entry
    if not isinstance(body, Change):
        head = {"format": FORMAT, "seq": seq, "type": _TYPES[type(body)]}
        return orjson.dumps(head | body.model_dump(mode="json"))
    id, source, before, after = body
    old, new = before and before._asdict(), after and after._asdict()
    if before and old and after and before.parts == after.parts:
        del old["text"], old["headers"]
    change = {"type": "change", "id": id, "source": source, "before": old, "after": new}
    return orjson.dumps({"format": FORMAT, "seq": seq, **change})


def decode(records: Iterable[Record], version: int) -> list[Entry]:
    """The entries of some records, which must follow on from `version`."""
    entries = []
    for record in records:
        if record.value == TAKEOVER:
            continue
        entry, version = _decode(record), version + 1
        if entry.seq != version:
            fault = "a gap" if entry.seq > version else "a repeat"
            raise JournalError(
                f"the journal has {fault} at {record.source}: expected entry {version}, found "
                f"{entry.seq}. See 'Recovery' in docs/operating.md"
            )
        entries.append(entry)
    return entries


def _decode(record: Record) -> Entry:
    try:
        fields: dict[str, Any] = orjson.loads(record.value or b"")
        if fields["format"] > FORMAT:
            raise JournalError(
                f"the journal entry at {record.source} has format {fields['format']}, newer than "
                f"this version's {FORMAT}: upgrade stream-nb"
            )
        if fields["type"] != "change":
            return Entry(int(fields["seq"]), _MODELS[fields["type"]].model_validate(fields))
        old, new = fields["before"], fields["after"]
        after = new and Example(**new)
        before = old and Example(**(old if "text" in old else new | old))
        return Entry(int(fields["seq"]), Change(fields["id"], fields["source"], before, after))
    except (ValueError, KeyError, TypeError):
        raise JournalError(f"the record at {record.source} is not a journal entry") from None


def read(
    broker: Broker, topic: str, offset: int = 0, version: int = 0, end: int | None = None
) -> Iterator[tuple[list[Entry], int]]:
    """The entries after `version`, which begin at `offset`, each batch with the offset after it."""
    ends = broker.ends(topic) if end is None else {(topic, 0): end}
    for records in read_between(broker, {(topic, 0): offset}, ends):
        entries = decode(records, version)
        version += len(entries)
        yield entries, records[-1].offset + 1


def scan(broker: Broker, topic: str) -> Iterator[tuple[Record, Entry]]:
    """Every entry that the journal holds, with its record."""
    for records in read_between(broker, broker.starts(topic), broker.ends(topic, stable=True)):
        yield from ((record, _decode(record)) for record in records if record.value != TAKEOVER)


def identity(broker: Broker, topic: str) -> str | None:
    """What tells this journal from an earlier one of the same name; None while it is empty."""
    starts = broker.starts(topic)
    if any(starts.values()):
        raise JournalError(
            f"the journal has a gap: the first {max(starts.values())} records of {topic} have been "
            "deleted. See 'Recovery' in docs/operating.md"
        )
    first = first_record(broker, starts, broker.ends(topic, stable=True))
    if first is None:
        return None
    bodies = [entry.body for entry in decode([first], 0)]
    if not bodies or not isinstance(bodies[0], Configured):
        raise JournalError(f"{topic} does not begin as a stream-nb journal does")
    return bodies[0].journal_id


def changes_since(broker: Broker, topic: str, version: int) -> Iterator[Change]:
    # An entry's offset is at least its number less one, so those before need not be read.
    ends = broker.ends(topic)
    for records in read_between(broker, {(topic, 0): version}, ends):
        entries = (_decode(record) for record in records if record.value != TAKEOVER)
        yield from (body for seq, body in entries if seq > version and isinstance(body, Change))


def version_at(broker: Broker, topic: str, timestamp_ms: int | None) -> tuple[int, int]:
    """The model's version at a time or now, and the offset at which later entries begin."""
    ends = broker.ends(topic) if timestamp_ms is None else broker.offsets_at(topic, timestamp_ms)
    end = ends.get((topic, 0), 0)
    start, window = end, 16
    while start > 0:
        start, window = max(0, end - window), window * 8
        batches = read_between(broker, {(topic, 0): start}, {(topic, 0): end})
        if found := [r for records in batches for r in records if r.value != TAKEOVER]:
            return _decode(found[-1]).seq, end
    return 0, end
