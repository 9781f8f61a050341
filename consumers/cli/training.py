"""`train` and `merge`: making model files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stream_nb import model_file, terminal
from stream_nb.classifier import TextClassifier
from stream_nb.core.model import Model
from stream_nb.core.steps import LEARN
from stream_nb.errors import SettingsError, StreamNBError
from stream_nb.inputs.files.batches import examples
from stream_nb.inputs.settings import FileOptions
from stream_nb.labels import check_distinct, warn_of_unused_names
from stream_nb.settings import DECISION_SETTINGS, ModelSettings


def train(
    paths: Sequence[str], options: FileOptions, target: Path, said: Mapping[str, Any], update: bool
) -> None:
    if update:
        model = load_model(target, said)
    else:
        check_new(target, "add to it with --update, or remove it")
        model = Model(ModelSettings.of(**said))
    learned = 0
    for batch in examples(paths, options, model, "Learning"):
        model.run(batch.contents, LEARN, batch.labels)
        learned += len(batch.labels)
    model_file.save(model, target)
    warn_of_unused_names(model.settings, model.classes)
    terminal.note(f"learned {learned:,} examples; {describe_saved(model, target)}")


def merge(paths: Sequence[Path], target: Path) -> None:
    check_new(target, "remove it, or name another file")
    merged = TextClassifier.load(paths[0])
    for path in paths[1:]:
        merged.merge(TextClassifier.load(path))
    check_distinct(merged.classes)
    merged.save(target)
    terminal.note(describe_saved(merged.model, target))


def load_model(path: Path, said: Mapping[str, Any]) -> Model:
    """A model file, with any decision settings that were said. Others must be the file's own."""
    model = model_file.load(path)
    check_distinct(model.classes, str)
    return with_decisions(model, said, str(path))


def with_decisions(model: Model, said: Mapping[str, Any], name: str) -> Model:
    if said:
        wanted = model.settings.changed(said)
        changes = model.settings.differences(wanted)
        if fixed := [f"{key} {changes[key]}" for key in changes if key not in DECISION_SETTINGS]:
            raise SettingsError(
                f"{name} was counted with other settings ({', '.join(fixed)}); train a new model"
            )
        model.set_decisions(wanted)
    return model


def check_new(target: Path, remedy: str) -> None:
    if target.exists():
        raise StreamNBError(f"{target} exists; {remedy}")
    if not target.parent.is_dir():
        raise StreamNBError(f"there is no folder {target.parent} to write {target.name} in")


def describe_saved(model: Model, target: Path) -> str:
    classes = ", ".join(f"{count:,} {label}" for label, count in model.class_counts.items())
    return f"{target} holds {classes or 'no examples'} and {model.arrays.counts.size:,} features"
