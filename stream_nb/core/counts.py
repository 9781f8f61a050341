"""How often each feature was seen in each class, as a sparse hash table.

Each class has a fixed column number, and four neighbouring columns make a *tile*. The table uses
linear probing. A row holds a feature's key and a 64-bit *tally*, in one of two forms:

    inline   12 bits: the tile | 4 × 13 bits: its counts
    pooled   12 bits: POOLED   | 12 bits: how many tiles | 40 bits: where they are in the pool

Most features have small counts in a single tile, which fit inline. Each of the others has a *run*
in the *pool*, a shared array: its total count, how many classes have it, and then each tile's first
column and four counts, in column order. A run has room for 1, 2, 4, 8… tiles. A run that outgrows
its room moves to the end of the pool, and `with_room` closes the gaps.

Each slot also has a tag, one byte of its key's hash. Sixteen tags are compared at once, so a
search rarely loops, and a search for an unknown feature rarely reads a row.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.core.features import GROUPS, HEADER_PAIRS, TEXTS, group_of
from stream_nb.core.jit import (
    U64,
    Array,
    aligned_zeros,
    as_python,
    compiled,
    entry,
    i64,
    inlined,
    native,
    prefetch,
    record,
    sum_of,
    u64,
)
from stream_nb.core.lanes import BYTE_LANES, LANES, Lanes, bit_fields, bytes_before, load

MAX_COUNT = 2**31 - 1  # a feature's total stops here rather than wrap round
MAX_LOAD = 0.625
_MIN_SLOTS = 1 << 12
_SMALL_SLOTS = 1 << 19
# Sizes that decide what to prefetch into the processor's cache.
_MANY_FEATURES, _SMALL_POOL, _LINES_OF_A_RUN, _NUMBERS_PER_LINE = 256, 1 << 16, 3, 16
_GOLDEN = u64(0x9E3779B97F4A7C15)

_ROW = np.dtype([("key", np.uint64), ("tally", np.uint64)])
_COUNT_BITS, _TILE_SHIFT, _LENGTH_SHIFT = 13, u64(52), u64(40)
_MAX_INLINE = (1 << _COUNT_BITS) - 1  # the largest total count kept in a row, not in `Counts.pool`
_SUM_OF_FIELDS = u64(sum(1 << _COUNT_BITS * lane for lane in range(LANES)))
_POOLED = 0xFFF
# In the `pool` array, a feature has a header of _HEAD numbers, then _TILE numbers per four classes.
_HEAD, _TILE = 2, 1 + LANES
MAX_COLUMNS = _POOLED * LANES


class Cells(NamedTuple):
    """The counts that are not zero, feature by feature. A cell is one feature in one class."""

    keys: Array
    sizes: Array  # [feature]: how many cells the feature has
    columns: Array  # [cell]
    amounts: Array  # [cell]


CELL_TYPES = Cells(*map(np.dtype, ("<u8", "<u2", "<u2", "<u4")))  # type: ignore[arg-type]


class Counts(NamedTuple):
    tags: Array  # [slot]: zero if empty. Padded with zeros, since tags are read 16 at a time
    rows: Array  # [slot]: a feature's key, and its counts or where to find them in `pool`
    pool: Array
    totals: Array  # [group, column]: the sum of the counts
    vocabulary: Array  # [group]: the number of features
    examples: Array  # [column]: the number of examples in the column's class
    state: Array

    @classmethod
    def empty(cls) -> Counts:
        return cls(
            *_new_table(0),
            np.zeros(0, np.int32),
            np.zeros((GROUPS, MAX_COLUMNS), np.int64),
            np.zeros(GROUPS, np.int64),
            np.zeros(MAX_COLUMNS, np.int64),
            record(cells=np.int64, pool_used=np.int64, pool_abandoned=np.int64),
        )

    @property
    def n_features(self) -> int:
        return int(self.vocabulary.sum())

    @property
    def n_cells(self) -> int:
        return int(self.state["cells"][0])

    @property
    def has_mail(self) -> bool:
        return as_python(has_learned_mail)(self)

    def with_room(self, features: int, width: int) -> Counts:
        """Return these counts with room for `features` more. Do not use `self` again."""
        return self._with_slots(features)._with_pool(features, width)

    def _with_slots(self, features: int) -> Counts:
        needed = self.n_features + features
        if needed <= MAX_LOAD * len(self.rows):
            return self
        # Give a small table extra room, since rehashing is slow and its memory is cheap.
        tags, rows = _new_table(needed + 2 * self.n_features * (len(self.rows) <= _SMALL_SLOTS))
        larger = self._replace(tags=tags, rows=rows)
        _move_rows.call(self, larger)
        return larger

    def _with_pool(self, features: int, width: int) -> Counts:
        _, used, abandoned = self.state[0].item()
        needed = as_python(_pool_needed)(used, features, width)
        if used + needed <= len(self.pool):
            return self
        # Repacking reads the whole table, so leave enough spare room to make that rare.
        spare = (used - abandoned) // 2 + len(self.rows)
        # The rows are copied too, so that Ctrl-C at any point leaves `self` whole.
        packed = self._replace(
            rows=aligned_zeros(self.rows.shape, _ROW),
            pool=aligned_zeros((used - abandoned + needed + spare,), np.int32),
            state=self.state.copy(),
        )
        _move_runs.call(self, packed)
        return packed

    def plus(self, cells: Cells, width: int) -> Counts:
        """Return these counts with `cells` added. Do not use `self` again."""
        cells = Cells(*map(native, cells, CELL_TYPES))
        counts, feature, cell = self._with_slots(len(cells.keys)), 0, 0
        while feature < len(cells.keys):
            feature, cell = _add_cells.call(counts, cells, feature, cell, width)
            counts = counts._with_pool(1, width)
        return counts

    def cells(self) -> Cells:
        sizes = self.n_features, self.n_features, self.n_cells, self.n_cells
        cells = Cells(*map(np.empty, sizes, CELL_TYPES))
        _list_cells.call(self, cells)
        return cells

    def lookup(self, keys: Array, places: Array) -> Array:
        """Return a row of counts per key. The count in column `c` is added to `row[places[c]]`."""
        found = np.zeros((len(keys), places.max(initial=0) + 1), np.int64)
        _lookup.call(self, native(keys, np.uint64), places, found)
        return found

    def evict(self, keep: int) -> None:
        """Remove all but the `keep` commonest features. Ties go by hash, never by age.

        Each example also has a feature for its whole text. Being seen only once, these would all
        be evicted first, so a quarter of `keep` is reserved for them.
        """
        ranks, texts = np.empty(self.n_features, np.uint64), int(self.vocabulary[TEXTS])
        _list_ranks.call(self, ranks)
        kept_texts = min(texts, max(keep // 4, keep - len(ranks) + texts))
        last_ranks = np.full(GROUPS, _last_to_go(ranks[texts:], keep - kept_texts), np.uint64)
        last_ranks[TEXTS] = _last_to_go(ranks[:texts], kept_texts)
        _remove_up_to.call(self, last_ranks)


def _last_to_go(ranks: Array, keep: int) -> int:
    last = len(ranks) - keep - 1
    if last < 0:
        return 0
    ranks.partition(last)
    return int(ranks[last])


def _new_table(features: int) -> tuple[Array, Array]:
    slots = max(_MIN_SLOTS, 1 << int(features / MAX_LOAD).bit_length())
    return aligned_zeros((slots + BYTE_LANES,), np.uint8), aligned_zeros((slots,), _ROW)


# Finding a feature


@inlined
def _home(counts: Counts, key: U64) -> U64:
    return (key * _GOLDEN >> u64(32)) * u64(len(counts.rows)) >> u64(32)


@inlined
def _tag(key: U64) -> U64:
    return max(key * _GOLDEN >> u64(24) & u64(0xFF), u64(1))


@inlined
def _next(counts: Counts, slot: U64) -> U64:
    return (slot + u64(1)) & u64(len(counts.rows) - 1)


@inlined
def _guess(counts: Counts, key: U64) -> U64:
    """Guess a key's slot from `tags`, which holds one byte of each slot's hash.

    A wrong guess is rare, and never past the right slot, so a search can go on from it.
    """
    home = _home(counts, key)
    return u64(home + bytes_before(counts.tags, home, _tag(key))) & u64(len(counts.rows) - 1)


@inlined
def _find_from(counts: Counts, key: U64, slot: U64) -> U64:
    while counts.tags[slot] and counts.rows[slot].key != key:
        slot = _next(counts, slot)
    return slot


@inlined
def _find(counts: Counts, key: U64) -> U64:
    """Return the slot that holds `key`, or the empty one where it would go."""
    return _find_from(counts, key, _guess(counts, key))


@inlined
def warm(counts: Counts, features: Array, to_change: bool) -> None:
    """Prefetch the parts of the table that a message will need."""
    for feature in features:
        home = _home(counts, feature.key)
        prefetch(counts.tags, home)
        # A lookup reads `BYTE_LANES` tags at once, and the last may be on the next cache line.
        prefetch(counts.tags, home + u64(BYTE_LANES - 1))
        # Skip the rows when only scoring a long text, since many of them would never be read.
        if to_change or len(features) < _MANY_FEATURES:
            prefetch(counts.rows, home)


@inlined
def warm_runs(counts: Counts, features: Array, found: Array) -> None:
    """Prefetch the parts of `counts.pool` that learning will change, if that array is large."""
    if counts.state[0].pool_used > _SMALL_POOL:
        locate(counts, features, found, bool(1))


@compiled
def locate(counts: Counts, features: Array, found: Array, to_change: bool) -> int:
    """Fill `found` with the features that may be in the table, and return how many there are.

    Each gets its `tally`, which encodes its counts by class. An unknown feature may be included,
    with a tally of zero, if its tag (one byte of its hash) matches by chance.

    Each loop prefetches the memory that the next will read, so that cache misses overlap. Neither
    loop branches on whether a feature is known, which is unpredictable.
    """
    count = u64(0)
    for feature in features:
        slot = _guess(counts, feature.key)
        likely = counts.tags[slot] != 0
        prefetch(counts.rows, slot * u64(likely | to_change))
        found[count].key, found[count].slot = feature.key, slot
        count += u64(likely)
    large_pool = counts.state[0].pool_used > _SMALL_POOL
    for index in range(count):
        one = found[index]
        one.tally = counts.rows[_find_from(counts, one.key, one.slot)].tally
        if large_pool:
            pooled = one.tally * u64(is_pooled(one.tally))
            for line in range(u64(_LINES_OF_A_RUN)):
                end = _tile_at(pooled, run_length(pooled)) - u64(1)
                prefetch(counts.pool, min(_start(pooled) + line * u64(_NUMBERS_PER_LINE), end))
    return i64(count)


# Reading a feature's counts


@inlined
def is_pooled(tally: U64) -> bool:
    return tally >> _TILE_SHIFT == _POOLED


@inlined
def _start(tally: U64) -> U64:
    return tally & (u64(1) << _LENGTH_SHIFT) - u64(1)


@inlined
def run_length(tally: U64) -> U64:
    return tally >> _LENGTH_SHIFT & u64(_POOLED)


@inlined
def _tile_at(tally: U64, index: int) -> U64:
    """Return where in `Counts.pool` a feature's `index`th tile (four classes' counts) begins."""
    return _start(tally) + u64(_HEAD) + u64(_TILE) * u64(index)


@inlined
def inline_tile(tally: U64) -> tuple[U64, Lanes]:
    """Unpack the counts of four classes from `tally`. Return the first's column, and the counts."""
    return (tally >> _TILE_SHIFT) * u64(LANES), bit_fields(tally, _COUNT_BITS)


@inlined
def pooled_tile(counts: Counts, tally: U64, index: int) -> tuple[U64, Lanes]:
    at = _tile_at(tally, index)
    return u64(counts.pool[at]), load(counts.pool, at + u64(1))


@inlined
def total_of(counts: Counts, tally: U64) -> int:
    if is_pooled(tally):
        return i64(counts.pool[_start(tally)])
    return i64(tally * _SUM_OF_FIELDS >> u64(_COUNT_BITS * (LANES - 1)) & u64(_MAX_INLINE))


@inlined
def is_known(counts: Counts, key: U64) -> bool:
    return total_of(counts, counts.rows[_find(counts, key)].tally) > 0


@inlined
def classes_of(counts: Counts, tally: U64) -> int:
    """Count the classes that have seen the feature."""
    if is_pooled(tally):
        return i64(counts.pool[_start(tally) + u64(1)])
    classes = 0
    for lane in range(LANES):
        classes += tally >> u64(_COUNT_BITS * lane) & u64(_MAX_INLINE) != 0
    return classes


@inlined
def cells_of(tally: U64) -> int:
    return LANES * i64(run_length(tally)) if is_pooled(tally) else LANES


@inlined
def cell_at(counts: Counts, tally: U64, index: int) -> tuple[int, int]:
    """Return the class column and count (maybe 0) at `index` among one feature's counts.

    `tally` encodes those counts, and `index` must be below `cells_of(tally)`.
    """
    lane = index % LANES
    if is_pooled(tally):
        at = i64(_tile_at(tally, index // LANES))
        return counts.pool[at] + lane, i64(counts.pool[at + 1 + lane])
    count = tally >> u64(_COUNT_BITS * lane) & u64(_MAX_INLINE)
    return i64(tally >> _TILE_SHIFT) * LANES + lane, i64(count)


# Changing counts


@inlined
def _pool_needed(used: int, features: int, width: int) -> int:
    """Return the most of `Counts.pool` that one example can take, if each feature needs more."""
    longest_run = _HEAD + 2 * _TILE * (width // LANES)
    return min(features * longest_run, 2 * used + features * (_HEAD + 2 * _TILE)) + longest_run


@inlined
def has_room(counts: Counts, features: int, width: int) -> bool:
    used = counts.state[0].pool_used
    fits_pool = used + _pool_needed(used, features, width) <= len(counts.pool)
    return bool(fits_pool and sum_of(counts.vocabulary) + features <= MAX_LOAD * len(counts.rows))


@inlined
def _run_size(tiles: int) -> int:
    room = 1
    while room < tiles:
        room *= 2
    return _HEAD + _TILE * room


@inlined
def _run_tally(start: int, tiles: int) -> U64:
    return u64(_POOLED) << _TILE_SHIFT | u64(tiles) << _LENGTH_SHIFT | u64(start)


@inlined
def _place_in_run(counts: Counts, tally: U64, first_column: int) -> int:
    """Count a feature's tiles (blocks of four counts) that start before `first_column`."""
    low, high = 0, min(i64(run_length(tally)), first_column // LANES)
    # A common feature has a tile for every earlier column, so try that case before searching.
    if high and counts.pool[_tile_at(tally, high - 1)] < first_column:
        return high
    while low < high:
        middle = (low + high) // 2
        before = counts.pool[_tile_at(tally, middle)] < first_column
        low, high = (middle + 1, high) if before else (low, middle)
    return low


@inlined
def has_learned_mail(counts: Counts) -> bool:
    """Tell whether any example had many header tokens, as a mail has."""
    return bool(counts.vocabulary[HEADER_PAIRS])


@inlined
def has_class(counts: Counts, tally: U64, column: int) -> bool:
    """Tell whether a class has seen a feature."""
    lane = column % LANES
    tile = _place_in_run(counts, tally, column - lane) if is_pooled(tally) else 0
    if tile * LANES >= cells_of(tally):
        return False
    found, count = cell_at(counts, tally, tile * LANES + lane)
    return found == column and count > 0


@compiled
def _with_tile(pool: Array, state: Array, tally: U64, place: int, first_column: int) -> U64:
    """Insert four zero counts at `place` in a feature's part of `pool`; return its new tally."""
    start, tiles, sizes = i64(_start(tally)), i64(run_length(tally)), state[0]
    size, new_size = _run_size(tiles), _run_size(tiles + 1)
    if new_size > size:
        if start + size < sizes.pool_used:  # move the feature's part to the end, where it can grow
            for at in range(size):
                pool[sizes.pool_used + at] = pool[start + at]
            start = sizes.pool_used
            sizes.pool_abandoned += size
        sizes.pool_used = start + new_size
    gap = start + _HEAD + _TILE * place
    for at in range(start + _HEAD + _TILE * tiles - 1, gap - 1, -1):
        pool[at + _TILE] = pool[at]
    pool[gap] = first_column
    for lane in range(LANES):
        pool[gap + 1 + lane] = 0
    return _run_tally(start, tiles + 1)


@inlined
def _moved_to_pool(counts: Counts, tally: U64) -> U64:
    start = counts.state[0].pool_used
    counts.state[0].pool_used += _run_size(1)
    counts.pool[start], counts.pool[start + 1] = total_of(counts, tally), classes_of(counts, tally)
    counts.pool[start + _HEAD] = cell_at(counts, tally, 0)[0]
    for lane in range(LANES):
        counts.pool[start + _HEAD + 1 + lane] = cell_at(counts, tally, lane)[1]
    return _run_tally(start, 1)


@inlined
def _add(counts: Counts, key: U64, column: int, amount: int) -> tuple[int, bool]:
    """Add to one count. A negative amount lowers it, but never below zero.

    Returns the amount applied, and whether the feature is new. Counts that fall to zero keep their
    space until `sweep` frees it, so undoing a subtraction needs no new room.
    """
    slot, tile, lane = _find(counts, key), column // LANES, column % LANES
    row, is_new = counts.rows[slot], counts.tags[slot] == 0
    if is_new and amount <= 0:
        return 0, False
    tally = u64(tile) << _TILE_SHIFT if is_new else row.tally
    total = total_of(counts, tally)
    if i64(tally >> _TILE_SHIFT) == tile and total + amount <= _MAX_INLINE:
        shift = u64(_COUNT_BITS * lane)
        before = i64(tally >> shift & u64(_MAX_INLINE))
        amount = max(amount, -before)
        tally += u64(amount) << shift
    else:
        amount = min(amount, MAX_COUNT - total)
        if not is_pooled(tally):
            if amount <= 0:
                return 0, False
            tally = _moved_to_pool(counts, tally)
        place = _place_in_run(counts, tally, column - lane)
        if place == run_length(tally) or counts.pool[_tile_at(tally, place)] != column - lane:
            if amount <= 0:
                return 0, False
            tally = _with_tile(counts.pool, counts.state, tally, place, column - lane)
        at = _tile_at(tally, place) + u64(1 + lane)
        before = i64(counts.pool[at])
        amount = max(amount, -before)
        counts.pool[at] += amount
        counts.pool[_start(tally)] += amount
        counts.pool[_start(tally) + u64(1)] += (before == 0) - (before + amount == 0)
    counts.tags[slot], row.key, row.tally = _tag(key), key, tally
    counts.totals[group_of(key), u64(column)] += amount
    counts.vocabulary[group_of(key)] += (total == 0) - (total + amount == 0)
    counts.state[0].cells += (before == 0) - (before + amount == 0)
    return amount, is_new


@compiled
def _add_each(counts: Counts, features: Array, column: int, amount: int, every: bool) -> int:
    """Add `amount` to the features' counts in one class, and return how many of them changed.

    Unless `every` is set, skip the features whose counts the previous call did not change.
    """
    applied = 0
    for feature in features:
        if every or feature.counted:
            done, feature.is_new = _add(counts, feature.key, column, amount)
            feature.counted = done != 0
            applied += done != 0
    return applied


@inlined
def add_example(counts: Counts, features: Array, column: int, amount: int) -> bool:
    """Add an example's features (1) or subtract them (-1). Tell whether every count changed."""
    return _add_each(counts, features, column, i64(amount), bool(1)) == len(features)


@inlined
def put_back(counts: Counts, features: Array, column: int) -> None:
    """Undo the subtraction of an example."""
    _add_each(counts, features, column, i64(1), bool(0))


@compiled
def sweep(counts: Counts, features: Array, column: int) -> None:
    """After an example is subtracted, free any row or tile (four classes' counts) left at zero."""
    pool = counts.pool
    for feature in features:
        slot = _find(counts, feature.key)
        tally = counts.rows[slot].tally
        if counts.tags[slot] and total_of(counts, tally) == 0:
            _free(counts, slot)
        elif is_pooled(tally):
            tiles, place = i64(run_length(tally)), _place_in_run(counts, tally, column & -LANES)
            at = i64(_tile_at(tally, place))
            if place < tiles and not sum_of(pool[at + 1 : at + _TILE]):
                for to in range(at, i64(_tile_at(tally, tiles - 1))):
                    pool[to] = pool[to + _TILE]
                counts.rows[slot].tally = _run_tally(i64(_start(tally)), tiles - 1)
                counts.state[0].pool_abandoned += _run_size(tiles) - _run_size(tiles - 1)


@compiled
def _free(counts: Counts, hole: U64) -> None:
    """Empty a slot, shifting back any later rows that probing could not reach past the gap."""
    tags, rows, mask = counts.tags, counts.rows, u64(len(counts.rows) - 1)
    if is_pooled(rows[hole].tally):
        counts.state[0].pool_abandoned += _run_size(i64(run_length(rows[hole].tally)))
    slot = _next(counts, hole)
    while tags[slot]:
        if (slot - _home(counts, rows[slot].key)) & mask >= (slot - hole) & mask:
            tags[hole], rows[hole], hole = tags[slot], rows[slot], slot
        slot = _next(counts, slot)
    tags[hole], rows[hole].key, rows[hole].tally = 0, 0, 0


# Work on the whole table


@entry
def _move_rows(old: Counts, new: Counts) -> None:
    for source in range(u64(len(old.rows))):
        if old.tags[source]:
            slot = _home(new, old.rows[source].key)
            while new.tags[slot]:
                slot = _next(new, slot)
            new.tags[slot], new.rows[slot] = old.tags[source], old.rows[source]


@entry
def _move_runs(old: Counts, new: Counts) -> None:
    used = 0
    for slot in range(u64(len(old.rows))):
        new.rows[slot], tally = old.rows[slot], old.rows[slot].tally
        if is_pooled(tally):
            start, tiles = i64(_start(tally)), i64(run_length(tally))
            for at in range(_HEAD + _TILE * tiles):
                new.pool[used + at] = old.pool[start + at]
            new.rows[slot].tally = _run_tally(used, tiles)
            used += _run_size(tiles)
    new.state[0].pool_used, new.state[0].pool_abandoned = used, 0


@entry
def _add_cells(counts: Counts, cells: Cells, first: int, cell: int, width: int) -> tuple[int, int]:
    """Add `cells` to the counts while the pool has room. Return the next feature and cell."""
    for feature in range(first, len(cells.keys)):
        used = counts.state[0].pool_used
        if used + _pool_needed(used, 1, width) > len(counts.pool):
            return feature, cell
        for _ in range(cells.sizes[feature]):
            _add(counts, cells.keys[feature], i64(cells.columns[cell]), i64(cells.amounts[cell]))
            cell += 1
    return len(cells.keys), cell


@entry
def _list_cells(counts: Counts, cells: Cells) -> None:
    feature = cell = 0
    for row in counts.rows:
        if row.key:
            first = cell
            for index in range(cells_of(row.tally)):
                column, amount = cell_at(counts, row.tally, index)
                if amount:
                    cells.columns[cell], cells.amounts[cell] = column, amount
                    cell += 1
            cells.keys[feature], cells.sizes[feature] = row.key, cell - first
            feature += 1


@entry
def _lookup(counts: Counts, keys: Array, places: Array, found: Array) -> None:
    for feature in range(len(keys)):
        tally = counts.rows[_find(counts, keys[feature])].tally
        for index in range(cells_of(tally)):
            column, amount = cell_at(counts, tally, index)
            if amount:
                found[feature, places[column]] += amount


@inlined
def _rank(counts: Counts, key: U64, tally: U64) -> U64:
    """Rank a feature for eviction: by its total count, with ties broken by its key's low bits."""
    total = u64(min(total_of(counts, tally), (1 << 20) - 1))
    return total << u64(44) | key & u64((1 << 44) - 1)


@entry
def _list_ranks(counts: Counts, ranks: Array) -> None:
    """Fill `ranks` with each feature's rank for eviction. Hashes of whole texts come first."""
    text, other = 0, counts.vocabulary[TEXTS]
    for row in counts.rows:
        if row.key:
            is_text = group_of(row.key) == TEXTS
            ranks[text if is_text else other] = _rank(counts, row.key, row.tally)
            text, other = text + is_text, other + (not is_text)


@entry
def _remove_up_to(counts: Counts, last_ranks: Array) -> None:
    for slot in range(u64(len(counts.rows))):
        while counts.tags[slot]:  # freeing a slot may move another row into it
            key, tally = counts.rows[slot].key, counts.rows[slot].tally
            group = group_of(key)
            if _rank(counts, key, tally) > last_ranks[group]:
                break
            counts.vocabulary[group] -= 1
            for index in range(cells_of(tally)):
                column, amount = cell_at(counts, tally, index)
                counts.totals[group, column] -= amount
                counts.state[0].cells -= amount > 0
            _free(counts, slot)
