"""What only Kafka has: partitions, codecs, compaction and size limits."""

import random
import time
from contextlib import suppress
from itertools import chain, repeat
from unittest.mock import Mock

import pytest
from confluent_kafka import Producer
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.coordinator.base import BaseCoordinator
from kafka.record import MemoryRecords

from consumers.brokers.base import RECORD_BYTES, BrokerError, Interrupted, Outgoing
from consumers.brokers.kafka.errors import Missing, explain
from consumers.brokers.ranges import read_to
from consumers.brokers.settings import KafkaSettings
from tests.consumers.brokers.support import Rig, lasting_error, numbered, take, until, values


@pytest.fixture
def admin(kafka_address):
    with KafkaAdminClient(bootstrap_servers=kafka_address) as admin:
        yield admin


def create(admin, topic, configs, partitions=1):
    spec = {"configs": configs, "num_partitions": partitions}
    admin.create_topics({topic: spec}, wait_for_metadata=True)
    return topic


def raw_batches(server, topic):
    """Straight from the broker's files."""
    segments = (server.folder / "data" / f"{topic}-0").glob("*.log")
    with suppress(FileNotFoundError):  # the cleaner has just replaced it
        for segment in segments:
            yield from MemoryRecords(segment.read_bytes())


def test_confluent_is_used_unless_pinned(kafka_address, prefix):
    for pinned, used in [(None, "confluent"), ("kafka-python", "kafka-python")]:
        with Rig(kafka_address, pinned, prefix) as rig:
            assert rig.broker.description == f"{kafka_address} ({used})"


def test_a_broker_that_has_not_heard_of_a_new_topic_does_not_make_it_look_empty(kafka, monkeypatch):
    topic, client = kafka.topic(), kafka.broker.client
    kafka.send(topic, numbered(3))
    answers = chain([Missing("not yet")] * 2, repeat(client.topic(topic)))
    monkeypatch.setattr(client, "topic", Mock(side_effect=answers))
    assert kafka.broker.ends(topic) == {(topic, 0): 3}


def test_reading_to_the_end_of_a_partition_that_the_reader_lacks_does_not_hang(kafka):
    with pytest.raises(Interrupted, match="partitions"):
        next(read_to(kafka.broker, kafka.reader({}), {(kafka.topic(), 0): 1}))


def test_one_client_goes_on_from_the_offsets_of_the_other(kafka):
    topic = kafka.topic()
    kafka.send(topic, numbered(3))
    kafka.member(topic, start={(topic, 0): 2}).close()
    other = "confluent" if kafka.client == "kafka-python" else "kafka-python"
    with Rig(kafka.address, other, kafka.prefix) as rig:
        assert values(take(rig.member(topic), 1)) == [b"2"]


def test_keys_partition_as_in_java(kafka):
    # The hashes that Apache Kafka's own client gives.
    hashes = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}
    topic = kafka.topic(partitions=7)
    kafka.send(topic, list(hashes), keys=list(hashes))
    found = {record.key: record.partition for record in kafka.read(topic)}
    assert found == {key: (value & 0x7FFFFFFF) % 7 for key, value in hashes.items()}


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_every_codec_is_read_from_the_other_client(kafka, codec):
    topic, payloads = kafka.topic(), [number * 50 for number in numbered(200)]
    other = "confluent" if kafka.client == "kafka-python" else "kafka-python"
    settings = KafkaSettings(
        kafka_python={"compression_type": codec}, confluent={"compression.type": codec}
    )
    with Rig(kafka.address, other, kafka.prefix, settings) as sender:
        sender.send(topic, payloads)
    assert values(take(kafka.reader({(topic, 0): 7}), 193)) == payloads[7:]


def test_null_values_and_odd_headers_do_not_stop_a_reader(kafka):
    topic = kafka.topic()
    producer = Producer({"bootstrap.servers": kafka.address})
    producer.produce(topic, None, b"tombstone", headers=[("empty", None)])
    producer.produce(topic, b"odd", headers=[(b"\xff\xfe", b"x")])
    producer.produce(topic, b"next")
    assert producer.flush(30) == 0
    records = kafka.read(topic)
    assert values(records) == [None, b"odd", b"next"]
    assert records[0].headers == [("empty", None)]


def test_the_brokers_timestamps_are_used_where_the_topic_says_so(kafka, admin):
    topic = create(admin, kafka.prefix, {"message.timestamp.type": "LogAppendTime"})
    kafka.send(topic, [b"x"], timestamps_ms=[1000])
    assert abs(kafka.read(topic)[0].timestamp_ms / 1000 - time.time()) < 600


@pytest.fixture
def own(own_kafka, client, prefix):
    with Rig(own_kafka.address, client, prefix) as rig:
        yield rig


def test_a_compacted_topic_with_emptied_markers_is_read(own_kafka, own):
    kafka = own
    eager = {"segment.ms": "50", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"}
    with KafkaAdminClient(bootstrap_servers=kafka.address) as admin:
        topic = create(admin, kafka.prefix, {"cleanup.policy": "compact", **eager})
    gone = Producer({"bootstrap.servers": kafka.address, "transactional.id": f"{topic}.gone"})
    gone.init_transactions(30)
    gone.begin_transaction()
    gone.produce(topic, b"aborted", b"key")
    assert gone.flush(30) == 0
    kafka.writer("gone")  # compaction keeps this abort's marker, as the last of its producer
    writer = kafka.writer()

    def marker_is_emptied():
        writer.commit([Outgoing(topic, [b"later"], [b"key"])])
        time.sleep(0.1)
        return any(
            b.is_control_batch and not b.records_count for b in raw_batches(own_kafka, topic)
        )

    until(marker_is_emptied)
    assert set(values(kafka.read(topic))) == {b"later"}


def test_a_record_may_be_as_large_as_its_topic_allows(kafka, admin):
    topic = create(admin, kafka.prefix, {"max.message.bytes": "3000000"})
    value = random.Random(0).randbytes(3_100_000)
    kafka.send(topic, [b"small", value[:2_900_000]])
    assert values(kafka.read(topic)) == [b"small", value[:2_900_000]]
    for name in (None, "writer"):
        with pytest.raises(BrokerError, match=r"3,100,000 bytes.*max.message.bytes of 3,000,000"):
            kafka.writer(name).commit([Outgoing(topic, [value])])


def test_a_refused_record_aborts_its_transaction_and_keeps_the_offsets(kafka):
    source, target = kafka.topic(), kafka.topic("out")
    kafka.send(source, [b"x"])
    member = kafka.member(source)
    until(lambda: member.poll(0.1, 1))
    too_large = random.Random(0).randbytes(2_000_000)
    for batch in ([b"fits", too_large], [b"fits"]):
        with pytest.raises(BrokerError, match="refused"):
            member.commit([Outgoing(target, batch)])
    member.close()
    assert kafka.read(target) == []
    assert kafka.broker.committed(kafka.group, source) == {(source, 0): 0}


@pytest.mark.parametrize(
    ("configs", "partitions", "complaint"),
    [
        ({"retention.ms": "-1"}, 2, "one partition"),
        ({"retention.ms": "1000000"}, 1, "retention.ms=-1"),
        ({"retention.ms": "-1", "retention.bytes": "1000000"}, 1, "retention.bytes=-1"),
        ({"retention.ms": "-1", "cleanup.policy": "compact"}, 1, "cleanup.policy=delete"),
    ],
)
def test_a_journal_that_could_lose_records_is_refused(
    kafka_address, admin, prefix, configs, partitions, complaint
):
    create(admin, f"{prefix}.journal", configs, partitions)
    with Rig(kafka_address, None, prefix) as rig, pytest.raises(BrokerError, match=complaint):
        rig.topic("journal", permanent=True)


def test_the_brokers_reason_for_refusing_a_topic_is_shown(kafka):
    with Rig(kafka.address, kafka.client, kafka.prefix, KafkaSettings(replication_factor=5)) as rig:
        assert "only 1 broker(s) are registered" in lasting_error(rig.topic)


def refuse_settings(rig, monkeypatch, *refused):
    """Answer as a broker does whose policy forbids these settings."""
    create = rig.broker.client.create_topic

    def with_policy(name, partitions, replicas, config, dry_run):
        if forbidden := config.keys() & refused:
            raise explain(44, f"create topic {name}", f"{min(forbidden)} is not allowed")
        create(name, partitions, replicas, config, dry_run)

    monkeypatch.setattr(rig.broker.client, "create_topic", with_policy)


def test_topics_are_made_without_the_settings_that_a_policy_refuses(kafka, monkeypatch):
    refuse_settings(kafka, monkeypatch, "min.insync.replicas", "max.message.bytes")
    kafka.send(kafka.topic(), [b"x"])
    assert kafka.broker.config(kafka.topic("journal", permanent=True))["retention.ms"] == "-1"


def test_no_journal_is_made_where_a_policy_limits_its_retention(kafka, monkeypatch):
    refuse_settings(kafka, monkeypatch, "min.insync.replicas", "retention.ms")
    assert "retention.ms is not" in lasting_error(lambda: kafka.topic("journal", permanent=True))
    assert kafka.broker.topic_id(f"{kafka.prefix}.journal") is None


def test_the_longest_retention_counts_as_unlimited(kafka, admin):
    topic = create(admin, f"{kafka.prefix}.journal", {"retention.ms": str(2**63 - 1)})
    assert kafka.topic("journal", permanent=True) == topic


def test_a_limit_on_writes_does_not_stop_a_consumer(kafka_address, prefix):
    settings = KafkaSettings(confluent={"message.max.bytes": 10 << 20})
    with Rig(kafka_address, "confluent", prefix, settings) as rig:
        rig.send(topic := rig.topic(), [b"x"])
        assert values(take(rig.member(topic), 1)) == [b"x"]


def test_a_topic_that_we_create_takes_a_full_record_whatever_the_brokers_default(own):
    def set_default(limit):
        change = ConfigResource("broker", "1", {"message.max.bytes": limit})
        with KafkaAdminClient(bootstrap_servers=own.address) as admin:
            admin.alter_configs([change])
        until(lambda: own.broker.client.config("broker", "1")["message.max.bytes"] == limit)

    own.callback(set_default, "1048588")
    set_default("65536")
    for permanent in True, False:
        own.send(
            own.topic(str(permanent), permanent=permanent),
            [random.Random(0).randbytes(RECORD_BYTES)],
        )


def test_added_partitions_are_noticed(kafka_address, client, prefix, admin, monkeypatch):
    async def outlasting_a_poll(coordinator, join=BaseCoordinator._do_join_and_sync_async):
        assignment = await join(coordinator)
        await coordinator._manager._net.sleep(0.3)
        return assignment

    monkeypatch.setattr(BaseCoordinator, "_do_join_and_sync_async", outlasting_a_poll)
    eager = KafkaSettings(
        session_timeout_s=2,
        kafka_python={"metadata_max_age_ms": "200"},
        confluent={"topic.metadata.refresh.interval.ms": 200},
    )
    with Rig(kafka_address, client, prefix, eager) as rig:
        topic = rig.topic()
        member = rig.member(topic, start={(topic, 0): 0})
        admin.create_partitions({topic: 3})
        until(lambda: len(rig.broker.ends(topic)) == 3)
        rig.send(topic, numbered(30), keys=numbered(30))
        seen = []
        while len(seen) < 30:
            seen += until(lambda: member.poll(0.1, 30))
            member.commit([])
        assert sorted(values(seen)) == sorted(numbered(30))


def test_a_running_member_survives_being_overtaken(kafka, caplog):
    topic = kafka.topic()
    member = kafka.member(topic, start={(topic, 0): 0})
    chunk = random.Random(0).randbytes(900_000)
    kafka.send(topic, [chunk] * 40 + [b"last"])  # more than a client fetches ahead
    kafka.broker.delete_before((topic, 0), 40)
    while values(until(lambda: member.poll(0.1, 50))) != [b"last"]:
        member.commit([])
    assert "deleted before they were read" in caplog.text


def test_a_group_past_the_end_of_its_topic_is_refused(kafka):
    topic = kafka.topic()
    with pytest.raises(BrokerError, match="reset the group"):
        kafka.member(topic, start={(topic, 0): 5})
