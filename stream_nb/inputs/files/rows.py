"""The types that all file readers share: the `InputFile` they take, and the rows they yield."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stream_nb.content import Content
from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.records.fields import as_label
from stream_nb.inputs.settings import FileOptions

RowKind = Literal["messages", "examples", "feedback"]

LINES_ADVICE = "To take each line of a text file as a message, give --set input.format=text"
_CLASS_ADVICE = (
    "If each file holds one class, give its --label, and train on the next with --update"
)


class ItemLine(int):
    """A record's place in a JSON list: a line number and an item `number`, as in "3, item 2"."""

    number = 0

    def __str__(self) -> str:
        return f"{int(self)}, item {self.number}"


class Row(NamedTuple):
    """One message, example or feedback from a file.

    `raw` is the original JSON or mail, if it can be published to a topic unchanged.
    `marks` holds feedback's optional fields, such as `by` and `seed`.
    `kept` holds the fields named in `FileOptions.keep`, if the file has columns or keys.
    """

    id: str | None
    content: Content | None
    label: str | None
    ts_ms: int | None
    source: str | None
    file: str
    line: int
    raw: bytes | None
    marks: dict[str, Any] | None = None
    kept: dict[str, Any] | None = None


class BadRow(NamedTuple):
    file: str
    line: int
    error: BadRecord
    raw: bytes | None


Rows = Iterator[Row | BadRow]


@dataclass
class InputFile:
    """One file being read. Its readers note here what they find, to be shown to the user."""

    name: str
    options: FileOptions
    kind: RowKind
    place_label: str | None = None  # the label given by the name of its folder or mailbox

    format: str = ""
    encoding: str | None = None
    # The names of the columns that were read, under "text", "label", "id" and "facts".
    columns: dict[str, list[str]] = field(default_factory=dict)
    unused_texts: list[str] = field(default_factory=list)  # unused columns that look like text
    absent: list[str] = field(default_factory=list)  # columns asked for, but not found

    @property
    def has_own_labels(self) -> bool:
        """Whether each row must give its own label."""
        return self.kind != "messages" and self.options.label is None

    @property
    def given_label(self) -> str | None:
        """The label that `--label` gives to every row."""
        label = self.options.label
        return None if label is None or self.kind == "messages" else as_label(label)

    def label_from_place(self) -> str | None:
        if not self.has_own_labels:
            return self.given_label
        if self.place_label is None:
            raise BadRecord(
                "no_label", "it has no label: give --label, or put it in a folder named after one"
            )
        return as_label(self.place_label)

    def needs_flags(self, problem: object) -> BadFile:
        advice = _CLASS_ADVICE if self.has_own_labels else LINES_ADVICE
        return BadFile(
            f"{self.name}: {problem}. Choose with --text-column and --label-column, by name or "
            "position; --text-column may be given more than once"
            + ("" if "SV" not in self.format else f". {advice}")
        )
