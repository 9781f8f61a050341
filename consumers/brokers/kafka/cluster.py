"""Finds the broker that a request belongs to, and tries again while Kafka says to."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from kafka import errors as codes
from kafka.protocol.metadata import CoordinatorType, FindCoordinatorRequest, MetadataRequest

from consumers.brokers.base import Interrupted, Partition
from consumers.brokers.kafka.connections import Connections, Node
from consumers.brokers.kafka.errors import Retry, check
from consumers.brokers.settings import KafkaSettings

T = TypeVar("T")

_SHORTEST_WAIT_S = 0.5


class Cluster:
    """Requests are made inside `retrying`, which sets their deadline."""

    def __init__(self, address: str, settings: KafkaSettings) -> None:
        self.timeout_s = settings.connect_timeout_s
        self._seeds = [_node(server) for server in address.split(",")]
        self._connections = Connections(settings)
        self._deadline = 0.0
        self._leaders: dict[str, dict[int, Node | None]] = {}
        self._coordinators: dict[tuple[int, str], Node] = {}

    def retrying(self, attempt: Callable[[], T], timeout_s: float | None = None) -> T:
        self._deadline = time.monotonic() + (timeout_s or self.timeout_s)
        pause_s = 0.001  # the commonest cause, the last transaction still ending, passes quickly
        while True:
            try:
                return attempt()
            except Retry as error:
                self._leaders.clear()
                self._coordinators.clear()
                if time.monotonic() + pause_s >= self._deadline:
                    raise Interrupted(str(error)) from None
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.25)

    def ask(self, node: Node, request: Any) -> Any:
        return self._connections.send(node, request, self._wait_s())

    def ask_any(self, request: Any) -> Any:
        try:
            return self._connections.send(self._seeds[0], request, self._wait_s(len(self._seeds)))
        except Retry:
            self._seeds.append(self._seeds.pop(0))
            raise

    def ask_group(self, group: str, request: Any) -> Any:
        return self.ask(self._coordinator(CoordinatorType.GROUP, group), request)

    def ask_transaction(self, transactional_id: str, request: Any) -> Any:
        return self.ask(self._coordinator(CoordinatorType.TRANSACTION, transactional_id), request)

    def metadata(self, topics: Iterable[str], *, rights: bool = False) -> Any:
        return self.ask_any(
            MetadataRequest(
                topics=[MetadataRequest.MetadataRequestTopic(name=name) for name in topics],
                allow_auto_topic_creation=False,
                include_topic_authorized_operations=rights,
            )
        )

    def partitions(self, topic: str) -> list[Partition]:
        """Looked up afresh; empty if there is no such topic."""
        answer = self.metadata([topic])
        found = answer.topics[0]
        if found.error_code != codes.UnknownTopicOrPartitionError.errno:
            check(found.error_code, f"look up topic {topic}")
        nodes = {broker.node_id: (broker.host, broker.port) for broker in answer.brokers}
        # A lone seed may be the very broker that fails next, so its peers become seeds too.
        self._seeds += [node for node in nodes.values() if node not in self._seeds]
        self._leaders[topic] = {p.partition_index: nodes.get(p.leader_id) for p in found.partitions}
        return [(topic, number) for number in sorted(self._leaders[topic])]

    def by_leader(self, partitions: Iterable[Partition]) -> dict[Node, list[Partition]]:
        shares = defaultdict(list)
        for topic, number in partitions:
            if topic not in self._leaders:
                self.partitions(topic)
            leader = self._leaders[topic].get(number)
            if leader is None:
                raise Retry(f"{topic}:{number} has no leader")
            shares[leader].append((topic, number))
        return shares

    def close(self) -> None:
        self._connections.close()

    def _coordinator(self, kind: int, key: str) -> Node:
        if (kind, key) not in self._coordinators:
            answer = self.ask_any(FindCoordinatorRequest(key=key, key_type=kind, max_version=3))
            check(answer.error_code, f"use {key}")
            self._coordinators[kind, key] = (answer.host, answer.port)
        return self._coordinators[kind, key]

    def _wait_s(self, shares: int = 1) -> float:
        left_s = self._deadline - time.monotonic()
        return max(min(left_s, self.timeout_s / min(shares, 3)), _SHORTEST_WAIT_S)


def by_topic(items: Iterable[tuple[Partition, T]]) -> list[tuple[str, list[T]]]:
    """The nesting that Kafka's requests have."""
    topics = defaultdict(list)
    for (topic, _), item in items:
        topics[topic].append(item)
    return list(topics.items())


def _node(server: str) -> Node:
    host, _, port = server.strip().rpartition(":")
    return host.strip("[]"), int(port)
