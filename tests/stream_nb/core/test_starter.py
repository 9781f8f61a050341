"""Sentiment before there are labels."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb import TextClassifier
from stream_nb.core import Steps
from stream_nb.errors import SettingsError
from tests.stream_nb.support import noisy_stream, rich_texts, trained

TEXTS = ["What an awful, rude crew", "The flight leaves at nine", "I love this airline :)"]
SENTIMENTS = ["negative", "neutral", "positive"]


def started(pairs=(), **settings):
    return trained(pairs, starter="sentiment", **settings)


def sentiment_stream(size):
    return [(text, SENTIMENTS["abc".index(label)]) for text, label in noisy_stream(size)]


def test_it_answers_with_no_labels_by_every_route():
    clf = started()
    assert clf.predict_many(TEXTS) == list(map(clf.predict_one, TEXTS)) == SENTIMENTS
    assert (clf.classes, clf.class_counts) == (SENTIMENTS, {})
    results = clf.model.score([*TEXTS, ""])
    assert results.trained.all() and results.no_evidence.tolist() == [False, True, False, True]
    assert results.probabilities.sum(axis=1) == pytest.approx(1)
    assert clf.predict_one("not good") == "negative"
    assert clf.inspect().examples == dict.fromkeys(SENTIMENTS, 0)


@pytest.mark.parametrize(
    ("settings", "pairs", "expected"),
    [
        ({"labels": ["Positive", "Negative", "spam"]}, [], ["Negative", "Positive"]),
        ({"labels": [0, 1], "aliases": {"negative": 0, "positive": 1}}, [], ["0", "1"]),
        ({}, [("fine", "POSITIVE")], ["POSITIVE", "negative", "neutral"]),
    ],
)
def test_its_classes_are_the_allowed_ones_as_the_user_spells_them(settings, pairs, expected):
    assert started(pairs, **settings).classes == expected


@pytest.mark.parametrize("settings", [{"labels": ["spam", "positive"]}, {"lexicon": False}])
def test_a_starter_that_could_never_answer_is_refused(settings):
    with pytest.raises(SettingsError, match="starter"):
        started(**settings)


def test_thresholds_apply_to_it():
    assert started(min_confidence=0.55).predict_many(TEXTS) == ["negative", None, "positive"]


def test_a_few_labels_of_one_class_do_not_silence_it():
    clf = started([(f"flight {n} is gone", "negative") for n in range(5)])
    assert clf.predict_one(TEXTS[2]) == "positive"


def test_a_correction_overrules_it_at_once():
    assert started([(TEXTS[2], "negative")]).predict_one(TEXTS[2]) == "negative"


def test_it_fades_until_it_makes_no_difference():
    def difference(size):
        pairs = sentiment_stream(size)
        tables = [clf.predict_proba_many(TEXTS) for clf in (started(pairs), trained(pairs))]
        return np.abs(np.subtract(*tables)).max()

    assert difference(30) > difference(300) > difference(900) > difference(1000) == 0


@pytest.mark.parametrize("priors", ["learned", "equal"])
def test_a_class_that_nobody_uses_dies_away(priors):
    clf = started([pair for pair in sentiment_stream(1600) if pair[1] != "neutral"], priors=priors)
    table = clf.predict_proba_many([*TEXTS, *(text for text, _ in noisy_stream(300, seed=1))])
    assert table[:, clf.classes.index("neutral")].max() < 1e-6


def test_it_can_be_turned_on_and_off_without_counting_again():
    clf = trained([("see you", "neutral")])
    clf.starter = "sentiment"
    assert clf.predict_many(TEXTS) == SENTIMENTS
    clf.starter = None
    assert clf.predict_many(TEXTS) == ["neutral"] * 3


@pytest.mark.parametrize("pairs", [[], [("so good", "positive"), ("buy now", "spam")]])
def test_explanations_add_up_and_copies_agree(pairs, tmp_path):
    clf = started(pairs)
    for text in TEXTS[0], "so good":
        why = clf.explain(text)
        assert "starter" in {feature.group for feature in why.features}
        summed = {c: why.prior[c] + sum(f.shares[c] for f in why.features) for c in clf.classes}
        assert summed == pytest.approx(why.scores)
        odds = np.exp(list(why.scores.values()))
        assert odds / odds.sum() == pytest.approx(list(why.probabilities.values()))
    clf.save(tmp_path / "model")
    for copy in TextClassifier.load(tmp_path / "model"), pickle.loads(pickle.dumps(clf)):
        assert copy.class_counts == clf.class_counts
        np.testing.assert_array_equal(copy.predict_proba_many(TEXTS), clf.predict_proba_many(TEXTS))


@given(
    st.lists(
        st.tuples(rich_texts, st.sampled_from(["negative", "Positive", "other"]), st.booleans()),
        max_size=12,
    )
)
def test_a_batch_of_changes_is_as_one_by_one_and_leaves_no_trace(changes):
    single, steps, expected, kept = started(), Steps(), [], []
    for text, label, undone in changes:
        steps.learn(text, label, scored=True)
        expected.append(single.predict_one(text))
        single.learn_one(text, label)
        if undone:
            steps.unlearn(text, label)
            expected.append(None)
            assert single.unlearn_one(text, label)
        else:
            kept.append((text, label))
    batch = started()
    assert batch.model.run(steps).answers == expected
    for clf in single, batch:
        assert not clf.unlearn_one("", "neutral")
        assert list(map(clf.predict_proba_one, TEXTS)) == list(
            map(started(kept).predict_proba_one, TEXTS)
        )
