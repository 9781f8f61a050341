"""Printing untrusted text safely: no escape sequence or markup in it takes effect."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import orjson

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_BYTES = re.compile(rb"[\x00-\x09\x0b-\x1f\x7f]|\xc2[\x80-\x9f]")
_SAFE_BYTES = bytes(
    byte for byte in range(256) if byte == 10 or (byte > 31 and byte not in (127, 194))
)


def plain(text: object) -> str:
    """Return the text on one line, with its control characters spelled out."""
    return _UNSAFE.sub(
        lambda match: " " if match[0] in "\t\r\n" else ascii(match[0])[1:-1], str(text)
    )


def counted(number: int, noun: str) -> str:
    """Return words such as "1 record" or "2,000 records"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


@cache  # rich stacks nested progress bars only if they share a console
def console(stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, stderr=stderr)


def table(columns: Iterable[object], rows: Iterable[Iterable[object]], text: int = 1) -> Table:
    """Make a table whose first `text` columns are aligned left, and the others right."""
    from rich.table import Table

    result = Table(box=None, pad_edge=False, header_style="bold")
    for index, name in enumerate(columns):
        result.add_column(plain(name), justify="left" if index < text else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(plain, row))
    return result


def note(text: object) -> None:
    print(plain(text), file=sys.stderr)


def print_json_lines(lines: Iterable[bytes]) -> None:
    data = b"".join([line + b"\n" for line in lines])
    if data.translate(None, _SAFE_BYTES):
        data = _UNSAFE_BYTES.sub(lambda match: b"\\u%04x" % match[0][-1], data)
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def print_json(value: Any) -> None:
    print_json_lines([to_json(value)])


def to_json(value: Any) -> bytes:
    """Encode a value as JSON. Named tuples become objects, and keys may be numbers."""
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    return orjson.dumps(value, lambda item: item._asdict(), options)


@contextmanager
def progress(title: str, total: int | None, wanted: bool = True) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, if that is a terminal, and yield a function to advance it."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total))
