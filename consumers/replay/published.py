"""The labels that scorers really published, for a replay to judge."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import TypedDict

import numpy as np
import orjson
from pydantic import TypeAdapter, ValidationError

from consumers.brokers.base import Broker, Record
from consumers.brokers.ranges import read_between
from stream_nb import terminal
from stream_nb.evaluation.metrics import Answers
from stream_nb.evaluation.run import MessageBatch
from stream_nb.settings import Probability


class _LabelRecord(TypedDict):
    source: str
    label: str | None
    probabilities: dict[str, Probability]


_LABEL_RECORD = TypeAdapter(_LabelRecord)


class Published:
    """A copy of the labels topic, which gives each message's answer in place of a model."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(
            """CREATE TABLE published (
                source TEXT PRIMARY KEY, label TEXT, probabilities BLOB, time INTEGER
            ) WITHOUT ROWID"""
        )

    def read(self, broker: Broker, topic: str, since_ms: int) -> None:
        """Load the labels since a time. A message that has several keeps its first."""
        if not broker.starts(topic):
            return
        starts, ends = broker.offsets_at(topic, since_ms), broker.ends(topic, stable=True)
        total = sum(ends.values()) - sum(starts.values())
        with terminal.progress("Reading labels", total) as advance:
            for records in read_between(broker, starts, ends):
                query = "INSERT OR IGNORE INTO published VALUES (?, ?, ?, ?)"
                self._db.executemany(query, _rows(records))
                advance(len(records))

    def missing(self) -> int:
        """Count the messages whose true label is known, but for which no label was published."""
        query = """SELECT count(*) FROM truths JOIN messages USING (number)
            WHERE source NOT IN (SELECT source FROM published)"""
        return int(self._db.execute(query).fetchone()[0])

    def answer(self, batch: MessageBatch) -> Answers:
        labels, stored, _ = zip(*map(self.find, batch.sources), strict=True)
        tables = list(map(orjson.loads, stored))
        classes = sorted(set().union(*tables, labels) - {None})
        probabilities = [[table.get(name, 0.0) for name in classes] for table in tables]
        choices = [-1 if label is None else classes.index(label) for label in labels]
        return Answers(classes, np.array(probabilities), np.array(choices))

    def find(self, source: str) -> tuple[str | None, bytes, int]:
        """Return a message's published label, its probabilities as JSON, and its time."""
        query = "SELECT label, probabilities, time FROM published WHERE source = ?"
        return self._db.execute(query, (source,)).fetchone() or (None, b"{}", 0)


def _rows(records: Iterable[Record]) -> Iterator[tuple[str, str | None, bytes, int]]:
    for record in records:
        try:
            found = _LABEL_RECORD.validate_json(record.value or b"")
        except ValidationError:
            continue  # not a label record, so another program wrote it
        probabilities = orjson.dumps(found["probabilities"])
        yield found["source"], found["label"], probabilities, record.timestamp_ms
