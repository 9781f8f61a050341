"""Requests to the learner, such as `rollback` and `erase`: feedback records with a special header.

A header is used, not a field of the value, so that no feedback can be mistaken for a request.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter, ValidationError

from consumers.brokers.base import Outgoing, Record
from stream_nb.errors import BadRecord
from stream_nb.inputs.limits import MAX_LABEL_CHARS
from stream_nb.settings import describe

# The names of the headers that a feedback record may have.
SEED = "stream-nb.seed"  # marks a starting example, as `"seed": true` in the value does
RECEIPT = "stream-nb.receipt"  # asks the learner to write the record's outcome to the journal
CONTROL = "stream-nb.control"  # the value is one of the requests below
# Older releases asked for a rollback with this header, whose value is the model version to restore.
ROLLBACK = "stream-nb.rollback"

MAX_ERASED_AT_ONCE = 20_000  # ids in one request, so that their hashes fit in one record

_Name = Annotated[str, Field(min_length=1, max_length=MAX_LABEL_CHARS, pattern=r"\S")]


class Rollback(BaseModel):
    command: Literal["rollback"] = "rollback"
    version: NonNegativeInt
    # Which journal `version` refers to, since restoring a backup renumbers the versions.
    journal_id: str | None = None


class RollbackLabeller(BaseModel):
    command: Literal["rollback_labeller"] = "rollback_labeller"
    by: _Name


class Relabel(BaseModel):
    command: Literal["relabel"] = "relabel"
    old: _Name
    new: _Name | None  # None drops the class


class Erase(BaseModel):
    command: Literal["erase"] = "erase"
    hashes: Annotated[
        list[Annotated[str, Field(pattern="^[0-9a-f]{32}$")]], Field(max_length=MAX_ERASED_AT_ONCE)
    ]


class Compact(BaseModel):
    command: Literal["compact"] = "compact"
    before_ms: Annotated[int, Field(ge=0, lt=2**62)]
    offsets: dict[str, int] | None = None  # by topic, the furthest offset to delete up to
    drop_reader: str | None = None  # a consumer that has gone, whose unread records may be deleted


Control = Rollback | RollbackLabeller | Relabel | Erase | Compact
_CONTROLS: TypeAdapter[Control] = TypeAdapter(Annotated[Control, Field(discriminator="command")])


def request(topic: str, control: Control) -> Outgoing:
    return Outgoing(topic, [control.model_dump_json().encode()], headers=[(CONTROL, b"")])


def has_mark(record: Record, header: str) -> bool:
    return bool(record.headers) and header in dict(record.headers or ())


def read_control(record: Record) -> Control | None:
    """Parse a request to the learner, such as a rollback. Return None for ordinary feedback."""
    headers = dict(record.headers or ())
    if ROLLBACK in headers:
        digits = headers[ROLLBACK] or b""
        if not digits.isdigit() or len(digits) > 18:
            raise BadRecord("bad_rollback", f"the header {ROLLBACK} must hold a model version")
        return Rollback(version=int(digits))
    if CONTROL not in headers:
        return None
    try:
        return _CONTROLS.validate_json(record.value or b"")
    except ValidationError as error:
        raise BadRecord("bad_command", describe(error)) from None
