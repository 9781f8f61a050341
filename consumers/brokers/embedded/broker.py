"""The embedded broker, with its reader, writer and group member."""

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from consumers.brokers.base import (
    MAX_POLL_BYTES,
    Fenced,
    Housekeeping,
    Interrupted,
    Outgoing,
    OutOfRange,
    Partition,
    Positions,
    Record,
    TopicSpec,
)
from consumers.brokers.embedded.housekeeping import EmbeddedHousekeeping
from consumers.brokers.embedded.store import Store, Topic
from consumers.brokers.ranges import warn_if_overtaken
from consumers.brokers.settings import KafkaSettings

_IDLE_INTERVAL_S = 0.02


class EmbeddedBroker:
    """Topics in a local SQLite file, for a pipeline on one machine. Each has one partition."""

    marker_offsets = 0

    def __init__(self, folder: Path, settings: KafkaSettings) -> None:
        self.description = f"{folder} (embedded)"
        self._folder = folder.absolute()
        self._settings = settings
        self._store = self._new_store()
        self.housekeeping: Housekeeping = EmbeddedHousekeeping(self._store)

    def ensure_topics(self, specs: Sequence[TopicSpec]) -> None:
        with self._store.transaction():
            for spec in specs:
                if self._store.topic(spec.name) is None:
                    self._store.create_topic(spec.name)

    def delete_topic(self, topic: str) -> None:
        with self._store.transaction():
            if found := self._store.topic(topic):
                self._store.delete_topic(found)
        self._store.empty_log()

    def delete_group(self, group: str) -> None:
        with self._store.transaction():
            self._store.delete_group(group)

    def topic_id(self, topic: str) -> str | None:
        found = self._store.topic(topic)
        return found.id if found else None

    def max_record_bytes(self, topic: str) -> int:
        return MAX_POLL_BYTES

    def starts(self, topic: str) -> Positions:
        found = self._store.topic(topic)
        return {(topic, 0): found.start} if found else {}

    def ends(self, topic: str, *, stable: bool = False) -> Positions:
        found = self._store.topic(topic)
        return {(topic, 0): found.end} if found else {}

    def offsets_at(self, topic: str, timestamp_ms: int) -> Positions:
        found = self._store.topic(topic)
        return {(topic, 0): self._store.offset_at(found, timestamp_ms)} if found else {}

    def committed(self, group: str, topic: str, anchor: str | None = None) -> Positions:
        offset = self._store.committed(group, topic)
        return {} if offset is None else {(topic, 0): offset}

    def delete_before(self, partition: Partition, offset: int) -> None:
        topic = self._store.existing_topic(partition[0])
        if offset > topic.end:
            raise OutOfRange(f"offset {offset} is past the end of {topic.name}")
        self._store.delete_before(topic, offset)

    def reader(self, positions: Mapping[Partition, int], hopping: bool = False) -> EmbeddedReader:
        return EmbeddedReader(self._new_store(), positions)

    def member(
        self,
        group: str,
        topic: str,
        transactional_id: str,
        start: Positions,
        anchor: str | None = None,
    ) -> EmbeddedMember:
        patience_s = self._settings.session_timeout_s
        offset = start.get((topic, 0))
        return EmbeddedMember(self._new_store(), group, topic, offset, anchor, patience_s)

    def writer(
        self, transactional_id: str | None = None, *, of_labels: bool = False
    ) -> EmbeddedWriter:
        return EmbeddedWriter(self._new_store(), transactional_id)

    def close(self) -> None:
        self._store.close()

    def _new_store(self) -> Store:
        return Store(self._folder, self._settings.connect_timeout_s)


class EmbeddedReader:
    """Reads topics from given offsets. Each poll reads one topic, and the topics take turns."""

    def __init__(self, store: Store, positions: Mapping[Partition, int]) -> None:
        self._store = store
        self._topics: dict[str, Topic | None] = {}  # kept to detect a topic being recreated
        self.seek(positions)

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        self._store.require_in_place()
        return _wait_for_records(self._read, timeout_s, max_records)

    def positions(self) -> Positions:
        return dict(self._positions)

    def seek(self, positions: Mapping[Partition, int]) -> None:
        self._positions = dict(positions)
        self._paused: set[Partition] = set()
        self._topics = {name: self._store.topic(name) for name, _ in positions} | self._topics

    def pause(self, partitions: Iterable[Partition]) -> None:
        self._paused = set(partitions)

    def close(self) -> None:
        self._store.close()

    def _read(self, max_records: int) -> list[Record]:
        for partition, position in self._positions.items():
            topic = None if partition in self._paused else self._topic(partition[0])
            if topic is None or position == topic.end:
                continue
            records = self._store.read(topic, position, max_records)
            if not records or records[0].offset != position:
                raise OutOfRange(f"offset {position} is not in {topic.name}")
            del self._positions[partition]  # moves this topic to the back of the queue
            self._positions[partition] = records[-1].offset + 1
            return records
        return []

    def _topic(self, name: str) -> Topic | None:
        if known := self._topics[name]:
            return self._store.refresh(known)
        self._topics[name] = self._store.topic(name)
        return self._topics[name]


class EmbeddedWriter:
    def __init__(self, store: Store, transactional_id: str | None) -> None:
        self._store = store
        self._id = transactional_id
        if transactional_id is not None:
            with store.transaction():
                self._epoch = store.next_epoch(transactional_id)

    def commit(self, outgoing: Sequence[Outgoing]) -> None:
        self._write(outgoing)

    def append(self, outgoing: Outgoing) -> list[tuple[int, int]]:
        return [(0, offset) for offset in self._write([outgoing])[0]]

    def close(self) -> None:
        self._store.close()

    def _write(self, outgoing: Sequence[Outgoing]) -> list[range]:
        with self._store.transaction():
            if self._id is not None and self._store.epoch(self._id) != self._epoch:
                raise Fenced(f"another writer has taken over the transactional id {self._id}")
            return [self._store.append(records) for records in outgoing]


class _Polled(NamedTuple):
    """How things stood when a member polled a batch, to be checked when it commits."""

    committed: int  # the group's offset
    erasures: int  # how many transactions had erased records so far
    end: int  # the offset after the batch


class EmbeddedMember:
    """One member of a consumer group.

    A commit succeeds only if the group's offset is still where the poll found it, and that alone
    makes delivery exactly once. To avoid working on the same batch, members also take turns: each
    holds a file lock from poll to commit, which is released if its process dies. If the holder
    makes no progress for a session time-out, the others ignore the lock.
    """

    def __init__(
        self,
        store: Store,
        group: str,
        topic: str,
        start: int | None,
        anchor: str | None,
        patience_s: float,
    ) -> None:
        self._store = store
        self._group = group
        self._topic = topic
        self._anchor = anchor
        self._polled: _Polled | None = None
        with store.transaction():
            self._opened = store.existing_topic(topic)
            if store.committed(group, topic) is None:
                store.set_committed(group, topic, self._opened.start if start is None else start)
        self._turn = _Turn(store.folder, f"{group}\0{topic}", patience_s)

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        self._store.require_in_place()
        return _wait_for_records(self._read, timeout_s, max_records)

    def commit(self, outgoing: Sequence[Outgoing]) -> None:
        with self._store.transaction():
            if self._polled is not None:
                self._store.set_committed(self._group, self._topic, self._end_of(self._polled))
            for records in outgoing:
                if self._store.append(records):
                    for writer in filter(None, [self._group, self._anchor]):
                        self._store.add_output(writer, records.topic)
        self._polled = None
        self._turn.release()

    def caught_up(self, ends: Positions) -> bool:
        first = self._store.refresh(self._opened).start
        return max(self._committed(), first) >= ends.get((self._topic, 0), 0)

    def close(self) -> None:
        self._turn.release()
        self._store.close()

    def _end_of(self, polled: _Polled) -> int:
        """Return the offset after a batch, or raise `Interrupted` if it must not be committed."""
        self._store.refresh(self._opened)
        if self._committed() != polled.committed:
            raise Interrupted(f"another member of {self._group} took over this batch")
        if self._store.erasures() != polled.erasures:
            raise Interrupted("a message has been erased, so this batch must be read again")
        return polled.end

    def _committed(self) -> int:
        return self._store.committed(self._group, self._topic) or 0

    def _read(self, max_records: int) -> list[Record]:
        topic = self._store.refresh(self._opened)
        if topic.start == topic.end or (offset := self._committed()) == topic.end:
            return []
        if not self._turn.take(offset):
            return []
        offset = self._committed()  # another member may have committed before we got the lock
        erasures = self._store.erasures()
        records = self._store.read(topic, offset, max_records)
        if records:
            warn_if_overtaken((self._topic, 0), offset, records[0].offset)
            self._polled = _Polled(offset, erasures, records[-1].offset + 1)
        else:
            self._turn.release()
        return records


class _Turn:
    """The file lock by which a group's members take turns."""

    def __init__(self, folder: Path, name: str, patience_s: float) -> None:
        from filelock import FileLock  # slow to import, and only scorers need it

        file = folder / f"group-{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock"
        self._lock, self._patience_s = FileLock(file, mode=0o600, thread_local=False), patience_s
        self._stuck_at: int | None = None
        self._stuck_since = 0.0
        self._holder_frozen = False

    def take(self, offset: int) -> bool:
        """Return True if we get the lock, or if its holder has stayed at `offset` for too long."""
        with suppress(TimeoutError):
            self._lock.acquire(blocking=False)
            self._holder_frozen = False
            return True
        if offset != self._stuck_at:
            self._stuck_at, self._stuck_since = offset, time.monotonic()
        elif time.monotonic() - self._stuck_since > self._patience_s:
            self._holder_frozen = True
        return self._holder_frozen

    def release(self) -> None:
        self._lock.release(force=True)


def _wait_for_records(
    read: Callable[[int], list[Record]], timeout_s: float, max_records: int
) -> list[Record]:
    """Call `read` until it gives records. SQLite cannot announce a write, so this polls."""
    deadline = time.monotonic() + timeout_s
    while not (records := read(max_records)) and (left_s := deadline - time.monotonic()) > 0:
        time.sleep(min(left_s, _IDLE_INTERVAL_S))
    return records
