"""A process's metrics and health, and the small HTTP server that shows them."""

import logging
import math
import re
import socket
import time
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from threading import Thread
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)

from consumers.brokers.base import Positions, Record
from consumers.settings import MonitorSettings
from consumers.times import now_ms
from stream_nb.errors import SettingsError

if TYPE_CHECKING:
    from consumers.journal.state import JournalState
    from stream_nb.core import Results

log = logging.getLogger(__name__)

DEFAULT_PORT = 9464
_STALLED_AFTER_S = 120
_LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 30, 300, 3600)
_LATENCY_SAMPLES = 16  # records timed in each batch
_MAX_GROUPS = 100  # the most values of the `monitor.by` field that get their own counters
_MAX_GROUP_CHARS = 100
_OTHER_GROUPS = "(other)"
_TAKEN_NAMES = "role", "label", "reason", "job", "instance"
_GAUGES = {
    "lag_records": "Offsets between what is handled and the topics' ends",
    "model_version": "The last journal entry applied",
    "model_features": "Features in the model",
    "model_examples": "Examples in the model",
    "model_answered": "The share of recent messages that the model was sure enough to answer",
    "learner_up": "Whether a learner has written a heartbeat lately",
    "snapshot_age_seconds": "Since the newest snapshot was written",
    "feedback_waiting": "Feedback whose message has not come",
    "feedback_accuracy": "On recent feedback, scored before learning",
    "feedback_coverage": "The share of recent feedback whose messages the model answered",
    "drift_alarms": "Falls in accuracy or coverage since the journal began",
    "teacher_calls": "Calls made today, UTC",
    "teacher_tokens": "Tokens used today",
    "teacher_spot_checks": "Spot checks made today",
    "teacher_agreed": "Today's spot checks on which the teacher agreed with the model",
    "teacher_calls_per_day": "The cap on calls",
    "teacher_reviewed": "The teacher's labels that people have looked at",
    "teacher_overruled": "The teacher's labels that people changed",
}


class Report(NamedTuple):
    """The metrics and the health problems of one or more processes."""

    metrics: list[Metric]
    problems: list[str]

    def collect(self) -> list[Metric]:
        """Join the metrics that share a name, as Prometheus's text format requires."""
        joined: dict[str, Metric] = {}
        for each in self.metrics:
            empty = Metric(each.name, each.documentation, each.type)
            joined.setdefault(each.name, empty).samples += each.samples
        return list(joined.values())


class LabelCounter:
    """Counts the answers given, by label and reason, and by one field of the messages if asked.

    Each value of that field adds a Prometheus series, so values past the first 100 are "(other)".
    """

    def __init__(self, registry: CollectorRegistry, by: str | None) -> None:
        names = ["role", "label", "reason", *([_label_name(by)] if by else [])]
        self._counter = Counter("stream_nb_labels", "Answers given", names, registry=registry)
        self._is_grouped = by is not None
        self._groups: set[str] = set()

    def count(self, role: str, results: Results, groups: Sequence[object]) -> None:
        """Count answers. `groups` has each message's value of the `by` field, if `by` was given."""
        # Imported here because it loads numba, which is slow, and /livez must answer before that.
        from stream_nb.label_records import REASONS, reasons

        labels = [*map(str, results.labels), ""]
        choices, why = results.choices.tolist(), reasons(results).tolist()
        answers = zip(choices, why, map(as_group, groups) if groups else repeat(""), strict=False)
        for (choice, reason, group), count in Tally(answers).items():
            by = [self._bounded(group)] if self._is_grouped else []
            self._counter.labels(role, labels[choice], REASONS[reason], *by).inc(count)

    def _bounded(self, group: str) -> str:
        if len(self._groups) < _MAX_GROUPS:
            self._groups.add(group)
        return group if group in self._groups else _OTHER_GROUPS


def _label_name(field: str) -> str:
    """Turn a field's path into the name of a Prometheus label that no other label has."""
    name = re.sub("[^A-Za-z0-9]+", "_", field)
    return name if name[0].isalpha() and name not in _TAKEN_NAMES else f"field_{name}"


def as_group(value: object) -> str:
    """Return the name under which a value of the field `monitor.by` is counted."""
    if isinstance(value, dict | list):
        return _OTHER_GROUPS
    return "" if value is None else str(value)[:_MAX_GROUP_CHARS]


class Monitor:
    """Holds one process's metrics and health. Each service reports through its own `Gauges`."""

    def __init__(self, by: str | None = None, is_first_process: bool = True) -> None:
        """If `by` names a field of the messages, label counts are also split by its value."""
        self.registry = registry = CollectorRegistry()
        if is_first_process:  # CPU and memory metrics would clash if two processes reported them
            ProcessCollector(registry=registry)
        # The function that returns metrics and health. A server with several worker processes
        # replaces it with one that covers all the workers.
        self.report: Callable[[], Report] = self.own_report
        self.heard: dict[str, float] = {}  # when each service last went round its loop
        self.advanced: dict[str, float] = {}  # when each service last made progress or was idle

        def counter(name: str, meaning: str, by: str) -> Counter:
            return Counter(f"stream_nb_{name}", meaning, ["role", by], registry=registry)

        self.records = counter("records", "Records handled and committed", "topic")
        self.dead_letters = counter("dead_letters", "Dead letters written", "reason")
        self.answers = counter("answers", "Messages labelled on request", "protocol")
        self.labels = LabelCounter(registry, by)
        self.latency = Histogram(
            "stream_nb_latency_seconds",
            "From a record's timestamp to its commit, for a sample of each batch",
            ["role"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.gauge = {
            name: Gauge(f"stream_nb_{name}", meaning, ["role"], registry=registry)
            for name, meaning in _GAUGES.items()
        }

    def gauges(self, role: str) -> Gauges:
        self.heard[role] = float("-inf")
        return Gauges(self, role)

    def own_report(self) -> Report:
        problems = [
            f"{problem}: {', '.join(roles)}\n"
            for problem, roles in [
                ("starting or cut off from the broker", _stalled(self.heard)),
                ("making no progress", _stalled(self.advanced)),
            ]
            if roles
        ]
        return Report(list(self.registry.collect()), problems)

    def metrics(self) -> bytes:
        """Return the body of /metrics."""
        return generate_latest(self.report())

    def health(self) -> tuple[int, str]:
        """Return the status and the text of /healthz."""
        problems = self.report().problems
        return (503, "".join(problems)) if problems else (200, "ok\n")


def _stalled(times: dict[str, float]) -> list[str]:
    limit = time.monotonic() - _STALLED_AFTER_S
    return [role for role, last in list(times.items()) if last < limit]


class Gauges:
    """Lets one service, named by `role`, update its metrics and report its health."""

    def __init__(self, monitor: Monitor, role: str) -> None:
        self._monitor, self.role = monitor, role
        self._version = -1
        self._positions: Positions = {}

    @property
    def is_working(self) -> bool:
        return self.role not in _stalled(self._monitor.heard)

    def working(self, state: JournalState | None = None) -> None:
        """Note that the service is alive and connected, and update the model's metrics."""
        self._monitor.heard[self.role] = time.monotonic()
        if state and state.version != self._version:
            self._version, model, progress = state.version, state.model, state.progress
            self._set(
                model_version=state.version,
                model_features=model.n_features,
                model_examples=sum(model.class_counts.values()),
                model_answered=model.tracker.cut.coverage,
                feedback_waiting=progress.waiting,
                feedback_accuracy=progress.recent_accuracy,
                feedback_coverage=progress.recent_coverage,
                drift_alarms=progress.drift_alarms,
            )
            if reviewed := progress.teacher_reviewed:
                self.teacher_used(reviewed=reviewed, overruled=progress.teacher_overruled)

    def _set(self, **values: float | None) -> None:
        for name, value in values.items():
            if value is not None:
                self._monitor.gauge[name].labels(self.role).set(value)

    def teacher_lag(self, offsets: int) -> None:
        self._monitor.gauge["lag_records"].labels("teacher").set(offsets)

    def teacher_used(self, **figures: int) -> None:
        self._set(**{f"teacher_{name}": value for name, value in figures.items()})

    def interrupted(self) -> None:
        self._monitor.heard[self.role] = float("-inf")

    def refused(self, reasons: Mapping[str, int]) -> None:
        for reason, count in reasons.items():
            self._monitor.dead_letters.labels(self.role, reason).inc(count)

    def handled(self, records: Sequence[Record]) -> None:
        """Count a batch from one topic."""
        monitor, role, now = self._monitor, self.role, now_ms()
        if records:
            monitor.records.labels(role, records[0].topic).inc(len(records))
            latency = monitor.latency.labels(role)
            for record in records[:: len(records) // _LATENCY_SAMPLES + 1]:
                latency.observe(max(0, now - record.timestamp_ms) / 1000)

    def answered(self, protocol: str, messages: int) -> None:
        self._monitor.answers.labels(self.role, protocol).inc(messages)

    def labelled(self, results: Results, groups: Sequence[object] = ()) -> None:
        self._monitor.labels.count(self.role, results, groups)

    def lag(self, positions: Positions, ends: Positions) -> None:
        behind = lag(positions, ends)
        self._set(lag_records=behind)
        if not behind or positions != self._positions:
            self._positions = dict(positions)
            self.advancing()

    def advancing(self) -> None:
        """Note progress. Call this during long work that does not move the service's offsets."""
        self._monitor.advanced[self.role] = time.monotonic()

    def learner_seen(self, is_running: bool | None) -> None:
        self._set(learner_up=math.nan if is_running is None else is_running)

    def snapshot_written(self, at_ms: int) -> None:
        age = self._monitor.gauge["snapshot_age_seconds"].labels(self.role)
        age.set_function(lambda: (now_ms() - at_ms) / 1000)


def lag(positions: Positions, ends: Positions) -> int:
    return sum(max(0, end - positions.get(partition, 0)) for partition, end in ends.items())


def listen(host: str, port: int) -> socket.socket:
    """Open a port. Unlike `http.server`, this does not let others share the port on Windows."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise SettingsError(f"cannot listen on {host}:{port}: {cause}") from None


@contextmanager
def serving(monitor: Monitor, settings: MonitorSettings) -> Iterator[int]:
    """Serve in the background, and yield the port."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = _answer(monitor, self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    # Several consumers may share a machine, so the default port falls back to a free one.
    try:
        listener = listen(settings.host, DEFAULT_PORT if settings.port is None else settings.port)
    except SettingsError:
        if settings.port is not None:
            raise
        listener = listen(settings.host, 0)
    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket, port = listener, listener.getsockname()[1]
    Thread(target=server.serve_forever, daemon=True).start()
    log.info("serving /metrics and /healthz at http://%s:%d", settings.host, port)
    with server:
        try:
            yield port
        finally:
            server.shutdown()


def _answer(monitor: Monitor, path: str) -> tuple[int, str, bytes]:
    if path == "/metrics":
        return 200, CONTENT_TYPE_LATEST, monitor.metrics()
    if path == "/livez":
        return 200, "text/plain", b"ok\n"
    if path != "/healthz":
        return 404, "text/plain", b"there is only /metrics, /healthz and /livez\n"
    status, text = monitor.health()
    return status, "text/plain", text.encode()
