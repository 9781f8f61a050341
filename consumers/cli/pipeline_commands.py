"""Commands that run the consumers, and that read what they write."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from consumers.cli.options import ServerFlags, command
from stream_nb.errors import SettingsError, StreamNBError

if TYPE_CHECKING:
    from consumers.settings import Settings
    from stream_nb.inputs.settings import FileOptions

_Serve = Annotated[bool, Option("--serve", help="Also serve HTTP and the console.")]
_UntilIdle = Annotated[bool, Option("--until-idle", help="End once the backlog is done.")]
_Start = Annotated[
    str | None, Option(help="Where a group with no offsets begins: earliest, latest or a time.")
]
_ApplySettings = Annotated[
    bool,
    Option("--apply-settings", help="Take the model settings given, and the newest tokenizer."),
]


@command()
def demo(
    settings: Settings,
    options: FileOptions,
    server: ServerFlags,
    broker: str | None,  # only --broker counts, so a demo never uses the configured broker
    file: Annotated[str | None, Argument(help="A labelled file; if none, a sample.")] = None,
    serve: _Serve = False,
) -> None:
    """Watch the whole pipeline label and learn. Needs no broker."""
    from consumers.cli.demo.run import demo

    demo(_with_server(settings, server, serve), broker, file, options, serve)


@command()
def run(
    settings: Settings,
    server: ServerFlags,
    until_idle: _UntilIdle = False,
    start: _Start = None,
    apply_settings: _ApplySettings = False,
    serve: _Serve = False,
) -> None:
    """Run the learner, a scorer and any teacher in one process."""
    if serve and until_idle:
        raise SettingsError("a server is never idle: give --serve or --until-idle, not both")
    roles = {"learner", "scorer", "server"} if serve else {"learner", "scorer"}
    roles |= {"teacher"} if settings.teacher.url else set()
    _run_roles(_with_server(settings, server, serve), roles, until_idle, start, apply_settings)


@command()
def scorer(settings: Settings, until_idle: _UntilIdle = False, start: _Start = None) -> None:
    """Label messages. Run as many as there are partitions."""
    _run_roles(settings, {"scorer"}, until_idle, start)


@command()
def teacher(settings: Settings, until_idle: _UntilIdle = False) -> None:
    """Ask a language model to label what scorers leave to it."""
    _run_roles(settings, {"teacher"}, until_idle)


@command()
def learner(
    settings: Settings, until_idle: _UntilIdle = False, apply_settings: _ApplySettings = False
) -> None:
    """Learn from feedback. Run only one learner at a time."""
    _run_roles(settings, {"learner"}, until_idle, apply_settings=apply_settings)


@command()
def serve(
    settings: Settings,
    server: ServerFlags,
    model: Annotated[
        Path | None, Option("--model", "-m", help="Serve this file, with no broker or feedback.")
    ] = None,
) -> None:
    """Serve HTTP and the console with the pipeline's model. Many servers can run at once."""
    _run_roles(settings.with_server(**server), {"server"}, model_file=model)


@command()
def rescore(
    settings: Settings,
    since: Annotated[str, Option(help="A time, or a duration ago such as 7d.")],
    restart: Annotated[
        bool, Option("--restart", help="Begin afresh, though the last rescore was stopped.")
    ] = False,
) -> None:
    """Label old messages again with today's model."""
    from consumers.monitor import Monitor
    from consumers.rescorer import Rescorer
    from consumers.supervisor import stop_on_signals, supervise

    rescorer = Rescorer(settings, Monitor().gauges("rescorer"), since, restart)
    supervise(rescorer, settings, stop_on_signals(), patient=False)
    if not rescorer.is_finished:
        raise StreamNBError("stopped before the end; run it again to go on")


@command()
def tail(
    settings: Settings,
    topic: Annotated[Literal["labels", "dead-letters"], Argument()],
    until_idle: _UntilIdle = False,
) -> None:
    """Print all labels or dead letters, as JSON lines."""
    from consumers.brokers import ranges
    from stream_nb.terminal import print_json_lines

    name = settings.topics.labels if topic == "labels" else settings.topics.dead_letters
    with settings.open_broker() as broker:
        for records in ranges.tail(broker, name, until_idle):
            print_json_lines(record.value or b"null" for record in records)


def _with_server(settings: Settings, flags: ServerFlags, serve: bool) -> Settings:
    if flags and not serve:
        raise SettingsError("--host, --port, --workers, --spamd and --allow-tell need --serve")
    return settings.with_server(**flags)


def _run_roles(
    settings: Settings,
    roles: set[str],
    until_idle: bool = False,
    start: str | None = None,
    apply_settings: bool = False,
    model_file: Path | None = None,
) -> None:
    """Run some of the consumers and the server in this process, until a signal or until idle."""
    from consumers import supervisor
    from consumers.monitor import Monitor
    from consumers.monitor import serving as serving_metrics

    stop = supervisor.stop_on_signals()  # first, so that Ctrl-C works during the slow imports
    monitor = Monitor(settings.monitor.by)
    services: list[supervisor.Service] = []
    if "learner" in roles:
        from consumers.learner.service import Learner

        services.append(Learner(settings, monitor.gauges("learner"), until_idle, apply_settings))
    if "scorer" in roles:
        from consumers.scorer import Scorer

        # With --until-idle our learner ends before the scorer starts, so do not wait for it.
        awaits = not (until_idle and "learner" in roles)
        services.append(Scorer(settings, monitor.gauges("scorer"), until_idle, start, awaits))
    if "teacher" in roles:
        from consumers.teacher.service import Teacher

        services.append(Teacher(settings, monitor.gauges("teacher"), until_idle))
    with ExitStack() as stack:
        # By default, a run that ends when idle needs no metrics port, and a server has its own.
        needs_port = not until_idle and "server" not in roles
        if settings.monitor.enabled and (needs_port or settings.monitor.port is not None):
            stack.enter_context(serving_metrics(monitor, settings.monitor))
        if until_idle:  # the learner goes first, so that the final model scores the backlog
            for service in services:
                if service.gauges.role == "teacher" and "learner" in roles:
                    # Run a learner beside the teacher, then once more to learn the final answers.
                    beside = Learner(settings, services[0].gauges)
                    with supervisor.in_background([beside], settings, Event()):
                        supervisor.supervise(service, settings, stop, patient=False)
                    service = Learner(settings, services[0].gauges, until_idle)
                supervisor.supervise(service, settings, stop, patient=False)
            return
        if "server" in roles:
            from consumers.server.service import serving
            from stream_nb.models import load_model

            load = partial(load_model, model_file, settings.model) if model_file else None
            stack.enter_context(serving(settings, monitor, stop, services, load))
        else:
            stack.enter_context(supervisor.in_background(services, settings, stop))
        supervisor.wait_for(stop)
