"""The scorer, which gives each message on the messages topic exactly one label record."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event

from consumers import journal
from consumers.brokers.base import Broker, Interrupted, Member, Positions, Record
from consumers.brokers.ranges import group_positions, reached
from consumers.heartbeat import learner_running
from consumers.journal.follower import Follower
from consumers.journal.state import JournalState
from consumers.merge import offsets_since
from consumers.monitor import Gauges
from consumers.output import Output, ToCommit
from consumers.settings import Settings
from consumers.teacher.deferred import Deferrer, check_none_stranded, waiting
from consumers.times import moment
from stream_nb.core import Model
from stream_nb.encoder import encoder_of
from stream_nb.errors import SettingsError

log = logging.getLogger(__name__)

POLL_S = 0.3
_LAG_EVERY_S = 5


class Scorer:
    """Labels batches of messages with the journal's newest model.

    A batch's labels, routed copies, dead letters and offsets are committed in one transaction.
    With a teacher, the messages that it should see are deferred to it instead, in that transaction.
    """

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
        self._awaits_feedback, self._has_joined = await_learner, False
        self._topic, self._group = settings.topics.messages, settings.scorer.group
        self._deferrer: Deferrer | None = None
        self._batch_size = BatchSize(settings)
        self._state: JournalState | None = None  # the model is kept across reconnects

    def run(self, broker: Broker, stop: Event) -> None:
        topics, scorer = self._settings.topics, self._settings.scorer
        broker.ensure_topics(topics.specs())
        start, output = self._start_of_new_group(broker), Output(broker, self._settings)
        with closing(Follower(broker, topics, self._state)) as follower:
            self._state = None
            follower.catch_up()
            awaits = start is not None and self._awaits_feedback
            if awaits and not self._await_feedback(broker, follower, stop):
                return
            follower.state.model.score([""])  # load the compiled code now, before joining the group
            output.router.warn_of_unused(follower.state.model)
            self._prepare(broker, follower.state.model)
            transactional_id = scorer.transactional_id_prefix + uuid.uuid4().hex[:12]
            member = broker.member(
                self._group, self._topic, transactional_id, start or {}, topics.journal
            )
            with closing(member):
                self._has_joined = True
                log.info("scoring %s with model version %d", self._topic, follower.state.version)
                self._work(broker, member, follower, output, stop)

    def _work(
        self, broker: Broker, member: Member, follower: Follower, output: Output, stop: Event
    ) -> None:
        topic, group = self._topic, self._group
        backlog, lag_due = broker.ends(topic), 0.0
        while not stop.is_set() and not (self._until_idle and member.caught_up(backlog)):
            records = member.poll(POLL_S, self._most_records(follower.state.model))
            self._state = None  # if an error interrupts the update, the next run loads a new model
            follower.poll()
            self._state = follower.state
            if records:
                batch = self._commit(records, member, follower, output, stop)
                self.gauges.handled(records)
                self.gauges.refused(batch.refused)
                for results, groups in batch.answers:
                    self.gauges.labelled(results, groups)
            self.gauges.working(follower.state)
            if time.monotonic() > lag_due:
                done = group_positions(broker, group, topic)
                self.gauges.lag(done, broker.ends(topic, stable=True))
                self.gauges.learner_seen(learner_running(broker, self._settings.topics))
                if self._deferrer:  # report the teacher's lag here, in case the teacher has died
                    self.gauges.teacher_lag(waiting(broker, self._settings))
                lag_due = time.monotonic() + _LAG_EVERY_S

    def _prepare(self, broker: Broker, model: Model) -> None:
        if self._settings.teacher.url:
            self._deferrer = Deferrer(broker, self._settings)
        else:
            check_none_stranded(broker, self._settings)

    def _most_records(self, model: Model) -> int:
        return self._batch_size.next(model)

    def _commit(
        self, records: list[Record], member: Member, follower: Follower, output: Output, stop: Event
    ) -> ToCommit:
        with self._batch_size.timing(len(records)):
            scored, deferred = output.score(records, follower.state), []
            if self._deferrer:
                scored, copies = self._deferrer.split(scored, follower.state.model.tracker.cut)
                deferred.append(copies)
            batch = output.batch([scored], follower.state)
            member.commit(batch.outgoing + deferred)
        return batch

    def _start_of_new_group(self, broker: Broker) -> Positions | None:
        """Find where a new group starts, or return None if the group already has offsets."""
        topics, group = self._settings.topics, self._settings.scorer.group
        has_labels = any(broker.ends(topics.labels).values())  # true even if they have expired
        if broker.committed(group, topics.messages, topics.journal):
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
            return offsets_since(broker, topics.messages, self._start)
        return (broker.ends if self._start == "latest" else broker.starts)(topics.messages)

    def _await_feedback(self, broker: Broker, follower: Follower, stop: Event) -> bool:
        """Wait until earlier feedback is learned, and return False if told to stop first."""
        topic = self._settings.topics.feedback
        sent = broker.ends(topic, stable=True)
        remind = time.monotonic() + 3
        while not reached(journal.feedback_read(broker, topic, follower.state.progress), sent):
            if stop.wait(0.05):
                return False
            if time.monotonic() > remind:
                log.info("waiting for a learner to learn the feedback that is already in %s", topic)
                self.gauges.learner_seen(learner_running(broker, self._settings.topics))
                remind = time.monotonic() + 30
            follower.poll()
            self.gauges.working(follower.state)
        return True


class BatchSize:
    """Chooses how many messages to take, so that a batch fits in memory and commits in time.

    Batches are smaller with more classes, whose label records are longer, with a sentence encoder,
    and after a batch that was slow.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._timeout_s = settings, settings.kafka.transaction_timeout_s
        self._in_time = settings.scorer.batch_size

    def next(self, model: Model) -> int:
        scorer, top = self._settings.scorer, self._settings.output.top
        entries = sorted((len(str(label).encode()) + 26 for label in model.classes), reverse=True)
        label_bytes = 150 + len(self._settings.topics.messages) + sum(entries[:top])
        fitting = int(scorer.batch_mb * 1e6) // label_bytes
        if encoder := encoder_of(model):
            fitting = min(fitting, encoder.batch_limit)
        return max(1, min(self._in_time, fitting))

    @contextmanager
    def timing(self, messages: int) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except Interrupted:
            if time.monotonic() - began > self._timeout_s / 2 and messages > 1:
                self._in_time = max(1, messages // 8)
                log.warning(
                    "a batch of %d messages was not committed in time, as when a quota throttles "
                    "this client; trying %d",
                    messages,
                    self._in_time,
                )
            raise
        if (overrun := (time.monotonic() - began) / (self._timeout_s / 4)) > 1:
            self._in_time = max(1, int(messages / overrun))
        elif messages > self._in_time // 2:  # grow slowly, since a quota allows a burst at first
            self._in_time = min(self._in_time * 5 // 4 + 1, self._settings.scorer.batch_size)
