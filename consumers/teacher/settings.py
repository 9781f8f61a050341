"""The `[teacher]` table of the settings."""

from typing import Annotated, Any, Self

from pydantic import Field, HttpUrl, NonNegativeInt, SecretStr, model_validator

from consumers.brokers.settings import SettingsTable
from consumers.times import Seconds
from stream_nb.labels import fold_label
from stream_nb.settings import SPOT_CHECKS, Probability

NAME = "teacher"  # the `by` field of the teacher's feedback and label records
NO_CLASS = "none of these"  # the teacher's answer when no class fits


class TeacherSettings(SettingsTable):
    """docs/guides/teacher.md describes each field. Without `url` there is no teacher."""

    url: HttpUrl | None = None
    model: str = ""
    api_key: SecretStr | None = None
    instructions: str = ""
    classes: dict[str, str] = Field(default_factory=dict)  # each class's description, by name
    options: dict[str, Any] = Field(default_factory=lambda: {"temperature": 0})
    calls_per_day: NonNegativeInt = 10_000
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    max_wait: Annotated[Seconds, Field(le=86400)] = 60
    spot_checks: Probability = SPOT_CHECKS
    topic: str  # where deferred messages wait for the teacher
    group: str

    @property
    def usage_topic(self) -> str:
        return f"{self.topic}.usage"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.url and not self.model:
            raise ValueError("give teacher.model, which is the model's name at teacher.url")
        if self.url and (self.url.username or self.url.password or self.url.query):
            raise ValueError("teacher.url takes no password or query; use teacher.api_key")
        names = [NO_CLASS, *map(fold_label, self.classes)]
        if len(self.classes) == 1 or len(set(names)) < len(names):
            raise ValueError(f"teacher.classes needs two or more names, apart from {NO_CLASS!r}")
        return self
