"""`output.keep`, and the count of answers with `monitor.by`, from scorers and servers."""

import json
from threading import Event

import pytest
from prometheus_client.parser import text_string_to_metric_families

from consumers import supervisor
from consumers.brokers.embedded.broker import EmbeddedBroker
from consumers.monitor import Monitor
from consumers.scorer import Scorer
from tests.consumers.server.support import EXAMPLES, served

MESSAGES = [
    {"id": "1", "text": "good tea", "brand": "acme", "user": {"id": 7}},
    {"id": "2", "brand": "no text, so not counted"},
    {"id": "3", "text": "bad seat", "brand": 'say "hi"\n'},
    "good tea",
]
FIELDS = [
    {"brand": "acme", "user.id": 7},
    {"brand": 'say "hi"\n', "user.id": None},
    {"brand": None, "user.id": None},
]
COUNTS = {("up", "", "acme"): 1, ("down", "", 'say "hi"\n'): 1, ("up", "", ""): 1}


def counted(metrics, by="brand"):
    families = text_string_to_metric_families(metrics)
    samples = [s for f in families for s in f.samples if s.name == "stream_nb_labels_total"]
    return {(s.labels["label"], s.labels["reason"], s.labels.get(by)): s.value for s in samples}


def scored(pipeline, messages):
    """Score messages, and return the scorer's metrics."""
    pipeline.send("messages", [m.encode() if isinstance(m, str) else m for m in messages])
    monitor = Monitor(pipeline.settings.monitor.by)
    scorer = Scorer(pipeline.settings, monitor.gauges("scorer"), until_idle=True)
    supervisor.supervise(scorer, pipeline.settings, Event(), patient=False)
    return monitor.metrics().decode()


@pytest.fixture
def brands(pipeline):
    pipeline.configure(output={"keep": ["brand", "user.id"]}, monitor={"by": "brand"})
    pipeline.learn(*EXAMPLES)
    return pipeline


def test_a_scorer_and_a_rescore_keep_fields_until_the_message_is_erased(brands):
    assert counted(scored(brands, MESSAGES)) == COUNTS
    brands.command("rescore", "--since", "1h")
    assert [label["fields"] for label in brands.read("labels")] == FIELDS * 2
    brands.command("erase", "1", "--yes")
    brands.learn()
    assert [label.get("fields") for label in brands.read("labels")] == [None, *FIELDS[1:]] * 2


def test_a_server_keeps_and_counts_the_same(brands):
    with served(brands, learner=False) as http:
        answers = http.post("/v1/predict", json=MESSAGES).json()
        assert [answer["fields"] for answer in answers if answer["label"]] == FIELDS
        assert counted(http.get("/metrics").text) == COUNTS


@pytest.mark.parametrize(
    ("name", "text", "fields"),
    [
        ("a.jsonl", json.dumps(MESSAGES[0]), FIELDS[0]),
        ("a.json", json.dumps({"data": MESSAGES[:1]}), FIELDS[0]),
        ("a.csv", "text,Brand\ngood tea,acme\n", {"brand": "acme", "user.id": None}),
        ("a.txt", "good tea\n", FIELDS[2]),
    ],
)
def test_predict_keeps_the_fields_of_a_file(brands, tmp_path, name, text, fields):
    (path := tmp_path / name).write_text(text)
    assert json.loads(brands.command("predict", path).stdout)["fields"] == fields


def test_answers_are_counted_by_the_reason_in_their_records(pipeline):
    assert counted(scored(pipeline, ["early"])) == {("", "untrained", None): 1}
    pipeline.learn(*EXAMPLES)
    metrics, labels = scored(pipeline, ["good tea", "zzz", "zzz"]), pipeline.read("labels")
    assert counted(metrics) == {("up", "", None): 1, (labels[-1]["label"], "no_evidence", None): 2}


def test_a_field_with_many_values_makes_few_series(pipeline):
    pipeline.configure(monitor={"by": "user.id"})
    pipeline.learn(*EXAMPLES)
    messages = [{"text": "good tea", "user": {"id": f"{n} " * 200}} for n in range(300)]
    counts = counted(scored(pipeline, messages), "user_id")
    assert len(counts) == 101 and counts["up", "", "(other)"] == 200
    assert max(len(value) for *_, value in counts) == 100


def test_fields_that_cannot_be_written_do_not_stop_the_scorer(brands, monkeypatch):
    monkeypatch.setattr(EmbeddedBroker, "max_record_bytes", lambda *_: 2000)
    values = "x" * 1990, json.loads("[" * 300 + "]" * 300), "fits"
    scored(brands, [{"text": "good", "brand": value} for value in values])
    kept = [label["fields"] for label in brands.read("labels")]
    assert kept == [None, None, {"brand": "fits", "user.id": None}]
