"""The label record: the answer for one message, on a topic, over HTTP or from `predict`.

Each field is encoded for a whole batch and the records are filled in from a template, which is
several times as fast as a dict for each record.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from orjson import OPT_INDENT_2, OPT_SERIALIZE_NUMPY, dumps

from stream_nb.core import Results

_CELLS = 8192  # probabilities encoded at a time: few enough to stay in the processor's cache

REASONS = "", "no_evidence", "unfamiliar", "low_confidence", "too_few_labels", "untrained"
_REASON_FIELDS = np.array(
    [b',"reason":' + dumps(name) if name else b"" for name in REASONS], object
)


def labelled(
    results: Results,
    ids: Sequence[str | None],
    sources: Sequence[str | None],
    version: int | None,
    top: int | None = None,
) -> list[bytes]:
    """Return a record for each scored message. `top` keeps only the likeliest classes.

    >>> from stream_nb import TextClassifier
    >>> clf = TextClassifier()
    >>> clf.learn_many(["win a prize", "see you"], ["spam", "ham"])
    >>> print(labelled(clf.model.score(["hm"]), ["17"], ["texts:0:4"], 2, top=1)[0].decode())
    {"id":"17","label":"ham","confidence":0.5,"probabilities":{"ham":0.5},"model_version":2,\
"source":"texts:0:4","reason":"no_evidence"}
    """
    classes = len(results.labels)
    if classes < 2:
        pairs = zip(ids, sources, strict=True)
        return [unlabelled(id, "untrained", version, source) for id, source in pairs]
    names = np.array([*_encoded(list(map(str, results.labels))), b"null"], object)
    if top:
        entries = [b"%b:%b"] * min(top, classes)
    else:
        entries = [name.replace(b"%", b"%%") + b":%b" for name in names[:-1]]
    fill, size = _template(entries, version).__mod__, max(_CELLS // classes, 64)
    confidence, reason = confidences(results), _REASON_FIELDS[reasons(results)]
    records: list[bytes] = []
    for start in range(0, len(ids), size):
        part = slice(start, start + size)
        table, choices = results.probabilities[part], results.choices[part]
        rows = zip(
            _encoded(ids[part]),
            names[choices].tolist(),
            _encoded(confidence[part]),
            *(_likeliest(table, names, top) if top else _columns(table)),
            _encoded(sources[part]),
            reason[part].tolist(),
            strict=True,
        )
        records += map(fill, rows)
    return records


def reasons(results: Results) -> NDArray[Any]:
    """Return each message's reason, as an index into `REASONS`. The first that applies is given."""
    applies = {
        "untrained": ~results.trained,
        "too_few_labels": results.too_few_labels,
        "no_evidence": results.no_evidence & ~(results.low_confidence & (results.choices < 0)),
        "unfamiliar": results.unfamiliar,
        "low_confidence": results.choices < 0,
    }
    found = np.zeros(len(results.choices), np.intp)
    for reason, where in reversed(applies.items()):
        found[where] = REASONS.index(reason)
    return found


def with_field(record: bytes, key: bytes, value: bytes) -> bytes:
    """Add a field to a record. The value is JSON."""
    return b'%b,"%b":%b}' % (record[:-1], key, value)


def confidences(results: Results) -> NDArray[np.float64]:
    """Return the probability of each message's label, or of its likeliest class if it has none."""
    table, choices = results.probabilities, results.choices
    found = table[np.arange(len(choices)), choices]
    found[choices < 0] = table[choices < 0].max(axis=1)
    return np.asarray(found)


def unlabelled(id: str | None, reason: str, version: int | None, source: str | None) -> bytes:
    """Return the record for a message that was not scored."""
    fields = dumps(id), b"null", b"null", dumps(source), b',"reason":' + dumps(reason)
    return _template([], version) % fields


def _template(entries: list[bytes], version: int | None) -> bytes:
    """Return a record with blanks for the id, label, confidence, probabilities, source, reason."""
    return (
        b'{"id":%b,"label":%b,"confidence":%b,"probabilities":{' + b",".join(entries) + b"},"
        b'"model_version":' + dumps(version) + b',"source":%b%b}'
    )


def _likeliest(table: NDArray[Any], names: NDArray[Any], top: int) -> list[list[bytes]]:
    """Return each row's `top` likeliest classes, as columns: name, probability, name, and so on."""
    rest, rows, columns = table.copy(), np.arange(len(table)), []
    for _ in range(min(top, table.shape[1])):
        best = rest.argmax(axis=1)
        columns += [names[best].tolist(), _encoded(table[rows, best])]
        rest[rows, best] = -1
    return columns


def _columns(table: NDArray[Any]) -> list[list[bytes]]:
    cells = _encoded(table.T.ravel())
    return [cells[start : start + len(table)] for start in range(0, len(cells), len(table))]


def _encoded(values: Sequence[str | None] | NDArray[Any]) -> list[bytes]:
    """Encode each value as JSON. For speed, dump one indented list and split it into lines."""
    return dumps(values, option=OPT_SERIALIZE_NUMPY | OPT_INDENT_2)[4:-2].split(b",\n  ")
