"""The journal's entries, and their JSON. docs/formats.md describes it.

The journal is the single source of truth: the model and the ledger are both folded from it.
Entries are numbered from 1 with no gap, and an entry's number is the model's version after it.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel, ValidationError

from consumers.brokers.base import Positions, Record
from consumers.journal.examples import Example, Kept, Vote
from stream_nb.errors import StreamNBError
from stream_nb.fitted import Weights
from stream_nb.settings import StoredSettings, describe

FORMAT = 2

# Not an entry, and not numbered: it shows an idle learner that a newer one has started. Learners
# of every version look for these very bytes.
TAKEOVER = orjson.dumps({"format": 1, "type": "takeover"})

RECOVERY = "See 'Recovery' in docs/operating.md"


class JournalError(StreamNBError):
    """The journal cannot be followed. Going on would give a model that is not the true one."""


class Change(NamedTuple):
    id: str
    source: str
    before: Example | None
    after: Example | None


class Base(BaseModel):
    """Everything in force follows, so that a reader needs nothing from before this entry.

    The examples come as `Kept` entries, and are counted into a new model while the old one goes on
    answering. A `Configured` that `ends_base` puts the new one in its place.
    """

    journal_id: str
    settings: StoredSettings


class Configured(BaseModel):
    """The model's settings from here on. The first entry of all is one of these."""

    journal_id: str
    settings: StoredSettings
    fingerprint: str
    ends_base: bool = False
    weights: Weights | None = None  # of the model counted from that base


DROPPED = ""


class Renamed(BaseModel):
    """What feedback under a name is learned as: another class, `DROPPED`, or None for itself."""

    name: str
    before: str | None
    after: str | None


class Erased(BaseModel):
    hashes: list[str]  # of ids that may never be learned or indexed again


class Receipt(BaseModel):
    """What became of a feedback record that asked to be told."""

    partition: int
    offset: int
    outcome: str  # "learned", "waiting", or its dead letter's reason
    detail: str = ""


class TopicPosition(BaseModel):
    topic: str = ""
    topic_id: str | None = None
    generation: int = 0  # how often the topic has been made again, or exchanged for another
    offsets: dict[int, int] = {}

    @property
    def positions(self) -> Positions:
        return {(self.topic, partition): offset for partition, offset in self.offsets.items()}

    def moved_to(self, positions: Positions) -> "TopicPosition":
        moved = {number: at for (topic, number), at in positions.items() if topic == self.topic}
        return self.model_copy(update={"offsets": self.offsets | moved})


class Reading(NamedTuple):
    """Which fields of a message are read."""

    text_fields: tuple[str, ...]
    facts: tuple[str, ...]


class Progress(BaseModel):
    """The end of every commit. It holds all that a look at the journal's tail needs to find."""

    base: int = 0  # the offset of the newest whole base, or of the journal's first entry
    feedback: TopicPosition = TopicPosition()
    messages: TopicPosition = TopicPosition()
    clock_ms: int = 0
    text_fields: tuple[str, ...] = ()  # these two as in the model's settings
    facts: tuple[str, ...] = ()
    readings: tuple[Reading, ...] = ()  # each that a learner has had

    waiting: int = 0
    dropped: dict[str, int] = {}  # feedback made dead letters, by reason
    judged: int = 0  # labels that the model was scored against before learning them
    right: int = 0
    recent_accuracy: float | None = None
    drift_alarms: int = 0
    last_drift_ms: int | None = None

    @property
    def positions(self) -> Positions:
        """How far the feedback has been read."""
        return self.feedback.positions

    @property
    def known_readings(self) -> tuple[Reading, ...]:
        """A learner that kept no list is taken to have read what the model remembers."""
        if self.readings or not self.feedback.topic:
            return self.readings
        return (Reading(self.text_fields, self.facts),)


_Model = Base | Configured | Renamed | Erased | Weights | Receipt | Progress
Body = Change | Kept | _Model


class Entry(NamedTuple):
    seq: int
    body: Body


_MODELS: dict[str, type[_Model]] = {
    "base": Base,
    "settings": Configured,
    "renamed": Renamed,
    "erased": Erased,
    "weights": Weights,
    "receipt": Receipt,
    "progress": Progress,
}
_TYPES = {model: name for name, model in _MODELS.items()}
_CONTENT = "text", "headers", "vector"  # which `before` leaves out if they are unchanged
# The value at which each field of an example is left out. `text` never is.
_LEFT_OUT = [(Example._field_defaults | {"text": ...}).get(name, ...) for name in Example._fields]


def encode(entry: Entry) -> bytes:
    seq, body = entry
    fields: dict[str, Any]
    if isinstance(body, Change):
        old, new = _stored(body.before), _stored(body.after)
        if old and new and all(old.get(key) == new.get(key) for key in _CONTENT):
            old = {key: value for key, value in old.items() if key not in _CONTENT}
        fields = {"type": "change", "id": body.id, "source": body.source}
        fields["before"], fields["after"] = old, new
    elif isinstance(body, Kept):
        fields = {"type": "kept", **body._asdict(), "example": _stored(body.example)}
    else:
        fields = {"type": _TYPES[type(body)], **body.model_dump(mode="json")}
    return orjson.dumps({"format": FORMAT, "seq": seq, **fields}, default=list)


def _stored(example: Example | None) -> dict[str, Any] | None:
    if example is None:
        return None
    pairs = zip(Example._fields, example, _LEFT_OUT, strict=True)
    return {name: value for name, value, left_out in pairs if value != left_out}


def decode(records: Iterable[Record], version: int) -> list[Entry]:
    """The entries of some records, which must follow on from `version`."""
    entries = []
    for record in records:
        if record.value == TAKEOVER:
            continue
        entry, version = decode_one(record), version + 1
        if entry.seq != version:
            fault = "a gap" if entry.seq > version else "a repeat"
            raise JournalError(
                f"the journal has {fault} at {record.source}: expected entry {version}, found "
                f"{entry.seq}. {RECOVERY}"
            )
        entries.append(entry)
    return entries


def decode_one(record: Record) -> Entry:
    try:
        fields: dict[str, Any] = orjson.loads(record.value or b"")
        if fields["format"] > FORMAT:
            raise JournalError(
                f"the journal entry at {record.source} has format {fields['format']}, newer than "
                f"this version's {FORMAT}: upgrade stream-nb"
            )
        return Entry(int(fields["seq"]), _body(migrated(fields)))
    except ValidationError as error:
        raise JournalError(
            f"the record at {record.source} is not a journal entry that this version can read "
            f"({describe(error)}). If a newer one wrote it, upgrade stream-nb"
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise JournalError(f"the record at {record.source} is not a journal entry") from None


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """An entry of any earlier format, as the present one would have it."""
    if fields["format"] == 1 and fields["type"] == "progress":
        fields["feedback"] = {"topic": fields["topic"], "offsets": fields["offsets"]}
    return fields


def _body(fields: dict[str, Any]) -> Body:
    if fields["type"] == "kept":
        return Kept(fields["id"], fields["source"], _example(fields["example"]))
    if fields["type"] != "change":
        return _MODELS[fields["type"]].model_validate(fields)
    old, new = fields["before"], fields["after"]
    if old and "text" not in old:
        old |= {key: new.get(key) for key in _CONTENT}
    return Change(fields["id"], fields["source"], old and _example(old), new and _example(new))


def _example(stored: dict[str, Any]) -> Example:
    if "earlier" in stored:
        stored["earlier"] = tuple(map(Vote._make, stored["earlier"]))
    return Example(**stored)
