"""Commands that run the consumers, and that read what they write."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from consumers.cli.options import UntilIdle, command

if TYPE_CHECKING:
    from consumers.settings import Settings
    from consumers.supervisor import Service

Start = Annotated[
    str | None, Option(help="Where a group with no offsets begins: earliest, latest or a time.")
]
ApplySettings = Annotated[
    bool, Option("--apply-settings", help="Change the model's settings to those given.")
]


@command()
def run(
    settings: "Settings",
    until_idle: UntilIdle = False,
    start: Start = None,
    apply_settings: ApplySettings = False,
) -> None:
    """Run the learner and a scorer."""
    _run(settings, ["learner", "scorer"], until_idle, start, apply_settings)


@command()
def scorer(settings: "Settings", until_idle: UntilIdle = False, start: Start = None) -> None:
    """Label messages. Run as many as there are partitions."""
    _run(settings, ["scorer"], until_idle, start=start)


@command()
def learner(
    settings: "Settings", until_idle: UntilIdle = False, apply_settings: ApplySettings = False
) -> None:
    """Learn from feedback. Run one."""
    _run(settings, ["learner"], until_idle, apply_settings=apply_settings)


def _run(
    settings: "Settings",
    roles: list[str],
    until_idle: bool,
    start: str | None = None,
    apply_settings: bool = False,
) -> None:
    from consumers import supervisor
    from consumers.monitor import Monitor

    stop = supervisor.stop_on_signals()  # before the slow imports
    monitor = Monitor()
    services: list[Service] = []
    if "learner" in roles:
        from consumers.learner.service import Learner

        services.append(Learner(settings, monitor.gauges("learner"), until_idle, apply_settings))
    if "scorer" in roles:
        from consumers.scorer import Scorer

        # A learner that has had its turn will not come back for feedback sent since.
        await_learner = not (until_idle and "learner" in roles)
        gauges = monitor.gauges("scorer")
        services.append(Scorer(settings, gauges, until_idle, start, await_learner))
    supervisor.run(services, settings, monitor, stop, until_idle)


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
