"""A scorer on topics as people really have them: made again, limited in size, or under a quota."""

import json
import random
import signal
import subprocess

import pytest
from kafka import KafkaAdminClient

from consumers.brokers.ranges import reached
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import Pipeline

EXAMPLES = [{"text": "good tea", "label": "up"}, {"text": "bad seat", "label": "down"}]


def messages(count, first=0):
    return [{"id": str(number), "text": "good tea"} for number in range(first, first + count)]


def labelled_ids(pipeline):
    return sorted(int(label["id"]) for label in pipeline.read("labels"))


@pytest.mark.parametrize("scorer", ["stopped", "paused", "running"])
def test_a_topic_made_again_is_labelled_from_its_start(backend, prefix, tmp_path, scorer):
    with Pipeline(*backend, prefix, tmp_path) as pipeline:
        pipeline.score(*messages(100))
        process = None if scorer == "stopped" else pipeline.spawn("scorer").started()
        if scorer == "paused":
            process.send_signal(signal.SIGSTOP)
        pipeline.broker.delete_topic(pipeline.topics.messages)
        pipeline.send("messages", messages(300, 100))
        if process is None:
            pipeline.score()
        else:
            process.send_signal(signal.SIGCONT)
            until(
                lambda: process.poll() is not None or len(labelled_ids(pipeline)) >= 400,
                pause_s=0.2,
            )
            assert process.stop() == 0, process.log
        assert labelled_ids(pipeline) == list(range(400))


def test_batches_and_dead_letters_fit_small_topics(kafka_address, client, prefix, tmp_path):
    with Pipeline(kafka_address, client, prefix, tmp_path) as pipeline:
        small = {"configs": {"max.message.bytes": "65536"}}
        with KafkaAdminClient(bootstrap_servers=kafka_address) as admin:
            topics = pipeline.topics.labels, pipeline.topics.dead_letters
            admin.create_topics(dict.fromkeys(topics, small), wait_for_metadata=True)
        pipeline.learn(*EXAMPLES)
        chance = random.Random(0)  # so that nothing compresses
        ids = [chance.randbytes(40).hex() for _ in range(3000)]
        bad = json.dumps({"numbers": list(chance.randbytes(200_000))}).encode()
        pipeline.score(bad, *({"id": id, "text": "good tea"} for id in ids))
        assert sorted(label["id"] for label in pipeline.read("labels")) == sorted(ids)
        assert pipeline.reasons() == ["no_text"]


def test_a_backlog_gets_through_a_quota(own_kafka, client, prefix, tmp_path):
    named = {"confluent": {"client.id": prefix}, "kafka_python": {"client_id": prefix}}
    with Pipeline(own_kafka.address, client, prefix, tmp_path) as pipeline:
        pipeline.learn(*EXAMPLES)
        chance = random.Random(0)
        pipeline.send(
            "messages", [{"id": chance.randbytes(40).hex(), "text": "tea"} for _ in range(20_000)]
        )
        command = [
            *own_kafka.java,
            "kafka.admin.ConfigCommand",
            "--bootstrap-server",
            own_kafka.address,
        ]
        command += ["--alter", "--client", prefix, "--add-config", "producer_byte_rate=50000"]
        subprocess.run(command, check=True, capture_output=True)
        times = {"transaction_timeout_s": 2, "connect_timeout_s": 2, "session_timeout_s": 2}
        process = pipeline.spawn("scorer", kafka=named | times)
        group, topic = pipeline.settings.scorer.group, pipeline.topics.messages
        until(lambda: any(pipeline.broker.committed(group, topic).values()), 180, pause_s=0.3)
        assert not reached(pipeline.broker.committed(group, topic), pipeline.broker.ends(topic))
        assert "quota is throttling" in process.log
