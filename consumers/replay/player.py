"""The second pass: a model that scores each message when it came, and learns between them."""

from collections.abc import Iterable, Iterator

from consumers.replay.tape import REFIT, SWITCH, Step, is_full
from stream_nb.content import text_of
from stream_nb.core import Model, Steps
from stream_nb.core.steps import LEARN, SCORE
from stream_nb.evaluation.run import Batch, Classifier, Schedule
from stream_nb.settings import ModelSettings


class Player(Schedule):
    def __init__(
        self, model: Classifier, steps: Iterator[Step], switches: Iterable[ModelSettings]
    ) -> None:
        self.model, self._steps, self._switches = model, steps, iter(switches)
        self._next, self._scored = next(steps, None), 0

    def steps(self, batch: Batch) -> Iterator[Steps]:
        steps, chars = Steps(), 0
        for _, content, action, label in self._interleaved(batch):
            if action == SCORE:
                steps.score(content)
            elif action >= 0:
                (steps.learn if action == LEARN else steps.unlearn)(content, label)
            chars += len(text_of(content))
            if action < 0 or is_full(steps.contents, chars):
                yield steps
                steps, chars = Steps(), 0
                self._attend(action)
        yield steps

    def _interleaved(self, batch: Batch) -> Iterator[Step]:
        for content in batch.contents:
            yield from self._due()
            yield Step(self._scored, content, SCORE, None)
            self._scored += 1
        yield from self._due()

    def _due(self) -> Iterator[Step]:
        while self._next and self._next.before <= self._scored:
            yield self._next
            self._next = next(self._steps, None)

    def _attend(self, action: int) -> None:
        model = self.model
        if not isinstance(model, Model):
            return
        if action == REFIT and model.settings.weighted:
            model.set_weights(model.fit())
        elif action == SWITCH:
            settings = next(self._switches)
            if model.settings.counts_alike(settings):
                model.set_decisions(settings)
            else:
                self.model = Model(settings)  # the steps that follow teach it every example
