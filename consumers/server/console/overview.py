"""The figures on the Overview page: accuracy as labels grow, and what became of the messages.

Accuracy is measured on "spot checks": messages that were drawn at random for a person to label.
"""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from consumers.brokers.base import Record
from consumers.controls import has_mark
from consumers.monitor import as_group
from consumers.rescorer import HEADER as RESCORED
from consumers.server.console.examples import SearchableLedger
from consumers.server.console.traffic import Bar
from consumers.teacher.settings import NAME as TEACHER

_Z = 1.96  # standard errors in a 95% interval
_POINTS = 24
_LEAST_REVIEWS = 5
_WINDOW = 30  # accuracy is over the latest 30 random reviews, or the latest 25% if that is more


class Accuracy(NamedTuple):
    """Accuracy after `labels` examples were learned: `right` of `reviews` random messages."""

    labels: int
    right: int
    reviews: int

    @property
    def share(self) -> float:
        return self.right / self.reviews

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which is sound even for few reviews, or near 100%.

        >>> [round(end, 3) for end in Accuracy(0, right=8, reviews=10).interval]
        [0.49, 0.943]
        """
        spread = _Z * math.sqrt(self.right * (1 - self.share) + _Z**2 / 4)
        middle, whole = self.right + _Z**2 / 2, self.reviews + _Z**2
        return (middle - spread) / whole, (middle + spread) / whole

    def differs_from(self, other: Accuracy) -> bool:
        """Tell whether two accuracies differ by more than chance, at 95% confidence."""
        both = (self.right + other.right) / (self.reviews + other.reviews)
        error = math.sqrt(both * (1 - both) * (1 / self.reviews + 1 / other.reviews))
        return abs(self.share - other.share) > _Z * error


class Learning(NamedTuple):
    reviews: int  # the number of spot checks: messages drawn at random and then labelled
    curve: list[Accuracy]  # empty while there are too few spot checks
    first: Accuracy | None  # the baseline: accuracy on the earliest spot checks; None if too few


def learning(examples: SearchableLedger) -> Learning:
    """Work out the accuracy over a moving window of spot checks, which are drawn at random."""
    reviews = examples.random_reviews()
    total, window = len(reviews), max(_WINDOW, len(reviews) // 4)

    def before(end: int, labels: int) -> Accuracy:
        latest = reviews[max(end - window, 0) : end]
        return Accuracy(labels, sum(right for _, right in latest), len(latest))

    curve, labels, since_ms = [], 0, -(2**62)
    for end in reversed(range(total, _LEAST_REVIEWS - 1, -max(total // _POINTS, 1))):
        labels += examples.count_between(since_ms, reviews[end - 1][0])
        since_ms = reviews[end - 1][0]
        curve.append(before(end, labels))
    earliest = min(total - window, window)
    return Learning(total, curve, before(earliest, 0) if earliest >= _LEAST_REVIEWS else None)


class Labelled(NamedTuple):
    """The parts of a label record that the console's Overview page counts."""

    label: str | None
    reason: str | None
    is_teachers: bool
    group: str  # the message's value of `monitor.by`, or empty


def answer_in(record: Record, field: str | None = None) -> Labelled | None:
    """Read a label record. Return None for one from the `rescore` command, or another program."""
    with suppress(ValueError, KeyError, TypeError):
        if not has_mark(record, RESCORED):
            fields = orjson.loads(record.value or b"")
            label, reason = fields["label"], fields.get("reason")
            return Labelled(
                None if label is None else str(label),
                None if reason is None else str(reason),
                fields.get("by") == TEACHER,
                as_group(dict(fields.get("fields") or {}).get(field)),
            )
    return None


class Letter(NamedTuple):
    """A dead letter's reason, and the topic of the record that was refused."""

    reason: str
    topic: str


def letter_in(record: Record) -> Letter | None:
    """Read a dead letter. Skip `nothing_to_undo`, which arises when the console resends an undo."""
    with suppress(ValueError, KeyError, TypeError):
        fields = orjson.loads(record.value or b"")
        if fields["reason"] != "nothing_to_undo":
            return Letter(str(fields["reason"]), str(fields["topic"]))
    return None


def totals[Kind](bars: Sequence[Bar[Kind]]) -> Counter[Kind]:
    return sum((bar.counts for bar in bars), Counter())


def refusals(bars: Sequence[Bar[Letter]]) -> list[tuple[Letter, int, int]]:
    """List each kind of dead letter with its count and the time of the latest, commonest first."""
    return [
        (letter, count, max(bar.latest_ms.get(letter, 0) for bar in bars))
        for letter, count in totals(bars).most_common()
    ]


def by(counts: Counter[Labelled], name: str = "label") -> Counter[Any]:
    """Group the counts by the `Labelled` field called `name`, and add up each group."""
    found: Counter[Any] = Counter()
    for answer, count in counts.items():
        found[getattr(answer, name)] += count
    return found


class Series(NamedTuple):
    name: str
    style: str
    counts: list[int]


def stacked(bars: Sequence[Counter[str | None]], colours: int = 6) -> list[Series]:
    """Return the chart's series: the commonest classes, all other classes, and the unlabelled."""
    classes = [label for label, _ in sum(bars, Counter()).most_common() if label is not None]
    groups: list[tuple[str, str, Sequence[str | None]]] = [
        (label, f"c{at}", [label]) for at, label in enumerate(sorted(classes[:colours]))
    ]
    groups += [("other classes", "other", classes[colours:]), ("no label", "none", [None])]
    series = (
        Series(name, style, [sum(bar[label] for label in labels) for bar in bars])
        for name, style, labels in groups
    )
    return [one for one in series if any(one.counts)]


def axis_top(value: float) -> float:
    """Round up to a number for the top of a chart's axis, whose half is a round number too.

    >>> axis_top(130), axis_top(0.5), axis_top(0)
    (200, 0.6, 1)
    """
    unit: float = 10 ** math.floor(math.log10(value or 1))
    return next(round(n * unit, 9) for n in (1, 2, 4, 6, 8, 10) if n * unit >= value)
