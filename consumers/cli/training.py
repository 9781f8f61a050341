"""`train` and `merge`: making model files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stream_nb import model_file, terminal
from stream_nb.core import Model
from stream_nb.encoder import new_model
from stream_nb.errors import StreamNBError
from stream_nb.files import locked
from stream_nb.inputs.files.batches import ReadSummary, examples
from stream_nb.inputs.settings import FileOptions
from stream_nb.labels import check_distinct, warn_of_unused_names
from stream_nb.models import load_model, merge_into
from stream_nb.settings import ModelSettings

_CLASSES_SHOWN = 20


def train(
    paths: Sequence[str],
    options: FileOptions,
    target: Path,
    overrides: Mapping[str, Any],
    update: bool,
) -> dict[str, Any]:
    """Learn files into a model file, and return a summary of the input and of the model."""
    overrides, summary = {**overrides, **options.model_overrides()}, ReadSummary()
    with locked(target):
        if update:
            model = load_model(target, overrides)
        else:
            check_new(target, "add to it with --update, or remove it")
            model = new_model(ModelSettings.of(**overrides))
        for batch in examples(paths, options, model, "Learning", summary):
            model.learn(batch.contents, batch.labels)
        model_file.save(model, target)
    warn_of_unused_names(model.settings, model.classes)
    learned = summary.classes.total()
    terminal.note(
        f"learned {terminal.counted(learned, 'example')}; {describe_saved(model, target)}"
    )
    held = {"file": str(target), "classes": model.class_counts, "features": model.n_features}
    return {"input": summary.as_json(), "learned": learned, "model": held}


def merge(paths: Sequence[Path], target: Path) -> None:
    check_new(target, "remove it, or name another file")
    merged = model_file.load(paths[0])
    for path in paths[1:]:
        merge_into(merged, model_file.load(path))
    check_distinct(merged.classes)
    model_file.save(merged, target)
    terminal.note(describe_saved(merged, target))


def check_new(target: Path, remedy: str) -> None:
    if target.exists():
        raise StreamNBError(f"{target} exists; {remedy}")


def describe_saved(model: Model, target: Path) -> str:
    counts = model.class_counts
    classes = ", ".join(f"{count:,} {label}" for label, count in counts.items())
    if len(counts) > _CLASSES_SHOWN:
        classes = f"{sum(counts.values()):,} examples of {len(counts):,} classes"
    return f"{target} holds {classes or 'no examples'} and {model.n_features:,} features"
