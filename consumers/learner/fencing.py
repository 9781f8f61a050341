"""Whether this is still the newest learner.

A fenced writer finds out when it next commits, which an idle learner may never do, and a learner
that reconnects would fence its own successor. So each learner signs its takeover records, and
looks in the journal for another's.
"""

import uuid
from contextlib import closing

from consumers.brokers import is_kafka
from consumers.brokers.base import Broker, Fenced, Outgoing, Writer
from consumers.brokers.ranges import read_between
from consumers.journal import TAKEOVER
from consumers.settings import Settings

SUPERSEDED = "fenced by a newer learner on the same journal, so this one stops"


class Fence:
    """It outlives connections."""

    def __init__(self, settings: Settings) -> None:
        self._journal = settings.topics.journal, 0
        self._marker = int(is_kafka(settings.broker))  # the offsets that end a transaction
        self._signature = uuid.uuid4().hex.encode()
        self._searched: int | None = None  # no successor wrote before this offset
        self._end = 0  # the journal's, when we last looked

    def begin(self, broker: Broker, writer: Writer, offset: int, entries: list[bytes]) -> None:
        """Write `entries` and a takeover at `offset`, the journal's end since fencing."""
        values = [*entries, TAKEOVER]
        self._searched = self._end = offset
        writer.commit([Outgoing(self._journal[0], values, [self._signature] * len(values))])
        self.wrote(broker, len(values))

    def wrote(self, broker: Broker, records: int) -> int:
        """The offset after a commit of our own. The journal's end may by now be a successor's."""
        self._searched = self._end + records
        end = broker.ends(self._journal[0])[self._journal]
        # Up to two markers may be ours: this commit's and the last one's.
        if end > self._searched + 2 * self._marker:
            self._search(broker, self._searched, end)
        self._end = end
        return end

    def check(self, broker: Broker) -> None:
        end = broker.ends(self._journal[0], stable=True).get(self._journal, 0)
        if self._searched is not None and end > self._end:
            self._search(broker, self._searched, end)

    def _search(self, broker: Broker, start: int, end: int) -> None:
        batches = read_between(broker, {self._journal: start}, {self._journal: end})
        with closing(batches):
            for records in batches:
                if any(r.value == TAKEOVER and r.key != self._signature for r in records):
                    raise Fenced(SUPERSEDED)
        self._searched = self._end = end
