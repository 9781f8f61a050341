"""Settings: defaults, then a TOML file, then STREAM_NB_* variables, then flags."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, model_validator

from consumers.brokers import connect
from consumers.brokers.access import PERMANENT, PipelineNames
from consumers.brokers.base import Broker, TopicSpec
from consumers.brokers.settings import ClientName, KafkaSettings, SettingsTable
from consumers.server.settings import ServerSettings
from consumers.teacher.settings import TeacherSettings
from consumers.times import Seconds
from stream_nb.errors import SettingsError
from stream_nb.inputs.settings import InputSettings, Paths
from stream_nb.labels import fold_label
from stream_nb.settings import ModelSettings, describe

ENV_PREFIX = "STREAM_NB_"

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,230}$")]

# Ignore the tests' variables, and those that Kubernetes sets for a service named stream-nb.
_NOT_SETTINGS = re.compile(r"CONFIG|TEST_.*|(?!.*__)(.+_)?(SERVICE_(HOST|PORT.*)|PORT(_\d+_.*)?)")
_FREE_FORM_TABLES = (
    ["model"],
    ["kafka", "kafka_python"],
    ["kafka", "confluent"],
    ["teacher", "options"],
)
_SECRET = re.compile(r"password|secret|token$|api_key")


class Topics(SettingsTable):
    """The names of the pipeline's topics."""

    messages: Name
    feedback: Name
    labels: Name
    dead_letters: Name
    journal: Name
    snapshots: Name
    partitions: PositiveInt = 6  # of the messages and labels topics, if we create them

    @property
    def by_role(self) -> dict[str, str]:
        return self.model_dump(exclude={"partitions"})

    @property
    def heartbeats(self) -> str:
        return f"{self.journal}.heartbeats"

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.by_role.values())) < len(self.by_role):
            raise ValueError("each role needs a topic of its own")
        return self

    def specs(self, *roles: str) -> list[TopicSpec]:
        """Return how to create the topics of these roles, or all of them if none is named."""
        return [
            TopicSpec(
                name, self.partitions if role in ("messages", "labels") else 1, role in PERMANENT
            )
            for role, name in self.by_role.items()
            if role in roles or not roles
        ]


class ScorerSettings(SettingsTable):
    group: str
    transactional_id_prefix: str
    batch_size: PositiveInt = 20_000
    batch_mb: Annotated[float, Field(gt=0, lt=1e6)] = 16  # megabytes of label records


class LearnerSettings(SettingsTable):
    transactional_id: str
    batch_size: PositiveInt = 5000
    index: bool = True
    keep_messages: Seconds = 14 * 86400
    max_index_mb: Annotated[float, Field(gt=0)] = 4096
    feedback_grace: Seconds = 3600
    max_waiting: PositiveInt = 1_000_000
    forget_after: Seconds | None = None
    keep_history: Seconds | None = None
    snapshot_every_entries: PositiveInt = 200_000
    snapshot_every: Seconds = 600
    snapshots_kept: PositiveInt = 3


class OutputSettings(SettingsTable):
    routes: dict[str, Name] = Field(default_factory=dict)  # label -> topic; "*" is for the rest
    top: PositiveInt | None = None
    keep: Paths = ()  # fields of the message, to copy into its label record


class MonitorSettings(SettingsTable):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    by: Annotated[str, Field(min_length=1)] | None = None  # a field to count the labels by


class Settings(SettingsTable):
    """All of a pipeline's settings. docs/settings.md describes each field."""

    broker: Annotated[str, Field(min_length=1)] = "./.stream-nb"
    client: ClientName | None = None
    prefix: Name
    state_dir: Path = Path(".stream-nb/cache")
    log_format: Literal["text", "json"] = "text"
    topics: Topics
    scorer: ScorerSettings
    learner: LearnerSettings
    teacher: TeacherSettings
    monitor: MonitorSettings = MonitorSettings()
    server: ServerSettings = ServerSettings()
    output: OutputSettings = OutputSettings()
    kafka: KafkaSettings = KafkaSettings()
    input: InputSettings = InputSettings()
    # Only the model settings that the user gave. The rest come from the journal or the model file.
    model: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _routes_lead_elsewhere(self) -> Self:
        routes = self.output.routes
        if ours := set(routes.values()) & {*self.topics.by_role.values(), self.teacher.topic}:
            raise ValueError(f"output.routes: {min(ours)} is one of the pipeline's own topics")
        if len(set(map(fold_label, routes))) < len(routes):
            raise ValueError("output.routes names one label twice")
        return self

    @classmethod
    def of(cls, **given: Any) -> Self:
        prefix = given.get("prefix", "stream-nb")
        roles = Topics.model_fields.keys() - {"partitions"}
        named_by_prefix = {
            "prefix": prefix,
            "topics": {role: f"{prefix}.{role.replace('_', '-')}" for role in roles},
            "scorer": {
                "group": f"{prefix}.scorers",
                "transactional_id_prefix": f"{prefix}.scorer-",
            },
            "learner": {"transactional_id": f"{prefix}.learner"},
            "teacher": {"topic": f"{prefix}.deferred", "group": f"{prefix}.teachers"},
        }
        try:
            settings = cls(**_overlaid(named_by_prefix, given))
        except ValidationError as error:
            raise SettingsError(describe(error)) from None
        if settings.model:
            ModelSettings.of(**settings.model)
        return settings

    def with_server(self, **flags: Any) -> Self:
        """Return a copy in which the server flags that were given replace their settings."""
        try:
            return self.model_copy(update={"server": ServerSettings(**dict(self.server) | flags)})
        except ValidationError as error:
            raise SettingsError(describe(error, "server.")) from None

    @property
    def kept_fields(self) -> tuple[str, ...]:
        """The fields of a message that are copied into its label record."""
        return (*self.output.keep, *filter(None, [self.monitor.by]))

    def open_broker(self) -> closing[Broker]:
        return closing(connect(self.broker, self.client, self.kafka))

    @property
    def names(self) -> PipelineNames:
        teacher, topics = self.teacher, self.topics.by_role | {"heartbeats": self.topics.heartbeats}
        return PipelineNames(
            topics
            | ({"deferred": teacher.topic, "usage": teacher.usage_topic} if teacher.url else {}),
            self.scorer.group,
            self.learner.transactional_id,
            self.scorer.transactional_id_prefix,
            tuple(dict.fromkeys(self.output.routes.values())),
            teacher.group if teacher.url else None,
        )


def load_settings(config: Path | None = None, flags: Mapping[str, str] | None = None) -> Settings:
    """Read the config file, then environment variables, then `flags` (dotted key to raw value)."""
    given = read_config(config) if config else {}
    for name, value in sorted(os.environ.items()):
        key = name.removeprefix(ENV_PREFIX)
        if name.startswith(ENV_PREFIX) and value and not _NOT_SETTINGS.fullmatch(key):
            path = key.lower().split("__")
            if path[0] not in Settings.model_fields:
                raise SettingsError(f"unknown setting in the variable {name}")
            given = _overlaid(given, _nested(path, value))
    for key, value in (flags or {}).items():
        given = _overlaid(given, _nested(key.split(".", 2), value))
    return Settings.of(**given)


def read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None


def _nested(path: list[str], text: str) -> dict[str, Any]:
    """Turn `["a", "b"]` and a value into `{"a": {"b": value}}`.

    The value is parsed as JSON if it is a list or a table, or is in `_FREE_FORM_TABLES`, whose
    keys have no declared types to convert it by.
    """
    value: Any = text
    is_free_form = any(path[: len(table)] == table for table in _FREE_FORM_TABLES)
    if (is_free_form or text.lstrip().startswith(("[", "{"))) and not _SECRET.search(path[-1]):
        with suppress(ValueError):
            value = json.loads(text)
    for key in reversed(path):
        value = {key: value}
    return dict(value)


def _overlaid(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _overlaid(merged[key], value) if both_tables else value
    return merged
