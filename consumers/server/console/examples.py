"""The examples in force, in a temporary SQLite database that can be searched."""

import sqlite3
import weakref
from collections.abc import Iterable
from threading import Lock
from typing import Any, NamedTuple

from consumers.journal import Example
from consumers.server.review import Message, fingerprint

# The file is private and has no name. `secure_delete` overwrites the text of a deleted row.
_SCHEMA = """
    PRAGMA secure_delete = ON; PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536;
    CREATE TABLE examples (
        id TEXT, source TEXT, label TEXT, by TEXT, seed INTEGER, ts INTEGER, predicted TEXT,
        joined INTEGER, fingerprint INTEGER, headers TEXT, text TEXT, UNIQUE (id, source));
    CREATE INDEX by_time ON examples (ts);
    CREATE INDEX by_label ON examples (label, ts);
    CREATE INDEX by_labeller ON examples (by, ts) WHERE by IS NOT NULL;
    CREATE INDEX by_fingerprint ON examples (fingerprint);
    CREATE INDEX random_reviews ON examples (ts) WHERE predicted IS NOT NULL;
"""


class Filter(NamedTuple):
    """An empty field matches every example."""

    search: str = ""
    label: str = ""
    by: str = ""


class StoredExample(NamedTuple):
    id: str
    label: str
    by: str | None
    seed: bool
    ts: int
    text: str
    headers: str | None


class ExampleStore:
    """Safe for any mix of threads. `predicted` is kept only for reviews drawn at random."""

    def __init__(self) -> None:
        self._db, self._lock = sqlite3.connect("", check_same_thread=False), Lock()
        self._db.executescript(_SCHEMA)
        weakref.finalize(self, self._db.close)

    def write(self, examples: Iterable[tuple[str, str, Example | None]]) -> None:
        """Take each id and source with its present state. Only what is learned is kept."""
        with self._lock, self._db:
            for id, source, e in examples:
                if e is None or e.label is None or e.text is None:
                    self._db.execute(
                        "DELETE FROM examples WHERE id = ? AND source = ?", (id, source)
                    )
                    continue
                head = id, source, e.label, e.by, e.seed, e.ts, e.predicted if e.random else None
                self._db.execute(
                    "REPLACE INTO examples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*head, e.joined, fingerprint(e.text), e.headers, e.text),
                )

    def is_labelled(self, message: Message) -> bool:
        """Whether it, or a near-identical one, has a label.

        An example that took another text from the topic is another message with the same id.
        """
        query = "SELECT 1 FROM examples WHERE fingerprint = ? OR (id = ? AND NOT joined) LIMIT 1"
        return bool(self._rows(query, message.fingerprint, message.id))

    def newest(self, wanted: Filter, limit: int, skip: int = 0) -> list[StoredExample]:
        tests = {
            "(text GLOB :pattern OR id = :search)": wanted.search,
            "label = :label": wanted.label,
            "by = :by": wanted.by,
        }
        where = " AND ".join(test for test, value in tests.items() if value) or "1"
        query = f"""SELECT {", ".join(StoredExample._fields)} FROM examples WHERE {where}
            ORDER BY ts DESC, rowid DESC LIMIT {limit:d} OFFSET {skip:d}"""
        with self._lock:
            rows = self._db.execute(query, {**wanted._asdict(), "pattern": _glob(wanted.search)})
            return list(map(StoredExample._make, rows))

    def labellers(self) -> dict[str, int]:
        return dict(self._rows("SELECT by, count(*) FROM examples WHERE by NOT NULL GROUP BY by"))

    def random_reviews(self) -> list[tuple[int, bool]]:
        """When each was labelled and whether the model had been right, oldest first."""
        return self._rows(
            "SELECT ts, label = predicted FROM examples WHERE predicted NOT NULL ORDER BY ts"
        )

    def count_between(self, after_ms: int, until_ms: int) -> int:
        query = "SELECT count(*) FROM examples WHERE ts > ? AND ts <= ?"
        return int(self._rows(query, after_ms, until_ms)[0][0])

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()


def _glob(search: str) -> str:
    """A pattern that finds `search` in either case. SQLite's LIKE knows the cases of ASCII only."""

    def forms(character: str) -> str:
        both = "".join(c for c in {character, character.lower(), character.upper()} if len(c) == 1)
        return f"[{both}]" if len(both) > 1 or both in "*?[" else both

    return f"*{''.join(map(forms, search))}*"
