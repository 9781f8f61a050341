"""`model.precision` and coverage in the pipeline."""

import json

import numpy as np
import pytest

from consumers import status
from tests.consumers.pipeline import not_their_versions_answers
from tests.stream_nb.support import noisy


def seeds(size):
    return [{"text": text, "label": label, "seed": True} for text, label in noisy(size, seed=9)]


def rounds(pipeline, pairs, size, is_labelled=lambda record: True):
    """Score some messages, send their labels, and so on."""
    for start in range(0, len(pairs), size):
        numbers = range(start, start + size)
        pipeline.score(*({"id": n, "text": pairs[n][0]} for n in numbers))
        records = [r for r in pipeline.read("labels") if int(r["id"]) in numbers and is_labelled(r)]
        pipeline.learn(*({"id": r["id"], "label": pairs[int(r["id"])][1]} for r in records))


def test_the_cut_is_journalled_and_shown_and_survives_a_compaction(pipeline):
    pairs = noisy(3000)
    pipeline.configure(model={"precision": 0.9})
    pipeline.learn(*seeds(1500))
    rounds(pipeline, pairs, 500)
    labels = pipeline.read("labels")
    right = [r["label"] == pairs[int(r["id"])][1] for r in labels if r["label"]]
    assert np.mean(right) == pytest.approx(0.9, abs=0.02) and len(right) > 1200
    assert not not_their_versions_answers(
        labels, pipeline.entries(), lambda r: pairs[int(r["id"])][0]
    )

    shown = pipeline.status()["precision"]
    assert shown["interval"][0] < 0.9 < shown["interval"][1] and 0.5 < shown["cut"] < 1
    assert shown["coverage"] == pytest.approx(len(right) / len(labels), abs=0.1)
    assert f"a confidence of {shown['cut']:.3f}" in pipeline.command("status").stdout

    replayed = json.loads(pipeline.command("replay", "--json").stdout)
    assert replayed["answered_accuracy"] == pytest.approx(0.9, abs=0.02)

    pipeline.command("compact", "--keep", "0", "--yes")
    pipeline.learn()
    assert pipeline.entries()[0].seq > 1
    assert pipeline.status()["precision"]["measured"] == shown["measured"]


def test_unlabelled_messages_count_as_traffic(anywhere):
    anywhere.configure(model={"precision": 0.85})
    anywhere.learn(*seeds(1500))
    rounds(anywhere, noisy(600), 600, lambda record: record["label"] is None)
    answered = np.mean([record["label"] is not None for record in anywhere.read("labels")])
    shown = anywhere.status()["precision"]
    assert shown["coverage"] == pytest.approx(answered, abs=0.05) and answered > 0.5


def test_with_too_few_labels_the_records_and_status_say_why(pipeline):
    pipeline.configure(model={"precision": 0.9})
    pipeline.learn(*seeds(30))
    pipeline.score({"text": "w0 w3 w6"})
    [record] = pipeline.read("labels")
    assert (record["label"], record["reason"]) == (None, "too_few_labels")
    assert "until 20 more labels" in pipeline.command("status").stdout


def test_status_gives_coverage_beside_accuracy_and_a_fall_in_it_is_an_alarm(pipeline):
    pipeline.configure(model={"min_confidence": 0.7})
    pipeline.learn(*seeds(1500))
    usual = [{"text": text, "label": label} for text, label in noisy(500)]
    pipeline.learn(*usual)
    found = pipeline.status()
    feedback = found["feedback"]
    assert feedback["judged"] + feedback["unanswered"] == 500 and not found["drift"]["alarms"]
    assert 0.4 < feedback["coverage"] == feedback["judged"] / 500 < 0.8
    assert "of the 500 labelled messages" in " ".join(pipeline.command("status").stdout.split())

    strange = [{"text": f"w1 x{n} y{n} z{n}", "label": "a"} for n in range(300)]
    pipeline.learn(*({"text": text, "label": label} for text, label in noisy(300, 1)), *strange)
    assert pipeline.status()["drift"]["alarms"] == 1


def test_a_measured_precision_of_zero_is_shown(pipeline, capsys):
    pipeline.configure(model={"precision": 0.9})
    pipeline.learn(*seeds(10))
    found = pipeline.status()
    found["precision"] |= {"measured": 0.0, "interval": [0.0, 0.4]}
    status.show(found)
    assert "0.0% (95% interval" in capsys.readouterr().out
