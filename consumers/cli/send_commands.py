"""Commands that publish files to the messages and feedback topics."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from consumers.cli.options import Files, command, subcommands

if TYPE_CHECKING:
    from consumers.settings import Settings
    from stream_nb.inputs.settings import FileOptions

_send = subcommands("send", "Publish files of messages or of feedback.")


@command("messages", _send)
def send_messages(settings: Settings, options: FileOptions, files: Files) -> None:
    """Publish messages to be labelled."""
    _publish(settings, "messages", files, options)


@command("feedback", _send)
def send_feedback(
    settings: Settings,
    options: FileOptions,
    files: Files,
    seed: Annotated[
        bool,
        Option("--seed", help="Starting examples: feedback overrides them, forget_after does not."),
    ] = False,
    by: Annotated[str | None, Option(metavar="NAME", help="Who gave these labels.")] = None,
) -> None:
    """Publish labels, with their text or with a message's id."""
    _publish(settings, "feedback", files, options, seed=seed, by=by)


def _publish(
    settings: Settings,
    role: Literal["messages", "feedback"],
    files: list[str],
    options: FileOptions,
    **marks: object,
) -> None:
    from consumers.cli.sending import send
    from stream_nb.terminal import counted, note

    sent = 0
    try:
        with settings.open_broker() as broker:
            for count in send(broker, settings, role, files, options, marks):
                sent += count
    finally:  # report after an error or Ctrl-C too, so that the user knows what was sent
        if sent or sys.exception() is None:
            note(f"sent {counted(sent, 'record')} to {settings.topics.by_role[role]}")
