"""A batch of the messages topic, read the same way by scorers, the learner and replay."""

from collections.abc import Sequence
from typing import NamedTuple

from consumers.brokers.base import Record
from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.inputs.messages import read_message
from stream_nb.inputs.settings import InputSettings


class Messages(NamedTuple):
    """The records of a batch that could be read, in columns, and those that could not."""

    ids: list[str]
    contents: list[Content]
    sources: list[str]
    refused: list[tuple[Record, BadRecord]]


def read_messages(records: Sequence[Record], settings: InputSettings) -> Messages:
    found = ids, contents, sources, refused = Messages([], [], [], [])
    for record in records:
        topic, partition, offset, _, key, value, _ = record
        try:
            id, content = read_message(value, settings, key)
        except BadRecord as error:
            refused.append((record, error))
            continue
        source = f"{topic}:{partition}:{offset}"
        ids.append(id or source)
        contents.append(content)
        sources.append(source)
    return found
