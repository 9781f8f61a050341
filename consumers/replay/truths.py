"""Finding each replayed message's true label, against which the model's answer is judged."""

from collections.abc import Iterator
from dataclasses import dataclass

from consumers.journal import Example, Parts, Vote
from consumers.journal.ledger import Ledger
from consumers.replay.published import Published
from consumers.replay.timeline import Arrival, Timeline
from stream_nb.labels import fold_label


@dataclass
class LabelCounts:
    """How many messages had a final label, and how many count in the figures (are "judged")."""

    labelled: int = 0
    repeats: int = 0  # labelled, but not judged, since the same message had come before
    foreseen: int = 0  # labelled, but not judged, since the model had learned the label first
    published: int = 0  # judged, and the scorer had published a label for the message
    contradicted: int = 0  # published with a label other than the final one
    published_late: int = 0  # the model's answer was published after the true label was sent


def own_example(examples: dict[str, Example], source: str, parts: Parts) -> Example | None:
    """Pick the example with the message's content, or failing that, with its `source` offset."""
    alike = [example for example in examples.values() if example.parts == parts]
    return next(iter(alike or [e for e in examples.values() if e.source == source]), None)


def settle(timeline: Timeline, ledger: Ledger, published: Published) -> LabelCounts:
    """Put each message's final label on the timeline."""
    counts = LabelCounts()

    def truths() -> Iterator[tuple[int, str]]:
        for message in timeline.messages():
            vote = _final_vote(message, ledger.of(message.id))
            if vote is None or (label := vote.label) is None:
                continue
            counts.labelled += 1
            if message.repeat:
                counts.repeats += 1
            elif message.foreseen:
                counts.foreseen += 1
            else:
                answer, _, answered_ms = published.find(message.source)
                if answer is not None:
                    counts.published += 1
                    counts.contradicted += fold_label(answer) != fold_label(label)
                    counts.published_late += answered_ms > vote.record_ts
                yield message.number, label

    timeline.add_truths(truths())
    return counts


def _final_vote(message: Arrival, examples: dict[str, Example]) -> Vote | None:
    """Find a message's final label. One from a program, such as the teacher, does not count."""
    examples = {key: e for key, e in examples.items() if e.parts and not e.vote.machine}
    if own := own_example(examples, message.source, message.parts):
        return own.vote
    # Feedback may give the message's id with an edited text. Accept such feedback only if it came
    # after the message, is not a starting example, names no offset, and the id is unique.
    reworded = examples.get("")
    if reworded and not (reworded.source or reworded.vote.seed or message.shared):
        return reworded.vote if reworded.vote.record_ts >= message.time_ms else None
    return None
