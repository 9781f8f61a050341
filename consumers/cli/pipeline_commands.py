"""Commands that run the consumers, and that feed and read their topics."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from consumers.cli.options import Files, UntilIdle, command, subcommands

if TYPE_CHECKING:
    from consumers.settings import Settings
    from consumers.supervisor import Consumer
    from stream_nb.inputs.settings import FileOptions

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
    consumers: list[Consumer] = []
    if "learner" in roles:
        from consumers.learner.service import Learner

        consumers.append(Learner(settings, monitor.gauges("learner"), until_idle, apply_settings))
    if "scorer" in roles:
        from consumers.scorer import Scorer

        # A learner that has had its turn will not come back for feedback sent since.
        await_learner = not (until_idle and "learner" in roles)
        gauges = monitor.gauges("scorer")
        consumers.append(Scorer(settings, gauges, until_idle, start, await_learner))
    supervisor.run(consumers, settings, monitor, stop, until_idle)


_send = subcommands("send", "Publish files of messages or of feedback.")


@command("messages", _send)
def send_messages(settings: "Settings", options: "FileOptions", files: Files) -> None:
    """Publish messages to be labelled."""
    _publish(settings, "messages", files, options)


@command("feedback", _send)
def send_feedback(
    settings: "Settings",
    options: "FileOptions",
    files: Files,
    seed: Annotated[
        bool,
        Option("--seed", help="Starting examples: feedback overrides them, forget_after does not."),
    ] = False,
) -> None:
    """Publish labels, with their text or with a message's id."""
    _publish(settings, "feedback", files, options, seed)


def _publish(
    settings: "Settings",
    role: Literal["messages", "feedback"],
    files: list[str],
    options: "FileOptions",
    seed: bool = False,
) -> None:
    from consumers.cli.sending import send
    from stream_nb.terminal import note

    sent = 0
    try:
        with settings.open_broker() as broker:
            for count in send(broker, settings, role, files, options, seed):
                sent += count
    finally:  # after a fault or Ctrl-C too, so that nobody sends the same records again unawares
        if sent or sys.exception() is None:
            note(f"sent {sent:,} records to {settings.topics.by_role[role]}")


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
