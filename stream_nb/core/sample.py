"""The examples that the weights are fitted on: those with the smallest content hash.

That choice does not depend on the order in which examples came. An example is kept as its
feature keys, never as text.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_nb.core.jit import U64, Array, compiled, grown, inlined, record, u64

SIZE = 2000
MAX_KEYS = 2_000_000  # long messages make a smaller sample
MEMBER = np.dtype([("hash", "<u8"), ("column", "<i8"), ("start", "<i8"), ("length", "<i8")])
NO_LIMIT = 2**64 - 1
GONE = -1  # in place of a column

_SURE_MEMBERS = 100
_MEMORY = 12  # examples, roughly, over which `right` and `sure` are averaged
_FAIR = 0.4


class Sample(NamedTuple):
    """Members are appended until there is no room, and then `chosen` thins them out."""

    members: Array
    keys: Array
    state: Array

    @classmethod
    def of(cls, members: Array, keys: Array, memory: "Memory", room: int = 0) -> "Sample":
        state = record(
            limit=np.uint64,  # larger hashes are not admitted
            right=np.float64,
            sure=np.float64,
            last_column=np.int64,
            members=np.int64,
            keys=np.int64,
            alive=np.int64,
        )
        state[0] = (*memory, len(members), len(keys), len(members))
        return cls(
            grown(np.asarray(members, MEMBER), len(members) + SIZE // 2),
            grown(np.asarray(keys, np.uint64), len(keys) + room),
            state,
        )

    @classmethod
    def empty(cls) -> "Sample":
        return cls.of(np.zeros(0, MEMBER), np.zeros(0, np.uint64), Memory())

    @property
    def is_closed(self) -> bool:
        return _is_closed.py_func(self.state.view(np.recarray)[0])  # type: ignore[attr-defined,no-any-return]

    def held(self) -> tuple[Array, Array, "Memory"]:
        """The members that have not been unlearned, their keys, and the rest of the state."""
        members = self.members[: self.state["members"][0]]
        members, keys = _packed(members[members["column"] != GONE], self.keys)
        return members, keys, Memory(*self.state[0].item()[: len(Memory._fields)])

    def chosen(self) -> tuple[Array, Array, "Memory"]:
        """Like `held`, but only the distinct members that fit, in order of hash."""
        members, keys, memory = self.held()
        members = members[np.unique(members["hash"], return_index=True)[1]]
        fit = min(SIZE, int(np.searchsorted(members["length"].cumsum(), MAX_KEYS, "right")))
        if fit < len(members):
            memory = memory._replace(limit=int(members["hash"][fit]) - 1)
        return *_packed(members[:fit], keys), memory


class Memory(NamedTuple):
    limit: int = NO_LIMIT
    right: float = 1.0
    sure: float = 1.0
    last_column: int = GONE


def _packed(members: Array, keys: Array) -> tuple[Array, Array]:
    spans = members[["start", "length"]].tolist()
    keys = np.concatenate([keys[:0], *(keys[start : start + length] for start, length in spans)])
    members = members.copy()
    members["start"] = members["length"].cumsum() - members["length"]
    return members, keys


@inlined
def content_hash(features: Array) -> U64:
    total = u64(1)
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
    """Track how the model did on recent examples, against how it expected to do.

    When users report only mistakes it is right far less often than it is sure. Such examples
    are learned like any other, but weights fitted on them would conclude that evidence misleads.
    """
    state = sample.state[0]
    state.right += (right - state.right) / _MEMORY
    state.sure += (confidence - state.sure) / _MEMORY


@inlined
def _is_closed(state: Any) -> bool:
    return bool(state.alive >= _SURE_MEMBERS and state.right < _FAIR * state.sure)


@compiled
def admit(sample: Sample, hashed: U64, column: int, features: Array) -> None:
    state = sample.state[0]
    if _is_closed(state):
        return
    member = sample.members[state.members]
    member.hash, member.column = hashed, column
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
            member.column = GONE
            state.alive -= 1
            if state.alive < SIZE // 2:  # let the next examples fill the gap
                state.limit = u64(NO_LIMIT)
            return
