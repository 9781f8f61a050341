"""Fitting the few weights that combine the groups' evidence.

Each sampled example is scored as if it had never been learned, which for counts is a
subtraction. The weights then minimise those scores' log-loss, held loosely to their defaults.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.core.counts import Counts, put_back, take_out, warm
from stream_nb.core.features import FEATURE, GROUPS
from stream_nb.core.jit import Array, entry
from stream_nb.core.sample import Sample
from stream_nb.core.scoring import KINDS, Scoring, informed, length_term, weigh

# Of each kind of evidence in a group; then of a class's bias and slope.
DEFAULT_WEIGHTS, _PULLS = (0.2, 0.1, 0.1, 0.1), (8.0,) * KINDS
_FLOORS, _FLOORS_ON_MISTAKES = (0.05, 0.0, 0.0, 0.0), (0.4, 0.0, 0.0, 0.0)
_CLASS_PULLS = (2.0, 4.0)
_MIN_EXAMPLES = 20  # with fewer, the defaults stand
_MAX_STEPS = 25
_TOLERANCE = 0.1  # of the summed log-loss


class _Problem(NamedTuple):
    evidence: Array  # [example, class, weight]
    per_class: Array  # [example, 2]: what a class's bias and slope multiply
    log_priors: Array
    columns: Array


def fit(
    counts: Counts, scoring: Scoring, sample: Sample, confidence: float | None
) -> tuple[Array, Array, float | None]:
    """Returns [group, kind] weights, [class, 2] biases and slopes, and the mean confidence.

    A `confidence` is given when feedback is on mistakes alone. That turns the counts against the
    sample, so the likelihoods' weights are held up. It also flattens the counts, which would leave
    a better model less sure of itself, so the scores are scaled to keep that confidence.
    """
    members, keys, _ = sample.chosen()
    # An only example has no class to be scored against.
    members = members[counts.examples[members["column"]] > 1]
    features = np.zeros(len(keys), FEATURE)
    features["key"] = keys
    groups = np.flatnonzero(counts.vocabulary)  # the others keep their defaults
    evidence: Array = np.zeros((len(members), len(counts.examples), len(groups) * KINDS))
    per_class = np.zeros((len(members), 2))
    _leave_one_out.call(counts, scoring, members, features, groups, evidence, per_class)

    by_group = np.tile(DEFAULT_WEIGHTS, (GROUPS, 1))
    usable = per_class[:, 0] > 0
    if usable.sum() < _MIN_EXAMPLES:
        return by_group[1:], np.zeros((len(counts.examples), 2)), None
    evidence = evidence[usable]
    evidence -= evidence[:, :1]  # only differences between classes matter
    log_priors = np.log(counts.examples / counts.examples.sum())
    problem = _Problem(evidence, per_class[usable], log_priors, members["column"][usable])
    if confidence is None:
        found = _minimise(problem, _FLOORS)
        confidence = _confidence(problem, found)
    else:
        found = _scaled(problem, _minimise(problem, _FLOORS_ON_MISTAKES), confidence)
    of_groups, of_classes = np.split(found, [evidence.shape[2]])
    by_group[groups] = of_groups.reshape(-1, KINDS)
    return by_group[1:], of_classes.reshape(-1, 2), confidence


@entry
def _leave_one_out(
    counts: Counts,
    scoring: Scoring,
    members: Array,
    features: Array,
    groups: Array,
    evidence: Array,
    per_class: Array,
) -> None:
    for index in range(len(members)):
        member = members[index]
        own = features[member.start : member.start + member.length]
        warm(counts.rows, own)
        take_out(counts, own, member.column)
        scoring.state[0].stale = True
        weigh(counts, scoring, own)
        if informed(scoring, own):
            per_class[index, 0], per_class[index, 1] = 1.0, length_term(scoring.known)
        for c in range(len(counts.examples)):
            for at in range(evidence.shape[2]):
                evidence[index, c, at] = scoring.terms[groups[at // KINDS], at % KINDS, c]
        put_back(counts, own, member.column)
    scoring.state[0].stale = True


def _minimise(problem: _Problem, lowest: tuple[float, ...]) -> Array:
    """Newton's method, always from the defaults, so that the result depends on the data alone."""

    def each(of_group: tuple[float, ...], of_class: tuple[float, float]) -> Array:
        _, classes, shared = problem.evidence.shape
        return np.array(of_group * (shared // KINDS) + of_class * classes)

    floors, pulls = each(lowest, (-np.inf, -np.inf)), each(_PULLS, _CLASS_PULLS)
    defaults = np.maximum(each(DEFAULT_WEIGHTS, (0, 0)), floors)

    def assess(weights: Array) -> tuple[float, Array]:
        loss, probabilities = _log_loss(problem, weights)
        return loss + pulls @ (weights - defaults) ** 2 / 2, probabilities

    weights = defaults
    loss, probabilities = assess(weights)
    for _ in range(_MAX_STEPS):
        gradient, hessian = _derivatives(problem, probabilities)
        gradient += pulls * (weights - defaults)
        free = (weights > floors) | (gradient < 0)
        step = np.zeros_like(weights)
        step[free] = np.linalg.solve((hessian + np.diag(pulls))[np.ix_(free, free)], gradient[free])
        if gradient @ step < _TOLERANCE:
            break
        for halvings in range(20):
            tried = np.maximum(weights - step / 2**halvings, floors)
            tried_loss, tried_probabilities = assess(tried)
            if tried_loss < loss:
                weights, loss, probabilities = tried, tried_loss, tried_probabilities
                break
        else:
            break
    return weights


def _confidence(problem: _Problem, weights: Array) -> float:
    return float(_log_loss(problem, weights)[1].max(axis=1).mean())


def _scaled(problem: _Problem, weights: Array, confidence: float) -> Array:
    """Weights that multiply every score, prior included, by the factor that gives `confidence`."""
    priors = np.zeros_like(weights)
    priors[problem.evidence.shape[2] :: 2] = problem.log_priors
    low, high = 0.1, 10.0
    for _ in range(12):
        factor = (low * high) ** 0.5
        scaled: Array = factor * (weights + priors) - priors
        low, high = (factor, high) if _confidence(problem, scaled) < confidence else (low, factor)
    return scaled


def _log_loss(problem: _Problem, weights: Array) -> tuple[float, Array]:
    examples, classes, shared = problem.evidence.shape
    scores = (problem.evidence.reshape(-1, shared) @ weights[:shared]).reshape(examples, classes)
    scores += problem.log_priors + problem.per_class @ weights[shared:].reshape(classes, 2).T
    scores = scores.T.copy()  # numpy is slow at reducing many short rows
    scores -= scores.max(axis=0)
    odds = np.exp(scores)
    totals = odds.sum(axis=0)
    loss = np.log(totals).sum() - scores[problem.columns, np.arange(examples)].sum()
    return loss, (odds / totals).T


def _derivatives(problem: _Problem, probabilities: Array) -> tuple[Array, Array]:
    """The log-loss's gradient and Hessian, by blocks: shared weights, then each class's two."""
    evidence, per_class = problem.evidence, problem.per_class
    examples, classes, shared = evidence.shape
    errors = probabilities.copy()
    errors[np.arange(examples), problem.columns] -= 1
    gradient = np.append(errors.ravel() @ evidence.reshape(-1, shared), errors.T @ per_class)

    centred = evidence - probabilities[:, None, :] @ evidence
    scaled = centred * probabilities[:, :, None]
    among_shared = scaled.reshape(-1, shared).T @ centred.reshape(-1, shared)
    across = (per_class.T @ scaled.transpose(1, 0, 2)).reshape(2 * classes, shared)
    spread = (probabilities[:, :, None] * per_class[:, None, :]).reshape(examples, 2 * classes)
    same_class = np.kron(np.eye(classes), np.ones((2, 2)))
    among_classes = np.tile(spread.T @ per_class, classes) * same_class - spread.T @ spread
    return gradient, np.block([[among_shared, across.T], [across, among_classes]])
