"""Running a contest."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stream_nb.evaluation.answers import Answers, Array, Classes
from stream_nb.evaluation.comparison import Difference, Pairs
from stream_nb.evaluation.contest import Batch, Contest, play
from stream_nb.evaluation.metrics import Metrics, Tally

# Sees each batch, its truths as numbers (-1 for none), and each side's answers numbered alike.
Watcher = Callable[[Batch, Array, list[Answers]], None]


class Comparison(NamedTuple):
    name: str
    metrics: Metrics
    difference: dict[str, Difference]
    changed: int  # answers that differ, among all messages
    fixed: int  # judged messages that only the other side got right
    broken: int  # and those that only ours did


class Result(NamedTuple):
    title: str
    name: str
    messages: int
    metrics: Metrics
    against: Comparison | None
    notes: list[str]
    facts: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        found = {"messages": self.messages, "feedback_share": 1.0, **self.facts}
        found |= self.metrics._asdict()
        if self.against:
            against = self.against._asdict()
            found["against"] = against.pop("metrics")._asdict() | against
        return found | {"notes": self.notes}


def judge(contest: Contest, watchers: Sequence[Watcher] = ()) -> Result:
    names, sides = [name for name, _ in contest.sides], [make() for _, make in contest.sides]
    classes, tallies, pairs, messages = Classes(), [Tally() for _ in sides], Pairs(), 0
    for batch in contest.batches():
        truths = classes.numbers(batch.truths)
        answers = classes.aligned([side.answer(batch, play) for side in sides])
        messages, judged = messages + len(truths), truths >= 0
        for tally, of_side in zip(tallies, answers, strict=True):
            tally.add(truths[judged], of_side.rows(judged))
        if len(sides) > 1:
            pairs.add(truths, answers[0].choices, answers[1].choices)
        for watch in watchers:
            watch(batch, truths, answers)

    ours, against = tallies[0].metrics(), None
    if len(sides) > 1:
        theirs = tallies[1].metrics()
        differences = pairs.differences(ours, theirs)
        against = Comparison(
            names[1], theirs, differences, pairs.changed, pairs.fixed, pairs.broken
        )
    return Result(contest.title, names[0], messages, ours, against, contest.notes, contest.facts)
