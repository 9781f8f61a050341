"""The model's arrays, and the upkeep that compiled steps stop and ask for."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_nb.content import Content
from stream_nb.core import steps, weights
from stream_nb.core.batch import Results as Results
from stream_nb.core.batch import Steps
from stream_nb.core.batch import in_order as in_order
from stream_nb.core.counts import KEY_COLUMNS, Counts
from stream_nb.core.features import GROUPS
from stream_nb.core.featurizer import WORKSPACE, Featurizer
from stream_nb.core.jit import Array, entry, pack
from stream_nb.core.names import Names
from stream_nb.core.sample import GONE, Sample
from stream_nb.core.scoring import Scoring, evidence_of_each
from stream_nb.core.steps import LEARN, NOT_THERE, RAW, SCORE, UNLEARN, run_one
from stream_nb.fitted import Weights
from stream_nb.labels import Label
from stream_nb.settings import ModelSettings, fold_label

_NO_SCORES = np.zeros(0)
_KEPT_BY_EVICTION = 0.9
_CHANGE_BETWEEN_FITS = 1 / 6


class Model:
    def __init__(self, settings: ModelSettings, fits_itself: bool = True) -> None:
        self.settings = settings
        self.featurizer = Featurizer(settings)
        self.weights: Weights | None = None
        self.state = steps.new_state()
        self.state["max_features"] = settings.max_features
        self.let_fit_itself(fits_itself)
        nothing = np.zeros(0)
        self.install([], Counts.empty(nothing, 0), Names.of(nothing, nothing), Sample.empty())

    def install(self, classes: list[Label], counts: Counts, names: Names, sample: Sample) -> None:
        """Take new parts, and derive what scoring needs from them and from the settings."""
        settings = self.settings
        scoring = Scoring.new(
            len(classes), settings.alpha, settings.weighted, settings.min_confidence
        )
        scoring.weights[:] = weights.DEFAULT_WEIGHTS if settings.weighted else (1, 0, 0, 0)
        columns = {label: column for column, label in enumerate(classes)}
        if self.weights:
            scoring.weights[1:GROUPS] = self.weights.groups
            for label, bias, slope in self.weights.classes:
                if label in columns:
                    scoring.classes[["bias", "slope"]][columns[label]] = bias, slope
        scoring.classes["label_hash"] = [zlib.crc32(str(label).encode()) for label in classes]
        scoring.classes["threshold"] = _by_class(settings.thresholds, classes)
        if settings.priors == "equal":
            scoring.classes["fixed_prior"] = 1 / max(len(classes), 1)
        elif isinstance(settings.priors, dict):
            total = round(sum(settings.priors.values()), 9)
            scoring.classes["fixed_prior"] = _by_class(settings.priors, classes) / max(total, 1)
            scoring.state["unfixed_share"] = max(1 - total, 0)
        self.state["fitted"] = self.weights is not None
        self.classes, self.columns = classes, columns
        recipe = self.featurizer.recipe
        self._use(steps.Arrays(recipe, WORKSPACE, counts, scoring, names, sample, self.state))

    def _use(self, arrays: steps.Arrays) -> None:
        self._packed, self.arrays = (pack(arrays), arrays), arrays

    def _reinstall(self) -> None:
        self.install(self.classes, self.arrays.counts, self.arrays.names, self.arrays.sample)

    def step(self, content: Any, action: int, label: Any = None) -> tuple[int, int, Array]:
        """One message. Returns how the step ended, the column chosen or -1, and the scores."""
        data = self.featurizer.encode(content)
        while True:
            out = np.empty(len(self.classes)) if action & SCORE else _NO_SCORES
            column = -1 if label is None else self.columns.get(label, -1)
            packed, _alive = self._packed
            stop, choice, count = run_one.call(packed, data, action, column, out)
            if stop > NOT_THERE:
                self._attend(stop, label, count)
                if stop > steps.EMPTY_CLASS:
                    continue
            return stop, choice, out

    def predict_one(self, content: Content) -> Label | None:
        choice = self.step(content, SCORE)[1]
        return self.classes[choice] if choice >= 0 else None

    def probabilities_one(self, content: Content) -> dict[Label, float]:
        return dict(zip(self.classes, self.step(content, SCORE)[2].tolist(), strict=True))

    def log_scores_one(self, content: Content) -> dict[Label, float]:
        return dict(zip(self.classes, self.step(content, SCORE | RAW)[2].tolist(), strict=True))

    def learn_one(self, content: Content, label: Label) -> None:
        self.step(content, LEARN, label)

    def unlearn_one(self, content: Content, label: Label) -> bool:
        return self.step(content, UNLEARN, label)[0] != NOT_THERE

    def score(self, contents: Sequence[Content]) -> Results:
        return self.run(contents, SCORE)

    def predict(self, contents: Sequence[Content]) -> list[Label | None]:
        return self.score(contents).answers

    def learn(self, contents: Sequence[Content], labels: Sequence[Label]) -> None:
        self.run(Steps.learning(contents, labels))

    def leave_one_out(self, contents: Sequence[Content], labels: Sequence[Label]) -> Results:
        """Score learned examples, each as if it alone had never been learned."""
        self.fit_if_due()
        results = Results.blank(list(self.classes), len(contents))
        columns = np.array([self.columns.get(label, -1) for label in labels], np.int64)
        data = self.featurizer.encode_many(contents)
        steps.leave_out.call(self.arrays, data, columns, *results[1:])
        return results

    @property
    def n_features(self) -> int:
        return self.arrays.counts.size

    @property
    def has_evicted(self) -> bool:
        return bool(self.state["evicted"][0])

    @property
    def fingerprint(self) -> str:
        return self.featurizer.fingerprint

    def run(self, contents: Any, actions: Any = None, labels: Sequence[Any] = ()) -> Results:
        """Many messages in order, with one action for all or one each.

        `labels` has one for each message, or none at all if nothing is learned or unlearned.
        """
        if isinstance(contents, Steps):
            contents, actions, labels = contents.contents, contents.actions, contents.labels
        size, data = len(contents), self.featurizer.encode_many(contents)
        actions = np.full(size, actions, np.uint8)
        every = in_order({*self.classes, *labels} - {None})
        number: dict[Label | None, int] = {label: index for index, label in enumerate(every)}
        number[None] = len(every)
        numbers = np.fromiter(map(number.__getitem__, labels), np.int64, size if labels else 0)
        results = Results.blank(every, size, bool((actions & SCORE).any()))
        index = at = 0
        while index < size:
            columns = np.array([self.columns.get(label, -1) for label in every] + [-1], np.int64)
            places = np.array([number[label] for label in self.classes], np.int64)
            batch = steps.Batch(actions, numbers, columns, places, *results[1:])
            stop, index, at, count = steps.run_many.call(self.arrays, data, at, batch, index)
            if stop != steps.DONE:
                self._attend(stop, labels[index] if stop == steps.NEEDS_CLASS else None, count)
        return results

    def _attend(self, stop: int, label: Any, features: int) -> None:
        arrays, counts = self.arrays, self.arrays.counts
        if stop == steps.NEEDS_FIT:
            self.set_weights(self.fit())
        elif stop == steps.NEEDS_CLASS:
            self._set_classes(in_order([*self.classes, label]))
        elif stop == steps.EMPTY_CLASS:
            self._set_classes([c for c in self.classes if counts.examples[self.columns[c]]])
        elif stop == steps.OVER_CAP:
            self._evict()
        elif stop == steps.TABLE_FULL:
            self._use(arrays._replace(counts=counts.enlarged(features)))
        elif stop == steps.NAMES_FULL:
            names = Names.of(*arrays.names.tidied(counts), room=features + 1024)
            self._use(arrays._replace(names=names))
        else:
            sample = Sample.of(*arrays.sample.chosen(), room=features + 16384)
            self._use(arrays._replace(sample=sample))

    def _evict(self) -> None:
        self.arrays.counts.evict(int(self.settings.max_features * _KEPT_BY_EVICTION))
        self.state["evicted"] = True
        self.arrays.scoring.state["stale"] = True

    def _set_classes(self, classes: list[Label]) -> None:
        rows, examples, members, keys = self._laid_out(classes)
        memory = self.arrays.sample.memory._replace(last_column=GONE)
        self.install(
            classes, Counts.of(rows, examples), self.arrays.names, Sample.of(members, keys, memory)
        )
        self.state["changes_to_fit"] = 0

    def _laid_out(self, classes: list[Label]) -> tuple[Array, Array, Array, Array]:
        """The rows, examples, and sample members and keys, with a column for each of `classes`."""
        counts, occupied = self.arrays.counts, self.arrays.counts.occupied()
        moved = np.array([classes.index(c) if c in classes else GONE for c in self.classes], int)
        kept = np.flatnonzero(moved != GONE)
        rows = np.zeros((len(occupied), KEY_COLUMNS + len(classes)), np.uint32)
        rows[:, :KEY_COLUMNS] = occupied[:, :KEY_COLUMNS]
        rows[:, KEY_COLUMNS + moved[kept]] = occupied[:, KEY_COLUMNS + kept]
        examples = np.zeros(len(classes), np.int64)
        examples[moved[kept]] = counts.examples[kept]
        members, keys = self.arrays.sample.held()
        members["column"] = moved[members["column"]]
        return rows, examples, members[members["column"] != GONE], keys

    def merge(self, other: "Model") -> None:
        classes = in_order({*self.classes, *other.classes})
        rows, examples, members, keys = zip(
            self._laid_out(classes), other._laid_out(classes), strict=True
        )
        members[1]["start"] += len(keys[0])
        memory = min(self.arrays.sample.memory, other.arrays.sample.memory)
        logs = zip(self.arrays.names.logged(), other.arrays.names.logged(), strict=True)
        name_keys, name_text = map(np.concatenate, logs)
        self.install(
            classes,
            Counts.of(np.concatenate(rows), examples[0] + examples[1]),
            Names.of(name_keys, name_text),
            Sample.of(np.concatenate(members), np.concatenate(keys), memory),
        )
        self.state["evicted"] |= other.state["evicted"]
        self.state["changes_to_fit"] = 0
        if self.arrays.counts.size > self.settings.max_features:
            self._evict()

    def set_decisions(self, settings: ModelSettings) -> None:
        """Take settings that make the same counts as the present ones."""
        self.settings = settings
        self._reinstall()

    @property
    def class_counts(self) -> dict[Label, int]:
        return dict(zip(self.classes, self.arrays.counts.examples.tolist(), strict=True))

    @property
    def fit_due(self) -> bool:
        return self.settings.weighted and self.state["changes_to_fit"][0] <= 0

    def fit(self) -> Weights:
        if len(self.classes) < 2:
            return Weights(groups=[weights.DEFAULT_WEIGHTS] * (GROUPS - 1))
        arrays = self.arrays
        held = self.weights.confidence if self.weights and arrays.sample.is_closed else None
        groups, classes, confidence = weights.fit(
            arrays.counts, arrays.scoring, arrays.sample, held
        )
        pairs = zip(self.classes, classes.tolist(), strict=True)
        by_class = [(label, bias, slope) for label, (bias, slope) in pairs]
        return Weights(groups=groups.tolist(), classes=by_class, confidence=confidence)

    def let_fit_itself(self, allowed: bool) -> None:
        """A model that follows a journal takes its weights from there instead."""
        self.state["fits_itself"] = allowed and self.settings.weighted

    def fit_if_due(self) -> None:
        if self.fit_due and self.state["fits_itself"][0]:
            self.set_weights(self.fit())

    def set_weights(self, fitted: Weights) -> None:
        self.weights = fitted
        examples = self.arrays.counts.examples.sum()
        self.state["changes_to_fit"] = max(1, int(examples * _CHANGE_BETWEEN_FITS))
        self._reinstall()


def _by_class(values: dict[str, float], classes: list[Label]) -> Array:
    folded = {fold_label(label): value for label, value in values.items()}
    return np.array([folded.get(fold_label(label), 0.0) for label in classes])


@entry.warm_ups.append
def _compile_everything() -> None:
    """Take a tiny model through every `entry`."""
    model = Model(ModelSettings.of(stemming=True, max_features=10))
    model.run(["one example", "and another"], LEARN, ["a", "b"])
    model.step("a third", SCORE)
    keys = model.featurizer.extract("one").features["key"]
    model.arrays.counts.lookup(keys)
    model.arrays.names.tidied(model.arrays.counts)
    evidence_of_each(model.arrays.counts, model.arrays.scoring, keys)
