"""The spelling of each word and header feature, kept for `inspect`. Scoring never reads it."""

from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from stream_nb.core.counts import Counts, find
from stream_nb.core.features import Workspace
from stream_nb.core.jit import U64, Array, compiled, entry, grown, record

MAX_NAME_BYTES = 64  # with its marks
_NEGATED, END_OF_NAME = 0xFE, 0xFF


class Names(NamedTuple):
    """A log, appended to when a feature is new. Names of features that left go in `tidied`."""

    keys: Array
    text: Array  # UTF-8, each name ending in END_OF_NAME
    used: Array

    @classmethod
    def of(cls, keys: Array, text: Array, room: int = 0) -> "Names":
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

    def tidied(self, counts: Counts) -> tuple[Array, Array]:
        """Keep only the features that are in the model, once each, and return what is left."""
        _tidy.call(self, counts.rows, np.zeros(len(counts.rows), np.bool_))
        return self.logged()


@entry
def _tidy(names: Names, rows: Array, named: Array) -> None:
    used = names.used[0]
    keys = text = source = 0
    for index in range(used.keys):
        slot, start = find(rows, names.keys[index]), text
        ended = False
        while not ended:
            names.text[text] = names.text[source]
            ended = names.text[source] == END_OF_NAME
            text, source = text + 1, source + 1
        if rows[slot, 1] != 0 and not named[slot]:
            named[slot], names.keys[keys] = True, names.keys[index]
            keys += 1
        else:
            text = start
    used.keys, used.text = keys, text


def spelled(text: Array) -> list[str]:
    names = text.tobytes().split(bytes([END_OF_NAME]))[:-1]
    return [
        ("NOT_" if name[:1] == bytes([_NEGATED]) else "")
        + normalize("NFKC", name.decode(errors="ignore")).lower()
        for name in names
    ]


@compiled
def has_room(names: Names, count: int) -> bool:
    used = names.used[0]
    fits_text: bool = used.text + count * MAX_NAME_BYTES <= len(names.text)
    return fits_text and used.keys + count <= len(names.keys)


@compiled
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
