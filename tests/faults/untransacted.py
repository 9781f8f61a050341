"""Scorers with transactions turned off, to show that the fault run can fail.

Records go out through a plain producer, and the offsets are committed afterwards.
"""

from consumers.brokers.kafka.broker import KafkaBroker
from consumers.brokers.kafka.consumer import KafkaMember
from consumers.brokers.kafka.producer import KafkaWriter


class _Untransacted:
    def __init__(self, broker, transactional_id, timeout_s):
        self._records = KafkaWriter(broker, None, timeout_s)
        self._offsets = KafkaWriter(broker, transactional_id, timeout_s)

    def commit(self, outgoing, offsets, generation):
        self._records.commit(outgoing)
        self._offsets.commit([], offsets, generation)

    def close(self):
        self._records.close()
        self._offsets.close()


def install():
    def member(self, group, topic, transactional_id, start, anchor=None):
        writer = _Untransacted(self, transactional_id, 3)
        return KafkaMember(self, writer, group, topic, start, anchor)

    KafkaBroker.member = member
