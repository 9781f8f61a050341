"""Logistic regression that picks each example's true class from a few candidate classes.

    score = shared weights · evidence + the class's bias + the class's slope × the example's length

`evidence` is a vector of inputs for one example and candidate. All the weights are kept in one
vector: the shared ones, then the biases, then the slopes. The fit never builds the full Hessian,
which grows with the square of the number of classes, so a thousand cost little more than ten.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.core.jit import Array

_MAX_STEPS = 25
_MAX_HALVINGS = 20
_MAX_DIRECTIONS = 20  # conjugate-gradient iterations for each Newton step
_RESIDUAL = 0.1  # conjugate gradients stop when the squared residual shrinks by this factor
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 0.1, 0.0005  # the least gain in log-loss worth a step


class Problem(NamedTuple):
    """The data to fit. Each example has a few candidate classes, and the first is its true one."""

    evidence: Array  # [candidate, example, input]; each input has a weight that all classes share
    classes: Array  # [candidate, example]: the index of the candidate's class
    offsets: Array  # [candidate, example]: the fixed part of the score, which is not fitted
    lengths: Array  # [example]
    n_classes: int

    def split(self, weights: Array) -> tuple[Array, Array, Array]:
        """Return the shared weights, the biases and the slopes."""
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
        """Turn a gradient with respect to the scores into one with respect to the weights."""
        flat = by_score.ravel().astype(self.evidence.dtype)
        shared = flat @ self.evidence.reshape(len(flat), self.evidence.shape[2])
        return np.append(shared, self.by_class(by_score, by_score * self.lengths))

    def by_class(self, *tables: Array) -> list[Array]:
        return [np.bincount(self.classes.ravel(), t.ravel(), self.n_classes) for t in tables]


class Pull(NamedTuple):
    """A penalty matrix or Hessian: dense for the weights that all classes share, else diagonal."""

    shared: Array  # the square matrix for the weights that all classes share
    by_class: Array  # the diagonal for the classes' biases, and then for their slopes

    def times(self, weights: Array) -> Array:
        size = len(self.shared)
        return np.append(self.shared @ weights[:size], self.by_class * weights[size:])

    def solve(self, values: Array) -> Array:
        size = len(self.shared)
        return np.append(np.linalg.solve(self.shared, values[:size]), values[size:] / self.by_class)


def minimise(problem: Problem, centre: Array, pull: Pull, floors: Array) -> Array:
    """Find the weights, none below its floor, that minimise log-loss + pull × (w - centre)² / 2.

    Newton's method starts at `centre`, not at the last fit, so the same data gives the same result.
    """

    def assess(weights: Array) -> tuple[float, Array]:
        logs, moved = problem.log_probabilities(weights), weights - centre
        return moved @ pull.times(moved) / 2 - logs[0].sum(), np.exp(logs)

    weights = np.maximum(centre, floors)
    loss, probabilities = assess(weights)
    for taken in range(_MAX_STEPS):
        errors = probabilities.copy()
        errors[0] -= 1
        gradient = problem.gradient(errors) + pull.times(weights - centre)
        free = (weights > floors) | (gradient < 0)
        step = _newton_step(problem, probabilities, pull, gradient, free)
        # Always try one step, or a model updated a few examples at a time would never move.
        if taken and gradient @ step < _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * loss:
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
    problem: Problem, probabilities: Array, pull: Pull, gradient: Array, free: Array
) -> Array:
    """Solve Hessian × step = gradient for the `free` weights, by conjugate gradients."""
    shared, by_class = curvature(problem, probabilities, pull)
    coupled = np.outer(free[: len(shared)], free[: len(shared)]) | np.eye(len(shared), dtype=bool)
    roughly_solve = Pull(shared * coupled, by_class).solve
    step, residual = np.zeros_like(gradient), gradient * free
    direction = roughly_solve(residual)
    left = first = residual @ direction
    for _ in range(_MAX_DIRECTIONS):
        if left <= _RESIDUAL * first:
            break
        moved = problem.scores(direction)
        moved -= (probabilities * moved).sum(axis=0)
        curved = (problem.gradient(probabilities * moved) + pull.times(direction)) * free
        length = left / (direction @ curved)
        step += length * direction
        residual -= length * curved
        guess = roughly_solve(residual)
        left, before = residual @ guess, left
        direction = guess + left / before * direction
    return step


def curvature(problem: Problem, probabilities: Array, pull: Pull) -> Pull:
    """Return the Hessian of the loss, without the off-diagonal entries of biases and slopes."""
    evidence, shared = problem.evidence, problem.evidence.shape[2]
    single = probabilities.astype(evidence.dtype)
    centred = evidence - np.einsum("ce,cew->ew", single, evidence)
    centred *= np.sqrt(single)[:, :, None]
    # The columns are nearly collinear, so use float64: float32's rounding would swamp the penalty.
    flat = centred.reshape(-1, shared).astype(float)
    variances = probabilities * (1 - probabilities)
    diagonal = np.concatenate(problem.by_class(variances, variances * problem.lengths**2))
    return Pull(flat.T @ flat + pull.shared, diagonal + pull.by_class)
