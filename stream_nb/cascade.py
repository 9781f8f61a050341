"""A classifier that passes the messages it cannot answer to a slow teacher, such as an LLM."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from stream_nb.content import text_of
from stream_nb.core import Results
from stream_nb.errors import BadRecord
from stream_nb.labels import Label
from stream_nb.settings import SPOT_CHECKS

if TYPE_CHECKING:
    from stream_nb.classifier import TextClassifier

DEFAULT_PRECISION = 0.9
REMEMBERED = 10_000  # how many of the teacher's latest answers are kept, by text


def to_ask(results: Results, names: Sequence[str], spot_checks: float) -> NDArray[np.bool_]:
    """Choose the messages that got no answer, and a share of the rest as spot checks.

    Spot checks are drawn by a hash of each message's unique name, so every process draws the same.
    """
    draws = np.fromiter((crc32(name.encode()) for name in names), np.uint32, len(names))
    draws *= np.uint32(0x9E3779B1)  # so that names such as 1, 2, 3 get well-scattered hashes
    is_drawn = (draws < spot_checks * 2**32) & ~results.recalled
    return np.asarray(~results.trained | (results.choices < 0) | is_drawn)


class Cascade:
    """Answers with a classifier where it is sure, and otherwise asks a teacher and learns from it.

    The teacher is any function from a text to a label, or to None if no class fits. A classifier
    with no `precision` setting has it set to 0.9. `calls` counts the calls to the teacher.

    >>> from stream_nb import TextClassifier
    >>> cascade = Cascade(TextClassifier(), lambda text: "spam" if "prize" in text else "ham")
    >>> cascade.predict_many(["win a prize", "lunch?", "win a prize"]), cascade.calls
    (['spam', 'ham', 'spam'], 2)
    """

    def __init__(
        self,
        classifier: TextClassifier,
        teacher: Callable[[str], Label | None],
        spot_checks: float = SPOT_CHECKS,
    ) -> None:
        if not 0 <= spot_checks <= 1:
            raise ValueError(f"spot_checks is a share from 0 to 1, got {spot_checks}")
        self.classifier, self.teacher, self.spot_checks = classifier, teacher, spot_checks
        self.calls = self._messages = 0
        self._answer_to = lru_cache(REMEMBERED)(self._call)
        if classifier.settings.precision is None:
            classifier.mutate({"precision": DEFAULT_PRECISION})

    def predict_one(self, x: Any) -> Label | None:
        """Return the label of a message. An error from the teacher is passed on."""
        from stream_nb.frames import as_content

        classifier, self._messages = self.classifier, self._messages + 1
        content = as_content(x, classifier.settings)
        results, text = classifier.model.score([content]), text_of(content)
        own = results.answers[0]
        if not (to_ask(results, [str(self._messages)], self.spot_checks)[0] and text.strip()):
            return own
        calls = self.calls
        if (answer := self._answer_to(text)) is None:
            return None
        try:
            label = classifier.class_of(answer)
            if self.calls > calls:  # a remembered answer has been learned already
                classifier.learn_one(content, label)
        except BadRecord:  # the answer is not one of the classes that the settings allow
            return own
        return label

    def predict_many(self, X: Iterable[Any]) -> list[Label | None]:
        """Label messages in order, so that each answer of the teacher helps with the next."""
        from stream_nb.frames import as_contents

        return list(map(self.predict_one, as_contents(X, self.classifier.settings)))

    def _call(self, text: str) -> Label | None:
        self.calls += 1
        return self.teacher(text)
