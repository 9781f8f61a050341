"""Bringing the learner's cache up to date with the journal and the messages, when it starts."""

import logging
from bisect import bisect_right
from collections.abc import Callable
from contextlib import closing
from itertools import batched

from consumers import journal
from consumers.brokers.base import Broker, Positions
from consumers.brokers.ranges import warn_if_overtaken
from consumers.journal import JournalReader, Progress, TopicPosition
from consumers.learner.cache import Cache, Milestone
from consumers.merge import Merged, merged_between
from consumers.records import read_messages
from consumers.settings import Settings
from stream_nb.settings import ModelSettings

log = logging.getLogger(__name__)

_MILESTONES = 1000  # at most this many `Milestone`s span the period set by `learner.keep_messages`


def resume(
    broker: Broker,
    settings: Settings,
    cache: Cache,
    model: ModelSettings,
    end: int | None = None,
    working: Callable[[], None] = lambda: None,
) -> Positions:
    """Update a cache to journal offset `end`, or fully, and return the offsets to resume from.

    `working` is called now and then as a sign of life, since filling a new cache may take long.
    """
    topics, mark = settings.topics, cache.bookmark
    _fill_ledger(broker, settings, cache, end, working)
    progress = mark.progress
    mark.feedback = _now(broker, topics.feedback, progress.feedback)
    journalled = _now(broker, topics.messages, progress.messages)
    if mark.messages.topic_id != journalled.topic_id:
        cache.index.clear()
        mark.messages = journalled.model_copy(update={"offsets": {}})
    positions = _within(broker, mark.feedback)
    if settings.learner.index:
        _index_again(broker, settings, cache, model, journalled, working)
        positions |= _within(broker, mark.messages)
    mark.feedback = mark.feedback.moved_to(positions)
    mark.messages = mark.messages.moved_to(positions)
    mark.clock_ms, mark.milestones = max(mark.clock_ms, progress.clock_ms), []
    return positions


def _fill_ledger(
    broker: Broker, settings: Settings, cache: Cache, end: int | None, working: Callable[[], None]
) -> None:
    topic, mark = settings.topics.journal, cache.bookmark
    start = mark.journal if mark.journal.version else journal.start_of(broker, topic, end).position
    with closing(JournalReader(broker, topic, start)) as reader:
        for entries in reader.to_end(end=end):
            for some in batched(entries, 1000):  # after a crash, writing these again is harmless
                cache.ledger.write(body for _, body in some)
                cache.db.commit()
            for _, body in entries:
                if isinstance(body, Progress):
                    mark.progress = body
                    _note(mark.milestones, body, settings.learner.keep_messages * 1000)
            mark.journal = reader.position
            cache.commit()
            working()


def _note(milestones: list[Milestone], progress: Progress, keep_ms: float) -> None:
    """Note how far the messages had been read at this time, and drop notes that are too old."""
    new = Milestone(progress.clock_ms, progress.messages)
    if milestones and milestones[-1].messages.topic_id != new.messages.topic_id:
        milestones.clear()
    if not milestones or new.clock_ms > milestones[-1].clock_ms + keep_ms / _MILESTONES:
        milestones.append(new)
    while len(milestones) > 1 and milestones[1].clock_ms < new.clock_ms - keep_ms:
        del milestones[0]


def _index_again(
    broker: Broker,
    settings: Settings,
    cache: Cache,
    model: ModelSettings,
    journalled: TopicPosition,
    working: Callable[[], None],
) -> None:
    """Index the messages that the journal says were read, but that this cache lacks.

    Each is dated as when the learner first read it, so that its expiry time does not change.
    """
    mark, topic = cache.bookmark, journalled.topic
    milestones = [c for c in mark.milestones if c.messages.topic_id == journalled.topic_id]
    if milestones and not mark.messages.offsets:
        mark.clock_ms, first = milestones[0]
        if mark.clock_ms < mark.progress.clock_ms - settings.learner.keep_messages * 1000:
            mark.messages = first  # skip the messages before this milestone: they have all expired
    starts, held = _within(broker, mark.messages), broker.ends(topic)
    ends = {p: min(journalled.positions.get(p, 0), held[p]) for p in starts}
    offsets = {p: [c.messages.offsets.get(p, 0) for c in milestones] for _, p in starts}
    clocks = [0, *(milestone.clock_ms for milestone in milestones)]
    reading = settings.input.for_model(model)
    for records, times in merged_between(broker, starts, ends, topic, mark.clock_ms):
        for index, record in enumerate(records):
            then = clocks[bisect_right(offsets[record.partition], record.offset)]
            times[index] = mark.clock_ms = max(mark.clock_ms, times[index], then)
        cache.index.add(Merged(records, times), read_messages(records, reading))
        cache.index.trim(mark.clock_ms, settings.learner)
        mark.messages = mark.messages.moved_to({r[:2]: r.offset + 1 for r in records})
        cache.commit()
        working()
    mark.messages = mark.messages.moved_to({p: max(starts[p], ends[p]) for p in starts})


def _now(broker: Broker, topic: str, was: TopicPosition) -> TopicPosition:
    """Return the stored position, or a fresh one if it names another topic or topic id."""
    topic_id = broker.topic_id(topic)
    if was.topic == topic and was.topic_id in (None, topic_id):
        return was.model_copy(update={"topic_id": topic_id})
    if was.topic:
        log.warning("%s is not the topic that was read before; reading it from its start", topic)
    return TopicPosition(
        topic=topic, topic_id=topic_id, generation=was.generation + bool(was.topic)
    )


def _within(broker: Broker, wanted: TopicPosition) -> Positions:
    """Return the offsets to read from: the `wanted` ones, or the start if one is out of range."""
    positions, ends = broker.starts(wanted.topic), broker.ends(wanted.topic)
    for partition, first in positions.items():
        offset = wanted.positions.get(partition, first)
        warn_if_overtaken(partition, offset, first)
        if offset > ends[partition]:
            log.warning("%s is shorter than it was; reading it from its start", wanted.topic)
        else:
            positions[partition] = max(offset, first)
    return positions
