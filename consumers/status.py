"""`status`: the state of a pipeline, read from the broker alone."""

from collections import Counter
from typing import Any

import orjson
from msgspec.structs import asdict

from consumers.brokers.base import Broker, if_allowed
from consumers.brokers.ranges import group_positions, read_between
from consumers.heartbeat import learner_running
from consumers.journal import feedback_read, snapshots
from consumers.journal.follower import current_state
from consumers.journal.state import JournalState
from consumers.monitor import lag
from consumers.settings import Settings
from consumers.teacher import deferred
from consumers.teacher.usage import usage_today
from consumers.times import iso, now_ms
from stream_nb import terminal
from stream_nb.core import Model

_RECENT_DEAD_LETTERS = 10_000  # how many of each partition's last offsets are read
_RATE_WINDOW_S = 60


def model_status(model: Model, version: int | None) -> dict[str, Any]:
    classes = {str(label): count for label, count in model.class_counts.items()}
    found = {"model_version": version, "classes": classes, "features": model.n_features}
    return found | {"precision": _precision(model)}


def _precision(model: Model) -> dict[str, Any] | None:
    if not model.settings.precision:
        return None
    cut = model.tracker.cut
    return {
        "target": model.settings.precision,
        "cut": cut.confidence if cut.confidence <= 1 else None,
        "labels_needed": cut.labels_needed,
        "coverage": cut.coverage,
        "measured": cut.measured and cut.measured[0],
        "interval": cut.measured and cut.measured[1:],
    }


def status(broker: Broker, settings: Settings, state: JournalState | None = None) -> dict[str, Any]:
    topics, now = settings.topics, now_ms()
    state = state or current_state(broker, topics)
    progress = state.progress
    snapshot = next(snapshots.newest_first(broker, topics.snapshots), None)
    scored = group_positions(broker, settings.scorer.group, topics.messages)
    learned = feedback_read(broker, topics.feedback, progress)
    scored_labels = progress.judged + progress.unanswered

    def per_second(topic: str) -> float:
        ends = broker.ends(topic)
        then = broker.offsets_at(topic, now - 1000 * _RATE_WINDOW_S) if ends else {}
        return lag(then, ends) / _RATE_WINDOW_S

    return {
        "broker": broker.description,
        "learner_running": learner_running(broker, topics),
        **model_status(state.model, state.version),
        "messages": {
            "per_second": per_second(topics.messages),
            "lag": lag(scored, broker.ends(topics.messages)),
        },
        "feedback": {
            "per_second": per_second(topics.feedback),
            "lag": lag(learned, broker.ends(topics.feedback)),
            "waiting": progress.waiting,
            "dropped": progress.dropped,
            "judged": progress.judged,
            "accuracy": progress.right / progress.judged if progress.judged else None,
            "recent_accuracy": progress.recent_accuracy,
            "unanswered": progress.unanswered,
            "coverage": progress.judged / scored_labels if scored_labels else None,
            "recent_coverage": progress.recent_coverage,
        },
        "teacher": teacher_status(broker, settings, state) if settings.teacher.url else None,
        "drift": {
            "alarms": progress.drift_alarms,
            "last": progress.last_drift_ms and iso(progress.last_drift_ms),
        },
        "snapshot": snapshot
        and {
            "version": snapshot.manifest.version,
            "bytes": snapshot.manifest.size,
            "age_s": (now - snapshot.manifest.created_ms) / 1000,
        },
        "recent_dead_letters": _dead_letters(broker, topics.dead_letters),
    }


def teacher_status(broker: Broker, settings: Settings, state: JournalState) -> dict[str, Any]:
    return {
        "answered_by_model": state.model.tracker.cut.coverage,
        "lag": deferred.waiting(broker, settings),
        **asdict(usage_today(broker, settings.teacher)),
        "calls_per_day": settings.teacher.calls_per_day,
        "reviewed": state.progress.teacher_reviewed,
        "overruled": state.progress.teacher_overruled,
    }


def _dead_letters(broker: Broker, topic: str) -> dict[str, int] | None:
    """Count the recent dead letters by reason, or return None if we may not read them."""
    reasons: Counter[str] = Counter()
    with if_allowed():
        starts, ends = broker.starts(topic), broker.ends(topic, stable=True)
        recent = {p: max(starts[p], end - _RECENT_DEAD_LETTERS) for p, end in ends.items()}
        for records in read_between(broker, recent, ends):
            reasons.update(_reason(record.value) for record in records)
        return dict(reasons)
    return None


def _reason(letter: bytes | None) -> str:
    try:
        return str(orjson.loads(letter or b"")["reason"])
    except ValueError, KeyError, TypeError:
        return "written by another program"


def _accuracy_rows(feedback: dict[str, Any]) -> dict[str, str]:
    judged, labels = feedback["judged"], feedback["judged"] + feedback["unanswered"]
    rows = {"accuracy": "no feedback has been judged yet"}
    if judged:
        which = (
            f"the {judged:,} that it answered"
            if judged < labels
            else terminal.counted(labels, "label")
        )
        rows["accuracy"] = (
            f"{feedback['recent_accuracy']:.1%} lately, {feedback['accuracy']:.1%} on {which}, "
            "each scored before it was learned"
        )
    if feedback["recent_coverage"] is not None:
        rows["coverage"] = (
            f"{feedback['recent_coverage']:.1%} lately, {feedback['coverage']:.1%} of the "
            f"{labels:,} labelled messages"
        )
    return rows


def _precision_rows(precision: dict[str, Any] | None) -> dict[str, str]:
    if precision is None:
        return {}
    if needed := precision["labels_needed"]:
        cut = f"nothing is answered until {needed:,} more labels have come"
    elif precision["cut"] is None:
        cut = "nothing is answered, as no confidence is right that often yet"
    else:
        cut = f"an answer needs a confidence of {precision['cut']:.3f}"
    rows = {"precision": f"the target is {precision['target']:.1%}, so {cut}"}
    if precision["coverage"] is not None:
        rows["  answered"] = f"{precision['coverage']:.1%} of recent messages"
    rows["  measured"] = "no answer has been labelled yet"
    if precision["measured"] is not None:
        low, high = precision["interval"]
        rows["  measured"] = f"{precision['measured']:.1%} (95% interval {low:.1%} to {high:.1%})"
    return rows


def _teacher_rows(teacher: dict[str, Any] | None) -> dict[str, str]:
    rows = {
        "teacher": "{calls:,} of {calls_per_day:,} calls and {tokens:,} tokens today; lag {lag:,}",
        "  spot checks": "it agreed with the model on {agreed:,} of {spot_checks:,} today",
        "  overruled": "people changed {overruled:,} of the {reviewed:,} labels that they reviewed",
    }
    return {name: row.format_map(teacher) for name, row in rows.items()} if teacher else {}


def show(found: dict[str, Any]) -> None:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"

    def flow(topic: dict[str, Any]) -> str:
        return f"{topic['per_second']:,.1f} a second over the last minute; lag {topic['lag']:,}"

    feedback, drift, snapshot = found["feedback"], found["drift"], found["snapshot"]
    dead_letters = found["recent_dead_letters"]
    learner = {True: "running", False: "not running", None: "its heartbeat cannot be seen"}
    rows = {
        "learner": learner[found["learner_running"]],
        "model": f"version {found['model_version']:,}, {found['features']:,} features",
        "examples": listed(found["classes"]),
        "messages": flow(found["messages"]),
        "feedback": flow(feedback),
        "  waiting": f"{feedback['waiting']:,}",
        "  dropped": listed(feedback["dropped"]),
        **_accuracy_rows(feedback),
        **_precision_rows(found["precision"]),
        **_teacher_rows(found["teacher"]),
        "drift alarms": f"{drift['alarms']}, the last at {drift['last']}"
        if drift["last"]
        else "none",
        "snapshot": "none"
        if snapshot is None
        else f"version {snapshot['version']:,}, {snapshot['bytes'] / 1e6:.1f} MB, "
        f"{snapshot['age_s']:,.0f} s old",
        "dead letters": "no right to read them" if dead_letters is None else listed(dead_letters),
    }
    terminal.console().print(terminal.table(["broker", found["broker"]], rows.items(), text=2))
