"""The learner's main loop: read messages and feedback in time order, decide, and commit."""

import logging
import sqlite3
import time
import uuid
from contextlib import ExitStack, closing
from threading import Event

from consumers.brokers.base import Broker, Fenced, Interrupted, OutOfRange, Positions, made_again
from consumers.brokers.embedded.store import is_damage
from consumers.journal import Configured, Entry, TopicPosition
from consumers.journal.follower import Follower
from consumers.journal.state import JournalState
from consumers.learner.cache import Cache, cache_path, discard, open_cache
from consumers.learner.commit import Committer
from consumers.learner.decisions import Decisions
from consumers.learner.fencing import SUPERSEDED, Fence, JournalWriter
from consumers.learner.lookups import Lookups
from consumers.learner.resuming import resume
from consumers.merge import Merged, Merger
from consumers.monitor import Gauges
from consumers.settings import Settings
from stream_nb.cascade import DEFAULT_PRECISION
from stream_nb.encoder import new_model
from stream_nb.errors import SettingsError, StreamNBError
from stream_nb.settings import NEWEST_TOKENIZER, ModelSettings

log = logging.getLogger(__name__)

_POLL_S = 0.4
_GATHER_S = 0.05  # a pause when caught up, so that a trickle is not committed record by record
_LOOK_AROUND_S = 2


class Learner:
    """The one process that turns feedback into journal entries, which every model follows."""

    def __init__(
        self,
        settings: Settings,
        gauges: Gauges,
        until_idle: bool = False,
        apply_settings: bool = False,
    ) -> None:
        self._settings, self.gauges = settings, gauges
        self._until_idle, self._apply_settings = until_idle, apply_settings
        self._cache_path = cache_path(settings)
        self._fence = Fence(settings)
        self._batch_size = settings.learner.batch_size

    def run(self, broker: Broker, stop: Event) -> None:
        """Work on one connection until told to stop, or until the broker interrupts."""
        try:
            with ExitStack() as stack:
                self._run(broker, stop, stack)
        except Fenced:
            raise Fenced(SUPERSEDED) from None
        except OutOfRange as error:
            raise Interrupted(str(error)) from None
        except sqlite3.Error as error:
            if is_damage(error) or getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
                discard(self._cache_path)  # on a full disk, this frees space for the scorers
            if is_damage(error):
                raise Interrupted(f"{self._cache_path} was damaged, and will be rebuilt") from None
            raise StreamNBError(
                f"cannot use the learner's cache {self._cache_path}: {error}. Nothing learned is "
                "lost; make room there, or set STREAM_NB_STATE_DIR"
            ) from None

    def _run(self, broker: Broker, stop: Event, stack: ExitStack) -> None:
        settings, topics = self._settings, self._settings.topics
        broker.ensure_topics(topics.specs(*topics.by_role.keys() - {"labels"}))
        writer, follower = self._take_over(broker, stack)
        state, wanted = follower.state, self._wanted_settings(follower.state)
        cache = open_cache(broker, settings, state.journal_id, wanted)
        stack.callback(cache.close)
        writer.heartbeat.beat()
        committer = Committer(settings, broker, writer, follower, cache, self.gauges)
        positions = resume(broker, settings, cache, wanted, working=committer.working)
        if cache.bookmark.journal.version != state.version:
            raise Fenced(SUPERSEDED)
        committer.configure(wanted)
        reader = stack.enter_context(closing(broker.reader(positions)))
        _check_same_topic(broker, cache.bookmark.feedback)
        _check_same_topic(broker, cache.bookmark.messages)
        log.info("learning from %s at model version %d", topics.feedback, state.version)
        merger = Merger(reader, topics.messages, cache.bookmark.clock_ms)
        lookups = stack.enter_context(closing(Lookups(broker, topics)))
        decisions = Decisions(settings, cache, state.model.settings, lookups)
        self._work(broker, stop, cache, merger, decisions, committer)
        writer.heartbeat.delete_beats()  # so that this learner is known at once to have stopped

    def _take_over(self, broker: Broker, stack: ExitStack) -> tuple[JournalWriter, Follower]:
        """Stop any other learner from writing, and then read the journal to its end."""
        with closing(Follower(broker, self._settings.topics)) as follower:
            # Opening the writer stops any running learner, so first check that this one can start.
            follower.catch_up(stable=True)
            self._fence.check(broker)
            wanted = self._wanted_settings(follower.state)
            writer = JournalWriter(broker, self._settings, self._fence)
            stack.callback(writer.close)
            follower.catch_up()
            entries = [] if follower.state.version else [_first_entry(wanted)]
            writer.take_over(follower.state.offset, entries)
            follower.catch_up()
        return writer, follower

    def _wanted_settings(self, state: JournalState) -> ModelSettings:
        if state.version and not state.journal_id:
            raise StreamNBError("a restore of this journal was not finished; run `restore` again")
        present, given = state.model.settings, self._settings.model
        if self._settings.teacher.url and not (present.precision or given.get("precision")):
            given = given | {"precision": DEFAULT_PRECISION}
            present = present.changed({"precision": DEFAULT_PRECISION})
        if self._apply_settings or not state.version:
            newest = {"tokenizer": NEWEST_TOKENIZER, **self._settings.input.model_overrides()}
            # Making a model adds the hash of its sentence encoder, if it has one, to the settings.
            return new_model(present.changed(newest | given)).settings
        if differences := present.differences(present.changed(given)):
            listed = ", ".join(f"{name} {change}" for name, change in differences.items())
            raise SettingsError(
                f"the model's settings differ from the journal's: {listed}. Give --apply-settings "
                "to change them (nothing learned is lost), or leave them out"
            )
        return present

    def _work(
        self,
        broker: Broker,
        stop: Event,
        cache: Cache,
        merger: Merger,
        decisions: Decisions,
        committer: Committer,
    ) -> None:
        topics, done = self._settings.topics, merger.positions()

        def ends_now(stable: bool = True) -> Positions:
            ends: Positions = {}
            for topic in {topic for topic, _ in done}:
                ends |= broker.ends(topic, stable=stable)
            if ends.keys() != done.keys():
                raise Interrupted("the topics' partitions have changed")
            return ends

        def decide(merged: Merged) -> None:
            feedback = [record for record in merged.records if record[0] == topics.feedback]
            if feedback:  # feedback names messages by offset, and a recreated topic reuses offsets
                _check_same_topic(broker, cache.bookmark.messages)
            # Shrink the batch size until this batch is committed. If a commit fails, as it may
            # under a Kafka quota, the next try is then smaller.
            size, self._batch_size = self._batch_size, max(1, self._batch_size // 4)
            for decided in decisions.decide(merged, positions=merger.positions()):
                committer.commit(decided)
            self._batch_size = min(2 * size, self._settings.learner.batch_size)
            done.update(merger.positions())
            self.gauges.handled(feedback)
            self.gauges.handled([r for r in merged.records if r[0] == topics.messages])

        noted: Positions = {}

        def note_positions() -> None:
            if noted != done:
                broker.housekeeping.keep_for(self._settings.learner.transactional_id, done)
                noted.update(done)

        # Register the scorers as a reader, so that messages are not trimmed before they first run.
        broker.housekeeping.keep_for(self._settings.scorer.group, {(topics.messages, 0): None})
        note_positions()
        backlog, ends, looked = ends_now(stable=False), ends_now(), time.monotonic()
        decide(Merged([], []))  # so that new settings and limits apply even with no records
        while not stop.is_set() and not (self._until_idle and merger.reached(backlog)):
            if was_at_end := merger.reached(ends):
                stop.wait(_GATHER_S)
            holding = merger.fetch(_POLL_S if was_at_end else 0.05, self._batch_size)
            look_around = time.monotonic() - looked > _LOOK_AROUND_S
            if look_around or (holding and was_at_end):
                ends = ends_now()
            if look_around:
                looked = time.monotonic()
                self._fence.check(broker)
                note_positions()
                self.gauges.lag(done, ends)
                self.gauges.working()
            merged = merger.take(ends)
            if merger.positions() != done:
                decide(merged)
            committer.do_upkeep()
        note_positions()
        committer.do_upkeep(closing=True)


def _first_entry(settings: ModelSettings) -> Entry:
    journal_id, fingerprint = uuid.uuid4().hex, new_model(settings).fingerprint
    return Entry(1, Configured(journal_id=journal_id, settings=settings, fingerprint=fingerprint))


def _check_same_topic(broker: Broker, read: TopicPosition) -> None:
    if broker.topic_id(read.topic) != read.topic_id:
        raise made_again(read.topic)
