"""`model.precision`: finding the lowest confidence above which answers are right often enough.

A *track record* counts recent messages, and right and wrong predictions, in bins of confidence. A
logistic regression on it gives the chance of an error in each bin. The *cut* is the lowest
confidence above which the expected errors stay within the target. Below it, no answer is given.

People often label the answers that were wrong and few of the rest. That multiplies the odds of an
error among answered messages by a constant (as in a case-control study), so the regression has
one more term for it: the *jump* in the log odds of an error at the cut.
"""

import math
from bisect import bisect
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from stream_nb.core.batch import LEARN, SCORE, Results, Steps

Table = NDArray[np.float64]

# Edges of the confidence bins, as log odds. Bins are narrowest near a confidence of a half. The
# model always abstains in the first bin, where unfamiliar messages are counted too.
_EDGES = 0.7 * np.sinh(np.arange(-24, 40) / 12)
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2
_BOUNDS = (1 / (1 + np.exp(-_EDGES[1:-1]))).tolist()
BINS = len(_MIDDLES)
_WRONG, _RIGHT, _MESSAGES = range(3)

_LEAST_LABELS = 50  # a confidence threshold needs max(this, 1 / (1 - target precision)) labels
# Old counts decay as new labels arrive. These bound how many labels it takes to decay to 1/e.
_LEAST_MEMORY, _MOST_MEMORY = 100, 1000
_UPDATES_IN_MEMORY = 20
# Above this confidence, in log odds, the regression of errors on confidence may change its slope,
# because many of the apparent errors at high confidence are really mistakes in the labels.
_BEND = 2.5
_PULL = np.array([2, 3, 1, 6]) ** -2.0  # ridge penalties for the four terms in `_regression`
# As a safety margin, the count of errors seen is increased by this number times the share of
# messages whose answers nobody checks.
_CAUTION = 1.3
# Predicted error rates are scaled up to match the errors seen, but by at most this factor, because
# people may simply report wrong answers more often than right ones.
_MOST_SCALE = 2
# People may report the model's wrong answers more often than its right ones. The estimate of that
# bias is ignored if it is smaller than this many standard errors.
_SIGNIFICANT = 1.5

_Bins = Annotated[
    list[Annotated[float, Field(ge=0, le=1e15)]], Field(min_length=BINS, max_length=BINS)
]
_ByAnswered = tuple[_Bins, _Bins]  # messages too unsure to answer at the time, then those answered


class TrackRecord(BaseModel):
    """Counts of predictions, binned by confidence. Counts decay with age, so are not whole."""

    counts: tuple[_ByAnswered, _ByAnswered, _ByAnswered]  # wrong, right, and all messages
    labels: Annotated[int, Field(ge=0)]  # how many predictions were ever compared with a label
    # How many labels it takes for old counts to decay to 1/e.
    memory: Annotated[float, Field(ge=1, le=1e9)] = _LEAST_MEMORY

    @classmethod
    def of(cls, table: Table, labels: int, memory: float = _LEAST_MEMORY) -> Self:
        return cls(counts=table.round(2).tolist(), labels=labels, memory=memory)

    @classmethod
    def of_left_out(cls, confidences: Table, right: NDArray[Any]) -> Self:
        """Record how examples were scored when each was left out of the model."""
        table = _no_counts()
        for kind, its in (_WRONG, confidences[~right]), (_RIGHT, confidences[right]):
            table[kind, 0] = np.bincount(_bins_of(its), minlength=BINS)
        return cls.of(table, len(right))


class Cut(NamedTuple):
    """The confidence threshold for answering, with the recent coverage and precision."""

    confidence: float  # infinite if no threshold meets the target precision, or labels are too few
    labels_needed: int = 0  # how many more labels are needed before `confidence` can be chosen
    coverage: float | None = None  # the share of recent messages that were answered
    measured: tuple[float, float, float] | None = None  # recent precision, and its 95% interval


class Tracker:
    """Keeps a model's counts of right and wrong predictions, and gathers new ones to add."""

    def __init__(self) -> None:
        self.cut = Cut(0.0)
        self._unseen = 0.0  # the share of messages that get an answer which nobody checks
        self.start_from(None, 0)

    def start_from(self, record: TrackRecord | None, examples: int) -> None:
        self.record, self._new, self._learned = record, _no_counts(), 0
        self._interval = int(_memory(examples)) // _UPDATES_IN_MEMORY

    @property
    def until_update(self) -> int:
        """How many more examples may be learned before the track record should be updated."""
        return self._interval - self._learned

    def saw(self, sureness: Table, weight: float = 1) -> None:
        """Count scored messages by confidence. Each counts `weight` times, to scale up a sample."""
        self._add(_MESSAGES, sureness, weight)

    def observe(self, steps: Steps, results: Results) -> None:
        """Count messages that were only scored, and right and wrong answers for labelled ones."""
        actions, sureness = steps.actions, results.sureness
        self._learned += int(np.count_nonzero(actions & LEARN))
        self.saw(sureness[actions == SCORE])
        if len(rows := np.flatnonzero(actions == LEARN | SCORE)):
            likeliest = zip(rows, results.probabilities[rows].argmax(axis=1), strict=True)
            right = [results.labels[column] == steps.labels[row] for row, column in likeliest]
            self._add(np.array(right, int), sureness[rows], 1)

    def saw_one(self, sureness: float, kind: int = _MESSAGES) -> None:
        self._new[kind, int(sureness >= self.cut.confidence), bisect(_BOUNDS, sureness)] += 1

    def learned_one(self, sureness: float, right: bool) -> None:
        self._learned += 1
        self.saw_one(sureness, _RIGHT if right else _WRONG)

    def _add(self, kinds: Any, sureness: Table, weight: float) -> None:
        answered = (sureness >= self.cut.confidence).astype(int)
        np.add.at(self._new, (kinds, answered, _bins_of(sureness)), weight)

    def updated(self, examples: int) -> TrackRecord:
        """Return the record with the new counts added, and the old ones faded."""
        memory = _memory(examples) * (1 + 3 * self._unseen)  # fade slower if few answers get labels
        table = _table(self.record) * math.exp(-self._learned / memory)
        labels = self.record.labels if self.record else 0
        if not is_bulk(self._learned, examples):
            table, labels = table + self._new, labels + int(self._new[:_MESSAGES, :, 1:].sum())
        return TrackRecord.of(table, labels, _memory(examples))

    def choose_cut(self, target: float, left_out: TrackRecord | None) -> None:
        """Choose the confidence threshold that gives the `target` precision.

        If there are few recent labels to go by, the leave-one-out results in `left_out` count too.
        """
        labels = max(record.labels if record else 0 for record in (self.record, left_out))
        needed = max(0, max(_LEAST_LABELS, round(1 / (1 - target))) - labels)
        recent = _table(self.record)
        lacking = (
            max(0, 1 - 2 * recent[:_MESSAGES].sum() / self.record.memory) if self.record else 1
        )
        table = recent + lacking * _table(left_out)
        for each in recent, table:  # raise each confidence bin's message count to its label count
            each[_MESSAGES] = np.maximum(each[_MESSAGES], each[_WRONG] + each[_RIGHT])
        jump, doubt = _over_reporting(table)
        wrong, right, answers = table[:, 1].sum(axis=1)
        checked = wrong + right * math.exp(jump)  # estimate of the answers that someone looked at
        self._unseen = max(0, answers - checked) / max(table[_MESSAGES].sum(), 1)
        rates = _regression(table, jump)[0]
        confidence = math.inf if needed else _lowest(table, rates, self._unseen, target)
        seen = recent[_MESSAGES].sum(axis=1)
        coverage = float(seen[1] / seen.sum()) if seen.any() else None
        self.cut = Cut(confidence, needed, coverage, _measured(recent, jump, doubt))


def is_bulk(learned: int, examples: int) -> bool:
    """Tell whether `learned` new examples change the model too much to trust its past accuracy."""
    return learned > examples / 3


def _bins_of(confidences: Table) -> NDArray[np.int64]:
    return np.searchsorted(_BOUNDS, confidences, "right")


def _no_counts() -> Table:
    return np.zeros((3, 2, BINS))


def _table(record: TrackRecord | None) -> Table:
    return np.array(record.counts) if record else _no_counts()


def _memory(examples: int) -> float:
    """Return how many new labels it takes for old counts to decay to 1/e of their size.

    The number is smaller for a model with few examples, because such a model changes faster.
    """
    return min(max(examples / 6, _LEAST_MEMORY), _MOST_MEMORY)


def _sigmoid(log_odds: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def _regression(table: Table, jump: float | None) -> tuple[Table, float, float]:
    """Fit the log odds of an error by Newton's method, starting from perfect calibration.

    The "jump" is how much higher those log odds are for answered messages, because people label
    wrong answers more often. It is fitted only if `jump` is None. Returns the error rates of
    labelled messages as [answered, bin], the jump, and its standard error.
    """
    answered, middles = np.repeat([0, 1], BINS), np.tile(_MIDDLES, 2)
    bend = np.maximum(middles - _BEND, 0)
    terms = np.stack([np.ones(2 * BINS), middles - 1.5, bend, answered * (jump is None)], axis=1)
    offsets, weights = answered * (jump or 0) - middles, np.zeros(len(_PULL))
    wrong, right = (table[:_MESSAGES] * (np.arange(BINS) > 0)).reshape(2, -1)
    for _ in range(50):
        rates = _sigmoid(offsets + terms @ weights)
        expected = (wrong + right) * rates
        covariance = np.linalg.inv(terms.T * expected * (1 - rates) @ terms + np.diag(_PULL))
        step = covariance @ (terms.T @ (wrong - expected) - _PULL * weights)
        size = np.abs(terms @ step).max()
        weights += step / max(1, size / 2)
        if size < 1e-3:
            break
    return rates.reshape(2, BINS), weights[-1], math.sqrt(covariance[-1, -1])


def _over_reporting(table: Table) -> tuple[float, float]:
    """Estimate the log of how much likelier a wrong answer is to be labelled than a right one.

    Returns that and its standard error, or zeros if the labels look like a fair sample.
    """
    _, jump, doubt = _regression(table, None)
    if jump < _SIGNIFICANT * doubt:
        return 0, 0
    wrong, right, answered = table[:, 1].sum(axis=1)
    # In trials, `jump` came out about one standard error (`doubt`) too small, because the model's
    # confidence drifts. So add `doubt`, but cap the sum so that it does not imply fewer wrong
    # answers than people have reported.
    most = math.log(max(answered - wrong, 1e-9) / right) if right else math.inf
    return max(0, min(jump + doubt, most)), doubt


def _lowest(table: Table, rates: Table, unseen: float, target: float) -> float:
    """Return the lowest confidence above which the expected precision meets the target."""

    def above(counts: Table) -> Table:
        return np.asarray(counts.sum(axis=0)[::-1].cumsum()[::-1])

    # Most labels may be for messages below the confidence threshold, so scale the fitted error
    # rates to match the errors seen above the threshold. If people check few answers, assume up to
    # `_CAUTION` extra errors, which raises the threshold.
    seen, fitted = table[_WRONG, 1].sum(), table[:_MESSAGES, 1].sum(axis=0) @ rates[1]
    scale = min((1 + seen + _CAUTION * unseen) / (1 + fitted), _MOST_SCALE)
    spare = above(table[_MESSAGES]) * (1 - target) - above(table[_MESSAGES] * rates[0]) * scale
    enough = np.flatnonzero(spare[1:] > 0) + 1
    if not len(enough):
        return math.inf
    first = enough[0]
    of_next = spare[first] / (spare[first] - spare[first - 1]) if first > 1 else 0
    return round(float(_sigmoid(np.interp(first - of_next, range(BINS + 1), _EDGES))), 6)


def _measured(recent: Table, jump: float, doubt: float) -> tuple[float, float, float] | None:
    wrong, right = recent[:_MESSAGES, 1].sum(axis=1)
    if wrong + right < 1:
        return None
    log_odds = math.log((right + 0.5) / (wrong + 0.5)) + jump
    margin = 1.96 * math.sqrt(1 / (right + 0.5) + 1 / (wrong + 0.5) + doubt**2)
    precision, low, high = _sigmoid(log_odds + np.array([0, -margin, margin])).tolist()
    return precision, low, high
