"""`evaluate`: an evaluation on labelled files."""

import pickle
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap
from operator import ne
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from stream_nb.core import Model
from stream_nb.encoder import new_model
from stream_nb.errors import SettingsError
from stream_nb.evaluation.baseline import RiverModel
from stream_nb.evaluation.repeats import Repeats, Watched
from stream_nb.evaluation.run import (
    Classifier,
    Evaluation,
    MessageBatch,
    Schedule,
    changes_note,
    with_progress,
)
from stream_nb.evaluation.schedules import CrossValidated, Delay, Delayed, Folds, Immediate
from stream_nb.inputs.files.batches import ReadSummary, examples
from stream_nb.inputs.settings import FileOptions
from stream_nb.labels import Label, warn_of_unused_names
from stream_nb.models import load_model
from stream_nb.settings import ModelSettings

Overrides = Mapping[str, Any]  # model settings

# A file counts as sorted if (label changes between rows) / (changes if shuffled) is below this.
_SORTED_BELOW = 1 / 3


@dataclass(frozen=True)
class Method:
    """How to evaluate on files. With no field set, each example is tested and then learned."""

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

    def make_model(self, overrides: Overrides) -> Model:
        if self.model is None:
            return new_model(ModelSettings.of(**overrides))
        return load_model(self.model, overrides)


@contextmanager
def evaluation_of_files(
    paths: Sequence[str],
    options: FileOptions,
    overrides: Overrides,
    method: Method,
    against: tuple[str, Overrides | None] | None = None,
    twice: bool = False,
) -> Iterator[Evaluation]:
    """Prepare an evaluation of labelled files. Only with `twice` can it be run a second time.

    `against` is (name, settings) of a model to compare with. Settings of None mean river's model.
    """
    model = method.make_model(overrides)
    repeats, make_ours = Repeats(), partial(method.make_model, overrides)
    makers: list[tuple[str, Callable[[], Classifier]]] = [
        ("ours", lambda: Watched(make_ours(), repeats))
    ]
    compared = [model.settings]
    notes: list[str] = []
    if against and against[1] is not None:
        name, make = against[0], partial(method.make_model, against[1])
        makers.append((name, make))
        compared.append(make().settings)
        notes += _notes_on_changes(name, model.settings.differences(compared[1]))
    elif against and method.model:
        raise SettingsError("river cannot use a model file; compare without --model")
    elif against:
        makers.append((against[0], RiverModel))
    spooled, summary = twice or method.folds, ReadSummary()
    facts: dict[str, Any] = {}

    def read_files() -> Generator[MessageBatch]:
        title = "Reading" if spooled else "Evaluating"
        for rows, contents, labels in examples(paths, options, model, title, summary):
            if rows:
                yield MessageBatch(
                    contents, labels, [row.ts_ms for row in rows], [row.id for row in rows]
                )
        facts["input"] = summary.as_json()
        for settings in compared:
            warn_of_unused_names(settings, {*model.classes, *summary.classes})

    with ExitStack() as stack:
        read: Iterable[MessageBatch] = stack.enter_context(closing(read_files()))
        if not (method.model or method.folds):
            read = _noting_sorted(read, notes)
        spool = Spool(read, stack.enter_context(TemporaryFile())) if spooled else None
        folds = Folds(spool, method.folds) if spool and method.folds else None

        def batches() -> Iterable[MessageBatch]:
            if spool is None:
                return read
            return with_progress(folds.held_out() if folds else spool, spool.size)

        def schedule(make: Callable[[], Classifier]) -> Schedule:
            if folds:
                return CrossValidated(make, folds)
            if method.delay:
                return Delayed(make(), method.delay)
            return Schedule(make()) if method.model else Immediate(make())

        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        yield Evaluation(
            title=f"{'standard input' if paths[0] == '-' else Path(paths[0]).name}{more}: {method}",
            batches=batches,
            candidates=[(name, partial(schedule, maker)) for name, maker in makers],
            explainer=partial(schedule, make_ours),
            in_order=not folds,
            notes=notes,
            notes_on=lambda metrics: repeats.notes(metrics.judged),
            facts=facts,
            repeats=repeats,
        )


def _notes_on_changes(name: str, changes: Mapping[str, str]) -> Iterator[str]:
    applied = {key: change for key, change in changes.items() if key not in ("labels", "aliases")}
    if applied != changes:
        yield "Both candidates take our labels and aliases, which decide what is true."
    yield changes_note(name, applied)


def _noting_sorted(batches: Iterable[MessageBatch], notes: list[str]) -> Iterator[MessageBatch]:
    """Pass batches on, and add a note if they are sorted by label, which inflates accuracy."""
    sizes: Counter[Label | None] = Counter()
    changes = 0
    last: list[Label | None] = []
    for batch in batches:
        sizes.update(batch.truths)
        changes += sum(starmap(ne, pairwise([*last, *batch.truths])))
        last = [batch.truths[-1]]
        yield batch
    total = sizes.total()
    if_shuffled = total - sum(size * size for size in sizes.values()) / max(total, 1)
    if changes < _SORTED_BELOW * if_shuffled - 1:
        notes.append(
            "The examples are sorted by label, or come in long runs of one, so testing them in "
            "order says little about accuracy on a mixed stream. Use --folds 10."
        )


class Spool:
    """Keeps batches in a private temporary file, so that even standard input can be read again."""

    def __init__(self, batches: Iterable[MessageBatch], file: IO[bytes]) -> None:
        self._file, self.size = file, 0
        self._starts = []
        for batch in batches:
            self._starts.append(file.tell())
            pickle.dump(batch, file)
            self.size += len(batch.contents)

    def __iter__(self) -> Iterator[MessageBatch]:
        for start in self._starts:
            self._file.seek(start)  # another pass may have moved the file's position
            yield pickle.load(self._file)
