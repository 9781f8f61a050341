"""The pipeline with a teacher, which is a stand-in on loopback."""

import json
import time
from collections import Counter
from email.utils import formatdate
from threading import Barrier, Event

import numpy as np
import pytest

from consumers import supervisor
from consumers.brokers import is_kafka
from consumers.brokers.ranges import tail
from consumers.monitor import Monitor
from consumers.scorer import Scorer
from consumers.teacher import usage
from consumers.teacher.service import Teacher
from consumers.times import DAY_MS, now_ms
from stream_nb.errors import SettingsError
from tests.consumers.brokers.support import until
from tests.consumers.teacher.stand_in import DRIP, TOKENS, Status, completion, standing_in
from tests.stream_nb.support import noisy

CLASSES = {"a": "the first", "b": "the second", "c": "the third"}
KEY = "sk-very-private"


@pytest.fixture
def server():
    with standing_in(lambda text: text[0]) as server:
        yield server


def with_teacher(pipeline, server, **settings):
    pipeline.configure(teacher=server.settings | {"classes": CLASSES} | settings)
    return pipeline


def teacher(pipeline, **options):
    return Teacher(pipeline.settings, Monitor().gauges("teacher"), **options)


def teach(pipeline):
    supervisor.supervise(teacher(pipeline, until_idle=True), pipeline.settings, Event(), False)


def labelled(pipeline, *texts):
    """Take new messages through a scorer and the teacher, and return their records by id."""
    pipeline.score(*({"id": text, "text": text} for text in texts))
    teach(pipeline)
    return {r["id"]: r for r in pipeline.read("labels") if r["id"] in texts}


def test_with_no_labels_the_teacher_answers_routes_and_teaches(anywhere, server):
    routed = f"{anywhere.settings.prefix}.first"
    with_teacher(anywhere, server, instructions="Letters.")
    anywhere.configure(output={"routes": {"a": routed}, "keep": ["n"]})
    anywhere.send("messages", [{"id": "1", "text": "a one", "n": 7}, b"b two", b""])
    anywhere.command("run", "--until-idle")

    places = {record.value: record.source for record in anywhere.records("messages")}
    first, second = sorted(anywhere.read("labels"), key=lambda record: record["label"])
    assert (first["id"], first["by"], first["fields"]) == ("1", "teacher", {"n": 7})
    assert second["id"] == second["source"] == places[b"b two"] and "reason" not in second
    [[copy]] = tail(anywhere.broker, routed, until_idle=True)
    assert places[copy.value] == first["source"]
    assert [name for name, _ in copy.headers].count("stream-nb.id") == 1
    assert anywhere.reasons() == ["empty"] and anywhere.has_learned(("a one", "a"), ("b two", "b"))

    system, user = server.calls[0].body["messages"]
    assert "Letters." in system["content"] and "- a: the first\n" in system["content"]
    assert user["role"] == "user" and user["content"] not in system["content"]
    schema = server.calls[0].body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["label"]["enum"] == ["a", "b", "c", "none of these"]

    found = anywhere.status()
    assert found["precision"]["target"] == 0.9 and found["feedback"]["judged"] == 0
    assert found["teacher"] | {"calls": 3, "tokens": 3 * TOKENS, "lag": 0} == found["teacher"]


def test_a_backlog_costs_few_calls_and_keeps_the_precision(pipeline, server):
    truth = dict(noisy(1500))
    server.answer = truth.get
    with_teacher(pipeline, server).configure(model={"precision": 0.8})
    pipeline.send("messages", [{"id": text, "text": text} for text in truth])
    pipeline.command("run", "--until-idle")
    records = pipeline.read("labels")
    assert sorted(record["id"] for record in records) == sorted(truth)
    own = [record["label"] == truth[record["id"]] for record in records if "by" not in record]
    assert len(server.calls) == len(records) - len(own) < 900 and np.mean(own) > 0.77
    found = pipeline.status()["teacher"]
    assert 0.02 < found["spot_checks"] / len(own) < 0.09 and found["agreed"] > 0

    calls = len(server.calls)
    pipeline.command("replay")
    pipeline.command("rescore", "--since", "1h")
    assert len(server.calls) == calls


def test_people_outrank_the_teacher_who_can_be_taken_back(pipeline, server):
    with_teacher(pipeline, server).score(
        *({"id": text, "text": text} for text in ("a 1", "a 2", "a 3"))
    )
    pipeline.learn({"id": "a 1", "label": "b"})
    teach(pipeline)
    pipeline.learn({"id": "a 2", "label": "c"})
    assert pipeline.classes() == {"a": 1, "b": 1, "c": 1}
    assert "people changed 1 of the 1 labels" in " ".join(pipeline.command("status").stdout.split())
    pipeline.command("rollback", "--by", "teacher")
    pipeline.learn()
    assert pipeline.classes() == {"b": 1, "c": 1}


@pytest.mark.parametrize(
    "reply",
    [
        "a class of its own",
        completion('{"label": "a"}', "length"),
        completion('{"label": "a"}', refusal="I cannot help with that"),
        completion("a"),
        completion('{"label": ["a"]}'),
        completion(None),
        {"choices": []},
        {"usage": {"total_tokens": float("inf")}},
        [],
        Status(400),
    ],
)
def test_a_bad_reply_teaches_nothing_and_is_not_asked_again(pipeline, server, reply):
    server.answer = lambda text: reply
    [record] = labelled(with_teacher(pipeline, server), "a text").values()
    assert (record["label"], record["reason"], record.get("by")) == (None, "untrained", None)
    assert pipeline.read("feedback") == [] and len(server.calls) == 1


def test_none_of_these_gives_no_label_and_goes_to_people(pipeline, server):
    server.answer, rest = lambda text: "None of these", f"{pipeline.settings.prefix}.rest"
    with_teacher(pipeline, server).configure(output={"routes": {"*": rest}})
    [record] = labelled(pipeline, "the moon").values()
    assert (record["label"], record["reason"], record["by"]) == (None, "unfamiliar", "teacher")
    assert pipeline.read("feedback") == [] and sum(pipeline.broker.ends(rest).values()) == 1


def test_calls_run_side_by_side_up_to_the_setting_and_once_for_a_text(pipeline, server):
    together, active, most = Barrier(3, timeout=20), [], []

    def answer(text):
        active.append(text)
        most.append(len(active))
        together.wait()
        active.remove(text)
        return "a"

    server.answer = answer
    texts = [f"a {n}" for n in range(6)]
    with_teacher(pipeline, server, concurrency=3).score(*({"text": t} for t in texts * 3))
    teach(pipeline)
    assert sorted(server.texts) == texts and max(most) == 3
    assert [record["by"] for record in pipeline.read("labels")] == ["teacher"] * 18


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(pipeline, server, as_date):
    def answer(text):
        wait = formatdate(time.time() + 2, usegmt=True) if as_date else "1"
        return "a" if server.calls[1:] else Status(429, {"Retry-After": wait})

    server.answer = answer
    assert labelled(with_teacher(pipeline, server), "a text")["a text"]["label"] == "a"
    assert server.calls[1].time - server.calls[0].time >= 1


@pytest.mark.parametrize(
    "failure", [Status(500), Status(429, {"Retry-After": "9999"}), "hang", DRIP]
)
def test_a_teacher_that_is_away_holds_messages_only_for_max_wait(pipeline, server, failure):
    server.answer = lambda text: time.sleep(3) or "a" if failure == "hang" else failure
    server.trial = Status(503)
    records = labelled(with_teacher(pipeline, server, max_wait=1), *(f"a {n}" for n in range(200)))
    assert Counter(record["reason"] for record in records.values()) == {"untrained": 200}
    assert len(set(server.texts)) == 8


def test_a_signal_during_a_call_stops_the_teacher_and_loses_nothing(pipeline, server):
    server.answer = lambda text: DRIP
    with_teacher(pipeline, server).score({"text": "a text"})
    process = pipeline.spawn("teacher")
    until(lambda: server.calls, 60)
    assert process.stop() == 0 and pipeline.read("labels") == []
    server.answer = lambda text: "a"
    teach(pipeline)
    assert [record["label"] for record in pipeline.read("labels")] == ["a"]


def test_a_teacher_that_comes_back_is_asked_again(pipeline, server):
    server.answer, server.trial = lambda text: Status(500), Status(500)
    with_teacher(pipeline, server, max_wait=0.3)
    with pipeline.in_background(teacher(pipeline)):
        pipeline.score({"text": "a text"})
        until(lambda: pipeline.read("labels"))
        server.answer, server.trial = lambda text: "b", "praise"
        time.sleep(0.3)
        pipeline.score({"text": "b text"})
        until(lambda: len(pipeline.read("labels")) == 2)
    assert [record["label"] for record in pipeline.read("labels")] == [None, "b"]


def test_one_text_that_always_fails_does_not_cost_the_others_their_answers(pipeline, server):
    server.answer = lambda text: Status(500) if text == "a 0" else "a"
    records = labelled(with_teacher(pipeline, server, max_wait=0.7), *(f"a {n}" for n in range(30)))
    assert [id for id, record in records.items() if not record["label"]] == ["a 0"]


def test_the_cap_holds_across_restarts_until_the_next_day(pipeline, server, monkeypatch):
    with_teacher(pipeline, server, calls_per_day=6)
    records = labelled(pipeline, "a 1", "a 2") | labelled(pipeline, "a 3", "a 4", "a 5", "a 6")
    records |= labelled(pipeline, "a 7")
    assert len(server.calls + server.trials) == 6 == pipeline.status()["teacher"]["calls"]
    assert Counter(record["label"] for record in records.values()) == {"a": 4, None: 3}
    with usage.UsageLog(pipeline.broker, pipeline.settings.teacher) as log:
        assert log.reserve(9) == 0
        monkeypatch.setattr(usage, "now_ms", lambda: now_ms() + DAY_MS)
        assert log.reserve(9) == 6


def test_two_teachers_share_the_cap(anywhere, server):
    settings = with_teacher(anywhere, server, calls_per_day=10).settings.teacher
    with (
        usage.UsageLog(anywhere.broker, settings) as one,
        usage.UsageLog(anywhere.broker, settings) as two,
    ):
        assert [one.reserve(4), two.reserve(4), one.reserve(4), two.reserve(4)] == [4, 4, 2, 0]
    assert anywhere.status()["teacher"]["calls"] == 10


@pytest.mark.parametrize(
    ("settings", "trial", "advice"),
    [
        ({"model": "misspelt"}, "praise", "Check teacher.model"),
        ({}, Status(401, message=f"{KEY} is wrong"), "Check teacher.api_key"),
        ({}, Status(400, message="no temperature"), "teacher.options"),
        ({}, Status(307, {"Location": "/elsewhere"}), "Check teacher.url"),
    ],
)
def test_wrong_settings_stop_the_start_and_fail_check(pipeline, server, settings, trial, advice):
    server.trial = trial
    with_teacher(pipeline, server, api_key=KEY, **settings)
    for command in ["teacher"], ["check"], ["run", "--until-idle"], ["run"]:
        done = pipeline.command(*command, code=1)
        assert advice in " ".join((done.stdout + done.stderr).split())
        assert KEY not in done.stdout + done.stderr
    assert [call.headers["Authorization"] for call in server.trials] == [f"Bearer {KEY}"] * 4


def test_check_tries_one_call_and_no_other_services_key_is_sent(pipeline, server, monkeypatch):
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Gateway: {KEY}")
    assert "stand-in at http" in with_teacher(pipeline, server).command("check").stdout
    [call] = server.trials
    assert KEY not in str(call.headers) and call.headers["Authorization"] == "Bearer no-key"


def test_texts_for_a_teacher_on_this_machine_pass_no_proxy(pipeline, server, monkeypatch):
    with standing_in(server.answer) as proxy:
        monkeypatch.setenv("http_proxy", proxy.settings["url"].removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        labelled(with_teacher(pipeline, server), "a text")
    assert (server.texts, proxy.texts) == (["a text"], [])


def test_a_long_text_is_cut_by_bytes_and_between_characters(pipeline, server):
    with_teacher(pipeline, server).score({"text": "a" + "包" * 5000})
    teach(pipeline)
    assert server.texts == ["a" + "包" * 2666]


def test_an_erased_message_is_never_sent(anywhere, server):
    with_teacher(anywhere, server).score({"id": "1", "text": "a secret"}, {"id": "2", "text": "b"})
    anywhere.learn()
    notes = anywhere.command("erase", "1", "--yes").stderr
    assert (anywhere.settings.teacher.topic in notes) == is_kafka(anywhere.settings.broker)
    anywhere.learn()
    teach(anywhere)
    assert server.texts == ["b"]
    assert len(anywhere.read("labels") + anywhere.read("dead_letters")) == 2


def test_a_message_that_is_erased_between_two_tries_is_not_sent_again(pipeline, server):
    def erase_and_fail(text):
        erasures.append(pipeline.spawn("erase", "1", "--yes").wait(60))
        pipeline.learn()
        return Status(500)

    server.answer, erasures = erase_and_fail, []
    with_teacher(pipeline, server).score({"id": "1", "text": "a secret"})
    pipeline.learn()
    teach(pipeline)
    assert server.texts == ["a secret"] and erasures == [0]


def test_the_teacher_follows_the_models_names_for_classes(pipeline, server):
    pipeline.configure(model={"labels": ["A", "B", "C", "D"]})
    pipeline.learn({"text": "x", "label": "b"}, {"text": "y", "label": "c"})
    pipeline.command("relabel", "b", "d")
    pipeline.learn()
    pipeline.command("relabel", "c", "--drop")
    pipeline.learn()
    assert labelled(with_teacher(pipeline, server), "a text")["a text"]["label"] == "A"
    assert (
        server.calls[0].body["messages"][0]["content"].endswith("- A: the first\n- D: the second")
    )
    with_teacher(pipeline, server, classes={"e": ""})
    with pytest.raises(SettingsError, match="classes: label 'e'"):
        teach(pipeline)


def test_messages_are_not_stranded_when_the_teacher_is_taken_away(pipeline, server):
    with_teacher(pipeline, server).score({"text": "a text"})
    pipeline.configure(teacher={"url": None})
    with pytest.raises(SettingsError, match="still wait for a teacher"):
        pipeline.score()
    teach(with_teacher(pipeline, server, calls_per_day=0))
    pipeline.configure(teacher={"url": None})
    pipeline.score({"text": "b text"})
    assert len(pipeline.read("labels")) == 2 and not server.calls + server.trials


def test_a_request_can_wait_for_the_final_record(pipeline, server):
    import httpx

    process = with_teacher(pipeline, server).spawn("run", "--serve", "--port", "0")
    process.says("http://127.0.0.1:")
    port = process.log.partition("http://127.0.0.1:")[2].split()[0].strip(",/")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http:
        until(lambda: http.get("/healthz").status_code == 200, 60)
        body = [{"id": "1", "text": "a text"}, {}, {"text": "b text"}]
        first, bad, second = http.post("/v1/messages?wait=true", json=body).json()
        assert (first["label"], second["label"], bad["label"]) == ("a", "b", None)
        assert sorted(map(json.dumps, pipeline.read("labels"))) == sorted(
            map(json.dumps, [first, second])
        )
        until(lambda: 'stream_nb_teacher_calls{role="teacher"} 3' in http.get("/metrics").text)


def test_a_scorer_reports_the_lag_of_a_teacher_that_is_not_running(pipeline, server):
    monitor = Monitor()
    with_teacher(pipeline, server).send("messages", [b"a text", b"b text"])
    with pipeline.in_background(Scorer(pipeline.settings, monitor.gauges("scorer"))):
        until(lambda: b'stream_nb_lag_records{role="teacher"} 2' in monitor.metrics())
