"""The classifier that programs use. docs/library.md is its guide."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from threading import Lock
from types import MappingProxyType
from typing import Any, Self

from river import base
from river.utils.dataframe import into_frame, to_native_frame, to_native_series

from stream_nb import model_file
from stream_nb.content import Content
from stream_nb.core import Model
from stream_nb.encoder import new_model
from stream_nb.explanation import Explanation, Summary
from stream_nb.files import locked
from stream_nb.frames import as_content, as_contents, as_list, is_frame, is_missing
from stream_nb.labels import Label, check_class_limit, checked, class_for, fold_label
from stream_nb.models import merge_into, with_decisions
from stream_nb.settings import DECISION_SETTINGS, ModelSettings

MessageLike = Content | Mapping[Any, Any]


class TextClassifier(base.Classifier):
    """An online Naive Bayes classifier of raw text. Any thread may call any method at any time.

    >>> clf = TextClassifier()
    >>> clf.learn_one("what a great flight", "positive")
    >>> clf.learn_one("they lost my bag again", "negative")
    >>> clf.predict_one("my bag is lost")
    'negative'

    `preset` is "default" or "textbook", and any model setting in docs/settings.md may follow by
    keyword. For dicts and DataFrames, `on` names the fields that hold text, and `facts` those
    whose whole value is one feature, such as a customer's tier.

    >>> clf = TextClassifier(on=["subject", "body"], facts=["tier"])
    >>> clf.learn_one({"subject": "Help", "body": "It broke", "tier": "gold"}, "urgent")
    >>> clf.learn_one({"subject": "Help", "body": "It broke", "tier": "free"}, "routine")
    >>> clf.predict_one({"subject": "Help me", "tier": "gold"})
    'urgent'

    Each setting is an attribute. Those that act on scores or labels can be changed at any time.

    >>> clf.min_confidence = 0.99
    >>> print(clf.predict_one({"subject": "Help me", "tier": "gold"}))
    None
    """

    def __init__(
        self, preset: str = "default", *, on: str | Sequence[str] = (), **overrides: Any
    ) -> None:
        overrides.setdefault("text_fields", on)
        self._hold(new_model(ModelSettings.of(preset, **overrides)))

    @classmethod
    def around(cls, model: Model) -> Self:
        clf = cls.__new__(cls)
        clf._hold(model)
        return clf

    def _hold(self, model: Model) -> None:
        self.model = model
        # The model's own lock covers only one call. This lock is held across three steps: finding a
        # label's class, checking the limit on classes, and changing the model.
        self._changing = Lock()
        self._meant: dict[Any, Label] = {}  # caches the class of each label in `learn_one`
        self._meant_among = model.classes

    @property
    def settings(self) -> ModelSettings:
        return self.model.settings

    @property
    def classes(self) -> list[Label]:
        """The sorted labels: those learned, plus built-in ones if `starter="sentiment"` is set."""
        return list(self.model.classes)

    @property
    def class_counts(self) -> dict[Label, int]:
        return self.model.class_counts

    @property
    def n_features(self) -> int:
        """The size of the vocabulary, over all groups of features."""
        return self.model.n_features

    def learn_one(self, x: MessageLike, y: Label) -> None:
        model = self.model
        content = x if type(x) is str else as_content(x, model.settings)
        with self._changing:
            if self._meant_among is not model.classes:  # new classes or settings: drop the cache
                self._meant_among, self._meant = model.classes, {}
            if y not in self._meant:
                self._meant |= self._classes_for([y])
            model.learn_one(content, self._meant[y])

    def unlearn_one(self, x: MessageLike, y: Label) -> bool:
        """Take an example back. Return False, changing nothing, if a count would go negative.

        >>> clf = TextClassifier()
        >>> clf.learn_one("win a prize", "ham")
        >>> clf.unlearn_one("win a prize", "ham"), clf.unlearn_one("win a prize", "ham")
        (True, False)
        """
        content = as_content(x, self.settings)
        with self._changing:
            return self.model.unlearn_one(content, self._class_for(y, self.model.classes))

    def predict_one(self, x: MessageLike) -> Label | None:  # type: ignore[override]
        """Return the label, or None if nothing has been learned or the model abstains."""
        return self.model.predict_one(x if type(x) is str else as_content(x, self.settings))

    def predict_proba_one(self, x: MessageLike) -> dict[Label, float]:  # type: ignore[override]
        return self.model.probabilities_one(x if type(x) is str else as_content(x, self.settings))

    def joint_log_likelihood(self, x: MessageLike) -> dict[Label, float]:
        """Return each class's score before normalising."""
        return self.model.log_scores_one(as_content(x, self.settings))

    def explain(self, x: MessageLike) -> Explanation:
        """Return the prior and each feature's share, which sum to `joint_log_likelihood`.

        >>> clf = TextClassifier("textbook")
        >>> clf.learn_many(["win a prize", "see a film"], ["spam", "ham"])
        >>> [(feature.name, round(feature.push, 2)) for feature in clf.explain("a prize").features]
        [('prize', 0.69), ('a', 0.0)]
        """
        return self.model.explain(as_content(x, self.settings))

    def inspect(self, top: int = 10) -> Summary:
        """Return the classes, their priors, and each one's strongest words."""
        return self.model.summarise(top)

    def learn_many(self, X: Any, y: Iterable[Label]) -> None:
        """Learn a list, a column or a DataFrame in order. If any row is bad, none is learned."""
        contents, labels = as_contents(X, self.settings), as_list(y)
        distinct = dict.fromkeys(labels)
        if any(map(is_missing, distinct)):
            raise ValueError(
                f"the label in row {list(map(is_missing, labels)).index(True)} is missing"
            )
        with self._changing:
            meant = self._classes_for(distinct)
            self.model.learn(contents, list(map(meant.__getitem__, labels)))

    def predict_many(self, X: Any) -> Any:
        """Return a list of labels. For a DataFrame, return a Series of the same library."""
        answers = self.model.predict(as_contents(X, self.settings))
        return to_native_series(answers, name=None, like=into_frame(X)) if is_frame(X) else answers

    def predict_proba_many(self, X: Any) -> Any:
        """Return an array with a column for each of `classes`.

        A DataFrame or a pandas Series gives a DataFrame.
        """
        results = self.model.score(as_contents(X, self.settings))
        if not is_frame(X) and not hasattr(X, "iloc"):
            return results.probabilities
        like = into_frame(X if is_frame(X) else X.to_frame())
        return to_native_frame(results.probabilities, like=like, columns=results.labels)

    def merge(self, other: TextClassifier) -> Self:
        """Add all that `other` has learned to this model, and return this model."""
        with self._changing:
            merge_into(self.model, other.model)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file. An existing one is replaced whole, or not at all."""
        model_file.save(self.model, Path(path))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return cls.around(model_file.load(Path(path)))

    @classmethod
    @contextmanager
    def updating(cls, path: str | PathLike[str]) -> Iterator[Self]:
        """Load a model file, and save it when the block ends without an error.

        The file is locked meanwhile, so other updates, such as `train --update`, wait.
        """
        with locked(Path(path)):
            clf = cls.load(path)
            yield clf
            clf.save(path)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": model_file.to_bytes(self.model), "_changing": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._hold(model_file.from_bytes(state["model"], "the copy"))

    def __repr__(self) -> str:
        counts = self.class_counts
        return f"TextClassifier({sum(counts.values())} examples of {list(counts)})"

    def class_of(self, label: Label) -> Label:
        """Return the class that `learn_one` would take a label to mean."""
        return self._classes_for([label])[label]

    def _classes_for(self, labels: Iterable[Any]) -> dict[Any, Label]:
        known, meant = dict.fromkeys(self.model.classes), {}
        for label in labels:
            meant[label] = self._class_for(label, known)
            if meant[label] not in known:
                known[meant[label]] = None
                check_class_limit(known, self.settings)
        return meant

    def _class_for(self, label: Any, known: Iterable[Label]) -> Label:
        plain, settings = checked(label), self.settings
        if not (settings.labels or settings.aliases):
            return plain
        meant = class_for(str(plain), settings, known)
        is_new = meant not in known and fold_label(meant) == fold_label(plain)
        # A new class keeps the label as given, so an int stays an int. The exception is a str
        # when `settings.labels` is set: it takes the spelling in that list.
        return plain if is_new and not (settings.labels and isinstance(plain, str)) else meant

    # The rest is river's estimator interface. river reads constructor arguments back as attributes.

    @property
    def preset(self) -> str:
        return "default" if self.settings.weighted else "textbook"

    @property
    def overrides(self) -> dict[str, Any]:
        changed = ModelSettings.of(self.preset).differences(self.settings).keys() - {"text_fields"}
        return self.settings.model_dump(mode="json", include=set(changed))

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def _mutable_attributes(self) -> set[str]:
        return DECISION_SETTINGS

    def clone(self, new_params: Any = None, include_attributes: bool = False) -> Self:
        """Return an untrained twin of this classifier, or with `include_attributes` a copy."""
        return copy.deepcopy(self) if include_attributes else super().clone(new_params)


def _setting(name: str) -> property:
    def read(clf: TextClassifier) -> Any:
        value = getattr(clf.settings, name)
        if isinstance(value, dict):
            return MappingProxyType(value)  # read-only, as editing it would not change the model
        return list(value) if isinstance(value, tuple) else value  # river's `clone` needs a list

    def change(clf: TextClassifier, value: Any) -> None:
        with clf._changing:
            with_decisions(clf.model, {name: value}, "this classifier")

    return property(read, change)


for _name in ModelSettings.model_fields:
    setattr(TextClassifier, _name, _setting(_name))
TextClassifier.on = _setting("text_fields")  # type: ignore[attr-defined]
