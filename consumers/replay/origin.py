"""Where in the journal a replay begins, and the model and settings from there on."""

from dataclasses import dataclass, field
from typing import NamedTuple

from consumers import journal
from consumers.brokers.base import Broker, Positions, Record
from consumers.brokers.ranges import reached
from consumers.journal import Configured, Progress
from consumers.journal.follower import state_at
from consumers.settings import Topics
from stream_nb.core import Model
from stream_nb.settings import ModelSettings


class SettingsChange(NamedTuple):
    settings: ModelSettings
    time_ms: int
    feedback: Positions  # how far the learner had read the feedback when the settings changed

    def is_due(self, record: Record, time_ms: int) -> bool:
        """Tell whether, in the history being replayed, this record was read after the change."""
        read_to = self.feedback.get(record[:2])
        return time_ms >= self.time_ms if read_to is None else record.offset >= read_to


@dataclass
class Origin:
    """The journal offset where a replay begins, just after one of the learner's transactions."""

    broker: Broker
    topics: Topics
    offset: int = 0
    progress: Progress = field(default_factory=Progress)
    settings: ModelSettings = field(default_factory=ModelSettings.of)
    changes: list[SettingsChange] = field(default_factory=list)  # the changes after the origin
    late: bool = False  # the origin is later than `--since`, because earlier history was deleted

    @property
    def latest_settings(self) -> ModelSettings:
        return self.changes[-1].settings if self.changes else self.settings

    def model(self, other: ModelSettings | None = None) -> Model:
        """Build the model as it was where the replay begins, using `other` settings if given."""
        state = state_at(self.broker, self.topics.journal, self.offset, other)
        # A replay does not take the learner's weights from the journal, so the model fits its own.
        state.model.let_fit_itself(True)
        return state.model


def find_origin(broker: Broker, topics: Topics, since_ms: int) -> Origin:
    """Find where a replay starts: at the learner's last commit before `since_ms`.

    If the records needed to start there have been deleted, use the earliest commit that will work.
    """
    origin, held = Origin(broker, topics), broker.starts(topics.feedback)
    if journal.identity(broker, topics.journal) is None:
        return origin
    first, topic_id = journal.first_offset(broker, topics.journal), broker.topic_id(topics.feedback)
    # `usable`: the journal still holds all that is needed to start at the latest commit seen.
    # `passed`: the origin has been chosen, so the rest of the scan only collects settings changes.
    read, passed, usable = dict.fromkeys(held, 0), False, False
    for record, (seq, body) in journal.scan(broker, topics.journal, stable=True):
        early = record.timestamp_ms < since_ms
        passed = passed or (usable and not early and reached(read, held))
        if isinstance(body, Progress):
            read = read | body.positions
            usable = body.base >= first and body.feedback.topic_id in (None, topic_id)
            if not passed:
                origin.offset, origin.progress = record.offset + 1, body
                origin.late = not early and body.clock_ms > 0
        elif isinstance(body, Configured) and (seq == 1 or not passed):
            origin.offset, origin.settings = record.offset + 1, body.settings
            # An entry with `ends_base` ends a fresh listing of all examples. A replay cannot start
            # there, only at the next `Progress` entry, which ends a commit.
            usable = seq == 1 or (usable and not body.ends_base)
        elif isinstance(body, Configured) and body.settings != origin.latest_settings:
            origin.changes.append(SettingsChange(body.settings, record.timestamp_ms, read))
    return origin
