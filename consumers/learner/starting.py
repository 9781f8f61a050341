"""What a learner does on each new connection, before it reads any feedback."""

import logging
import uuid
from contextlib import closing

from consumers import journal
from consumers.brokers.base import Broker, Positions, Writer
from consumers.brokers.ranges import first_record, warn_if_overtaken
from consumers.journal import Change, Configured, Entry, Progress
from consumers.journal.follower import Follower
from consumers.learner.fencing import Tenure
from consumers.learner.store import Cache, Ledger
from consumers.settings import Settings
from stream_nb.core.featurizer import Featurizer
from stream_nb.errors import SettingsError

log = logging.getLogger(__name__)


def check_settings(settings: Settings, follower: Follower, apply: bool) -> Configured | None:
    """The entry that the model's settings need, if any."""
    state = follower.state
    wanted = state.model.settings.changed(settings.model)
    differences = state.model.settings.differences(wanted)
    if state.version and not differences:
        return None
    listed = ", ".join(f"{name} {change}" for name, change in differences.items())
    if state.version and not apply:
        raise SettingsError(
            f"the model's settings differ from the journal's: {listed}. Give --apply-settings to "
            "change them (nothing learned is lost), or leave them out"
        )
    return Configured(
        journal_id=state.journal_id or uuid.uuid4().hex,
        settings=wanted,
        fingerprint=Featurizer(wanted).fingerprint,
    )


def take_over(
    broker: Broker, settings: Settings, tenure: Tenure, apply: bool
) -> tuple[Writer, Follower]:
    """Fence any other learner, and only then read the journal to its end."""
    with closing(Follower(broker, settings.topics)) as follower:
        # First as far as is certain: a learner that cannot start must not fence one that runs.
        follower.catch_up(stable=True)
        tenure.check(broker)
        check_settings(settings, follower, apply)
        writer = broker.writer(settings.learner.transactional_id)
        try:
            follower.catch_up()
            entries = []
            if configured := check_settings(settings, follower, apply):
                log.info("journalling the model's settings")
                entries.append(journal.encode(Entry(follower.state.version + 1, configured)))
            tenure.begin(broker, writer, follower.state.offset, entries)
            follower.catch_up()
        except BaseException:
            writer.close()
            raise
    return writer, follower


def fill_ledger(broker: Broker, topic: str, cache: Cache) -> None:
    """JournalState the entries that the cache lacks."""
    ledger, mark = Ledger(cache.db), cache.bookmark
    for entries, offset in journal.read(broker, topic, mark.journal_offset, mark.version):
        for _, body in entries:
            if isinstance(body, Change):
                ledger.write(body)
        mark.version, mark.journal_offset = mark.version + len(entries), offset
        cache.commit()


def feedback_positions(broker: Broker, topic: str, progress: Progress) -> Positions:
    return _within(broker, topic, progress.positions)


def message_positions(
    broker: Broker, settings: Settings, cache: Cache, progress: Progress, feedback: Positions
) -> Positions:
    """Where the index left off. A new one starts as far back as unread feedback could need."""
    topics = settings.topics
    if offsets := cache.bookmark.message_offsets:
        return _within(broker, topics.messages, {(topics.messages, p): offsets[p] for p in offsets})
    ends = broker.ends(topics.feedback, stable=True)
    unread = [first_record(broker, feedback, {partition: end}) for partition, end in ends.items()]
    times = [record.timestamp_ms for record in unread if record]
    times += [progress.clock_ms] if progress.clock_ms else []
    since_ms = min(times, default=0) - int(settings.learner.keep_messages * 1000)
    return broker.offsets_at(topics.messages, max(0, since_ms))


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
