"""The broker interface on Kafka: making and deleting topics, and opening readers and writers."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import combinations

from consumers.brokers.base import (
    BrokerError,
    Housekeeping,
    Interrupted,
    Partition,
    Positions,
    TopicSpec,
)
from consumers.brokers.kafka.cluster import DEFAULT_LIMIT, KafkaCluster
from consumers.brokers.kafka.consumer import KafkaMember, KafkaReader
from consumers.brokers.kafka.errors import Exists, Missing, SettingRefused, TopicRefused
from consumers.brokers.kafka.producer import KafkaWriter

_PERMANENT = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_FOR_EVER = str(2**63 - 1)  # how some tools write an unlimited retention


class KafkaBroker(KafkaCluster):
    """The `Broker` for Kafka. The methods that only ask questions are in `KafkaCluster`."""

    marker_offsets = 1
    housekeeping = Housekeeping()

    def ensure_topics(self, specs: Sequence[TopicSpec]) -> None:
        for spec in specs:
            if self.topic(spec.name) is None:
                with suppress(Exists):
                    self.create_topic(spec)
                self.ask(f"create topic {spec.name}", self._require_leaders, spec.name)
            if spec.permanent:
                self.require_permanent(spec.name)

    def delete_topic(self, topic: str) -> None:
        def delete(deleted: str | None) -> None:
            if deleted and self.topic_id(topic) == deleted:
                self._expected.discard(topic)
                self.client.delete_topic(topic)
                raise Interrupted(f"topic {topic} was deleted but has not gone")

        self.ask(f"delete topic {topic}", delete, self.topic_id(topic))

    def delete_group(self, group: str) -> None:
        with suppress(Missing):
            self.ask(f"delete group {group}", self.client.delete_group, group, exists=False)

    def delete_before(self, partition: Partition, offset: int) -> None:
        self.ask(
            f"delete records from {partition[0]}", self.client.delete_before, partition, offset
        )

    def reader(self, positions: Mapping[Partition, int], hopping: bool = False) -> KafkaReader:
        with ExitStack() as opened, self.client.errors("start a consumer"):
            consumer = opened.enter_context(closing(self.client.consumer(None, hopping)))
            reader = KafkaReader(self, consumer, positions, {})
            opened.pop_all()
        return reader

    def member(
        self,
        group: str,
        topic: str,
        transactional_id: str,
        start: Positions,
        anchor: str | None = None,
    ) -> KafkaMember:
        writer = self.writer(transactional_id, of_labels=True)
        return KafkaMember(self, writer, group, topic, start, anchor)

    def writer(
        self, transactional_id: str | None = None, *, of_labels: bool = False
    ) -> KafkaWriter:
        if of_labels:
            timeout_s = self._settings.transaction_timeout_s
            return KafkaWriter(self, transactional_id, timeout_s, places=False)
        return KafkaWriter(self, transactional_id, self._settings.writer_transaction_timeout_s)

    def replication_factor(self) -> int:
        """Return the fewest replicas that a new topic may have."""
        return self._settings.replication_factor or min(len(self.cluster().brokers), 3)

    def create_topic(self, spec: TopicSpec, *, dry_run: bool = False) -> None:
        """Create a topic with three replicas, or with as many as the cluster can hold.

        Three are tried even when fewer brokers answer, because one may only be restarting.
        """
        fewest = self.replication_factor()
        for replicas in range(self._settings.replication_factor or 3, fewest, -1):
            with suppress(TopicRefused):
                return self._create_topic(spec, replicas, dry_run)
        self._create_topic(spec, fewest, dry_run)

    def _create_topic(self, spec: TopicSpec, replicas: int, dry_run: bool) -> None:
        """Create a topic with as many of our settings as the cluster's policy accepts."""
        # Require few enough in-sync replicas that writes still succeed with one broker down.
        wishes = {"min.insync.replicas": "2" if replicas > 2 else "1"}
        if spec.permanent or self._default_limit() < DEFAULT_LIMIT:
            wishes["max.message.bytes"] = str(DEFAULT_LIMIT)
        partitions, needs = spec.partitions, {}
        # If the cluster refuses a `_PERMANENT` setting, the topic gets the cluster's default value.
        # `require_permanent` later checks that this value cannot lose records.
        if spec.permanent:
            partitions, needs, wishes = 1, {"retention.ms": "-1"}, wishes | _PERMANENT
        refusals = []
        for size in range(len(wishes), -1, -1):
            for some in combinations(wishes.items(), size):
                topic = spec.name, partitions, replicas, dict(some) | needs, dry_run
                try:
                    return self.ask(f"create topic {spec.name}", self.client.create_topic, *topic)
                except SettingRefused as error:
                    refusals.append(error)
        raise refusals[-1]

    def require_permanent(self, topic: str) -> None:
        """Refuse a journal or snapshots topic that could lose or reorder records."""
        count = len(self.existing_topic(topic).partitions)
        if count != 1:
            raise BrokerError(f"topic {topic} must have one partition, and has {count}")
        found = self.config(topic)
        wrong = [
            f"{name}={wanted} (it has {found[name]})"
            for name, wanted in _PERMANENT.items()
            if found.get(name, wanted) not in (wanted, _FOR_EVER)
        ]
        if wrong:
            raise BrokerError(f"topic {topic} could lose records: it needs {', '.join(wrong)}")

    def _default_limit(self) -> int:
        with suppress(BrokerError):  # a managed service may hide its brokers' settings
            config = self.config(str(min(self.cluster().brokers)), "broker")
            return int(config.get("message.max.bytes", DEFAULT_LIMIT))
        return DEFAULT_LIMIT

    def _require_leaders(self, topic: str) -> None:
        if not self.ends(topic):
            raise Interrupted(f"topic {topic} was created but has not appeared")
