import pytest

from tests.consumers.brokers.support import Rig


@pytest.fixture
def rig(backend, prefix):
    with Rig(*backend, prefix) as rig:
        yield rig


@pytest.fixture
def kafka(kafka_address, client, prefix):
    with Rig(kafka_address, client, prefix) as rig:
        yield rig
