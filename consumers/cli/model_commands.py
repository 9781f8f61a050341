"""Commands on files and model files."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from consumers.cli.options import AsJson, Files, ModelFile, command

if TYPE_CHECKING:
    from consumers.settings import Settings
    from stream_nb.content import Content
    from stream_nb.core import Model
    from stream_nb.inputs.settings import FileOptions

_FileOrLive = Annotated[
    Path | None, Option("--model", "-m", help="A model file; if none, the pipeline's model.")
]
_Top = Annotated[int, Option(min=1, help="How many features to list.")]


@command()
def train(
    settings: Settings,
    options: FileOptions,
    files: Files,
    model: ModelFile,
    update: Annotated[bool, Option("--update", help="Add to the model file.")] = False,
    as_json: AsJson = False,
) -> None:
    """Learn labelled files into a model file."""
    from consumers.cli import training
    from stream_nb import terminal

    outcome = training.train(files, options, model, settings.model, update)
    if as_json:
        terminal.print_json(outcome)


@command()
def merge(models: Annotated[list[Path], Argument(help="Model files.")], model: ModelFile) -> None:
    """Add up models that have the same settings."""
    from consumers.cli import training

    training.merge(models, model)


@command()
def predict(
    settings: Settings,
    options: FileOptions,
    files: Annotated[list[str] | None, Argument(help="Files; standard input if none.")] = None,
    model: _FileOrLive = None,
    as_json: AsJson = False,
) -> None:
    """Label each message. Prints JSON lines when piped."""
    from consumers.cli import predicting

    with closing(predicting.model_versions(settings, model)) as versions:
        predicting.predict(files or ["-"], options, versions, settings, as_json)


@command()
def explain(
    settings: Settings,
    text: Annotated[
        str, Argument(help="The text; or -, for one record or mail on standard input.")
    ] = "-",
    model: _FileOrLive = None,
    top: _Top = 12,
    features: Annotated[
        bool, Option("--features", help="List each feature and its counts, in place of words.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show why a message gets its label."""
    from consumers.cli.explaining import show_explanation
    from stream_nb import terminal
    from stream_nb.inputs.limits import MAX_RECORD_BYTES
    from stream_nb.inputs.records.messages import read_message

    found = _model(settings, model)
    content: Content = text
    if text == "-":
        record = sys.stdin.buffer.read(MAX_RECORD_BYTES + 1)
        content = read_message(record, settings.input.for_model(found.settings)).content
    why = found.explain(content)
    if as_json:
        terminal.print_json(why)
    else:
        show_explanation(why, top, features)


@command()
def inspect(
    settings: Settings,
    file: Annotated[Path | None, Argument(help="The same as --model.")] = None,
    model: _FileOrLive = None,
    top: _Top = 10,
    as_json: AsJson = False,
) -> None:
    """Show a model's classes, priors and strongest words."""
    from consumers.cli.explaining import show_summary
    from stream_nb import terminal

    summary = _model(settings, model or file).summarise(top)
    (terminal.print_json if as_json else show_summary)(summary)


def _model(settings: Settings, path: Path | None) -> Model:
    from consumers.cli.predicting import model_versions

    with closing(model_versions(settings, path)) as versions:
        return next(versions)[0]
