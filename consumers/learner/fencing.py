"""Writing to the journal, for as long as this is the newest learner.

A new learner fences the old one: the broker refuses the old one's commits. But an idle learner
never commits, and one that reconnects would fence its successor. So each learner writes a takeover
record with its own signature to the journal, and stops if it finds a later one from another.
"""

import uuid
from collections.abc import Sequence
from contextlib import closing

from consumers.brokers.base import Broker, Fenced, Outgoing
from consumers.brokers.ranges import read_between
from consumers.heartbeat import Heartbeat
from consumers.journal import TAKEOVER, Entry, encode
from consumers.settings import Settings

SUPERSEDED = "fenced by a newer learner on the same journal, so this one stops"


class Fence:
    """Detects a newer learner. Remembers how far the journal was checked, across reconnects."""

    def __init__(self, settings: Settings) -> None:
        self._journal = settings.topics.journal, 0
        self.signature = uuid.uuid4().hex.encode()
        self._searched: int | None = None  # no newer learner wrote before this offset
        self._end = 0  # the journal's end when we last looked

    def begin(self, offset: int) -> None:
        self._searched = self._end = offset

    def wrote(self, broker: Broker, records: int) -> int:
        """Note our commit of `records`, and return the journal's end. Raise if we were replaced."""
        self._searched = self._end + records
        end = broker.ends(self._journal[0])[self._journal]
        # Allow for the transaction markers of this commit and of the one before.
        if end > self._searched + 2 * broker.marker_offsets:
            self._search(broker, self._searched, end)
        self._end = end
        return end

    def check(self, broker: Broker) -> None:
        end = broker.ends(self._journal[0], stable=True).get(self._journal, 0)
        if self._searched is not None and end > self._end:
            self._search(broker, self._searched, end)

    def _search(self, broker: Broker, start: int, end: int) -> None:
        if broker.starts(self._journal[0]).get(self._journal, 0) > start:
            raise Fenced(SUPERSEDED)  # only a newer learner can have deleted those records
        batches = read_between(broker, {self._journal: start}, {self._journal: end})
        with closing(batches):
            for records in batches:
                if any(r.value == TAKEOVER and r.key != self.signature for r in records):
                    raise Fenced(SUPERSEDED)
        self._searched = self._end = end


class JournalWriter:
    """One connection's transactional writer. Once it opens, no other learner can commit."""

    def __init__(self, broker: Broker, settings: Settings, fence: Fence) -> None:
        self._broker, self._topics, self._fence = broker, settings.topics, fence
        self._writer = broker.writer(settings.learner.transactional_id)
        self.heartbeat = Heartbeat(broker, settings.topics)

    def take_over(self, offset: int, entries: Sequence[Entry]) -> None:
        """Write `entries` and this learner's takeover record at `offset`, the journal's end."""
        values, fence = [*map(encode, entries), TAKEOVER], self._fence
        fence.begin(offset)
        self.commit(Outgoing(self._topics.journal, values, [fence.signature] * len(values)))
        fence.wrote(self._broker, len(values))

    def append(self, entries: Sequence[Entry], dead_letters: Sequence[bytes]) -> int:
        """Commit entries and dead letters together, and return the offset after the entries."""
        self.commit(
            Outgoing(self._topics.journal, list(map(encode, entries))),
            Outgoing(self._topics.dead_letters, dead_letters),
        )
        return self._fence.wrote(self._broker, len(entries))

    def commit(self, *outgoing: Outgoing) -> None:
        self._writer.commit(outgoing)

    def close(self) -> None:
        self._writer.close()
        self.heartbeat.close()
