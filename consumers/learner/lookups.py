"""What the learner's decisions read from the broker: old journal entries, and single messages."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from consumers import journal
from consumers.brokers.base import Broker, Reader, Record
from consumers.brokers.ranges import records_at
from consumers.controls import Rollback
from consumers.settings import Topics
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.fields import as_source


class Lookups:
    """Reads the history that a rollback undoes, and the messages that feedback points to."""

    def __init__(self, broker: Broker, topics: Topics) -> None:
        self._broker, self._topics = broker, topics
        self._prefix = f"{topics.messages}:"
        self._reader: Reader | None = None  # opened when it is first needed

    def history(self, rollback: Rollback, request: Record) -> Iterator[journal.Body]:
        """Return the entries that a rollback is to undo."""
        if rollback.journal_id not in (None, journal.identity(self._broker, self._topics.journal)):
            raise BadRecord(
                "bad_rollback",
                f"`rollback --to {rollback.version}` was sent before `restore`, which numbers the "
                "versions afresh, so it was not repeated. Any labels that it took back may be in "
                "force again: use `rollback --by`, or correct them",
            )
        try:
            return journal.history(self._broker, self._topics.journal, rollback.version)
        except journal.Compacted as error:
            raise BadRecord("bad_rollback", str(error)) from None

    def is_message(self, source: str) -> bool:
        """Tell whether a source names a place in the messages topic."""
        return source.startswith(self._prefix) and as_source(source) is not None

    def messages(self, sources: Iterable[str]) -> list[Record]:
        """Read the messages at `sources` (each `topic:partition:offset`), skipping deleted ones."""
        broker, topic = self._broker, self._topics.messages
        starts, ends = broker.starts(topic), broker.ends(topic, stable=True)
        places = {(int(p), int(at)) for _, p, at in (source.split(":") for source in sources)}
        wanted = sorted(
            (p, at) for p, at in places if starts.get((topic, p), at + 1) <= at < ends[topic, p]
        )
        found: list[Record] = []
        if not wanted:
            return found
        reader = self._reader = self._reader or broker.reader({}, hopping=True)
        for number, alike in groupby(wanted, itemgetter(0)):
            found += records_at(reader, (topic, number), [offset for _, offset in alike])
        reader.seek({})
        return found

    def close(self) -> None:
        if self._reader:
            self._reader.close()
