"""What a user can say about the shape of their input."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict


class InputSettings(BaseModel):
    """How to read a record. Paths are dotted, such as `payload.body` or `parts.0.text`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal["auto", "json", "text", "mail"] = "auto"
    text_path: str | None = None
    id_path: str | None = None
    id_from_key: bool = False


DEFAULT_SETTINGS = InputSettings()


@dataclass(frozen=True)
class FileOptions:
    """How to read a file. A column is given by its name or its position, counted from 1."""

    text_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    input: InputSettings = DEFAULT_SETTINGS
