"""The shapes of requests and answers, for the OpenAPI description.

Request bodies are parsed like records on a topic, so more forms are accepted than are shown here.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class MessageBody(BaseModel):
    """A message. It may also be a tweet or other post, or use fields named in the settings."""

    model_config = ConfigDict(extra="allow")

    id: str | int | None = None
    text: str = Field(examples=["they lost my bag again"])


class FeedbackBody(BaseModel):
    """A label for a message's `id`, for a `text`, or for both."""

    model_config = ConfigDict(extra="allow")

    label: str | None = Field(examples=["negative"], description="null retracts the id's label.")
    id: str | int | None = None
    text: str | None = None
    source: str | None = Field(None, description="From the label record, if ids are not unique.")
    ts: str | float | None = Field(None, description="When the label was given.")
    by: str | None = Field(None, description="Who gave it.")
    machine: bool = Field(False, description="A program gave it, so people's labels outrank it.")
    undo: bool = Field(False, description="Withdraw this labeller's latest label for the id.")


class LabelRecord(BaseModel):
    """The answer for one message, as on the labels topic."""

    id: str | None
    label: str | None
    confidence: float | None
    probabilities: dict[str, float]
    model_version: int | None = Field(description="null for a model file.")
    source: str | None = Field(description="topic:partition:offset, if it was published.")
    reason: str | None = Field(None, description="Why there is no label, or no evidence for it.")
    fields: dict[str, Any] | None = Field(None, description="Those named in output.keep.")
    detail: str | None = Field(None, description="For a record that could not be read.")
    explanation: dict[str, Any] | None = Field(None, description="With ?explain=true.")


@dataclass
class FeedbackOutcome:
    """What became of one feedback record. `reason` says why it is not, or not yet, learned."""

    source: Annotated[str | None, Field(description="topic:partition:offset, if it was published.")]
    status: Literal["accepted", "learned", "undone", "waiting", "superseded", "refused"]
    reason: str | None = None
    detail: str | None = None


class Refusal(BaseModel):
    """Why a request was refused. A bad record gets the `reason` that its dead letter would have."""

    reason: str
    detail: str


def request_body(record: type[BaseModel], *raw_types: str) -> dict[str, Any]:
    """Describe, for OpenAPI, a body of one record, an array of them, or one of `raw_types`."""
    one = record.model_json_schema()
    content = {"application/json": {"schema": {"anyOf": [one, {"type": "array", "items": one}]}}}
    raw = {kind: {"schema": {"type": "string"}} for kind in raw_types}
    return {"requestBody": {"required": True, "content": content | raw}}
