"""Fitting the few weights that combine the groups' evidence.

Each sampled example is scored as if it had never been learned, which for counts is a
subtraction. The weights then minimise those scores' log-loss, held loosely to their defaults.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.core.features import GROUP_NAMES, TEXTS
from stream_nb.core.jit import Array
from stream_nb.core.scoring import KINDS
from stream_nb.core.steps import Arrays, weigh_sample
from stream_nb.fitted import Weights
from stream_nb.labels import Label
from stream_nb.settings import ModelSettings

# Of each kind of evidence in a group; then of a class's bias and slope.
DEFAULT_WEIGHTS, _PULLS = (0.2, 0.1, 0.1, 0.1, 0.0), (8.0,) * KINDS
_FLOORS, _FLOORS_ON_MISTAKES = (0.05, 0.0, 0.0, 0.0, 0.0), (0.4, 0.0, 0.0, 0.0, 0.0)
_CLASS_PULLS = (2.0, 4.0)
_MIN_EXAMPLES = 20  # with fewer, the defaults stand
_MAX_STEPS = 25
_TOLERANCE = 0.1  # of the summed log-loss


class _Problem(NamedTuple):
    evidence: Array  # [example, class, weight]
    per_class: Array  # [example, 2]: what a class's bias and slope multiply
    log_priors: Array
    columns: Array


def defaults(settings: ModelSettings) -> Weights:
    """Those in force until the first fit, and for any group that a fit does not name."""
    of_group = DEFAULT_WEIGHTS if settings.weighted else (1.0,)
    return Weights(groups=dict.fromkeys(GROUP_NAMES[1:], of_group))


def fit(arrays: Arrays, labels: list[Label], confidence: float | None) -> Weights | None:
    """The best weights for the sample, or None if it is too small.

    A `confidence` is given when feedback is on mistakes alone. That turns the counts against the
    sample, so the likelihoods' weights are held up. It also flattens the counts, which would leave
    a better model less sure of itself, so the scores are scaled to keep that confidence.
    """
    counts, columns = arrays.counts, arrays.scoring.classes["column"]
    members, keys, _ = arrays.sample.chosen()
    # An only example has no class to be scored against.
    members = members[counts.examples[members["column"]] > 1]
    groups = np.setdiff1d(np.flatnonzero(counts.vocabulary), TEXTS)
    evidence: Array = np.zeros((len(members), len(labels), len(groups) * KINDS))
    per_class = np.zeros((len(members), 2))
    weigh_sample.call(arrays, members, keys, groups, evidence, per_class)

    usable = per_class[:, 0] > 0
    if usable.sum() < _MIN_EXAMPLES or len(labels) < 2:
        return None
    evidence = evidence[usable]
    evidence -= evidence[:, :1]  # only differences between classes matter
    log_priors = np.log(counts.examples[columns] / counts.examples[columns].sum())
    truths = arrays.scoring.places[members["column"][usable]]
    problem = _Problem(evidence, per_class[usable], log_priors, truths)
    if confidence is None:
        found = _minimise(problem, _FLOORS)
        confidence = _confidence(problem, found)
    else:
        found = _scaled(problem, _minimise(problem, _FLOORS_ON_MISTAKES), confidence)
    of_groups, of_classes = np.split(found, [evidence.shape[2]])
    names = [GROUP_NAMES[group] for group in groups]
    return Weights(
        groups=dict(zip(names, of_groups.reshape(-1, KINDS).tolist(), strict=True)),
        classes=list(zip(labels, *of_classes.reshape(-1, 2).T.tolist(), strict=True)),
        confidence=confidence,
    )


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
