"""Messages and feedback as one stream in time order, and the learner's clock.

The clock follows the records' timestamps, not the wall clock, and never goes back. So feedback is
matched to the same messages whether it is read live, after an outage or in a replay.
"""

from bisect import bisect_right
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import accumulate, chain, repeat
from operator import itemgetter
from statistics import median_high
from typing import NamedTuple

from consumers.brokers.base import Broker, Partition, Positions, Reader, Record
from consumers.brokers.ranges import BATCH, reached, read_between
from consumers.times import DAY_MS, now_ms

_MAX_HELD_RECORDS = 50_000
_MAX_HELD_BYTES = 64 << 20
_WITNESSES = 32  # a record's timestamp is checked against this many of the records after it
_SMALL_STEP_MS = 1000  # a timestamp at most this far past the last trusted one is not checked
_QUIET_POLLS = 100

Times = dict[Partition, int]


class Merged(NamedTuple):
    records: list[Record]
    times: list[int]  # each record's timestamp in ms, corrected so that time never goes back


def believed_times(stamps: Sequence[int], count: int, time: int, now: int) -> list[int]:
    """Work out the time to trust for each of a partition's next `count` records.

    `stamps` are the records' own timestamps, which a sender with a wrong clock may have set. The
    time starts at `time`, and each stamp moves it on, unless most of the next stamps are earlier.
    The time never passes `now`.

    >>> believed_times([10_000, 9_000_000, 20_000, 5, 30_000], 5, 0, now=10_000_000)
    [10000, 10000, 20000, 20000, 30000]
    """
    times = []
    for index, stamp in enumerate(stamps[:count], 1):
        if stamp > time + _SMALL_STEP_MS:
            later = [other for other in stamps[index : index + _WITNESSES] if other >= time]
            if stamp > now + DAY_MS or (later and median_high(later) < stamp - _SMALL_STEP_MS):
                stamp = time
        if stamp > time:
            time = stamp if stamp < now else max(time, now)
        times.append(time)
    return times


class Merger:
    """Merges partitions by time. A record is held back while an earlier one may still be unread.

    A partition keeps its own order. At equal times messages come before feedback.
    """

    def __init__(
        self, reader: Reader, messages_topic: str, clock_ms: int = 0, times: Times | None = None
    ) -> None:
        """`times` is how far in time each partition has been read; `clock_ms` for any not in it."""
        self._reader, self._clock_ms = reader, clock_ms
        partitions = sorted(reader.positions(), key=lambda p: (p[0] != messages_topic, p[1]))
        self._ranks = {partition: rank for rank, partition in enumerate(partitions)}
        self._untimed: dict[Partition, list[Record]] = {p: [] for p in partitions}
        self._held: dict[Partition, list[tuple[int, int, Record]]] = {p: [] for p in partitions}
        self._times = dict.fromkeys(partitions, clock_ms) | (times or {})
        self._paused: list[Partition] = []

    def fetch(self, timeout_s: float, max_records: int) -> bool:
        """Poll once, and tell whether any records are now buffered for `take`."""
        for record in self._reader.poll(timeout_s, max_records):
            self._untimed[record[:2]].append(record)
        return any(self._held.values()) or any(self._untimed.values())

    def take(self, ends: Positions) -> Merged:
        """Remove and return the buffered records that are sure to be older than every unread one.

        Unread records at or past the offsets in `ends` are not waited for.
        """
        read, now = self._reader.positions(), now_ms()
        behind = {partition for partition, end in ends.items() if read[partition] < end}
        for partition, records in self._untimed.items():
            count = len(records) - _WITNESSES * (partition in behind)
            if count > 0:
                stamps = list(map(itemgetter(3), records))
                times = believed_times(stamps, count, self._times[partition], now)
                self._held[partition] += zip(times, repeat(self._ranks[partition]), records)
                self._times[partition] = times[-1]
                del records[:count]
        horizon = min([(self._times[p], self._ranks[p]) for p in behind], default=(2**63, 0))
        ready = []
        for held in self._held.values():
            count = bisect_right(held, horizon, key=itemgetter(0, 1))
            ready.append(held[:count])
            del held[:count]
        self._pause_those_ahead()
        merged = sorted(chain.from_iterable(ready), key=itemgetter(0))
        times = list(accumulate(map(itemgetter(0), merged), max, initial=self._clock_ms))
        self._clock_ms = times[-1]
        return Merged(list(map(itemgetter(2), merged)), times[1:])

    def positions(self) -> Positions:
        """Return each partition's offset just after the last record taken."""
        untimed = {p: records[0].offset for p, records in self._untimed.items() if records}
        held = {p: items[0][2].offset for p, items in self._held.items() if items}
        return self._reader.positions() | untimed | held

    def reached(self, ends: Positions) -> bool:
        return reached(self.positions(), ends)

    def _pause_those_ahead(self) -> None:
        held = list(chain.from_iterable(self._held.values()))
        full = len(held) > _MAX_HELD_RECORDS or (
            sum([len(item[2].value or b"") for item in held]) > _MAX_HELD_BYTES
        )
        ahead = [partition for partition, items in self._held.items() if items and full]
        if ahead != self._paused:
            self._reader.pause(ahead)
            self._paused = ahead


def merged_between(
    broker: Broker,
    starts: Positions,
    ends: Positions,
    messages_topic: str,
    clock_ms: int,
    times: Times | None = None,
) -> Generator[Merged]:
    """Yield the records from `starts` to `ends`, in time order and in batches."""
    if reached(starts, ends):
        return
    with closing(broker.reader(starts)) as reader:
        merger, quiet = Merger(reader, messages_topic, clock_ms, times), 0
        while not merger.reached(ends):
            merger.fetch(0.05, BATCH)
            timed = zip(*merger.take(ends), strict=True)
            if inside := [pair for pair in timed if pair[0].offset < ends[pair[0][:2]]]:
                yield Merged([record for record, _ in inside], [time for _, time in inside])
            elif (quiet := quiet + 1) % _QUIET_POLLS == 0:
                broker.ends(messages_topic)  # raises if the broker has gone, which polling does not


def offsets_since(broker: Broker, topic: str, since_ms: int) -> Positions:
    """Find each partition's first offset at or after a time, ignoring wrong timestamps.

    The broker's own search would stop early at a record dated in the future, so read on from there.
    """
    ends = broker.ends(topic, stable=True)
    firsts, starts = broker.starts(topic), broker.offsets_at(topic, since_ms)
    before = {p: max(firsts[p], starts[p] - _WITNESSES) for p in ends}
    times: Times = {}  # by partition, the latest timestamp of the few records before `starts`
    stable = {p: min(starts[p], end) for p, end in ends.items()}
    for record in chain.from_iterable(read_between(broker, before, stable)):
        times[record[:2]] = max(times.get(record[:2], 0), record.timestamp_ms)
    with closing(merged_between(broker, stable, ends, topic, 0, times)) as batches:
        for record, time_ms in chain.from_iterable(zip(*merged, strict=True) for merged in batches):
            if time_ms >= since_ms:
                break
            starts[record[:2]] = record.offset + 1
    return starts
