"""The embedded broker's database. Each topic is a table whose row id is the offset.

A broker transaction is one SQLite transaction, so no reader ever meets an open or aborted one.
"""

import json
import shutil
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from consumers.brokers.base import (
    MAX_POLL_BYTES,
    BrokerError,
    Headers,
    Interrupted,
    Outgoing,
    Record,
    made_again,
)

FORMAT_VERSION = 3

# Each tuple upgrades the database from the format before. A new database runs them all.
_FORMAT_1 = (
    "CREATE TABLE topics (id INTEGER PRIMARY KEY, name TEXT UNIQUE, start INTEGER, end INTEGER)",
    "CREATE TABLE offsets (grp TEXT, topic TEXT, offset INTEGER, PRIMARY KEY (grp, topic))",
    "CREATE TABLE writers (transactional_id TEXT PRIMARY KEY, epoch INTEGER)",
)
_FORMAT_2 = (
    "ALTER TABLE topics ADD COLUMN uuid TEXT",
    "UPDATE topics SET uuid = lower(hex(randomblob(16)))",
)
_FORMAT_3 = (
    "CREATE TABLE outputs (writer TEXT, topic TEXT, PRIMARY KEY (writer, topic))",
    "CREATE TABLE erasures AS SELECT 0 AS count",
)
_MIGRATIONS = (_FORMAT_1, _FORMAT_2, _FORMAT_3)
_MAX_DELETED_BYTES = 16 << 20  # the most to delete in one transaction, as it blocks other writers
_RECORD_COLUMNS = (
    "offset INTEGER PRIMARY KEY, timestamp_ms INTEGER, key BLOB, value BLOB, headers TEXT"
)


class Topic(NamedTuple):
    name: str
    table: str
    start: int
    end: int
    id: str


class Store:
    """One connection to the database. Nothing is created on disk until the first write."""

    def __init__(self, folder: Path, timeout_s: float) -> None:
        self.folder = folder
        self._file = folder / "broker.sqlite"
        self._timeout_s = timeout_s
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None

    def topic(self, name: str) -> Topic | None:
        row = self._row(
            "SELECT name, 'records_' || id, start, end, uuid FROM topics WHERE name=?", name
        )
        return None if row is None else Topic(*row)

    def existing_topic(self, name: str) -> Topic:
        topic = self.topic(name)
        if topic is None:
            raise BrokerError(f"there is no topic {name} in {self.folder}")
        return topic

    def refresh(self, topic: Topic) -> Topic:
        """Read a topic's offsets again, and raise if it has been deleted or recreated."""
        now = self.topic(topic.name)
        if now is None or now.id != topic.id:
            raise made_again(topic.name)
        return now

    def require_in_place(self) -> None:
        """Raise if the file was deleted: this connection would never see its replacement."""
        if self._db is not None and self._inode != self._inode_now():
            raise Interrupted(f"the embedded broker in {self.folder} has been deleted")

    def read(self, topic: Topic, offset: int, max_records: int) -> list[Record]:
        records, size, name = [], 0, topic.name
        assert self._db is not None
        with self._explained(), self._db:
            self._execute("BEGIN")  # so that the topic cannot be recreated while it is read
            self.refresh(topic)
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
        return None if row is None or row[0] is None else int(row[0])

    def readers(self, topic: str) -> dict[str, int]:
        """Return each group's offset in a topic. A group that has not begun is at 0."""
        query = "SELECT json_group_object(grp, coalesce(offset, 0)) FROM offsets WHERE topic=?"
        return dict(json.loads(self._row(query, topic)[0]))

    def outputs(self, group: str, anchor: str) -> list[str]:
        query = "SELECT json_group_array(topic) FROM outputs WHERE writer IN (?, ?)"
        row = self._row(query, group, anchor)
        return json.loads(row[0]) if row else []

    def erasures(self) -> int:
        """Count the transactions so far that have overwritten records."""
        return int(self._row("SELECT count FROM erasures")[0])

    def size(self) -> int:
        """Return the bytes that the database would take with no free pages."""
        query = "SELECT (page_count - freelist_count) * page_size"
        row = self._row(f"{query} FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
        return int(row[0])

    def free_bytes(self) -> int:
        """Return the room on the disk, counting the write-ahead log, whose space is reused."""
        with self._explained():
            log = self._file.with_name(f"{self._file.name}-wal")
            return shutil.disk_usage(self.folder).free + log.stat().st_size

    def delete_before(self, topic: Topic, offset: int) -> None:
        """Delete in small transactions, since deleted pages take up room in the write-ahead log."""
        while topic.start < offset:
            self.empty_log()
            budget = min(self.free_bytes() // 8, _MAX_DELETED_BYTES)
            with self.transaction():
                topic = self.refresh(topic)
                rows = self._execute(
                    f"""SELECT offset + 1, 32 + ifnull(length(key), 0) + ifnull(length(value), 0)
                    + ifnull(length(headers), 0) FROM {topic.table} WHERE offset < ?""",
                    offset,
                )
                start = topic.start
                for start, size in rows:  # noqa: B007
                    if (budget := budget - size) < 0:
                        break
                rows.close()
                self._execute(f"DELETE FROM {topic.table} WHERE offset < ?", start)
                self._execute("UPDATE topics SET start=? WHERE name=?", start, topic.name)
            topic = topic._replace(start=start)
        self.empty_log()

    def vacuum(self) -> None:
        """Rewrite the file to remove traces of deleted rows, as SQLite wipes only freed pages."""
        try:
            with self._explained():
                self._execute("PRAGMA auto_vacuum = FULL")  # it was off in formats 1 and 2
                self._execute("VACUUM")
        finally:
            self.empty_log()

    def epoch(self, transactional_id: str) -> int:
        row = self._row("SELECT epoch FROM writers WHERE transactional_id=?", transactional_id)
        return 0 if row is None else int(row[0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Open a write transaction. The methods below, down to `next_epoch`, must run in one."""
        with self._explained():
            db = self._open() or self._create()
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield

    def create_topic(self, name: str) -> None:
        self._execute("INSERT INTO topics VALUES (NULL, ?, 0, 0, ?)", name, uuid.uuid4().hex)
        self._execute(f"CREATE TABLE {self.existing_topic(name).table} ({_RECORD_COLUMNS})")

    def delete_topic(self, topic: Topic) -> None:
        """Delete a topic, and put its groups back to offset 0 for any later topic of this name."""
        self._execute(f"DROP TABLE {topic.table}")
        self._execute("DELETE FROM topics WHERE name=?", topic.name)
        self._execute("UPDATE offsets SET offset=0 WHERE topic=? AND offset > 0", topic.name)

    def append(self, outgoing: Outgoing) -> range:
        """Add records to their topic, and return the offsets that they were given."""
        if not outgoing.values:
            return range(0)
        topic = self.existing_topic(outgoing.topic)
        now_ms = time.time_ns() // 1_000_000
        rows = (
            (at, now_ms if ms is None else ms, key, value, _encode(headers) if headers else None)
            for at, (value, key, headers, ms) in enumerate(outgoing.rows(), topic.end)
        )
        assert self._db is not None
        added = self._db.executemany(f"INSERT INTO {topic.table} VALUES (?,?,?,?,?)", rows).rowcount
        self._execute("UPDATE topics SET end=? WHERE name=?", topic.end + added, topic.name)
        return range(topic.end, topic.end + added)

    def overwrite(self, records: Iterable[tuple[Topic, int]], value: bytes) -> None:
        for topic, offset in records:
            change = f"UPDATE {topic.table} SET key=NULL, value=?, headers=NULL WHERE offset=?"
            self._execute(change, value, offset)
        self._execute("UPDATE erasures SET count = count + 1")

    def add_output(self, writer: str, topic: str) -> None:
        self._execute("INSERT OR IGNORE INTO outputs VALUES (?, ?)", writer, topic)

    def set_committed(self, group: str, topic: str, offset: int | None) -> None:
        self._execute("REPLACE INTO offsets VALUES (?, ?, ?)", group, topic, offset)

    def delete_group(self, group: str) -> None:
        self._execute("DELETE FROM offsets WHERE grp=?", group)

    def next_epoch(self, transactional_id: str) -> int:
        epoch = self.epoch(transactional_id) + 1
        self._execute("REPLACE INTO writers VALUES (?, ?)", transactional_id, epoch)
        return epoch

    def empty_log(self) -> None:
        """Empty the write-ahead log, which takes space and holds copies of deleted records."""
        busy, *_ = self._row("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise self._locked()

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    def _execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        assert self._db is not None
        return self._db.execute(sql, parameters)

    def _row(self, sql: str, *parameters: object) -> Any:
        try:  # `with self._explained()` is too slow here, as idle readers call this constantly
            db = self._open()
            return None if db is None else db.execute(sql, parameters).fetchone()
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _open(self) -> sqlite3.Connection | None:
        """Return the connection, upgrading an old database, or None if there is no database yet."""
        if self._db is None and self._file.exists():
            db = self._connect()
            version = _version(db)
            if 0 < version <= FORMAT_VERSION:
                _use_write_ahead_log(db, self._timeout_s)  # a copied file may not be in WAL mode
                _migrate(db)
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
        # Let SQLite create the file, and make it private by chmod while it is still empty. If we
        # opened the file ourselves, closing it would drop the locks that this process has on it.
        db = self._connect()
        self._file.chmod(0o600)
        db.execute("PRAGMA auto_vacuum = FULL")  # so that the file shrinks when records are deleted
        _use_write_ahead_log(db, self._timeout_s)
        _migrate(db)
        self._db = db
        return db

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            self._file, timeout=self._timeout_s, isolation_level=None, check_same_thread=False
        )
        self._inode = self._inode_now()
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = ON")
        db.execute(f"PRAGMA journal_size_limit = {64 << 20}")  # shrink the WAL after a big write
        return db

    def _inode_now(self) -> int | None:
        try:
            return self._file.stat().st_ino
        except FileNotFoundError:
            return None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> BrokerError:
        if _is_busy(error):
            return self._locked()
        cause = getattr(error, "strerror", None) or error
        advice = (
            "Its file is damaged, as it can be if it was copied while in use. See 'Backups' in "
            "docs/operating.md"
            if is_damage(error)
            else "It needs a writable folder with free space"
        )
        return BrokerError(f"cannot use the embedded broker in {self.folder}: {cause}. {advice}")

    def _locked(self) -> Interrupted:
        return Interrupted(f"another process keeps the embedded broker in {self.folder} locked")


def _is_busy(error: Exception) -> bool:
    return str(getattr(error, "sqlite_errorname", "")).startswith("SQLITE_BUSY")


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _migrate(db: sqlite3.Connection) -> None:
    if _version(db) == FORMAT_VERSION:
        return
    with db:
        db.execute("BEGIN IMMEDIATE")
        for statements in _MIGRATIONS[_version(db) :]:
            for statement in statements:
                db.execute(statement)
        _adopt_routed_topics(db)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _adopt_routed_topics(db: sqlite3.Connection) -> None:
    """Fill the `outputs` table when upgrading from format 1 or 2, so that `erase` finds all copies.

    The table lists the topics to which each consumer group has routed copies of messages. A copy
    has a `stream-nb.id` header. If there is only one group, it wrote them all. Otherwise a topic
    is credited to each group whose input holds the same value as that topic's newest copy.
    """
    tables = {name: f"records_{id}" for id, name in db.execute("SELECT id, name FROM topics")}
    groups = db.execute("SELECT grp, topic FROM offsets").fetchall()
    for name, table in tables.items():
        copies = f"SELECT value FROM {table} WHERE headers LIKE '%\"stream-nb.id\"%'"
        newest = db.execute(f"{copies} ORDER BY offset DESC").fetchone()
        for group, read in groups if newest else ():
            original = f"SELECT 1 FROM {tables.get(read, table)} WHERE value = ?"
            if len(groups) == 1 or (read in tables and db.execute(original, newest).fetchone()):
                db.execute("REPLACE INTO outputs VALUES (?, ?)", (group, name))


def _use_write_ahead_log(db: sqlite3.Connection, timeout_s: float) -> None:
    """Switch to WAL mode. SQLite does not wait for this statement's lock, so retry it."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _encode(headers: Headers) -> str:
    return json.dumps([(name, None if value is None else value.hex()) for name, value in headers])


def _decode(text: str) -> Headers:
    pairs = json.loads(text)
    return [(name, None if value is None else bytes.fromhex(value)) for name, value in pairs]
