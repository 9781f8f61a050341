"""Running an evaluation: batches of messages, and one or two classifiers ("candidates")."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from stream_nb import terminal
from stream_nb.content import Content
from stream_nb.core import Results, Steps
from stream_nb.evaluation.comparison import Difference, Pairs
from stream_nb.evaluation.metrics import Answers, Array, Classes, Metrics, Tally, joined
from stream_nb.evaluation.repeats import Repeats
from stream_nb.labels import Label


class MessageBatch(NamedTuple):
    """Messages to evaluate, in columns. One with no true label is answered but not judged."""

    contents: Sequence[Content]
    truths: Sequence[Label | None]
    times_ms: Sequence[int | None]
    ids: Sequence[str | None]
    sources: Sequence[str] = ()  # only for messages from a topic
    fold: int = 0


class Classifier(Protocol):
    """Our `Model`, or another library's classifier behind the same `run` method."""

    def run(self, steps: Steps) -> Results: ...


class Answerer(Protocol):
    """Gives the answers to evaluate, by running a model or by looking up its published labels."""

    def answer(self, batch: MessageBatch) -> Answers: ...


class Schedule:
    """A model with a rule for when it learns the labels. This base class never learns."""

    def __init__(self, model: Classifier) -> None:
        self.model = model

    def steps(self, batch: MessageBatch) -> Iterator[Steps]:
        """Yield steps that score each message once, and that learn the labels that are due.

        The caller must run each `Steps` on `self.model` before asking for the next.
        """
        yield Steps.scoring(batch.contents)

    def answer(self, batch: MessageBatch) -> Answers:
        return joined([_answers(self.model, steps) for steps in self.steps(batch)])


def _answers(model: Classifier, steps: Steps) -> Answers:
    """Run the steps. As in the pipeline, a model with fewer than two classes gives no answer."""
    results, rows = model.run(steps), steps.scored
    classes, trained = list(map(str, results.labels)), results.trained[rows]
    probabilities = results.probabilities[rows].reshape(len(rows), len(classes))
    return Answers(
        classes, probabilities * trained[:, None], np.where(trained, results.choices[rows], -1)
    )


@dataclass
class Evaluation:
    """Messages and classifiers to test, given as functions so they can be made a second time."""

    title: str
    batches: Callable[[], Iterable[MessageBatch]]
    candidates: list[tuple[str, Callable[[], Answerer]]]  # (name, factory): ours, then any rival
    explainer: Callable[[], Schedule]  # makes our model afresh, to explain its mistakes
    in_order: bool = True  # batches follow the messages' own order
    notes: list[str] = field(default_factory=list)
    notes_on: Callable[[Metrics], Iterable[str]] = lambda _: ()  # makes more notes from our metrics
    facts: dict[str, Any] = field(default_factory=dict)  # for the JSON result
    repeats: Repeats | None = None  # if given, texts already learned are left out of the metrics


def with_progress(batches: Iterable[MessageBatch], messages: int) -> Iterator[MessageBatch]:
    with terminal.progress("Evaluating", messages) as advance:
        for batch in batches:
            yield batch
            advance(len(batch.contents))


def changes_note(name: str, differences: Mapping[str, str]) -> str:
    listed = ", ".join(f"{key} {change}" for key, change in differences.items())
    return f"{name} changes {listed or 'no setting that is compared'}."


# An observer gets each batch, its truths as numbers (-1 for none), and each candidate's answers.
Observer = Callable[[MessageBatch, Array, list[Answers]], None]


class Comparison(NamedTuple):
    """A rival classifier's results. `Pairs.__init__` explains `changed`, `fixed` and `broken`."""

    name: str
    metrics: Metrics
    difference: dict[str, Difference]
    changed: int
    fixed: int
    broken: int


class Scorecard(NamedTuple):
    """All that an evaluation found, ready to print."""

    title: str
    name: str
    messages: int
    metrics: Metrics
    against: Comparison | None
    notes: list[str]
    facts: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        found = {"messages": self.messages, "feedback_share": 1.0, **self.facts}
        found |= self.metrics._asdict()
        if self.against:
            against = self.against._asdict()
            found["against"] = against.pop("metrics")._asdict() | against
        return found | {"notes": self.notes}


def evaluate(evaluation: Evaluation, observers: Sequence[Observer] = ()) -> Scorecard:
    names = [name for name, _ in evaluation.candidates]
    candidates = [make() for _, make in evaluation.candidates]
    classes, tallies, pairs, messages = Classes(), [Tally() for _ in candidates], Pairs(), 0
    for batch in evaluation.batches():
        truths = classes.numbers(batch.truths)
        answers = classes.aligned([candidate.answer(batch) for candidate in candidates])
        if evaluation.repeats:
            truths = evaluation.repeats.set_aside(truths, answers[0].choices)
        messages, judged = messages + len(truths), truths >= 0
        for tally, its in zip(tallies, answers, strict=True):
            tally.add(truths[judged], its.rows(judged))
        if len(candidates) > 1:
            pairs.add(truths, answers[0].choices, answers[1].choices)
        for observe in observers:
            observe(batch, truths, answers)

    ours, against = tallies[0].metrics(), None
    if len(candidates) > 1:
        theirs = tallies[1].metrics()
        differences = pairs.differences(ours, theirs)
        against = Comparison(
            names[1], theirs, differences, pairs.changed, pairs.fixed, pairs.broken
        )
    notes = [*evaluation.notes, *evaluation.notes_on(ours)]
    facts = evaluation.facts | ({"repeats": evaluation.repeats.count} if evaluation.repeats else {})
    return Scorecard(evaluation.title, names[0], messages, ours, against, notes, facts)
