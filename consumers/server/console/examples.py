"""The console's copy of the ledger (the table of labelled examples), and its pages' searches."""

import re
import sqlite3
import time
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple

import orjson

from consumers.journal import Body, Configured, Example, Kept
from consumers.journal.examples import place_of
from consumers.journal.ledger import LEARNED, Ledger, kept_in, values_clause
from consumers.learner.matching import Subject, find_example
from consumers.review.queue import Candidate, Suspect, suspects, text_hash
from consumers.review.themes import MAX_CHARS
from stream_nb.content import content_of, parts_of
from stream_nb.core import Model
from stream_nb.errors import BadRecord

_INDEXES = f"""
    DROP INDEX by_time;
    CREATE INDEX by_time ON examples (ts, id, variant) WHERE {LEARNED};
    CREATE INDEX by_label ON examples (label, ts, id, variant) WHERE {LEARNED};
    CREATE INDEX by_labeller ON examples (by, ts, id, variant) WHERE {LEARNED} AND by NOT NULL;
    CREATE INDEX by_text_hash ON examples (text_hash);
    CREATE INDEX spot_checks ON examples (ts) WHERE {LEARNED} AND predicted NOT NULL;
"""
_COLUMNS = "id", "variant", "text", "rest"
_QUOTES = "'’‘ʼ", '"“”„'  # a search treats the marks in each string as the same character
_SUSPECTS = 100
_CHECKED, _CHECKED_AT_ONCE, _CHECKING_S = 50_000, 1000, 3

Place = tuple[int, str, str]  # an example's sort key: (time, id, which example with that id)


def place(kept: Kept) -> Place:
    return kept.example.vote.time, kept.id, kept.variant


class Filter(NamedTuple):
    """What the Examples page asks for. An empty field matches every example."""

    search: str = ""
    label: str = ""
    by: str = ""

    def marked(self, text: str) -> list[tuple[str, str]]:
        """Split a text into pieces, and mark the words that were searched for."""
        words = ["".join(f"[{re.escape(_forms(c))}]" for c in w) for w in self.search.split()]
        pieces = re.split(f"({'|'.join(words)})", text) if words else [text]
        return [(piece, "found" * (at % 2)) for at, piece in enumerate(pieces)]


class SearchableLedger(Ledger):
    """The labelled examples in a temporary SQLite file. Methods defined here are thread-safe."""

    def __init__(self) -> None:
        db, self._lock = sqlite3.connect("", check_same_thread=False), Lock()
        weakref.finalize(self, db.close)
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536")
        super().__init__(db, text_hash)
        db.executescript(_INDEXES)
        # A cache: (SQLite's `total_changes` when it was filled, each labeller's count of examples).
        self._labellers: tuple[int, dict[str, int]] = -1, {}

    def write(self, bodies: Iterable[Body]) -> None:
        with self._lock:
            super().write(bodies := list(bodies))
            self._db.commit()
            if self.erased and any(isinstance(b, Configured) and b.ends_base for b in bodies):
                self._db.execute("VACUUM")  # so that the file keeps no trace of erased texts

    def unlabelled(self, messages: Sequence[Candidate]) -> list[Candidate]:
        """Drop labelled messages and their near copies. A label from a program does not count."""
        values, parameters = values_clause([(m.text_hash,) for m in messages])
        query = f"""SELECT column1 FROM ({values}) WHERE EXISTS (SELECT 1 FROM examples
            WHERE text_hash = column1 AND {LEARNED} AND NOT machine)"""
        labelled = {key for [key] in self._rows(["column1"], query, parameters)}
        rest = [message for message in messages if message.text_hash not in labelled]
        known = self._with_ids([message.id for message in rest])
        return [m for m in rest if m.id not in known or not _is_taught(m, known[m.id])]

    def find(self, id: str, variant: str | None, source: str, key: int) -> Example | None:
        """Return one of the examples with this id. Several, with different texts, may share an id.

        `variant` is the key that tells them apart. If it is None, find the example by its
        message's `source` (`topic:partition:offset`), or else by `key`, the hash of its text.
        """
        examples = self._with_ids([id]).get(id, {})
        if variant is not None:
            return examples.get(variant)
        found = [e for e in examples.values() if place_of(e.source) == source]
        found += [
            e for e in examples.values() if e.parts and text_hash(content_of(*e.parts)) == key
        ]
        return found[0] if found else None

    def newest(self, wanted: Filter, limit: int, before: Place | None = None) -> list[Kept]:
        tests, values = [LEARNED], list[object]()
        if words := wanted.search.split():
            tests.append(f"(id = ? OR {' AND '.join(['text GLOB ?'] * len(words))})")
            values += [wanted.search, *map(_glob, words)]
        for column, value in ("label", wanted.label), ("by", wanted.by):
            if value:
                tests.append(f"{column} = ?")
                values.append(value)
        if before:
            tests.append("(ts, id, variant) < (?, ?, ?)")
            values += before
        query = f"""SELECT * FROM examples WHERE {" AND ".join(tests)}
            ORDER BY ts DESC, id DESC, variant DESC LIMIT {limit:d}"""
        return [kept_in(*row) for row in self._rows(_COLUMNS, query, values)]

    def doubtful(self, model: Model, wanted: Filter) -> tuple[list[tuple[Kept, Suspect]], int]:
        """Return the likeliest wrong labels, and how many of the newest examples were checked."""
        deadline, checked, before = time.monotonic() + _CHECKING_S, 0, None
        found: list[tuple[Kept, Suspect]] = []
        while checked < _CHECKED and time.monotonic() < deadline:
            if not (rows := self.newest(wanted, _CHECKED_AT_ONCE, before)):
                break
            checked, before = checked + len(rows), place(rows[-1])
            rows = [row for row in rows if row.example.learned and not _is_confirmed(row.example)]
            learned = [pair for row in rows if (pair := row.example.learned)]
            doubted = suspects(model, [pair[0] for pair in learned], [pair[1] for pair in learned])
            found += [(rows[suspect.position], suspect) for suspect in doubted]
            found = sorted(found, key=lambda pair: pair[1].support)[:_SUSPECTS]
        return found, checked

    def sample(self, limit: int) -> list[tuple[str, str]]:
        """Return the examples' texts and labels, or those of an even sample if there are many."""
        step = f"(SELECT count(*) / {limit:d} + 1 FROM examples)"
        query = f"SELECT * FROM examples WHERE {LEARNED} AND rowid % {step} = 0"
        return self._rows([f"substr(text, 1, {MAX_CHARS})", "label"], query)

    def labellers(self) -> dict[str, int]:
        if self._labellers[0] != (changes := self._db.total_changes):
            query = f"""SELECT by, count(*) AS n FROM examples
                WHERE {LEARNED} AND by NOT NULL GROUP BY by"""
            self._labellers = changes, dict(self._rows(["by", "n"], query))
        return self._labellers[1]

    def random_reviews(self) -> list[tuple[int, bool]]:
        """List (time, was the model right) for the labels of messages drawn at random."""
        query = f"SELECT * FROM examples WHERE {LEARNED} AND predicted NOT NULL ORDER BY ts"
        return self._rows(["ts", "label = predicted"], query)

    def count_between(self, after_ms: int, until_ms: int) -> int:
        query = f"SELECT count(*) AS n FROM examples WHERE {LEARNED} AND ts > ? AND ts <= ?"
        return int(self._rows(["n"], query, (after_ms, until_ms))[0][0])

    def _with_ids(self, ids: Sequence[str]) -> dict[str, dict[str, Example]]:
        """Return these ids' examples, by id and then by the `variant` that tells them apart."""
        found: dict[str, dict[str, Example]] = {}
        query = f"SELECT * FROM examples WHERE id IN ({'?,' * len(ids)} NULL)"
        for row in self._rows(_COLUMNS, query, ids):
            id, variant, example = kept_in(*row)
            found.setdefault(id, {})[variant] = example
        return found

    def _rows(self, columns: Sequence[str], query: str, parameters: Any = ()) -> list[Any]:
        """Run a query, and fetch its rows as one JSON value.

        sqlite3 releases the GIL for every row, and in a busy server waits each time to get it back.
        """
        in_one = f"SELECT json_group_array(json_array({', '.join(columns)})) FROM ({query})"
        with self._lock:
            return list(orjson.loads(self._db.execute(in_one, parameters).fetchone()[0]))


def _is_taught(message: Candidate, examples: dict[str, Example]) -> bool:
    """Tell whether a person or a starting example has already labelled this message."""
    with suppress(BadRecord):
        variant, _ = find_example(Subject(parts_of(message.content), message.source), examples, [])
        example = examples.get(variant)
        return bool(example and example.learned and not example.vote.machine)
    return False


def _is_confirmed(example: Example) -> bool:
    """Tell whether a named person has given the label that the example already had."""
    latest, *earlier = example.votes
    return bool(latest.by and latest.is_persons and earlier and earlier[0].label == latest.label)


def _forms(character: str) -> str:
    """Return the characters that match this one in a search."""
    cases = "".join(c for c in {character, character.lower(), character.upper()} if len(c) == 1)
    return next((quotes for quotes in _QUOTES if character in quotes), cases)


def _glob(word: str) -> str:
    """Make a pattern that finds a word in either case. SQLite's LIKE folds only ASCII."""
    forms = (f"[{one}]" if len(one) > 1 or one in "*?[" else one for one in map(_forms, word))
    return f"*{''.join(forms)}*"
