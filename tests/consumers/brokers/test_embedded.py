"""What only the embedded broker has: a folder."""

import random
import resource
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from consumers.brokers.base import BrokerError, Interrupted, Outgoing
from consumers.brokers.ranges import read_between
from consumers.brokers.settings import KafkaSettings
from tests.consumers.brokers.support import Rig, take, values


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "deep" / "broker"


@pytest.fixture
def rig(folder):
    with Rig(str(folder), None, "p", KafkaSettings(connect_timeout_s=0.5)) as rig:
        yield rig


def test_a_topic_that_is_created_between_two_look_ups_reads_as_empty(pipeline):
    broker, topic = pipeline.broker, pipeline.topics.messages
    starts = broker.starts(topic)
    pipeline.send("messages", [{"text": "one"}])
    assert (starts, list(read_between(broker, starts, broker.ends(topic)))) == ({}, [])


def test_reading_creates_nothing_and_sees_what_comes_later(rig, folder):
    reader = rig.reader({("p.in", 0): 0})
    assert rig.broker.starts("p.in") == rig.broker.ends("p.in") == {}
    assert rig.broker.committed("group", "p.in") == {}
    assert reader.poll(0, 1) == []
    assert not folder.parent.exists()
    rig.send(rig.topic(), [b"x"])
    assert values(take(reader, 1)) == [b"x"]


def test_the_data_is_private(rig, folder):
    rig.send(rig.topic(), [b"x"])
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.iterdir()]} == {
        0
    }


def test_a_newer_format_is_refused(rig, folder):
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "broker.sqlite")) as db:
        db.execute("PRAGMA user_version = 4")
    for action in (rig.topic, lambda: rig.broker.ends("p.in")):
        with pytest.raises(BrokerError, match="format 4"):
            action()


def test_format_1_keeps_its_records_and_gains_topic_ids(rig, folder):
    shutil.copytree(Path(__file__).parents[2] / "fixtures/format-1/broker", folder)
    with closing(sqlite3.connect(folder / "broker.sqlite")) as db:
        before = {
            name: [value for (value,) in db.execute(f"SELECT value FROM records_{number}")]
            for number, name in db.execute("SELECT id, name FROM topics").fetchall()
        }
    assert any(before.values())
    assert {topic: values(rig.read(topic)) for topic in before} == before
    ids = set(map(rig.broker.topic_id, before))
    with Rig(str(folder), None, "p") as again:
        assert set(map(again.broker.topic_id, before)) == ids
    assert len(ids - {None}) == len(before)


def test_deleted_records_leave_no_trace_in_any_file(rig, folder):
    topic, chance = rig.topic(), random.Random(0)
    reader = rig.reader({(topic, 0): 0})  # an open connection keeps the log file in being
    sizes = [chance.choice([1, 3, 30, 900]) for _ in range(600)]
    rig.send(topic, [b"<secret>" * size for size in sizes] + [b"<kept>"])
    take(reader, 1)
    for offset in (100, 350, 599, 600):
        rig.broker.delete_before((topic, 0), offset)
    rig.broker.housekeeping.scrub()
    assert values(rig.read(topic)) == [b"<kept>"]
    stored = b"".join(file.read_bytes() for file in folder.iterdir())
    assert b"<kept>" in stored and b"<secret>" not in stored


def test_overwritten_records_leave_no_trace_in_any_file(rig, folder):
    topic, chance = rig.topic(), random.Random(0)
    secret = set(chance.sample(range(600), 200))
    texts = [
        (b"<secret>" if n in secret else b"<kept>") * chance.choice([1, 900]) for n in range(600)
    ]
    rig.send(topic, texts, keys=texts)
    rig.broker.housekeeping.erase([topic], lambda record: record.offset in secret, b"gone")
    rig.broker.housekeeping.scrub()
    assert values(rig.read(topic)) == [b"gone" if n in secret else texts[n] for n in range(600)]
    assert not any(b"<secret>" in file.read_bytes() for file in folder.iterdir())


def test_a_batch_cannot_be_committed_once_one_of_its_records_is_overwritten(rig):
    topic = rig.topic()
    rig.send(topic, [b"a", b"b", b"c"])
    member = rig.member(topic)
    assert values(member.poll(0, 2)) == [b"a", b"b"]
    rig.broker.housekeeping.erase([topic], lambda record: record.value == b"b", b"gone")
    with pytest.raises(Interrupted, match="erased"):
        member.commit([])
    assert values(member.poll(0, 2)) == [b"a", b"gone"]


def test_a_folder_made_again_interrupts_and_is_left_whole(rig, folder):
    topic = rig.topic()
    reader, member = rig.reader({(topic, 0): 0}), rig.member(topic)
    shutil.rmtree(folder)
    with Rig(str(folder), None, "p") as new:
        new.send(new.topic(), [b"x"])
        for old in reader, member:
            with pytest.raises(Interrupted, match="deleted"):
                old.poll(0, 1)
        rig.close()
        assert values(new.read(topic)) == [b"x"]


def test_a_damaged_file_is_named(rig, folder):
    folder.mkdir(parents=True)
    (folder / "broker.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(BrokerError, match=f"{folder}: file is not a database. Its file is damaged"):
        rig.broker.ends("p.in")


def test_a_folder_that_cannot_be_made_is_named(rig, folder):
    folder.parent.touch()
    with pytest.raises(BrokerError, match="needs a writable folder"):
        rig.topic()


def test_running_out_of_space_is_named_and_writes_nothing(rig):
    topic, limits = rig.topic(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(BrokerError, match="free space"):
            rig.send(topic, [bytes(500_000)] * 10)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    rig.send(topic, [b"after"])
    assert values(rig.read(topic)) == [b"after"]


def test_a_stuck_writer_interrupts_other_writers_but_not_readers(rig, folder):
    topic = rig.topic()
    with closing(sqlite3.connect(folder / "broker.sqlite")) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(Interrupted, match="locked"):
            rig.writer().commit([Outgoing(topic, [b"x"])])
        assert rig.read(topic) == []


def test_processes_may_create_the_folder_together(rig):
    children = [rig.stalled_child("create_and_write") for _ in range(3)]
    for child in children:
        print(file=child.stdin, flush=True)
    assert [child.stdout.read().strip() for child in children] == ["committed"] * 3
    assert len(rig.read("p.out")) == 3
