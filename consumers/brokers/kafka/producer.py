"""Writing to Kafka, in a transaction or without one."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from consumers.brokers.base import BrokerError, Fenced, Interrupted, Outgoing, OutgoingRow, TooLarge
from consumers.brokers.kafka.client import BATCH_BYTES, Offsets
from consumers.brokers.kafka.cluster import KafkaCluster
from consumers.brokers.kafka.errors import NO_ANSWER, Denied, Missing

_FRAMING_BYTES = 24  # an upper bound on the bytes that Kafka adds to each record or header


class KafkaWriter:
    """Commits records, and a group's offsets with them. After a failure it must be replaced."""

    def __init__(
        self,
        cluster: KafkaCluster,
        transactional_id: str | None,
        timeout_s: float,
        places: bool = True,
    ) -> None:
        self._cluster = cluster
        self._transactional = transactional_id is not None
        self._timeout_s = timeout_s
        self._limits: dict[str, int] = {}
        self._failure: BrokerError | None = None
        with cluster.client.errors("start a producer"):
            self._producer = cluster.client.producer(transactional_id, timeout_s, places=places)
        if self._transactional:
            try:
                with cluster.client.errors(f"write as {transactional_id}"):
                    self._producer.fence()
            except BrokerError:
                self.close()
                raise

    def commit(
        self,
        outgoing: Sequence[Outgoing],
        offsets: Offsets | None = None,
        generation: Any = None,
        places: list[tuple[int, int]] | None = None,
    ) -> None:
        if self._failure is not None:  # records left by the failed attempt must never be committed
            raise self._failure
        outgoing = [records for records in outgoing if records.values]
        if not outgoing and not offsets:
            return
        topics = {records.topic for records in outgoing}
        for topic in topics - self._limits.keys():
            self._look_up(topic)
        began, producer = time.monotonic(), self._producer
        try:
            with self._cluster.client.errors(f"commit to {', '.join(sorted(topics)) or 'a group'}"):
                if self._transactional:
                    producer.begin()
                for records in outgoing:
                    self._send(records, places)
                producer.flush()
                if offsets:
                    producer.send_offsets(offsets, generation)
                if self._transactional:
                    producer.commit()
        except BrokerError as error:
            self._failure = error  # set first, in case `_explain` raises
            self._failure = self._explain(error, outgoing, time.monotonic() - began)
            raise self._failure from None

    def append(self, outgoing: Outgoing) -> list[tuple[int, int]]:
        places: list[tuple[int, int]] = []
        self.commit([outgoing], places=places)
        return places

    def close(self) -> None:
        self._producer.close()

    def _look_up(self, topic: str) -> None:
        try:
            self._cluster.existing_topic(topic)
        except Missing as error:
            raise BrokerError(str(error)) from None
        self._limits[topic] = self._cluster.max_record_bytes(topic)

    def _send(self, outgoing: Outgoing, places: list[tuple[int, int]] | None) -> None:
        """Send records. A topic's size limit applies to whole batches, so split them to fit it."""
        topic, limit = outgoing.topic, self._limits[outgoing.topic]
        if limit >= BATCH_BYTES:
            self._producer.send(topic, outgoing.rows(), places)
            return
        for rows in _chunks(outgoing.rows(), limit):
            self._producer.send(topic, rows, places)
            self._producer.flush()

    def _explain(
        self, error: BrokerError, outgoing: Sequence[Outgoing], elapsed_s: float
    ) -> BrokerError:
        if isinstance(error, TooLarge):
            return self._name_limit(outgoing)
        if isinstance(error, Fenced) and not self._transactional:
            return Interrupted(str(error))
        # Kafka reports a timed-out transaction with the same error as a takeover by another writer.
        if isinstance(error, Fenced) and elapsed_s >= self._timeout_s:
            return Interrupted(f"a transaction was not finished within {self._timeout_s:g} s")
        if str(error).endswith(NO_ANSWER):  # too few replicas looks like a time-out too
            return Interrupted(f"{error}, or too few replicas are up for min.insync.replicas")
        return error

    def _name_limit(self, outgoing: Sequence[Outgoing]) -> BrokerError:
        """Work out which topic refused a record as too large, and by what limit."""
        limits = {
            records.topic: self._cluster.max_record_bytes(records.topic) for records in outgoing
        }
        if any(limit < self._limits[topic] for topic, limit in limits.items()):
            return Interrupted("a topic's max.message.bytes has been lowered")
        worst = max(outgoing, key=lambda o: max(map(_size, o.rows())) - limits[o.topic])
        size = max(len(value or b"") for value in worst.values)
        refused = f"topic {worst.topic} refused records of up to {size:,} bytes"
        try:
            limit = self._cluster.size_limit(worst.topic)
        except Denied:
            return TooLarge(
                f"{refused}, or a batch of them, for its max.message.bytes; with the right to"
                " DescribeConfigs on the topics written, batches are made to fit"
            )
        return TooLarge(f"{refused}, for its max.message.bytes of {limit:,}")


def _size(row: OutgoingRow) -> int:
    value, key, headers, _ = row
    size = len(value or b"") + len(key or b"") + _FRAMING_BYTES
    return size + sum(len(n.encode()) + len(v or b"") + _FRAMING_BYTES for n, v in headers or ())


def _chunks(rows: Iterable[OutgoingRow], limit: int) -> Iterator[list[OutgoingRow]]:
    chunk: list[OutgoingRow] = []
    room = limit
    for row in rows:
        size = _size(row)
        if size > room and chunk:
            yield chunk
            chunk, room = [], limit
        chunk.append(row)
        room -= size
    yield chunk
