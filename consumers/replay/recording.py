"""The first pass: the topics, in time order, through the learners and onto the tape."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from typing import NamedTuple

from consumers.brokers.base import Broker, Positions, Record
from consumers.brokers.ranges import BATCH
from consumers.learner import starting
from consumers.learner.merge import Merger
from consumers.records import read_messages
from consumers.replay.origin import Origin, Switch
from consumers.replay.tape import Tape
from consumers.replay.truths import own_example
from consumers.replay.understudy import Understudy
from consumers.settings import Topics
from consumers.times import now_ms
from stream_nb import terminal
from stream_nb.content import parts_of

_RUN = 1000
_QUIET_POLLS = 100


class Span(NamedTuple):
    since_ms: int
    until_ms: int


class _Moment(NamedTuple):
    """Records that are alike in all of these are decided together.

    Runs depend on the records alone, never on how they were fetched, so every replay forgets
    and joins at the same points.
    """

    topic: str
    second: int
    begun: bool
    over: bool
    switches: int


def start_positions(origin: Origin, learners: Sequence[Understudy], span: Span) -> Positions:
    """Feedback from where the journal had reached, and messages from as early as it may need."""
    broker, topics = origin.broker, learners[0].settings.topics
    feedback = starting.feedback_positions(broker, topics.feedback, origin.progress)
    messages = broker.offsets_at(topics.messages, span.since_ms)
    for learner in learners:
        needed = starting.message_positions(
            broker, learner.settings, learner.cache, origin.progress, feedback
        )
        messages = {partition: min(at, needed[partition]) for partition, at in messages.items()}
    return messages | feedback


def record(
    origin: Origin, learners: Sequence[Understudy], tape: Tape, span: Span, starts: Positions
) -> None:
    """After the span nothing is learned, but feedback is still read, for the final labels."""
    ours, switches = learners[0], deque(origin.switches)
    settings, tidied = ours.settings, -1
    with closing(_merged(origin.broker, settings.topics, starts)) as merged:
        for moment, run in _runs(merged, origin, span):
            if moment.over and ours.recording:
                _end_span(learners, switches, span)
                learners = [ours]
            while len(origin.switches) - len(switches) < moment.switches:
                _switch(learners, switches)
            if moment.topic == settings.topics.feedback:
                for learner in learners:
                    learner.see_feedback(run)
            else:
                _see_messages(run, learners, tape if moment.begun and not moment.over else None)
            if moment.second != tidied:
                tidied = moment.second
                for learner in learners:
                    learner.tidy()
    if ours.recording:
        _end_span(learners, switches, span)


def _see_messages(run: list[Record], learners: Sequence[Understudy], tape: Tape | None) -> None:
    read = read_messages(run, learners[0].settings.input)
    if tape:
        times = {record.source: record.timestamp_ms for record in run}
        for id, content, source in zip(read.ids, read.contents, read.sources, strict=True):
            parts = parts_of(content)
            known = own_example(learners[0].ledger.of(id), source, parts)
            tape.add_message(id, source, times[source], parts, bool(known and known.learned))
    for learner in learners:
        learner.see_messages(run, read)


def _switch(learners: Sequence[Understudy], switches: deque[Switch]) -> None:
    settings = switches.popleft().settings
    for learner in learners:
        learner.switch(settings)


def _end_span(learners: Sequence[Understudy], switches: deque[Switch], span: Span) -> None:
    while switches and switches[0].time_ms < span.until_ms:
        _switch(learners, switches)
    for learner in learners:
        learner.tidy()
        learner.recording = False


def _runs(
    records: Iterator[Record], origin: Origin, span: Span
) -> Iterator[tuple[_Moment, list[Record]]]:
    clock_ms = switched = 0
    switches, now = origin.switches, now_ms()

    def moment_of(record: Record) -> _Moment:
        nonlocal clock_ms, switched
        clock_ms = max(clock_ms, min(record.timestamp_ms, now))
        while switched < len(switches) and switches[switched].is_due(record):
            switched += 1
        begun, over = clock_ms >= span.since_ms, clock_ms >= span.until_ms
        return _Moment(record.topic, clock_ms // 1000, begun, over, switched)

    for moment, alike in groupby(records, moment_of):
        while run := list(islice(alike, _RUN)):
            yield moment, run


def _merged(broker: Broker, topics: Topics, starts: Positions) -> Generator[Record, None, None]:
    """Both topics up to their present ends."""
    ends = broker.ends(topics.messages, stable=True) | broker.ends(topics.feedback, stable=True)
    ends = {partition: ends[partition] for partition in starts}
    total, quiet = sum(ends.values()) - sum(starts.values()), 0
    with closing(broker.reader(starts)) as reader, terminal.progress("Reading", total) as advance:
        merger = Merger(reader, topics.messages)
        while not merger.reached(ends):
            merger.fetch(0.05, BATCH)
            records = merger.take(ends)
            yield from (record for record in records if record.offset < ends[record[:2]])
            advance(len(records))
            quiet = 0 if records else quiet + 1
            if quiet % _QUIET_POLLS == _QUIET_POLLS - 1:
                broker.ends(topics.messages)  # a reader waits quietly; this fails if nobody answers
