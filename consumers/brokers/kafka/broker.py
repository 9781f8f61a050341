"""The broker interface on Kafka."""

import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from kafka.protocol.admin import DeleteTopicsRequest

from consumers.brokers.base import RECORD_BYTES, Partition, Positions, TopicSpec
from consumers.brokers.kafka import admin, topics
from consumers.brokers.kafka.client import Library
from consumers.brokers.kafka.cluster import Cluster
from consumers.brokers.kafka.errors import Denied
from consumers.brokers.kafka.member import KafkaMember
from consumers.brokers.kafka.reader import KafkaReader
from consumers.brokers.kafka.writer import KafkaWriter
from consumers.brokers.settings import Client, KafkaSettings
from stream_nb.errors import SettingsError


class KafkaBroker:
    def __init__(self, address: str, client: Client | None, settings: KafkaSettings) -> None:
        address = address.replace(" ", "")
        client = client or ("confluent" if find_spec("confluent_kafka") else "kafka-python")
        self.description = f"{address} ({client})"
        self._address = address
        self._settings = settings
        self._library = _library(client, address, settings)
        self.cluster = self._new_cluster()
        self.cluster.retrying(lambda: self.cluster.metadata([]))

    def ensure_topics(self, specs: Sequence[TopicSpec]) -> None:
        for spec in specs:
            topics.ensure(self.cluster, spec)

    def delete_topic(self, topic: str) -> None:
        request = DeleteTopicsRequest(topic_names=[topic], timeout_ms=8000, max_version=5)
        self.cluster.retrying(lambda: self.cluster.ask_any(request))
        while self.topic_id(topic):
            time.sleep(0.02)

    def topic_id(self, topic: str) -> str | None:
        (found,) = self.cluster.retrying(lambda: self.cluster.metadata([topic])).topics
        return str(found.topic_id) if found.partitions else None

    def max_record_bytes(self, topic: str) -> int:
        try:
            return int(topics.configuration(self.cluster, topic)["max.message.bytes"]) - 512
        except Denied:
            return RECORD_BYTES

    def starts(self, topic: str) -> Positions:
        return admin.starts(self.cluster, topic)

    def ends(self, topic: str, *, stable: bool = False) -> Positions:
        return admin.ends(self.cluster, topic, stable=stable)

    def offsets_at(self, topic: str, timestamp_ms: int) -> Positions:
        return admin.offsets_at(self.cluster, topic, timestamp_ms)

    def committed(self, group: str, topic: str) -> Positions:
        partitions = topics.partitions(self.cluster, topic)
        for _ in range(10):  # a transaction's offsets show a moment after its commit returns
            offsets = admin.committed(self.cluster, group, partitions, stable=True)
            if offsets is not None:
                return offsets
            time.sleep(0.02)
        return admin.committed(self.cluster, group, partitions, stable=False) or {}

    def delete_before(self, partition: Partition, offset: int) -> None:
        admin.delete_before(self.cluster, partition, offset)

    def reader(self, positions: Mapping[Partition, int]) -> KafkaReader:
        return KafkaReader(self._library.consumer(), positions)

    def member(
        self, group: str, topic: str, transactional_id: str, start: Positions
    ) -> KafkaMember:
        writer = self._writer(transactional_id, self._settings.transaction_timeout_s)
        return KafkaMember(self._library, self._new_cluster(), writer, group, topic, start)

    def writer(self, transactional_id: str | None = None) -> KafkaWriter:
        return self._writer(transactional_id, self._settings.writer_transaction_timeout_s)

    def close(self) -> None:
        self.cluster.close()

    def _writer(self, transactional_id: str | None, timeout_s: float) -> KafkaWriter:
        producer = self._library.producer(transactional_id, timeout_s)
        return KafkaWriter(producer, self._new_cluster(), transactional_id, timeout_s)

    def _new_cluster(self) -> Cluster:
        """Members and writers each get their own, so that they can live on other threads."""
        return Cluster(self._address, self._settings)


def _library(client: Client, address: str, settings: KafkaSettings) -> Library:
    if client == "kafka-python":
        from consumers.brokers.kafka.python.library import PythonLibrary

        return PythonLibrary(address, settings)
    if not find_spec("confluent_kafka"):
        raise SettingsError("the confluent client is not installed: install stream-nb[fast]")
    from consumers.brokers.kafka.confluent.library import ConfluentLibrary

    return ConfluentLibrary(address, settings)
