"""Scorers, teachers and rescores with no transactions, to show that the fault run can fail.

Records go out through a plain producer. The offsets, or the checkpoint, are committed afterwards.
"""

from consumers.brokers.kafka.broker import KafkaBroker


class _Untransacted:
    def __init__(self, plain, transactional):
        self._plain, self._transactional = plain, transactional

    def commit(self, outgoing, *offsets_and_generation):
        checkpoints = [records for records in outgoing if records.topic.endswith(".rescores")]
        self._plain.commit([records for records in outgoing if records not in checkpoints])
        self._transactional.commit(checkpoints, *offsets_and_generation)

    def close(self):
        self._plain.close()
        self._transactional.close()


def install():
    def writer(self, transactional_id=None, *, of_labels=False, real=KafkaBroker.writer):
        transactional = real(self, transactional_id, of_labels=of_labels)
        return _Untransacted(real(self), transactional) if of_labels else transactional

    KafkaBroker.writer = writer
