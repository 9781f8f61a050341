"""The learner's commits. Each goes first to the model, then to the broker, then to the cache.

If a step fails, the model and the cache's open transaction are thrown away with the connection,
and the next connection starts from what the broker has.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from consumers import journal
from consumers.brokers.base import Broker, BrokerError, Fenced, Interrupted, Record
from consumers.controls import Compact, Erase
from consumers.erasure import ERASED_RECORD
from consumers.journal import Base, Body, Configured, Entry, Position, Progress, snapshots
from consumers.journal.entries import in_commits
from consumers.journal.follower import Follower
from consumers.journal.state import refit
from consumers.learner import retention
from consumers.learner.accuracy import AccuracyTracker, count_reviews_of_teacher
from consumers.learner.cache import Cache
from consumers.learner.decisions import Decided
from consumers.learner.fencing import JournalWriter
from consumers.learner.traffic import LabelSampler
from consumers.learner.vectors import with_vectors
from consumers.monitor import Gauges
from consumers.records import dead_letter
from consumers.settings import Settings
from consumers.times import now_ms
from stream_nb.core import Model
from stream_nb.errors import BadRecord
from stream_nb.labels import warn_of_unused_names
from stream_nb.settings import ModelSettings

log = logging.getLogger(__name__)

_COMPACTIONS = 4  # automatic compactions in each period of `learner.keep_history`


class Committer:
    """Writes the learner's decisions to the journal.

    It also writes fitted weights, snapshots, and fresh listings of all the examples (`Base`).
    """

    def __init__(
        self,
        settings: Settings,
        broker: Broker,
        writer: JournalWriter,
        follower: Follower,
        cache: Cache,
        gauges: Gauges,
    ) -> None:
        self._settings, self._broker, self._writer = settings, broker, writer
        self._state, self._cache, self._gauges = follower.state, cache, gauges
        self._accuracy = AccuracyTracker()
        self._traffic = LabelSampler(broker, settings.topics.labels)
        self._letter_bytes = broker.max_record_bytes(settings.topics.dead_letters)
        self._snapshot_version, self._snapshot_time = 0, time.monotonic()
        self._compact_at_ms: float | None = None
        self._is_writing = False
        if follower.snapshot:
            self._snapshot_version = follower.snapshot.version
            gauges.snapshot_written(follower.snapshot.created_ms)

    def commit(self, decided: Decided) -> None:
        state, mark = self._state, self._cache.bookmark
        mark.feedback = mark.feedback.moved_to(decided.positions)
        mark.messages = mark.messages.moved_to(decided.positions)
        mark.clock_ms = decided.clock_ms
        entries = self._numbered(self._with_vectors(state.model, decided.entries))
        verdicts = state.apply(entries, judge=True)
        if (renamed := self._cache.ledger.renamed) != state.model.settings.renamed:
            following = state.model.settings.changed({"renamed": renamed})
            entries += self._applied([self._configured(following, state.model.fingerprint)])
        if (state.model.fit_due or decided.request) and (weights := refit(state.model)):
            entries += self._applied([weights])
        if state.model.update_due:
            self._traffic.show_to(state.model.tracker)
            entries += self._applied([state.model.tracker.updated(state.model.n_examples)])
        entries += self._applied(decided.receipts)
        was = state.progress
        moved = mark.feedback != was.feedback or mark.messages.topic_id != was.messages.topic_id
        if entries or decided.refused or moved:
            progress = was.model_copy(update={"waiting": decided.waiting})
            self._accuracy.update(progress, verdicts, mark.clock_ms)
            count_reviews_of_teacher(progress, decided.entries)
            self._write(entries, progress, decided.refused, decided.partial)
        else:
            self._commit_cache()
        match decided.request:
            case request, Erase() as erase:
                self._erase(request, erase)
            case request, Compact() as compact:
                self._compact(request, compact)

    def configure(self, settings: ModelSettings) -> None:
        """Write the model's settings to the journal if they are new, and recount if they need it.

        A recount lists every example in the journal again (see `Base`). An interrupted recount is
        abandoned. If it used other feature settings, it may have changed the examples' stored
        encoder vectors, so a new recount is made.
        """
        model, unfinished = self._state.model, self._state.next_model
        if not all(one.settings.counts_alike(settings) for one in (model, unfinished or model)):
            self._write_base(settings)
        elif unfinished or settings != model.settings:
            entries = self._applied([self._configured(settings, model.fingerprint)])
            if settings.precision and model.weights and not model.weights.left_out:
                # `precision` needs leave-one-out results, which an older release's weights lack.
                entries += self._applied(filter(None, [refit(model)]))
            self._write(entries)

    def do_upkeep(self, closing: bool = False) -> None:
        self._writer.heartbeat.beat()
        learner = self._settings.learner
        if learner.keep_history and self._is_compaction_due(keep_ms := learner.keep_history * 1000):
            self._compact(None, Compact(before_ms=max(0, int(now_ms() - keep_ms))))
        entries = self._state.version - self._snapshot_version
        overdue = time.monotonic() - self._snapshot_time >= learner.snapshot_every
        if entries and (closing or overdue or entries >= learner.snapshot_every_entries):
            self._write_snapshot()
            with self._reporting(None, "old snapshots are piling up"):
                topic = self._settings.topics.snapshots
                snapshots.delete_old(self._broker, topic, learner.snapshots_kept)

    def working(self) -> None:
        """Tell the health check that the learner is busy, not stuck, while it reads no records."""
        self._gauges.working(self._state)
        self._gauges.advancing()
        self._writer.heartbeat.beat()

    def _with_vectors(self, model: Model, bodies: Sequence[Body]) -> Sequence[Body]:
        return with_vectors(model, bodies, self._cache.ledger, self.working)

    def _numbered(self, bodies: Iterable[Body]) -> list[Entry]:
        return [Entry(*pair) for pair in enumerate(bodies, self._state.version + 1)]

    def _applied(self, bodies: Iterable[Body]) -> list[Entry]:
        entries = self._numbered(bodies)
        self._state.apply(entries)
        return entries

    def _write(
        self,
        entries: list[Entry],
        progress: Progress | None = None,
        refused: Sequence[tuple[Record, BadRecord]] = (),
        partial: bool = False,
    ) -> None:
        """Commit entries already applied to the model, followed by a `Progress` entry."""
        state, mark = self._state, self._cache.bookmark
        reasons = Counter(error.reason for _, error in refused)
        now = {
            "feedback": mark.feedback,
            "messages": mark.messages,
            "clock_ms": mark.clock_ms,
            "text_fields": state.model.settings.text_fields,
            "facts": state.model.settings.facts,
            "tokenizer": state.model.settings.tokenizer,
            "partial": partial,
            "dropped": dict(reasons + Counter(state.progress.dropped)),
        }
        entries = entries + self._applied([(progress or state.progress).model_copy(update=now)])
        letters = [dead_letter(record, error, self._letter_bytes) for record, error in refused]
        # The flag stays set if `append` fails, as the model then has changes the journal lacks.
        self._is_writing = True
        state.offset, self._is_writing = self._writer.append(entries, letters), False
        self._gauges.refused(reasons)
        self._commit_cache()

    def _commit_cache(self) -> None:
        state, mark = self._state, self._cache.bookmark
        mark.journal, mark.progress = Position(state.offset, state.version), state.progress
        self._cache.commit()
        self.working()

    def _configured(self, settings: ModelSettings, fingerprint: str) -> Configured:
        journal_id = self._state.journal_id
        return Configured(journal_id=journal_id, settings=settings, fingerprint=fingerprint)

    def _write_base(self, settings: ModelSettings, shed_before_ms: float = 0) -> None:
        state, offset = self._state, self._state.offset
        log.info("writing the examples in force as a new base, and counting them again")
        entries = self._applied([Base(journal_id=state.journal_id, settings=settings)])
        model = state.next_model
        assert model
        for bodies in in_commits(self._cache.ledger.base(shed_before_ms)):
            self._write(entries + self._applied(self._with_vectors(model, bodies)), partial=True)
            entries = []
        end = self._configured(model.settings, model.fingerprint)
        end.ends_base, end.weights = True, refit(model)
        record = state.model.tracker.record if state.model.settings == model.settings else None
        closing = self._applied([end, record] if record else [end])
        self._write(closing, state.progress.model_copy(update={"base": offset}))
        self._write_snapshot()

    def _write_snapshot(self) -> None:
        state = self._state
        self._snapshot_version, self._snapshot_time = state.version, time.monotonic()
        chunks = snapshots.outgoing(state, self._settings.topics.snapshots)
        try:  # twice the size, as the embedded broker writes to its write-ahead log, then its file
            self._broker.housekeeping.require_room(2 * sum(map(len, filter(None, chunks.values))))
        except BrokerError as error:
            log.warning("no snapshot was written, so starting will be slower: %s", error)
            return
        self._writer.commit(chunks)
        self._gauges.snapshot_written(now_ms())
        log.info("wrote a snapshot of version %d", state.version)
        warn_of_unused_names(state.model.settings, state.model.classes)

    def _is_compaction_due(self, keep_ms: float) -> bool:
        if self._compact_at_ms is None:
            topic = self._settings.topics.journal
            oldest, _ = next(journal.scan(self._broker, topic))
            based_ms = journal.start_of(self._broker, topic).written_ms
            self._compact_at_ms = max(
                oldest.timestamp_ms + keep_ms, based_ms + keep_ms / _COMPACTIONS
            )
        return now_ms() > self._compact_at_ms

    def _compact(self, request: Record | None, control: Compact) -> None:
        """Delete old records. Trim other topics first, to free space for rewriting the journal."""
        broker, settings, mark = self._broker, self._settings, self._cache.bookmark
        self._compact_at_ms = now_ms() + 1000 * (settings.learner.keep_history or 0) / _COMPACTIONS
        read = mark.feedback.positions | (mark.messages.positions if settings.learner.index else {})
        with self._reporting(request, "compact did not delete all the old history"):
            if control.drop_reader:
                broker.housekeeping.keep_for(control.drop_reader, {})
            for trim in retention.trims(broker, settings, control):
                if trim.unread:
                    log.warning("%s", retention.why_kept(trim))
                topic, offset = trim.topic, trim.offset
                promised = offset if control.offsets is None else control.offsets.get(topic, 0)
                broker.delete_before(
                    (topic, 0), min(offset, promised, read.get((topic, 0), offset))
                )
            self._give_up_history(control.before_ms)
            with suppress(BrokerError):  # not essential: this only wipes traces of deleted records
                broker.housekeeping.scrub()
            log.info("compact is done")

    def _erase(self, request: Record, control: Erase) -> None:
        broker, settings = self._broker, self._settings
        reading = settings.input.for_model(self._state.model.settings)
        is_erased = retention.erasure_test(settings, reading, set(control.hashes))
        consequence = "the messages are unlearned, but their text is still stored"
        with self._reporting(request, consequence):
            topics = retention.topics_with_text(broker, settings)
            broker.housekeeping.erase(topics, is_erased, ERASED_RECORD)
            self._give_up_history()
            broker.housekeeping.scrub()
            log.info("erase is done")
        with self._reporting(request, consequence):
            self._cache.wipe_deleted()

    def _give_up_history(self, before_ms: int | None = None) -> None:
        """Write all the examples to the journal again, and delete the snapshots from before that.

        Then delete the journal's earlier entries: all of them, or only those before `before_ms`.
        """
        broker, topics = self._broker, self._settings.topics
        broker.housekeeping.require_room(2 * self._cache.ledger.base_size())
        [older_snapshots] = broker.ends(topics.snapshots).items()
        self._write_base(self._state.model.settings, math.inf if before_ms is None else before_ms)
        broker.delete_before(*older_snapshots)
        cut = self._state.progress.base
        if before_ms is not None:
            # Keep the last entry before `before_ms`, to mark the oldest model version that remains.
            cut = min(cut, journal.entry_before(broker, topics.journal, before_ms).offset)
        if cut > journal.first_offset(broker, topics.journal):
            broker.delete_before((topics.journal, 0), cut)

    @contextmanager
    def _reporting(self, request: Record | None, consequence: str) -> Iterator[None]:
        """Log a lack of rights or disk space, write a dead letter for any request, and go on."""
        try:
            yield
        except Fenced, Interrupted:
            raise
        except BrokerError as error:
            if self._is_writing:
                raise
            log.warning("%s: %s", consequence, error)
            if request:
                refusal = BadRecord("not_deleted", f"{consequence}: {error}")
                self._write([], None, [(request, refusal)])
