"""How long one `stream-nb run` process takes to answer, and what it costs when idle."""

import json
import os
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.common import STREAM_NB, TWEETS, load, running, table
from benchmarks.pipeline import batches, send
from consumers.brokers.base import Outgoing
from consumers.learner.service import Learner
from consumers.settings import Settings
from tests.kafka.server import LocalKafka

RATE = 1000  # messages a second, sent ten at a time
SECONDS = 20


def run(data):
    texts, labels = load(data, TWEETS)
    with LocalKafka(java_options=()) as kafka, tempfile.TemporaryDirectory() as folder:
        table(
            f"At {RATE:,} messages a second, with the model of {len(texts):,} tweets",
            [
                "",
                "Median, ms",
                "p99, ms",
                "p99 with a snapshot every 2 s",
                "Ratio of the two",
                "Feedback to new label, ms",
                "Idle, % of a core",
            ],
            (
                measure(kafka.address, client, folder, texts, labels)
                for client in ("confluent", "kafka-python")
            ),
        )


def measure(address, client, folder, texts, labels):
    given = {"broker": address, "client": client, "prefix": uuid.uuid4().hex, "state_dir": folder}
    settings = Settings.of(**given)
    examples = enumerate(zip(texts, labels, strict=True))
    send(settings, "feedback", ({"id": f"s{n}", "text": t, "label": y} for n, (t, y) in examples))
    batches(Learner, settings)
    with run_command(given) as process, connected(settings) as rig:
        rig.stream(texts[: 5 * RATE])  # until the consumers and the broker's own compiler are warm
        steady = rig.stream(texts[: RATE * SECONDS])
        turned = max(rig.turn_a_label() for _ in range(10))
        idle = idle_share(process.pid)
    with run_command(given | {"learner.snapshot_every": 2}), connected(settings) as rig:
        rig.stream(texts[: 2 * RATE])
        snapshotting = rig.stream(texts[: RATE * SECONDS], label=labels[0])
    usual, worse = np.percentile(steady, 99), np.percentile(snapshotting, 99)
    *delays, turning = (f"{1000 * s:.0f}" for s in (np.median(steady), usual, worse, turned))
    return client, *delays, f"{worse / usual:.1f}×", turning, f"{idle:.1%}"


def run_command(given):
    return running([*STREAM_NB, "run", *(f"--set={key}={value}" for key, value in given.items())])


@contextmanager
def connected(settings):
    with (
        settings.open_broker() as broker,
        closing(broker.writer()) as writer,
        closing(broker.reader(broker.ends(settings.topics.labels))) as reader,
    ):
        rig = Rig(settings.topics, writer, reader)
        rig.label_of("is anybody there")
        yield rig


class Rig:
    def __init__(self, topics, writer, reader):
        self.topics, self.writer, self.reader = topics, writer, reader

    def put(self, topic, records):
        self.writer.commit([Outgoing(topic, [json.dumps(record).encode() for record in records])])

    def answers(self, count):
        """Committed labels, each with the time when it could be read."""
        found, deadline = [], time.time() + 60 + count / RATE
        while len(found) < count:
            if time.time() > deadline:
                raise TimeoutError("the scorer does not answer")
            records = self.reader.poll(0.5, 1000)
            found += [(time.time(), json.loads(record.value)) for record in records]
        return found

    def label_of(self, text):
        self.put(self.topics.messages, [{"text": text}])
        return self.answers(1)[0][1]["label"]

    def stream(self, texts, label=None):
        """Each message's delay since it was due. With a label, two a second get feedback."""
        with ThreadPoolExecutor(1) as thread:
            answers, began = thread.submit(self.answers, len(texts)), time.time()
            for at in range(0, len(texts), 10):
                due = began + at / RATE
                time.sleep(max(0, due - time.time()))
                batch = [{"id": f"{due} {n}", "text": t} for n, t in enumerate(texts[at : at + 10])]
                self.put(self.topics.messages, batch)
                if label and at % (RATE // 2) == 0:
                    self.put(self.topics.feedback, [{"id": batch[0]["id"], "label": label}])
            return [read - float(answer["id"].split()[0]) for read, answer in answers.result()]

    def turn_a_label(self):
        text = " ".join(uuid.uuid4().hex[:8] for _ in range(30))
        other = "negative" if self.label_of(text) == "positive" else "positive"
        began = time.time()
        self.put(self.topics.feedback, [{"text": text, "label": other}])
        while self.label_of(text) != other:
            if time.time() > began + 30:
                raise TimeoutError("the feedback changed nothing")
        return time.time() - began


def idle_share(pid):
    def used_s():
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    time.sleep(2)
    before = used_s()
    time.sleep(SECONDS)
    return (used_s() - before) / SECONDS
