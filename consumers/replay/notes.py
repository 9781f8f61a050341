"""The notes that a replay prints with its figures, such as on what retention has removed."""

from collections.abc import Iterator

from consumers.brokers.base import Broker, Positions
from consumers.replay.origin import Origin
from consumers.replay.simulation import TimeRange
from consumers.replay.truths import LabelCounts
from consumers.settings import Topics
from consumers.times import iso
from stream_nb.evaluation.metrics import Metrics
from stream_nb.evaluation.run import changes_note

_MANY_UNTRAINED = 0.05


def on_retention(
    origin: Origin, topics: Topics, period: TimeRange, starts: Positions, with_labels: bool
) -> Iterator[str]:
    broker = origin.broker
    if origin.late:
        yield (
            f"Part of the range is no longer in {topics.feedback} or the journal, so the replay "
            f"starts at {iso(period.since_ms)}, from the model that the journal had by then."
        )
    if any(starts[p] > origin.progress.positions.get(p, 0) for p in broker.starts(topics.feedback)):
        yield f"Retention has removed feedback from {topics.feedback} that was never learned."
    for topic in [topics.messages] + [topics.labels] * with_labels:
        if _cut_at(broker, topic, broker.offsets_at(topic, period.since_ms)):
            yield (
                f"Retention has removed records of {topic} up to a point inside the range; only "
                "what is left is replayed."
            )
        elif topic == topics.messages and _cut_at(broker, topic, starts):
            yield (
                f"Retention has removed records of {topic} from before the range. Feedback that "
                "names one of them only by its id is not learned here."
            )


def on_settings(origin: Origin, period: TimeRange) -> Iterator[str]:
    earlier = origin.settings
    for settings, time_ms, _ in origin.changes:
        if time_ms < period.until_ms:
            change = changes_note("the journal", earlier.differences(settings))
            yield f"At {iso(time_ms)} {change}"
        earlier = settings


def on_feedback(counts: LabelCounts, messages: int, comparing: bool) -> Iterator[str]:
    if not counts.labelled:
        yield "No message in the range has feedback." if messages else "The range has no messages."
    if counts.foreseen:
        yield (
            f"{counts.foreseen:,} messages are not judged, because their labels had been learned "
            "before they came."
        )
    if counts.repeats:
        yield f"{counts.repeats:,} repeats of a labelled message are not judged again."
    if is_biased(counts):
        remedy = "--disagreements FILE.csv" if comparing else "--against and --disagreements"
        yield (
            f"Feedback contradicts {counts.contradicted / counts.published:.0%} of the published "
            "labels that it is about, so it looks like reports of mistakes. Such a sample "
            "understates accuracy and favours any change. For a fair comparison, label the "
            f"messages on which two configurations differ: get them with {remedy}."
        )


def on_published(counts: LabelCounts, missing: int) -> Iterator[str]:
    if missing:
        yield f"{missing:,} judged messages have no label record, which counts as no answer."
    if counts.published_late:
        yield (
            f"{counts.published_late:,} labels were published after their feedback was sent, as "
            "with a backlog, so the scorer may already have known the answer."
        )


def on_untrained(metrics: Metrics) -> Iterator[str]:
    if metrics.untrained > _MANY_UNTRAINED * metrics.judged:
        yield (
            f"{metrics.untrained:,} of the {metrics.judged:,} judged messages came before the "
            "model had learned two classes, so they got no answer, which counts as wrong. `status` "
            "scores each label when it arrives instead. To see what the labels are worth: "
            "stream-nb examples | stream-nb evaluate --folds 10 -"
        )


def is_biased(counts: LabelCounts) -> bool:
    """Tell whether the feedback looks like reports of mistakes, rather than a fair sample."""
    return counts.contradicted > counts.published / 2


def _cut_at(broker: Broker, topic: str, positions: Positions) -> bool:
    """Tell whether retention has deleted every record before the position, in any partition."""
    return any(0 < first >= positions[p] for p, first in broker.starts(topic).items())
