"""Finds a real broker: one that is given, else a container, else Kafka's jars."""

import os
import warnings
from contextlib import ExitStack, closing, contextmanager

from tests.kafka.jars import VERSION
from tests.kafka.server import QUICK_FAILURES, SINGLE_NODE, LocalKafka, free_ports


@contextmanager
def any_kafka():
    """Yield an address. A given broker should have the properties in `QUICK_FAILURES`."""
    with ExitStack() as stack:
        address = os.environ.get("STREAM_NB_TEST_KAFKA")
        if not address and _engine_answers():
            try:
                address = _start_container(stack)
            except Exception as error:  # such as an image that cannot be pulled
                stack.close()
                warnings.warn(f"using Kafka's jars, as no container started: {error}", stacklevel=1)
        yield address or stack.enter_context(LocalKafka()).address


def _engine_answers():
    try:
        import docker

        with closing(docker.from_env(timeout=3)) as client:
            return client.ping()
    except Exception:  # a client on the path does not mean an engine, and it fails in many ways
        return False


def _start_container(stack):
    """Apache's own image. The library's Kafka module only knows how to start Confluent's."""
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    (port,) = free_ports(1)
    properties = {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": "HOST://:9092,CONTROLLER://:9093,BROKER://:9094",
        "advertised.listeners": f"HOST://127.0.0.1:{port},BROKER://localhost:9094",
        "listener.security.protocol.map": "HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,BROKER:PLAINTEXT",
        "inter.broker.listener.name": "BROKER",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": "1@localhost:9093",
        "auto.create.topics.enable": "false",
    }
    container = DockerContainer(f"apache/kafka:{VERSION}")
    # `with_bind_ports` takes only a number, which would open the broker to the whole network.
    container.ports["9092"] = ("127.0.0.1", port)
    for name, value in (properties | SINGLE_NODE | QUICK_FAILURES).items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    container.waiting_for(LogMessageWaitStrategy("Kafka Server started"))
    stack.callback(container.stop)
    container.start()
    return f"127.0.0.1:{port}"
