"""Creating topics, and making sure that the permanent ones keep their records."""

import time

from kafka import errors as codes
from kafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest

from consumers.brokers.base import BrokerError, Partition, TopicSpec
from consumers.brokers.kafka.cluster import Cluster
from consumers.brokers.kafka.errors import Retry, check

_PERMANENT = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_TOPIC_RESOURCE = 2
_SPREAD_S = 1.0  # news of a topic takes a moment to reach every broker


def partitions(cluster: Cluster, topic: str) -> list[Partition]:
    return cluster.retrying(lambda: cluster.partitions(topic))


def require(cluster: Cluster, topic: str) -> list[Partition]:
    deadline = time.monotonic() + _SPREAD_S
    while not (found := partitions(cluster, topic)):
        if time.monotonic() > deadline:
            raise BrokerError(f"there is no topic {topic}")
        time.sleep(0.05)
    return found


def ensure(cluster: Cluster, spec: TopicSpec) -> None:
    def wait_for_leaders() -> None:
        if not cluster.by_leader(cluster.partitions(spec.name)):
            raise Retry(f"topic {spec.name} was created but has not appeared")

    if not partitions(cluster, spec.name):
        create(cluster, spec)
        cluster.retrying(wait_for_leaders)
    if spec.permanent:
        require_permanent(cluster, spec.name)


def create(cluster: Cluster, spec: TopicSpec, *, dry_run: bool = False) -> None:
    topic = CreateTopicsRequest.CreatableTopic(
        name=spec.name,
        num_partitions=1 if spec.permanent else spec.partitions,
        replication_factor=-1,  # the broker's default
        configs=list(_PERMANENT.items()) if spec.permanent else [],
    )

    def attempt() -> None:
        request = CreateTopicsRequest(
            topics=[topic], timeout_ms=int(cluster.timeout_s * 1000), validate_only=dry_run
        )
        # Any broker passes this on under KRaft, but under ZooKeeper only the controller takes it.
        known = cluster.metadata([])
        nodes = {broker.node_id: (broker.host, broker.port) for broker in known.brokers}
        if known.controller_id not in nodes:
            raise Retry("the cluster has no controller")
        code = cluster.ask(nodes[known.controller_id], request).topics[0].error_code
        if code != codes.TopicAlreadyExistsError.errno:
            check(code, f"create topic {spec.name}")

    cluster.retrying(attempt)


def require_permanent(cluster: Cluster, topic: str) -> None:
    count = len(require(cluster, topic))
    if count != 1:
        raise BrokerError(f"topic {topic} must have one partition, and has {count}")
    found = configuration(cluster, topic)
    wrong = [
        f"{name}={wanted} (it has {found[name]})"
        for name, wanted in _PERMANENT.items()
        if found.get(name, wanted) != wanted
    ]
    if wrong:
        raise BrokerError(f"topic {topic} could lose records: it needs {', '.join(wrong)}")


def configuration(cluster: Cluster, topic: str) -> dict[str, str]:
    def attempt() -> dict[str, str]:
        resource = DescribeConfigsRequest.DescribeConfigsResource(
            resource_type=_TOPIC_RESOURCE,
            resource_name=topic,
            configuration_keys=[*_PERMANENT, "max.message.bytes"],
        )
        (found,) = cluster.ask_any(DescribeConfigsRequest(resources=[resource])).results
        check(found.error_code, f"read the configuration of {topic}")
        return {entry.name: entry.value for entry in found.configs}

    return cluster.retrying(attempt)
