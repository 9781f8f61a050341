"""Keeping services running: reconnecting after an interruption, and stopping on a signal."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event, Timer
from typing import Protocol

from consumers.brokers.base import Broker, Interrupted
from consumers.monitor import Gauges
from consumers.settings import Settings
from stream_nb.inputs.records.registry import RegistryUnavailable

log = logging.getLogger(__name__)

_STOP_WITHIN_S = 25  # Kubernetes kills a process 30 s after asking it to stop
_MAX_PAUSE_S = 10
_TRIES_UNTIL_IDLE = 6


class Service(Protocol):
    """A long-running job that uses a broker connection, such as the learner or a scorer."""

    gauges: Gauges

    def run(self, broker: Broker, stop: Event) -> None:
        """Work on one broker connection until `stop` is set or the broker raises `Interrupted`."""


def supervise(service: Service, settings: Settings, stop: Event, patient: bool = True) -> None:
    """Run a service, and reconnect after outages: for ever if `patient`, or else a few times.

    If the very first connection fails, the address is probably wrong, so the error is raised.
    """
    role, answered, failures = service.gauges.role, False, 0
    while not stop.is_set():
        try:
            with settings.open_broker() as broker:
                log.info("%s connected to %s", role, broker.description)
                answered = True
                service.run(broker, stop)
                return
        except (Interrupted, RegistryUnavailable) as error:
            failures = 1 if service.gauges.is_working else failures + 1
            service.gauges.interrupted()
            if not answered or (not patient and failures >= _TRIES_UNTIL_IDLE):
                raise
            log.warning("%s interrupted, and will resume from its last commit: %s", role, error)
            stop.wait(min(0.1 * 2 ** min(failures, 10), _MAX_PAUSE_S))


@contextmanager
def on_threads(jobs: Sequence[Callable[[], None]], stop: Event) -> Iterator[None]:
    """Run jobs, and set `stop` when any ends. On leaving, wait for all and raise any error."""
    with ThreadPoolExecutor(len(jobs) or 1) as threads:
        futures = [threads.submit(job) for job in jobs]
        for future in futures:
            future.add_done_callback(lambda _: stop.set())
        yield
    for future in futures:
        future.result()


@contextmanager
def in_background(services: Sequence[Service], settings: Settings, stop: Event) -> Iterator[None]:
    """Run services on threads during a `with` block. If one of them ends, `stop` is set."""
    left = Event()
    with on_threads([partial(supervise, service, settings, left) for service in services], stop):
        try:
            yield
        finally:
            left.set()


def wait_for(stop: Event) -> None:
    # Python runs signal handlers only on this thread, and an endless wait could put them off.
    while not stop.wait(0.5):
        pass


def stop_on_signals() -> Event:
    """Return an event that a signal sets. A second signal, or a long wait, ends the process."""
    stop, watchdog = Event(), Timer(_STOP_WITHIN_S, _abandon)
    watchdog.daemon = True
    asked: list[float] = []

    def handle(*_: object) -> None:
        # Ignore a repeat within a second: a wrapper process may forward a Ctrl-C that we also got.
        if not asked:
            asked.append(time.monotonic())
            watchdog.start()
        elif time.monotonic() - asked[0] > 1:
            _abandon()
        Timer(0, stop.set).start()  # the interrupted thread may hold the lock that `set` needs

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return stop


def _abandon() -> None:
    log.warning("stopping without finishing; what was not committed is redone at the next start")
    os._exit(1)
