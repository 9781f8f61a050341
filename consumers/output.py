"""Turn a batch of messages into the records that a scorer or the teacher commits."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

from numpy.typing import NDArray

from consumers import journal
from consumers.brokers.base import Broker, Outgoing, Record
from consumers.erasure import quotable
from consumers.fields import MessageFields
from consumers.journal.state import JournalState
from consumers.records import Messages, dead_letter, read_messages, value_of
from consumers.routes import Router
from consumers.settings import Settings
from stream_nb.core import Results
from stream_nb.errors import BadRecord
from stream_nb.label_records import labelled, with_field


class Scored(NamedTuple):
    """The messages of a batch that could be read, with their answers."""

    records: list[Record]
    messages: Messages  # its `refused` holds the records that could not be read
    results: Results
    by: str | None = None  # who gave the answers, if the model did not

    def only(self, wanted: NDArray[Any], with_refused: bool = False) -> Scored:
        """Return the messages for which `wanted` is true."""
        columns: list[list[Any]] = [self.records, *self.messages[:3]]
        flags = wanted.tolist()
        records, ids, contents, sources = (list(compress(column, flags)) for column in columns)
        messages = Messages(ids, contents, sources, self.messages.refused if with_refused else [])
        return Scored(records, messages, self.results.only(wanted), self.by)


class ToCommit(NamedTuple):
    """The records to commit, and what the metrics count once they are committed."""

    outgoing: list[Outgoing]
    refused: Counter[str]  # dead letters, by reason
    # The model's results, with each message's value in the field that `monitor.by` names.
    answers: list[tuple[Results, list[Any]]]


class Output:
    """Scores messages, and makes label records, dead letters and copies for per-label topics."""

    def __init__(self, broker: Broker, settings: Settings) -> None:
        self._settings, self.router = settings, Router(broker, settings)
        self._letter_bytes = broker.max_record_bytes(settings.topics.dead_letters)
        self._label_bytes = broker.max_record_bytes(settings.topics.labels)
        # Returns the hashes of erased message ids. `base` is the offset of the journal's latest
        # full listing of examples. It is the cache key, so a new listing causes a fresh read.
        self.erased_at = lru_cache(1)(
            lambda base: journal.erased_hashes(broker, settings.topics.journal) if base else set()
        )

    def score(self, records: list[Record], state: JournalState) -> Scored:
        messages = read_messages(records, self._settings.input.for_model(state.model.settings))
        return Scored(messages.readable(records), messages, state.model.score(messages.contents))

    def batch(self, parts: Sequence[Scored], state: JournalState) -> ToCommit:
        settings, outgoing, answers = self._settings, [], []
        refused: list[tuple[Record, BadRecord]] = []
        for part in parts:
            fields = MessageFields(map(value_of, part.records), settings)
            copies, uncopied = self.router.copies(part.records, part.messages, part.results, state)
            outgoing += [label_records(settings, part, fields, state.version, self._label_bytes)]
            outgoing += copies
            refused += part.messages.refused + uncopied
            answers.append((part.results, fields.groups))
        if refused:
            reading = settings.input.for_model(state.model.settings)
            erased = self.erased_at(state.progress.base)
            refused = [quotable(*pair, reading, erased) for pair in refused]
        letters = [dead_letter(*pair, self._letter_bytes) for pair in refused]
        outgoing.append(Outgoing(settings.topics.dead_letters, letters))
        return ToCommit(outgoing, Counter(error.reason for _, error in refused), answers)


def label_records(
    settings: Settings, scored: Scored, fields: MessageFields, version: int, max_bytes: int
) -> Outgoing:
    ids, _, sources, _ = scored.messages
    labels = labelled(scored.results, ids, sources, version, settings.output.top)
    if scored.by:
        labels = [with_field(label, b"by", b'"%b"' % scored.by.encode()) for label in labels]
    keys = list(map(str.encode, ids))
    return Outgoing(settings.topics.labels, fields.added_to(labels, max_bytes), keys)
