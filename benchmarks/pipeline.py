"""Records a second through real consumers, beside the plain loop that a user would write."""

import json
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from threading import Event

from kafka import KafkaConsumer, KafkaProducer

from benchmarks import peers
from benchmarks.common import STREAM_NB, TWEETS, VERSUS, running, split, table, versus
from consumers.brokers.base import Outgoing
from consumers.cli import tune_process
from consumers.journal.follower import current_state
from consumers.learner.service import Learner
from consumers.monitor import Gauges, Monitor
from consumers.scorer import Scorer
from consumers.settings import Settings
from consumers.supervisor import supervise
from tests.consumers.brokers.support import until
from tests.kafka.server import LocalKafka

BACKLOG = 800_000  # for the default client; the slower ones get a part of it
PLAIN_RECORDS = 20_000
LABELS = 50  # a second, in `while_learning`
PLAIN = "the plain loop"


def run(data):
    with LocalKafka(java_options=()) as kafka, tempfile.TemporaryDirectory() as folder:
        table("Pipeline", VERSUS, lines(kafka.address, Path(folder), *split(data, TWEETS, 0.6)))


def lines(address, folder, texts, labels, unseen):
    """Both sides learn `texts`, and score `unseen` ones."""

    def pipeline(broker, client=None, **overrides):
        prefix = uuid.uuid4().hex
        return Settings.of(
            broker=broker, client=client, prefix=prefix, state_dir=folder, **overrides
        )

    river = peers.river_model()
    for text, label in zip(texts, labels, strict=True):
        river.learn_one(text, label)

    def label_with_river(value):
        message = json.loads(value)
        odds = river.predict_proba_one(message["text"])
        answer = {"id": message["id"], "label": max(odds, key=odds.get), "probabilities": odds}
        return json.dumps(answer).encode()

    warm = pipeline(address)
    send(warm, "messages", messages(unseen, len(unseen)))
    copying = plain_loop(warm, bytes, 3 * PLAIN_RECORDS)
    plain = plain_loop(warm, label_with_river, PLAIN_RECORDS)

    for name, settings, backlog in [
        ("confluent", pipeline(address, "confluent"), BACKLOG),
        ("kafka-python", pipeline(address, "kafka-python"), BACKLOG // 8),
        ("embedded", pipeline(str(folder / "broker")), BACKLOG // 2),
    ]:
        send(settings, "messages", messages(texts, len(texts), "learned"))
        batches(Learner, settings)
        send(
            settings, "feedback", ({"id": f"learned-{n}", "label": y} for n, y in enumerate(labels))
        )
        learning = rate([batches(Learner, settings)])
        batches(Scorer, settings, start="latest")  # past the messages that were learned
        send(settings, "messages", messages(unseen, backlog))
        scoring = rate([batches(Scorer, settings)])
        indexing = rate([batches(Learner, settings)])
        yield versus(f"Scorer, {name}", scoring, PLAIN, plain)
        if name == "kafka-python":
            yield versus(
                f"Scorer, {name}", scoring, "a kafka-python loop that only copies", copying
            )
        yield versus(f"Learner indexing messages, {name}", indexing, PLAIN, plain)
        yield versus(f"Learner learning feedback by id, {name}", learning, PLAIN, plain)
        if name == "confluent":
            busy, calm = with_and_without_labels(settings, unseen, labels)
            yield versus(f"Scorer, with {LABELS} labels a second", busy, "with none", calm)
            yield versus(f"Two scorers, {name}", two_scorers(settings, unseen), "one", scoring)
            for every, job in {1: "every message", 100: "one message in 100"}.items():
                unindexed = pipeline(address, learner={"index": False})
                by_source = learning_by_source(unindexed, texts, labels, every)
                yield versus(
                    f"Learner with no index, feedback by source on {job}",
                    by_source,
                    "by id",
                    learning,
                )


def messages(texts, count, name="new"):
    return ({"id": f"{name}-{n}", "text": texts[n % len(texts)]} for n in range(count))


def learning_by_source(settings, texts, labels, every):
    """Labels a second, when each one's message has to be read from the topic."""
    count = min(every * len(texts), BACKLOG // 2)
    places = send(settings, "messages", messages(texts, count))
    feedback = (
        {
            "id": f"new-{n}",
            "source": "{}:{}:{}".format(settings.topics.messages, *places[n]),
            "label": labels[n % len(labels)],
        }
        for n in range(0, count, every)
    )
    sent = len(send(settings, "feedback", feedback))
    learner = settings.learner.model_copy(
        update={"batch_size": min(settings.learner.batch_size, sent // 5)}
    )
    return rate([batches(Learner, settings.model_copy(update={"learner": learner}))])


def send(settings, role, records):
    """Always through the fastest client. Returns where each record was stored."""
    records, places = list(records), []
    with settings.model_copy(update={"client": None}).open_broker() as broker:
        broker.ensure_topics(settings.topics.specs())
        with closing(broker.writer()) as writer:
            for at in range(0, len(records), 10_000):
                batch = records[at : at + 10_000]
                values = [json.dumps(record).encode() for record in batch]
                keys = [record["id"].encode() for record in batch]
                places += writer.append(Outgoing(settings.topics.by_role[role], values, keys))
    return places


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


def batches(consumer, settings, **options):
    watch = Stopwatch()
    supervise(consumer(settings, watch, until_idle=True, **options), settings, Event())
    return watch.batches


def rate(runs):
    """From the first commit to the last, which leaves start-up out."""
    commits = sorted(commit for run in runs for commit in run)
    return sum(count for _, count in commits[1:]) / (commits[-1][0] - commits[0][0])


def with_and_without_labels(settings, texts, labels):
    """The median of three turns each, as one turn may be out by a third."""
    turns = []
    for _ in range(3):
        busy = while_learning(settings, texts, labels)
        send(settings, "messages", messages(texts, BACKLOG // 2))
        turns.append((busy, rate([batches(Scorer, settings)])))
    return map(median, zip(*turns, strict=True))


def while_learning(settings, texts, labels):
    """A scorer's rate while a learner, in another process, takes a trickle of labels."""
    send(settings, "messages", messages(texts, BACKLOG // 2))
    batches(Learner, settings)  # so that it has no messages left to index
    given = {name: getattr(settings, name) for name in ("broker", "prefix", "state_dir")}
    command = [*STREAM_NB, "learner", *(f"--set={key}={value}" for key, value in given.items())]
    done, sent = Event(), []

    def trickle(broker):
        with closing(broker.writer()) as writer:
            began = time.perf_counter()
            while not done.wait(began + len(sent) / LABELS - time.perf_counter()):
                sent.append({"text": f"label {len(sent)}: {texts[-len(sent)]}", "label": labels[0]})
                writer.commit([Outgoing(settings.topics.feedback, [json.dumps(sent[-1]).encode()])])

    def examples():
        return current_state(broker, settings.topics).model.n_examples

    with settings.open_broker() as broker, running(command), ThreadPoolExecutor(1) as thread:
        before, trickling = examples(), thread.submit(trickle, broker)
        try:
            until(lambda: examples() > before, pause_s=2)
            scoring = rate([batches(Scorer, settings)])
        finally:
            done.set()
        trickling.result()
    return scoring


def two_scorers(settings, texts):
    send(settings, "messages", messages(texts, 2 * BACKLOG))
    with ProcessPoolExecutor(2, get_context("spawn"), tune_process) as processes:
        runs = list(processes.map(batches, [Scorer] * 2, [settings] * 2))
    # Only while both were at work.
    first, last = max(run[0][0] for run in runs), min(run[-1][0] for run in runs)
    return rate([[commit for commit in run if first <= commit[0] <= last] for run in runs])
