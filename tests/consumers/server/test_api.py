"""The HTTP API."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import Mock

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import response_schema_conformance

from consumers.brokers.base import Interrupted
from consumers.brokers.embedded.broker import EmbeddedBroker, EmbeddedWriter
from consumers.server.bodies import MAX_ARRAY
from consumers.server.schemas import FeedbackOutcome, LabelRecord
from stream_nb import TextClassifier
from stream_nb.core import Model
from stream_nb.encoder.sentences import Encoder
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import not_their_versions_answers
from tests.consumers.server.support import EXAMPLES, served
from tests.stream_nb.encoder.tiny import make_encoder, paraphrases

MAIL = b"From: a@example.org\nMessage-ID: <1@example.org>\nSubject: good\n\ntea\n"
FORMS = [
    b"good tea",
    b"[ok] bad seat",
    b'{"id": 123456789012345678901234567890, "text": "good \\ud83d"}',
    b'{"id_str": "7", "full_text": "bad seat", "user": {}}',
    MAIL,
]


def feedback(http, body, **params):
    return http.post("/v1/feedback", json=body, params=params)


def test_an_answer_is_the_label_record_that_the_topic_gets(anywhere):
    anywhere.learn(*EXAMPLES)
    with served(anywhere, learner=False) as http:
        predicted = [http.post("/v1/predict", content=form).json() for form in FORMS]
        assert anywhere.records("messages") == []
        answers = [http.post("/v1/messages", content=form).json() for form in FORMS]
    assert sorted(record.value for record in anywhere.records("messages")) == sorted(FORMS)
    anywhere.score()
    by_source = {label["source"]: label for label in anywhere.read("labels")}
    assert answers == [by_source[answer["source"]] for answer in answers]
    assert [answer["label"] for answer in answers] == ["up", "down", "up", "down", "up"]
    for alone, stored in zip(predicted, answers, strict=True):
        own_id = None if stored["id"] == stored["source"] else stored["id"]
        assert alone == stored | {"id": own_id, "source": None}
        LabelRecord(**alone)


@pytest.mark.parametrize("path", ["/v1/predict", "/v1/messages"])
def test_one_bad_record_in_an_array_does_not_fail_the_others(http, pipeline, path):
    body = b'\xef\xbb\xbf [%b, {"note": 1}, "bad \\ud83d seat", 7, null, %b]' % (FORMS[2], FORMS[3])
    answers = http.post(path, content=body).json()
    assert [answer["label"] for answer in answers] == ["up", None, "down", None, None, "down"]
    assert answers[0]["id"] == "123456789012345678901234567890"
    assert (answers[1]["reason"], answers[3]["reason"]) == ("no_text", "bad_json")
    assert "'note'" in answers[1]["detail"]
    assert len(pipeline.records("messages")) == 3 * (path == "/v1/messages")
    assert http.post(path, json=[]).json() == []


def test_errors_are_json_with_the_topics_reasons(http):
    for method, path, body, expected in [
        ("POST", "/v1/predict", b"", (400, "empty")),
        ("POST", "/v1/predict", b'{"text": ', (400, "bad_json")),
        ("POST", "/v1/predict", b'[{"text": "a"},', (400, "bad_json")),
        ("POST", "/v1/predict", b"[" * 100_000, (400, "too_deep")),
        ("POST", "/v1/predict?explain=perhaps", b"tea", (400, "bad_parameter")),
        ("POST", "/v1/predict", json.dumps(["a"] * (MAX_ARRAY + 1)), (413, "too_large")),
        ("POST", "/v1/predict", b"[%bNaN]" % (b"NaN," * MAX_ARRAY), (413, "too_large")),
        ("POST", "/v1/messages", b'{"id": 1}', (400, "no_text")),
        ("POST", "/v1/messages?explain=1", json.dumps(["a"] * 101), (413, "too_large")),
        ("POST", "/v1/feedback", b'{"id": 1}', (400, "no_label")),
        ("GET", "/v1/predict", None, (405, "method_not_allowed")),
        ("GET", "/v2/predict", None, (404, "not_found")),
    ]:
        answer = http.request(method, path, content=body)
        assert (answer.status_code, answer.json()["reason"]) == expected and answer.json()["detail"]


def test_explain_adds_the_explanation_and_top_trims_the_classes(pipeline, serve):
    pipeline.configure(output={"top": 1})
    pipeline.learn(*EXAMPLES)
    answer = serve().post("/v1/predict?explain=true", json={"text": "good day"}).json()
    assert answer["probabilities"] == {"up": answer["confidence"]}
    assert answer["explanation"] == json.loads(
        pipeline.command("explain", "good day", "--json").stdout
    )


def test_the_fields_that_a_model_remembers_are_read_by_a_server_and_a_scorer(pipeline):
    def ticket(tier, **more):
        return {"title": "a question", "details": "about my seat", "tier": tier, **more}

    named = {"text_path": ["title", "details"], "facts": ["tier"]}
    pipeline.send("feedback", [ticket("gold", label="now"), ticket("basic", label="later")])
    pipeline.command("learner", "--until-idle", input=named)
    with served(pipeline, learner=False) as http:
        answers = http.post("/v1/messages", json=[ticket("gold"), ticket("basic")]).json()
        why = http.post("/v1/predict?explain=true", json=ticket("gold")).json()["explanation"]
    pipeline.score()
    assert [answer["label"] for answer in answers] == ["now", "later"]
    assert answers == pipeline.read("labels") and list(why["fields"]) == named["text_path"]


def test_feedback_that_is_waited_for_is_in_the_next_prediction(anywhere):
    with served(anywhere) as http:
        assert http.post("/v1/predict", content="tea").json()["reason"] == "untrained"
        sent = http.post("/v1/messages", json=["good tea", "bad seat"]).json()
        for labels in ["up", "down"], ["down", "up"]:
            given = [{"id": s["id"], "label": label} for s, label in zip(sent, labels, strict=True)]
            answer = feedback(http, given, wait=True)
            assert answer.status_code == 200
            assert [FeedbackOutcome(**each).status for each in answer.json()] == ["learned"] * 2
            assert http.post("/v1/predict", content="good tea").json()["label"] == labels[0]
        assert http.get("/v1/status").json()["classes"] == {"down": 1, "up": 1}
        assert http.get("/healthz").text == "ok\n"
        assert 'answers_total{protocol="http",role="server"} 5.0' in http.get("/metrics").text


def test_a_starter_answers_and_routes_before_any_label(pipeline, serve):
    pipeline.configure(model={"starter": "sentiment"}, output={"routes": {"negative": "urgent"}})
    pipeline.learn()
    answers = serve(learner=False).post("/v1/messages", json=["a bad day", "a good day"]).json()
    assert [answer["label"] for answer in answers] == ["negative", "positive"]
    pipeline.score()
    assert pipeline.broker.ends("urgent") == {("urgent", 0): 1}


def test_feedback_says_why_it_was_not_learned(pipeline, serve):
    pipeline.configure(model={"labels": ["up", "down"]})
    http = serve()
    refused = feedback(http, {"text": "tea", "label": "sideways"}, wait=True)
    assert (refused.status_code, refused.json()["reason"]) == (422, "unknown_label")
    early = feedback(http, {"id": "unseen", "label": "up"}, wait=True)
    assert (early.status_code, early.json()["status"]) == (202, "waiting")
    mixed = feedback(http, [{"id": 1}, {"text": "a", "label": "no"}, EXAMPLES[0]], wait=True).json()
    assert [each.get("reason") for each in mixed] == ["no_label", "unknown_label", None]
    stored = feedback(http, EXAMPLES[1])
    assert stored.status_code == 202
    assert stored.json() == {
        "source": pipeline.records("feedback")[-1].source,
        "status": "accepted",
    }


@pytest.mark.parametrize("ever_ran", [False, True])
def test_a_server_with_no_learner_says_so(pipeline, serve, ever_ran):
    if ever_ran:
        pipeline.learn()
    http = serve(learner=False)
    assert ever_ran or "no learner" in http.get("/healthz").text
    for example, wait in zip(EXAMPLES, (False, True), strict=True):
        answer = feedback(http, example, wait=wait)
        assert (answer.status_code, answer.json()["reason"]) == (202, "no_learner")
    health = http.get("/healthz")
    assert health.status_code == 200 and "no learner" in health.text
    assert http.get("/v1/status").json()["learner_running"] is False
    with pipeline.in_background(pipeline.learner()):
        until(lambda: http.post("/v1/predict", content="good").json()["label"] == "up")
        until(lambda: http.get("/healthz").text == "ok\n")


def test_a_model_file_is_served_with_no_broker(pipeline, serve):
    clf = TextClassifier()
    clf.learn_many(["good tea", "bad seat"], [1, 0])
    pipeline.configure(broker=str(unused := pipeline.folder / "unused"))
    http = serve(learner=False, load_model=lambda: clf.model)
    answer = http.post("/v1/predict?explain=true", content="good").json()
    assert (answer["confidence"], answer["model_version"]) == (
        clf.predict_proba_one("good")[1],
        None,
    )
    assert http.get("/v1/status").json()["classes"] == {"0": 1, "1": 1}
    for path in "/v1/feedback", "/v1/messages":
        assert http.post(path, json=EXAMPLES).json()["reason"] == "read_only"
    assert http.get("/healthz").text == "ok\n" and not unused.exists()


def test_while_the_broker_is_away_it_predicts_and_refuses_writes(http, pipeline, monkeypatch):
    with monkeypatch.context() as outage:
        for away in (
            (EmbeddedBroker, "ends"),
            (EmbeddedBroker, "ensure_topics"),
            (EmbeddedWriter, "append"),
        ):
            outage.setattr(*away, Mock(side_effect=Interrupted("the broker is away")))
        assert "may or may not" in feedback(http, EXAMPLES).json()["detail"]
        until(lambda: http.get("/healthz").status_code == 503)
        for path in "/v1/feedback", "/v1/messages":
            answer = http.post(path, json=EXAMPLES)
            assert (answer.status_code, answer.json()["reason"]) == (503, "broker_unavailable")
        assert http.post("/v1/predict", content="good").json()["label"] == "up"
    until(lambda: feedback(http, {"text": "gate", "label": "level"}, wait=True).status_code == 200)
    assert http.post("/v1/predict", content="gate").json()["label"] == "level"


def test_each_answer_is_its_versions_own_while_feedback_arrives(http, pipeline):
    def predict(n):
        if n % 10 == 0:
            feedback(
                http, [{"text": f"good {n} {k}", "label": "down"} for k in range(60)], wait=True
            )
        return http.post("/v1/predict", json={"id": n, "text": f"good {n % 7}"}).json()

    with ThreadPoolExecutor(4) as clients:
        answers = list(clients.map(predict, range(200)))
    assert [answer["id"] for answer in answers] == list(map(str, range(200)))
    assert len({answer["model_version"] for answer in answers}) > 3
    entries = pipeline.entries()
    assert not not_their_versions_answers(answers, entries, lambda a: f"good {int(a['id']) % 7}")


def test_slow_scoring_holds_up_no_request_that_needs_no_model(http, monkeypatch):
    began, may_end = Event(), Event()

    def slowly(model, contents, score=Model.score):
        began.set()
        may_end.wait(60)
        return score(model, contents)

    monkeypatch.setattr(Model, "score", slowly)
    with ThreadPoolExecutor() as clients:
        slow = clients.submit(http.post, "/v1/predict", content="good " * 20_000)
        assert began.wait(60) and http.get("/healthz").status_code == 200 and not slow.done()
        may_end.set()
        assert slow.result().json()["label"] == "up"


def test_an_encoder_gives_the_scorers_answers_and_never_runs_on_the_event_loop(
    pipeline, serve, monkeypatch
):
    def off_the_loop(encoder, contents, vectors=Encoder.vectors):
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        return vectors(encoder, contents)

    monkeypatch.setattr(Encoder, "vectors", off_the_loop)
    pipeline.configure(model={"encoder": make_encoder(pipeline.folder / "encoder")})
    pipeline.learn(*({"text": t, "label": y} for t, y in paraphrases(90, words=slice(500))))
    texts, topics = zip(*paraphrases(40, seed=1, words=slice(500, None)), strict=True)
    http = serve(learner=False)
    answers = http.post("/v1/messages", json=texts).json()
    assert sum(a["label"] == topic for a, topic in zip(answers, topics, strict=True)) > 30
    alone = http.post("/v1/predict", content=texts[0]).json()
    assert alone["probabilities"] == pytest.approx(answers[0]["probabilities"])
    pipeline.score()
    assert [label["label"] for label in pipeline.read("labels")] == [a["label"] for a in answers]


def test_generated_requests_find_no_server_error_and_answers_match_the_description(http, pipeline):
    described = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
    operations = [found.ok() for found in described.get_all_operations()]
    assert {"/v1/predict", "/v1/messages", "/v1/feedback"} < {each.path for each in operations}
    cases = [each.as_strategy(mode) for each in operations for mode in schemathesis.GenerationMode]
    checks = [schemathesis.checks.not_a_server_error, response_schema_conformance]

    @settings(max_examples=150, suppress_health_check=list(HealthCheck), database=None)
    @given(st.one_of(cases))
    def ask(case):
        case.call_and_validate(base_url=str(http.base_url), checks=checks, timeout=60)

    with pipeline.in_background(pipeline.scorer()):  # `wait=true` waits for a scorer's record
        ask()
