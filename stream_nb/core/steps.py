"""One step of the model: score a message, learn it, or unlearn it.

A step stops early, saying why, when it needs something that only Python can do. `model` does
that and calls again, so one message and a batch go through the same states in the same order.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.core import names as naming
from stream_nb.core import sample as sampling
from stream_nb.core.counts import MAX_LOAD, Counts, add, put_back, sweep, take_out, warm
from stream_nb.core.features import HEADERS, WORDS, Recipe, Workspace, extract, group_of
from stream_nb.core.jit import Array, compiled, entry, i64, inlined, record, unpack
from stream_nb.core.names import Names
from stream_nb.core.sample import Sample
from stream_nb.core.scoring import Scoring, decide, informed, score

# What to do, as bits. A message is scored before it is learned.
SCORE, LEARN, UNLEARN, RAW = 1, 2, 4, 8

# Why a step stopped. Up to EMPTY_CLASS it was finished; after that it must be run again.
DONE, NOT_THERE, OVER_CAP, EMPTY_CLASS = range(4)
NEEDS_FIT, NEEDS_CLASS, TABLE_FULL, NAMES_FULL, SAMPLE_FULL = range(4, 9)


class Arrays(NamedTuple):
    recipe: Recipe
    work: Workspace
    counts: Counts
    scoring: Scoring
    names: Names
    sample: Sample
    state: Array


def new_state() -> Array:
    return record(
        max_features=np.int64,
        changes_to_fit=np.int64,  # how many more examples may come or go before a refit is due
        fits_itself=bool,
        fitted=bool,
        evicted=bool,
    )


@compiled
def _unlearn(arrays: Arrays, features: Array, column: int) -> int:
    counts = arrays.counts
    if not take_out(counts, features, column) and not arrays.state[0].evicted:
        put_back(counts, features, column)
        return NOT_THERE
    sweep(counts.rows, features)
    hashed = sampling.content_hash(features, arrays.scoring.classes[column].label_hash)
    sampling.dismiss(arrays.sample, hashed, column)
    counts.examples[column] -= 1
    return DONE if counts.examples[column] else EMPTY_CLASS


@compiled
def _offer(arrays: Arrays, features: Array, column: int, scored: bool) -> bool:
    """Offer an example to the sample before it is learned. False if there is no room."""
    sample, scoring = arrays.sample, arrays.scoring
    hashed = sampling.content_hash(features, scoring.classes[column].label_hash)
    if hashed > sample.state[0].limit:
        return True
    if not sampling.has_room(sample, len(features)):
        return False
    # A run of one label, as in a sorted file, says nothing of how examples are being picked.
    if arrays.state[0].fitted and column != sample.state[0].last_column:
        if not scored:
            score(arrays.counts, scoring, features)
            decide(scoring)
        best = 0.0
        for row in scoring.classes:
            best = max(best, row.score)
        sampling.note_verdict(sample, scoring.classes[column].score == best, best)
    sample.state[0].last_column = column
    sampling.admit(sample, hashed, column, features)
    return True


@compiled
def _learn(arrays: Arrays, data: bytes, features: Array, column: int, scored: bool) -> int:
    counts = arrays.counts
    if counts.vocabulary.sum() + len(features) > MAX_LOAD * len(counts.rows):
        return TABLE_FULL
    if not naming.has_room(arrays.names, len(features)):
        return NAMES_FULL
    if arrays.scoring.state[0].weighted and not _offer(arrays, features, column, scored):
        return SAMPLE_FULL
    for feature in features:
        new = add(counts, feature.key, column, i64(1))
        if new and (group_of(feature.key) == WORDS or group_of(feature.key) == HEADERS):
            naming.remember(arrays.names, feature.key, data, arrays.work, feature.token)
    counts.examples[column] += 1
    return OVER_CAP if counts.vocabulary.sum() > arrays.state[0].max_features else DONE


@inlined
def _step(
    arrays: Arrays, data: bytes, at: int, action: int, column: int
) -> tuple[int, int, int, int]:
    """Returns why it stopped, the class chosen, the number of features, and the next position."""
    state, scoring = arrays.state[0], arrays.scoring
    if action & SCORE and state.fits_itself and state.changes_to_fit <= 0:
        return NEEDS_FIT, -1, 0, at
    count, _, after = extract(data, at, arrays.recipe, arrays.work)
    features = arrays.work.features[:count]
    warm(arrays.counts.rows, features)
    stop, choice = DONE, -1
    if action & SCORE:
        score(arrays.counts, scoring, features)
        if not action & RAW:
            choice = decide(scoring)
    if action & LEARN:
        scored = action & (SCORE | RAW) == SCORE
        stop = NEEDS_CLASS if column < 0 else _learn(arrays, data, features, column, scored)
    elif action & UNLEARN:
        stop = NOT_THERE if column < 0 else _unlearn(arrays, features, column)
    if action & (LEARN | UNLEARN) and stop != NOT_THERE and stop <= EMPTY_CLASS:
        state.changes_to_fit -= 1
        scoring.state[0].stale = True
    return stop, choice, count, after


class Batch(NamedTuple):
    """Messages, what to do with each, and the results. Labels are numbered within the batch."""

    actions: Array  # [message]
    labels: Array  # [message]
    columns: Array  # [label]: its column in the model, or -1
    places: Array  # [column]: its label
    out: Array  # [message, label]
    choices: Array  # [message]: a label, or -1
    trained: Array  # [message]: whether there were two classes to choose from
    no_evidence: Array
    not_unlearned: Array


@entry
def run_one(
    packed: Array, data: bytes, action: int, column: int, out: Array
) -> tuple[int, int, int]:
    """`packed` holds the `Arrays`. Returns why it stopped, the class chosen and a feature count."""
    arrays = unpack(packed)
    stop, choice, count, _ = _step(arrays, data, i64(0), action, column)
    for c in range(min(len(out), len(arrays.scoring.classes))):
        out[c] = arrays.scoring.classes[c].score
    return stop, choice, count


@entry
def run_many(
    arrays: Arrays, data: bytes, at: int, batch: Batch, first: int
) -> tuple[int, int, int, int]:
    """Returns why it stopped, the message and position to go on from, and a feature count."""
    for index in range(first, len(batch.actions)):
        action = i64(batch.actions[index])
        column = batch.columns[batch.labels[index]] if action & (LEARN | UNLEARN) else -1
        stop, choice, count, after = _step(arrays, data, at, action, column)
        if action & SCORE and stop != NEEDS_FIT:
            for c in range(len(batch.places)):
                batch.out[index, batch.places[c]] = arrays.scoring.classes[c].score
            batch.choices[index] = batch.places[choice] if choice >= 0 else -1
            batch.trained[index] = len(batch.places) > 1
            features = arrays.work.features[:count]
            batch.no_evidence[index] = not informed(arrays.scoring, features)
            batch.actions[index] = action & ~SCORE  # so that a second try only learns
        batch.not_unlearned[index] = stop == NOT_THERE
        if stop > EMPTY_CLASS:
            return stop, index, at, count
        at = after
        if stop > NOT_THERE:
            return stop, index + 1, at, count
    return DONE, len(batch.actions), at, 0


@entry
def leave_out(
    arrays: Arrays,
    data: bytes,
    columns: Array,
    out: Array,
    choices: Array,
    trained: Array,
    no_evidence: Array,
    not_unlearned: Array,
) -> None:
    counts, scoring, at = arrays.counts, arrays.scoring, i64(0)
    for index, column in enumerate(columns):
        count, _, at = extract(data, at, arrays.recipe, arrays.work)
        features = arrays.work.features[:count]
        not_unlearned[index] = column < 0 or not take_out(counts, features, column)
        scoring.state[0].stale = True
        score(counts, scoring, features)
        choices[index], trained[index] = decide(scoring), len(scoring.classes) > 1
        no_evidence[index] = not informed(scoring, features)
        for c in range(len(scoring.classes)):
            out[index, c] = scoring.classes[c].score
        if column >= 0:
            put_back(counts, features, column)
    scoring.state[0].stale = True
