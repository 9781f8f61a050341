"""river's `BagOfWords | MultinomialNB` behind `Model.run`, to compare with."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_nb.content import text_of
from stream_nb.core.model import Results, in_order
from stream_nb.core.steps import LEARN, SCORE, UNLEARN
from stream_nb.labels import Label


class RiverModel:
    def __init__(self) -> None:
        from river import feature_extraction, naive_bayes

        self._words: Any = feature_extraction.BagOfWords()
        self._bayes: Any = naive_bayes.MultinomialNB()

    def run(self, contents: Sequence[Any], actions: Any, labels: Sequence[Any] = ()) -> Results:
        texts, bayes = list(map(text_of, contents)), self._bayes
        every = in_order({*bayes.class_counts, *labels} - {None})
        out, choices = np.zeros((len(texts), len(every))), np.full(len(texts), -1)
        for at, action in enumerate(np.full(len(texts), actions).tolist()):
            words = self._words.transform_one(texts[at])
            if action & SCORE and len(bayes.class_counts) > 1:
                # With no word learned yet, river would divide by zero for any that it is given.
                found = bayes.predict_proba_one(words if bayes.feature_counts else {})
                out[at] = [found.get(label, 0.0) for label in every]
                choices[at] = every.index(max(found, key=found.get))
            if action & LEARN:
                bayes.learn_one(words, labels[at])
            elif action & UNLEARN:
                self._unlearn(words, labels[at])
        return Results(every, out, choices, choices >= 0)

    def _unlearn(self, words: dict[str, int], label: Label) -> None:
        """river cannot, so this takes back what its `learn_one` added."""
        bayes = self._bayes
        bayes.class_counts -= Counter({label: 1})
        bayes.class_totals -= Counter({label: sum(words.values())})
        for word, count in words.items():
            bayes.feature_counts[word] -= Counter({label: count})
            if not bayes.feature_counts[word]:
                del bayes.feature_counts[word]
