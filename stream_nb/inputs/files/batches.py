"""Read files in batches, with a progress bar and a summary of what was used and skipped."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from stream_nb import terminal
from stream_nb.content import FIELD_BREAK, Content, text_of
from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.files.formats import read_files, total_bytes
from stream_nb.inputs.files.rows import BadRow, InputFile, Row, RowKind
from stream_nb.inputs.settings import FileOptions
from stream_nb.labels import Label, check_class_limit, class_for

if TYPE_CHECKING:  # importing `core` loads numba, which would slow the start of `send`
    from stream_nb.core import Model

_BATCH_ROWS = 4096
_BATCH_CHARS = 4 << 20
_BATCH_PROBABILITIES = 1_000_000
_MAX_LAYOUTS_SHOWN = 10
_MAX_CLASSES_SHOWN = 20
_LABEL_SEPARATOR = re.compile(r"[#|;,]")
_LIST_MARKS = "[](){}'\" "


class ExampleBatch(NamedTuple):
    rows: list[Row]
    contents: list[Content]
    labels: list[Label]


class ReadSummary:
    """Counts what a command took from its files, and reports it on standard error."""

    def __init__(self) -> None:
        self.rows = 0
        self.classes: Counter[Label] = Counter()
        self.skipped: Counter[str] = Counter()
        # The first file and row for each format, encoding and set of columns.
        self._firsts: dict[tuple[str, str | None, str], tuple[InputFile, Row]] = {}

    def as_json(self) -> dict[str, Any]:
        files = [
            {
                "file": file.name,
                "format": file.format,
                "encoding": file.encoding,
                "columns": {role: names for role, names in file.columns.items() if names},
                "unused_text_columns": file.unused_texts,
                "absent_columns": file.absent,
                "sample": {"id": row.id, "text": _opening(row), "label": row.label},
            }
            for file, row in self._firsts.values()
        ]
        classes = {str(label): count for label, count in self.classes.most_common()}
        return {"files": files, "rows": self.rows, "classes": classes, "skipped": self.skipped}

    def first_row(self, file: InputFile, row: Row) -> None:
        """Tell the user how a file is being read, unless an earlier file was read the same way."""
        layout = file.format, file.encoding, str(file.columns)
        if layout in self._firsts or len(self._firsts) == _MAX_LAYOUTS_SHOWN:
            return
        self._firsts[layout] = file, row
        if file.kind == "messages" and not file.unused_texts and not file.absent:
            return
        terminal.note(f"{file.name}: {', '.join(filter(None, [file.format, file.encoding]))}")
        taken = [f"{role}: {', '.join(names)}" for role, names in file.columns.items() if names]
        if taken:
            terminal.note(f"  {'; '.join(taken)}")
        sample = {"id": row.id, "label": row.label, "text": _opening(row)}
        terminal.note("  first row: " + ", ".join(f"{k} {v!r}" for k, v in sample.items() if v))
        if file.absent:
            terminal.note(f"  not found: {', '.join(file.absent)}")
        if file.unused_texts:
            terminal.note(
                f"  not used, though it looks like text: {', '.join(file.unused_texts[:10])} "
                "(--text-column may be given more than once)"
            )

    def skip(self, file: str, line: int, error: BadRecord) -> None:
        self.skipped[error.reason] += 1
        terminal.note(f"{file}, line {line}: {error}")

    def finish(self) -> None:
        for (_, first_encoding, _), (file, _) in self._firsts.items():
            if file.encoding not in (first_encoding, "utf-8"):
                terminal.note(f"{file.name}: what followed the ASCII was read as {file.encoding}")
        if self.classes:
            shown = self.classes.most_common(_MAX_CLASSES_SHOWN)
            more = len(self.classes) - len(shown)
            counts = ", ".join(f"{label} ({count:,})" for label, count in shown)
            terminal.note(f"classes: {counts}" + (f" and {more:,} more" if more else ""))
        names = {str(label).strip(_LIST_MARKS) for label in self.classes}
        for name in sorted(map(str, self.classes)):
            parts = [part.strip(_LIST_MARKS) for part in _LABEL_SEPARATOR.split(name)]
            if len(parts) > 1 and not names.isdisjoint(parts):
                terminal.note(f"warning: {name!r} looks like several labels, and is taken as one")
        if self.skipped:
            bad = self.skipped.total()
            reasons = ", ".join(
                f"{count:,} {reason}" for reason, count in self.skipped.most_common()
            )
            terminal.note(f"{bad:,} of {self.rows:,} rows could not be used: {reasons}")


def batches(
    paths: Sequence[str],
    options: FileOptions,
    kind: RowKind,
    title: str,
    bar: bool = True,
    summary: ReadSummary | None = None,
    classes: int = 1,
) -> Iterator[list[Row | BadRow]]:
    """Yield the files' rows in batches. More `classes` mean smaller batches, to limit memory.

    Raises `BadFile` at the end if there were rows and not one could be used.
    """
    summary = summary or ReadSummary()
    batch: list[Row | BadRow] = []
    size, most_rows = 0, min(_BATCH_ROWS, _BATCH_PROBABILITIES // max(classes, 1))
    opened: InputFile | None = None  # the file being read, until its first good row is found

    def hurry() -> None:
        nonlocal size
        size = _BATCH_CHARS  # end the batch now, as a pipe's next row may be long in coming

    def on_open(file: InputFile) -> None:
        nonlocal opened
        opened = file

    total = total_bytes(paths) if bar and sys.stderr.isatty() else None
    with terminal.progress(title, total, bar) as advance:
        try:
            for row in read_files(paths, options, kind, advance, hurry, on_open):
                batch.append(row)
                if type(row) is Row:
                    size += len(row.raw or text_of(row.content or ""))
                    if opened:
                        summary.first_row(opened, row)
                        opened = None
                elif type(row) is BadRow:
                    size += len(row.raw or b"")
                    summary.skip(row.file, row.line, row.error)
                if len(batch) >= most_rows or size >= _BATCH_CHARS:
                    summary.rows += len(batch)
                    yield batch
                    batch, size = [], 0
        except BadFile:
            yield batch  # the good rows before the error are still used
            raise
        summary.rows += len(batch)
        if batch:
            yield batch
    if 0 < summary.rows == summary.skipped.total():
        raise BadFile(f"none of the {summary.rows:,} rows could be used")
    summary.finish()


def examples(
    paths: Sequence[str],
    options: FileOptions,
    model: Model,
    title: str,
    summary: ReadSummary | None = None,
) -> Iterator[ExampleBatch]:
    """Yield batches of labelled rows, with each label mapped to its class in `model`."""
    summary = summary or ReadSummary()
    meant: dict[str | None, Label] = {}
    options = options.for_model(model.settings)
    for batch in batches(paths, options, "examples", title, summary=summary):
        rows = [row for row in batch if type(row) is Row]
        if not meant.keys() >= {row.label for row in rows}:
            rows = list(_with_known_labels(rows, model, meant, summary))
        labels = [meant[row.label] for row in rows]
        summary.classes.update(labels)
        yield ExampleBatch(rows, [row.content or "" for row in rows], labels)
    if not meant:
        raise BadFile(f"found no labelled examples in {', '.join(paths)}")
    if len(classes := {*meant.values(), *model.classes}) == 1:
        terminal.note(
            f"warning: there is only one class, {classes.pop()!r}, and a model needs two "
            "before it can tell anything apart"
        )


def _opening(row: Row) -> str:
    return " ".join(text_of(row.content or "")[:200].replace(FIELD_BREAK, " | ").split())[:60]


def _with_known_labels(
    rows: Iterable[Row], model: Model, meant: dict[str | None, Label], summary: ReadSummary
) -> Iterator[Row]:
    for row in rows:
        try:
            if row.label not in meant:
                label = class_for(str(row.label), model.settings, model.classes)
                check_class_limit([label, *meant.values(), *model.classes], model.settings)
                meant[row.label] = label
        except BadRecord as error:
            if error.reason == "too_many_classes":
                raise BadFile(
                    f"{row.file}, line {row.line}: {error}; is the label column the right one?"
                ) from None
            summary.skip(row.file, row.line, error)
        else:
            yield row
