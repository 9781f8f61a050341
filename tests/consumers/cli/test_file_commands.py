"""`train`, `merge`, `predict`, `explain` and `inspect`."""

import io
import json
import re
import select
import subprocess
import sys
from contextlib import closing

import pytest

from consumers.brokers.base import Interrupted
from consumers.cli import predicting
from consumers.journal.follower import Follower
from stream_nb import TextClassifier
from tests.consumers.pipeline import json_lines

EXAMPLES = [
    {"text": "win a free prize now", "label": "Spam"},
    {"text": "claim your free cash", "label": "SPAM "},
    {"text": "lunch at noon?", "label": "ham"},
]
HOSTILE = "\x1b]0;x\x07\x9b2J[bold red]free[/] :smile:"


@pytest.fixture
def model(pipeline):
    path = pipeline.folder / "model.nb"
    pipeline.command("train", pipeline.file("examples.jsonl", EXAMPLES), "-m", path)
    return path


def give_stdin(monkeypatch, data):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))


def test_train_refuses_to_overwrite_and_update_adds(pipeline, model):
    file, before = pipeline.folder / "examples.jsonl", model.read_bytes()
    assert "--update" in pipeline.command("train", file, "-m", model, code=1).stderr
    refused = pipeline.command(
        "train", file, "-m", model, "--update", "--set=model.alpha=2", code=1
    )
    assert "alpha 1.0 -> 2.0" in refused.stderr and model.read_bytes() == before
    pipeline.command("train", file, "-m", model, "--update")
    assert TextClassifier.load(model).class_counts == {"ham": 2, "spam": 4}


def test_updates_at_the_same_time_are_all_counted(pipeline, model):
    file = pipeline.folder / "examples.jsonl"
    command = [sys.executable, "-m", "consumers", "train", file, "-m", model, "--update"]
    running = [subprocess.Popen(command, env=pipeline.environment()) for _ in range(4)]
    assert [process.wait() for process in running] == [0] * 4
    assert TextClassifier.load(model).class_counts == {"ham": 5, "spam": 10}


def test_update_finds_the_classes_that_a_program_made(pipeline):
    clf, path = TextClassifier(lexicon={"good": 2.0, "bad": -2.0}), pipeline.folder / "own.nb"
    clf.learn_many(["a", "b"], ["Spam", 0])
    clf.save(path)
    rows = [{"text": "c", "label": "spam"}, {"text": "d", "label": 0}]
    pipeline.command("train", pipeline.file("more.jsonl", rows), "-m", path, "--update")
    assert TextClassifier.load(path).class_counts == {0: 2, "Spam": 2}


def test_integer_labels_that_pandas_wrote_as_floats_are_the_same_classes(pipeline):
    saved, path = pipeline.folder / "saved.csv", pipeline.folder / "own.nb"
    saved.write_text("text,label\na,1.0\nb,-1.0\nc,1.5\nd,10\n")
    more = pipeline.file("more.jsonl", [{"text": "e", "label": 1}, {"text": "f", "label": 1.0}])
    pipeline.command("train", saved, more, "-m", path)
    assert TextClassifier.load(path).class_counts == {"-1": 1, "1": 3, "1.5": 1, "10": 1}


def test_a_threshold_for_no_class_is_pointed_out(pipeline, model):
    def warnings(label):
        file = pipeline.folder / "examples.jsonl"
        setting = f"--set=model.thresholds.{label}=0.9"
        return pipeline.command("predict", file, "-m", model, setting).stderr

    assert "'spma' matches none of the classes ['ham', 'spam']" in warnings("spma")
    assert not warnings("SPAM")
    file, typo = pipeline.folder / "examples.jsonl", "--set=model.thresholds.spma=0.9"
    pipeline.command("send", "feedback", file)
    for command in ("evaluate", file), ("learner", "--until-idle"):
        assert "'spma' matches none" in pipeline.command(*command, typo).stderr


def test_the_pipelines_model_takes_decision_settings_and_refuses_others(pipeline):
    pipeline.learn(*EXAMPLES)
    file = pipeline.file("new.jsonl", [{"text": "unheard"}])
    [record] = json_lines(
        pipeline.command("predict", file, "--set=model.min_confidence=0.9").stdout
    )
    assert record["reason"] == "low_confidence"
    assert (
        "alpha 1.0 -> 2.0"
        in pipeline.command("predict", file, "--set=model.alpha=2", code=1).stderr
    )


def test_evaluate_says_that_it_does_not_compare_aliases(pipeline):
    other = pipeline.folder / "other.toml"
    other.write_text('[model.aliases]\nham = "spam"\n')
    file = pipeline.file("examples.jsonl", EXAMPLES)
    output = pipeline.command("evaluate", file, "--against", other, "--json").stdout
    notes = json.loads(output)["notes"]
    assert "take our labels and aliases" in notes[0] and "aliases" not in notes[1]


def test_merge(pipeline, model):
    pipeline.command("merge", model, model, "-m", pipeline.folder / "both.nb")
    assert TextClassifier.load(pipeline.folder / "both.nb").class_counts == {"ham": 2, "spam": 4}


def test_merge_refuses_classes_that_only_look_different(pipeline, model):
    clf = TextClassifier.load(model).clone()
    clf.learn_one("a", "Spam")
    clf.save(own := pipeline.folder / "own.nb")
    refused = pipeline.command("merge", model, own, "-m", pipeline.folder / "both.nb", code=1)
    assert "'Spam' and 'spam'" in refused.stderr


def test_labels_that_look_alike_are_one_class(pipeline):
    rows = [{"text": "a", "label": label} for label in ("café", "CAFE\u0301", "ｃａｆé")]
    pipeline.command("train", pipeline.file("rows.jsonl", rows), "-m", pipeline.folder / "m.nb")
    assert TextClassifier.load(pipeline.folder / "m.nb").class_counts == {"café": 3}


def test_a_live_pipe_is_answered_line_by_line(pipeline, model):
    command = [sys.executable, "-m", "consumers", "predict", "-m", model]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, env=pipeline.environment(), **pipes) as process:
        for text, label in ("free cash", "spam"), ("lunch", "ham"), ("prize", "spam"):
            process.stdin.write(json.dumps({"text": text}).encode() + b"\n\n")
            assert select.select([process.stdout], [], [], 120)[0]
            assert json.loads(process.stdout.readline())["label"] == label


def test_a_live_pipe_follows_the_pipeline_and_gives_its_version(pipeline):
    pipeline.learn(*EXAMPLES)
    command = [sys.executable, "-m", "consumers", "predict", "--set=model.min_confidence=0.999999"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, env=pipeline.environment(), **pipes) as process:

        def ask():
            process.stdin.write(b'{"text": "meeting moved"}\n')
            assert select.select([process.stdout], [], [], 120)[0]
            return json.loads(process.stdout.readline())

        before = ask()
        pipeline.learn({"text": "the meeting has moved", "label": "work"})
        after = ask()
    assert "work" not in before["probabilities"] and after["probabilities"]["work"] > 0.4
    assert 0 < before["model_version"] < after["model_version"]
    assert before["reason"] == after["reason"] == "low_confidence"


def test_a_live_pipe_outlasts_an_outage(pipeline, monkeypatch):
    def away(follower):
        raise Interrupted("the broker is away")

    pipeline.learn(*EXAMPLES)
    monkeypatch.setattr(predicting, "_RETRY_AFTER_S", 0)
    with closing(predicting.model_versions(pipeline.settings, None)) as versions:
        _, first = next(versions)
        pipeline.learn({"text": "the meeting has moved", "label": "work"})
        with monkeypatch.context() as during:
            during.setattr(Follower, "catch_up", away)
            assert [next(versions)[1], next(versions)[1]] == [first, first]
        model, version = next(versions)
    assert version > first and model.class_counts == {"ham": 1, "spam": 2, "work": 1}


def test_send_publishes_nothing_if_a_file_is_missing_and_else_says_how_far_it_got(pipeline):
    good, broken = pipeline.file("good.jsonl", EXAMPLES), pipeline.folder / "broken.csv"
    pipeline.command("send", "messages", good, broken, code=1)
    assert pipeline.records("messages") == []
    broken.write_text("a,b\n1,2\n")
    assert "sent 3 records" in pipeline.command("send", "messages", good, broken, code=1).stderr


def test_bad_rows_are_reported_by_line_and_the_rest_are_learned(pipeline):
    file, path = pipeline.folder / "rows.csv", pipeline.folder / "model.nb"
    file.write_text("text,label\nhello,ham\nno label,\nwin,spam\nodd,eggs\n")
    notes = pipeline.command("train", file, "-m", path, '--set=model.labels=["ham","spam"]').stderr
    assert "rows.csv, line 3:" in notes and "rows.csv, line 5: label 'eggs'" in notes
    assert TextClassifier.load(path).class_counts == {"ham": 1, "spam": 1}


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("", "no labelled examples"),
        ("text,label\na,\n", "none of the 1 rows"),
        (
            "text,label\n" + "".join(f"a,{n}\n" for n in range(1100)),
            "is the label column the right",
        ),
    ],
    ids=["empty", "unusable", "too many classes"],
)
def test_a_file_that_teaches_nothing_leaves_no_model(pipeline, content, error):
    file, path = pipeline.folder / "rows.csv", pipeline.folder / "model.nb"
    file.write_text(content)
    assert error in pipeline.command("train", file, "-m", path, code=1).stderr
    assert not path.exists()


def test_predict_gives_one_record_for_each_input_in_order(pipeline, model):
    file = pipeline.file("new.jsonl", [{"id": 2**64, "text": "free cash"}, {}, {"text": "lunch"}])
    first, bad, last = json_lines(pipeline.command("predict", "-m", model, file).stdout)
    assert (first["id"], first["label"]) == (str(2**64), "spam")
    assert first["probabilities"] == TextClassifier.load(model).predict_proba_one("free cash")
    assert first["confidence"] == first["probabilities"]["spam"]
    assert (bad["label"], bad["reason"], bad["source"]) == (None, "no_text", f"{file}:2")
    assert (last["id"], last["label"]) == (f"{file}:3", "ham")


def test_predict_takes_decision_settings(pipeline, model):
    file = pipeline.file("new.jsonl", [{"text": "unknown"}, {"text": "win a free prize now"}])
    done = pipeline.command("predict", "-m", model, file, "--set=model.min_confidence=0.7")
    unsure, sure = json_lines(done.stdout)
    assert (unsure["label"], unsure["reason"]) == (None, "low_confidence")
    assert sure["label"] == "spam" and "reason" not in sure


def test_predict_and_explain_read_one_mail_from_standard_input(pipeline, model, monkeypatch):
    mail = b"From: a@example.org\nMessage-ID: <1@example.org>\nSubject: free\n\nclaim\n\na prize\n"
    give_stdin(monkeypatch, mail)
    (record,) = json_lines(pipeline.command("predict", "-m", model).stdout)
    assert (record["id"], record["label"]) == ("<1@example.org>", "spam")
    give_stdin(monkeypatch, mail)
    why = json.loads(pipeline.command("explain", "-m", model, "--json").stdout)
    assert why["probabilities"] == record["probabilities"]


def test_explain_and_inspect(pipeline, model):
    shown = pipeline.command("explain", "-m", model, "free lunch").stdout
    assert "free lunch" in shown and "log prior ratio" in shown
    assert re.search('"free" +spam +-', shown) and re.search(r'"lunch" +ham +\+', shown)
    summary = json.loads(pipeline.command("inspect", "-m", model, "--json").stdout)
    assert summary["examples"] == {"ham": 1, "spam": 2}
    assert summary["strongest"]["spam"][0]["name"] == "free"


def test_a_model_remembers_its_fields_and_explain_shows_them(pipeline, monkeypatch):
    file, path = pipeline.folder / "tickets.csv", pipeline.folder / "model.nb"
    file.write_text("text,title,body,tier,label\nx,Outage,it is down,gold,a\nx,Hi,thanks,free,b\n")
    flags = "--text-column=title", "--text-column=body", "--fact-column=tier"
    pipeline.command("train", file, "-m", path, *flags)
    ticket = {"text": "thanks", "title": "outage", "body": "down again", "tier": "gold"}
    expected = TextClassifier.load(path).predict_proba_one(ticket)
    (record,) = json_lines(
        pipeline.command("predict", "-m", path, pipeline.file("new.jsonl", [ticket])).stdout
    )
    assert (record["label"], record["probabilities"]) == ("a", expected)
    give_stdin(monkeypatch, json.dumps(ticket).encode())
    shown = pipeline.command("explain", "-m", path, "--top=99", "--features").stdout
    assert "title: outage\nbody: down again\n" in shown and "tier=gold" in shown
    assert re.search("outage +word in title", shown) and re.search("down +word in body", shown)


def test_train_says_what_it_read_and_when_it_has_one_class(pipeline):
    file, path = pipeline.file("rows.jsonl", [{"text": "a"}, {}]), pipeline.folder / "model.nb"
    first = pipeline.command("train", file, "-m", path, "--label=ham", "--json")
    outcome = json.loads(first.stdout)
    assert (outcome["learned"], outcome["model"]["classes"]) == (1, {"ham": 1})
    assert outcome["input"]["skipped"] == {"no_text": 1} and "only one class" in first.stderr
    second = pipeline.command("train", file, "-m", path, "--label=spam", "--update")
    assert "only one class" not in second.stderr and not second.stdout


def test_predict_keeps_the_top_classes(pipeline, model):
    file = pipeline.file("new.jsonl", [{"text": "free cash"}])
    (record,) = json_lines(
        pipeline.command("predict", "-m", model, file, "--set=output.top=1").stdout
    )
    assert list(record["probabilities"]) == ["spam"]


def test_without_a_file_they_use_the_pipelines_model(pipeline):
    assert "holds no model yet" in pipeline.command("inspect", code=1).stderr
    pipeline.learn(*EXAMPLES)
    assert pipeline.command("explain", "free cash").stdout.startswith("spam")


def test_a_missing_or_foreign_model_is_one_line(pipeline):
    file = pipeline.file("new.jsonl", [{"text": "hi"}])
    for path, problem in (file, "is not a stream-nb model"), (file.parent / "no", "No such file"):
        (line,) = pipeline.command("predict", "-m", path, file, code=1).stderr.splitlines()
        assert str(path) in line and problem in line


def test_users_text_stays_text_on_a_terminal(pipeline):
    rows = [*EXAMPLES, {"id": HOSTILE, "text": HOSTILE, "label": HOSTILE}, {HOSTILE: 1}]
    file, path = pipeline.file("hostile.jsonl", rows), pipeline.folder / "model.nb"
    runs = [pipeline.command("train", file, "-m", path)]
    for arguments in ["predict", file], ["explain", HOSTILE], ["inspect"]:
        runs += [pipeline.command(*arguments, "-m", path, *flag) for flag in ([], ["--json"])]
    shown = "".join(run.stdout + run.stderr for run in runs)
    assert not set(shown) & set("\x1b\x07\x9b")
    assert "[bold red]free[/] :smile:" in runs[3].stdout
    assert json_lines(runs[2].stdout)[3]["id"] == HOSTILE


def test_the_nearest_config_flag_beats_the_variable(pipeline, monkeypatch):
    environment = pipeline.environment() | {"STREAM_NB_CONFIG": "variable.toml"}
    monkeypatch.setattr(pipeline, "environment", lambda: environment)
    for arguments, read in [
        ("status", "variable.toml"),
        ("snapshots list", "variable.toml"),
        ("-c before.toml status", "before.toml"),
        ("-c before.toml status -c after.toml", "after.toml"),
    ]:
        assert read in pipeline.command(*arguments.split(), code=1).stderr


def test_a_model_file_in_a_missing_folder_is_refused(pipeline):
    file = pipeline.file("in.jsonl", [{"text": "good", "label": "up"}])
    target = pipeline.folder / "missing" / "model.snb"
    assert "missing: No such" in pipeline.command("train", file, "-m", target, code=1).stderr
    assert not target.parent.exists()
