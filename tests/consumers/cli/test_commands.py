"""The pipeline's commands from end to end, on each backend."""

import json

from consumers.scorer import Scorer
from consumers.times import iso, now_ms
from stream_nb import TextClassifier
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import json_lines

TEXTS = {"1": "good crew, kind too", "2": "bad seat and lost bag", "3": "good tea", "4": "so late"}
MESSAGES = [{"id": id, "text": text} for id, text in TEXTS.items()]
FEEDBACK = [{"id": "1", "label": "up"}, {"id": "2", "label": "down"}]
EXAMPLES = [row | {"text": TEXTS[row["id"]]} for row in FEEDBACK]
LEARNED = [(row["text"], row["label"]) for row in EXAMPLES]


def send(pipeline, role, rows, *flags, **overrides):
    return pipeline.command("send", role, pipeline.file(f"{role}.jsonl", rows), *flags, **overrides)


def tail(pipeline, topic):
    return json_lines(pipeline.command("tail", topic, "--until-idle").stdout)


def test_send_run_tail_status_and_snapshots(anywhere):
    assert anywhere.status()["model_version"] == 0
    assert "sent 5 records" in send(anywhere, "messages", [*MESSAGES, {"note": "none"}]).stderr
    send(anywhere, "feedback", [*FEEDBACK, {"id": "9", "label": "up"}])
    assert anywhere.status()["messages"]["lag"] == 5
    anywhere.command("run", "--until-idle")
    anywhere.command("run", "--until-idle")

    status, labels = anywhere.status(), {row["id"]: row for row in tail(anywhere, "labels")}
    assert len(anywhere.records("labels")) == 4
    assert [labels[id]["label"] for id in "123"] == ["up", "down", "up"]
    assert {row["model_version"] for row in labels.values()} == {status["model_version"]}
    assert [letter["reason"] for letter in tail(anywhere, "dead-letters")] == ["no_text"]
    assert status["classes"] == {"down": 1, "up": 1}
    assert (status["messages"]["lag"], status["feedback"]["lag"]) == (0, 0)
    assert (status["feedback"]["waiting"], status["recent_dead_letters"]) == (1, {"no_text": 1})
    assert "1 down, 1 up" in anywhere.command("status").stdout
    assert "PROBLEM" not in anywhere.command("check").stdout

    [snapshot] = json.loads(anywhere.command("snapshots", "list", "--json").stdout)
    assert snapshot["version"] == status["snapshot"]["version"] == status["model_version"]
    file = anywhere.folder / "model.snb"
    anywhere.command("snapshots", "export", file)
    assert TextClassifier.load(file).predict_proba_one(TEXTS["4"]) == labels["4"]["probabilities"]
    assert "--force" in anywhere.command("snapshots", "export", file, code=1).stderr


def test_erasing_by_sending_the_other_examples_to_a_new_prefix(anywhere):
    mail = {"id": "m", "text": "hello", "headers": "from:example.org", "label": "up"}
    send(anywhere, "feedback", [{"id": "s", "text": "a start", "label": "up"}], "--seed")
    anywhere.learn(*EXAMPLES, mail, {"text": "a private matter", "label": "down"})
    rows = json_lines(anywhere.command("examples").stdout)
    kept, prefix = (
        [row for row in rows if "private" not in row["text"]],
        f"{anywhere.settings.prefix}-2",
    )
    send(anywhere, "feedback", [row for row in kept if "seed" in row], "--seed", prefix=prefix)
    send(anywhere, "feedback", [row for row in kept if "seed" not in row], prefix=prefix)
    anywhere.command("learner", "--until-idle", prefix=prefix)
    assert json_lines(anywhere.command("examples", prefix=prefix).stdout) == kept
    assert anywhere.status(prefix=prefix)["classes"] == {"down": 1, "up": 3}


def test_any_feedback_overrides_a_seed_whenever_that_is_sent(anywhere):
    send(anywhere, "feedback", [EXAMPLES[0] | {"ts": "2020-01-01"}])
    send(anywhere, "feedback", [row | {"label": "seeded"} for row in EXAMPLES], "--seed")
    anywhere.command("learner", "--until-idle")
    assert anywhere.has_learned(LEARNED[0], (TEXTS["2"], "seeded"))


def test_rollback_by_version_and_by_time(anywhere):
    anywhere.learn(*EXAMPLES)
    good, moment = anywhere.state().version, now_ms() + 1
    until(lambda: now_ms() > moment)
    anywhere.learn(
        {"id": "1", "label": "down"}, {"id": "2", "label": None}, MESSAGES[2] | {"label": "x"}
    )
    bad = anywhere.state().version
    for to, expected in [
        (good, LEARNED),
        (bad, [(TEXTS["1"], "down"), (TEXTS["3"], "x")]),
        (iso(moment), LEARNED),
    ]:
        anywhere.command("rollback", "--to", to)
        anywhere.learn()
        assert anywhere.has_learned(*expected)
    assert "no version 999" in anywhere.command("rollback", "--to", 999, code=1).stderr


def test_new_settings_need_asking_for_and_reach_a_running_scorer(anywhere):
    def label_once_at(version, id):
        def newest():
            anywhere.send("messages", [{"id": id, "text": "good crew"}])
            return [r for r in anywhere.read("labels") if r["model_version"] == version]

        return until(newest)[0]

    anywhere.learn(*EXAMPLES)
    textbook = ["learner", "--until-idle", "--preset", "textbook"]
    with anywhere.in_background(anywhere.scorer()):
        label_once_at(anywhere.state().version, "before")
        refusal = anywhere.command(*textbook, code=1).stderr
        assert "pairs true -> false" in refusal and "--apply-settings" in refusal
        anywhere.command(*textbook, "--apply-settings")
        after = label_once_at(anywhere.state().version, "after")
    assert not anywhere.state().model.settings.pairs and anywhere.has_learned(*LEARNED)
    expected = TextClassifier(preset="textbook", lexicon=anywhere.settings.model["lexicon"])
    expected.learn_many(*zip(*LEARNED, strict=True))
    assert after["probabilities"] == expected.predict_proba_one("good crew")


def test_start_says_where_a_new_group_begins(anywhere):
    def labelled_from(start, group):
        before = {(r.partition, r.offset) for r in anywhere.records("labels")}
        anywhere.command("scorer", "--until-idle", "--start", start, scorer={"group": group})
        return sorted(r.key for r in anywhere.records("labels") if r[1:3] not in before)

    now, group = now_ms(), anywhere.settings.scorer.group
    anywhere.send("messages", MESSAGES[:2], timestamps_ms=[now - 7_200_000] * 2)
    anywhere.send("messages", MESSAGES[2:3])
    anywhere.broker.ensure_topics(anywhere.topics.specs())
    assert labelled_from("latest", group) == []
    anywhere.send("messages", MESSAGES[3:])
    assert labelled_from("earliest", group) == [b"4"]  # a group with offsets keeps them
    assert labelled_from("1h", f"{group}-2") == [b"3", b"4"]


def test_status_shows_the_lag_of_a_feedback_topic_that_was_made_again(pipeline):
    pipeline.learn(*EXAMPLES)
    pipeline.broker.delete_topic(pipeline.topics.feedback)
    pipeline.send("feedback", EXAMPLES[:1])
    assert pipeline.status()["feedback"]["lag"] == 1


def test_start_says_when_it_has_no_effect(pipeline):
    pipeline.send("messages", MESSAGES)
    scorer = ["scorer", "--until-idle", "--start", "earliest"]
    assert "no effect" not in pipeline.command(*scorer).stderr
    assert "--start has no effect" in pipeline.command(*scorer).stderr
    assert len(pipeline.records("labels")) == 4


def test_a_group_with_no_offsets_asks_where_to_start_though_the_labels_have_expired(anywhere):
    anywhere.score(*MESSAGES)
    for partition, end in anywhere.broker.ends(anywhere.topics.labels).items():
        anywhere.broker.delete_before(partition, end)
    expired = {"group": f"{anywhere.settings.scorer.group}-expired"}
    assert "--start" in anywhere.command("scorer", "--until-idle", code=1, scorer=expired).stderr
    assert anywhere.records("labels") == []


def test_a_new_group_waits_for_the_feedback_already_sent(anywhere):
    anywhere.send("feedback", EXAMPLES)
    anywhere.send("messages", MESSAGES)
    anywhere.broker.ensure_topics(anywhere.topics.specs())
    scorer = anywhere.scorer()
    with anywhere.in_background(scorer):
        until(lambda: scorer.gauges.is_working)
        anywhere.learn()
        until(lambda: len(anywhere.records("labels")) == 4)
    assert all(row["label"] for row in anywhere.read("labels"))


def test_run_until_idle_does_not_wait_for_feedback_sent_after_the_learners_turn(
    pipeline, monkeypatch
):
    def late_feedback_then_run(scorer, broker, stop, run=Scorer.run):
        pipeline.send("feedback", FEEDBACK)
        run(scorer, broker, stop)

    monkeypatch.setattr(Scorer, "run", late_feedback_then_run)
    pipeline.send("messages", MESSAGES)
    pipeline.command("run", "--until-idle")
    assert len(pipeline.records("labels")) == 4


def test_help_cuts_no_summary_short(pipeline):
    listed = pipeline.command("--help").stdout.partition("Commands:")[2]
    assert "relabel" in listed and "..." not in listed
