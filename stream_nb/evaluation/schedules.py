"""When a model learns a file's labels: after each is tested, never, or from the other folds."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple, TypeVar

from stream_nb.content import Content
from stream_nb.core.steps import LEARN, SCORE
from stream_nb.errors import BadFile
from stream_nb.evaluation.answers import Answers
from stream_nb.evaluation.contest import Batch, Classifier, Play, Script
from stream_nb.labels import Label

T = TypeVar("T")


class Delay(NamedTuple):
    """How long after its message a label comes."""

    amount: int
    in_ms: bool = False  # by the rows' `ts`; or else in messages

    def __str__(self) -> str:
        return f"{self.amount / 1000:g} s" if self.in_ms else f"{self.amount:,} messages"


class Fixed:
    def __init__(self, model: Classifier) -> None:
        self.model = model

    def answer(self, batch: Batch, play: Play) -> Answers:
        return play(self.model, Script(batch.contents, [SCORE] * len(batch.contents), ()))


class Immediate:
    def __init__(self, model: Classifier) -> None:
        self.model = model

    def answer(self, batch: Batch, play: Play) -> Answers:
        actions = [SCORE | LEARN] * len(batch.contents)
        return play(self.model, Script(batch.contents, actions, batch.truths))


class Delayed:
    """A label is learned just before the first message that is at least `delay` after its own."""

    def __init__(self, model: Classifier, delay: Delay) -> None:
        self.model, self._delay, self._seen = model, delay, 0
        self._coming: list[tuple[int, int, Content, Label | None]] = []

    def answer(self, batch: Batch, play: Play) -> Answers:
        steps: list[tuple[Content, int, Label | None]] = []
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
                steps.append((earlier, LEARN, label))
            steps.append((content, SCORE, None))
            heapq.heappush(self._coming, (now + self._delay.amount, self._seen, content, truth))
        return play(self.model, Script.of(steps))


class Folds:
    """Each class's examples are dealt to the folds in turn."""

    def __init__(self, examples: Iterable[Batch], count: int) -> None:
        self._examples, self._count = examples, count

    def held_out(self) -> Iterator[Batch]:
        for fold in range(self._count):
            yield from self.part(fold, inside=True)

    def part(self, fold: int, inside: bool) -> Iterator[Batch]:
        dealt: Counter[Label | None] = Counter()
        for batch in self._examples:
            wanted = []
            for truth in batch.truths:
                wanted.append((dealt[truth] % self._count == fold) == inside)
                dealt[truth] += 1
            if any(wanted):
                yield Batch(
                    _kept(batch.contents, wanted),
                    _kept(batch.truths, wanted),
                    _kept(batch.times_ms, wanted),
                    _kept(batch.ids, wanted),
                    fold=fold,
                )


class CrossValidated:
    def __init__(self, new_model: Callable[[], Classifier], folds: Folds) -> None:
        self._new_model, self._folds, self._fold = new_model, folds, -1
        self.model = new_model()

    def answer(self, batch: Batch, play: Play) -> Answers:
        if batch.fold != self._fold:
            self._fold, self.model = batch.fold, self._new_model()
            for others in self._folds.part(batch.fold, inside=False):
                self.model.run(others.contents, LEARN, others.truths)
        return Fixed(self.model).answer(batch, play)


def _kept(column: Sequence[T], wanted: list[bool]) -> list[T]:
    return list(compress(column, wanted))
