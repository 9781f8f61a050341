"""The little that decisions need to read from the broker."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from consumers import journal
from consumers.brokers.base import Broker, Record
from consumers.brokers.ranges import read_to
from consumers.settings import Topics
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.fields import as_source

_WORTH_A_SEEK = 500  # offsets


class Lookups:
    def __init__(self, broker: Broker, topics: Topics) -> None:
        self._broker, self._topics = broker, topics

    def history(self, version: int) -> Iterator[journal.Body]:
        try:
            return journal.history(self._broker, self._topics.journal, version)
        except journal.Compacted as error:
            raise BadRecord("bad_rollback", str(error)) from None

    def is_message(self, source: str | None) -> bool:
        """Whether this names a place in the messages topic."""
        return bool(source and source.startswith(f"{self._topics.messages}:") and as_source(source))

    def messages(self, sources: Iterable[str]) -> list[Record]:
        """The records that the messages topic holds at these places."""
        broker, topic = self._broker, self._topics.messages
        starts, ends = broker.starts(topic), broker.ends(topic, stable=True)
        places = {(int(p), int(at)) for _, p, at in (source.split(":") for source in sources)}
        wanted = sorted(
            (p, at) for p, at in places if starts.get((topic, p), at + 1) <= at < ends[topic, p]
        )
        found: list[Record] = []
        if not wanted:
            return found
        with closing(broker.reader({(topic, wanted[0][0]): wanted[0][1]})) as reader:
            for number, offset in wanted:
                position = reader.positions().get((topic, number))
                if position is None or offset - position > _WORTH_A_SEEK:
                    reader.seek({(topic, number): offset})
                for records in read_to(broker, reader, {(topic, number): offset + 1}):
                    found += [record for record in records if record[1:3] in places]
        return found
