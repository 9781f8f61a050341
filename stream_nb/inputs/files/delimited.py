"""Split CSV, TSV and similar text into numbered rows of cells."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, tee
from typing import NamedTuple

from stream_nb.errors import BadRecord
from stream_nb.inputs.files.layout import RowCells, find_header, is_usual, usual_width
from stream_nb.inputs.files.rows import InputFile
from stream_nb.inputs.files.tables import NumberedCells, take_top
from stream_nb.inputs.limits import MAX_RECORD_BYTES, MAX_VALUES, too_large

DELIMITERS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}

# A quoted cell whose first inner quote is `\"`, as Spark writes it. That is not valid CSV.
_BACKSLASHED_QUOTE = re.compile(r'(?:^|[,;|])"[^"\n]*?\\"[^",;|\r\n]', re.MULTILINE)
_BACKSLASHED = re.compile(r'\\["\\]')


class Dialect(NamedTuple):
    """How well a delimiter splits the top of a file. A better dialect compares as greater."""

    has_header: bool = False
    regularity: float = 0  # the share of rows that have the usual number of cells
    is_table: bool = False  # whether the text is clearly a table, and not prose
    delimiter: str = ","


def find_dialect(head: str, file: InputFile) -> Dialect:
    dialects = [_dialect(head, delimiter, file) for delimiter in DELIMITERS]
    return max(dialects, key=lambda dialect: dialect[:2])


def _dialect(head: str, delimiter: str, file: InputFile) -> Dialect:
    top, _ = take_top(split_cells(io.StringIO(head, newline=""), delimiter))
    rows = [cells for cells in top if any(cells)]
    if not rows:
        return Dialect()
    header_at = find_header(top, file)
    first = rows[0] if header_at is None else top[header_at]
    width = usual_width(top) if header_at is None else len(first)
    regularity = [len(cells) for cells in rows].count(width) / len(rows) if width > 1 else 0
    # Do not mistake prose for a table: in prose, a space follows a comma, and a tab only indents.
    is_tight = delimiter == "\t" or delimiter + " " not in head.lstrip().partition("\n")[0]
    is_regular = is_tight and regularity > 0.9 and any(cells[0] or cells[2:] for cells in rows)
    if header_at is not None and (first is rows[0] or width == usual_width(top) > 1):
        is_named = any(is_usual(name, "text") for name in first) or (
            "_" in first[0] if width == 1 else all(name.isidentifier() for name in first)
        )
        if width > 1 or delimiter == ",":
            return Dialect(True, regularity, is_named or is_regular, delimiter)
    is_table = is_regular and len(rows) > 2
    return Dialect(False, regularity, is_table, delimiter) if regularity else Dialect()


def standard_quotes(lines: Iterator[str], head: str, delimiter: str) -> Iterator[str]:
    """Return the lines with inner quotes doubled, if the file escapes them with a backslash."""
    if delimiter == "\t" or '\\"' not in head or not _BACKSLASHED_QUOTE.search(head):
        return lines
    return map(partial(_BACKSLASHED.sub, lambda pair: '""' if '"' in pair[0] else "\\"), lines)


def split_cells(lines: Iterator[str], delimiter: str) -> NumberedCells:
    """Split lines into cells. A line with a stray quote is one row, and does not swallow others."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    top = next(lines, "")
    lines = chain([top], lines)
    # Whether a space follows every delimiter in the first line, as in "text, label".
    padded = 0 < top.count(delimiter) == top.count(delimiter + " ")
    number, reread = 1, 0
    while True:
        ahead, lines = tee(lines)  # `lines` stays at the start of the row being read
        ahead = _up_to_limits(ahead, delimiter)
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
        except (csv.Error, _PastLimit) as error:
            if isinstance(error, _PastLimit) and number > start:
                continue  # earlier rows counted towards the limits, so retry with a new reader
            first = next(lines)
        reread += start + reader.line_num - number
        # The lines after an unclosed quote are read again. Limit that, or the time is quadratic.
        if reread > 2 * MAX_VALUES + 10 * number:
            raise OSError(f"too many quotes are opened and not closed, from line {number}")
        yield number, _split_alone(first.rstrip("\r\n"), delimiter)
        number += 1


class _PastLimit(Exception):
    """One CSV reader has been given more cells or characters than a single row may have."""


def _up_to_limits(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Yield lines, but raise once together they have more cells or characters than a row may have.

    Without this limit, an unclosed quote could join all the remaining lines into one row.
    """
    cells = size = 0
    for line in lines:
        cells += line.count(delimiter) + 1
        size += len(line)
        if cells > MAX_VALUES or size > MAX_RECORD_BYTES:
            raise _PastLimit
        yield line


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Tell whether lines that were read as one quoted row are really separate rows of a TSV."""
    tabs = {line.count("\t") for line in lines if line.strip()}
    return delimiter == "\t" and min(tabs) >= max(width - 1, 1)


def _split_alone(line: str, delimiter: str) -> RowCells | BadRecord:
    if len(line) > MAX_RECORD_BYTES:
        return too_large()
    if line.count(delimiter) >= MAX_VALUES:
        return BadRecord("too_large", f"the row holds more than {MAX_VALUES:,} cells")
    if delimiter == "\t":
        return line.split("\t")
    if line.count('"') % 2:
        return BadRecord("bad_row", "a quote is opened and not closed")
    return next(csv.reader([line], delimiter=delimiter))
