"""Records a second through real consumers, beside the plain loop that a user would write."""

import json
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from threading import Event

from kafka import KafkaConsumer, KafkaProducer

from benchmarks import peers
from benchmarks.common import TWEETS, VERSUS, load, table, versus
from consumers.brokers.base import Outgoing
from consumers.cli import tune_process
from consumers.learner.service import Learner
from consumers.monitor import Gauges, Monitor
from consumers.scorer import Scorer
from consumers.settings import Settings
from consumers.supervisor import supervise
from tests.kafka.server import LocalKafka

COPIES = 4  # of the tweets, in a scorer's backlog
PLAIN_RECORDS = 30_000
PLAIN = "the plain loop"


def run(data):
    texts, labels = load(data, TWEETS)
    with LocalKafka(java_options=()) as kafka, tempfile.TemporaryDirectory() as folder:
        table("Pipeline", VERSUS, lines(kafka.address, Path(folder), texts, labels))


def lines(address, folder, texts, labels):
    def pipeline(broker, client=None):
        return Settings.of(broker=broker, client=client, prefix=uuid.uuid4().hex, state_dir=folder)

    warm = pipeline(address)
    send(warm, "messages", messages(texts, 0))
    river = peers.river_model()
    for text, label in zip(texts, labels, strict=True):
        river.learn_one(text, label)

    def label_with_river(value):
        message = json.loads(value)
        odds = river.predict_proba_one(message["text"])
        answer = {"id": message["id"], "label": max(odds, key=odds.get), "probabilities": odds}
        return json.dumps(answer).encode()

    copying = plain_loop(warm, bytes, len(texts))
    plain = plain_loop(warm, label_with_river, PLAIN_RECORDS)

    for name, settings in {
        "confluent": pipeline(address, "confluent"),
        "kafka-python": pipeline(address, "kafka-python"),
        "embedded": pipeline(str(folder / "broker")),
    }.items():
        send(settings, "messages", messages(texts, 0))
        indexing = rate([batches(Learner, settings)])
        send(settings, "feedback", ({"id": f"0-{n}", "label": y} for n, y in enumerate(labels)))
        learning = rate([batches(Learner, settings)])
        for copy in range(1, COPIES):
            send(settings, "messages", messages(texts, copy))
        scoring = rate([batches(Scorer, settings)])
        yield versus(f"Scorer, {name}", scoring, PLAIN, plain)
        if name == "kafka-python":
            yield versus(
                f"Scorer, {name}", scoring, "a kafka-python loop that only copies", copying
            )
        yield versus(f"Learner indexing messages, {name}", indexing, PLAIN, plain)
        yield versus(f"Learner learning feedback by id, {name}", learning, PLAIN, plain)
        if name == "confluent":
            yield versus(f"Two scorers, {name}", two_scorers(settings, texts), "one", scoring)


def messages(texts, copy):
    return ({"id": f"{copy}-{n}", "text": text} for n, text in enumerate(texts))


def send(settings, role, records):
    records = list(records)
    with settings.open_broker() as broker:
        broker.ensure_topics(settings.topics.specs())
        with closing(broker.writer()) as writer:
            for at in range(0, len(records), 10_000):
                batch = records[at : at + 10_000]
                values = [json.dumps(record).encode() for record in batch]
                keys = [record["id"].encode() for record in batch]
                writer.commit([Outgoing(settings.topics.by_role[role], values, keys)])


def plain_loop(settings, work, count):
    """kafka-python with its defaults, and no transactions."""
    servers, topics = settings.broker, settings.topics
    consumer = KafkaConsumer(
        topics.messages, bootstrap_servers=servers, auto_offset_reset="earliest"
    )
    with consumer, KafkaProducer(bootstrap_servers=servers) as producer:
        next(consumer)
        began = time.perf_counter()
        for _, record in zip(range(count - 1), consumer, strict=False):
            producer.send(topics.labels, work(record.value), record.key)
        producer.flush()
        return (count - 1) / (time.perf_counter() - began)


class Stopwatch(Gauges):
    """Notes when each batch was committed."""

    def __init__(self):
        super().__init__(Monitor(), "benchmark")
        self.batches = []

    def handled(self, records):
        super().handled(records)
        if records:
            self.batches.append((time.time(), len(records)))


def batches(consumer, settings):
    watch = Stopwatch()
    supervise(consumer(settings, watch, until_idle=True), settings, Event())
    return watch.batches


def rate(runs):
    """From the first commit to the last, which leaves start-up out."""
    commits = sorted(commit for run in runs for commit in run)
    return sum(count for _, count in commits[1:]) / (commits[-1][0] - commits[0][0])


def two_scorers(settings, texts):
    for copy in range(COPIES, 4 * COPIES):
        send(settings, "messages", messages(texts, copy))
    with ProcessPoolExecutor(2, get_context("spawn"), tune_process) as processes:
        runs = list(processes.map(batches, [Scorer] * 2, [settings] * 2))
    # Only while both were at work.
    first, last = max(run[0][0] for run in runs), min(run[-1][0] for run in runs)
    return rate([[commit for commit in run if first <= commit[0] <= last] for run in runs])
