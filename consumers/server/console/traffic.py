"""Counting a topic's records over a period, for Overview.

A period with few records is counted exactly. Otherwise one record is drawn at random from every
`step` offsets, and counts as `step` records. The step is small enough to draw `SAMPLE` of the
records being charted, which puts every share within a percentage point, at 95% confidence.
"""

import random
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from threading import Lock
from typing import NamedTuple

from consumers.brokers.base import Broker, OutOfRange, Positions, Reader, Record
from consumers.brokers.ranges import records_at
from consumers.monitor import lag

SAMPLE = 10_000  # a 95% interval of ±1 point needs 1.96² × 0.25 / 0.01² = 9,604
_DRAWN_AT_ONCE = 200


class Period(NamedTuple):
    name: str
    bars: int
    minutes: int  # the time that each bar covers


PERIODS = {
    "recent": Period("30 minutes", 30, 1),
    "day": Period("24 hours", 24, 60),
    "week": Period("7 days", 28, 360),
}


@dataclass
class Bar[Kind]:
    """The records of one stretch of time, counted by kind."""

    starts: Positions  # the stretch's first offsets
    step: int  # one record in this many is read
    done: Positions  # how far the counting has come
    counts: Counter[Kind] = field(default_factory=Counter)
    latest_ms: dict[Kind, int] = field(default_factory=dict)


class TopicCounter[Kind: Hashable]:
    """Counts one topic. It remembers its work, so each call reads only what is new."""

    def __init__(self, topic: str, kind_of: Callable[[Record], Kind | None]) -> None:
        """`kind_of` says what to count a record as, or gives None to leave it out."""
        self._topic, self._kind_of, self._lock = topic, kind_of, Lock()
        self._topic_id: str | None = None
        self._bars: dict[Period, dict[int, Bar[Kind]]] = {}  # by starting time

    def read(
        self,
        broker: Broker,
        period: Period,
        now_ms: int,
        patience_s: float,
        is_wanted: Callable[[Kind], bool] = lambda _: True,
    ) -> list[Bar[Kind]] | None:
        """Return a period's bars, oldest first, with only the wanted kinds.

        Return None if the counting takes over `patience_s`. Another call then goes on with it.
        """
        with (
            self._lock,
            closing(broker.reader({}, hopping=True)) as reader,
            suppress(OutOfRange),  # retention has just deleted some records
        ):
            spans, deadline = self._spans(broker, period, now_ms), time.monotonic() + patience_s
            step = _step_for(sum(lag(*span) for span in spans.values()))
            while True:
                for _ in self._count(broker, reader, period, spans, step):
                    if time.monotonic() > deadline:
                        return None
                bars = [_only(self._bars[period][at], is_wanted) for at in spans]
                total = sum(bar.counts.total() for bar in bars)
                if step == 1 or total >= SAMPLE * step:
                    return bars
                step = min(step // 2, _step_for(total))
        return None

    def _spans(
        self, broker: Broker, period: Period, now_ms: int
    ) -> dict[int, tuple[Positions, Positions]]:
        """Map the start time of each bar of the chart to the offsets where it starts and ends."""
        if self._topic_id != (topic_id := broker.topic_id(self._topic)):
            self._topic_id, self._bars = topic_id, {}
        width_ms, ends = period.minutes * 60_000, broker.ends(self._topic, stable=True)
        times = [(now_ms // width_ms - back) * width_ms for back in reversed(range(period.bars))]
        old = self._bars.get(period, {})
        self._bars[period] = known = {at: old[at] for at in times if at in old}
        starts: list[Positions] = []
        for at in times:
            if at in known:
                found = known[at].starts
            else:
                found = ends if starts[-1:] == [ends] else broker.offsets_at(self._topic, at)
            starts.append({p: min(found.get(p, 0), end) for p, end in ends.items()})
        return dict(zip(times, pairwise([*starts, ends]), strict=True))

    def _count(
        self,
        broker: Broker,
        reader: Reader,
        period: Period,
        spans: dict[int, tuple[Positions, Positions]],
        step: int,
    ) -> Iterator[None]:
        """Update the counts in each bar of the chart, yielding after each short piece of work."""
        bars, held = self._bars[period], broker.starts(self._topic)
        for at, (starts, ends) in spans.items():
            bar = bars.get(at)
            if not bar or bar.step > step or bar.starts != starts or lag(ends, bar.done):
                bar = bars[at] = Bar(starts, step, dict(starts))
            for partition, end in ends.items():
                while (start := max(bar.done[partition], held[partition])) < end:
                    stop = min(start + _DRAWN_AT_ONCE * bar.step, end)
                    drawn = (
                        run + random.randrange(bar.step) for run in range(start, stop, bar.step)
                    )
                    self._add(bar, records_at(reader, partition, [n for n in drawn if n < stop]))
                    bar.done[partition] = stop
                    yield

    def _add(self, bar: Bar[Kind], records: list[Record]) -> None:
        for record in records:
            if (kind := self._kind_of(record)) is not None:
                bar.counts[kind] += bar.step
                bar.latest_ms[kind] = max(record.timestamp_ms, bar.latest_ms.get(kind, 0))


def _step_for(records: int) -> int:
    """Choose N, to sample one record in N.

    N is a power of two so that it seldom changes, since a change can mean counting records again.
    """
    return 1 << max((records // (SAMPLE * 5 // 4)).bit_length() - 1, 0)


def _only[Kind](bar: Bar[Kind], is_wanted: Callable[[Kind], bool]) -> Bar[Kind]:
    counts = Counter({kind: count for kind, count in bar.counts.items() if is_wanted(kind)})
    return Bar(bar.starts, bar.step, bar.done, counts, dict(bar.latest_ms))
