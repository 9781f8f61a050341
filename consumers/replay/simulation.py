"""A replay's first pass: run the learner's decisions over the topics, and record a timeline."""

import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from typing import NamedTuple

from consumers import journal
from consumers.brokers.base import Positions, Record
from consumers.controls import Compact, Erase, Rollback
from consumers.journal import Body, Change, Progress, Renamed
from consumers.journal.ledger import LEARNED, Ledger
from consumers.journal.state import steps_for
from consumers.learner.cache import Cache
from consumers.learner.decisions import Decisions
from consumers.learner.lookups import Lookups
from consumers.learner.resuming import resume
from consumers.merge import Merged, merged_between, offsets_since
from consumers.records import Messages, read_messages
from consumers.replay.origin import Origin, SettingsChange
from consumers.replay.timeline import Timeline, TimelineEvent, Upkeep
from consumers.replay.truths import own_example
from consumers.settings import Settings
from stream_nb import terminal
from stream_nb.content import parts_of
from stream_nb.core import Step
from stream_nb.errors import BadRecord
from stream_nb.settings import ModelSettings

_RUN = 1000  # the most records given to the learner's `Decisions` at once


class TimeRange(NamedTuple):
    since_ms: int
    until_ms: int


class LaterLookups(Lookups):
    """The learner's `Lookups`, but able to replay a rollback after the journal was compacted."""

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin.broker, origin.topics)
        self._start = origin.offset

    def history(self, rollback: Rollback, request: Record) -> Iterator[Body]:
        """Return the journal entries that a rollback must undo.

        If compaction deleted them, find where the real learner finished this rollback, and return
        made-up entries which, when undone, leave the examples as they were at that point.
        """
        try:
            return super().history(rollback, request)
        except BadRecord:
            end = self._start
            for record, (_, body) in journal.scan(self._broker, self._topics.journal, end, True):
                if isinstance(body, Progress):
                    if body.positions.get(request[:2], 0) > request.offset:
                        return self._inverted(end)
                    # The rollback ends at the last `Progress` entry that has not passed `request`.
                    end = record.offset + 1
            raise

    def _inverted(self, end: int) -> Iterator[Body]:
        """Yield the changes before offset `end`, newest first, with `before` and `after` swapped.

        A rollback that undoes a swapped change therefore makes the original change.
        """
        for record, (_, body) in journal.backwards(self._broker, self._topics.journal, end):
            if record.offset < self._start:
                return
            if isinstance(body, Change):
                yield body._replace(before=body.after, after=body.before)
            elif isinstance(body, Renamed):
                yield Renamed(name=body.name, before=body.after, after=body.before)


class SimulatedLearner:
    """A learner for replays, which writes to a temporary database (`timeline`), not the journal."""

    def __init__(
        self,
        candidate: int,
        settings: Settings,
        model: ModelSettings | None,
        origin: Origin,
        timeline: Timeline,
    ) -> None:
        """`candidate` is this model's number. If `model` is None, use the journal's settings."""
        self._candidate, self.settings, self._timeline = candidate, settings, timeline
        self._follows, self.model = model is None, model or origin.settings
        self._cache, self.is_recording = Cache(), True
        self.ledger = self._cache.ledger
        self.positions = resume(origin.broker, settings, self._cache, self.model, origin.offset)
        self._lookups = LaterLookups(origin)
        self._decisions = Decisions(settings, self._cache, self.model, self._lookups)

    def decide(self, run: Merged, read: Messages | None = None) -> None:
        for decided in self._decisions.decide(run, read):
            self._record(steps_for(e for e in decided.entries if isinstance(e, Change)))
            if decided.request:
                self._record([Upkeep.REFIT])
                if isinstance(control := decided.request[1], Compact | Erase):
                    # Iterating over `ledger.base` deletes old texts from the ledger. Only that side
                    # effect is wanted, so the journal entries that it yields are discarded.
                    deque(self.ledger.base(getattr(control, "before_ms", math.inf)), 0)

    def configure(self, model: ModelSettings) -> None:
        if self._follows:
            recount, self.model = not self.model.counts_alike(model), model
            self._decisions.configure(model)
            self._record([Upkeep.NEXT_SETTINGS])
            if recount:
                self.teach_everything()

    def teach_everything(self) -> None:
        """Record a learning step for every current example, for a model that starts empty."""
        learned = (kept.example.learned for kept in self.ledger.all(LEARNED))
        self._record(Step(*example, change=1) for example in learned if example)

    def close(self) -> None:
        self._lookups.close()
        self._cache.close()

    def _record(self, events: Iterable[TimelineEvent]) -> None:
        if self.is_recording and events:
            self._timeline.add_events(self._candidate, events)


def start_positions(
    origin: Origin, learners: Sequence[SimulatedLearner], period: TimeRange
) -> Positions:
    """Find offsets early enough for every learner, and for the period's first message."""
    starts = offsets_since(origin.broker, origin.topics.messages, period.since_ms)
    for learner in learners:
        starts |= {p: min(at, starts.get(p, at)) for p, at in learner.positions.items()}
    return starts


def simulate(
    origin: Origin,
    learners: Sequence[SimulatedLearner],
    timeline: Timeline,
    period: TimeRange,
    starts: Positions,
) -> None:
    """Replay records into `timeline`. Labels after `period` count as truth, but are not learned."""
    ours, changes = learners[0], deque(origin.changes)

    def apply_next_settings() -> None:
        settings = changes.popleft().settings
        for learner in learners:
            learner.configure(settings)

    def end_period() -> None:
        while changes and changes[0].time_ms < period.until_ms:
            apply_next_settings()
        for learner in learners:
            learner.is_recording = False

    with closing(_merged(origin, starts)) as merged:
        for moment, run in _runs(merged, origin.changes, period):
            if moment.over:
                end_period()
            while len(origin.changes) - len(changes) < moment.changes:
                apply_next_settings()
            read = None
            if moment.topic == origin.topics.messages:
                read = read_messages(run.records, ours.settings.input.for_model(ours.model))
                if moment.begun and not moment.over:
                    _add_messages(timeline, run.records, read, ours.ledger)
            for learner in [ours] if moment.over else learners:
                learner.decide(run, read)
    end_period()


def _add_messages(
    timeline: Timeline, records: list[Record], read: Messages, ledger: Ledger
) -> None:
    times = {record.source: record.timestamp_ms for record in records}
    for id, content, source in zip(read.ids, read.contents, read.sources, strict=True):
        if ledger.is_erased(id):  # Kafka keeps an erased message, but reports must not show it
            continue
        parts = parts_of(content)
        known = own_example(ledger.of(id), source, parts)
        timeline.add_message(id, source, times[source], parts, bool(known and known.learned))


class _Moment(NamedTuple):
    """Consecutive records with the same `_Moment` make one batch, which `Decisions` takes whole.

    The batches depend only on the records, not on how they were fetched, so a replay is repeatable.
    """

    topic: str
    second: int
    begun: bool  # the period being replayed has begun
    over: bool  # that period has ended
    changes: int  # how many changes of settings have taken effect


def _runs(
    merged: Iterator[tuple[Record, int]], changes: list[SettingsChange], period: TimeRange
) -> Iterator[tuple[_Moment, Merged]]:
    changed = 0

    def moment_of(timed: tuple[Record, int]) -> _Moment:
        nonlocal changed
        record, time_ms = timed
        while changed < len(changes) and changes[changed].is_due(record, time_ms):
            changed += 1
        begun, over = time_ms >= period.since_ms, time_ms >= period.until_ms
        return _Moment(record.topic, time_ms // 1000, begun, over, changed)

    for moment, alike in groupby(merged, moment_of):
        while run := list(islice(alike, _RUN)):
            yield moment, Merged([record for record, _ in run], [time_ms for _, time_ms in run])


def _merged(origin: Origin, starts: Positions) -> Generator[tuple[Record, int]]:
    """Yield message and feedback records in time order, each with the learner's time for it.

    The learner takes its time from the records' timestamps, not from the wall clock.
    """
    broker, topics = origin.broker, origin.topics
    ends = broker.ends(topics.messages, stable=True) | broker.ends(topics.feedback, stable=True)
    ends = {partition: ends[partition] for partition in starts}
    merged = merged_between(broker, starts, ends, topics.messages, origin.progress.clock_ms)
    total = sum(ends.values()) - sum(starts.values())
    with closing(merged), terminal.progress("Reading", total) as advance:
        for records, times in merged:
            yield from zip(records, times, strict=True)
            advance(len(records))
