"""What a scorer writes besides plain labels, and how much at a time."""

import json
import time
from types import SimpleNamespace

import pytest

from consumers.brokers.base import Interrupted, Record
from consumers.brokers.embedded.broker import EmbeddedBroker, EmbeddedMember
from consumers.brokers.ranges import tail
from consumers.records import dead_letter
from consumers.settings import Settings
from stream_nb.errors import BadRecord, SettingsError

EXAMPLES = [
    {"text": "good tea", "label": "up"},
    {"text": "bad seat", "label": "down"},
    {"text": "gate nine", "label": "level"},
]


def on_topic(pipeline, topic):
    return [record for batch in tail(pipeline.broker, topic, until_idle=True) for record in batch]


def test_routes_copy_each_message_untouched_to_the_topic_for_its_label(anywhere):
    urgent, rest = (f"{anywhere.settings.prefix}.{name}" for name in ("urgent", "rest"))
    anywhere.configure(output={"routes": {"Down": urgent, "*": rest}})
    anywhere.configure(model={"min_confidence": 0.5})
    anywhere.learn(*EXAMPLES)
    values = [b'{"id": 1,  "text": "bad seat"}', b"", b"good tea \xff", b'{"id":3,"text":"hm"}']
    own = [("trace", b"\x00\x01"), ("trace", b"again")]
    anywhere.send("messages", values, keys=[b"a", b"b", None, b"d"], headers=own)
    anywhere.score()
    anywhere.score()

    copies = {topic: on_topic(anywhere, topic) for topic in (urgent, rest)}
    assert [(copy.key, copy.value) for copy in copies[urgent]] == [(b"a", values[0])]
    assert {(copy.key, copy.value) for copy in copies[rest]} == {
        (None, values[2]),
        (b"d", values[3]),
    }
    assert len(copies[rest]) == 2 and anywhere.reasons() == ["empty"]
    labels = {label["id"]: label for label in anywhere.read("labels")}
    assert labels["3"]["label"] is None
    for copy in copies[urgent] + copies[rest]:
        assert list(copy.headers[:2]) == own
        added = {
            name.removeprefix("stream-nb."): value.decode() for name, value in copy.headers[2:]
        }
        label = labels[added["id"]]
        assert added["label"] == (label["label"] or "")
        assert float(added["confidence"]) == label["confidence"]
        assert int(added["model-version"]) == label["model_version"]


def test_without_a_star_other_labels_are_not_copied_and_a_stray_route_is_pointed_out(pipeline):
    pipeline.learn(*EXAMPLES)
    pipeline.send("messages", [b"good tea", b"bad seat"])
    routes = ["--set", 'output.routes={"up": "ups", "dwon": "downs"}']
    assert "'dwon' matches none" in pipeline.command("scorer", "--until-idle", *routes).stderr
    assert [copy.value for copy in on_topic(pipeline, "ups")] == [b"good tea"]
    assert on_topic(pipeline, "downs") == [] and len(pipeline.records("labels")) == 2


def test_an_untrained_model_routes_everything_to_the_star(pipeline):
    pipeline.configure(output={"routes": {"up": "ups", "*": "rest"}})
    pipeline.learn(EXAMPLES[0])
    pipeline.score(b"good tea")
    [copy] = on_topic(pipeline, "rest")
    assert (
        dict(copy.headers)["stream-nb.label"] == dict(copy.headers)["stream-nb.confidence"] == b""
    )


def test_a_route_cannot_lead_back_into_the_pipeline():
    with pytest.raises(SettingsError, match="own topics"):
        Settings.of(output={"routes": {"*": "stream-nb.messages"}})


def test_what_is_too_large_for_a_topic_is_a_dead_letter_that_fits(pipeline, monkeypatch):
    monkeypatch.setattr(EmbeddedBroker, "max_record_bytes", lambda *_: 65_000)
    pipeline.configure(output={"routes": {"*": "rest"}})
    pipeline.score(b"\0\xff" * 100_000, b"long " * 20_000, b"short")
    assert pipeline.reasons() == ["binary", "too_large"]
    assert all(10_000 < len(record.value) <= 65_000 for record in pipeline.records("dead_letters"))
    assert [copy.value for copy in on_topic(pipeline, "rest")] == [b"short"]
    assert len(pipeline.records("labels")) == 2


@pytest.mark.parametrize("limit", [300, 2000, 1_000_000])
def test_a_dead_letter_fits_any_limit(limit):
    record = Record("messages", 0, 7, 0, None, b"\x01\xff" * 500_000, None)
    letter = dead_letter(record, BadRecord("binary", "\x02" * 5000), limit)
    assert len(letter) <= limit and json.loads(letter)["source"] == "messages:0:7"


def test_top_keeps_the_likeliest_classes(pipeline):
    pipeline.configure(output={"top": 2})
    pipeline.learn(*EXAMPLES)
    pipeline.score(b"good tea at gate")
    assert list(pipeline.read("labels")[0]["probabilities"]) == ["up", "level"]


@pytest.fixture
def commits(monkeypatch):
    """The bytes of each commit. On a clock of its own, they pass at `rate` a second."""
    seen = SimpleNamespace(sizes=[], rate=1e12, now=0.0)

    def commit(member, outgoing, commit=EmbeddedMember.commit):
        size = sum(len(value) for records in outgoing for value in records.values)
        seen.now += min(size / seen.rate, 10)
        if size / seen.rate > 10:
            raise Interrupted("timed out")
        commit(member, outgoing)
        seen.sizes.append(size)

    monkeypatch.setattr(EmbeddedMember, "commit", commit)
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + seen.now)
    monkeypatch.setattr("consumers.scorer.time", clock)
    return seen


def test_a_batch_is_bounded_by_the_bytes_of_its_labels(pipeline, commits):
    pipeline.configure(scorer={"batch_mb": 0.1})
    pipeline.learn(*({"text": f"word{n}", "label": f"class number {n}"} for n in range(40)))
    pipeline.score(*[b"word1"] * 500)
    assert len(pipeline.records("labels")) == 500 and 50_000 < max(commits.sizes) <= 100_000


def test_a_batch_shrinks_after_a_time_out(pipeline, commits):
    commits.rate = 5000
    pipeline.learn(*EXAMPLES)
    pipeline.send("messages", [b"good tea"] * 5000)
    assert "throttles" in pipeline.command("scorer", "--until-idle").stderr
    assert len(pipeline.records("labels")) == 5000
