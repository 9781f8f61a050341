"""Turn rows of cells, from CSV, a workbook or Parquet, into messages, examples or feedback."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

import orjson

from stream_nb.content import Content, join_fields, text_of
from stream_nb.errors import BadFile, BadRecord, needs_extra
from stream_nb.inputs.files.confinement import confined
from stream_nb.inputs.files.layout import Layout, RowCells, find_header, find_layout
from stream_nb.inputs.files.rows import BadRow, InputFile, Row, Rows
from stream_nb.inputs.html_text import field_text
from stream_nb.inputs.limits import MAX_VALUES, check_expansion
from stream_nb.inputs.records.feedback import (
    check_accepted,
    marks_in,
    require_id_or_text,
    unless_blank,
)
from stream_nb.inputs.records.fields import as_id, as_label, as_source, as_ts_ms, ts_ms_if_valid
from stream_nb.inputs.records.keys import with_headers

NumberedCells = Iterator[tuple[int, RowCells | BadRecord]]

SAMPLE_ROWS = 100
_SAMPLE_SIZE = 4 * MAX_VALUES  # stop sampling rows once their characters plus cells exceed this
_PARQUET_ROWS = 1024
_LEAST_ROW_BYTES = 32  # the size assumed for each Parquet row, to detect a compression bomb

# An integer id turned into a float: `17.0` from pandas, or `1.2E+17` from a spreadsheet.
_FLOAT = re.compile(r"(?P<whole>[0-9]+)\.0|[0-9](?:[.,][0-9]+)?[Ee]\+[0-9]{2}")
# A spreadsheet's date that has lost its format: days since 1899, for the years 1982 to 2064.
_DAY_NUMBER = re.compile(r"[345][0-9]{4}(?:\.[0-9]+)?")
_DAY_OF_1970 = 25569
_LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|(\d+)""")
_LIST = re.compile(rf"\[(?:(?:{_LIST_ITEM.pattern})[, ]*+)*+\]")


def read_table(table: NumberedCells, file: InputFile, delimiter: str = "") -> Rows:
    """Read a table's rows. Given the `delimiter`, mend rows that bad quoting split or joined."""
    top, table = take_top(table)
    header_at, layout = find_layout(top, file)
    header = None if header_at is None else top[header_at]
    table = islice(table, 0 if header_at is None else header_at + 1, None)
    if delimiter:
        table = _unswallowed(table, layout, top, delimiter)
    if (ts_at := layout.others.get("ts")) is not None and file.kind != "messages":
        times = [
            cells[ts_at] for cells in top if cells != header and cells[ts_at : ts_at + 1] > [""]
        ]
        if times and all(map(_DAY_NUMBER.fullmatch, times)):
            table = _with_days_as_seconds(table, ts_at)
    label = file.given_label
    for line, cells in table:
        try:
            if isinstance(cells, BadRecord):
                raise cells
            if cells == header or not (any(cells) and (cells[0].strip() or "".join(cells).strip())):
                continue
            if len(cells) != layout.width:
                cells = _fit(cells, layout, delimiter)
            yield _row(cells, layout, label, file, line)
        except BadRecord as error:
            # A traceback would keep the row's cells in memory for as long as the error.
            yield BadRow(file.name, line, error.with_traceback(None), None)


def take_sample[T](
    items: Iterator[T], size: Callable[[T], int], most: int = SAMPLE_ROWS
) -> list[T]:
    """Take the first items. Fewer are taken if they are huge, so that they fit in memory."""
    sample, total = [], 0
    for item in islice(items, most):
        sample.append(item)
        if (total := total + size(item)) > _SAMPLE_SIZE:
            break
    return sample


def take_top(table: NumberedCells) -> tuple[list[RowCells], NumberedCells]:
    """Return the first rows, with [] for each unreadable row, and an iterator of all the rows."""
    head = take_sample(table, lambda row: len(",".join(row[1])) if type(row[1]) is list else 0)
    return [cells if type(cells) is list else [] for _, cells in head], chain(head, table)


def _row(cells: RowCells, layout: Layout, label: str | None, file: InputFile, line: int) -> Row:
    texts, label_at, id_at, facts, others, keep, _ = layout
    content: Content | None
    # A `headers` cell marks a mail that stream-nb exported, whose HTML is already plain text.
    is_read = "headers" in others and cells[others["headers"]]
    read = str if is_read or file.options.fields.text.is_legacy else field_text
    if len(texts) == 1 and not facts:
        content = read(cells[texts[0]])  # type: ignore[index]
    else:
        content = join_fields(
            ["" if at is None else read(cells[at]) for at in texts],
            {name: _items(cells[at]) for name, at in facts.items()},
        )
        if file.kind != "messages" and not text_of(content).strip():
            content = ""
    row_id = None if id_at is None else as_id(cells[id_at])
    if row_id and (number := _FLOAT.fullmatch(row_id)):
        if not (content or number["whole"]):
            raise BadRecord("bad_id", f"a spreadsheet has rounded the id to {row_id}")
        row_id = number["whole"]  # None for a rounded id like `1.2E+17`, which is not unique
    beside = {name: cells[at] for name, at in others.items()} if others else {}
    if headers := beside.get("headers"):
        content = with_headers(content, headers)
    kind, ts_ms, source, marks = file.kind, None, None, None
    if kind != "messages":
        if label is None and label_at is not None:
            label = as_label(_items(cells[label_at]))
        if beside:
            check_accepted(beside.get("answer"), file.options.fields.label)
            ts_ms = (as_ts_ms if kind == "feedback" else ts_ms_if_valid)(beside.get("ts"))
    if kind == "feedback":
        content = unless_blank(content)
        source, marks = as_source(beside.get("source")), marks_in(beside)
        require_id_or_text(row_id, content)
    elif kind == "examples" and not content:
        raise BadRecord("no_text", "the text is empty")
    kept = {name: cells[at] for name, at in keep.items()} if keep else None
    values = row_id, content, label, ts_ms, source, file.name, line, None, marks, kept
    return tuple.__new__(Row, values)  # half the cost of Row(*values)


def _items(cell: str) -> str | list[str]:
    """Parse a list as pandas or JSON writes it, such as `['spam']`. Return other cells as is."""
    if cell.startswith("[") and _LIST.fullmatch(cell):
        return ["".join(item) for item in _LIST_ITEM.findall(cell)]
    return cell


def _fit(cells: RowCells, layout: Layout, delimiter: str) -> RowCells:
    """Pad a short row, or rejoin a last column of text that unquoted delimiters have split."""
    width = layout.width
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    if len(cells) > width and delimiter and width - 1 in layout.texts:
        return [*cells[: width - 1], delimiter.join(cells[width - 1 :])]
    if (len(cells) > width and delimiter) or any(at and at >= len(cells) for at in layout.texts):
        raise BadRecord("bad_row", f"expected {width} cells, got {len(cells)}")
    return cells + [""] * (width - len(cells))


def _with_days_as_seconds(table: NumberedCells, at: int) -> NumberedCells:
    for line, cells in table:
        if type(cells) is list and at < len(cells) and _DAY_NUMBER.fullmatch(cells[at]):
            cells[at] = str(round((float(cells[at]) - _DAY_OF_1970) * 86400))
        yield line, cells


def _unswallowed(
    table: NumberedCells, layout: Layout, top: list[RowCells], delimiter: str
) -> NumberedCells:
    """Recover rows that were read as one multi-line cell, because they lay between stray quotes.

    The cell's lines count as rows if each has a label seen in the file's first rows (`top`) or,
    if the file has no labels, a numeric id.
    """
    at = layout.id if layout.label is None else layout.label
    if at is None or at in layout.texts:
        yield from table
        return
    # Blank labels are left out, or a line such as "Dear team," would pass for a row.
    known = {cells[at] for cells in top if at < len(cells) and cells[at].strip()}
    # With no labels, require three lines: two lines of prose may have numbers in the id column by
    # chance.
    fits, fewest = (str.isdecimal, 3) if layout.label is None else (known.__contains__, 2)
    if any(text is not None and text < at for text in layout.texts):
        at -= layout.width  # index from the row's end, as a text column before `at` may get split
    for line, cells in table:
        if type(cells) is list and "\n" in (joined := delimiter.join(cells)):
            rows = [text.removesuffix("\r").split(delimiter) for text in joined.split("\n")]
            are_rows = [len(row) >= layout.width and fits(row[at]) for row in rows if any(row)]
            if len(are_rows) >= fewest and all(are_rows):
                yield from enumerate(rows, line)
                continue
        yield line, cells


def read_workbook(stream: IO[bytes], file: InputFile) -> Rows:
    """Read the first visible sheet that has the columns needed, or else the first with any cell."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    def name_then_rows() -> Iterator[Any]:
        try:
            workbook, chosen = CalamineWorkbook.from_filelike(stream), None
            for each in workbook.sheets_metadata:
                if each.visible != SheetVisibleEnum.Visible:
                    continue
                sheet = workbook.get_sheet_by_name(each.name, load_merged_cells=False)
                if sheet.height:
                    chosen = chosen or sheet
                    if find_header(take_top(_numbered(sheet.iter_rows()))[0], file) is not None:
                        chosen = sheet
                        break
        except CalamineError as error:
            raise BadFile(
                f"{file.name}: not a readable workbook or zip archive ({error})"
            ) from None
        if chosen:
            yield chosen.name
            yield from _numbered(chosen.iter_rows())

    table = confined(name_then_rows(), os.fstat(stream.fileno()).st_size)
    for name in islice(table, 1):
        file.format = f"workbook, sheet {name!r}"
        yield from read_table(table, file)


def read_parquet(stream: IO[bytes], file: InputFile) -> Rows:
    """Read Parquet, counting the column names as line 1. A struct's fields get dotted names."""
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise BadFile(needs_extra(f"{file.name}: reading Parquet", "parquet")) from None

    size = os.fstat(stream.fileno()).st_size

    def rows() -> Iterator[Iterable[Any]]:
        try:
            # No threads or read-ahead: their memory would count against the limit in `confined`.
            parquet = ParquetFile(stream, pre_buffer=False)
            check_expansion(parquet.metadata.num_rows * _LEAST_ROW_BYTES, size)
            for number, batch in enumerate(parquet.iter_batches(_PARQUET_ROWS, use_threads=False)):
                table = pyarrow.Table.from_batches([batch])
                while any(map(pyarrow.types.is_struct, table.schema.types)):
                    table = table.flatten()
                if number == 0:
                    yield table.column_names
                yield from zip(*(column.to_pylist() for column in table.columns), strict=True)
        # pyarrow's MemoryError is also an ArrowException, but does not mean the file is damaged.
        except MemoryError:
            raise
        except (pyarrow.ArrowException, OSError) as error:
            raise BadFile(f"{file.name}: not a readable Parquet file ({error})") from None

    table = confined(_numbered(rows()), size)
    for first in islice(table, 1):
        yield from read_table(chain([first], table), file)


def _numbered(rows: Iterable[Iterable[Any]]) -> NumberedCells:
    return enumerate((list(map(cell_text, row)) for row in rows), 1)


def cell_text(value: Any) -> str:
    """Return a value as a CSV file would hold it."""
    if type(value) is str:
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bool | list):
        return orjson.dumps(value, str).decode()
    if isinstance(value, float) and value.is_integer():
        # Workbooks store numbers as floats, inexact from 2**53 up, so show those with an exponent.
        return str(int(value)) if abs(value) < 2**53 else f"{value:.14E}"
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
