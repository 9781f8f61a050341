"""An example: a message's content, and the votes that labellers have cast on it."""

import hashlib
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from consumers.journal.senders import Sender, sender_of
from stream_nb.content import Content, content_of
from stream_nb.inputs.records.feedback import Feedback
from stream_nb.inputs.records.fields import as_source
from stream_nb.inputs.records.writing import feedback_record
from stream_nb.labels import fold_label

Parts = tuple[str, str | None]  # a content as it is stored: the text, and any header tokens

MAX_VOTES = 17  # for each example: the winning vote, and earlier ones that an undo can restore
MAX_REPORTS = 500  # replaces MAX_VOTES for a mail, since each recipient may report it as spam
# A recreated topic reuses its offsets, so `#1`, `#2`... is appended to `topic:partition:offset`.
GENERATION = "#"
UNRECORDED = "?"  # replaces a message's `topic:partition:offset` if journal format 1 or 2 lacks it


class Vote(Struct, frozen=True, omit_defaults=True):
    """What one feedback record said about a message."""

    label: str | None  # None is a retraction
    ts: int  # when the feedback says that the label was given
    record_ts: int  # the feedback record's own timestamp; its partition and offset follow
    partition: int
    offset: int
    by: str | None = None
    seed: bool = False
    machine: bool = False
    random: bool = False  # the message was drawn at random for review
    predicted: str | None = None  # the model's answer when the message was picked for review
    own_mail: bool = False  # the user in `by` labelled their own mail; this is called a "report"

    @property
    def reporter(self) -> str | None:
        return fold_label(self.by) if self.own_mail and self.by else None

    @property
    def is_persons(self) -> bool:
        return not (self.machine or self.seed)

    @property
    def time(self) -> int:
        """When the label was given, which cannot be after its record was sent."""
        return min(self.ts, self.record_ts)

    @property
    def rank(self) -> tuple[int, ...]:
        """A sort key: people outrank starting examples, which outrank machines; then later wins."""
        standing = 0 if self.machine else 1 if self.seed else 2
        return standing, self.time, self.record_ts, self.partition, self.offset


class Example(Struct, frozen=True, omit_defaults=True):
    """A labelled message. The model counts its text under the label of its first vote."""

    votes: tuple[Vote, ...]  # the best first, and never empty
    text: str | None = None  # None until the message comes, or once compaction has dropped it
    headers: str | None = None
    source: str | None = None  # where the message is in the messages topic, if that is known
    vector: str | None = None  # from the model's sentence encoder, in base64
    forgotten: bool = False  # the winning vote is older than `learner.forget_after`
    waiting_since: int | None = None  # set while a label waits for its message
    record: str | None = None  # the raw feedback, for a dead letter if its message never comes
    held: tuple[str, ...] = ()  # users whose spam or ham labels for this mail are not learned

    @property
    def vote(self) -> Vote:
        """The winning vote, also called the vote in force."""
        return self.votes[0]

    @property
    def label(self) -> str | None:
        return None if self.forgotten else self.votes[0].label

    @property
    def parts(self) -> Parts | None:
        return None if self.text is None else (self.text, self.headers)

    @property
    def learned(self) -> tuple[Content, str] | None:
        """The content and label that the model counts, if it counts this example."""
        if self.text is None or (label := self.label) is None:
            return None
        if self.held:
            counted = (v for v in self.votes if v.label is None or v.reporter not in self.held)
            label = next((vote.label for vote in counted), None)
        return None if label is None else (content_of(self.text, self.headers), label)

    @property
    def reports(self) -> list[tuple[str, str, Sender]]:
        """List (user, label, sender) for each user who received this mail and labelled it."""
        if self.headers is None or self.forgotten:
            return []
        standing = list(takewhile(lambda vote: vote.label is not None, self.votes))
        labels = {user: str(v.label) for v in reversed(standing) if (user := v.reporter)}
        sender = sender_of(self.headers) if labels else None
        return [(user, label, sender) for user, label in labels.items()] if sender else []

    @property
    def spot_check(self) -> Vote | None:
        """The earliest vote that a person gave in a random review, which measures accuracy."""
        # A later vote outranks an earlier one, and so comes before it in `votes`.
        return next((v for v in reversed(self.votes) if v.random and not v.machine), None)

    def with_votes(self, votes: Iterable[Vote]) -> Example | None:
        """Return a copy whose votes are `votes`, or None if `votes` is empty.

        If there are too many, drop the lowest-ranked, first from labellers who have more than one.
        """
        kept = list(votes)
        while len(kept) > (MAX_REPORTS if any(v.own_mail for v in kept) else MAX_VOTES):
            names = [vote.by for vote in kept]
            del kept[max((n for n, by in enumerate(names) if by in names[:n]), default=-1)]
        if not kept:
            return None
        if kept[0].label is not None and kept[0].rank == self.vote.rank:
            return replace(self, votes=tuple(kept))
        return Example(tuple(kept), self.text, self.headers, self.source, self.vector)

    def with_text(self, parts: Parts, source: str | None) -> Example:
        """Return a copy that has this text, and so no longer waits for its message to arrive."""
        vector = self.vector if parts == self.parts else None
        return Example(self.votes, *parts, source or self.source, vector, self.forgotten)


class Kept(NamedTuple):
    """An example with its key: its id, and a `variant` to tell apart messages with the same id."""

    id: str
    variant: str  # empty for the first example with this id
    example: Example

    def as_feedback(self, now_ms: int) -> bytes:
        """Return the example as a feedback record, with its text and its winning vote."""
        example, vote, spot_check = self.example, self.example.vote, self.example.spot_check
        feedback = Feedback(
            self.id,
            example.label,
            content_of(*example.parts) if example.parts else None,
            ts_ms=max(0, min(vote.time, now_ms)),  # the learner would refuse a time in the future
            source=as_source(place_of(example.source)),
            by=vote.by,
            seed=vote.seed,
            machine=vote.machine,
            own_mail=vote.own_mail,
            random=bool(spot_check),
            predicted=spot_check.predicted if spot_check else None,
        )
        return feedback_record(feedback)


def place_of(source: str | None) -> str:
    """Return a stored source as `topic:partition:offset`, without any suffix such as `#1`."""
    return (source or "").partition(GENERATION)[0]


def id_from_content(parts: Parts) -> str:
    """Make the id of an example whose feedback gave none."""
    text, headers = parts
    data = text.encode() + (b"" if headers is None else b"\xff" + headers.encode())
    return "text-" + hashlib.sha256(data).hexdigest()[:32]


def id_hash(id: str) -> str:
    """Hash an id, so that it can be remembered as erased without being stored."""
    return hashlib.blake2b(id.encode(errors="replace"), digest_size=16).hexdigest()
