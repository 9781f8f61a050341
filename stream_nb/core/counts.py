"""How often each feature was seen in each class: an open-addressed table, probed linearly.

A row holds its key, as two 32-bit halves, and then a count for each class, so that one cache
miss fetches all there is to know about a feature. A row of zeros is empty.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_nb.core.features import GROUP_SHIFT, GROUPS, group_of
from stream_nb.core.jit import U64, Array, compiled, entry, i64, inlined, prefetch, u64

KEY_COLUMNS = 2
MAX_COUNT = 0xFFFFFFFF  # counts stop here rather than wrap round
NOWHERE = 0xFFFFFFFF  # in place of a slot
MAX_LOAD = 0.625
_MIN_SLOTS = 1 << 12
_SMALL_BYTES = 8 << 20
_NATIVE: Any = ("C_CONTIGUOUS", "ALIGNED", "WRITEABLE")  # as compiled code expects
_GOLDEN = u64(0x9E3779B97F4A7C15)


class Counts(NamedTuple):
    rows: Array  # [slot, KEY_COLUMNS + class]
    totals: Array  # [group, class]: the sum of the counts
    vocabulary: Array  # [group]: the number of features
    examples: Array  # [class]

    @classmethod
    def of(cls, rows: Array, examples: Array, room: int = 0) -> "Counts":
        """A table of `rows`, with room for as many more features. Rows that share a key add up."""
        counts = cls.empty(examples, int(np.count_nonzero(rows[:, 1])) + room)
        _add_rows.call(counts, np.require(rows, np.uint32, _NATIVE))
        return counts

    @classmethod
    def empty(cls, examples: Array, room: int) -> "Counts":
        slots = max(_MIN_SLOTS, 1 << int(room / MAX_LOAD).bit_length())
        return cls(
            np.zeros((slots, KEY_COLUMNS + len(examples)), np.uint32),
            np.zeros((GROUPS, len(examples)), np.int64),
            np.zeros(GROUPS, np.int64),
            np.array(examples, np.int64),
        )

    @property
    def size(self) -> int:
        return int(self.vocabulary.sum())

    def enlarged(self, room: int) -> "Counts":
        """A small table grows four times over, since growing costs more than its memory."""
        spare = 2 * self.size if self.rows.nbytes <= _SMALL_BYTES else 0
        return self.of(self.rows, self.examples, room + spare)

    def occupied(self) -> Array:
        return self.rows.compress(self.rows[:, 1] != 0, axis=0)

    def lookup(self, keys: Array) -> Array:
        """[key, class]: the counts of some features, which are zero for unknown ones."""
        found = np.zeros((len(keys), len(self.examples)), np.uint32)
        _lookup.call(self.rows, np.require(keys, np.uint64, _NATIVE), found)
        return found

    def evict(self, keep: int) -> None:
        """Remove all but the `keep` commonest features. Ties go by hash, never by age."""
        ranks = np.empty(self.size, np.uint64)
        _ranks.call(self.rows, ranks)
        last = len(ranks) - keep - 1
        ranks.partition(last)
        _remove_up_to.call(self, ranks[last])


def groups_of_rows(rows: Array) -> Array:
    return rows[:, 1] >> int(GROUP_SHIFT) - 32


@inlined
def key_at(rows: Array, slot: U64) -> U64:
    return u64(rows[slot, 0]) | u64(rows[slot, 1]) << u64(32)


@inlined
def _home(rows: Array, key: U64) -> U64:
    return (key * _GOLDEN >> u64(32)) * u64(len(rows)) >> u64(32)


@inlined
def find(rows: Array, key: U64) -> U64:
    """The slot that holds `key`, or the empty one where it would go."""
    slot = _home(rows, key)
    while key_at(rows, slot) != key and rows[slot, 1] != 0:
        slot = (slot + u64(1)) & u64(len(rows) - 1)
    return slot


@inlined
def total_at(rows: Array, slot: U64) -> int:
    if rows.shape[1] == KEY_COLUMNS + 2:  # setting up the loop costs more than two classes do
        return i64(rows[slot, KEY_COLUMNS]) + i64(rows[slot, KEY_COLUMNS + 1])
    total = 0
    for column in range(u64(KEY_COLUMNS), u64(rows.shape[1])):
        total += i64(rows[slot, column])
    return total


@inlined
def warm(rows: Array, features: Array) -> None:
    """Ask for a message's rows all at once, so that their cache misses overlap."""
    for feature in features:
        slot = _home(rows, feature.key)
        prefetch(rows, (slot, u64(0)))
        if rows.shape[1] > KEY_COLUMNS + 2:  # a wider row may run into the next cache line
            prefetch(rows, (slot, u64(rows.shape[1] - 1)))


@inlined
def add(counts: Counts, key: U64, column: int, amount: int) -> bool:
    """Add to one count, and tell whether the feature is new."""
    rows, slot, cell = counts.rows, find(counts.rows, key), u64(KEY_COLUMNS + column)
    new = rows[slot, 1] == 0
    if new:
        rows[slot, 0], rows[slot, 1] = key & u64(MAX_COUNT), key >> u64(32)
        counts.vocabulary[group_of(key)] += 1
    amount = min(amount, MAX_COUNT - i64(rows[slot, cell]))
    rows[slot, cell] += amount
    counts.totals[group_of(key), u64(column)] += amount
    return bool(new)


@compiled
def take_out(counts: Counts, features: Array, column: int) -> bool:
    """Subtract an example, stopping at zero, and tell whether all of it was there.

    Rows that become zero stay in place until `put_back` or `sweep`.
    """
    rows, whole = counts.rows, True
    for feature in features:
        slot, group = find(rows, feature.key), group_of(feature.key)
        if rows[slot, KEY_COLUMNS + column] == 0:
            feature.place, whole = NOWHERE, False
            continue
        feature.place = slot
        rows[slot, KEY_COLUMNS + column] -= 1
        counts.totals[group, column] -= 1
        counts.vocabulary[group] -= total_at(rows, slot) == 0
    return whole


@compiled
def put_back(counts: Counts, features: Array, column: int) -> None:
    for feature in features:
        if feature.place != NOWHERE:
            slot, group = u64(feature.place), group_of(feature.key)
            counts.vocabulary[group] += total_at(counts.rows, slot) == 0
            counts.rows[slot, KEY_COLUMNS + column] += 1
            counts.totals[group, column] += 1


@compiled
def sweep(rows: Array, features: Array) -> None:
    """Free the rows that `take_out` left at zero."""
    for feature in features:
        slot = find(rows, feature.key)
        if rows[slot, 1] != 0 and total_at(rows, slot) == 0:
            _free(rows, slot)


@compiled
def _free(rows: Array, hole: U64) -> None:
    """Empty a slot, moving up the later rows that would be lost behind the gap."""
    mask = u64(len(rows) - 1)
    slot = (hole + u64(1)) & mask
    while rows[slot, 1] != 0:
        if (slot - _home(rows, key_at(rows, slot))) & mask >= (slot - hole) & mask:
            for column in range(rows.shape[1]):
                rows[hole, column] = rows[slot, column]
            hole = slot
        slot = (slot + u64(1)) & mask
    for column in range(rows.shape[1]):
        rows[hole, column] = 0


@entry
def _add_rows(counts: Counts, rows: Array) -> None:
    for slot in range(len(rows)):
        for column in range(len(counts.examples)):
            amount = i64(rows[slot, KEY_COLUMNS + column])
            if amount:
                add(counts, key_at(rows, slot), column, amount)


@entry
def _lookup(rows: Array, keys: Array, found: Array) -> None:
    for index in range(len(keys)):
        slot = find(rows, keys[index])
        for column in range(found.shape[1]):
            found[index, column] = rows[slot, KEY_COLUMNS + column]


@inlined
def _rank(rows: Array, slot: U64) -> U64:
    """The count in the top 20 bits, over bits of the key that do not follow the slot."""
    count = u64(min(total_at(rows, slot), (1 << 20) - 1))
    return count << u64(44) | key_at(rows, slot) & u64((1 << 44) - 1)


@entry
def _ranks(rows: Array, ranks: Array) -> None:
    count = 0
    for slot in range(u64(len(rows))):
        if rows[slot, 1] != 0:
            ranks[count] = _rank(rows, slot)
            count += 1


@entry
def _remove_up_to(counts: Counts, last_rank: U64) -> None:
    rows = counts.rows
    for slot in range(u64(len(rows))):
        while rows[slot, 1] != 0 and _rank(rows, slot) <= last_rank:  # another may move in
            group = group_of(key_at(rows, slot))
            counts.vocabulary[group] -= 1
            for column in range(len(counts.examples)):
                counts.totals[group, column] -= rows[slot, KEY_COLUMNS + column]
            _free(rows, slot)
