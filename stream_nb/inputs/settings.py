"""Settings for reading records and files: their format, and where the text, label and id are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, field_validator

from stream_nb.errors import SettingsError
from stream_nb.inputs.columns import Fields, Wanted, plain


class Remembered(Protocol):
    """The settings of a model that decide how its input is read."""

    @property
    def tokenizer(self) -> int: ...
    @property
    def text_fields(self) -> Sequence[str]: ...
    @property
    def facts(self) -> Sequence[str]: ...


def _as_list(value: Any) -> Any:
    if not value:
        return ()
    return [value] if isinstance(value, str) else value


Paths = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_as_list)]


class RegistrySettings(BaseModel):
    """A Schema Registry. `options` are passed to Confluent's client as they are."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    url: str
    username: str | None = None
    password: SecretStr | None = None
    ca_file: Path | None = None
    certificate_file: Path | None = None
    key_file: Path | None = None
    options: dict[str, SecretStr | int] = {}

    @field_validator("url")
    @classmethod
    def _no_credentials(cls, url: str) -> str:
        if "@" in url or not url.startswith(("http://", "https://")):  # the URL gets logged
            raise ValueError("expected an http(s) address, with no username or password in it")
        return url

    def __hash__(self) -> int:
        return hash(self.url)


class InputSettings(BaseModel):
    """How to read a record. Paths are dotted, such as `payload.body` or `parts.0.text`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal["auto", "json", "text", "mail"] = "auto"
    text_path: Paths = ()
    facts: Paths = ()
    id_path: str | None = None
    id_from_key: bool = False
    schema_registry: RegistrySettings | None = None
    header: bool | None = None  # whether a table, such as a CSV file, has a header; None to guess

    @field_validator("schema_registry", mode="before")
    @classmethod
    def _url_alone(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @cached_property
    def fields(self) -> Fields:
        return Fields(
            text=Wanted(self.text_path, "our name") if self.text_path else Wanted(),
            id=Wanted((self.id_path,), "our name") if self.id_path else Wanted(),
            facts=Wanted(self.facts, "our name") if self.facts else Wanted(),
        )

    def for_model(self, model: Remembered) -> InputSettings:
        """Return these settings, using the model's own fields wherever the user named none."""
        if not (model.text_fields or model.facts or model.tokenizer < 3):
            return self
        copy = self.model_copy()
        vars(copy)["fields"] = _with_remembered(self.fields, model)
        return copy

    def summary(self) -> list[object]:
        """List the settings for reading records. The learner rebuilds its cache if they change."""
        names = [wanted.names for wanted in self.fields]
        return [self.format, names, self.id_from_key, self.schema_registry is not None]

    def model_overrides(self) -> dict[str, tuple[str, ...]]:
        """Return the names of the text and fact fields, as settings to save in a new model."""
        return _to_remember(self.fields)


DEFAULT_SETTINGS = InputSettings()


@dataclass(frozen=True)
class FileOptions:
    """How to read a file. A column is given by its name or its position, counted from 1.

    `label` is the label of every message, in place of any that the files give.
    """

    text_column: str | tuple[str, ...] | None = None
    label_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    input: InputSettings = DEFAULT_SETTINGS
    fact_columns: tuple[str, ...] = ()
    label: str | None = None
    model: Remembered | None = None
    keep: tuple[str, ...] = ()  # the columns or keys to put in each row's `kept`

    def __post_init__(self) -> None:
        if self.label is not None and (self.label_column or not self.label.strip()):
            raise SettingsError("--label takes a label, and does not go with --label-column")

    @cached_property
    def fields(self) -> Fields:
        """The fields to read. A column named on the command line beats a setting and must exist."""
        flags = self.text_column, self.label_column, self.id_column, self.fact_columns
        fields = Fields._make(
            Wanted(tuple(_as_list(flag)), "nothing") if flag else setting
            for flag, setting in zip(flags, self.input.fields, strict=True)
        )
        return _with_remembered(fields, self.model) if self.model else fields

    def for_model(self, model: Remembered) -> Self:
        """Return a copy that reads the fields the model was trained on, if the user named none."""
        return replace(self, model=model)

    def model_overrides(self) -> dict[str, tuple[str, ...]]:
        """Return the names of the text and fact fields, as settings to save in a new model."""
        return _to_remember(self.fields)


def _with_remembered(fields: Fields, model: Remembered) -> Fields:
    """Default to the fields that the model was trained on. The input need not have them."""
    # A field called `text` is found by default, so it is not added. Naming it would make the reader
    # take a long tweet's truncated `text`, rather than look for its full text.
    if not fields.text.names and list(map(plain, model.text_fields)) != ["text"]:
        fields = fields._replace(text=Wanted(tuple(model.text_fields)))
    fields = fields._replace(text=fields.text._replace(is_legacy=model.tokenizer < 3))
    # A field in `facts` is learned as a token like `Tier=gold`, so spell it as the model does.
    spellings = {plain(name): name for name in model.facts}
    names = tuple(spellings.get(plain(name), name) for name in fields.facts.names)
    return fields._replace(facts=fields.facts._replace(names=names or tuple(model.facts)))


def _to_remember(fields: Fields) -> dict[str, tuple[str, ...]]:
    """Return the `text_fields` and `facts` settings, both lists of field names, to save in a model.

    A list that holds a column number is left out, since column order differs from file to file.
    """
    named = {"text_fields": fields.text.names, "facts": fields.facts.names}
    return {
        key: names for key, names in named.items() if names and not any(map(str.isdecimal, names))
    }
