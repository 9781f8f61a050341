"""Backing up the journal's present state to one file, and starting a new journal from that file."""

import gzip
import sqlite3
import uuid
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import orjson

from consumers import journal
from consumers.brokers.base import Broker, Outgoing, OutOfRange
from consumers.journal import Base, Body, Configured, Entry, Erased, Kept, Progress, Renamed
from consumers.journal.entries import LeftOut, decode_one, in_commits
from consumers.journal.ledger import Ledger
from consumers.settings import Settings
from stream_nb.encoder import new_model
from stream_nb.errors import StreamNBError
from stream_nb.files import replacing
from stream_nb.fitted import Weights

FORMAT = 1
_TYPE = "stream-nb backup"


def back_up(broker: Broker, topic: str, path: Path) -> int:
    """Write a journal's state to a file, atomically, and return the model version."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as old:
            next(_read(old, path))  # raises unless it is a backup, so no other file is overwritten
    while True:
        with (
            suppress(journal.Compacted, OutOfRange),  # compacted while being read, so try again
            closing(sqlite3.connect("")) as db,
        ):
            version, bodies = _as_base(broker, topic, Ledger(db))
            with replacing(path, mode=0o600) as file, gzip.open(file, "wb", 1) as lines:
                lines.write(orjson.dumps({"type": _TYPE, "format": FORMAT}) + b"\n")
                for seq, body in enumerate(bodies, 1):
                    lines.write(journal.encode(Entry(seq, body)) + b"\n")
            return version


def _as_base(broker: Broker, topic: str, ledger: Ledger) -> tuple[int, Iterator[Body]]:
    """Return a version, and entries that rebuild its whole state.

    It is the newest version at which no request, such as a `relabel`, was half carried out.
    """
    for last, (version, progress) in journal.backwards(broker, topic):  # noqa: B007
        if isinstance(progress, Progress) and not progress.partial:
            break
    else:
        raise StreamNBError(f"{topic} holds no model yet")
    configured, weights = None, None
    for body in journal.fill(ledger, broker, topic, last.offset + 1):
        if isinstance(body, Weights):
            weights = body
        elif isinstance(body, Configured):
            configured, weights = body, body.weights if body.ends_base else weights
    assert configured
    # Journal format 1 did not record the feedback topic's id. Add it, so that after a restore the
    # saved offsets are not applied to a different topic of the same name.
    read = progress.feedback
    read.topic_id = read.topic_id or broker.topic_id(read.topic)
    start = Base(journal_id=configured.journal_id, settings=configured.settings)
    end = configured.model_copy(update={"ends_base": True, "weights": weights})
    return version, chain([start], ledger.base(), [end, progress])


def restore(broker: Broker, settings: Settings, path: Path) -> int:
    """Fill an empty journal from a backup, and return how many examples have a label and a text."""
    topic, journal_id = settings.topics.journal, uuid.uuid4().hex
    with path.open("rb") as file:
        # This reads the whole file, so that a damaged one is refused before anything is written.
        count = sum(
            isinstance(b, Kept) and bool(b.example.label and b.example.text)
            for b in _read(file, path)
        )
        # Check first that the journal is unused, as opening a writer fences off a live learner.
        _version_if_unused(broker, topic, stable=True)
        broker.ensure_topics(settings.topics.specs("journal"))
        with closing(broker.writer(settings.learner.transactional_id)) as writer:
            version, base = _version_if_unused(broker, topic), broker.ends(topic)[topic, 0]
            for bodies in in_commits(_read(file, path)):
                for body in bodies:
                    if isinstance(body, Base | Configured):
                        body.journal_id = journal_id
                    if isinstance(body, Configured):  # use this installation's fingerprint
                        body.fingerprint = new_model(body.settings).fingerprint
                    if isinstance(body, Progress):
                        body.base = base
                entries = (Entry(*pair) for pair in enumerate(bodies, version + 1))
                writer.commit([Outgoing(topic, list(map(journal.encode, entries)))])
                version += len(bodies)
    return count


def _version_if_unused(broker: Broker, topic: str, stable: bool = False) -> int:
    """Return the journal's version. Raise unless it is empty or holds an unfinished restore."""
    version = 0
    for _, (version, body) in journal.scan(broker, topic, stable=stable):  # noqa: B007
        if not isinstance(body, Base | Renamed | Erased | Kept | LeftOut):
            raise StreamNBError(f"{topic} already holds a model; restore to another --prefix")
    return version


def _read(file: BinaryIO, path: Path) -> Iterator[Body]:
    file.seek(0)
    lines, body = gzip.open(file), None  # noqa: SIM115
    try:
        head = orjson.loads(lines.readline(1000))
        if head["type"] != _TYPE:
            raise ValueError("it has another type")
        if head["format"] > FORMAT:
            raise StreamNBError(f"{path} has format {head['format']}: upgrade stream-nb")
        for number, line in enumerate(lines, 2):
            yield (body := decode_one(line, f"line {number} of {path}").body)
        if not isinstance(body, Progress):
            raise ValueError("its end is missing")
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError) as error:
        raise StreamNBError(f"{path} is not a stream-nb backup, or is damaged: {error}") from None
