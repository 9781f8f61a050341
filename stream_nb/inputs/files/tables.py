"""Rows of cells, from CSV or a spreadsheet, to rows: find the header, then pick the columns."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from stream_nb.content import Content, Document
from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.files.columns import Columns, column_advice, find_columns, is_usual_name
from stream_nb.inputs.files.rows import BadRow, InputFile, Kind, Row, Rows
from stream_nb.inputs.records.feedback import require_subject
from stream_nb.inputs.records.fields import as_id, as_label, as_source, as_ts_ms, ts_ms_if_valid

Cells = list[str]
NumberedCells = Iterator[tuple[int, Cells | BadRecord]]

SAMPLE_ROWS = 100

# An integer id as pandas writes it beside a blank, or as a spreadsheet writes a long one.
_FLOAT = re.compile(r"(?P<whole>[0-9]+)\.0|[0-9](?:[.,][0-9]+)?[Ee]\+[0-9]{2}")


class Layout(NamedTuple):
    columns: Columns
    header_at: int | None  # an index into the sample
    width: int  # up to the last column that has a name


def take_sample(table: NumberedCells) -> tuple[list[Cells], NumberedCells]:
    """The first rows, a broken one standing as an empty one, and the whole table again."""
    head = list(islice(table, SAMPLE_ROWS))
    return [cells if isinstance(cells, list) else [] for _, cells in head], chain(head, table)


def usual_width(sample: list[Cells]) -> int:
    widths = Counter(len(cells) for cells in sample if any(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_layout(sample: list[Cells], file: InputFile) -> Layout | None:
    """The first row that has the columns needed is the header, unless it is data."""
    options = file.options
    for at, cells in enumerate(sample):
        columns = find_columns(cells, options)
        if columns.missing(options, file.kind) or _is_title(cells, sample[at + 1 :]):
            continue
        chosen = (options.text_column, options.label_column, options.id_column)
        by_position = any(chosen) and all(name.isdecimal() for name in chosen if name)
        if not by_position and not _are_titles(sample[:at], cells):
            continue  # a data row that holds a word such as `email`
        if by_position and not _is_header(cells, columns, sample[at + 1 :]):
            width = max(usual_width(sample), len(cells))
            return Layout(find_columns([""] * width, options), None, width)
        return Layout(columns, at, max((n for n, name in enumerate(cells, 1) if name), default=1))
    return None


def read_table(table: NumberedCells, file: InputFile, delimiter: str = "") -> Rows:
    """With a delimiter, a text in the last column takes the cells that spilled out of it."""
    sample, table = take_sample(table)
    layout = find_layout(sample, file)
    if layout is None:
        raise _no_layout(sample, file)
    columns, header_at, width = layout
    header = None if header_at is None else sample[header_at]
    name, kind = file.name, file.kind
    for line, cells in islice(table, 0 if header_at is None else header_at + 1, None):
        try:
            if isinstance(cells, BadRecord):
                raise cells
            if cells == header or not (any(cells) and (cells[0].strip() or "".join(cells).strip())):
                continue
            if len(cells) != width:
                cells = _fit(cells, layout, delimiter)
            yield _row(cells, columns, kind, name, line)
        except BadRecord as error:
            yield BadRow(name, line, error, None)


def _row(cells: Cells, columns: Columns, kind: Kind, file: str, line: int) -> Row:
    text_at, label_at, id_at, ts_at, source_at, headers_at = columns
    row_id = None if id_at is None else as_id(cells[id_at])
    text = "" if text_at is None else cells[text_at]
    if row_id and (number := _FLOAT.fullmatch(row_id)):
        if not (text or number["whole"]):
            raise BadRecord("bad_id", f"a spreadsheet has rounded the id to {row_id}")
        row_id = number["whole"]  # many rows share a rounded id, so it names none of them
    content: Content | None = text
    if headers_at is not None and cells[headers_at]:
        content = Document(text, cells[headers_at])
    label = ts_ms = source = None
    if kind != "messages" and label_at is not None:
        label = as_label(cells[label_at])
        if ts_at is not None:
            ts_ms = (as_ts_ms if kind == "feedback" else ts_ms_if_valid)(cells[ts_at])
    if kind == "feedback":
        content = content or None
        source = None if source_at is None else as_source(cells[source_at])
        require_subject(row_id, content)
    elif kind == "examples" and not content:
        raise BadRecord("no_text", "the text is empty")
    return tuple.__new__(Row, (row_id, content, label, ts_ms, source, file, line, None))


def _fit(cells: Cells, layout: Layout, delimiter: str) -> Cells:
    text_at, width = layout.columns.text, layout.width
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    if len(cells) > width and delimiter and text_at == width - 1:
        return [*cells[: width - 1], delimiter.join(cells[width - 1 :])]
    if (len(cells) > width and delimiter) or (text_at is not None and text_at >= len(cells)):
        raise BadRecord("bad_row", f"expected {width} cells, got {len(cells)}")
    return cells + [""] * (width - len(cells))


def _filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def _are_titles(above: list[Cells], header: Cells) -> bool:
    """Titles fill fewer cells than the header, though a comma may split one in two."""
    return all(_filled(cells) < max(_filled(header), 3) for cells in above)


def _is_title(cells: Cells, below: list[Cells]) -> bool:
    filled = _filled(cells)
    return filled == 0 or (filled == 1 and usual_width(below) > 1 and _has_header(below))


def _has_header(sample: list[Cells]) -> bool:
    return any(is_usual_name(cell, "text") for cells in sample[:10] for cell in cells)


def _is_header(cells: Cells, columns: Columns, below: list[Cells]) -> bool:
    """For columns chosen by position: a usual name, or one word beside a label no row has."""
    if columns.text is not None and is_usual_name(cells[columns.text], "text"):
        return True
    if columns.label is None:
        return False
    labels = [row[columns.label] for row in below if len(row) > columns.label]
    name = cells[columns.label]
    if name in labels:
        return False
    if is_usual_name(name, "label") and name.strip().casefold() != "spam":
        return True
    one_word = columns.text is not None and cells[columns.text].strip().isidentifier()
    return one_word and 1 < len(set(labels)) <= len(labels) / 2


def _no_layout(sample: list[Cells], file: InputFile) -> BadFile:
    names = max(sample[:10], key=lambda cells: min(_filled(cells), 2))
    missing = find_columns(names, file.options).missing(file.options, file.kind)
    return BadFile(f"{file.name}: {column_advice(missing or 'header', names)}")


def read_workbook(data: bytes, file: InputFile) -> Rows:
    """Read the first visible sheet that has the columns needed."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [
            workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        ]
    except CalamineError as error:
        raise BadFile(
            f"{file.name}: not a readable workbook ({error}); if it is a zip archive, unpack it"
        ) from None
    filled = [sheet for sheet in sheets if sheet.height]
    usable = [sheet for sheet in filled if find_layout(take_sample(_cells(sheet))[0], file)]
    for sheet in (usable or filled)[:1]:
        yield from read_table(_cells(sheet), file)


def _cells(sheet: Any) -> NumberedCells:
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield number, [_cell_text(value) for value in row]


def _cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # a workbook stores every number as a float
    return str(value)
