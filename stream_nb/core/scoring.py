"""From counts to scores. docs/model.md gives the formulas.

Learning touches only counts and marks the smoothing stale. It is worked out again, for each
group and class, when the next message is scored.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.core.counts import KEY_COLUMNS, Counts, find, total_at
from stream_nb.core.features import FEATURE, GROUPS, LEXICON, NO_SENTIMENT, WORDS, group_of
from stream_nb.core.jit import Array, compiled, entry, i64, inlined, record, u64

# What is worked out for each group and class: the evidence of a message, then the smoothing.
LIKELIHOOD, RARE, LOPSIDED, STRONGEST, ALPHA, LOG_DENOMINATOR = range(6)
EVIDENCE = ("likelihood", "rare", "lopsided", "strongest")
KINDS = len(EVIDENCE)

CLASS = np.dtype(
    [
        ("label_hash", np.uint64),
        ("fixed_prior", np.float64),  # zero where the prior is learned
        ("threshold", np.float64),
        ("bias", np.float64),
        ("slope", np.float64),
        ("log_prior", np.float64),
        ("score", np.float64),
    ]
)

_FOUND = np.dtype([("slot", np.uint64), ("scale", np.float64), ("rarity", np.float64)])
_MAX_BLOCK = 30  # counts stay under 1e10, so the product of this many fits in a float
_COMMON_SHARE = 0.02  # a feature in this share of the examples has a rarity of a half
_RARE_UNIT, _LOPSIDED_UNIT = 4, 8  # these bring them to about the size of the likelihood
_LOG_TYPICAL_WORDS = 2.5


class Scoring(NamedTuple):
    terms: Array  # [group, LIKELIHOOD to LOG_DENOMINATOR, class]
    block: Array  # of _FOUND: known features that are about to be multiplied
    known: Array  # [group]: how many of the message's features the model has
    weights: Array  # [group, kind of evidence]
    classes: Array  # [class] of CLASS
    state: Array

    @classmethod
    def new(cls, classes: int, alpha: float, weighted: bool, min_confidence: float) -> "Scoring":
        state = record(
            alpha=float,
            min_confidence=float,
            weighted=bool,
            stale=bool,
            block_size=int,
            unfixed_share=float,
        )
        state[0] = alpha, min_confidence, weighted, True, _MAX_BLOCK, 0
        return cls(
            np.zeros((GROUPS, KINDS + 2, classes)),
            np.zeros(_MAX_BLOCK, _FOUND),
            np.zeros(GROUPS, np.int64),
            np.zeros((GROUPS, KINDS)),
            np.zeros(classes, CLASS),
            state,
        )


@compiled
def refresh(counts: Counts, scoring: Scoring) -> None:
    state, classes = scoring.state[0], len(counts.examples)
    examples, least = float(counts.examples.sum()), 1.0
    if state.unfixed_share:  # the classes without a fixed prior divide what is left
        for c in range(classes):
            examples -= counts.examples[c] * (scoring.classes[c].fixed_prior > 0)
        examples /= state.unfixed_share
    for c in range(classes):
        row = scoring.classes[c]
        prior = row.fixed_prior if row.fixed_prior else counts.examples[c] / examples
        row.log_prior = math.log(prior)
    for group in range(1, GROUPS):
        if not counts.vocabulary[group]:
            continue
        group_tokens = counts.totals[group].sum()
        for c in range(classes):
            if state.weighted:  # each group on its own, smoothed by the class's share of it
                tokens, vocabulary = counts.totals[group, c], counts.vocabulary[group]
                alpha = state.alpha * classes * (tokens + 1) / (group_tokens + classes)
            else:
                tokens, vocabulary = counts.totals[:, c].sum(), counts.vocabulary.sum()
                alpha = state.alpha
            least = min(least, alpha)
            scoring.terms[group, ALPHA, c] = alpha
            scoring.terms[group, LOG_DENOMINATOR, c] = math.log(tokens + alpha * vocabulary)
    state.block_size = _MAX_BLOCK if least > 1e-10 else int(-300 / math.log10(least))
    state.stale = False


@compiled
def weigh(counts: Counts, scoring: Scoring, features: Array) -> None:
    """Fill in each group's evidence for a message."""
    if scoring.state[0].stale:
        refresh(counts, scoring)
    rows, block, block_size = counts.rows, scoring.block, scoring.state[0].block_size
    all_alphas = scoring.state[0].alpha * len(counts.examples)
    common = _COMMON_SHARE * counts.examples.sum() + 3
    at = i64(0)
    for group in range(1, GROUPS):
        if not counts.vocabulary[group] and not scoring.known[group]:  # its terms are still zero
            while at < len(features) and group_of(features[u64(at)].key) == group:
                at += 1
            continue
        terms, known, filled = scoring.terms[group], i64(0), i64(0)
        for c in range(u64(terms.shape[1])):
            for kind in range(KINDS):
                terms[kind, c] = 0.0
        while at < len(features) and group_of(features[u64(at)].key) == group:
            slot = find(rows, features[u64(at)].key)
            total = total_at(rows, slot)
            # Written always and kept only if known, since a branch here could not be predicted.
            found = block[u64(filled)]
            found.slot, found.scale = slot, 1 / (total + all_alphas)
            found.rarity = common / (common + total)
            filled += total > 0
            at += 1
            if filled == block_size:
                _add_block(rows, block[:filled], terms, all_alphas)
                known, filled = known + filled, i64(0)
        scoring.known[group] = known + filled
        if known + filled:
            _add_block(rows, block[:filled], terms, all_alphas)
            _finish(terms, known + filled, all_alphas, scoring.state[0].weighted)


@inlined
def _add_block(rows: Array, block: Array, terms: Array, all_alphas: float) -> None:
    """Counts are multiplied and one log is taken: a log each would cost more than all else."""
    for c in range(u64(terms.shape[1])):
        product, alpha, best = 1.0, terms[ALPHA, c], terms[STRONGEST, c]
        usual, rare, lopsided = alpha / all_alphas, 0.0, 0.0
        for found in block:
            smoothed = rows[found.slot, u64(KEY_COLUMNS) + c] + alpha
            product *= smoothed
            share = smoothed * found.scale
            lean = share - usual
            rare += lean * found.rarity
            lopsided += lean * abs(lean)
            best = share if share > best else best
        terms[LIKELIHOOD, c] += math.log(product)
        terms[RARE, c] += _RARE_UNIT * rare
        terms[LOPSIDED, c] += _LOPSIDED_UNIT * lopsided
        terms[STRONGEST, c] = best


@inlined
def _finish(terms: Array, known: int, all_alphas: float, weighted: bool) -> None:
    damping = 1 / math.sqrt(known) if weighted else 1.0
    for c in range(u64(terms.shape[1])):
        terms[LIKELIHOOD, c] = (terms[LIKELIHOOD, c] - known * terms[LOG_DENOMINATOR, c]) * damping
        terms[RARE, c] *= damping
        terms[LOPSIDED, c] *= damping
        if not weighted:
            continue
        # The best share that the class has of any one feature, as log odds over its usual share.
        best, usual = min(terms[STRONGEST, c], 1 - 1e-15), terms[ALPHA, c] / all_alphas
        odds = best * (1 - usual) / ((1 - best) * usual)
        terms[STRONGEST, c] = math.log(odds) if odds > 1 else 0.0


@inlined
def informed(scoring: Scoring, features: Array) -> bool:
    """Whether anything is known about a message. That none of its words is rated is not enough."""
    unrated = len(features) > 0 and features[len(features) - 1].key == NO_SENTIMENT
    return bool(scoring.known.sum() > (scoring.known[LEXICON] if unrated else 0))


@inlined
def length_term(known: Array) -> float:
    return math.log(max(known[WORDS], 1)) - _LOG_TYPICAL_WORDS


@compiled
def score(counts: Counts, scoring: Scoring, features: Array) -> None:
    """Set each class's `score`. With nothing known about a message, it is the log prior."""
    weigh(counts, scoring, features)
    known = informed(scoring, features)
    length = length_term(scoring.known)
    for c in range(len(scoring.classes)):
        row = scoring.classes[c]
        row.score = row.log_prior
        if not known:
            continue
        total = row.bias + row.slope * length
        for group in range(1, GROUPS):
            for kind in range(KINDS if scoring.known[group] else 0):
                total += scoring.weights[group, kind] * scoring.terms[group, kind, c]
        row.score += total


@compiled
def decide(scoring: Scoring) -> int:
    """Turn the scores into probabilities, and return the class to take, or -1 for none."""
    classes = scoring.classes
    top, total = -math.inf, 0.0
    for row in classes:
        top = max(top, row.score)
    for row in classes:
        row.score = math.exp(row.score - top)
        total += row.score
    choice, confidence = -1, -1.0
    for c in range(len(classes)):
        row = classes[c]
        row.score /= total
        if row.score > confidence and row.score >= row.threshold:
            choice, confidence = c, row.score
    return choice if confidence >= scoring.state[0].min_confidence else -1


def evidence_of_each(counts: Counts, scoring: Scoring, keys: Array) -> Array:
    """[kind, feature, class]: the evidence of each feature, were it a message's only one."""
    features = np.zeros(len(keys), FEATURE)
    features["key"] = keys
    out = np.zeros((KINDS, len(keys), len(counts.examples)))
    _weigh_each.call(counts, scoring, features, out)
    return out


@entry
def _weigh_each(counts: Counts, scoring: Scoring, features: Array, out: Array) -> None:
    refresh(counts, scoring)
    for index in range(len(features)):
        weigh(counts, scoring, features[index : index + 1])
        terms = scoring.terms[group_of(features[index].key)]
        for kind in range(KINDS):
            for c in range(out.shape[2]):
                out[kind, index, c] = terms[kind, c]
