"""What the broker tests share."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from consumers.brokers import connect
from consumers.brokers.access import Acl, PipelineNames
from consumers.brokers.base import BrokerError, Interrupted, Outgoing, TopicSpec
from consumers.brokers.settings import KafkaSettings

QUICK = KafkaSettings(session_timeout_s=2, transaction_timeout_s=3)


def until(condition, timeout_s=40, pause_s=0.01):
    """Wait for a condition. The pauses grow, so that a long wait takes little processor time."""
    began = time.monotonic()
    while not (result := condition()):
        waited_s = time.monotonic() - began
        assert waited_s < timeout_s, "gave up waiting"
        time.sleep(max(pause_s, min(waited_s / 10, 0.2)))
    return result


def take(source, count):
    """Poll a reader until it has given `count` records."""
    records = []
    until(lambda: records.extend(source.poll(0.1, count - len(records))) or len(records) == count)
    return records


def drain(reader, ends):
    records = []

    def reached():
        records.extend(reader.poll(0.1, 10_000))
        return all(reader.positions()[partition] >= end for partition, end in ends.items())

    until(reached)
    return records


def values(records):
    return [record.value for record in records]


def numbered(count, first=0):
    return [b"%d" % number for number in range(first, first + count)]


def lasting_error(action):
    with pytest.raises(BrokerError) as caught:
        action()
    assert not isinstance(caught.value, Interrupted), caught.value
    return str(caught.value)


def round_trip(server, user, address, client, prefix, settings):
    server.allow(user, [Acl("Topic", prefix, ("Create", "Read", "Write"), prefixed=True)])
    with Rig(address, client, prefix, settings) as rig:
        topic = rig.topic()
        rig.send(topic, [b"x"])
        return values(rig.read(topic))


def names_for(prefix):
    roles = ("messages", "feedback", "labels", "dead_letters", "journal", "snapshots", "heartbeats")
    return PipelineNames({role: f"{prefix}.{role}" for role in roles}, prefix, prefix, f"{prefix}-")


def outcome(child):
    """Let a stalled child go on. It must then exit by itself, though it closes nothing."""
    return child.communicate("\n", timeout=60)[0].strip()


class Rig(ExitStack):
    """A broker connection under a prefix. It closes whatever it opened."""

    def __init__(self, address, client, prefix, settings=QUICK):
        super().__init__()
        self.address, self.client, self.prefix = address, client, prefix
        self.group = f"{prefix}.group"
        self.broker = self.own(connect(address, client, settings))

    def own(self, thing):
        return self.enter_context(closing(thing))

    def topic(self, name="in", partitions=1, permanent=False):
        self.broker.ensure_topics([TopicSpec(f"{self.prefix}.{name}", partitions, permanent)])
        return f"{self.prefix}.{name}"

    def make_again(self, topic, payloads):
        self.broker.delete_topic(topic)
        self.broker.ensure_topics([TopicSpec(topic, 1, False)])
        self.send(topic, payloads)

    def writer(self, name=None):
        return self.own(self.broker.writer(name and f"{self.prefix}.{name}"))

    def reader(self, positions):
        return self.own(self.broker.reader(positions))

    def member(self, topic, name="member", start=None, anchor=None):
        name = f"{self.prefix}.{name}"
        return self.own(self.broker.member(self.group, topic, name, start or {}, anchor))

    def send(self, topic, payloads, **columns):
        with closing(self.broker.writer()) as writer:
            writer.commit([Outgoing(topic, payloads, **columns)])

    def read(self, topic):
        with closing(self.broker.reader(self.broker.starts(topic))) as reader:
            return drain(reader, self.broker.ends(topic))

    def child(self, job, *arguments):
        script = Path(__file__).with_name("child.py")
        command = [sys.executable, script, job, self.address, self.client or "", self.prefix]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = self.enter_context(subprocess.Popen([*command, *arguments], **pipes))
        self.callback(process.kill)
        return process

    def stalled_child(self, job):
        process = self.child(job)
        assert process.stdout.readline() == "ready\n"
        return process

    def is_done(self, topic):
        return self.broker.committed(self.group, topic) == self.broker.ends(topic)


class Copier(threading.Thread):
    """A group member that copies one topic to another, and starts afresh when interrupted."""

    def __init__(self, rig, source, target, name):
        super().__init__(daemon=True)
        self.copied = self.interruptions = 0  # batches; times
        self._broker = rig.own(connect(rig.address, rig.client, QUICK))
        self._joining = (rig.group, source, f"{rig.prefix}.{name}", {})
        self._topic = target
        self._stopping = threading.Event()
        rig.callback(self.stop)
        self.start()

    def run(self):
        while not self._stopping.is_set():
            try:
                with closing(self._broker.member(*self._joining)) as member:
                    while not self._stopping.is_set():
                        if records := member.poll(0.05, 50):
                            member.commit([Outgoing(self._topic, values(records))])
                            self.copied += 1
            except Interrupted:
                self.interruptions += 1

    def stop(self):
        self._stopping.set()
        self.join(60)
        assert not self.is_alive()
