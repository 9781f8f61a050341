"""CSV and its relatives, to numbered rows of cells."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice, tee

from stream_nb.errors import BadRecord
from stream_nb.inputs.files.rows import InputFile
from stream_nb.inputs.files.tables import (
    Cells,
    NumberedCells,
    find_layout,
    take_sample,
    usual_width,
)
from stream_nb.inputs.limits import MAX_RECORD_BYTES, too_large

_DELIMITERS = "\t,;|"


def find_delimiter(head: str, file: InputFile) -> tuple[str, bool]:
    """The likeliest delimiter, and whether the text is evidently a table rather than prose."""
    scores = {delimiter: _score(head, delimiter, file) for delimiter in _DELIMITERS}
    delimiter = max(scores, key=scores.__getitem__)
    has_header, regularity = scores[delimiter]
    if not has_header and regularity == 0:
        return ",", False
    return delimiter, has_header or (delimiter == "\t" and regularity > 0.9)


def _score(head: str, delimiter: str, file: InputFile) -> tuple[bool, float]:
    """Whether a header shows, and the share of rows that have the usual number of cells."""
    sample, _ = take_sample(split_cells(io.StringIO(head, newline=""), delimiter))
    width = usual_width(sample)
    widths = [len(cells) for cells in sample if any(cells)]
    layout = find_layout(sample, file)
    if layout is None or layout.header_at is None:
        return False, widths.count(width) / len(widths) if width > 1 else 0
    header = sample[layout.header_at]
    is_first = not any(map(any, sample[: layout.header_at]))
    if len(header) == 1:
        return is_first and delimiter == ",", 0
    return is_first or len(header) == width, widths.count(len(header)) / len(widths)


def split_cells(lines: Iterator[str], delimiter: str) -> NumberedCells:
    """A stray quote costs no other row: after one, reading starts again on the next line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    top = next(lines, "")
    lines = chain([top], lines)
    padded = 0 < top.count(delimiter) == top.count(delimiter + " ")  # as in `text, label`
    number = 1
    while True:
        ahead, lines = tee(lines)  # `lines` stays at the start of the row being read
        reader = csv.reader(ahead, delimiter=delimiter, strict=True, skipinitialspace=padded)
        start = number
        try:
            for cells in reader:
                first = next(lines)
                spanned = start + reader.line_num - number
                if spanned > 1:
                    lines, rest = tee(lines)
                    if _are_rows([first, *islice(rest, spanned - 1)], delimiter, len(cells)):
                        break
                    lines = rest
                yield number, cells
                number += spanned
            else:
                return
        except csv.Error:
            first = next(lines)
        yield number, _split_alone(first.rstrip("\r\n"), delimiter)
        number += 1


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether lines joined by quotes are each a whole row of a file that quotes nothing."""
    tabs = {line.count("\t") for line in lines if line.strip()}
    return delimiter == "\t" and min(tabs) >= max(width - 1, 1)


def _split_alone(line: str, delimiter: str) -> Cells | BadRecord:
    if len(line) > MAX_RECORD_BYTES:
        return too_large()
    if delimiter == "\t":
        return line.split("\t")
    if line.count('"') % 2:
        return BadRecord("bad_row", "a quote is opened and not closed")
    return next(csv.reader([line], delimiter=delimiter))
