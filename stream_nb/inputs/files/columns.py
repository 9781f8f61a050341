"""Which column of a table, or key of a JSON record, holds what."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stream_nb.inputs.files.rows import Kind
from stream_nb.inputs.settings import FileOptions

# In order of preference. `v1` and `v2` are the columns of Kaggle's SMS spam collection.
_USUAL_NAMES = {
    "text": "text full_text tweet message body content review sentence comment sms email v2",
    "label": "label class sentiment category target polarity labels spam is_spam emotion v1",
    "id": "id id_str tweet_id message_id",
}
# A name such as `review_text` counts if it is the only one with that ending.
_USUAL_ENDINGS = {"text": ("_text", "_body"), "label": ("_label", "_sentiment", "_class")}


class Columns(NamedTuple):
    """Positions counted from 0, or None for a column that is not there."""

    text: int | None
    label: int | None
    id: int | None
    ts: int | None
    source: int | None
    headers: int | None

    def missing(self, options: FileOptions, kind: Kind) -> str | None:
        """The first column that is needed and was not found."""
        needs_text = kind != "feedback" or self.id is None or options.text_column
        for role, position, needed, asked in (
            ("text", self.text, needs_text, options.text_column),
            ("label", self.label, kind != "messages", options.label_column),
            ("id", self.id, options.id_column, options.id_column),
        ):
            if needed and position is None:
                return f"{role} column {asked!r}" if asked else f"{role} column"
        return None


def find_columns(names: Sequence[str], options: FileOptions) -> Columns:
    plain = [_plain(name) for name in names]
    return Columns(
        _find(plain, "text", options.text_column),
        _find(plain, "label", options.label_column),
        _find(plain, "id", options.id_column),
        _find(plain, "ts", None),
        _find(plain, "source", None),
        _find(plain, "headers", None),
    )


def is_usual_name(name: str, role: str) -> bool:
    return _find([_plain(name)], role, None) is not None


def column_advice(missing: str, names: Sequence[str]) -> str:
    listed = ", ".join(f"{number} {name[:40]!r}" for number, name in enumerate(names[:50], 1))
    return (
        f"found no {missing}. The columns are: {listed or 'none'}. "
        "Choose with --text-column and --label-column, by name or position"
    )


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _find(names: list[str], role: str, asked: str | None) -> int | None:
    for name in [_plain(asked)] if asked else _USUAL_NAMES.get(role, role).split():
        if name in names and not name.isdecimal():
            return names.index(name)
    if asked:
        return int(asked) - 1 if asked.isdecimal() and 0 < int(asked) <= len(names) else None
    found = [at for at, name in enumerate(names) if name.endswith(_USUAL_ENDINGS.get(role, ()))]
    return found[0] if len(found) == 1 else None
