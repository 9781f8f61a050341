"""The figures, against scikit-learn's and river's."""

import math

import numpy as np
import pytest
from pytest import approx
from river import metrics as river
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

from stream_nb.evaluation.comparison import Pairs
from stream_nb.evaluation.metrics import Answers, Classes, Tally, measure


def guesses(classes, size=600):
    chance, names = np.random.default_rng(classes), [f"c{n}" for n in range(classes)]
    truths = chance.integers(classes, size=size)
    scores = np.exp(chance.normal(size=(size, classes)).round(1) + np.eye(classes)[truths])
    return scores / scores.sum(axis=1, keepdims=True), [names[t] for t in truths], names


@pytest.mark.parametrize("classes", [2, 5])
def test_agrees_with_scikit_learn(classes):
    probabilities, truths, names = guesses(classes)
    found, answers = measure(probabilities, truths, names), np.take(names, probabilities.argmax(1))
    assert found.accuracy == approx(sklearn.accuracy_score(truths, answers))
    assert found.macro_f1 == approx(sklearn.f1_score(truths, answers, average="macro"))
    assert found.log_loss == approx(sklearn.log_loss(truths, probabilities))
    assert found.majority_baseline == max(map(truths.count, names)) / len(truths)
    matrix = sklearn.confusion_matrix(truths, answers)
    assert [list(row.values()) for row in found.confusion.values()] == matrix.tolist()
    *shares, support = sklearn.precision_recall_fscore_support(truths, answers, average=None)
    expected = np.array([*shares, matrix.sum(0) - matrix.diagonal(), support]).T
    assert np.array([c[:5] for c in found.classes.values()]) == approx(expected)

    accuracy, confidence = calibration_curve(
        answers == truths, probabilities.max(1), n_bins=10, strategy="uniform"
    )
    sizes = [found.messages for found in found.calibration]
    assert found.ece == approx(np.average(abs(accuracy - confidence), weights=sizes))
    if classes == 2:
        assert found.auc == approx(sklearn.roc_auc_score(truths, probabilities[:, 1].round(9)))
    else:
        assert found.auc is None


def test_agrees_with_river():
    probabilities, truths, names = guesses(3)
    accuracy, macro_f1, loss = river.Accuracy(), river.MacroF1(), river.CrossEntropy()
    for row, truth in zip(probabilities, truths, strict=True):
        accuracy.update(truth, names[row.argmax()])
        macro_f1.update(truth, names[row.argmax()])
        loss.update(truth, dict(zip(names, row, strict=True)))
    found = measure(probabilities, truths, names)
    assert found[1:4] == approx((accuracy.get(), macro_f1.get(), loss.get()))


def test_abstentions_and_untrained_answers_count():
    classes, tally = Classes(), Tally()
    for truths, names, probabilities, choices in [
        (["spam"], [], [[]], [-1]),
        (["ham", "spam", "ham"], ["ham", "Spam"], [[0.95, 0.05], [0.45, 0.55], [0, 1]], [0, -1, 1]),
    ]:
        answers = Answers(names, np.array(probabilities), np.array(choices))
        tally.add(classes.numbers(truths), *classes.aligned([answers]))
    found = tally.metrics()
    assert (found.accuracy, found.coverage, found.answered_accuracy) == (0.25, 0.5, 0.5)
    assert (found.untrained, found.classes["spam"].unanswered) == (1, 2)
    assert found.log_loss == approx(-math.log(0.5 * 0.95 * 0.55 * 1e-15) / 4)
    assert found.ece == approx((0.45 + abs(1.95 - 1)) / 4)


def test_measure_needs_a_row_for_each_truth():
    with pytest.raises(ValueError, match="expected 2 rows"):
        measure([[0.5, 0.5]], ["a", "b"], ["a", "b"])


@pytest.mark.parametrize("fixed", [52, 75])
def test_the_bootstrap_agrees_with_the_normal_approximation(fixed):
    broken, size = 50, 2000
    truths = np.arange(size) % 2
    ours, theirs = truths.copy(), truths.copy()
    ours[:fixed] ^= 1
    theirs[-broken:] ^= 1
    pairs = Pairs()
    pairs.add(truths, ours, theirs)
    pairs.add(np.array([-1]), np.array([0]), np.array([1]))
    assert (pairs.changed, pairs.fixed, pairs.broken) == (fixed + broken + 1, fixed, broken)

    found = pairs.differences(
        *(measure(np.eye(2)[candidate], truths, [0, 1]) for candidate in (ours, theirs))
    )
    gain, error = (fixed - broken) / size, math.sqrt(fixed + broken) / size
    for value, interval, _ in found["accuracy"], found["macro_f1"]:
        assert value == approx(gain, abs=1e-5)
        assert interval == approx((gain - 1.96 * error, gain + 1.96 * error), abs=0.0015)
    corrected = (gain - 0.5 / size) / error  # for continuity
    assert found["accuracy"].p_value == approx(math.erfc(corrected / math.sqrt(2)), rel=0.3)
