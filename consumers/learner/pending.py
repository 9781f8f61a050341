"""What has been decided and not yet committed."""

from collections import Counter
from typing import NamedTuple

from consumers.brokers.base import Positions, Record
from consumers.journal import Change, Erased, Receipt, Renamed
from consumers.learner import controls
from consumers.learner.ledger import Ledger
from stream_nb.errors import BadRecord

CHUNK = 5000  # entries in a commit, roughly
CHUNK_CHARS = 16 << 20  # of their texts: feedback of a few bytes may bring a long one


class Decided(NamedTuple):
    """What one commit holds."""

    entries: list[Change | Renamed | Erased]
    refused: list[tuple[Record, BadRecord]]
    receipts: list[Receipt]
    positions: Positions  # past the records that are wholly decided
    clock_ms: int
    waiting: int
    refit: bool = False  # so much may have changed that the weights must be fitted again
    # History is to be given up after this commit. The request counts as read only in the next.
    compaction: tuple[Record, controls.Erase | controls.Compact] | None = None

    @property
    def changes(self) -> list[Change]:
        return [entry for entry in self.entries if isinstance(entry, Change)]


class Pending:
    """Gathers the next commit. It writes entries to the ledger too, and keeps count of that."""

    def __init__(self, ledger: Ledger, clock_ms: int) -> None:
        self._ledger = ledger
        self.clock_ms = clock_ms
        self.positions: Positions = {}
        self.labels = Counter(ledger.label_counts())  # learned or waiting
        self.waiting = ledger.waiting_count()
        self.oldest_wait_ms = 0  # at most the true value
        self._start()

    def write(self, entry: Change | Renamed | Erased) -> None:
        self._ledger.write(entry)
        self._entries.append(entry)
        if not isinstance(entry, Change):
            return
        for example, sign in (entry.after, 1), (entry.before, -1):
            if example is None:
                continue
            self._chars += len(example.text or "")
            if example.waiting_since is not None:
                self.waiting += sign
                self.oldest_wait_ms = min(self.oldest_wait_ms, example.waiting_since)
            if example.label is not None:
                self.labels[example.label] += sign
                if not self.labels[example.label]:
                    del self.labels[example.label]

    def take(self) -> Decided:
        where = dict(self.positions), self.clock_ms, self.waiting
        decided = Decided(self._entries, self.refused, self.receipts, *where)
        self._start()
        return decided

    def take_if_full(self) -> list[Decided]:
        is_full = len(self._entries) >= CHUNK or self._chars >= CHUNK_CHARS
        return [self.take()] if is_full else []

    def _start(self) -> None:
        self._entries: list[Change | Renamed | Erased] = []
        self.refused: list[tuple[Record, BadRecord]] = []
        self.receipts: list[Receipt] = []
        self._chars = 0
