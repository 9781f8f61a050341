"""Getting the current model from the broker, and keeping it current."""

import logging
from collections.abc import Iterable
from contextlib import closing

from consumers import journal
from consumers.brokers.base import Broker, OutOfRange, Reader, Record
from consumers.brokers.ranges import BATCH, read_to
from consumers.journal import JournalError, snapshots
from consumers.journal.state import JournalState, Recount
from consumers.settings import Topics
from stream_nb.errors import ModelFileError
from stream_nb.settings import ModelSettings

log = logging.getLogger(__name__)


class Follower:
    """Starts from `state` if one is given, or else from the newest snapshot that can be used."""

    def __init__(self, broker: Broker, topics: Topics, state: JournalState | None = None) -> None:
        self._broker, self._topics = broker, topics
        self.snapshot: snapshots.Manifest | None = None  # the one it started from
        self.state = state or self._from_snapshot(0) or JournalState()
        self._reader = self._open()

    def catch_up(self, stable: bool = False) -> None:
        """Read to the journal's end; unless `stable`, waiting for a transaction that is open."""
        ends = self._broker.ends(self._topics.journal, stable=stable)
        if not stable and ends[self._topics.journal, 0] < self.state.offset:
            raise self._lost()
        while not self._follow(read_to(self._broker, self._reader, ends)):
            pass
        self.state.offset = self._reader.positions()[self._topics.journal, 0]

    def poll(self) -> None:
        """Apply whatever has arrived."""
        if not self._follow(iter(lambda: self._reader.poll(0, BATCH), [])):
            self.catch_up()

    def close(self) -> None:
        self._reader.close()

    def _open(self) -> Reader:
        return self._broker.reader({(self._topics.journal, 0): self.state.offset})

    def _follow(self, batches: Iterable[list[Record]]) -> bool:
        """False if the settings changed, and the journal must be read again from earlier on."""
        try:
            for records in batches:
                self.state.apply(journal.decode(records, self.state.version))
                self.state.offset = records[-1].offset + 1
        except OutOfRange:
            raise self._lost() from None
        except Recount as change:
            log.info("the model's settings changed at version %d; counting again", change.version)
            self._reader.close()
            self.snapshot = None
            later = self._from_snapshot(change.version)
            self.state = later or JournalState.counting_again(change.settings, change.version)
            self._reader = self._open()
            return False
        return True

    def _from_snapshot(self, at_least: int) -> JournalState | None:
        journal_id = journal.identity(self._broker, self._topics.journal)
        for snapshot in snapshots.newest_first(self._broker, self._topics.snapshots):
            if snapshot.manifest.version < at_least:
                break
            if snapshot.manifest.journal_id != journal_id:
                log.warning("passing over %s, which is of another journal", snapshot.name)
                continue
            try:
                state = snapshots.load(self._broker, self._topics.snapshots, snapshot)
            except (ModelFileError, OutOfRange) as error:
                log.warning("%s; using an earlier one, or the journal alone", error)
            else:
                self.snapshot = snapshot.manifest
                return state
        return None

    def _lost(self) -> JournalError:
        return JournalError(
            f"the journal has a gap: {self._topics.journal} no longer holds what follows version "
            f"{self.state.version}. See 'Recovery' in docs/operating.md"
        )


def state_at(
    broker: Broker, topic: str, end: int, settings: ModelSettings | None = None
) -> JournalState:
    """The model as of an offset, or with the examples of then counted under other settings."""
    state = JournalState.counting_again(settings, 2**63) if settings else JournalState()
    while True:
        try:
            for entries, _ in journal.read(broker, topic, end=end):
                state.apply(entries)
            return state
        except Recount as change:
            state = JournalState.counting_again(change.settings, change.version)


def current_state(broker: Broker, topics: Topics) -> JournalState:
    """The model as of now, for commands that only look. With no journal yet, an empty one."""
    if not broker.starts(topics.journal):
        return JournalState()
    with closing(Follower(broker, topics)) as follower:
        follower.catch_up()
        return follower.state
