"""A model that combines Naive Bayes counts with Gaussian classifiers of sentence vectors."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from stream_nb.content import Content, text_of
from stream_nb.core import Model, Results, Step, Steps, in_order
from stream_nb.encoder import fitting, stored
from stream_nb.encoder.fitting import DEFAULT_WEIGHTS, EncodedExample, EncodedSample
from stream_nb.encoder.gaussian import Gaussian, Table
from stream_nb.encoder.sentences import as_array, load, prefix_for
from stream_nb.fitted import Weights, least_familiar
from stream_nb.labels import Label
from stream_nb.precision import TrackRecord
from stream_nb.settings import ModelSettings

# A model with the `starter` setting begins with a sentiment lexicon. The encoder's share of the
# score then grows with the number of examples, and is one half at this many.
_STARTER_EXAMPLES = 40
# With fewer examples per class than this, on average, the priors are evened out and
# `encode_below="auto"` encodes every message.
_FEW_IN_A_CLASS = 10
# The fields of `Weights` that are fitted on the encoder's vectors.
_FITTED_WITH_VECTORS = "encoder", "encoder_biases", "left_out"
_TINY = 1e-300
_CHUNK = 4096  # how many stored vectors are decoded into floats at a time, to limit memory use


class EncoderModel(Model):
    """Scores a text by Naive Bayes and, if that is unsure, by its sentence embedding too."""

    def __init__(self, settings: ModelSettings, fits_itself: bool = True) -> None:
        super().__init__(settings, fits_itself)
        self.gaussians = Gaussian(), Gaussian()  # for the vectors, and for their absolute values
        self._examples = EncodedSample()
        self._prefix = prefix_for(str(settings.encoder_sha256))

    # Scoring

    def _answer(self, contents: Sequence[Content]) -> Results:
        return self._score_with(contents, {})

    def _score_with(self, contents: Sequence[Content], vectors: dict[int, str]) -> Results:
        """Score messages. `vectors` maps an index in `contents` to its vector, if already known."""
        encoder = load(self.settings)

        def encode_unsure() -> tuple[Results, list[int]]:
            with self.lock:
                results = Model._answer(self, contents)
                rows = self._unsure(results, contents)
            new = [row for row in rows if row not in vectors]
            texts = [self.new_text(contents[row]) for row in new]
            vectors.update(zip(new, encoder.vectors(texts), strict=True))
            return results, rows

        # Encoding is slow, so do it without the lock. The model may change meanwhile, so score
        # again under the lock, reusing the vectors.
        results, rows = encode_unsure()
        if rows:
            with self.lock:
                results, rows = encode_unsure()
                for start in range(0, len(rows), _CHUNK):
                    some = rows[start : start + _CHUNK]
                    self._revise(results, some, as_array([vectors[row] for row in some]))
        return results

    def _unsure(self, results: Results, contents: Sequence[Content]) -> list[int]:
        if len(self._vector_columns()) < 2:
            return []
        below = self.settings.encode_below
        if below == "auto":
            # Also encode any message that a confidence setting would leave without a label.
            fitted = self.weights.encoder if self.weights else {}
            below = max(
                fitted.get("encode_below", 1),
                self.settings.min_confidence,
                self.tracker.cut.confidence,
                *self.settings.thresholds.values(),
            )
        doubtful = results.no_evidence | results.unfamiliar
        unsure = (results.probabilities.max(axis=1) <= below) | (doubtful & (below > 0))
        rows = np.flatnonzero(unsure & ~results.recalled).tolist()
        return [row for row in rows if text_of(contents[row]).strip()]

    def _revise(self, results: Results, rows: list[int], vectors: Table) -> None:
        """Revise the probabilities in `rows` of `results`, using those messages' sentence vectors.

        Probability moves only between classes that have learned some vectors.
        """
        columns, views = self._vector_columns(), zip(self.gaussians, _views(vectors), strict=True)
        fitted = self.weights or Weights(groups={})
        cells = np.ix_(rows, columns)
        log_priors = self._softened_priors(fitted.encoder.get("prior_examples", 0))[columns]
        counted = results.probabilities[cells]
        evidence = [np.log(counted + _TINY) - log_priors]
        evidence += [gaussian.solved().evidence(view) for gaussian, view in views]
        biases = dict(fitted.encoder_biases)
        scores = log_priors + [biases.get(self.classes[column], 0) for column in columns]
        for (kind, default), table in zip(DEFAULT_WEIGHTS.items(), evidence, strict=True):
            scores = scores + fitted.encoder.get(kind, default) * table
        if self.settings.starter:
            # With few examples, rely more on `counted`, which includes the sentiment lexicon.
            trust = 1 / (1 + _STARTER_EXAMPLES / sum(self.gaussians[0].sizes.values()))
            scores = trust * scores + (1 - trust) * np.log(counted + _TINY)
        total = np.minimum(counted.sum(axis=1, keepdims=True), 1)
        results.probabilities[cells] = total * softmax(scores, axis=1)
        # A message is unfamiliar if its vector is far from every class's mean. This replaces the
        # test for unknown words, which would wrongly flag a familiar message put in new words.
        results.unfamiliar[rows] = evidence[1].max(axis=1) < fitted.encoder.get("familiar", -np.inf)
        results.choices[rows] = self.decide(results.probabilities[rows], results.unfamiliar[rows])
        results.no_evidence[rows] = False

    def _softened_priors(self, added: float) -> Table:
        """Return the log priors, as if each class had `added` more examples.

        This evens out the priors, because a small class's share of the labels says little about
        its share of the messages, especially if people labelled those that the model was unsure of.
        """
        if not added or self.settings.priors != "learned":
            return self.log_priors
        counts = self.class_counts
        sizes = np.array([counts.get(label, 0) for label in self.classes]) + added
        return np.asarray(np.log(sizes / sizes.sum()))

    def _vector_columns(self) -> list[int]:
        """Return the columns of the classes that have learned at least one embedding vector.

        A class that comes from the built-in sentiment lexicon may have no examples yet.
        """
        known = self.gaussians[0].sizes
        return [column for column, label in enumerate(self.classes) if label in known]

    def predict(self, contents: Sequence[Content]) -> list[Label | None]:
        return self.score(contents).answers

    def predict_one(self, content: Content) -> Label | None:
        return self.predict([content])[0]

    def probabilities_one(self, content: Content) -> dict[Label, float]:
        return self._answer([content]).probabilities_of(0)

    def log_scores_one(self, content: Content) -> dict[Label, float]:
        with self.lock:
            shares = self.other_shares(content)["encoder"]
            scores = super().log_scores_one(content)
        return {label: score + shares[label] for label, score in scores.items()}

    def other_shares(self, content: Content) -> dict[str, dict[Label, float]]:
        """Return, under the key "encoder", how much the encoder adds to each log score."""
        with self.lock:
            shares, counted = super().other_shares(content), Model._answer(self, [content])
            if not self._unsure(counted, [content]):
                return shares | {"encoder": dict.fromkeys(self.classes, 0.0)}
            scores, joint = super().log_scores_one(content), self.probabilities_one(content)
        logs = np.array(list(scores.values()))
        moved = np.log(np.array(list(joint.values())) + _TINY) + np.logaddexp.reduce(logs) - logs
        return shares | {"encoder": dict(zip(scores, moved.tolist(), strict=True))}

    # Learning

    def learn_one(self, content: Content, label: Label) -> None:
        self.learn([content], [label])

    def unlearn_one(self, content: Content, label: Label) -> bool:
        return not self.run(Steps([Step(content, label, change=-1)])).not_unlearned[0]

    def _take(self, steps: Steps) -> Results:
        listed = self._with_vectors(list(steps))
        with self.lock:
            labels = {label for label in steps.labels if label is not None}
            every = in_order({*self.classes, *labels})
            results = Results.blank(every, len(steps), any(step.scored for step in listed))
            for scoring, rows in _stretches(listed):
                some = [listed[row] for row in rows]
                if scoring:
                    known = {at: step.vector for at, step in enumerate(some) if step.vector}
                    results.put(rows, self._score_with([step.content for step in some], known))
                else:
                    changes = [step._replace(scored=False) for step in some]
                    results.not_unlearned[rows] = self._change(changes)
        return results

    def _with_vectors(self, steps: list[Step]) -> list[Step]:
        """Encode the examples that have no vector from this model's encoder."""
        missing = [
            row
            for row, step in enumerate(steps)
            if step.change and not (step.vector or "").startswith(self._prefix)
        ]
        vectors: Sequence[str | None] = [None] * len(missing)
        # In a pipeline (`fits_itself` is false), only the learner encodes examples. Other processes
        # get the vectors from its journal, so that all have exactly the same model.
        if missing and self.fits_itself:
            vectors = load(self.settings).vectors(
                [self.new_text(steps[row].content) for row in missing]
            )
        for row, vector in zip(missing, vectors, strict=True):
            steps[row] = steps[row]._replace(vector=vector)
        return steps

    def _change(self, steps: list[Step]) -> NDArray[Any]:
        """Learn and unlearn. Returns which steps could not be unlearned."""
        failed = super()._take(Steps(steps)).not_unlearned
        examples = [
            (EncodedExample(step.content, step.label, step.vector), step.change)
            for step, bad in zip(steps, failed, strict=True)
            if step.vector and step.label is not None and not bad
        ]
        for sign in 1, -1:
            some = [example for example, change in examples if change == sign]
            for start in range(0, len(some), _CHUNK):
                _, labels, vectors = zip(*some[start : start + _CHUNK], strict=True)
                for gaussian, view in zip(self.gaussians, _views(as_array(vectors)), strict=True):
                    gaussian.add(view, labels, sign)
        for gaussian in self.gaussians:
            gaussian.keep_only(self.class_counts)
        for example, change in examples:
            if change < 0 or not self.only_mistakes:
                self._examples.add(example, change)
        return failed

    # Fitting and storing

    def fit(self) -> Weights:
        """Fit and apply the Naive Bayes weights, then the encoder's, which depend on the former."""
        with self.lock:
            before, weights = self.weights, super().fit()
            self.set_weights(weights)
            if before and (self.only_mistakes or self._examples.is_awaited()):
                found = {name: getattr(before, name) for name in _FITTED_WITH_VECTORS}
            else:
                found = self._fit_encoder(weights.prior_examples)
            weights = weights.model_copy(update=found)
            self.set_weights(weights)
            return weights

    def _fit_encoder(self, prior_examples: float) -> dict[str, Any]:
        sizes, columns = self.gaussians[0].sizes, self._vector_columns()
        # Skip a class with only one example: leave-one-out scoring would leave that class empty.
        sample = [e for e in self._examples.chosen() if sizes.get(e.label, 0) > 1]
        if len(sample) < fitting.MIN_EXAMPLES or len(columns) < 2:
            return {}
        contents, labels, vectors = zip(*sample, strict=True)
        classes = [self.classes[column] for column in columns]
        truths = np.array(list(map(classes.index, labels)))
        left_out = self.leave_one_out(contents, labels)
        counted = left_out.probabilities[:, columns]
        # With few examples, the priors are made more even. Also no `encode_below` threshold is
        # fitted, so that under its "auto" setting every message goes through the encoder.
        are_few = self.n_examples < _FEW_IN_A_CLASS * len(classes)
        log_priors = self._softened_priors(prior_examples if are_few else 0)[columns]
        kinds = [np.log(counted + _TINY) - log_priors]
        for gaussian, view in zip(self.gaussians, _views(as_array(vectors)), strict=True):
            kinds.append(gaussian.solved().left_out(view, truths))
        evidence = np.stack(kinds, axis=2)
        # Fit with the learned class frequencies as priors, even if the settings give others,
        # because those are the frequencies in the sample.
        learned = log_priors
        if self.settings.priors != "learned":
            learned = np.log([sizes[label] for label in classes])
        # Do not fit on texts learned twice: real scoring never encodes a text that was learned.
        fair = ~left_out.recalled
        if fair.sum() < fitting.MIN_EXAMPLES:
            fair[:] = True
        weights, biases = fitting.fit(evidence[fair], learned, truths[fair])
        joint = softmax(evidence[fair] @ weights + log_priors + biases, axis=1)
        named = dict(zip(DEFAULT_WEIGHTS, weights.tolist(), strict=True))
        if are_few:
            named["prior_examples"] = prior_examples
        else:
            named["encode_below"] = fitting.confidence_to_ask_below(counted[fair], joint)
        if (familiar := least_familiar(kinds[1].max(axis=1)[fair])) is not None:
            named["familiar"] = familiar
        record = TrackRecord.of_left_out(joint.max(axis=1), joint.argmax(axis=1) == truths[fair])
        found = named, list(zip(classes, biases.tolist(), strict=True)), record
        return dict(zip(_FITTED_WITH_VECTORS, found, strict=True))

    def extra_bytes(self, with_sample: bool) -> bytes:
        with self.lock:
            sample = self._examples if with_sample else self._examples.emptied()
            return stored.to_bytes(self.gaussians, sample)

    def restore_extra(self, data: bytes) -> None:
        """Add stored Gaussians and examples to this model's, for both loading and merging."""
        gaussians, sample = stored.from_bytes(data, len(self.gaussians), self.classes)
        for ours, theirs in zip(self.gaussians, gaussians, strict=True):
            ours.merge(theirs)
        self._examples.merge(sample)


def _views(vectors: Table) -> tuple[Table, Table]:
    """Return the vectors and their magnitudes (the absolute value of each component).

    A Gaussian classifier is fitted to each. Its classes share one covariance, so the vectors alone
    cannot show that one class is more spread out than another, but their magnitudes can.
    """
    return vectors, np.abs(vectors)


def _stretches(steps: list[Step]) -> Iterator[tuple[bool, list[int]]]:
    """Yield in turn (True, rows to score) and (False, rows to (un)learn). A row may be in both."""
    tasks = (
        (scoring, row)
        for row, step in enumerate(steps)
        for scoring in [True] * step.scored + [False] * bool(step.change)
    )
    for scoring, stretch in groupby(tasks, lambda task: task[0]):
        yield scoring, [row for _, row in stretch]
