"""The first command to try."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from consumers.cli.options import AllowTell, Host, Port, Spamd, command
from stream_nb.errors import SettingsError

if TYPE_CHECKING:
    from consumers.settings import Settings
    from stream_nb.inputs.settings import FileOptions


@command()
def demo(
    settings: "Settings",
    options: "FileOptions",
    broker: str | None,  # the flag alone: a demo stays off the broker that production uses
    file: Annotated[str | None, Argument(help="A labelled file; if none, a sample.")] = None,
    serve: Annotated[bool, Option("--serve", help="Serve the console until Ctrl-C.")] = False,
    host: Host = None,
    port: Port = None,
    spamd: Spamd = None,
    allow_tell: AllowTell = False,
) -> None:
    """Watch the whole pipeline label and learn. Needs no broker."""
    from consumers.cli.demo import run

    if not serve and (host or port is not None or spamd or allow_tell):
        raise SettingsError("--host, --port, --spamd and --allow-tell need --serve")
    settings = settings.with_server(host=host, port=port, spamd=spamd, allow_tell=allow_tell)
    run.demo(settings, broker, file, options, serve)
