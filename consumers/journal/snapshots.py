"""Snapshots: a model file's bytes in chunks, written in one transaction.

A snapshot saves a new process from reading the whole journal. Each chunk's header describes its
snapshot, and its key is its number, so the topic's last record is enough to find the newest.
"""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel, NonNegativeInt, PositiveInt, model_validator

from consumers.brokers.base import Broker, Outgoing, OutOfRange, Record
from consumers.brokers.ranges import read_between
from consumers.journal.entries import Progress, migrated
from consumers.journal.state import JournalState
from consumers.times import now_ms
from stream_nb import model_file
from stream_nb.errors import ModelFileError

log = logging.getLogger(__name__)

FORMAT = 2
CHUNK_BYTES = 900_000
HEADER = "stream-nb.snapshot"


class Manifest(BaseModel):
    """The journal and version that a snapshot was taken from. Each chunk has it in a header."""

    format: int
    journal_id: str
    version: PositiveInt
    journal_offset: NonNegativeInt
    created_ms: int
    size: PositiveInt
    chunks: PositiveInt
    progress: Progress

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("format") == 1:
            fields["progress"] = migrated({"format": 1, "type": "progress"} | fields["progress"])
        return fields


class Snapshot(NamedTuple):
    manifest: Manifest
    offset: int  # the offset of its first chunk

    @property
    def name(self) -> str:
        return f"the snapshot of version {self.manifest.version}"


def outgoing(state: JournalState, topic: str) -> Outgoing:
    data = model_file.to_bytes(state.model)
    chunks = [data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)]
    manifest = Manifest(
        format=FORMAT,
        journal_id=state.journal_id,
        version=state.version,
        journal_offset=state.offset,
        created_ms=now_ms(),
        size=len(data),
        chunks=len(chunks),
        progress=state.progress,
    )
    keys = [b"%d" % index for index in range(len(chunks))]
    return Outgoing(topic, chunks, keys, [(HEADER, manifest.model_dump_json().encode())])


def newest_first(broker: Broker, topic: str, *, stable: bool = True) -> Iterator[Snapshot]:
    """Yield the complete snapshots. With `stable=False`, wait for one still being committed."""
    first = broker.starts(topic).get((topic, 0), 0)
    end = broker.ends(topic, stable=stable).get((topic, 0), 0)
    window = 2  # the last chunk, and its transaction's marker
    while end > first:
        start = max(first, end - window)
        try:
            batches = list(read_between(broker, {(topic, 0): start}, {(topic, 0): end}))
        except OutOfRange:  # the learner has just deleted the older snapshots
            return
        end, window = start, window if batches else min(2 * window, 64)
        if batches:
            last = batches[-1][-1]
            snapshot = _described_by(last)
            end = snapshot.offset if snapshot else last.offset
            if snapshot and snapshot.offset >= first:
                yield snapshot


def _described_by(chunk: Record) -> Snapshot | None:
    try:
        manifest = Manifest.model_validate_json(dict(chunk.headers or ())[HEADER] or b"")
        return Snapshot(manifest, chunk.offset - abs(int(chunk.key or b"")))
    except KeyError, TypeError, ValueError:
        log.warning("passing over %s, which is not part of a snapshot we can read", chunk.source)
        return None


def load(broker: Broker, topic: str, snapshot: Snapshot) -> JournalState:
    manifest = snapshot.manifest
    if manifest.format > FORMAT:
        raise ModelFileError(
            f"{snapshot.name} has format {manifest.format}, newer than {FORMAT}: upgrade stream-nb"
        )
    end = min(snapshot.offset + manifest.chunks, broker.ends(topic, stable=True)[topic, 0])
    batches = read_between(broker, {(topic, 0): snapshot.offset}, {(topic, 0): end})
    data = b"".join([chunk.value or b"" for chunks in batches for chunk in chunks])
    state = JournalState(model_file.from_bytes(data, snapshot.name, fits_itself=False))
    state.version, state.offset = manifest.version, manifest.journal_offset
    state.journal_id, state.progress = manifest.journal_id, manifest.progress
    return state


def delete_old(broker: Broker, topic: str, kept: int) -> None:
    # `stable=False` waits for our newest snapshot, which Kafka may briefly show as uncommitted.
    newest = list(islice(newest_first(broker, topic, stable=False), kept))
    if len(newest) == kept:
        broker.delete_before((topic, 0), newest[-1].offset)
