"""The scorer: messages in; labels, dead letters and its offsets out, in one transaction."""

import logging
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from threading import Event

from consumers.brokers.base import Broker, Member, Outgoing, Positions, Record
from consumers.brokers.ranges import group_positions, reached
from consumers.journal.follower import Follower
from consumers.journal.state import JournalState
from consumers.monitor import Gauges
from consumers.records import dead_letter, read_messages
from consumers.settings import Settings
from consumers.times import moment
from stream_nb.errors import SettingsError
from stream_nb.label_records import labelled

log = logging.getLogger(__name__)

_POLL_S = 0.3
_LAG_EVERY_S = 5


class Scorer:
    def __init__(
        self,
        settings: Settings,
        gauges: Gauges,
        until_idle: bool = False,
        start: str | None = None,
        await_learner: bool = True,
    ) -> None:
        self._settings, self.gauges, self._until_idle = settings, gauges, until_idle
        self._start = start if start in (None, "earliest", "latest") else moment(str(start))
        self._await_learner, self._has_joined = await_learner, False
        self._state: JournalState | None = None  # all committed, so it outlives a connection

    def run(self, broker: Broker, stop: Event) -> None:
        topics, scorer = self._settings.topics, self._settings.scorer
        broker.ensure_topics(topics.specs())
        start = self._start_of_new_group(broker)
        with ExitStack() as stack:
            follower = stack.enter_context(closing(Follower(broker, topics, self._state)))
            self._state = None
            follower.catch_up()
            awaits = start is not None and self._await_learner
            if awaits and not self._await_feedback(broker, follower, stop):
                return
            follower.state.model.score([""])  # load the compiled code before holding partitions
            transactional_id = scorer.transactional_id_prefix + uuid.uuid4().hex[:12]
            member = broker.member(scorer.group, topics.messages, transactional_id, start or {})
            stack.callback(member.close)
            self._has_joined = True
            log.info("scoring %s with model version %d", topics.messages, follower.state.version)
            self._work(broker, member, follower, stop)

    def _work(self, broker: Broker, member: Member, follower: Follower, stop: Event) -> None:
        topics, scorer = self._settings.topics, self._settings.scorer
        backlog = broker.ends(topics.messages)
        lag_due = 0.0
        while not stop.is_set() and not (self._until_idle and member.caught_up(backlog)):
            records = member.poll(_POLL_S, scorer.batch_size)
            self._state = None  # half applied, should following fail
            follower.poll()
            self._state = follower.state
            if records:
                self._label(member, records, follower.state)
            self.gauges.working(follower.state)
            if time.monotonic() > lag_due:
                done = group_positions(broker, scorer.group, topics.messages)
                self.gauges.lag(done, broker.ends(topics.messages, stable=True))
                lag_due = time.monotonic() + _LAG_EVERY_S

    def _label(self, member: Member, records: list[Record], state: JournalState) -> None:
        topics = self._settings.topics
        ids, contents, sources, refused = read_messages(records, self._settings.input)
        labels = labelled(
            state.model.score(contents), ids, sources, state.version, self._settings.output.top
        )
        member.commit(
            [
                Outgoing(topics.labels, labels, list(map(str.encode, ids))),
                Outgoing(topics.dead_letters, [dead_letter(*pair) for pair in refused]),
            ]
        )
        self.gauges.handled(records)
        self.gauges.refused(Counter(error.reason for _, error in refused))

    def _start_of_new_group(self, broker: Broker) -> Positions | None:
        """None if the group has offsets. A member commits some before it writes any label."""
        topics, group = self._settings.topics, self._settings.scorer.group
        has_labels = any(broker.ends(topics.labels).values())  # even if they have since expired
        if broker.committed(group, topics.messages):
            if self._start is not None and not self._has_joined:
                log.warning("--start has no effect: the group %s goes on from its offsets", group)
            return None
        if has_labels and self._start is None:
            raise SettingsError(
                f"the group {group} has no offsets, yet {topics.labels} has held labels. Say where "
                "to go on: --start earliest (labels messages again), --start latest (skips the "
                "backlog), or --start TIME"
            )
        if isinstance(self._start, int):
            return broker.offsets_at(topics.messages, self._start)
        return (broker.ends if self._start == "latest" else broker.starts)(topics.messages)

    def _await_feedback(self, broker: Broker, follower: Follower, stop: Event) -> bool:
        """Do not spend a backlog on a model that is about to be trained. False if stopped."""
        topic = self._settings.topics.feedback
        starts, sent = broker.starts(topic), broker.ends(topic, stable=True)
        remind = time.monotonic() + 3
        while not reached(starts | follower.state.progress.positions, sent):
            if stop.wait(0.05):
                return False
            if time.monotonic() > remind:
                log.info("waiting for a learner to learn the feedback that is already in %s", topic)
                broker.ends(topic)  # fails if the broker has gone
                remind = time.monotonic() + 30
            follower.poll()
            self.gauges.working(follower.state)
        return True
