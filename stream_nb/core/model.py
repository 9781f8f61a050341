"""The model's Python side, which holds the arrays that the compiled code in `steps.py` works on.

It grows the arrays, prunes the counts and refits the weights when the compiled code asks.
"""

import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from stream_nb.content import Content, text_of
from stream_nb.core import explaining, starter, steps, weights
from stream_nb.core.batch import LEARN, SCORE, UNLEARN, Results, Step, Steps, in_order
from stream_nb.core.counts import MAX_COLUMNS, Counts
from stream_nb.core.features import GROUP_NAMES
from stream_nb.core.featurizer import WORKSPACE, Featurizer, borrowed_workspace
from stream_nb.core.jit import Array, entry, native, pack
from stream_nb.core.names import Names
from stream_nb.core.sample import GONE, NO_LIMIT, Memory, Sample
from stream_nb.core.scoring import KINDS, Scores, Scoring, decide_each
from stream_nb.core.steps import LEAVE_OUT, NOT_THERE, Arrays, run_many, run_one
from stream_nb.core.stored import Overview, Stored
from stream_nb.core.threads import Access, in_parts
from stream_nb.explanation import Explanation, Summary
from stream_nb.fitted import Precedent, Weights
from stream_nb.labels import Label, fold_label
from stream_nb.precision import Tracker, TrackRecord, is_bulk
from stream_nb.settings import ModelSettings

_KEPT_BY_EVICTION = 0.9
_CELLS_PER_FEATURE, _MIN_CELLS = 3, 4_000_000  # for `max_cells`, the cap on non-zero counts
_CHANGE_BETWEEN_FITS = 1 / 6
# A message is "unfamiliar" if its likeliest class has seen less than this share of its words, not
# counting stop words. Once there are enough examples, a fitted threshold is used instead.
_FAMILIAR_AT_FIRST = 1 / 3


class Model:
    """Counts of features by class, and the weights that turn them into answers.

    Any mix of calls from threads is safe. Hold `lock` to make several calls act as one.

    >>> model = Model(ModelSettings.of())
    >>> model.learn(["win a prize", "see you at lunch"], ["spam", "ham"])
    >>> model.predict(["a prize for us", "lunch?"])
    ['spam', 'ham']
    """

    def __init__(self, settings: ModelSettings, fits_itself: bool = True) -> None:
        self.settings = settings
        self._access = Access()
        self.lock, self._readers = self._access.lock, self._access.readers
        self.weights: Weights | None = None
        self.classes: list[Label] = []  # sorted, with the starter's classes; never changed in place
        self._columns: dict[Label, int] = {}  # each learned class's column in the counts
        self._precedent: Precedent | None = None  # a summary of past weight fits, from a model file
        self.tracker = Tracker()  # finds the confidence threshold for the `precision` setting
        self._featurizer = Featurizer(settings)
        self._state = steps.new_state()
        self._state["max_features"] = settings.max_features
        self._state["max_cells"] = max(_CELLS_PER_FEATURE * settings.max_features, _MIN_CELLS)
        self.let_fit_itself(fits_itself)
        self.classes, scoring = self._scoring()
        nothing = np.zeros(0)
        self._arrays = Arrays(
            self._featurizer.recipe,
            Counts.empty(),
            scoring,
            Names.of(nothing, nothing),
            Sample.empty(),
            np.zeros(MAX_COLUMNS, np.uint64),
            self._state,
            WORKSPACE,
            Scores.new(scoring),
        )
        self._use()
        self._renew_cut()

    # What the model holds

    @property
    def class_counts(self) -> dict[Label, int]:
        """Return the classes that have been learned, in order, each with its number of examples."""
        with self.lock:
            examples = self._arrays.counts.examples[self._arrays.scoring.classes["column"]]
            pairs = zip(self.classes, examples.tolist(), strict=True)
            return {label: count for label, count in pairs if count}

    @property
    def log_priors(self) -> Array:
        """Return the log prior of each of `classes`."""
        with self.lock:
            steps.refresh_if_stale.call(self._packed)
            return self._arrays.scoring.classes["log_prior"].copy()

    @property
    def n_features(self) -> int:
        with self.lock:
            return self._arrays.counts.n_features

    @property
    def n_examples(self) -> int:
        return int(self._arrays.counts.examples[: self._arrays.scoring.width].sum())

    @property
    def has_evicted(self) -> bool:
        """Tell whether features were ever dropped to fit the cap. Unlearning is then inexact."""
        return bool(self._state["evicted"][0])

    @property
    def only_mistakes(self) -> bool:
        """Tell whether recent examples look like reports of mistakes, and not a fair sample."""
        return self._arrays.sample.is_closed(self.n_examples)

    @property
    def fingerprint(self) -> str:
        """Return a digest that shows whether two installations turn text into the same features."""
        return self._featurizer.fingerprint

    def feature_keys(self, content: Content) -> Array:
        """Return the 64-bit keys of a message's features."""
        return self._featurizer.extract(content).features["key"]

    def new_text(self, content: Content) -> str:
        """Return a message's text without its quoted history and signature."""
        return self._featurizer.new_text(text_of(content))

    def feature_counts(self, keys: Array, classes: Sequence[Label]) -> Array:
        """Return counts as [key, class]. A feature or class that was never learned has zeros."""
        with self.lock:
            columns = np.arange(self._arrays.scoring.width + 1)  # the last is zeros, for index -1
            counts = self._arrays.counts.lookup(keys, columns)
            return counts[:, [self._columns.get(label, -1) for label in classes]]

    # Methods that take one message at a time

    def predict_one(self, content: Content) -> Label | None:
        with self.lock:
            if self.settings.precision:
                choice, sureness, _ = self._judge_one(content)
                self.tracker.saw_one(sureness)
            else:
                choice = self._step(content, SCORE)[1]
            return self.classes[choice] if choice >= 0 else None

    def probabilities_one(self, content: Content) -> dict[Label, float]:
        with self.lock:
            self._step(content, SCORE)
            return dict(zip(self.classes, self._probabilities.tolist()))  # noqa: B905 (for speed)

    def log_scores_one(self, content: Content) -> dict[Label, float]:
        """Return each class's score before normalising."""
        with self.lock:
            self._step(content, SCORE)
            return dict(zip(self.classes, self._arrays.scores.log_scores.tolist(), strict=True))

    def learn_one(self, content: Content, label: Label) -> None:
        with self.lock:
            if self.settings.precision:
                _, sureness, likeliest = self._judge_one(content)
                self._step(content, LEARN, label)
                self.tracker.learned_one(sureness, likeliest == label)
                self._update_if_due()
            else:
                self._step(content, LEARN, label)

    def unlearn_one(self, content: Content, label: Label) -> bool:
        """Unlearn an example. If the counts show it was never learned, return False instead."""
        with self.lock:
            return self._step(content, UNLEARN, label)[0] != NOT_THERE

    def explain(self, content: Content) -> Explanation:
        message = self._featurizer.extract(content)
        with self.lock, borrowed_workspace() as work:
            results = self._answer([content])
            answer = explaining.Answer(
                results.answers[0],
                results.probabilities_of(0),
                self.log_scores_one(content),
                self.other_shares(content),
            )
            self._step(content, SCORE)
            arrays = self._arrays._replace(work=work)
            why = explaining.explain(arrays, message, self.settings.text_fields, answer)
            return replace(why, unfamiliar=bool(results.unfamiliar[0]))

    def other_shares(self, content: Content) -> dict[str, dict[Label, float]]:
        """Return what a subclass adds to the log scores, as {source's name: {class: amount}}."""
        return {}

    def summarise(self, top: int) -> Summary:
        with self.lock, borrowed_workspace() as work:
            self._prepare_to_score()
            examples = dict.fromkeys(self.classes, 0) | self.class_counts
            return explaining.summarise(self._arrays._replace(work=work), examples, top)

    def _step(self, content: Content, action: int, label: Any = None) -> tuple[int, int, bool]:
        """Score, learn or unlearn one message.

        Return a status such as `steps.DONE`, the chosen class's index, and whether the answer is
        doubtful because the message is unlike that class's examples or has no known feature.
        """
        data = self._featurizer.encode(content)
        if self._readers and action != SCORE:
            self._access.await_readers()
        while True:
            column = self._columns.get(label, -1)
            stop, choice, count, doubtful = run_one.call(self._packed, data, action, column)
            if stop > NOT_THERE:
                self._attend(stop, label, count)
            if stop <= steps.EMPTY_CLASS:
                return stop, choice, doubtful

    # Many messages

    def score(self, contents: Sequence[Content]) -> Results:
        """Score many messages. A large batch is shared among the cores, with the same results."""
        results = self._answer(contents)
        if self.settings.precision and self.fits_itself:
            with self.lock:
                self.tracker.saw(results.sureness)
        return results

    def predict(self, contents: Sequence[Content]) -> list[Label | None]:
        if self.settings.precision:
            return self.score(contents).answers
        return self._score(contents, with_probabilities=False).answers

    def learn(self, contents: Sequence[Content], labels: Sequence[Label]) -> None:
        self.run(Steps.learning(contents, labels))

    def run(self, steps: Steps) -> Results:
        """Take the steps in order. If any content has the wrong type, nothing is done."""
        if (steps.actions == SCORE).all():
            return self.score(steps.contents)
        if not self.settings.precision:
            return self._take(steps)
        with self.lock:
            return self._take_in_parts(steps) if self.fits_itself else self._take_tracked(steps)

    def _answer(self, contents: Sequence[Content]) -> Results:
        """Score messages. Override this to change scoring; override `_take` to change learning."""
        return self._score(contents, with_probabilities=True)

    def _take(self, steps: Steps) -> Results:
        return self._run(steps.contents, steps.actions, steps.labels)

    def leave_one_out(self, contents: Sequence[Content], labels: Sequence[Label]) -> Results:
        """Score learned examples, each as if it alone had not been learned, without refitting.

        An example that is not in the counts is scored normally, and marked `not_unlearned`. One
        whose exact text was learned more than once is marked `recalled`, but scored by its words.
        """
        if len(contents) != len(labels):
            raise ValueError(f"got {len(contents)} texts but {len(labels)} labels")
        with self.lock:
            known = [label if label in self._columns else None for label in labels]
            return self._run(contents, np.full(len(contents), SCORE | LEAVE_OUT, np.uint8), known)

    def score_without(self, contents: Sequence[Content], examples: Sequence[Step]) -> Results:
        """Score messages with some learned examples taken out, and then put those back.

        An example is not taken out if the model has evicted some of its features, because putting
        the example back would restore those features and so change the model.
        """
        with self.lock, ExitStack() as put_back:
            for step in examples:
                keys, times = np.unique(self.feature_keys(step.content), return_counts=True)
                if (self.feature_counts(keys, [str(step.label)])[:, 0] >= times).all():
                    self.run(Steps([step._replace(change=-1)]))
                    put_back.callback(self.run, Steps([step]))
            return self.score(contents)

    def decide(self, probabilities: Array, doubtful: Array) -> Array:
        """Choose a class, or -1 for none, for each row of probabilities."""
        scoring, choices = self._arrays.scoring, np.empty(len(probabilities), np.int64)
        table = native(probabilities, np.float64).reshape(len(choices), len(scoring.classes))
        decide_each.call(scoring, table, native(doubtful, np.bool_), choices)
        return choices

    def _score(self, contents: Sequence[Content], with_probabilities: bool) -> Results:
        with self._access.reading(self._prepare_to_score):
            arrays, classes = self._arrays, self.classes
            results = Results.blank(list(classes), len(contents), with_probabilities)
            places = np.arange(len(classes))

            def score_part(part: slice) -> None:
                data = self._featurizer.encode_many(contents[part])
                out = steps.Out(*[array[part] for array in results[1:]])
                actions = np.full(len(out.choices), SCORE, np.uint8)
                with borrowed_workspace() as work:
                    own = Arrays(*arrays[:-2], work, Scores.new(arrays.scoring))
                    run_many.call(pack(own), data, 0, steps.Batch(actions, *[places] * 3), 0, out)

            in_parts(score_part, contents)
        return results

    def _run(self, contents: Sequence[Content], actions: Array, labels: Sequence[Any]) -> Results:
        data, size = self._featurizer.encode_many(contents), len(contents)
        with self._access.changing(), borrowed_workspace() as work:
            # Unlearning the last "Positive" example makes `starter`, the built-in sentiment
            # guesser, go back to its own spelling, "positive". Give that spelling a column too.
            respelled = starter.lines(self.settings, []) if (actions & UNLEARN).any() else {}
            every = in_order({*self.classes, *respelled, *labels} - {None})
            number = {label: index for index, label in enumerate([*every, None])}
            numbers = np.fromiter(map(number.__getitem__, labels), np.int64, size)
            if (actions[numbers == len(every)] & LEARN).any():
                raise ValueError("an example to be learned has no label")
            results = Results.blank(every, size, bool((actions & SCORE).any()))
            out, index, at, classes = steps.Out(*results[1:]), 0, 0, None
            while index < size:
                if classes is not self.classes:
                    classes = self.classes
                    places = np.fromiter(map(number.__getitem__, classes), np.int64)
                    columns = np.array([*(self._columns.get(label, -1) for label in every), -1])
                batch = steps.Batch(actions, numbers, columns, places)
                packed = pack(self._arrays._replace(work=work))
                stop, index, at, count = run_many.call(packed, data, at, batch, index, out)
                if stop != steps.DONE:
                    self._attend(stop, labels[index - (stop <= steps.EMPTY_CLASS)], count)
        return results

    # The `precision` setting

    def _take_tracked(self, steps: Steps) -> Results:
        results = self._take(steps)
        self.tracker.observe(steps, results)
        self._update_if_due()
        return results

    def _take_in_parts(self, steps: Steps) -> Results:
        """Score each example, then learn it.

        The batch is split so that `tracker` updates after the same examples as with `learn_one`.
        """
        learned = np.cumsum(steps.actions & LEARN > 0)
        if not len(steps.scored) and is_bulk(learned[-1], self.n_examples + learned[-1]):
            # Learn a bulk load without scoring: if it is sorted by class, its accuracy misleads.
            return self._take_tracked(steps)
        self._featurizer.encode_many(steps.contents)  # raise any TypeError before learning begins
        steps, parts, start = steps.scoring_first(), [], 0
        while start < len(steps):
            due = (start and learned[start - 1]) + max(self.tracker.until_update, 1)
            stop = min(int(learned.searchsorted(due)) + 1, len(steps))
            parts.append((range(start, stop), self._take_tracked(steps[start:stop])))
            start = stop
        results = Results.blank(in_order({c for _, part in parts for c in part.labels}), len(steps))
        for rows, part in parts:
            results.put(rows, part)
        return results

    def _judge_one(self, content: Content) -> tuple[int, float, Label | None]:
        """Score a message. Return the answer's index, the confidence, and the likeliest class."""
        _, choice, doubtful = self._step(content, SCORE)
        if len(self.classes) < 2:
            return choice, 0, None
        top = self._probabilities.argmax()
        return choice, 0 if doubtful else self._probabilities.item(top), self.classes[top]

    def _update_if_due(self) -> None:
        if self.update_due and self.fits_itself:
            self.set_track_record(self.tracker.updated(self.n_examples))

    @property
    def update_due(self) -> bool:
        return bool(self.settings.precision) and self.tracker.until_update <= 0

    def set_track_record(self, record: TrackRecord | None) -> None:
        with self._access.changing():
            self.tracker.start_from(record, self.n_examples)
            self._renew_cut()

    def _renew_cut(self) -> None:
        if self.settings.precision:
            left_out = self.weights.left_out if self.weights else None
            state = self._arrays.scoring.state
            self.tracker.choose_cut(self.settings.precision, left_out)
            state["cut"], state["too_few_labels"] = self.tracker.cut[:2]
        else:
            self.tracker = Tracker()

    # Upkeep

    def _prepare_to_score(self) -> None:
        """Do any pending upkeep, so that scoring writes nothing to the model."""
        self.fit_if_due()
        steps.refresh_if_stale.call(self._packed)

    def _use(self, **parts: Any) -> None:
        arrays = self._arrays._replace(**parts)
        self._packed, self._arrays = pack(arrays), arrays
        self._probabilities = arrays.scores.probabilities

    def _attend(self, stop: int, label: Any, features: int) -> None:
        arrays = self._arrays
        if stop == steps.NEEDS_FIT:
            self.set_weights(self.fit())
        elif stop == steps.NEEDS_CLASS:
            self._add_classes([label])
        elif stop == steps.EMPTY_CLASS:
            self._drop_class(label)
        elif stop == steps.OVER_CAP:
            self._keep_within_cap()
        elif stop == steps.TABLE_FULL:
            self._use(counts=arrays.counts.with_room(features, arrays.scoring.width))
        elif stop == steps.NAMES_FULL:
            self._use(names=arrays.names.with_room(features, arrays.counts))
        else:
            chosen = arrays.sample.chosen(arrays.counts.has_mail)
            self._use(sample=Sample.of(*chosen, room=features + 16384))

    def _keep_within_cap(self) -> None:
        counts, (max_features, max_cells, *_) = self._arrays.counts, self._state[0].item()
        while counts.n_features > max_features or counts.n_cells > max_cells:
            # Each evicted feature frees at least one cell (a count that is not zero).
            excess_cells = counts.n_cells - int(max_cells * _KEPT_BY_EVICTION)
            for_cells = max(counts.n_features - excess_cells, counts.n_features // 2)
            counts.evict(min(int(max_features * _KEPT_BY_EVICTION), for_cells))
            self._state["evicted"] = self._arrays.scoring.state["stale"] = True

    def _add_classes(self, labels: list[Label]) -> None:
        for label, column in self._free_columns(labels).items():
            self._arrays.label_hashes[column] = zlib.crc32(str(label).encode())
            self._columns[label] = column
        self._classes_changed()

    def _free_columns(self, labels: list[Label]) -> dict[Label, int]:
        if len(self._columns) + len(labels) > MAX_COLUMNS:
            raise ValueError(f"a model cannot hold more than {MAX_COLUMNS:,} classes")
        free = sorted(set(range(len(self._columns) + len(labels))) - set(self._columns.values()))
        return dict(zip(labels, free, strict=False))

    def _drop_class(self, label: Label) -> None:
        column, counts = self._columns.pop(label), self._arrays.counts
        if counts.totals[:, column].any():  # counts remain, though the class has no examples left
            cells, examples = counts.cells(), counts.examples
            cells.amounts[cells.columns == column] = 0
            counts = Counts.empty()._replace(examples=examples)
            self._use(counts=counts.plus(cells, self._arrays.scoring.width))
        self._arrays.sample.drop_column(column)
        self._classes_changed()

    def _classes_changed(self) -> None:
        self._arrays.sample.state["last_column"] = GONE
        self._state["changes_to_fit"] = 0
        self._renew_scoring()

    def _renew_scoring(self) -> None:
        self.classes, scoring = self._scoring()
        self._state["fitted"] = self.weights is not None
        self._use(scoring=scoring, scores=Scores.new(scoring))
        self._renew_cut()

    def _scoring(self) -> tuple[list[Label], Scoring]:
        """Return the classes that can be predicted, and a `Scoring` of the settings and weights."""
        settings, columns = self.settings, self._columns
        if lines := starter.lines(settings, in_order(columns)):
            # `starter`, the built-in sentiment lexicon, can predict classes that were never
            # learned. Such a class has no column of counts, so lend it an unused column of zeros.
            columns = columns | self._free_columns([c for c in lines if c not in columns])
        classes = in_order(columns)
        scoring = Scoring.new(settings, list(map(columns.__getitem__, classes)))
        if lines:
            of_classes = [lines.get(label, starter.NOT_SENTIMENT) for label in classes]
            scoring.classes[["starter_base", "starter_slope"]] = of_classes
            scoring.state["has_starter"] = True
        defaults = weights.defaults(settings)
        fitted = self.weights if self.weights and settings.weighted else defaults
        for name, default in defaults.groups.items():
            of_group = (fitted.groups.get(name) or default)[:KINDS]
            scoring.weights[GROUP_NAMES.index(name), : len(of_group)] = of_group
        scoring.state["prior_examples"] = fitted.prior_examples
        if fitted.familiar is not None:
            scoring.state["familiar"] = fitted.familiar
        elif len(classes) > 1 and not lines:
            scoring.state["familiar"] = _FAMILIAR_AT_FIRST
            scoring = scoring._replace(ignored=self._featurizer.stop_word_keys)
        if by_label := {label: (bias, slope) for label, bias, slope in fitted.classes}:
            scoring.classes[["bias", "slope"]] = [by_label.get(c, (0, 0)) for c in classes]
        scoring.classes["threshold"] = _by_class(settings.following(settings.thresholds), classes)
        scoring.classes["is_spam"] = _by_class(
            settings.following(dict.fromkeys(settings.spam_classes, 1.0)), classes
        )
        if settings.priors == "equal":
            scoring.classes["fixed_prior"] = 1 / max(len(self._columns), 1)
        elif isinstance(settings.priors, dict):
            total = round(sum(settings.priors.values()), 9)
            priors = settings.following(settings.priors, float.__add__)
            scoring.classes["fixed_prior"] = _by_class(priors, classes) / max(total, 1)
            scoring.state["unfixed_share"] = max(1 - total, 0)
        scoring.classes["fixed_prior"] *= [label in self._columns for label in classes]
        return classes, scoring

    # Settings and weights

    def set_decisions(self, settings: ModelSettings) -> None:
        """Switch to new settings. They must extract and count features as the present ones do."""
        with self._access.changing():
            self.settings = settings
            self._renew_scoring()

    def let_fit_itself(self, allowed: bool) -> None:
        """Turn automatic refitting on or off. A model that replays a journal has it off."""
        with self._access.changing():
            self._state["fits_itself"] = allowed and self.settings.weighted

    @property
    def fits_itself(self) -> bool:
        return bool(self._state["fits_itself"][0])

    @property
    def fit_due(self) -> bool:
        return self.settings.weighted and bool(self._state["changes_to_fit"][0] <= 0)

    def fit_if_due(self) -> None:
        with self.lock:
            if self.fit_due and self.fits_itself:
                self.set_weights(self.fit())

    def fit(self) -> Weights:
        """Return weights fitted to the examples learned so far. `set_weights` puts them to use."""
        with self.lock:
            held = self.weights.confidence if self.weights and self.only_mistakes else None
            return fit.weights(held) if (fit := self._fit()) else weights.defaults(self.settings)

    def _fit(self) -> weights.Fit | None:
        if len(self.classes) < 2 or not self.settings.weighted:
            return None
        with self._access.changing(), borrowed_workspace() as work:
            arrays = self._arrays._replace(work=work)
            return weights.Fit(arrays, self.settings, self.classes, self._precedent)

    def set_weights(self, fitted: Weights) -> None:
        with self._access.changing():
            self.weights = fitted
            self._state["changes_to_fit"] = max(1, int(self.n_examples * _CHANGE_BETWEEN_FITS))
            self._renew_scoring()

    # Storing and merging

    def stored(self, with_sample: bool = True) -> Stored:
        """Return the model as plain values.

        `with_sample=False` leaves out the examples kept for fitting the weights, and stores a
        summary of the fit (a `Precedent`) instead.
        """
        with self.lock:
            arrays, precedent = self._arrays, self._precedent
            sample, learned = arrays.sample, self.class_counts
            places = np.zeros(arrays.scoring.width, np.int64)
            places[[self._columns[label] for label in learned]] = range(len(learned))
            if not with_sample:
                precedent = fit.precedent() if (fit := self._fit()) else precedent
                sample = Sample.empty(sample.memory._replace(limit=NO_LIMIT))
            overview = Overview(
                classes=list(learned.items()),
                weights=self.weights,
                changes_to_fit=int(self._state["changes_to_fit"][0]),
                evicted=self.has_evicted,
                sample=sample.memory,
                precedent=precedent,
                track_record=self.tracker.record,
            )
            stored = Stored(
                overview,
                arrays.counts.cells(),
                *arrays.names.current(arrays.counts),
                *sample.held(),
            )
            return stored.moved(places)

    def restore(self, stored: Stored) -> None:
        """Load a stored model into this one, which must be empty."""
        with self._access.changing():
            self._add(stored)
            self._arrays.sample.state[list(Memory._fields)] = stored.overview.sample
            self._state["changes_to_fit"] = stored.overview.changes_to_fit
            self.set_track_record(stored.overview.track_record)

    def merge(self, other: Model) -> None:
        """Add all that `other` has learned. Both models must extract and count features alike."""
        with other.lock:
            stored, extra = other.stored(), other.extra_bytes(with_sample=True)
        with self._access.changing():
            self._add(stored)
            self.restore_extra(extra)
            self._keep_within_cap()

    def _add(self, stored: Stored) -> None:
        overview = stored.overview
        self.weights = self.weights or overview.weights
        precedents = filter(None, [self._precedent, overview.precedent])
        self._precedent = max(precedents, key=lambda past: past.sampled, default=None)
        self._state["evicted"] |= overview.evicted
        self._add_classes([label for label, _ in overview.classes if label not in self._columns])
        columns = np.array([self._columns[label] for label, _ in overview.classes], np.int64)
        _, cells, *theirs = stored.moved(columns)

        counts, names, sample = self._arrays.counts, self._arrays.names, self._arrays.sample
        counts.examples[columns] += np.array(
            [examples for _, examples in overview.classes], np.int64
        )
        ours = *names.logged(), *sample.held()
        name_keys, name_text, members, keys = map(np.concatenate, zip(ours, theirs, strict=True))
        members["start"] = members["length"].cumsum() - members["length"]
        memory = min(sample.memory, Memory(*overview.sample))._replace(last_column=GONE)
        self._use(
            counts=counts.plus(cells, self._arrays.scoring.width),
            names=Names.of(name_keys, name_text),
            sample=Sample.of(members, keys, memory),
        )

    def extra_bytes(self, with_sample: bool) -> bytes:
        """Return any data of its own that a subclass saves in the model's file."""
        return b""

    def restore_extra(self, data: bytes) -> None:
        """Merge in data from `extra_bytes`. A subclass raises `ValueError` if it is damaged."""


def _by_class(values: dict[str, float], classes: list[Label]) -> Array:
    folded = {fold_label(label): value for label, value in values.items()}
    return np.array([folded.get(fold_label(label), 0.0) for label in classes] if folded else 0.0)


@entry.warm_ups.append
def _compile_everything() -> None:
    """Exercise a tiny model, so that numba compiles and caches every `@entry` function now."""
    model = Model(ModelSettings.of(stemming=True, max_features=10))
    model.learn(["one example", "and another"], ["a", "b"])
    model.explain("another example")
    model.summarise(1)
    model.decide(np.zeros((1, 2)), np.zeros(1, bool))
    model.merge(model)
    model._arrays.counts.with_room(10_000, 4)
