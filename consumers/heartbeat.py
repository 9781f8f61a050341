"""The learner's heartbeat, by which any process can tell an idle learner from a dead one.

Beats are empty records on a topic of their own, so that they add nothing to the journal. The
learner deletes them every hour, and when it stops.
"""

import logging
import time
from contextlib import suppress

from consumers.brokers.base import Broker, BrokerError, Interrupted, Outgoing, TopicSpec, Writer
from consumers.settings import Topics
from consumers.times import now_ms

log = logging.getLogger(__name__)

_BEAT_EVERY_S = 5
_DEAD_AFTER_S = 30
_BEATS_KEPT = 720


def learner_running(broker: Broker, topics: Topics) -> bool | None:
    """Tell whether a learner has written a heartbeat in the last 30 seconds.

    Return None if that cannot be known, because the heartbeats' topic is missing or off limits.
    """
    try:
        if not (ends := broker.ends(topics.heartbeats)):
            return None if any(broker.ends(topics.journal).values()) else False
        recent = broker.offsets_at(topics.heartbeats, now_ms() - 1000 * _DEAD_AFTER_S)
    except Interrupted:
        raise
    except BrokerError:
        return None
    return any(recent.get(partition, end) < end for partition, end in ends.items())


class Heartbeat:
    """Writes the learner's heartbeats. If denied access to the topic, warns once and carries on."""

    def __init__(self, broker: Broker, topics: Topics) -> None:
        self._broker, self._topic = broker, topics.heartbeats
        self._writer: Writer | None = None
        self._due, self._beats, self._has_warned = 0.0, 0, False

    def beat(self) -> None:
        """Write a beat if one is due."""
        if time.monotonic() < self._due:
            return
        self._due, self._beats = time.monotonic() + _BEAT_EVERY_S, self._beats + 1
        try:
            if self._writer is None:
                self._broker.ensure_topics([TopicSpec(self._topic, 1, permanent=False)])
                self._writer = self._broker.writer()
            self._writer.commit([Outgoing(self._topic, [b""])])
        except Interrupted:
            raise
        except BrokerError as error:
            self.close()
            if not self._has_warned:
                log.warning("other processes cannot see that this learner is running: %s", error)
            self._has_warned = True
        if self._beats % _BEATS_KEPT == 0:
            self.delete_beats(keep=1)

    def delete_beats(self, keep: int = 0) -> None:
        with suppress(BrokerError):  # beats left behind are tiny, and ignored once old
            for partition, end in self._broker.ends(self._topic).items():
                self._broker.delete_before(partition, max(0, end - keep))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None
