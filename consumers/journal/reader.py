"""Reading the journal, forwards or backwards, and finding places in it."""

import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import wraps
from itertools import chain
from typing import NamedTuple

from consumers.brokers.base import Broker, OutOfRange, Positions, Record
from consumers.brokers.ranges import BATCH, first_record, read_between, read_to
from consumers.journal.entries import (
    RECOVERY,
    TAKEOVER,
    Base,
    Body,
    Configured,
    Entry,
    Erased,
    JournalError,
    Progress,
    decode,
    decode_one,
)
from consumers.journal.examples import Kept
from consumers.journal.ledger import Ledger


class Compacted(JournalError):
    """The entries that were to be read have been deleted by `compact` or `erase`."""


class Position(NamedTuple):
    """A place in the journal, and the model's version there."""

    offset: int = 0
    version: int = 0


class Start(NamedTuple):
    """Where a reader with no snapshot begins.

    That is the journal's latest full listing of the examples (`Base`), or else its first entry.
    """

    position: Position = Position()
    journal_id: str | None = None  # None while the journal is empty
    written_ms: int = 0


class JournalReader:
    """Reads entries in order, from `position`, or by default from where `start_of` says."""

    def __init__(self, broker: Broker, topic: str, position: Position | None = None) -> None:
        self._broker, self._topic = broker, topic
        self.position = position or start_of(broker, topic).position
        self._reader = broker.reader({(topic, 0): self.position.offset})

    def poll(self, timeout_s: float = 0, max_records: int = BATCH) -> list[Entry]:
        try:
            return self._decoded(self._reader.poll(timeout_s, max_records))
        except OutOfRange:
            raise self._lost() from None

    def to_end(self, stable: bool = False, end: int | None = None) -> Iterator[list[Entry]]:
        """Yield batches up to the offset `end`, or else to the journal's present end.

        With `stable`, stop at an open transaction instead of waiting for it. A reader that was
        given `end` may have fetched past it, so it cannot be used again.
        """
        partition = self._topic, 0
        if end is None:
            ends = self._broker.ends(self._topic, stable=stable)
            if not stable and ends.get(partition, 0) < self.position.offset:
                raise self._lost()
        else:
            ends = {partition: end}
        try:
            for records in read_to(self._broker, self._reader, ends):
                yield self._decoded([r for r in records if end is None or r.offset < end])
        except OutOfRange:
            raise self._lost() from None
        if end is None:
            self.position = self.position._replace(offset=self._reader.positions()[partition])

    def close(self) -> None:
        self._reader.close()

    def _decoded(self, records: list[Record]) -> list[Entry]:
        entries = decode(records, self.position.version)
        if records:
            self.position = Position(records[-1].offset + 1, self.position.version + len(entries))
        return entries

    def _lost(self) -> JournalError:
        gone = f"{self._topic} no longer holds what follows version {self.position.version}"
        if self.position.offset < start_of(self._broker, self._topic).position.offset:
            return Compacted(gone)
        return JournalError(f"the journal has a gap: {gone}. {RECOVERY}")


def _retried[**P, R](look_up: Callable[P, R]) -> Callable[P, R]:
    """Repeat a look-up if the learner deletes old entries just as it is reading them."""

    @wraps(look_up)
    def retried(*arguments: P.args, **options: P.kwargs) -> R:
        with suppress(OutOfRange):
            return look_up(*arguments, **options)
        return look_up(*arguments, **options)

    return retried


def first_offset(broker: Broker, topic: str) -> int:
    return broker.starts(topic).get((topic, 0), 0)


@_retried
def start_of(broker: Broker, topic: str, end: int | None = None) -> Start:
    """Find the latest offset (before `end`, if given) from which the whole state can be rebuilt."""
    offset = last_progress(broker, topic, end).base
    if offset < (first := first_offset(broker, topic)):
        if offset != last_progress(broker, topic, end).base:  # it has been compacted meanwhile
            return start_of(broker, topic, end)
        raise JournalError(
            f"the journal has a gap: the first {first} records of {topic} have been deleted. "
            f"{RECOVERY}"
        )
    record = first_record(broker, {(topic, 0): offset}, broker.ends(topic, stable=True))
    if record is None:
        return Start()
    seq, body = (0, None) if record.value == TAKEOVER else decode_one(record.value, record.source)
    if not (isinstance(body, Base) or (isinstance(body, Configured) and seq == 1)):
        raise JournalError(f"{topic} does not begin as a stream-nb journal does")
    return Start(Position(offset, seq - 1), body.journal_id, record.timestamp_ms)


def identity(broker: Broker, topic: str) -> str | None:
    """Return the id that tells this journal from an earlier one, or None while it is empty."""
    return start_of(broker, topic).journal_id


def fill(ledger: Ledger, broker: Broker, topic: str, end: int | None = None) -> Iterator[Body]:
    """Fill an empty ledger from the journal, up to offset `end`. Yield each entry once stored."""
    with closing(JournalReader(broker, topic, start_of(broker, topic, end).position)) as reader:
        for entries in reader.to_end(end=end):
            ledger.write(bodies := [entry.body for entry in entries])
            yield from bodies


@contextmanager
def current_ledger(broker: Broker, topic: str) -> Iterator[Ledger]:
    """Read the whole journal, if there is one, into a ledger in a temporary file."""
    with closing(sqlite3.connect("")) as db:
        ledger = Ledger(db)
        if identity(broker, topic):
            deque(fill(ledger, broker, topic), 0)
        yield ledger


def erased_hashes(broker: Broker, topic: str) -> set[str]:
    """Return the hashes of all erased ids.

    Only the journal's start is read, since each `erase` request rewrites the journal so that all
    these hashes come before the first example.
    """
    hashes: set[str] = set()
    try:
        with closing(JournalReader(broker, topic)) as reader:
            for _, body in chain.from_iterable(reader.to_end(stable=True)):
                if isinstance(body, Erased):
                    hashes.update(body.hashes)
                elif isinstance(body, Kept | Configured):
                    break
    except Compacted, OutOfRange:  # compacted while being read, so start again
        return erased_hashes(broker, topic)
    return hashes


def scan(
    broker: Broker, topic: str, offset: int = 0, stable: bool = False
) -> Iterator[tuple[Record, Entry]]:
    """Yield every entry that is still held from an offset on, with its record."""
    start = {(topic, 0): max(offset, first_offset(broker, topic))}
    for records in read_between(broker, start, broker.ends(topic, stable=stable)):
        yield from _with_entries(records)


def backwards(broker: Broker, topic: str, end: int | None = None) -> Iterator[tuple[Record, Entry]]:
    """Yield the entries before an offset, or before the first open transaction, newest first."""
    if end is None:
        end = broker.ends(topic, stable=True).get((topic, 0), 0)
    first, window = first_offset(broker, topic), 16
    while end > first:
        start = max(first, end - window)
        batches = read_between(broker, {(topic, 0): start}, {(topic, 0): end})
        yield from _with_entries([record for records in batches for record in records][::-1])
        end, window = start, min(8 * window, 1024)


def _with_entries(records: Iterable[Record]) -> Iterator[tuple[Record, Entry]]:
    return (
        (record, decode_one(record.value, record.source))
        for record in records
        if record.value != TAKEOVER
    )


@_retried
def last_progress(broker: Broker, topic: str, end: int | None = None) -> Progress:
    bodies = (entry.body for _, entry in backwards(broker, topic, end))
    return next((body for body in bodies if isinstance(body, Progress)), Progress())


def feedback_read(broker: Broker, topic: str, progress: Progress) -> Positions:
    """Return the learner's feedback offsets, or the first offsets if the topic was recreated."""
    is_same = progress.feedback.topic_id in (None, broker.topic_id(topic))
    return broker.starts(topic) | (progress.positions if is_same else {})


@_retried
def oldest_version(broker: Broker, topic: str) -> int:
    """Return the earliest version that a rollback can still restore."""
    for _, (seq, body) in scan(broker, topic, stable=True):
        # Version 0 is the empty model. A journal made by `restore` has no such version, because
        # it begins with a `Base` entry, which starts a listing of the existing examples.
        return max(seq - 1, int(isinstance(body, Base)))
    return 0


def history(broker: Broker, topic: str, version: int) -> Iterator[Body]:
    """Return the entries after a version."""
    if version < (oldest := oldest_version(broker, topic)):
        raise Compacted(f"the history before version {oldest} has been given up")
    # Entry N is at offset N - 1 or later, so reading can start at offset `version`.
    return (body for _, (seq, body) in scan(broker, topic, version) if seq > version)


@_retried
def entry_before(broker: Broker, topic: str, time_ms: int | None = None) -> Position:
    """Return the last entry's position, or that of the last before `time_ms`; (0, 0) if none."""
    ends = broker.ends(topic) if time_ms is None else broker.offsets_at(topic, time_ms)
    earlier = backwards(broker, topic, ends.get((topic, 0), 0))
    return next((Position(record.offset, entry.seq) for record, entry in earlier), Position())
