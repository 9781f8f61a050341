"""Bringing a cache level with the journal, and finding where to read on. Replay does so too."""

import logging

from consumers import journal
from consumers.brokers.base import Broker, Positions
from consumers.brokers.ranges import first_record, warn_if_overtaken
from consumers.journal import Change, Progress
from consumers.learner.cache import Cache
from consumers.settings import Settings

log = logging.getLogger(__name__)


def resume(
    broker: Broker, settings: Settings, cache: Cache, end: int | None = None
) -> tuple[Positions, Progress]:
    """Where the messages and the feedback stood at an offset of the journal, or at its end."""
    topics, mark = settings.topics, cache.bookmark
    fill_ledger(broker, topics.journal, cache, end)
    progress = mark.progress
    feedback = _within(broker, topics.feedback, progress.positions)
    mark.clock_ms = max(mark.clock_ms, progress.clock_ms)
    if mark.message_offsets:
        reached = {(topics.messages, p): offset for p, offset in mark.message_offsets.items()}
        return _within(broker, topics.messages, reached) | feedback, progress
    # A new index starts as far back as unread feedback could need.
    ends = broker.ends(topics.feedback, stable=True)
    unread = [first_record(broker, feedback, {partition: end}) for partition, end in ends.items()]
    times = [record.timestamp_ms for record in unread if record]
    times += [progress.clock_ms] if progress.clock_ms else []
    since_ms = min(times, default=0) - int(settings.learner.keep_messages * 1000)
    return broker.offsets_at(topics.messages, max(0, since_ms)) | feedback, progress


def fill_ledger(broker: Broker, topic: str, cache: Cache, end: int | None = None) -> None:
    mark = cache.bookmark
    for entries, offset in journal.read(broker, topic, mark.journal_offset, mark.version, end):
        for _, body in entries:
            if isinstance(body, Change):
                cache.ledger.write(body)
            elif isinstance(body, Progress):
                mark.progress = body
        mark.version, mark.journal_offset = mark.version + len(entries), offset
        cache.commit()


def _within(broker: Broker, topic: str, wanted: Positions) -> Positions:
    """Reading anything twice is harmless, so a position that is gone becomes the first there is."""
    positions, ends = broker.starts(topic), broker.ends(topic)
    for partition, first in positions.items():
        offset = wanted.get(partition, first)
        warn_if_overtaken(partition, offset, first)
        if offset > ends[partition]:
            log.warning("%s is shorter than it was; reading it from its start", topic)
        else:
            positions[partition] = max(offset, first)
    return positions
