"""Commands that run the consumers, and that read what they write."""

from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from consumers.cli.options import ServerFlags, UntilIdle, command
from stream_nb.errors import SettingsError, StreamNBError

if TYPE_CHECKING:
    from consumers.settings import Settings
    from consumers.supervisor import Service

Start = Annotated[
    str | None, Option(help="Where a group with no offsets begins: earliest, latest or a time.")
]
ApplySettings = Annotated[
    bool,
    Option("--apply-settings", help="Take the model settings given, and the newest tokenizer."),
]


@command()
def run(
    settings: "Settings",
    server: ServerFlags,
    until_idle: UntilIdle = False,
    start: Start = None,
    apply_settings: ApplySettings = False,
    serve: Annotated[bool, Option("--serve", help="Also serve HTTP and the console.")] = False,
) -> None:
    """Run the learner and a scorer, and with --serve the server too."""
    if not serve and server:
        raise SettingsError("--host, --port, --workers, --spamd and --allow-tell need --serve")
    if serve and until_idle:
        raise SettingsError("a server is never idle: give --serve or --until-idle, not both")
    process = _Process(settings.with_server(**server), until_idle)
    process.add_learner(apply_settings)
    # A learner that has had its turn will not come back for feedback sent since.
    process.add_scorer(start, await_learner=not until_idle)
    process.serve() if serve else process.run()


@command()
def scorer(settings: "Settings", until_idle: UntilIdle = False, start: Start = None) -> None:
    """Label messages. Run as many as there are partitions."""
    process = _Process(settings, until_idle)
    process.add_scorer(start, await_learner=True)
    process.run()


@command()
def learner(
    settings: "Settings", until_idle: UntilIdle = False, apply_settings: ApplySettings = False
) -> None:
    """Learn from feedback. Run one."""
    process = _Process(settings, until_idle)
    process.add_learner(apply_settings)
    process.run()


@command()
def serve(
    settings: "Settings",
    server: ServerFlags,
    model: Annotated[
        Path | None, Option("--model", "-m", help="Serve this file, with no broker or feedback.")
    ] = None,
) -> None:
    """Serve HTTP and the console with the pipeline's model. Run any number."""
    _Process(settings.with_server(**server)).serve(model)


@command()
def rescore(
    settings: "Settings",
    since: Annotated[str, Option(help="A time, or a duration ago such as 7d.")],
    restart: Annotated[
        bool, Option("--restart", help="Begin afresh, though the last rescore was stopped.")
    ] = False,
) -> None:
    """Label old messages again with today's model, once, beside the live scorers."""
    from consumers.monitor import Monitor
    from consumers.rescorer import Rescorer
    from consumers.supervisor import stop_on_signals, supervise

    rescorer = Rescorer(settings, Monitor().gauges("rescorer"), since, restart)
    supervise(rescorer, settings, stop_on_signals(), patient=False)
    if not rescorer.is_finished:
        raise StreamNBError("stopped before the end; run it again to go on")


class _Process:
    """The services of one command, and their life until a signal."""

    def __init__(self, settings: "Settings", until_idle: bool = False) -> None:
        from consumers.monitor import Monitor
        from consumers.supervisor import stop_on_signals

        self._stop = stop_on_signals()  # before the slow imports
        self._settings, self._until_idle, self._monitor = settings, until_idle, Monitor()
        self._services: list[Service] = []

    def add_learner(self, apply_settings: bool) -> None:
        from consumers.learner.service import Learner

        gauges = self._monitor.gauges("learner")
        self._services.append(Learner(self._settings, gauges, self._until_idle, apply_settings))

    def add_scorer(self, start: str | None, await_learner: bool) -> None:
        from consumers.scorer import Scorer

        gauges = self._monitor.gauges("scorer")
        self._services.append(
            Scorer(self._settings, gauges, self._until_idle, start, await_learner)
        )

    def run(self) -> None:
        from consumers import supervisor

        with self._monitored(by_default=not self._until_idle):
            if self._until_idle:  # in turn, so that a backlog is scored by the final model
                for service in self._services:
                    supervisor.supervise(service, self._settings, self._stop, patient=False)
            else:
                with supervisor.in_background(self._services, self._settings, self._stop):
                    supervisor.wait_for(self._stop)

    def serve(self, file: Path | None = None) -> None:
        from consumers.server.service import serving
        from consumers.supervisor import wait_for
        from stream_nb.models import load_model

        load = partial(load_model, file, self._settings.model) if file else None
        with (
            self._monitored(by_default=False),  # the server's own port has /metrics and /healthz
            serving(self._settings, self._monitor, self._stop, self._services, load),
        ):
            wait_for(self._stop)

    def _monitored(self, by_default: bool) -> AbstractContextManager[object]:
        from consumers.monitor import serving

        wanted = self._settings.monitor
        if wanted.enabled and (by_default or wanted.port is not None):
            return serving(self._monitor, wanted)
        return nullcontext()


class _Output(StrEnum):
    labels = "labels"
    dead_letters = "dead-letters"


@command()
def tail(
    settings: "Settings",
    topic: Annotated[_Output, Argument()],
    until_idle: Annotated[bool, Option("--until-idle", help="End at the topic's end.")] = False,
) -> None:
    """Print labels or dead letters as JSON lines, from the topic's start."""
    from consumers.brokers import ranges
    from stream_nb.terminal import print_json_lines

    with settings.open_broker() as broker:
        for records in ranges.tail(broker, settings.topics.by_role[topic.name], until_idle):
            print_json_lines(record.value or b"null" for record in records)
