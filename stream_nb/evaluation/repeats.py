"""Finds test texts that the model has already learned, and leaves them out of the metrics."""

from collections.abc import Iterator

import numpy as np

from stream_nb.core import Model, Results, Steps
from stream_nb.evaluation.metrics import Array


class Repeats:
    """Counts the test texts that the model had already learned, and how many it got right."""

    def __init__(self) -> None:
        self.count = self._right = 0
        # For each text scored since the last call of `set_aside`, whether it was already learned.
        self.recalled: list[Array] = []

    def set_aside(self, truths: Array, choices: Array) -> Array:
        """Return the true classes of the messages just scored, with -1 for texts learned before."""
        is_repeat, self.recalled = np.concatenate(self.recalled), []
        self.count += int(is_repeat.sum())
        self._right += int((truths == choices)[is_repeat].sum())
        return np.where(is_repeat, -1, truths)

    def notes(self, judged: int) -> Iterator[str]:
        if self.count:
            yield (
                f"{self.count:,} of the {self.count + judged:,} texts had already been learned "
                f"when they were tested, and {self._right / self.count:.1%} of those got their "
                f"label. The figures are on the other {judged:,}."
            )


class Watched:
    """Wraps a model, and tells `Repeats` whether each scored text had already been learned."""

    def __init__(self, model: Model, repeats: Repeats) -> None:
        self._model, self._repeats = model, repeats
        self._learned: set[int] = set()

    def run(self, steps: Steps) -> Results:
        results = self._model.run(steps)
        recalled = results.recalled.copy()
        # An unweighted model does not mark texts that it learned before, so mark them here.
        if not self._model.settings.weighted:
            for at, step in enumerate(steps):
                recalled[at] = hash(step.content) in self._learned
                if step.change:
                    self._learned.add(hash(step.content))
        self._repeats.recalled.append(recalled[steps.scored])
        return results
