"""Filling in the report's template."""

from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any, cast

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stream_nb import terminal
from stream_nb.core import Model
from stream_nb.evaluation import tables
from stream_nb.evaluation.report import plots
from stream_nb.evaluation.report.details import Details
from stream_nb.evaluation.run import Evaluation, Scorecard
from stream_nb.explanation import Explanation

_WORDS = 10
_SHOWN_CHARS = 1200


def render(evaluation: Evaluation, result: Scorecard, details: Details) -> str:
    values: dict[str, Any] = {"result": result, "tables": tables}
    if result.metrics.judged:
        explanations, model = explain_in_hindsight(
            evaluation, {mistake.number for mistake in details.mistakes}
        )
        values |= {
            "plots": plots.draw(result, details, evaluation.in_order),
            "few": len(result.metrics.classes) <= plots.FEW_CLASSES,
            "max_classes": plots.MAX_CLASSES,
            "strongest": model.summarise(_WORDS).strongest,
            "mistakes": [(mistake, explanations[mistake.number]) for mistake in details.mistakes],
        }
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": terminal.plain, "shaded": _shaded}
    return environment.get_template("page.html").render(values)


def _shaded(why: Explanation) -> list[tuple[str, float]]:
    """Split the start of the text into pieces, each with its evidence scaled from -1 to 1."""
    strongest = max((abs(span.push) for span in why.spans), default=0) or 1
    pieces, room = [], _SHOWN_CHARS
    for text, push in why.spans:
        pieces.append((text[:room], push / strongest))
        if (room := room - len(text)) < 0:
            return [*pieces, (" …", 0.0)]
    return pieces


def explain_in_hindsight(
    evaluation: Evaluation, numbers: Collection[int]
) -> tuple[dict[int, Explanation], Model]:
    """Explain the messages at these positions, and also return the final model.

    The final model has learned their labels, so it cannot say why they were answered wrongly. The
    evaluation is therefore repeated, and each message is explained by the model as it was then.
    """
    found: dict[int, Explanation] = {}
    schedule, seen = evaluation.explainer(), 0
    for steps in chain.from_iterable(map(schedule.steps, evaluation.batches())):
        model, start, scored = cast(Model, schedule.model), 0, steps.scored
        for number, at in enumerate(scored, seen):
            if number in numbers:
                model.run(steps[start:at])
                found[number], start = model.explain(steps.contents[at]), at
        model.run(steps[start:])
        seen += len(scored)
    return found, cast(Model, schedule.model)
