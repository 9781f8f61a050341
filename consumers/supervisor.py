"""Keeping services running: reconnecting after an interruption, and stopping on a signal."""

import logging
import os
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event, Timer
from typing import Protocol

from consumers.brokers.base import Broker, Interrupted
from consumers.monitor import Gauges, Monitor, serving
from consumers.settings import Settings

log = logging.getLogger(__name__)

_STOP_WITHIN_S = 25  # Kubernetes kills after 30
_MAX_PAUSE_S = 10
_TRIES_UNTIL_IDLE = 6


class Service(Protocol):
    """A long job on a broker, such as the learner or a scorer."""

    gauges: Gauges

    def run(self, broker: Broker, stop: Event) -> None:
        """Work on one connection until told to stop, or until the broker interrupts."""


def supervise(service: Service, settings: Settings, stop: Event, patient: bool = True) -> None:
    """Run until done or stopped. A broker that never answered is an error, not an outage."""
    role, answered, failures = service.gauges.role, False, 0
    while not stop.is_set():
        try:
            with settings.open_broker() as broker:
                log.info("%s connected to %s", role, broker.description)
                answered = True
                service.run(broker, stop)
                return
        except Interrupted as error:
            failures = 1 if service.gauges.is_working else failures + 1
            service.gauges.interrupted()
            if not answered or (not patient and failures >= _TRIES_UNTIL_IDLE):
                raise
            log.warning("%s interrupted, and will resume from its last commit: %s", role, error)
            stop.wait(min(0.1 * 2 ** min(failures, 10), _MAX_PAUSE_S))


@contextmanager
def in_background(services: Sequence[Service], settings: Settings, stop: Event) -> Iterator[None]:
    """Run each on a thread. When one ends so do all, and its error is raised on leaving."""
    with ThreadPoolExecutor(len(services)) as threads:
        futures = [threads.submit(supervise, service, settings, stop) for service in services]
        for future in futures:
            future.add_done_callback(lambda _: stop.set())
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def run(
    services: Sequence[Service],
    settings: Settings,
    monitor: Monitor,
    stop: Event,
    until_idle: bool,
) -> None:
    with ExitStack() as stack:
        if settings.monitor.enabled and not (until_idle and settings.monitor.port is None):
            stack.enter_context(serving(monitor, settings.monitor))
        if until_idle:
            for service in services:  # in turn, so that a backlog is scored by the final model
                supervise(service, settings, stop, patient=False)
        else:
            with in_background(services, settings, stop):
                while not stop.wait(0.5):  # a signal may wake another thread, and not this one
                    pass


def stop_on_signals() -> Event:
    """The first signal lets the batch finish. A second, or a long wait, ends the process."""
    stop, watchdog = Event(), Timer(_STOP_WITHIN_S, _abandon)
    watchdog.daemon = True
    asked: list[float] = []

    def handle(*_: object) -> None:
        # A terminal signals a whole process group, so a wrapper may pass the same one on again.
        if not asked:
            asked.append(time.monotonic())
            watchdog.start()
        elif time.monotonic() - asked[0] > 1:
            _abandon()
        Timer(0, stop.set).start()  # not here: this thread may be holding the event's lock

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return stop


def _abandon() -> None:
    log.warning("stopping without finishing; what was not committed is redone at the next start")
    os._exit(1)
