"""Running an evaluation for the command line: what is printed, and the files written."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np
import orjson

from stream_nb import terminal
from stream_nb.content import parts_of
from stream_nb.errors import StreamNBError
from stream_nb.evaluation import tables
from stream_nb.evaluation.metrics import Answers, Array
from stream_nb.evaluation.report.details import Details
from stream_nb.evaluation.run import Evaluation, MessageBatch, Observer, Scorecard, evaluate
from stream_nb.files import replacing


@dataclass(frozen=True)
class Outputs:
    """The outputs that the user asked for. Paths are checked at once, before the long work."""

    as_json: bool = False
    report: Path | None = None
    disagreements: Path | None = None

    def __post_init__(self) -> None:
        if self.report:
            _check(self.report, "--report", [".html", ".htm"])
        if self.disagreements:
            _check(self.disagreements, "--disagreements", [".csv", ".jsonl"])
            if self.disagreements.exists():
                raise StreamNBError(f"{self.disagreements} exists, and may hold labels; remove it")


def present(evaluation: Evaluation, outputs: Outputs) -> None:
    details = Details(len(evaluation.candidates))
    observers: list[Observer] = [details] if outputs.report else []
    with ExitStack() as stack:
        if path := outputs.disagreements:
            file = stack.enter_context(replacing(path))
            observers.append(written := Disagreements(file, path.suffix.lower() == ".csv"))
        result = evaluate(evaluation, observers)
    if path:
        terminal.note(
            f"wrote {written.count:,} messages to {path}; fill in their labels, then: "
            f"stream-nb send feedback {path}"
        )
    if outputs.report:
        from stream_nb.evaluation.report.page import render

        page = render(evaluation, result, details)
        with replacing(outputs.report) as file:
            file.write(page.encode(errors="replace"))
        terminal.note(f"wrote {outputs.report}")
    # Print last, so that the files are written even if the pipe closes early, as with `head`.
    if outputs.as_json:
        terminal.print_json(result.as_json())
    else:
        _show(result)


def _show(result: Scorecard) -> None:
    out, metrics = terminal.console(), result.metrics
    out.print(terminal.plain(result.title), style="bold")
    out.print(tables.scope(result))
    if metrics.judged:
        matrix = tables.confusion(metrics)
        width = sum(
            max(map(len, cells)) + 2 for cells in zip(matrix.columns, *matrix.rows, strict=True)
        )
        mistakes = matrix if width <= out.width else tables.commonest_confusions(metrics)
        for table in tables.figures(result), tables.by_class(metrics), mistakes:
            out.print()
            out.print(terminal.table(*table))
    for line in filter(None, [tables.verdict(result), *result.notes]):
        out.print()
        out.print(terminal.plain(line))


def _check(path: Path, flag: str, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise StreamNBError(f"{flag} takes a file ending in {' or '.join(suffixes)}; got {path}")
    try:
        TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise StreamNBError(f"cannot write {path}: {error.strerror}") from None


_COLUMNS = ["id", "label", "ours", "theirs", "text", "headers", "source"]

# Matches a cell that a spreadsheet would run as a formula, or round as a number.
_NOT_KEPT_AS_TEXT = re.compile(r"\s*[=+\-@]|[\t\r]|(\d{12,}|0\d+)$")
# Put before a cell that matches `_NOT_KEPT_AS_TEXT`, to keep it as text. Our readers strip it off.
_GUARD = "\N{NO-BREAK SPACE}"


class Disagreements:
    """Writes the unlabelled messages on which two classifiers differ, for `send feedback`.

    The label is left blank rather than null, because null would retract a label.
    """

    def __init__(self, file: BinaryIO, as_csv: bool) -> None:
        self._file, self._as_csv, self.count = file, as_csv, 0
        if as_csv:
            file.write("\N{BYTE ORDER MARK}".encode() + _csv_line(_COLUMNS))

    def __call__(self, batch: MessageBatch, truths: Array, answers: list[Answers]) -> None:
        ours, theirs = (its.choices for its in answers)
        names = [*answers[0].classes, None]
        for at in np.flatnonzero((ours != theirs) & (truths < 0)).tolist():
            labels = names[ours[at]], names[theirs[at]]
            cells = [batch.ids[at], "", *labels, *parts_of(batch.contents[at]), batch.sources[at]]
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
