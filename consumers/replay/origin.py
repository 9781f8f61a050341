"""Where in the journal a replay begins, and the model and settings from there on."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from consumers import journal
from consumers.brokers.base import Broker, Positions, Record
from consumers.brokers.ranges import reached, read_between
from consumers.journal import Change, Configured, Entry, Progress
from consumers.journal.follower import state_at
from consumers.settings import Topics
from stream_nb.core import Model
from stream_nb.settings import ModelSettings


class SettingsChange(NamedTuple):
    settings: ModelSettings
    time_ms: int
    feedback: Positions  # how far the learner had read under the earlier ones

    def is_due(self, record: Record, time_ms: int) -> bool:
        """Feedback that was sent while the learner restarted came under the new settings."""
        read_to = self.feedback.get(record[:2])
        return time_ms >= self.time_ms if read_to is None else record.offset >= read_to


@dataclass
class Origin:
    """The end of one of the learner's commits, so that model, ledger and positions agree."""

    broker: Broker
    topics: Topics
    offset: int = 0
    progress: Progress = field(default_factory=Progress)
    settings: ModelSettings = field(default_factory=ModelSettings.of)
    changes: list[SettingsChange] = field(default_factory=list)  # those still to come
    late: bool = False  # it is after the time asked for, since feedback from then is gone

    @property
    def latest_settings(self) -> ModelSettings:
        return self.changes[-1].settings if self.changes else self.settings

    def model(self, other: ModelSettings | None = None) -> Model:
        """As the journal had it, or with its examples counted under `other` settings."""
        state = state_at(self.broker, self.topics.journal, self.offset, other)
        # From here on no learner fits its weights for it.
        state.model.let_fit_itself(True)
        return state.model


def find_origin(broker: Broker, topics: Topics, since_ms: int) -> Origin:
    """The last commit before `since_ms`, or else the first after which all feedback is held."""
    origin, held = Origin(broker, topics), broker.starts(topics.feedback)
    read, passed = dict.fromkeys(held, 0), False
    for record, (seq, body) in _landmarks(broker, topics.journal):
        early = record.timestamp_ms < since_ms
        passed = passed or (not early and reached(read, held))
        if isinstance(body, Progress):
            read = read | body.positions
            if not passed:
                origin.offset, origin.progress = record.offset + 1, body
                origin.late = not early and body.clock_ms > 0
        elif isinstance(body, Configured):
            if passed and seq > 1:
                origin.changes.append(SettingsChange(body.settings, record.timestamp_ms, read))
                continue
            origin.offset, origin.settings = record.offset + 1, body.settings
    return origin


def _landmarks(broker: Broker, topic: str) -> Iterator[tuple[Record, Entry]]:
    """The entries that are not changes, with their records."""
    if journal.identity(broker, topic) is None:
        return
    version = 0
    for records in read_between(broker, {(topic, 0): 0}, broker.ends(topic, stable=True)):
        numbered = [record for record in records if record.value != journal.TAKEOVER]
        entries = journal.decode(numbered, version)
        version += len(entries)
        for record, entry in zip(numbered, entries, strict=True):
            if not isinstance(entry.body, Change):
                yield record, entry
