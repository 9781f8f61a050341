"""Writes through a producer, and works out what a failure means."""

import time
from collections.abc import Sequence
from contextlib import suppress

from consumers.brokers.base import BrokerError, Fenced, Interrupted, Outgoing, TooLarge
from consumers.brokers.kafka import admin, topics
from consumers.brokers.kafka.client import CLOSE_TIMEOUT_S, GroupOffsets, Producer
from consumers.brokers.kafka.cluster import Cluster


class KafkaWriter:
    def __init__(
        self, producer: Producer, cluster: Cluster, transactional_id: str | None, timeout_s: float
    ) -> None:
        self._producer = producer
        self._cluster = cluster
        self._id = transactional_id
        self._timeout_s = timeout_s
        self._known_topics: set[str] = set()
        self._failure: BrokerError | None = None
        self._me = self._holder()

    def commit(self, outgoing: Sequence[Outgoing], offsets: GroupOffsets | None = None) -> None:
        if self._failure is not None:  # what the failed attempt left behind must never be committed
            raise self._failure
        outgoing = [records for records in outgoing if records.values]
        if not outgoing and offsets is None:
            return
        for topic in {records.topic for records in outgoing} - self._known_topics:
            topics.require(self._cluster, topic)
            self._known_topics.add(topic)
        began = time.monotonic()
        try:
            self._producer.commit(outgoing, offsets)
        except TooLarge:
            self._failure = self._name_limit(outgoing)
        except (Fenced, Interrupted) as error:
            self._failure = self._fenced_or_interrupted(error, time.monotonic() - began)
        except BrokerError as error:
            self._failure = error
        if self._failure is not None:
            raise self._failure

    def append(self, outgoing: Outgoing) -> list[tuple[int, int]]:
        self._producer.stored = stored = [(0, 0)] * len(outgoing.values)
        self.commit([outgoing])
        self._producer.stored = None
        return stored

    def close(self) -> None:
        self._producer.close()
        self._cluster.close()

    def _holder(self) -> admin.Holder | None:
        with suppress(BrokerError):  # brokers before 3.0 cannot say
            if self._id is not None:
                return admin.holder(self._cluster, self._id, CLOSE_TIMEOUT_S)
        return None

    def _fenced_or_interrupted(self, error: BrokerError, elapsed_s: float) -> BrokerError:
        """The broker raises our epoch both for a successor and to end an overdue transaction.

        Only the second leaves it exactly one higher, on an aborted transaction, after a commit
        that took the whole time-out. A stalled client may also report a successor as a time-out.
        """
        if self._id is None:
            return Interrupted(str(error))
        me, now = self._me, self._holder()
        if me is None or now is None:
            return error
        if now == (me.producer_id, me.epoch + 1, True) and elapsed_s >= self._timeout_s:
            return Interrupted(f"a transaction was not finished within {self._timeout_s:g} s")
        if (now.producer_id, now.epoch) != (me.producer_id, me.epoch):
            return Fenced(f"another writer has taken over the transactional id {self._id}")
        return error

    def _name_limit(self, outgoing: Sequence[Outgoing]) -> BrokerError:
        size, topic = max((len(v or b""), each.topic) for each in outgoing for v in each.values)
        limit = "its max.message.bytes"
        with suppress(BrokerError):  # we may lack the right to know
            limit += f" of {int(topics.configuration(self._cluster, topic)['max.message.bytes']):,}"
        return TooLarge(f"topic {topic} refused records of up to {size:,} bytes, for {limit}")
