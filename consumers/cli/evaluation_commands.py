"""Commands that measure how good a model is."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from consumers.cli.options import AsJson, Files, command
from stream_nb.errors import SettingsError

if TYPE_CHECKING:
    from consumers.settings import Settings
    from stream_nb.evaluation.schedules import Delay
    from stream_nb.inputs.settings import FileOptions

_Against = Annotated[
    str | None, Option(metavar="CONFIG", help="Compare with another TOML file, or with: river.")
]
_Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with plots.")]
_Moment = Annotated[str | None, Option(metavar="TIME", help="An ISO 8601 time, or 7d for ago.")]


@command()
def evaluate(
    settings: Settings,
    options: FileOptions,
    files: Files,
    model: Annotated[
        Path | None, Option("--model", "-m", help="Test this model file, and learn nothing.")
    ] = None,
    delay: Annotated[
        str | None, Option(help="Labels come this late: a number of messages, or 2h by their ts.")
    ] = None,
    folds: Annotated[int | None, Option(min=2, max=100, help="Cross-validate instead.")] = None,
    against: _Against = None,
    report: _Report = None,
    as_json: AsJson = False,
) -> None:
    """Measure accuracy on files: test each message, then learn it."""
    from stream_nb.evaluation.files import Method, evaluation_of_files
    from stream_nb.evaluation.output import Outputs, present

    method, outputs = Method(_delay(delay), model, folds), Outputs(as_json, report)
    rival, fields = _rival(against), options.model_overrides()
    ours = fields | settings.model
    theirs = rival and (rival[0], fields | rival[1].model if rival[1] else None)
    with evaluation_of_files(files, options, ours, method, theirs, bool(report)) as evaluation:
        present(evaluation, outputs)


@command()
def replay(
    settings: Settings,
    since: _Moment = None,
    until: _Moment = None,
    published: Annotated[
        bool, Option("--published", help="Judge the labels that were really published.")
    ] = False,
    against: _Against = None,
    disagreements: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write where the two differ, to label: .csv or .jsonl."),
    ] = None,
    report: _Report = None,
    as_json: AsJson = False,
) -> None:
    """Measure accuracy on the topics' history, changing nothing."""
    from consumers.replay.topics import evaluation_of_topics
    from consumers.times import moment
    from stream_nb.evaluation.output import Outputs, present

    if disagreements and against is None:
        raise SettingsError("--disagreements needs --against")
    outputs, rival = Outputs(as_json, report, disagreements), _rival(against)
    since_ms, until_ms = (None if text is None else moment(text) for text in (since, until))
    with (
        settings.open_broker() as broker,
        evaluation_of_topics(broker, settings, since_ms, until_ms, rival, published) as evaluation,
    ):
        present(evaluation, outputs)


def _rival(against: str | None) -> tuple[str, Settings | None] | None:
    """Return the name and settings to compare with. For `--against river` the settings are None.

    Otherwise `against` is the path of a settings file. Environment variables and flags do not
    override that file, since they would make the two sets of settings alike.
    """
    from consumers.settings import Settings, read_config

    if against is None:
        return None
    if against == "river":
        return against, None
    values = read_config(Path(against))
    try:
        return Path(against).name, Settings.of(**values)
    except SettingsError as error:
        raise SettingsError(f"{against}: {error}") from None


def _delay(text: str | None) -> Delay | None:
    from consumers.times import seconds
    from stream_nb.evaluation.schedules import Delay

    if text is None:
        return None
    if text.isdecimal():
        return Delay(int(text))
    if isinstance(amount := seconds(text), float):
        return Delay(round(amount * 1000), in_ms=True)
    raise SettingsError(f"--delay takes a number of messages, or a time such as 2h; got {text!r}")
