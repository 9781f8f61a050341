"""Exactly-once consumption in a group.

Each generation of the group starts from nothing: whatever was fetched is dropped, and reading
resumes from the committed offsets, once no open transaction can change them. Offsets are committed
with the generation in which their records were polled, so the broker refuses a member that has been
replaced. A member rejoins only inside `poll`, and the group waits for it, so an ordinary rebalance
never costs a batch.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from consumers.brokers.base import (
    BrokerError,
    Fenced,
    Interrupted,
    Outgoing,
    OutOfRange,
    Positions,
    Record,
)
from consumers.brokers.kafka import admin, topics
from consumers.brokers.kafka.client import Assignment, GroupOffsets, Library
from consumers.brokers.kafka.cluster import Cluster
from consumers.brokers.kafka.reader import KafkaReader
from consumers.brokers.kafka.writer import KafkaWriter
from consumers.brokers.ranges import warn_if_overtaken

_UNSTABLE_RETRY_S = 0.1


class KafkaMember:
    def __init__(
        self,
        library: Library,
        cluster: Cluster,
        writer: KafkaWriter,
        group: str,
        topic: str,
        start: Positions,
    ) -> None:
        self._cluster = cluster
        self._writer = writer
        self._group = group
        self._topic = topic
        self._start = start
        self._assignment: Assignment | None = None
        self._reader: KafkaReader | None = None
        self._committed: Positions = {}
        self._owes_commit = False
        with ExitStack() as opened:
            opened.callback(cluster.close)
            opened.callback(writer.close)
            partitions = topics.require(cluster, topic)
            is_new = not admin.committed(cluster, group, partitions, stable=False)
            self._consumer = library.consumer(group, topic)
            opened.callback(self._consumer.close)
            if is_new and start:  # joining commits `start`, which must outlive an early restart
                self._join(time.monotonic() + cluster.timeout_s)
            self._opened = opened.pop_all()

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        deadline = time.monotonic() + timeout_s
        if self._owes_commit:  # going on would commit past it
            raise Interrupted("the last batch was not committed")
        while reader := self._join(deadline):
            try:
                records = reader.poll(max(deadline - time.monotonic(), 0), max_records)
            except OutOfRange:
                self._reader = None  # retention has overtaken us, and resuming deals with that
                return []
            if records:
                self._owes_commit = True
                return records
            if self._consumer.assignment is self._assignment:
                self.commit([])  # markers passed would otherwise look like lag
                break
        return []

    def commit(self, outgoing: Sequence[Outgoing]) -> None:
        if self._reader is None or self._assignment is None:
            if any(records.values for records in outgoing):
                raise Interrupted(f"group {self._group} is rebalancing")
            return
        moved = dict(self._reader.positions().items() - self._committed.items())
        offsets = GroupOffsets(moved, self._assignment.generation) if moved else None
        try:
            self._writer.commit(outgoing, offsets)
        except Fenced as error:  # the group decides who goes on, and a new member may always try
            raise Interrupted(str(error)) from None
        self._committed.update(moved)
        self._owes_commit = False

    def caught_up(self, ends: Positions) -> bool:
        if self._reader is None or self._consumer.assignment is not self._assignment:
            return False
        return all(at >= ends.get(p, 0) for p, at in self._reader.positions().items())

    def close(self) -> None:
        self._opened.close()

    def _join(self, deadline: float) -> KafkaReader | None:
        """The reader for the current generation, or None if there is none by the deadline."""
        while True:
            if self._consumer.assignment is not self._assignment:
                self._assignment, self._reader = self._consumer.assignment, None
            if self._reader is None and self._assignment is not None:
                self._resume(self._assignment)
            if self._reader is not None:
                return self._reader
            self._consumer.fetch(min(max(deadline - time.monotonic(), 0), _UNSTABLE_RETRY_S))
            if time.monotonic() >= deadline:
                return None

    def _resume(self, assignment: Assignment) -> None:
        committed = admin.committed(self._cluster, self._group, assignment.partitions, stable=True)
        if committed is None:
            return
        firsts = admin.starts(self._cluster, self._topic)
        ends = admin.ends(self._cluster, self._topic)
        positions = {}
        for partition in assignment.partitions:
            if partition not in firsts or partition not in ends:
                raise Interrupted(f"the partitions of {self._topic} have changed")
            wanted = committed.get(partition, self._start.get(partition, firsts[partition]))
            if wanted > ends[partition]:
                raise BrokerError(
                    f"group {self._group} is at offset {wanted} of {self._topic}:{partition[1]},"
                    f" which ends at {ends[partition]}: if the topic was made anew, reset the group"
                )
            warn_if_overtaken(partition, wanted, firsts[partition])
            positions[partition] = max(wanted, firsts[partition])
        self._committed = committed
        self._reader = KafkaReader(self._consumer, positions)
        self.commit([])
