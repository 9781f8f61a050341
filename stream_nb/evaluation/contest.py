"""What gets judged: batches of messages, and the sides that answer them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from stream_nb import terminal
from stream_nb.content import Content
from stream_nb.core.model import Results
from stream_nb.core.steps import SCORE
from stream_nb.evaluation.answers import Answers, Array
from stream_nb.labels import Label


class Batch(NamedTuple):
    """Messages in columns. One whose truth is None is answered but not judged."""

    contents: Sequence[Content]
    truths: Sequence[Label | None]
    times_ms: Sequence[int | None]
    ids: Sequence[str | None]
    sources: Sequence[str] = ()  # on a topic
    fold: int = 0


class Script(NamedTuple):
    """Steps for a model, in the columns that `Model.run` takes."""

    contents: Sequence[Content]
    actions: Sequence[int]
    labels: Sequence[Label | None]

    @classmethod
    def of(cls, steps: Sequence[tuple[Content, int, Label | None]]) -> "Script":
        return cls(*zip(*steps, strict=True)) if steps else cls((), (), ())

    def part(self, start: int, end: int | None) -> "Script":
        return Script(self.contents[start:end], self.actions[start:end], self.labels[start:end])

    @property
    def scored(self) -> Array:
        return np.flatnonzero(np.frombuffer(bytes(self.actions), np.uint8) & SCORE)


class Classifier(Protocol):
    """A `Model`, or another library's behind the same method."""

    def run(self, contents: Sequence[Any], actions: Any, labels: Sequence[Any] = ()) -> Results: ...


Play = Callable[[Classifier, Script], Answers]


def play(model: Classifier, script: Script) -> Answers:
    """The answers to a script's SCORE steps. Like a scorer, one class alone gives none."""
    results, rows = model.run(*script), script.scored
    classes, trained = list(map(str, results.labels)), results.trained[rows]
    probabilities = results.probabilities[rows].reshape(len(rows), len(classes))
    return Answers(
        classes, probabilities * trained[:, None], np.where(trained, results.choices[rows], -1)
    )


class Side(Protocol):
    def answer(self, batch: Batch, play: Play) -> Answers:
        """Answer each message of the next batch, and learn whatever is due, through `play`."""


class ModelSide(Side, Protocol):
    @property
    def model(self) -> Classifier: ...


@dataclass
class Contest:
    """A report runs it twice, so batches and sides are made afresh on each call."""

    title: str
    batches: Callable[[], Iterable[Batch]]
    sides: list[tuple[str, Callable[[], Side]]]  # named: ours, then any that it is compared with
    explainer: Callable[[], ModelSide]  # the first side, or a stand-in if that has no model
    in_order: bool = True  # batches follow the messages' own order
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # for the JSON result


def with_progress(batches: Iterable[Batch], messages: int) -> Iterator[Batch]:
    with terminal.progress("Evaluating", messages) as advance:
        for batch in batches:
            yield batch
            advance(len(batch.contents))


def changes_note(name: str, differences: Mapping[str, str]) -> str:
    listed = ", ".join(f"{key} {change}" for key, change in differences.items())
    return f"{name} changes {listed or 'no setting that is compared'}."
