"""Trimming and erasing on the embedded broker, which has no retention and may be short of disk."""

from collections.abc import Callable, Container, Mapping, Sequence

from consumers.brokers.base import BrokerError, Housekeeping, Partition, Record, Trim
from consumers.brokers.embedded.store import Store
from consumers.brokers.ranges import BATCH

_SPARE_BYTES = 1 << 20  # left free, so that scorers can go on committing


class EmbeddedHousekeeping(Housekeeping):
    """Tracks readers' offsets, trims old records that all have read, and erases unwanted ones."""

    erases_records = True

    def __init__(self, store: Store) -> None:
        self._store = store

    def keep_for(self, reader: str, offsets: Mapping[Partition, int | None]) -> None:
        with self._store.transaction():
            if None not in offsets.values():
                self._store.delete_group(reader)
            for (topic, _), offset in offsets.items():
                if self._store.committed(reader, topic) is None:
                    self._store.set_committed(reader, topic, offset)

    def outputs(self, group: str, anchor: str) -> list[str]:
        return self._store.outputs(group, anchor)

    def trim_before(
        self, topic: str, before_ms: int, ignoring: Container[str | None]
    ) -> Trim | None:
        if (found := self._store.topic(topic)) is None:
            return None
        old = self._store.offset_at(found, before_ms)
        readers = self._store.readers(topic)
        behind = [(at, name) for name, at in readers.items() if at < old and name not in ignoring]
        offset, reader = min(behind, default=(old, None))
        offset = max(offset, found.start)
        return Trim(topic, offset, offset - found.start, old - offset, reader)

    def erase(
        self, topics: Sequence[str], is_unwanted: Callable[[Record], bool], value: bytes
    ) -> None:
        store, searched = self._store, dict.fromkeys(topics, 0)
        for _ in range(2):  # the second pass finds copies that scorers made during the first
            unwanted = []
            for topic in filter(None, map(store.topic, topics)):
                while searched[topic.name] < topic.end and (
                    records := store.read(topic, searched[topic.name], BATCH)
                ):
                    unwanted += [(topic, r.offset) for r in records if is_unwanted(r)]
                    searched[topic.name] = records[-1].offset + 1
            if unwanted:
                with store.transaction():
                    store.overwrite(unwanted, value)

    def require_room(self, size: int, to_scrub: bool = False) -> None:
        needed = size + to_scrub * self._store.size() + _SPARE_BYTES
        if (free := self._store.free_bytes()) < needed:
            raise BrokerError(
                f"that needs {needed / 1e6:,.1f} MB of free space in {self._store.folder}, which "
                f"has {free / 1e6:,.1f} MB"
            )

    def scrub(self) -> None:
        self.require_room(0, to_scrub=True)
        self._store.vacuum()
