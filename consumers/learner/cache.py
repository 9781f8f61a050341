"""The learner's SQLite file. It holds only what the broker has committed, and may be deleted."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from consumers.journal import Change, Example, Kept, Parts, Progress
from consumers.learner.settings import LearnerSettings

log = logging.getLogger(__name__)

_LAYOUT = 2  # a cache with another layout is rebuilt
_LOCK_WAIT_S = 6


class Bookmark(BaseModel):
    """What the cache is a cache of, and how far it goes."""

    layout: int = _LAYOUT
    journal_id: str = ""
    reading: str = ""  # the messages topic, and how its records were read
    version: int = 0
    journal_offset: int = 0
    message_offsets: dict[int, int] = {}
    clock_ms: int = 0
    progress: Progress = Progress()


class Cache:
    """Changes gather in one transaction, which is committed after the broker's."""

    def __init__(self, path: Path | None = None) -> None:
        """With no path, a temporary file."""
        self.db = sqlite3.connect(path or "", timeout=_LOCK_WAIT_S)
        try:
            self.db.executescript(
                """PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536;
                PRAGMA wal_autocheckpoint = 16384; BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS bookmark (one INTEGER PRIMARY KEY, json TEXT); COMMIT;"""
            )
            row = self.db.execute("SELECT json FROM bookmark").fetchone()
            self.bookmark = Bookmark.model_validate_json(row[0]) if row else Bookmark()
            self.ledger, self.index = Ledger(self.db), Index(self.db)
        except BaseException:
            self.db.close()
            raise

    def commit(self) -> None:
        self.db.execute("REPLACE INTO bookmark VALUES (1, ?)", [self.bookmark.model_dump_json()])
        self.db.commit()

    def close(self) -> None:
        self.db.close()


def open_cache(path: Path, journal_id: str, reading: str, version: int) -> Cache:
    """The cache at `path` if it is of this journal and no later than `version`, or a new one."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    cache = None
    try:
        cache = _private(path)
        mark = cache.bookmark
        fits = (mark.layout, mark.journal_id, mark.reading) == (_LAYOUT, journal_id, reading)
        if fits and mark.version <= version:
            return cache
        cache.close()
        cache = None
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            log.warning("another learner is holding %s; using a temporary cache", path)
            cache = Cache()
        elif not is_damage(error):
            raise
    except ValidationError:
        log.warning("%s has a bookmark that cannot be read, and will be rebuilt", path)
    if cache is None:
        discard(path)
        cache = _private(path)
    cache.bookmark = Bookmark(journal_id=journal_id, reading=reading)
    return cache


def is_damage(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def discard(path: Path) -> None:
    for suffix in "", "-wal", "-shm":
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _private(path: Path) -> Cache:
    if not path.exists():
        path.touch(0o600)
    return Cache(path)


_MAX_PARAMETERS = 500


class Ledger:
    """What the journal says of each id now."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(
            """CREATE TABLE IF NOT EXISTS ledger (
                id TEXT, source TEXT, label TEXT, text TEXT, headers TEXT, joined INTEGER,
                seed INTEGER, ts INTEGER, record_ts INTEGER, partition INTEGER, offset INTEGER,
                waiting_since INTEGER, record TEXT, UNIQUE (id, source));
            CREATE INDEX IF NOT EXISTS waiting ON ledger (waiting_since, id, source)
                WHERE waiting_since IS NOT NULL;
            CREATE INDEX IF NOT EXISTS forgettable ON ledger (ts)
                WHERE label IS NOT NULL AND text IS NOT NULL AND NOT seed;"""
        )

    def write(self, change: Change) -> None:
        if change.after:
            self._db.execute(_REPLACE, change[:2] + change.after)
        else:
            self._db.execute("DELETE FROM ledger WHERE id = ? AND source = ?", change[:2])

    def of(self, id: str) -> dict[str, Example]:
        """An id's examples by source. There are several only if different messages share it."""
        found = self._db.execute("SELECT * FROM ledger WHERE id = ?", (id,))
        return {values[1]: _row(values).example for values in found}

    def waiting_among(self, ids: Sequence[str]) -> set[str]:
        waiting: set[str] = set()
        for start in range(0, len(ids), _MAX_PARAMETERS):  # json_each would cut an id at a NUL
            some = ids[start : start + _MAX_PARAMETERS]
            query = (
                f"SELECT id, waiting_since FROM ledger WHERE id IN ({','.join('?' * len(some))})"
            )
            waiting.update(id for id, since in self._db.execute(query, some) if since is not None)
        return waiting

    def label_counts(self) -> dict[str, int]:
        query = "SELECT label, count(*) FROM ledger WHERE label IS NOT NULL GROUP BY label"
        return dict(self._db.execute(query))

    def waiting_count(self) -> int:
        query = "SELECT count(*) FROM ledger WHERE waiting_since IS NOT NULL"
        return int(self._db.execute(query).fetchone()[0])

    def longest_waiting(self) -> Kept | None:
        return next(
            self._rows("waiting_since IS NOT NULL ORDER BY waiting_since, id, source LIMIT 1"), None
        )

    def forgettable(self, before_ms: int, limit: int) -> list[Kept]:
        return list(self._rows(f"{_LEARNED} AND NOT seed AND ts < ? LIMIT ?", before_ms, limit))

    def learned(self) -> Iterator[Kept]:
        return self._rows(f"{_LEARNED} ORDER BY id, source")

    def _rows(self, condition: str, *values: int) -> Iterator[Kept]:
        return map(_row, self._db.execute(f"SELECT * FROM ledger WHERE {condition}", values))


_REPLACE = f"REPLACE INTO ledger VALUES ({', '.join('?' * (2 + len(Example._fields)))})"
_LEARNED = "label IS NOT NULL AND text IS NOT NULL"


def _row(values: tuple[Any, ...]) -> Kept:
    id, source, label, text, headers, joined, seed, *rest = values
    return Kept(id, source, Example(label, text, headers, bool(joined), bool(seed), *rest))


_ROW_BYTES = 128  # roughly, besides the id and the text


class Found(NamedTuple):
    held: dict[str, Parts]  # by source
    left: bool  # a message with this id was here, and has left


class Index:
    """Recent messages by id. A row's key, `at`, is the count of bytes indexed up to its end."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(
            """CREATE TABLE IF NOT EXISTS messages (
                at INTEGER PRIMARY KEY, clock INTEGER, source TEXT, text TEXT, headers TEXT);
            CREATE TABLE IF NOT EXISTS ids (
                id TEXT, at INTEGER, PRIMARY KEY (id, at)) WITHOUT ROWID;"""
        )
        self._end: int = db.execute("SELECT coalesce(max(at), 0) FROM messages").fetchone()[0]
        self._swept_at = self._end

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

    def find(self, id: str, clock_ms: int, limits: LearnerSettings) -> Found:
        """The limits are applied here too, so that when `trim` last ran makes no difference."""
        query = """SELECT source, text, headers FROM ids LEFT JOIN messages
            ON messages.at = ids.at AND ids.at > ? AND clock >= ? WHERE id = ?"""
        rows = self._db.execute(query, (*self._oldest(clock_ms, limits), id)).fetchall()
        held = {source: (text, headers) for source, text, headers in rows if source}
        return Found(held, any(source is None for source, _, _ in rows))

    def trim(self, clock_ms: int, limits: LearnerSettings) -> None:
        query = "SELECT at FROM messages WHERE at > ? AND clock >= ? ORDER BY at LIMIT 1"
        row = self._db.execute(query, self._oldest(clock_ms, limits)).fetchone()
        first = row[0] if row else self._end
        self._db.execute("DELETE FROM messages WHERE at < ?", (first,))
        if row is None:  # the last row stays, emptied, to remember the count of bytes
            self._db.execute("UPDATE messages SET source = NULL, text = NULL, headers = NULL")
        cap = int(limits.max_index_mb * 2**20)
        if self._end // cap > self._swept_at // cap:  # this reads every id, so it is done seldom
            self._db.execute("DELETE FROM ids WHERE at < ?", (self._end - 2 * cap,))
            self._swept_at = self._end

    def _oldest(self, clock_ms: int, limits: LearnerSettings) -> tuple[float, float]:
        return self._end - limits.max_index_mb * 2**20, clock_ms - limits.keep_messages * 1000
