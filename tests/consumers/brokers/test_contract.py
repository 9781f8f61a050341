"""What every broker promises."""

import random
import time
from contextlib import suppress

import pytest

from consumers.brokers.base import (
    MAX_POLL_BYTES,
    BrokerError,
    Fenced,
    Interrupted,
    Outgoing,
    OutOfRange,
)
from tests.consumers.brokers.support import Copier, drain, numbered, take, until, values


def test_records_come_back_as_written(rig):
    topic = rig.topic()
    now_ms = int(time.time() * 1000)
    headers = [("kind", b"\xff\x00"), ("é", b"")]
    rig.writer().commit(
        [
            Outgoing(topic, [b"a", b""], [b"k", None], headers, [now_ms - 5, now_ms - 900]),
            Outgoing(topic, []),
            Outgoing(topic, [b"\x00\xff"]),
        ]
    )
    first, second, third = rig.read(topic)
    assert first == (topic, 0, 0, now_ms - 5, b"k", b"a", headers)
    assert second == (topic, 0, 1, now_ms - 900, None, b"", headers)
    assert (third.source, third.value, third.headers) == (f"{topic}:0:2", b"\x00\xff", None)
    assert abs(third.timestamp_ms - now_ms) < 60_000


def test_a_record_can_be_copied_untouched(rig):
    topic = rig.topic()
    headers = [[("a", None), ("a", b"1")], None, [("b", b"")]]
    rig.send(topic, [None, b"", b"x"], keys=[b"k", None, b""], record_headers=headers)
    rig.send(topic, [None])
    assert [record[4:] for record in rig.read(topic)] == [
        (b"k", None, headers[0]),
        (None, b"", None),
        (b"", b"x", headers[2]),
        (None, None, None),
    ]


def test_appending_says_where_each_record_is(rig):
    topic, writer = rig.topic(partitions=3), rig.writer()
    places = {}
    for batch in numbered(20), numbered(5, 20):
        places.update(zip(batch, writer.append(Outgoing(topic, batch, batch)), strict=True))
    assert places == {record.value: record[1:3] for record in rig.read(topic)}


def test_a_topic_made_again_has_another_id(rig):
    topic = rig.topic()
    rig.send(topic, [b"x"])
    first = rig.broker.topic_id(topic)
    assert first and rig.broker.topic_id(rig.topic()) == first
    for _ in range(2):
        rig.broker.delete_topic(topic)
    assert rig.broker.topic_id(topic) is None
    assert rig.broker.topic_id(rig.topic()) not in (None, first)
    assert rig.read(topic) == []


def test_a_missing_topic_has_no_partitions_and_takes_no_records(rig):
    rig.topic()
    missing = f"{rig.prefix}.missing"
    with pytest.raises(BrokerError, match=f"no topic {missing}"):
        rig.send(missing, [b"x"])
    assert rig.broker.starts(missing) == rig.broker.ends(missing) == {}
    assert rig.broker.offsets_at(missing, 0) == rig.broker.committed(rig.group, missing) == {}
    assert rig.reader({}).poll(0.01, 1) == []


def test_ensuring_a_topic_again_keeps_it(rig):
    topic = rig.topic(permanent=True)
    rig.send(topic, [b"x"])
    rig.topic(permanent=True)
    assert rig.broker.ends(topic) == {(topic, 0): 1}


def test_offsets_by_time(rig):
    topic = rig.topic()
    base = int(time.time() * 1000) - 1000
    rig.send(topic, numbered(3), timestamps_ms=[base, base + 10, base + 20])
    found = [rig.broker.offsets_at(topic, base + ms)[topic, 0] for ms in (-1, 10, 11, 21)]
    assert found == [0, 1, 2, 3]


def test_positions_follow_what_was_returned(rig):
    topic = rig.topic()
    rig.send(topic, numbered(10))
    reader = rig.reader({(topic, 0): 2})
    assert reader.positions() == {(topic, 0): 2}
    assert values(take(reader, 3)) == numbered(3, 2)
    assert reader.positions() == {(topic, 0): 5}
    assert values(take(reader, 5)) == numbered(5, 5)
    assert reader.poll(0, 1) == []
    rig.send(topic, [b"later"])
    assert values(until(lambda: reader.poll(0, 5))) == [b"later"]


def test_a_reader_hops_back_forth_and_between_topics(rig):
    topics, chance = [rig.topic("a"), rig.topic("b")], random.Random(0)
    for topic in topics:
        rig.send(topic, numbered(100))
    reader = rig.own(rig.broker.reader({}, hopping=True))
    for _ in range(8):
        topic, offset = chance.choice(topics), chance.randrange(98)
        reader.seek({(topic, 0): offset})
        assert [record[:3] for record in take(reader, 2)] == [
            (topic, 0, offset + n) for n in (0, 1)
        ]
        assert reader.positions() == {(topic, 0): offset + 2}


def test_a_reader_never_strays_into_a_topic_made_again(rig):
    topic = rig.topic()
    rig.send(topic, numbered(3))
    reader = rig.reader({(topic, 0): 0})
    take(reader, 3)
    rig.make_again(topic, numbered(10))
    with pytest.raises(Interrupted):
        take(reader, 1)


def test_a_reader_reaches_the_end_past_transaction_markers(rig):
    topic = rig.topic()
    writer = rig.writer("writer")
    for value in numbered(3):
        writer.commit([Outgoing(topic, [value])])
    rig.writer("writer")  # settles the last transaction
    assert rig.broker.ends(topic, stable=True) == rig.broker.ends(topic)
    assert values(rig.read(topic)) == numbered(3)


def test_pausing_holds_back_a_partition_and_loses_nothing(rig):
    big, small = rig.topic("big"), rig.topic("small")
    payloads = [number.ljust(100_000) for number in numbered(400)]  # more than a reader keeps
    rig.send(big, payloads)
    rig.send(small, numbered(3))
    reader = rig.reader({(big, 0): 0, (small, 0): 0})
    reader.pause([(big, 0)])
    assert values(take(reader, 3)) == numbered(3)
    assert reader.poll(0.5, 10) == []
    assert reader.positions() == {(big, 0): 0, (small, 0): 3}
    seen = []
    while len(seen) < len(payloads):
        reader.pause([])
        seen += take(reader, 40)
        reader.pause([(big, 0)])
        assert reader.poll(0.01, 10) == []
    assert values(seen) == payloads


def test_deleted_and_future_offsets_are_out_of_range(rig):
    topic = rig.topic(permanent=True)
    rig.send(topic, numbered(5))
    rig.broker.delete_before((topic, 0), 3)
    assert rig.broker.starts(topic) == {(topic, 0): 3}
    assert values(rig.read(topic)) == [b"3", b"4"]
    for offset in (2, 99):
        with pytest.raises(OutOfRange, match=topic):
            take(rig.reader({(topic, 0): offset}), 1)


def test_a_newer_writer_fences_the_older_for_good(rig):
    topic = rig.topic()
    old = rig.writer("writer")
    old.commit([Outgoing(topic, [b"old"])])
    new = rig.writer("writer")
    for _ in range(2):
        with pytest.raises(Fenced):
            old.commit([Outgoing(topic, [b"zombie"])])
    old.close()
    new.commit([Outgoing(topic, [b"new"])])
    assert values(rig.read(topic)) == [b"old", b"new"]


def test_a_failed_transaction_writes_nothing(rig):
    topic = rig.topic()
    with pytest.raises(BrokerError):
        rig.writer("writer").commit([Outgoing(topic, [b"x"]), Outgoing(f"{topic}.no", [b"y"])])
    assert rig.read(topic) == []


def test_one_transaction_holds_a_large_snapshot_and_polls_stay_small(rig):
    topic = rig.topic(permanent=True)
    chunk = random.Random(0).randbytes(900_000)
    rig.writer("writer").commit([Outgoing(topic, [chunk] * 120)])
    reader, count = rig.reader({(topic, 0): 0}), 0
    while count < 120:
        records = until(lambda: reader.poll(0.1, 10_000))
        assert len(records) * len(chunk) <= MAX_POLL_BYTES + len(chunk)
        assert all(record.value == chunk for record in records)
        count += len(records)
    assert drain(reader, rig.broker.ends(topic)) == []


def test_a_member_resumes_after_its_last_commit(rig):
    source, target = rig.topic(), rig.topic("out")
    rig.send(source, numbered(10))
    member = rig.member(source)
    first = until(lambda: member.poll(0.1, 4))
    member.commit([Outgoing(target, values(first))])
    assert rig.broker.committed(rig.group, source) == {(source, 0): len(first)}
    until(lambda: member.poll(0.1, 4))  # and never committed
    member.close()

    member = rig.member(source)
    assert not member.caught_up(rig.broker.ends(source))
    while not member.caught_up(rig.broker.ends(source)):
        member.commit([Outgoing(target, values(until(lambda: member.poll(0.1, 4))))])
    assert values(rig.read(target)) == numbered(10)


def test_polling_again_does_not_commit_a_dropped_batch(rig):
    source = rig.topic()
    rig.send(source, [b"x"])
    member = rig.member(source)
    until(lambda: member.poll(0.1, 5))
    with suppress(Interrupted):
        member.poll(0.1, 5)
    assert rig.broker.committed(rig.group, source) == {(source, 0): 0}


def test_a_group_catches_up_with_a_transactional_producer(rig):
    source = rig.topic()
    rig.writer("writer").commit([Outgoing(source, [b"x"])])
    member = rig.member(source)
    until(lambda: member.poll(0.1, 5))
    member.commit([])
    until(lambda: not member.poll(0.05, 5) and rig.is_done(source))
    assert member.caught_up(rig.broker.ends(source))


def test_the_start_of_a_new_group_sticks(rig):
    source = rig.topic()
    rig.send(source, [b"before"])
    rig.member(source, start=rig.broker.ends(source)).close()
    rig.send(source, [b"between"])
    member = rig.member(source, start=rig.broker.ends(source))
    assert values(until(lambda: member.poll(0.1, 5))) == [b"between"]


def test_a_deleted_group_has_no_offsets(rig):
    source = rig.topic()
    rig.member(source, start={(source, 0): 0}).close()
    assert rig.broker.committed(rig.group, source)
    for _ in range(2):
        rig.broker.delete_group(rig.group)
    assert rig.broker.committed(rig.group, source) == {}


def test_a_group_overtaken_by_retention_says_so_and_goes_on(rig, caplog):
    source = rig.topic()
    rig.send(source, numbered(10))
    rig.member(source, start={(source, 0): 2}).close()
    rig.broker.delete_before((source, 0), 7)
    member = rig.member(source)
    assert values(until(lambda: member.poll(0.1, 5))) == [b"7", b"8", b"9"]
    assert f"5 records in {source}:0 were deleted" in caplog.text


@pytest.mark.parametrize("moment", ["stopped", "idle", "holding a batch"])
def test_a_group_reads_a_topic_made_again_from_its_start(rig, moment):
    source, anchor = rig.topic(), rig.topic("anchor")
    rig.send(source, numbered(10))
    member = rig.member(source, anchor=anchor)
    until(lambda: member.poll(0.1, 10))
    if moment != "holding a batch":
        member.commit([])
    if moment == "stopped":
        member.close()
    rig.make_again(source, numbered(30, 100))
    if moment != "stopped":
        with pytest.raises(Interrupted):
            member.commit([])
            take(member, 1)
        member.close()
    assert rig.broker.committed(rig.group, source, anchor) == {(source, 0): 0}
    member = rig.member(source, anchor=anchor)
    assert values(until(lambda: member.poll(0.1, 1))) == [b"100"]


def test_a_commit_that_fails_is_never_passed_over(rig):
    source, target, done = rig.topic(), rig.topic("out"), []
    rig.send(source, numbered(3))
    member = rig.member(source)
    with pytest.raises(BrokerError, match="no topic"):
        for topic in target, f"{target}.missing", target:
            batch = until(lambda: member.poll(0.1, 1))
            member.commit([Outgoing(topic, values(batch))])
            done.append(topic)
    member.close()
    assert done == [target]
    assert values(rig.read(target)) == [b"0"]
    assert rig.broker.committed(rig.group, source) == {(source, 0): 1}


def test_members_join_and_leave_without_loss_doubling_or_interruption(rig):
    source, target = rig.topic(partitions=4), rig.topic("out", partitions=2)
    writer, sent, copiers = rig.writer(), [], []

    def feed_until(condition):
        def step():
            batch = numbered(20, len(sent))
            writer.commit([Outgoing(source, batch, batch)])
            sent.extend(batch)
            return condition()

        until(step)

    for name in "abc":
        copiers.append(Copier(rig, source, target, name))
        feed_until(lambda: copiers[-1].copied)
    copiers[0].stop()
    feed_until(lambda: True)
    until(lambda: rig.is_done(source))
    assert sorted(values(rig.read(target))) == sorted(sent)
    assert [copier.interruptions for copier in copiers] == [0, 0, 0]
