"""What a Kafka client library must do for us. Its failures arrive as `BrokerError`."""

from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from typing import Any, NamedTuple, Protocol

from consumers.brokers.base import Outgoing, Partition, Positions, Record

BATCH_BYTES = 256 << 10  # a larger record travels alone
CLOSE_TIMEOUT_S = 2.0
MAX_POLL_INTERVAL_MS = 300_000
METADATA_MAX_AGE_MS = 30_000  # how soon a group notices added partitions


class Assignment(NamedTuple):
    """A member's share of a topic. Each generation of the group makes a new object."""

    partitions: list[Partition]
    generation: Any  # the client's own proof of membership


class GroupOffsets(NamedTuple):
    offsets: Positions
    generation: Any


class Consumer(Protocol):
    assignment: Assignment | None  # None between generations; it changes only inside `fetch`

    def start(self, positions: Positions) -> None:
        """Read from here. A group member reads nothing of a new assignment until this is called."""

    def fetch(self, timeout_s: float) -> tuple[list[Record], Positions]:
        """What has arrived, and the positions it leads to. It may return early with nothing."""

    def hold(self, partitions: AbstractSet[Partition]) -> None:
        """Stop fetching exactly these partitions."""

    def close(self) -> None: ...


class Producer(Protocol):
    stored: list[tuple[int, int]] | None  # if set, filled with each partition and offset

    def commit(self, outgoing: Sequence[Outgoing], offsets: GroupOffsets | None) -> None:
        """Store everything: in one transaction, if the producer has a transactional id."""

    def close(self) -> None:
        """Abort an unfinished transaction, if the broker answers soon."""


class Library(Protocol):
    def consumer(self, group: str | None = None, topic: str | None = None) -> Consumer:
        """With a group, a member subscribed to `topic`."""

    def producer(self, transactional_id: str | None, transaction_timeout_s: float) -> Producer: ...
