"""Read JSON lines, JSON arrays and indented objects as rows."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.columns import ColumnSample, Fields, Role, Wanted, check_is_note, position_of
from stream_nb.inputs.files.rows import BadRow, InputFile, ItemLine, Row, Rows
from stream_nb.inputs.files.streams import whole_lines
from stream_nb.inputs.files.tables import SAMPLE_ROWS, take_sample
from stream_nb.inputs.limits import MAX_RECORD_BYTES, MAX_VALUES
from stream_nb.inputs.records.feedback import label_in, marks_in, require_id_or_text, unless_blank
from stream_nb.inputs.records.fields import as_label, as_source, as_ts_ms, ts_ms_if_valid
from stream_nb.inputs.records.json_objects import (
    JsonObject,
    as_object,
    check_size,
    list_keys,
    parse_exactly,
    read_json,
    without_envelope,
)
from stream_nb.inputs.records.keys import id_and_content, named_value, no_text, stand_in_key
from stream_nb.inputs.records.messages import message_in, named_fields
from stream_nb.inputs.records.posts import POST_KEYS
from stream_nb.inputs.records.wrappers import Unclear, check_is_message, inner_lists, records_within

NumberedJson = Iterator[tuple[int, bytes]]

_VALUE_START = re.compile(r"[^\s,\[\]]")
_MISSING_FIELD = ("no_text", "no_label", "no_id")
_ROWS_TO_GIVE_UP_AFTER = 1000
_MAX_KEYS_SURVEYED = 200


def json_lines(texts: Iterator[str]) -> NumberedJson:
    lines = chain.from_iterable(map(bytes.splitlines, map(str.encode, whole_lines(texts))))
    return enumerate(lines, 1)


def json_values(texts: Iterator[str], file: str) -> NumberedJson:
    """Yield the items of an array, or objects that follow each other, in any layout."""
    decoder = json.JSONDecoder(strict=False)
    text, at, line = "", 0, 1
    while True:
        found = _VALUE_START.search(text, at)
        start = found.start() if found else len(text)
        line += text.count("\n", at, start)
        try:
            at = decoder.raw_decode(text, start)[1]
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
    """Read more than `size` characters from `texts`, or all that are left.

    The caller doubles its buffer this way, so that a long JSON value needs few attempts to parse.
    """
    taken = []
    for text in texts:
        taken.append(text)
        if (size := size - len(text)) < 0:
            break
    return "".join(taken)


def read_json_rows(values: NumberedJson, file: InputFile, at_hand: int) -> Rows:
    """Turn JSON values into rows. Refuse the whole file if no record has the fields needed.

    `at_hand` is how many values can be looked at without waiting for a pipe.
    """
    top = take_sample(values, lambda value: len(value[1]), max(min(at_hand, SAMPLE_ROWS), 1))
    try:
        records = _objects((raw for _, raw in top), file.options.fields)
        _survey(list(islice(records, SAMPLE_ROWS)), file)
    except BadRecord as error:
        raise file.needs_flags(error) from None
    rows = _rows(chain(top, values), file)
    held: list[BadRow] = []
    held_bytes = 0
    for row in rows:
        if isinstance(row, Row) or row.error.reason not in _MISSING_FIELD:
            return chain(held, [row], rows)
        held.append(row)
        held_bytes += len(row.raw or b"")
        if len(held) == _ROWS_TO_GIVE_UP_AFTER or held_bytes > MAX_RECORD_BYTES:
            break
    if held and held[0].raw and _is_by_column(parse_exactly(held[0].raw)):
        raise BadFile(
            f"{file.name}: this JSON is laid out by column or by index, and is read only as a list "
            'of records. With pandas, write it with to_json(orient="records")'
        )
    if held:
        raise file.needs_flags(held[0].error)
    return rows


def _rows(values: NumberedJson, file: InputFile) -> Rows:
    fields, kind, own_labels = file.options.fields, file.kind, file.has_own_labels
    given_label, options = file.given_label, file.options
    # The `send` command may publish a record unchanged, unless a flag changes which keys are read.
    keeps_raw = not (options.text_column or options.id_column or options.fact_columns)

    def read(record: JsonObject, place: tuple[int, bytes | None]) -> Row:
        id, content = id_and_content(record, fields, kind == "feedback")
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
            if content is None:
                _check_note(without_envelope(record), fields.text)
            content = unless_blank(content)
            require_id_or_text(id, content)
            ts_ms, source = as_ts_ms(beside.get("ts")), as_source(beside.get("source"))
            marks = marks_in(beside)
        elif kind == "examples" and "ts" in beside:
            ts_ms = ts_ms_if_valid(beside["ts"])
        kept = named_fields(record, options.keep) if options.keep else None
        values = id, content, label, ts_ms, source, file.name, *place, marks, kept
        return tuple.__new__(Row, values)  # half the cost of Row(*values)

    def read_outermost(record: JsonObject, place: tuple[int, bytes | None]) -> Row:
        row = read(record, place)
        if "text" not in record and row.content is not None and b"[" in raw:
            check_is_message(record, row.id is not None, fields.text, doubts=True)
        return row

    for line, raw in values:
        try:
            yield read_json(raw, read_outermost, (line, raw if keeps_raw else None))
        except BadRecord as error:
            error.__traceback__ = error.__context__ = None  # frees the parsed record's memory
            may_wrap = error.reason in _MISSING_FIELD and not isinstance(error, Unclear)
            records = records_within(parse_exactly(raw), fields.text) if may_wrap else []
            for number, record in enumerate(records, 1):
                item = ItemLine(line)
                item.number = number
                try:
                    yield read(as_object(record), (item, None))
                except BadRecord as inner_error:
                    yield BadRow(file.name, item, inner_error, None)
            if raw.strip() and not records:
                yield BadRow(file.name, line, error, raw)


def _check_note(record: JsonObject, text: Wanted) -> None:
    """Raise if a key such as `review` could hold either the message or the labeller's note."""
    if key := stand_in_key(record, "text", text):
        check_is_note(key, record[key])


def _is_by_column(record: JsonObject) -> bool:
    """Tell whether a record is a whole table by column or by index, as pandas writes one."""

    def is_column(value: object) -> bool:
        if isinstance(value, dict):
            return len(value) > 1 and all(map(str.isdecimal, value))
        return isinstance(value, list) and len(value) > 1 and not isinstance(value[0], dict)

    is_by_index = all(key.isdecimal() and isinstance(row, dict) for key, row in record.items())
    return len(record) > 1 and (is_by_index or all(map(is_column, record.values())))


def _survey(records: list[JsonObject], file: InputFile) -> None:
    """Note in `file` which keys hold the text, label, id and facts.

    Raise if the text's key was guessed and its values do not look like text.
    """
    fields = file.options.fields

    def present(wanted: Wanted) -> list[str]:
        return [
            name
            for name in wanted.names
            if any(named_value(record, record, name) is not None for record in records)
        ]

    def taken(role: Role, wanted: Wanted, skips_notes: bool = False) -> list[str]:
        with suppress(BadRecord):  # the error is reported later, for each row
            keys = (stand_in_key(record, role, wanted, skips_notes) for record in records)
            return present(wanted) or list(islice(filter(None, keys), 1))
        return []

    id, label, facts = taken("id", fields.id), taken("label", fields.label), present(fields.facts)
    texts = taken("text", fields.text, bool(id) and file.kind == "feedback")
    shown_label = label if file.has_own_labels else []
    file.columns = {"text": texts, "label": shown_label, "id": id, "facts": facts}
    if shown_label and label[0] in texts + facts:
        raise BadRecord("no_text", f"{label[0]!r} is the label, so it cannot be learned")
    if not records or not POST_KEYS.isdisjoint(records[0]):
        return  # tweets and other posts have standard keys, so the text's key was not a guess

    names = tuple(islice(dict.fromkeys(chain(*records)), _MAX_KEYS_SURVEYED))
    sample = ColumnSample(
        names, [[_scalar_text(each.get(name)) for name in names] for each in records]
    )
    label_at = position_of(names, label[0]) if label else None
    used = {position_of(names, name) for name in chain(*file.columns.values(), ["headers"])}
    file.unused_texts = [names[at] for at in sample.texts(label_at) if at not in used]
    lists = (each for record in records for each in inner_lists(record, Wanted()))
    file.unused_texts += dict.fromkeys(
        each.path
        for each in lists
        if each.has_texts and not any(name.startswith(f"{each.path}.") for name in texts)
    )
    file.absent = [n for n in (*fields.text.names, *fields.facts.names) if n not in texts + facts]
    if texts and not present(fields.text):
        sample.check_guess(position_of(names, texts[0]), label_at)


def _objects(values: Iterable[bytes], fields: Fields) -> Iterator[JsonObject]:
    """Parse sample records. From an object like `{"results": [...]}`, yield the list's items."""
    for raw in values:
        with suppress(BadRecord):
            if len(raw) <= MAX_VALUES:
                record = without_envelope(parse_exactly(raw))
                within = [] if _is_message(record, fields) else records_within(record, fields.text)
                messages = [each for each in within[:SAMPLE_ROWS] if _is_message(each, fields)]
                yield from messages or [record]


def _is_message(value: object, fields: Fields) -> bool:
    with suppress(BadRecord):
        return bool(message_in(as_object(value), fields))
    return False


def _scalar_text(value: object) -> str:
    return str(value) if isinstance(value, str | int) else ""
