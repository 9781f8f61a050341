"""The learner's loop: read both topics in time order, decide, commit."""

import logging
import sqlite3
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from threading import Event

from consumers import journal
from consumers.brokers.base import Broker, Fenced, Interrupted, OutOfRange, Positions, Record
from consumers.learner import starting
from consumers.learner.commit import Committer
from consumers.learner.decisions import Decisions
from consumers.learner.fencing import SUPERSEDED, Tenure
from consumers.learner.merge import Merger
from consumers.learner.store import discard, is_damage, open_cache
from consumers.monitor import Gauges
from consumers.settings import Settings
from stream_nb.errors import StreamNBError

log = logging.getLogger(__name__)

_POLL_S = 0.4
_GATHER_S = 0.05  # when keeping up, so that a trickle is not committed record by record
_LOOK_AROUND_S = 2


class Learner:
    name = "learner"

    def __init__(
        self,
        settings: Settings,
        gauges: Gauges,
        until_idle: bool = False,
        apply_settings: bool = False,
    ) -> None:
        self._settings, self.gauges = settings, gauges
        self._until_idle, self._apply_settings = until_idle, apply_settings
        self._cache_path = settings.state_dir / f"{settings.topics.journal}.cache"
        self._tenure = Tenure(settings)

    def run(self, broker: Broker, stop: Event) -> None:
        """Work on one connection until told to stop, or until the broker interrupts."""
        try:
            with ExitStack() as stack:
                self._open(broker, stack).run(stop, self._until_idle)
        except Fenced:
            raise Fenced(SUPERSEDED) from None
        except OutOfRange as error:
            raise Interrupted(str(error)) from None
        except sqlite3.Error as error:
            if is_damage(error):
                discard(self._cache_path)
                raise Interrupted(f"{self._cache_path} was damaged, and will be rebuilt") from None
            raise StreamNBError(
                f"cannot use the learner's cache {self._cache_path}: {error}. Nothing learned is "
                "lost; make room there, or set STREAM_NB_STATE_DIR"
            ) from None

    def _open(self, broker: Broker, stack: ExitStack) -> "_Loop":
        settings, topics = self._settings, self._settings.topics
        broker.ensure_topics(topics.specs(*topics.by_role.keys() - {"labels"}))
        writer, follower = starting.take_over(broker, settings, self._tenure, self._apply_settings)
        stack.callback(writer.close)
        state = follower.state
        reading = f"{topics.messages} {settings.input.model_dump_json()}"
        cache = open_cache(self._cache_path, state.journal_id, reading, state.version)
        stack.callback(cache.close)
        starting.fill_ledger(broker, topics.journal, cache)
        if cache.bookmark.version != state.version:
            raise Fenced(SUPERSEDED)

        feedback = starting.feedback_positions(broker, topics.feedback, state.progress)
        messages = starting.message_positions(broker, settings, cache, state.progress, feedback)
        reader = stack.enter_context(closing(broker.reader(messages | feedback)))
        model, history = state.model, partial(journal.changes_since, broker, topics.journal)
        decisions = Decisions(settings, cache, model.settings, model.class_counts, history)
        decisions.feedback_offsets = _offsets(feedback, topics.feedback)
        decisions.journalled_clock_ms = state.progress.clock_ms
        committer = Committer(settings, broker, writer, self._tenure, follower, cache, self.gauges)
        committer.commit(decisions)  # new settings may need their weights
        log.info("learning from %s at model version %d", topics.feedback, state.version)
        return _Loop(settings, broker, Merger(reader, topics.messages), decisions, committer)


@dataclass
class _Loop:
    settings: Settings
    broker: Broker
    merger: Merger
    decisions: Decisions
    committer: Committer

    def run(self, stop: Event, until_idle: bool) -> None:
        merger, committer = self.merger, self.committer
        backlog, ends, looked = self._ends(stable=False), self._ends(), time.monotonic()
        self._decide([])  # the settings may now drop or forget what they kept before
        while not stop.is_set() and not (until_idle and merger.reached(backlog)):
            was_at_end = merger.reached(ends)
            if was_at_end:
                stop.wait(_GATHER_S)
            holding = merger.fetch(
                _POLL_S if was_at_end else 0.05, self.settings.learner.batch_size
            )
            look_around = time.monotonic() - looked > _LOOK_AROUND_S
            if look_around or (holding and was_at_end):
                ends = self._ends()
            if look_around:
                looked = time.monotonic()
                committer.gauges.lag(merger.positions(), ends)
                committer.check_alone()
            records = merger.take(ends)
            feedback = _offsets(merger.positions(), self.settings.topics.feedback)
            if records or feedback != self.decisions.feedback_offsets:
                self._decide(records)
            committer.snapshot_if_due()
        committer.snapshot_if_due(closing=True)

    def _decide(self, records: list[Record]) -> None:
        topics, positions = self.settings.topics, self.merger.positions()
        for _ in self.decisions.process(records):
            self.committer.commit(self.decisions)
        self.decisions.feedback_offsets = _offsets(positions, topics.feedback)
        self.committer.commit(self.decisions, _offsets(positions, topics.messages))
        for topic in topics.messages, topics.feedback:
            self.committer.gauges.handled([record for record in records if record[0] == topic])

    def _ends(self, stable: bool = True) -> Positions:
        topics, ends_of = self.settings.topics, partial(self.broker.ends, stable=stable)
        ends = ends_of(topics.feedback) | ends_of(topics.messages)
        if ends.keys() != self.merger.positions().keys():
            raise Interrupted("the topics' partitions have changed")
        return ends


def _offsets(positions: Positions, topic: str) -> dict[int, int]:
    return {partition: offset for (name, partition), offset in positions.items() if name == topic}
