"""The learner's SQLite file. It holds only what the broker has committed, and may be deleted."""

import logging
import sqlite3
from pathlib import Path

from pydantic import BaseModel, ValidationError

log = logging.getLogger(__name__)

_LAYOUT = 1  # a cache with another layout is rebuilt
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
