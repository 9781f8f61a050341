"""The report's plots, as SVG. Math text is off, so a `$` in a class name is shown as it is."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from stream_nb import terminal
from stream_nb.drift import FallDetector
from stream_nb.evaluation.metrics import Array, Metrics
from stream_nb.evaluation.report.details import THRESHOLDS, Details
from stream_nb.evaluation.run import Scorecard

MAX_CLASSES = 20  # only this many of the commonest classes are drawn
FEW_CLASSES = 6  # with at most this many, three plots share a row

_SIDES = ["#2563eb", "#ea8a0c"]
_GREY, _RED = "#6b7280", "#dc2626"
_THIRD, _HALF = (3.3, 3.1), (5, 3.8)  # sizes in inches of plots that fill a third or half of a row
_NOT_IN_XML = dict.fromkeys([0xFFFE, 0xFFFF], "\N{REPLACEMENT CHARACTER}")
_POINTS = 400
_SHORTEST_SPAN_S = 600  # if messages span less time, the x axis counts them instead of giving times
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser draws the text, so any alphabet shows
    "svg.hashsalt": "stream-nb",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eef0f3",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def draw(result: Scorecard, details: Details, in_order: bool) -> dict[str, str]:
    """Draw the plots, and return each as a data URL."""
    candidates = [(result.name, result.metrics)]
    candidates += [(result.against.name, result.against.metrics)] if result.against else []
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = {
            "confusion": _confusion(result.metrics),
            "reliability": _reliability(candidates),
            "thresholds": _thresholds(result.metrics, details),
        }
        if in_order:
            figures["timeline"] = _timeline(candidates, details)
        return {name: _data_url(figure) for name, figure in figures.items()}


def drift_points(right: bytes | bytearray) -> list[int]:
    detector = FallDetector()
    return [at for at, value in enumerate(right) if detector.update(value) is not None]


def _timeline(candidates: Sequence[tuple[str, Metrics]], details: Details) -> Figure:
    figure = Figure((10.4, 2.8))
    axes, size = figure.subplots(), len(details.times_s)
    window = min(max(size // 25, 50), size)
    ends = np.unique(np.linspace(window // 2 + 1, size, _POINTS).astype(int))
    starts, places = np.maximum(ends - window, 0), _time_axis(axes, details)
    for (name, _), right, colour in zip(candidates, details.right, _SIDES, strict=False):
        total = np.append(0, np.cumsum(np.frombuffer(right, np.uint8), dtype=np.int64))
        accuracy = (total[ends] - total[starts]) / (ends - starts)
        axes.plot(places[ends - 1], accuracy, color=colour, label=_in_legend(name))
    baseline = candidates[0][1].majority_baseline
    axes.axhline(baseline, color=_GREY, linestyle=":", label="majority class")
    for number, at in enumerate(drift_points(details.right[0])):
        label = None if number else "drift"
        axes.axvline(places[at], color=_RED, linestyle="--", linewidth=0.8, label=label)
    axes.set_ylabel(f"accuracy on the last {window:,}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=4)
    return figure


def _time_axis(axes: Axes, details: Details) -> Array:
    """Set up the x-axis, and return each message's x value: its time if usable, else its number."""
    times = np.frombuffer(details.times_s, np.uint32)
    clock = np.maximum.accumulate(times)
    span = int(clock[-1] - clock[0])
    if times.all() and span >= _SHORTEST_SPAN_S and np.median(clock - times) < span / 100:
        locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        axes.set_xlabel("time (UTC)")
        return clock.astype("datetime64[s]")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel("messages judged")
    return np.arange(1, len(times) + 1)


def _confusion(metrics: Metrics) -> Figure:
    names = _commonest(metrics)
    rows = [
        [metrics.confusion[c][a] for a in names] + [metrics.classes[c].unanswered] for c in names
    ]
    counts = np.array(rows)[:, : len(names) + (metrics.coverage < 1)]
    shares = counts / np.array([[max(metrics.classes[name].support, 1)] for name in names])
    figure = Figure(_THIRD if len(names) <= FEW_CLASSES else (10.4, 2 + len(names) / 4))
    axes = figure.subplots()
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else "#111827" if count else "#c4c9d1"
        axes.text(column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", c=colour, size=8)
    labels = [*map(_short, names), "(none)"][: counts.shape[1]]
    axes.set_xticks(np.arange(len(labels)) + 0.5, labels, rotation=35, ha="right")
    axes.set_yticks(np.arange(len(names)) + 0.5, labels[: len(names)])
    axes.set(xlabel="answered", ylabel="true", frame_on=False)
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.grid(False)
    return figure


def _reliability(candidates: Sequence[tuple[str, Metrics]]) -> Figure:
    figure, axes = _unit_square(candidates[0][1], "confidence", "share right")
    for (name, metrics), colour in zip(candidates, _SIDES, strict=False):
        bins = [found for found in metrics.calibration if found.confidence]
        confidence, accuracy, sizes = np.array(bins).reshape(-1, 3).T
        axes.scatter(confidence, accuracy, 8 + 140 * sizes / metrics.judged, colour, clip_on=False)
        axes.plot(confidence, accuracy, color=colour, label=_in_legend(name))
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":", label="calibrated")
    axes.legend(loc="upper left")
    return figure


def _thresholds(metrics: Metrics, details: Details) -> Figure:
    figure, axes = _unit_square(metrics, "recall", "precision")
    names = [name for name in _commonest(metrics) if metrics.classes[name].support]
    colours = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20"]
    for index, name in enumerate(names):
        by_step = details.histogram[details.classes.index(name)]
        wrong, right = by_step[:, ::-1].cumsum(axis=1)[:, ::-1]  # at or above each threshold
        with np.errstate(invalid="ignore"):
            precision, recall = right / (right + wrong), right / right[0]
        axes.plot(recall, precision, color=colours(index), linewidth=1.2, label=_in_legend(name))
        for threshold, marker in (0.5, "o"), (0.9, "^"):
            at = int(threshold * THRESHOLDS)
            axes.plot(recall[at], precision[at], marker, color=colours(index), markersize=4.5)
    if len(metrics.classes) <= FEW_CLASSES:
        axes.legend(loc="lower left")
    else:
        figure.legend(loc="outside right upper", fontsize=7.5, labelspacing=0.35)
    return figure


def _unit_square(metrics: Metrics, across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(_THIRD if len(metrics.classes) <= FEW_CLASSES else _HALF)
    axes = figure.subplots()
    axes.set(xlabel=across, ylabel=up, xlim=(0, 1.02), ylim=(0, 1.02))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def _commonest(metrics: Metrics) -> list[str]:
    return sorted(sorted(metrics.classes, key=lambda c: -metrics.classes[c].support)[:MAX_CLASSES])


def _in_legend(name: str) -> str:
    return f" {_short(name)}"  # without the space, matplotlib would hide a name that starts with _


def _short(name: str) -> str:
    shown = terminal.plain(name).translate(_NOT_IN_XML)
    return shown if len(shown) <= 20 else f"{shown[:9]}…{shown[-10:]}"


def _data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
