"""A replay's temporary database: the messages in range, and each side's steps between them."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from consumers.journal.state import Steps
from consumers.learner.store import Parts
from stream_nb.content import Content, content_of, parts_of
from stream_nb.evaluation.run import Batch

BATCH_ROWS = 4096
_BATCH_CHARS = 4 << 20

# Steps that are not for `Model.run`. SWITCH takes the next settings.
SWITCH, REFIT = -1, -2


class Message(NamedTuple):
    number: int
    id: str
    source: str
    time_ms: int
    parts: Parts
    foreseen: bool  # its label was already learned when it came
    repeat: bool  # an earlier one had the same id and text
    shared: bool  # another has the same id and a different text


class Step(NamedTuple):
    before: int  # the number of the first message to come after it
    content: Content
    action: int
    label: str | None


class Tape:
    def __init__(self) -> None:
        self.size = 0
        self.db = sqlite3.connect("")
        self.db.executescript(
            """PRAGMA journal_mode = OFF;
            CREATE TABLE messages (number INTEGER PRIMARY KEY, id TEXT, source TEXT, time INTEGER,
                text TEXT, headers TEXT, foreseen INTEGER, digest INTEGER);
            CREATE TABLE truths (number INTEGER PRIMARY KEY, label TEXT);
            CREATE TABLE steps (side INTEGER, before INTEGER, text TEXT, headers TEXT,
                action INTEGER, label TEXT);"""
        )

    def add_message(self, id: str, source: str, time_ms: int, parts: Parts, foreseen: bool) -> None:
        row = self.size, id, source, time_ms, *parts, foreseen, hash(parts)
        self.db.execute("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        self.size += 1

    def add_steps(self, side: int, steps: Steps) -> None:
        columns = zip(steps.contents, steps.actions, steps.labels, strict=True)
        rows = [(side, self.size, *parts_of(content), *rest) for content, *rest in columns]
        self.db.executemany("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?)", rows)

    def add_truths(self, truths: Iterable[tuple[int, str]]) -> None:
        self.db.executemany("INSERT INTO truths VALUES (?, ?)", truths)

    def messages(self) -> Iterator[Message]:
        self.db.execute("CREATE INDEX IF NOT EXISTS by_id ON messages (id, digest)")
        other = "EXISTS (SELECT 1 FROM messages WHERE id = m.id AND {})".format
        rows = self.db.execute(
            f"""SELECT number, id, source, time, text, headers, foreseen,
                {other("digest = m.digest AND number < m.number")},
                {other("digest < m.digest")} OR {other("digest > m.digest")}
            FROM messages m ORDER BY number"""
        )
        for number, id, source, time_ms, text, headers, *flags in rows:
            yield Message(number, id, source, time_ms, (text, headers), *map(bool, flags))

    def batches(self) -> Iterator[Batch]:
        query = """SELECT text, headers, label, time, id, source
            FROM messages LEFT JOIN truths USING (number) ORDER BY number"""
        rows, size = [], 0
        for text, headers, *rest in self.db.execute(query):
            rows.append((content_of(text, headers), *rest))
            if is_full(rows, size := size + len(text)):
                yield Batch(*zip(*rows, strict=True))
                rows, size = [], 0
        if rows:
            yield Batch(*zip(*rows, strict=True))

    def steps(self, side: int) -> Iterator[Step]:
        query = "SELECT * FROM steps WHERE side = ? ORDER BY rowid"
        for _, before, text, headers, action, label in self.db.execute(query, (side,)):
            yield Step(before, content_of(text, headers), action, label)

    def close(self) -> None:
        self.db.close()


def is_full(batch: Sequence[object], chars: int) -> bool:
    return len(batch) >= BATCH_ROWS or chars >= _BATCH_CHARS
