"""The second pass: a model that scores each message when it came, and learns between them."""

from collections.abc import Iterable, Iterator

from consumers.replay.tape import REFIT, SWITCH, Step, is_full
from stream_nb.content import Content, text_of
from stream_nb.core.model import Model
from stream_nb.core.steps import SCORE
from stream_nb.evaluation.answers import Answers, joined
from stream_nb.evaluation.contest import Batch, Classifier, Play, Script
from stream_nb.settings import ModelSettings


class Player:
    def __init__(
        self, model: Classifier, steps: Iterator[Step], switches: Iterable[ModelSettings]
    ) -> None:
        self.model, self._steps, self._switches = model, steps, iter(switches)
        self._next, self._scored = next(steps, None), 0

    def answer(self, batch: Batch, play: Play) -> Answers:
        parts, chars = [], 0
        script: list[tuple[Content, int, str | None]] = []
        for _, content, action, label in self._interleaved(batch):
            if action >= 0:
                script.append((content, action, label))
                chars += len(text_of(content))
            if action < 0 or is_full(script, chars):
                parts.append(play(self.model, Script.of(script)))
                script, chars = [], 0
                self._attend(action)
        return joined([*parts, play(self.model, Script.of(script))])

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
