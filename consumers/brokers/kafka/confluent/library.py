"""Makes confluent-kafka consumers and producers."""

from consumers.brokers.kafka.confluent.config import check_options, consumer_config, producer_config
from consumers.brokers.kafka.confluent.consumer import ConfluentConsumer
from consumers.brokers.kafka.confluent.producer import ConfluentProducer
from consumers.brokers.settings import KafkaSettings


class ConfluentLibrary:
    def __init__(self, address: str, settings: KafkaSettings) -> None:
        check_options(settings)
        self._address = address
        self._settings = settings

    def consumer(self, group: str | None = None, topic: str | None = None) -> ConfluentConsumer:
        return ConfluentConsumer(consumer_config(self._address, self._settings), group, topic)

    def producer(
        self, transactional_id: str | None, transaction_timeout_s: float
    ) -> ConfluentProducer:
        config = producer_config(self._address, self._settings)
        patience_s = self._settings.connect_timeout_s
        return ConfluentProducer(config, transactional_id, transaction_timeout_s, patience_s)
