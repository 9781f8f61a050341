"""The classifier that programs use."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Self

from river import base

from stream_nb import model_file
from stream_nb.content import Content, Document
from stream_nb.core import Model
from stream_nb.encoder import new_model
from stream_nb.explanation import Explanation, explain
from stream_nb.inspection import Summary, summarise
from stream_nb.labels import Label, check_class_limit, checked, class_for
from stream_nb.models import merge_into
from stream_nb.settings import ModelSettings, fold_label


class TextClassifier(base.Classifier):
    """An online Naive Bayes classifier of raw text.

    `preset` is "default" or "textbook", and any setting in docs/settings.md may follow by
    keyword. Several threads may predict at once, but not while another learns.

    >>> clf = TextClassifier()
    >>> clf.learn_one("what a great flight", "positive")
    >>> clf.learn_one("they lost my bag again", "negative")
    >>> clf.predict_one("my bag is lost")
    'negative'
    """

    def __init__(self, preset: str = "default", **overrides: Any) -> None:
        self.preset = preset
        # river's `clone` passes these on, and takes any tuple for a nested estimator.
        self.overrides = {k: list(v) if isinstance(v, tuple) else v for k, v in overrides.items()}
        self.model = new_model(ModelSettings.of(preset, **overrides))

    @classmethod
    def around(cls, model: Model) -> Self:
        clf = cls.__new__(cls)
        clf.preset = "default" if model.settings.weighted else "textbook"
        clf.overrides, clf.model = model.settings.model_dump(mode="json"), model
        return clf

    @property
    def settings(self) -> ModelSettings:
        return self.model.settings

    @property
    def classes(self) -> list[Label]:
        """The labels learned, sorted."""
        return list(self.model.classes)

    @property
    def class_counts(self) -> dict[Label, int]:
        return self.model.class_counts

    @property
    def n_features(self) -> int:
        """The size of the vocabulary, over all groups of features."""
        return self.model.n_features

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Content, y: Label) -> None:  # type: ignore[override]
        if y not in self.model.classes:
            y = self._class(y)
            check_class_limit([y, *self.model.classes], self.settings)
        self.model.learn_one(x, y)

    def unlearn_one(self, x: Content, y: Label) -> bool:
        """Take an example back. If the counts cannot hold it, change nothing and return False."""
        return self.model.unlearn_one(x, self._class(y))

    def predict_one(self, x: Content) -> Label | None:  # type: ignore[override]
        """The label to take; None before anything is learned, or below `min_confidence`."""
        return self.model.predict_one(x)

    def predict_proba_one(self, x: Content) -> dict[Label, float]:  # type: ignore[override]
        return self.model.probabilities_one(x)

    def joint_log_likelihood(self, x: Content) -> dict[Label, float]:
        """Each class's score before normalising."""
        return self.model.log_scores_one(x)

    def explain(self, x: Content) -> Explanation:
        """The prior and each feature's share, which sum to `joint_log_likelihood`."""
        return explain(self.model, x)

    def inspect(self, top: int = 10) -> Summary:
        """The classes, their priors, and each one's strongest words."""
        return summarise(self.model, top)

    def learn_many(self, texts: Iterable[Content], labels: Iterable[Label]) -> None:
        """Learn in order. If any text or label is unfit, nothing is learned."""
        contents, given = _as_list(texts), _as_list(labels)
        distinct = dict.fromkeys(given)
        if not set(map(type, distinct)) <= {str, int, bool}:
            _refuse_gaps(given, "label")
        classes: dict[Any, Label] = {}
        for label in distinct:
            classes[label] = self._class(label, classes.values())
            check_class_limit([*classes.values(), *self.model.classes], self.settings)
        if set(map(type, contents)) - {str, Document}:
            _refuse_gaps(contents, "text")
        self.model.learn(contents, list(map(classes.__getitem__, given)))

    def predict_many(self, texts: Iterable[Content]) -> list[Label | None]:
        return self.model.predict(_as_list(texts))

    def predict_proba_many(self, texts: Iterable[Content]) -> Any:
        """An array with a column for each of `classes`; for a pandas Series, a DataFrame."""
        classes, table, *_ = self.model.score(_as_list(texts))
        if hasattr(texts, "iloc"):
            import pandas

            return pandas.DataFrame(table, index=texts.index, columns=classes)  # type: ignore[attr-defined]
        return table

    def merge(self, other: "TextClassifier") -> Self:
        """Add all that `other` has learned to this model, and return this model."""
        merge_into(self.model, other.model)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file. An existing one is replaced whole, or not at all."""
        model_file.save(self.model, Path(path))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return cls.around(model_file.load(Path(path)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": model_file.to_bytes(self.model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, model=model_file.from_bytes(state["model"], "the copy"))

    def __repr__(self) -> str:
        return f"TextClassifier({sum(self.class_counts.values())} examples of {self.classes})"

    def _class(self, label: Any, coming: Iterable[Label] = ()) -> Label:
        plain, settings = checked(label), self.model.settings
        if not (settings.labels or settings.aliases):
            return plain
        known = [*self.model.classes, *coming]
        meant = class_for(str(plain), settings, known)
        is_new = meant not in known and fold_label(meant) == fold_label(plain)
        # A new class keeps the caller's own type, and its spelling unless `labels` gives one.
        return plain if is_new and not (settings.labels and isinstance(plain, str)) else meant


def _refuse_gaps(values: list[Any], name: str) -> None:
    for row, value in enumerate(values):
        if value is None or (str(value) in ("nan", "<NA>") and not isinstance(value, str)):
            raise ValueError(f"the {name} in row {row} is missing")


def _as_list(values: Any) -> list[Any]:
    if isinstance(values, str | bytes) or getattr(values, "columns", None) is not None:
        raise TypeError(f"expected a list or a single column, got {type(values).__name__}")
    if isinstance(values, list):
        return values
    convert = getattr(values, "to_list", None) or getattr(values, "tolist", None)
    return list(convert() if convert else values)
