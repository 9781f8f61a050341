"""Find which row of a table is its header, and what each of its columns holds."""

import re
from collections import Counter
from itertools import chain
from typing import NamedTuple

from stream_nb.errors import BadRecord
from stream_nb.inputs.columns import (
    ColumnSample,
    Role,
    Wanted,
    candidates,
    check_is_note,
    guess,
    is_note,
    plain,
    position_of,
)
from stream_nb.inputs.files.rows import InputFile
from stream_nb.inputs.records.feedback import MARKS

RowCells = list[str]
ColumnNames = tuple[str, ...]

_OTHER_COLUMNS = Wanted(("ts", "source", "headers", "answer", *MARKS))
_MAX_WIDE_TITLES = 5
_NUMBER = re.compile(r"\d+")
# Written like a column's name: `review_text`, `ReviewText`, `Customer Review`, `Review text`.
_WRITTEN_AS_NAME = re.compile(r"\w+[_A-Z]\w+|[A-Z]\w*(?: [A-Z]\w*)+|\w+ text")


class Layout(NamedTuple):
    """Which columns of a table hold the texts, label, id and so on, counted from 0."""

    texts: list[int | None]  # None for a field that this file lacks
    label: int | None
    id: int | None
    facts: dict[str, int]
    others: dict[str, int]  # feedback's optional columns, such as `ts` and `by`
    kept: dict[str, int]  # the columns named in `FileOptions.keep`
    width: int  # the number of columns, not counting unnamed and unused ones at the end


def find_layout(top: list[RowCells], file: InputFile) -> tuple[int | None, Layout]:
    """Return the index of the header among the top rows, if there is one, and the layout."""
    header_at = find_header(top, file)
    if header_at is not None and _says_header(file) is None:
        header_at = _unless_data(header_at, top, file)
    names = ("",) * usual_width(top) if header_at is None else tuple(top[header_at])
    if header_at is None and _missing(names, file):
        names = tuple(max(top[:10], key=lambda cells: min(_filled(cells), 2), default=[]))
        listed = ", ".join(f"{number} {name[:40]!r}" for number, name in enumerate(names[:50], 1))
        missing = _missing(names, file) or "header"
        raise file.needs_flags(f"found no {missing}. The columns are: {listed or 'none'}")
    below = top if header_at is None else top[header_at + 1 :]
    try:
        sample = ColumnSample(
            names, [cells for cells in below if any(cells) and tuple(cells) != names]
        )
        return header_at, _choose_columns(sample, file)
    except BadRecord as error:
        raise file.needs_flags(error) from None


def find_header(top: list[RowCells], file: InputFile) -> int | None:
    """Find the first row that could name the needed columns, with only titles before it."""
    if (says_header := _says_header(file)) is False:
        return None
    for at, cells in enumerate(top):
        if not _missing(tuple(cells), file) and not _is_title(cells, top[at + 1 :]):
            if _by_position(cells, file):
                return at if says_header or _has_names(tuple(cells), top[at + 1 :], file) else None
            if _are_titles(top[:at], cells, file):
                return at
    return None


def usual_width(rows: list[RowCells]) -> int:
    widths = Counter(len(cells) for cells in rows if any(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def is_usual(name: str, role: Role) -> bool:
    """Tell whether a column's name is a usual one for a role: `tweet` is, `raw_tweet` is not."""
    return any(candidates((name,), role, Wanted())[:2])


def _choose_columns(sample: ColumnSample, file: InputFile) -> Layout:
    names, fields = sample.names, file.options.fields

    def choose(role: Role, wanted: Wanted, label: int | None = None) -> list[int | None]:
        if _named(names, wanted):
            return [position_of(names, name) for name in wanted.names]

        def fits(at: int) -> bool:
            if role != "text":
                return True
            return sample.could_be_text(at, label) and not (may_go_by_id and is_note(names[at]))

        at = guess(names, role, wanted, fits, sample.value)
        return [] if at is None else [at]

    def shown(*positions: int | None) -> list[str]:
        return [names[at].strip() or f"column {at + 1}" for at in positions if at is not None]

    # Find the label column even if no labels are needed (as in `stream-nb predict`), so that a
    # column that repeats the labels is not mistaken for the text.
    needed = file.has_own_labels
    [label] = choose("label", fields.label) if needed else [_likeliest(names, "label", file)]
    [id] = choose("id", fields.id) or [None]
    may_go_by_id = file.kind == "feedback" and id is not None
    texts = choose("text", fields.text, label)
    if may_go_by_id and not texts:
        for at in chain(*candidates(names, "text", fields.text)):
            if sample.could_be_text(at, label):
                check_is_note(names[at], sample.value(at))
    facts, others = _named(names, fields.facts), _named(names, _OTHER_COLUMNS)
    learned = {*texts, *facts.values()}
    if needed and label in learned:
        raise BadRecord("no_text", f"{shown(label)[0]!r} is the label, so it cannot be learned")
    if not _named(names, fields.text) and (texts or not may_go_by_id):
        sample.check_guess(texts[0] if texts else None, label)

    file.columns = {
        "text": shown(*texts),
        "label": shown(label) if needed else [],
        "id": shown(id),
        "facts": shown(*facts.values()),
    }
    wanted = (*fields.text.names, *fields.facts.names)
    file.absent = [name for name in wanted if position_of(names, name) is None]
    used = {*learned, id, others.get("headers")}
    file.unused_texts = shown(*(at for at in sample.texts(label) if at not in used))
    width = max((count for count, name in enumerate(names, 1) if name), default=len(names))
    kept = _named(names, Wanted(file.options.keep))
    width = max([width, *(at + 1 for at in (*used, label, *kept.values()) if at is not None)])
    return Layout(texts, label, id, facts, others, kept, width)


def _named(names: ColumnNames, wanted: Wanted) -> dict[str, int]:
    return {name: at for name in wanted.names if (at := position_of(names, name)) is not None}


def _likeliest(names: ColumnNames, role: Role, file: InputFile) -> int | None:
    """Return the likeliest column for the text, label or id, going by the names alone."""
    wanted = getattr(file.options.fields, role)
    return next(chain(_named(names, wanted).values(), *candidates(names, role, wanted)), None)


def _missing(names: ColumnNames, file: InputFile) -> str | None:
    """Describe the first needed column that is not among these names."""
    fields = file.options.fields
    for role, wanted in zip(("text", "label", "id", "fact"), fields, strict=True):
        if wanted.otherwise == "nothing" and (role != "label" or file.has_own_labels):
            for name in wanted.names:
                if position_of(names, name) is None:
                    return f"{role} column {name!r}"
    has_id = file.kind == "feedback" and _likeliest(names, "id", file) is not None
    if _likeliest(names, "text", file) is None and not has_id:
        return f"text column {fields.text.names[0]!r}" if fields.text.names else "text column"
    if file.has_own_labels and _likeliest(names, "label", file) is None:
        return "label column"
    return None


def _by_position(cells: RowCells, file: InputFile) -> bool:
    """Tell whether the user gave every needed column by position, so no header is required."""
    return not _missing(("",) * len(cells), file)


def _says_header(file: InputFile) -> bool | None:
    """Tell whether the file is known to have a header, or return None if that must be guessed."""
    return file.format == "Parquet" or file.options.input.header


def _filled(cells: RowCells) -> int:
    return sum(map(bool, cells))


def _is_title(cells: RowCells, below: list[RowCells]) -> bool:
    if _filled(cells) != 1:
        return not any(cells)
    return usual_width(below) > 1 and any(is_usual(cell, "text") for cell in chain(*below[:10]))


def _are_titles(above: list[RowCells], header: RowCells, file: InputFile) -> bool:
    """Tell whether the rows above a possible header are titles, and not data.

    A title usually fills fewer cells than the header, but a comma can split it into as many. Then
    the header must follow a blank row, or have a known name for the text or id column.
    """
    as_wide = [cells for cells in above if _filled(cells) >= _filled(header)]
    if not as_wide:
        return True
    is_marked = (
        not any(above[-1])
        or any(is_usual(name, "text") or is_usual(name, "id") for name in header)
        or bool(_named(tuple(header), file.options.fields.text))
    )
    return is_marked and len(as_wide) <= _MAX_WIDE_TITLES and max(map(_filled, as_wide)) < 3


def _has_names(cells: ColumnNames, below: list[RowCells], file: InputFile) -> bool:
    """Tell whether a row looks like a header, when the user gave the columns by position.

    A header's text cell is a usual column name, such as `tweet`. Failing that, its label cell must
    occur in no other row, and either be a usual name or stand beside a one-word text cell.
    """
    text_at, label_at = _likeliest(cells, "text", file), _likeliest(cells, "label", file)
    text = "" if text_at is None else cells[text_at].strip()
    if is_usual(text, "text") or (text and not file.options.fields.text.names):
        return True
    if label_at is None:
        return False
    labels = [row[label_at] for row in below if len(row) > label_at]
    name = cells[label_at]
    if name in labels:
        return False
    if is_usual(name, "label") and name.strip().casefold() != "spam":
        return True
    return text.isidentifier() and 1 < len(set(labels)) <= len(labels) / 2


def _unless_data(at: int, top: list[RowCells], file: InputFile) -> int | None:
    """Return `at` if that row is the header, or None if it is data. Raise if it is unclear."""
    cells, by_position = top[at], _by_position(top[at], file)
    asked = {plain(name) for wanted in file.options.fields for name in wanted.names}
    if not by_position and any(plain(c) in {"text", *asked} and not c.isdecimal() for c in cells):
        return at
    below = [row for row in top[at + 1 :] if row != cells]
    values, headings = [], 0
    for column, cell in enumerate(cells):
        forms = [_form(row[column]) for row in below if row[column : column + 1] > [""]]
        if _form(cell) in forms:
            values.append(cell)
        else:
            headings += _is_heading(cell, forms)
    may_follow_data = at > 0 and _filled(top[at - 1]) >= _filled(cells)
    if headings >= (2 if values or may_follow_data else 1):
        return at
    if by_position and values and not any(map(_could_only_be_a_name, values)):
        return None
    raise file.needs_flags(
        f"the row {', '.join(repr(cell[:40]) for cell in cells[:5])} could be the header (give "
        "--set input.header=true) or data (give --set input.header=false, and columns by position)"
    )


def _form(cell: str) -> str:
    """Replace each number with 0, so that all numbers compare equal, and so do all dates."""
    return _NUMBER.sub("0", cell.strip())


def _is_heading(cell: str, forms: list[str]) -> bool:
    """Tell whether a cell names its column, given the `_form` of each non-empty cell below it."""
    repeats = 0 < len(set(forms)) <= len(forms) / 2
    if repeats and all("0" in form for form in forms):
        return True
    return plain(cell) != "spam" and (_could_only_be_a_name(cell) or repeats)


def _could_only_be_a_name(cell: str) -> bool:
    """Tell whether a cell is a column's name, and not a message such as "nice review"."""
    roles: tuple[Role, ...] = ("text", "label", "id")
    groups = None if _WRITTEN_AS_NAME.fullmatch(cell.strip()) else 2
    return any(any(candidates((cell,), role, Wanted())[:groups]) for role in roles)
