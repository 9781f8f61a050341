"""The settings that define a model. They travel in its file and in the journal."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from stream_nb import wordlists
from stream_nb.errors import SettingsError
from stream_nb.labels import fold_label

Probability = Annotated[float, Field(ge=0, le=1)]
Rating = Annotated[float, Field(ge=-100, le=100)]

MAX_SETTINGS_BYTES = 800_000  # so that they fit in one journal entry

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "textbook": dict.fromkeys(
        ["weighted", "binary", "negation", "lexicon", "pairs", "char_grams"], False
    ),
}

# These act on scores or on incoming labels, so they can change without retraining.
DECISION_SETTINGS = {"priors", "min_confidence", "thresholds", "labels", "aliases", "max_classes"}
DECISION_SETTINGS |= {"starter", "text_fields", "facts", "encode_below", "renamed", "spam_classes"}
DECISION_SETTINGS |= {"precision"}

# The default share of confident answers that a teacher, such as a language model, double-checks.
SPOT_CHECKS = 0.05
NEWEST_TOKENIZER = 3
# Choosing a preset resets every setting except these. A model must keep its own values for these,
# even if a later release has other defaults.
_OUTSIDE_PRESETS = ("tokenizer", "max_classes", "text_fields", "facts", "renamed")
# These pin an encoder's name to exact files. A new model fills them in if they are not given.
_ENCODER_PINS = ("encoder_revision", "encoder_sha256")


class ModelSettings(BaseModel):
    """A model's settings; see docs/settings.md. Word lists are held as words, never as paths."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tokenizer: Annotated[int, Field(ge=1)] = NEWEST_TOKENIZER
    weighted: bool = True
    alpha: Annotated[float, Field(ge=1e-10, le=1e6)] = 1.0
    binary: bool = True
    negation: bool = True
    pairs: bool = True
    char_grams: bool = True
    lexicon: Annotated[dict[str, Rating], Field(default_factory=wordlists.vader_lexicon)]
    stop_words: tuple[str, ...] = ()
    stemming: str | None = None
    drop_urls: bool = False
    drop_handles: bool = False
    drop_punctuation: bool = False
    max_features: Annotated[int, Field(ge=10, le=2**31)] = 5_000_000
    encoder: str | None = None
    encoder_prompt: str | None = None
    encoder_revision: str | None = None
    encoder_sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None

    text_fields: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    starter: Literal["sentiment"] | None = None
    max_classes: Annotated[int, Field(ge=2, le=10_000)] = 1000
    priors: Literal["learned", "equal"] | dict[str, Annotated[float, Field(gt=0)]] = "learned"
    min_confidence: Probability = 0.0
    precision: Annotated[float, Field(ge=0.5, lt=1)] | None = None
    encode_below: Literal["auto"] | Probability = "auto"
    thresholds: dict[str, Probability] = {}
    labels: tuple[str, ...] = ()
    spam_classes: tuple[str, ...] = ("spam", "junk", "phishing")
    aliases: dict[str, Annotated[str, BeforeValidator(str)]] = {}
    # Set by the `relabel` command. Maps `fold_label(old name)` to the new name, or "" if dropped.
    renamed: dict[str, str] = {}

    @classmethod
    def of(cls, preset: str = "default", **settings: Any) -> Self:
        """Return a preset's settings, overridden by any given in `settings`."""
        if preset not in PRESETS:
            raise SettingsError(f"unknown preset {preset!r}; expected {' or '.join(PRESETS)}")
        try:
            return cls(**PRESETS[preset] | settings)
        except ValidationError as error:
            raise SettingsError(describe(error)) from None

    def changed(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy with `overrides` applied. A `preset` among them resets most settings."""
        kept = _OUTSIDE_PRESETS if "preset" in overrides else type(self).model_fields
        old = {name: getattr(self, name) for name in kept if name not in _ENCODER_PINS}
        if (old | dict(overrides)).get("encoder") == self.encoder:
            old |= {name: getattr(self, name) for name in _ENCODER_PINS}
        if (old | dict(overrides)).get("encoder_prompt") != self.encoder_prompt:
            old.pop("encoder_sha256", None)  # this hash depends on the prompt, which has changed
        return self.of(**old | dict(overrides))

    def differences(self, other: Self) -> dict[str, str]:
        """Describe each setting that `other` changes, as "old -> new"."""
        return {
            name: f"{_brief(value)} -> {_brief(getattr(other, name))}"
            for name, value in self
            if value != getattr(other, name)
            and (name not in _ENCODER_PINS or (value and getattr(other, name)))
        }

    @property
    def decided_labels(self) -> list[str]:
        """The labels that have a threshold or a fixed prior."""
        return [*self.thresholds, *(self.priors if isinstance(self.priors, dict) else [])]

    def following[T](
        self, table: Mapping[str, T], add: Callable[[T, T], T] | None = None
    ) -> dict[str, T]:
        """Key `table` by `fold_label`, and copy each renamed class's value to its new name.

        If the new name already has a value it keeps it, unless `add` is given to combine the two.

        >>> ModelSettings(renamed={"bills": "billing"}).following({"Bills": 0.9})
        {'bills': 0.9, 'billing': 0.9}
        """
        values = {fold_label(name): value for name, value in table.items()}
        for old in sorted(values.keys() & self.renamed.keys()):
            if (new := fold_label(self.renamed[old])) and (add or new not in values):
                values[new] = (
                    add(values[new], values[old]) if add and new in values else values[old]
                )
        return values

    def counts_alike(self, other: Self) -> bool:
        return self.differences(other).keys() <= DECISION_SETTINGS

    @field_validator("tokenizer")
    @classmethod
    def _tokenizer(cls, version: int) -> int:
        if version > NEWEST_TOKENIZER:
            raise ValueError(f"the newest here is {NEWEST_TOKENIZER}: upgrade stream-nb")
        return version

    @field_validator("lexicon", mode="before")
    @classmethod
    def _lexicon(cls, value: Any) -> Any:
        return _word_list(value, wordlists.vader_lexicon, wordlists.read_lexicon) or {}

    @field_validator("stop_words", mode="before")
    @classmethod
    def _stop_words(cls, value: Any) -> Any:
        words = _word_list(value, wordlists.ENGLISH_STOP_WORDS.split, wordlists.read_stop_words)
        return sorted(words) if isinstance(words, set | frozenset) else words or ()

    @field_validator("labels", "aliases", "thresholds", "priors", "spam_classes", mode="before")
    @classmethod
    def _labels_as_text(cls, value: Any) -> Any:
        """Convert labels to strings, so that a program can pass int and bool labels."""
        if isinstance(value, Mapping):
            return {str(label): of_it for label, of_it in value.items()}
        return list(map(str, value)) if isinstance(value, list | tuple) else value

    @field_validator("text_fields", "facts", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        """Accept one name in place of a list, and numbers, which can name a DataFrame's columns."""
        names = [value] if isinstance(value, str | int) else () if value is None else value
        return list(map(str, names)) if isinstance(names, list | tuple) else names

    @field_validator("encoder", mode="before")
    @classmethod
    def _encoder(cls, value: Any) -> Any:
        """Make a folder's path absolute, so that it is found from any working directory."""
        if value and isinstance(value, str | Path) and Path(value).expanduser().is_dir():
            return str(Path(value).expanduser().absolute())
        return str(value) if isinstance(value, Path) else value or None

    @field_validator("stemming", mode="before")
    @classmethod
    def _stemming(cls, value: Any) -> Any:
        if not value:
            return None
        import Stemmer

        language = "english" if value is True else value
        if language not in Stemmer.algorithms():
            raise ValueError(f"expected true or one of {', '.join(Stemmer.algorithms())}")
        return language

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        allowed = {fold_label(label) for label in self.labels}
        named = [*self.decided_labels, *self.aliases.values()]
        if allowed and (strays := [name for name in named if fold_label(name) not in allowed]):
            raise ValueError(f"{strays[0]!r} is not one of the labels {list(self.labels)}")
        if self.starter and not (self.weighted and self.lexicon):
            raise ValueError("the starter needs a weighted model with a lexicon")
        answers = {"negative", "neutral", "positive"} & {*allowed, *map(fold_label, self.aliases)}
        if self.starter and allowed and len(answers) < 2:
            raise ValueError(
                "the starter answers negative, neutral or positive: name at least two of them in "
                "labels, or give them aliases"
            )
        if (self.encoder or self.precision) and not self.weighted:
            name = "an encoder" if self.encoder else "precision"
            raise ValueError(f"{name} needs a weighted model, which the textbook preset is not")
        if len(self.model_dump_json().encode()) > MAX_SETTINGS_BYTES:
            raise ValueError(f"the word lists are too long: at most {MAX_SETTINGS_BYTES} bytes")
        return self


def _as_stored(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    if any(isinstance(stored.get(name), str) for name in ("lexicon", "stop_words")):
        raise ValueError("a stored word list names a file")
    return {"tokenizer": 1} | stored  # format 1 files store no tokenizer version


# Settings from a model file or a journal. Word lists given as paths are refused, not read.
StoredSettings = Annotated[ModelSettings, BeforeValidator(_as_stored)]


def describe(error: ValidationError, prefix: str = "") -> str:
    """Describe a validation error on one line, naming each key and never showing its value."""
    problems = []
    for problem in error.errors():
        key = prefix + ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown setting {key!r}")
        else:
            problems.append(f"{key}: {reason}" if key else reason)
    return "; ".join(problems)


def _word_list(value: Any, built_in: Callable[[], Any], read: Callable[[Path], Any]) -> Any:
    if value is True:
        return built_in()
    if not isinstance(value, str | Path):
        return value
    try:
        return read(Path(value))
    except OSError as error:
        raise ValueError(f"cannot read {value}: {error.strerror}") from None


def _brief(value: Any) -> str:
    if isinstance(value, dict | tuple) and len(value) > 12:
        return f"{len(value)} entries"
    return json.dumps(value, ensure_ascii=False)
