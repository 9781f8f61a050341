"""Fitting the weights, which say how much each group of features counts towards a score.

Each sampled example is scored with its own counts subtracted from the model (leave-one-out). The
weights minimise the log-loss of those scores, with a penalty for moving away from their defaults.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.core.counts import Counts, add_example, locate, put_back
from stream_nb.core.features import GROUP_NAMES, QUOTE, QUOTED_WORDS, TEXTS, WORDS, group_of
from stream_nb.core.jit import U64, Array, entry, inlined, pack, u64, unpack
from stream_nb.core.regression import Problem, Pull, curvature, minimise
from stream_nb.core.scoring import (
    KINDS,
    LIKELIHOOD,
    Scores,
    Scoring,
    familiarity,
    length_term,
    score,
)
from stream_nb.core.steps import Arrays
from stream_nb.core.tokenizer import mix
from stream_nb.fitted import Precedent, Weights, least_familiar
from stream_nb.labels import Label
from stream_nb.precision import TrackRecord
from stream_nb.settings import ModelSettings

# For each group of features, a weight for each kind of evidence in `scoring.EVIDENCE`.
_OWN_DEFAULTS: dict[str, tuple[float, ...]] = {
    "word": (0.4, 0.1, 0.2, 0.25, 0.1),
    "pair": (0.45, 0.05, 0.0, 0.05, 0.1),
    "triple": (0.2, 0.05, 0.0, 0.05, 0.1),
    "gram": (0.15, 0.2, 0.1, 0.1, 0.1),
    "header": (0.4, 0.1, 0.1, 0.25, 0.1),
    "lexicon": (0.5, 0.1, 0.0, 0.05, 0.0),
    "header_pair": (0.05, 0.2, 0.0, 0.2, 0.1),
    "header_gram": (0.05, 0.2, 0.0, 0.2, 0.1),
    "quoted_word": (0.0, 0.0, 0.0, 0.0, 0.0),
    # The quoted text of a message is scored as a whole, so only the first weight is used.
    "quote": (0.2, 0.0, 0.0, 0.0, 0.0),
}
_DEFAULTS = {
    name: _OWN_DEFAULTS.get(name, (0.2, 0.1, 0.1, 0.1, 0.1))
    for name in GROUP_NAMES[1:]
    if name != GROUP_NAMES[TEXTS]
}
# A mail model has twice as many weights and few mistakes to fit them on, so it is regularised more.
_MAIL_PULL = 4
# In mail, common features tend to occur together, as in a mailing list's footer, and so repeat the
# same evidence. These default weights therefore rely on rare features instead.
_MAIL_DEFAULTS = {
    name: own if "quote" in name else (0.0, 0.2, 0.0, 0.3, own[-1])
    for name, own in _DEFAULTS.items()
}
_PRIOR_EXAMPLES = 20  # added to each class's count, so that the first labels barely move the prior
_MIN_EXAMPLES = 20  # with fewer examples, the default weights are used
_FEW_EXAMPLES = 200
# Fitted weights that were loaded from a file count for less as the model grows. Once the model has
# n times as many examples, their influence is multiplied by 1 / n**_FADING.
_FADING = 2
_RECENT_LABELS = 8
# A text with at least this share of known words is never flagged as unfamiliar, even if the fitted
# threshold is higher.
_MOST_FAMILIAR = 2 / 3
_CANDIDATES = 16  # classes that an example is scored against, its own included


class _Restraint(NamedTuple):
    """How strongly the weights are pulled towards their defaults, and how low they may go."""

    pull: float
    bias_pull: float
    slope_pull: float
    likelihood_floor: float
    floor: float  # the lowest weight for every other kind of evidence


_USUAL = _Restraint(6, 4, 4, 0.05, -math.inf)
_ON_MAIL = _USUAL._replace(likelihood_floor=-math.inf)
_ON_FEW = _Restraint(12, 12, 4, 0.05, 0)
_ON_MISTAKES = _Restraint(8, 2, 4, 0.4, 0)


def defaults(settings: ModelSettings) -> Weights:
    """Return the weights used before the first fit, and for any feature group that a fit omits."""
    if settings.weighted:
        return Weights(groups=_DEFAULTS, prior_examples=_PRIOR_EXAMPLES, familiar=None)
    return Weights(groups=dict.fromkeys(_DEFAULTS, (1.0,)))


def weighed_groups(counts: Counts) -> Array:
    """Return the groups whose weights can be fitted: those in which features have been learned."""
    sizes = counts.vocabulary.copy()
    sizes[[TEXTS, QUOTE]] = 0, sizes[QUOTED_WORDS]
    return np.flatnonzero(sizes)


class Fit:
    """Fits the weights to a model's sampled examples and to `past`, a summary of earlier fits."""

    def __init__(
        self, arrays: Arrays, settings: ModelSettings, labels: list[Label], past: Precedent | None
    ) -> None:
        self._settings, self._labels, self._past = settings, labels, past
        groups = weighed_groups(arrays.counts)
        self._names = [GROUP_NAMES[group] for group in groups]
        self._usual = _ON_MAIL if (is_mail := arrays.counts.has_mail) else _USUAL
        self._firmness, centres = (_MAIL_PULL, _MAIL_DEFAULTS) if is_mail else (1, _DEFAULTS)
        self._defaults = np.reshape([centres[name] for name in self._names], (-1, KINDS))
        # Each example is fitted against a few wrong classes. Choose those with the default weights,
        # so that the result does not depend on past fits.
        scoring = Scoring.new(settings, arrays.scoring.classes["column"].tolist())
        scoring.weights[groups], scoring.state["prior_examples"] = self._defaults, _PRIOR_EXAMPLES
        held = _held_out(arrays._replace(scoring=scoring, scores=Scores.new(scoring)), groups)
        self._examples = examples = arrays.counts.examples[scoring.classes["column"]]
        self._log_priors = offsets = scoring.classes["softened_log_prior"]
        self._stands_for, self._sampled = held.stands_for, float(len(held.lengths))
        self._familiar = least_familiar(held.familiarities[~np.isnan(held.familiarities)])
        self._recent = [labels[c] for c in held.classes[0]]
        if past:
            rows = zip(past.weights.classes, past.classes, strict=True)
            by_label = {label: (bias, slope, *rest) for (label, bias, slope), rest in rows}
            table = np.array([by_label.get(label, (0,) * 5) for label in labels], float).T
            self._past_by_class, self._past_pull = table[:2].ravel(), table[2:4].ravel()
            growth = np.log((examples + _PRIOR_EXAMPLES) / (table[4] + _PRIOR_EXAMPLES))
            self._kept = math.exp(-_FADING * np.abs(growth).mean())
            self._sampled += self._kept * past.sampled
            # The examples learned since the model file was loaded may cover only a few classes,
            # whose biases would then be fitted too high. To prevent that, use each class's share
            # of the recent labels as its prior.
            self._recent = (past.recent + self._recent)[-max(len(self._recent), _RECENT_LABELS) :]
            recent = np.array([self._recent.count(label) + 1e-9 for label in labels])
            offsets = offsets + np.log(recent / examples.clip(1))
        offsets = offsets[held.classes] + np.log(held.stands_for)
        self._problem = Problem(held.evidence, held.classes, offsets, held.lengths, len(labels))

    def weights(self, confidence: float | None) -> Weights:
        """Find the best weights, or return the defaults if there are too few examples.

        If users label only the model's mistakes, pass the model's current mean `confidence`.
        Learning only from mistakes has two effects. The counts look unreliable, so the likelihood
        weights get a higher minimum. The classes' counts grow more alike, so the scores are scaled
        to keep the mean confidence at `confidence`.
        """
        problem = self._problem
        if self._sampled < _MIN_EXAMPLES:
            return defaults(self._settings)
        if self._past and len(problem.lengths) < (1 if confidence is None else _FEW_EXAMPLES):
            return self._past.weights
        if confidence is None:
            return self._named(self._best()[0])
        best = self._best(_ON_MISTAKES)[0]
        priors, low, high = np.zeros_like(best), 0.1, 10.0
        # Put the log priors where a weight vector has its class biases, so `factor` scales both.
        problem.split(priors)[1][:] = self._log_priors
        for _ in range(12):
            factor = (low * high) ** 0.5
            found = factor * (best + priors) - priors
            low, high = (factor, high) if self._confidence(found) < confidence else (low, factor)
        return self._named(found).model_copy(update={"confidence": confidence})

    def precedent(self) -> Precedent | None:
        """Summarise this fit, for a model file that omits the examples that the fit was made on."""
        if not len(self._problem.lengths):
            return self._past
        found, pull = self._best()
        firm = curvature(self._problem, np.exp(self._problem.log_probabilities(found)), pull)
        return Precedent(
            weights=self._named(found),
            curvature=firm.shared.tolist(),
            classes=np.c_[firm.by_class.reshape(2, -1).T, self._examples].tolist(),
            sampled=self._sampled,
            recent=self._recent[-_RECENT_LABELS:],
        )

    def _best(self, restraint: _Restraint | None = None) -> tuple[Array, Pull]:
        """Return the best weights, and the penalty matrix that regularised them."""
        restraint = restraint or (_ON_FEW if self._sampled < _FEW_EXAMPLES else self._usual)
        floors = np.full(self._defaults.shape, restraint.floor, float)
        floors[:, LIKELIHOOD] = [
            0 if "quote" in name else restraint.likelihood_floor for name in self._names
        ]
        by_class = np.repeat([restraint.bias_pull, restraint.slope_pull], len(self._labels))
        centre = np.append(np.maximum(self._defaults, floors), np.zeros(len(by_class)))
        pull = Pull(restraint.pull * self._firmness * np.eye(floors.size), by_class)
        if self._past:
            centre, pull = self._with_past(self._past, centre, pull)
        lowest = np.append(floors, np.full(len(by_class), -math.inf))
        return minimise(self._problem, centre, pull, lowest), pull

    def _with_past(self, past: Precedent, centre: Array, pull: Pull) -> tuple[Array, Pull]:
        """Merge two penalties: one pulls towards the default weights, one towards saved weights."""
        groups, size = past.weights.groups, len(pull.shared)
        theirs = [(name, kind) for name in groups for kind in range(len(groups[name]))]
        ours = [(name, kind) for name in self._names for kind in range(KINDS)]
        both = [key for key in ours if key in theirs]
        to, source = list(map(ours.index, both)), list(map(theirs.index, both))
        old, shared = centre[:size].copy(), pull.shared.copy()
        old[to] = [groups[name][kind] for name, kind in both]
        shared[np.ix_(to, to)] = np.array(past.curvature, ndmin=2)[np.ix_(source, source)]
        old = np.append(old, self._past_by_class)
        firm, kept = Pull(shared, np.maximum(self._past_pull, pull.by_class)), self._kept
        mixed = Pull(*[kept * a + (1 - kept) * b for a, b in zip(firm, pull, strict=True)])
        return mixed.solve(kept * firm.times(old) + (1 - kept) * pull.times(centre)), mixed

    def _probabilities(self, weights: Array) -> Array:
        """Return probabilities as [candidate, example], using the model's own class priors."""
        problem = self._problem
        problem = problem._replace(
            offsets=self._log_priors[problem.classes] + np.log(self._stands_for)
        )
        return np.exp(problem.log_probabilities(weights)) / self._stands_for

    def _confidence(self, weights: Array) -> float:
        """Return the mean probability of the likeliest class."""
        tops = self._probabilities(weights).max(axis=0)
        earlier = self._past and self._past.weights.confidence
        share = len(tops) / self._sampled
        return float(tops.mean() * share + earlier * (1 - share) if earlier else tops.mean())

    def _named(self, weights: Array) -> Weights:
        shared, biases, slopes = self._problem.split(weights)
        table = self._probabilities(weights)
        left_out = TrackRecord.of_left_out(table.max(axis=0), table.argmax(axis=0) == 0)
        familiar = self._familiar and min(self._familiar, _MOST_FAMILIAR)
        past = self._past and self._past.weights
        if past and past.left_out and past.left_out.labels > left_out.labels:
            left_out, familiar = past.left_out, past.familiar
        return Weights(
            familiar=familiar,
            left_out=left_out,
            groups=dict(zip(self._names, map(tuple, shared.reshape(-1, KINDS)), strict=True)),
            classes=list(zip(self._labels, biases.tolist(), slopes.tolist(), strict=True)),
            prior_examples=_PRIOR_EXAMPLES,
            confidence=self._confidence(weights),
        )


class _HeldOut(NamedTuple):
    """Each example's leave-one-out evidence for a few candidate classes, its true class first."""

    # The candidate's evidence minus the true class's, for each feature group and kind of evidence.
    evidence: Array  # [candidate, example, group × kind]
    classes: Array  # [candidate, example]
    stands_for: Array  # [candidate, example]: 1 / the chance that this candidate was sampled
    lengths: Array  # [example]: the log of its number of known words, relative to a typical text
    # [example]: the share of the example's words that its likeliest class has seen, or NaN if the
    # example was learned more than once.
    familiarities: Array


def _held_out(arrays: Arrays, groups: Array) -> _HeldOut:
    members, keys, _ = arrays.sample.chosen(arrays.counts.has_mail)
    # Skip a class's only example, since leaving it out would leave the class empty.
    members = members[arrays.counts.examples[members["column"]] > 1]
    priorities = np.zeros(len(arrays.scoring.classes))
    shape = min(_CANDIDATES, len(priorities)), len(members)
    out = _HeldOut(
        np.zeros((*shape, len(groups) * KINDS), np.float32),
        np.zeros(shape, np.int64),
        np.ones(shape),
        *np.zeros((2, len(members))),
    )
    count = _weigh_members.call(pack(arrays), members, keys, groups, priorities, out)
    *tables, lengths, familiarities = out
    evidence, classes, stands_for = (np.ascontiguousarray(table[:, :count]) for table in tables)
    return _HeldOut(evidence, classes, stands_for, lengths[:count], familiarities[:count])


@entry
def _weigh_members(
    packed: Array, members: Array, keys: Array, groups: Array, priorities: Array, out: _HeldOut
) -> int:
    """Score each sampled example with its own counts removed, and write its evidence to `out`.

    An example that then has no known feature is skipped. Returns how many were written.
    """
    arrays = unpack(packed)
    counts, scoring, scores, found = arrays.counts, arrays.scoring, arrays.scores, arrays.work.found
    example = 0
    for member in members:
        features, counted = arrays.work.features[: member.length], member.length
        for at in range(member.length):
            features[at].key = keys[member.start + at]
            counted = at if group_of(features[at].key) == TEXTS else counted
        own, quote = features[:counted], features[counted + 1 :]
        locate(counts, own, found, bool(1))
        add_example(counts, own, member.column, -1)
        scoring.state[0].stale = True
        informed, _ = score(counts, scoring, own, quote, found, scores)
        share = familiarity(counts, scoring, own, found, scores)
        put_back(counts, own, member.column)
        if informed:
            _choose_candidates(arrays, member.hash, member.column, priorities, out, example)
            _copy_evidence(scoring, scores, groups, member.column, out, example)
            out.lengths[example] = length_term(scores.known[WORDS])
            out.familiarities[example] = share if member.copies == 1 else math.nan
            example += 1
    return example


@inlined
def _choose_candidates(
    arrays: Arrays, seed: U64, column: int, priorities: Array, out: _HeldOut, example: int
) -> None:
    """Choose the classes that an example is scored against, by priority sampling.

    A likely class is always chosen. An unlikely one is chosen at random and weighted by one over
    its chance, so that the sum over the chosen classes estimates the sum over all without bias.
    """
    probabilities = arrays.scores.probabilities
    for c, row in enumerate(arrays.scoring.classes):
        uniform = ((mix(seed, arrays.label_hashes[row.column]) >> u64(32)) + 0.5) / 2**32
        priorities[c] = math.inf if row.column == column else math.sqrt(probabilities[c]) / uniform
    for candidate in range(len(out.classes)):
        highest = _highest(priorities)
        out.classes[candidate, example], priorities[highest] = highest, -1.0
    threshold = priorities[_highest(priorities)]
    for candidate in range(1, len(out.classes) if threshold > 0 else 0):
        size = math.sqrt(probabilities[out.classes[candidate, example]])
        out.stands_for[candidate, example] = max(threshold / size, 1.0)


@inlined
def _highest(values: Array) -> int:
    highest, top = 0, -math.inf
    for index, value in enumerate(values):
        if value > top:
            highest, top = index, value
    return highest


@inlined
def _copy_evidence(
    scoring: Scoring, scores: Scores, groups: Array, column: int, out: _HeldOut, example: int
) -> None:
    for at in range(out.evidence.shape[2]):
        group, kind = groups[at // KINDS], u64(at % KINDS)
        if scores.known[group]:
            factor = scores.damping[group, kind]
            for candidate in range(1, len(out.classes)):
                rival = scoring.classes[out.classes[candidate, example]].column
                lead = scores.evidence[group, kind, rival] - scores.evidence[group, kind, column]
                out.evidence[candidate, example, at] = factor * lead
