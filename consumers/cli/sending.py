"""`send`: publishing files to the messages and feedback topics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Literal

from consumers.brokers.base import Broker, Outgoing, if_allowed
from consumers.journal import Progress, last_progress
from consumers.settings import Settings
from stream_nb import terminal
from stream_nb.errors import BadRecord
from stream_nb.inputs.files.batches import ReadSummary, batches
from stream_nb.inputs.files.rows import BadRow, Row
from stream_nb.inputs.records.feedback import Feedback, marks_in, read_feedback
from stream_nb.inputs.records.messages import read_message
from stream_nb.inputs.records.writing import MAX_RAW_BYTES, feedback_record, message_record
from stream_nb.inputs.settings import FileOptions, InputSettings, Remembered
from stream_nb.labels import fold_label
from stream_nb.settings import NEWEST_TOKENIZER

_MAX_IDS_REMEMBERED = 500_000

_Topic = Literal["messages", "feedback"]


def send(
    broker: Broker,
    settings: Settings,
    role: _Topic,
    paths: Sequence[str],
    options: FileOptions,
    marks: Mapping[str, object],
) -> Iterator[int]:
    """Publish files, and yield how many records each commit held.

    Records are keyed by id, so those with the same id stay in order. `marks` are fields, such as
    `by`, to set on every feedback record. They override a row's own values.
    """
    broker.ensure_topics(settings.topics.specs(role))
    marks = marks_in(dict(marks))
    topic, model = settings.topics.by_role[role], _remembered(broker, settings)
    summary = ReadSummary()
    rows = batches(paths, options.for_model(model), role, "Sending", summary=summary)

    def record(row: Row) -> bytes:
        if role == "messages":
            return message_record(row.id, row.content or "", row.raw, settings.input)
        if row.label is not None:
            summary.classes[fold_label(row.label)] += 1
        fields = row.id, row.label, row.content, row.ts_ms, row.source
        return feedback_record(Feedback(*fields, **{**(row.marks or {}), **marks}))

    with closing(broker.writer()) as writer:
        for batch in _noting_reused_ids(rows) if role == "feedback" else rows:
            keys: list[bytes | None] = []
            values = []
            for row in batch:
                if isinstance(row, Row):
                    keys.append(row.id.encode() if row.id else None)
                    values.append(record(row))
                elif _will_be_dead_letter(row, role, settings.input.for_model(model)):
                    keys.append(None)
                    values.append(row.raw or b"")
            writer.commit([Outgoing(topic, values, keys)])
            yield len(values)


def _remembered(broker: Broker, settings: Settings) -> Remembered:
    """Find which fields the pipeline's model reads, so that the same ones are read from files."""
    progress = Progress()
    with if_allowed():  # a producer need not have the right to read the journal
        progress = last_progress(broker, settings.topics.journal)
    if progress == Progress():  # no model is known, and a new one gets the newest tokenizer
        progress = Progress(tokenizer=settings.model.get("tokenizer", NEWEST_TOKENIZER))
    named = settings.model.keys() & {"text_fields", "facts"}
    return progress.model_copy(update={key: settings.model[key] for key in named})


def _noting_reused_ids(rows: Iterable[list[Row | BadRow]]) -> Iterator[list[Row | BadRow]]:
    """Pass rows through, and at the end warn if any gave an earlier row's id to another text."""
    texts: dict[int, int] = {}  # the hash of a text, by the hash of its id
    reused = 0
    for batch in rows:
        for row in batch:
            if isinstance(row, Row) and row.id and type(row.content) is str and not row.source:
                id, text = hash(row.id), hash(row.content)
                if id in texts:
                    reused += texts[id] != text
                elif len(texts) < _MAX_IDS_REMEMBERED:
                    texts[id] = text
        yield batch
    if reused:
        terminal.note(
            f"{reused:,} rows have the id of an earlier one with another text. An id counts once: "
            "if they are different messages, send them with other ids or with none"
        )


def _will_be_dead_letter(row: BadRow, role: _Topic, settings: InputSettings) -> bool:
    """Tell whether the pipeline would also refuse this bad row. If not, `send` leaves it out."""
    if row.raw is None or len(row.raw) > MAX_RAW_BYTES:
        return False
    try:
        (read_message if role == "messages" else read_feedback)(row.raw, settings)
    except BadRecord:
        return True
    return False
