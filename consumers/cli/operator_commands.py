"""Commands for looking after a running pipeline."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from consumers.cli.options import AsJson, command, subcommands
from stream_nb import terminal
from stream_nb.errors import StreamNBError

if TYPE_CHECKING:
    from consumers.settings import Settings


@command()
def status(settings: Settings, as_json: AsJson = False) -> None:
    """Show the model, lag, accuracy, and feedback not yet learned."""
    from consumers.status import show, status

    with settings.open_broker() as broker:
        found = status(broker, settings)
    (terminal.print_json if as_json else show)(found)


@command()
def themes(settings: Settings, as_json: AsJson = False) -> None:
    """List groups of recent messages that no class seems to cover."""
    from consumers.review.themes import recent_themes

    with settings.open_broker() as broker:
        found = recent_themes(broker, settings)
    if as_json:
        terminal.print_json([vars(theme) for theme in found])
    elif found:
        rows = [(", ".join(t.words), ", ".join(t.ids[-3:]), f"{t.count:,}") for t in found]
        terminal.console().print(terminal.table(["words", "some ids", "messages"], rows, text=2))
    else:
        terminal.note("no theme stands out among the recent messages")


_snapshots = subcommands("snapshots", "List snapshots, or export the model.")


@command("list", _snapshots)
def list_snapshots(settings: Settings, as_json: AsJson = False) -> None:
    """List the snapshots kept, newest first."""
    from consumers.journal.snapshots import newest_first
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
    settings: Settings,
    file: Annotated[Path, Argument(help="The model file to write.")],
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write the current model as a file."""
    from consumers.cli.training import check_new, describe_saved
    from consumers.journal.follower import current_state
    from stream_nb import model_file

    if not force:
        check_new(file, "give --force to replace it")
    with settings.open_broker() as broker:
        state = current_state(broker, settings.topics)
    if not state.version:
        raise StreamNBError(f"{settings.topics.journal} holds no model yet")
    model_file.save(state.model, file)
    terminal.note(f"version {state.version}: {describe_saved(state.model, file)}")


@command()
def check(
    settings: Settings,
    role: Annotated[
        Literal["learner", "scorer", "teacher", "server"] | None,
        Option(help="Check for one consumer only."),
    ] = None,
) -> None:
    """Check the broker, topics, rights and any teacher."""
    from consumers.brokers import checking, is_kafka
    from consumers.brokers.access import ROLES, least_acls

    roles = [role] if role else ROLES
    findings = checking.check(
        settings.broker, settings.client, settings.kafka, settings.names, roles
    )
    if settings.teacher.url and "teacher" in roles and findings[0].ok:
        from consumers.teacher.asking import check_teacher

        findings.append(checking.Finding(*check_teacher(settings)))
    for finding in findings:
        print("ok     " if finding.ok else "PROBLEM", terminal.plain(finding.text))
    if is_kafka(settings.broker):
        print("\nThe least access needed, on topics that exist:")
        for acl in least_acls(settings.names, roles):
            print(f"  {acl}")
    if not all(finding.ok for finding in findings):
        raise typer.Exit(1)
