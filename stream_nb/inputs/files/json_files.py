"""JSON lines, JSON arrays and indented objects, to rows."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain

from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.files.columns import Columns, find_columns
from stream_nb.inputs.files.rows import BadRow, InputFile, Row, Rows
from stream_nb.inputs.files.streams import whole_lines
from stream_nb.inputs.limits import MAX_RECORD_BYTES
from stream_nb.inputs.records.feedback import feedback_in, labelled_fields, require_subject
from stream_nb.inputs.records.fields import as_label, ts_ms_if_valid
from stream_nb.inputs.records.json_objects import (
    JsonObject,
    at_path,
    list_keys,
    parse_exactly,
    read_json,
    without_envelope,
)
from stream_nb.inputs.records.messages import id_and_content, no_text
from stream_nb.inputs.settings import FileOptions

NumberedJson = Iterator[tuple[int, bytes]]
Place = tuple[InputFile, int, bytes | None]  # the file, the line and the record's bytes

_VALUE_START = re.compile(r"[^\s,\[\]]")
_MISSING_FIELD = ("no_text", "no_label", "no_id")
_ROWS_TO_GIVE_UP_AFTER = 1000


def json_lines(texts: Iterator[str]) -> NumberedJson:
    lines = chain.from_iterable(text.encode().splitlines() for text in whole_lines(texts))
    return enumerate(lines, 1)


def json_values(texts: Iterator[str], file: str) -> NumberedJson:
    """The items of an array, or objects one after another, however they are laid out."""
    decoder = json.JSONDecoder(strict=False)
    text, at, line = "", 0, 1
    while True:
        found = _VALUE_START.search(text, at)
        start = found.start() if found else len(text)
        line += text.count("\n", at, start)
        try:
            _, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            text, at = text[start:], 0
            more = _take(texts, len(text)) if len(text) <= MAX_RECORD_BYTES else ""
            if more:
                text += more
                continue
            if not text:
                return
            cause = getattr(error, "msg", error)
            raise BadFile(f"{file}: bad or oversized JSON record at line {line}: {cause}") from None
        yield line, text[start:at].encode()
        line += text.count("\n", start, at)


def _take(texts: Iterator[str], size: int) -> str:
    """More than `size` characters. Doubling keeps the retries on a long value linear."""
    taken = []
    for text in texts:
        taken.append(text)
        if (size := size - len(text)) < 0:
            break
    return "".join(taken)


def read_json_rows(values: NumberedJson, file: InputFile) -> Rows:
    """If no record has the fields needed, that is the file's fault and not each row's."""
    rows = _rows(values, file)
    held: list[BadRow] = []
    for row in rows:
        if isinstance(row, Row) or row.error.reason not in _MISSING_FIELD:
            return chain(held, [row], rows)
        held.append(row)
        if len(held) == _ROWS_TO_GIVE_UP_AFTER:
            break
    if held:
        raise BadFile(f"{file.name}: {held[0].error}. Choose with --text-column and --label-column")
    return rows


def _rows(values: NumberedJson, file: InputFile) -> Rows:
    options = file.options
    has_flags = options.text_column or options.label_column or options.id_column
    read = _renamed_row if has_flags else _row_by_any_names
    for line, raw in values:
        try:
            yield read_json(raw, read, (file, line, raw))
        except BadRecord as error:
            if error.reason in _MISSING_FIELD and (records := _records_within(raw)):
                yield from _unpacked_rows(records, file, line, read)
            elif raw.strip():
                yield BadRow(file.name, line, error, raw)


def _records_within(raw: bytes) -> list[JsonObject]:
    """The records of a wrapper such as `{"data": [...], "includes": ...}`, a page of an API."""
    wrapper = parse_exactly(raw)
    lists = [
        value
        for key, value in wrapper.items()
        if key != "errors" and isinstance(value, list) and value
        if all(isinstance(item, dict) for item in value)
    ]
    if len(lists) != 1 or "id" in wrapper or "text" in wrapper:
        return []
    shared = {"includes": wrapper["includes"]} if "includes" in wrapper else {}
    return [shared | record for record in lists[0]]


def _unpacked_rows(
    records: list[JsonObject], file: InputFile, line: int, read: Callable[[JsonObject, Place], Row]
) -> Rows:
    for record in records:
        try:
            yield read(record, (file, line, None))
        except BadRecord as error:
            yield BadRow(file.name, line, error, None)


def _row_by_any_names(record: JsonObject, place: Place) -> Row:
    try:
        row = _row(record, place)
        if (row.id and row.content is not None) or not _has_other_names(tuple(record)):
            return row
    except BadRecord as error:
        if error.reason not in _MISSING_FIELD:
            raise
    return _renamed_row(record, place)


def _row(record: JsonObject, place: Place) -> Row:
    (file, options, kind, _), line, raw = place
    if kind == "feedback":
        record_id, label, content, ts_ms, source = feedback_in(record, options.input)[:5]
        require_subject(record_id, content)
        return Row(record_id, content, label, ts_ms, source, file, line, raw)
    record_id, content = id_and_content(record, options.input)
    if content is None:
        raise no_text(record, options.input)
    label = ts_ms = None
    if kind == "examples":
        fields = labelled_fields(record)
        label = as_label(fields["label"])
        if "ts" in fields:
            ts_ms = ts_ms_if_valid(fields["ts"])
    return tuple.__new__(Row, (record_id, content, label, ts_ms, None, file, line, raw))


def _renamed_row(record: JsonObject, place: Place) -> Row:
    """Read a record whose fields go by other names: usual ones, or those the user chose."""
    file, line, _ = place
    options = file.options
    record = without_envelope(record)
    keys = tuple(record)
    columns = _columns(keys, options)
    renamed = {
        field: record[keys[position]]
        for field, position in zip(Columns._fields, columns, strict=True)
        if position is not None
    }
    chosen = {"text": options.text_column, "label": options.label_column, "id": options.id_column}
    for field, path in chosen.items():
        if not path or field in renamed or (field == "label" and file.kind == "messages"):
            continue
        if (value := at_path(record, path)) is None:
            raise BadRecord(f"no_{field}", f"found no {path!r}; the keys are {list_keys(record)}")
        renamed[field] = value
    if options.id_column:
        renamed["id_str"] = renamed["id"]  # which comes before `id`
    # Nothing else in the record, such as a tweet's longer text, may stand in for a chosen text.
    fields = renamed if options.text_column else record | renamed
    return _row(fields, (file, line, None))


@lru_cache(maxsize=64)
def _has_other_names(keys: tuple[str, ...]) -> bool:
    columns = find_columns(keys, FileOptions())
    return any(
        keys[at] not in ("text", "id") for at in (columns.text, columns.id) if at is not None
    )


@lru_cache(maxsize=64)
def _columns(keys: tuple[str, ...], options: FileOptions) -> Columns:
    return find_columns(keys, options)
