"""Expected error reduction: how far would a message's label move other answers the right way?

Nobody knows the right answers to unlabelled messages, but the messages hint at them. If "refund"
keeps turning up in those that look like billing, it is probably a billing word, whatever the few
labels say. Scoring each message by such hints gives a second opinion. A label is worth most when
the counts that it would change pull many answers towards that opinion.

The second opinion only chooses what to ask about. It is never learned, nor given as an answer.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import softmax

from stream_nb.content import Content
from stream_nb.core import Model, Results

_Matrix = NDArray[np.float64]

_SIGHTINGS = 2  # smoothing: a feature's evidence is halved if only this many messages have it
# The scores of `_second_opinion` get this many times the standard deviation of the model's scores.
_SHARPNESS = 3
_TRUST = 0.75  # the second opinion's weight, against the model's, in guessing a message's label
_SMOOTHING = 0.3  # the mean pseudo-count per feature and class; a larger class gets more
_LEAST = 1e-6


class ErrorReduction:
    """Estimates the model's errors from a sample of unlabelled messages. It keeps no text."""

    def __init__(self, model: Model, sample: Sequence[Content], results: Results) -> None:
        """`results` are the model's answers for the sample."""
        self.classes, answers = results.labels, results.probabilities
        keys = list(map(model.feature_keys, sample))
        distinct, sightings = np.unique(np.concatenate(keys), return_counts=True)
        self._keys = distinct[sightings > 1]
        present = self._presence(keys)

        # A feature's "lean" to a class is how much more probable than usual the model finds that
        # class in the messages that have the feature.
        votes = present.T @ answers
        seen = votes.sum(axis=1, keepdims=True)
        self._leans = (votes - seen * _shares(votes)) / (seen + _SIGHTINGS)

        # Summing a message's leans gives a second opinion on its class. Scale the sums to match
        # the model's scores.
        damped, own = _damped(present), np.log(answers + _LEAST)
        own -= own.mean(axis=1, keepdims=True)
        scores = damped @ self._leans
        scale = _SHARPNESS * (own - own.mean(axis=0)).std() / (scores.std() + _LEAST)
        self._leans *= scale
        self._biases = own.mean(axis=0) - scale * scores.mean(axis=0)

        # Ignore any error that all messages share: the model's next refit corrects that anyway.
        errors = self._second_opinion(damped) - answers
        self._gradient: _Matrix = damped.T @ (errors - errors.mean(axis=0))  # [feature, class]

    def gains(self, model: Model, contents: Sequence[Content], answers: _Matrix) -> _Matrix:
        """Estimate how much each message's label would help, in no particular unit.

        `answers` holds the model's probabilities: a row per message, a column per `self.classes`.
        """
        present = self._presence(list(map(model.feature_keys, contents)))
        expected = answers + _TRUST * (self._second_opinion(_damped(present)) - answers)
        used = np.unique(present.indices)
        counts = model.feature_counts(self._keys[used], self.classes)
        smoothed = counts + _SMOOTHING * len(self.classes) * _shares(counts)
        totals = smoothed.sum(axis=1, keepdims=True)
        # Learning a message shifts each of its features' class proportions towards its label, by
        # about 1 / `totals`. Divide by `totals` twice, to favour features that few examples have.
        by_label = self._gradient[used] / totals**2
        by_label -= (by_label * smoothed / totals).sum(axis=1, keepdims=True)
        gains: _Matrix = (expected * (present[:, used] @ by_label)).sum(axis=1)
        return gains

    def _second_opinion(self, damped: csr_array) -> _Matrix:
        opinion: _Matrix = softmax(damped @ self._leans + self._biases, axis=1)
        return opinion

    def _presence(self, keys: Sequence[NDArray[np.uint64]]) -> csr_array:
        """Build the 0/1 matrix of messages by features, for features that recur in the sample."""
        every = np.concatenate(keys)
        rows = np.repeat(np.arange(len(keys)), list(map(len, keys)))
        columns = np.searchsorted(self._keys, every)
        # `searchsorted` may point one past the end, so append a zero there, which matches no key.
        recurs = np.append(self._keys, np.uint64(0))[columns] == every
        cells = np.ones(recurs.sum()), (rows[recurs], columns[recurs])
        return csr_array(cells, shape=(len(keys), len(self._keys)))


def _damped(present: csr_array) -> csr_array:
    """Divide each row by the square root of its feature count, so long texts do not dominate."""
    return csr_array(present / np.sqrt(present.sum(axis=1) + 1)[:, None])


def _shares(counts: _Matrix) -> _Matrix:
    """Return each class's share of all the counts, smoothed so that none is zero."""
    sums = counts.sum(axis=0) + 1
    shares: _Matrix = sums / sums.sum()
    return shares
