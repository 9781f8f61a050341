"""Finds a real broker: one that is given, else a container, else Kafka's jars."""

import os
from contextlib import closing, contextmanager

from tests.kafka.server import QUICK_FAILURES, SINGLE_NODE, LocalKafka, free_ports


@contextmanager
def any_kafka():
    """Yield an address. A given broker should have the properties in `QUICK_FAILURES`."""
    if address := os.environ.get("STREAM_NB_TEST_KAFKA"):
        yield address
    elif _engine_answers():
        with _container() as container:
            yield container.get_bootstrap_server()
    else:
        with LocalKafka() as kafka:
            yield kafka.address


def _engine_answers():
    try:
        import docker

        with closing(docker.from_env(timeout=3)) as client:
            return client.ping()
    except Exception:  # a client on the path does not mean an engine, and it fails in many ways
        return False


def _container():
    from testcontainers.community.kafka import KafkaContainer

    container = KafkaContainer().with_kraft()
    container.with_bind_ports(container.port, ("127.0.0.1", free_ports(1)[0]))
    for name, value in (SINGLE_NODE | QUICK_FAILURES).items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    return container
