"""Read files, folders, archives and standard input as one stream of rows.

This module tells which format a file has, mostly from how it starts, and hands it to that
format's reader.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, Literal

from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.files import folders, streams, text_files
from stream_nb.inputs.files.delimited import DELIMITERS, find_dialect, split_cells, standard_quotes
from stream_nb.inputs.files.folders import FolderItem, Holds, Opener, Tree, printable
from stream_nb.inputs.files.json_files import json_lines, json_values, read_json_rows
from stream_nb.inputs.files.rows import LINES_ADVICE, BadRow, InputFile, RowKind, Rows
from stream_nb.inputs.files.tables import read_parquet, read_table, read_workbook
from stream_nb.inputs.limits import check_expansion
from stream_nb.inputs.mail.message import looks_like_mail
from stream_nb.inputs.settings import FileOptions

OuterFormat = Literal[
    "empty", "tar", "zip", "workbook", "Parquet", "mbox", "mail", "foreign", "text"
]
TextFormat = Literal["JSON lines", "JSON", "fastText", "table", "structured", "lines"]

_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_DATA_SUFFIXES = (*_TABLE_SUFFIXES, *_JSON_LINES_SUFFIXES, ".json")
_MBOX_SUFFIXES = (".mbox", ".mbx")
_STRUCTURED_SUFFIXES = (".js", ".py", ".sql", ".xml", ".yaml", ".yml", ".toml", ".srt", ".vtt")
_SUFFIX = re.compile(r"(\.\w+)(?:\.(?:gz|xz|bz2|zstd?))?$")
_JOB_MARKER = re.compile(r"(?:^|/)_\w+$")  # a job's status file, like Spark's `_committed_17`
_MAX_ARCHIVE_DEPTH = 2
_LINES_SURVEYED = 8  # lines read from a file to tell a document from a data file
_JSON_LINES_START = re.compile(
    r'\s*+(?:\{[^\S\r\n]*+["}].*\}|"\{\s*+\\".*\}")[^\S\r\n]*+(?:[\r\n]|\Z)'
)
_JSON_START = re.compile(r'\s*+(?:\[\s*+(?:\{|\]\s*+\Z)|\{\s*+")')
# The start of a format that is refused: XML or HTML, Python's dicts, arrays of anything but
# objects, YAML, SQL, ARFF, or a script that assigns JSON or passes it to a function.
_STRUCTURED_START = re.compile(
    r"""\s*+(?:<[?!]\w|<(\w++)[^<>\n]*+>\s*+<\w|\{\s*+(?:'|\w++\s*+[:=])|\[\s*+(?:\[|["'].*["']\s*+[,\]])"""
    r"|---\s++(?:- )?\w++:|- \w++: .*+\n +\w++:|(?:\w++: .*+\n)++---\s"
    r"|INSERT INTO |CREATE TABLE |@(?i:relation) "
    r"|(?:(?://|#!|/\*).*+\n\s*+)*+(?:(?:export|default|var|let|const) ++)*+"
    r"""(?:[\w.$"'\[\]]++ *+[=(] *+|\)\]\}',?\s*+|(?<=default ))"""
    r"""(?:\[\s*+[{\["']|\{\s*+["'\w]++ ?:))"""
)
# A line of code or settings: it opens or closes a bracket, or has a key and a value.
_CODE_LINE = re.compile(
    r"""\s*+(?:[][(){},;]++$|\{?\s*+["'][\w-]++["'] ?:|[\w.]++(?:=| = ["'\[{])|\[+[\w.]++\]+$)"""
    r"""|\s++(?:- )?\w++:(?: |$)|[A-Z-]++[:;]\S|\{?\\[a-z]|.*(?:[\[{]|["'\d] ?[])}][,;])$"""
)
# Logs and event streams: two consecutive lines that each end in a JSON object.
_JSON_IN_LINES = re.compile(r'\{"\w++":.*\}\s*\n.*\{"\w++":')
_FOREIGN_FORMATS = {
    b"ARROW1": "an Arrow or Feather file",
    b"\xff\xff\xff\xff": "an Arrow stream",
    b"Obj\x01": "an Avro container",
    b"ORC\x00": "an ORC file",
    b"SQLite format 3": "an SQLite database",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
    b"!BDN": "an Outlook PST file",
    b"%PDF-": "a PDF file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!\x1a": "a RAR archive",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
}
_CONVERT = "convert it to CSV, JSON lines, Parquet or mbox"


def read_files(
    paths: Sequence[str | Path],
    options: FileOptions,
    kind: RowKind,
    on_progress: Callable[[int], None] | None = None,
    on_last_at_hand: Callable[[], None] = lambda: None,
    on_open: Callable[[InputFile], None] = lambda _: None,
) -> Rows:
    """Stream the rows of every path; `-` is standard input.

    "messages" need text, "examples" text and a label, and "feedback" a label and an id or text.
    A row that lacks them is a `BadRow`, and a file that cannot be used raises `BadFile`.
    `on_progress` gets the number of bytes read since its last call. `on_open` is called before each
    file, and `on_last_at_hand` before the last row that standard input has supplied so far.
    """
    for path in paths:  # check all before reading any, so a typo does not leave a job half done
        if str(path) != "-" and not Path(path).exists():
            raise BadFile(f"{printable(str(path))}: No such file or directory")
    reader = _Reader(options, kind, on_open)
    for path in map(Path, paths):
        name = "<stdin>" if str(path) == "-" else printable(str(path))
        with _naming(name):
            if str(path) == "-":
                yield from _read_stdin(partial(reader.file, name), on_progress, on_last_at_hand)
            elif path.is_dir():
                yield from reader.tree(folders.folder_tree(path), on_progress)
            else:
                with path.open("rb") as stream:
                    yield from reader.file(name, streams.read_blocks(stream, on_progress))


def total_bytes(paths: Sequence[str | Path]) -> int | None:
    """Return the total size of the input files, for a progress bar, or None if it is unknown."""
    total = 0
    try:
        for path in map(Path, paths):
            if str(path) == "-" or not (path.is_dir() or path.is_file()):
                return None
            if path.is_dir():
                files = folders.input_files(folders.folder_tree(path))
                total += sum(Path(at, name).stat().st_size for at in files for name in files[at])
            else:
                total += path.stat().st_size
    except OSError:
        return None
    return total


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadFile(f"{name}: {error.strerror or error}") from None


def _read_stdin(
    read: Callable[[Iterator[bytes]], Rows],
    on_progress: Callable[[int], None] | None,
    on_last_at_hand: Callable[[], None],
) -> Rows:
    last_line = 0  # the number of the last complete, non-blank line received so far

    def counted() -> Iterator[bytes]:
        nonlocal last_line
        lines = 0
        for block in streams.read_blocks(sys.stdin.buffer, on_progress):
            last_line = lines + block[: block.rfind(b"\n") + 1].rstrip().count(b"\n") + 1
            lines += block.count(b"\n")
            yield block

    for row in read(counted()):
        if row.line == last_line:
            on_last_at_hand()
        yield row


@dataclass
class _Reader:
    """Hands each file, folder or archive to the reader for its format."""

    options: FileOptions
    kind: RowKind
    on_open: Callable[[InputFile], None]
    archive_depth: int = 0

    def file(self, name: str, blocks: Iterator[bytes], entry: FolderItem | None = None) -> Rows:
        """Return the rows of one file. `entry` is given if the file is in a folder or archive."""
        head, blocks = streams.peek(streams.decompress(blocks))
        file = InputFile(name, self.options, self.kind, entry.label if entry else None)
        suffix = _suffix(name)
        container = file.format = _container(head, suffix, self.options)
        if entry and (refusal := _refusal(entry, container, file)):
            return iter([BadRow(name, 1, refusal, None)])
        self.on_open(file)
        match container:
            case "empty":
                return iter(())
            case "foreign":
                what = _FOREIGN_FORMATS[next(filter(head.startswith, _FOREIGN_FORMATS))]
                raise BadFile(f"{name}: not text, but {what}; {_CONVERT}")
            case "mail":
                return text_files.read_one_mail(blocks, file)
            case "mbox":
                is_mailbox = not entry or entry.among == "mailbox" or suffix in _MBOX_SUFFIXES
                if is_mailbox and name != "<stdin>":
                    file.place_label = folders.mbox_label(PurePath(name))
                return text_files.read_mbox(blocks, file)
            case "text":
                return _read_text(streams.decode(blocks, file), file, entry)
        return self._read_spooled(blocks, file)

    def tree(self, tree: Tree, on_progress: Callable[[int], None] | None = None) -> Rows:
        def holds(name: str, opener: Opener) -> Holds:
            with _naming(name), opener() as stream:
                head, _ = streams.peek(streams.decompress(streams.read_blocks(stream)))
            return _holds(head, InputFile(name, self.options, self.kind))

        labelled = InputFile(tree.name, self.options, self.kind).has_own_labels
        for entry in folders.entries(tree, holds, labelled):
            with _naming(entry.name), entry.open() as stream:
                yield from self.file(entry.name, streams.read_blocks(stream, on_progress), entry)

    def _read_spooled(self, blocks: Iterator[bytes], file: InputFile) -> Rows:
        with streams.spooled(blocks) as spool:
            if file.format == "Parquet":
                yield from read_parquet(spool, file)
            elif file.format == "workbook" or (file.format == "zip" and _is_workbook(spool)):
                yield from read_workbook(spool, file)
            elif self.archive_depth == _MAX_ARCHIVE_DEPTH:
                raise BadFile(f"{file.name}: too many archives within archives; unpack it")
            else:
                inner = _Reader(self.options, self.kind, self.on_open, self.archive_depth + 1)
                with folders.archive_tree(spool, file.name, file.format == "zip") as tree:
                    yield from inner.tree(tree)


def _suffix(name: str) -> str:
    found = _SUFFIX.search(name.lower())
    return found[1] if found else ""


def _container(head: bytes, suffix: str, options: FileOptions) -> OuterFormat:
    if not head:
        return "empty"
    if head[257:263] in (b"ustar\0", b"ustar "):
        return "tar"
    if head.startswith(b"PK\x03\x04"):
        return "zip"
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        return "workbook"
    if head.startswith(b"PAR1\x15"):
        return "Parquet"
    if head.startswith(tuple(_FOREIGN_FORMATS)):
        return "foreign"
    if suffix == ".eml":
        return "mail"
    stated = "text" if suffix in _DATA_SUFFIXES else options.input.format
    if stated == "mail" or (stated == "auto" and looks_like_mail(head)):
        return "mbox" if head.startswith(b"From ") else "mail"
    return "text"


def _is_workbook(spool: IO[bytes]) -> bool:
    """Tell a workbook from other zips. A damaged zip gives True, for `read_workbook` to report."""
    import zipfile

    try:
        archive = zipfile.ZipFile(spool)
        check_expansion(sum(each.file_size for each in archive.infolist()), spool.seek(0, 2))
        names = archive.namelist()
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        return True
    finally:
        spool.seek(0)
    return "[Content_Types].xml" in names or "mimetype" in names


def _holds(head: bytes, file: InputFile) -> Holds:
    """Tell from its first bytes what kind of thing a file in a folder is."""
    suffix = _suffix(file.name)
    match _container(head, suffix, file.options):
        case "empty" | "foreign":
            return "nothing"
        case "mail":
            return "mail"
        case "mbox":
            # A single mail may start with `From ` too. Thunderbird's `From -` always means an mbox.
            is_many = head[5:6] in b"-\r\n" or text_files.has_several_mails(head)
            is_named = suffix in _MBOX_SUFFIXES or PurePath(file.name).name == "mbox"
            return "mailbox" if is_many or is_named else "mail"
        case "text" if suffix not in _DATA_SUFFIXES:
            text = b"".join(head.splitlines(True)[:_LINES_SURVEYED]).decode("utf-8-sig", "replace")
            return "document" if _text_format(text, file)[0] in ("lines", "structured") else "data"
    return "data"


def _refusal(entry: FolderItem, container: OuterFormat, file: InputFile) -> BadRecord | None:
    """Return the reason to skip a file in a folder, or None if it is to be read."""
    if container == "empty":
        return BadRecord("empty", "the file is empty")
    if entry.is_deleted and file.kind != "messages":
        return text_files.deleted()
    if entry.among in ("mail", "mailbox") and container not in ("mail", "mbox", "tar", "zip"):
        return BadRecord("side_file", "it is among mail, and is not mail")
    if container == "foreign":
        return BadRecord("side_file", "it is not text")
    if entry.among == "nothing":
        return BadRecord("side_file", "it lies beside the classes' folders")
    if entry.among == "data" and _JOB_MARKER.search(entry.name):
        return BadRecord("side_file", "it is a marker left by the job that wrote the data")
    return None


def _text_format(head: str, file: InputFile) -> tuple[TextFormat, str]:
    """Return the file's format, and the delimiter to use if the file is read as a table."""
    suffix = _suffix(file.name)
    stated = "auto" if suffix in _DATA_SUFFIXES else file.options.input.format
    if stated != "text":
        if _JSON_LINES_START.match(head):
            return "JSON lines", ""
        if _JSON_START.match(head) and not (suffix in _JSON_LINES_SUFFIXES and '\n{"' in head):
            return "JSON", ""
        if stated == "json" or suffix in (*_JSON_LINES_SUFFIXES, ".json"):
            return "JSON lines", ""
    label = text_files.FASTTEXT_LABEL.search(head.lstrip().partition("\n")[0])
    if label and not file.options.text_column and not (suffix in _TABLE_SUFFIXES and label.start()):
        return "fastText", ""
    dialect = find_dialect(head, file)
    if suffix in _TABLE_SUFFIXES:
        return "table", dialect.delimiter
    if stated == "text":
        return "lines", dialect.delimiter
    lines = list(filter(None, map(str.rstrip, head[:4000].splitlines())))
    is_code = len(list(filter(_CODE_LINE.match, lines))) > max(2, len(lines) / 2)
    has_columns = dialect.has_header or file.options.text_column
    if (
        suffix in _STRUCTURED_SUFFIXES
        or _STRUCTURED_START.match(head)
        or (not has_columns and (is_code or _JSON_IN_LINES.search(head, 0, 2000)))
    ):
        return "structured", ""
    return "table" if dialect.is_table else "lines", dialect.delimiter


def _read_text(texts: Iterator[str], file: InputFile, entry: FolderItem | None) -> Rows:
    if entry and entry.among == "document" and _suffix(file.name) not in _DATA_SUFFIXES:
        file.format = "each file is one example (for one to a line, name the file with --label)"
        return text_files.read_document(texts, file)
    head = ""
    while not head.strip():
        if (text := next(texts, None)) is None:
            return iter(())
        head += text
    texts = chain([head], texts)

    form, delimiter = _text_format(head, file)
    file.format = form
    if form == "JSON lines":
        return read_json_rows(json_lines(texts), file, at_hand=head.count("\n"))
    if form == "JSON":
        return read_json_rows(json_values(texts, file.name), file, at_hand=head.count("}"))
    if entry and form in ("lines", "structured"):
        error = BadRecord("side_file", "it lies beside the data files")
        return iter([BadRow(file.name, 1, error, None)])
    if form == "structured":
        raise BadFile(
            f"{file.name}: this is structured text of a kind that is not read, such as XML or "
            f"YAML; {_CONVERT}. {LINES_ADVICE}"
        )
    lines = streams.split_lines(texts)
    needs_columns = file.has_own_labels or file.options.text_column
    if form == "table" or (form == "lines" and needs_columns):
        file.format = DELIMITERS[delimiter]
        cells = split_cells(standard_quotes(lines, head, delimiter), delimiter)
        return read_table(cells, file, delimiter)
    return text_files.read_lines(lines, file, fasttext=form == "fastText")
