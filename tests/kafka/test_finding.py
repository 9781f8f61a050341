"""The container path, through the real testcontainers, with a mock for Docker's client."""

from unittest.mock import MagicMock

import pytest
from testcontainers.core.config import testcontainers_config

from tests.kafka import finding
from tests.kafka.jars import VERSION


@pytest.fixture
def engine(monkeypatch):
    engine = MagicMock()
    engine.containers.create.return_value.logs.return_value = b"Kafka Server started"
    engine.api.base_url = "http+docker://localhost"
    monkeypatch.delenv("STREAM_NB_TEST_KAFKA", raising=False)
    monkeypatch.setattr("docker.from_env", lambda **_: engine)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)
    monkeypatch.setattr(finding, "LocalKafka", MagicMock())
    finding.LocalKafka().__enter__().address = "jars:1"
    return engine


def test_the_container_has_the_version_of_the_jars_and_listens_on_loopback(engine):
    with finding.any_kafka() as address:
        (image,), options = engine.containers.create.call_args
    ((host, port),) = options["ports"].values()
    assert (image, host, address) == (f"apache/kafka:{VERSION}", "127.0.0.1", f"{host}:{port}")
    assert address in options["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    engine.containers.create().remove.assert_called_once()


def test_the_jars_are_used_if_the_container_does_not_start(engine):
    engine.containers.create().start.side_effect = OSError("no space left")
    with pytest.warns(UserWarning, match="no space left"), finding.any_kafka() as address:
        assert address == "jars:1"
    engine.containers.create().remove.assert_called_once()
