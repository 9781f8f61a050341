"""Files, folders, archives and standard input, as one stream of rows.

This module tells which format a file has, mostly from how it starts, and hands it to that
format's reader.
"""

import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath

from stream_nb.errors import BadFile
from stream_nb.inputs.files import folders, streams
from stream_nb.inputs.files.delimited import find_delimiter, split_cells
from stream_nb.inputs.files.json_files import json_lines, json_values, read_json_rows
from stream_nb.inputs.files.rows import InputFile, Kind, Rows
from stream_nb.inputs.files.tables import read_table, read_workbook
from stream_nb.inputs.files.text_files import (
    FASTTEXT_LABEL,
    MBOX_SEPARATOR,
    read_document,
    read_lines,
    read_mbox,
    read_one_mail,
)
from stream_nb.inputs.mail.message import looks_like_mail
from stream_nb.inputs.settings import FileOptions

OnProgress = Callable[[int], None] | None

_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_DATA_SUFFIXES = (*_TABLE_SUFFIXES, *_JSON_LINES_SUFFIXES, ".json")
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_LINES_START = re.compile(r'\s*+\{[^\S\r\n]*+["}].*\}[^\S\r\n]*+(?:[\r\n]|\Z)')
_JSON_START = re.compile(r'\s*+(?:\[\s*+(?:\{|\]\s*+\Z)|\{\s*+")')


def read_files(
    paths: Sequence[str | Path],
    options: FileOptions,
    kind: Kind,
    on_progress: OnProgress = None,
    on_last_at_hand: Callable[[], None] = lambda: None,
) -> Rows:
    """Stream the rows of every path; `-` is standard input.

    "messages" need text, "examples" text and a label, and "feedback" a label and an id or text.
    A row that lacks them is a `BadRow`, and a file that cannot be used raises `BadFile`.
    `on_progress` gets the number of bytes read since its last call. `on_last_at_hand` is called
    before a row after which standard input may keep us waiting.
    """
    for path in paths:  # first, so that a mistyped name does not leave a job half done
        if str(path) != "-" and not Path(path).exists():
            raise BadFile(f"{folders.printable(str(path))}: No such file or directory")
    for path in paths:
        file = InputFile(folders.printable(str(path)), options, kind)
        try:
            if str(path) == "-":
                yield from _read_stdin(file._replace(name="<stdin>"), on_progress, on_last_at_hand)
            elif Path(path).is_dir():
                for inner, label in folders.list_folder(Path(path)):
                    file = InputFile(folders.printable(str(inner)), options, kind, label)
                    yield from _read_file(inner, file, on_progress, in_folder=True)
            else:
                yield from _read_file(Path(path), file, on_progress, in_folder=False)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise BadFile(f"{file.name}: {getattr(error, 'strerror', None) or error}") from None


def total_bytes(paths: Sequence[str | Path]) -> int | None:
    """What `on_progress` will add up to, or None if that cannot be known."""
    total = 0
    try:
        for path in map(Path, paths):
            if str(path) == "-" or not (path.is_dir() or path.is_file()):
                return None
            files = [file for file, _ in folders.list_folder(path)] if path.is_dir() else [path]
            total += sum(file.stat().st_size for file in files)
    except OSError:
        return None
    return total


def _read_stdin(
    file: InputFile, on_progress: OnProgress, on_last_at_hand: Callable[[], None]
) -> Rows:
    last_line = 0  # the last whole one that has come, not counting blank ones

    def counted() -> Iterator[bytes]:
        nonlocal last_line
        lines = 0
        for block in streams.read_blocks(sys.stdin.buffer, on_progress):
            last_line = lines + block[: block.rfind(b"\n") + 1].rstrip().count(b"\n") + 1
            lines += block.count(b"\n")
            yield block

    for row in _read_blocks(counted(), file, in_folder=False):
        if row.line == last_line:
            on_last_at_hand()
        yield row


def _read_file(path: Path, file: InputFile, on_progress: OnProgress, in_folder: bool) -> Rows:
    with path.open("rb") as stream:
        yield from _read_blocks(streams.read_blocks(stream, on_progress), file, in_folder)


def _read_blocks(blocks: Iterator[bytes], file: InputFile, in_folder: bool) -> Rows:
    head, blocks = streams.peek(streams.decompress(blocks))
    suffix = PurePath(re.sub(r"\.(gz|xz|bz2)$", "", file.name.lower())).suffix
    if head[257:263] in (b"ustar\0", b"ustar "):
        return _read_archive(blocks, file)
    if head.startswith(_WORKBOOK_STARTS):
        return read_workbook(b"".join(blocks), file)
    if suffix in _DATA_SUFFIXES:
        return _read_text(blocks, file, suffix)

    stated = file.options.input.format
    if suffix == ".eml":
        return read_one_mail(blocks, file)
    if stated == "mail" or (stated == "auto" and looks_like_mail(head)):
        if not MBOX_SEPARATOR.match(head):
            return read_one_mail(blocks, file)
        if not in_folder and file.name != "<stdin>":
            file = file._replace(label=folders.mbox_label(PurePath(file.name).name))
        return read_mbox(blocks, file)
    if in_folder:
        return read_document(streams.decode(blocks, file.options.encoding, file.name), file)
    return _read_text(blocks, file, suffix)


def _read_text(blocks: Iterator[bytes], file: InputFile, suffix: str) -> Rows:
    options = file.options
    texts = streams.decode(blocks, options.encoding, file.name)
    head = ""
    while not head.strip():
        if (text := next(texts, None)) is None:
            return iter(())
        head += text
    texts = chain([head], texts)

    stated = "auto" if suffix in _DATA_SUFFIXES else options.input.format
    if stated != "text":
        if _JSON_LINES_START.match(head):
            return read_json_rows(json_lines(texts), file)
        if _JSON_START.match(head) and not (suffix in _JSON_LINES_SUFFIXES and '\n{"' in head):
            return read_json_rows(json_values(texts, file.name), file)
        if stated == "json" or suffix in (*_JSON_LINES_SUFFIXES, ".json"):
            return read_json_rows(json_lines(texts), file)

    lines = streams.split_lines(texts)
    if suffix not in _TABLE_SUFFIXES and FASTTEXT_LABEL.search(head.lstrip().partition("\n")[0]):
        return read_lines(lines, file, fasttext=True)
    delimiter, is_table = find_delimiter(head, file)
    must_be_table = suffix in _TABLE_SUFFIXES or options.text_column or file.kind != "messages"
    if must_be_table or (is_table and stated != "text"):
        return read_table(split_cells(lines, delimiter), file, delimiter)
    return read_lines(lines, file, fasttext=False)


def _read_archive(blocks: Iterator[bytes], file: InputFile) -> Rows:
    import tarfile

    stream = io.BufferedReader(streams.BlockStream(blocks))
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every one
                path = PurePosixPath(member.name)
                if member.isfile() and folders.is_archived_input(path):
                    inner = file._replace(
                        name=f"{file.name}/{folders.printable(str(path))}",
                        label=folders.folder_label(path.parent),
                    )
                    content = streams.read_blocks(archive.extractfile(member))
                    yield from _read_blocks(content, inner, in_folder=True)
    except tarfile.TarError as error:
        raise BadFile(f"{file.name}: damaged archive: {error}") from None
    for _ in blocks:  # to the end, where a compressed file has its checksum
        pass
