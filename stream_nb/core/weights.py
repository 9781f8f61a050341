"""Fitting the few weights that combine the groups' evidence.

Each sampled example is scored as if it had never been learned, which for counts is a
subtraction. The weights then minimise those scores' log-loss, held loosely to their defaults.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.core.counts import add_example, locate, put_back
from stream_nb.core.features import GROUP_NAMES, TEXTS
from stream_nb.core.jit import U64, Array, entry, inlined, u64
from stream_nb.core.regression import Problem, minimise
from stream_nb.core.scoring import KINDS, Scores, Scoring, damping, length_term, score
from stream_nb.core.steps import Arrays
from stream_nb.core.tokenizer import mix
from stream_nb.fitted import Weights
from stream_nb.labels import Label
from stream_nb.settings import ModelSettings

# Of each kind of evidence: likelihood, rare, lopsided, strongest and distinctive.
_OWN_DEFAULTS: dict[str, tuple[float, ...]] = {
    "word": (0.4, 0.1, 0.2, 0.25, 0.1),
    "pair": (0.45, 0.05, 0.0, 0.05, 0.1),
    "triple": (0.2, 0.05, 0.0, 0.05, 0.1),
    "gram": (0.15, 0.2, 0.1, 0.1, 0.1),
    "header": (0.4, 0.1, 0.1, 0.25, 0.1),
    "lexicon": (0.5, 0.1, 0.0, 0.05, 0.0),
}
_DEFAULTS = {
    name: _OWN_DEFAULTS.get(name, (0.2, 0.1, 0.1, 0.1, 0.1))
    for name in GROUP_NAMES[1:]
    if name != GROUP_NAMES[TEXTS]
}
_PRIOR_EXAMPLES = 20  # the first few labels say little about how common each class is
_MIN_EXAMPLES = 20  # with fewer, the defaults stand
_FEW_EXAMPLES = 200
_CANDIDATES = 16  # classes that an example is scored against, its own included


class _Restraint(NamedTuple):
    """How strongly the weights are pulled towards their defaults, and how low they may go."""

    pull: float
    bias_pull: float
    slope_pull: float
    likelihood_floor: float
    floor: float  # of the other kinds


_USUAL = _Restraint(6, 4, 4, 0.05, -math.inf)
_ON_FEW = _Restraint(12, 12, 4, 0.05, 0)
_ON_MISTAKES = _Restraint(8, 2, 4, 0.4, 0)


def defaults(settings: ModelSettings) -> Weights:
    """Those in force until the first fit, and for any group that a fit does not name."""
    if settings.weighted:
        return Weights(groups=_DEFAULTS, prior_examples=_PRIOR_EXAMPLES)
    return Weights(groups=dict.fromkeys(_DEFAULTS, (1.0,)))


def fit(
    arrays: Arrays, settings: ModelSettings, labels: list[Label], confidence: float | None
) -> Weights:
    """The best weights for the sample, or the defaults if it is too small.

    A `confidence` is given when feedback is on mistakes alone. That turns the counts against the
    sample, so the likelihoods' weights are held up. It also flattens the counts, which would leave
    a better model less sure of itself, so the scores are scaled to keep that confidence.
    """
    if len(labels) < 2:
        return defaults(settings)
    groups = np.setdiff1d(np.flatnonzero(arrays.counts.vocabulary), TEXTS)
    names = [GROUP_NAMES[group] for group in groups]
    # The present weights depend on when they were fitted, so the defaults choose the candidates.
    scoring = Scoring.new(settings, arrays.scoring.classes["column"].tolist())
    scoring.weights[groups] = np.reshape([_DEFAULTS[name] for name in names], (-1, KINDS))
    scoring.state["prior_examples"] = _PRIOR_EXAMPLES
    held_out = _held_out(arrays._replace(scoring=scoring, scores=Scores.new(scoring)), groups)
    if len(held_out.lengths) < _MIN_EXAMPLES:
        return defaults(settings)
    log_priors = scoring.classes["softened_log_prior"]
    offsets = log_priors[held_out.classes] + np.log(held_out.stands_for)
    problem = Problem(held_out.evidence, held_out.classes, offsets, held_out.lengths, len(labels))

    def mean_confidence(weights: Array) -> float:
        probabilities = np.exp(problem.log_probabilities(weights)) / held_out.stands_for
        return float(probabilities.max(axis=0).mean())

    if confidence is None:
        found = _best(problem, names, _ON_FEW if len(problem.lengths) < _FEW_EXAMPLES else _USUAL)
        confidence = mean_confidence(found)
    else:
        best = _best(problem, names, _ON_MISTAKES)
        priors, low, high = np.zeros_like(best), 0.1, 10.0
        problem.split(priors)[1][:] = log_priors  # so that the biases scale the priors too
        for _ in range(12):
            factor = (low * high) ** 0.5
            found = factor * (best + priors) - priors
            low, high = (factor, high) if mean_confidence(found) < confidence else (low, factor)
    shared, biases, slopes = problem.split(found)
    return Weights(
        groups=dict(zip(names, map(tuple, shared.reshape(-1, KINDS).tolist()), strict=True)),
        classes=list(zip(labels, biases.tolist(), slopes.tolist(), strict=True)),
        prior_examples=_PRIOR_EXAMPLES,
        confidence=confidence,
    )


def _best(problem: Problem, groups: list[str], restraint: _Restraint) -> Array:
    def each(shared: Array, bias: float, slope: float) -> Array:
        return np.append(shared, np.repeat([bias, slope], problem.n_classes))

    pull, bias_pull, slope_pull, likelihood_floor, floor = restraint
    floors = np.tile([likelihood_floor] + [floor] * (KINDS - 1), len(groups))
    start = np.maximum(np.ravel([_DEFAULTS[group] for group in groups]), floors)
    pulls = each(np.full(len(start), pull), bias_pull, slope_pull)
    return minimise(problem, each(start, 0, 0), pulls, each(floors, -math.inf, -math.inf))


class _HeldOut(NamedTuple):
    """Examples, each weighed without itself against a few candidates. The first is its class."""

    evidence: Array  # [candidate, example, group and kind], less that of the first candidate
    classes: Array  # [candidate, example]
    stands_for: Array  # [candidate, example]: one over the chance that it was to be chosen
    lengths: Array  # [example]


def _held_out(arrays: Arrays, groups: Array) -> _HeldOut:
    members, keys, _ = arrays.sample.chosen()
    # An only example has no class to be scored against.
    members = members[arrays.counts.examples[members["column"]] > 1]
    priorities = np.zeros(len(arrays.scoring.classes))
    shape = min(_CANDIDATES, len(priorities)), len(members)
    out = _HeldOut(
        np.zeros((*shape, len(groups) * KINDS), np.float32),
        np.zeros(shape, np.int64),
        np.ones(shape),
        np.zeros(len(members)),
    )
    count = _weigh_members.call(arrays, members, keys, groups, priorities, out)
    *tables, lengths = out
    evidence, classes, stands_for = (np.ascontiguousarray(table[:, :count]) for table in tables)
    return _HeldOut(evidence, classes, stands_for, lengths[:count])


@entry
def _weigh_members(
    arrays: Arrays, members: Array, keys: Array, groups: Array, priorities: Array, out: _HeldOut
) -> int:
    """Fill in `out` for the members of which anything else is known, and say how many they are."""
    counts, scoring, scores, found = arrays.counts, arrays.scoring, arrays.scores, arrays.work.found
    example = 0
    for member in members:
        own = arrays.work.features[: member.length]
        for at in range(member.length):
            own[at].key = keys[member.start + at]
        locate(counts, own, found, bool(1))
        add_example(counts, own, member.column, -1)
        scoring.state[0].stale = True
        informed, _ = score(counts, scoring, own, found, scores)
        put_back(counts, own, member.column)
        if informed:
            _choose_candidates(arrays, member.hash, member.column, priorities, out, example)
            _copy_evidence(scoring, scores, groups, member.column, out, example)
            out.lengths[example] = length_term(scores.known)
            example += 1
    return example


@inlined
def _choose_candidates(
    arrays: Arrays, seed: U64, column: int, priorities: Array, out: _HeldOut, example: int
) -> None:
    """Priority sampling: a likely class is sure to be taken, and an unlikely one that is taken by
    chance stands for others like it. The sum over all classes is then right on average."""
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
            factor = damping(scoring, kind, scores.known[group])
            for candidate in range(1, len(out.classes)):
                rival = scoring.classes[out.classes[candidate, example]].column
                lead = scores.evidence[group, kind, rival] - scores.evidence[group, kind, column]
                out.evidence[candidate, example, at] = factor * lead
