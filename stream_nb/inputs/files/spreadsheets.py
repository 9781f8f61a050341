"""Excel and OpenDocument workbooks, to rows."""

import io
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from stream_nb.errors import BadFile
from stream_nb.inputs.files.rows import Reading, Rows
from stream_nb.inputs.files.tables import NumberedCells, find_layout, read_table, take_sample


def read_workbook(data: bytes, reading: Reading) -> Rows:
    """Read the first visible sheet that has the columns needed."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [
            workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        ]
    except CalamineError as error:
        raise BadFile(
            f"{reading.file}: not a readable workbook ({error}); if it is a zip archive, unpack it"
        ) from None
    filled = [sheet for sheet in sheets if sheet.height]
    usable = [sheet for sheet in filled if find_layout(take_sample(_cells(sheet))[0], reading)]
    for sheet in (usable or filled)[:1]:
        yield from read_table(_cells(sheet), reading)


def _cells(sheet: CalamineSheet) -> NumberedCells:
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield number, [_cell_text(value) for value in row]


def _cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # a workbook stores every number as a float
    return str(value)
