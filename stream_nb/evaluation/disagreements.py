"""Unlabelled messages on which two sides differ, as a file that `send feedback` takes."""

import csv
import io
import re
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import orjson

from stream_nb.content import parts_of
from stream_nb.evaluation.answers import Answers, Array
from stream_nb.evaluation.contest import Batch

_COLUMNS = ["id", "label", "ours", "theirs", "text", "headers", "source"]

# What a spreadsheet would run as a formula, or round as a number.
_NOT_KEPT_AS_TEXT = re.compile(r"\s*[=+\-@]|[\t\r]|(\d{12,}|0\d+)$")
_GUARD = "\N{NO-BREAK SPACE}"  # spreadsheets keep it; ids and the tokenizer drop it


class Disagreements:
    """The label is left blank, and never null, which would retract."""

    def __init__(self, file: BinaryIO, as_csv: bool) -> None:
        self._file, self._as_csv, self.count = file, as_csv, 0
        if as_csv:
            file.write("\N{BYTE ORDER MARK}".encode() + _csv_line(_COLUMNS))

    def __call__(self, batch: Batch, truths: Array, answers: list[Answers]) -> None:
        ours, theirs = (side.choices for side in answers)
        names = [*answers[0].classes, None]
        for at in np.flatnonzero((ours != theirs) & (truths < 0)).tolist():
            said = names[ours[at]], names[theirs[at]]
            cells = [batch.ids[at], "", *said, *parts_of(batch.contents[at]), batch.sources[at]]
            self._file.write(_csv_line(cells) if self._as_csv else _json_line(cells))
            self.count += 1


def _csv_line(cells: Sequence[str | None]) -> bytes:
    line = io.StringIO()
    guarded = [_GUARD + cell if cell and _NOT_KEPT_AS_TEXT.match(cell) else cell for cell in cells]
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(guarded)
    return line.getvalue().encode()


def _json_line(cells: Sequence[str | None]) -> bytes:
    fields = {name: cell for name, cell in zip(_COLUMNS, cells, strict=True) if cell is not None}
    return orjson.dumps(fields) + b"\n"
