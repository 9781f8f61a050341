"""`predict`: one label record for each input, in order."""

import logging
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from consumers.fields import with_fields
from consumers.settings import Settings
from stream_nb import terminal
from stream_nb.content import text_of
from stream_nb.core import Model
from stream_nb.errors import StreamNBError
from stream_nb.inputs.files.batches import batches
from stream_nb.inputs.files.rows import BadRow, Row
from stream_nb.inputs.settings import FileOptions
from stream_nb.label_records import labelled, unlabelled
from stream_nb.labels import warn_of_unused_names
from stream_nb.models import load_model, with_decisions
from stream_nb.settings import DECISION_SETTINGS

if TYPE_CHECKING:
    from consumers.journal.state import JournalState

log = logging.getLogger(__name__)

Versions = Generator[tuple[Model, int | None]]

_RETRY_AFTER_S = 60


def model_versions(settings: Settings, path: Path | None) -> Versions:
    """Yield the newest model and its version, for ever: a file's model, or else the pipeline's."""
    if path is not None:
        yield from repeat((load_model(path, settings.model), None))
    overrides, adjusted = settings.model, None
    for state in _journal_states(settings):
        if state.model.settings is not adjusted:
            adjusted = with_decisions(state.model, overrides, "the pipeline's model").settings
            # Overrides outside `DECISION_SETTINGS` must equal the model's settings. Check them only
            # once, or a long-running `predict` would fail when the learner changes a setting.
            overrides = {key: overrides[key] for key in overrides.keys() & DECISION_SETTINGS}
        yield state.model, state.version


def _journal_states(settings: Settings) -> Iterator[JournalState]:
    """Yield the journal's newest state, for ever. If the broker is down, repeat the last one."""
    from consumers.brokers.base import Interrupted
    from consumers.journal import identity
    from consumers.journal.follower import Follower

    state = None
    while True:
        try:
            with settings.open_broker() as broker:
                if identity(broker, settings.topics.journal) is None:
                    raise StreamNBError(
                        f"{settings.broker} holds no model yet; name a model file with -m"
                    )
                with closing(Follower(broker, settings.topics, state)) as follower:
                    while True:
                        follower.catch_up()
                        yield (state := follower.state)
        except Interrupted as error:
            if state is None:
                raise
            log.warning("%s; answering with version %d meanwhile", error, state.version)
            retry = time.monotonic() + _RETRY_AFTER_S
            yield state
            while time.monotonic() < retry:
                yield state


def predict(
    paths: Sequence[str],
    options: FileOptions,
    versions: Versions,
    settings: Settings,
    as_json: bool,
) -> None:
    model, _ = next(versions)
    warn_of_unused_names(model.settings, model.classes)
    options = replace(options.for_model(model.settings), keep=settings.kept_fields)
    on_screen = sys.stdout.isatty()
    for batch in batches(
        paths, options, "messages", "Scoring", not on_screen, classes=len(model.classes)
    ):
        records = _records(batch, *next(versions), settings)
        if on_screen and not as_json:
            _show(batch, records)
        else:
            terminal.print_json_lines(records)


def _records(
    batch: list[Row | BadRow], model: Model, version: int | None, settings: Settings
) -> list[bytes]:
    rows = [row for row in batch if type(row) is Row]
    sources = [f"{row.file}:{row.line:d}" for row in rows]
    ids = [row.id or source for row, source in zip(rows, sources, strict=True)]
    results = model.score([row.content or "" for row in rows])
    records = labelled(results, ids, sources, version, settings.output.top)
    if names := settings.kept_fields:
        records = with_fields(records, (dict.fromkeys(names) | (row.kept or {}) for row in rows))
    if len(rows) < len(batch):
        for index, row in enumerate(batch):
            if isinstance(row, BadRow):
                source = f"{row.file}:{row.line:d}"
                records.insert(index, unlabelled(source, row.error.reason, version, source))
    return records


def _show(batch: list[Row | BadRow], records: list[bytes]) -> None:
    for row, record in zip(batch, map(orjson.loads, records), strict=True):
        label = record["label"] or f"({record['reason']})"
        confidence = "" if record["confidence"] is None else f"{record['confidence']:.0%}"
        text = text_of(row.content or "")[:70] if isinstance(row, Row) else row.error
        print(terminal.plain(f"{label:<16} {confidence:>4}  {text}"))
