"""Today's calls to the teacher (an LLM), kept on a topic so that the daily cap survives restarts.

A call is recorded before it is made. The topic has one partition, so all teacher processes read
the records in the same order, and agree on whose calls are within the cap.
"""

from contextlib import ExitStack, closing, suppress
from typing import Self

import msgspec
from msgspec.structs import astuple

from consumers.brokers.base import Broker, BrokerError, Outgoing, Record, TopicSpec
from consumers.brokers.ranges import read_between, read_to
from consumers.teacher.settings import TeacherSettings
from consumers.times import DAY_MS, now_ms


class Usage(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="format", tag=1):
    """One record of the usage topic, or the sum of a day's records."""

    calls: int = 0
    tokens: int = 0
    spot_checks: int = 0  # the teacher's answers to messages that the model was sure of
    agreed: int = 0  # the spot checks on which teacher and model gave the same label

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(int.__add__, astuple(self), astuple(other)))


def usage_today(broker: Broker, teacher: TeacherSettings) -> Usage:
    """Add up the usage since midnight, UTC."""
    topic = teacher.usage_topic
    if not (ends := broker.ends(topic)):
        return Usage()
    batches = read_between(broker, broker.offsets_at(topic, _midnight_ms()), ends)
    return sum((_usage_in(record) for records in batches for record in records), Usage())


class UsageLog(ExitStack):
    """Keeps today's total from the usage topic, and adds to the topic. Use it in a `with`."""

    def __init__(self, broker: Broker, teacher: TeacherSettings) -> None:
        super().__init__()
        self._broker, self._topic, self._cap = broker, teacher.usage_topic, teacher.calls_per_day
        broker.ensure_topics([TopicSpec(self._topic, 1, permanent=False)])
        self._since_ms, self._today = _midnight_ms(), Usage()
        with ExitStack() as opened:
            self._writer = opened.enter_context(closing(broker.writer()))
            start = broker.offsets_at(self._topic, self._since_ms)
            self._reader = opened.enter_context(closing(broker.reader(start)))
            self._catch_up()
            self.push(opened.pop_all())

    @property
    def today(self) -> Usage:
        """The day's total, as far as the topic has been read."""
        return self._today if self._since_ms >= _midnight_ms() else Usage()

    @property
    def calls_left(self) -> int:
        return max(0, self._cap - self.today.calls)

    def reserve(self, calls: int) -> int:
        """Record calls about to be made, and return how many of them are within the cap."""
        self._catch_up()
        if not (calls := min(calls, self.calls_left)):
            return 0
        return max(0, min(calls, self._cap - self.add(Usage(calls)).calls))

    def add(self, usage: Usage) -> Usage:
        """Record some usage, and return the day's total from just before it."""
        [(_, offset)] = self._writer.append(Outgoing(self._topic, [msgspec.json.encode(usage)]))
        return self._read_to(offset + 1)

    def _catch_up(self) -> None:
        self._read_to(self._broker.ends(self._topic)[self._topic, 0])

    def _begin_day(self) -> None:
        """Delete the usage records from before the previous total's day, and start a new total."""
        with suppress(BrokerError):  # if deleting is refused, the topic's retention will do it
            older = self._broker.offsets_at(self._topic, self._since_ms)
            self._broker.delete_before(*older.popitem())
        self._since_ms, self._today = _midnight_ms(), Usage()

    def _read_to(self, end: int) -> Usage:
        """Read the records below offset `end`. Return the day's total without the last of them."""
        if self._since_ms < _midnight_ms():
            self._begin_day()
        before = self._today
        for records in read_to(self._broker, self._reader, {(self._topic, 0): end}):
            for record in records:
                self._today += _usage_in(record)
                before = self._today if record.offset < end - 1 else before
        return before


def _usage_in(record: Record) -> Usage:
    return msgspec.json.decode(record.value or b"{}", type=Usage)


def _midnight_ms() -> int:
    return now_ms() // DAY_MS * DAY_MS
