"""A Gaussian Bayes classifier of vectors: a mean for each class, and one shared covariance.

The classifier holds only sums of whole numbers. These are exact, so the order of learning does not
matter, and unlearning an example leaves no trace of it.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from stream_nb.core import in_order
from stream_nb.labels import Label

Table = NDArray[np.float64]

# The covariance is shrunk towards a scaled identity matrix, which counts as this many examples.
_SPHERE_EXAMPLES = 500


class Gaussian:
    """The sums that give each class's mean vector and the covariance that all share.

    >>> gaussian = Gaussian()
    >>> gaussian.add(np.array([[9.0, 1], [7, 0], [0, 8], [1, 9]]), ["x", "x", "y", "y"])
    >>> gaussian.solved().evidence(np.array([[6.0, 2]])).round(1).tolist()
    [[-0.1, -1.2]]
    """

    def __init__(self) -> None:
        self.sizes: dict[Label, int] = {}
        self.sums: dict[Label, Table] = {}
        self.products: Table = np.zeros((1, 1))  # the sum of each vector's outer product
        self._solved: Solved | None = None

    @property
    def classes(self) -> list[Label]:
        return in_order(self.sizes)

    def add(self, vectors: Table, labels: Sequence[Any], sign: int = 1) -> None:
        """Learn examples, or with a `sign` of -1 unlearn them."""
        for vector, label in zip(sign * vectors, labels, strict=True):
            self._add_to_class(label, sign, vector)
        self._add_products(np.dot(sign * vectors.T, vectors))

    def merge(self, other: Gaussian) -> None:
        for label, size in list(other.sizes.items()):
            self._add_to_class(label, size, other.sums[label])
        self._add_products(other.products.copy())

    def keep_only(self, classes: Iterable[Label]) -> None:
        """Drop any class that is not in `classes`."""
        for label in self.sizes.keys() - set(classes):
            self._add_to_class(label, -self.sizes[label], -self.sums[label])
            self._solved = None

    def _add_to_class(self, label: Label, size: int, total: Table) -> None:
        size, total = self.sizes.pop(label, 0) + size, self.sums.pop(label, 0) + total
        if size > 0:
            self.sizes[label], self.sums[label] = size, total

    def _add_products(self, products: Table) -> None:
        out = products if products.size >= self.products.size else None
        self.products = np.add(products, self.products, out) if self.sizes else np.zeros((1, 1))
        self._solved = None

    def solved(self) -> Solved:
        """Return the means and covariance in the form for scoring, cached until the next change."""
        if self._solved is None:
            classes = self.classes
            sizes = np.array([self.sizes[label] for label in classes], np.float64)
            sums = np.array([self.sums[label] for label in classes])
            examples = sizes.sum()
            scatter = self.products.trace() - (sums.sum(axis=0) ** 2).sum() / examples
            variance = max(scatter / max(examples - 1, 1) / sums.shape[1], 1.0)
            factor = self._factor(sums / np.sqrt(sizes)[:, None], _SPHERE_EXAMPLES * variance)
            means = blas.dtrsm(1, factor, (sums / sizes[:, None]).T, lower=True).T
            freedom = examples - len(classes) + _SPHERE_EXAMPLES
            self._solved = Solved(factor, means, sizes, freedom)
        return self._solved

    def _factor(self, scaled_means: Table, sphere: float) -> Table:
        """Return the Cholesky factor of (within-class scatter + `sphere` × identity)."""
        while True:
            scatter = blas.dsyrk(-1, scaled_means.T, 1, self.products.T, lower=True)
            scatter[np.diag_indices_from(scatter)] += sphere
            factor, failed = lapack.dpotrf(scatter, lower=True, overwrite_a=True, clean=False)
            if not failed:
                return np.asarray(factor)
            # Unlearning a vector that was never learned can make the scatter indefinite.
            sphere *= 4


class Solved(NamedTuple):
    """A `Gaussian` ready for scoring. Solving by the Cholesky `factor` whitens a vector."""

    factor: Table
    means: Table  # [class, dimension], already whitened
    sizes: Table
    freedom: float  # the scatter divided by this is the covariance

    def evidence(self, vectors: Table) -> Table:
        """Return scores as [vector, class].

        Vectors are solved one by one, so that rounding does not depend on the rest of the batch.
        """
        points = (blas.dtrsv(self.factor, vector, lower=True) for vector in vectors)
        distances = np.array([((self.means - point) ** 2).sum(axis=1) for point in points])
        return self._evidence(distances, self.sizes)

    def left_out(self, vectors: Table, columns: NDArray[Any]) -> Table:
        """Return the evidence for learned examples, each as if it alone had never been learned.

        Removing an example is a rank-one update of the scatter matrix, so the Sherman–Morrison
        formula gives the new distances. No example may be the only one of its class.
        """
        points = blas.dtrsm(1, self.factor, vectors.T, lower=True).T
        offsets, own = points - self.means[columns], (np.arange(len(columns)), columns)
        distances = _squared(points) - 2 * points @ self.means.T + _squared(self.means).T
        along = (offsets * points).sum(axis=1, keepdims=True) - offsets @ self.means.T
        stretch = self.sizes[columns, None] / (self.sizes[columns, None] - 1)
        distances += stretch * along**2 / np.maximum(1 - stretch * _squared(offsets), 1e-3)
        distances[own] *= stretch[:, 0] ** 2  # without the example, its class's mean is further off
        sizes = np.tile(self.sizes, (len(columns), 1))
        sizes[own] -= 1
        return self._evidence(distances, sizes)

    def _evidence(self, distances: Table, sizes: Table) -> Table:
        """Return log-likelihoods. Distance from a small class counts less: its mean is unsure."""
        return np.asarray(-0.5 * self.freedom * distances * sizes / (sizes + 1))


def _squared(rows: Table) -> Table:
    return np.asarray((rows**2).sum(axis=1, keepdims=True))
