"""The messages in a replay's range and what happened to the model between them, kept on disk."""

import sqlite3
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from consumers.journal import Parts
from consumers.journal.state import reconfigured, refit
from stream_nb.content import content_of, parts_of, text_of
from stream_nb.core import Model, Step, Steps
from stream_nb.evaluation.run import Classifier, MessageBatch, Schedule
from stream_nb.settings import ModelSettings

BATCH_ROWS = 4096
_BATCH_CHARS = 4 << 20


class Upkeep(IntEnum):
    """Events other than learning. Numbered from 2, as 1 and -1 mean learn and unlearn."""

    REFIT = 2
    NEXT_SETTINGS = 3


TimelineEvent = Step | Upkeep


class Arrival(NamedTuple):
    """A message on the timeline."""

    number: int
    id: str
    source: str
    time_ms: int
    parts: Parts
    foreseen: bool  # the model had learned its label before it came
    repeat: bool  # an earlier message had the same id and text
    shared: bool  # another message has the same id and a different text


class Timeline:
    """A temporary database of a replay's messages, their true labels, and what was learned when."""

    def __init__(self) -> None:
        self.size = 0
        self.db = sqlite3.connect("")
        self.db.executescript(
            """PRAGMA journal_mode = OFF;
            CREATE TABLE messages (number INTEGER PRIMARY KEY, id TEXT, source TEXT, time INTEGER,
                text TEXT, headers TEXT, foreseen INTEGER, digest INTEGER);
            CREATE TABLE truths (number INTEGER PRIMARY KEY, label TEXT);
            CREATE TABLE events (candidate INTEGER, before INTEGER, change INTEGER,
                text TEXT, headers TEXT, label TEXT, vector TEXT);"""
        )

    def add_message(self, id: str, source: str, time_ms: int, parts: Parts, foreseen: bool) -> None:
        row = self.size, id, source, time_ms, *parts, foreseen, hash(parts)
        self.db.execute("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        self.size += 1

    def add_events(self, candidate: int, events: Iterable[TimelineEvent]) -> None:
        steps = (e if isinstance(e, Step) else Step("", change=e) for e in events)
        rows = (
            (candidate, self.size, s.change, *parts_of(s.content), s.label, s.vector) for s in steps
        )
        self.db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def add_truths(self, truths: Iterable[tuple[int, str]]) -> None:
        self.db.executemany("INSERT INTO truths VALUES (?, ?)", truths)

    def messages(self) -> Iterator[Arrival]:
        self.db.execute("CREATE INDEX IF NOT EXISTS by_id ON messages (id, digest)")
        other = "EXISTS (SELECT 1 FROM messages WHERE id = m.id AND {})".format
        rows = self.db.execute(
            f"""SELECT number, id, source, time, text, headers, foreseen,
                {other("digest = m.digest AND number < m.number")},
                {other("digest < m.digest")} OR {other("digest > m.digest")}
            FROM messages m ORDER BY number"""
        )
        for number, id, source, time_ms, text, headers, *flags in rows:
            yield Arrival(number, id, source, time_ms, (text, headers), *map(bool, flags))

    def batches(self) -> Iterator[MessageBatch]:
        query = """SELECT text, headers, label, time, id, source
            FROM messages LEFT JOIN truths USING (number) ORDER BY number"""
        rows, chars = [], 0
        for text, headers, *rest in self.db.execute(query):
            rows.append((content_of(text, headers), *rest))
            if _is_full(len(rows), chars := chars + len(text)):
                yield MessageBatch(*zip(*rows, strict=True))
                rows, chars = [], 0
        if rows:
            yield MessageBatch(*zip(*rows, strict=True))

    def events(self, candidate: int) -> Iterator[tuple[int, TimelineEvent]]:
        """Yield model `candidate`'s events, each paired with the number of the next message."""
        rows = self.db.execute(
            "SELECT * FROM events WHERE candidate = ? ORDER BY rowid", [candidate]
        )
        for _, before, change, text, headers, label, vector in rows:
            step = Step(content_of(text, headers), label, change=change, vector=vector)
            yield before, Upkeep(change) if change > 1 else step

    def close(self) -> None:
        self.db.close()


class Playback(Schedule):
    """Plays a timeline to a model, which scores and learns in the order that was recorded."""

    def __init__(
        self,
        model: Classifier,
        events: Iterator[tuple[int, TimelineEvent]],
        later_settings: Iterable[ModelSettings],
    ) -> None:
        self.model, self._events, self._later_settings = model, events, iter(later_settings)
        self._next, self._scored = next(events, None), 0

    def steps(self, batch: MessageBatch) -> Iterator[Steps]:
        steps, chars = Steps(), 0
        for event in self._interleaved(batch):
            if isinstance(event, Step):
                steps.append(event)
                chars += len(text_of(event.content))
            if isinstance(event, Upkeep) or _is_full(len(steps), chars):
                yield steps
                steps, chars = Steps(), 0
            if event is Upkeep.REFIT and isinstance(self.model, Model):
                refit(self.model)
            elif event is Upkeep.NEXT_SETTINGS and isinstance(self.model, Model):
                self.model = reconfigured(self.model, next(self._later_settings))
                self.model.let_fit_itself(True)
        yield steps

    def _interleaved(self, batch: MessageBatch) -> Iterator[TimelineEvent]:
        for content in batch.contents:
            yield from self._due()
            yield Step(content, scored=True)
            self._scored += 1
        yield from self._due()

    def _due(self) -> Iterator[TimelineEvent]:
        while self._next and self._next[0] <= self._scored:
            yield self._next[1]
            self._next = next(self._events, None)


def _is_full(rows: int, chars: int) -> bool:
    return rows >= BATCH_ROWS or chars >= _BATCH_CHARS
