"""The journal's entries, and their JSON. docs/formats.md describes it.

The journal is the single source of truth: the model and the ledger are both made from it.
Entries are numbered from 1 with no gap, and an entry's number is the model's version after it.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import orjson
from msgspec.structs import replace
from pydantic import BaseModel, ValidationError

from consumers.brokers.base import Positions, Record
from consumers.journal.examples import UNRECORDED, Example, Kept
from stream_nb.errors import StreamNBError
from stream_nb.fitted import Weights
from stream_nb.precision import TrackRecord
from stream_nb.settings import StoredSettings, describe

FORMAT = 3

COMMIT_ENTRIES = 5000  # roughly the most entries in one commit
_COMMIT_CHARS = 16 << 20  # roughly the most text in one commit

# A new learner writes this record so that an old, idle learner sees that it has been replaced. The
# record has no sequence number. Do not change its bytes: every release looks for an exact match.
TAKEOVER = orjson.dumps({"format": 1, "type": "takeover"})

RECOVERY = "See 'Recovery' in docs/operating.md"


class JournalError(StreamNBError):
    """The journal has a gap or an unreadable entry, so a model built from it would be wrong."""


class Change(NamedTuple):
    """A change to one example. A model unlearns `before` and learns `after`."""

    id: str
    variant: str
    before: Example | None
    after: Example | None


class Base(BaseModel):
    """The start of a base: a fresh listing of all examples, so that readers need nothing earlier.

    The examples follow as `Kept` entries, and are counted into a new model while the old one goes
    on answering. A `Configured` entry with `ends_base` set then switches to the new model.
    """

    journal_id: str
    settings: StoredSettings


class Configured(BaseModel):
    """The model's settings from here on. A new journal begins with this entry."""

    journal_id: str
    settings: StoredSettings
    fingerprint: str
    ends_base: bool = False
    weights: Weights | None = None  # with `ends_base`, the weights of the rebuilt model


class LeftOut(BaseModel):
    """Says that compaction has deleted an example older than `learner.forget_after`."""

    id: str
    variant: str


DROPPED = ""


class Renamed(BaseModel):
    """A `relabel` rule: the label `name` now means the class `after`, and used to mean `before`.

    In either field, `DROPPED` means that the label is refused, and None that it has no rule.
    """

    name: str
    before: str | None
    after: str | None


class Erased(BaseModel):
    """The hashes of ids that may never be learned or indexed again."""

    hashes: list[str]


class Receipt(BaseModel):
    """The outcome of a feedback record that asked for it with the `stream-nb.receipt` header."""

    partition: int
    offset: int
    outcome: str  # learned, waiting, superseded, forgotten, undone, or why it was refused
    detail: str = ""


class TopicPosition(BaseModel):
    """How far a topic has been read."""

    topic: str = ""
    topic_id: str | None = None
    generation: int = 0  # how many times the topic has been recreated, or replaced by another
    offsets: dict[int, int] = {}

    @property
    def positions(self) -> Positions:
        return {(self.topic, partition): offset for partition, offset in self.offsets.items()}

    def moved_to(self, positions: Positions) -> TopicPosition:
        moved = {number: at for (topic, number), at in positions.items() if topic == self.topic}
        return self.model_copy(update={"offsets": self.offsets | moved})


class Progress(BaseModel):
    """The last entry of every commit: how far the learner has read, and figures for `status`."""

    # The offset of the last complete listing of all examples, which a `Base` entry begins, or 0.
    base: int = 0
    feedback: TopicPosition = TopicPosition()
    messages: TopicPosition = TopicPosition()
    clock_ms: int = 0
    partial: bool = False  # this commit is part of a long job, such as `relabel`, not yet done
    # The next three fields are copies of model settings, for the `stream-nb send` command. Old
    # journals have no `tokenizer` field, and their models used tokenizer 1 or 2.
    text_fields: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    tokenizer: int = 2

    waiting: int = 0
    dropped: dict[str, int] = {}  # how much feedback was refused, by reason
    judged: int = 0  # how many of the model's answers were checked against a person's label
    right: int = 0
    unanswered: int = 0  # people's labels whose messages the model gave no answer for
    recent_accuracy: float | None = None
    recent_coverage: float | None = None
    teacher_reviewed: int = 0  # the teacher's labels that a person then confirmed or overruled
    teacher_overruled: int = 0
    drift_alarms: int = 0
    last_drift_ms: int | None = None

    @property
    def positions(self) -> Positions:
        """How far the feedback has been read."""
        return self.feedback.positions


_Model = Base | Configured | LeftOut | Renamed | Erased | Weights | TrackRecord | Receipt | Progress
Body = Change | Kept | _Model


class Entry(NamedTuple):
    seq: int
    body: Body


_MODELS: dict[str, type[_Model]] = {
    "base": Base,
    "settings": Configured,
    "left_out": LeftOut,
    "renamed": Renamed,
    "erased": Erased,
    "weights": Weights,
    "track_record": TrackRecord,
    "receipt": Receipt,
    "progress": Progress,
}
_TYPES = {model: name for name, model in _MODELS.items()}
_CONTENT = "text", "headers", "vector"
_OLD_VOTE = "label", "ts", "record_ts", "partition", "offset", "by", "seed"


def fills_a_commit(entries: int, chars: int) -> bool:
    return entries >= COMMIT_ENTRIES or chars >= _COMMIT_CHARS


def in_commits(bodies: Iterable[Body]) -> Iterator[list[Body]]:
    """Split entries into lists that each fit in a commit. Split only just before a `Kept` entry."""
    part: list[Body] = []
    chars = 0
    for body in bodies:
        if isinstance(body, Kept):
            if fills_a_commit(len(part), chars):
                yield part
                part, chars = [], 0
            chars += len(body.example.text or "")
        part.append(body)
    yield part


def encode(entry: Entry) -> bytes:
    seq, body = entry
    fields: dict[str, Any]
    if isinstance(body, Change):
        id, variant, old, new = body
        fields = {"type": "change", "id": id, "variant": variant, "before": old, "after": new}
        if old and new and (old.parts, old.vector) == (new.parts, new.vector):
            fields |= {"before": replace(old, **dict.fromkeys(_CONTENT)), "same_content": True}
    elif isinstance(body, Kept):
        fields = {"type": "kept", **body._asdict()}
    else:
        fields = {"type": _TYPES[type(body)], **body.model_dump(mode="json")}
    return msgspec.json.encode({"format": FORMAT, "seq": seq, **fields})


def decode(records: Iterable[Record], version: int) -> list[Entry]:
    """Decode some records' entries, and check that their numbers follow on from `version`."""
    entries = []
    for record in records:
        if record.value == TAKEOVER:
            continue
        entry, version = decode_one(record.value, record.source), version + 1
        if entry.seq != version:
            fault = "a gap" if entry.seq > version else "a repeat"
            raise JournalError(
                f"the journal has {fault} at {record.source}: expected entry {version}, found "
                f"{entry.seq}. {RECOVERY}"
            )
        entries.append(entry)
    return entries


def decode_one(value: bytes | None, place: str) -> Entry:
    """Decode an entry of any format. `place` says where it is, in an error."""
    try:
        fields: dict[str, Any] = orjson.loads(value or b"")
        if fields["format"] > FORMAT:
            raise JournalError(
                f"the journal entry at {place} has format {fields['format']}, newer than "
                f"this version's {FORMAT}: upgrade stream-nb"
            )
        return Entry(int(fields["seq"]), _body(migrated(fields)))
    except ValidationError as error:
        raise JournalError(
            f"the record at {place} is not a journal entry that this version can read "
            f"({describe(error)}). If a newer one wrote it, upgrade stream-nb"
        ) from None
    except ValueError, KeyError, TypeError, AttributeError:
        raise JournalError(f"the record at {place} is not a journal entry") from None


def _body(fields: dict[str, Any]) -> Body:
    if fields["type"] == "kept":
        return Kept(fields["id"], fields["variant"], msgspec.convert(fields["example"], Example))
    if fields["type"] != "change":
        return _MODELS[fields["type"]].model_validate(fields)
    old, new = fields["before"], fields["after"]
    if fields.get("same_content"):
        old |= {key: new.get(key) for key in _CONTENT}
    old, new = old and msgspec.convert(old, Example), new and msgspec.convert(new, Example)
    return Change(fields["id"], fields["variant"], old, new)


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert an entry of any earlier format to the present one."""
    if fields["format"] == 1 and fields["type"] == "progress":
        fields["feedback"] = {"topic": fields["topic"], "offsets": fields["offsets"]}
    if fields["format"] < 3 and fields["type"] in ("change", "kept"):
        fields["variant"] = fields["source"]
        fields["same_content"] = fields.get("before") and "text" not in fields["before"]
        for name in "before", "after", "example":
            fields[name] = fields.get(name) and _with_votes(fields[name], fields["variant"])
    return fields


def _with_votes(old: dict[str, Any], key: str) -> dict[str, Any]:
    """Convert an example of journal format 1 or 2 to the present format.

    Those formats had no list of votes: the winning vote's fields were the example's own, and the
    rest were under `earlier`. An example past `learner.forget_after` had a null label, and its
    winning vote first in `earlier`. `key` was the message's source, a mail's hash, or empty.
    """
    votes = [dict(zip(_OLD_VOTE, vote, strict=True)) for vote in old.get("earlier", ())]
    forgotten = bool(votes) and all(votes[0][name] == old[name] for name in _OLD_VOTE[1:5])
    if not forgotten:
        votes.insert(0, {name: old[name] for name in _OLD_VOTE if name in old})
    votes[-1] |= {"random": old.get("random", False), "predicted": old.get("predicted")}
    source = key if ":" in key else UNRECORDED if old.get("joined") else None
    return old | {"votes": votes, "forgotten": forgotten, "source": source}
