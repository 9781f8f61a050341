"""confluent-kafka's consumer."""

from collections.abc import Set as AbstractSet
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from consumers.brokers.base import Headers, Partition, Positions, Record
from consumers.brokers.kafka.client import Assignment
from consumers.brokers.kafka.confluent.failures import close_soon, translate

# The library insists on a group id. A reader never joins this group or commits to it.
_NO_GROUP = "stream-nb.no-group"
_MAX_MESSAGES = 20_000
# librdkafka recovers from these by itself.
_PASSING = (KafkaError._TRANSPORT, KafkaError._RESOLVE, KafkaError._ALL_BROKERS_DOWN)


class ConfluentConsumer:
    def __init__(self, config: dict[str, Any], group: str | None, topic: str | None) -> None:
        self.assignment: Assignment | None = None
        self._group = group
        self._action = f"read {topic} in group {group}"
        self._positions: Positions = {}
        self._held: set[Partition] = set()
        self._fetching: list[TopicPartition] = []
        try:
            self._consumer = Consumer(config | {"group.id": group or _NO_GROUP})
        except KafkaException as error:
            raise translate(error.args[0], "start a consumer") from None
        if topic is not None:
            self._consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)

    def start(self, positions: Positions) -> None:
        if self._group is None:
            self._action = f"read {', '.join(sorted({topic for topic, _ in positions}))}"
        self._positions = positions
        self._fetching = self._at(positions.keys())
        self._consumer.assign(self._fetching)

    def fetch(self, timeout_s: float) -> tuple[list[Record], Positions]:
        try:
            # `consume` would wait for its full count, so only the first message is waited for.
            messages = self._consumer.consume(_MAX_MESSAGES, 0)
            before = dict(self._positions)
            self._note_positions()
            if not messages and timeout_s > 0 and self._positions == before:
                first = self._consumer.poll(timeout_s)
                if first is not None:
                    messages = [first, *self._consumer.consume(_MAX_MESSAGES, 0)]
                self._note_positions()
        except KafkaException as error:
            raise translate(error.args[0], self._action) from None
        return self._unpack(messages), self._positions

    def hold(self, partitions: AbstractSet[Partition]) -> None:
        # Unlike `resume`, assigning says exactly where to go on from.
        self._consumer.incremental_unassign(self._at(partitions - self._held))
        self._consumer.incremental_assign(self._at(self._held - partitions))
        self._held = set(partitions)
        self._fetching = self._at(self._positions.keys() - partitions)

    def close(self) -> None:
        close_soon(self._consumer.close)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])  # until `start`
        share = [(partition.topic, partition.partition) for partition in partitions]
        self.assignment = Assignment(share, consumer.consumer_group_metadata())

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.assignment, self._positions, self._fetching = None, {}, []

    def _at(self, partitions: AbstractSet[Partition]) -> list[TopicPartition]:
        return [TopicPartition(*partition, self._positions[partition]) for partition in partitions]

    def _note_positions(self) -> None:
        """Transaction markers move the library's position without giving us a message."""
        for found in self._consumer.position(self._fetching):
            self._advance((found.topic, found.partition), found.offset)

    def _advance(self, partition: Partition, offset: int) -> None:
        if offset > self._positions.get(partition, offset):
            self._positions[partition] = offset

    def _unpack(self, messages: list[Any]) -> list[Record]:
        records = []
        for m in messages:
            if m.error() is None:
                fields = (
                    m.topic(),
                    m.partition(),
                    m.offset(),
                    m.timestamp()[1],
                    m.key(),
                    m.value(),
                    _headers(m),
                )
                records.append(tuple.__new__(Record, fields))  # twice as fast as Record(...)
            else:
                self._handle_event(m)
        return records

    def _handle_event(self, message: Any) -> None:
        code = message.error().code()
        if code == KafkaError._PARTITION_EOF:  # the only sign of a tail emptied by compaction
            self._advance((message.topic(), message.partition()), message.offset())
        elif code == KafkaError.GROUP_AUTHORIZATION_FAILED and self._group is None:
            pass  # the library looks for its placeholder group, and reads just as well without
        elif code not in _PASSING:
            raise translate(message.error(), self._action)


def _headers(message: Any) -> Headers | None:
    try:
        return message.headers()  # type: ignore[no-any-return]
    except (UnicodeDecodeError, SystemError):  # a name that is not UTF-8 must not stop the stream
        return None
