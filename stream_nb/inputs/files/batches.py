"""Files in batches, with a progress bar, and every bad row reported."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from stream_nb import terminal
from stream_nb.content import Content, text_of
from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.files.formats import read_files, total_bytes
from stream_nb.inputs.files.rows import BadRow, Kind, Row
from stream_nb.inputs.settings import FileOptions
from stream_nb.labels import Label, check_class_limit, class_for

if TYPE_CHECKING:  # `send` reads files too, and need not wait for numba
    from stream_nb.core.model import Model

_BATCH_ROWS = 4096
_BATCH_CHARS = 4 << 20


class Examples(NamedTuple):
    rows: list[Row]
    contents: list[Content]
    labels: list[Label]


def batches(
    paths: Sequence[str], options: FileOptions, kind: Kind, title: str, bar: bool = True
) -> Iterator[list[Row | BadRow]]:
    """Raises `BadFile` at the end if there were rows and not one could be used."""
    good = bad = size = 0
    batch: list[Row | BadRow] = []

    def hurry() -> None:
        nonlocal size
        size = _BATCH_CHARS  # a live pipe's rows must not wait for a full batch

    with terminal.progress(title, total_bytes(paths), bar) as advance:
        try:
            for row in read_files(paths, options, kind, advance, hurry):
                batch.append(row)
                if type(row) is Row:
                    good += 1
                    size += len(row.raw or text_of(row.content or ""))
                else:
                    bad += 1
                    size += len(row.raw or b"")
                    report(row.file, row.line, row[2])
                if len(batch) >= _BATCH_ROWS or size >= _BATCH_CHARS:
                    yield batch
                    batch, size = [], 0
        except BadFile:
            yield batch  # what came before the fault is handled alike, however long it was
            raise
        if batch:
            yield batch
    if bad and not good:
        raise BadFile(f"none of the {bad:,} rows could be used")
    if bad:
        terminal.note(f"{bad:,} of {good + bad:,} rows could not be used")


def examples(
    paths: Sequence[str], options: FileOptions, model: "Model", title: str
) -> Iterator[Examples]:
    """Labelled rows, each label as the class it means to `model`."""
    meant: dict[str | None, Label] = {}
    for batch in batches(paths, options, "examples", title):
        rows = [row for row in batch if type(row) is Row]
        if not meant.keys() >= {row.label for row in rows}:
            rows = list(_with_known_labels(rows, model, meant))
        contents = [row.content or "" for row in rows]
        yield Examples(rows, contents, [meant[row.label] for row in rows])
    if not meant:
        raise BadFile(f"found no labelled examples in {', '.join(paths)}")


def report(file: str, line: int, problem: object) -> None:
    terminal.note(f"{file}, line {line}: {problem}")


def _with_known_labels(
    rows: Iterable[Row], model: "Model", meant: dict[str | None, Label]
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
            report(row.file, row.line, error)
        else:
            yield row
