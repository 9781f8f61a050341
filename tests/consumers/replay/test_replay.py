import json
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from pytest import approx

from consumers.brokers import is_kafka
from consumers.cli.demo.sample import sample
from consumers.controls import SEED, Compact, Relabel, Rollback, request
from consumers.replay import timeline
from consumers.replay.topics import evaluation_of_topics
from consumers.settings import Settings
from consumers.times import iso, now_ms
from stream_nb.evaluation.run import evaluate
from stream_nb.evaluation.schedules import Delay
from tests.consumers.pipeline import SMALL_MODEL, counts
from tests.consumers.replay.history import AN_HOUR_AGO, SEEDS, mark, send_history, send_in_turn
from tests.stream_nb.evaluation.support import distinct, evaluated, noise, written

PAIRS = distinct(sample(200))


@pytest.fixture
def kafka_address(own_kafka):
    """A broker that no other worker uses, to show that a replay makes no topic or group."""
    return own_kafka.address


def replayed(pipeline, **how):
    with evaluation_of_topics(pipeline.broker, pipeline.settings, **how) as evaluation:
        return evaluate(evaluation)


def last_model(pipeline, side=0, **how):
    with evaluation_of_topics(pipeline.broker, pipeline.settings, **how) as evaluation:
        player = evaluation.candidates[side][1]()
        for batch in evaluation.batches():
            player.answer(batch)
        return player.model


def groups_and_topics(address):
    if not is_kafka(address):
        return None
    with closing(KafkaAdminClient(bootstrap_servers=address)) as admin:
        return sorted(map(str, admin.list_groups())), sorted(admin.list_topics())


def supports(result):
    return {name: c.support for name, c in result.metrics.classes.items() if c.support}


def test_a_replay_repeats_itself_changes_nothing_and_ends_as_the_learner_did(anywhere):
    broker, topics = anywhere.broker, anywhere.topics
    send_history(anywhere, PAIRS[:100], late_ms=5500)
    anywhere.learn()
    send_history(anywhere, PAIRS[100:120], now_ms() - 50, step_ms=1, first=100)  # not yet learned
    since = mark()
    send_history(anywhere, PAIRS[120:], mark(), step_ms=0, first=120)
    mark()
    corrections = [{"id": "3", "label": "other"}, {"id": "130", "label": None}]
    anywhere.learn(*corrections, *SEEDS, b"not json")
    anywhere.score()

    def state():
        ends = [broker.ends(topic) for topic in topics.by_role.values()]
        offsets = broker.committed(anywhere.settings.scorer.group, topics.messages)
        return (
            ends,
            offsets,
            groups_and_topics(anywhere.settings.broker),
            sorted(anywhere.folder.rglob("*")),
        )

    before = state()
    first, second = (anywhere.command("replay", "--since", iso(since), "--json") for _ in "12")
    assert first.stdout == second.stdout
    found = json.loads(first.stdout)
    assert (found["messages"], found["judged"], found["feedback_share"]) == (80, 79, 79 / 80)
    assert (found["coverage"], found["notes"]) == (1, [])
    for since_ms in None, since:
        assert counts(last_model(anywhere, since_ms=since_ms)) == counts(anywhere.state().model)
    assert state() == before


def test_it_agrees_with_a_delayed_evaluation_of_the_same_history(pipeline, monkeypatch):
    monkeypatch.setattr(timeline, "BATCH_ROWS", 64)
    send_history(pipeline, PAIRS, late_ms=9500)
    expected = evaluated(written(pipeline.folder, PAIRS), SMALL_MODEL, delay=Delay(10)).metrics
    found = replayed(pipeline).metrics
    assert found.confusion == expected.confusion
    assert found.log_loss == approx(expected.log_loss)


def test_random_labels_give_chance_accuracy_though_the_learner_knows_them(pipeline):
    pairs = noise(1500)
    send_history(pipeline, pairs[:500], late_ms=0)
    send_history(pipeline, pairs[500:], AN_HOUR_AGO + 600_000, late_ms=-3000, first=500)
    pipeline.learn()
    found = replayed(pipeline, since_ms=AN_HOUR_AGO + 100_000).metrics
    assert found.judged == 1400
    assert found.accuracy == approx(0.5, abs=0.05)


def test_it_starts_from_the_model_that_the_journal_had(pipeline):
    pipeline.learn(*({"text": text, "label": label} for text, label in PAIRS[:150]))
    since = mark()
    pipeline.score(*({"id": n, "text": text} for n, (text, _) in enumerate(PAIRS[150:])))
    mark()
    pipeline.learn(*({"id": n, "label": label} for n, (_, label) in enumerate(PAIRS[150:])))
    ours, published = (replayed(pipeline, since_ms=since, published=p) for p in (False, True))
    assert ours.metrics.confusion == published.metrics.confusion
    assert ours.metrics.log_loss == approx(published.metrics.log_loss)
    assert ours.notes == published.notes == []


def test_it_says_when_published_labels_came_after_their_feedback_or_never(pipeline):
    send_history(pipeline, PAIRS[:20])
    pipeline.learn()
    pipeline.score()
    send_history(pipeline, PAIRS[20:25], AN_HOUR_AGO + 60_000, first=20)
    result = replayed(pipeline, published=True)
    assert result.metrics.coverage == 20 / 25
    assert result.notes[0].startswith("5 judged messages have no label record")
    assert result.notes[1].startswith("20 labels were published after their feedback")


def test_later_feedback_judges_but_does_not_teach(pipeline):
    send_history(pipeline, PAIRS[:20], late_ms=10_500)
    pipeline.send("feedback", [{"id": "0", "label": "corrected"}])
    until_ms = AN_HOUR_AGO + 15_000
    result = replayed(pipeline, until_ms=until_ms)
    assert (result.metrics.judged, supports(result)["corrected"]) == (15, 1)
    assert sum(last_model(pipeline, until_ms=until_ms).class_counts.values()) == 5


def test_which_label_a_message_is_judged_against(pipeline):
    send_in_turn(
        pipeline,
        {"id": "told", "text": "told before", "label": "foreseen"},
        {"id": "reused", "text": "from another file", "label": "unrelated"},
        {"id": "shared", "text": "one"},
        {"id": "shared", "text": "another"},
        {"id": "twice", "text": "delivered twice"},
        {"id": "twice", "text": "delivered twice"},
        {"id": "told", "text": "told before"},
        {"id": "reused", "text": "nothing to do with it"},
        {"id": "reworded", "text": "The Original"},
        {"id": "shared", "label": "ambiguous"},
        {"id": "shared", "label": "by source", "source": f"{pipeline.topics.messages}:0:1"},
        {"id": "twice", "label": "once"},
        {"id": "reworded", "text": "a tidied copy", "label": "own text"},
    )
    result = replayed(pipeline)
    assert supports(result) == {"by source": 1, "once": 1, "own text": 1}
    assert result.facts["feedback_share"] == 5 / 7
    assert len(result.notes) == 2


def test_it_says_when_a_backlog_came_before_any_training(pipeline):
    send_history(pipeline, PAIRS[:50], late_ms=600_000)
    pipeline.learn()
    result = replayed(pipeline)
    assert result.metrics.accuracy == 0
    assert "50 of the 50 judged messages came before the model had learned" in result.notes[0]


def test_rollbacks_and_changes_of_settings_are_replayed(pipeline):
    send_history(pipeline, PAIRS[:40])
    pipeline.learn()
    good, since = pipeline.state().version, mark()
    send_in_turn(pipeline, {"id": "x", "text": "fine day"}, {"id": "x", "label": "vandal"})
    pipeline.learn({"id": "1", "label": "vandal"})
    rollback = request(pipeline.topics.feedback, Rollback(version=good))
    pipeline.send("feedback", rollback.values, headers=rollback.headers)
    pipeline.learn()
    send_in_turn(pipeline, {"id": "y", "text": "grim night"}, {"id": "y", "label": "yay"})
    pipeline.configure(model={"pairs": False, "aliases": {"yay": "praise"}})
    pipeline.learn(apply_settings=True)
    pipeline.configure(model={"min_confidence": 1.0})
    pipeline.learn(apply_settings=True)
    after = mark()
    send_in_turn(pipeline, {"id": "z", "text": "so so"}, {"id": "z", "label": "yay"})
    pipeline.learn()

    live = pipeline.state().model
    for since_ms in None, since, after:
        model = last_model(pipeline, since_ms=since_ms)
        assert (counts(model), model.settings) == (counts(live), live.settings)
    result = replayed(pipeline, since_ms=since)
    assert (supports(result), result.metrics.coverage) == ({"praise": 2}, 0.5)
    assert "pairs true -> false" in result.notes[0]


def test_a_rollback_is_replayed_though_its_version_has_since_been_given_up(pipeline):
    def ask(control):
        outgoing = request(pipeline.topics.feedback, control)
        pipeline.send("feedback", outgoing.values, headers=outgoing.headers)
        pipeline.learn()

    pipeline.learn(*SEEDS, {"id": "1", "text": "one", "label": "a"})
    good = pipeline.state().version
    pipeline.learn({"id": "1", "label": "vandal"}, {"id": "2", "text": "two", "label": "vandal"})
    ask(Relabel(old="b", new="vandal"))
    between = mark()
    ask(Compact(before_ms=0))
    ask(Rollback(version=good))
    pipeline.learn({"id": "3", "text": "three", "label": "b"})
    ask(Compact(before_ms=between))
    ask(Rollback(version=good))  # which is refused
    pipeline.send("messages", [b"a replay needs one"])
    assert (pipeline.classes(), pipeline.reasons()) == ({"a": 2, "b": 2}, ["bad_rollback"])
    assert counts(last_model(pipeline)) == counts(pipeline.state().model)


def test_the_other_side_counts_the_journal_again_under_its_settings(pipeline):
    send_history(pipeline, PAIRS[:40])
    pipeline.learn()
    since = mark()
    send_in_turn(pipeline, {"id": "x", "text": "fine day"}, {"id": "1", "label": "other"})
    textbook = Settings.of(model={"preset": "textbook"})
    theirs = last_model(pipeline, 1, since_ms=since, against=("other", textbook))
    river = last_model(pipeline, 1, since_ms=since, against=("river", None))
    pipeline.configure(model={"preset": "textbook", "lexicon": False})
    pipeline.learn(apply_settings=True)
    assert counts(theirs) == counts(pipeline.state().model)
    assert river._bayes.class_counts == pipeline.classes()


def test_forgetting_helps_after_drift_and_leaves_labels_true(pipeline):
    pairs = [("fine", "a"), ("grim", "b")] * 50 + [("fine", "b"), ("grim", "a")] * 50
    pipeline.send("feedback", SEEDS, headers=[(SEED, b"")], timestamps_ms=[AN_HOUR_AGO - 1] * 2)
    send_history(pipeline, pairs)
    forgetful = Settings.of(model=SMALL_MODEL, learner={"forget_after": "20s"})
    result = replayed(pipeline, against=("forgetful", forgetful))
    assert result.against.difference["accuracy"].interval[0] > 0.1
    assert "forget_after None -> 20.0" in result.notes[0]

    pipeline.configure(learner={"forget_after": "20s"})
    pipeline.learn()
    assert replayed(pipeline).metrics == result.against.metrics
    assert counts(last_model(pipeline)) == counts(pipeline.state().model)


def test_it_says_when_retention_has_cut_the_range(pipeline):
    send_history(pipeline, PAIRS[:50])
    pipeline.learn()
    send_history(pipeline, PAIRS[50:100], AN_HOUR_AGO + 100_000, first=50)
    pipeline.learn()
    pipeline.broker.delete_before((pipeline.topics.messages, 0), 10)
    result = replayed(pipeline)
    assert result.messages == 90
    assert "inside the range" in result.notes[0]
    assert "before the range" in replayed(pipeline, since_ms=AN_HOUR_AGO + 20_000).notes[0]

    pipeline.broker.delete_before((pipeline.topics.feedback, 0), 30)
    result = replayed(pipeline)
    assert (result.messages, result.metrics.coverage) == (50, 1)
    assert "so the replay starts at" in result.notes[0]
    assert counts(last_model(pipeline)) == counts(pipeline.state().model)
