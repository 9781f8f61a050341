"""Writing HTTP requests' records to the broker in batches, and awaiting the learner's receipts."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue
from threading import Event, Lock
from typing import NamedTuple

from consumers.brokers.base import RECORD_BYTES, Broker, BrokerError, Interrupted, Outgoing, Writer
from consumers.journal import Entry, Receipt
from consumers.monitor import Gauges
from consumers.server.errors import Unavailable
from consumers.settings import Topics

Places = list[tuple[int, int]]  # each record's partition and offset

WAIT_S = 15  # the longest that a request waits for the learner's receipt

_LOOK_EVERY_S = 0.005
_STARTS_WITHIN_S = 2


class _Order(NamedTuple):
    records: Outgoing
    stored: Future[Places]


class Publisher:
    """Writes requests' records to the broker. Those that arrive mid-write form the next batch."""

    def __init__(self, topics: Topics, gauges: Gauges) -> None:
        self._topics, self.gauges = topics, gauges
        self._orders: SimpleQueue[_Order] = SimpleQueue()
        self._closing = Lock()  # keeps new orders out while the queue is emptied at shutdown
        self.connected = False
        self.max_bytes = dict.fromkeys([topics.messages, topics.feedback], RECORD_BYTES)

    async def publish(self, records: Outgoing) -> Places:
        """Return each record's partition and offset, once the broker has them all."""
        if not records.values:
            return []
        order = _Order(records, Future())
        order.stored.set_running_or_notify_cancel()  # a client that leaves cannot cancel the write
        with self._closing:
            if not self.connected:
                raise Unavailable
            self._orders.put(order)
        return await asyncio.wrap_future(order.stored)

    def run(self, broker: Broker, stop: Event) -> None:
        broker.ensure_topics(self._topics.specs("messages", "feedback"))
        self.max_bytes = {topic: broker.max_record_bytes(topic) for topic in self.max_bytes}
        with closing(broker.writer()) as writer:
            self.connected = True
            try:
                while not stop.is_set():
                    self.gauges.working()
                    with suppress(Empty):
                        self._write(writer, [self._orders.get(timeout=0.2), *self._queued()])
            finally:
                with self._closing:
                    self.connected = False
                for order in self._queued():
                    order.stored.set_exception(Unavailable())

    def _queued(self) -> list[_Order]:
        return [self._orders.get() for _ in range(self._orders.qsize())]

    def _write(self, writer: Writer, orders: list[_Order]) -> None:
        failure = "the write was not confirmed, so it may or may not be stored"
        try:
            for topic in {order.records.topic for order in orders}:
                its = [order for order in orders if order.records.topic == topic]
                values, keys, headers, _ = zip(
                    *(row for o in its for row in o.records.rows()), strict=True
                )
                places = iter(writer.append(Outgoing(topic, values, keys, record_headers=headers)))
                for order in its:
                    order.stored.set_result([next(places) for _ in order.records.values])
        except BrokerError as error:  # reconnect after any error, rather than stop the server
            failure += f": {error}"
            raise Interrupted(str(error)) from None
        finally:
            for order in orders:
                if not order.stored.done():
                    order.stored.set_exception(Unavailable(failure))


class LearnerWatch:
    """Knows whether a learner is running, and collects its `Receipt` for each feedback record."""

    def __init__(self, feedback_topic: str, is_local: bool) -> None:
        """`is_local` means that the learner is in this process, and so is known to be running."""
        self._topic, self._is_local = feedback_topic, is_local
        self._collections: dict[int, dict[str, Receipt]] = {}
        self.is_beating: bool | None = None  # None if the learner's heartbeat cannot be seen

    @property
    def is_running(self) -> bool:
        return self._is_local or self.is_beating is not False

    def hear(self, entries: Sequence[Entry]) -> None:
        receipts = {
            f"{self._topic}:{body.partition}:{body.offset}": body
            for _, body in entries
            if isinstance(body, Receipt)
        }
        for collection in list(self._collections.values()):
            collection.update(receipts)

    @contextmanager
    def receipts(self) -> Iterator[dict[str, Receipt]]:
        """Collect the learner's outcome for each feedback record, by `topic:partition:offset`.

        Enter this context before publishing the feedback, so that no outcome is missed.
        """
        collection: dict[str, Receipt] = {}
        self._collections[id(collection)] = collection
        try:
            yield collection
        finally:
            del self._collections[id(collection)]

    async def wait_for(self, condition: Callable[[], bool]) -> None:
        """Wait up to `WAIT_S` for a condition, or just two seconds if no learner is running."""
        began = time.monotonic()
        while not condition():
            if time.monotonic() - began > (WAIT_S if self.is_running else _STARTS_WITHIN_S):
                return
            await asyncio.sleep(_LOOK_EVERY_S)
