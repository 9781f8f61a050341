"""Reading a record of the feedback topic: which message it is about, and the label."""

from typing import Any, NamedTuple

from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.inputs.columns import Fields, Wanted, plain
from stream_nb.inputs.limits import MAX_LABEL_CHARS
from stream_nb.inputs.records.fields import as_id, as_label, as_source, as_ts_ms, key_as_id
from stream_nb.inputs.records.json_objects import JsonObject, list_keys, read_json, without_envelope
from stream_nb.inputs.records.keys import id_and_content, named_value, stand_in_key
from stream_nb.inputs.records.messages import readable_value
from stream_nb.inputs.settings import DEFAULT_SETTINGS, InputSettings

_FLAGS = ("seed", "random", "machine", "undo", "own_mail")
MARKS = ("by", "predicted", *_FLAGS)  # the optional fields, which `Feedback` describes
_KEYS_WITHOUT_TEXT = frozenset({"id", "label", "ts", "source", *MARKS})


class Feedback(NamedTuple):
    """A label for a message, which is identified by id, content or both.

    A `label` of None retracts an earlier label.
    """

    id: str | None
    label: str | None
    content: Content | None
    ts_ms: int | None
    source: str | None
    by: str | None = None  # who gave the label
    seed: bool = False  # an initial training example, which later feedback overrides
    random: bool = False  # the message was drawn at random for review
    predicted: str | None = None  # the model's answer at the time the message was drawn for review
    machine: bool = False  # a program gave the label
    undo: bool = False  # withdraw the latest label that `by` gave this id
    own_mail: bool = False  # the message is a mail, and the labeller (`by`) is its recipient


def read_feedback(
    value: bytes | None, settings: InputSettings = DEFAULT_SETTINGS, key: bytes | None = None
) -> Feedback:
    """Read one record of feedback. Any bytes give a `Feedback` or raise `BadRecord`.

    Feedback is JSON whatever format the messages have. With `id_from_key`, the Kafka `key` is
    used as the id if the JSON has none.

    >>> feedback = read_feedback(b'{"id": 17, "label": "spam", "by": "team-a"}')
    >>> feedback.id, feedback.label, feedback.by
    ('17', 'spam', 'team-a')
    """
    feedback = read_json(readable_value(value, settings), _feedback_in, settings.fields)
    if feedback.id is None:
        if key and settings.id_from_key:
            feedback = feedback._replace(id=key_as_id(key))
        require_id_or_text(feedback.id, feedback.content)
    return feedback


def _feedback_in(record: JsonObject, fields: Fields) -> Feedback:
    label, beside = label_in(record, fields.label)
    if "id" in record and _KEYS_WITHOUT_TEXT.issuperset(record) and not fields.id.names:
        record_id, content = as_id(record["id"]), None
    else:
        record_id, content = id_and_content(record, fields, is_feedback=True)
    return Feedback(
        record_id,
        None if label is None else as_label(label),
        unless_blank(content),
        as_ts_ms(beside["ts"]) if "ts" in beside else None,
        as_source(beside["source"]) if "source" in beside else None,
        **marks_in(beside),
    )


def label_in(record: JsonObject, wanted: Wanted) -> tuple[Any, JsonObject]:
    """Return the label as a JSON value, and the object that holds it: `record` or its payload."""
    inner = record if "label" in record else without_envelope(record)
    if "undo" in inner and "undo" in marks_in(inner):
        return None, inner
    if "answer" in inner:
        check_accepted(inner["answer"], wanted)
    if wanted.names:
        label = named_value(record, inner, wanted.names[0])
        if label is not None or wanted.names[0] in inner:
            return label, inner
    # A null under `label` retracts feedback. Under a guessed key, null means the label is missing.
    elif (key := stand_in_key(inner, "label", wanted)) and (
        key == "label" or inner[key] is not None
    ):
        return inner[key], inner
    name = repr(wanted.names[0]) if wanted.names else "label"
    raise BadRecord("no_label", f"found no {name}; the keys are {list_keys(inner)}")


def check_accepted(answer: Any, label: Wanted) -> None:
    """Refuse a label that was rejected in the annotation tool Prodigy, which exports those too."""
    if answer in ("reject", "ignore") and "answer" not in map(plain, label.names):
        raise BadRecord("rejected", f"the label was not accepted: its answer is {answer!r}")


def marks_in(fields: JsonObject) -> dict[str, Any]:
    """Return the `MARKS` fields that are set. One of a wrong type, like `seed: 42`, is ignored."""
    marks: dict[str, Any] = {}
    if fields.keys().isdisjoint(MARKS):
        return marks
    for mark in ("by", "predicted"):
        if type(value := fields.get(mark)) in (str, int) and (name := str(value).strip()):
            marks[mark] = name[:MAX_LABEL_CHARS]
    for mark in _FLAGS:
        if (value := fields.get(mark)) is True or value in ("true", "True", "TRUE"):
            marks[mark] = True
    return marks


def unless_blank(content: Content | None) -> Content | None:
    """Return None for a blank text, so that the feedback uses the text of the message itself."""
    return None if type(content) is str and not content.strip() else content


def require_id_or_text(record_id: str | None, content: Content | None) -> None:
    if record_id is None and content is None:
        raise BadRecord("no_id", "feedback needs the id or the text of the message it is about")
