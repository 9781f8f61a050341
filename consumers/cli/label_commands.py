"""Commands for looking after the labels that have been learned."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Option

from consumers.cli.options import command
from stream_nb import terminal
from stream_nb.errors import StreamNBError

if TYPE_CHECKING:
    from consumers.settings import Settings


@command()
def examples(settings: "Settings") -> None:
    """Print the labelled examples in force, as `send feedback` takes them."""
    from consumers import journal
    from consumers.cli.sending import as_json
    from consumers.learner.cache import Cache
    from consumers.learner.resume import fill_ledger
    from consumers.times import iso

    with settings.open_broker() as broker, closing(Cache()) as cache:
        if journal.identity(broker, settings.topics.journal):
            fill_ledger(broker, settings.topics.journal, cache)
        for id, source, e in cache.ledger.learned():
            said = {"text": e.text, "headers": e.headers, "ts": iso(e.ts), "source": source or None}
            terminal.print_json_lines([as_json(id=id, label=e.label, **said, seed=e.seed or None)])


@command()
def rollback(
    settings: "Settings",
    to: Annotated[str, Option(help="A model version, an ISO 8601 time, or 2h for ago.")],
) -> None:
    """Take back the feedback learned since a version or a time."""
    from consumers import journal
    from consumers.learner.controls import rollback_request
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
