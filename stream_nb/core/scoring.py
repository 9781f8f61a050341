"""Turn counts into scores. docs/model.md gives the formulas.

Each group of features (words, pairs…) gives each class five kinds of evidence, listed in EVIDENCE.
A class's score is its log prior plus a weighted sum of that evidence.

Where a count is zero, the evidence is a number for the class times a number for the feature. So
scoring visits only the stored counts, four classes at a time, and then adds the evidence of all the
zero counts in one pass per group. Sums over classes go in label order, so rounding does not depend
on which column a class happens to have.

Learning changes the counts and sets `stale`. Before the next message is scored, `refresh`
recomputes the priors and the smoothing.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.core import starter
from stream_nb.core.counts import (
    Counts,
    cell_at,
    cells_of,
    classes_of,
    has_class,
    has_learned_mail,
    inline_tile,
    is_pooled,
    locate,
    pooled_tile,
    run_length,
    total_of,
)
from stream_nb.core.features import (
    GROUPS,
    HEADER_GROUPS,
    HEADER_PAIRS,
    NO_SENTIMENT,
    QUOTE,
    REVERSED_ALTERNATIVES,
    TEXTS,
    WORDS,
    group_of,
    key_of,
)
from stream_nb.core.jit import (
    U64,
    Array,
    aligned_zeros,
    compiled,
    entry,
    i64,
    inlined,
    record,
    sum_of,
    u64,
)
from stream_nb.core.lanes import (
    LANES,
    Lanes,
    larger,
    load,
    log,
    magnitude,
    root,
    smaller,
    store,
)
from stream_nb.settings import ModelSettings

EVIDENCE = ("likelihood", "rare", "lopsided", "strongest", "distinctive")
KINDS = len(EVIDENCE)
LIKELIHOOD, RARE, LOPSIDED, STRONGEST, DISTINCTIVE = map(u64, range(KINDS))
# An extra row of `Scores.evidence` for a running product of likelihoods, to take fewer logs.
_PRODUCT = u64(KINDS)

# The rows of `Scoring.smoothing`, each with a value per class: 1 / α; the class's share of a
# feature group's counts; log P(an unseen feature); and a factor that shrinks DISTINCTIVE evidence
# for a large class, because a large class contains more features by chance alone.
_PER_ALPHA, _USUAL, _LOG_UNSEEN, _PER_SIZE = map(u64, range(4))

_MAX_PRODUCT = 1e270  # take a product's log at this size, before one more factor can overflow it
_COMMON_SHARE = 0.02  # RARE evidence is halved for a feature found in this share of the examples
_MAIL_RARITY = 4  # a model that has learned mail divides `_COMMON_SHARE` by this
# These multipliers bring each kind of evidence to about the size of the log-likelihood.
_RARE_UNIT, _LOPSIDED_UNIT, _DISTINCTIVE_UNIT = 4.0, 8.0, 2.0
_LOG_TYPICAL_WORDS = 2.5
_MIN_DISTINCTIVE_CLASSES = 4  # with fewer classes, DISTINCTIVE evidence is not used
# The size assumed for a class with no examples, so that its prior is not zero. The `starter`
# setting adds such classes, to answer from a sentiment lexicon until there are labels.
_NO_EXAMPLES = 1e-9
# If the likeliest of three or more classes misses its threshold, another class may be the answer,
# but only with at least this probability.
_PLAUSIBLE = 0.1
_SURELY_SPAM = 0.9  # quoted text can make a mail spam only if it lifts P(spam) above this
# A text that was learned before is scored by a weighted average of the labels that it was given
# (weight 1 each) and the probabilities computed from its words (this weight).
_WORTH_OF_A_SCORE = 0.01

CLASS = np.dtype(
    [
        ("column", np.int64),
        ("fixed_prior", np.float64),  # zero where the prior is learned
        ("threshold", np.float64),
        ("bias", np.float64),
        ("slope", np.float64),
        ("log_prior", np.float64),
        # The log prior, smoothed by adding `prior_examples` to each class's number of examples.
        # It is used in place of `log_prior` if a message has any feature that has been learned.
        ("softened_log_prior", np.float64),
        ("starter_base", np.float64),
        ("starter_slope", np.float64),
        ("is_spam", np.int64),
    ]
)


class Scoring(NamedTuple):
    """What scoring needs besides the counts. Only `refresh` writes to it."""

    classes: Array  # a CLASS record for each class, sorted by label
    weights: Array  # [group, kind of evidence]
    smoothing: Array  # [group, term, column]; the four terms are described at `_PER_ALPHA`
    distinctiveness: Array  # [how many classes have seen a feature]; empty if it is not used
    ignored: Array  # the keys of stop words, which `familiarity` omits from a message's words
    state: Array

    @classmethod
    def new(cls, settings: ModelSettings, columns: list[int]) -> Scoring:
        state = record(
            alpha=float,
            weighted=bool,
            min_confidence=float,
            cut=float,  # the least confidence that meets the `precision` setting, or zero
            too_few_labels=bool,
            # A message is unfamiliar if its likeliest class has seen under this share of its words.
            familiar=float,
            stale=bool,
            prior_examples=float,  # added to each class's count of examples, to smooth the priors
            unfixed_share=float,  # the prior probability left for classes with no fixed prior
            least_alpha=float,
            examples=float,
            has_mail=bool,
            has_starter=bool,
        )
        state["alpha"], state["weighted"] = settings.alpha, settings.weighted
        state["min_confidence"], state["stale"] = settings.min_confidence, True
        classes, count = np.zeros(len(columns), CLASS), len(columns)
        classes["column"] = columns
        smoothing = aligned_zeros((GROUPS, 4, (max(columns, default=0) // LANES + 1) * LANES))
        distinctiveness = np.zeros(0)
        if settings.weighted and settings.tokenizer > 1 and count >= _MIN_DISTINCTIVE_CLASSES:
            distinctiveness = 1 - np.log(np.arange(count + 1).clip(1)) / math.log(count)
        weights, ignored = np.zeros((GROUPS, KINDS)), np.zeros(0, np.uint64)
        return cls(classes, weights, smoothing, distinctiveness, ignored, state)

    @property
    def width(self) -> int:
        """The number of class columns, rounded up to a multiple of four. Some may be unused."""
        return int(self.smoothing.shape[2])

    @property
    def places(self) -> Array:
        """Return the index in `classes` of each column's class, or zero if it has none."""
        places = np.zeros(self.width, np.int64)
        places[self.classes["column"]] = np.arange(len(self.classes))
        return places


class Scores(NamedTuple):
    """The working values and results for one message. Each thread that scores has its own."""

    known: Array  # [group, such as words or pairs]: how many of the message's features are known
    evidence: Array  # [group, kind, column], before `damping`; set only where `known` is not zero
    damping: Array  # [group, kind]: scales down a sum over many features, as they are correlated
    factors: Array  # [group, kind]: the damping times the weight
    weighed: Array  # [column]: the sum of the evidence times the factors
    labelled: Array  # [column]: how many times this exact text was learned with each class's label
    bases: Array  # [class]: log prior + bias + slope × `length_term` (for the message's length)
    by_starter: Array  # [class]: what the sentiment lexicon (`starter`) added to the log score
    log_scores: Array  # [class]
    probabilities: Array  # [class]

    @classmethod
    def new(cls, scoring: Scoring) -> Scores:
        return cls(
            np.zeros(GROUPS, np.int64),
            aligned_zeros((GROUPS, KINDS + 1, scoring.width)),
            *np.ones((2, GROUPS, KINDS)),
            *aligned_zeros((2, scoring.width)),
            *np.zeros((4, len(scoring.classes))),
        )


@inlined
def _prior_sizes(examples: int, extra: float) -> tuple[float, float]:
    return (float(examples), examples + extra) if examples else (_NO_EXAMPLES, _NO_EXAMPLES)


@compiled
def refresh(counts: Counts, scoring: Scoring) -> None:
    state, classes, width = scoring.state[0], len(scoring.classes), scoring.smoothing.shape[2]
    state.examples = sum_of(counts.examples[:width])
    state.has_mail = has_learned_mail(counts)
    unfixed = softened_unfixed = 0.0
    for row in scoring.classes:
        if not (row.fixed_prior and state.unfixed_share):
            plain, softened = _prior_sizes(counts.examples[row.column], state.prior_examples)
            unfixed, softened_unfixed = unfixed + plain, softened_unfixed + softened
    share = state.unfixed_share or 1.0
    for row in scoring.classes:
        plain, softened = _prior_sizes(counts.examples[row.column], state.prior_examples)
        row.log_prior = math.log(row.fixed_prior or share * plain / unfixed)
        row.softened_log_prior = math.log(row.fixed_prior or share * softened / softened_unfixed)

    all_alphas, most_per_alpha = state.alpha * classes, 1.0
    for group in range(u64(1), u64(GROUPS)):
        if not counts.vocabulary[group] or group == TEXTS:
            continue
        smoothing = scoring.smoothing[group]
        per_token = all_alphas / (sum_of(counts.totals[group, :width]) + classes)
        for column in range(u64(0), u64(width), u64(LANES)):
            tokens = load(counts.totals, (group, column))
            if state.weighted:  # scale the pseudo-count by the class's share of this group's counts
                alpha, vocabulary = (tokens + 1.0) * per_token, counts.vocabulary[group]
            else:
                alpha, vocabulary = tokens * 0.0 + state.alpha, sum_of(counts.vocabulary)
                tokens = tokens * 0.0
                for other in range(u64(1), u64(GROUPS)):
                    tokens = tokens + load(counts.totals, (other, column))
            store(smoothing, (_PER_ALPHA, column), 1.0 / alpha)
            store(smoothing, (_USUAL, column), alpha / all_alphas)
            size = root(root(alpha / state.alpha))
            store(smoothing, (_PER_SIZE, column), _DISTINCTIVE_UNIT / size)
            unseen = alpha / (tokens + alpha * float(vocabulary))
            store(smoothing, (_LOG_UNSEEN, column), log(unseen))
        for row in scoring.classes:
            most_per_alpha = max(most_per_alpha, smoothing[_PER_ALPHA, u64(row.column)])
    state.least_alpha, state.stale = 1 / most_per_alpha, False


class _Terms(NamedTuple):
    """The values of one feature that are the same for every class."""

    scale: float  # 1 / the feature's smoothed count over all classes
    seen: float  # the feature's real count / its smoothed count, both over all classes
    rarity: float
    distinctiveness: float


class _Sums(NamedTuple):
    """Running sums of evidence, for four classes at once (one in each SIMD lane).

    `_finish` later adds the evidence from features whose count in a class is zero.
    """

    product: Lanes
    rare: Lanes
    lopsided: Lanes
    strongest: Lanes
    distinctive: Lanes


@compiled
def weigh(counts: Counts, scoring: Scoring, found: Array, scores: Scores) -> bool:
    """Add up the evidence of the features in `found`, and write it to `scores`.

    `found` comes from `counts.locate`, and must have each group's features next to each other.

    Returns whether the model has seen any feature of the message, other than `NO_SENTIMENT`,
    which every text without a word from the sentiment list has.
    """
    if scoring.state[0].stale:
        refresh(counts, scoring)
    for group in range(GROUPS):
        scores.known[group] = 0
    at, informed = u64(0), False
    while at < len(found):
        key = found[at].key
        group = group_of(key)
        smoothing, sums = scoring.smoothing[group], scores.evidence[group]
        _clear(sums)
        rare_sum = square_sum = rarities = 0.0
        while at < len(found) and group_of(found[at].key) == group:
            done = _add_features(counts, scoring, found[at:], sums, rare_sum, square_sum)
            length, known, rarity, rare_sum, square_sum = done
            _take_logs(sums, smoothing, known)
            scores.known[group] += known
            at, rarities = at + length, rarities + rarity
        _finish(sums, smoothing, rare_sum, square_sum)
        _damp(scoring, scores.known[group], rarities, scores.damping[group])
        informed |= scores.known[group] > 0 and key != NO_SENTIMENT
    return informed


@inlined
def _add_features(
    counts: Counts, scoring: Scoring, found: Array, sums: Array, rare_sum: float, square_sum: float
) -> tuple[U64, int, float, float, float]:
    """Add features from `found` to `sums`, until their group changes or a product nears overflow.

    Returns how many features were read, how many of them the model has seen, the total rarity of
    the seen ones, and the updated `rare_sum` and `square_sum`.
    """
    state, group = scoring.state[0], group_of(found[0].key)
    smoothing, least_key = scoring.smoothing[group], key_of(group, u64(0))
    key_range = key_of(group, ~u64(0)) - least_key
    all_alphas, common = state.alpha * len(scoring.classes), _COMMON_SHARE * state.examples + 3
    common /= _MAIL_RARITY if state.has_mail else 1
    most_per_alpha, distinguish = 1 / state.least_alpha, len(scoring.distinctiveness) > 0
    # With four classes or fewer, keep the sums in `only`, which stays in CPU registers.
    one_tile, only = sums.shape[1] == LANES, _load_sums(sums, u64(0))
    only_smoothing = _load_smoothing(smoothing, u64(0))
    at, known, rarities, bound = u64(0), 0, 0.0, 1.0
    while at < len(found) and found[at].key - least_key <= key_range and bound < _MAX_PRODUCT:
        tally = found[at].tally
        total = total_of(counts, tally)
        at += u64(1)
        if not total:
            continue
        scale, rarity = 1 / (total + all_alphas), common / (common + total)
        distinct = scoring.distinctiveness[u64(classes_of(counts, tally))] if distinguish else 0.0
        terms = _Terms(scale, total * scale, rarity, distinct)
        if one_tile:
            tile = pooled_tile(counts, tally, 0)[1] if is_pooled(tally) else inline_tile(tally)[1]
            only = _plus(only, only_smoothing, tile, terms)
        elif is_pooled(tally):
            for index in range(run_length(tally)):
                _add_tile(sums, smoothing, pooled_tile(counts, tally, index), terms)
        else:
            _add_tile(sums, smoothing, inline_tile(tally), terms)
        known, rarities = known + 1, rarities + rarity
        rare_sum += terms.seen * rarity
        square_sum += terms.seen * terms.seen
        bound *= 1 + total * most_per_alpha
    if one_tile:
        _store_sums(sums, u64(0), only)
    return at, known, rarities, rare_sum, square_sum


@inlined
def _plus(sums: _Sums, smoothing: tuple[Lanes, Lanes], tile: Lanes, terms: _Terms) -> _Sums:
    per_alpha, usual = smoothing
    own, expected = tile * terms.scale, usual * terms.seen
    lean = own - expected
    return _Sums(
        sums.product * (1.0 + tile * per_alpha),
        sums.rare + own * terms.rarity,
        sums.lopsided + (lean * magnitude(lean) + expected * expected),
        larger(sums.strongest, lean),
        sums.distinctive + smaller(tile, 1.0) * terms.distinctiveness,
    )


@inlined
def _add_tile(sums: Array, smoothing: Array, placed: tuple[U64, Lanes], terms: _Terms) -> None:
    column, tile = placed
    added = _plus(_load_sums(sums, column), _load_smoothing(smoothing, column), tile, terms)
    _store_sums(sums, column, added)


@inlined
def _load_smoothing(smoothing: Array, column: U64) -> tuple[Lanes, Lanes]:
    return load(smoothing, (_PER_ALPHA, column)), load(smoothing, (_USUAL, column))


@inlined
def _load_sums(sums: Array, column: U64) -> _Sums:
    return _Sums(
        load(sums, (_PRODUCT, column)),
        load(sums, (RARE, column)),
        load(sums, (LOPSIDED, column)),
        load(sums, (STRONGEST, column)),
        load(sums, (DISTINCTIVE, column)),
    )


@inlined
def _store_sums(sums: Array, column: U64, values: _Sums) -> None:
    store(sums, (_PRODUCT, column), values.product)
    store(sums, (RARE, column), values.rare)
    store(sums, (LOPSIDED, column), values.lopsided)
    store(sums, (STRONGEST, column), values.strongest)
    store(sums, (DISTINCTIVE, column), values.distinctive)


@inlined
def _clear(sums: Array) -> None:
    for column in range(u64(0), u64(sums.shape[1]), u64(LANES)):
        for kind in range(u64(KINDS)):
            store(sums, (kind, column), 0.0)
        store(sums, (_PRODUCT, column), 1.0)


@inlined
def _take_logs(sums: Array, smoothing: Array, factors: int) -> None:
    """Add the running product's log to the likelihood. A log per feature would be far slower."""
    for column in range(u64(0), u64(sums.shape[1]), u64(LANES)):
        unseen = load(smoothing, (_LOG_UNSEEN, column)) * float(factors)
        logs = log(load(sums, (_PRODUCT, column))) + unseen
        store(sums, (LIKELIHOOD, column), load(sums, (LIKELIHOOD, column)) + logs)
        store(sums, (_PRODUCT, column), 1.0)


@inlined
def _finish(sums: Array, smoothing: Array, rare_sum: float, square_sum: float) -> None:
    """Add the evidence that counts of zero give, which `_plus` leaves out, and scale the sums."""
    for column in range(u64(0), u64(sums.shape[1]), u64(LANES)):
        usual = load(smoothing, (_USUAL, column))
        rare = load(sums, (RARE, column)) - usual * rare_sum
        store(sums, (RARE, column), rare * _RARE_UNIT)
        lopsided = load(sums, (LOPSIDED, column)) - usual * usual * square_sum
        store(sums, (LOPSIDED, column), lopsided * _LOPSIDED_UNIT)
        distinctive = load(sums, (DISTINCTIVE, column)) * load(smoothing, (_PER_SIZE, column))
        store(sums, (DISTINCTIVE, column), distinctive)
        # Take the feature that favours the class most. The evidence is the log odds ratio between
        # the class's share of that feature's counts (usual + lean) and its `usual` share.
        lean = load(sums, (STRONGEST, column))
        odds = 1.0 + lean / (larger(1.0 - usual - lean, 1e-15) * usual)
        store(sums, (STRONGEST, column), log(odds))


@inlined
def _damp(scoring: Scoring, known: int, rarities: float, damping: Array) -> None:
    """Fill `damping` with a multiplier for each kind of evidence: as a rule, 1 / √feature count."""
    damped = 1 / math.sqrt(known) if known and scoring.state[0].weighted else 1.0
    for kind in range(u64(KINDS)):
        damping[kind] = 1.0 if kind == STRONGEST else damped
    if scoring.state[0].has_mail:  # a mail's hundreds of common features would drown its rare ones
        damping[RARE] = 1 / math.sqrt(1 + rarities)


@inlined
def length_term(words: int) -> float:
    return math.log(max(words, 1)) - _LOG_TYPICAL_WORDS


@compiled
def score(
    counts: Counts, scoring: Scoring, features: Array, quote: Array, found: Array, scores: Scores
) -> tuple[bool, bool]:
    """Fill in `scores` from the features of a message and those of its quoted text.

    Returns whether any feature was known, and whether this exact text has been learned. If
    neither, the probabilities are just the priors.
    """
    quoted, suspect, quoted_words = False, False, i64(0)
    if len(quote):
        quoted = weigh(counts, scoring, found[: locate(counts, quote, found, bool(0))], scores)
        quoted_words = scores.known[WORDS]
        _combine(scoring, scores, quoted, quoted_words, 1.0, 0.0)
        suspect = quoted and _spam_probability(scoring, scores) > 0.5
        for column in range(len(scores.weighed)):
            scores.evidence[QUOTE, LIKELIHOOD, column] = scores.weighed[column]
    count, text = locate(counts, features, found, bool(0)), u64(0)
    if count and group_of(found[u64(count - 1)].key) == TEXTS:
        count, text = count - 1, found[u64(count - 1)].tally
    informed = weigh(counts, scoring, found[:count], scores) or quoted
    scores.known[QUOTE], words = quoted, scores.known[WORDS]
    quote_weight = scoring.weights[QUOTE, LIKELIHOOD]
    log_total = _combine(scoring, scores, informed, words, 1.0, quote_weight)

    # Rescore with more weight on the quote if it looks like spam, or if no unquoted word is known.
    # Unquoted text is weighted by its share of the words, so an innocent line cannot hide spam.
    # If unquoted words are known, keep the new score only if it says spam, more surely than before.
    is_alternative = quoted and _has_key(features, REVERSED_ALTERNATIVES)
    if suspect or is_alternative or (quoted and not words):
        as_usual, share = _spam_probability(scoring, scores), words / max(words + quoted_words, 1)
        weight, bar = 1.0, 0.5
        # If the "quote" is really a MIME alternative part, some mail clients show only that part.
        if is_alternative:
            share = 0.0
        elif scores.known[HEADER_PAIRS]:  # in a mail, a quoted footer must not outweigh the body
            weight, bar = 1 - share, _SURELY_SPAM
        log_total = _combine(scoring, scores, informed, words + quoted_words, share, weight)
        if words and _spam_probability(scoring, scores) <= max(as_usual, bar):
            log_total = _combine(scoring, scores, informed, words, 1.0, quote_weight)
    if scoring.state[0].has_starter:
        informed |= _mix_in_starter(scoring, features, log_total, scores)
    recalled = total_of(counts, text) > 0
    if recalled:
        _recall(counts, scoring, text, log_total, scores)
    return informed, recalled


@inlined
def _has_key(features: Array, key: U64) -> bool:
    found = False
    for feature in features:
        found |= feature.key == key
    return found


@compiled
def _combine(
    scoring: Scoring, scores: Scores, informed: bool, words: int, new: float, quote: float
) -> float:
    """Turn the evidence into probabilities, and return the log of the normalising constant.

    `new` scales the evidence of a message's unquoted text, and `quote` that of its quoted text.
    """
    width = u64(len(scores.weighed))
    for column in range(u64(0), width, u64(LANES)):
        store(scores.weighed, column, 0.0)
    for group in range(u64(GROUPS if informed else 0)):
        if not scores.known[group]:
            continue
        factors, evidence = scores.factors[group], scores.evidence[group]
        scale = 1.0 if i64(group) in HEADER_GROUPS else new
        for kind in range(u64(KINDS)):
            weight = quote if group == QUOTE else scale * scoring.weights[group, kind]
            factors[kind] = weight * scores.damping[group, kind]
        for column in range(u64(0), width, u64(LANES)):
            weighed = load(scores.weighed, column)
            for kind in range(u64(KINDS)):
                weighed = weighed + load(evidence, (kind, column)) * factors[kind]
            store(scores.weighed, column, weighed)

    length, top, total = length_term(words), -math.inf, 0.0
    for c in range(u64(len(scoring.classes))):
        row = scoring.classes[c]
        fitted = row.softened_log_prior + row.bias + row.slope * length
        scores.bases[c] = fitted if informed else row.log_prior
        scores.log_scores[c] = scores.bases[c] + scores.weighed[u64(row.column)]
        top = max(top, scores.log_scores[c])
    for c in range(u64(len(scoring.classes))):
        scores.probabilities[c] = math.exp(scores.log_scores[c] - top)
        total += scores.probabilities[c]
    for c in range(u64(len(scoring.classes))):
        scores.probabilities[c] /= total
    return top + math.log(total)


@inlined
def _spam_probability(scoring: Scoring, scores: Scores) -> float:
    total = 0.0
    for c, row in enumerate(scoring.classes):
        total += row.is_spam * scores.probabilities[c]
    return total


@inlined
def _mix_in_starter(scoring: Scoring, features: Array, log_total: float, scores: Scores) -> bool:
    """Mix in the sentiment lexicon's guess (see `starter`), and tell whether it rated any word."""
    say = starter.say(scoring.state[0].examples)
    if not say:
        for c in range(len(scoring.classes)):
            scores.by_starter[c] = 0.0
        return False
    level, rated = starter.level(features)
    total = 0.0
    for row in scoring.classes:
        total += math.exp(row.starter_base + row.starter_slope * level)
    for c, row in enumerate(scoring.classes):
        own = math.exp(row.starter_base + row.starter_slope * level) / total
        scores.probabilities[c] += say * (own - scores.probabilities[c])
        moved = log_total + math.log(scores.probabilities[c]) - scores.log_scores[c]
        scores.by_starter[c] = moved if own else math.log(1 - say)
        scores.log_scores[c] += scores.by_starter[c]
    return rated


@inlined
def _recall(counts: Counts, scoring: Scoring, text: U64, log_total: float, scores: Scores) -> None:
    """Let the labels learned for this exact text outweigh the prediction, so corrections work."""
    labelled = scores.labelled
    for column in range(u64(len(labelled))):
        labelled[column] = 0
    for index in range(cells_of(text)):
        cell = cell_at(counts, text, index)
        labelled[cell[0]] = cell[1]
    all_votes = total_of(counts, text) / _WORTH_OF_A_SCORE + 1
    for c, row in enumerate(scoring.classes):
        votes = labelled[row.column] / _WORTH_OF_A_SCORE + scores.probabilities[c]
        scores.probabilities[c] = votes / all_votes
        if labelled[row.column]:
            scores.log_scores[c] = log_total + math.log(votes)


@inlined
def familiarity(
    counts: Counts, scoring: Scoring, features: Array, found: Array, scores: Scores
) -> float:
    """Return the share of a message's words that its likeliest class has seen. Call `score` first.

    The loop relies on words coming first in `features`, and on `found` keeping their order.
    """
    column, top = 0, -1.0
    for c in range(u64(len(scoring.classes))):
        if scores.probabilities[c] > top:
            column, top = scoring.classes[c].column, scores.probabilities[c]
    words, seen, known, at = 0, 0, 0, u64(0)
    for feature in features:
        if group_of(feature.key) != WORDS:
            break
        counted = True
        for key in scoring.ignored:
            counted &= key != feature.key
        words += counted
        if known < scores.known[WORDS] and found[at].key == feature.key:
            known += total_of(counts, found[at].tally) > 0
            seen += counted & has_class(counts, found[at].tally, column)
            at += u64(1)
    return seen / words if words else 1.0


@inlined
def decide(scoring: Scoring, probabilities: Array, doubtful: bool) -> int:
    """Return the likeliest class that reaches its threshold, or -1 for none.

    A message is `doubtful` if the model knows too few of its words, or none of its features. Such
    a message gets -1 if the `min_confidence` or `precision` setting is in use.
    """
    state, choice, confidence, top = scoring.state[0], -1, -1.0, 0.0
    if doubtful and (state.min_confidence or state.cut):
        return -1
    for c in range(len(scoring.classes)):
        probability = probabilities[u64(c)]
        top = max(top, probability)
        if probability > confidence and probability >= scoring.classes[u64(c)].threshold:
            choice, confidence = c, probability
    if confidence < min(top, _PLAUSIBLE) and len(scoring.classes) > 2:
        return -1
    if state.cut and confidence < max(top, state.cut):
        return -1
    return choice if confidence >= state.min_confidence else -1


@entry
def decide_each(scoring: Scoring, probabilities: Array, doubtful: Array, choices: Array) -> None:
    for index in range(len(choices)):
        choices[index] = decide(scoring, probabilities[index], doubtful[index])
