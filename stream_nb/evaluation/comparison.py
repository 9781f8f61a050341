"""Two classifiers on the same messages: how they differ, and whether chance could explain it."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stream_nb.evaluation.metrics import Array, Metrics, f1_scores

_RESAMPLES = 2000
_PLAIN_DIFFERENCES = ("log_loss", "ece", "auc", "coverage")


class Difference(NamedTuple):
    """The rival classifier's figure minus ours."""

    value: float
    interval: tuple[float, float] | None = None  # 95% bootstrap confidence interval
    p_value: float | None = None  # two-sided


class Pairs:
    """Compares two classifiers, by counting each triple of (truth, our answer, their answer).

    Resampling messages only changes these counts, so the bootstrap draws them from a multinomial
    and costs the same for any number of messages.
    """

    def __init__(self) -> None:
        self.changed = 0  # answers that differ, among all messages, with a true label or not
        self.fixed = 0  # messages with a true label that only the other classifier got right
        self.broken = 0  # messages with a true label that only our classifier got right
        self._counts: Counter[tuple[int, int, int]] = Counter()

    def add(self, truths: Array, ours: Array, theirs: Array) -> None:
        self.changed += int((ours != theirs).sum())
        truths, ours, theirs = judged = np.stack([truths, ours, theirs])[:, truths >= 0]
        self.fixed += int(((ours != truths) & (theirs == truths)).sum())
        self.broken += int(((ours == truths) & (theirs != truths)).sum())
        self._counts.update(zip(*judged.tolist(), strict=True))

    def differences(self, ours: Metrics, theirs: Metrics) -> dict[str, Difference]:
        if not self._counts:
            return {}
        accuracy, macro_f1 = self._resampled().T
        found = {
            "accuracy": _tested(theirs.accuracy - ours.accuracy, accuracy),
            "macro_f1": _tested(theirs.macro_f1 - ours.macro_f1, macro_f1),
        }
        for name in _PLAIN_DIFFERENCES:
            if getattr(ours, name) is not None:
                found[name] = Difference(getattr(theirs, name) - getattr(ours, name))
        return found

    def _resampled(self) -> Array:
        """Return a row for each resample, with the differences in accuracy and in macro-F1."""
        cells, counts = map(np.array, zip(*sorted(self._counts.items()), strict=True))
        truths, ours, theirs = cells.T + 1  # shifted, so that "no answer" is 0 rather than -1
        size, total, chance = cells.max() + 2, counts.sum(), np.random.default_rng(0)

        def figures(answers: Array, drawn: Array) -> Array:
            right = np.bincount(truths, drawn * (answers == truths), size)
            f1 = f1_scores(
                right, np.bincount(answers, drawn, size), np.bincount(truths, drawn, size)
            )
            return np.array([right.sum() / total, np.nanmean(f1[1:])])

        draws = (chance.multinomial(total, counts / total) for _ in range(_RESAMPLES))
        return np.array([figures(theirs, drawn) - figures(ours, drawn) for drawn in draws])


def _tested(value: float, resampled: Array) -> Difference:
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    tail = int(min((resampled <= 0).sum(), (resampled >= 0).sum()))
    return Difference(value, (low, high), min(1.0, 2 * (tail + 1) / (len(resampled) + 1)))
