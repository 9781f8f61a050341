"""What the demo shows: a live panel on a terminal, and a line a round elsewhere."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from stream_nb import terminal

_NO_LABEL = "(no label)"
_RECENT = 100
_BARS = " ▁▂▃▄▅▆▇█"


class Outcome(NamedTuple):
    text: str
    label: str | None
    confidence: float | None
    truth: str


class View:
    def __init__(self, live: Live | None) -> None:
        self._live = live
        self._latest: deque[Outcome] = deque(maxlen=10)
        self._curve: list[float] = []
        self.right: list[bool] = []

    def show(self, outcomes: Sequence[Outcome], version: int) -> None:
        self._latest.extend(outcomes)
        right = [outcome.label == outcome.truth for outcome in outcomes]
        self.right += right
        self._curve.append(sum(right) / len(right))
        if self._live:
            self._live.update(self._panel(version), refresh=True)
        else:
            last = outcomes[-1]
            print(
                f"{len(self.right):>6,} labelled {self._curve[-1]:>5.0%} right  ",
                terminal.plain(f"{last.label or _NO_LABEL:<12} {last.text[:48]}"),
                flush=True,
            )

    def _panel(self, version: int) -> Group:
        table = Table(box=None, pad_edge=False, expand=True)
        table.add_column("label", width=12, no_wrap=True)
        table.add_column("sure", width=4, justify="right")
        table.add_column("feedback", width=14, no_wrap=True)
        table.add_column("message", ratio=1, no_wrap=True)
        for text, label, confidence, truth in self._latest:
            verdict = ("✓", "green") if label == truth else (terminal.plain(f"✗ {truth}"), "red")
            sure = "" if confidence is None else f"{confidence:.0%}"
            shown = terminal.plain(label or _NO_LABEL)
            table.add_row(shown, sure, Text(*verdict), terminal.plain(text[:200]))
        recent = self.right[-_RECENT:]
        curve = "".join(_BARS[round(share * (len(_BARS) - 1))] for share in self._curve)
        summary = Text.assemble(
            "\naccuracy ",
            (curve, "cyan"),
            (f" {sum(recent) / len(recent):.0%}", "bold"),
            f" of the last {len(recent)}\n{len(self.right):,} labelled, model version {version:,}",
        )
        return Group(table, summary)


@contextmanager
def viewing() -> Iterator[View]:
    console = terminal.console()
    if not console.is_terminal:
        yield View(None)
        return
    with Live(console=console, auto_refresh=False) as live:
        yield View(live)
