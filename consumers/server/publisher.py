"""Publishing for many requests at once, through one connection."""

import asyncio
from concurrent.futures import Future
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from threading import Event, Lock
from typing import NamedTuple

from consumers.brokers.base import RECORD_BYTES, Broker, BrokerError, Interrupted, Outgoing, Writer
from consumers.monitor import Gauges
from consumers.server.errors import Unavailable
from consumers.settings import Topics

Places = list[tuple[int, int]]  # each record's partition and offset


class _Order(NamedTuple):
    records: Outgoing
    stored: "Future[Places]"


class Publisher:
    """A service. What comes while it waits for the broker is sent together, in the next write."""

    def __init__(self, topics: Topics, gauges: Gauges) -> None:
        self._topics, self.gauges = topics, gauges
        self._orders: SimpleQueue[_Order] = SimpleQueue()
        self._closing = Lock()  # so that no order comes in after the last have been refused
        self.connected = False
        self.max_bytes = dict.fromkeys([topics.messages, topics.feedback], RECORD_BYTES)

    async def publish(self, records: Outgoing) -> Places:
        """Return once the broker has every record."""
        if not records.values:
            return []
        order = _Order(records, Future())
        order.stored.set_running_or_notify_cancel()  # a client that leaves cannot take it back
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
        except BrokerError as error:  # even one that will not pass must not stop the predictions
            failure += f": {error}"
            raise Interrupted(str(error)) from None
        finally:
            for order in orders:
                if not order.stored.done():
                    order.stored.set_exception(Unavailable(failure))
