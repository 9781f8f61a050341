"""What the console reads from the broker: the current labelled examples, and the newest messages.

Nothing is read until someone first asks, so a server that only predicts pays nothing. From then
on the journal is followed, and messages are read when a reviewer wants more.
"""

import sqlite3
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import batched, compress
from threading import Condition, Event, Lock
from typing import Any

from consumers import journal
from consumers.brokers.base import Broker, BrokerError, Positions
from consumers.brokers.ranges import newest, read_between
from consumers.monitor import lag
from consumers.records import read_messages
from consumers.review.queue import POOL_SIZE, Candidate, Pick, ReviewQueue
from consumers.server.backend import Backend
from consumers.server.console import views
from consumers.server.console.examples import SearchableLedger
from consumers.server.errors import Refused, Unavailable
from stream_nb.core import Results
from stream_nb.inputs.records.registry import RegistryUnavailable

LOADING_S = 20  # how long a `/v1` request waits for the first read of the broker

_FOLLOW_EVERY_S = 1
_PATIENCE_S = 3  # how long a page's request waits for the cache to catch up
_RETRY_S = 10
_FEW = 1000  # up to this many new messages are read as soon as a reviewer asks
# Reads of more than `_FEW` messages are spaced out, to take at most this fraction of the time.
_READING_SHARE = 0.2
_FIRST_MESSAGES = 2000  # the most messages read at once until all labelled examples are loaded
_ENTRIES_AT_ONCE = 2000
_RECEIPTS = 50_000  # how many are kept; a receipt says what the learner did with a feedback record


class ConsoleCache:
    """Keeps a copy of the labelled examples, and a `ReviewQueue` of messages, up to date.

    `run` reads the broker on a thread of its own. Request handlers call the other public methods.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, self.gauges = backend, backend.monitor.gauges("console")
        self.examples = SearchableLedger()
        self.is_loaded = False  # whether `examples` has reached the journal's end yet
        self._queue, self._queue_lock = ReviewQueue(), Lock()
        self._journal_position: journal.Position | None = None
        self._receipts: OrderedDict[tuple[int, int], tuple[int, journal.Receipt]] = OrderedDict()
        self._feedback_read: dict[int, int] = {}  # the learner's offset in each partition
        # The id of the messages topic, and how far that topic has been read.
        self._messages_read: tuple[str | None, Positions] = None, {}
        self._many_due = 0.0  # when a read of over `_FEW` messages is next allowed
        self._failure = ""  # why the last read did not work
        self._turn = Condition()
        # Calls of `follow` are numbered. `_asked` is the latest call, `_answered` the latest that
        # `run` has served, and `_wants_messages` the latest with `messages=True`.
        self._asked = self._answered = self._wants_messages = 0

    def follow(self, messages: bool = False, patience_s: float = _PATIENCE_S) -> bool:
        """Ask the `run` thread to catch up with the journal, and with the messages if `messages`.

        Return whether it did so within `patience_s`.
        """
        if self._backend.is_fixed:
            self._backend.check_writable()
        with self._turn:
            asked = self._asked = self._asked + 1
            self._wants_messages = asked if messages else self._wants_messages
            self._turn.notify_all()
            patience_s = patience_s if self._backend.connected else 0
            return self._turn.wait_for(lambda: self._answered >= asked, patience_s)

    def require_examples(self, patience_s: float = 1) -> None:
        """Catch up, and raise `Refused` unless every example has been read within this time."""
        self.follow()
        with self._turn:
            self._turn.wait_for(lambda: self.is_loaded or self._failure, patience_s)
        if not self.is_loaded:
            self._report_failure()
            raise Refused(503, "loading", "the labels so far are being read")

    def require_messages(self) -> None:
        """Catch up with both the examples and the newest messages, or raise `Refused`."""
        self.require_examples(LOADING_S)
        has_caught_up = self.follow(messages=True, patience_s=LOADING_S)
        self._report_failure()
        if not has_caught_up:
            raise Refused(503, "loading", "the newest messages are being read")

    def take(self, limit: int, again: bool) -> list[Pick]:
        """Pick messages to label. With `again`, reach `limit` by repeating ones already shown."""
        self.follow(messages=True)
        with self._queue_lock:
            picks = self._queue.take(self._backend.model, limit, self._unlabelled, again)
        if not picks and (self._failure or not self.is_loaded):
            self._report_failure()
        return picks

    def pool(self) -> list[Candidate]:
        with self._queue_lock:
            return list(self._queue)

    def messages(self, text_hashes: Iterable[int]) -> list[Candidate]:
        """Return the queue's messages that have these text hashes, and still need a label."""
        wanted = set(text_hashes)
        return self._unlabelled([m for m in self.pool() if m.text_hash in wanted])

    def hold(self, keys: Iterable[int]) -> None:
        with self._queue_lock:
            self._queue.hold(keys)

    def why_empty(self) -> str:
        """Name the reason why `take` gave no message, for the Review page to show."""
        if not self._backend.connected:
            raise Unavailable("the broker cannot be reached")
        if not self.is_loaded or self._answered < self._wants_messages:
            return "loading"
        with self._queue_lock:
            if not self._queue:
                return "no_messages"
            return "all_held" if self._queue.has_held(self._unlabelled) else "all_labelled"

    def outcome(self, partition: int, offset: int) -> tuple[str, str] | None:
        """Return what the learner made of a feedback record and why, or None if not yet known."""
        is_passed = offset < self._feedback_read.get(partition, 0)
        if found := self._receipts.get((partition, offset)):
            version, receipt = found
            is_in_model = version <= self._backend.state.version
            return (receipt.outcome, receipt.detail) if is_in_model and self.is_loaded else None
        return ("unknown", "") if is_passed and self.is_loaded else None

    def stored(self, id: str, variant: str | None, source: str, key: int) -> dict[str, Any] | None:
        """Describe a message's label, or return None if that is not yet known."""
        is_loaded, examples = self.is_loaded, self.examples
        if examples.is_erased(id):
            return views.stored(None) | {"isErased": True}
        return views.stored(examples.find(id, variant, source, key)) if is_loaded else None

    def unprompted(self, messages: list[Candidate]) -> tuple[Results, int | None]:
        """Score each message as if its own label, such as one from an LLM, had not been learned."""
        found = [self.examples.find(m.id, None, m.source, m.text_hash) for m in messages]
        learned = [example.learned if example else None for example in found]
        if not any(learned):
            return self._backend.score([message.content for message in messages])
        pairs = [pair or (m.content, "") for pair, m in zip(learned, messages, strict=True)]
        with self._backend.one_version() as (model, version):
            return model.leave_one_out([p[0] for p in pairs], [p[1] for p in pairs]), version

    def _unlabelled(self, messages: list[Candidate]) -> list[Candidate]:
        """Return the messages that have no label in `self.examples`.

        While `self.examples` is still loading, also leave out texts that the model has learned.
        """
        messages = messages and self.examples.unlabelled(messages)
        if self.is_loaded or not messages:
            return messages
        results, _ = self._backend.score([message.content for message in messages])
        return list(compress(messages, ~results.recalled))

    def _report_failure(self) -> None:
        if not self._backend.connected:
            raise Unavailable("the broker cannot be reached")
        if failure := self._failure:
            raise Refused(503, "unreadable", failure)

    def run(self, broker: Broker, stop: Event) -> None:
        self._backend.model.explain("")  # loads compiled code that the first page would wait for
        while not stop.is_set():
            try:
                self._follow(broker, stop)
            except journal.Compacted:
                self._forget_examples()
            # An error such as a full disk must not stop the server from making predictions.
            except sqlite3.OperationalError as error:
                self._failure = f"the examples cannot be kept in a temporary file: {error}"
                self._forget_examples()
                self._answer(self._asked)
                stop.wait(_RETRY_S)

    def _forget_examples(self) -> None:
        self.is_loaded, self._journal_position = False, None
        self.examples = SearchableLedger()

    def _follow(self, broker: Broker, stop: Event) -> None:
        while not self._asked:
            self._await_request(stop)
            if stop.is_set():
                return
        topic, self._failure = self._backend.settings.topics.journal, ""
        with closing(journal.JournalReader(broker, topic, self._journal_position)) as reader:
            while not stop.is_set():
                asked, since = self._asked, reader.position.version
                for entries in reader.to_end():
                    for some in batched(entries, _ENTRIES_AT_ONCE):
                        self._apply(some)
                        if stop.is_set():
                            return
                        # Answer waiting requests during a long first read. Erased messages stay
                        # hidden even so, since the journal lists erased ids before the examples.
                        if not self.is_loaded and some[-1].seq >= since + _ENTRIES_AT_ONCE:
                            self._reply(self._asked, broker, stop)
                    self._journal_position = reader.position
                self.is_loaded = True
                self._reply(asked, broker, stop)
                self._await_request(stop)

    def _reply(self, asked: int, broker: Broker, stop: Event) -> None:
        """Read new messages if wanted, then wake the `follow` calls up to call number `asked`."""
        if self._answered < self._wants_messages:
            self._failure = ""
            try:
                self._read_messages(broker, stop)
            except (BrokerError, RegistryUnavailable) as error:
                self._failure = f"the messages cannot be read: {error}"
        self._answer(asked)

    def _answer(self, asked: int) -> None:
        with self._turn:
            self._answered = max(self._answered, asked)
            self._turn.notify_all()

    def _await_request(self, stop: Event) -> None:
        """Wait until someone asks to catch up, or it is time to look at the journal anyway."""
        self.gauges.working()
        due = time.monotonic() + _FOLLOW_EVERY_S
        with self._turn:
            while self._asked == self._answered and time.monotonic() < due and not stop.is_set():
                self._turn.wait(0.1)

    def _apply(self, entries: Sequence[journal.Entry]) -> None:
        # Wait for any `take` call to finish, so that this work does not run beside it and slow it.
        with self._queue_lock:
            self.examples.write(body for _, body in entries)
            for version, body in entries:
                if type(body) is journal.Erased:
                    self._queue.discard(self.examples.is_erased)
                elif type(body) is journal.Receipt:
                    self._receipts[body.partition, body.offset] = version, body
                elif type(body) is journal.Progress:
                    self._feedback_read = body.feedback.offsets
        while len(self._receipts) > _RECEIPTS:
            self._receipts.popitem(last=False)
        self.gauges.working()

    def _read_messages(self, broker: Broker, stop: Event) -> None:
        topic, began = self._backend.settings.topics.messages, time.monotonic()
        starts, ends = broker.starts(topic), broker.ends(topic, stable=True)
        topic_id, (read_id, read) = broker.topic_id(topic), self._messages_read
        if topic_id == read_id:
            starts = {p: max(start, read.get(p, 0)) for p, start in starts.items()}
        if lag(starts, ends) > _FEW and began < self._many_due:
            return
        room = POOL_SIZE if self.is_loaded else _FIRST_MESSAGES
        for records in read_between(broker, newest(starts, ends, room), ends):
            found = read_messages(records, self._backend.input)
            envelopes = [views.envelope_of(record.value) for record in found.readable(records)]
            messages = zip(found.ids, found.sources, found.contents, envelopes, strict=True)
            with self._queue_lock:
                self._queue.add(m for m in messages if not self.examples.is_erased(m[0]))
            self.gauges.working()
            if stop.is_set():
                return
        if self.is_loaded:
            self._messages_read = topic_id, ends
            self._many_due = began + (time.monotonic() - began) / _READING_SHARE
