"""The label record: the answer for one message, on a topic or from `predict`."""

from collections.abc import Sequence

import numpy as np
from orjson import OPT_SERIALIZE_NUMPY, dumps

from stream_nb.content import Content
from stream_nb.core.jit import Array
from stream_nb.core.model import Model
from stream_nb.core.steps import SCORE


def label_records(
    model: Model,
    version: int | None,
    ids: Sequence[str],
    contents: Sequence[Content],
    sources: Sequence[str],
) -> list[bytes]:
    """Each field is encoded for the whole batch: that is faster than a dict for each record."""
    labels, probabilities, choices, _ = model.run(contents, SCORE)
    if len(labels) < 2 or not ids:
        return [
            unlabelled(id, "untrained", version, source)
            for id, source in zip(ids, sources, strict=True)
        ]
    names = [dumps(str(label)) for label in labels]
    taken = np.where(choices < 0, probabilities.argmax(axis=1), choices)
    rows = zip(
        map(dumps, ids),
        _pick([*names, b"null"], choices),
        _numbers(probabilities[np.arange(len(taken)), taken]),
        *map(_numbers, probabilities.T),
        map(dumps, sources),
        _pick([b""] * len(names) + [_reason("low_confidence")], choices),
        strict=True,
    )
    return list(map(_template(names, version).__mod__, rows))


def unlabelled(id: str, reason: str, version: int | None, source: str) -> bytes:
    return _template([], version) % (dumps(id), b"null", b"null", dumps(source), _reason(reason))


def _template(names: list[bytes], version: int | None) -> bytes:
    """It takes the id, label, confidence, each probability, the source, and any reason."""
    table = b",".join(name.replace(b"%", b"%%") + b":%b" for name in names)
    return (
        b'{"id":%b,"label":%b,"confidence":%b,"probabilities":{' + table + b"},"
        b'"model_version":' + dumps(version) + b',"source":%b%b}'
    )


def _reason(reason: str) -> bytes:
    return b',"reason":' + dumps(reason)


def _pick(options: list[bytes], choices: Array) -> list[bytes]:
    return [options[choice] for choice in choices.tolist()]


def _numbers(column: Array) -> list[bytes]:
    return dumps(np.ascontiguousarray(column), option=OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
