"""Deferred messages: copies that wait on a topic for the teacher (an LLM) to label them.

Each copy's headers hold the id and offset of the original message.
"""

import numpy as np

from consumers.brokers.base import Broker, Outgoing, Record, TopicSpec, if_allowed
from consumers.brokers.ranges import group_positions
from consumers.monitor import lag
from consumers.output import Scored
from consumers.routes import ID_HEADER, outgoing_copies, size_of
from consumers.settings import Settings
from stream_nb.cascade import to_ask
from stream_nb.errors import SettingsError
from stream_nb.precision import Cut

_SOURCE_HEADER = "stream-nb.source"


class Deferrer:
    """Chooses which of a scorer's messages to pass to the teacher, and makes copies of them."""

    def __init__(self, broker: Broker, settings: Settings) -> None:
        self._topic = topic = settings.teacher.topic
        broker.ensure_topics([TopicSpec(topic, settings.topics.partitions, permanent=False)])
        broker.housekeeping.keep_for(settings.teacher.group, {(topic, 0): None})
        self._max_bytes = broker.max_record_bytes(topic)
        self._spot_checks = settings.teacher.spot_checks

    def split(self, scored: Scored, cut: Cut) -> tuple[Scored, Outgoing]:
        """Return the messages that the scorer labels, and copies of the rest for the teacher."""
        wanted, copies = to_ask(scored.results, scored.messages.sources, self._spot_checks), []
        if cut.measured is None:
            # The threshold `cut.confidence` is only an estimate until the teacher (a language
            # model) has checked some answers. So also defer messages whose confidence is below the
            # midpoint of that threshold and 1. They are scored again later, and the teacher is
            # asked about them only if the classifier is unsure then.
            wanted |= scored.results.sureness < (1 + cut.confidence) / 2
        for row in np.flatnonzero(wanted).tolist():
            copy = _copy(scored.records[row], scored.messages.ids[row])
            wanted[row] = size_of(copy) <= self._max_bytes
            copies += [copy] if wanted[row] else []
        return scored.only(~wanted, with_refused=True), outgoing_copies(self._topic, copies)


def _copy(record: Record, id: str) -> Record:
    added = (ID_HEADER, id.encode()), (_SOURCE_HEADER, record.source.encode())
    return record._replace(headers=[*(record.headers or ()), *added])


def original(record: Record) -> Record:
    """Return the message that a deferred copy was made from. An erased copy is returned as is."""
    match record.headers:
        case [*headers, _, (name, bytes() as source)] if name == _SOURCE_HEADER:
            topic, partition, offset = source.decode().split(":")
            return Record(topic, int(partition), int(offset), *record[3:6], headers)
    return record


def waiting(broker: Broker, settings: Settings) -> int:
    """Count the offsets of the deferred topic that the teacher has yet to read."""
    teacher = settings.teacher
    return lag(group_positions(broker, teacher.group, teacher.topic), broker.ends(teacher.topic))


def check_none_stranded(broker: Broker, settings: Settings) -> None:
    """Raise if deferred messages are still waiting. Call this when no teacher is configured."""
    with if_allowed():  # a pipeline that never had a teacher may lack access to the topic
        if waiting(broker, settings):
            raise SettingsError(
                f"messages in {settings.teacher.topic} still wait for a teacher. Set teacher.url, "
                "and run: stream-nb teacher --until-idle --set teacher.calls_per_day=0"
            )
