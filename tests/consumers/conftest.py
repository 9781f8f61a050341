import pytest

from tests.consumers.pipeline import Pipeline


@pytest.fixture
def pipeline(tmp_path):
    """On the embedded broker."""
    with Pipeline(str(tmp_path / "broker"), None, "test", tmp_path) as pipeline:
        yield pipeline


@pytest.fixture
def anywhere(backend, prefix, tmp_path):
    """On each of the three backends."""
    with Pipeline(*backend, prefix, tmp_path) as pipeline:
        yield pipeline


@pytest.fixture
def on_kafka(kafka_address, client, prefix, tmp_path):
    with Pipeline(kafka_address, client, prefix, tmp_path) as pipeline:
        yield pipeline
