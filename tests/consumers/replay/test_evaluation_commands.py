"""`evaluate` and `replay` as they are typed."""

import csv
import json

import pytest

from consumers.cli.demo.sample import sample
from tests.consumers.pipeline import json_lines
from tests.consumers.replay.history import SEEDS, mark, send_in_turn
from tests.stream_nb.evaluation.support import distinct, written

FIGURES = ["accuracy", "macro_f1", "log_loss", "ece", "coverage"]


@pytest.fixture
def strict(tmp_path):
    (tmp_path / "strict.toml").write_text("[model]\nmin_confidence = 1.0\n")
    return tmp_path / "strict.toml"


def test_evaluate_prints_tables_or_json(pipeline, strict):
    file = written(pipeline.folder, distinct(sample(200)))
    alone = json.loads(pipeline.command("evaluate", file, "--json").stdout)
    both = json.loads(pipeline.command("evaluate", file, "--json", "--against", strict).stdout)
    assert [both[key] for key in FIGURES] == [alone[key] for key in FIGURES]
    assert sum(alone["input"]["classes"].values()) == alone["judged"] == 200
    assert both["against"]["difference"]["accuracy"]["value"] == -alone["accuracy"]
    assert f"{alone['accuracy']:.2%}" in pipeline.command("evaluate", file).stdout


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("evaluate x --delay soon", "--delay takes"),
        ("evaluate x --delay 5 --folds 3", "only one of"),
        ("evaluate x --report x.csv", "ending in .html"),
        ("evaluate x --report no/such/folder.html", "cannot write"),
        ("evaluate x --against nowhere.toml", "nowhere.toml"),
        ("replay --since 1h --until 2h", "--since must be before"),
        ("replay --since lately", "expected a time"),
        ("replay --disagreements x.csv", "needs --against"),
        ("replay", "there is no topic"),
    ],
)
def test_bad_flags_are_refused_first(pipeline, arguments, problem):
    assert problem in pipeline.command(*arguments.split(), code=1).stderr
    assert not any(pipeline.folder.iterdir())


def test_a_range_with_nothing_to_judge_says_so(pipeline):
    pipeline.send("messages", [{"id": "1", "text": "fine day"}])
    report = pipeline.folder / "report.html"
    found = json.loads(pipeline.command("replay", "--json", "--report", report).stdout)
    assert (found["messages"], found["feedback_share"], found["accuracy"]) == (1, 0, None)
    assert found["notes"][0] in report.read_text()
    assert "has no messages" in pipeline.command("replay", "--until", "1h").stdout


@pytest.mark.parametrize("name", ["to-label.csv", "to-label.jsonl"])
def test_reports_of_mistakes_are_flagged_and_disagreements_can_be_labelled(pipeline, strict, name):
    ids = ["=1+1", "-5", "@x", "1234567890123456789", "007"]
    pipeline.learn(*SEEDS)
    mark()
    messages = [{"id": id, "text": f'=fine("{id}"),\nday'} for id in ["reported", *ids]]
    pipeline.score(*messages)
    send_in_turn(pipeline, {"id": "reported", "label": "b"})
    file, report = pipeline.folder / name, pipeline.folder / "report.html"
    flags = ["--published", "--against", strict, "--disagreements", file]
    found = json.loads(pipeline.command("replay", *flags, "--json", "--report", report).stdout)
    assert found["biased_sample"]
    assert found["against"]["changed"] == 6
    assert "favours any change" in report.read_text(encoding="utf-8")
    assert "may hold labels" in pipeline.command("replay", *flags, code=1).stderr
    assert "blank" in pipeline.command("send", "feedback", file, code=1).stderr

    if name.endswith(".csv"):
        with file.open(encoding="utf-8-sig", newline="") as lines:
            header, *rows = csv.reader(lines)
        assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)
        with file.open("w", encoding="utf-8", newline="") as lines:
            csv.writer(lines).writerows([header, *([row[0], "a", *row[2:]] for row in rows)])
    else:
        pipeline.file(name, [row | {"label": "a"} for row in json_lines(file.read_text())])
    pipeline.command("send", "feedback", file)
    assert [row["id"] for row in pipeline.read("feedback")[-5:]] == ids
    pipeline.learn()
    assert pipeline.has_learned(
        *((seed["text"], seed["label"]) for seed in SEEDS),
        *zip((message["text"] for message in messages), "baaaaa", strict=True),
    )
    found = json.loads(pipeline.command("replay", "--published", "--json").stdout)
    assert (found["judged"], found["biased_sample"]) == (6, False)
