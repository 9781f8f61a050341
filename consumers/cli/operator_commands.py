"""Commands for looking after a running pipeline."""

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from consumers.cli.options import AsJson, command, subcommands
from stream_nb import terminal
from stream_nb.errors import StreamNBError

if TYPE_CHECKING:
    from consumers.settings import Settings


@command()
def status(settings: "Settings", as_json: AsJson = False) -> None:
    """Show the model, lag, accuracy, and feedback that waits or was dropped."""
    from consumers.status import show, status

    with settings.open_broker() as broker:
        found = status(broker, settings)
    (terminal.print_json if as_json else show)(found)


_snapshots = subcommands("snapshots", "List checkpoints, or export the model.")


@command("list", _snapshots)
def list_snapshots(settings: "Settings", as_json: AsJson = False) -> None:
    """List the snapshots kept, newest first."""
    from consumers.snapshots import newest_first
    from consumers.times import iso

    with settings.open_broker() as broker:
        manifests = [found.manifest for found in newest_first(broker, settings.topics.snapshots)]
    columns = ["written", "version", "bytes"]
    rows = [(iso(found.created_ms), found.version, found.size) for found in manifests]
    if as_json:
        terminal.print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        terminal.console().print(terminal.table(columns, rows) if rows else "No snapshots yet.")


@command("export", _snapshots)
def export(
    settings: "Settings",
    file: Annotated[Path, Argument(help="The model file to write.")],
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write the current model as a file."""
    from consumers.follower import current_fold
    from stream_nb import model_file
    from stream_nb.commands.training import check_new, describe_saved

    if not force:
        check_new(file, "give --force to replace it")
    with settings.open_broker() as broker:
        fold = current_fold(broker, settings.topics)
    if not fold.version:
        raise StreamNBError(f"{settings.topics.journal} holds no model yet")
    model_file.save(fold.model, file)
    terminal.note(f"version {fold.version}: {describe_saved(fold.model, file)}")


@command()
def examples(settings: "Settings") -> None:
    """Print the labelled examples in force, as `send feedback` takes them."""
    from consumers.examples import examples

    with settings.open_broker() as broker:
        for lines in examples(broker, settings.topics.journal):
            terminal.print_json_lines(lines)


@command()
def rollback(
    settings: "Settings",
    to: Annotated[str, Option(help="A model version, an ISO 8601 time, or 2h for ago.")],
) -> None:
    """Take back the feedback learned since a version or a time."""
    from consumers import journal
    from consumers.controls import rollback_request
    from consumers.times import moment

    topics = settings.topics
    with settings.open_broker() as broker:
        if journal.identity(broker, topics.journal) is None:
            raise StreamNBError(f"{topics.journal} holds no model yet")
        current, _ = journal.version_at(broker, topics.journal, None)
        is_version = to.isascii() and to.isdigit()
        version = (
            int(to) if is_version else journal.version_at(broker, topics.journal, moment(to))[0]
        )
        if version > current:
            raise StreamNBError(f"there is no version {version}: the model is at {current}")
        with closing(broker.writer()) as writer:
            writer.commit([rollback_request(topics.feedback, version)])
    terminal.note(
        f"asked the learner to restore the examples of version {version}; "
        f"to undo that, roll back to {current}"
    )


class _Role(StrEnum):
    learner = "learner"
    scorer = "scorer"


@command()
def check(
    settings: "Settings",
    role: Annotated[_Role | None, Option(help="Check for one consumer only.")] = None,
) -> None:
    """Check the broker, topics and rights, and list the access to ask for."""
    from consumers.brokers import checking, is_kafka
    from consumers.brokers.access import ROLES, least_acls

    roles = [name for name in ROLES if role in (None, name)]
    findings = checking.check(
        settings.broker, settings.client, settings.kafka, settings.names, roles
    )
    for finding in findings:
        print("ok     " if finding.ok else "PROBLEM", terminal.plain(finding.text))
    if is_kafka(settings.broker):
        print("\nThe least access needed, on topics that exist:")
        for acl in least_acls(settings.names, roles):
            print(f"  {acl}")
    if not all(finding.ok for finding in findings):
        raise typer.Exit(1)
