"""An idle learner is told from a dead one, at no cost to the journal."""

from consumers import heartbeat
from consumers.brokers.base import BrokerError, Outgoing
from consumers.brokers.embedded.broker import EmbeddedBroker
from consumers.heartbeat import Heartbeat, learner_running
from consumers.monitor import lag
from consumers.times import now_ms
from tests.consumers.brokers.support import until


def test_an_idle_learner_is_running_until_it_stops_or_falls_silent(anywhere, monkeypatch):
    broker, topics = anywhere.broker, anywhere.topics
    monkeypatch.setattr(heartbeat, "_BEAT_EVERY_S", 0.1)
    assert learner_running(broker, topics) is False
    anywhere.learn({"text": "good", "label": "up"})
    version, [(partition, beats)] = anywhere.state().version, broker.ends(topics.heartbeats).items()
    with anywhere.in_background(anywhere.learner()):
        until(lambda: broker.ends(topics.heartbeats)[partition] > beats + 3)
        assert anywhere.status()["learner_running"] is True
    assert anywhere.state().version == version
    assert learner_running(broker, topics) is False

    writer = broker.writer()  # a learner that was killed leaves its beats behind
    for age_s, expected in (40, False), (20, True):
        writer.commit([Outgoing(topics.heartbeats, [b""], timestamps_ms=[now_ms() - 1000 * age_s])])
        assert learner_running(broker, topics) is expected
    writer.close()


def test_beats_do_not_pile_up(pipeline, monkeypatch):
    monkeypatch.setattr(heartbeat, "_BEAT_EVERY_S", 0)
    monkeypatch.setattr(heartbeat, "_BEATS_KEPT", 5)
    broker, topic = pipeline.broker, pipeline.topics.heartbeats
    heart = Heartbeat(broker, pipeline.topics)
    for _ in range(20):
        heart.beat()
        assert 1 <= lag(broker.starts(topic), broker.ends(topic)) <= 5
    heart.close()


def test_a_learner_that_is_refused_the_topic_still_learns(pipeline, monkeypatch, caplog):
    ensure_topics = EmbeddedBroker.ensure_topics

    def refusing(broker, specs):
        if specs[0].name == pipeline.topics.heartbeats:
            raise BrokerError("not authorized")
        ensure_topics(broker, specs)

    monkeypatch.setattr(EmbeddedBroker, "ensure_topics", refusing)
    pipeline.learn({"text": "good", "label": "up"})
    assert pipeline.classes() == {"up": 1} and "cannot see" in caplog.text
    assert "heartbeat cannot be seen" in pipeline.command("status").stdout
