"""A scorer with transactions turned off, to show that the fault run can fail.

Records go out through a plain producer, and the offsets are committed afterwards.
"""

from consumers.brokers.kafka import broker
from consumers.brokers.kafka.producer import KafkaWriter
from consumers.cli import main


class _Untransacted:
    def __init__(self, broker, transactional_id, timeout_s, places):
        self._records = KafkaWriter(broker, None, timeout_s)
        self._offsets = KafkaWriter(broker, transactional_id, timeout_s)

    def commit(self, outgoing, offsets, generation):
        self._records.commit(outgoing)
        self._offsets.commit([], offsets, generation)

    def close(self):
        self._records.close()
        self._offsets.close()


if __name__ == "__main__":
    broker.KafkaWriter = _Untransacted
    main()
