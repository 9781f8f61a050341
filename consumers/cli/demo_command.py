"""The first command to try."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from consumers.cli.options import command

if TYPE_CHECKING:
    from consumers.settings import Settings
    from stream_nb.inputs.settings import FileOptions


@command()
def demo(
    settings: "Settings",
    options: "FileOptions",
    broker: str | None,  # the flag alone: a demo stays off the broker that production uses
    file: Annotated[str | None, Argument(help="A labelled file; if none, a sample.")] = None,
) -> None:
    """Watch the whole pipeline label and learn. Needs no broker."""
    from consumers.cli.demo import run

    run.demo(settings, broker, file, options)
