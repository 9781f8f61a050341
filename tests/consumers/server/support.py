import socket
from contextlib import contextmanager
from threading import Event

import httpx

from consumers.learner.service import Learner
from consumers.monitor import Monitor
from consumers.server.service import serving
from tests.consumers.brokers.support import until

EXAMPLES = [{"text": "good tea", "label": "up"}, {"text": "bad seat", "label": "down"}]


@contextmanager
def served(pipeline, learner=True, load_model=None, **server):
    """A client of a server in this process."""
    pipeline.configure(server={"port": 0, **server})
    monitor, stop = Monitor(pipeline.settings.monitor.by), Event()
    services = [Learner(pipeline.settings, monitor.gauges("learner"))] if learner else []
    with (
        serving(pipeline.settings, monitor, stop, services, load_model) as url,
        # There is no TLS here, and loading the certificates to verify it would be slow.
        httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as client,
    ):
        if not load_model:  # a pipeline's learner, or the console's cache, may still be starting
            until(lambda: stop.is_set() or not monitor.report().problems)
        yield client


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def rest_of(connection):
    """What the server sends until it closes."""
    received = b""
    try:
        while data := connection.recv(1 << 16):
            received += data
    except ConnectionResetError:
        pass
    return received
