"""Writing messages and feedback as records, which `messages.py` and `feedback.py` read back."""

from datetime import UTC, datetime

import orjson

from stream_nb.content import Content, parts_of
from stream_nb.inputs.records.feedback import MARKS, Feedback
from stream_nb.inputs.settings import InputSettings

MAX_RAW_BYTES = 900_000  # under Kafka's default limit


def message_record(
    id: str | None, content: Content, raw: bytes | None, settings: InputSettings
) -> bytes:
    """Return the original bytes if they fit on a topic, and otherwise JSON of the content."""
    if settings.format == "text":
        return parts_of(content)[0].encode()
    if raw is not None and len(raw) <= MAX_RAW_BYTES:
        return raw
    text, headers = parts_of(content)
    return as_json(id=id, text=text, headers=headers)


def feedback_record(feedback: Feedback) -> bytes:
    """Return feedback as JSON.

    >>> feedback_record(Feedback("17", "spam", None, None, None, by="team-a"))
    b'{"id":"17","label":"spam","by":"team-a"}'
    """
    id, label, content, ts_ms, source, *_ = feedback
    text, headers = (None, None) if content is None else parts_of(content)
    time = None if ts_ms is None else datetime.fromtimestamp(ts_ms / 1000, UTC)
    ts = time and time.isoformat(timespec="milliseconds")
    marks = {mark: getattr(feedback, mark) or None for mark in MARKS}
    return as_json(id=id, label=label, text=text, headers=headers, ts=ts, source=source, **marks)


def as_json(**fields: object) -> bytes:
    """Return JSON without the None fields, except `label`: a null label retracts feedback."""
    return orjson.dumps({k: v for k, v in fields.items() if v is not None or k == "label"})
