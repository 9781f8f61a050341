"""Explaining mistakes by the model that made them.

The final model has learned their labels, and would tell another story. So the contest runs again,
and stops at each one.
"""

from collections.abc import Collection

from stream_nb.core.model import Model
from stream_nb.evaluation.answers import Answers, joined
from stream_nb.evaluation.contest import Classifier, Contest, Script, play
from stream_nb.explanation import Explanation, explain


def look_back(contest: Contest, numbers: Collection[int]) -> tuple[dict[int, Explanation], Model]:
    """The explanations of the messages with these numbers, and the model at the end."""
    found: dict[int, Explanation] = {}
    seen = 0

    def play_and_explain(model: Classifier, script: Script) -> Answers:
        nonlocal seen
        assert isinstance(model, Model)
        parts, start, scored = [], 0, script.scored
        for number, at in enumerate(scored, seen):
            if number in numbers:
                parts.append(play(model, script.part(start, at)))
                found[number], start = explain(model, script.contents[at]), at
        seen += len(scored)
        return joined([*parts, play(model, script.part(start, None))])

    side = contest.explainer()
    for batch in contest.batches():
        side.answer(batch, play_and_explain)
    assert isinstance(side.model, Model)
    return found, side.model
