"""What the console reads from the broker: the examples in force, and the newest messages.

Nothing is read until someone first asks, so a server that only predicts pays nothing. From then
on the journal is followed, and messages are read when a reviewer wants more.
"""

import time
from contextlib import closing, suppress
from threading import Condition, Event, Lock

from consumers import journal
from consumers.brokers.base import Broker, OutOfRange, Positions
from consumers.brokers.ranges import read_between
from consumers.records import read_messages
from consumers.server.backend import Backend
from consumers.server.console.examples import ExampleStore
from consumers.server.errors import Refused, Unavailable
from consumers.server.review import POOL_SIZE, Pick, ReviewQueue

_FOLLOW_EVERY_S = 1
_PATIENCE_S = 3
_READING_SHARE = 0.2  # the most of its time that it spends on a busy messages topic


class Cache:
    """A service with a thread of its own. The public methods are for the requests' threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.gauges = backend, backend.monitor.gauges("console")
        self.examples = ExampleStore()
        self._queue, self._queue_lock = ReviewQueue(), Lock()
        self._erased: set[str] = set()
        self._journal_position: journal.Position | None = None
        self._message_positions: Positions = {}
        self._messages_due = 0.0
        self._turn = Condition()
        self._asked = self._answered = 0
        self._is_loaded = False

    def refresh(self) -> None:
        """Catch up with the broker. If it is away or slow, what was read before will do."""
        if self._backend.is_fixed:
            raise Refused(409, "read_only", "this server has a fixed model file, and no topics")
        with self._turn:
            asked = self._asked = self._asked + 1
            self._turn.notify_all()
            if self._backend.connected:
                self._turn.wait_for(lambda: self._answered >= asked, _PATIENCE_S)
        if not self._is_loaded:
            if not self._backend.connected:
                raise Unavailable("the broker cannot be reached")
            raise Refused(503, "loading", "the labels and the newest messages are being read")

    def take(self, limit: int, again: bool) -> list[Pick]:
        """Messages to label. With `again`, held ones too if there are not enough others."""
        self.refresh()
        with self._queue_lock:
            return self._queue.take(self._backend.model, limit, self.examples.is_labelled, again)

    def why_empty(self) -> str:
        with self._queue_lock:
            if not self._queue:
                return "no_messages"
            return "all_held" if self._queue.has_held(self.examples.is_labelled) else "all_labelled"

    def run(self, broker: Broker, stop: Event) -> None:
        while not stop.is_set():
            try:
                self._follow(broker, stop)
            except journal.Compacted:
                self._is_loaded, self._journal_position = False, None
                self.examples.clear()

    def _follow(self, broker: Broker, stop: Event) -> None:
        while not self._await_request(stop):
            if stop.is_set():
                return
        topic = self._backend.settings.topics.journal
        with closing(journal.JournalReader(broker, topic, self._journal_position)) as reader:
            while not stop.is_set():
                asked = self._asked
                for entries in reader.to_end():
                    self._apply([body for _, body in entries])
                    self._journal_position = reader.position
                    if stop.is_set():
                        return
                if asked > self._answered and time.monotonic() >= self._messages_due:
                    self._read_messages(broker, stop)
                with self._turn:
                    self._answered, self._is_loaded = asked, True
                    self._turn.notify_all()
                self._await_request(stop)

    def _await_request(self, stop: Event) -> bool:
        """Wait a moment for a request. True if there has ever been one."""
        self.gauges.working(self._backend.state)
        with self._turn:
            self._turn.wait_for(lambda: self._asked > self._answered, _FOLLOW_EVERY_S)
        return self._asked > 0

    def _apply(self, bodies: list[journal.Body]) -> None:
        self.examples.write(
            (body.id, body.source, body[-1])
            for body in bodies
            if isinstance(body, journal.Change | journal.Kept)
        )
        for body in bodies:
            if isinstance(body, journal.Erased):
                self._erased.update(body.hashes)
                with self._queue_lock:
                    self._queue.discard(self._is_erased)
        self.gauges.working(self._backend.state)

    def _is_erased(self, id: str) -> bool:
        return bool(self._erased) and journal.id_hash(id) in self._erased

    def _read_messages(self, broker: Broker, stop: Event) -> None:
        topic, began = self._backend.settings.topics.messages, time.monotonic()
        starts, ends = broker.starts(topic), broker.ends(topic, stable=True)
        for partition, position in self._message_positions.items():
            if partition in starts and position <= ends[partition]:  # else the topic is a new one
                starts[partition] = max(starts[partition], position)
        with suppress(OutOfRange):  # retention overtook us: the next read starts later
            for records in read_between(broker, _newest(starts, ends, POOL_SIZE), ends):
                ids, contents, sources, _ = read_messages(records, self._backend.input)
                messages = zip(ids, sources, contents, strict=True)
                with self._queue_lock:
                    self._queue.add(m for m in messages if not self._is_erased(m[0]))
                self.gauges.working(self._backend.state)
                if stop.is_set():
                    return
            self._message_positions = ends
        spent = time.monotonic() - began
        self._messages_due = began + spent / _READING_SHARE if spent > 0.1 else 0


def _newest(starts: Positions, ends: Positions, room: int) -> Positions:
    """Where the last `room` records begin, with the partitions sharing them as evenly as can be."""
    found: Positions = {}
    for partition in sorted(ends, key=lambda p: ends[p] - starts[p]):
        share = min(ends[partition] - starts[partition], room // (len(ends) - len(found)))
        found[partition], room = ends[partition] - share, room - share
    return found
