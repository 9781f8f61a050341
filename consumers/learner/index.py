"""The index: recent messages by id, as tables of the learner's cache."""

import sqlite3
import zlib
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from consumers.brokers.base import Positions, Record
from consumers.erasure import ERASED_RECORD
from consumers.journal import Parts, id_hash
from consumers.journal.ledger import Ledger
from consumers.merge import Merged
from consumers.records import Messages
from consumers.settings import LearnerSettings
from stream_nb.content import parts_of

_ROW_BYTES = 128  # the rough size of a row, not counting its id and text


class Indexed(NamedTuple):
    """The messages that `Index.add` took in, as parallel lists."""

    ids: Sequence[str] = ()
    sources: Sequence[str] = ()
    parts: Sequence[Parts] = ()
    times: Sequence[int] = ()


class Sighting(NamedTuple):
    """A message found by its id: where it is in the topic, its content, and when it came."""

    source: str
    parts: Parts
    time_ms: int


class Found(NamedTuple):
    messages: list[Sighting]
    has_expired: bool  # a message with this id was indexed, and has been dropped


class Index:
    """Recent messages by id, so that feedback needs only the id.

    A row's key, `at`, is the running total of bytes indexed, so trimming to a size deletes a range
    of keys. Ids are kept longer than messages, to tell an expired message from one that never came.
    """

    def __init__(self, db: sqlite3.Connection, ledger: Ledger) -> None:
        self._db, self._ledger = db, ledger
        db.executescript(
            """CREATE TABLE IF NOT EXISTS messages (
                at INTEGER PRIMARY KEY, clock INTEGER, source TEXT, text TEXT, headers TEXT);
            CREATE TABLE IF NOT EXISTS ids (
                id TEXT, at INTEGER, PRIMARY KEY (id, at)) WITHOUT ROWID;
            CREATE TABLE IF NOT EXISTS newest (
                topic, partition INTEGER PRIMARY KEY, offset, timestamp, checksum);"""
        )
        self._end: int = db.execute("SELECT coalesce(max(at), 0) FROM messages").fetchone()[0]
        self._swept_at = self._end

    def add(self, merged: Merged, read: Messages) -> Indexed:
        """Index the messages that could be read and are not erased, and return them."""
        records, times = merged
        newest = {record[1]: record for record in records}.values()
        self._db.executemany("REPLACE INTO newest VALUES (?, ?, ?, ?, ?)", map(_summary, newest))
        if read.refused:
            bad = {record[:3] for record, _ in read.refused}
            times = [t for t, record in zip(times, records, strict=True) if record[:3] not in bad]
        new = Indexed(read.ids, read.sources, list(map(parts_of, read.contents)), times)
        if self._ledger.erased:
            allowed = [row for row in zip(*new, strict=True) if not self._ledger.is_erased(row[0])]
            new = Indexed(*zip(*allowed, strict=True))
        if not new.ids:
            return new
        texts, headers = zip(*new.parts, strict=True)
        sizes = (
            _ROW_BYTES + len(id) + len(text.encode()) + len(header or "")
            for id, text, header in zip(new.ids, texts, headers, strict=True)
        )
        places = list(accumulate(sizes, initial=self._end))[1:]
        self._end = places[-1]
        rows = zip(places, new.times, new.sources, texts, headers, strict=True)
        self._db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?)", rows)
        self._db.executemany("INSERT INTO ids VALUES (?, ?)", zip(new.ids, places, strict=True))
        return new

    def find(self, id: str, clock_ms: int, limits: LearnerSettings, suffix: str = "") -> Found:
        """Find an id's messages, oldest first, and add `suffix` to their sources.

        Messages past the age or size `limits` are left out, even if `trim` has yet to delete them.
        """
        query = """SELECT source, text, headers, clock FROM ids LEFT JOIN messages
            ON messages.at = ids.at AND ids.at > ? AND clock >= ? WHERE id = ? ORDER BY ids.at"""
        rows = self._db.execute(query, (*self._oldest(clock_ms, limits), id)).fetchall()
        held = [Sighting(at + suffix, (text, more), ms) for at, text, more, ms in rows if at]
        return Found(held, len(rows) > len(held))

    def trim(self, clock_ms: int, limits: LearnerSettings) -> None:
        query = "SELECT at FROM messages WHERE at > ? AND clock >= ? ORDER BY at LIMIT 1"
        row = self._db.execute(query, self._oldest(clock_ms, limits)).fetchone()
        self._db.execute("DELETE FROM messages WHERE at < ?", (row[0] if row else self._end,))
        # If every message expired, keep a blank last row, from which `__init__` can restore `_end`.
        if row is None:
            self._db.execute(_EMPTY)
        cap = int(limits.max_index_mb * 2**20) or 1
        # Deleting old ids scans the whole table, so do it only once for every `cap` bytes indexed.
        if self._end // cap > self._swept_at // cap:
            self._db.execute("DELETE FROM ids WHERE at < ?", (self._end - 2 * cap,))
            self._swept_at = self._end

    def newest(self) -> Positions:
        """Return the offset of the last record that was indexed from each partition."""
        return {row[:2]: row[2] for row in self._db.execute("SELECT * FROM newest")}

    def has_seen(self, record: Record) -> bool:
        """Tell whether a record matches the last one indexed from its partition, or is erased."""
        rows = self._db.execute("SELECT * FROM newest")
        return record.value == ERASED_RECORD or _summary(record) in rows

    def remove_erased(self) -> None:
        erased = self._ledger.erased
        rows = [row for row in self._db.execute("SELECT * FROM ids") if id_hash(row[0]) in erased]
        self._db.executemany(f"{_EMPTY} WHERE at = ?", [(at,) for _, at in rows])
        self._db.executemany("DELETE FROM ids WHERE id = ? AND at = ?", rows)

    def clear(self) -> None:
        self._db.execute("DELETE FROM messages")
        self._db.execute("DELETE FROM ids")
        self._db.execute("DELETE FROM newest")

    def _oldest(self, clock_ms: int, limits: LearnerSettings) -> tuple[float, float]:
        return self._end - limits.max_index_mb * 2**20, clock_ms - limits.keep_messages * 1000


def _summary(record: Record) -> tuple[object, ...]:
    return *record[:4], zlib.crc32(record.value or b"")


_EMPTY = "UPDATE messages SET source = NULL, text = NULL, headers = NULL"
