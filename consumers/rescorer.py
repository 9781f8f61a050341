"""`rescore`: new labels for messages that the scorers have passed.

Each run has two consumer groups of its own. One's offsets say where it ends, and the other's,
committed with the labels, say how far it has come. So a run that is killed goes on at the next
start, and labels no message twice.
"""

import logging
from contextlib import closing
from itertools import count
from threading import Event

from consumers.brokers.base import Broker
from consumers.brokers.ranges import reached
from consumers.journal.follower import current_state
from consumers.monitor import Gauges
from consumers.scorer import POLL_S, BatchSize, Output, join
from consumers.settings import Settings
from stream_nb.errors import StreamNBError

log = logging.getLogger(__name__)


class Rescorer:
    """It writes labels only: the routes and dead letters have had these messages already."""

    def __init__(self, settings: Settings, gauges: Gauges, since_ms: int, restart: bool) -> None:
        unrouted = settings.output.model_copy(update={"routes": {}})
        self._settings, self.gauges = settings.model_copy(update={"output": unrouted}), gauges
        self._since_ms, self._restart = since_ms, restart
        self._batch_size = BatchSize(settings)
        self._group: str | None = None
        self.labelled, self.is_finished = 0, False

    def run(self, broker: Broker, stop: Event) -> None:
        settings, topic = self._settings, self._settings.topics.messages
        state = current_state(broker, settings.topics)
        if len(state.model.classes) < 2:
            raise StreamNBError(
                "the model has not learned two classes, so it has no labels to give"
            )
        self._group = self._group or self._unfinished_or_new(broker)
        ends, output = broker.committed(f"{self._group}-end", topic), Output(broker, settings)
        start = broker.offsets_at(topic, self._since_ms)
        with closing(join(broker, settings, self._group, start)) as member:
            while not stop.is_set() and not member.caught_up(ends):
                if records := member.poll(POLL_S, self._batch_size.next(state.model)):
                    old = [record for record in records if record.offset < ends.get(record[:2], 0)]
                    with self._batch_size.timing(len(records)):
                        labels, *_ = output.of(old, state)[0]
                        member.commit([labels])
                    self.labelled += len(labels.values)
                self.gauges.working(state)
        self.is_finished = not stop.is_set()

    def _unfinished_or_new(self, broker: Broker) -> str:
        live, topic = self._settings.scorer.group, self._settings.topics.messages
        number = next(n for n in count(1) if not broker.committed(f"{live}.rescore-{n}-end", topic))
        last, new = f"{live}.rescore-{number - 1}", f"{live}.rescore-{number}"
        done = broker.committed(last, topic)
        if done and not self._restart and not reached(done, broker.committed(f"{last}-end", topic)):
            log.warning(
                "finishing a rescore that was stopped; --restart would begin afresh instead"
            )
            return last
        if not (scored := broker.committed(live, topic)):
            raise StreamNBError(f"no scorer has labelled anything in {topic} yet")
        join(broker, self._settings, f"{new}-end", broker.starts(topic) | scored).close()
        return new
