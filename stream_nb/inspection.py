"""What a model has learned: its classes, priors and strongest words."""

from typing import NamedTuple

import numpy as np

from stream_nb.core import features as f
from stream_nb.core.model import Model
from stream_nb.core.names import spelled
from stream_nb.core.scoring import EVIDENCE, LIKELIHOOD, evidence_of_each
from stream_nb.labels import Label


class Word(NamedTuple):
    name: str
    group: str
    log_ratio: float  # λ: log P(word | class) / P(word | the other class most given to it)
    counts: dict[Label, int]


class Summary(NamedTuple):
    examples: dict[Label, int]
    priors: dict[Label, float]
    log_prior_ratio: float | None  # of the first class to the second, when there are two
    features: dict[str, int]  # how many in each group
    weights: dict[str, dict[str, float]]  # by group and kind of evidence
    strongest: dict[Label, list[Word]]


def summarise(model: Model, top: int) -> Summary:
    model.fit_if_due()
    classes, counts, scoring = model.classes, model.arrays.counts, model.arrays.scoring
    keys, text = model.arrays.names.tidied(counts)
    rated = np.arange(2 * f.TOTAL, dtype=np.uint64) | np.uint64(f.LEXICON) << f.GROUP_SHIFT
    rated = rated[counts.lookup(rated).any(axis=1)]
    names = spelled(text) + [lexicon_name(key) for key in rated.tolist()]
    keys = np.concatenate([keys, rated])
    likelihoods = evidence_of_each(counts, scoring, keys)[LIKELIHOOD]
    seen = counts.lookup(keys)

    strongest: dict[Label, list[Word]] = {label: [] for label in classes}
    if len(classes) > 1:
        ratios = np.diff(np.partition(likelihoods, -2, axis=1)[:, -2:], axis=1)[:, 0]
        likeliest = likelihoods.argmax(axis=1)
        order = np.lexsort((keys, -ratios))
        for column, label in enumerate(classes):
            for row in order[(likeliest[order] == column) & (ratios[order] > 0)][:top]:
                group = f.GROUP_NAMES[keys[row] >> f.GROUP_SHIFT]
                by_class = dict(zip(classes, seen[row].tolist(), strict=True))
                strongest[label].append(Word(names[row], group, float(ratios[row]), by_class))

    log_priors = scoring.classes["log_prior"]
    groups = np.flatnonzero(counts.vocabulary)
    return Summary(
        examples=model.class_counts,
        priors=dict(
            zip(classes, (np.exp(log_priors) / np.exp(log_priors).sum()).tolist(), strict=True)
        ),
        log_prior_ratio=float(log_priors[0] - log_priors[1]) if len(classes) == 2 else None,
        features={f.GROUP_NAMES[g]: int(counts.vocabulary[g]) for g in groups},
        weights={
            f.GROUP_NAMES[g]: dict(zip(EVIDENCE, scoring.weights[g].tolist(), strict=True))
            for g in groups
        },
        strongest=strongest,
    )


def lexicon_name(key: int) -> str:
    sign, size = "positive" if key & f.POSITIVE else "negative", key % f.POSITIVE
    if key == f.NO_SENTIMENT:
        return "<no rated word>"
    if key & f.TOTAL:
        return f"<ratings sum to {sign}, level {size}>"
    sort = "negated " * bool(key & f.NEGATED) + "strong " * bool(key & f.STRONG) + sign
    return f"<{sort} word {size}>" if size else f"<{sort} word>"
