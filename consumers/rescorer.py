"""`rescore`: new labels for messages that the scorers have already labelled.

Each batch of labels is committed with a `Checkpoint`, on a topic kept for those, so a rescore that
is killed goes on at the next start and labels no message twice. Every rescore has the same
transactional id, so starting one makes the broker refuse the commits of any earlier one.
"""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import compress
from threading import Event
from typing import Literal

from pydantic import BaseModel, ValidationError

from consumers import journal
from consumers.brokers.base import (
    Broker,
    BrokerError,
    Fenced,
    Interrupted,
    Outgoing,
    OutOfRange,
    Positions,
    Record,
    TopicSpec,
    Writer,
)
from consumers.brokers.ranges import reached, read_between, warn_if_overtaken
from consumers.erasure import ERASED_RECORD
from consumers.fields import MessageFields
from consumers.journal import TopicPosition, id_hash
from consumers.journal.follower import current_state
from consumers.journal.state import JournalState
from consumers.merge import offsets_since
from consumers.monitor import Gauges
from consumers.output import Scored, label_records
from consumers.records import read_messages, value_of
from consumers.scorer import POLL_S, BatchSize
from consumers.settings import Settings
from consumers.times import moment
from stream_nb import terminal
from stream_nb.errors import StreamNBError

log = logging.getLogger(__name__)

HEADER = "stream-nb.rescore"  # a header of each label record, holding the rescore's number


class Checkpoint(BaseModel):
    """What a rescore is to do, and how far it has come. docs/formats.md describes it."""

    format: Literal[1] = 1
    number: int
    since: str  # `--since` as typed, because `7d` would parse to a different time at each start
    done: TopicPosition
    end: TopicPosition
    labelled: int = 0
    reported: bool = False  # the final count was printed, so running again starts a new rescore


class Rescorer:
    """Labels old messages again, without copying them to per-label or dead-letter topics again."""

    def __init__(self, settings: Settings, gauges: Gauges, since: str, restart: bool) -> None:
        self._settings, self.gauges = settings, gauges
        self._since, self._since_ms, self._restart = since, moment(since), restart
        self._checkpoints = f"{settings.topics.labels}.rescores"
        self._batch_size = BatchSize(settings)
        # The job that this process has started or resumed, remembered across reconnects.
        self._taken_up: Checkpoint | None = None
        self.is_finished = False

    def run(self, broker: Broker, stop: Event) -> None:
        state = current_state(broker, self._settings.topics)
        if len(state.model.classes) < 2:
            raise StreamNBError(
                "the model has not learned two classes, so it has no labels to give"
            )
        broker.ensure_topics([TopicSpec(self._checkpoints, 1, permanent=True)])
        transactional_id = f"{self._settings.scorer.transactional_id_prefix}rescore"
        try:
            # `_to_do` raises an error if this rescore conflicts with an unfinished one. Check that
            # before opening the writer, since opening it stops any rescore that is running.
            self._to_do(broker, broker.ends(self._checkpoints, stable=True))
            with closing(broker.writer(transactional_id, of_labels=True)) as writer:
                self._work(broker, writer, state, stop)
        except Fenced:
            raise Fenced("another rescore has taken over, so this one stops") from None
        except OutOfRange as error:
            raise Interrupted(str(error)) from None

    def _work(self, broker: Broker, writer: Writer, state: JournalState, stop: Event) -> None:
        topics, earlier = self._settings.topics, broker.ends(self._checkpoints)
        checkpoint = self._taken_up = self._to_do(broker, earlier)

        def commit(*labels: Outgoing) -> None:
            writer.commit(
                [*labels, Outgoing(self._checkpoints, [checkpoint.model_dump_json().encode()])]
            )

        commit()
        with suppress(BrokerError):  # old checkpoints are small, so failing to delete is harmless
            broker.delete_before(*earlier.popitem())
        log.info(
            "rescore %d has written %d labels, and goes on with model version %d",
            *(checkpoint.number, checkpoint.labelled, state.version),
        )
        erased = journal.erased_hashes(broker, topics.journal)
        max_bytes = broker.max_record_bytes(topics.labels)
        for records, positions in self._batches(broker, checkpoint, state):
            if stop.is_set():
                return
            with self._batch_size.timing(len(records)):
                labels = self._labels(records, state, erased, max_bytes)
                checkpoint.done = checkpoint.done.moved_to(positions)
                checkpoint.labelled += len(labels.values)
                commit(labels._replace(headers=[(HEADER, b"%d" % checkpoint.number)]))
            self.gauges.working(state)
        terminal.note(f"wrote {checkpoint.labelled:,} new labels to {topics.labels}")
        checkpoint.reported = True
        commit()
        self.is_finished = True

    def _to_do(self, broker: Broker, ends: Positions) -> Checkpoint:
        """Return the unfinished rescore to go on with, or else a new one."""
        last, ours = self._last_checkpoint(broker, ends), self._taken_up
        if last is None:
            return self._new(broker, 1)
        if ours and last.number >= ours.number:
            if (last.number, last.since) != (ours.number, ours.since):
                raise Fenced
            return last
        is_void = last.end.topic_id != broker.topic_id(self._settings.topics.messages)
        if not (self._restart or last.reported or is_void):
            if last.since == self._since:
                return last
            if not reached(last.done.positions, last.end.positions):
                raise StreamNBError(
                    f"a rescore with --since {last.since} is running, or was stopped. Give the "
                    "same --since to finish it, or --restart to abandon it"
                )
        return self._new(broker, last.number + 1)

    def _last_checkpoint(self, broker: Broker, ends: Positions) -> Checkpoint | None:
        batches = read_between(broker, broker.starts(self._checkpoints), ends)
        if not (lasts := [records[-1] for records in batches]):
            return None
        try:
            return Checkpoint.model_validate_json(lasts[-1].value or b"")
        except ValidationError:
            raise StreamNBError(
                f"the record at {lasts[-1].source} is not a checkpoint that this version can read. "
                "If a newer one wrote it, upgrade stream-nb; otherwise delete that topic"
            ) from None

    def _new(self, broker: Broker, number: int) -> Checkpoint:
        topic = self._settings.topics.messages
        place = TopicPosition(topic=topic, topic_id=broker.topic_id(topic))
        if not (scored := broker.committed(self._settings.scorer.group, topic)):
            raise StreamNBError(f"no scorer has labelled anything in {topic} yet")
        done = place.moved_to(offsets_since(broker, topic, self._since_ms))
        return Checkpoint(number=number, since=self._since, done=done, end=place.moved_to(scored))

    def _batches(
        self, broker: Broker, checkpoint: Checkpoint, state: JournalState
    ) -> Iterator[tuple[list[Record], Positions]]:
        """Yield the messages still to be labelled, each batch with the positions after it."""
        topic, done = checkpoint.end.topic, checkpoint.done.positions
        firsts, held = broker.starts(topic), broker.ends(topic)
        ends = {p: min(end, held.get(p, 0)) for p, end in checkpoint.end.positions.items()}
        starts = {p: max(done[p], firsts[p]) for p, end in ends.items() if done[p] < end}
        for partition, start in starts.items():
            warn_if_overtaken(partition, done[partition], min(start, ends[partition]))
        with closing(broker.reader(starts)) as reader:
            if broker.topic_id(topic) != checkpoint.end.topic_id:
                raise StreamNBError(f"{topic} was deleted during the rescore")
            while unread := {p for p, at in reader.positions().items() if at < ends[p]}:
                reader.pause(starts.keys() - unread)
                records = reader.poll(POLL_S, self._batch_size.next(state.model))
                yield [r for r in records if r.offset < ends[r[:2]]], reader.positions()

    def _labels(
        self, records: list[Record], state: JournalState, erased: set[str], max_bytes: int
    ) -> Outgoing:
        settings = self._settings
        reading = settings.input.for_model(state.model.settings)
        records = [record for record in records if record.value != ERASED_RECORD]
        messages = read_messages(records, reading)
        records = messages.readable(records)
        if erased and not all(wanted := [id_hash(id) not in erased for id in messages.ids]):
            records = list(compress(records, wanted))
            messages = read_messages(records, reading)
        fields = MessageFields(map(value_of, records), settings)
        scored = Scored(records, messages, state.model.score(messages.contents))
        return label_records(settings, scored, fields, state.version, max_bytes)
