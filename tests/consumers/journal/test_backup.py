"""`backup` and `restore`, as a user runs them."""

import gzip
import stat
from contextlib import suppress
from threading import Event

import pytest

from consumers.brokers.base import Interrupted
from consumers.brokers.embedded.broker import EmbeddedWriter
from consumers.journal import entries
from tests.consumers.learner.test_label_commands import refusal


def labelled(id, label, **marks):
    return {"id": id, "text": f"text n{id}", "label": label, **marks}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "labels.backup"


def move(pipeline, prefix="fresh", **topics):
    pipeline.configure(prefix=prefix, topics=topics)
    pipeline.topics = pipeline.settings.topics


def crash_at_commit(patch, number):
    commit, calls = EmbeddedWriter.commit, iter(range(1, number))

    def until_the_crash(*arguments):
        if next(calls, None) is None:
            raise Interrupted("a crash")
        commit(*arguments)

    patch.setattr(entries, "COMMIT_ENTRIES", 2)
    patch.setattr(EmbeddedWriter, "commit", until_the_crash)


def test_erasures_renamings_settings_and_earlier_votes_all_come_back(pipeline, file):
    pipeline.configure(model={"min_confidence": 0.3})
    pipeline.learn(labelled(1, "bills", by="team-a"), labelled(2, "b"), labelled("gone", "b"))
    pipeline.command("relabel", "bills", "billing")
    pipeline.command("erase", "gone", "--yes")
    pipeline.learn(labelled(1, "b", by="night-shift"), {"id": "waits", "label": "b"})
    pipeline.command("backup", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    move(pipeline)
    assert "restored 2 examples" in pipeline.command("restore", file).stderr
    pipeline.command("rollback", "--by", "night-shift")
    pipeline.send("messages", [{"id": "waits", "text": "came"}])
    pipeline.learn(labelled("gone", "b"), labelled(3, "bills"))
    assert pipeline.classes() == {"billing": 2, "b": 2} and pipeline.reasons() == ["erased"]
    assert pipeline.state().model.settings.min_confidence == 0.3
    assert pipeline.replayed_model().class_counts == pipeline.classes()


def test_feedback_that_outlived_the_journal_is_learned_from_where_the_backup_ends(pipeline, file):
    pipeline.learn(labelled(1, "a"))
    pipeline.command("backup", file)
    pipeline.learn(labelled(2, "b"))
    pipeline.command("rollback", "--to", pipeline.state().version)
    pipeline.broker.delete_topic(pipeline.topics.journal)
    pipeline.command("restore", file)
    pipeline.learn()
    assert pipeline.classes() == {"a": 1, "b": 1} and pipeline.reasons() == ["bad_rollback"]
    assert "was sent before `restore`" in pipeline.read("dead_letters")[0]["detail"]


def test_a_rollback_to_a_time_before_the_restore_is_refused(pipeline, file):
    pipeline.learn(labelled(1, "a"))
    pipeline.command("backup", file)
    move(pipeline)
    pipeline.command("restore", file)
    assert "compact, erase or restore" in refusal(pipeline, "rollback", "--to", "2h")


def test_a_backup_holds_no_half_of_a_request(pipeline, file, monkeypatch):
    pipeline.learn(*(labelled(n, "old") for n in range(9)))
    pipeline.command("relabel", "old", "new")
    with monkeypatch.context() as patch, suppress(Interrupted):
        crash_at_commit(patch, 4)
        pipeline.learner(until_idle=True).run(pipeline.broker, Event())
    assert pipeline.classes().keys() == {"old", "new"}
    pipeline.command("backup", file)
    pipeline.command("restore", file, prefix="fresh")
    assert pipeline.status(prefix="fresh")["classes"] == {"old": 9}


def test_a_restore_that_was_killed_stops_the_learner_until_it_is_run_again(
    pipeline, file, monkeypatch
):
    pipeline.learn(*(labelled(n, "ab"[n % 2]) for n in range(10)))
    pipeline.command("backup", file)
    move(pipeline)
    with monkeypatch.context() as patch:
        crash_at_commit(patch, 3)
        pipeline.command("restore", file, code=1)
    assert "run `restore` again" in pipeline.command("learner", "--until-idle", code=1).stderr
    pipeline.command("restore", file)
    pipeline.learn({"id": 0, "label": "b"})
    assert pipeline.classes() == {"a": 4, "b": 6}


def test_nothing_is_overwritten_and_a_bad_file_writes_nothing(pipeline, file):
    def refusal(*arguments, **overrides):
        return " ".join(pipeline.command(*arguments, code=1, **overrides).stderr.split())

    assert "holds no model yet" in refusal("backup", file)
    pipeline.learn(*(labelled(n, "a") for n in range(200)))
    for _ in range(2):
        pipeline.command("backup", file)
    assert "already holds a model" in refusal("restore", file)

    whole = file.read_bytes()
    lines = gzip.decompress(whole)
    for data, cause in {
        whole[:-20]: "damaged",
        gzip.compress(lines[: lines.rindex(b"\n", 0, -1)]): "its end is missing",
        gzip.compress(lines.replace(b'"format":1', b'"format":2', 1)): "upgrade stream-nb",
        b"text,label\n": "not a stream-nb backup",
    }.items():
        file.write_bytes(data)
        assert cause in refusal("restore", file, prefix="fresh")
    assert not pipeline.broker.ends("fresh.journal")
    assert "not a stream-nb backup" in refusal("backup", file)
    assert file.read_bytes() == b"text,label\n"
