"""One record of the feedback topic, to what it says about which message."""

from typing import Any, NamedTuple

from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.inputs.limits import MAX_LABEL_CHARS
from stream_nb.inputs.records.fields import as_label, as_source, as_ts_ms, key_as_id
from stream_nb.inputs.records.json_objects import JsonObject, list_keys, read_json, without_envelope
from stream_nb.inputs.records.messages import id_and_content, require_value
from stream_nb.inputs.settings import DEFAULT_SETTINGS, InputSettings


class Feedback(NamedTuple):
    """A label for an id, for some content, or for both. A label of None retracts."""

    id: str | None
    label: str | None
    content: Content | None
    ts_ms: int | None
    source: str | None
    by: str | None = None  # who gave the label
    seed: bool = False  # a starting example
    random: bool = False  # the message was drawn at random for review
    predicted: str | None = None  # the model's answer when it was drawn


def read_feedback(
    value: bytes | None, settings: InputSettings = DEFAULT_SETTINGS, key: bytes | None = None
) -> Feedback:
    """Any bytes give a `Feedback` or raise `BadRecord`.

    Feedback is JSON whatever format the messages have. The key names the message only if the
    record does not.

    >>> feedback = read_feedback(b'{"id": 17, "label": "spam", "by": "team-a"}')
    >>> feedback.id, feedback.label, feedback.by
    ('17', 'spam', 'team-a')
    """
    feedback = read_json(require_value(value), feedback_in, settings)
    if feedback.id is None:
        if key and settings.id_from_key:
            feedback = feedback._replace(id=key_as_id(key))
        require_subject(feedback.id, feedback.content)
    return feedback


def feedback_in(record: JsonObject, settings: InputSettings) -> Feedback:
    fields = labelled_fields(record)
    label = fields["label"]
    record_id, content = id_and_content(record, settings)
    return Feedback(
        record_id,
        None if label is None else as_label(label),
        content,
        as_ts_ms(fields["ts"]) if "ts" in fields else None,
        as_source(fields["source"]) if "source" in fields else None,
        **marks_in(fields),
    )


def marks_in(fields: JsonObject) -> dict[str, Any]:
    """The marks that are set. Values of other kinds, such as a `seed` of 42, are not ours."""
    marks: dict[str, Any] = {}
    for mark in ("by", "predicted"):
        if type(value := fields.get(mark)) in (str, int) and (name := str(value).strip()):
            marks[mark] = name[:MAX_LABEL_CHARS]
    for mark in ("seed", "random"):
        if (value := fields.get(mark)) is True or value in ("true", "True", "TRUE"):
            marks[mark] = True
    return marks


def labelled_fields(record: JsonObject) -> JsonObject:
    fields = record if "label" in record else without_envelope(record)
    if "label" not in fields:
        raise BadRecord("no_label", f"found no label; the keys are {list_keys(fields)}")
    return fields


def require_subject(record_id: str | None, content: Content | None) -> None:
    if record_id is None and content is None:
        raise BadRecord("no_id", "feedback needs the id or the text of the message it is about")
