"""`send`, and what the consumers then make of the records."""

import io
import json
import sys

import pytest

from stream_nb.content import join_fields
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import json_lines
from tests.stream_nb.inputs.records.registry import Registry
from tests.stream_nb.inputs.records.test_registry import avro, avro_message, record_schema

TICKETS = "id,Subject,Body,Tier,label\n1,Thanks,all good,gold,up\n2,Lost,bad day,basic,down\n"
EXAMPLES = [
    (join_fields(["Thanks", "all good"], {"tier": "gold"}), "up"),
    (join_fields(["Lost", "bad day"], {"tier": "basic"}), "down"),
]
FIELDS = {"text_path": ["subject", "body"], "facts": ["tier"]}


def saved(pipeline, name, text):
    (pipeline.folder / name).write_text(text)
    return pipeline.folder / name


def test_examples_sent_back_lose_nothing(pipeline):
    start = saved(pipeline, "start.csv", "text,label\na start,up\n")
    pipeline.command("send", "feedback", start, "--seed", "--by", "team-a")
    drawn = {"by": "night-shift", "random": True, "predicted": "up"}
    pipeline.learn({"id": 7, "text": "hi", "headers": "from:a", "label": "down", **drawn})
    exported = pipeline.command("examples").stdout
    marks = {row["by"]: (row.get("seed"), row.get("random")) for row in json_lines(exported)}
    assert marks == {"team-a": (True, None), "night-shift": (None, True)}

    pipeline.command("send", "feedback", saved(pipeline, "all.jsonl", exported), prefix="copy")
    pipeline.command("learner", "--until-idle", prefix="copy")
    assert pipeline.command("examples", prefix="copy").stdout == exported


def test_a_mail_is_sent_with_the_label_given(pipeline):
    mail = saved(pipeline, "mail", "From: a@example.org\nMessage-ID: <1@a>\nSubject: Win\n\nnow")
    assert (
        "classes: spam (1)" in pipeline.command("send", "feedback", mail, "--label", "Spam").stderr
    )
    [sent] = pipeline.read("feedback")
    assert (sent["id"], sent["label"], sent["text"]) == ("<1@a>", "Spam", "Win\nnow")
    assert "from:example.org" in sent["headers"].split()


@pytest.mark.parametrize("fields", [{}, FIELDS], ids=["guessed", "remembered"])
def test_one_answer_by_every_route(pipeline, monkeypatch, fields):
    """Only the learner is told the fields. All else goes by what the model remembers."""
    pipeline.command("learner", "--until-idle", input=fields)
    pipeline.command("send", "feedback", saved(pipeline, "tickets.csv", TICKETS))
    pipeline.command("learner", "--until-idle")
    assert pipeline.has_learned(
        *(EXAMPLES if fields else [("all good", "up"), ("bad day", "down")])
    )

    record = {"id": "9", "subject": "Thanks", "body": "bad", "tier": "gold"}
    files = [
        pipeline.file("one.jsonl", [record]),
        saved(pipeline, "one.csv", "id,subject,body,tier\n9,Thanks,bad,gold\n"),
    ]
    pipeline.command("send", "messages", *files)
    pipeline.score(record)
    answers = pipeline.read("labels") + json_lines(pipeline.command("predict", *files).stdout)
    expected = pipeline.state().model.probabilities_one(
        join_fields(["Thanks", "bad"], {"tier": "gold"}) if fields else "bad"
    )
    assert [(answer["id"], answer["probabilities"]) for answer in answers] == [("9", expected)] * 5
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(record).encode())))
    explained = json.loads(pipeline.command("explain", "-", "--json").stdout)
    assert explained["probabilities"] == pytest.approx(expected)


def test_consumers_wait_for_a_registry_that_is_away(pipeline):
    with Registry() as registry:
        pipeline.configure(input={"schema_registry": registry.settings})
        message = record_schema("M", id="int", text="string")
        verdict = record_schema("F", id="int", label="string")
        pipeline.send("messages", [avro(registry, message, {"id": 1, "text": "hi"})])
        pipeline.send("feedback", [avro(registry, verdict, {"id": 1, "label": "up"})])
        registry.failure = 503
        with pipeline.in_background(pipeline.learner(), pipeline.scorer()):
            until(lambda: registry.requests >= 4)
            registry.failure = None
            until(lambda: pipeline.classes() and pipeline.read("labels"))
    assert pipeline.has_learned(("hi", "up"))
    assert [label["id"] for label in pipeline.read("labels")] == ["1"]
    assert pipeline.reasons() == []


def test_replay_names_a_registry_that_is_away_and_gives_no_figures(pipeline):
    with Registry() as registry:
        pipeline.configure(input={"schema_registry": registry.settings})
        pipeline.send("messages", [avro_message(registry)])
        registry.failure = 503
        refused = pipeline.command("replay", code=1)
        [line] = refused.stderr.splitlines()
        assert f"Schema Registry at {registry.url}" in line and refused.stdout == ""
        registry.failure = None
        assert json.loads(pipeline.command("replay", "--json").stdout)["messages"] == 1
