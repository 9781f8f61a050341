"""The spelling of each word and header feature, for `stream-nb inspect`. Not used to score."""

from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from stream_nb.core.counts import MAX_COLUMNS, Counts
from stream_nb.core.features import HEADERS, WORDS, Workspace
from stream_nb.core.jit import U64, Array, gathered, grown, inlined, record

MAX_NAME_BYTES = 64  # including the two marker bytes below
_NEGATED, END_OF_NAME = 0xFE, 0xFF


class Names(NamedTuple):
    """An append-only list of features' spellings. `with_room` prunes those no longer counted."""

    keys: Array
    text: Array  # UTF-8, each name ending in END_OF_NAME
    used: Array

    @classmethod
    def of(cls, keys: Array, text: Array, room: int = 0) -> Names:
        used = record(keys=np.int64, text=np.int64)
        used[0] = len(keys), len(text)
        return cls(
            grown(np.asarray(keys, np.uint64), len(keys) + room),
            grown(np.asarray(text, np.uint8), len(text) + room * MAX_NAME_BYTES),
            used,
        )

    def logged(self) -> tuple[Array, Array]:
        keys, text = self.used[0].item()
        return self.keys[:keys], self.text[:text]

    def current(self, counts: Counts) -> tuple[Array, Array]:
        """Return the keys and spellings of the features still in `counts`.

        They are sorted by key, since words left in the order learned would leak the training texts.
        """
        keys, text = self.logged()
        rows = np.flatnonzero(counts.lookup(keys, np.zeros(MAX_COLUMNS, np.int64)))
        rows = rows[np.unique(keys[rows], return_index=True)[1]]
        ends = np.flatnonzero(text == END_OF_NAME)
        ends, starts = ends[rows] + 1, np.where(rows, ends[rows - 1] + 1, 0)
        spellings = gathered(text, starts, ends - starts)
        return keys[rows], spellings

    def with_room(self, features: int, counts: Counts) -> Names:
        mostly_needed = len(self.logged()[0]) <= 1.5 * counts.vocabulary[[WORDS, HEADERS]].sum()
        return self.of(*(self.logged() if mostly_needed else self.current(counts)), features + 1024)


def spelled(text: Array) -> list[str]:
    names = text.tobytes().split(bytes([END_OF_NAME]))[:-1]
    return [
        ("NOT_" if name[:1] == bytes([_NEGATED]) else "")
        + normalize("NFKC", name.decode(errors="ignore")).lower()
        for name in names
    ]


@inlined
def has_room(names: Names, count: int) -> bool:
    used = names.used[0]
    fits_text: bool = used.text + count * MAX_NAME_BYTES <= len(names.text)
    return fits_text and used.keys + count <= len(names.keys)


@inlined
def remember(names: Names, key: U64, data: bytes, work: Workspace, token: int) -> None:
    used, spelling = names.used[0], work.tokens[work.tokens[token].spelling]
    names.keys[used.keys] = key
    used.keys += 1
    at = used.text
    if work.tokens[token].negated:
        names.text[at] = _NEGATED
        at += 1
    start = work.offsets[spelling.start]
    for source in range(start, min(work.offsets[spelling.end], start + MAX_NAME_BYTES - 2)):
        names.text[at] = data[source]
        at += 1
    names.text[at] = END_OF_NAME
    used.text = at + 1
