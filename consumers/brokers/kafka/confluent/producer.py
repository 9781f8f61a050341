"""confluent-kafka's producer."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from consumers.brokers.base import Interrupted, Outgoing
from consumers.brokers.kafka.client import CLOSE_TIMEOUT_S, GroupOffsets
from consumers.brokers.kafka.confluent.failures import close_soon, translate, within

_EFFECTS = (
    KafkaError._PURGE_QUEUE,
    KafkaError._PURGE_INFLIGHT,
    KafkaError._STATE,
    KafkaError._FATAL,
)
_GRACE_S = 0.5  # for the library to report its own time-out, which says more than ours


class ConfluentProducer:
    def __init__(
        self,
        config: dict[str, Any],
        transactional_id: str | None,
        transaction_timeout_s: float,
        patience_s: float,
    ) -> None:
        self._transactional = transactional_id is not None
        self._patience_s = patience_s
        self._known_topics: set[str] = set()
        self._in_transaction = False
        self._closed = False
        self._refusals: list[tuple[KafkaError, str]] = []
        refusals = self._refusals
        self.stored: list[tuple[int, int]] | None = None
        config["on_delivery"] = lambda error, m: error and refusals.append((error, m.topic()))
        if transactional_id is not None:
            config["transactional.id"] = transactional_id
            config["transaction.timeout.ms"] = max(int(transaction_timeout_s * 1000), 1000)
        try:
            self._producer = Producer(config)
        except KafkaException as error:
            raise translate(error.args[0], "start a producer") from None
        try:
            if self._transactional:
                self._call(self._producer.init_transactions)
        except KafkaException as error:
            self.close()
            raise translate(error.args[0], f"write as {transactional_id}") from None

    def commit(self, outgoing: Sequence[Outgoing], offsets: GroupOffsets | None) -> None:
        producer = self._producer
        try:
            if self._transactional:
                producer.begin_transaction()
                self._in_transaction = True
            for records in outgoing:
                self._send(records)
            self._drain()
            if offsets is not None:
                positions = [TopicPartition(*p, offset) for p, offset in offsets.offsets.items()]
                self._call(producer.send_offsets_to_transaction, positions, offsets.generation)
            if self._transactional:
                self._call(producer.commit_transaction)
                self._in_transaction = False
        except KafkaException as error:
            self._raise_refusal()
            names = ", ".join(sorted({records.topic for records in outgoing})) or "offsets"
            raise translate(self._cause(error.args[0]), f"write {names}") from None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            close_soon(self._close)

    def _call(self, step: Callable[..., object], *arguments: object) -> None:
        within(self._patience_s + _GRACE_S, step, *arguments, self._patience_s)

    def _close(self) -> None:
        self._producer.purge(blocking=False)
        if self._in_transaction:
            with suppress(KafkaException):
                self._producer.abort_transaction(CLOSE_TIMEOUT_S)
        del self._producer

    def _send(self, outgoing: Outgoing) -> None:
        topic = outgoing.topic
        if topic not in self._known_topics:  # left alone, the library may look it up a second later
            self._producer.list_topics(topic, self._patience_s)
            self._known_topics.add(topic)
        produce: Any = self._producer.produce
        for row, (value, key, headers, timestamp_ms) in enumerate(outgoing.rows()):
            noting = None if self.stored is None else partial(self._note, row)
            fields = (topic, value, key, -1, noting, None, timestamp_ms or 0, list(headers or ()))
            try:  # a timestamp of 0 means now; positional arguments are parsed much faster
                produce(*fields)
            except BufferError:
                self._drain()
                produce(*fields)

    def _note(self, row: int, error: KafkaError | None, message: Any) -> None:
        if error:
            self._refusals.append((error, message.topic()))
        elif self.stored:
            self.stored[row] = (message.partition(), message.offset())

    def _drain(self) -> None:
        """Wait for every acknowledgement, for as long as they keep coming."""
        waiting, since = len(self._producer), time.monotonic()
        while (left := self._producer.flush(0.1)) and not self._refusals:
            if left < waiting:
                waiting, since = left, time.monotonic()
            elif time.monotonic() - since > self._patience_s:
                raise Interrupted("cannot write to Kafka: no answer in time")
        if self._refusals:
            raise KafkaException(self._refusals[0][0])

    def _cause(self, error: KafkaError) -> KafkaError:
        """Some errors only say that the producer had already failed. Using it again says why."""
        if error.code() in _EFFECTS:
            try:
                self._producer.poll(0)
                if self._transactional:
                    self._producer.begin_transaction()
            except KafkaException as cause:
                return cause.args[0]  # type: ignore[no-any-return]
        return error

    def _raise_refusal(self) -> None:
        for error, topic in self._refusals:
            if error.code() not in _EFFECTS:
                raise translate(error, f"write to {topic}")
