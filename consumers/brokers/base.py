"""The interface that both Kafka and the embedded broker implement.

Readers see only committed records. Kafka ends each transaction with a marker, which takes up an
offset but is never returned. So "caught up" means `position >= end`, not "the last record came".

A reader or member belongs to the topics that existed when it opened. If one is deleted and made
again, it raises `Interrupted` rather than return a record of the new topic.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import NamedTuple, Protocol

from stream_nb.errors import StreamNBError

Partition = tuple[str, int]
Positions = dict[Partition, int]  # the next offset to read
Headers = Sequence[tuple[str, bytes | None]]
# A record to write: its value, key, headers and timestamp.
OutgoingRow = tuple[bytes | None, bytes | None, Headers | None, int | None]

MAX_POLL_BYTES = 32 << 20  # roughly the most that one poll returns
RECORD_BYTES = 1_000_000  # a record of this size always fits Kafka's default size limit


class BrokerError(StreamNBError):
    """A broker's refusal, such as of a password. Unless it is `Interrupted`, retrying is no use."""


class Interrupted(BrokerError):
    """A time-out, an outage or a rebalance. A commit may or may not have happened.

    Close the reader, member or writer, open new ones, and resume from what is committed.
    """


class Fenced(BrokerError):
    """Another writer has certainly taken over this transactional id."""


class TooLarge(BrokerError):
    """A record is larger than its topic allows."""


class OutOfRange(BrokerError):
    """A reader's position is no longer, or not yet, in its partition."""


@contextmanager
def if_allowed() -> Iterator[None]:
    """Skip the rest of a block if the broker refuses access. An outage is still raised."""
    try:
        yield
    except Interrupted:
        raise
    except BrokerError:
        pass


def made_again(topic: str) -> Interrupted:
    return Interrupted(f"topic {topic} has been deleted, or made again")


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None

    @property
    def source(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


class Outgoing(NamedTuple):
    """Records to write to one topic, held as columns because a scorer makes thousands at once."""

    topic: str
    values: Sequence[bytes | None]
    keys: Sequence[bytes | None] | None = None
    headers: Headers = ()  # the same on every record
    timestamps_ms: Sequence[int] | None = None  # None means the time of writing
    # Headers for each record, in place of `headers`.
    record_headers: Sequence[Headers | None] | None = None

    def rows(self) -> Iterator[OutgoingRow]:
        return zip(
            self.values,
            self.keys or repeat(None),
            self.record_headers or repeat(self.headers),
            self.timestamps_ms or repeat(None),
            strict=False,
        )


class TopicSpec(NamedTuple):
    name: str
    partitions: int
    permanent: bool  # the topic needs one partition, unlimited retention and no compaction


class Reader(Protocol):
    """Reads given partitions from given offsets. It joins no group and commits nothing."""

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        """Return as soon as there are records, which are in order within each partition.

        The list may be empty before the time-out, as when only a transaction marker was read.
        """

    def positions(self) -> Positions:
        """Return the next offset to read in each partition."""

    def seek(self, positions: Mapping[Partition, int]) -> None:
        """Replace the partitions being read, and their offsets. This also ends any pause."""

    def pause(self, partitions: Iterable[Partition]) -> None:
        """Pause exactly these partitions, and resume all others."""

    def close(self) -> None: ...


class Member(Protocol):
    """One member of a consumer group, with its own transactional writer.

    Calls alternate: every `poll` that returns records is followed by one `commit`.
    """

    def poll(self, timeout_s: float, max_records: int) -> list[Record]: ...

    def commit(self, outgoing: Sequence[Outgoing]) -> None:
        """Write `outgoing` and the offsets past the last poll: both or neither."""

    def caught_up(self, ends: Positions) -> bool:
        """Tell whether the group is stable and this member's partitions have reached `ends`."""

    def close(self) -> None: ...


class Writer(Protocol):
    def commit(self, outgoing: Sequence[Outgoing]) -> None:
        """Return once every record is stored. A transactional writer stores all or none."""

    def append(self, outgoing: Outgoing) -> list[tuple[int, int]]:
        """Commit, and say where each record was stored: its partition's number and its offset."""

    def close(self) -> None: ...


class Trim(NamedTuple):
    """The old records that may be deleted from a topic with one partition."""

    topic: str
    offset: int  # the offset of the first record to keep
    deleted: int
    unread: int  # how many records are old enough to delete, but `reader` has yet to read
    reader: str | None


class Housekeeping:
    """Trims and erases a broker's records for `compact` and `erase`.

    This class does nothing, which is right for Kafka: it has its own retention, looks after its
    own disks, and cannot change a record.
    """

    erases_records = False

    def keep_for(self, reader: str, offsets: Mapping[Partition, int | None]) -> None:
        """Store a reader's offsets, so that records it has yet to read are not trimmed.

        Empty `offsets` remove the reader. An offset of None leaves a stored offset as it is; if
        none is stored, the whole topic is kept until the reader commits one.
        """

    def outputs(self, group: str, anchor: str) -> list[str]:
        """List the topics written to by this group, or by any other group of the same pipeline.

        `anchor` identifies the pipeline: it is the journal topic, as passed to `Broker.member`.
        """
        return []

    def trim_before(
        self, topic: str, before_ms: int, ignoring: Container[str | None]
    ) -> Trim | None:
        """Find the records older than `before_ms` that every reader not in `ignoring` has read."""
        return None

    def erase(
        self, topics: Sequence[str], is_unwanted: Callable[[Record], bool], value: bytes
    ) -> None:
        """Overwrite each unwanted record with `value`, and remove its key and headers."""

    def require_room(self, size: int, to_scrub: bool = False) -> None:
        """Raise unless the disk has `size` bytes free, plus what `scrub` needs if `to_scrub`."""

    def scrub(self) -> None:
        """Rewrite the broker's files, so that they keep no trace of what was deleted or erased."""


class Broker(Protocol):
    """One thread's broker connection. Opening it raises `Interrupted` if no broker answers."""

    description: str  # for logs: the address and the client in use, and no secret
    marker_offsets: int  # how many offsets the end of a transaction takes in each partition
    housekeeping: Housekeeping

    def ensure_topics(self, specs: Sequence[TopicSpec]) -> None:
        """Create any missing topics. Raise if a `permanent` one is set up to delete records."""

    def delete_topic(self, topic: str) -> None:
        """Remove a topic, if it exists, with its records."""

    def delete_group(self, group: str) -> None:
        """Remove a group that has no members, if it exists, with its offsets."""

    def topic_id(self, topic: str) -> str | None:
        """Return an id that changes if the topic is recreated, or None if there is no topic."""

    def max_record_bytes(self, topic: str) -> int:
        """Return the limit on a record's key, value and headers together."""

    def starts(self, topic: str) -> Positions:
        """Return the first offset still held in each partition, or nothing if there is no topic."""

    def ends(self, topic: str, *, stable: bool = False) -> Positions:
        """Return each partition's end offset. With `stable`, stop at any open transaction."""

    def offsets_at(self, topic: str, timestamp_ms: int) -> Positions:
        """Return each partition's first offset at or after a time, or else its end."""

    def committed(self, group: str, topic: str, anchor: str | None = None) -> Positions:
        """Return a group's offsets, for the partitions that have one.

        If the topic has been deleted and recreated since, return the new topic's start. To detect
        this on Kafka, pass the same `anchor` topic that was given to `member`.
        """

    def delete_before(self, partition: Partition, offset: int) -> None:
        """Delete a partition's first records. Kafka frees their space later."""

    def reader(self, positions: Mapping[Partition, int], hopping: bool = False) -> Reader:
        """Open a reader. Set `hopping` if it will `seek` often, so that it fetches little ahead."""

    def member(
        self,
        group: str,
        topic: str,
        transactional_id: str,
        start: Positions,
        anchor: str | None = None,
    ) -> Member:
        """Join a consumer group, to read `topic`.

        A partition with no committed offset is read from its offset in `start`, or from its first
        record if `start` omits it.


        If `topic` is deleted and recreated, Kafka drops the group's offsets in it, and the group
        would look new. So the group also commits an offset on `anchor`, a topic that is never
        deleted, with a note of which `topic` it was reading.
        """

    def writer(self, transactional_id: str | None = None, *, of_labels: bool = False) -> Writer:
        """Open a writer. Any earlier writer with this transactional id can no longer commit.

        Set `of_labels` for a writer of label records. Its transactions time out sooner, because an
        open transaction hides all later labels from readers. Such a writer cannot `append`.
        """

    def close(self) -> None: ...
