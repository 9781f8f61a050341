"""The learner's commits. Each is: apply to the model, commit to the broker, commit the cache.

If a step fails, the model and the cache's open transaction are thrown away with the connection,
and the next one starts from what the broker has.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from consumers import journal
from consumers.brokers.base import (
    Broker,
    BrokerError,
    Fenced,
    Interrupted,
    Outgoing,
    Positions,
    Writer,
)
from consumers.journal import Entry, Progress, snapshots
from consumers.journal.follower import Follower
from consumers.journal.state import refit
from consumers.learner.cache import Cache
from consumers.learner.decisions import Decided
from consumers.learner.fencing import Fence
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
        fence: Fence,
        follower: Follower,
        cache: Cache,
        gauges: Gauges,
    ) -> None:
        self._settings, self._broker, self._writer, self._fence = settings, broker, writer, fence
        self._state, self._cache, self._gauges = follower.state, cache, gauges
        self._accuracy = AccuracyTracker()
        self._snapshot_version, self._snapshot_time = 0, time.monotonic()
        if follower.snapshot:
            self._snapshot_version = follower.snapshot.version
            gauges.snapshot_written(follower.snapshot.created_ms)

    def commit(self, decided: Decided, positions: Positions) -> None:
        state, topics, mark = self._state, self._settings.topics, self._cache.bookmark
        reasons = Counter(error.reason for _, error in decided.refused)
        entries = [Entry(*numbered) for numbered in enumerate(decided.changes, state.version + 1)]
        verdicts = state.apply_changes(decided.changes, judge=True) if entries else []
        if (state.model.fit_due or decided.refit) and (weights := refit(state.model)):
            entries.append(self._applied(weights))
        feedback = {p: offset for p, offset in positions.items() if p[0] == topics.feedback}
        if entries or reasons or feedback != state.progress.positions:
            progress = state.progress.model_copy(
                update={
                    "topic": topics.feedback,
                    "offsets": {number: offset for (_, number), offset in feedback.items()},
                    "clock_ms": decided.clock_ms,
                    "waiting": decided.waiting,
                    "dropped": dict(reasons + Counter(state.progress.dropped)),
                }
            )
            self._accuracy.update(progress, verdicts)
            entries.append(self._applied(progress))
            self._write(entries, [dead_letter(*pair) for pair in decided.refused])
            self._gauges.refused(reasons)
        mark.version, mark.journal_offset = state.version, state.offset
        mark.clock_ms, mark.progress = decided.clock_ms, state.progress
        mark.message_offsets = {p[1]: at for p, at in positions.items() if p[0] == topics.messages}
        self._cache.commit()
        self._gauges.working(state)

    def check_alone(self) -> None:
        self._fence.check(self._broker)
        self._gauges.working(self._state)

    def snapshot_if_due(self, closing: bool = False) -> None:
        learner, topic = self._settings.learner, self._settings.topics.snapshots
        entries = self._state.version - self._snapshot_version
        overdue = time.monotonic() - self._snapshot_time >= learner.snapshot_every
        if not entries or not (closing or overdue or entries >= learner.snapshot_every_entries):
            return
        self._writer.commit([snapshots.outgoing(self._state, topic)])
        self._snapshot_version, self._snapshot_time = self._state.version, time.monotonic()
        self._gauges.snapshot_written(now_ms())
        log.info("wrote a snapshot of version %d", self._state.version)
        warn_of_unused_names(self._state.model.settings, self._state.model.classes)
        try:
            snapshots.delete_old(self._broker, topic, learner.snapshots_kept)
        except (Fenced, Interrupted):
            raise
        except BrokerError as error:
            log.warning("old snapshots are piling up: %s", error)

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
        self._state.offset = self._fence.wrote(self._broker, len(entries))


_RECENT = 500  # labels, roughly
_QUIET = 1000  # labels after an alarm, in which the same fall raises no other


class AccuracyTracker:
    """Accuracy on labels that were scored before they were learned, and alarms when it falls."""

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
