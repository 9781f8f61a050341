"""The interface that wraps a Kafka client library, and helpers for the two wrappers.

No call waits for ever. A wrapper raises its library's own exceptions, and callers turn those into
a `BrokerError` by working inside `Client.errors`.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, suppress
from fnmatch import fnmatch
from typing import Any, NamedTuple, Protocol

from consumers.brokers.base import OutgoingRow, Partition, Positions, Record
from consumers.brokers.settings import KafkaSettings
from stream_nb.errors import SettingsError

log = logging.getLogger(__name__)

BATCH_BYTES = 256 << 10  # a larger record is sent in a batch of its own
CLOSE_TIMEOUT_S = 2.0
METADATA_MAX_AGE_MS = 30_000  # how soon a group notices added partitions
FIRST, END = -2, -1  # special timestamps that ask Kafka for a partition's first or end offset

# Exactly-once delivery needs these options, so users cannot change them.
CONSUMER_RULES = {"enable.auto.commit": False, "isolation.level": "read_committed"}
PRODUCER_RULES = {"acks": "all", "enable.idempotence": True}


class ClusterInfo(NamedTuple):
    id: str
    brokers: dict[int, str]  # the address of each live broker, by broker id


class TopicInfo(NamedTuple):
    id: str
    partitions: list[Partition]
    replicas: int  # the fewest that any partition has


class Committed(NamedTuple):
    offset: int
    metadata: str  # the note that was committed with the offset


Offsets = dict[Partition, Committed]


class Assignment(NamedTuple):
    """The partitions given to one member of a group. Each rebalance makes a new `Assignment`."""

    partitions: list[Partition]
    generation: Any  # the library's group metadata, which is passed to `send_offsets`


class ClientConsumer(Protocol):
    """Fetches records, from given partitions or as a member of a group."""

    assignment: Assignment | None  # None during a rebalance; only `fetch` changes it

    def subscribe(self, topic: str) -> None: ...

    def start(self, positions: Positions) -> None:
        """Read from these positions. After a rebalance, nothing is read until this is called."""

    def fetch(self, timeout_s: float, max_records: int) -> tuple[list[Record], Positions]:
        """Return the records that have arrived, if any, and the positions after them."""

    def pause(self, partitions: AbstractSet[Partition]) -> None:
        """Stop fetching these partitions, and resume all others."""

    def close(self) -> None: ...


class ClientProducer(Protocol):
    """Sends records, and offers each step of a transaction."""

    def fence(self) -> None:
        """Take the transactional id from its earlier holder."""

    def begin(self) -> None: ...

    def send(
        self, topic: str, rows: Iterable[OutgoingRow], places: list[tuple[int, int]] | None
    ) -> None:
        """Queue records. By the end of `flush`, `places` holds each one's partition and offset."""

    def flush(self) -> None:
        """Wait until everything sent is stored. Time out only if the broker stops answering."""

    def send_offsets(self, offsets: Offsets, generation: Any) -> None: ...

    def commit(self) -> None: ...

    def close(self) -> None:
        """Close the producer, after trying briefly to abort any unfinished transaction."""


class Client(Protocol):
    """An admin client, which any thread may use. It also opens consumers and producers."""

    def errors(self, action: str) -> AbstractContextManager[None]:
        """Turn the library's exceptions into a `BrokerError` that begins "cannot `action`"."""

    def cluster(self) -> ClusterInfo: ...

    def topic(self, name: str) -> TopicInfo: ...

    def config(self, kind: str, name: str) -> dict[str, str]: ...

    def create_topic(
        self, name: str, partitions: int, replicas: int, config: dict[str, str], dry_run: bool
    ) -> None: ...

    def delete_topic(self, name: str) -> None: ...

    def delete_before(self, partition: Partition, offset: int) -> None: ...

    def offsets_at(self, partitions: list[Partition], timestamp_ms: int, stable: bool) -> Positions:
        """Return each partition's first offset at or after a time, or a negative number if none."""

    def delete_group(self, group: str) -> None: ...

    def group_offsets(
        self, group: str, partitions: list[Partition], stable: bool, timeout_s: float
    ) -> Offsets:
        """Return a group's offsets. With `stable`, wait for transactions that may change them."""

    def consumer(self, group: str | None, hopping: bool = False) -> ClientConsumer: ...

    def producer(
        self, transactional_id: str | None, timeout_s: float, *, places: bool
    ) -> ClientProducer:
        """Open a producer. With `places`, it can report each record's partition and offset."""

    def close(self) -> None: ...


def shared_options(settings: KafkaSettings) -> dict[str, Any]:
    """Return the options for both libraries, named as in Kafka's Java client."""
    session_ms = int(settings.session_timeout_s * 1000)
    return {
        "allow.auto.create.topics": False,
        "batch.size": BATCH_BYTES,
        "client.id": "stream-nb",
        "compression.type": "lz4",
        "fetch.max.bytes": 8 << 20,
        "heartbeat.interval.ms": min(session_ms // 4, 1000),
        "reconnect.backoff.max.ms": 1000,
        "sasl.mechanism": settings.sasl and settings.sasl.mechanism,
        "security.protocol": settings.security_protocol,
        "session.timeout.ms": session_ms,
    }


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def on_daemon_thread[T](call: Callable[[], T]) -> Future[T]:
    """Run `call` on a daemon thread, so that a call that hangs cannot keep the process alive."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="kafka-call", daemon=True).start()
    return result


def result_of[T](future: Future[T], timeout_s: float, watch: Callable[[], object] = tuple) -> T:
    """Wait for a result or raise `TimeoutError`. `watch` is called meanwhile, and may raise."""
    deadline = time.monotonic() + timeout_s
    while not wait([future], 0.05).done and time.monotonic() < deadline:
        watch()
    return future.result(0)


def within[T](timeout_s: float, call: Callable[[], T]) -> T:
    """Limit a call's time. With the broker down, some calls of either client never return."""
    return result_of(on_daemon_thread(call), timeout_s)


def close_soon(close: Callable[[], object]) -> None:
    with suppress(Exception):  # nothing can be done about a client that fails to close
        within(CLOSE_TIMEOUT_S + 0.5, close)


class ThrottleLog:
    """Warns that a quota is holding the client back, at most twice a minute."""

    def __init__(self) -> None:
        self._quiet_until = 0.0

    def note(self, delay_s: float) -> None:
        if delay_s and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 30
            log.warning("a Kafka quota is throttling this client, by %.1f s a request", delay_s)


def refuse_reserved(table: str, options: Mapping[str, object], reserved: Sequence[str]) -> None:
    """Refuse the options that we set ourselves. The error shows no value, which may be secret."""
    for name in options:
        if any(fnmatch(name.removeprefix("topic."), pattern) for pattern in reserved):
            raise SettingsError(
                f"kafka.{table}: {name} cannot be set here; stream-nb's guarantees rest on it,"
                " or it has a setting of its own under [kafka]"
            )
