"""Recent messages by id, so that feedback need not carry the text.

A message's row number is the count of bytes indexed before it, which makes the size cap a
comparison. Ids outlive their texts for a while, to tell "too late" from "not yet".
"""

import sqlite3
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from consumers.settings import LearnerSettings

_ROW_BYTES = 128  # roughly, besides the id and the text

Parts = tuple[str, str | None]  # text and headers


class Found(NamedTuple):
    held: dict[str, Parts]  # by source
    left: bool  # a message with this id was here, and has left


class Index:
    def __init__(self, db: sqlite3.Connection, settings: LearnerSettings) -> None:
        self._db = db
        self._keep_ms = int(settings.keep_messages * 1000)
        self._cap = int(settings.max_index_mb * 2**20)
        db.executescript(
            """CREATE TABLE IF NOT EXISTS messages (
                at INTEGER PRIMARY KEY, clock INTEGER, source TEXT, text TEXT, headers TEXT);
            CREATE TABLE IF NOT EXISTS ids (
                id TEXT, at INTEGER, PRIMARY KEY (id, at)) WITHOUT ROWID;"""
        )
        self._end: int = db.execute("SELECT coalesce(max(at), 0) FROM messages").fetchone()[0]
        self._ids_swept = self._end // self._cap

    def add(
        self,
        ids: Sequence[str],
        sources: Sequence[str],
        parts: Sequence[Parts],
        clocks: Sequence[int],
    ) -> None:
        texts, headers = zip(*parts, strict=True)
        sizes = (
            _ROW_BYTES + len(id) + len(text.encode()) + len(header or "")
            for id, text, header in zip(ids, texts, headers, strict=True)
        )
        places = list(accumulate(sizes, initial=self._end))[1:]
        self._end = places[-1]
        rows = zip(places, clocks, sources, texts, headers, strict=True)
        self._db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?)", rows)
        self._db.executemany("INSERT INTO ids VALUES (?, ?)", zip(ids, places, strict=True))

    def find(self, id: str, clock_ms: int) -> Found:
        """The limits are applied here too, so that when `trim` last ran makes no difference."""
        query = """SELECT source, text, headers FROM ids LEFT JOIN messages
            ON messages.at = ids.at AND ids.at > ? AND clock >= ? WHERE id = ?"""
        rows = self._db.execute(
            query, (self._end - self._cap, clock_ms - self._keep_ms, id)
        ).fetchall()
        held = {source: (text, headers) for source, text, headers in rows if source}
        return Found(held, any(source is None for source, _, _ in rows))

    def trim(self, clock_ms: int) -> None:
        query = "SELECT at FROM messages WHERE at > ? AND clock >= ? ORDER BY at LIMIT 1"
        row = self._db.execute(query, (self._end - self._cap, clock_ms - self._keep_ms)).fetchone()
        first = row[0] if row else self._end
        self._db.execute("DELETE FROM messages WHERE at < ?", (first,))
        if row is None:  # the last row stays, emptied, to remember the count of bytes
            self._db.execute("UPDATE messages SET source = NULL, text = NULL, headers = NULL")
        if self._end // self._cap > self._ids_swept:  # this reads every id, so it is done seldom
            self._db.execute("DELETE FROM ids WHERE at < ?", (self._end - 2 * self._cap,))
            self._ids_swept = self._end // self._cap
