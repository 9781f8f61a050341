"""Reading a range of offsets from a topic."""

import logging
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

from consumers.brokers.base import Broker, Interrupted, Partition, Positions, Reader, Record

log = logging.getLogger(__name__)

BATCH = 10_000
_PATIENCE_S = 5
_WORTH_A_SEEK = 1000  # seek only to skip this many offsets or more; reading fewer is quicker


def reached(positions: Positions, ends: Positions) -> bool:
    return all(positions.get(partition, 0) >= end for partition, end in ends.items())


def group_positions(broker: Broker, group: str, topic: str) -> Positions:
    """Return a group's committed offsets, or the partition's start where it has none."""
    starts = broker.starts(topic)
    return starts | broker.committed(group, topic) if starts else {}


def newest(starts: Positions, ends: Positions, room: int) -> Positions:
    """Find where the newest `room` records begin, taking them evenly from the partitions."""
    found: Positions = {}
    for partition in sorted(ends, key=lambda p: ends[p] - starts[p]):
        share = min(ends[partition] - starts[partition], room // (len(ends) - len(found)))
        found[partition], room = ends[partition] - share, room - share
    return found


def read_to(broker: Broker, reader: Reader, ends: Positions) -> Iterator[list[Record]]:
    """Yield batches of records until the reader has reached `ends`."""
    if unread := [p for p, end in ends.items() if end and p not in reader.positions()]:
        # The loop below would wait for ever for a partition that the reader is not reading.
        raise Interrupted(f"the partitions of {unread[0][0]} have changed")
    heard = time.monotonic()
    while not reached(reader.positions(), ends):
        if records := reader.poll(0.05, BATCH):
            yield records
            heard = time.monotonic()
        elif time.monotonic() - heard > _PATIENCE_S:
            broker.ends(next(iter(ends))[0])  # raises if the broker is down; a poll does not
            heard = time.monotonic()


def read_between(broker: Broker, starts: Positions, ends: Positions) -> Generator[list[Record]]:
    # A partition created between the look-ups of `starts` and `ends` is not in `starts`: skip it.
    wanted = {partition: end for partition, end in ends.items() if starts.get(partition, end) < end}
    if not wanted:
        return
    with closing(broker.reader({partition: starts[partition] for partition in wanted})) as reader:
        for records in read_to(broker, reader, wanted):
            if inside := [record for record in records if record.offset < wanted[record[:2]]]:
                yield inside


def records_at(reader: Reader, partition: Partition, offsets: Sequence[int]) -> list[Record]:
    """Read the records at `offsets`, which must ascend. Transaction markers are skipped.

    This seeks often, so open `reader` with `hopping=True`, which makes it prefetch less.
    """
    wanted, found = set(offsets), []
    for offset in offsets:
        position = reader.positions().get(partition)
        is_passed = offset == offsets[0] and position is not None and position > offset
        if position is None or is_passed or offset - position > _WORTH_A_SEEK:
            reader.seek({partition: offset})
        while (position := reader.positions()[partition]) <= offset:
            last = offsets[-1] if offsets[-1] - position < _WORTH_A_SEEK else offset
            found += [r for r in reader.poll(0.05, last + 1 - position) if r.offset in wanted]
    return found


def first_record(broker: Broker, starts: Positions, ends: Positions) -> Record | None:
    with closing(read_between(broker, starts, ends)) as batches:
        return next((records[0] for records in batches), None)


def tail(broker: Broker, topic: str, until_idle: bool) -> Iterator[list[Record]]:
    """Yield a topic's records from its start: for ever, or with `until_idle` to its present end."""
    if until_idle:
        yield from read_between(broker, broker.starts(topic), broker.ends(topic))
        return
    while not (starts := broker.starts(topic)):
        time.sleep(0.5)
    with closing(broker.reader(starts)) as reader:
        while True:
            yield reader.poll(0.5, BATCH)


def warn_if_overtaken(partition: Partition, wanted: int, first_held: int) -> None:
    if first_held > wanted:
        log.warning(
            "up to %d records in %s:%d were deleted before they were read; resuming at offset %d",
            first_held - wanted,
            *partition,
            first_held,
        )
