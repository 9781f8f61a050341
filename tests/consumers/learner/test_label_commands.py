"""`relabel`, `rollback --by`, `erase` and `compact`, as a user runs them."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from consumers import journal
from consumers.brokers import is_kafka
from consumers.brokers.base import BrokerError, Outgoing
from consumers.brokers.embedded.broker import EmbeddedBroker
from consumers.brokers.ranges import tail
from consumers.controls import CONTROL
from consumers.journal import Vote
from consumers.journal.examples import MAX_VOTES
from consumers.learner import retention
from consumers.times import DAY_MS, now_ms
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import json_lines
from tests.consumers.replay.history import mark

SECRET = "zyxwvut qponmlk"


def labelled(id, label, **marks):
    return {"id": id, "text": f"text n{id}", "label": label, **marks}


def run(pipeline, *arguments):
    notes = pipeline.command(*arguments).stderr
    pipeline.learn()
    return " ".join(notes.split())


def refusal(pipeline, *arguments):
    before = pipeline.records("feedback")
    notes = pipeline.command(*arguments, code=1).stderr
    assert pipeline.records("feedback") == before
    return " ".join(notes.split())


def test_a_merged_class_takes_later_feedback_with_it_until_that_is_rolled_back(pipeline):
    reviewed = labelled(2, "bills", random=True, predicted="bills")
    pipeline.learn(labelled(1, "billing"), reviewed, labelled(3, "other"))
    version = pipeline.state().version
    assert "1 example of 'Bills' and merge" in run(pipeline, "relabel", "Bills", "billing")
    pipeline.delete_cache()
    pipeline.learn(labelled(4, "BILLS"))
    assert pipeline.classes() == {"billing": 3, "other": 1}
    [_, row, _] = json_lines(pipeline.command("examples", "--label", "billing").stdout)
    assert (row["id"], row["predicted"]) == ("2", "billing")

    run(pipeline, "rollback", "--to", version)
    pipeline.learn(labelled(5, "bills"))
    assert pipeline.classes() == {"billing": 1, "bills": 2, "other": 1}


def test_a_dropped_class_refuses_later_feedback_until_it_is_named_again(pipeline):
    pipeline.learn(labelled(1, "a"), labelled(2, "junk"), {"id": "waits", "label": "junk"})
    run(pipeline, "relabel", "junk", "--drop")
    run(pipeline, "compact", "--keep", "0", "--yes")
    pipeline.delete_cache()
    pipeline.learn(labelled(3, "junk"))
    assert pipeline.has_learned(("text n1", "a")) and pipeline.reasons() == ["class_dropped"]
    assert pipeline.state().progress.waiting == 0
    run(pipeline, "relabel", "junk", "junk")
    pipeline.learn(labelled(3, "junk"))
    assert pipeline.classes() == {"a": 1, "junk": 1}


def test_an_example_of_a_dropped_class_has_no_label_until_anyone_gives_it_one(pipeline):
    pipeline.learn(labelled(1, "a"), labelled(1, "junk"), labelled(2, "b"))
    run(pipeline, "relabel", "junk", "--drop")
    assert pipeline.classes() == {"b": 1}
    pipeline.learn({"id": 1, "label": "c", "machine": True})
    assert pipeline.classes() == {"b": 1, "c": 1}


def test_a_class_can_be_renamed_to_one_of_new_allowed_labels(pipeline):
    pipeline.learn(labelled(1, "pos"), labelled(2, "neg"))
    pipeline.configure(model={"labels": ["Positive", "neg"]})
    pipeline.learn(apply_settings=True)
    assert "not one of" in refusal(pipeline, "relabel", "pos", "good")
    run(pipeline, "relabel", "pos", "positive")
    pipeline.learn(labelled(3, "pos"))
    assert (pipeline.classes(), pipeline.reasons()) == ({"Positive": 2, "neg": 1}, [])


def test_undoing_a_labeller_restores_what_others_said_even_after_compaction(pipeline):
    pipeline.learn(labelled(1, "a"), labelled(2, "a", by="team-a"), labelled(3, "a", by="team-a"))
    pipeline.learn(*(labelled(id, "x", by="night-shift") for id in (1, 2, 4, 5)))
    pipeline.learn(labelled(5, "b", by="team-a"))
    run(pipeline, "compact", "--keep", "0", "--yes")
    pipeline.learn(labelled(3, None, by="night-shift"))
    run(pipeline, "compact", "--keep", "1h", "--yes")
    assert len(pipeline.command("examples", "--by", "night-shift").stdout.splitlines()) == 3
    assert "on 5 examples" in run(pipeline, "rollback", "--by", "Night-Shift")
    assert pipeline.has_learned(*[(f"text n{id}", "a") for id in (1, 2, 3)], ("text n5", "b"))
    run(pipeline, "rollback", "--by", "team-a")
    assert pipeline.has_learned(("text n1", "a"))


def test_one_labellers_many_changes_do_not_push_out_anothers_label():
    example = journal.Example((Vote("true", 0, 0, 0, 0, "team-a"),))
    for n in range(1, 100):
        example = example.with_votes([Vote(f"c{n}", n, n, 0, n, "night-shift"), *example.votes])
    assert len(example.votes) == MAX_VOTES and example.votes[-1].label == "true"


def test_mistaken_requests_are_refused_before_they_are_sent(pipeline):
    assert "holds no model yet" in pipeline.command("erase", "1", "--yes", code=1).stderr
    pipeline.learn(labelled(1, "a", by="team-a"))
    for arguments, cause in {
        ("relabel", "typo", "b"): "no class 'typo'",
        ("relabel", "a"): "either the new name or --drop",
        ("relabel", "a", " "): "new",
        ("rollback",): "either --to",
        ("rollback", "--by", "team-b"): "no feedback is by 'team-b'",
        ("compact", "--keep", "30", "--yes"): "expected a duration",
        ("compact", "--keep", "0"): "give --yes",
        ("erase", "1"): "versions 0 to",
    }.items():
        assert cause in refusal(pipeline, *arguments)


def test_a_request_that_cannot_be_read_is_a_dead_letter(pipeline):
    requests = [b"", {"command": "relabel", "old": "a"}, {"command": "erase", "hashes": ["1"]}]
    pipeline.send("feedback", requests, headers=[(CONTROL, b"")])
    pipeline.learn({"command": "compact", "before_ms": 0})
    assert pipeline.reasons() == ["bad_command"] * 3 + ["no_label"]


def files_with_the_secret(pipeline):
    """Looked for by another process: to close a database's file here would drop our locks on it."""
    search = (
        "import pathlib, sys\n"
        "for file in filter(pathlib.Path.is_file, pathlib.Path(sys.argv[1]).rglob('*')):\n"
        "    if any(word.encode() in file.read_bytes() for word in sys.argv[2:]): print(file.name)"
    )
    command = [sys.executable, "-c", search, pipeline.folder, *SECRET.split()]
    return subprocess.check_output(command, text=True).split()


def test_an_erased_message_is_gone_and_cannot_come_back(anywhere):
    anywhere.configure(output={"routes": {"*": f"{anywhere.settings.prefix}.routed"}})
    kept = [("text n1", "a"), ("text n2", "b")]
    anywhere.learn(labelled(1, "a"), labelled(2, "b"))
    anywhere.score({"id": "gone", "text": SECRET}, {"id": "unlabelled", "text": SECRET})
    anywhere.learn(
        {"id": "gone", "label": "a"},
        {"id": "gone", "text": SECRET, "label": "b"},
        {"id": "gone", "text": SECRET},
    )
    version, labels = anywhere.state().version, anywhere.read("labels")
    assert files_with_the_secret(anywhere)

    notes = run(anywhere, "erase", "gone", "unlabelled", "--yes")
    assert "2 ids, of which 1 have been labelled" in notes
    assert (anywhere.topics.messages in notes) == is_kafka(anywhere.settings.broker)
    for _ in range(2):
        assert anywhere.has_learned(*kept) and not files_with_the_secret(anywhere)
        for record in anywhere.records("journal") + anywhere.records("snapshots"):
            assert not any(word.encode() in record.value for word in SECRET.split())
        anywhere.delete_cache()
        anywhere.learn(*(label | {"label": "a"} for label in labels))
    anywhere.learn({"id": "gone", "text": SECRET, "label": "a"})
    assert anywhere.has_learned(*kept)
    assert [(d["reason"], d["value"]) for d in anywhere.read("dead_letters")[-5:]] == [
        ("erased", None)
    ] * 5
    assert "has been given up" in refusal(anywhere, "rollback", "--to", version)


@pytest.mark.parametrize("look_up", ["oldest_version", "last_progress", "start_of", "entry_before"])
def test_a_look_up_in_the_journal_survives_an_erase_at_that_moment(pipeline, monkeypatch, look_up):
    pipeline.learn(labelled(1, "a"), labelled(2, "b"))
    pipeline.command("erase", "1", "--yes")
    read_between = journal.reader.read_between

    def after_the_erase(*arguments):
        monkeypatch.setattr(journal.reader, "read_between", read_between)
        pipeline.learn()
        return read_between(*arguments)

    monkeypatch.setattr(journal.reader, "read_between", after_the_erase)
    arguments = pipeline.broker, pipeline.topics.journal
    assert getattr(journal, look_up)(*arguments) == getattr(journal, look_up)(*arguments)


def test_erasing_leaves_no_trace_while_the_consumers_run(pipeline):
    pipeline.send("messages", [{"id": "gone", "text": SECRET}])
    pipeline.learn(labelled(1, "a"), labelled(2, "b"), {"id": "gone", "label": "a"})
    with pipeline.in_background(pipeline.learner(), pipeline.scorer()):
        until(lambda: pipeline.records("labels"))
        pipeline.command("erase", "gone", "--yes")
        until(lambda: pipeline.status()["feedback"]["lag"] == 0)
        pipeline.send("messages", [{"id": "later", "text": "text n1"}])
        until(lambda: len(pipeline.records("labels")) == 2)
        assert not files_with_the_secret(pipeline)
    assert pipeline.read("labels")[-1]["label"] == "a"


def test_a_scorer_in_mid_batch_leaves_no_copy_of_an_erased_message(pipeline, monkeypatch):
    pipeline.configure(output={"routes": {"*": "routed"}})
    pipeline.learn(labelled(1, "a"), labelled(2, "b"))
    pipeline.score({"id": "early", "text": "text n1"})
    pipeline.send("messages", [{"id": "gone", "text": SECRET}])
    group, is_about = pipeline.settings.scorer.group, retention.is_about
    with closing(pipeline.broker.member(group, pipeline.topics.messages, "slow", {})) as member:
        held = member.poll(0, 10)

        def with_the_commit(record, *arguments):
            if record.topic == "routed" and held:  # which has been read, but not yet overwritten
                member.commit([Outgoing("routed", [held.pop().value])])
            return is_about(record, *arguments)

        monkeypatch.setattr(retention, "is_about", with_the_commit)
        run(pipeline, "erase", "gone", "--yes")
    assert not held and not files_with_the_secret(pipeline)


def test_erasing_finds_routes_that_only_the_scorer_was_given_and_no_other_pipelines(pipeline):
    pipeline.learn(labelled(1, "a"), labelled(2, "b"))
    for prefix, text in ("test", SECRET), ("other", "another message"):
        file = pipeline.file("sent.jsonl", [{"id": "gone", "text": text}])
        pipeline.command("send", "messages", file, prefix=prefix)
        routes = {"routes": json.dumps({"*": f"{prefix}.routed"})}
        pipeline.command("scorer", "--until-idle", prefix=prefix, output=routes)
    run(pipeline, "erase", "gone", "--yes")
    assert not files_with_the_secret(pipeline)
    [[spared]] = tail(pipeline.broker, "other.routed", until_idle=True)
    assert b"another message" in spared.value


def test_a_threshold_a_prior_and_a_route_follow_a_class_until_that_is_rolled_back(pipeline):
    model = {"thresholds": {"bills": 0.6}, "priors": {"bills": 0.9, "other": 0.1}}
    pipeline.configure(model=model, output={"routes": {"bills": "money"}})
    pipeline.learn(*(labelled(n, "bills" if n < 3 else "other") for n in range(9)))
    version, texts = pipeline.state().version, ["unknown", "text", "text n1 n4", "text n5"]

    def answers():
        results = pipeline.state().model.score(texts)
        return results.answers, np.sort(results.probabilities)

    labels, probabilities = answers()
    run(pipeline, "relabel", "bills", "billing")
    assert answers()[0] == [label and label.replace("bills", "billing") for label in labels]
    assert answers()[1] == pytest.approx(probabilities, abs=0.02)
    assert pipeline.state().model.settings.following(model["thresholds"])["billing"] == 0.6
    pipeline.score({"id": "routed", "text": "text n1"})
    assert pipeline.broker.ends("money") == {("money", 0): 1}
    run(pipeline, "rollback", "--to", version)
    assert answers()[0] == labels and not pipeline.state().model.settings.renamed


def test_compacting_keeps_the_examples_and_the_recent_history(anywhere, monkeypatch):
    anywhere.learn(labelled(1, "a"))
    first = anywhere.state().version
    anywhere.learn(labelled(1, "b"), labelled(2, "a"))
    second, cut = anywhere.state().version, mark()
    anywhere.learn(labelled(2, "c"), labelled(3, "c"))
    monkeypatch.setattr("consumers.times.ago", lambda _: cut)
    assert f"{second - 1} journal entries" in run(anywhere, "compact", "--keep", "1h", "--yes")
    assert journal.oldest_version(anywhere.broker, anywhere.topics.journal) == second - 1

    [(partition, end)] = anywhere.broker.ends(anywhere.topics.snapshots).items()
    anywhere.broker.delete_before(partition, end)
    anywhere.delete_cache()
    assert anywhere.has_learned(("text n1", "b"), ("text n2", "c"), ("text n3", "c"))
    assert anywhere.replayed_model().class_counts == {"b": 1, "c": 2}
    assert "has been given up" in refusal(anywhere, "rollback", "--to", first)
    run(anywhere, "rollback", "--to", second)
    assert anywhere.has_learned(("text n1", "b"), ("text n2", "a"))


def test_compacting_trims_only_what_the_embedded_broker_has_handled(pipeline):
    pipeline.learn(labelled(1, "a"), labelled(2, "b"))
    pipeline.score({"id": "scored", "text": "one"}, b"")
    pipeline.send("messages", [{"id": "unscored", "text": "two"}])
    mark()
    notes = run(pipeline, "compact", "--keep", "0", "--yes")
    assert f"1 record of {pipeline.topics.labels}" in notes
    assert [row["id"] for row in pipeline.read("messages")] == ["unscored"]
    assert pipeline.records("labels") == pipeline.records("dead_letters") == []
    pipeline.score()
    assert [label["id"] for label in pipeline.read("labels")] == ["unscored"]


def test_compacting_sheds_the_text_of_what_was_retracted_or_forgotten(pipeline):
    pipeline.configure(learner={"forget_after": "7d"})
    recent, old = now_ms() - DAY_MS, now_ms() - 9 * DAY_MS
    retracted = {"id": "retracted", "text": SECRET, "label": "a", "ts": recent}
    forgotten = {"id": "forgotten", "text": SECRET, "label": "a", "ts": old}
    pipeline.learn(labelled(1, "b"), retracted, forgotten, {"id": "retracted", "label": None})
    for _ in range(2):
        mark()
        run(pipeline, "compact", "--keep", "0", "--yes")
    journalled = b"".join(record.value for record in pipeline.records("journal"))
    assert b"zyxwvut" not in journalled and b'"forgotten"' not in journalled
    pipeline.delete_cache()
    assert not files_with_the_secret(pipeline)
    pipeline.learn(retracted, forgotten)
    assert (pipeline.classes(), pipeline.reasons()) == ({"b": 1}, ["outranked"])


def test_the_preview_of_compacting_counts_what_then_goes(pipeline):
    pipeline.learn(labelled(1, "a"), labelled(2, "b"))
    pipeline.score(*[b"scored"] * 300)
    pipeline.send("messages", [b"scored after the preview"] * 20)
    mark()
    notes = " ".join(pipeline.command("compact", "--keep", "0", "--yes").stderr.split())
    pipeline.score()
    pipeline.learn()
    assert f"300 records of {pipeline.topics.messages}" in notes and "20 older records" in notes
    assert len(pipeline.records("messages")) == 20


@pytest.mark.parametrize("slow", ["learner", "scorer"])
def test_compacting_spares_what_another_pipeline_has_yet_to_read(pipeline, slow):
    def other(role):
        pipeline.command(role, "--until-idle", prefix="b", topics={"messages": "test.messages"})

    def left_after_compacting(*flags):
        mark()
        run(pipeline, "compact", "--keep", "0", "--yes", *flags)
        return len(pipeline.records("messages"))

    other("learner")
    pipeline.learn(labelled(1, "a"), labelled(2, "b"))
    pipeline.score(b"one", b"two")
    other("scorer" if slow == "learner" else "learner")
    assert left_after_compacting() == 2
    other(slow)
    assert left_after_compacting() == 0
    pipeline.score(b"three")
    assert left_after_compacting("--drop-reader", "b.learner") == 1
    assert left_after_compacting("--drop-reader", "b.scorers") == 0


def test_the_preview_allows_for_a_dropped_reader_even_one_that_never_began(pipeline):
    pipeline.send("messages", [b"one", b"two"])
    pipeline.learn(labelled(1, "a"))
    mark()
    flags = "compact", "--keep", "0", "--drop-reader", "test.scorers"
    assert "2 records of test.messages" in refusal(pipeline, *flags)
    run(pipeline, *flags, "--yes")
    assert pipeline.records("messages") == []


def test_a_copy_of_the_broker_made_as_the_manual_says_can_be_erased_from(pipeline):
    pipeline.learn(labelled(1, "a"), {"id": "gone", "text": SECRET, "label": "b"})
    pipeline.broker.close()
    file, copy = pipeline.folder / "broker" / "broker.sqlite", pipeline.folder / "copy"
    with closing(sqlite3.connect(file)) as db:
        db.execute("VACUUM INTO ?", [str(copy)])
    copy.replace(file)
    run(pipeline, "erase", "gone", "--yes")
    assert pipeline.reasons() == [] and not files_with_the_secret(pipeline)


def test_keep_history_compacts_unattended_and_only_when_it_is_due(pipeline, monkeypatch):
    def bases():
        return sum(isinstance(body, journal.Base) for _, body in pipeline.entries())

    pipeline.configure(learner={"keep_history": "30d"})
    pipeline.learn(labelled(1, "a"), labelled(2, "b"))
    assert bases() == 0
    later = now_ms() + 31 * DAY_MS
    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", lambda: later * 1_000_000)
        pipeline.learn(labelled(3, "b"))
        pipeline.learn(labelled(4, "b"))
    assert bases() == 1 and journal.first_offset(pipeline.broker, pipeline.topics.journal) > 0
    assert pipeline.classes() == {"a": 1, "b": 3}


def test_without_the_right_to_delete_it_is_reported_and_learning_goes_on(pipeline, monkeypatch):
    def not_allowed(*_):
        raise BrokerError("no right to delete")

    pipeline.learn(labelled(1, "a"))
    monkeypatch.setattr(EmbeddedBroker, "delete_before", not_allowed)
    run(pipeline, "erase", "1", "--yes")
    pipeline.learn(labelled(2, "b"))
    assert (pipeline.classes(), pipeline.reasons()) == ({"b": 1}, ["not_deleted"])


def test_history_that_could_not_be_deleted_does_not_bring_an_erased_message_back(
    pipeline, monkeypatch
):
    def not_allowed(*_):
        raise BrokerError("no right to delete")

    pipeline.learn(labelled(1, "a"), labelled(2, "b"))
    version = pipeline.state().version
    monkeypatch.setattr(EmbeddedBroker, "delete_before", not_allowed)
    run(pipeline, "erase", "1", "--yes")
    run(pipeline, "rollback", "--to", version)
    assert pipeline.classes() == {"b": 1}


def test_erasing_finds_a_message_that_had_an_id_but_could_not_be_read(pipeline):
    pipeline.learn(labelled(1, "a"), labelled(2, "b"))
    pipeline.score({"id": "gone", "remark": SECRET, "other": SECRET})
    assert pipeline.reasons() == ["no_text"]
    run(pipeline, "erase", "gone", "--yes")
    assert not files_with_the_secret(pipeline)


UNREADABLE = {
    "no label or text": {"id": "gone", "remark": SECRET, SECRET: SECRET},
    "cut short": b'{"text": "%b", "id": "g\\u006fne", "label": "a' % SECRET.encode(),
    "named by its key": b"{" + SECRET.encode(),
}


def send_unreadable(pipeline, role, form):
    pipeline.configure(input={"id_from_key": True})
    keys = [b"gone" if "key" in form else None, None]
    pipeline.send(role, [UNREADABLE[form], b'{"id": "other", "text": "kept'], keys=keys)
    pipeline.learn()
    pipeline.score()


@pytest.mark.parametrize("form", UNREADABLE)
@pytest.mark.parametrize("role", ["feedback", "messages"])
def test_no_dead_letter_quotes_what_comes_about_an_erased_id(pipeline, role, form):
    pipeline.learn(labelled("gone", "a"))
    run(pipeline, "erase", "gone", "--yes")
    send_unreadable(pipeline, role, form)
    erased, other = pipeline.read("dead_letters")
    assert erased["reason"] == "erased" and SECRET not in str(erased)
    assert "kept" in other["value"]


@pytest.mark.parametrize("form", UNREADABLE)
def test_erasing_finds_feedback_that_could_not_be_read(pipeline, form):
    send_unreadable(pipeline, "feedback", form)
    run(pipeline, "erase", "gone", "--yes")
    assert not files_with_the_secret(pipeline)
    assert "kept" in pipeline.read("dead_letters")[1]["value"]


def test_a_running_scorer_learns_of_an_erasure(pipeline):
    pipeline.learn(labelled("gone", "a"))
    with pipeline.in_background(pipeline.scorer()):
        pipeline.send("messages", [b""])
        until(pipeline.reasons)
        run(pipeline, "erase", "gone", "--yes")
        pipeline.send("messages", [UNREADABLE["cut short"]])
        until(lambda: len(pipeline.reasons()) == 2)
    assert pipeline.reasons() == ["empty", "erased"]


def test_erasing_spares_a_dead_letter_from_the_same_place_in_an_earlier_topic(pipeline):
    pipeline.learn({"id": "other", "text": "no label"})
    pipeline.broker.delete_topic(pipeline.topics.feedback)
    pipeline.learn(labelled("gone", "a"))
    run(pipeline, "erase", "gone", "--yes")
    assert pipeline.reasons() == ["no_label"]
