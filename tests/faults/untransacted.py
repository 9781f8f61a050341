"""A scorer with transactions turned off, to show that the fault run can fail.

Records go out through a plain producer, and the offsets are committed afterwards.
"""

from consumers.brokers.kafka.broker import KafkaBroker
from consumers.cli import main

_real_writer = KafkaBroker._writer


class _Untransacted:
    def __init__(self, broker, transactional_id, timeout_s):
        self._records = _real_writer(broker, None, timeout_s)
        self._offsets = _real_writer(broker, transactional_id, timeout_s)

    def commit(self, outgoing, offsets=None):
        self._records.commit(outgoing)
        self._offsets.commit([], offsets)

    def close(self):
        self._records.close()
        self._offsets.close()


if __name__ == "__main__":
    KafkaBroker._writer = lambda *arguments: _Untransacted(*arguments)
    main()
