"""The learner: take over the journal, then read both topics in time order, decide and commit."""

import logging
import sqlite3
import time
import uuid
from contextlib import ExitStack, closing
from threading import Event

from consumers import journal
from consumers.brokers.base import Broker, Fenced, Interrupted, OutOfRange, Positions, Writer
from consumers.journal import Configured, Entry
from consumers.journal.follower import Follower
from consumers.journal.state import JournalState
from consumers.learner.cache import discard, is_damage, open_cache
from consumers.learner.commit import Committer
from consumers.learner.decisions import Decisions
from consumers.learner.fencing import SUPERSEDED, Fence
from consumers.learner.lookups import Lookups
from consumers.learner.merge import Merged, Merger
from consumers.learner.resume import resume
from consumers.monitor import Gauges
from consumers.settings import Settings
from stream_nb.encoder import new_model
from stream_nb.errors import SettingsError, StreamNBError

log = logging.getLogger(__name__)

_POLL_S = 0.4
_GATHER_S = 0.05  # when keeping up, so that a trickle is not committed record by record
_LOOK_AROUND_S = 2


class Learner:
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
        self._fence = Fence(settings)

    def run(self, broker: Broker, stop: Event) -> None:
        """Work on one connection until told to stop, or until the broker interrupts."""
        try:
            with ExitStack() as stack:
                self._work(broker, stop, *self._open(broker, stack))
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

    def _open(self, broker: Broker, stack: ExitStack) -> tuple[Merger, Decisions, Committer]:
        settings, topics = self._settings, self._settings.topics
        broker.ensure_topics(topics.specs(*topics.by_role.keys() - {"labels"}))
        writer, follower = self._take_over(broker, stack)
        state = follower.state
        reading = f"{topics.messages} {settings.input.model_dump_json()}"
        cache = open_cache(self._cache_path, state.journal_id, reading, state.version)
        stack.callback(cache.close)
        positions, _ = resume(broker, settings, cache)
        if cache.bookmark.version != state.version:
            raise Fenced(SUPERSEDED)
        reader = stack.enter_context(closing(broker.reader(positions)))
        log.info("learning from %s at model version %d", topics.feedback, state.version)
        return (
            Merger(reader, topics.messages, cache.bookmark.clock_ms),
            Decisions(settings, cache, state.model.settings, Lookups(broker, topics)),
            Committer(settings, broker, writer, self._fence, follower, cache, self.gauges),
        )

    def _take_over(self, broker: Broker, stack: ExitStack) -> tuple[Writer, Follower]:
        """Fence any other learner, and only then read the journal to its end."""
        with closing(Follower(broker, self._settings.topics)) as follower:
            # First as far as is certain: a learner that cannot start must not fence one that runs.
            follower.catch_up(stable=True)
            self._fence.check(broker)
            self._new_settings(follower.state)
            writer = broker.writer(self._settings.learner.transactional_id)
            stack.callback(writer.close)
            follower.catch_up()
            entries = []
            if configured := self._new_settings(follower.state):
                log.info("journalling the model's settings")
                entries.append(journal.encode(Entry(follower.state.version + 1, configured)))
            self._fence.begin(broker, writer, follower.state.offset, entries)
            follower.catch_up()
        return writer, follower

    def _new_settings(self, state: JournalState) -> Configured | None:
        """The entry that the model's settings need, if any."""
        wanted = state.model.settings.changed(self._settings.model)
        differences = state.model.settings.differences(wanted)
        if state.version and not differences:
            return None
        listed = ", ".join(f"{name} {change}" for name, change in differences.items())
        if state.version and not self._apply_settings:
            raise SettingsError(
                f"the model's settings differ from the journal's: {listed}. Give --apply-settings "
                "to change them (nothing learned is lost), or leave them out"
            )
        model, journal_id = new_model(wanted, False), state.journal_id or uuid.uuid4().hex
        return Configured(journal_id=journal_id, settings=wanted, fingerprint=model.fingerprint)

    def _work(
        self,
        broker: Broker,
        stop: Event,
        merger: Merger,
        decisions: Decisions,
        committer: Committer,
    ) -> None:
        topics, done = self._settings.topics, merger.positions()

        def ends_now(stable: bool = True) -> Positions:
            ends = broker.ends(topics.feedback, stable=stable)
            ends |= broker.ends(topics.messages, stable=stable)
            if ends.keys() != done.keys():
                raise Interrupted("the topics' partitions have changed")
            return ends

        def decide(merged: Merged) -> None:
            for decided in decisions.decide(merged, positions=merger.positions()):
                done.update(decided.positions)
                committer.commit(decided, done)
            for topic in topics.messages, topics.feedback:
                self.gauges.handled([record for record in merged.records if record[0] == topic])

        backlog, ends, looked = ends_now(stable=False), ends_now(), time.monotonic()
        decide(Merged([], []))  # new settings may need weights, or drop what was kept before
        while not stop.is_set() and not (self._until_idle and merger.reached(backlog)):
            if was_at_end := merger.reached(ends):
                stop.wait(_GATHER_S)
            timeout_s = _POLL_S if was_at_end else 0.05
            holding = merger.fetch(timeout_s, self._settings.learner.batch_size)
            look_around = time.monotonic() - looked > _LOOK_AROUND_S
            if look_around or (holding and was_at_end):
                ends = ends_now()
            if look_around:
                looked = time.monotonic()
                self.gauges.lag(done, ends)
                committer.check_alone()
            merged = merger.take(ends)
            if merger.positions() != done:
                decide(merged)
            committer.snapshot_if_due()
        committer.snapshot_if_due(closing=True)
