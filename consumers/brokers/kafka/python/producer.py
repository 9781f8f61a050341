"""Kafka's transaction protocol as a few blocking requests, in kafka-python's message classes.

`KafkaProducer` is not used. It spends most of a scorer's time on a future for every record, its
commit has no time limit, and its commit can return normally when nothing was committed.

Here a transaction is: declare its partitions, send their batches, send the group's offsets, end it.
Each step must be acknowledged before the next. Repeating a request is harmless, since the broker
knows a batch by its sequence number.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from kafka import errors as codes
from kafka.protocol.producer import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
    ProduceRequest,
    TxnOffsetCommitRequest,
)

from consumers.brokers.base import BrokerError, Outgoing, Partition
from consumers.brokers.kafka import topics
from consumers.brokers.kafka.client import CLOSE_TIMEOUT_S, METADATA_MAX_AGE_MS, GroupOffsets
from consumers.brokers.kafka.cluster import Cluster, by_topic
from consumers.brokers.kafka.errors import check
from consumers.brokers.kafka.python.batches import Batcher

_VERSION = (
    3  # of the transaction requests: Kafka 2.5 and later, with one epoch for a producer's life
)


class PythonProducer:
    def __init__(
        self, cluster: Cluster, batcher: Batcher, transactional_id: str | None, timeout_s: float
    ) -> None:
        self._cluster = cluster
        self._batcher = batcher
        self.stored: list[tuple[int, int]] | None = None
        self._rows: dict[Partition, list[int]] = {}
        self._id = transactional_id
        self._sequences: Counter[Partition] = Counter()
        self._widths: dict[str, tuple[int, float]] = {}  # a topic's partitions, and until when
        self._in_transaction = False
        try:
            self._producer_id, self._epoch = cluster.retrying(partial(self._register, timeout_s))
        except BrokerError:
            cluster.close()
            raise

    def commit(self, outgoing: Sequence[Outgoing], offsets: GroupOffsets | None) -> None:
        work = []
        for records in outgoing:
            batches = self._batcher.split(records, self._width(records.topic))
            work.append({(records.topic, number): rest for number, rest in batches.items()})
        self._in_transaction = self._id is not None
        if self._in_transaction and work:
            self._cluster.retrying(partial(self._add_partitions, set().union(*work)))
        for queues in work:
            while sealed := {
                partition: self._seal(partition, *batch)
                for partition, queue in queues.items()
                if (batch := next(queue, None))
            }:
                self._cluster.retrying(partial(self._produce, sealed))
        if offsets is not None:
            self._cluster.retrying(partial(self._add_offsets, offsets))
        if self._in_transaction:
            self._cluster.retrying(partial(self._end, committed=True))

    def close(self) -> None:
        if self._in_transaction:
            with suppress(BrokerError):
                self._cluster.retrying(partial(self._end, committed=False), CLOSE_TIMEOUT_S)
        self._in_transaction = False
        self._cluster.close()

    def _register(self, timeout_s: float) -> tuple[int, int]:
        request = InitProducerIdRequest(
            transactional_id=self._id,
            transaction_timeout_ms=int(timeout_s * 1000),
            producer_id=-1,
            producer_epoch=-1,
            max_version=_VERSION,
        )
        answer = self._ask(request) if self._id else self._cluster.ask_any(request)
        check(answer.error_code, f"write as {self._id}" if self._id else "write")
        return answer.producer_id, answer.producer_epoch

    def _width(self, topic: str) -> int:
        if topic not in self._widths or self._widths[topic][1] < time.monotonic():
            width = len(topics.require(self._cluster, topic))
            self._widths[topic] = width, time.monotonic() + METADATA_MAX_AGE_MS / 1000
        return self._widths[topic][0]

    def _add_partitions(self, partitions: Iterable[Partition]) -> None:
        request = AddPartitionsToTxnRequest(
            v3_and_below_transactional_id=self._id,
            v3_and_below_producer_id=self._producer_id,
            v3_and_below_producer_epoch=self._epoch,
            v3_and_below_topics=by_topic((partition, partition[1]) for partition in partitions),
            max_version=_VERSION,
        )
        for topic, results in self._ask(request).results_by_topic_v3_and_below:
            for _, code in results:
                if code != codes.OperationNotAttemptedError.errno:  # another gives the reason
                    check(code, f"write to {topic}")

    def _seal(self, partition: Partition, batch: Any, rows: list[int]) -> bytes:
        self._rows[partition] = rows
        sequence = self._sequences[partition]
        self._sequences[partition] = (sequence + len(rows)) % 2**31
        batch.set_producer_state(self._producer_id, self._epoch, sequence, self._id is not None)
        return bytes(batch.build())

    def _produce(self, unsent: dict[Partition, bytes]) -> None:
        """Acknowledged batches leave `unsent`, so that another attempt sends only the rest."""
        for leader, share in self._cluster.by_leader(unsent).items():
            request = ProduceRequest(
                transactional_id=self._id,
                acks=-1,
                timeout_ms=int(self._cluster.timeout_s * 1000),
                topic_data=by_topic((p, (p[1], unsent[p])) for p in share),
                min_version=3,
                max_version=9,
            )
            for topic in self._cluster.ask(leader, request).responses:
                for result in topic.partition_responses:
                    if result.error_code != codes.DuplicateSequenceNumberError.errno:
                        check(result.error_code, f"write to {topic.name}")
                    del unsent[topic.name, result.index]
                    if self.stored:
                        rows = self._rows[topic.name, result.index]
                        for offset, row in enumerate(rows, result.base_offset):
                            self.stored[row] = (result.index, offset)

    def _add_offsets(self, offsets: GroupOffsets) -> None:
        member = offsets.generation
        action = f"commit the offsets of group {member.group_id}"
        declaration = self._request(AddOffsetsToTxnRequest, group_id=member.group_id)
        check(self._ask(declaration).error_code, action)
        entry = TxnOffsetCommitRequest.TxnOffsetCommitRequestTopic.TxnOffsetCommitRequestPartition
        request = self._request(
            TxnOffsetCommitRequest,
            group_id=member.group_id,
            generation_id=member.generation_id,
            member_id=member.member_id,
            topics=by_topic(
                (partition, entry(partition_index=partition[1], committed_offset=offset))
                for partition, offset in offsets.offsets.items()
            ),
            min_version=_VERSION,  # earlier ones leave out the generation
        )
        for topic in self._cluster.ask_group(member.group_id, request).topics:
            for result in topic.partitions:
                check(result.error_code, action)

    def _end(self, *, committed: bool) -> None:
        answer = self._ask(self._request(EndTxnRequest, committed=committed))
        check(answer.error_code, "end a transaction")
        self._in_transaction = False

    def _request(self, kind: Callable[..., Any], **fields: Any) -> Any:
        return kind(
            transactional_id=self._id,
            producer_id=self._producer_id,
            producer_epoch=self._epoch,
            max_version=_VERSION,
            **fields,
        )

    def _ask(self, request: Any) -> Any:
        assert self._id is not None
        return self._cluster.ask_transaction(self._id, request)
