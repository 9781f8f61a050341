"""Connecting to a Kafka cluster, and asking it about topics and offsets."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from consumers.brokers.base import BrokerError, Interrupted, Partition, Positions
from consumers.brokers.kafka.client import END, FIRST, Client, ClusterInfo, Offsets, TopicInfo
from consumers.brokers.kafka.errors import Denied, Missing
from consumers.brokers.kafka.login import Login
from consumers.brokers.settings import ClientName, KafkaSettings, KerberosSettings

DEFAULT_LIMIT = 1_048_588  # Kafka's own max.message.bytes
_BATCH_OVERHEAD_BYTES = 512  # max.message.bytes also counts the framing around a record
_SETTLE_S = 0.3  # how long to wait for a group's just-committed offsets to become visible
_SPREAD_S = 1.0  # how long to wait for every broker to learn of a new topic

# For each configured address, the brokers of its cluster, to try if that address stops answering.
_discovered: dict[str, list[str]] = {}


class KafkaCluster:
    """A connection that answers questions about a cluster, waiting out brief failures."""

    def __init__(self, address: str, client: ClientName | None, settings: KafkaSettings) -> None:
        self._address = address.replace(" ", "")
        self._settings, self.timeout_s = settings, settings.connect_timeout_s
        self._expected: set[str] = set()  # the topics that we have reason to think exist
        client = client or _default_client(settings)
        self.description = f"{self._address} ({client})"
        self.client = _connect(client, self._address, settings)
        try:
            self._cluster_id = self.cluster().id
        except BrokerError:
            self.close()
            raise

    def close(self) -> None:
        self.client.close()

    def ask[T](
        self, action: str, call: Callable[..., T], *arguments: Any, exists: bool = True
    ) -> T:
        """Call the client, and retry while a leader or coordinator moves.

        `action`, such as "look up the cluster", is used in error messages. An unknown topic or
        group is retried too, as it may be new. Pass `exists=False` if it may really be absent.
        """
        deadline, pause_s = time.monotonic() + self.timeout_s, 0.01
        while True:
            try:
                with self.client.errors(action):
                    return call(*arguments)
            except Interrupted as error:
                is_final = isinstance(error, Missing) and not exists
                if is_final or time.monotonic() + pause_s >= deadline:
                    raise
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.25)

    def cluster(self) -> ClusterInfo:
        def describe() -> ClusterInfo:
            # A broker cut off from its cluster, as after a long pause, answers with no brokers.
            if not (found := self.client.cluster()).brokers:
                raise Interrupted(f"no broker at {self._address} is in service")
            return found

        cluster = self.ask("look up the cluster", describe)
        _discovered[self._address] = list(cluster.brokers.values())
        return cluster

    def topic(self, name: str) -> TopicInfo | None:
        """Look up a topic. If it is not found but we think that it exists, retry for a moment.

        The retries are needed because the broker that answers may not have heard of a new topic.
        """
        deadline = time.monotonic() + _SPREAD_S * (name in self._expected)
        while True:
            with suppress(Missing):
                found = self.ask(f"look up topic {name}", self.client.topic, name, exists=False)
                self._expected.add(name)
                return found
            if time.monotonic() >= deadline:
                self._expected.discard(name)
                return None
            time.sleep(0.05)

    def existing_topic(self, name: str) -> TopicInfo:
        self._expected.add(name)
        if found := self.topic(name):
            return found
        raise Missing(f"there is no topic {name}")

    def topic_id(self, topic: str) -> str | None:
        found = self.topic(topic)
        return found.id if found else None

    def config(self, name: str, kind: str = "topic") -> dict[str, str]:
        return self.ask(f"read the configuration of {kind} {name}", self.client.config, kind, name)

    def size_limit(self, topic: str) -> int:
        return int(self.config(topic).get("max.message.bytes", DEFAULT_LIMIT))

    def max_record_bytes(self, topic: str) -> int:
        limit = DEFAULT_LIMIT
        with suppress(Denied):
            limit = self.size_limit(topic)
        return limit - _BATCH_OVERHEAD_BYTES

    def starts(self, topic: str) -> Positions:
        return self._offsets_at(topic, FIRST)

    def ends(self, topic: str, *, stable: bool = False) -> Positions:
        return self._offsets_at(topic, END, stable)

    def offsets_at(self, topic: str, timestamp_ms: int) -> Positions:
        ends = self.ends(topic)  # first, so that a record arriving meanwhile is not passed over
        found = self._offsets_at(topic, max(timestamp_ms, 0))
        return ends | {partition: offset for partition, offset in found.items() if offset >= 0}

    def committed(self, group: str, topic: str, anchor: str | None = None) -> Positions:
        if (found := self.topic(topic)) is None:
            return {}
        offsets = self.stable_offsets(group, found.partitions, _SETTLE_S)
        if not offsets:
            partitions = found.partitions + ([(anchor, 0)] if anchor else [])
            action = f"read the offsets of group {group}"
            offsets = self.ask(
                action, self.client.group_offsets, group, partitions, False, self.timeout_s
            )
        earlier = self.of_earlier_topic(offsets, topic, found.id)
        own = {p: at.offset for p, at in offsets.items() if p[0] == topic and p not in earlier}
        return self.starts(topic) | own if earlier else own

    def stable_offsets(self, group: str, of: list[Partition], timeout_s: float) -> Offsets | None:
        """Return a group's offsets, or None if no answer comes or a transaction may change one."""
        with suppress(Interrupted), self.client.errors(f"read the offsets of group {group}"):
            return self.client.group_offsets(group, of, True, timeout_s) if of else {}
        return None

    def offset_metadata(self, topic: str, topic_id: str) -> str:
        """Return the metadata to commit with each offset, used to detect a recreated topic."""
        return f"stream-nb {self._cluster_id} {topic} {topic_id}"

    def of_earlier_topic(self, offsets: Offsets, topic: str, topic_id: str) -> set[Partition]:
        """Find the offsets that we committed on a deleted topic of the same name.

        Offsets that someone has set by hand, or mirrored from another cluster, are trusted.
        """
        # Only the start of the metadata is compared, since the clients append a NUL to it.
        any_topic, this_topic = (self.offset_metadata(topic, id) for id in ("", topic_id))
        return {
            partition
            for partition, (_, metadata) in offsets.items()
            if metadata.startswith(any_topic) and not metadata.startswith(this_topic)
        }

    def _offsets_at(self, topic: str, timestamp_ms: int, stable: bool = False) -> Positions:
        def look_up() -> Positions:
            found = self.topic(topic)
            return self.client.offsets_at(found.partitions, timestamp_ms, stable) if found else {}

        return dict(sorted(self.ask(f"look up the offsets of {topic}", look_up).items()))


def _default_client(settings: KafkaSettings) -> ClientName:
    if isinstance(settings.sasl, KerberosSettings):
        from consumers.brokers.kafka.confluent import has_kerberos

        return "confluent" if has_kerberos() else "kafka-python"
    return "confluent"


def _connect(client: ClientName, address: str, settings: KafkaSettings) -> Client:
    """Connect to `address`. If it does not answer, try the brokers last seen in its cluster."""
    connect: Callable[[list[str], KafkaSettings, Login, float], Client]
    if client == "confluent":
        from consumers.brokers.kafka.confluent import ConfluentClient as connect
    else:
        from consumers.brokers.kafka.kafka_python import KafkaPythonClient as connect

    login, servers, timeout_s = Login(settings), address.split(","), settings.connect_timeout_s
    others = [server for server in _discovered.get(address, ()) if server not in servers]
    try:
        return connect(servers, settings, login, timeout_s / 2 if others else timeout_s)
    except Interrupted:
        if not others:
            raise
    return connect(others, settings, login, timeout_s)
