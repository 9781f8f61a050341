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
    late: bool = False  # after the time asked for, since feedback or history from then is gone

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
    """The last commit before `since_ms`, or else the first from which all that it needs is held."""
    origin, held = Origin(broker, topics), broker.starts(topics.feedback)
    if journal.identity(broker, topics.journal) is None:
        return origin
    first, topic_id = journal.first_offset(broker, topics.journal), broker.topic_id(topics.feedback)
    read, passed, usable = dict.fromkeys(held, 0), False, first == 0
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
            usable = usable and not body.ends_base  # the progress that follows says where it is
        elif isinstance(body, Configured) and body.settings != origin.latest_settings:
            origin.changes.append(SettingsChange(body.settings, record.timestamp_ms, read))
    return origin
