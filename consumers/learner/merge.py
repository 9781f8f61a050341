"""Messages and feedback as one stream in time order, for the learner and for replay."""

from bisect import bisect_right
from itertools import accumulate, chain, repeat
from operator import itemgetter
from typing import NamedTuple

from consumers.brokers.base import Partition, Positions, Reader, Record
from consumers.brokers.ranges import reached
from consumers.times import now_ms

_MAX_HELD_RECORDS = 50_000
_MAX_HELD_BYTES = 64 << 20


class Merged(NamedTuple):
    records: list[Record]
    times: list[int]  # the learner's clock at each record


class Merger:
    """Holds records back until no partition with a backlog could still bring an earlier one.

    A partition keeps its own order, so a record's time is the latest timestamp up to it. At
    equal times messages come before feedback.
    """

    def __init__(self, reader: Reader, messages_topic: str, clock_ms: int = 0) -> None:
        self._reader, self._clock_ms = reader, clock_ms
        partitions = sorted(reader.positions(), key=lambda p: (p[0] != messages_topic, p[1]))
        self._ranks = {partition: rank for rank, partition in enumerate(partitions)}
        self._held: dict[Partition, list[tuple[int, int, Record]]] = {p: [] for p in partitions}
        self._times = dict.fromkeys(partitions, clock_ms)
        self._paused: list[Partition] = []

    def fetch(self, timeout_s: float, max_records: int) -> bool:
        """Poll once, and tell whether any record is now held."""
        arrived: dict[Partition, list[Record]] = {}
        for record in self._reader.poll(timeout_s, max_records):
            arrived.setdefault(record[:2], []).append(record)
        now = now_ms()
        for partition, records in arrived.items():
            stamps = map(min, map(itemgetter(3), records), repeat(now))
            times = list(accumulate(stamps, max, initial=self._times[partition]))[1:]
            self._times[partition] = times[-1]
            self._held[partition] += zip(times, repeat(self._ranks[partition]), records)
        return any(self._held.values())

    def take(self, ends: Positions) -> Merged:
        """The held records whose turn has come, given that partitions reach at least to `ends`."""
        read = self._reader.positions()
        behind = [(self._times[p], self._ranks[p]) for p in ends if read[p] < ends[p]]
        horizon = min(behind, default=(2**63, 0))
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
        """Past every record taken."""
        waiting = {partition: held[0][2].offset for partition, held in self._held.items() if held}
        return self._reader.positions() | waiting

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
