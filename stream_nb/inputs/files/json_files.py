"""JSON lines, JSON arrays and indented objects, to rows."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.columns import Role, Sample, Wanted, plain, position_of
from stream_nb.inputs.files.rows import BadRow, InputFile, Row, Rows
from stream_nb.inputs.files.streams import whole_lines
from stream_nb.inputs.files.tables import SAMPLE_ROWS
from stream_nb.inputs.limits import MAX_RECORD_BYTES, MAX_VALUES
from stream_nb.inputs.records.feedback import label_in, marks_in, require_subject
from stream_nb.inputs.records.fields import as_label, as_source, as_ts_ms, ts_ms_if_valid
from stream_nb.inputs.records.json_objects import (
    JsonObject,
    check_size,
    list_keys,
    parse_exactly,
    read_json,
    without_envelope,
)
from stream_nb.inputs.records.messages import id_and_content, named_value, no_text, stand_in_key
from stream_nb.inputs.records.posts import read_post

NumberedJson = Iterator[tuple[int, bytes]]

_VALUE_START = re.compile(r"[^\s,\[\]]")
_MISSING_FIELD = ("no_text", "no_label", "no_id")
_ROWS_TO_GIVE_UP_AFTER = 1000
_MAX_KEYS_SURVEYED = 200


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
            if len(text) <= MAX_RECORD_BYTES and (more := _take(texts, len(text))):
                text += more
                _check_values(text, f"{file}, line {line}")
                continue
            if not text:
                return
            cause = getattr(error, "msg", error)
            raise BadFile(f"{file}: bad or oversized JSON record at line {line}: {cause}") from None
        yield line, text[start:at].encode()
        line += text.count("\n", start, at)


def _check_values(text: str, place: str) -> None:
    try:
        check_size(text.encode()[:MAX_RECORD_BYTES])
    except BadRecord as error:
        raise BadFile(f"{place}: {error}; write it with one record to a line") from None


def _take(texts: Iterator[str], size: int) -> str:
    """More than `size` characters. Doubling keeps the retries on a long value linear."""
    taken = []
    for text in texts:
        taken.append(text)
        if (size := size - len(text)) < 0:
            break
    return "".join(taken)


def read_json_rows(values: NumberedJson, file: InputFile, at_hand: int) -> Rows:
    """If no record has the fields needed, that is the file's fault and not each row's.

    `at_hand` is how many values can be looked at without waiting for a pipe.
    """
    top = list(islice(values, max(min(at_hand, SAMPLE_ROWS), 1)))
    _survey([raw for _, raw in top], file)
    rows = _rows(chain(top, values), file)
    held: list[BadRow] = []
    for row in rows:
        if isinstance(row, Row) or row.error.reason not in _MISSING_FIELD:
            return chain(held, [row], rows)
        held.append(row)
        if len(held) == _ROWS_TO_GIVE_UP_AFTER:
            break
    if held:
        raise file.needs_flags(held[0].error)
    return rows


def _rows(values: NumberedJson, file: InputFile) -> Rows:
    fields, kind, own_labels = file.options.fields, file.kind, file.has_own_labels
    given_label, keeps_raw = file.given_label, file.options.reads_as_topic

    def read(record: JsonObject, place: tuple[int, bytes | None]) -> Row:
        id, content = id_and_content(record, fields)
        if content is None and (kind != "feedback" or fields.text.otherwise == "nothing"):
            raise no_text(record, fields)
        if id is None and fields.id.otherwise == "nothing":
            raise BadRecord(
                "no_id", f"found no {fields.id.names[0]!r}; the keys are {list_keys(record)}"
            )
        label, beside, ts_ms, source, marks = given_label, record, None, None, None
        if own_labels:
            value, beside = label_in(record, fields.label)
            label = None if value is None and kind == "feedback" else as_label(value)
        if kind == "feedback":
            content = content or None
            require_subject(id, content)
            ts_ms, source = as_ts_ms(beside.get("ts")), as_source(beside.get("source"))
            marks = marks_in(beside)
        elif kind == "examples" and "ts" in beside:
            ts_ms = ts_ms_if_valid(beside["ts"])
        return tuple.__new__(Row, (id, content, label, ts_ms, source, file.name, *place, marks))

    for line, raw in values:
        try:
            yield read_json(raw, read, (line, raw if keeps_raw else None))
        except BadRecord as error:
            records = (
                _records_within(parse_exactly(raw), file) if error.reason in _MISSING_FIELD else []
            )
            for record in records:
                try:
                    yield read(record, (line, None))
                except BadRecord as inner_error:
                    yield BadRow(file.name, line, inner_error, None)
            if raw.strip() and not records:
                yield BadRow(file.name, line, error, raw)


def _records_within(wrapper: JsonObject, file: InputFile) -> list[JsonObject]:
    """The records of a wrapper such as `{"data": [...], "includes": ...}`, a page of an API."""
    if _is_by_column(wrapper):
        raise BadFile(
            f"{file.name}: this JSON is laid out by column or by index, and is read only as a list "
            'of records. With pandas, write it with to_json(orient="records")'
        )
    lists = {
        key: value
        for key, value in wrapper.items()
        if key != "errors" and isinstance(value, list) and value
        if all(isinstance(item, dict) for item in value)
    }
    if "id" in wrapper or "text" in wrapper or not ("data" in lists or len(lists) == 1):
        return []
    shared = {"includes": wrapper["includes"]} if "includes" in wrapper else {}
    return [shared | record for record in lists.get("data") or lists.popitem()[1]]


def _is_by_column(record: JsonObject) -> bool:
    """As pandas writes a table, unless told otherwise."""
    columns = [value for value in record.values() if isinstance(value, dict) and len(value) > 1]
    by_number = [all(map(str.isdecimal, keys)) for keys in (record, *columns[:1])]
    return record.keys() >= {"columns", "data"} or (
        len(columns) == len(record) > 0 and any(by_number)
    )


def _survey(top: Iterable[bytes], file: InputFile) -> None:
    """Note which keys are taken. Refuse a text that the first records show to be no text."""
    records = []
    for raw in top:
        with suppress(BadRecord):
            if len(raw) <= MAX_VALUES:
                records.append(without_envelope(parse_exactly(raw)))
    fields = file.options.fields
    names = tuple(islice(dict.fromkeys(chain(*records)), _MAX_KEYS_SURVEYED))
    texts = [[_scalar_text(record.get(name)) for name in names] for record in records]
    sample = Sample(names, texts)

    def present(wanted: Wanted) -> list[str]:
        return [
            name
            for name in wanted.names
            if any(named_value(record, record, name) is not None for record in records)
        ]

    def taken(role: Role, wanted: Wanted) -> list[str]:
        with suppress(BadRecord):
            keys = (stand_in_key(record, role, wanted) for record in records)
            return present(wanted) or list(islice(filter(None, keys), 1))
        return []

    text, label = taken("text", fields.text), taken("label", fields.label)
    label_at = position_of(names, label[0]) if label else None
    file.columns = {
        "text": text,
        "label": label if file.has_own_labels else [],
        "id": taken("id", fields.id),
        "facts": present(fields.facts),
    }
    if not records:
        return
    found = {*present(fields.text), *present(fields.facts)}
    file.absent = [name for name in (*fields.text.names, *fields.facts.names) if name not in found]
    used = {position_of(names, name) for name in chain(*file.columns.values(), ["headers"])}
    if file.has_own_labels and label and label[0] in (*text, *file.columns["facts"]):
        raise file.needs_flags(f"{label[0]!r} is the label, so it cannot be learned")
    with suppress(BadRecord):
        if read_post(records[0])[1] is not None and not fields.text.names and "text" not in text:
            file.columns["text"] = ["the post's text"]
            return
    file.unused_texts = [names[at] for at in sample.texts(label_at) if at not in used]
    is_guess = text and not present(fields.text) and plain(text[0]) != "text" and text[0] in names
    if is_guess and not sample.could_be_text(at := names.index(text[0]), label_at):
        raise file.needs_flags(f"{sample.shown(at)} is not the text; {sample.suggestion(label_at)}")


def _scalar_text(value: object) -> str:
    return str(value) if isinstance(value, str | int) else ""
