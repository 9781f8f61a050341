"""Logistic regression over candidates: which weights best pick out each example's true class?

A candidate's score is its evidence times weights that all classes share, plus its class's own
bias, plus its class's slope times the example's length. The weights are one vector: the shared
ones, then every class's bias, then every class's slope. No matrix over the classes is ever made,
so a thousand of them cost little more than ten.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_nb.core.jit import Array

_MAX_STEPS = 25
_MAX_HALVINGS = 20
_MAX_DIRECTIONS = 20  # of conjugate gradients, in one step
_RESIDUAL = 0.1  # of the first, at which a step is near enough to Newton's
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 0.1, 0.0005  # of the summed log-loss


class Problem(NamedTuple):
    """An example's first candidate is its true class."""

    evidence: Array  # [candidate, example, shared weight]
    classes: Array  # [candidate, example]
    offsets: Array  # [candidate, example]: the part of the score that has no weight
    lengths: Array  # [example]
    n_classes: int

    def split(self, weights: Array) -> tuple[Array, Array, Array]:
        """The shared weights, the biases and the slopes."""
        shared, classes = self.evidence.shape[2], self.n_classes
        return weights[:shared], weights[shared:-classes], weights[-classes:]

    def log_probabilities(self, weights: Array) -> Array:
        scores: Array = self.scores(weights) + self.offsets
        scores -= scores.max(axis=0)
        scores -= np.log(np.exp(scores).sum(axis=0))
        return scores

    def scores(self, weights: Array) -> Array:
        shared, biases, slopes = self.split(weights)
        weighed = self.evidence.reshape(-1, len(shared)) @ shared.astype(self.evidence.dtype)
        own: Array = biases[self.classes] + slopes[self.classes] * self.lengths
        own += weighed.reshape(own.shape)
        return own

    def gradient(self, by_score: Array) -> Array:
        """Turn a derivative by each candidate's score into one by each weight."""
        flat = by_score.ravel().astype(self.evidence.dtype)
        shared = flat @ self.evidence.reshape(len(flat), -1)
        return np.append(shared, self.by_class(by_score, by_score * self.lengths))

    def by_class(self, *tables: Array) -> list[Array]:
        return [np.bincount(self.classes.ravel(), t.ravel(), self.n_classes) for t in tables]


def minimise(problem: Problem, defaults: Array, pulls: Array, floors: Array) -> Array:
    """The weights, none below its floor, that minimise log-loss + Σ pull × (w - default)² / 2.

    Newton's method always starts from the defaults, so the result depends on the data alone.
    """

    def assess(weights: Array) -> tuple[float, Array]:
        logs = problem.log_probabilities(weights)
        return pulls @ (weights - defaults) ** 2 / 2 - logs[0].sum(), np.exp(logs)

    weights = defaults
    loss, probabilities = assess(weights)
    for _ in range(_MAX_STEPS):
        errors = probabilities.copy()
        errors[0] -= 1
        gradient = problem.gradient(errors) + pulls * (weights - defaults)
        free = (weights > floors) | (gradient < 0)
        step = _newton_step(problem, probabilities, pulls, gradient, free)
        if gradient @ step < _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * loss:
            break
        for halvings in range(_MAX_HALVINGS):
            tried = np.maximum(weights - step / 2**halvings, floors)
            tried_loss, tried_probabilities = assess(tried)
            if tried_loss < loss:
                weights, loss, probabilities = tried, tried_loss, tried_probabilities
                break
        else:
            break
    return weights


def _newton_step(
    problem: Problem, probabilities: Array, pulls: Array, gradient: Array, free: Array
) -> Array:
    """Solve Hessian × step = gradient for the `free` weights, by conjugate gradients."""
    roughly_solve = _preconditioner(problem, probabilities, pulls, free)
    step, residual = np.zeros_like(gradient), gradient * free
    direction = roughly_solve(residual)
    left = first = residual @ direction
    for _ in range(_MAX_DIRECTIONS):
        if left <= _RESIDUAL * first:
            break
        moved = problem.scores(direction)
        moved -= (probabilities * moved).sum(axis=0)
        curved = (problem.gradient(probabilities * moved) + pulls * direction) * free
        length = left / (direction @ curved)
        step += length * direction
        residual -= length * curved
        guess = roughly_solve(residual)
        left, before = residual @ guess, left
        direction = guess + left / before * direction
    return step


def _preconditioner(
    problem: Problem, probabilities: Array, pulls: Array, free: Array
) -> Callable[[Array], Array]:
    """The Hessian's inverse, were the shared weights all that bore on each other."""
    evidence, shared = problem.evidence, problem.evidence.shape[2]
    single = probabilities.astype(evidence.dtype)
    centred = evidence - np.einsum("ce,cew->ew", single, evidence)
    centred *= np.sqrt(single)[:, :, None]
    # In double precision: the kinds of evidence are so alike that rounding would outweigh the pull.
    flat = centred.reshape(-1, shared).astype(float)
    among_shared = flat.T @ flat * np.outer(free[:shared], free[:shared])
    inverse = np.linalg.inv(among_shared + np.diag(pulls[:shared]))
    variances = probabilities * (1 - probabilities)
    diagonal = np.concatenate(problem.by_class(variances, variances * problem.lengths**2))
    diagonal += pulls[shared:]
    return lambda residual: np.append(inverse @ residual[:shared], residual[shared:] / diagonal)
