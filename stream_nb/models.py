"""Loading a model, overriding its settings, and merging models, for the library and the CLI."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stream_nb import model_file
from stream_nb.core import Model
from stream_nb.errors import SettingsError
from stream_nb.labels import check_class_limit, check_distinct
from stream_nb.settings import DECISION_SETTINGS


def load_model(path: Path, overrides: Mapping[str, Any]) -> Model:
    """Load a model file and apply `overrides`, which may change only the `DECISION_SETTINGS`."""
    model = model_file.load(path)
    check_distinct(model.classes, str)
    if model.settings.encoder and overrides.get("encoder"):
        # Let the override give a new location for the encoder, but keep the hash it must match.
        moved = {"encoder": overrides["encoder"], "encoder_sha256": model.settings.encoder_sha256}
        model.set_decisions(model.settings.changed(moved))
    return with_decisions(model, overrides, str(path))


def with_decisions(model: Model, overrides: Mapping[str, Any], name: str) -> Model:
    if overrides:
        wanted = model.settings.changed(overrides)
        changes = model.settings.differences(wanted)
        if fixed := [f"{key} {changes[key]}" for key in changes if key not in DECISION_SETTINGS]:
            raise SettingsError(
                f"{name} was counted with other settings ({', '.join(fixed)}); train a new model"
            )
        model.set_decisions(wanted)
    return model


def merge_into(model: Model, other: Model) -> None:
    differences = model.settings.differences(other.settings)
    differences.pop("text_fields", None)  # the names of text fields do not affect the counts
    if differences:
        listed = ", ".join(f"{name} {change}" for name, change in differences.items())
        raise SettingsError(f"cannot merge models whose settings differ: {listed}")
    check_class_limit(model.classes + other.classes, model.settings)
    model.merge(other)
