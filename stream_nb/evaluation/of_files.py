"""`evaluate`: labelled files as a contest."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from stream_nb.core.model import Model
from stream_nb.errors import SettingsError
from stream_nb.evaluation.contest import (
    Batch,
    Classifier,
    Contest,
    ModelSide,
    changes_note,
    with_progress,
)
from stream_nb.evaluation.peer import RiverModel
from stream_nb.evaluation.schedules import CrossValidated, Delay, Delayed, Fixed, Folds, Immediate
from stream_nb.evaluation.spool import Spool
from stream_nb.inputs.files.batches import examples
from stream_nb.inputs.settings import FileOptions
from stream_nb.labels import warn_of_unused_names
from stream_nb.settings import ModelSettings

Said = Mapping[str, Any]  # model settings


@dataclass(frozen=True)
class Method:
    """With none of these, test-then-train."""

    delay: Delay | None = None
    model: Path | None = None
    folds: int | None = None

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.delay, self.model, self.folds)) > 1:
            raise SettingsError("give only one of --delay, --model and --folds")

    def __str__(self) -> str:
        if self.model:
            return f"the fixed model {self.model.name}"
        if self.folds:
            return f"{self.folds}-fold cross-validation"
        return "test-then-train" + (f", labels {self.delay} late" if self.delay else "")

    def new_model(self, said: Said) -> Model:
        if self.model is None:
            return Model(ModelSettings.of(**said))
        from consumers.cli.training import load_model

        return load_model(self.model, said)


@contextmanager
def contest_of_files(
    paths: Sequence[str],
    options: FileOptions,
    said: Said,
    method: Method,
    against: tuple[str, Said | None] | None = None,
    twice: bool = False,
) -> Iterator[Contest]:
    """`against` has a name, and settings or None for river. With `twice` it can be run again."""
    makers: list[tuple[str, Callable[[], Classifier]]] = [("ours", partial(method.new_model, said))]
    model = method.new_model(said)
    notes: list[str] = []
    compared = [model.settings]
    if against:
        name, other = against
        if other is None and method.model:
            raise SettingsError("river cannot use a model file; compare without --model")
        makers.append((name, RiverModel if other is None else partial(method.new_model, other)))
        if other is not None:
            theirs = method.new_model(other).settings
            compared.append(theirs)
            notes += _notes_on_changes(name, model.settings.differences(theirs))

    with ExitStack() as stack:
        spooled = twice or method.folds
        read = _read(paths, options, model, "Reading" if spooled else "Evaluating", compared)
        spool = Spool(read, stack.enter_context(TemporaryFile())) if spooled else None
        folds = Folds(spool, method.folds) if spool and method.folds else None

        def batches() -> Iterable[Batch]:
            if spool is None:
                return read
            return with_progress(folds.held_out() if folds else spool, spool.size)

        def side(new_model: Callable[[], Classifier]) -> ModelSide:
            if folds:
                return CrossValidated(new_model, folds)
            if method.delay:
                return Delayed(new_model(), method.delay)
            return Fixed(new_model()) if method.model else Immediate(new_model())

        stack.callback(read.close)
        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        yield Contest(
            title=f"{'standard input' if paths[0] == '-' else Path(paths[0]).name}{more}: {method}",
            batches=batches,
            sides=[(name, partial(side, maker)) for name, maker in makers],
            explainer=partial(side, makers[0][1]),
            in_order=not folds,
            notes=notes,
        )


def _notes_on_changes(name: str, changes: Mapping[str, str]) -> Iterator[str]:
    applied = {key: change for key, change in changes.items() if key not in ("labels", "aliases")}
    if applied != changes:
        yield "Both sides take our labels and aliases, which decide what is true."
    yield changes_note(name, applied)


def _read(
    paths: Sequence[str],
    options: FileOptions,
    model: Model,
    title: str,
    compared: list[ModelSettings],
) -> Generator[Batch, None, None]:
    classes = set(model.classes)
    for rows, contents, labels in examples(paths, options, model, title):
        classes.update(labels)
        if rows:
            yield Batch(contents, labels, [row.ts_ms for row in rows], [row.id for row in rows])
    for settings in compared:
        warn_of_unused_names(settings, classes)
