"""The state behind every request: a model kept up to date from the journal, and the topics.

A server holds only caches. It builds its model by applying the journal's entries. It never learns
feedback itself, but publishes it to a topic that the learner reads.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from threading import Event
from typing import Any

from consumers.brokers.base import Broker, BrokerError, Headers, Outgoing
from consumers.controls import RECEIPT
from consumers.heartbeat import learner_running
from consumers.journal import Receipt
from consumers.journal.follower import Follower
from consumers.journal.state import JournalState
from consumers.monitor import Monitor
from consumers.server.errors import Refused, Unavailable
from consumers.server.final_labels import FinalLabels
from consumers.server.mailboxes import Mailboxes
from consumers.server.publishing import LearnerWatch, Publisher
from consumers.server.schemas import FeedbackOutcome
from consumers.settings import Settings
from consumers.status import model_status, status
from consumers.supervisor import Service
from stream_nb.content import Content
from stream_nb.core import Model, Results
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.feedback import read_feedback
from stream_nb.inputs.settings import InputSettings

QUICK_BYTES = 64 * 1024
LARGE_BYTES = 4 * 1024 * 1024

_POLL_S = 0.1
_PROBE_EVERY_S = 1
_STATUS_FOR_S = 2
_WHY_NOT_LEARNED: dict[str | None, str] = {
    "no_learner": "it is stored, but no learner is answering; one will learn it when it starts",
    "timeout": "it is stored, but the learner has not reached it yet",
    "no_message": "it will be learned if a message with its id comes (learner.feedback_grace)",
    "superseded": "it is kept, but a label that outranks it is in force",
    "forgotten": "it is older than learner.forget_after, so it is not counted",
}


class Backend:
    """Keeps the server's model up to date from the journal, or serves a given `model` unchanged."""

    def __init__(
        self, settings: Settings, monitor: Monitor, model: Model | None = None, name: str = "server"
    ) -> None:
        self.settings, self.monitor, self.gauges = settings, monitor, monitor.gauges(name)
        self.state, self.is_fixed = JournalState(model), model is not None
        self._learner = LearnerWatch(settings.topics.feedback, is_local="learner" in monitor.heard)
        self.mailboxes, self._is_loaded = Mailboxes(), self.is_fixed
        self._status: tuple[object, asyncio.Future[dict[str, Any]]] | None = None
        self._large_work = asyncio.Lock()
        self.services: list[Service] = []
        if model is None:
            self._publisher = Publisher(settings.topics, monitor.gauges(f"{name}-publisher"))
            self.final_labels = FinalLabels(settings.topics, monitor.gauges(f"{name}-labels"))
            self.services = [self, self._publisher, self.final_labels]
        else:
            self.gauges.working(self.state)

    @property
    def is_ready(self) -> bool:
        return self.is_fixed or self.connected

    @property
    def description(self) -> str:
        return "a model file" if self.is_fixed else f"model version {self.version}"

    @property
    def model(self) -> Model:
        return self.state.model

    @property
    def version(self) -> int | None:
        return None if self.is_fixed else self.state.version

    @property
    def input(self) -> InputSettings:
        return self.settings.input.for_model(self.model.settings)

    @property
    def learner_running(self) -> bool:
        return self._learner.is_running

    @property
    def connected(self) -> bool:
        return not self.is_fixed and self.gauges.is_working and self._publisher.connected

    def run(self, broker: Broker, stop: Event) -> None:
        topics, probe_due = self.settings.topics, 0.0
        broker.ensure_topics(topics.specs("journal", "snapshots"))
        resumed = self.state if self._is_loaded else None
        with closing(Follower(broker, topics, resumed)) as follower:
            follower.catch_up()
            while not stop.is_set():
                entries = follower.poll(_POLL_S)
                self.state, self._is_loaded = follower.state, True
                if self.settings.server.spamd:
                    self.mailboxes.follow(entries, self.state.version, broker, topics.journal)
                self._learner.hear(entries)
                if time.monotonic() > probe_due:  # unlike `poll`, this raises in an outage
                    self._learner.is_beating = learner_running(broker, topics)
                    self.gauges.learner_seen(self._learner.is_beating)
                    probe_due = time.monotonic() + _PROBE_EVERY_S
                self.gauges.working(self.state)

    @contextmanager
    def one_version(self) -> Iterator[tuple[Model, int | None]]:
        """Yield the model and its version, and hold off updates until the `with` block ends."""
        state = self.state
        with state.lock:
            yield state.model, None if self.is_fixed else state.version

    def score(self, contents: Sequence[Content]) -> tuple[Results, int | None]:
        with self.one_version() as (model, version):
            return model.score(contents), version

    def is_quick(self, size: int) -> bool:
        """Tell whether this many bytes can be scored without holding up other requests."""
        may_wait = self.model.settings.encoder or self.settings.input.schema_registry
        return size <= QUICK_BYTES and not may_wait

    async def compute[T](self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        """Do work on `size` bytes: at once if it is quick, and otherwise on a thread.

        Large jobs take turns, since each needs several times its size in memory.
        """
        if self.is_quick(size):
            return work(*arguments)
        async with self._large_work if size > LARGE_BYTES else nullcontext():
            return await asyncio.to_thread(work, *arguments)

    def health(self) -> tuple[int, str]:
        """Return the status and text of /healthz. A missing learner is noted, but is no failure."""
        if self.is_fixed:
            return 200, "ok\n"
        code, report = self.monitor.health()
        if not self.learner_running:
            report += "no learner is running: feedback is kept for one\n"
        return code, report

    async def status(self) -> dict[str, Any]:
        """Return what `stream-nb status` shows. Requests close together share one answer."""
        if self.is_fixed:
            return model_status(self.model, None)
        if not self.connected:
            raise Unavailable("the broker cannot be reached")
        wanted = self.version, int(time.monotonic() / _STATUS_FOR_S)
        if not self._status or (self._status[1].done() and self._status[0] != wanted):
            self._status = wanted, asyncio.ensure_future(asyncio.to_thread(self._read_status))
        return await asyncio.shield(self._status[1]) | model_status(self.model, self.version)

    def _read_status(self) -> dict[str, Any]:
        try:
            with self.settings.open_broker() as broker:
                return status(broker, self.settings, self.state)
        except BrokerError as error:
            raise Unavailable(str(error)) from None

    def check_writable(self) -> None:
        if self.is_fixed:
            raise Refused(409, "read_only", "this server has a fixed model file, and no topics")
        if not self.connected:
            raise Unavailable

    def check_fits(self, topic: str, value: bytes, id: str | None) -> None:
        limit = self._publisher.max_bytes[topic]
        if len(value) + len((id or "").encode()) > limit:
            raise BadRecord("too_large", f"{topic} takes records of up to {limit:,} bytes")

    async def publish(
        self, topic: str, values: list[bytes], ids: list[str | None], headers: Headers = ()
    ) -> list[str]:
        """Store records keyed by id, and return the `topic:partition:offset` of each."""
        keys = [id.encode() if id else None for id in ids]
        places = await self._publisher.publish(Outgoing(topic, values, keys, headers))
        return [f"{topic}:{partition}:{offset}" for partition, offset in places]

    async def send_feedback(self, values: list[bytes], wait: bool = True) -> list[FeedbackOutcome]:
        """Publish the records that can be read. With `wait`, await the learner's verdicts."""
        self.check_writable()
        read = await self.compute(sum(map(len, values)), lambda: list(map(self._id_in, values)))
        good = {at: id for at, id in enumerate(read) if not isinstance(id, BadRecord)}
        topic, headers = self.settings.topics.feedback, [(RECEIPT, b"")] * wait
        with self._learner.receipts() as receipts:
            sources = await self.publish(
                topic, [values[at] for at in good], [*good.values()], headers
            )
            if wait:
                await self._learner.wait_for(lambda: all(s in receipts for s in sources))
        outcomes = (self._outcome(source, receipts.get(source), wait) for source in sources)
        return [
            FeedbackOutcome(None, "refused", found.reason, found.detail)
            if isinstance(found, BadRecord)
            else next(outcomes)
            for found in read
        ]

    def _outcome(self, source: str, receipt: Receipt | None, waited: bool) -> FeedbackOutcome:
        if receipt is None:
            reason = "no_learner" if not self.learner_running else "timeout" if waited else None
            return FeedbackOutcome(source, "accepted", reason, _WHY_NOT_LEARNED.get(reason))
        outcome, why = receipt.outcome, _WHY_NOT_LEARNED
        if outcome in ("learned", "undone"):
            return FeedbackOutcome(source, "learned" if outcome == "learned" else "undone")
        if outcome in ("superseded", "forgotten"):
            return FeedbackOutcome(source, "superseded", outcome, why[outcome])
        if outcome == "waiting":
            return FeedbackOutcome(source, "waiting", "no_message", why["no_message"])
        return FeedbackOutcome(source, "refused", outcome, receipt.detail)

    def _id_in(self, value: bytes) -> str | BadRecord | None:
        try:
            id = read_feedback(value, self.input).id
            self.check_fits(self.settings.topics.feedback, value, id)
        except BadRecord as error:
            return error
        return id
