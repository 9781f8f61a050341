"""The embedded broker, with its reader and writer."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from consumers.brokers.base import (
    MAX_POLL_BYTES,
    Fenced,
    Outgoing,
    OutOfRange,
    Partition,
    Positions,
    Record,
    TopicSpec,
)
from consumers.brokers.embedded.member import EmbeddedMember
from consumers.brokers.embedded.store import Store
from consumers.brokers.embedded.waiting import wait_for_records
from consumers.brokers.settings import KafkaSettings


class EmbeddedBroker:
    def __init__(self, folder: Path, settings: KafkaSettings) -> None:
        self.description = f"{folder} (embedded)"
        self._folder = folder.absolute()
        self._settings = settings
        self._store = self._new_store()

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

    def committed(self, group: str, topic: str) -> Positions:
        offset = self._store.committed(group, topic)
        return {} if offset is None else {(topic, 0): offset}

    def delete_before(self, partition: Partition, offset: int) -> None:
        with self._store.transaction():
            topic = self._store.existing_topic(partition[0])
            if offset > topic.end:
                raise OutOfRange(f"offset {offset} is past the end of {topic.name}")
            self._store.delete_before(topic, offset)
        self._store.empty_log()

    def reader(self, positions: Mapping[Partition, int]) -> "EmbeddedReader":
        return EmbeddedReader(self._new_store(), positions)

    def member(
        self, group: str, topic: str, transactional_id: str, start: Positions
    ) -> EmbeddedMember:
        patience_s = self._settings.session_timeout_s
        return EmbeddedMember(self._new_store(), group, topic, start.get((topic, 0)), patience_s)

    def writer(self, transactional_id: str | None = None) -> "EmbeddedWriter":
        return EmbeddedWriter(self._new_store(), transactional_id)

    def close(self) -> None:
        self._store.close()

    def _new_store(self) -> Store:
        return Store(self._folder, self._settings.connect_timeout_s)


class EmbeddedReader:
    def __init__(self, store: Store, positions: Mapping[Partition, int]) -> None:
        self._store = store
        self._positions = dict(positions)
        self._paused: set[Partition] = set()

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        return wait_for_records(self._read, timeout_s, max_records)

    def positions(self) -> Positions:
        return dict(self._positions)

    def pause(self, partitions: Iterable[Partition]) -> None:
        self._paused = set(partitions)

    def close(self) -> None:
        self._store.close()

    def _read(self, max_records: int) -> list[Record]:
        for partition, position in self._positions.items():
            topic = None if partition in self._paused else self._store.topic(partition[0])
            if topic is None or position == topic.end:
                continue
            records = self._store.read(topic, position, max_records)
            if not records or records[0].offset != position:
                raise OutOfRange(f"offset {position} is not in {topic.name}")
            del self._positions[partition]  # it goes last, so that a busy topic starves no other
            self._positions[partition] = records[-1].offset + 1
            return records
        return []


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
