"""The examples in force, in a temporary SQLite database that can be searched."""

import sqlite3
import weakref
from collections.abc import Iterable, Sequence
from threading import Lock
from typing import Any, NamedTuple

import orjson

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
_ROWS_AT_ONCE = 1000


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
    """Safe for any mix of threads. `predicted` is kept only for reviews drawn at random.

    Rows go in and out many at a time. sqlite3 gives up the GIL at each step, and beside a busy
    scorer it takes 5 ms to get it back.
    """

    def __init__(self) -> None:
        self._db, self._lock = sqlite3.connect("", check_same_thread=False), Lock()
        self._db.executescript(_SCHEMA)
        weakref.finalize(self, self._db.close)

    def write(self, examples: Iterable[tuple[str, str, Example | None]]) -> None:
        """Take each id and source with its present state. Only what is learned is kept."""
        rows, gone = [], []
        for key, e in {(id, source): example for id, source, example in examples}.items():
            if e is None or e.label is None or e.text is None:
                gone.append(key)
            else:
                head = *key, e.label, e.by, e.seed, e.ts, e.predicted if e.random else None
                rows.append((*head, e.joined, fingerprint(e.text), e.headers, e.text))
        with self._lock, self._db:
            self._db.executemany("DELETE FROM examples WHERE id = ? AND source = ?", gone)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                values, parameters = _values(rows[start : start + _ROWS_AT_ONCE])
                self._db.execute(f"REPLACE INTO examples {values}", parameters)

    def unlabelled(self, messages: Sequence[Message]) -> list[Message]:
        """Those of some hundreds of messages that have no label, nor has a near-identical one.

        An example that took another text from the topic is another message with the same id.
        """
        values, parameters = _values([(m.fingerprint, m.id) for m in messages])
        query = f"""SELECT column1 FROM ({values}) WHERE EXISTS (
            SELECT 1 FROM examples WHERE fingerprint = column1 OR (id = column2 AND NOT joined))"""
        labelled = {key for [key] in self._rows(["column1"], query, parameters)}
        return [message for message in messages if message.fingerprint not in labelled]

    def newest(self, wanted: Filter, limit: int, skip: int = 0) -> list[StoredExample]:
        tests = {
            "(text GLOB :pattern OR id = :search)": wanted.search,
            "label = :label": wanted.label,
            "by = :by": wanted.by,
        }
        where = " AND ".join(test for test, value in tests.items() if value) or "1"
        query = f"""SELECT * FROM examples WHERE {where}
            ORDER BY ts DESC, rowid DESC LIMIT {limit:d} OFFSET {skip:d}"""
        parameters = wanted._asdict() | {"pattern": _glob(wanted.search)}
        return list(map(StoredExample._make, self._rows(StoredExample._fields, query, parameters)))

    def labellers(self) -> dict[str, int]:
        query = "SELECT by, count(*) AS n FROM examples WHERE by NOT NULL GROUP BY by"
        return dict(self._rows(["by", "n"], query))

    def random_reviews(self) -> list[tuple[int, bool]]:
        """When each was labelled and whether the model had been right, oldest first."""
        query = "SELECT * FROM examples WHERE predicted NOT NULL ORDER BY ts"
        return self._rows(["ts", "label = predicted"], query)

    def count_between(self, after_ms: int, until_ms: int) -> int:
        query = "SELECT count(*) AS n FROM examples WHERE ts > ? AND ts <= ?"
        return int(self._rows(["n"], query, (after_ms, until_ms))[0][0])

    def _rows(self, columns: Sequence[str], query: str, parameters: Any = ()) -> list[Any]:
        in_one = f"SELECT json_group_array(json_array({', '.join(columns)})) FROM ({query})"
        with self._lock:
            return list(orjson.loads(self._db.execute(in_one, parameters).fetchone()[0]))


def _values(rows: Sequence[Sequence[object]]) -> tuple[str, list[object]]:
    """A VALUES clause and its parameters."""
    marks = f"({', '.join('?' * len(rows[0]))})"
    return f"VALUES {', '.join([marks] * len(rows))}", [value for row in rows for value in row]


def _glob(search: str) -> str:
    """A pattern that finds `search` in either case. SQLite's LIKE knows the cases of ASCII only."""

    def forms(character: str) -> str:
        both = "".join(c for c in {character, character.lower(), character.upper()} if len(c) == 1)
        return f"[{both}]" if len(both) > 1 or both in "*?[" else both

    return f"*{''.join(map(forms, search))}*"
