"""Schedules for evaluating a model on a file.

The model learns each label after it is tested on the message, or never, or by cross-validation.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple

from stream_nb.content import Content
from stream_nb.core import Steps
from stream_nb.errors import BadFile
from stream_nb.evaluation.run import Classifier, MessageBatch, Schedule
from stream_nb.labels import Label


class Delay(NamedTuple):
    """How long after its message a label comes."""

    amount: int
    in_ms: bool = False  # milliseconds by the rows' `ts`, rather than a number of messages

    def __str__(self) -> str:
        return f"{self.amount / 1000:g} s" if self.in_ms else f"{self.amount:,} messages"


class Immediate(Schedule):
    """Learns each label as soon as its message has been tested."""

    def steps(self, batch: MessageBatch) -> Iterator[Steps]:
        yield Steps.learning(batch.contents, batch.truths, scored=True)


class Delayed(Schedule):
    """Learns each message's label only once `delay` has passed, in time or in later messages."""

    def __init__(self, model: Classifier, delay: Delay) -> None:
        self.model, self._delay, self._seen = model, delay, 0
        self._coming: list[tuple[int, int, Content, Label | None]] = []

    def steps(self, batch: MessageBatch) -> Iterator[Steps]:
        steps = Steps()
        for content, truth, time_ms in zip(
            batch.contents, batch.truths, batch.times_ms, strict=True
        ):
            self._seen += 1
            now = time_ms if self._delay.in_ms else self._seen
            if now is None:
                raise BadFile(
                    f"a delay in time needs a valid ts in every row, and example {self._seen:,} "
                    "has none; give --delay as a number of messages"
                )
            while self._coming and self._coming[0][0] <= now:
                _, _, earlier, label = heapq.heappop(self._coming)
                steps.learn(earlier, label)
            steps.score(content)
            heapq.heappush(self._coming, (now + self._delay.amount, self._seen, content, truth))
        yield steps


class Folds:
    """Splits examples for cross-validation, dealing each class's examples to the folds in turn.

    Copies of a text go to one fold, so that none is learned while another is tested.
    """

    def __init__(self, examples: Iterable[MessageBatch], count: int) -> None:
        self._examples, self._count = examples, count

    def held_out(self) -> Iterator[MessageBatch]:
        for fold in range(self._count):
            yield from self.part(fold, inside=True)

    def part(self, fold: int, inside: bool) -> Iterator[MessageBatch]:
        """Yield the examples in a fold, or with `inside` false those in all the other folds."""
        dealt: Counter[Label | None] = Counter()
        folds: dict[int, int] = {}  # by the hash of a text
        for batch in self._examples:
            wanted = []
            for key, truth in zip(map(hash, batch.contents), batch.truths, strict=True):
                if key not in folds:
                    folds[key] = dealt[truth] % self._count
                    dealt[truth] += 1
                wanted.append((folds[key] == fold) == inside)
            if any(wanted):
                columns: Any = (list(compress(column, wanted)) for column in batch[:4])
                yield MessageBatch(*columns)._replace(fold=fold)


class CrossValidated(Schedule):
    """Answers each fold with a new model that has learned all the other folds."""

    def __init__(self, new_model: Callable[[], Classifier], folds: Folds) -> None:
        self._new_model, self._folds, self._fold = new_model, folds, -1
        self.model = new_model()

    def steps(self, batch: MessageBatch) -> Iterator[Steps]:
        if batch.fold != self._fold:
            self._fold, self.model = batch.fold, self._new_model()
            for others in self._folds.part(batch.fold, inside=False):
                yield Steps.learning(others.contents, others.truths)
        yield Steps.scoring(batch.contents)
