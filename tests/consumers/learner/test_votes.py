"""Machines' labels, undo and receipts, which all follow from the order of an example's votes."""

from itertools import permutations

import pytest

from consumers.controls import RECEIPT
from consumers.journal import Receipt
from consumers.times import DAY_MS, now_ms
from tests.consumers.pipeline import json_lines

ONE = {"id": 1, "text": "one"}


def outcomes(pipeline, *feedback):
    pipeline.send("feedback", feedback, headers=[(RECEIPT, b"")])
    pipeline.learn()
    receipts = [body.outcome for _, body in pipeline.entries() if isinstance(body, Receipt)]
    return receipts[-len(feedback) :]


def examples(pipeline):
    return json_lines(pipeline.command("examples").stdout)


def test_a_person_outranks_a_seed_and_a_seed_a_machine_in_any_order(pipeline):
    votes = {"person": {}, "seed": {"seed": True}, "machine": {"machine": True}}
    orders = [*permutations(votes), *permutations(["seed", "machine"]), ["machine"]]
    pipeline.learn(
        *(
            {"id": id, "text": f"n{id}", "label": name, **votes[name]}
            for id, order in enumerate(orders)
            for name in order
        )
    )
    assert pipeline.classes() == {"person": 6, "seed": 2, "machine": 1}
    assert pipeline.reasons() == [] and examples(pipeline)[-1]["machine"] is True


def test_a_receipt_says_learned_only_if_the_label_is_in_force(pipeline):
    pipeline.configure(learner={"forget_after": "7d"})
    assert outcomes(
        pipeline,
        ONE | {"label": "a"},
        ONE | {"label": "b", "seed": True},
        ONE | {"label": "b", "machine": True},
        ONE | {"label": "a", "machine": True},
        {"text": "old", "label": "a", "ts": now_ms() - 8 * DAY_MS},
    ) == ["learned", "superseded", "superseded", "learned", "forgotten"]
    assert pipeline.has_learned(("one", "a"))


def test_accuracy_is_measured_on_peoples_labels_even_where_a_machine_came_first(pipeline):
    pipeline.learn(*({"text": text, "label": text, "seed": True} for text in ("a", "b")))
    pipeline.learn(*({"id": n, "text": "a", "label": "a", "machine": True} for n in range(5)))
    assert pipeline.status()["feedback"]["judged"] == 0
    pipeline.learn({"id": 0, "label": "a"}, {"id": 1, "label": "b"}, {"id": 1, "label": "a"})
    feedback = pipeline.status()["feedback"]
    assert (feedback["judged"], feedback["accuracy"]) == (2, 0.5)


@pytest.mark.parametrize("label", ["b", None])
def test_undo_brings_back_the_vote_before_with_its_labeller_time_and_marks(pipeline, label):
    marks = {"by": "team-a", "seed": True, "random": True, "predicted": "b", "ts": "2024-05-01"}
    pipeline.learn(ONE | {"label": "a", **marks})
    before = examples(pipeline)
    undo = {"id": 1, "by": "Night-Shift", "undo": True}
    assert outcomes(pipeline, {"id": 1, "label": label, "by": "night-shift"}, undo, undo) == [
        "learned",
        "undone",
        "nothing_to_undo",
    ]
    assert examples(pipeline) == before and pipeline.has_learned(("one", "a"))


def test_undo_takes_one_labellers_votes_back_one_at_a_time(pipeline):
    pipeline.learn(*(ONE | {"label": label, "by": "team-a"} for label in "aba"))
    pipeline.learn(ONE | {"label": "c", "by": "team-b"})
    seen = []
    for name in "team-a", "team-b", "team-a", "team-a":
        pipeline.learn({"id": 1, "by": name, "undo": True})
        seen.append("".join(pipeline.classes()))
    assert seen == ["c", "b", "a", ""]


def test_an_undo_with_its_labels_ts_can_be_sent_twice(pipeline):
    labels = zip("abc", ["2024-05-01", "2024-05-02", "2024-05-02"], strict=True)
    pipeline.learn(*(ONE | {"label": label, "by": "team-a", "ts": ts} for label, ts in labels))
    undo = {"id": 1, "by": "team-a", "undo": True, "ts": "2024-05-02"}
    assert outcomes(pipeline, undo, undo) == ["undone", "nothing_to_undo"]
    assert pipeline.has_learned(("one", "a"))


def test_a_message_that_came_twice_is_found_by_id_after_a_change_of_fields(pipeline):
    pipeline.send("messages", [ONE | {"subject": "other words"}] * 2)
    pipeline.learn({"id": 1, "label": "a", "source": f"{pipeline.topics.messages}:0:1"})
    pipeline.configure(input={"text_path": "subject"})
    assert outcomes(pipeline, {"id": 1, "label": "b"}) == ["learned"]
    assert pipeline.has_learned(("one", "b"))


def test_a_label_that_was_sent_twice_needs_one_undo(pipeline):
    pipeline.learn(*(ONE | {"label": label, "by": "team-a"} for label in "abb"))
    pipeline.learn({"id": 1, "by": "team-a", "undo": True})
    assert pipeline.classes() == {"a": 1}


def test_a_vote_that_is_undone_leaves_no_words_behind(pipeline):
    pipeline.send("messages", [ONE])
    other = {"source": f"{pipeline.topics.messages}:0:0", "text": "buy pills", "label": "b"}
    pipeline.learn({"id": 1, "label": "a"}, {"id": 1, "by": "team-a", **other})
    pipeline.learn({"id": 1, "by": "team-a", "undo": True})
    assert pipeline.has_learned(("one", "a"))


def test_an_undo_can_be_sent_from_a_file_and_must_name_its_labeller(pipeline):
    pipeline.learn(ONE | {"label": "a", "by": "team-a"})
    file = pipeline.file("undo.jsonl", [{"id": 1, "undo": True}])
    pipeline.command("send", "feedback", file)
    pipeline.command("send", "feedback", "--by", "team-a", file)
    pipeline.learn()
    assert (pipeline.classes(), pipeline.reasons()) == ({}, ["nothing_to_undo"])
