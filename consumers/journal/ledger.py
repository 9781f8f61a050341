"""The ledger: the examples, renamed classes and erased ids that the journal adds up to."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import Any

import msgspec
from msgspec.structs import replace

from consumers.journal.entries import Body, Change, Erased, LeftOut, Renamed
from consumers.journal.examples import Example, Kept, id_hash
from consumers.journal.senders import FEW
from stream_nb.content import Content, content_of

LEARNED = "label NOT NULL AND text NOT NULL"  # in SQL, the examples that the model counts

_ROWS_AT_ONCE = 500
_HASHES_IN_AN_ENTRY = 10_000
_DECODER = msgspec.json.Decoder(Example)
# `rest` is the example as JSON, less its text. The columns before `text` repeat parts of it.
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS examples (id, variant, label, by, ts, seed, machine, predicted,
        source, waiting_since, text_hash, text, rest, UNIQUE (id, variant));
    CREATE INDEX IF NOT EXISTS waiting ON examples (waiting_since, id, variant)
        WHERE waiting_since NOT NULL;
    CREATE INDEX IF NOT EXISTS by_time ON examples (ts) WHERE {LEARNED};
    CREATE TABLE IF NOT EXISTS reports (id, variant, user, label, sender, held,
        UNIQUE (id, variant, user));
    CREATE INDEX IF NOT EXISTS alike ON reports (user, label, sender, held);
    CREATE TABLE IF NOT EXISTS renamed (name TEXT PRIMARY KEY, class TEXT);
    CREATE TABLE IF NOT EXISTS erased (hash TEXT PRIMARY KEY);
"""


class Ledger:
    """A SQLite store of the examples. The learner, the console and commands each build their own.

    `write` takes in journal entries, and the caller commits the connection.
    """

    def __init__(
        self, db: sqlite3.Connection, text_hash: Callable[[Content], int] | None = None
    ) -> None:
        """If `text_hash` is given, it hashes each example's content for the `text_hash` column."""
        self._db, self._text_hash = db, text_hash
        db.executescript(_SCHEMA)
        self.renamed: dict[str, str] = dict(db.execute("SELECT * FROM renamed"))
        self.erased: set[str] = {hash for (hash,) in db.execute("SELECT * FROM erased")}

    def write(self, bodies: Iterable[Body]) -> None:
        """Take in journal entries. Entries about the model alone change nothing here."""
        latest: dict[tuple[str, str], Example | None] = {}
        for body in bodies:
            if type(body) is Change:
                latest[body.id, body.variant] = body.after
                self._index_reports(*body)
            elif type(body) is Kept:
                latest[body.id, body.variant] = body.example
                self._index_reports(body.id, body.variant, None, body.example)
            elif type(body) is LeftOut:
                latest[body.id, body.variant] = None
            elif type(body) is Erased:
                self._db.executemany("REPLACE INTO erased VALUES (?)", zip(body.hashes))
                self.erased.update(body.hashes)
            elif type(body) is Renamed:
                self._rename(body.name, body.after)
        rows = []
        for key, example in latest.items():
            if example:
                rows.append(self._row(key, example))
            else:
                self._db.execute("DELETE FROM examples WHERE id = ? AND variant = ?", key)
        # Write many rows in each statement: sqlite3 releases the GIL for every statement, and takes
        # 5 ms to get it back if a scorer thread is busy.
        for some in batched(rows, _ROWS_AT_ONCE):
            clause, parameters = values_clause(some)
            self._db.execute(f"REPLACE INTO examples {clause}", parameters)

    def base(self, shed_before_ms: float = 0) -> Iterator[Body]:
        """Yield journal entries from which the whole ledger can be rebuilt.

        This also prunes each example that the model no longer counts, if its winning vote predates
        `shed_before_ms`. The example loses its text but keeps that vote, so that resending older
        feedback cannot revive it. An example older than `learner.forget_after` is deleted outright,
        since any older feedback has expired too. The exception is an example that was given as a
        seed (a starting example), because such feedback never expires.
        """
        for name, meant in sorted(self.renamed.items()):
            yield Renamed(name=name, before=meant, after=meant)
        for hashes in batched(sorted(self.erased), _HASHES_IN_AN_ENTRY):
            yield Erased(hashes=list(hashes))
        for kept in self.all():
            id, variant, old = kept
            if old.label is not None or old.vote.record_ts >= shed_before_ms:
                yield kept
                continue
            shed: Body = LeftOut(id=id, variant=variant)
            # A forgotten example is deleted unless it is a seed (a starting example). One with no
            # text must be a seed too, since it survived the earlier pruning that dropped its text.
            if not old.forgotten or old.text is None or any(vote.seed for vote in old.votes):
                left = Example(old.votes[:1], source=old.source, forgotten=old.forgotten)
                shed = Kept(id, variant, left)
            self.write([shed])
            yield shed

    def base_size(self) -> int:
        """Estimate the bytes needed to write all the examples to the journal."""
        text = "ifnull(length(CAST(text AS BLOB)), 0)"
        query = f"SELECT total(200 + length(id) + length(rest) + {text}) FROM examples"
        return int(self._db.execute(query).fetchone()[0])

    def is_erased(self, id: str) -> bool:
        return bool(self.erased) and id_hash(id) in self.erased

    def of(self, id: str) -> dict[str, Example]:
        """Return this id's examples (usually one or none), by the key that tells them apart."""
        return {kept.variant: kept.example for kept in self._where("id = ?", id)}

    def all(self, condition: str = "TRUE") -> Iterator[Kept]:
        """Yield examples in the order of their keys. The ledger may be written to meanwhile."""
        query = f"(id, variant) > (?, ?) AND {condition} ORDER BY id, variant LIMIT 200"
        last = "", ""
        while page := self._where(query, *last):
            yield from page
            last = page[-1].id, page[-1].variant

    def waiting_among(self, ids: Sequence[str]) -> set[str]:
        waiting: set[str] = set()
        # The ids are not passed as one JSON array, as SQLite's `json_each` cuts a string at a NUL.
        for some in batched(ids, _ROWS_AT_ONCE):
            query = f"SELECT id, waiting_since FROM examples WHERE id IN ({'?,' * len(some)} NULL)"
            waiting.update(id for id, since in self._db.execute(query, some) if since is not None)
        return waiting

    def label_counts(self) -> dict[str, int]:
        """Count each class's examples, including those whose message has yet to arrive."""
        query = "SELECT label, count(*) FROM examples WHERE label NOT NULL GROUP BY label"
        return dict(self._db.execute(query))

    def count(self, condition: str) -> int:
        query = f"SELECT count(*) FROM examples WHERE {condition}"
        return int(self._db.execute(query).fetchone()[0])

    def waiting_count(self) -> int:
        return self.count("waiting_since NOT NULL")

    def longest_waiting(self) -> Kept:
        return self._where("waiting_since NOT NULL ORDER BY waiting_since, id, variant LIMIT 1")[0]

    def forgettable(self, before_ms: int) -> list[Kept]:
        """Return up to 200 learned examples labelled before `before_ms`, unless marked `seed`."""
        return self._where(f"{LEARNED} AND NOT seed AND ts < ? LIMIT 200", before_ms)

    def holding(self, change: Change) -> Iterator[Change]:
        """Yield the changes that exclude reports from learning, or include them again.

        Call this once `change` has been written. A report is a user's label on their own mail.
        While a user has more than `FEW` reports with the same label and sender, those reports are
        marked `held`, and the shared model does not learn them.
        """
        alike = "FROM reports WHERE user = ? AND label = ? AND sender = ?"
        for example in filter(None, change[2:]):
            for user, label, sender in example.reports:
                values = user, label, sender.group
                hold = bool(self._db.execute(f"SELECT 1 {alike} LIMIT {FEW}, 1", values).fetchall())
                query = f"SELECT id, variant {alike} AND held = {not hold}"
                for id, variant in self._db.execute(query, values).fetchall():
                    old = self.of(id)[variant]
                    held = tuple(sorted({*old.held} ^ {user}))
                    yield Change(id, variant, old, replace(old, held=held))

    def _index_reports(
        self, id: str, variant: str, old: Example | None, new: Example | None
    ) -> None:
        if old and old.reports:
            self._db.execute("DELETE FROM reports WHERE id = ? AND variant = ?", (id, variant))
        if new and (reports := new.reports):
            rows = [(id, variant, u, label, s.group, u in new.held) for u, label, s in reports]
            self._db.executemany("REPLACE INTO reports VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _rename(self, name: str, meant: str | None) -> None:
        self._db.execute("DELETE FROM renamed WHERE name = ?", (name,))
        self.renamed.pop(name, None)
        if meant is not None:
            self._db.execute("INSERT INTO renamed VALUES (?, ?)", (name, meant))
            self.renamed[name] = meant

    def _row(self, key: tuple[str, str], example: Example) -> tuple[object, ...]:
        vote, text, spot_check = example.vote, example.text, example.spot_check
        content = None if text is None else content_of(text, example.headers)
        return (
            *(*key, example.label, vote.by, vote.time, vote.seed, vote.machine),
            *(spot_check and spot_check.predicted, example.source, example.waiting_since),
            self._text_hash(content) if self._text_hash and content is not None else None,
            text,
            msgspec.json.encode(replace(example, text=None)).decode(),
        )

    def _where(self, condition: str, *values: object) -> list[Kept]:
        query = f"SELECT id, variant, text, rest FROM examples WHERE {condition}"
        return [kept_in(*row) for row in self._db.execute(query, values)]


def kept_in(id: str, variant: str, text: str | None, rest: str) -> Kept:
    """Make an example from these four columns of its row."""
    return Kept(id, variant, replace(_DECODER.decode(rest), text=text))


def values_clause(rows: Sequence[Sequence[Any]]) -> tuple[str, list[Any]]:
    """Return SQL's VALUES clause for some rows, and its parameters."""
    marks = f"({'?,' * (len(rows[0]) - 1)}?)"
    return f"VALUES {','.join([marks] * len(rows))}", list(chain.from_iterable(rows))
