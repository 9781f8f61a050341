"""What reading a file gives, and what every format's reader is told."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from stream_nb.content import Content
from stream_nb.errors import BadRecord
from stream_nb.inputs.records.fields import as_label
from stream_nb.inputs.settings import FileOptions

Kind = Literal["messages", "examples", "feedback"]


class Row(NamedTuple):
    """`raw` is the record's own JSON or mail bytes, if a topic's reader can take them as is."""

    id: str | None
    content: Content | None
    label: str | None
    ts_ms: int | None
    source: str | None
    file: str
    line: int
    raw: bytes | None


class BadRow(NamedTuple):
    file: str
    line: int
    error: BadRecord
    raw: bytes | None


Rows = Iterator[Row | BadRow]


class InputFile(NamedTuple):
    """One file being read. `label` is the one that its folder or name gives, if any."""

    name: str
    options: FileOptions
    kind: Kind
    label: str | None = None

    def label_from_place(self) -> str | None:
        if self.kind == "messages":
            return None
        if self.label is None:
            raise BadRecord("no_label", "it has no label: put it in a folder named after one")
        return as_label(self.label)
