"""Makes kafka-python consumers and producers."""

from consumers.brokers.kafka.cluster import Cluster
from consumers.brokers.kafka.python.batches import Batcher
from consumers.brokers.kafka.python.config import consumer_config, producer_config
from consumers.brokers.kafka.python.consumer import PythonConsumer
from consumers.brokers.kafka.python.producer import PythonProducer
from consumers.brokers.settings import KafkaSettings


class PythonLibrary:
    def __init__(self, address: str, settings: KafkaSettings) -> None:
        self._address = address
        self._settings = settings
        config = producer_config(settings)
        self._batcher = Batcher(config["batch_size"], config["compression_type"])

    def consumer(self, group: str | None = None, topic: str | None = None) -> PythonConsumer:
        return PythonConsumer(consumer_config(self._address, self._settings), group, topic)

    def producer(
        self, transactional_id: str | None, transaction_timeout_s: float
    ) -> PythonProducer:
        cluster = Cluster(self._address, self._settings)
        return PythonProducer(cluster, self._batcher, transactional_id, transaction_timeout_s)
