"""Judging a contest for the command line: what is printed, and the files written."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from stream_nb import terminal
from stream_nb.errors import StreamNBError
from stream_nb.evaluation import tables
from stream_nb.evaluation.contest import Contest
from stream_nb.evaluation.disagreements import Disagreements
from stream_nb.evaluation.judging import Result, Watcher, judge
from stream_nb.evaluation.report.details import Details
from stream_nb.files import replacing


@dataclass(frozen=True)
class Outputs:
    as_json: bool = False
    report: Path | None = None
    disagreements: Path | None = None

    def __post_init__(self) -> None:
        """Refuse now what would fail after the long work."""
        if self.report:
            _check(self.report, "--report", [".html", ".htm"])
        if self.disagreements:
            _check(self.disagreements, "--disagreements", [".csv", ".jsonl"])
            if self.disagreements.exists():
                raise StreamNBError(f"{self.disagreements} exists, and may hold labels; remove it")


def present(contest: Contest, outputs: Outputs) -> None:
    details = Details(len(contest.sides))
    watchers: list[Watcher] = [details] if outputs.report else []
    with ExitStack() as stack:
        if path := outputs.disagreements:
            file = stack.enter_context(replacing(path))
            watchers.append(written := Disagreements(file, path.suffix.lower() == ".csv"))
        result = judge(contest, watchers)
    if path:
        terminal.note(
            f"wrote {written.count:,} messages to {path}; fill in their labels, then: "
            f"stream-nb send feedback {path}"
        )
    if outputs.report:
        from stream_nb.evaluation.report.page import render

        page = render(contest, result, details)
        with replacing(outputs.report) as file:
            file.write(page.encode(errors="replace"))
        terminal.note(f"wrote {outputs.report}")
    # Last, so that a reader who closes the pipe early, as `head` does, loses no file.
    if outputs.as_json:
        terminal.print_json(result.as_json())
    else:
        _show(result)


def _show(result: Result) -> None:
    out, metrics = terminal.console(), result.metrics
    out.print(terminal.plain(result.title), style="bold")
    out.print(tables.scope(result))
    if metrics.judged:
        matrix = tables.confusion(metrics)
        width = sum(
            max(map(len, cells)) + 2 for cells in zip(matrix.columns, *matrix.rows, strict=True)
        )
        mistakes = matrix if width <= out.width else tables.commonest_confusions(metrics)
        for table in tables.figures(result), tables.by_class(metrics), mistakes:
            out.print()
            out.print(terminal.table(*table))
    for line in filter(None, [tables.verdict(result), *result.notes]):
        out.print()
        out.print(terminal.plain(line))


def _check(path: Path, flag: str, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise StreamNBError(f"{flag} takes a file ending in {' or '.join(suffixes)}; got {path}")
    try:
        TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise StreamNBError(f"cannot write {path}: {error.strerror}") from None
