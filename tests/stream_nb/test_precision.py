"""`precision`, and messages that are unfamiliar."""

import copy
import json
import random

import numpy as np
import pytest

from stream_nb import TextClassifier
from stream_nb.core import Steps
from stream_nb.errors import SettingsError
from stream_nb.label_records import labelled
from tests.stream_nb.support import noisy, trained

OFF_TOPIC = "w1 quasars twinkle over distant nebulae"


def reason(clf, text):
    return json.loads(labelled(clf.model.score([text]), ["1"], [None], 0)[0]).get("reason")


def answered(clf, pairs):
    """The precision and the coverage."""
    answers = clf.predict_many([text for text, _ in pairs])
    right = [a == label for a, (_, label) in zip(answers, pairs, strict=True) if a is not None]
    return np.mean(right), len(right) / len(pairs)


def streamed(clf, pairs, labels_right_answers=1.0):
    chance, right = random.Random(0).random, []
    for text, label in pairs:
        answer = clf.predict_one(text)
        right += [] if answer is None else [answer == label]
        if answer != label or chance() < labels_right_answers:
            clf.learn_one(text, label)
    return np.mean(right), len(right) / len(pairs)


@pytest.mark.parametrize("target", [0.85, 0.95])
def test_a_trained_model_and_its_file_keep_any_target(target, tmp_path):
    clf, unseen = trained(noisy(3000)), noisy(3000, seed=1)
    assert answered(clf, unseen)[0] < 0.82
    clf.save(tmp_path / "model.nb")
    loaded = TextClassifier.load(tmp_path / "model.nb")
    clf.precision = loaded.precision = target
    assert answered(clf, unseen) == answered(loaded, unseen)
    assert answered(clf, unseen)[0] == pytest.approx(target, abs=0.02)
    clf.precision = None
    assert answered(clf, unseen)[1] == 1


@pytest.mark.parametrize("labels_right_answers", [1, 0.05])
def test_a_stream_keeps_the_target_though_mostly_mistakes_are_labelled(labels_right_answers):
    clf = TextClassifier(precision=0.9)
    precision, coverage = streamed(clf, noisy(8000), labels_right_answers)
    assert 0.888 < precision < 0.93 and coverage > 0.4
    _, low, high = clf.model.tracker.cut.measured
    assert low < 0.9 < high


def test_the_cut_rises_when_the_answers_get_worse():
    clf = TextClassifier(precision=0.9)
    streamed(clf, noisy(3000))
    frozen, worse = copy.deepcopy(clf), noisy(6000, seed=1, flipped=0.12)
    streamed(clf, worse[:3000])
    assert answered(frozen, worse[3000:])[0] < 0.85
    assert answered(clf, worse[3000:])[0] > 0.88


def test_a_batch_moves_the_cut_just_as_one_at_a_time():
    pairs = noisy(700)
    singly, at_once, answers = TextClassifier(precision=0.85), TextClassifier(precision=0.85), []
    for text, label in pairs:
        answers.append(singly.model._answer([text]).answers[0])
        singly.learn_one(text, label)
    results = at_once.model.run(Steps.learning(*zip(*pairs, strict=True), scored=True))
    assert results.answers == answers and 0 < answers.count(None) < 700
    assert at_once.model.tracker.record == singly.model.tracker.record


def test_a_copy_has_the_same_cut_however_many_labels_came_since_it_moved():
    clf = TextClassifier(precision=0.85)
    for text, label in noisy(800):
        clf.learn_one(text, label)
        if clf.model.n_examples % 97 == 0:
            assert copy.deepcopy(clf).model.tracker.cut == clf.model.tracker.cut


def test_an_explanation_is_not_counted_as_traffic():
    plain, explained = TextClassifier(precision=0.85), TextClassifier(precision=0.85)
    for text, label in noisy(200):
        assert explained.explain(text).label == explained.model._answer([text]).answers[0]
        explained.learn_one(text, label)
        plain.learn_one(text, label)
    assert explained.model.tracker.record == plain.model.tracker.record


def test_a_sorted_file_does_not_spoil_the_cut():
    clf = trained(noisy(200), precision=0.9)
    streamed(clf, noisy(100, seed=2))
    clf.learn_many(*zip(*sorted(noisy(3000, seed=3), key=lambda pair: pair[1]), strict=True))
    assert 0.888 < answered(clf, noisy(3000, seed=1))[0] < 0.93


def test_a_wrong_type_in_a_batch_stops_every_part_of_it():
    clf = trained(noisy(600), precision=0.9)
    clf.predict_one("")
    with pytest.raises(TypeError):
        clf.model.learn([*(text for text, _ in noisy(40, seed=1)), 7], ["a"] * 41)
    assert clf.model.n_examples == 600


def test_too_few_labels_give_no_answer_and_say_so():
    clf = trained(noisy(30), precision=0.95)
    assert clf.predict_one("w0 w1 w2") is None and reason(clf, "w0 w1 w2") == "too_few_labels"
    assert clf.model.tracker.cut.labels_needed == 20


def test_a_target_out_of_reach_gives_no_answer():
    clf = trained(noisy(2000, flipped=0.6), precision=0.99)
    assert set(clf.predict_many([text for text, _ in noisy(200, seed=1)])) == {None}


def test_the_runner_up_is_never_given():
    clf, texts = trained(noisy(1000), thresholds={"a": 1}), [text for text, _ in noisy(300, seed=1)]
    is_a = clf.predict_proba_many(texts).argmax(axis=1) == 0
    assert set(np.array(clf.predict_many(texts))[is_a]) > {None}
    clf.precision = 0.5
    assert set(np.array(clf.predict_many(texts))[is_a]) == {None}


@pytest.mark.parametrize("settings", [{"precision": 1}, {"precision": 95}, {"preset": "textbook"}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(SettingsError, match="precision"):
        TextClassifier(**{"precision": 0.9} | settings)


@pytest.mark.parametrize("setting", [{"min_confidence": 0.01}, {"precision": 0.5}])
@pytest.mark.parametrize(("text", "why"), [(OFF_TOPIC, "unfamiliar"), ("", "no_evidence")])
def test_a_doubt_stands_beside_the_label_until_a_setting_withholds_it(text, why, setting):
    clf = trained(noisy(500))
    assert clf.predict_one(text) and reason(clf, text) == why
    assert clf.explain(text).unfamiliar == (why == "unfamiliar")
    clf = trained(noisy(500), priors={"a": 0.9}, **setting)
    assert clf.predict_one(text) is None and clf.predict_many([text]) == [None]
    assert reason(clf, text) == why


@pytest.mark.parametrize("classes", [3, 9])
def test_unfamiliar_is_the_share_of_words_that_the_likeliest_class_has_seen(classes):
    chance = random.Random(0)
    pairs = [
        (" ".join(f"w{int(chance.paretovariate(0.4)) + 9 * c}" for _ in range(6)), c)
        for c in chance.choices(range(classes), k=1200)
    ]
    clf, texts = trained(pairs[:600]), [text for text, _ in pairs[600:]]
    results = clf.model.score(texts)
    seen = [
        {w for text, label in pairs[:600] if label == c for w in text.split()} for c in range(9)
    ]
    shares = [
        len(set(text.split()) & seen[c]) / len(set(text.split()))
        for text, c in zip(texts, results.choices, strict=True)
    ]
    expected = (np.array(shares) < clf.model.weights.familiar) & ~results.recalled
    assert (results.unfamiliar == expected).all() and 0 < expected.mean() < 0.04


def test_a_text_that_was_labelled_is_never_unfamiliar():
    clf = trained([*noisy(500), (OFF_TOPIC, "b")], min_confidence=0.6)
    assert clf.predict_one(OFF_TOPIC) == "b"


def test_a_handful_of_examples_is_not_fooled_by_stop_words():
    pairs = [("when will my order be shipped", "delivery"), ("why is there a fee", "billing")]
    clf = trained(pairs, min_confidence=0.5)
    assert clf.predict_one("has my order been shipped yet?") == "delivery"
    assert reason(clf, "when will my moon be full") == "unfamiliar"
