"""Getting the current model from the broker, and keeping it current."""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from consumers import journal
from consumers.brokers.base import Broker, OutOfRange
from consumers.journal import Compacted, Entry, JournalReader, Position, snapshots
from consumers.journal.state import JournalState, Recount
from consumers.settings import Topics
from stream_nb.encoder import new_model
from stream_nb.errors import ModelFileError
from stream_nb.settings import ModelSettings

log = logging.getLogger(__name__)

_RECORDS_AT_ONCE = 2000
_COUNTING_S = 0.1  # the longest that one poll spends rebuilding the model after a compaction


class Follower:
    """Keeps a `JournalState` up to date, starting from a given state or from a snapshot.

    Call `catch_up` once, then `poll` between batches. `state` can always be used for scoring.
    """

    def __init__(self, broker: Broker, topics: Topics, state: JournalState | None = None) -> None:
        self._broker, self._topics = broker, topics
        self.snapshot: snapshots.Manifest | None = None  # the snapshot that `state` came from
        self.state = state or self._newest_start()
        self._reader = self._open(self.state)

    def catch_up(self, stable: bool = False) -> None:
        """Read to the journal's end. With `stable`, stop at an open transaction and do not wait."""
        for _ in self._follow(self._reader.to_end(stable), stable):
            pass

    def poll(self, timeout_s: float = 0) -> list[Entry]:
        """Apply and return new entries. If the model is being rebuilt, a call does only a part."""
        return [entry for batch in self._follow(self._arrived(timeout_s), True) for entry in batch]

    def close(self) -> None:
        self._reader.close()

    def _arrived(self, timeout_s: float) -> Iterator[list[Entry]]:
        until = time.monotonic() + _COUNTING_S
        while entries := self._reader.poll(timeout_s, _RECORDS_AT_ONCE):
            yield entries
            timeout_s = 0
            if self.state.next_model and time.monotonic() > until:
                return

    def _follow(self, batches: Iterable[list[Entry]], stable: bool) -> Iterator[list[Entry]]:
        """Apply batches and yield them.

        If the entries needed are gone, build a new state, and swap it in once it has caught up.
        """
        state = self.state
        while True:
            try:
                for entries in batches:
                    state.apply(entries)
                    state.offset = self._reader.position.offset
                    yield entries
                state.offset, self.state = self._reader.position.offset, state
                return
            except Compacted as error:
                log.info("%s; starting again from its base", error)
                state = self._newest_start()
            except Recount as change:
                log.info("the settings changed at version %d; counting again", change.version)
                state = self._newest_start(change)
            self._reader.close()
            self._reader = self._open(state)
            batches = self._reader.to_end(stable)

    def _open(self, state: JournalState) -> JournalReader:
        position = Position(state.offset, state.version)
        return JournalReader(self._broker, self._topics.journal, position)

    def _newest_start(self, change: Recount | None = None) -> JournalState:
        """Load the newest usable snapshot, or else make an empty state to read the journal into."""
        start, self.snapshot = journal.start_of(self._broker, self._topics.journal), None
        at_least = max(start.position.version + 1, change.version if change else 0)
        for snapshot in snapshots.newest_first(self._broker, self._topics.snapshots):
            if snapshot.manifest.version < at_least:
                break
            if snapshot.manifest.journal_id != start.journal_id:
                log.warning("passing over %s, which is of another journal", snapshot.name)
                continue
            try:
                state = snapshots.load(self._broker, self._topics.snapshots, snapshot)
            except (ModelFileError, OutOfRange) as error:
                log.warning("%s; using an earlier one, or the journal alone", error)
            else:
                self.snapshot = snapshot.manifest
                return state
        state = change.empty_state() if change else JournalState()
        state.offset, state.version = start.position
        return state


def state_at(
    broker: Broker, topic: str, end: int, settings: ModelSettings | None = None
) -> JournalState:
    """Replay the journal up to offset `end`. Any `settings` given replace the journal's own."""
    state = JournalState(new_model(settings), math.inf) if settings else JournalState()
    start = journal.start_of(broker, topic, end).position
    while True:
        try:
            with closing(JournalReader(broker, topic, start)) as reader:
                for entries in reader.to_end(end=end):
                    state.apply(entries)
            return state
        except Recount as change:
            state = change.empty_state()


def current_state(broker: Broker, topics: Topics) -> JournalState:
    """Build the current state, for read-only commands. With no journal, the state is empty."""
    if not broker.starts(topics.journal):
        return JournalState()
    with closing(Follower(broker, topics)) as follower:
        follower.catch_up()
        return follower.state
