"""Tracking accuracy and coverage on people's labels, and raising a drift alarm if either falls.

Each label is compared with the answer that the model gave before learning it.
"""

import logging
from collections.abc import Iterable

from consumers.journal import Body, Change, Progress
from consumers.teacher.settings import NAME
from stream_nb.drift import FallDetector

log = logging.getLogger(__name__)

_RECENT = 500  # roughly how many of the latest labels the recent figures cover
_QUIET = 1000  # labels after a drift alarm during which no other is raised


class AccuracyTracker:
    """Updates accuracy and coverage in `Progress`, and logs a drift alarm when either falls."""

    def __init__(self) -> None:
        self._detectors = {"accuracy": FallDetector(), "coverage": FallDetector()}
        self._quiet_until = 0

    def update(self, progress: Progress, verdicts: Iterable[bool | None], clock_ms: int) -> None:
        """Count verdicts: whether each answer was right, or None where the model gave none."""
        judged, right, unanswered = progress.judged, progress.right, progress.unanswered
        accuracy, coverage = progress.recent_accuracy or 0.0, progress.recent_coverage
        for verdict in verdicts:
            answered = verdict is not None
            judged, unanswered = judged + answered, unanswered + (not answered)
            coverage = 1.0 if coverage is None else coverage
            coverage += (answered - coverage) / min(judged + unanswered, _RECENT)
            outcomes = {"coverage": answered}
            if verdict is not None:
                right += verdict
                accuracy += (verdict - accuracy) / min(judged, _RECENT)
                outcomes["accuracy"] = verdict
            for name, outcome in outcomes.items():
                before = self._detectors[name].update(outcome)
                if before is not None and judged + unanswered > self._quiet_until:
                    log.warning("drift: %s on feedback has fallen from %.0f%%", name, 100 * before)
                    progress.drift_alarms += 1
                    progress.last_drift_ms = clock_ms
                    self._quiet_until = judged + unanswered + _QUIET
        progress.judged, progress.right, progress.unanswered = judged, right, unanswered
        progress.recent_accuracy = accuracy if judged else None
        progress.recent_coverage = coverage


def count_reviews_of_teacher(progress: Progress, entries: Iterable[Body]) -> None:
    """Count journal entries in which a person's label replaces one from the teacher (an LLM)."""
    for entry in entries:
        if isinstance(entry, Change) and entry.before and entry.after:
            old, new = entry.before.vote, entry.after.vote
            if old.machine and old.by == NAME and new.is_persons:
                progress.teacher_reviewed += 1
                progress.teacher_overruled += old.label != new.label
