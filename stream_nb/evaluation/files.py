"""`evaluate`: an evaluation on labelled files."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap
from operator import ne
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import orjson

from stream_nb.content import Document
from stream_nb.core import Model
from stream_nb.encoder import new_model
from stream_nb.errors import SettingsError
from stream_nb.evaluation.baseline import RiverModel
from stream_nb.evaluation.run import (
    Batch,
    Classifier,
    Evaluation,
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

_SORTED_BELOW = 1 / 3  # of the changes of label that the same examples would have if shuffled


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
    """`against` has a name, and settings or None for river. With `twice` it can be run again."""
    makers: list[tuple[str, Callable[[], Classifier]]] = [
        ("ours", partial(method.make_model, overrides))
    ]
    model = method.make_model(overrides)
    notes: list[str] = []
    facts: dict[str, Any] = {}
    compared = [model.settings]
    if against:
        name, other = against
        if other is None and method.model:
            raise SettingsError("river cannot use a model file; compare without --model")
        makers.append((name, RiverModel if other is None else partial(method.make_model, other)))
        if other is not None:
            theirs = method.make_model(other).settings
            compared.append(theirs)
            notes += _notes_on_changes(name, model.settings.differences(theirs))

    with ExitStack() as stack:
        spooled = twice or method.folds
        title = "Reading" if spooled else "Evaluating"
        read = _read(paths, options, model, title, compared, facts)
        stack.callback(read.close)
        if not (method.model or method.folds):
            read = _noting_sorted(read, notes)
        spool = Spool(read, stack.enter_context(TemporaryFile())) if spooled else None
        folds = Folds(spool, method.folds) if spool and method.folds else None

        def batches() -> Iterable[Batch]:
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
            explainer=partial(schedule, makers[0][1]),
            in_order=not folds,
            notes=notes,
            facts=facts,
        )


def _notes_on_changes(name: str, changes: Mapping[str, str]) -> Iterator[str]:
    applied = {key: change for key, change in changes.items() if key not in ("labels", "aliases")}
    if applied != changes:
        yield "Both candidates take our labels and aliases, which decide what is true."
    yield changes_note(name, applied)


def _read(
    paths: Sequence[str],
    options: FileOptions,
    model: Model,
    title: str,
    compared: list[ModelSettings],
    facts: dict[str, Any],
) -> Generator[Batch, None, None]:
    summary = ReadSummary()
    for rows, contents, labels in examples(paths, options, model, title, summary):
        if rows:
            yield Batch(contents, labels, [row.ts_ms for row in rows], [row.id for row in rows])
    facts["input"] = summary.as_json()
    for settings in compared:
        warn_of_unused_names(settings, {*model.classes, *summary.classes})


def _noting_sorted(batches: Iterable[Batch], notes: list[str]) -> Generator[Batch, None, None]:
    """A model that learns as it goes can do well on a sorted file by repeating the last label."""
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
    """Examples in a temporary file, so that even standard input can be gone through again."""

    def __init__(self, batches: Iterable[Batch], file: IO[bytes]) -> None:
        self._file, self.size = file, 0
        for batch in batches:
            file.write(orjson.dumps(batch, list) + b"\n")
            self.size += len(batch.contents)

    def __iter__(self) -> Iterator[Batch]:
        at = 0  # our own, since several passes may be under way
        while True:
            self._file.seek(at)
            if not (line := self._file.readline()):
                return
            at += len(line)
            contents, *columns = orjson.loads(line)
            yield Batch([c if type(c) is str else Document(*c) for c in contents], *columns)
