"""Which label each message is judged against."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from consumers.journal import Example, Parts
from consumers.replay.published import Published
from consumers.replay.timeline import Message, Timeline
from stream_nb.labels import fold_label


@dataclass
class LabelCounts:
    """Counts of messages."""

    labelled: int = 0
    repeats: int = 0  # labelled, but judged on their first delivery only
    foreseen: int = 0  # labelled, but not judged, since the model had been told
    published: int = 0  # judged, and a label was published for them
    contradicted: int = 0  # and the final label is another
    published_late: int = 0  # after its feedback was sent


def own_example(examples: dict[str, Example], source: str, parts: Parts) -> Example | None:
    """Of an id's examples, the one that is certainly about this message."""
    alike = (example for example in examples.values() if example.parts == parts)
    return examples.get(source) or next(alike, None)


def settle(
    timeline: Timeline, examples_of: Callable[[str], dict[str, Example]], published: Published
) -> LabelCounts:
    """Put each message's final label on the timeline."""
    counts = LabelCounts()

    def truths() -> Iterator[tuple[int, str]]:
        for message in timeline.messages():
            example = _example(message, examples_of(message.id))
            if example is None or (label := example.label_given) is None:
                continue
            counts.labelled += 1
            if message.repeat:
                counts.repeats += 1
            elif message.foreseen:
                counts.foreseen += 1
            else:
                answer, answered_ms = published.label_and_time(message.source)
                if answer is not None:
                    counts.published += 1
                    counts.contradicted += fold_label(answer) != fold_label(label)
                    counts.published_late += answered_ms > example.record_ts
                yield message.number, label

    timeline.add_truths(truths())
    return counts


def _example(message: Message, examples: dict[str, Example]) -> Example | None:
    # Forgetting does not make a label untrue.
    examples = {key: e for key, e in examples.items() if e.parts and e.label_given is not None}
    if own := own_example(examples, message.source, message.parts):
        return own
    # Feedback may bring its own wording of the text. Then only the id and the order tie the two.
    reworded = examples.get("")
    if reworded and not (reworded.joined or reworded.seed or message.shared):
        return reworded if reworded.record_ts >= message.time_ms else None
    return None
