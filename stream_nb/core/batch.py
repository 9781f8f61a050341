"""A batch of work for a model (`Steps`), and its answers (`Results`). Neither needs numba."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.content import Content
from stream_nb.labels import Label

# What to do with a message, as bits. A message is scored before it is learned.
SCORE, LEARN, UNLEARN = 1, 2, 4
_ACTIONS = {0: 0, 1: LEARN, -1: UNLEARN}  # the action for each value of `Step.change`


class Step(NamedTuple):
    content: Content
    label: Label | None = None
    scored: bool = False
    change: int = 0  # 1 to learn the example, -1 to unlearn it
    vector: str | None = None  # the example's sentence vector, if one was stored with it


class Steps:
    """Messages to score, learn or unlearn, in order.

    >>> steps = Steps()
    >>> steps.learn("win a prize", "spam")
    >>> steps.score("a prize for you")
    >>> len(steps), steps.scored.tolist()
    (2, [1])
    """

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self.contents: list[Content] = []
        self.labels: list[Label | None] = []
        self.vectors: list[str | None] = []
        self._actions = bytearray()
        for step in steps:
            self.append(step)

    @classmethod
    def scoring(cls, contents: Sequence[Content]) -> Self:
        return cls._of(contents, [None] * len(contents), bytes([SCORE]) * len(contents))

    @classmethod
    def learning(
        cls, contents: Sequence[Content], labels: Sequence[Label | None], scored: bool = False
    ) -> Self:
        """Make steps that learn. With `scored`, each is scored just before it is learned."""
        if len(contents) != len(labels):
            raise ValueError(f"got {len(contents)} texts but {len(labels)} labels")
        return cls._of(contents, labels, bytes([LEARN | SCORE * scored]) * len(contents))

    @classmethod
    def _of(
        cls,
        contents: Sequence[Content],
        labels: Sequence[Label | None],
        actions: Iterable[int],
        vectors: list[str | None] | None = None,
    ) -> Self:
        steps = cls()
        steps.contents, steps.labels = list(contents), list(labels)
        steps.vectors, steps._actions = vectors or [None] * len(contents), bytearray(actions)
        return steps

    def score(self, content: Content) -> None:
        self._add(content, None, SCORE)

    def learn(
        self, content: Content, label: Label | None, scored: bool = False, vector: str | None = None
    ) -> None:
        self._add(content, label, LEARN | SCORE * scored, vector)

    def unlearn(self, content: Content, label: Label | None, vector: str | None = None) -> None:
        self._add(content, label, UNLEARN, vector)

    def append(self, step: Step) -> None:
        self._add(
            step.content, step.label, _ACTIONS[step.change] | SCORE * step.scored, step.vector
        )

    def _add(
        self, content: Content, label: Label | None, action: int, vector: str | None = None
    ) -> None:
        self.contents.append(content)
        self.labels.append(label)
        self.vectors.append(vector)
        self._actions.append(action)

    @property
    def actions(self) -> NDArray[np.uint8]:
        """Return each step's action as bits, for compiled code."""
        return np.array(self._actions, np.uint8)

    @property
    def scored(self) -> NDArray[np.int64]:
        """Return the positions of the steps that score."""
        return np.flatnonzero(self.actions & SCORE)

    def scoring_first(self) -> Self:
        """Return these steps with every example scored before it is learned."""
        actions = self.actions
        actions[actions & LEARN > 0] |= SCORE
        return self._of(self.contents, self.labels, actions.tobytes(), self.vectors)

    def __len__(self) -> int:
        return len(self.contents)

    def __iter__(self) -> Iterator[Step]:
        columns = self.contents, self.labels, self._actions, self.vectors
        for content, label, action, vector in zip(*columns, strict=True):
            change = bool(action & LEARN) - bool(action & UNLEARN)
            yield Step(content, label, bool(action & SCORE), change, vector)

    def __getitem__(self, part: slice) -> Self:
        return self._of(
            self.contents[part], self.labels[part], self._actions[part], self.vectors[part]
        )


class Results(NamedTuple):
    """The model's answers, one row per input step. `choices` is -1 if a step was not scored."""

    labels: list[Label]
    probabilities: NDArray[Any]  # [step, label]
    choices: NDArray[Any]  # an index into `labels`, or -1 for no answer
    trained: NDArray[Any]  # whether the model had at least two classes at that step
    no_evidence: NDArray[Any]  # no feature was known, so the prior answered
    unfamiliar: NDArray[Any]  # the message is unlike the examples of its likeliest class
    too_few_labels: NDArray[Any]  # too few labels so far to tell if `precision` can be met
    low_confidence: NDArray[Any]  # no class reached the confidence that the settings require
    not_unlearned: NDArray[Any]  # the example could not be subtracted: it was not in the counts
    recalled: NDArray[Any]  # this exact text was learned before, so its labels decided the answer

    @classmethod
    def blank(cls, labels: list[Label], size: int, scored: bool = True) -> Results:
        """Make results to fill in. If nothing is `scored`, `probabilities` has no columns."""
        probabilities = np.zeros((size, len(labels) * scored))
        return cls(labels, probabilities, np.full(size, -1), *np.zeros((7, size), bool))

    @property
    def answers(self) -> list[Label | None]:
        """Return the label chosen for each message, or None where the model gave no answer."""
        return list(map([*self.labels, None].__getitem__, self.choices.tolist()))

    def probabilities_of(self, step: int) -> dict[Label, float]:
        return dict(zip(self.labels, self.probabilities[step].tolist(), strict=True))

    @property
    def sureness(self) -> NDArray[Any]:
        """Return each top probability; zero where untrained, without evidence, or unfamiliar."""
        believed = self.trained & ~(self.no_evidence | self.unfamiliar)
        return np.asarray(self.probabilities.max(axis=1, initial=0) * believed)

    def only(self, rows: NDArray[Any]) -> Results:
        return Results(self.labels, *[array[rows] for array in self[1:]])

    def put(self, rows: Sequence[int], part: Results) -> None:
        """Copy other results, which may have fewer classes, into some rows of these."""
        number = {label: column for column, label in enumerate(self.labels)}
        places = np.array([*map(number.__getitem__, part.labels), -1])
        if part.probabilities.size:
            self.probabilities[np.array(rows)[:, None], places[:-1]] = part.probabilities
        self.choices[rows] = places[part.choices]
        for flags, theirs in zip(self[3:], part[3:], strict=True):
            flags[rows] = theirs


def in_order(labels: Iterable[Label]) -> list[Label]:
    """Sort classes, so that no result depends on which came first."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))
