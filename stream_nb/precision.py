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
_LEAST_MEMORY, _MOST_MEMORY = 100, 1000  # limits on how many labels it takes a count to fade
_UPDATES_IN_MEMORY = 20
_BEND = 2.5  # above these log odds the slope may differ, since many errors there are wrong labels
_PULL = np.array([2, 3, 1, 6]) ** -2.0  # ridge penalties for the four terms in `_regression`
_CAUTION = 1.3  # extra errors to assume if no answers are checked; fewer if some are
# If more errors are seen than the regression predicts, its rates are multiplied by at most this,
# since people may simply be reporting the wrong answers more often.
_MOST_SCALE = 2
_SIGNIFICANT = 1.5  # a jump of fewer standard errors than this is taken as zero

_Bins = Annotated[
    list[Annotated[float, Field(ge=0, le=1e15)]], Field(min_length=BINS, max_length=BINS)
]
_ByAnswered = tuple[_Bins, _Bins]  # messages too unsure to answer at the time, then those answered


class TrackRecord(BaseModel):
    """Counts of predictions, binned by confidence. Counts decay with age, so are not whole."""

    counts: tuple[_ByAnswered, _ByAnswered, _ByAnswered]  # wrong, right, and all messages
    labels: Annotated[int, Field(ge=0)]  # how many predictions were ever compared with a label
    memory: Annotated[float, Field(ge=1, le=1e9)] = _LEAST_MEMORY  # see `_memory`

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
    """The confidence that an answer needs, and how the latest answers have fared."""

    confidence: float  # infinite if no confidence is enough, or if labels are needed
    labels_needed: int = 0  # how many more labels are needed before a cut can be chosen
    coverage: float | None = None  # the share of recent messages that were answered
    measured: tuple[float, float, float] | None = None  # recent precision, and its 95% interval


class Tracker:
    """Keeps one model's track record, and gathers the counts for its next update."""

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
        """Count messages that were scored. In a sample, each stands for `weight` of them."""
        self._add(_MESSAGES, sureness, weight)

    def observe(self, steps: Steps, results: Results) -> None:
        """Count the scored messages. Count as right or wrong those that were then learned."""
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
        """Choose the confidence threshold. If recent labels are few, add leave-one-out results."""
        labels = max(record.labels if record else 0 for record in (self.record, left_out))
        needed = max(0, max(_LEAST_LABELS, round(1 / (1 - target))) - labels)
        recent = _table(self.record)
        lacking = (
            max(0, 1 - 2 * recent[:_MESSAGES].sum() / self.record.memory) if self.record else 1
        )
        table = recent + lacking * _table(left_out)
        for each in recent, table:  # a bin has at least as many messages as labels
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
    """Return how many labels it takes old counts to decay to 1/e. A young model changes faster."""
    return min(max(examples / 6, _LEAST_MEMORY), _MOST_MEMORY)


def _sigmoid(log_odds: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def _regression(table: Table, jump: float | None) -> tuple[Table, float, float]:
    """Fit the log odds of an error by Newton's method, starting from perfect calibration.

    Returns labelled messages' error rates as [answered, bin], the jump, and its standard error.
    A `jump` that is given is not fitted.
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
    # In trials, the estimate came out about one standard error too small, as the model's confidence
    # drifts. So add one, but not so much that it implies fewer errors than people have reported.
    most = math.log(max(answered - wrong, 1e-9) / right) if right else math.inf
    return max(0, min(jump + doubt, most)), doubt


def _lowest(table: Table, rates: Table, unseen: float, target: float) -> float:
    """Return the lowest confidence above which the expected precision meets the target."""

    def above(counts: Table) -> Table:
        return np.asarray(counts.sum(axis=0)[::-1].cumsum()[::-1])

    # Most labels may be for messages below the confidence cut-off, so scale the fitted error rates
    # to match the errors above it. If few answers are checked, `_CAUTION` adds errors to raise it.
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
