import gc
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest
from hypothesis import settings

from tests.kafka.finding import any_kafka
from tests.kafka.jars import Unavailable
from tests.kafka.server import LocalKafka

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the commands do, before NumPy is imported
# The tests start hundreds of processes, and each would compile the project's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("repeatable", derandomize=True, deadline=None)
settings.load_profile("repeatable")

CLIENTS = ["kafka-python", "confluent"]


def pytest_xdist_auto_num_workers(config):
    """Share the whole suite among workers, but run named files or folders in this process."""
    if config.option.file_or_dir:
        return 0
    from stream_nb import TextClassifier

    shared = ExitStack()
    config.add_cleanup(shared.close)
    with ThreadPoolExecutor() as threads, suppress(Unavailable, RuntimeError):
        address = threads.submit(shared.enter_context, any_kafka())
        TextClassifier()  # compile once, and not in every worker
        os.environ["STREAM_NB_TEST_KAFKA"] = address.result()  # one broker for all the workers
    return min(os.process_cpu_count() + 1, 4)  # one more than the cores, as many tests wait


def pytest_collection_modifyitems(items):
    """Start with the slowest files, so that the workers finish together."""
    items.sort(key=lambda item: item.path.name not in ("test_docs.py", "test_short_run.py"))


def pytest_collection_finish():
    gc.freeze()  # or every full collection of garbage would go through all that was imported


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


@pytest.fixture(scope="module")
def secured_kafka():
    from tests.kafka.secured import SecuredKafka

    with _required(SecuredKafka) as server:
        yield server


@pytest.fixture
def kerberos_kafka():
    from tests.kafka.kerberos import KerberosKafka

    with _required(KerberosKafka) as server:
        yield server


@pytest.fixture(scope="module")
def _spare_kafka():
    with _required(lambda: LocalKafka({"log.cleaner.backoff.ms": 200})) as server:
        yield server


@pytest.fixture
def own_kafka(_spare_kafka):
    """A running `LocalKafka` that the test may stop, kill and restart. It compacts promptly."""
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
