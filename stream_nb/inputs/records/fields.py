"""Read ids, texts, labels, times and sources from JSON values and table cells alike."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from stream_nb.errors import BadRecord
from stream_nb.inputs.limits import MAX_ID_CHARS, MAX_LABEL_CHARS
from stream_nb.inputs.records.json_objects import (
    Numeral,
    RoundedNumber,
    describe,
    list_keys,
    text_at,
)

_SMALLEST_EPOCH_MS = 10**11  # smaller timestamps are read as seconds; 10**11 ms falls in 1973
_YEAR_10000_MS = 253_402_300_800_000
# A date with no dashes. Read as an epoch time, it would be in the 1970s or centuries ahead.
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)(\d{4}|\d{6})?(?:\.0)?")
_NUMBER = re.compile(r"[\d.]+(?:[eE]\+?\d+)?")
_TEXT_KEYS = ("text", "plain_text", "content", "body", "value", "rendered", "html", "insert")
_SOURCE = re.compile(r"[\w.-]{1,249}:\d{1,10}:\d{1,19}")


def as_id(value: Any) -> str | None:
    if type(value) is not str:
        if value is None:
            return None
        value = _scalar_text(value, "id").removesuffix(".0")  # pandas may write 17 as 17.0
    if len(value) > MAX_ID_CHARS:
        raise BadRecord("bad_id", f"the id is over the limit of {MAX_ID_CHARS} characters")
    return value.strip() or None


def key_as_id(key: bytes | None) -> str | None:
    # Escape invalid UTF-8, since replacing it with U+FFFD could give two binary keys the same id.
    return as_id(key.decode(errors="backslashreplace")) if key else None


def as_text(value: Any, name: str) -> str | None:
    """Return the text in a named field, which may be a list, or rich text as Jira writes it.

    >>> as_text({"type": "doc", "content": [{"type": "text", "text": "Lost bag"}]}, "body")
    'Lost bag'
    """
    if not isinstance(value, dict | list):
        return value if isinstance(value, str) and not isinstance(value, Numeral) else None
    pieces = []
    pending: list[Any] = [value]
    while pending:
        if type(node := pending.pop()) is list:
            pending += reversed(node)
        elif type(node) is str:
            pieces.append(f"\n{node}")
        elif type(node) is dict and (text := text_at(node, *_TEXT_KEYS)) is not None:
            # Pieces of one rich-text paragraph are joined. Any other item gets a line of its own.
            is_run = "text" in (node.get("type"), node.get("nodeType"))
            pieces.append(text if is_run else f"\n{text}\n")
        elif type(node) is dict:  # a paragraph or the like; the "" adds a line break after it
            pending += ["", *(v for v in reversed(node.values()) if type(v) in (dict, list))]
    text = "".join(pieces).strip()
    if not text and value and type(value) is dict and "type" not in value:
        raise BadRecord(
            "no_text", f"{name!r} is an object with no text; its keys are {list_keys(value)}"
        )
    return text


def as_label(value: Any) -> str:
    """Return a label. Annotation tools export a list of labels, which must hold exactly one."""
    if type(value) is list:
        if len(value) != 1:
            raise BadRecord("bad_label", f"expected one label, got a list of {len(value)}")
        value = value[0]
    label = (value if type(value) is str else _scalar_text(value, "label")).strip()
    if not label:
        raise BadRecord("bad_label", "the label is blank")
    if label[0] == "{" and ":" in label:
        raise BadRecord("bad_label", "the label must be a string or a number, got an object")
    if len(label) > MAX_LABEL_CHARS:
        raise BadRecord("bad_label", f"the label is over the limit of {MAX_LABEL_CHARS} characters")
    return label


def as_ts_ms(value: Any) -> int | None:
    """Return epoch milliseconds, from ISO 8601 (UTC by default), epoch seconds or milliseconds."""
    if value is None or (isinstance(value, str) and not (value := value.strip())):
        return None
    try:
        ts_ms = _parse_ts_ms(value)
    except ValueError, OverflowError, RecursionError:
        ts_ms = -1
    if not 0 <= ts_ms < _YEAR_10000_MS:
        shown = repr(value[:40]) if isinstance(value, str) else describe(value)
        raise BadRecord(
            "bad_ts",
            f"ts must be a time since 1970 in ISO 8601, epoch seconds or milliseconds; got {shown}",
        )
    return ts_ms


def ts_ms_if_valid(value: Any) -> int | None:
    with suppress(BadRecord):
        return as_ts_ms(value)
    return None


def as_source(value: Any) -> str | None:
    """Return `value` if it is a `topic:partition:offset`, or else None.

    Other values are not errors, since data such as tweets has an unrelated field named `source`.
    """
    return value if type(value) is str and _SOURCE.fullmatch(value) else None


def _parse_ts_ms(value: Any) -> int:
    text = str(value)
    if date := _COMPACT_DATE.fullmatch(text):
        text = f"{date[1]}T{date[2] or '00'}"
    if _NUMBER.fullmatch(text):
        number = float(text)
        return round(number if number >= _SMALLEST_EPOCH_MS else number * 1000)
    time = datetime.fromisoformat(text.replace("/", "-"))
    return round((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * 1000)


def _scalar_text(value: Any, field: str) -> str:
    if isinstance(value, float):
        raise RoundedNumber
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | str):
        return str(value)
    raise BadRecord(
        f"bad_{field}", f"the {field} must be a string or a number, got {describe(value)}"
    )
