"""The sample that the weights are fitted on: the examples with the smallest content hashes.

That choice does not depend on the order in which examples came. An example is kept as its
feature keys, never as text.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_nb.core.jit import (
    U64,
    Array,
    as_python,
    compiled,
    gathered,
    grown,
    inlined,
    record,
    u64,
)

SIZE = 2000
MAX_KEYS = 2_000_000  # caps the sample's total feature keys; if messages are long, fewer fit in
# Mail is rarely misclassified, so its sample is this many times larger, to include enough errors.
_MAIL_SCALE = 3
MEMBER = np.dtype(
    [("hash", "<u8"), ("column", "<i8"), ("copies", "<i8"), ("start", "<i8"), ("length", "<i8")]
)
NO_LIMIT = 2**64 - 1
GONE = -1  # a column number that means "no class", or that an example has left the sample

_SURE_EXAMPLES = 100
_MEMORY = 12  # the moving averages of accuracy and confidence span about this many examples
_FAIR = 0.4


class Sample(NamedTuple):
    """The sampled examples ("members"). When the arrays fill up, `chosen` picks which stay."""

    members: Array
    keys: Array
    state: Array

    @classmethod
    def of(cls, members: Array, keys: Array, memory: Memory, room: int = 0) -> Sample:
        state = record(
            limit=np.uint64,  # an example whose content hash is above this is not sampled
            right=np.float64,
            sure=np.float64,
            last_column=np.int64,
            members=np.int64,
            keys=np.int64,
            alive=np.int64,
        )
        state[0] = (*memory, len(members), len(keys), len(members))
        return cls(
            grown(np.asarray(members, MEMBER), len(members) + SIZE // 4),
            grown(np.asarray(keys, np.uint64), len(keys) + room),
            state,
        )

    @classmethod
    def empty(cls, memory: Memory | None = None) -> Sample:
        return cls.of(np.zeros(0, MEMBER), np.zeros(0, np.uint64), memory or Memory())

    @property
    def memory(self) -> Memory:
        return Memory(*self.state[0].item()[: len(Memory._fields)])

    def is_closed(self, examples: int) -> bool:
        return bool(as_python(is_closed)(self.state.view(np.recarray)[0], examples))

    def held(self) -> tuple[Array, Array]:
        """Return the sampled examples that have not been unlearned, and their feature keys."""
        return _packed(self._alive(), self.keys)

    def chosen(self, has_mail: bool) -> tuple[Array, Array, Memory]:
        """Choose the examples that stay: those with the smallest hashes, up to the size limits.

        Return them, their feature keys, and `memory` with its `limit` lowered to bar the rest.
        """
        members, memory = self._alive(), self.memory
        _, firsts, which = np.unique(members["hash"], return_index=True, return_inverse=True)
        copies = np.bincount(which, members["copies"], len(firsts))
        members = members[firsts]
        members["copies"] = copies
        scale, ends = _MAIL_SCALE if has_mail else 1, members["length"].cumsum()
        fit = min(scale * SIZE, int(np.searchsorted(ends, scale * MAX_KEYS, "right")))
        if fit < len(members):
            memory = memory._replace(limit=int(members["hash"][fit]) - 1)
        return *_packed(members[:fit], self.keys), memory

    def drop_column(self, column: int) -> None:
        """Remove any remaining members of a class that is being dropped."""
        columns = self.members["column"][: self.state["members"][0]]
        self.state["alive"] -= np.count_nonzero(columns == column)
        columns[columns == column] = GONE

    def _alive(self) -> Array:
        members = self.members[: self.state["members"][0]]
        return members.compress(members["column"] != GONE)


class Memory(NamedTuple):
    """The fields of `Sample.state` that are saved with the model."""

    limit: int = NO_LIMIT
    right: float = 1.0
    sure: float = 1.0
    last_column: int = GONE


def _packed(members: Array, keys: Array) -> tuple[Array, Array]:
    packed, lengths = members.copy(), members["length"]
    packed["start"] = lengths.cumsum() - lengths
    return packed, gathered(keys, members["start"], lengths)


@inlined
def content_hash(features: Array, label_hash: U64) -> U64:
    total = label_hash
    for feature in features:
        total += feature.key
    total *= u64(0xD6E8FEB86659FD93)
    return (total ^ total >> u64(32)) * u64(0xD6E8FEB86659FD93)


@inlined
def has_room(sample: Sample, count: int) -> bool:
    state = sample.state[0]
    return bool(state.members < len(sample.members) and state.keys + count <= len(sample.keys))


@inlined
def note_verdict(sample: Sample, right: bool, confidence: float) -> None:
    """Update the running averages of the model's accuracy and confidence.

    If users label only mistakes, accuracy falls far below confidence, and `is_closed` stops the
    sampling (not the learning): weights fitted on mistakes would treat good evidence as misleading.
    """
    state = sample.state[0]
    state.right += (right - state.right) / _MEMORY
    state.sure += (confidence - state.sure) / _MEMORY


@inlined
def is_closed(state: Any, examples: int) -> bool:
    """Tell whether to stop sampling, because the model seems to be given only its mistakes."""
    return bool(state.right < _FAIR * state.sure and examples >= _SURE_EXAMPLES)


@compiled
def admit(sample: Sample, hashed: U64, column: int, features: Array) -> None:
    state = sample.state[0]
    member = sample.members[state.members]
    member.hash, member.column, member.copies = hashed, column, 1
    member.start, member.length = state.keys, len(features)
    for index in range(len(features)):
        sample.keys[state.keys + index] = features[index].key
    state.members += 1
    state.alive += 1
    state.keys += len(features)


@compiled
def dismiss(sample: Sample, hashed: U64, column: int) -> None:
    state = sample.state[0]
    if hashed > state.limit:
        return
    for member in sample.members[: state.members]:
        if member.hash == hashed and member.column == column:
            member.copies -= 1
            if member.copies <= 0:
                member.column = GONE
                state.alive -= 1
            if state.alive < SIZE // 2:  # admit new examples of any hash, to refill the sample
                state.limit = u64(NO_LIMIT)
            return
