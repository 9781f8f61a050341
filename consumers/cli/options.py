"""The flags that several commands share, and the decorator that adds a command."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from stream_nb.errors import SettingsError

if TYPE_CHECKING:
    from consumers.settings import Settings
    from stream_nb.inputs.settings import FileOptions

app = typer.Typer(
    help="An online Naive Bayes text classifier for message pipelines. Try: stream-nb demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Files = Annotated[list[str], Argument(help="Files or folders; - is standard input.")]
ModelFile = Annotated[Path, Option("--model", "-m", help="A model file.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
ServerFlags = dict[str, Any]  # the server's flags that were given, by their settings' names
_config_flag = partial(Option, "--config", "-c", help="A TOML settings file.")
# Allow forward references: some annotations name classes imported only once a command runs.
_signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
_Column = Annotated[str | None, Option(help="Its name, or its position from 1.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("stream-nb"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    config: Annotated[Path | None, _config_flag(envvar="STREAM_NB_CONFIG")] = None,
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    context.obj = config


def _settings(
    context: typer.Context,
    config: Annotated[Path | None, _config_flag()] = None,
    broker: Annotated[str | None, Option(help="Kafka's host:port, or a folder.")] = None,
    prefix: Annotated[str | None, Option(help="What the topics' names begin with.")] = None,
    preset: Annotated[str | None, Option(help="The model: default or textbook.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any setting, such as model.alpha=0.5."),
    ] = None,
) -> Settings:
    from consumers import logs
    from consumers.settings import load_settings

    named = {"broker": broker, "prefix": prefix, "model.preset": preset}
    flags = {key: value for key, value in named.items() if value is not None}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set takes KEY=VALUE; got {key!r}")
        flags[key] = value
    settings = load_settings(config or context.obj, flags)
    logs.configure(settings.log_format)
    return settings


def _file_options(
    settings: Settings,
    text_column: Annotated[
        list[str] | None, Option(help="Its name, or its position from 1. Repeat it for several.")
    ] = None,
    fact_column: Annotated[
        list[str] | None, Option(help="A fact about each message, such as a tier. May be repeated.")
    ] = None,
    label_column: _Column = None,
    id_column: _Column = None,
    label: Annotated[str | None, Option(help="The label of every message in the files.")] = None,
    encoding: Annotated[str | None, Option(help="The encoding of text files.")] = None,
) -> FileOptions:
    from stream_nb.inputs.settings import FileOptions

    texts, facts = tuple(text_column or ()), tuple(fact_column or ())
    return FileOptions(texts, label_column, id_column, encoding, settings.input, facts, label)


def _server_flags(
    host: Annotated[
        str | None, Option(help="The address to listen on. Any but loopback needs server.token.")
    ] = None,
    port: Annotated[int | None, Option(help="The port for HTTP.  [default: 8080]")] = None,
    workers: Annotated[int | None, Option(help="Processes that answer.  [default: 1]")] = None,
    spamd: Annotated[
        str | None, Option(metavar="PORT_OR_SOCKET", help="Also speak spamd's protocol, for spamc.")
    ] = None,
    allow_tell: Annotated[bool, Option("--allow-tell", help="Let spamc give feedback.")] = False,
) -> ServerFlags:
    flags = {"host": host, "port": port, "workers": workers, "spamd": spamd}
    flags["allow_tell"] = allow_tell or None
    return {name: value for name, value in flags.items() if value is not None}


_GROUPS: dict[str, Callable[..., Any]] = {
    "settings": _settings,  # made first, because `_file_options` needs the settings
    "options": _file_options,
    "server": _server_flags,
}


def command(
    name: str | None = None, group: typer.Typer = app
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a function as a command.

    If it has a parameter named in `_GROUPS`, such as `settings`, the command gets all the flags of
    that group's function, and the parameter receives what that function returns.
    """

    def register(function: Callable[..., None]) -> Callable[..., None]:
        wanted = _signature(function).parameters
        groups = {
            key: _signature(make).parameters
            for key, make in _GROUPS.items()
            if key in wanted or key == "settings"
        }

        @wraps(function)
        def run(**given: Any) -> None:
            for made, its_flags in groups.items():
                given[made] = _GROUPS[made](**{key: given[key] for key in its_flags})
            function(**{key: given[key] for key in wanted})

        every = dict(wanted)
        for its_flags in reversed(groups.values()):
            every |= its_flags
        flags = [flag for key, flag in every.items() if key not in groups]
        by_keyword = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]
        run.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
        run.__annotations__ = {flag.name: flag.annotation for flag in flags}
        group.command(name)(run)
        return function

    return register


def subcommands(name: str, help: str) -> typer.Typer:
    group = typer.Typer(help=help, no_args_is_help=True)
    app.add_typer(group, name=name)
    return group
