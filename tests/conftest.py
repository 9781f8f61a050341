import os
import uuid
from contextlib import ExitStack, contextmanager, suppress

import pytest
from hypothesis import settings

from stream_nb import TextClassifier
from tests.kafka.finding import any_kafka
from tests.kafka.jars import Unavailable, classpath
from tests.kafka.server import LocalKafka

settings.register_profile("repeatable", derandomize=True, deadline=None)
settings.load_profile("repeatable")

CLIENTS = ["kafka-python", "confluent"]


def pytest_xdist_auto_num_workers(config):
    """Share the whole suite among workers, but run named files or folders in this process."""
    if config.option.file_or_dir:
        return 0
    TextClassifier()  # compile and download once, and not in every worker
    with suppress(Unavailable):
        classpath()
    return min(os.process_cpu_count() + 1, 4)  # one more than the cores, as many tests wait


def pytest_collection_modifyitems(items):
    """Start with the slowest files, so that the workers finish together."""
    items.sort(key=lambda item: item.path.name not in ("test_docs.py", "test_short_run.py"))


@contextmanager
def _required(make_server):
    with ExitStack() as stack:
        try:
            server = stack.enter_context(make_server())
        except Unavailable as reason:
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up(f"no Kafka broker: {reason}")
        yield server


@pytest.fixture(scope="session")
def kafka_address():
    """A real broker, shared by every test. Keep to your own `prefix` on it."""
    with _required(any_kafka) as address:
        yield address


@pytest.fixture(scope="session")
def secured_kafka():
    from tests.kafka.secured import SecuredKafka

    with _required(SecuredKafka) as server:
        yield server


@pytest.fixture
def kerberos_kafka():
    from tests.kafka.kerberos import KerberosKafka

    with _required(KerberosKafka) as server:
        yield server


@pytest.fixture(scope="session")
def _spare_kafka():
    with _required(LocalKafka) as server:
        yield server


@pytest.fixture
def own_kafka(_spare_kafka):
    """A running `LocalKafka` that the test may stop, kill and restart."""
    if _spare_kafka.process is None:
        _spare_kafka.start()
    return _spare_kafka


@pytest.fixture(scope="module")
def cluster():
    """Three brokers. They are costly to keep, so they end with the module."""
    from tests.kafka.cluster import LocalCluster

    with _required(LocalCluster) as cluster:
        yield cluster


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture(params=["embedded", *CLIENTS])
def backend(request, tmp_path):
    """The `(address, client)` to give `connect`."""
    if request.param == "embedded":
        return str(tmp_path / "broker"), None
    return request.getfixturevalue("kafka_address"), request.param


@pytest.fixture
def prefix():
    return f"test-{uuid.uuid4().hex[:12]}"
