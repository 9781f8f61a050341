"""A consumer group on the embedded broker.

A commit succeeds only if the group's offset is still where the poll found it, and that alone makes
delivery exactly once. So that members do not spoil one another's batches, they also take turns:
a lock is held from poll to commit, and dies with its process. A holder that makes no progress for
a session time-out is taken to be frozen, and ignored.
"""

import hashlib
import sqlite3
import time
from collections.abc import Sequence

from consumers.brokers.base import Interrupted, Outgoing, Positions, Record
from consumers.brokers.embedded.store import Store, is_busy, unusable
from consumers.brokers.embedded.waiting import wait_for_records
from consumers.brokers.ranges import warn_if_overtaken


class EmbeddedMember:
    def __init__(
        self, store: Store, group: str, topic: str, start: int | None, patience_s: float
    ) -> None:
        self._store = store
        self._group = group
        self._topic = topic
        self._polled: tuple[int, int] | None = None  # the group's offset before and after
        with store.transaction():
            first = store.existing_topic(topic).start
            if store.committed(group, topic) is None:
                store.set_committed(group, topic, first if start is None else start)
        self._turn = _Turn(store, f"{group}\0{topic}", patience_s)

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        return wait_for_records(self._read, timeout_s, max_records)

    def commit(self, outgoing: Sequence[Outgoing]) -> None:
        with self._store.transaction():
            if self._polled is not None:
                before, after = self._polled
                if self._committed() != before:
                    raise Interrupted(f"another member of {self._group} took over this batch")
                self._store.set_committed(self._group, self._topic, after)
            for records in outgoing:
                self._store.append(records)
        self._polled = None
        self._turn.release()

    def caught_up(self, ends: Positions) -> bool:
        first = self._store.existing_topic(self._topic).start
        return max(self._committed(), first) >= ends.get((self._topic, 0), 0)

    def close(self) -> None:
        self._turn.close()
        self._store.close()

    def _committed(self) -> int:
        return self._store.committed(self._group, self._topic) or 0

    def _read(self, max_records: int) -> list[Record]:
        topic = self._store.existing_topic(self._topic)
        if topic.start == topic.end or (offset := self._committed()) == topic.end:
            return []
        if not self._turn.take(offset):
            return []
        offset = self._committed()  # the last holder may have moved it
        records = self._store.read(topic, offset, max_records)
        if records:
            warn_if_overtaken((self._topic, 0), offset, records[0].offset)
            self._polled = (offset, records[-1].offset + 1)
        else:
            self._turn.release()
        return records


class _Turn:
    """The write lock of an empty database: portable, and good between threads and processes."""

    def __init__(self, store: Store, name: str, patience_s: float) -> None:
        self._folder = store.folder
        self._patience_s = patience_s
        self._stuck_at: int | None = None
        self._stuck_since = 0.0
        self._holder_frozen = False
        file = store.folder / f"group-{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock"
        try:
            self._db = sqlite3.connect(file, 0, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise unusable(self._folder, error) from error

    def take(self, offset: int) -> bool:
        """Whether this member may read on from the group's `offset`."""
        if self._lock():
            self._holder_frozen = False
            return True
        if offset != self._stuck_at:
            self._stuck_at, self._stuck_since = offset, time.monotonic()
        elif time.monotonic() - self._stuck_since > self._patience_s:
            self._holder_frozen = True
        return self._holder_frozen

    def release(self) -> None:
        self._db.rollback()

    def close(self) -> None:
        self._db.close()

    def _lock(self) -> bool:
        try:
            if not self._db.in_transaction:
                self._db.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            if not is_busy(error):
                raise unusable(self._folder, error) from error
        return self._db.in_transaction
