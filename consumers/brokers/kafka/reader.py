"""Hands out what a consumer has fetched, in polls of bounded size.

Pausing happens here, not in the client, where it throws fetched records away and resuming waits
for the fetch in flight. The client is only told once a paused partition has piled up.
"""

import time
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate, groupby
from operator import itemgetter

from consumers.brokers.base import MAX_POLL_BYTES, Partition, Positions, Record
from consumers.brokers.kafka.client import Consumer


class KafkaReader:
    def __init__(self, consumer: Consumer, positions: Mapping[Partition, int]) -> None:
        self._consumer = consumer
        self._assignment = consumer.assignment
        self._fetched = dict(positions)
        self._backlogs: dict[Partition, _Backlog] = {}  # none is empty
        self._pile_bytes = MAX_POLL_BYTES // max(len(positions), 2)
        self._paused: set[Partition] = set()
        self._held: set[Partition] = set()
        consumer.start(dict(positions))

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        deadline = time.monotonic() + timeout_s
        while self._backlogs.keys() <= self._paused:
            self._hold_piles()
            records, positions = self._consumer.fetch(max(deadline - time.monotonic(), 0))
            if self._consumer.assignment is not self._assignment:
                return []  # the group has moved on, and its member will make a new reader
            for partition, run in groupby(records, itemgetter(0, 1)):
                self._backlogs.setdefault(partition, _Backlog()).add(list(run))
            moved = not positions.items() <= self._fetched.items()
            self._fetched.update(positions)
            # Passing a marker is news too: the caller may be waiting to reach an end offset.
            if (moved and not records) or time.monotonic() >= deadline:
                break
        return self._take(max_records)

    def positions(self) -> Positions:
        return self._fetched | {
            p: backlog.records[0].offset for p, backlog in self._backlogs.items()
        }

    def pause(self, partitions: Iterable[Partition]) -> None:
        self._paused = set(partitions)

    def close(self) -> None:
        self._consumer.close()

    def _take(self, max_records: int) -> list[Record]:
        taken: list[Record] = []
        room_bytes = MAX_POLL_BYTES
        for partition in [p for p in self._backlogs if p not in self._paused]:
            if len(taken) == max_records or room_bytes <= 0:
                break
            backlog = self._backlogs.pop(partition)
            size_before = backlog.size
            taken += backlog.take(max_records - len(taken), room_bytes)
            room_bytes -= size_before - backlog.size
            if backlog.records:
                self._backlogs[partition] = backlog  # at the back, so that partitions take turns
        self._hold_piles()
        return taken

    def _hold_piles(self) -> None:
        held = {
            partition
            for partition, backlog in self._backlogs.items()
            if (partition in self._paused and backlog.size > self._pile_bytes)
            or (partition in self._held and backlog.size > self._pile_bytes // 2)
        }
        if held != self._held:
            self._held = held
            self._consumer.hold(held)


class _Backlog:
    """One partition's records that are fetched but not yet returned."""

    _OVERHEAD_BYTES = 100  # so that a pile of empty records also counts

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._totals = [0]  # the bytes before each record, and after the last

    @property
    def size(self) -> int:
        return self._totals[-1] - self._totals[0]

    def add(self, records: list[Record]) -> None:
        overhead = self._OVERHEAD_BYTES
        sizes = [len(record.value or b"") + overhead for record in records]
        self._totals += accumulate(sizes, initial=self._totals.pop())
        self.records += records

    def take(self, max_records: int, max_bytes: int) -> list[Record]:
        """At least one record, however large."""
        fitting = bisect_right(self._totals, self._totals[0] + max_bytes)
        count = min(max_records, fitting, len(self.records))
        taken = self.records[:count]
        del self.records[:count], self._totals[:count]
        return taken
