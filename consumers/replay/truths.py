"""Which label each message is judged against."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from consumers.journal import Example
from consumers.learner.store import Parts
from consumers.replay.published import Published
from consumers.replay.tape import Message, Tape
from stream_nb.settings import fold_label


@dataclass
class Census:
    """Counts of messages."""

    labelled: int = 0
    repeats: int = 0  # labelled, but judged on their first delivery only
    foreseen: int = 0  # labelled, but not judged, since the model had been told
    published: int = 0  # judged, and a label was published for them
    contradicted: int = 0  # and the final label is another
    published_late: int = 0  # after its feedback was sent


def own_example(examples: dict[str, Example], source: str, parts: Parts) -> Example | None:
    """Of an id's examples, the one that is certainly about this message."""
    alike = (example for example in examples.values() if (example.text, example.headers) == parts)
    return examples.get(source) or next(alike, None)


def settle(
    tape: Tape, final_examples: Callable[[str], dict[str, Example]], published: Published
) -> Census:
    """Put each message's final label on the tape."""
    census = Census()

    def truths() -> Iterator[tuple[int, str]]:
        for message in tape.messages():
            example = _example(message, final_examples(message.id))
            if example is None or example.label is None:
                continue
            census.labelled += 1
            if message.repeat:
                census.repeats += 1
            elif message.foreseen:
                census.foreseen += 1
            else:
                said, said_ms = published.label_and_time(message.source)
                if said is not None:
                    census.published += 1
                    census.contradicted += fold_label(said) != fold_label(example.label)
                    census.published_late += said_ms > example.record_ts
                yield message.number, example.label

    tape.add_truths(truths())
    return census


def _example(message: Message, examples: dict[str, Example]) -> Example | None:
    if own := own_example(examples, message.source, message.parts):
        return own
    # Feedback may bring its own wording of the text. Then only the id and the order tie the two.
    reworded = examples.get("")
    if reworded and not (reworded.joined or reworded.seed or message.shared):
        return reworded if reworded.record_ts >= message.time_ms else None
    return None
