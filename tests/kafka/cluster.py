"""Three Apache Kafka nodes on loopback, each a broker and a controller."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from tests.consumers.brokers.support import until
from tests.kafka.server import LocalKafka, new_cluster_id, quick_java

_REPLICATED = {
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "replica.lag.time.max.ms": 5000,
    "replica.fetch.backoff.ms": 200,
}
_TWO_BROKERS = {
    "offsets.topic.replication.factor": 2,
    "transaction.state.log.replication.factor": 2,
    "transaction.state.log.min.isr": 1,
}


class LocalCluster:
    """Like Apache's, its default for a user's topics is one replica.

    With two `brokers`, the third node is only a controller, so that a restart leaves a quorum.
    """

    def __init__(self, brokers=3):
        cluster_id, java = new_cluster_id(), (*quick_java(), "-Xmx384m")
        self.nodes = {
            id: LocalKafka(_REPLICATED | {"node.id": id}, java_options=java, cluster_id=cluster_id)
            for id in (1, 2, 3)
        }
        voters = ",".join(f"{id}@{node.controller_address}" for id, node in self.nodes.items())
        for node in self.nodes.values():
            node.properties["controller.quorum.voters"] = voters
        self.brokers = list(self.nodes.values())[:brokers]
        self.address = ",".join(node.address for node in self.brokers)
        if brokers == 2:
            for node in self.nodes.values():
                node.properties |= _TWO_BROKERS
            listeners = f"CONTROLLER://{self.nodes[3].controller_address}"
            self.nodes[3].properties |= {"process.roles": "controller", "listeners": listeners}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes.values():
            node.close()

    def start(self):
        """Start those that are down, side by side since each waits for a quorum."""
        with ThreadPoolExecutor(3) as threads:
            down = [node for node in self.nodes.values() if node.process is None]
            list(threads.map(LocalKafka.start, down))
        until(self._is_in_sync, 180, pause_s=0.3)

    def leader(self, topic):
        """Of its first partition. The coordinators lead the two internal topics."""
        with closing(KafkaAdminClient(bootstrap_servers=self.address)) as admin:
            (found,) = admin.describe_topics([topic])
        return self.nodes.get(found["partitions"][0]["leader_id"], self.nodes[1])

    def _is_in_sync(self):
        with (
            suppress(KafkaError),
            closing(KafkaAdminClient(bootstrap_servers=self.address)) as admin,
        ):
            brokers = admin.describe_cluster()["brokers"]
            return sum(not broker.get("is_fenced") for broker in brokers) == len(
                self.brokers
            ) and all(
                len(partition["isr_nodes"]) == len(partition["replica_nodes"])
                for topic in admin.describe_topics()
                for partition in topic["partitions"]
            )
