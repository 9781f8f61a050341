"""Reading from Kafka: from given offsets, or exactly once as a member of a group."""

import time
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, groupby
from operator import itemgetter

from consumers.brokers.base import (
    MAX_POLL_BYTES,
    BrokerError,
    Fenced,
    Interrupted,
    Outgoing,
    OutOfRange,
    Partition,
    Positions,
    Record,
    made_again,
)
from consumers.brokers.kafka.client import Assignment, ClientConsumer, Committed
from consumers.brokers.kafka.cluster import KafkaCluster
from consumers.brokers.kafka.producer import KafkaWriter
from consumers.brokers.ranges import warn_if_overtaken

_FETCH_RECORDS = 10_000
_IDLE_CHECK_S = 2.0
_JOIN_STEP_S = 0.1
_ANCHOR_EVERY_S = 60


class KafkaReader:
    """Hands out what a consumer has fetched, in polls of bounded size.

    A paused partition's records are held here, because pausing the client would throw them away and
    make resuming slow. The client is paused only once those records have piled up.
    """

    def __init__(
        self,
        cluster: KafkaCluster,
        consumer: ClientConsumer,
        positions: Mapping[Partition, int],
        topic_ids: dict[str, str],
    ) -> None:
        self._cluster = cluster
        self._consumer = consumer
        self._assignment = consumer.assignment
        self._topic_ids = topic_ids
        self._checked_at = time.monotonic()
        self.seek(positions)

    def seek(self, positions: Mapping[Partition, int]) -> None:
        for topic in {topic for topic, _ in positions} - self._topic_ids.keys():
            self._topic_ids[topic] = self._cluster.existing_topic(topic).id
        self._fetched = dict(positions)
        self._backlogs: dict[Partition, _Backlog] = {}  # only for partitions that have records
        self._pile_bytes = MAX_POLL_BYTES // max(len(positions), 2)
        self._paused: set[Partition] = set()
        self._piled_up: set[Partition] = set()
        self._action = f"read {', '.join(sorted({topic for topic, _ in positions}))}"
        with self._cluster.client.errors(self._action):
            self._consumer.start(dict(positions))

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        deadline = time.monotonic() + timeout_s
        while self._backlogs.keys() <= self._paused:
            self._pause_piles()
            records, positions = self._fetch(max(deadline - time.monotonic(), 0), max_records)
            if self._consumer.assignment is not self._assignment:
                return []  # the group has rebalanced, so `KafkaMember` will make a new reader
            moved = {topic for (topic, _), _ in positions.items() - self._fetched.items()}
            if time.monotonic() > self._checked_at + _IDLE_CHECK_S:
                self._check_ids(self._topic_ids)  # this also fails if the cluster has gone
                self._checked_at = time.monotonic()
            else:
                self._check_ids(moved)
            for partition, run in groupby(records, itemgetter(0, 1)):
                self._backlogs.setdefault(partition, _Backlog()).add(list(run))
            self._fetched.update(positions)
            # Also return if the position moved past a transaction marker and no record came,
            # since the caller may be waiting for that position.
            if (moved and not records) or time.monotonic() >= deadline:
                break
        return self._take(max_records)

    def positions(self) -> Positions:
        return self._fetched | {p: held.records[0].offset for p, held in self._backlogs.items()}

    def pause(self, partitions: Iterable[Partition]) -> None:
        self._paused = set(partitions)

    def close(self) -> None:
        self._consumer.close()

    def _fetch(self, timeout_s: float, max_records: int) -> tuple[list[Record], Positions]:
        try:
            with self._cluster.client.errors(self._action):
                return self._consumer.fetch(timeout_s, max(max_records, _FETCH_RECORDS))
        except OutOfRange:
            self._check_ids(self._topic_ids)
            raise

    def _check_ids(self, topics: Iterable[str]) -> None:
        """Raise if a topic has been recreated, since the client would keep its old offsets."""
        for topic in topics:
            if self._cluster.existing_topic(topic).id != self._topic_ids[topic]:
                raise made_again(topic)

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
                self._backlogs[partition] = backlog  # put last, so that partitions take turns
        self._pause_piles()
        return taken

    def _pause_piles(self) -> None:
        """Stop fetching a paused partition whose backlog is full, until it is half empty."""
        piled_up = {
            partition
            for partition, backlog in self._backlogs.items()
            if (partition in self._paused and backlog.size > self._pile_bytes)
            or (partition in self._piled_up and backlog.size > self._pile_bytes // 2)
        }
        if piled_up != self._piled_up:
            self._piled_up = piled_up
            with self._cluster.client.errors(self._action):
                self._consumer.pause(piled_up)


class _Backlog:
    """One partition's records that are fetched but not yet returned."""

    _OVERHEAD_BYTES = 100  # added to each record's size, so that empty records count too

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._totals = [0]  # running total of the records' sizes; one more item than `records`

    @property
    def size(self) -> int:
        return self._totals[-1] - self._totals[0]

    def add(self, records: list[Record]) -> None:
        overhead = self._OVERHEAD_BYTES
        sizes = [len(record.value or b"") + overhead for record in records]
        self._totals += accumulate(sizes, initial=self._totals.pop())
        self.records += records

    def take(self, max_records: int, max_bytes: int) -> list[Record]:
        """Remove and return the first records. At least one is taken, however large."""
        fitting = bisect_right(self._totals, self._totals[0] + max_bytes)
        count = min(max_records, fitting, len(self.records))
        taken = self.records[:count]
        del self.records[:count], self._totals[:count]
        return taken


class KafkaMember:
    """Exactly-once consumption in a group.

    A rebalance begins a new generation of the group. Whatever was fetched is dropped, and reading
    resumes from the committed offsets, once no open transaction can change them. Offsets are
    committed with the generation in which their records were polled, so the broker refuses a member
    that has been replaced. A member rejoins only inside `poll`, after its last commit has ended,
    and the group waits for the member. So an ordinary rebalance never makes it redo a batch.
    """

    def __init__(
        self,
        cluster: KafkaCluster,
        writer: KafkaWriter,
        group: str,
        topic: str,
        start: Positions,
        anchor: str | None,
    ) -> None:
        self._cluster, self._writer = cluster, writer
        self._group, self._topic, self._start = group, topic, start
        self._anchor, self._anchor_due = anchor, 0.0
        self._assignment: Assignment | None = None
        self._reader: KafkaReader | None = None
        self._committed: Positions = {}
        self._owes_commit = False
        self._action = f"read {topic} in group {group}"
        with ExitStack() as opened, cluster.client.errors(self._action):
            opened.callback(writer.close)
            self._topic_id = cluster.existing_topic(topic).id
            is_new = not cluster.committed(group, topic, anchor)
            self._consumer = cluster.client.consumer(group)
            opened.callback(self._consumer.close)
            self._consumer.subscribe(topic)
            if is_new and start:  # joining commits the `start` offsets, so they survive a restart
                self._join(time.monotonic() + cluster.timeout_s)
            self._opened = opened.pop_all()

    def poll(self, timeout_s: float, max_records: int) -> list[Record]:
        deadline = time.monotonic() + timeout_s
        if self._owes_commit:  # polling on would commit offsets past a batch that was not written
            raise Interrupted("the last batch was not committed")
        while reader := self._join(deadline):
            try:
                records = reader.poll(max(deadline - time.monotonic(), 0), max_records)
            except OutOfRange:
                # Retention deleted unread records. The next poll opens a new reader past them.
                self._reader = None
                return []
            if records:
                self._owes_commit = True
                return records
            if self._consumer.assignment is self._assignment:
                self.commit([])  # commit past any transaction markers, or they would look like lag
                break
        return []

    def commit(self, outgoing: Sequence[Outgoing]) -> None:
        if self._reader is None or self._assignment is None:
            if any(records.values for records in outgoing):
                raise Interrupted(f"group {self._group} is rebalancing")
            return
        moved = dict(self._reader.positions().items() - self._committed.items())
        metadata = self._cluster.offset_metadata(self._topic, self._topic_id)
        offsets = {p: Committed(at, metadata) for p, at in (moved | self._anchoring()).items()}
        try:
            self._writer.commit(outgoing, offsets, self._assignment.generation)
        except Fenced as error:  # not fatal here: the member can always rejoin its group
            raise Interrupted(str(error)) from None
        self._committed.update(moved)
        self._owes_commit = False

    def caught_up(self, ends: Positions) -> bool:
        if self._reader is None or self._consumer.assignment is not self._assignment:
            return False
        return all(at >= ends.get(p, 0) for p, at in self._reader.positions().items())

    def close(self) -> None:
        self._opened.close()

    def _anchoring(self) -> Positions:
        """Once a minute, return an offset to commit on `anchor`, a topic that is never deleted.

        That offset keeps the group from looking new if the topic that it reads is recreated.
        """
        if self._anchor is None or time.monotonic() < self._anchor_due:
            return {}
        self._anchor_due = time.monotonic() + _ANCHOR_EVERY_S
        return self._cluster.ends(self._anchor)  # its end, so that monitoring tools show no lag

    def _join(self, deadline: float) -> KafkaReader | None:
        """Return the reader for the group's current generation, or None at the deadline."""
        while True:
            if self._consumer.assignment is not self._assignment:
                self._assignment, self._reader = self._consumer.assignment, None
            if self._reader is None and self._assignment is not None:
                self._resume(self._assignment)
            if self._reader is not None:
                return self._reader
            with self._cluster.client.errors(self._action):
                self._consumer.fetch(min(max(deadline - time.monotonic(), 0), _JOIN_STEP_S), 1)
            if time.monotonic() >= deadline:
                self._cluster.existing_topic(self._topic)  # fails if the cluster has gone
                return None

    def _resume(self, assignment: Assignment) -> None:
        """Open a reader at the group's offsets, unless a transaction may still change them."""
        cluster, topic = self._cluster, self._topic
        offsets = cluster.stable_offsets(self._group, assignment.partitions, cluster.timeout_s / 4)
        if offsets is None:
            cluster.committed(self._group, topic)  # fails if the coordinator is not to be found
            return
        firsts, ends = cluster.starts(topic), cluster.ends(topic)
        if cluster.topic_id(topic) != self._topic_id:
            raise made_again(topic)
        earlier = cluster.of_earlier_topic(offsets, topic, self._topic_id)
        committed = {p: at.offset for p, at in offsets.items() if p not in earlier}
        positions = {}
        for partition in assignment.partitions:
            if partition not in firsts or partition not in ends:
                raise Interrupted(f"the partitions of {topic} have changed")
            wanted = committed.get(partition, self._start.get(partition, firsts[partition]))
            if wanted > ends[partition]:
                raise BrokerError(
                    f"group {self._group} is at offset {wanted} of {topic}:{partition[1]}, which"
                    f" ends at {ends[partition]}: if the topic has lost records, reset the group"
                )
            warn_if_overtaken(partition, wanted, firsts[partition])
            positions[partition] = max(wanted, firsts[partition])
        self._committed = committed
        self._reader = KafkaReader(cluster, self._consumer, positions, {topic: self._topic_id})
        self.commit([])
