"""Removing a pipeline's topics and group. Only the demo does this, and only to its own."""

from contextlib import closing, suppress

from kafka import errors as codes
from kafka.protocol.admin import DeleteGroupsRequest, DeleteTopicsRequest

from consumers.brokers.access import Names
from consumers.brokers.base import BrokerError
from consumers.brokers.kafka.cluster import Cluster
from consumers.brokers.kafka.errors import check
from consumers.brokers.settings import KafkaSettings


def remove(address: str, settings: KafkaSettings, names: Names) -> None:
    with closing(Cluster(address.replace(" ", ""), settings)) as cluster:

        def attempt() -> None:
            request = DeleteTopicsRequest(
                topic_names=list(names.topics.values()),
                timeout_ms=int(cluster.timeout_s * 1000),
                max_version=5,
            )
            for topic in cluster.ask_any(request).responses:
                if topic.error_code != codes.UnknownTopicOrPartitionError.errno:
                    check(topic.error_code, f"delete topic {topic.name}")

        cluster.retrying(attempt)
        with suppress(BrokerError):  # a group with no topics left expires by itself
            cluster.ask_group(names.group, DeleteGroupsRequest(groups_names=[names.group]))
