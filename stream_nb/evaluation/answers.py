"""A side's answers to a batch, and one numbering of the classes for all batches and sides."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.settings import fold_label

Array = NDArray[Any]


class Answers(NamedTuple):
    classes: Sequence[str]
    probabilities: Array  # [message, class]: all zero while the model is untrained
    choices: Array  # [message]: an index into `classes`, or -1 for no answer

    def rows(self, wanted: Array) -> "Answers":
        return Answers(self.classes, self.probabilities[wanted], self.choices[wanted])


class Classes:
    """Numbers classes as they appear, whatever their case and spacing."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers: dict[str, int] = {}

    def numbers(self, labels: Iterable[object]) -> Array:
        """-1 for None."""
        listed = list(labels)
        known = {label: self._number(label) for label in dict.fromkeys(listed)}
        return np.fromiter(map(known.__getitem__, listed), np.int64, len(listed))

    def aligned(self, parts: Sequence[Answers]) -> list[Answers]:
        """The same answers, each with a column for every class so far."""
        aligned = []
        for part, columns in [(part, self.numbers(part.classes)) for part in parts]:
            probabilities = np.zeros((len(part.choices), len(self.names)))
            probabilities[:, columns] = part.probabilities
            aligned.append(Answers(self.names, probabilities, np.append(columns, -1)[part.choices]))
        return aligned

    def _number(self, label: object) -> int:
        if label is None:
            return -1
        number = self._numbers.setdefault(fold_label(label), len(self.names))
        if number == len(self.names):
            self.names.append(str(label))
        return number


def joined(parts: Sequence[Answers]) -> Answers:
    classes, probabilities, choices = zip(*Classes().aligned(parts), strict=True)
    return Answers(classes[0], np.concatenate(probabilities), np.concatenate(choices))
