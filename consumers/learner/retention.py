"""Deleting what `erase` and `compact` give up, once the journal has a base to stand on."""

import orjson

from consumers import journal
from consumers.brokers.base import Broker, Positions, Record
from consumers.brokers.embedded.broker import EmbeddedBroker
from consumers.brokers.ranges import group_positions, read_between
from consumers.journal import Progress, id_hash
from consumers.learner.erasure import ERASED_RECORD, is_about
from consumers.settings import Settings
from stream_nb.inputs.settings import InputSettings


def history_cut(broker: Broker, topic: str, before_ms: int) -> tuple[int, int]:
    """The offset and number of the last entry before a time, which is kept to mark that version."""
    end = broker.offsets_at(topic, before_ms).get((topic, 0), 0)
    found = ((record.offset, entry.seq) for record, entry in journal.backwards(broker, topic, end))
    return next(found, (0, 0))


def handled_before(
    broker: Broker, settings: Settings, progress: Progress, before_ms: int
) -> dict[str, int]:
    """For each topic that the embedded broker may trim, the first offset to keep.

    Kafka's topics have a retention of their own.
    """
    if not isinstance(broker, EmbeddedBroker):
        return {}
    topics = settings.topics
    unread = [group_positions(broker, settings.scorer.group, topics.messages)]
    unread += [broker.starts(topics.feedback) | progress.positions, progress.messages.positions]
    return {
        topic: min(old, *(positions.get(partition, old) for positions in unread))
        for topic in [*topics_with_text(settings), topics.labels]
        for partition, old in broker.offsets_at(topic, before_ms).items()
    }


def trim_topics(broker: Broker, settings: Settings, progress: Progress, before_ms: int) -> None:
    for topic, offset in handled_before(broker, settings, progress, before_ms).items():
        if offset > broker.starts(topic)[topic, 0]:
            broker.delete_before((topic, 0), offset)


def topics_with_text(settings: Settings) -> list[str]:
    topics = settings.topics
    routed = sorted(set(settings.output.routes.values()))
    return [topics.messages, topics.feedback, topics.dead_letters, *routed]


def _records_about(
    broker: Broker, settings: Settings, reading: InputSettings, hashes: set[str], starts: Positions
) -> dict[str, list[int]]:
    """By topic, the offsets of the records from `starts` on that are about any of some ids."""
    found: dict[str, list[int]] = {}
    origins = set()  # of which a dead letter may quote too little to show the id
    for topic in topics_with_text(settings):
        for records in read_between(broker, broker.starts(topic) | starts, broker.ends(topic)):
            for record in records:
                source, value = record.source, record.value
                if topic == settings.topics.dead_letters:
                    source, value = _quoted(record)
                if (
                    _origin(source, value) in origins
                    or id_hash(source) in hashes
                    or is_about(record._replace(value=value), reading, hashes)
                ):
                    origins.add(_origin(record.source, record.value))
                    found.setdefault(topic, []).append(record.offset)
    return found


def overwrite_erased(
    broker: Broker, settings: Settings, reading: InputSettings, hashes: set[str]
) -> None:
    """Kafka cannot do this. Dead letters go before the records by which they are found."""
    if not isinstance(broker, EmbeddedBroker):
        return
    ends = {p: end for topic in topics_with_text(settings) for p, end in broker.ends(topic).items()}
    for starts in {}, ends:  # a scorer can copy a message until it has been overwritten
        found = _records_about(broker, settings, reading, hashes, starts)
        for topic, offsets in reversed(found.items()):
            broker.overwrite(topic, offsets, ERASED_RECORD)


def _origin(source: str, value: bytes | None) -> tuple[str, str]:
    """A place alone would not do, since a topic that is made again has the same places."""
    return source, (value or b"")[:1000].decode(errors="replace")[:200]


def _quoted(letter: Record) -> tuple[str, bytes | None]:
    try:
        fields = orjson.loads(letter.value or b"")
        return str(fields["source"]), fields["value"].encode()
    except (ValueError, KeyError, TypeError, AttributeError):
        return letter.source, None
