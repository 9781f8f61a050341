"""What a report needs beyond the figures, gathered while an evaluation runs."""

from array import array
from typing import NamedTuple

import numpy as np

from stream_nb.evaluation.metrics import Answers, Array
from stream_nb.evaluation.run import MessageBatch

THRESHOLDS = 200
_MISTAKES = 10


class Mistake(NamedTuple):
    confidence: float
    number: int  # the message's position in the evaluation, from 0
    id: str | None
    truth: str
    answer: str


class Details:
    """An `Observer` that gathers the data for the plots, and the most confident mistakes."""

    def __init__(self, candidates: int) -> None:
        self.right = [bytearray() for _ in range(candidates)]  # [classifier][judged message]
        self.times_s = array("I")  # each judged message's time, or 0 if it has none
        self.classes: list[str] = []
        # Counts of messages, by [class, whether that class was the truth, bin of its probability].
        self.histogram = np.zeros((0, 2, THRESHOLDS), np.int64)
        self.mistakes: list[Mistake] = []
        self._seen = 0

    def __call__(self, batch: MessageBatch, truths: Array, answers: list[Answers]) -> None:
        judged = np.flatnonzero(truths >= 0)
        for right, its in zip(self.right, answers, strict=True):
            right += (its.choices == truths)[judged].tobytes()
        times_ms = (batch.times_ms[at] or 0 for at in judged.tolist())
        self.times_s.extend(min(max(time_ms // 1000, 0), 2**32 - 1) for time_ms in times_ms)
        self._count_probabilities(truths[judged], answers[0].rows(judged))
        self._keep_worst(batch, truths, answers[0])
        self._seen += len(truths)

    def _count_probabilities(self, truths: Array, answers: Answers) -> None:
        self.classes, columns = list(answers.classes), np.arange(len(answers.classes))
        more = len(columns) - len(self.histogram)
        self.histogram = np.pad(self.histogram, [(0, more), (0, 0), (0, 0)])
        steps = np.minimum((answers.probabilities * THRESHOLDS).astype(int), THRESHOLDS - 1)
        np.add.at(self.histogram, (columns, (truths[:, None] == columns).astype(int), steps), 1)

    def _keep_worst(self, batch: MessageBatch, truths: Array, answers: Answers) -> None:
        names, probabilities, choices = answers
        wrong = np.flatnonzero((truths >= 0) & (choices >= 0) & (choices != truths))
        confidence = probabilities[wrong, choices[wrong]]
        for row in np.argsort(-confidence, kind="stable")[:_MISTAKES]:
            at = int(wrong[row])
            labels = names[truths[at]], names[choices[at]]
            self.mistakes.append(
                Mistake(float(confidence[row]), self._seen + at, batch.ids[at], *labels)
            )
        self.mistakes = sorted(self.mistakes, key=lambda mistake: -mistake.confidence)[:_MISTAKES]
