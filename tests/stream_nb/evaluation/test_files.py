"""`evaluate`'s ways of going through a file."""

import random

import pytest
from pytest import approx
from river import evaluate, feature_extraction, metrics, naive_bayes

from consumers.cli.demo.sample import sample
from stream_nb import TextClassifier
from stream_nb.core import Step, Steps
from stream_nb.errors import BadFile
from stream_nb.evaluation.baseline import RiverModel
from stream_nb.evaluation.schedules import Delay
from stream_nb.inputs.files import batches as reading
from tests.stream_nb.evaluation.support import distinct, evaluated, noise, written

PAIRS = distinct(sample(300))
TIMES_S = [1_700_000_000 + 10 * n + random.Random(n).randrange(10) for n in range(len(PAIRS))]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_ROWS", 128)


class LikeAScorer(TextClassifier):
    """For river's loop: it takes a row, and gives no answer until it knows two classes."""

    def learn_one(self, x, y):
        super().learn_one(x["text"], y)

    def predict_one(self, x):
        return super().predict_one(x["text"]) if len(self.classes) > 1 else None


@pytest.mark.parametrize(
    ("delay", "rivers"),
    [
        (None, {}),
        (Delay(1), {"delay": 1}),
        (Delay(40), {"delay": 40}),
        (Delay(305_000, in_ms=True), {"delay": 305, "moment": "ts"}),
    ],
)
def test_agrees_with_rivers_progressive_validation(tmp_path, delay, rivers):
    rows = [({"text": x, "ts": ts}, y) for (x, y), ts in zip(PAIRS, TIMES_S, strict=True)]
    expected = evaluate.progressive_val_score(rows, LikeAScorer(), metrics.Accuracy(), **rivers)
    found = evaluated(written(tmp_path, PAIRS, TIMES_S), delay=delay).metrics
    assert found.answered_accuracy == approx(expected.get())  # river drops the unanswered
    assert found.judged - found.untrained == expected.cm.n_samples
    for truth, answers in found.confusion.items():
        assert answers == {answer: expected.cm[truth][answer] for answer in answers}


def test_river_as_the_other_side_is_rivers_own_pipeline(tmp_path):
    pipeline, right = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB(), 0
    for text, label in PAIRS:
        right += len(pipeline[-1].class_counts) > 1 and pipeline.predict_one(text) == label
        pipeline.learn_one(text, label)
    result = evaluated(written(tmp_path, PAIRS), None, ("river", None))
    assert result.against.metrics.accuracy == right / len(PAIRS)
    gain = result.against.difference["accuracy"].value
    assert gain == approx((result.against.fixed - result.against.broken) / len(PAIRS))


def test_river_unlearns_as_if_it_had_never_learned():
    texts, labels = zip(*PAIRS[:20], strict=True)
    plain, corrected = RiverModel(), RiverModel()
    for model in plain, corrected:
        model.run(Steps.learning(texts, labels))
    corrected.run(Steps(Step("unheard of parcel", "other", change=change) for change in (1, -1)))
    expected = plain.run(Steps.scoring(texts)).probabilities
    assert corrected.run(Steps.scoring(texts)).probabilities == approx(expected)


@pytest.mark.parametrize("method", [{}, {"delay": Delay(7)}, {"folds": 4}])
def test_random_labels_give_chance_accuracy(tmp_path, method):
    found = evaluated(written(tmp_path, noise(1500)), **method).metrics
    assert found.judged == 1500
    assert found.accuracy == approx(0.5, abs=0.05)


def test_a_fixed_model_learns_nothing(tmp_path):
    model = TextClassifier()
    model.learn_many(*zip(*PAIRS[:30], strict=True))
    model.save(tmp_path / "model")
    right = sum(model.predict_one(text) == label for text, label in PAIRS[30:])
    found = evaluated(written(tmp_path, PAIRS), model=tmp_path / "model")
    assert found.metrics.accuracy == right / 270
    assert found.notes[0].startswith("30 of the 300 texts had already been learned")


@pytest.mark.parametrize("preset", ["default", "textbook"])
@pytest.mark.parametrize("method", [{}, {"delay": Delay(7)}, {"folds": 4}])
def test_repeated_rows_do_not_flatter(tmp_path, method, preset):
    rows = noise(499) * 3
    found = evaluated(written(tmp_path, rows), {"preset": preset}, ("same", {}), **method)
    assert found.metrics.accuracy == approx(0.5, abs=0.08)
    assert found.facts["repeats"] == (0 if "folds" in method else 998)
    assert found.metrics.judged == found.against.metrics.judged == 1497 - found.facts["repeats"]


def test_every_fold_has_every_class(tmp_path):
    alternating = distinct([("fine day", "a"), ("grim night", "b")] * 100)
    assert evaluated(written(tmp_path, alternating), folds=2).metrics.accuracy == 1


def test_the_same_settings_change_nothing_and_stricter_ones_abstain(tmp_path):
    path = written(tmp_path, PAIRS)
    same = evaluated(path, None, ("same", {})).against
    assert (same.changed, same.difference["accuracy"]) == (0, (0, (0, 0), 1))
    strict = evaluated(path, None, ("strict", {"min_confidence": 0.9})).against
    assert strict.difference["coverage"].value == approx(-strict.changed / len(PAIRS))
    assert (strict.fixed, strict.difference["log_loss"].value) == (0, 0)
    assert strict.difference["accuracy"].p_value < 0.01


def test_a_delay_in_time_needs_times(tmp_path):
    with pytest.raises(BadFile, match="example 4 has none"):
        evaluated(written(tmp_path, PAIRS, TIMES_S[:3]), delay=Delay(1000, in_ms=True))


def test_a_sorted_file_is_pointed_to_folds(tmp_path):
    ordered = sorted(PAIRS, key=lambda pair: pair[1])
    for pairs in ordered, ordered[::2] + ordered[1::2], ordered[:8] + ordered[-8:]:
        path = written(tmp_path, pairs)
        (note,) = evaluated(path).notes
        assert "sorted by label" in note and "--folds" in note
        assert evaluated(path, folds=2).notes == []
    for pairs in PAIRS, ordered[:8]:
        assert evaluated(written(tmp_path, pairs)).notes == []
