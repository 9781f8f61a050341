import re
import sqlite3
import weakref
from unittest.mock import Mock

import pytest

from consumers.brokers.base import BrokerError
from consumers.brokers.ranges import newest
from consumers.server.console.cache import ConsoleCache
from stream_nb import TextClassifier
from stream_nb.inputs.mail.message import read_mail
from tests.consumers.brokers.support import until
from tests.consumers.server.support import EXAMPLES, served

WORDS = ["tea", "seat", "crew", "gate", "meal", "film", "bag", "wifi", "desk", "queue"]
MESSAGES = [{"id": word, "text": f"a good {word} and a bad one"} for word in WORDS]
SCREENS = ["/", "/review", "/overview", "/examples", "/examples?suspect=true", "/try"]


def listed(http, **search):
    """The Examples screen's rows, once the server has read what it needs."""
    until(lambda: http.post("/console/examples", json={}).status_code != 503, 60)
    return http.post("/console/examples", json=search)


def get(http, path):
    listed(http)
    response = http.get(path)
    assert response.status_code == 200, response.text
    return response


def queued(http):
    return {item["id"] for item in get(http, "/v1/review?limit=1000").json()}


def test_the_queue_gives_label_records_of_unlabelled_messages(anywhere):
    anywhere.learn(*EXAMPLES)
    anywhere.send("messages", [*MESSAGES, {"id": "bare"}, {"id": "copy", "text": "GOOD tea!"}])
    with served(anywhere) as http:
        items = get(http, "/v1/review?limit=50").json()
        assert sorted(item["id"] for item in items) == sorted(WORDS)
        assert [item["why"] for item in items] == (["unsure"] * 4 + ["random"]) * 2
        first = items[0]
        answer = http.post("/v1/predict", json={"text": first["text"]}).json()
        assert (
            first["probabilities"] == answer["probabilities"] and first["label"] == answer["label"]
        )
        feedback = {"id": first["id"], "source": first["source"], "label": "up"}
        assert http.post("/v1/feedback?wait=true", json=feedback).status_code == 200
        http.post("/v1/messages", json={"id": "new", "text": "just in"})
        until(lambda: queued(http) == {*WORDS, "new"} - {first["id"]}, 60)
        http.post("/v1/feedback?wait=true", json=feedback | {"label": None})
        until(lambda: first["id"] in queued(http), 60)
        assert "Labels learned" in get(http, "/overview").text


def test_a_message_that_only_a_machine_has_labelled_is_still_offered(pipeline, serve):
    pipeline.send("messages", MESSAGES[:2])
    pipeline.learn({"id": "tea", "label": "up", "machine": True}, {"id": "seat", "label": "down"})
    assert queued(serve()) == {"tea"}


def test_a_starter_chooses_messages_before_any_label(pipeline, serve):
    pipeline.configure(model={"starter": "sentiment"})
    pipeline.learn()
    pipeline.send("messages", [{"text": "a good day"}])
    http = serve()
    found = get(http, "/console/next?limit=1").json()
    assert http.post("/console/state", json={}).json()["classes"] == [
        "negative",
        "neutral",
        "positive",
    ]
    assert [(m["why"], m["favoured"]) for m in found["items"]] == [("unsure", "positive")]
    assert "It is working" in get(http, "/overview").text


def test_with_no_messages_the_queue_is_empty_and_with_a_model_file_there_is_none(http, serve):
    assert get(http, "/v1/review").json() == []
    refused = serve(learner=False, load_model=lambda: TextClassifier().model).get("/v1/review")
    assert (refused.status_code, refused.json()["reason"]) == (409, "read_only")


def test_each_call_gives_other_messages_while_there_are_any(pipeline, http):
    pipeline.send("messages", MESSAGES)
    calls = [{item["id"] for item in get(http, "/v1/review?limit=5").json()} for _ in range(3)]
    assert calls[0] | calls[1] == set(WORDS) and len(calls[2]) == 5


def test_a_message_that_shares_a_labelled_ones_id_is_still_offered(pipeline, serve):
    pipeline.send("messages", [{"id": "1", "text": "one thing"}])
    pipeline.learn({"id": "1", "label": "up"})
    pipeline.send("messages", [{"id": "1", "text": "quite another"}])
    assert [item["text"] for item in get(serve(), "/v1/review").json()] == ["quite another"]


def test_the_same_words_with_other_facts_or_from_another_sender_are_offered(pipeline, serve):
    def mail(sender, id, body):
        return f"From: {sender}@example.org\nMessage-ID: <{id}>\nSubject: Hi\n\n{body}".encode()

    pipeline.configure(input={"facts": ["tier"]})
    tickets = [{"id": tier, "text": "it is down", "tier": tier} for tier in ("gold", "free")]
    mails = [mail("a", 1, "pay"), mail("b", 2, "pay"), mail("a", 3, "pay"), mail("a", 1, "other")]
    text, headers = read_mail(mails[0])[1]
    pipeline.learn({"id": "<1>", "text": text, "headers": headers, "label": "up"})
    pipeline.send("messages", [*tickets, *mails])
    offered = {(item["id"], item["text"]) for item in get(serve(), "/v1/review").json()}
    assert offered == {
        ("gold", "it is down"),
        ("free", "it is down"),
        ("<2>", "Hi\npay"),
        ("<1>", "Hi\nother"),
    }


@pytest.mark.parametrize("limit", ["0", "1001", "many"])
def test_a_bad_limit_is_refused(http, limit):
    response = http.get(f"/v1/review?limit={limit}")
    assert response.status_code in (400, 422) and "limit" in response.text


def test_every_screen_of_an_empty_pipeline_has_the_policy_and_is_not_stored(serve):
    http = serve()
    for screen in SCREENS:
        headers = get(http, screen).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert headers["cache-control"] == "no-store"
    assert "/v1/review" in http.get("/openapi.json").json()["paths"]


def test_with_a_token_nothing_that_holds_text_is_open(serve):
    http = serve(token="secret")
    for path in [*SCREENS, "/v1/review", "/console/next?limit=1"]:
        assert http.get(path).status_code == 401
    for name in "try", "send", "state", "examples":
        assert http.post(f"/console/{name}", json={}).status_code == 401
    assert http.get("/login").status_code == http.get("/static/console.css").status_code == 200


def test_a_search_is_for_all_its_words_in_either_case_and_marks_them(pipeline, serve):
    texts = {"1": "un été", "2": "2 * [A]?", "3": "it'%_s groß", "4": "I’ve lost my luggage"}
    pipeline.learn(*({"id": id, "text": text, "label": "up"} for id, text in texts.items()))
    http = serve()
    for search, id, marked in [
        ("ÉTÉ", "1", ["été"]),
        ("* [a]", "2", ["*", "[A]"]),
        ("?", "2", ["?"]),
        ("’%_", "3", ["'%_"]),
        ("3", "3", []),
        ("ß", "3", ["ß"]),
        ("luggage  lost i've", "4", ["I’ve", "lost", "luggage"]),
    ]:
        [item] = listed(http, search=search).json()["items"]
        assert item["subject"]["id"] == id
        assert [text for text, style in item["message"]["pieces"] if style] == marked
    assert listed(http, search="lost été").json()["items"] == []


def test_an_erased_message_leaves_the_caches_for_good(pipeline, serve, monkeypatch):
    caches = []
    monkeypatch.setattr(
        "consumers.server.console.ConsoleCache",
        lambda b: caches.append(ConsoleCache(b)) or caches[-1],
    )
    secrets = [{"id": "s1", "text": "zebra password"}, {"id": "s2", "text": "walrus password"}]
    pipeline.send("messages", [*secrets, MESSAGES[0]])
    pipeline.learn(*EXAMPLES, {"id": "s1", "label": "up"})
    http = serve()
    assert queued(http) == {"s2", "tea"} and "zebra" in listed(http).text
    [cache] = caches
    assert b"zebra" in cache.examples._db.serialize()
    old_file = weakref.ref(cache.examples)

    pipeline.command("erase", "s1", "s2", "--yes")
    until(lambda: len(cache._queue) == 1, 60)  # though nobody has asked for anything
    until(lambda: old_file() is None, 60)
    assert set(re.findall("zebra|good tea", listed(http).text)) == {"good tea"}
    assert b"zebra" not in cache.examples._db.serialize()
    pipeline.send("messages", secrets)  # as Kafka would still hold them
    started_later = serve(learner=False)
    assert queued(http) == queued(started_later) == {"tea"}
    assert set(re.findall("zebra|good tea", listed(started_later).text)) == {"good tea"}
    stale = http.post("/v1/feedback?wait=true", json=secrets[1] | {"label": "up"})
    assert stale.json()["status"] == "refused"


def test_while_the_broker_is_away_what_was_read_is_still_shown(pipeline, http, monkeypatch):
    pipeline.send("messages", MESSAGES)
    assert queued(http) == set(WORDS)
    monkeypatch.setattr("consumers.server.backend.Backend.connected", False)
    assert len(http.get("/v1/review").json()) == 10 and "good tea" in listed(http).text
    overview = http.get("/overview")
    assert overview.status_code == 503 and "The broker cannot be reached" in overview.text


def test_a_topic_that_is_made_again_is_read_from_its_start(pipeline, http):
    pipeline.send("messages", MESSAGES[:2])
    assert queued(http) == set(WORDS[:2])
    pipeline.broker.delete_topic(pipeline.topics.messages)
    pipeline.send("messages", MESSAGES[2:])
    until(lambda: queued(http) == set(WORDS), 60)


@pytest.mark.parametrize(
    ("part", "error"),
    [
        ("cache.read_between", BrokerError("no access")),
        ("examples.SearchableLedger.write", sqlite3.OperationalError("disk is full")),
    ],
)
def test_what_stops_the_queue_is_named_and_stops_nothing_else(http, monkeypatch, part, error):
    monkeypatch.setattr(f"consumers.server.console.{part}", Mock(side_effect=error))
    until(lambda: str(error) in http.get("/v1/review").text, 60)
    assert http.post("/v1/predict", json={"text": "good tea"}).json()["label"] == "up"


def test_partitions_share_the_pool_and_a_short_one_leaves_its_room_to_the_others():
    starts, ends = {"a": 0, "b": 95, "c": 0}, {"a": 1000, "b": 100, "c": 500}
    assert newest(starts, ends, 105) == {"a": 950, "b": 95, "c": 450}
