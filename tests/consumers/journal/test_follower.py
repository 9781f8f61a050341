"""A follower always has a whole model to answer with."""

from contextlib import closing, suppress
from threading import Event

import pytest

from consumers.brokers.base import Interrupted
from consumers.journal import follower as following
from consumers.journal.follower import Follower
from consumers.learner.fencing import JournalWriter
from tests.consumers.pipeline import counts

ROWS = [
    {"id": n, "text": f"word{n % 7} {'ab'[n % 2] * 3}", "label": "ab"[n % 2]} for n in range(200)
]


@pytest.fixture
def follower(pipeline):
    pipeline.learn(*ROWS)
    with closing(Follower(pipeline.broker, pipeline.topics)) as follower:
        follower.catch_up()
        yield follower


def test_it_answers_with_the_old_model_while_it_counts_the_new(pipeline, follower, monkeypatch):
    monkeypatch.setattr(following, "_RECORDS_AT_ONCE", 20)
    monkeypatch.setattr(following, "_COUNTING_S", 0)
    old = follower.state.model.probabilities_one("aaa word1")
    pipeline.configure(model={"char_grams": False})
    pipeline.learn(apply_settings=True)
    polls = 0
    while follower.poll() and follower.state.model.settings.char_grams:
        assert follower.state.model.probabilities_one("aaa word1") == old
        polls += 1
    assert polls >= 10
    new, learners = follower.state.model, pipeline.state().model
    assert counts(new) == counts(learners)
    assert new.probabilities_one("aaa word1") == learners.probabilities_one("aaa word1") != old


def test_a_base_that_a_learner_left_unfinished_changes_nothing(pipeline, follower, monkeypatch):
    def append_and_die(writer, *columns, append=JournalWriter.append):
        append(writer, *columns)
        raise Interrupted("a crash")

    with monkeypatch.context() as patch, suppress(Interrupted):
        patch.setattr("consumers.journal.entries.COMMIT_ENTRIES", 50)
        patch.setattr(JournalWriter, "append", append_and_die)
        pipeline.configure(model={"char_grams": False})
        pipeline.learner(until_idle=True, apply_settings=True).run(pipeline.broker, Event())
    follower.catch_up()
    assert follower.state.next_model
    pipeline.configure(model={"char_grams": True})
    pipeline.learn({"id": 0, "label": None})
    follower.catch_up()
    assert follower.state.next_model is None
    assert counts(follower.state.model) == counts(pipeline.state().model)
    assert pipeline.has_learned(*[(row["text"], row["label"]) for row in ROWS[1:]])


def test_one_that_compaction_has_overtaken_starts_again_by_itself(pipeline, follower):
    pipeline.learn({"id": 0, "label": "c"})
    pipeline.command("compact", "--keep", "0", "--yes")
    pipeline.learn()
    follower.poll()
    assert follower.state.version == pipeline.state().version
    assert follower.state.model.class_counts == {"a": 99, "b": 100, "c": 1}
