"""What the journal keeps about one labelled message."""

import hashlib
import zlib
from typing import Any, NamedTuple

from consumers.times import DAY_MS, iso
from stream_nb.content import Content, content_of
from stream_nb.inputs.records.fields import as_source

Parts = tuple[str, str | None]  # a text and its headers

MAX_EARLIER = 16


class Vote(NamedTuple):
    """What one feedback record said."""

    label: str | None  # None retracts
    ts: int
    record_ts: int  # this and the next two are the record's own
    partition: int
    offset: int
    by: str | None = None
    seed: bool = False

    @property
    def rank(self) -> tuple[bool, int, int, int, int]:
        """Of two votes on one example, the one with the greater rank is in force."""
        return not self.seed, self.ts, self.record_ts, self.partition, self.offset


class Example(NamedTuple):
    """The vote in force, then what it is about. It is learned if it has a label and a text."""

    label: str | None  # None once retracted or forgotten
    ts: int
    record_ts: int
    partition: int
    offset: int
    by: str | None = None
    seed: bool = False

    text: str | None = None  # None until its message comes
    headers: str | None = None
    joined: bool = False  # the text came from a message, not with the feedback
    vector: str | None = None  # an encoder's, in base64
    waiting_since: int | None = None
    record: str | None = None  # while waiting: the feedback record's value, for its dead letter
    random: bool = False  # it was drawn at random for review,
    predicted: str | None = None  # and this was then the model's answer
    earlier: tuple[Vote, ...] = ()  # those that were superseded, the greatest rank first

    @property
    def vote(self) -> Vote:
        return Vote(*self[:7])

    @property
    def parts(self) -> Parts | None:
        return None if self.text is None else (self.text, self.headers)

    @property
    def learned(self) -> tuple[Content, str] | None:
        if self.label is None or self.text is None:
            return None
        return content_of(self.text, self.headers), self.label

    @property
    def is_forgotten(self) -> bool:
        return bool(self.earlier) and self.earlier[0].rank == self.vote.rank

    @property
    def votes(self) -> tuple[Vote, ...]:
        """All that are remembered, the one in force first. Forgetting is not a vote."""
        return self.earlier if self.is_forgotten else (self.vote, *self.earlier)

    @property
    def label_given(self) -> str | None:
        """The label, even if it has since been forgotten."""
        return self.votes[0].label

    def forgotten(self) -> "Example":
        """It keeps its rank, so that older feedback stays outranked."""
        return self._replace(label=None, earlier=self.votes)

    def with_votes(self, in_force: Vote, *others: Vote) -> "Example":
        """Each labeller's latest vote for each label is kept. If too many, their latest of all."""
        distinct = {(in_force.by, in_force.label): in_force}
        for vote in sorted(others, key=lambda vote: vote.rank, reverse=True):
            distinct.setdefault((vote.by, vote.label), vote)
        _, *earlier = distinct.values()
        while len(earlier) > MAX_EARLIER:
            names = [vote.by for vote in earlier]
            del earlier[max((n for n, by in enumerate(names) if by in names[:n]), default=-1)]
        after = Example._make((*in_force, *self[7:-1], tuple(earlier)))
        stays_forgotten = self.is_forgotten and in_force.label and in_force.rank == self.vote.rank
        return after.forgotten() if stays_forgotten else after

    def with_text(self, parts: Parts, joined: bool) -> "Example":
        """It no longer waits. This is done for every label, and `_replace` would be slow."""
        vector = self.vector if parts == self.parts else None
        return Example._make((*self[:7], *parts, joined, vector, None, None, *self[13:]))


class Kept(NamedTuple):
    """An example under its key."""

    id: str
    source: str  # tells apart different messages with one id; mostly empty
    example: Example

    def as_feedback(self, now_ms: int) -> dict[str, Any]:
        """The record that would give this example again, here or in another journal.

        A wrong clock may have given it a time that would be refused as a `ts`.
        """
        id, source, example = self
        ts = now_ms if example.ts > now_ms + DAY_MS else max(example.ts, 0)
        if source and not as_source(source):
            source = f"text:0:{zlib.crc32(source.encode())}"
        fields = {
            "id": id,
            "label": example.label,
            "text": example.text,
            "headers": example.headers,
            "ts": iso(ts),
            "source": source or None,
            "by": example.by,
            "seed": example.seed or None,
            "random": example.random or None,
            "predicted": example.predicted,
        }
        return {key: value for key, value in fields.items() if value is not None or key == "label"}


def id_hash(id: str) -> str:
    """The form in which an erased id is remembered."""
    return hashlib.blake2b(id.encode(errors="replace"), digest_size=16).hexdigest()
