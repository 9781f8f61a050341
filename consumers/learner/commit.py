"""The learner's commits. Each is: apply to the model, commit to the broker, commit the cache.

If a step fails, the model and the cache's open transaction are thrown away with the connection,
and the next one starts from what the broker has.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from consumers import journal
from consumers.brokers.base import Broker, BrokerError, Fenced, Interrupted, Outgoing, Writer
from consumers.journal import Entry, Progress, snapshots
from consumers.journal.follower import Follower
from consumers.learner.decisions import Decisions
from consumers.learner.fencing import Tenure
from consumers.learner.store import Cache
from consumers.monitor import Gauges
from consumers.records import dead_letter
from consumers.settings import Settings
from consumers.times import now_ms
from stream_nb.drift import FallDetector
from stream_nb.labels import warn_of_unused_names

log = logging.getLogger(__name__)


class Committer:
    def __init__(
        self,
        settings: Settings,
        broker: Broker,
        writer: Writer,
        tenure: Tenure,
        follower: Follower,
        cache: Cache,
        gauges: Gauges,
    ) -> None:
        self._settings, self._broker, self._writer, self._tenure = settings, broker, writer, tenure
        self._state, self._cache, self.gauges, self._watch = follower.state, cache, gauges, Watch()
        self._snapshot_version, self._snapshot_time = 0, time.monotonic()
        if follower.snapshot:
            self._snapshot_version = follower.snapshot.version
            gauges.snapshot_written(follower.snapshot.created_ms)

    def commit(self, decisions: Decisions, message_offsets: dict[int, int] | None = None) -> None:
        """The cache is committed only with `message_offsets`, which say what its index holds."""
        state, topics = self._state, self._settings.topics
        changes, refused = decisions.take()
        reasons = Counter(error.reason for _, error in refused)
        entries = [Entry(seq, change) for seq, change in enumerate(changes, state.version + 1)]
        verdicts = state.apply_changes(changes, judge=True) if changes else []

        weighted = state.model.settings.weighted and bool(state.model.classes)
        if weighted and (state.model.fit_due or decisions.rolled_back):
            entries.append(self._applied(state.model.fit()))
        decisions.rolled_back = False
        if entries or refused or decisions.feedback_offsets != self._offsets():
            progress = state.progress.model_copy(
                update={
                    "topic": topics.feedback,
                    "offsets": dict(decisions.feedback_offsets),
                    "clock_ms": decisions.latest_ms,
                    "waiting": decisions.waiting,
                    "dropped": dict(reasons + Counter(state.progress.dropped)),
                }
            )
            self._watch.update(progress, verdicts)
            entries.append(self._applied(progress))
            self._write(entries, [dead_letter(*pair) for pair in refused])
            self.gauges.refused(reasons)

        if message_offsets is not None:
            mark = self._cache.bookmark
            mark.version, mark.journal_offset = state.version, state.offset
            mark.clock_ms, mark.message_offsets = decisions.clock_ms, message_offsets
            self._cache.commit()
        self.gauges.working(state)

    def check_alone(self) -> None:
        self._tenure.check(self._broker)
        self.gauges.working(self._state)

    def snapshot_if_due(self, closing: bool = False) -> None:
        learner, topic = self._settings.learner, self._settings.topics.snapshots
        entries = self._state.version - self._snapshot_version
        overdue = time.monotonic() - self._snapshot_time >= learner.snapshot_every
        if not entries or not (closing or overdue or entries >= learner.snapshot_every_entries):
            return
        self._writer.commit([snapshots.outgoing(self._state, topic)])
        self._snapshot_version, self._snapshot_time = self._state.version, time.monotonic()
        self.gauges.snapshot_written(now_ms())
        log.info("wrote a snapshot of version %d", self._state.version)
        warn_of_unused_names(self._state.model.settings, self._state.model.classes)
        try:
            snapshots.delete_old(self._broker, topic, learner.snapshots_kept)
        except (Fenced, Interrupted):
            raise
        except BrokerError as error:
            log.warning("old snapshots are piling up: %s", error)

    def _offsets(self) -> dict[int, int]:
        progress = self._state.progress
        return progress.offsets if progress.topic == self._settings.topics.feedback else {}

    def _applied(self, body: journal.Body) -> Entry:
        entry = Entry(self._state.version + 1, body)
        self._state.apply([entry])
        return entry

    def _write(self, entries: Sequence[Entry], dead_letters: list[bytes]) -> None:
        topics = self._settings.topics
        self._writer.commit(
            [
                Outgoing(topics.journal, list(map(journal.encode, entries))),
                Outgoing(topics.dead_letters, dead_letters),
            ]
        )
        self._state.offset = self._tenure.wrote(self._broker, len(entries))


_RECENT = 500  # labels, roughly
_QUIET = 1000  # labels after an alarm, in which the same fall raises no other


class Watch:
    def __init__(self) -> None:
        self._detector = FallDetector()
        self._quiet_until = 0

    def update(self, progress: Progress, verdicts: Iterable[bool]) -> None:
        detector, recent = self._detector, progress.recent_accuracy or 0.0
        judged, right = progress.judged, progress.right
        for verdict in verdicts:
            judged += 1
            right += verdict
            recent += (verdict - recent) / min(judged, _RECENT)
            before = detector.update(verdict)
            if before is not None and judged > self._quiet_until:
                log.warning("drift: accuracy on feedback has fallen from %.0f%%", 100 * before)
                progress.drift_alarms += 1
                progress.last_drift_ms = progress.clock_ms
                self._quiet_until = judged + _QUIET
        progress.judged, progress.right = judged, right
        progress.recent_accuracy = recent if judged else None
