"""The ledger: the label in force for each id, folded from the journal."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from consumers.journal import Change, Example

_MAX_PARAMETERS = 500


class Row(NamedTuple):
    id: str
    source: str
    example: Example


class Ledger:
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

    def waiting_labels(self) -> dict[str, int]:
        query = """SELECT label, count(*) FROM ledger INDEXED BY waiting
            WHERE waiting_since IS NOT NULL GROUP BY label"""
        return dict(self._db.execute(query))

    def longest_waiting(self) -> Row | None:
        return next(
            self._rows("waiting_since IS NOT NULL ORDER BY waiting_since, id, source LIMIT 1"), None
        )

    def forgettable(self, before_ms: int, limit: int) -> list[Row]:
        return list(self._rows(f"{_LEARNED} AND NOT seed AND ts < ? LIMIT ?", before_ms, limit))

    def learned(self) -> Iterator[Row]:
        return self._rows(f"{_LEARNED} ORDER BY id, source")

    def _rows(self, condition: str, *values: int) -> Iterator[Row]:
        return map(_row, self._db.execute(f"SELECT * FROM ledger WHERE {condition}", values))


_REPLACE = f"REPLACE INTO ledger VALUES ({', '.join('?' * (2 + len(Example._fields)))})"
_LEARNED = "label IS NOT NULL AND text IS NOT NULL"


def _row(values: tuple[Any, ...]) -> Row:
    id, source, label, text, headers, joined, seed, *rest = values
    return Row(id, source, Example(label, text, headers, bool(joined), bool(seed), *rest))
