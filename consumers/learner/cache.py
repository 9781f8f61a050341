"""The learner's SQLite cache of labelled examples (`Ledger`) and recent messages (`Index`).

The cache holds only what the broker has committed, so it may be deleted at any time.
"""

import logging
import math
import shutil
import sqlite3
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from consumers import journal
from consumers.brokers.base import Broker, BrokerError
from consumers.brokers.embedded.store import is_damage
from consumers.brokers.ranges import read_between
from consumers.journal import Position, Progress, TopicPosition
from consumers.journal.ledger import Ledger
from consumers.learner.index import Index
from consumers.settings import Settings
from stream_nb.settings import ModelSettings

log = logging.getLogger(__name__)

_LAYOUT = 4  # a cache with another layout is rebuilt
_LOCK_WAIT_S = 6


class Milestone(NamedTuple):
    """How far the learner had read the messages topic when its clock showed `clock_ms`."""

    clock_ms: int
    messages: TopicPosition


class Bookmark(BaseModel):
    """Which journal and topics a cache was made from, and how far it has read them."""

    layout: int = _LAYOUT
    journal_id: str = ""
    reading: str = ""  # the settings with which the messages were read
    journal: Position = Position()
    progress: Progress = Progress()  # the last `Progress` entry before the position in `journal`
    feedback: TopicPosition = TopicPosition()
    messages: TopicPosition = TopicPosition()
    clock_ms: int = 0
    milestones: list[Milestone] = []  # for rebuilding the index of messages; cleared afterwards


class Cache:
    """The examples and recent messages in one SQLite file.

    Commit each change to the broker before committing it here, so that the file can be rebuilt.
    """

    def __init__(self, path: Path | None = None) -> None:
        """With no path, the cache is a temporary file."""
        self._path = path
        if path and not path.exists():
            path.touch(0o600)
        self.db = sqlite3.connect(path or "", timeout=_LOCK_WAIT_S)
        try:
            self.db.executescript(
                """PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536;
                BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS bookmark (one INTEGER PRIMARY KEY, json TEXT); COMMIT;"""
            )
            # A long write-ahead log is faster, so allow 64 MiB, or less if the disk is nearly full.
            log_bytes = min(shutil.disk_usage(path).free // 16 if path else math.inf, 64 << 20)
            self.db.execute(f"PRAGMA wal_autocheckpoint = {log_bytes // 4096 + 1}")
            row = self.db.execute("SELECT json FROM bookmark").fetchone()
            self.bookmark = Bookmark.model_validate_json(row[0]) if row else Bookmark()
            if self.bookmark.layout == _LAYOUT:
                self.ledger = Ledger(self.db)
                self.index = Index(self.db, self.ledger)
        except BaseException:
            self.db.close()
            raise

    def commit(self) -> None:
        self.db.execute("REPLACE INTO bookmark VALUES (1, ?)", [self.bookmark.model_dump_json()])
        self.db.commit()

    def wipe_deleted(self) -> None:
        """Rewrite the cache's files, so that no deleted text remains in them."""
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if self._path and shutil.disk_usage(self._path).free < 1.2 * self._path.stat().st_size:
            raise BrokerError(f"there is too little free space to rewrite {self._path}")
        self.db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")

    def close(self) -> None:
        self.db.close()


def open_cache(broker: Broker, settings: Settings, journal_id: str, model: ModelSettings) -> Cache:
    """Open the learner's cache, or a new one if that does not match the broker and the settings."""
    path = cache_path(settings)
    reading = repr([settings.learner.index, settings.input.for_model(model).summary()])
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    cache = None
    try:
        cache = Cache(path)
        mark = cache.bookmark
        fits = (mark.layout, mark.journal_id, mark.reading) == (_LAYOUT, journal_id, reading)
        if fits and _matches_broker(broker, settings, cache):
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
        cache = Cache(path)
    cache.bookmark = Bookmark(journal_id=journal_id, reading=reading)
    return cache


def cache_path(settings: Settings) -> Path:
    return settings.state_dir / f"{settings.topics.journal}.cache"


def discard(path: Path) -> None:
    for suffix in "", "-wal", "-shm":
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _matches_broker(broker: Broker, settings: Settings, cache: Cache) -> bool:
    """Check that the broker still holds the last records that a cache took in.

    The check fails if the broker's data has been restored from an older copy.
    """
    topics, mark = settings.topics, cache.bookmark
    [journal_end] = broker.ends(topics.journal).values()
    if mark.journal.offset > journal_end:
        return False
    earlier = journal.backwards(broker, topics.journal, mark.journal.offset)
    version = next((entry.seq for _, entry in earlier), None)
    progress = journal.last_progress(broker, topics.journal, mark.journal.offset)
    if (version, progress) != (mark.journal.version, mark.progress):
        return False
    if mark.messages.topic_id != broker.topic_id(topics.messages):
        return True  # the topic was recreated, so `resume` will empty the index anyway
    starts, ends = broker.starts(topics.messages), broker.ends(topics.messages)
    newest = {p: at for p, at in cache.index.newest().items() if at >= starts.get(p, 0)}
    if any(at >= ends.get(p, 0) for p, at in newest.items()):
        return False
    batches = read_between(broker, newest, {p: at + 1 for p, at in newest.items()})
    return all(cache.index.has_seen(record) for records in batches for record in records)
