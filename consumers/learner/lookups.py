"""The little that decisions need to read from the broker."""

from collections.abc import Iterator

from consumers import journal
from consumers.brokers.base import Broker
from consumers.settings import Topics


class Lookups:
    def __init__(self, broker: Broker, topics: Topics) -> None:
        self._broker, self._topics = broker, topics

    def changes_since(self, version: int) -> Iterator[journal.Change]:
        return journal.changes_since(self._broker, self._topics.journal, version)
