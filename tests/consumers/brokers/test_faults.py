"""Killed and frozen processes, and a broker that goes away."""

import random
import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_INVALID
from confluent_kafka.admin import AdminClient

from consumers.brokers import connect
from consumers.brokers.base import Interrupted, Outgoing
from consumers.brokers.settings import KafkaSettings
from tests.consumers.brokers.support import Copier, Rig, numbered, outcome, take, until, values
from tests.kafka.server import free_ports

CLIENTS = ("kafka-python", "confluent")


def test_a_frozen_member_is_replaced_and_cannot_commit(rig):
    source, target = rig.topic(), rig.topic("out")
    rig.send(source, numbered(20))
    child = rig.stalled_child("copy_one_batch")
    child.send_signal(signal.SIGSTOP)
    Copier(rig, source, target, "heir")
    until(lambda: rig.is_done(source))
    child.send_signal(signal.SIGCONT)
    assert outcome(child) == "Interrupted"
    assert values(rig.read(target)) == numbered(20)


def test_a_slow_member_keeps_its_batch(kafka):
    source, target = kafka.topic(), kafka.topic("out")
    kafka.send(source, numbered(20))
    child = kafka.stalled_child("copy_one_batch")
    Copier(kafka, source, target, "newcomer")
    time.sleep(2)  # past the child's session and transaction time-outs
    assert outcome(child) == "committed"
    until(lambda: kafka.is_done(source))
    assert values(kafka.read(target)) == numbered(20)


def test_killing_members_at_random_loses_and_doubles_nothing(rig):
    source, target = rig.topic(partitions=3), rig.topic("out")
    writer, sent, chance = rig.writer(), [], random.Random(0)

    def feed():
        batch = numbered(50, len(sent))
        writer.commit([Outgoing(source, batch, batch)])
        sent.extend(batch)

    for name in "abc":
        before = rig.broker.ends(target)
        child = rig.child("copy", name)
        until(lambda before=before: rig.broker.ends(target) != before or feed())
        feed()
        time.sleep(chance.uniform(0, 0.03))
        child.kill()
        child.wait()
    Copier(rig, source, target, "survivor")
    until(lambda: rig.is_done(source))
    assert sorted(values(rig.read(target))) == sorted(sent)


def test_an_open_transaction_is_hidden_and_a_successor_aborts_it(kafka):
    topic = kafka.topic("out")
    child = kafka.stalled_child("write_patiently")
    until(lambda: kafka.broker.ends(topic)[topic, 0] > 0)
    child.send_signal(signal.SIGSTOP)
    reader = kafka.reader({(topic, 0): 0})
    kafka.writer("writer").commit([Outgoing(topic, [b"successor"])])
    assert values(take(reader, 1)) == [b"successor"]
    child.send_signal(signal.SIGCONT)
    assert outcome(child) == "Fenced"
    assert values(kafka.read(topic)) == [b"successor"]


def test_a_writer_frozen_past_its_time_out_is_interrupted_not_fenced(kafka):
    topic = kafka.topic("out")
    child = kafka.stalled_child("write")
    until(lambda: kafka.broker.ends(topic)[topic, 0] > 0)
    child.send_signal(signal.SIGSTOP)
    assert kafka.broker.ends(topic, stable=True) == {(topic, 0): 0}
    until(lambda: kafka.broker.ends(topic, stable=True)[topic, 0] > 0)
    child.send_signal(signal.SIGCONT)
    assert outcome(child) == "Interrupted"
    assert kafka.read(topic) == []  # and the reader got past the aborted records


def test_an_unreachable_broker_is_one_line(client, capfd, caplog):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(Interrupted) as caught:
        connect(address, client, KafkaSettings(connect_timeout_s=0.5))
    assert str(caught.value) == f"cannot reach Kafka at {address}: nothing is listening there"
    assert capfd.readouterr().err == caplog.text == ""


@pytest.mark.parametrize("outage", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
def test_no_call_outlasts_an_outage(own_kafka, prefix, outage, capfd):
    settings = KafkaSettings(connect_timeout_s=1, session_timeout_s=2)
    calls = []
    with ExitStack() as stack:
        for client in CLIENTS:
            with Rig(own_kafka.address, client, f"{prefix}-{client}") as warm:
                warm.send(warm.topic(), [b"x"])
                warm.member(warm.topic(), start={(warm.topic(), 0): 0})
            rig = stack.enter_context(Rig(own_kafka.address, client, warm.prefix, settings))
            calls += calls_that_need_the_broker(rig)
        stack.callback(own_kafka.kill if outage == signal.SIGKILL else lambda: None)
        own_kafka.process.send_signal(outage)
        try:
            with ThreadPoolExecutor(len(calls)) as pool:
                for call in [pool.submit(call) for call in calls]:
                    assert isinstance(call.exception(60), Interrupted)
        finally:
            own_kafka.process.send_signal(signal.SIGCONT)
    assert capfd.readouterr().err == ""


def test_a_cluster_that_lists_no_broker_is_waited_for(kafka, monkeypatch):
    whole = kafka.broker.cluster()
    answers = iter([whole._replace(brokers={})] * 2)
    monkeypatch.setattr(kafka.broker.client, "cluster", lambda: next(answers, whole))
    assert kafka.broker.cluster() == whole


@pytest.mark.parametrize("client", ["confluent"])
def test_an_offset_that_librdkafka_did_not_look_up_is_asked_for_again(kafka, monkeypatch):
    """While brokers are down, it may give a partition this offset and no error."""
    topic, real = kafka.topic(), AdminClient.list_offsets
    kafka.send(topic, [b"x"])
    unanswered, is_down = Future(), cycle([True, False])
    unanswered.set_result(SimpleNamespace(offset=OFFSET_INVALID))

    def list_offsets(admin, wanted, **options):
        return (
            dict.fromkeys(wanted, unanswered) if next(is_down) else real(admin, wanted, **options)
        )

    monkeypatch.setattr(AdminClient, "list_offsets", list_offsets)
    assert kafka.broker.ends(topic) == {(topic, 0): 1}
    assert kafka.broker.starts(topic) == kafka.broker.offsets_at(topic, 5) == {(topic, 0): 0}


def calls_that_need_the_broker(rig):
    """Each closes what it used, so closing too is shown to end."""
    topic = rig.topic()
    member, reader = rig.member(topic), rig.reader({(topic, 0): 1})
    until(lambda: member.poll(0.1, 1))

    def commit(writer):
        with closing(writer):
            writer.commit([Outgoing(topic, [b"x"])])

    def read():
        with closing(reader), suppress(Interrupted):
            assert reader.poll(0.5, 1) == []
        rig.broker.ends(topic)

    writers = [member, rig.writer(), rig.writer("writer")]
    return [*(partial(commit, w) for w in writers), partial(rig.writer, "late"), read]


def test_a_reader_asks_to_be_replaced_when_its_brokers_are_gone(own_kafka, prefix):
    with Rig(own_kafka.address, "kafka-python", prefix) as owner:
        topic = owner.topic()
    with ExitStack() as stack:
        brief = KafkaSettings(connect_timeout_s=1)
        rigs = [
            stack.enter_context(Rig(own_kafka.address, each, prefix, brief)) for each in CLIENTS
        ]
        readers = [rig.reader({(topic, 0): 0}) for rig in rigs]
        own_kafka.kill()
        for reader in readers:
            with pytest.raises(Interrupted, match=r"no broker answers|nothing is listening"):
                take(reader, 1)


def test_both_clients_share_a_group_through_a_broker_crash(own_kafka, prefix):
    with ExitStack() as stack:
        rigs = [stack.enter_context(Rig(own_kafka.address, client, prefix)) for client in CLIENTS]
        rig = rigs[0]
        source, target = rig.topic(partitions=4), rig.topic("out")
        copiers = [Copier(each, source, target, each.client) for each in rigs]
        sent = []

        def feed(count):
            batch = numbered(count, len(sent))
            rig.send(source, batch, keys=batch)
            sent.extend(batch)

        until(lambda: feed(20) or all(copier.copied for copier in copiers))
        feed(5000)
        own_kafka.kill()
        own_kafka.start()
        feed(100)
        until(lambda: rig.is_done(source), 90)
        for each in rigs:
            assert sorted(values(each.read(target))) == sorted(sent)
