"""The embedded broker's database. Each topic is a table whose row id is the offset.

A broker transaction is one SQLite transaction, so no reader ever meets an open or aborted one.
"""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, repeat
from pathlib import Path
from typing import Any, NamedTuple

from consumers.brokers.base import (
    MAX_POLL_BYTES,
    BrokerError,
    Headers,
    Interrupted,
    Outgoing,
    Record,
)

FORMAT_VERSION = 1

_SCHEMA = (
    "CREATE TABLE topics (id INTEGER PRIMARY KEY, name TEXT UNIQUE, start INTEGER, end INTEGER)",
    "CREATE TABLE offsets (grp TEXT, topic TEXT, offset INTEGER, PRIMARY KEY (grp, topic))",
    "CREATE TABLE writers (transactional_id TEXT PRIMARY KEY, epoch INTEGER)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Topic(NamedTuple):
    name: str
    table: str
    start: int
    end: int


class Store:
    """One connection. Nothing is created on disk until the first write."""

    def __init__(self, folder: Path, timeout_s: float) -> None:
        self.folder = folder
        self._file = folder / "broker.sqlite"
        self._timeout_s = timeout_s
        self._db: sqlite3.Connection | None = None

    def topic(self, name: str) -> Topic | None:
        row = self._row("SELECT name, 'records_' || id, start, end FROM topics WHERE name=?", name)
        return None if row is None else Topic(*row)

    def existing_topic(self, name: str) -> Topic:
        topic = self.topic(name)
        if topic is None:
            raise BrokerError(f"there is no topic {name} in {self.folder}")
        return topic

    def read(self, topic: Topic, offset: int, max_records: int) -> list[Record]:
        records, size, name = [], 0, topic.name
        with self._explained():
            rows = self._execute(
                f"SELECT * FROM {topic.table} WHERE offset >= ? LIMIT ?", offset, max_records
            )
            for at, timestamp_ms, key, value, headers in rows:
                fields = (name, 0, at, timestamp_ms, key, value, headers and _decode(headers))
                records.append(tuple.__new__(Record, fields))  # twice as fast as Record(...)
                size += len(value or b"")
                if size >= MAX_POLL_BYTES:
                    break
            rows.close()
        return records

    def offset_at(self, topic: Topic, timestamp_ms: int) -> int:
        row = self._row(
            f"SELECT offset FROM {topic.table} WHERE timestamp_ms >= ? ORDER BY offset LIMIT 1",
            timestamp_ms,
        )
        return topic.end if row is None else int(row[0])

    def committed(self, group: str, topic: str) -> int | None:
        row = self._row("SELECT offset FROM offsets WHERE grp=? AND topic=?", group, topic)
        return None if row is None else int(row[0])

    def epoch(self, transactional_id: str) -> int:
        row = self._row("SELECT epoch FROM writers WHERE transactional_id=?", transactional_id)
        return 0 if row is None else int(row[0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The methods below must be called inside one of these."""
        with self._explained():
            db = self._open() or self._create()
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield

    def create_topic(self, name: str) -> None:
        number = self._execute("INSERT INTO topics VALUES (NULL, ?, 0, 0)", name).lastrowid
        self._execute(
            f"CREATE TABLE records_{number} (offset INTEGER PRIMARY KEY,"
            " timestamp_ms INTEGER, key BLOB, value BLOB, headers TEXT)"
        )

    def append(self, outgoing: Outgoing) -> None:
        if not outgoing.values:
            return
        topic = self.existing_topic(outgoing.topic)
        rows = zip(
            count(topic.end),
            outgoing.timestamps_ms or repeat(time.time_ns() // 1_000_000),
            outgoing.keys or repeat(None),
            outgoing.values,
            repeat(_encode(outgoing.headers)),
        )
        assert self._db is not None
        added = self._db.executemany(f"INSERT INTO {topic.table} VALUES (?,?,?,?,?)", rows).rowcount
        self._execute("UPDATE topics SET end=? WHERE name=?", topic.end + added, topic.name)

    def delete_before(self, topic: Topic, offset: int) -> None:
        self._execute(f"DELETE FROM {topic.table} WHERE offset < ?", offset)
        self._execute("UPDATE topics SET start=max(start, ?) WHERE name=?", offset, topic.name)

    def set_committed(self, group: str, topic: str, offset: int) -> None:
        self._execute("REPLACE INTO offsets VALUES (?, ?, ?)", group, topic, offset)

    def next_epoch(self, transactional_id: str) -> int:
        epoch = self.epoch(transactional_id) + 1
        self._execute("REPLACE INTO writers VALUES (?, ?)", transactional_id, epoch)
        return epoch

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    def _execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        assert self._db is not None
        return self._db.execute(sql, parameters)

    def _row(self, sql: str, *parameters: object) -> Any:
        try:  # idle readers come here many times a second, and a context manager would show
            db = self._open()
            return None if db is None else db.execute(sql, parameters).fetchone()
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _open(self) -> sqlite3.Connection | None:
        """The connection, or None while nobody has set the database up."""
        if self._db is None and self._file.exists():
            db = self._connect()
            version = _version(db)
            if version == FORMAT_VERSION:
                self._db = db
            else:
                db.close()
            if version > FORMAT_VERSION:
                raise BrokerError(
                    f"the embedded broker in {self.folder} has format {version}, and this version"
                    f" reads format {FORMAT_VERSION}: upgrade stream-nb"
                )
        return self._db

    def _create(self) -> sqlite3.Connection:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only SQLite may open the file once it exists: closing any other descriptor of it would
        # drop this process's locks. So it is made private by chmod, while it is still empty.
        db = self._connect()
        self._file.chmod(0o600)
        _use_write_ahead_log(db, self._timeout_s)
        with db:
            db.execute("BEGIN IMMEDIATE")
            if _version(db) == 0:
                for statement in _SCHEMA:
                    db.execute(statement)
        self._db = db
        return db

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            self._file, self._timeout_s, isolation_level=None, check_same_thread=False
        )
        db.execute("PRAGMA synchronous = FULL")
        db.execute(f"PRAGMA journal_size_limit = {64 << 20}")  # shrink the log after a snapshot
        return db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> BrokerError:
        if is_busy(error):
            return Interrupted(f"another process keeps the embedded broker in {self.folder} locked")
        return unusable(self.folder, error)


def is_busy(error: Exception) -> bool:
    return str(getattr(error, "sqlite_errorname", "")).startswith("SQLITE_BUSY")


def unusable(folder: Path, error: Exception) -> BrokerError:
    return BrokerError(
        f"cannot use the embedded broker in {folder}: {getattr(error, 'strerror', None) or error}."
        " It needs a writable folder with free space"
    )


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _use_write_ahead_log(db: sqlite3.Connection, timeout_s: float) -> None:
    """This one statement does not wait for its lock when several processes start together."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _encode(headers: Headers) -> str | None:
    if not headers:
        return None
    return json.dumps([(name, None if value is None else value.hex()) for name, value in headers])


def _decode(text: str) -> Headers:
    pairs = json.loads(text)
    return [(name, None if value is None else bytes.fromhex(value)) for name, value in pairs]
