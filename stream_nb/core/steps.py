"""One step of the model: score a message, learn it, or unlearn it.

When a step needs something that only Python can do, such as growing an array, it returns a stop
code. model.py does that work and calls again. Single messages and batches both go through `_step`.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.core import names as naming
from stream_nb.core import sample as sampling
from stream_nb.core.batch import LEARN, SCORE, UNLEARN
from stream_nb.core.counts import (
    Counts,
    add_example,
    has_room,
    is_known,
    locate,
    put_back,
    sweep,
    warm,
    warm_runs,
)
from stream_nb.core.features import (
    HEADERS,
    TEXTS,
    WORDS,
    Recipe,
    Workspace,
    extract,
    group_of,
)
from stream_nb.core.jit import (
    Array,
    brief_entry,
    compiled,
    entry,
    i64,
    inlined,
    record,
    sum_of,
    u64,
    unpack,
)
from stream_nb.core.names import Names
from stream_nb.core.sample import Sample
from stream_nb.core.scoring import (
    KINDS,
    Scores,
    Scoring,
    decide,
    familiarity,
    refresh,
    score,
    weigh,
)

LEAVE_OUT = 8  # a flag to add to SCORE: score the example as if it had not been learned

# Compiled code returns a stop code to Python after a step (scoring, learning or unlearning one
# message). These codes mean that the step is over, though Python may have to tidy up after it.
DONE, NOT_THERE, OVER_CAP, EMPTY_CLASS = range(4)
# Stop codes that mean Python must prepare something, and then run the step again.
NEEDS_FIT, NEEDS_CLASS, TABLE_FULL, NAMES_FULL, SAMPLE_FULL = range(4, 9)


class Arrays(NamedTuple):
    """The parts of a model that compiled code sees. Scoring changes only `work` and `scores`."""

    recipe: Recipe
    counts: Counts
    scoring: Scoring
    names: Names
    sample: Sample
    label_hashes: Array  # a hash of each class's label, indexed by the class's column
    state: Array
    work: Workspace
    scores: Scores


def new_state() -> Array:
    return record(
        max_features=np.int64,
        max_cells=np.int64,
        changes_to_fit=np.int64,  # how many more examples may come or go before a refit is due
        fits_itself=bool,
        fitted=bool,
        evicted=bool,
    )


@compiled
def _score(packed: Array, features: Array, quote: Array) -> tuple[bool, bool]:
    arrays = unpack(packed)
    return score(arrays.counts, arrays.scoring, features, quote, arrays.work.found, arrays.scores)


@inlined
def _before_whole_text(features: Array) -> int:
    return len(features) - (len(features) > 0 and group_of(features[-1].key) == TEXTS)


@inlined
def _sampled(features: Array, quote: Array) -> int:
    """Return how many of an example's features to store in the sample used for fitting weights.

    `features` ends with a hash of the whole text. That hash is stored only if the example has
    quoted text, to separate the example's own features from the quoted text's features (`quote`).
    """
    return len(features) + len(quote) if len(quote) else _before_whole_text(features)


@compiled
def _take_out(packed: Array, features: Array, column: int) -> bool:
    """Subtract an example's features, or return False and change nothing if it was not learned.

    If the counts lack one of its features, the example is taken as never learned. That check is
    skipped once the model has evicted features to stay small.
    """
    arrays = unpack(packed)
    if column < 0:
        return False
    warm_runs(arrays.counts, features, arrays.work.found)
    if add_example(arrays.counts, features, column, -1) or arrays.state[0].evicted:
        arrays.scoring.state[0].stale = True
        return True
    put_back(arrays.counts, features, column)
    return False


@inlined
def _unlearn(arrays: Arrays, features: Array, quote: Array, column: int) -> int:
    """Finish unlearning an example whose features `_take_out` has already subtracted."""
    sweep(arrays.counts, features, column)
    sampled = arrays.work.features[: _sampled(features, quote)]
    hashed = sampling.content_hash(sampled, arrays.label_hashes[column])
    sampling.dismiss(arrays.sample, hashed, column)
    arrays.counts.examples[column] -= 1
    arrays.state[0].changes_to_fit -= 1
    return DONE if arrays.counts.examples[column] else EMPTY_CLASS


@inlined
def _offer(packed: Array, features: Array, quote: Array, column: int, scored: bool) -> bool:
    """Add an example, if it qualifies, to the sample that the weights are fitted on.

    Return False if the sample needs more room first.
    """
    arrays = unpack(packed)
    sample, probabilities = arrays.sample, arrays.scores.probabilities
    sampled = arrays.work.features[: _sampled(features, quote)]
    hashed = sampling.content_hash(sampled, arrays.label_hashes[column])
    if hashed > sample.state[0].limit:
        return True
    if not sampling.has_room(sample, len(sampled)):
        return False
    # Track accuracy, to notice if users report only mistakes. Skip an example with the same label
    # as the previous one: in a sorted file, say, such repeats reveal nothing about what users pick.
    if arrays.state[0].fitted and column != sample.state[0].last_column:
        if not scored:
            _score(packed, features, quote)
        best = own = 0.0
        for c, row in enumerate(arrays.scoring.classes):
            best = max(best, probabilities[c])
            own = probabilities[c] if row.column == column else own
        sampling.note_verdict(sample, own == best, best)
    sample.state[0].last_column = column
    examples = sum_of(arrays.counts.examples[: arrays.scoring.smoothing.shape[2]])
    if not sampling.is_closed(sample.state[0], examples):
        sampling.admit(sample, hashed, column, sampled)
    return True


@compiled
def _learn(
    packed: Array, data: bytes, features: Array, quote: Array, column: int, scored: bool
) -> int:
    arrays = unpack(packed)
    counts, state = arrays.counts, arrays.state[0]
    if column < 0:
        return NEEDS_CLASS
    if not has_room(counts, len(features), arrays.scoring.smoothing.shape[2]):
        return TABLE_FULL
    if not naming.has_room(arrays.names, len(features)):
        return NAMES_FULL
    if arrays.scoring.state[0].weighted and not _offer(packed, features, quote, column, scored):
        return SAMPLE_FULL
    warm_runs(counts, features, arrays.work.found)
    to_name = -counts.vocabulary[WORDS] - counts.vocabulary[HEADERS]
    add_example(counts, features, column, 1)
    to_name += counts.vocabulary[WORDS] + counts.vocabulary[HEADERS]
    for feature in features:
        if not to_name:
            break
        if feature.is_new and group_of(feature.key) in (u64(WORDS), u64(HEADERS)):
            naming.remember(arrays.names, feature.key, data, arrays.work, feature.token)
            to_name -= 1
    counts.examples[column] += 1
    state.changes_to_fit -= 1
    arrays.scoring.state[0].stale = True
    too_many = sum_of(counts.vocabulary) > state.max_features
    return OVER_CAP if too_many or counts.state[0].cells > state.max_cells else DONE


class Outcome(NamedTuple):
    stop: int
    choice: int  # the index of the class answered, or -1 for no answer
    informed: bool  # whether any feature was known
    recalled: bool  # whether this exact text has been learned
    unfamiliar: bool
    features: int
    end: int  # where the next message begins


@compiled
def _step(packed: Array, data: bytes, at: int, action: int, column: int) -> Outcome:
    arrays = unpack(packed)
    state, examples = arrays.state[0], arrays.counts.examples
    if action & SCORE and state.fits_itself and state.changes_to_fit <= 0:
        return Outcome(NEEDS_FIT, -1, False, False, False, 0, at)
    count, quoted, _, end = extract(data, at, arrays.recipe, arrays.work)
    warm(arrays.counts, arrays.work.features[: count + quoted], action != SCORE)
    features, quote = arrays.work.features[:count], arrays.work.features[count : count + quoted]
    stop, choice = DONE, -1
    informed = recalled = unfamiliar = False
    if action & LEAVE_OUT and not _take_out(packed, features, column):
        stop, action = NOT_THERE, SCORE
    if action & SCORE:
        # If this is its class's only example, keep it counted, so that the class still has a prior.
        left_out = action & LEAVE_OUT != 0 and examples[column] > 1
        if left_out:
            examples[column] -= 1
        # In leave-one-out scoring, skip the feature that is a hash of the whole text. Otherwise, if
        # the text was learned twice, the other copy's label alone would decide the answer.
        weighed = _before_whole_text(features) if action & LEAVE_OUT else count
        informed, recalled = _score(packed, features[:weighed], quote)
        recalled |= weighed < count and is_known(arrays.counts, features[weighed].key)
        scoring, scores = arrays.scoring, arrays.scores
        if informed and not recalled and scoring.state[0].familiar:
            share = familiarity(arrays.counts, scoring, features, arrays.work.found, scores)
            unfamiliar = share < scoring.state[0].familiar
        choice = decide(scoring, scores.probabilities, unfamiliar or not (informed or recalled))
        if left_out:
            examples[column] += 1
    if action & LEAVE_OUT:
        put_back(arrays.counts, features, column)
        arrays.scoring.state[0].stale = True
    elif action & LEARN:
        stop = _learn(packed, data, features, quote, column, action & SCORE != 0)
    elif action & UNLEARN:
        there = _take_out(packed, features, column)
        stop = _unlearn(arrays, features, quote, column) if there else NOT_THERE
    return Outcome(stop, choice, informed, recalled, unfamiliar, count + quoted, end)


class Batch(NamedTuple):
    """What to do with each message. A label is an index into the batch's own list of labels."""

    actions: Array  # one for each message
    labels: Array  # one for each message
    columns: Array  # [label]: its column in the model, or -1
    places: Array  # for each class of the model, its index in the batch's list of labels


class Out(NamedTuple):
    """The arrays of `Results`, without its list of labels, for compiled code to fill in."""

    probabilities: Array
    choices: Array
    trained: Array
    no_evidence: Array
    unfamiliar: Array
    too_few_labels: Array
    low_confidence: Array
    not_unlearned: Array
    recalled: Array


@brief_entry
def run_one(packed: Array, data: bytes, action: int, column: int) -> tuple[int, int, int, bool]:
    """Score, learn or unlearn one message. Return (stop code, choice, feature count, doubtful).

    `doubtful` means the message is unlike its likeliest class's examples, or gives no evidence.
    """
    outcome = _step(packed, data, i64(0), action, column)
    doubtful = outcome.unfamiliar or not (outcome.informed or outcome.recalled)
    return outcome.stop, outcome.choice, outcome.features, doubtful


@entry
def run_many(
    packed: Array, data: bytes, at: int, batch: Batch, first: int, out: Out
) -> tuple[int, int, int, int]:
    """Step until Python is needed. Return (stop code, next step, `data` offset, feature count)."""
    arrays = unpack(packed)
    for index in range(first, len(batch.actions)):
        action = i64(batch.actions[index])
        column = batch.columns[batch.labels[index]] if action != SCORE else -1
        outcome = _step(packed, data, at, action, column)
        stop, choice, informed, recalled, unfamiliar, count, end = outcome
        if action & SCORE and stop != NEEDS_FIT:
            for c in range(u64(len(batch.places) if out.probabilities.shape[1] else 0)):
                out.probabilities[index, u64(batch.places[c])] = arrays.scores.probabilities[c]
            out.choices[index] = batch.places[choice] if choice >= 0 else -1
            out.trained[index], out.recalled[index] = len(batch.places) > 1, recalled
            out.no_evidence[index], out.unfamiliar[index] = not (informed or recalled), unfamiliar
            out.low_confidence[index] = (
                choice < 0 and decide(arrays.scoring, arrays.scores.probabilities, False) < 0
            )
            out.too_few_labels[index] = arrays.scoring.state[0].too_few_labels
            batch.actions[index] = action & ~SCORE  # a retry of this step must not score again
        out.not_unlearned[index] = stop == NOT_THERE
        if stop > EMPTY_CLASS:
            return stop, index, at, count
        at = end
        if stop > NOT_THERE:
            return stop, index + 1, at, count
    return DONE, len(batch.actions), at, 0


@brief_entry
def refresh_if_stale(packed: Array) -> None:
    arrays = unpack(packed)
    if arrays.scoring.state[0].stale:
        refresh(arrays.counts, arrays.scoring)


@entry
def weigh_each(packed: Array, keys: Array, evidence: Array) -> None:
    """Fill in `evidence[feature, kind, class]` by scoring each feature in `keys` on its own."""
    arrays = unpack(packed)
    one = arrays.work.features[:1]
    for index, key in enumerate(keys):
        one[0].key = key
        count = locate(arrays.counts, one, arrays.work.found, bool(0))
        weigh(arrays.counts, arrays.scoring, arrays.work.found[:count], arrays.scores)
        for kind in range(KINDS):
            for c, row in enumerate(arrays.scoring.classes):
                evidence[index, kind, c] = arrays.scores.evidence[group_of(key), kind, row.column]
