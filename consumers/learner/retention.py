"""Finding what `compact` and `erase` delete. The commands' previews use the same functions."""

from collections.abc import Callable

import orjson

from consumers.brokers.base import Broker, Record, Trim
from consumers.controls import Compact
from consumers.erasure import is_about
from consumers.fields import KEPT
from consumers.journal import id_hash
from consumers.settings import Settings
from stream_nb.inputs.settings import InputSettings


def topics_with_text(broker: Broker, settings: Settings) -> list[str]:
    """List the topics that may hold message texts, including those of routes no longer in use."""
    topics = settings.topics
    written = broker.housekeeping.outputs(settings.scorer.group, topics.journal)
    written += [settings.teacher.topic] if settings.teacher.url else []
    copies = sorted({*written, *settings.output.routes.values()} - set(topics.by_role.values()))
    return [topics.messages, topics.feedback, topics.labels, topics.dead_letters, *copies]


def trims(broker: Broker, settings: Settings, request: Compact) -> list[Trim]:
    """Find each topic's records that are older than `request.before_ms` and that no reader needs.

    The learner's position is ignored, as it will have read all older records when it compacts.
    """
    topics = topics_with_text(broker, settings)
    ignored = settings.learner.transactional_id, request.drop_reader
    found = (broker.housekeeping.trim_before(topic, request.before_ms, ignored) for topic in topics)
    return [trim for trim in found if trim]


def why_kept(trim: Trim) -> str:
    return (
        f"{trim.unread:,} older records stay in {trim.topic}, since {trim.reader} has yet to read "
        f"them. If it has gone for good, run `compact` with --drop-reader {trim.reader}"
    )


def erasure_test(
    settings: Settings, reading: InputSettings, hashes: set[str]
) -> Callable[[Record], bool]:
    """Return a function that tells whether a record is about an erased id.

    Call that function on dead letters last. A dead letter quotes only the start of the refused
    record, which may lack the id, so it is also matched against the records found earlier.
    """
    originals = set()

    def is_erased(record: Record) -> bool:
        source, value = record.source, record.value
        if record.topic == settings.topics.labels:
            id = (record.key or b"").decode(errors="replace")
            return KEPT in (value or b"") and id_hash(id) in hashes
        if record.topic == settings.topics.dead_letters:
            source, value = _quoted(record)
        # A recreated topic reuses its offsets, so identify a record by its value as well.
        identity = source, (value or b"")[:1000].decode(errors="replace")[:200]
        if id_hash(source) in hashes or is_about(record._replace(value=value), reading, hashes):
            originals.add(identity)
        return identity in originals

    return is_erased


def _quoted(letter: Record) -> tuple[str, bytes | None]:
    try:
        fields = orjson.loads(letter.value or b"")
        return str(fields["source"]), fields["value"].encode()
    except ValueError, KeyError, TypeError, AttributeError:
        return letter.source, None
