"""The health checks on the Overview page. Each gives a finding, and advice if it fails."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from consumers.brokers.base import Broker, BrokerError, Interrupted, Positions
from consumers.brokers.ranges import first_record, group_positions
from consumers.heartbeat import learner_running
from consumers.journal import Progress, feedback_read
from consumers.monitor import lag
from consumers.server.backend import Backend
from consumers.server.console.overview import Letter, totals
from consumers.server.console.traffic import Bar
from consumers.teacher.usage import usage_today
from consumers.times import DAY_MS

_MINUTE_MS = 60_000
_QUIET_MINUTES = 10
_REFUSED_MINUTES, _REFUSED_SHARE = 5, 0.05
# After a drift alarm, the model has recovered if its recent accuracy and share of messages answered
# are each at most this far below their overall values.
_RECOVERED_WITHIN = 0.02


class Check(NamedTuple):
    state: Literal["failed", "unknown", "passed"]
    finding: str
    advice: str = ""


def run(
    broker: Broker, backend: Backend, letters: Sequence[Bar[Letter]] | None, now_ms: int
) -> list[Check]:
    """Make every check, and list the worst first. `letters` counts dead letters by the minute."""
    settings, progress = backend.settings, backend.state.progress
    topics = settings.topics

    def has_waited(topic: str, read: Positions, allowed_s: float = 0) -> bool:
        """Tell whether an unread record has waited for a minute more than `allowed_s`."""
        due = broker.offsets_at(topic, now_ms - _MINUTE_MS - int(1000 * allowed_s))
        # Comparing offsets is not enough: on Kafka, an unread offset may be a transaction marker.
        return first_record(broker, read, due) is not None

    def teacher() -> Check:
        its = settings.teacher
        if has_waited(its.topic, group_positions(broker, its.group, its.topic), its.max_wait):
            advice = "Start `stream-nb teacher`. If it is running, look at its log."
            return Check("failed", "Messages have waited too long for the teacher", advice)
        if usage_today(broker, its).calls >= its.calls_per_day:
            advice = (
                "Until midnight, UTC, messages that the model cannot answer get no label. Label "
                "some in Review, or raise `teacher.calls_per_day`."
            )
            return Check("failed", "The teacher's calls for today are spent", advice)
        return Check("passed", "The teacher has calls left, and no message is overdue for it")

    def model() -> Check:
        target, cut = backend.model.settings.precision, backend.model.tracker.cut
        is_silent = len(backend.model.classes) < 2 or (target and cut.confidence > 1)
        offered = settings.teacher.classes or backend.model.settings.labels or backend.model.classes
        if is_silent and settings.teacher.url and len(offered) > 1:
            return Check("passed", "The model is still learning, so messages go to the teacher")
        if len(backend.model.classes) < 2:
            advice = "It needs examples of two classes. Label a few messages in Review."
            return Check("failed", "The model cannot answer yet", advice)
        if target and is_silent:
            more = f"at least {cut.labels_needed} more" if cut.labels_needed else "more"
            advice = (
                f"It cannot yet be right {100 * target:g}% of the time. Label {more} in Review."
            )
            return Check("failed", "The model is giving no labels", advice)
        if target and cut.measured and cut.measured[2] < target:
            advice = "It answers fewer messages as it finds its mistakes. Label some in Review."
            return Check("failed", "Answers are right less often than the target", advice)
        return Check("passed", "The model is able to answer")

    def learner() -> Check:
        if (is_running := learner_running(broker, topics)) is False:
            advice = "New labels are kept, but not learned. Start `stream-nb learner`."
            return Check("failed", "No learner is running", advice)
        if has_waited(topics.feedback, feedback_read(broker, topics.feedback, progress)):
            advice = "It may be busy with a large import. If this lasts, look at its log."
            return Check("failed", "Labels have waited over a minute for the learner", advice)
        if is_running is None:
            advice = "Its heartbeat cannot be seen. `stream-nb check` lists the rights needed."
            return Check("unknown", "The learner could not be checked", advice)
        return Check("passed", "The learner is running, and is keeping up")

    def scorers() -> Check:
        scored = group_positions(broker, settings.scorer.group, topics.messages)
        if has_waited(topics.messages, scored):
            advice = "Start `stream-nb scorer`, or more of them."
            return Check("failed", "Messages have waited over a minute for their labels", advice)
        return Check("passed", "No message has waited over a minute for its label")

    def arrivals() -> Check:
        since = broker.offsets_at(topics.messages, now_ms - _QUIET_MINUTES * _MINUTE_MS)
        if first_record(broker, since, broker.ends(topics.messages, stable=True)):
            return Check("passed", f"Messages have come in the last {_QUIET_MINUTES} minutes")
        advice = f"If some were expected, look at the program that sends to `{topics.messages}`."
        return Check("failed", f"No message has come for {_QUIET_MINUTES} minutes", advice)

    def refusals() -> Check:
        if letters is None:
            advice = "The dead letters are still being counted, or this server may not read them."
            return Check("unknown", "Refused records could not be checked", advice)
        counts = totals(letters[-_REFUSED_MINUTES:])
        since_ms = (now_ms // _MINUTE_MS + 1 - _REFUSED_MINUTES) * _MINUTE_MS
        for name, topic in ("messages", topics.messages), ("labels", topics.feedback):
            count = sum(n for letter, n in counts.items() if letter.topic == topic)
            sent = count and lag(broker.offsets_at(topic, since_ms), broker.ends(topic))
            if count > _REFUSED_SHARE * sent:
                advice = (
                    f"{count:,} were refused in the last {_REFUSED_MINUTES} minutes. The reasons "
                    "are below, under Refused records. Mend what sends them."
                )
                return Check("failed", f"Many {name} are being refused", advice)
        return Check("passed", "Few or no records are being refused")

    checks = [learner, scorers, *[teacher] * bool(settings.teacher.url), refusals, model, arrivals]
    found = [*map(_made, checks), *_drift(progress, now_ms)]
    return sorted(found, key=lambda check: ("failed", "unknown", "passed").index(check.state))


def _made(check: Callable[[], Check]) -> Check:
    try:
        return check()
    except Interrupted:
        raise
    except BrokerError as error:
        advice = f"The broker said: {error}. `stream-nb check` lists the rights needed."
        return Check("unknown", f"The {check.__name__} could not be checked", advice)


def _drift(progress: Progress, now_ms: int) -> Iterator[Check]:
    """Fail if the learner saw accuracy or coverage fall in the last day, and it is still low."""
    if not progress.judged:
        return
    if now_ms - (progress.last_drift_ms or 0) > DAY_MS:
        yield Check("passed", "No fall in accuracy was detected in the last day")
        return
    answered = progress.judged / (progress.judged + progress.unanswered)
    for name, recent, usual in [
        ("Accuracy", progress.recent_accuracy, progress.right / progress.judged),
        ("The share answered", progress.recent_coverage, answered),
    ]:
        if recent is not None and recent < usual - _RECOVERED_WITHIN:
            advice = (
                f"It is {recent:.0%} on the latest labels, and {usual:.0%} on all of them. The "
                "messages may have changed. Label some in Review."
            )
            yield Check("failed", f"{name} has fallen", advice)
            return
    yield Check("passed", "There was a drift alarm in the last day, and the model has recovered")
