"""Accuracy and other figures, kept as running sums. Only AUC needs memory for each message."""

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.labels import fold_label

Array = NDArray[Any]


class Answers(NamedTuple):
    """What one candidate (a classifier under evaluation) answered to a batch of messages."""

    classes: Sequence[str]
    probabilities: Array  # [message, class]: all zero while the model is untrained
    choices: Array  # [message]: an index into `classes`, or -1 for no answer

    def rows(self, wanted: Array) -> Answers:
        return Answers(self.classes, self.probabilities[wanted], self.choices[wanted])


class Classes:
    """Gives each class a number when it first appears, ignoring case and spacing."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers: dict[str, int] = {}

    def numbers(self, labels: Iterable[object]) -> Array:
        """Return each label's number, or -1 for None."""
        listed = list(labels)
        known = {label: self._number(label) for label in dict.fromkeys(listed)}
        return np.fromiter(map(known.__getitem__, listed), np.int64, len(listed))

    def aligned(self, parts: Sequence[Answers]) -> list[Answers]:
        """Convert each of `parts` to this object's class numbers, with a column for every class."""
        aligned = []
        for part, columns in [(part, self.numbers(part.classes)) for part in parts]:
            probabilities = np.zeros((len(part.choices), len(self.names)))
            probabilities[:, columns] = part.probabilities
            aligned.append(Answers(self.names, probabilities, np.append(columns, -1)[part.choices]))
        return aligned

    def _number(self, label: object) -> int:
        if label is None:
            return -1
        number = self._numbers.setdefault(fold_label(label), len(self.names))
        if number == len(self.names):
            self.names.append(str(label))
        return number


def joined(parts: Sequence[Answers]) -> Answers:
    classes, probabilities, choices = zip(*Classes().aligned(parts), strict=True)
    return Answers(classes[0], np.concatenate(probabilities), np.concatenate(choices))


BINS = 10
_CUTS = 1 / (1 + np.exp(-np.linspace(-8, 24, 1601)))  # confidence thresholds for `coverage_at`
_LEAST_PROBABILITY = 1e-15  # log-loss clips probabilities to this, as river does


class ClassMetrics(NamedTuple):
    precision: float
    recall: float
    f1: float
    false_positives: int
    support: int
    unanswered: int


class Bin(NamedTuple):
    confidence: float
    accuracy: float
    messages: int


class Metrics(NamedTuple):
    """One classifier's figures. Shares are fractions, and NaN if nothing was judged."""

    judged: int
    accuracy: float
    macro_f1: float
    log_loss: float
    ece: float
    auc: float | None  # only for two classes
    coverage: float
    answered_accuracy: float
    # The largest share of messages that a confidence threshold could keep, at each precision.
    coverage_at_90: float
    coverage_at_95: float
    coverage_at_99: float
    majority_baseline: float
    untrained: int
    classes: dict[str, ClassMetrics]
    confusion: dict[str, dict[str, int]]  # by true class, then by answer
    calibration: list[Bin]


def measure(probabilities: Any, truths: Iterable[object], classes: Sequence[object]) -> Metrics:
    """Compute the figures for any classifier, given a row of `probabilities` for each truth.

    Columns follow `classes`. The answer is the likeliest class; a row of zeros is no answer.

    >>> measure([[0.9, 0.1], [0.6, 0.4]], ["ham", "spam"], ["ham", "spam"]).accuracy
    0.5
    """
    numbering, table = Classes(), np.asarray(probabilities, float).reshape(-1, len(classes))
    numbers = numbering.numbers(truths)
    if len(numbers) != len(table):
        raise ValueError(f"expected {len(numbers)} rows of probabilities, got {len(table)}")
    choices = np.where(table.any(axis=1), table.argmax(axis=1), -1)
    tally = Tally()
    tally.add(numbers, *numbering.aligned([Answers(list(map(str, classes)), table, choices)]))
    return tally.metrics()


class Tally:
    """Adds up one classifier's answers, batch by batch, and computes `Metrics` from the sums."""

    def __init__(self) -> None:
        self._names: Sequence[str] = []
        self._confusion = np.zeros((0, 1), np.int64)  # [truth, 1 + answer]; column 0 is "no answer"
        self._loss = 0.0
        self._untrained = 0
        self._bins = np.zeros((3, BINS))  # rows: messages, summed confidence, right answers
        # Rows: messages, right answers. Columns: the ranges of confidence that `_CUTS` separates.
        self._by_cut = np.zeros((2, len(_CUTS) + 1))
        self._log_odds = [array("f"), array("f")]  # log P(1)/P(0); an array for each true class

    def add(self, truths: Array, answers: Answers) -> None:
        """Count a batch. `truths` and `answers` must give each class the same number."""
        if not len(truths):
            return
        self._names, probabilities, choices = answers
        self._confusion = np.pad(self._confusion, (0, len(self._names) - len(self._confusion)))
        np.add.at(self._confusion, (truths, choices + 1), 1)

        rows = np.arange(len(truths))
        confidence, of_truth = probabilities.max(axis=1), probabilities[rows, truths]
        trained = confidence > 0
        self._untrained += int((~trained).sum())
        self._loss -= float(np.log(np.maximum(of_truth[trained], _LEAST_PROBABILITY)).sum())

        # Calibration is measured on the likeliest class. In a tie, use the class the model chose.
        on_top = (choices >= 0) & (probabilities[rows, choices] == confidence)
        right = trained & (np.where(on_top, choices, probabilities.argmax(axis=1)) == truths)
        bins = np.linspace(0, 1, BINS + 1)[1:-1].searchsorted(confidence)
        self._bins += [np.bincount(bins, weights, BINS) for weights in (None, confidence, right)]
        cuts = _CUTS.searchsorted(confidence)
        self._by_cut += [np.bincount(cuts, weights, len(_CUTS) + 1) for weights in (trained, right)]

        if len(self._names) <= 2:
            logs = np.log(np.maximum(probabilities, np.finfo(float).tiny))
            log_odds = (logs[:, -1] - logs[:, 0]).astype(np.float32)
            for truth, kept in enumerate(self._log_odds):
                kept.frombytes(log_odds[truths == truth].tobytes())

    def metrics(self) -> Metrics:
        unanswered, matrix = self._confusion[:, 0], self._confusion[:, 1:]
        right, answered, support = matrix.diagonal(), matrix.sum(0), self._confusion.sum(1)
        judged, f1 = int(support.sum()), f1_scores(right, answered, support)
        seen = sorted(np.flatnonzero(support + answered).tolist(), key=self._names.__getitem__)
        uniform_loss = math.log(max(len(seen), 2))
        sizes, confidence, top_right = self._bins
        above, right_above = self._by_cut[:, ::-1].cumsum(axis=1)

        def coverage_at(percent: int) -> float:
            return share(above[100 * right_above >= percent * above].max(initial=0), judged)

        return Metrics(
            judged=judged,
            accuracy=share(right.sum(), judged),
            macro_f1=share(f1[seen].sum(), len(seen)),
            log_loss=share(self._loss + self._untrained * uniform_loss, judged),
            ece=share(np.abs(confidence - top_right).sum(), judged),
            auc=_auc(*self._log_odds) if len(self._names) == 2 else None,
            coverage=share(answered.sum(), judged),
            answered_accuracy=share(right.sum(), answered.sum()),
            coverage_at_90=coverage_at(90),
            coverage_at_95=coverage_at(95),
            coverage_at_99=coverage_at(99),
            majority_baseline=share(support.max(initial=0), judged),
            untrained=self._untrained,
            classes={
                self._names[c]: ClassMetrics(
                    precision=share(right[c], max(answered[c], 1)),
                    recall=share(right[c], max(support[c], 1)),
                    f1=float(f1[c]),
                    false_positives=int(answered[c] - right[c]),
                    support=int(support[c]),
                    unanswered=int(unanswered[c]),
                )
                for c in seen
            },
            confusion={
                self._names[c]: {self._names[a]: int(matrix[c, a]) for a in seen} for c in seen
            },
            calibration=[
                Bin(share(confidence[b], sizes[b]), share(top_right[b], sizes[b]), int(sizes[b]))
                for b in np.flatnonzero(sizes)
            ],
        )


def share(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else math.nan


def f1_scores(right: Array, answered: Array, support: Array) -> Array:
    """Return each class's F1, or NaN for a class that is never the true or the predicted one."""
    with np.errstate(invalid="ignore"):
        return np.asarray(2 * right / (answered + support))


def _auc(of_first: array[float], of_second: array[float]) -> float | None:
    """Return the chance that a score in `of_second` exceeds one in `of_first`. Ties count half."""
    if not (of_first and of_second):
        return None
    first, second = np.frombuffer(of_first, np.float32), np.frombuffer(of_second, np.float32)
    first.sort()
    below = sum(
        int(first.searchsorted(part, "left").sum() + first.searchsorted(part, "right").sum())
        for part in np.array_split(second, 16)
    )
    return below / (2 * len(first) * len(second))
