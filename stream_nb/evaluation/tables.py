"""An evaluation's results as sentences and tables, for both the terminal and the HTML report."""

import math
from typing import NamedTuple

from stream_nb.evaluation.comparison import Difference
from stream_nb.evaluation.metrics import Metrics
from stream_nb.evaluation.run import Scorecard

_FIGURES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "log_loss": "log-loss",
    "ece": "calibration error",
    "auc": "AUC",
    "coverage": "coverage",
    "answered_accuracy": "accuracy when it answers",
    "coverage_at_90": "could answer at 90% precision",
    "coverage_at_95": "could answer at 95% precision",
    "coverage_at_99": "could answer at 99% precision",
    "majority_baseline": "majority-class baseline",
}
_DECIMALS = {"log_loss": 3, "ece": 3, "auc": 4}  # the others are percentages


class TextTable(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


def scope(result: Scorecard) -> str:
    words = f"{result.metrics.judged:,} messages judged"
    if result.messages and "feedback_share" in result.facts:
        words += f" of {result.messages:,}; {result.facts['feedback_share']:.1%} got feedback"
    return words + "."


def verdict(result: Scorecard) -> str | None:
    if not (other := result.against):
        return None
    words = f"{other.name} changes {other.changed:,} of {result.messages:,} answers."
    if not (accuracy := other.difference.get("accuracy")) or not other.changed:
        return words
    words += f" Of those judged it fixes {other.fixed:,} and breaks {other.broken:,}"
    if (accuracy.p_value or 1) >= 0.05:
        return f"{words}, which could be chance."
    return f"{words}, so it is {'more' if accuracy.value > 0 else 'less'} accurate on them."


def figures(result: Scorecard) -> TextTable:
    other, rows = result.against, []
    for key, name in _FIGURES.items():
        if getattr(result.metrics, key) is None:
            continue
        rows.append([name, _figure(key, getattr(result.metrics, key))])
        if other:
            rows[-1].append(_figure(key, getattr(other.metrics, key)))
            rows[-1] += _difference(key, other.difference.get(key))
    if other:
        return TextTable(["", result.name, other.name, "difference", "95% interval", "p"], rows)
    return TextTable(["", result.name], rows)


def by_class(metrics: Metrics) -> TextTable:
    columns = ["class", "precision", "recall", "F1", "false positives", "messages"]
    rows = [
        [name, *(f"{share:.1%}" for share in c[:3]), f"{c.false_positives:,}", f"{c.support:,}"]
        for name, c in metrics.classes.items()
    ]
    return TextTable(columns, rows)


def confusion(metrics: Metrics) -> TextTable:
    rows = [
        [name, *(f"{n:,}" for n in (*answers.values(), metrics.classes[name].unanswered))]
        for name, answers in metrics.confusion.items()
    ]
    return TextTable(["true \\ answered", *metrics.confusion, "(none)"], rows)


def commonest_confusions(metrics: Metrics, top: int = 10) -> TextTable:
    cells = [
        (count, truth, answer)
        for truth, answers in metrics.confusion.items()
        for answer, count in answers.items()
        if count and answer != truth
    ]
    worst = sorted(cells, key=lambda cell: -cell[0])[:top]
    rows = [[f"{truth} → {answer}", f"{count:,}"] for count, truth, answer in worst]
    return TextTable(["commonest mistakes (true → answered)", "messages"], rows)


def _figure(key: str, value: float, sign: str = "") -> str:
    if math.isnan(value):
        return "–"
    return f"{value:{sign}.{_DECIMALS[key]}f}" if key in _DECIMALS else f"{value:{sign}.2%}"


def _difference(key: str, difference: Difference | None) -> list[str]:
    if difference is None:
        return ["", "", ""]
    value, interval, p_value = difference
    bounds = " to ".join(_figure(key, bound, "+") for bound in interval or ())
    return [_figure(key, value, "+"), bounds, "" if p_value is None else f"{p_value:.3f}"]
