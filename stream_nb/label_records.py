"""The label record: the answer for one message, on a topic or from `predict`."""

from collections.abc import Sequence

import orjson

from stream_nb.content import Content
from stream_nb.core.model import Model
from stream_nb.core.steps import SCORE


def label_records(
    model: Model,
    version: int | None,
    ids: Sequence[str],
    contents: Sequence[Content],
    sources: Sequence[str],
) -> list[bytes]:
    results = model.run(contents, SCORE)
    names = [str(label) for label in results.labels]
    if len(names) < 2:
        return [
            unlabelled(id, "untrained", version, source)
            for id, source in zip(ids, sources, strict=True)
        ]
    # orjson copies what it is given, so one record and one table serve the whole batch.
    table = dict.fromkeys(names, 0.0)
    record = _record("", version, "", table)
    records = []
    rows = zip(ids, sources, results.choices.tolist(), results.probabilities.tolist(), strict=True)
    for record["id"], record["source"], choice, probabilities in rows:
        table.update(zip(names, probabilities))  # noqa: B905 (a keyword doubles the cost)
        if choice >= 0:
            record["label"], record["confidence"] = names[choice], probabilities[choice]
            records.append(orjson.dumps(record))
        else:
            unsure = {"label": None, "confidence": max(probabilities), "reason": "low_confidence"}
            records.append(orjson.dumps(record | unsure))
    return records


def unlabelled(id: str, reason: str, version: int | None, source: str) -> bytes:
    return orjson.dumps(_record(id, version, source, {}) | {"reason": reason})


def _record(
    id: str, version: int | None, source: str, probabilities: dict[str, float]
) -> dict[str, object]:
    return {
        "id": id,
        "label": None,
        "confidence": None,
        "probabilities": probabilities,
        "model_version": version,
        "source": source,
    }
