"""Waiting for messages' records on the labels topic, for `POST /v1/messages?wait=true`."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from threading import Event

import orjson

from consumers.brokers.base import Broker, Positions, Record
from consumers.brokers.ranges import BATCH
from consumers.monitor import Gauges
from consumers.settings import Topics
from consumers.times import now_ms

_LOOK_EVERY_S = 0.005
_LINGER_S = 30  # how long the reader stays open after the last request, as opening one is slow
# Read labels from this long before a request began, in case a scorer's clock is behind ours.
_CLOCK_SKEW_MS = 10_000


class Awaited:
    """The label records that one request waits for."""

    def __init__(self) -> None:
        self.since_ms = now_ms()
        self.unread: list[list[Record]] = []  # `FinalLabels` appends what it reads

    async def records(
        self, ids: Sequence[str], sources: Sequence[str], wait_s: float
    ) -> dict[str, bytes]:
        """Wait up to `wait_s` for the messages' label records, and return those that came.

        The keys are `sources`, which give each message's `topic:partition:offset`.
        """
        keys, wanted, found = {id.encode() for id in ids}, set(sources), dict[str, bytes]()
        deadline = time.monotonic() + wait_s
        while len(found) < len(wanted) and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_EVERY_S)
            while self.unread:
                for value in (r.value for r in self.unread.pop(0) if r.key in keys and r.value):
                    # Skip a record that is not in our format, as another program may write here.
                    with suppress(ValueError, LookupError, TypeError):
                        if (source := orjson.loads(value)["source"]) in wanted:
                            found.setdefault(source, value)
        return found


class FinalLabels:
    """The service that reads the labels topic, but only while requests wait for it."""

    def __init__(self, topics: Topics, gauges: Gauges) -> None:
        self._topics, self.gauges = topics, gauges
        self._awaited: set[Awaited] = set()

    @contextmanager
    def listening(self) -> Iterator[Awaited]:
        """Collect label records in a `with` block. Publish the messages inside it, to miss none."""
        self._awaited.add(awaited := Awaited())
        try:
            yield awaited
        finally:
            self._awaited.remove(awaited)

    def run(self, broker: Broker, stop: Event) -> None:
        while not stop.wait(0.02):
            self.gauges.working()
            times = [awaited.since_ms - _CLOCK_SKEW_MS for awaited in list(self._awaited)]
            if times and broker.ends(topic := self._topics.labels):
                self._read(broker, broker.offsets_at(topic, min(times)), stop)

    def _read(self, broker: Broker, start: Positions, stop: Event) -> None:
        with closing(broker.reader(start)) as reader:
            needed = time.monotonic()
            while not stop.is_set() and time.monotonic() < needed + _LINGER_S:
                records = reader.poll(0.1, BATCH)
                for awaited in list(self._awaited):
                    awaited.unread.append(records)
                    needed = time.monotonic()
                self.gauges.working()
