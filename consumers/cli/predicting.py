"""`predict`: one label record for each input, in order."""

import sys
from collections.abc import Sequence

import orjson

from stream_nb import terminal
from stream_nb.content import text_of
from stream_nb.core import Model
from stream_nb.inputs.files.batches import batches
from stream_nb.inputs.files.rows import BadRow, Row
from stream_nb.inputs.settings import FileOptions
from stream_nb.label_records import labelled, unlabelled
from stream_nb.labels import warn_of_unused_names


def predict(paths: Sequence[str], options: FileOptions, model: Model, as_json: bool) -> None:
    warn_of_unused_names(model.settings, model.classes)
    on_screen = sys.stdout.isatty()
    for batch in batches(paths, options, "messages", "Scoring", bar=not on_screen):
        records = _records(model, batch)
        if on_screen and not as_json:
            _show(batch, records)
        else:
            terminal.print_json_lines(records)


def _records(model: Model, batch: list[Row | BadRow]) -> list[bytes]:
    rows = [row for row in batch if type(row) is Row]
    sources = [f"{row.file}:{row.line}" for row in rows]
    ids = [row.id or source for row, source in zip(rows, sources, strict=True)]
    records = labelled(model.score([row.content or "" for row in rows]), ids, sources, None)
    if len(rows) < len(batch):
        for index, row in enumerate(batch):
            if isinstance(row, BadRow):
                source = f"{row.file}:{row.line}"
                records.insert(index, unlabelled(source, row.error.reason, None, source))
    return records


def _show(batch: list[Row | BadRow], records: list[bytes]) -> None:
    for row, record in zip(batch, map(orjson.loads, records), strict=True):
        label = record["label"] or f"({record['reason']})"
        confidence = "" if record["confidence"] is None else f"{record['confidence']:.0%}"
        text = text_of(row.content or "")[:70] if isinstance(row, Row) else row.error
        print(terminal.plain(f"{label:<16} {confidence:>4}  {text}"))
